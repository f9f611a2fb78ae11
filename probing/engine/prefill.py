"""Plans the passes that read known text under many variants, within the memory budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

from probing.edits import INTACT, Variant, first_position
from probing.engine.base import Engine, Tokens
from probing.engine.packed_pass import PackedPass, Segment
from probing.engine.pool import KeyValuePool, Slots

# Larger passes gain nothing on a CPU, where their activations fall out of its cache.
PASS_TOKENS = {"cpu": 1536}
PASS_TOKENS_ELSEWHERE = 16384


class Text(NamedTuple):
    """Tokens to read, and the rising positions whose final states are wanted."""

    tokens: Tokens
    reads: Sequence[int]


class Run(NamedTuple):
    text: int
    variant: int
    segment: Segment


@dataclass
class Prefill:
    """Reads texts that start alike. That start is computed once for each variant that edits it."""

    engine: Engine
    pool: KeyValuePool
    variants: Sequence[Variant]
    corruption: Variant = INTACT
    _starts: dict[Variant, Slots] = field(default_factory=lambda: {INTACT: np.arange(0)})

    @property
    def n_common(self) -> int:
        return len(self._starts[INTACT])

    def read_common_start(self, tokens: Tokens) -> None:
        if not tokens:
            return
        variants = list(dict.fromkeys([INTACT, *filter(edits_everywhere, self.variants)]))
        reader = Prefill(self.engine, self.pool, variants, self.corruption)
        for runs, _ in reader.read([Text(tokens, ())], keep=True):
            self._starts |= {variants[run.variant]: run.segment.context for run in runs}

    def release(self) -> None:
        for slots in self._starts.values():
            self.pool.give_back(slots)

    def read(self, texts: Sequence[Text], keep: bool) -> Iterator[tuple[list[Run], Tensor]]:
        """Yields each pass's runs and final states. With `keep`, the runs keep their slots."""
        budget = self.engine.budget
        limit = PASS_TOKENS.get(self.engine.device.type, PASS_TOKENS_ELSEWHERE)
        planned: dict[int, list[int]] = {}
        n_tokens = cost = 0
        for index, (tokens, _) in enumerate(texts):
            whole = len(tokens) - self.n_common
            # A pass that ends with its text saves running that text's intact run twice.
            if planned and n_tokens + whole * len(self.variants) > limit:
                yield self._run(texts, planned, keep)
                planned, n_tokens, cost = {}, 0, 0
            for number, variant in enumerate(self.variants):
                own = len(tokens) - self._begin(variant) if variant else 0
                size = own + whole * (index not in planned)
                if planned and (
                    n_tokens + size > min(2 * limit, self.pool.n_free)
                    or cost + budget.pass_cost(size, len(tokens)) > budget.pass_bytes
                ):
                    yield self._run(texts, planned, keep)
                    planned, n_tokens, cost, size = {}, 0, 0, own + whole
                planned.setdefault(index, []).append(number)
                n_tokens += size
                cost += budget.pass_cost(size, len(tokens))
        if planned:
            yield self._run(texts, planned, keep)

    def _begin(self, variant: Variant) -> int:
        return max(self.n_common, first_position(variant))

    def _run(
        self, texts: Sequence[Text], planned: dict[int, list[int]], keep: bool
    ) -> tuple[list[Run], Tensor]:
        runs, scaffolds = [], []
        for index, numbers in planned.items():
            tokens, reads = texts[index]
            intact = self._segment(tokens, self._starts[INTACT], self.corruption, (), None)
            for number in numbers:
                if variant := self.variants[number]:
                    past = intact.context[: self._begin(variant)]
                    if self.n_common and edits_everywhere(variant):
                        past = self._starts[variant]
                    segment = self._segment(tokens, past, variant, reads, intact)
                else:
                    segment, intact.reads = intact, reads
                runs.append(Run(index, number, segment))
            if all(self.variants[number] for number in numbers):
                scaffolds.append(intact)
        segments = [run.segment for run in runs] + scaffolds
        with self.engine.running():
            states = PackedPass(self.engine, self.pool, segments, keep).run()
        for segment in scaffolds if keep else segments:
            self.pool.give_back(segment.slots)
        return runs, states

    def _segment(
        self,
        tokens: Tokens,
        past: Slots,
        edits: Variant,
        reads: Sequence[int],
        source: Segment | None,
    ) -> Segment:
        context = np.concatenate([past, self.pool.take(len(tokens) - len(past))])
        return Segment(tokens[len(past) :], context, edits, reads, source)


def edits_everywhere(variant: Variant) -> bool:
    return any(edit.positions is None for edit in variant)


def common_start(texts: Sequence[Text], variants: Sequence[Variant]) -> Tokens:
    """The longest start that all texts share, before any read or any edit of single tokens."""
    if len(texts) == len(variants) == 1:
        return []  # A lone run has nobody to share it with.
    limits = [text.reads[0] for text in texts]
    limits += [first_position(v) for v in variants if v and not edits_everywhere(v)]
    first = texts[0].tokens[: min(limits)]
    differing = (i for i, token in enumerate(first) if any(t.tokens[i] != token for t in texts))
    return first[: next(differing, len(first))]
