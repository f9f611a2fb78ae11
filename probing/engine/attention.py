"""Attention for tokens of many runs packed into one sequence, over the shared cache."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from probing.engine.kernels import RUN_STEP
from probing.engine.pool import Slots

# Keys gathered at once. On a CPU they should still be in its cache when they are used.
GATHERED_BYTES = {"cpu": 3 * 2**20}
GATHERED_BYTES_ELSEWHERE = 2**26
LONGEST_RUN = 128
POSITION_STEP = 16  # Contexts are padded to this, as oneDNN compiles a kernel for each shape.


class LayerRules(NamedTuple):
    window: int | None
    scaling: float
    softcap: float | None


@dataclass(frozen=True)
class _Batch:
    """Neighbouring runs, padded to one shape by repeating each run's last entry."""

    first_run: int
    rows: Tensor  # [run, key-value head, position]: rows of the cache, flattened to one a head.
    bags: Tensor | None  # The same for every query head, where each run has a single token.
    queries: Tensor  # [run, query]: indices among the packed tokens.
    real: Tensor | None  # Which of the flattened queries are not padding; None if all.
    mask: Tensor  # [run, 1, query, 1, position]


class PackedAttention:
    """Run `i` owns the next `lengths[i]` packed tokens, which are the end of `contexts[i]`.

    No more than about `most_pairs` pairs of a query and a position are scored at once.
    """

    def __init__(self, contexts: Sequence[Slots], lengths: Sequence[int], most_pairs: int) -> None:
        self.most_pairs = most_pairs
        size = min(LONGEST_RUN, max(1, most_pairs // max(map(len, contexts))))
        if max(lengths) > size:
            contexts, lengths = _split_runs(contexts, lengths, size)
        # With one token a run, the padding after the packed tokens can stand for further runs.
        self.step = RUN_STEP if max(lengths) == 1 else 1
        n_padding = -len(contexts) % self.step
        self.contexts = [*contexts, *[contexts[-1]] * n_padding]
        self.sizes = np.array([len(context) for context in self.contexts])
        self.lengths = np.array([*lengths, *[1] * n_padding])
        self.offsets: list[int] = [0, *self.lengths.cumsum().tolist()]
        self._batches: dict[tuple[int | None, torch.device], list[_Batch]] = {}

    def attend(
        self, query: Tensor, keys: Tensor, values: Tensor, n_tokens: int, rules: LayerRules
    ) -> Tensor:
        """For the first `n_tokens`. `query` and the result are [token, head, head size]."""
        if (rules.window, query.device) not in self._batches:
            self._batches[rules.window, query.device] = self._plan(query, keys, rules.window)
        n_heads, key_heads = query.shape[1], keys.shape[1]
        n_runs = bisect_left(self.offsets, n_tokens)
        n_runs += -n_runs % self.step
        output = query.new_empty(len(query), n_heads, values.shape[-1])
        output[self.offsets[n_runs] :] = 0
        keys, values = keys.flatten(0, 1), values.flatten(0, 1)
        for batch in self._batches[rules.window, query.device]:
            count = min(len(batch.rows), n_runs - batch.first_run)
            if count <= 0:
                break
            begin, end = self.offsets[batch.first_run], self.offsets[batch.first_run + count]
            is_even = batch.real is None
            queries = query[begin:end] if is_even else query[batch.queries[:count].flatten()]
            # Heads that share a key become extra queries, so the keys are never repeated.
            shape = (count, batch.queries.shape[1], key_heads, n_heads // key_heads, -1)
            queries = queries.reshape(shape).transpose(1, 2).flatten(2, 3)
            mixed = _mix(batch, queries, keys, values, rules)
            mixed = mixed.view(count, key_heads, shape[1], shape[3], -1).transpose(1, 2)
            if batch.real is None:
                output[begin:end].view(shape).copy_(mixed)
            else:
                mixed = mixed.reshape(-1, *output.shape[1:])
                torch.index_select(mixed, 0, batch.real[: end - begin], out=output[begin:end])
        return output

    def _plan(self, query: Tensor, keys: Tensor, window: int | None) -> list[_Batch]:
        room = GATHERED_BYTES.get(query.device.type, GATHERED_BYTES_ELSEWHERE) // keys[0].nbytes
        batches = []
        first = longest = 0
        lengths = self.lengths.tolist()
        for run, size in enumerate(self.sizes.tolist()):
            longest = max(longest, size)
            n_positions = (run + self.step - first) * longest
            is_full = n_positions > min(room, self.most_pairs / lengths[first])
            is_full &= run % self.step == 0
            # Padding to a much longer run's queries would break the memory budget.
            if run > first and (is_full or not 0.7 <= lengths[run] / lengths[first] <= 1.4):
                batches.append(self._batch(first, run, query, keys.shape[1], window))
                first, longest = run, size
        return [*batches, self._batch(first, len(lengths), query, keys.shape[1], window)]

    def _batch(
        self, first: int, last: int, query: Tensor, key_heads: int, window: int | None
    ) -> _Batch:
        device, group = query.device, query.shape[1] // key_heads
        lengths, sizes = self.lengths[first:last, None], self.sizes[first:last, None]
        columns = np.arange(sizes.max() + -sizes.max() % POSITION_STEP)
        steps = np.arange(lengths.max())
        flat = np.concatenate(self.contexts[first:last])
        slots = flat[sizes.cumsum(0) - sizes + np.minimum(columns, sizes - 1)]
        rows = slots[:, None] * key_heads + np.arange(key_heads)[:, None]
        own = np.minimum(steps, lengths - 1)
        positions = (sizes - lengths + own)[:, None, :, None, None]
        is_decoding = len(steps) == 1
        hidden = columns > positions
        if window is not None:
            hidden |= columns <= positions - window
        is_real = steps < lengths
        return _Batch(
            first,
            torch.as_tensor(rows, device=device),
            torch.as_tensor(rows.repeat(group, axis=1), device=device) if is_decoding else None,
            torch.as_tensor(np.array(self.offsets[first:last])[:, None] + own, device=device),
            None if is_real.all() else torch.as_tensor(np.flatnonzero(is_real), device=device),
            query.new_zeros(hidden.shape).masked_fill_(
                torch.as_tensor(hidden, device=device), -torch.inf
            ),
        )


def _split_runs(
    contexts: Sequence[Slots], lengths: Sequence[int], size: int
) -> tuple[list[Slots], list[int]]:
    """Attention is causal, so a long run is a series of short ones with growing contexts."""
    pieces = [
        (context[: begin + size], min(size, len(context) - begin))
        for context, length in zip(contexts, lengths, strict=True)
        for begin in range(len(context) - length, len(context), size)
    ]
    return [context for context, _ in pieces], [length for _, length in pieces]


def _mix(batch: _Batch, queries: Tensor, keys: Tensor, values: Tensor, rules: LayerRules) -> Tensor:
    """Transformers' eager attention. At these sizes it is faster than PyTorch's fused kernel."""
    count = len(queries)
    rows, mask = batch.rows[:count], batch.mask[:count]

    def gathered(cache: Tensor) -> Tensor:
        return cache.index_select(0, rows.flatten()).view(*rows.shape, -1)

    scores, scaling = queries @ gathered(keys).mT, rules.scaling
    if rules.softcap is not None:
        scores, scaling = torch.tanh(scores * scaling / rules.softcap), rules.softcap
    by_query = scores.unflatten(2, (mask.shape[2], -1))
    weights = torch.add(mask, by_query, alpha=scaling, out=by_query).softmax(-1).flatten(2, 3)
    if batch.bags is None:
        return weights @ gathered(values)
    # Sums the values where they lie, with no copy.
    bags = batch.bags[:count].flatten(0, 1)
    return functional.embedding_bag(
        bags, values, mode="sum", per_sample_weights=weights.view(bags.shape)
    )
