"""A whole training run in one folder: the folds, if any, and then the model itself."""

import hashlib
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import torch

from jpdates.errors import UserError
from jpdates.journal import Journal
from relation_model.evaluation.metrics import evaluate
from relation_model.network.hardware import choose_device, choose_dtype
from relation_model.network.model import RelationNetwork
from relation_model.network.storage import MANIFEST, read_manifest, save_network
from relation_model.pairs import EventPair
from relation_model.prediction import Predictor
from relation_model.training.checkpoint import remove_checkpoint
from relation_model.training.corpora import mix_evenly, split_folds
from relation_model.training.loop import fit, new_network
from relation_model.training.settings import Settings

FORMAT, VERSION = "jpdates-relation-run", 1
JOURNAL = "run.jsonl"


def train(
    out: str | Path,
    pairs: Sequence[EventPair],
    settings: Settings | None = None,
    *,
    dev: Sequence[EventPair] = (),
    mix: Sequence[EventPair] = (),
    device: str = "auto",
    dtype: str = "auto",
) -> dict[str, Any]:
    """Train a model into `out`, or carry on with the one there. Returns the run's figures.

    `dev` is only reported on. `mix` joins the training side, 1:1, of each fold and of the model.
    """
    folder, settings = Path(out), settings or Settings()
    if not pairs:
        raise UserError("There are no pairs to train on.")
    hardware = choose_device(device)
    precision = choose_dtype(dtype, hardware)
    identity = asdict(settings) | {"pairs": _digest(pairs), "mix": _digest(mix)}
    parts = split_folds(pairs, settings.folds, settings.seed) if settings.folds else []
    if not (folder / JOURNAL).exists():
        if (folder / MANIFEST).exists() or (folder / "encoder").exists():
            raise UserError(f"{folder} already holds a model. Choose another --out.")
        # A mistyped encoder or an overlong text must stop the run before it claims the folder.
        new_network(settings, torch.device("cpu")).encode_pairs([*pairs, *mix, *dev])
    journal = Journal(folder / JOURNAL, FORMAT, VERSION, identity)

    def fitted(
        own: Sequence[EventPair], watched: Sequence[EventPair], other: Sequence[EventPair], at: Path
    ) -> tuple[RelationNetwork, dict[str, Any]]:
        data = mix_evenly(own, other, settings.seed) if other else own
        network = new_network(settings, hardware)
        history = fit(network, data, watched, settings, precision, at)
        return network, {"training_pairs": len(data), "epochs": history}

    folds = list(journal.records())
    for number, held_out in list(enumerate(parts, 1))[len(folds) :]:
        print(f"Fold {number} of {len(parts)}", file=sys.stderr)
        texts, scratch = {pair.text for pair in held_out}, folder / f"fold-{number}"
        own, other = ([pair for pair in data if pair.text not in texts] for data in (pairs, mix))
        network, figures = fitted(own, (), other, scratch)
        folds.append({"fold": number, **figures, **evaluate(Predictor(network), held_out)})
        journal.append(folds[-1])
        remove_checkpoint(scratch)
        if scratch.exists():
            scratch.rmdir()
        del network

    if not (folder / MANIFEST).exists():
        network, figures = fitted(pairs, dev, mix, folder)
        figures |= {"settings": identity, "device": str(hardware), "dtype": str(precision)}
        if folds:
            scores = [fold["accuracy"] for fold in folds]
            summary = {"accuracy": fmean(scores), "deviation": stdev(scores), "folds": folds}
            figures["cross_validation"] = summary
        save_network(network, folder, figures)
    remove_checkpoint(folder)
    saved: dict[str, Any] = read_manifest(folder)["training"]
    return saved


def _digest(pairs: Sequence[EventPair]) -> str:
    records = json.dumps([pair.record() for pair in pairs]).encode()
    return f"{len(pairs)} pairs, {hashlib.sha256(records).hexdigest()[:12]}"
