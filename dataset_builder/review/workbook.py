"""Writes and reads the cells of an .xlsx file."""

import warnings
import zipfile
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from openpyxl import Workbook, load_workbook
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from jpdates.errors import UserError
from jpdates.files import atomic_path
from jpdates.tables import MAX_LINES_ABOVE_HEADER, MAX_TABLE_BYTES, Row, column_name

_LINE_POINTS = 15
_MAX_ROW_POINTS = 409


def write_workbook(
    path: Path,
    widths: Mapping[str, int],
    rows: Sequence[Mapping[str, str]],
    choices: tuple[str, Sequence[str]],
    guide: Sequence[str],
) -> None:
    """A new workbook of text cells. `choices` is a column and the values in its drop-down list."""
    if path.exists():
        raise UserError(f"{path} exists, and may hold someone's work. Choose another --out.")
    book = Workbook()
    sheet = book.worksheets[0]
    sheet.title = "questions"
    wrapped = Alignment(wrap_text=True, vertical="top")
    for column, (name, width) in enumerate(widths.items(), start=1):
        letter = get_column_letter(column)
        sheet.column_dimensions[letter].width = width
        header = sheet.cell(1, column, name)
        header.font, header.fill = Font(bold=True), PatternFill("solid", fgColor="DDDDDD")
        for number, row in enumerate(rows, start=2):
            cell = sheet.cell(number, column, ILLEGAL_CHARACTERS_RE.sub(" ", row.get(name, "")))
            # Text, both as stored and when edited, so that nothing becomes a formula or a date.
            cell.data_type, cell.number_format, cell.alignment = "s", "@", wrapped
        if name == choices[0]:
            listed = DataValidation("list", f'"{",".join(choices[1])}"', allow_blank=True)
            listed.add(f"{letter}2:{letter}{len(rows) + 1}")
            sheet.add_data_validation(listed)
    for number, row in enumerate(rows, start=2):  # Not every program fits a row to its text.
        lines = max(_line_count(row.get(name, ""), width) for name, width in widths.items())
        sheet.row_dimensions[number].height = min(_LINE_POINTS * lines + 4, _MAX_ROW_POINTS)
    sheet.freeze_panes = "A2"
    sheet.auto_filter.ref = sheet.dimensions
    notes = book.create_sheet("how to review")
    notes.column_dimensions["A"].width = 120
    for line in guide:
        notes.append([line])
    with atomic_path(path) as temporary:
        book.save(temporary)


def _line_count(text: str, width: int) -> int:
    """Roughly: a Japanese character is two columns wide, and wrapping wastes a few."""
    sizes = [sum(1 if mark.isascii() else 2 for mark in line) for line in text.split("\n")]
    return sum(1 if size <= width else size // (width - 4) + 1 for size in sizes)


def read_workbook(path: Path, required: Sequence[str]) -> list[Row]:
    """The rows under the header that names the `required` columns, on whichever tab has it."""
    tables = []
    for cells in _tabs(path):
        for index, header in enumerate(islice(cells, MAX_LINES_ABOVE_HEADER)):
            names = [column_name(str(cell or "")) for cell in header]
            if all(names.count(name) == 1 for name in required):
                body = enumerate(cells[index + 1 :], start=index + 2)
                tables.append(
                    [Row(path, n, dict(zip(names, row, strict=False))) for n, row in body]
                )
                break
    if len(tables) > 1:
        raise UserError(f"{path}: {len(tables)} tabs hold questions. Keep the one that counts.")
    if not tables:
        raise UserError(
            f"{path}: no tab has the columns {', '.join(required)}, once each. Restore the header."
        )
    return tables[0]


def _tabs(path: Path) -> list[list[tuple[Any, ...]]]:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About Excel's extensions, which hold no cell.
        try:
            if sum(item.file_size for item in zipfile.ZipFile(file).infolist()) > MAX_TABLE_BYTES:
                raise ValueError(f"over {MAX_TABLE_BYTES // 2**20} MiB unpacked")
            book: Any = load_workbook(file, read_only=True, data_only=True)
            for tab in book.worksheets:
                tab.reset_dimensions()  # Some programs store a wrong size, which would lose rows.
            return [list(tab.values) for tab in book.worksheets]
        except Exception as error:  # openpyxl has no one error for a damaged file.
            raise UserError(
                f"{path}: not readable as a workbook ({error}). "
                "Save it again as .xlsx, without a password."
            ) from error
