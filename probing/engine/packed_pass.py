"""One forward pass of the model over many runs, each joining at the layer where it differs.

The runs' new tokens are laid end to end as one sequence, sorted by the layer where they join, so
the tokens at work in any layer are a prefix of it. A hook at each block's input appends those
that join there, copied from the run that they fork from. Only attention needs to know that the
sequence is many, and it is swapped in through Transformers' `AttentionInterface`.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from probing.edits import Hook, Point, Variant
from probing.engine.attention import LayerRules, PackedAttention
from probing.engine.base import Engine
from probing.engine.kernels import padded_size
from probing.engine.pool import KeyValuePool, Slots

ATTENTION_NAME = "jpdates_packed"
HARMLESS_ARGUMENTS = ("position_ids", "cache_position")


class CannotShareError(Exception):
    """This model's work cannot be shared between runs. The message says why."""


@dataclass(eq=False)
class Segment:
    """New tokens of one run. `context` has a slot for each of its tokens so far, these included.

    `reads` are the positions whose final states are wanted.
    `source` has the same tokens at the same positions, has no source itself, and is no different
    from this run up to this run's first edit.
    """

    tokens: Sequence[int]
    context: Slots
    edits: Variant
    reads: Sequence[int]
    source: "Segment | None" = None

    @property
    def begin(self) -> int:
        return len(self.context) - len(self.tokens)

    @property
    def slots(self) -> Slots:
        return self.context[self.begin :]

    @property
    def first_layer(self) -> int:
        """An edited MLP is the end of its block, so that block need not run again."""
        if self.source is None:
            return 0
        point = self.edits[0].point
        return point.layer + (point.site == "mlp")


