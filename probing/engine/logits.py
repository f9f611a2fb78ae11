"""From the last hidden states to tokens and scores, a few rows at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from probing.backends.base import Backend
from probing.engine.kernels import padded_size

# Above 32 MB, glibc maps fresh pages for each tensor, which costs as much as the product.
LOGIT_BYTES = 30 * 2**20
ROWS_IN_CACHE = 4


class Scores(NamedTuple):
    """The last axis is the target. Rank 1 is the model's first choice."""

    log_prob: Tensor
    rank: Tensor


def compute_logits(backend: Backend, states: Tensor, most_bytes: int) -> Iterator[Tensor]:
    """Applies the output head to normalised `states`, [row, width], and yields rows in order."""
    head = backend.module.get_output_embeddings()
    row_bytes = backend.architecture.config.vocab_size * states.itemsize
    size = max(1, min(max(128, LOGIT_BYTES // row_bytes // 16 * 16), most_bytes // row_bytes // 3))
    for rows in states.tensor_split(-(-len(states) // size)):
        padded = torch.nn.functional.pad(rows, (0, 0, 0, padded_size(len(rows)) - len(rows)))
        yield backend.architecture.finish_logits(head(padded[None])[0, : len(rows)])


def best_tokens(logits: Iterable[Tensor]) -> list[int]:
    tokens: list[int] = []
    for rows in _small_pieces(logits):
        # NumPy's argmax is vectorised, and PyTorch's is not. Both take the first of a tie.
        tokens += (rows.numpy() if rows.is_cpu else rows).argmax(-1).tolist()
    return tokens


def score_targets(logits: Iterable[Tensor], targets: Sequence[int]) -> Scores:
    """The log-probability and rank of one target for each row of `logits`."""
    log_probs, ranks = [], []
    done = 0
    for rows in _small_pieces(logits):
        column = torch.tensor(targets[done : done + len(rows)], device=rows.device)[:, None]
        done += len(rows)
        log_probs.append(rows.log_softmax(-1).gather(1, column)[:, 0])
        ranks.append(rows.sub(rows.gather(1, column)).gt_(0).sum(-1))
    return Scores(torch.cat(log_probs).cpu(), torch.cat(ranks).long().cpu() + 1)


def stack_scores(rows: Sequence[Scores]) -> Scores:
    return Scores(*(torch.stack(column) for column in zip(*rows, strict=True)))


def _small_pieces(logits: Iterable[Tensor]) -> Iterator[Tensor]:
    for rows in logits:
        for piece in rows.split(ROWS_IN_CACHE) if rows.is_cpu else [rows]:
            yield piece.float()
