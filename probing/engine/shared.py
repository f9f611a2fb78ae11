"""The fast engine: whatever two runs have in common is computed once."""

from collections.abc import Iterator, Sequence
from functools import partial

from probing.backends.base import Backend
from probing.edits import INTACT, Variant
from probing.engine.base import Engine, Progress, Prompt, Scored, Tokens, no_progress
from probing.engine.budget import Budget
from probing.engine.decoding import Decoder, last_token_of
from probing.engine.logits import Scores, score_targets, stack_scores
from probing.engine.pool import KeyValuePool
from probing.engine.prefill import Prefill, Text, common_start, edits_everywhere


class SharedEngine(Engine):
    """A variant's first edit must be no later than the first position that is read."""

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
        texts = [Text(sequence.inputs, sequence.reads) for sequence in sequences]
        longest = max(len(sequence.tokens) for sequence in sequences)
        self.budget.check_length(longest)
        start = common_start(texts, variants)
        # Half of the cache may hold the variants' common starts.
        size = (self.pool.capacity - 2 * longest) // max(1, 2 * len(start))
        if not any(map(edits_everywhere, variants)):
            size = len(variants)
        rows: list[list[Scores]] = [[] for _ in sequences]
        for prefill in self._in_groups(variants, size, start, corruption):
            for runs, states in prefill.read(texts, keep=False):
                targets = [token for run in runs for token in sequences[run.text].target_tokens]
                with self.running():
                    scores = score_targets(self.head(states), targets)
                counts = [len(run.segment.reads) for run in runs]
                log_probs, ranks = (part.split(counts) for part in scores)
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
        self.budget.check_length(longest)
        start = common_start([last_token_of(prompt) for prompt in prompts], variants)
        # One prompt must always be able to finish under every variant of a group.
        size = min(
            self.pool.capacity // longest - 1,
            self.budget.pass_bytes // self.budget.pass_cost(1, longest),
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
