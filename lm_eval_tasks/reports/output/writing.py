"""Writes a report's folder."""

import json
import re
from collections import defaultdict
from pathlib import Path

from tqdm import tqdm

from jpdates.figures import figure_style, save_figure
from jpdates.files import write_csv, write_json, write_text
from jpdates.versions import package_versions
from lm_eval_tasks.reports.boards import Board
from lm_eval_tasks.reports.output.figures import draw_figures
from lm_eval_tasks.reports.output.page import render_page
from lm_eval_tasks.reports.output.text_tables import leaderboard_text
from lm_eval_tasks.reports.report import Report

FORMAT, VERSION = "jp-event-dates leaderboard", 1


def write_report(report: Report, folder: str | Path) -> Path:
    """Write the page, the figures and the tables, and return the page's path."""
    folder = Path(folder)
    write_text(folder / "leaderboard.md", leaderboard_text(report, markdown=True))
    rows = json.loads(report.leaderboard.to_json(orient="records", double_precision=15))
    write_json(
        folder / "leaderboard.json",
        {"format": FORMAT, "version": VERSION, "packages": package_versions(), "rows": rows},
    )
    for name, table in report.tables().items():
        path = folder / ("leaderboard.csv" if name == "leaderboard" else f"tables/{name}.csv")
        cells = table.astype(object).where(table.notna(), None)
        write_csv(path, list(table.columns), cells.itertuples(index=False))
    pictures = {board.name: _save_figures(report, board, folder) for board in report.boards}
    write_text(folder / "index.html", render_page(report, pictures))
    return folder / "index.html"


def _save_figures(report: Report, board: Board, folder: Path) -> dict[str, list[Path]]:
    pictures: defaultdict[str, list[Path]] = defaultdict(list)
    prefix = re.sub(r"\W+", "-", board.name).strip("-")
    with figure_style():
        drawings = draw_figures(report.tables(board), list(board.runs))
        for drawing in tqdm(drawings, f"Drawing {prefix}", unit=" figures", delay=2, leave=False):
            part = f"-{drawing.part}" if drawing.part > 1 else ""
            stem = folder / "figures" / f"{prefix}-{drawing.kind}{part}"
            save_figure(drawing.figure, stem)
            pictures[drawing.kind].append(stem.with_suffix(".png"))
    return pictures
