"""A column as numbers, whichever way they are written."""

import numpy as np
import polars as pl

from ..._base.arrays import Array
from ..._base.errors import FreerunError
from .cells import BLANK_GROUPING, MINUS, MISSING, SWITCHES, number_pattern
from .layout import LOOKED_AT
from .options import Format
from .table import Table

_OTHER = {".": ",", ",": "."}


def as_numbers(table: Table, position: int, options: Format) -> Array:
    """NaN where a value is missing."""
    cells = table.columns[position].cells
    if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
        cells = _parsed(table, position, options)
    elif not (cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null)):
        raise FreerunError(f"{table.cell(position, 0)}, which is not a number. Dates can only be the time= column.")
    values = cells.cast(pl.Float64).to_numpy()
    # Rounded as the column is, so that -9.9 is found among single-precision values.
    precision = cells.dtype if cells.dtype.is_float() else pl.Float64
    marker = (
        pl.Series([options.missing], dtype=pl.String)
        .str.replace(",", ".")
        .cast(pl.Float64, strict=False)
        .cast(precision)[0]
    )
    return values if marker is None else np.where(values == marker, np.nan, values)


def _parsed(table: Table, position: int, options: Format) -> pl.Series:
    cells = table.columns[position].cells.cast(pl.String)
    decimal = options.decimal or _decimal_mark(table, position, cells)
    if not _has(cells, _OTHER[decimal]):
        plain = cells if decimal == "." else cells.str.replace(",", ".", literal=True)
        if not (values := plain.cast(pl.Float64, strict=False)).has_nulls():
            return values

    is_number = cells.str.contains(number_pattern(decimal))
    spellings = dict.fromkeys(_OTHER[decimal] + BLANK_GROUPING, "") | {decimal: ".", MINUS: "-", "d": "e", "D": "e"}
    values = cells.str.replace_many(spellings).cast(pl.Float64, strict=False)
    others = (~is_number).arg_true()
    words = cells.gather(others).str.strip_chars().str.to_lowercase()
    is_missing = words.is_in([*MISSING, (options.missing or "").lower()])
    if len(bad := others.filter(~is_missing & ~words.is_in(list(SWITCHES)))):
        stated = f" with decimal={decimal!r}" if options.decimal else ""
        raise FreerunError(
            f"{table.cell(position, bad[0])}, which is not a finite number{stated}. Correct it, give it as missing= if "
            "it marks a missing value, or leave such lines out with comment=."
        )
    return values.scatter(others, words.replace_strict(SWITCHES, default=None).cast(pl.Float64))


def _decimal_mark(table: Table, position: int, cells: pl.Series) -> str:
    """`1,234` and `1.234` are read by what the column's other cells prove, or failing that the other columns'."""
    present = [mark for mark in _OTHER if _has(cells, mark)]
    if not present:
        return "."
    if len(present) == 1 and _proofs(cells.head(LOOKED_AT), present[0]).any():
        return present[0]
    proofs = {mark: rows[0] for mark in _OTHER if len(rows := _proofs(cells, mark).arg_true())}
    if len(proofs) == 2:
        raise FreerunError(
            f"{table.cell(position, proofs['.'])} but {cells[proofs[',']]!r} at {table.place(proofs[','])}. "
            "Write them all with one decimal mark."
        )
    texts = pl.concat(
        [column.cells.head(LOOKED_AT).cast(pl.String) for column in table.columns if column.cells.dtype == pl.String]
        or [cells]
    )
    marks = list(proofs) or [mark for mark in _OTHER if _proofs(texts, mark).any()]
    decimal = marks[0] if len(marks) == 1 else "."

    # The other mark is taken to group thousands only if some cell leaves no doubt of it.
    is_doubtful = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}[{_OTHER[decimal]}]\d{{3}}$")
    if (cells.str.contains(_OTHER[decimal], literal=True) & _proofs(cells, decimal)).any():
        return decimal
    if not marks and present == ["."] and cells.str.contains(r"^-?[1-9]\d\d$").any():
        # A count that passes from 998 to 1.002.
        is_doubtful = cells.str.contains(".", literal=True) & cells.str.contains(number_pattern(","))
    if is_doubtful.any():
        raise FreerunError(
            f"{table.cell(position, is_doubtful.arg_true()[0])}, whose mark could start the decimals or group "
            "thousands. Give decimal='.' or decimal=','."
        )
    return decimal


def _has(cells: pl.Series, mark: str) -> bool:
    return cells.str.contains(mark, literal=True).any()


def _proofs(cells: pl.Series, decimal: str) -> pl.Series:
    """Which cells are numbers with this decimal mark, and not with the other."""
    return cells.str.contains(number_pattern(decimal)) & ~cells.str.contains(number_pattern(_OTHER[decimal]))
