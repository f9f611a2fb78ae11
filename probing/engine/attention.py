"""Attention for tokens of many runs packed into one sequence, over a shared pool of keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Slots = NDArray[np.int64]

# Keys and values gathered at once. On a CPU they should still be in its cache when they are used.
GATHERED_BYTES = {"cpu": 3 * 2**20}
GATHERED_BYTES_ELSEWHERE = 2**27


class KeyValuePool:
    """One slot holds one token's keys and values at every layer. Runs share slots by number."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._free = np.arange(capacity)
        self._n_taken = 0
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    @property
    def n_free(self) -> int:
        return self.capacity - self._n_taken

    def take(self, count: int) -> Slots:
        if count > self.n_free:
            raise MemoryError(f"{count} cache slots were planned, and {self.n_free} are free")
        self._n_taken += count
        return self._free[self._n_taken - count : self._n_taken].copy()

    def give_back(self, slots: Slots) -> None:
        # The last slots in are the first out, so pages that were never needed are never touched.
        self._free[self._n_taken - len(slots) : self._n_taken] = slots
        self._n_taken -= len(slots)

    def store(self, layer: int, slots: Tensor, keys: Tensor, values: Tensor) -> None:
        """`keys` and `values` are [token, key-value head, head size]."""
        if layer not in self._layers:
            self._layers[layer] = (
                keys.new_empty(self.capacity, *keys.shape[1:]),
                values.new_empty(self.capacity, *values.shape[1:]),
            )
        for pool, new in zip(self._layers[layer], (keys, values), strict=True):
            pool.index_copy_(0, slots, new)

    def gather(self, layer: int, slots: Tensor) -> tuple[Tensor, Tensor]:
        """For `slots` [run, position], keys and values as [run, head, position, head size]."""
        keys, values = (
            pool.index_select(0, slots.flatten()).unflatten(0, slots.shape).transpose(1, 2)
            for pool in self._layers[layer]
        )
        return keys, values


@dataclass(frozen=True)
class _Batch:
    """Neighbouring runs, padded to one shape by repeating each run's last entry."""

    first_run: int
    context: Tensor  # [run, position]: slots
    queries: Tensor  # [run, query]: indices among the packed tokens
    real: Tensor | None  # Which of the flattened queries are not padding; None if all.
    mask: Tensor  # [run, 1, query × group, position]


class PackedAttention:
    """Run `i` owns the next `lengths[i]` packed tokens, which are the end of `contexts[i]`."""

    def __init__(
        self, pool: KeyValuePool, contexts: Sequence[Slots], lengths: Sequence[int]
    ) -> None:
        self.pool = pool
        self.contexts = contexts
        self.lengths = np.array(lengths)
        self.offsets = np.concatenate([[0], self.lengths.cumsum()])
        self._batches: dict[tuple[int | None, torch.device], list[_Batch]] = {}

    @cached_property
    def _sizes(self) -> Slots:
        return np.array([len(context) for context in self.contexts])

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        n_runs: int,
        window: int | None,
        scaling: float | None,
        softcap: float | None,
    ) -> Tensor:
        """The first `n_runs` runs attend to their stored contexts. All are [token, head, size]."""
        if (window, query.device) not in self._batches:
            self._batches[window, query.device] = self._plan(query, key, window)
        n_heads, key_heads = query.shape[1], key.shape[1]
        output = query.new_empty(len(query), n_heads, value.shape[-1])
        output[self.offsets[n_runs] :] = 0
        for batch in self._batches[window, query.device]:
            count = min(len(batch.context), n_runs - batch.first_run)
            if count <= 0:
                break
            begin, end = self.offsets[[batch.first_run, batch.first_run + count]].tolist()
            keys, values = self.pool.gather(layer, batch.context[:count])
            is_even = batch.real is None
            queries = query[begin:end] if is_even else query[batch.queries[:count].flatten()]
            # Heads that share a key become extra queries, so the keys are never repeated.
            shape = (count, batch.queries.shape[1], key_heads, n_heads // key_heads, -1)
            queries = queries.reshape(shape).transpose(1, 2).flatten(2, 3)
            mixed = _attend(queries, keys, values, batch.mask[:count], scaling, softcap)
            mixed = mixed.unflatten(2, (shape[1], shape[3])).transpose(1, 2)
            if batch.real is None:
                output[begin:end].view(shape).copy_(mixed)
            else:
                mixed = mixed.reshape(-1, *output.shape[1:])
                torch.index_select(mixed, 0, batch.real[: end - begin], out=output[begin:end])
        return output

    def _plan(self, query: Tensor, key: Tensor, window: int | None) -> list[_Batch]:
        room = GATHERED_BYTES.get(query.device.type, GATHERED_BYTES_ELSEWHERE)
        room //= 2 * key[0].nbytes
        batches = []
        first = longest = 0
        lengths = self.lengths.tolist()
        for run, size in enumerate(self._sizes.tolist()):
            longest = max(longest, size)
            is_full = (run + 1 - first) * longest > room
            # Padding to a much longer run's queries would break the memory budget.
            if run > first and (is_full or not 0.5 <= lengths[run] / lengths[first] <= 2):
                batches.append(self._batch(first, run, query, key, window))
                first, longest = run, size
        return [*batches, self._batch(first, len(lengths), query, key, window)]

    def _batch(
        self, first: int, last: int, query: Tensor, key: Tensor, window: int | None
    ) -> _Batch:
        lengths, sizes = self.lengths[first:last, None], self._sizes[first:last, None]
        columns, steps = np.arange(sizes.max()), np.arange(lengths.max())
        flat = np.concatenate(self.contexts[first:last])
        context = flat[sizes.cumsum(0) - sizes + np.minimum(columns, sizes - 1)]
        own = np.minimum(steps, lengths - 1)
        positions = (sizes - lengths + own)[:, None, :, None]
        if len(steps) > 1:
            positions = positions.repeat(query.shape[1] // key.shape[1], axis=2)
        hidden = columns > positions
        if window is not None:
            hidden |= columns <= positions - window
        is_real = steps < lengths
        device = query.device
        return _Batch(
            first,
            torch.as_tensor(context, device=device),
            torch.as_tensor(self.offsets[first:last, None] + own, device=device),
            None if is_real.all() else torch.as_tensor(np.flatnonzero(is_real), device=device),
            query.new_zeros(hidden.shape).masked_fill_(
                torch.as_tensor(hidden, device=device), -torch.inf
            ),
        )


def _attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor,
    scaling: float | None,
    softcap: float | None,
) -> Tensor:
    if softcap is None:
        return torch.nn.functional.scaled_dot_product_attention(
            queries, keys, values, mask, scale=scaling
        )
    scores = queries @ keys.mT * (scaling or queries.shape[-1] ** -0.5)
    scores = torch.tanh(scores / softcap) * softcap + mask
    return scores.softmax(-1, dtype=torch.float32).to(values.dtype) @ values
