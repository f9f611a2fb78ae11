"""Scores each candidate as the sum of its features' weights, and says why the best one won."""

import math
from collections import defaultdict
from functools import cache

from lm_eval_tasks.answers.choice.features import DENIAL, candidates_in
from lm_eval_tasks.answers.choice.wording import cues_in, read_rows
from lm_eval_tasks.answers.mentions import DateParts, Mention, dates_in, is_cut_off, with_fragments
from lm_eval_tasks.answers.refusals import has_refusal
from lm_eval_tasks.answers.roles import has_cues, role_of

Weights = dict[str, float]
# A reading is a runner-up if its probability is at least this share of the best one's.
CLOSE = 0.2


@cache
def shipped_weights() -> Weights:
    return {name: float(weight) for weight, name in read_rows("weights.tsv")}


def choose(
    raw: str, text: str, mentions: list[Mention], question: str, weights: Weights | None = None
) -> tuple[list[DateParts], str]:
    """The best reading, followed by its runners-up, and the reason for the best."""
    if len(mentions) == 1 and _is_single_clear_date(text, mentions[0], question):
        return [mentions[0].parts], "the only date"
    weights = weights or shipped_weights()
    candidates = candidates_in(raw, text, mentions, question)
    scored = [(sum(filter(None, map(weights.get, ns))), date, ns) for date, ns in candidates]
    scored.sort(key=lambda each: -each[0])
    odds: defaultdict[DateParts, float] = defaultdict(float)
    for score, date, _ in scored:
        odds[date] += math.exp(score - scored[0][0])
    dates = sorted(odds, key=lambda date: -odds[date])
    if len(dates) == 1:
        return dates, "each date is a knowledge cut-off, is denied or repeats the question"
    best, second = (next(n for _, each, n in scored if each == date) for date in dates[:2])
    close = [date for date in dates if odds[date] >= CLOSE * odds[dates[0]]]
    return close, _reason(best, second, weights)


def _is_single_clear_date(text: str, only: Mention, question: str) -> bool:
    """Whether the text has one date and nothing that casts doubt on it, as most answers do."""
    if with_fragments(text, [only], question)[1:] or is_cut_off(text, [only]) or dates_in(question):
        return False
    return not has_cues(text) or not (
        has_refusal(text) or role_of(text, only) or DENIAL in cues_in(question.lower(), text=text)
    )


def _reason(best: list[str], second: list[str], weights: Weights) -> str:
    """The three features that most favour the best candidate over the next."""
    own, its = defaultdict[str, float](float), defaultdict[str, float](float)
    for names, totals in ((best, own), (second, its)):
        for name in filter(weights.__contains__, names):
            if shown := _shown_name(name):
                totals[shown] += weights[name]
    leads = sorted((its[name] - own[name], name) for name in {*own, *its})[:3]
    reasons = [name if own[name] > 0 else f"next best: {name}" for lag, name in leads if lag < 0]
    return "; ".join(reasons) or "the words around it"


@cache
def _shown_name(feature: str) -> str:
    """The name that a reason gives to a feature, or "" for one that would explain nothing.

    Variants of one feature, such as "bold" and "bold, where it is first", share a name.
    """
    if "「" in feature or feature == "no answer":
        return ""
    return feature.partition(", where ")[0].partition(" (")[0]
