"""The cache of keys and values that all runs share."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Slots = NDArray[np.int64]


class KeyValuePool:
    """One slot holds one token's keys and values at every layer. Runs share slots by number."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}  # [slot, key-value head, head size]
        self._free = np.arange(capacity)
        self._n_taken = 0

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
        if layer not in self.layers:
            self.layers[layer] = self._allocate(keys), self._allocate(values)
        for pool, new in zip(self.layers[layer], (keys, values), strict=True):
            pool.index_copy_(0, slots, new)

    def _allocate(self, like: Tensor) -> Tensor:
        shape = (self.capacity, *like.shape[1:])
        if not like.is_cpu:
            return like.new_empty(shape)
        # NumPy asks Linux for huge pages, which spare most page faults.
        memory = np.empty(self.capacity * like[0].nbytes, dtype=np.uint8)
        return torch.from_numpy(memory).view(like.dtype).view(shape)
