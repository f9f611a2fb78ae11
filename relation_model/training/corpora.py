"""Mixing two corpora, and cutting one into folds."""

import random
from collections import Counter
from collections.abc import Sequence

from jpdates.errors import UserError
from relation_model.pairs import EventPair


def mix_evenly(
    first: Sequence[EventPair], second: Sequence[EventPair], seed: int
) -> list[EventPair]:
    """1:1, as in the paper: all of the smaller corpus, and as many drawn from the larger."""
    size, rng = min(len(first), len(second)), random.Random(seed)
    return rng.sample(first, size) + rng.sample(second, size)


def split_folds(pairs: Sequence[EventPair], folds: int, seed: int) -> list[list[EventPair]]:
    """Folds with like shares of each label. All the pairs of a text fall in one fold."""
    by_text: dict[str, list[EventPair]] = {}
    for pair in pairs:
        by_text.setdefault(pair.text, []).append(pair)
    if len(by_text) < folds:
        raise UserError(f"{folds} folds need {folds} distinct texts, and there are {len(by_text)}.")
    groups = random.Random(seed).sample(list(by_text.values()), len(by_text))
    parts: list[list[EventPair]] = [[] for _ in range(folds)]
    counts: list[Counter[str]] = [Counter() for _ in range(folds)]
    for group in sorted(groups, key=len, reverse=True):
        crowding = [
            (sum(held[pair.label] for pair in group), held.total(), fold)
            for fold, held in enumerate(counts)
        ]
        fold = min(crowding)[-1]
        parts[fold] += group
        counts[fold].update(pair.label for pair in group)
    return parts
