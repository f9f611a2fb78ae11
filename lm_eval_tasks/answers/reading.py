"""Reads the date in a model's answer, by the strict or the flexible rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

from jpdates.errors import UserError
from lm_eval_tasks.answers.choice.model import choose
from lm_eval_tasks.answers.mentions import NO_DATE, DateParts, Mention, find_mentions
from lm_eval_tasks.answers.notation import normalise
from lm_eval_tasks.answers.refusals import has_refusal
from lm_eval_tasks.answers.roles import Role, has_cues, role_of
from lm_eval_tasks.answers.thinking import final_text

RULES = ("strict", "flexible")

Failure = Literal["refusal", "cut-off thinking", "no date", "several dates", "no answer"]
FAILURES: tuple[Failure, ...] = get_args(Failure)
_SET_ASIDE = (Role.CUTOFF, Role.DENIED, Role.REFUSED)


@dataclass(frozen=True, slots=True)
class Answer:
    """The parts of a date that were read, or the reason why there are none."""

    year: int | None = None
    month: int | None = None
    day: int | None = None
    failure: Failure | None = None

    @property
    def is_date(self) -> bool:
        return None not in (self.year, self.month, self.day)

    def __str__(self) -> str:
        """`1995-01-17`, `1995-??-??` or the failure. Logged samples hold this form."""
        parts = ((self.year, 4), (self.month, 2), (self.day, 2))
        return self.failure or "-".join(
            "?" * width if part is None else f"{part:0{width}}" for part, width in parts
        )

    @classmethod
    def from_string(cls, reading: str) -> Self:
        """The inverse of `str`."""
        for failure in FAILURES:
            if reading == failure:
                return cls(failure=failure)
        year, month, day = (None if "?" in part else int(part) for part in reading.split("-"))
        return cls(year, month, day)


@dataclass(frozen=True, slots=True)
class Reading:
    """An answer, why it was chosen, and the readings that came close to it, best first."""

    answer: Answer
    reason: str
    runners_up: tuple[Answer, ...] = ()

    @property
    def is_close_call(self) -> bool:
        return bool(self.runners_up)


def read_answer(text: str | None, rule: str = "flexible", question: str = "") -> Answer:
    """The date that `text` gives as its answer. This never raises because of the text.

    `strict` needs exactly one full date, written in one place. `flexible` scores every date in the
    text, and also "no answer", and takes the best. `question` helps both rules to tell the answer
    from the dates of other events.
    """
    return explain_answer(text, rule, question).answer


def explain_answer(text: str | None, rule: str = "flexible", question: str = "") -> Reading:
    """What `read_answer` reads, with its reason and any close runners-up."""
    if rule not in RULES:
        raise UserError(f"There is no rule {rule!r}. Choose from: {', '.join(RULES)}.")
    return explain_by_rule(text, question, [rule])[rule]


def explain_by_rule(
    text: str | None, question: str, rules: Sequence[str] = RULES
) -> dict[str, Reading]:
    """The reading under each of `rules`. The rules share most of their work."""
    if not isinstance(text, str):  # None from an API, or NaN from an empty cell.
        return dict.fromkeys(rules, Reading(Answer(failure="no answer"), "there is no text"))
    final = final_text(text)
    if final is None:
        cut_off = Reading(Answer(failure="cut-off thinking"), "the thinking trace never closes")
        return dict.fromkeys(rules, cut_off)
    plain = normalise(final)
    mentions = find_mentions(plain)
    if not mentions:
        return dict.fromkeys(rules, Reading(_as_answer(NO_DATE, plain), "the text writes no date"))
    readings = {}
    choice = None
    if "flexible" in rules:
        dates, reason = choice = choose(final, plain, mentions, question)
        best, *close = [_as_answer(date, plain) for date in dates]
        readings["flexible"] = Reading(best, reason, tuple(close))
    if "strict" in rules:
        readings["strict"] = _read_strictly(plain, mentions)
        if has_cues(plain) and has_refusal(plain):
            choice = choice or choose(final, plain, mentions, question)
            readings["strict"] = _unless_refused(readings["strict"], *choice)
    return readings


def _unless_refused(strict: Reading, dates: list[DateParts], reason: str) -> Reading:
    """A text that holds a refusal may still go on to answer. The linear model decides."""
    refusal = Answer(failure="refusal")
    best, *close = dict.fromkeys(refusal if date == NO_DATE else strict.answer for date in dates)
    return Reading(best, reason if best == refusal else strict.reason, tuple(close))


def _as_answer(date: DateParts, plain: str) -> Answer:
    if date != NO_DATE:
        return Answer(*date)
    return Answer(failure="refusal" if has_refusal(plain) else "no date")


def _read_strictly(plain: str, mentions: list[Mention]) -> Reading:
    full = [mention for mention in mentions if mention.is_full]
    if len({mention.parts for mention in full}) > 1:
        return Reading(Answer(failure="several dates"), "the text writes several full dates")
    if full and not (has_cues(plain) and all(role_of(plain, each) in _SET_ASIDE for each in full)):
        return Reading(Answer(*full[0].parts), "the only full date")
    return Reading(Answer(failure="no date"), "the text gives no full date, written together")
