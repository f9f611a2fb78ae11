"""Runs an experiment in fixed batches of questions, which resume and shard.

The batches depend only on the questions and the settings. So a resumed or sharded run does the
same arithmetic as an unbroken one, and gives the same result in half precision too.
"""

import hashlib
import json
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from tqdm import tqdm

from jpdates.errors import UserError
from jpdates.journal import Journal
from lm_eval_tasks import Question
from probing.choices import check_at_least_one
from probing.edits import INTACT
from probing.engine.base import Engine, Progress
from probing.runs import processes
from probing.runs.lanes import run_in_lanes
from probing.runs.result import Record, Result
from probing.text.asking import Asker

JOURNAL_FORMAT, JOURNAL_VERSION = "jpdates-probe-journal", 1
BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total} [{elapsed}, {remaining} left]"

Item = TypeVar("Item")
AnyResult = TypeVar("AnyResult", bound=Result)


class Job:
    def __init__(
        self,
        asker: Asker,
        settings: Mapping[str, Any],
        out: str | Path | None,
        batch_size: int,
        memory_gb: float | None,
    ) -> None:
        check_at_least_one(batch_size=batch_size)
        model, questions = asker.model, asker.questions
        self.asker, self.questions, self.batch_size = asker, questions, batch_size
        self.out = None if out is None else Path(out)
        self.engines = model.lanes(memory_gb)
        self.budget = self.engines[0].budget
        asked = [(q.id, str(q.date), q.asked_subject, asker.tokens(q)) for q in questions]
        limits = sorted({asker.limits(question) for question in questions})
        self.settings = {
            **model.settings(),
            **settings,
            "n_questions": len(questions),
            "questions_fingerprint": fingerprint(asked),
            "chat_template": asker.uses_template,
            "rule": asker.rule,
            "max_new_tokens_and_stop": [[limit, list(stop)] for limit, stop in limits],
            "batch_size": batch_size,
        }
        if model.is_half_precision:  # The budget shapes the passes, and so the rounding.
            self.settings["memory_gb"] = self.budget.gigabytes
        self._lengths = [len(tokens) for *_, tokens in asked]
        self.budget.check_length(max(self._lengths))
        self.records: dict[str, list[Record]] = {}

    def check_room_to_answer(self) -> None:
        """Refuses now what would otherwise fail hours into the run."""
        limits = [self.asker.limits(question)[0] for question in self.questions]
        self.budget.check_length(max(map(operator.add, self._lengths, limits)))

    def run(
        self,
        stage: str,
        items: Sequence[Item],
        work: Callable[[Engine, Sequence[Item], Progress], list[Record]],
        batch_size: int | None = None,
    ) -> list[Record]:
        """All the records that `work` gives for `items`, in order, whoever computed them."""
        # An even number of equal batches keeps two lanes or two processes equally busy.
        n_pairs = math.ceil(len(items) / (batch_size or self.batch_size) / 2)
        size = math.ceil(len(items) / n_pairs / 2)
        batches = [items[begin : begin + size] for begin in range(0, len(items), size)]
        with self._journal() as (journal, saved):
            done = _merged({e["batch"]: e["records"] for e in saved if e["stage"] == stage})
            left = [number for number in range(len(batches)) if number not in done]
            mine = left[processes.rank() :: processes.count()]
            n_mine = sum(len(batches[number]) for number in mine)
            n_done = sum(len(batches[number]) for number in done)
            new: dict[int, list[Record]] = {}

            def save(number: int, records: list[Record]) -> None:
                new[number] = records
                if journal:
                    journal.append({"stage": stage, "batch": number, "records": records})

            with progress_bar(stage, n_done, n_done + n_mine) as progress:
                run_in_lanes(
                    self.engines[: len(batches)],
                    mine,
                    lambda number, engine, report: work(engine, batches[number], report),
                    save,
                    progress,
                )
        done |= _merged(new)
        self.records[stage] = [record for number in sorted(done) for record in done[number]]
        return self.records[stage]

    def answered_correctly(self, metric: str | None) -> list[Question]:
        """The questions whose intact answer is right by `metric`; all of them for None."""
        if metric is None:
            return list(self.questions)
        self.check_room_to_answer()

        def work(engine: Engine, batch: Sequence[Question], progress: Progress) -> list[Record]:
            answers = engine.generate(list(map(self.asker.prompt, batch)), [INTACT], progress)
            return [
                describe(question) | self.asker.mark(question, row)[0]
                for question, row in zip(batch, answers, strict=True)
            ]

        marks = self.run("screening", self.questions, work)
        right = [q for q, mark in zip(self.questions, marks, strict=True) if mark[metric]]
        if not right:
            raise UserError(
                f"The model gets the {metric} of none of these {len(marks)} questions right, so "
                "there is nothing to probe. With another --out, give it more or easier questions, "
                "ask less of it (--only-correct year), or keep them all (--only-correct none)."
            )
        return right

    def finish(self, kind: type[AnyResult]) -> AnyResult:
        return save_once(kind(self.settings, self.records), self.out)

    @contextmanager
    def _journal(self) -> Iterator[tuple[Journal | None, list[Record]]]:
        """This process's journal, and what any process has saved in the folder."""
        if self.out is None:
            yield None, []
            return
        own = self.out / "journal" / f"process-{processes.rank()}.jsonl"
        own.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(own.with_suffix(".lock"), timeout=0))
            except Timeout as error:
                raise UserError(
                    f"{self.out}: another run is writing here. Wait for it, or use another --out."
                ) from error
            journals = {
                path: Journal(path, JOURNAL_FORMAT, JOURNAL_VERSION, self.settings)
                for path in [*sorted(own.parent.glob("process-*.jsonl")), own]
            }
            yield journals[own], [e for journal in journals.values() for e in journal.records()]


def check_no_journal(out: str | Path | None) -> None:
    """A quick run on strings must not overwrite a long run's result."""
    if out is not None and Path(out, "journal").exists():
        raise UserError(f"{out} holds a run over questions. Use another --out.")


def save_once(result: AnyResult, out: str | Path | None) -> AnyResult:
    if out is not None and processes.rank() == 0:
        result.save(out)
    return result


def describe(question: Question) -> Record:
    return {"id": question.id, "true_date": question.date.isoformat()}


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _merged(batches: dict[int, list[Record]]) -> dict[int, list[Record]]:
    return {
        number: records for part in processes.gather(batches) for number, records in part.items()
    }


@contextmanager
def progress_bar(stage: str, done: int, total: int) -> Iterator[Progress]:
    label = stage if processes.count() == 1 else f"{stage}, process {processes.rank()}"
    # Rows end in bursts, so the time left comes from the mean rate.
    with tqdm(
        desc=label, total=total, initial=done, bar_format=BAR_FORMAT, smoothing=0, mininterval=1
    ) as bar:
        yield lambda more: bar.update(min(more, total - bar.n))
