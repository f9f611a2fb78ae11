"""One model's answers or distributions for one task, wherever they came from."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
from joblib import Parallel, cpu_count, delayed

from lm_eval_tasks.answers.reading import (
    FAILURES,
    RULES,
    Answer,
    Reading,
    explain_answer,
    explain_by_rule,
)
from lm_eval_tasks.answers.scoring import METRICS, score_answer
from lm_eval_tasks.likelihood.distributions import Distributions
from lm_eval_tasks.likelihood.lead_ins import PARTS
from lm_eval_tasks.likelihood.pairwise import Pairings, pair_questions
from lm_eval_tasks.questions import Question

OUTCOMES = ("correct", "wrong date", "partial date", *FAILURES)
UNFINISHED = ("cut-off thinking", "no answer")
MAX_UNFINISHED_SHARE = 0.05
# Reading long answers takes most of a report's time, so several processes share the work.
_CHARACTERS_FOR_WORKERS, _MAX_WORKERS = 500_000, 8


@dataclass(frozen=True)
class Settings:
    """The only settings that a report copies, because a run's configuration may hold secrets."""

    backend: str = ""
    revision: str = ""
    dtype: str = ""
    chat_template: str = ""
    system_prompt: str = ""
    shots: str = ""
    generation: str = ""
    thinking: str = ""
    template_date: str = ""  # The day that the chat template wrote into the prompt.
    where: str = ""
    lead_in: str = ""


@dataclass(frozen=True, kw_only=True)
class BaseRun:
    kind: ClassVar[str]
    rules: ClassVar[tuple[str, ...]]  # The last rule decides the order of a board's runs.
    shares: ClassVar[tuple[str, ...]]  # The columns of `scores` that are 0 or 1.

    path: Path
    model: str
    task: str
    task_version: str
    finished: str
    settings: Settings
    questions: list[Question]
    questions_file: str = ""  # The name of the user's question file, if there is one.
    rescored_from: str = ""  # The task version under which it was first scored.
    left_out: int = 0  # How many questions rescoring dropped because they have changed.

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each rule and question. `question` is the position in `questions`."""
        scores, count = self._score(), len(self.questions)
        return scores.assign(
            rule=pd.Categorical.from_codes(scores.index // count, self.rules),
            question=(scores.index % count).astype("int32"),
        )

    def scores_under(self, rule: str) -> pd.DataFrame:
        start = self.rules.index(rule) * len(self.questions)
        return self.scores.iloc[start : start + len(self.questions)].reset_index(drop=True)

    @property
    def unfinished(self) -> int:
        """How many answers were cut off while thinking, or are missing."""
        return 0

    @property
    def incomplete(self) -> bool:
        """Whether so many are unfinished that the scores understate the model."""
        return self.unfinished > MAX_UNFINISHED_SHARE * len(self.questions)

    def _score(self) -> pd.DataFrame:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Run(BaseRun):
    """Generated answers. `texts` and each rule's `readings` are in the order of `questions`."""

    kind = "generated"
    rules = RULES
    shares = (*METRICS, "within_one_year")

    texts: list[str]
    readings: dict[str, list[str]]

    def _score(self) -> pd.DataFrame:
        rows = [
            _score_row(reading, question.date)
            for rule in RULES
            for question, reading in zip(self.questions, self.readings[rule], strict=True)
        ]
        answered = [f"answered_{part}" for part in PARTS]
        scores = pd.DataFrame(np.array(rows, "float32"), columns=[*answered, "outcome", *METRICS])
        true_years = [question.date.year for question in self.questions] * len(RULES)
        errors = (scores["answered_year"] - np.array(true_years, "float32")).abs()
        return scores.astype(dict.fromkeys(METRICS, "int8")).assign(
            outcome=pd.Categorical.from_codes(scores["outcome"].astype(int), OUTCOMES),
            year_error=errors,
            within_one_year=(errors <= 1).astype("int8"),
        )

    def means(self) -> pd.DataFrame:
        """The table that lm_eval prints, with a row for each rule and a column for each metric."""
        return self.scores.groupby("rule", observed=True)[list(METRICS)].mean()

    @property
    def unfinished(self) -> int:
        return sum(map(self.readings["flexible"].count, UNFINISHED))

    @cached_property
    def explanations(self) -> list[Reading | None]:
        """Why each flexible reading was chosen, or None if the current reader disagrees with it."""
        is_long = sum(map(len, self.texts)) > _CHARACTERS_FOR_WORKERS
        today = Parallel(min(cpu_count(), _MAX_WORKERS) if is_long else 1, batch_size=250)(
            delayed(explain_answer)(text, "flexible", question.text)
            for question, text in zip(self.questions, self.texts, strict=True)
        )
        return [
            reading if reading.answer == _parse_reading(stored) else None
            for reading, stored in zip(today, self.readings["flexible"], strict=True)
        ]


@dataclass(frozen=True, kw_only=True)
class LikelihoodRun(BaseRun):
    kind = "likelihood"
    rules = ("likelihood",)
    shares = tuple(f"top1_{part}" for part in PARTS)

    distributions: Distributions

    def _score(self) -> pd.DataFrame:
        return pd.DataFrame(self.distributions.question_scores())

    @cached_property
    def pairings(self) -> dict[str, Pairings]:
        return {part: pair_questions(self.distributions, part) for part in PARTS}


def read_all(questions: Sequence[Question], texts: Sequence[str | None]) -> dict[str, list[str]]:
    """A run's `readings` under each rule. A text is None if the question was not answered."""
    readings: dict[str, list[str]] = {rule: [] for rule in RULES}
    for question, text in zip(questions, texts, strict=True):
        for rule, reading in explain_by_rule(text, question.text).items():
            readings[rule].append(str(reading.answer))
    return readings


_parse_reading = cache(Answer.from_string)


def _score_row(reading: str, date: datetime.date) -> tuple[int | None, ...]:
    answer = _parse_reading(reading)
    score = score_answer(answer, date)
    outcome = answer.failure or (
        "correct" if score["date"] else "wrong date" if answer.is_date else "partial date"
    )
    return answer.year, answer.month, answer.day, OUTCOMES.index(outcome), *score.values()
