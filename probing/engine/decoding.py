"""Greedy decoding of many (prompt, variant) rows at once.

Rows leave as they end and new prompts take their place. Rows of one prompt that have written the
same tokens so far share the layers below their edits, whether or not they follow the intact run.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from probing.edits import Variant
from probing.engine.base import Progress, Prompt, Tokens
from probing.engine.logits import best_tokens
from probing.engine.packed_pass import PackedPass, Segment
from probing.engine.pool import Slots
from probing.engine.prefill import Prefill, Text

LIVE_ROWS = {"cpu": 768}
LIVE_ROWS_ELSEWHERE = 4096
# Before another prompt is let in, each row has room for a usual answer, and for a little more.
USUAL_TOKENS, FURTHER_TOKENS = 48, 12


@dataclass
class _Row:
    prompt: int
    variant: int
    context: Slots  # Long enough for the longest answer; filled up to `length`.
    length: int
    answer: tuple[int, ...] = ()


@dataclass
class Decoder:
    prefill: Prefill
    prompts: Sequence[Prompt]
    progress: Progress
    _rows: list[_Row] = field(default_factory=list)
    _answers: dict[tuple[int, int], Tokens] = field(default_factory=dict)

    def decode(self) -> list[list[Tokens]]:
        """Answers as [prompt][variant]."""
        waiting = deque(range(len(self.prompts)))
        while waiting or self._rows:
            self._admit(waiting)
            # The newest prompt starts again later if the answers outgrow the cache.
            while len(self._rows) > self.prefill.pool.n_free:
                newest = self._rows[-1].prompt
                while self._rows and self._rows[-1].prompt == newest:
                    self._release(self._rows.pop())
                waiting.appendleft(newest)
            if self._rows:
                self._step()
        variants = range(len(self.prefill.variants))
        return [[self._answers[p, v] for v in variants] for p in range(len(self.prompts))]

    def _admit(self, waiting: deque[int]) -> None:
        engine, n_variants = self.prefill.engine, len(self.prefill.variants)
        longest = max(len(prompt.tokens) + prompt.max_new_tokens for prompt in self.prompts)
        most_rows = min(
            LIVE_ROWS.get(engine.device.type, LIVE_ROWS_ELSEWHERE),
            engine.budget.pass_bytes // engine.budget.pass_cost(1, longest),
        )
        admitted: list[int] = []
        n_rows, n_free = len(self._rows), self.prefill.pool.n_free
        n_free -= sum(self._headroom(row.prompt, len(row.answer)) for row in self._rows)
        while waiting:
            own = len(self.prompts[waiting[0]].tokens) - self.prefill.n_common
            n_free -= (own + self._headroom(waiting[0], 0)) * n_variants
            if n_rows and (n_free < own or n_rows + n_variants > most_rows):
                break
            admitted.append(waiting.popleft())
            n_rows += n_variants
        texts = [last_token_of(self.prompts[prompt]) for prompt in admitted]
        for runs, states in self.prefill.read(texts, keep=True):
            rows = []
            for text, variant, segment in runs:
                room = np.empty(self.prompts[admitted[text]].max_new_tokens, dtype=np.int64)
                context = np.concatenate([segment.context, room])
                rows.append(_Row(admitted[text], variant, context, len(segment.context)))
            self._rows += self._extend(rows, states)

    def _headroom(self, prompt: int, n_written: int) -> int:
        most = self.prompts[prompt].max_new_tokens - n_written
        return min(most, max(USUAL_TOKENS - n_written, FURTHER_TOKENS))

    def _step(self) -> None:
        pool, engine = self.prefill.pool, self.prefill.engine
        segments = []
        alike: dict[tuple[int, Tokens], list[Segment]] = defaultdict(list)
        for row, slot in zip(self._rows, pool.take(len(self._rows)), strict=True):
            row.context[row.length] = slot
            row.length += 1
            edits = self.prefill.variants[row.variant]
            context = row.context[: row.length]
            segments.append(Segment(row.answer[-1:], context, edits, [row.length - 1]))
            alike[row.prompt, row.answer].append(segments[-1])
        for group in alike.values():
            leader = max(group, key=lambda segment: _intact_until(segment.edits))
            for segment in group:
                segment.source = None if segment is leader else leader
        with engine.running():
            states = PackedPass(engine, pool, segments, keep=True).run()
        self._rows = self._extend(self._rows, states)

    def _extend(self, rows: list[_Row], states: Tensor) -> list[_Row]:
        """Appends each row's next token, and returns the rows that go on."""
        with self.prefill.engine.running():
            tokens = best_tokens(self.prefill.engine.head(states))
        live = []
        is_complete: dict[tuple[int, Tokens], bool] = {}
        n_done = len(self._answers)
        for row, token in zip(rows, tokens, strict=True):
            row.answer += (token,)
            key = row.prompt, row.answer
            if key not in is_complete:
                is_complete[key] = self.prompts[row.prompt].is_complete(row.answer)
            if is_complete[key]:
                self._answers[row.prompt, row.variant] = list(row.answer)
                self._release(row)
            else:
                live.append(row)
        self.progress((len(self._answers) - n_done) / len(self.prefill.variants))
        return live

    def _release(self, row: _Row) -> None:
        self.prefill.pool.give_back(row.context[self.prefill.n_common : row.length])


def last_token_of(prompt: Prompt) -> Text:
    return Text(prompt.tokens, [len(prompt.tokens) - 1])


def _intact_until(variant: Variant) -> tuple[float, int]:
    return variant[0].point.order if variant else (np.inf, 0)
