"""Excel and OpenDocument workbooks."""

import datetime
from pathlib import Path

import polars as pl
from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from ..._base.errors import FreerunError, unknown_name
from .layout import LOOKED_AT, Layout, Row, find_layout
from .options import Format
from .table import Column, Table


def read_workbook(path: Path, options: Format) -> Table:
    """Without `sheet`, the first visible one that holds samples."""
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    if options.sheet is None:
        wanted = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    elif options.sheet in book.sheet_names:
        wanted = [options.sheet]
    elif options.sheet.isdecimal() and int(options.sheet) < len(book.sheet_names):
        wanted = [book.sheet_names[int(options.sheet)]]
    else:
        raise unknown_name("sheet", options.sheet, book.sheet_names)

    found: list[tuple[str, list[Row], Layout]] = []
    failures = []
    for name in wanted:
        rows = _rows(book.get_sheet_by_name(name, load_merged_cells=False), options.comment)
        try:
            found.append((name, rows, find_layout(rows[:LOOKED_AT], rows[-LOOKED_AT:], options, "row")))
        except FreerunError as error:
            failures.append(f"in sheet {name!r}, {error}")
    if not found:
        raise FreerunError(
            failures[0] if failures else f"its sheets are hidden. Give one of {book.sheet_names} as sheet=."
        )
    # A cover sheet may hold a date or a setting, but not a run of samples.
    name, rows, layout = next((sheet for sheet in found if sheet[2].last_line > sheet[2].first_line + 1), found[0])
    if len(twins := [other for other, _, like in found if like.names == layout.names]) > 1:
        raise FreerunError(f"the sheets {twins} have the same columns. Choose one with sheet=.")

    rows = [row for row in rows if layout.first_line <= row.line <= layout.last_line and not row.is_comment]
    cells = list(zip(*(row.cells for row in rows), strict=True))
    names = layout.names or [""] * len(cells)
    columns = [Column(label, pl.Series(column)) for label, column in zip(names, cells, strict=True)]
    hint = (
        f" This is sheet {name!r} of {book.sheet_names}; sheet= chooses another." if len(book.sheet_names) > 1 else ""
    )
    return Table(columns, pl.Series([row.line for row in rows]), "row", layout.hint + hint, layout.notices)


def _rows(sheet: CalamineSheet, comment: str | None) -> list[Row]:
    """Positions count from the first column in use."""
    top = sheet.start[0] if sheet.start else 0
    rows = (Row(line, [_text(cell) for cell in cells]) for line, cells in enumerate(sheet.to_python(), top + 1))
    return [row for row in rows if any(row.cells) and not (comment and row.cells[0].startswith(comment))]


def _text(cell: object) -> str:
    if isinstance(cell, float):
        # A fourth decimal shows that the point in 1.234 does not group thousands.
        text = repr(cell).removesuffix(".0")
        return text + "0" if text[-4:-3] == "." and "e" not in text else text
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return " ".join(str(cell).strip().splitlines())