class PackedPass:
    def __init__(
        self, engine: Engine, pool: KeyValuePool, segments: Sequence[Segment], keep: bool
    ) -> None:
        """With `keep`, every segment's slots are left filled at all layers, for later passes."""
        backend = engine.backend
        self.backend, self.pool, self.keep = backend, pool, keep
        self.n_layers = backend.architecture.n_layers
        self.windows = backend.architecture.windows
        ordered = sorted(segments, key=lambda s: (s.first_layer, s.source is not None, s.begin))
        contexts, lengths = [s.context for s in ordered], [len(s.tokens) for s in ordered]
        self.attention = PackedAttention(contexts, lengths, engine.budget.attention_pairs)
        ends = [0, *accumulate(lengths)]
        offset = dict(zip(ordered, ends, strict=False))
        first_layers = [segment.first_layer for segment in ordered]
        self.n_tokens = [ends[bisect_right(first_layers, i)] for i in range(self.n_layers + 1)]

        positions: list[int] = []
        sources: list[int] = []
        # Edits by whether their run has yet to join: (packed indices, values).
        self.edits: dict[tuple[Point, bool], list[tuple[range, Tensor]]] = defaultdict(list)
        for segment in ordered:
            begin, end, source = segment.begin, len(segment.context), segment.source or segment
            positions += range(begin, end)
            shift = offset[source] - source.begin
            sources += range(begin + shift, end + shift)
            shift = offset[segment] - begin
            for edit in segment.edits:
                edited, values = edit.within(begin, end)
                is_early = edit.point.order <= Point(segment.first_layer, "resid").order
                joining = is_early and segment.source is not None
                indices = range(edited.start + shift, edited.stop + shift)
                self.edits[edit.point, joining].append((indices, values))
        self.sources = torch.tensor(sources)
        self.slots = torch.as_tensor(np.concatenate([segment.slots for segment in ordered]))
        self.n_roots = sum(len(s.tokens) for s in ordered if s.source is None)
        self.read = [offset[s] + read - s.begin for s in segments for read in s.reads]
        self.inputs = {
            "input_ids": self._padded([token for s in ordered for token in s.tokens])[None],
            "position_ids": self._padded(positions)[None],
            "use_cache": False,
        }
        self._layer = -1
        self._n_attended = 0
        self._n_joined = self.n_roots
        self._block_input = self._attention_output = self._final = torch.empty(0)

    def run(self) -> Tensor:
        """The output head's input at the segments' `reads`, in the order given: [read, width]."""
        hooks: dict[Point, Hook] = {
            point: partial(self._edit, point) for point, joining in self.edits if not joining
        }
        for layer in range(self.n_layers + 1):
            hooks[Point(layer, "resid")] = partial(self._enter, layer)
            if (Point(layer, "mlp"), True) in self.edits:
                hooks[Point(layer, "attn")] = partial(self._keep_attention, layer)
        with self._installed():
            self.backend.forward(self.inputs, hooks)
        if self._n_attended != self.n_layers:
            raise CannotShareError("its blocks do not each call Transformers' attention once")
        return self._final

    def _padded(self, values: list[int]) -> Tensor:
        padding = [0] * (padded_size(len(values)) - len(values))
        return torch.tensor(values + padding, device=self.backend.module.device)

    def _enter(self, layer: int, hidden: Tensor) -> Tensor:
        hidden = self._edit(Point(layer, "resid"), hidden)
        joined, count = self._n_joined, self.n_tokens[layer]
        if count > joined or hidden.shape[1] != padded_size(count):
            rows = torch.zeros(padded_size(count), dtype=torch.long)
            rows[:joined] = torch.arange(joined)
            rows[joined:count] = self.sources[joined:count]
            hidden = hidden[0].index_select(0, rows.to(hidden.device))[None]
            self._n_joined = count
        if mlp := self._values(Point(layer - 1, "mlp"), True, hidden):
            rows, values = mlp
            origin = self.sources.to(self._block_input.device)[rows.to(self._block_input.device)]
            before_mlp = self._block_input[0, origin] + self._attention_output[0, origin]
            hidden[0, rows] = before_mlp.to(hidden) + values
        if resid := self._values(Point(layer, "resid"), True, hidden):
            hidden[0, resid[0]] = resid[1]
        self._block_input = hidden
        return hidden

    def _keep_attention(self, layer: int, output: Tensor) -> Tensor:
        self._attention_output = self._edit(Point(layer, "attn"), output)
        self._block_input = self._block_input.to(output.device)
        return self._attention_output

    def _edit(self, point: Point, activation: Tensor) -> Tensor:
        if edit := self._values(point, False, activation):
            activation[0, edit[0]] = edit[1]
        return activation

    def _values(self, point: Point, joining: bool, like: Tensor) -> tuple[Tensor, Tensor] | None:
        if (edits := self.edits.get((point, joining))) is None:
            return None
        rows = [index for indices, _ in edits for index in indices]
        values = torch.cat([values.to(like) for _, values in edits])
        return torch.tensor(rows, dtype=torch.long, device=like.device), values

    def _before_block(self, layer: int, block: Any, args: Any, kwargs: Any) -> Any:
        """Cuts the positions, which the model made for all tokens, to those now at work."""
        self._layer = layer
        size = padded_size(self.n_tokens[layer])
        total = padded_size(len(self.sources))

        def cut(value: Any) -> Any:
            if isinstance(value, Tensor):
                return value[:, :size] if tuple(value.shape[:2]) == (1, total) else value
            return tuple(map(cut, value)) if isinstance(value, tuple) else value

        return (*args[:1], *cut(args[1:])), {name: cut(value) for name, value in kwargs.items()}

    def _before_head(self, head: Any, args: Any) -> Any:
        """Takes the states away from the head, whose logits would be too many to hold at once."""
        self._final = args[0][0, self.read]
        return (args[0][:, :0], *args[1:])

    def attend(self, query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]) -> Tensor:
        """Takes [1, head, token, size] and returns [1, token, head, size], as Transformers does."""
        for name, option in options.items():
            if isinstance(option, Tensor) and name not in HARMLESS_ARGUMENTS:
                raise CannotShareError(f"its attention takes an extra input, {name}")
        layer = self._layer
        self._n_attended += 1
        query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
        count, slots = self.n_tokens[layer], self.slots.to(key.device)
        self.pool.store(layer, slots[:count], key[:count], value[:count])
        if self.keep and count < len(slots):
            waiting = self.sources[count:].to(key.device)
            self.pool.store(layer, slots[count:], key[waiting], value[waiting])
        rules = LayerRules(
            options.get("sliding_window", self.windows[layer]),
            options.get("scaling") or query.shape[-1] ** -0.5,
            options.get("softcap"),
        )
        keys, values = self.pool.layers[layer]
        return self.attention.attend(query, keys, values, count, rules)[None]

    @contextmanager
    def _installed(self) -> Iterator[None]:
        config = self.backend.module.config.get_text_config()
        blocks = self.backend.module.get_submodule(self.backend.architecture.blocks)
        with ExitStack() as stack:
            stack.callback(_current.reset, _current.set(self))
            stack.callback(setattr, config, "_attn_implementation", config._attn_implementation)
            config._attn_implementation = ATTENTION_NAME
            stack.enter_context(self.backend.transformers_attention())
            head = self.backend.module.get_output_embeddings()
            stack.enter_context(head.register_forward_pre_hook(self._before_head))
            for layer, block in enumerate(blocks):
                before = partial(self._before_block, layer)
                stack.enter_context(block.register_forward_pre_hook(before, with_kwargs=True))
            yield


_current: ContextVar[PackedPass] = ContextVar("packed_pass")


def _packed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    options["attention_mask"] = attention_mask
    return _current.get().attend(query, key, value, options), None


AttentionInterface.register(ATTENTION_NAME, _packed_attention)
