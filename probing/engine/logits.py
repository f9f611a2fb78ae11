"""From the last hidden states to tokens and scores, a few rows at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from jpdates.errors import UserError
from probing.backends.base import Backend
from probing.engine.kernels import padded_size

# Above 32 MB, glibc maps fresh pages for each tensor, which costs as much as the product.
LOGIT_BYTES = 30 * 2**20
ROWS_IN_CACHE = 4


class Scores(NamedTuple):
    """The last axis is the target. Rank 1 is the model's first choice."""

    log_prob: Tensor
    rank: Tensor


class AnyBut(NamedTuple):
    """A target that every token but these meets. Its rank is that of the best one."""

    tokens: Sequence[int]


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
        array = rows.numpy() if rows.is_cpu else rows
        best = array.argmax(-1).tolist()
        _check_finite(array[range(len(best)), best].tolist())  # To argmax, NaN is the greatest.
        tokens += best
    return tokens


def score_targets(logits: Iterable[Tensor], targets: Sequence[int | AnyBut]) -> Scores:
    """The log-probability and rank of one target for each row of `logits`."""
    log_probs, ranks = [], []
    done = 0
    for rows in _small_pieces(logits):
        wanted = targets[done : done + len(rows)]
        done += len(rows)
        tokens = [0 if isinstance(target, AnyBut) else target for target in wanted]
        column = torch.tensor(tokens, device=rows.device)[:, None]
        log_prob, logit = rows.log_softmax(-1).gather(1, column)[:, 0], rows.gather(1, column)
        _check_finite(log_prob.exp().tolist())
        for row, target in enumerate(wanted):
            if isinstance(target, AnyBut):
                allowed = rows[row].index_fill(0, column.new_tensor(target.tokens), -math.inf)
                log_prob[row] = allowed.logsumexp(0) - rows[row].logsumexp(0)
                logit[row] = allowed.max()
        log_probs.append(log_prob)
        ranks.append(rows.sub(logit).gt_(0).sum(-1))
    return Scores(torch.cat(log_probs).cpu(), torch.cat(ranks).long().cpu() + 1)


def stack_scores(rows: Sequence[Scores]) -> Scores:
    return Scores(*(torch.stack(column) for column in zip(*rows, strict=True)))


def _check_finite(values: Iterable[float]) -> None:
    if not all(map(math.isfinite, values)):
        raise UserError(
            "The model's logits are NaN or infinite, as when float16 overflows. "
            "Use --dtype bfloat16 or float32, with another --out."
        )


def _small_pieces(logits: Iterable[Tensor]) -> Iterator[Tensor]:
    for rows in logits:
        for piece in rows.split(ROWS_IN_CACHE) if rows.is_cpu else [rows]:
            yield piece.float()
