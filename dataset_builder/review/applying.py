"""Lays a person's decisions over a build, and writes the question file."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dataset_builder.llm.folder import working_in
from dataset_builder.questions.outcome import Outcome
from dataset_builder.questions.records import (
    QUESTIONS_FILE,
    Build,
    Candidate,
    Flag,
    Loss,
    line_id,
    load_build,
)
from dataset_builder.reasons import LEFT_OUT_FILE
from dataset_builder.review.decisions import Decision, own_sheets, read_decisions, record_sheets
from dataset_builder.review.sheet import DECISIONS, check_code, write_sheet
from dataset_builder.screening.screen import twin_flags
from jpdates.files import write_jsonl, write_text
from lm_eval_tasks import Question
from lm_eval_tasks.questions import shuffled

TABLE_FILE = "stages.txt"
_MAYBE_DROPPED = Flag(reason="reworded, and a person dropped a question of its line")


def review_build(folder: str | Path, sheets: Sequence[Path] = ()) -> Outcome:
    """Applies the folder's own sheets and any other `sheets`. It makes no request."""
    folder = Path(folder)
    build = load_build(folder)
    with working_in(folder):
        return publish(folder, build, sheets)


def publish(folder: Path, build: Build, sheets: Sequence[Path] = ()) -> Outcome:
    on_a_sheet = {entry.check for entry in record_sheets(folder, sheets)}
    lines = set(build.line_ids)
    logged = read_decisions(folder)
    decisions = {id: decision for id, decision in logged.items() if line_id(id) in lines}
    candidates = _with_holds(build.candidates, decisions)
    questions, losses, restored = _decide(candidates, decisions)
    choices = Counter(decision.choice for decision in decisions.values())
    undecided = [item for item in candidates if item.question.id not in decisions]
    notes = [
        *build.warnings,
        f"Review: {', '.join(f'{choices[choice]:,} {choice}' for choice in DECISIONS)}, "
        f"{len(undecided):,} undecided. {restored:,} that the model had left out are back in.",
    ]
    if idle := len(logged) - len(decisions):
        notes.append(f"{idle:,} decisions are on lines that this build lacks. They stay on record.")
    counts = {str(stage): count for stage, count in build.counts.items()}
    outcome = Outcome(
        folder,
        shuffled(questions),
        counts | {"review": len(questions)},
        build.losses + losses,
        notes,
    )
    write_jsonl(folder / QUESTIONS_FILE, (question.record() for question in outcome.questions))
    write_jsonl(folder / LEFT_OUT_FILE, (loss.model_dump(mode="json") for loss in outcome.losses))
    write_text(folder / TABLE_FILE, f"{outcome}\n")
    if new := [item for item in undecided if check_code("review", item.question) not in on_a_sheet]:
        path = _write_next_sheet(folder, new)
        notes.append(f"{len(new):,} new questions to review are in {path}.")
    return outcome


def _with_holds(candidates: Sequence[Candidate], decisions: dict[str, Decision]) -> list[Candidate]:
    """Another model may number a line's events otherwise, which would bring a dropped one back."""
    shown = {check_code("review", item.question) for item in candidates}
    unsure = {
        line_id(id)
        for id, decision in decisions.items()
        if decision.choice == "drop" and decision.check not in shown
    }
    return [
        item.model_copy(update={"flags": [*item.flags, _MAYBE_DROPPED]})
        if item.part.line.id in unsure and item.question.id not in decisions
        else item
        for item in candidates
    ]


def _decide(
    candidates: Sequence[Candidate], decisions: dict[str, Decision]
) -> tuple[list[Question], list[Loss], int]:
    """The final questions, what fell at the screen and after it, and how many were brought back."""
    losses = []
    # A person's questions come first, so that of two twins theirs is the one that stays.
    questions = [decision.question for decision in decisions.values() if decision.question]
    restored = {question.id for question in questions}
    for candidate in candidates:
        question = candidate.question
        if flag := candidate.objection:
            stage = "review" if flag == _MAYBE_DROPPED else "screen"
            losses.append(_loss(question, stage, flag.reason, flag.detail))
            continue
        restored.discard(question.id)
        if question.id not in decisions:
            questions.append(question)
        elif decisions[question.id].choice == "drop":
            losses.append(_loss(question, "review", "dropped by a person"))
    twins = twin_flags(questions)
    losses += [_loss(questions[i], "review", flag.reason, flag.detail) for i, flag in twins.items()]
    return [item for i, item in enumerate(questions) if i not in twins], losses, len(restored)


def _loss(question: Question, stage: str, reason: str, detail: str = "") -> Loss:
    place = {"id": question.id, "date": question.date, "page": question.source}
    return Loss.model_validate(
        place | {"stage": stage, "reason": reason, "text": question.question, "detail": detail}
    )


def _write_next_sheet(folder: Path, candidates: Sequence[Candidate]) -> Path:
    number = max(own_sheets(folder), default=0) + 1
    path = folder / ("review.xlsx" if number == 1 else f"review-{number}.xlsx")
    rows = [(item.question, item.part.line.text, _flag_text(item)) for item in candidates]
    write_sheet(path, "review", rows)
    return path


def _flag_text(candidate: Candidate) -> str:
    lines = [f"{flag.reason}. {flag.detail}".strip() for flag in candidate.flags]
    return "\n".join(["OUT"] * bool(candidate.objection) + lines)
