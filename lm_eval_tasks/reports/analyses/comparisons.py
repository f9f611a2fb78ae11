"""Paired comparisons between the runs of different boards, on the questions that they share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from jpdates.statistics import ALPHA, holm
from lm_eval_tasks.answers.scoring import METRICS
from lm_eval_tasks.likelihood.pairwise import pair_questions
from lm_eval_tasks.questions import Question
from lm_eval_tasks.reports.analyses.breakdowns import cells_of, with_intervals
from lm_eval_tasks.reports.analyses.ranking import paired_changes, paired_estimates
from lm_eval_tasks.reports.boards import Board
from lm_eval_tasks.reports.runs.run import BaseRun

Rows = list[int]


def comparisons(boards: Sequence[Board[Any]]) -> pd.DataFrame:
    """Compares every complete run with the runs of every other board of the same kind."""
    tables = [
        _compare_boards(first, second)
        for first, second in combinations(boards, 2)
        if first.kind == second.kind and first.complete_runs and second.complete_runs
    ]
    tables = [table for table in tables if len(table)]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def languages(boards: Sequence[Board[Any]], compared: pd.DataFrame) -> pd.DataFrame:
    """The comparisons of a Japanese run with its model's English run under the same settings."""
    same_setups = [
        (japanese.name, label, english.name, other_label)
        for japanese, english in combinations(boards, 2)
        if (english.task, english.task_version) == (f"{japanese.task}_en", japanese.task_version)
        for (label, run), (other_label, other) in product(
            japanese.runs.items(), english.runs.items()
        )
        if is_same_setup(run, other)
    ]
    if not same_setups or compared.empty:
        return pd.DataFrame()
    keys = ["board", "run", "other_board", "other_run"]
    table = pd.DataFrame(same_setups, columns=keys).merge(compared)
    scores = {
        score + end: language + end
        for score, language in (("score", "japanese"), ("other_score", "english"))
        for end in ("", "_low", "_high")
    }
    names = scores | {"other_board": "english_board", "other_run": "english_run"}
    table = table[[*keys, "metric", "questions", *scores, "p"]].rename(columns=names)
    is_likelihood = table["metric"] == "pairwise_year"
    return table.assign(p_holm=table.groupby(is_likelihood)["p"].transform(holm))


def is_same_setup(first: BaseRun, second: BaseRun) -> bool:
    """Whether two runs have the same model and settings.

    Settings that depend on the day of the run or on the questions are ignored.
    """
    one, other = (
        replace(run.settings, template_date="", where="", lead_in="") for run in (first, second)
    )
    return first.model == second.model and one == other


def _compare_boards(first: Board[Any], second: Board[Any]) -> pd.DataFrame:
    own, others = _shared_rows(first.questions, second.questions)
    if not own:
        return pd.DataFrame()
    compare = _compare_answers if first.kind == "generated" else _compare_likelihoods
    table = pd.concat(compare(first, own, second, others), ignore_index=True)
    models = [
        table[column].map({label: run.model for label, run in board.runs.items()})
        for column, board in (("run", first), ("other_run", second))
    ]
    names = {
        "board": first.name,
        "run": table.pop("run"),
        "other_board": second.name,
        "other_run": table.pop("other_run"),
        "same_model": models[0] == models[1],
        "differs_in": _differences(first, own, second, others),
        "questions": len(own),
    }
    table = pd.DataFrame(names).join(table)
    # Comparisons of a model with itself are corrected as a separate family. Otherwise the many
    # other pairs would leave these tests with no power.
    table["p_holm"] = table.groupby("same_model")["p"].transform(holm)
    return table.assign(significant=table["p_holm"] < ALPHA)


def _shared_rows(first: Sequence[Question], second: Sequence[Question]) -> tuple[Rows, Rows]:
    """The matching rows. Questions match if they have the same date, and the same text or id."""
    matches: dict[int, int] = {}
    for field in ("question", "id"):
        taken = set(matches.values())
        free = {
            (item.date, getattr(item, field)): row
            for row, item in enumerate(second)
            if row not in taken
        }
        for row, item in enumerate(first):
            if row not in matches and (key := (item.date, getattr(item, field))) in free:
                matches[row] = free.pop(key)
    return list(matches), list(matches.values())


def _differences(first: Board[Any], own: Rows, second: Board[Any], others: Rows) -> str:
    pairs = [(first.questions[a], second.questions[b]) for a, b in zip(own, others, strict=True)]
    differs = {
        "language": any(a.language != b.language for a, b in pairs),
        "wording": any(a.language == b.language and a.text != b.text for a, b in pairs),
        "prompt": any(a.few_shot != b.few_shot for a, b in pairs),
        "task version": first.task_version != second.task_version,
        "question set": len(pairs) < max(len(first.questions), len(second.questions)),
    }
    return ", ".join(name for name, is_so in differs.items() if is_so) or "task"


def _compare_answers(
    first: Board[Any], own: Rows, second: Board[Any], others: Rows
) -> Iterator[pd.DataFrame]:
    def hits(run: BaseRun, rows: Rows) -> Any:
        return run.scores_under("flexible")[list(METRICS)].to_numpy()[rows]

    other_scores = np.hstack([hits(run, others) for run in second.complete_runs.values()])
    labels, metrics = zip(*product(second.complete_runs, METRICS), strict=True)
    for label, run in first.complete_runs.items():
        repeated = np.tile(hits(run, own), len(second.complete_runs))
        columns = {"run": label, "other_run": labels, "metric": metrics}
        scores = {"score": repeated.mean(axis=0), "other_score": other_scores.mean(axis=0)}
        table = pd.DataFrame(columns | scores | paired_changes(repeated - other_scores))
        yield with_intervals(table.drop(columns=["only_better", "only_worse"]), scores, len(own))


def _compare_likelihoods(
    first: Board[Any], own: Rows, second: Board[Any], others: Rows
) -> Iterator[pd.DataFrame]:
    scores, other_scores = (
        {
            label: pair_questions(run.distributions.select(rows)).score()
            for label, run in board.runs.items()
        }
        for board, rows in ((first, own), (second, others))
    )
    yield pd.DataFrame(
        {"run": label, "other_run": other, "metric": "pairwise_year"}
        | cells_of("score", score)
        | cells_of("other_score", other_score)
        | paired_estimates(score, other_score)
        for (label, score), (other, other_score) in product(scores.items(), other_scores.items())
    )
