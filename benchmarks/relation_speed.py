"""Prediction on a file, beside a loop of GiNZA's full pipeline and the encoder, text by text.

    python benchmarks/relation_speed.py MODEL FILE

The loop uses the same model, and encodes each text once for all of its pairs. Loading is not timed.
"""

import sys
import time
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import spacy
import torch

from relation_model import LABELS, Predictor, load
from relation_model.events import events_of
from relation_model.network.likelihoods import log_scores
from relation_model.prediction import Query
from relation_model.queries import predict_to_file, read_queries


@torch.inference_mode()
def loop(ginza: spacy.Language, predictor: Predictor, texts: list[str]) -> list[str]:
    network, labels = predictor.network, []
    for text in texts:
        (encoded,) = network.encode([text])
        for row, (a, b) in enumerate(combinations(events_of(ginza(text)), 2)):
            encoded.add_pair(a, b, row)
        if encoded.rows:
            scores = log_scores(network(network.collate([encoded])), network.head.kind)
            labels += [LABELS[index] for index in scores.argmax(1)]
    return labels


def on_a_file(predictor: Predictor, texts: list[str]) -> list[str]:
    with TemporaryDirectory() as folder:
        queries = list(enumerate(map(Query, texts), 1))
        records = predict_to_file(predictor, queries, Path(folder, "out.jsonl"))
    return [pair["label"] for record in records for pair in record["pairs"]]


def main(model: str, file: str) -> None:
    texts = list(dict.fromkeys(query.text for _, query in read_queries(Path(file))))
    ginza = spacy.load("ja_ginza")
    ways = {"loop": lambda *arguments: loop(ginza, *arguments), "file": on_a_file}
    reference = None
    print(f"{len(texts)} texts, {torch.get_num_threads()} threads")
    for dtype in ("float32", "bfloat16"):
        predictor = load(model, "cpu", dtype)
        for name, way in ways.items():
            way(predictor, texts[:8])
            start = time.perf_counter()
            labels = way(predictor, texts)
            rate = len(texts) / (time.perf_counter() - start)
            reference = reference or labels
            same = sum(ours == theirs for ours, theirs in zip(labels, reference, strict=False))
            print(
                f"{name}, {dtype}: {rate:.1f} texts/s; {same} of {len(labels)} labels as the first"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
