"""The report as one HTML page that needs no other file."""

import base64
import gzip
import json
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from jpdates.versions import package_versions
from lm_eval_tasks.answers.reading import RULES
from lm_eval_tasks.answers.scoring import METRICS
from lm_eval_tasks.reports.boards import Board
from lm_eval_tasks.reports.output.text_tables import rank_label, short_settings
from lm_eval_tasks.reports.report import Report
from lm_eval_tasks.reports.runs.run import OUTCOMES, Run

# Beyond this many pairs, the page shows each run against the next; the CSV file has all.
MAX_PAIRS_SHOWN = 200


def render_page(report: Report, pictures: dict[str, dict[str, list[Path]]]) -> str:
    """`pictures` holds each board's PNG files, by kind."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda path: base64.b64encode(path.read_bytes()).decode()
    environment.filters.update(rank_label=rank_label, short_settings=short_settings)
    environment.tests["missing"] = pd.isna
    return environment.get_template("page.html").render(
        boards=[_board_view(report, board, pictures[board.name]) for board in report.boards],
        metrics=METRICS,
        outcomes=OUTCOMES,
        version=package_versions()["jp-event-dates"],
    )


def _board_view(report: Report, board: Board, pictures: dict[str, list[Path]]) -> dict[str, Any]:
    tables = report.tables(board)
    tests = tables["paired_tests"]
    shown_tests = tests if len(tests) <= MAX_PAIRS_SHOWN else tests.drop_duplicates("better")
    categories = tables["by_category"].query("rule == 'flexible'")
    questions = [[item.id, item.date.isoformat(), item.text] for item in board.questions]
    return {
        "board": board,
        "pictures": pictures,
        "leaderboard": tables["leaderboard"].to_dict("records"),
        "tests": shown_tests.to_dict("records"),
        "test_count": len(tests),
        "drift": tables["drift"].to_dict("records"),
        "languages": tables["languages"].to_dict("records"),
        "categories": {
            run: rows.to_dict("records") for run, rows in categories.groupby("run", sort=False)
        },
        "outcomes": {
            key: rows["share"].tolist()
            for key, rows in tables["outcomes"].groupby(["run", "rule"], sort=False)
        },
        "years": sorted({question.date.year for question in board.questions}),
        "packed_questions": _packed(questions),
        "packed_runs": [_packed(_answers(run)) for run in board.runs.values()],
    }


def _answers(run: Run) -> dict[str, Any]:
    codes = run.scores["outcome"].cat.codes.to_numpy().reshape(len(RULES), -1).tolist()
    outcomes = dict(zip(RULES, codes, strict=True))
    return {"texts": run.texts, "readings": run.readings, "outcomes": outcomes}


def _packed(value: Any) -> str:
    """The page unpacks one run at a time, so it opens quickly however many it holds."""
    text = json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")
    return base64.b64encode(gzip.compress(text, compresslevel=5, mtime=0)).decode()
