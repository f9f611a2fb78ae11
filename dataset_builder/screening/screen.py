"""A build's screen: the rules that a program can check, then a model's reading."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from dataset_builder.llm.client import Client, Failure
from dataset_builder.llm.fields import Short
from dataset_builder.llm.prompt import Prompt
from dataset_builder.questions.records import Candidate, Flag, Loss
from dataset_builder.questions.writing import source_item
from dataset_builder.screening.rules import check_questions
from dataset_builder.screening.twins import find_twins
from dataset_builder.wikipedia.events import Event
from lm_eval_tasks import Question


class Reading(BaseModel):
    note: Short
    faithful: bool
    grammatical: bool
    unique: bool
    permitted: bool
    english_matches: bool


SCREEN = Prompt("screen", Reading, reply_tokens=50)

# The first three are the paper's criteria.
_OBJECTIONS = {
    "faithful": "reading: not faithful to the source",
    "grammatical": "reading: not grammatical",
    "unique": "reading: no unique date",
    "permitted": "reading: against another rule",
}


def screen_item(line: Event, question: str, english: str | None) -> dict[str, Any]:
    return source_item(line) | {"question": question, "question_en": english}


def screen(client: Client, candidates: Sequence[Candidate]) -> tuple[list[Candidate], list[Loss]]:
    """The candidates with their flags, and those that could not be read."""
    for candidate in candidates:
        candidate.flags = rule_flags(candidate.question)
    sound = [candidate for candidate in candidates if not candidate.flags]
    items = [
        screen_item(item.part.line, item.question.question, item.question.question_en)
        for item in sound
    ]
    unread = {}
    for candidate, reading in zip(sound, client.ask(SCREEN, items), strict=True):
        if isinstance(reading, Failure):
            unread[candidate.part.id] = candidate.part.lost("screen", reading)
        else:
            _apply(reading, candidate)
    read = [candidate for candidate in candidates if candidate.part.id not in unread]
    # Last, so that no question falls as the twin of one that has fallen itself.
    passed = [candidate for candidate in read if not candidate.objection]
    for index, flag in twin_flags([candidate.question for candidate in passed]).items():
        passed[index].flags.append(flag)
    return read, list(unread.values())


def rule_flags(question: Question) -> list[Flag]:
    """What `jpdates data check` finds in this one question. A built one also needs subjects."""
    problems = [(problem.rule, problem.message) for problem in check_questions([question])]
    if not question.subject or (question.question_en and not question.subject_en):
        problems.append(("subject", "a subject is empty. Copy it from its question."))
    return [Flag(reason=f"rule: {rule}", detail=message) for rule, message in problems]


def twin_flags(questions: Sequence[Question]) -> dict[int, Flag]:
    """By index. The earlier twin stays, unless the two disagree on the date."""
    flags = {}
    for later, earlier, _ in find_twins(questions):
        agree = questions[later].date == questions[earlier].date
        for index, other in [(later, earlier)] if agree else [(later, earlier), (earlier, later)]:
            twin = questions[other]
            flags[index] = Flag(
                reason="rule: twin" if agree else "rule: twins with different dates",
                detail=f"{twin.id} ({twin.date}): {twin.question}",
            )
    return flags


def _apply(reading: Reading, candidate: Candidate) -> None:
    for verdict, reason in _OBJECTIONS.items():
        if not getattr(reading, verdict):
            candidate.flags.append(Flag(reason=reason, detail=reading.note))
    if (english := candidate.question.question_en) and not reading.english_matches:
        detail = f"{reading.note} It was: {english}"
        candidate.flags.append(Flag(reason="English left out", detail=detail, removes=False))
        candidate.question = replace(candidate.question, question_en=None, subject_en=None)
