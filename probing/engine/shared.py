"""The fast engine: whatever two runs have in common is computed once."""

from collections.abc import Iterator, Sequence
from functools import partial

from probing.backends.base import Backend
from probing.edits import INTACT, Variant
from probing.engine.attention import KeyValuePool
from probing.engine.base import (
    Engine,
    Progress,
    Prompt,
    Scored,
    Scores,
    Tokens,
    no_progress,
    score_targets,
    stack_scores,
)
from probing.engine.budget import Budget
from probing.engine.decoding import Decoder
from probing.engine.prefill import Prefill, Text, common_start, edits_everywhere


class SharedEngine(Engine):
    """Variants must differ from each other, and edit no token after the first scored one."""

    def __init__(self, backend: Backend, budget: Budget) -> None:
        super().__init__(backend, budget)
        self.pool = KeyValuePool(budget.slots)

    def score(
        self,
        sequences: Sequence[Scored],
        variants: Sequence[Variant],
        corruption: Variant = INTACT,
        progress: Progress = no_progress,
    ) -> list[Scores]:
        texts = [Text(tokens[:-1], n_targets) for tokens, n_targets in sequences]
        longest = max(len(sequence.tokens) for sequence in sequences)
        self.budget.check_length(longest, max(text.n_logits for text in texts))
        start = common_start(texts, variants)
        # Half of the cache may hold the variants' common starts.
        size = (self.pool.capacity - 2 * longest) // max(1, 2 * len(start))
        if not any(map(edits_everywhere, variants)):
            size = len(variants)
        rows: list[list[Scores]] = [[] for _ in sequences]
        for prefill in self._in_groups(variants, size, start, corruption):
            for runs, logits in prefill.read(texts, keep=False):
                counts = [run.segment.n_logits for run in runs]
                targets = [
                    token
                    for run, count in zip(runs, counts, strict=True)
                    for token in sequences[run.text].tokens[-count:]
                ]
                log_probs, ranks = (part.split(counts) for part in score_targets(logits, targets))
                del logits  # Or it would outlive the next pass.
                for run, log_prob, rank in zip(runs, log_probs, ranks, strict=True):
                    rows[run.text].append(Scores(log_prob, rank))
                progress(len(runs) / len(variants))
        return [stack_scores(row) for row in rows]

    def generate(
        self,
        prompts: Sequence[Prompt],
        variants: Sequence[Variant],
        progress: Progress = no_progress,
    ) -> list[list[Tokens]]:
        longest = max(len(prompt.tokens) + prompt.max_new_tokens for prompt in prompts)
        self.budget.check_length(longest, 1)
        start = common_start([Text(prompt.tokens, 1) for prompt in prompts], variants)
        # One prompt must always be able to finish under every variant of a group.
        size = min(
            self.pool.capacity // longest - 1,
            self.budget.pass_bytes // self.budget.pass_cost(1, longest, 1),
        )
        answers: list[list[Tokens]] = [[] for _ in prompts]
        for prefill in self._in_groups(variants, size, start, INTACT):
            report = partial(_scaled, progress, len(prefill.variants) / len(variants))
            for row, more in zip(answers, Decoder(prefill, prompts, report).decode(), strict=True):
                row += more
        return answers

    def _in_groups(
        self, variants: Sequence[Variant], size: int, start: Tokens, corruption: Variant
    ) -> Iterator[Prefill]:
        n_groups = -(-len(variants) // max(1, size))
        size = -(-len(variants) // n_groups)
        for first in range(0, len(variants), size):
            prefill = Prefill(self, self.pool, variants[first : first + size], corruption)
            prefill.read_common_start(start)
            yield prefill
            prefill.release()


def _scaled(progress: Progress, share: float, done: float) -> None:
    progress(share * done)
