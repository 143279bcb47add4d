"""Any file as a `Table`, with the readers of the binary kinds: workbooks, MATLAB, NumPy and Parquet.

The kind is told by the first bytes, since loggers call text `.xls` or `.dat` alike.
"""

import datetime
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from polars.exceptions import PanicException
from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from ..._base.errors import FreerunError, unknown_name
from .delimited import read_delimited
from .layout import Layout, Row, find_layout
from .table import Column, Format, Table
from .values import LOOKED_AT

LARGEST_FILE = 500_000_000
"""In bytes, and for a zipped file once it is unpacked."""
_MOST_COLUMNS = 10_000
_MATLAB_OBJECT = 0xDD000000
"""Starts the handle that stands in a file for a table or a timeseries, which must not pass for samples."""


def open_table(path: Path, options: Format) -> Table:
    try:
        if path.exists() and not path.is_file():
            raise FreerunError("it is not a regular file.")
        _check_size(path.stat().st_size)
        reader = _reader(path)
        if options.sheet is not None and reader is not _read_workbook:
            raise FreerunError(f"sheet={options.sheet!r} was given, but it is not a workbook.")
        return reader(path, options)
    except FreerunError:
        raise
    except (Exception, PanicException) as error:
        # Each library has its own errors for a damaged file, and some let those of zlib or struct through.
        cause = getattr(error, "strerror", None) or f"it is damaged, or holds something other than plain data ({error})"
        raise FreerunError(f"{cause}.") from error


def _reader(path: Path) -> Callable[[Path, Format], Table]:
    with path.open("rb") as file:
        start = file.read(128)
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            _check_size(sum(member.file_size for member in archive.infolist()))
            return _read_numpy if all(name.endswith(".npy") for name in archive.namelist()) else _read_workbook
    signatures = {b"\xd0\xcf\x11\xe0": _read_workbook, b"\x93NUMPY": _read_numpy, b"PAR1\x15": _read_parquet}
    for signature, reader in signatures.items():
        if start.startswith(signature):
            return reader
    # Version 4 has no signature, and `save -ascii` writes text under the same suffix.
    if b"\0" in start and (start.startswith(b"MATLAB") or path.suffix.lower() == ".mat"):
        return _read_matlab
    return read_delimited


def _check_size(size: int) -> None:
    if size > LARGEST_FILE:
        raise FreerunError(
            f"it holds {size / 1e6:,.0f} MB, and the limit is {LARGEST_FILE / 1e6:,.0f} MB. Cut it into parts, or load "
            "the columns you need yourself and pass them to fr.Data."
        )


def _read_workbook(path: Path, options: Format) -> Table:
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
        hidden = f"its sheets are hidden. Give one of {book.sheet_names} as sheet=."
        raise FreerunError(failures[0] if failures else hidden)
    # A cover sheet may hold a date or a setting, but not a run of samples.
    name, rows, layout = next((sheet for sheet in found if sheet[2].last_line > sheet[2].first_line + 1), found[0])
    if len(twins := [other for other, _, like in found if like.names == layout.names]) > 1:
        raise FreerunError(f"the sheets {twins} have the same columns. Choose one with sheet=.")

    rows = [row for row in rows if layout.first_line <= row.line <= layout.last_line and not row.is_comment]
    cells = list(zip(*(row.cells for row in rows), strict=True))
    names = layout.names or [""] * len(cells)
    columns = [Column(label, pl.Series(column)) for label, column in zip(names, cells, strict=True)]
    which = f" This is sheet {name!r} of {book.sheet_names}; sheet= chooses another."
    hint = layout.hint + which if len(book.sheet_names) > 1 else layout.hint
    return Table(columns, pl.Series([row.line for row in rows]), "row", hint, layout.notices)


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


def _read_matlab(path: Path, options: Format) -> Table:
    from pymatreader import read_mat

    with warnings.catch_warnings():
        # It warns of each object that it cannot import, and the hint covers those.
        warnings.simplefilter("ignore")
        variables = {name: value for name, value in read_mat(path).items() if not name.startswith("__")}
    return _table(variables, " MATLAB objects such as tables cannot be read: save their contents as plain arrays.")


def _read_numpy(path: Path, options: Format) -> Table:
    with path.open("rb") as file:
        stored = np.load(file, allow_pickle=False)
        return _table(stored if isinstance(stored, np.ndarray) else dict(stored), "")


def _read_parquet(path: Path, options: Format) -> Table:
    with path.open("rb") as file:
        return Table([Column(column.name, column) for column in pl.read_parquet(file)])


def _table(stored: object, hint: str) -> Table:
    hint = f" Only vectors and matrices are read.{hint}"
    if not (columns := list(_columns(stored, ""))):
        raise FreerunError(f"it holds no samples.{hint}")
    return Table(columns, hint=hint)


def _columns(value: Any, name: str) -> Iterator[Column]:
    """Named as in Python: `run.u` is a field, and `run.u[1]` its second column."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {field: value[field] for field in value.dtype.names}
    if isinstance(value, Mapping):
        for field, part in value.items():
            yield from _columns(part, f"{name}.{field}" if name else field)
    elif isinstance(value, list) and not all(isinstance(part, str | int | float) for part in value):
        for place, part in enumerate(value):
            yield from _columns(part, f"{name}[{place}]")
    elif not isinstance(value, str):
        yield from _matrix(np.atleast_1d(np.squeeze(value)), name)


def _matrix(array: Any, name: str) -> Iterator[Column]:
    if array.dtype.kind not in "biufcMmUS" or not array.size or array.ndim > 2:
        return
    if array.dtype == np.uint32 and array.flat[0] == _MATLAB_OBJECT:
        return
    # A record has more samples than channels, whichever way up it was saved.
    channels = [array] if array.ndim == 1 else array if array.shape[0] < array.shape[1] else array.T
    if len(channels) > _MOST_COLUMNS:
        return
    field = name.rpartition(".")[2]
    for place, channel in enumerate(channels):
        index = f"[{place}]" if name and array.ndim == 2 else ""
        yield Column(name + index, _series(channel), (name, field, field + index) if name else (), name)


def _series(channel: Any) -> pl.Series:
    if channel.dtype.kind in "cS":
        # As text, a complex column is refused only if it is chosen.
        return pl.Series(channel.astype(str))
    if channel.dtype.kind in "Mm":
        return pl.Series(channel.astype(f"{channel.dtype.kind}8[ns]"))
    return pl.Series(channel.astype(channel.dtype.newbyteorder("=")))
