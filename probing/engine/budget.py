"""Divides a memory budget between the cache, one forward pass and recorded activations."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from jpdates.errors import UserError
from probing.backends.architecture import Architecture

GIGABYTE = 2**30
CPU_GIGABYTES = 4.0
SHARE_OF_SPARE_GPU = 0.7
CACHE_SHARE, PASS_SHARE, RECORD_SHARE = 0.6, 0.2, 0.2  # Logits take half of the last.
MAX_SLOTS = 2**18  # More tokens than any batch here can use.


@dataclass(frozen=True)
class Budget:
    """One engine's part of the working memory beyond the weights."""

    gigabytes: float
    architecture: Architecture
    item_bytes: int
    n_engines: int = 1

    def __post_init__(self) -> None:
        if not 0 < self.gigabytes < math.inf:
            raise UserError(f"The memory budget must be above 0 GB, not {self.gigabytes}.")

    @property
    def slots(self) -> int:
        """How many tokens' keys and values fit, over all layers."""
        return min(MAX_SLOTS, int(CACHE_SHARE * self._bytes) // self._slot_bytes)

    @property
    def pass_bytes(self) -> int:
        return int(PASS_SHARE * self._bytes)

    @property
    def logit_bytes(self) -> int:
        return int(RECORD_SHARE * self._bytes) // 2

    def pass_cost(self, n_tokens: int, context: int, n_logits: int) -> int:
        """An upper estimate of the bytes that these tokens hold at once in a forward pass."""
        model = self.architecture
        attention = 3 * context * model.config.num_attention_heads
        token = 4 * (4 * model.mlp_width + 12 * model.width + attention)
        return int(n_tokens * token + n_logits * 3 * self.item_bytes * model.config.vocab_size)

    def check_length(self, length: int, n_logits: int) -> None:
        """Refuses a sequence unless it fits beside the intact run that it forks from."""
        limit = self.architecture.max_length
        if limit is not None and length > limit:
            raise UserError(
                f"A prompt and its answer take {length} tokens, and this model can be probed up "
                f"to {limit}. Shorten the prompt or lower --max-new-tokens."
            )
        cache = 2 * length * self._slot_bytes / CACHE_SHARE
        self._require(max(cache, 2 * self.pass_cost(length, length, n_logits) / PASS_SHARE), length)

    def check_record(self, length: int, n_points: int) -> None:
        self.check_length(length, 1)
        recorded = length * n_points * self.architecture.width * self.item_bytes
        self._require(2 * recorded / RECORD_SHARE, length)

    def _require(self, needed: float, length: int) -> None:
        if needed > self._bytes:
            raise UserError(
                f"A sequence of {length} tokens does not fit in the memory budget of "
                f"{self.gigabytes:g} GB. Raise --memory-gb to "
                f"{math.ceil(100 * self.n_engines * needed / GIGABYTE) / 100:g} or more."
            )

    @property
    def _bytes(self) -> float:
        return self.gigabytes * GIGABYTE / self.n_engines

    @property
    def _slot_bytes(self) -> int:
        config = self.architecture.config
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        size = getattr(config, "qk_head_dim", None) or getattr(config, "head_dim", None)
        size = size or self.architecture.width // config.num_attention_heads
        return int(2 * self.architecture.n_layers * heads * size * self.item_bytes)


def default_gigabytes(model: Any) -> float:
    """A fixed amount on a CPU; on GPUs, most of what the weights leave on the fullest one.

    Free memory is not used, as it would change the batches, and so the rounding, between runs.
    """
    spare: dict[torch.device, int] = {}
    for weight in model.parameters():
        if weight.is_cuda:
            total = torch.cuda.get_device_properties(weight.device).total_memory
            spare[weight.device] = spare.get(weight.device, total) - weight.nbytes
    if not spare:
        return CPU_GIGABYTES
    return round(SHARE_OF_SPARE_GPU * min(spare.values()) / GIGABYTE, 1)
