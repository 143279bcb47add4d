"""Cells as numbers and times, whichever way they are written. The patterns suit both Python's engine and Polars'."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from ..._base.arrays import Array
from ..._base.errors import FreerunError, warn
from .table import SECONDS_IN, Format, Table

LOOKED_AT = 500
"""How many rows at each end of a file its layout and its decimal mark are judged by."""
_MISSING = (
    *("", "nan", "-nan", "+nan", "na", "n/a", "n.a.", "nat", "null", "none", "-", "--", "---", "?", ".", "<na>"),
    *("#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!"),
)
_SWITCHES = {"true": "1", "false": "0", "on": "1", "off": "0", "yes": "1", "no": "0"}
_BLANK_GROUPING = " \u00a0\u202f\u2009'\u2019"
_MINUS = "\u2212"
_OTHER = {".": ",", ",": "."}
_DAY = 86400.0
_ORDERS = {
    "dayfirst": ("%d-%m-%Y", "%d-%m-%y"),
    "monthfirst": ("%m-%d-%Y", "%m-%d-%y"),
    "yearfirst": ("%Y-%m-%d", "%y-%m-%d"),
    "": ("%d-%B-%Y", "%d-%B-%y", "%d %B %Y", "%B %d, %Y", "%B %d %Y"),
}
_CLOCKS = (" %H:%M:%S%.f", " %H:%M", " %I:%M:%S%.f %p", " %I:%M %p", "")
_ZONES = ("", "%#z", " %#z")
_READING = r"^(\d+):(\d\d)(?::(\d\d))?([.,]\d+)?(?: ?([AaPp])[Mm])?$"


def _number_pattern(decimal: str) -> str:
    """A number with this decimal mark, and perhaps grouped thousands."""
    grouping = f"[{',' if decimal == '.' else '.'}{_BLANK_GROUPING}]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{grouping}[0-9]{{3}})+)"
    return rf"^[-+{_MINUS}]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eEdD][-+{_MINUS}]?[0-9]+)?$"


_CLOCK = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?))?"
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d\d?,? \d{4}"
_VALUE = re.compile(
    "|".join([_number_pattern("."), _number_pattern(","), rf"(?:{_DATE})(?:(?:t| +){_CLOCK})?", _CLOCK, "[-+]?inf"]),
    re.IGNORECASE,
)


def is_value(cell: str) -> bool:
    """Whether it is a number, a date or a time."""
    return _VALUE.fullmatch(cell) is not None


def is_word(cell: str, missing: str | None) -> bool:
    """Whether it is neither a value nor the sign of a missing one."""
    return not (is_value(cell) or cell.lower() in _MISSING or cell == missing)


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
    stated = pl.Series([options.missing], dtype=pl.String).str.replace(",", ".")
    marker = stated.cast(pl.Float64, strict=False).cast(precision)[0]
    return values if marker is None else np.where(values == marker, np.nan, values)


def _parsed(table: Table, position: int, options: Format) -> pl.Series:
    cells = table.columns[position].cells.cast(pl.String)
    decimal = options.decimal or _decimal_mark(table, position, cells)
    if not cells.str.contains(_OTHER[decimal], literal=True).any():
        plain = cells if decimal == "." else cells.str.replace(",", ".", literal=True)
        if not (values := plain.cast(pl.Float64, strict=False)).has_nulls():
            return values

    is_number = cells.str.contains(_number_pattern(decimal))
    spellings = dict.fromkeys(_OTHER[decimal] + _BLANK_GROUPING, "") | {decimal: ".", _MINUS: "-", "d": "e", "D": "e"}
    values = cells.str.replace_many(spellings).cast(pl.Float64, strict=False)
    others = (~is_number).arg_true()
    words = cells.gather(others).str.strip_chars().str.to_lowercase()
    is_missing = words.is_in([*_MISSING, (options.missing or "").lower()])
    if len(bad := others.filter(~is_missing & ~words.is_in(list(_SWITCHES)))):
        stated = f" with decimal={decimal!r}" if options.decimal else ""
        raise FreerunError(
            f"{table.cell(position, bad[0])}, which is not a finite number{stated}. Correct it, give it as missing= if "
            "it marks a missing value, or leave such lines out with comment=."
        )
    return values.scatter(others, words.replace_strict(_SWITCHES, default=None).cast(pl.Float64))


def _decimal_mark(table: Table, position: int, cells: pl.Series) -> str:
    """`1,234` and `1.234` are read by what the column's other cells prove, or failing that the other columns'."""
    present = [mark for mark in _OTHER if cells.str.contains(mark, literal=True).any()]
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
    heads = [column.cells.head(LOOKED_AT) for column in table.columns if column.cells.dtype == pl.String]
    texts = pl.concat(heads or [cells])
    marks = list(proofs) or [mark for mark in _OTHER if _proofs(texts, mark).any()]
    decimal = marks[0] if len(marks) == 1 else "."

    # The other mark is taken to group thousands only if some cell leaves no doubt of it.
    is_ambiguous = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}[{_OTHER[decimal]}]\d{{3}}$")
    if (cells.str.contains(_OTHER[decimal], literal=True) & _proofs(cells, decimal)).any():
        return decimal
    if not marks and present == ["."] and cells.str.contains(r"^-?[1-9]\d\d$").any():
        # A count that passes from 998 to 1.002.
        is_ambiguous = cells.str.contains(".", literal=True) & cells.str.contains(_number_pattern(","))
    if is_ambiguous.any():
        raise FreerunError(
            f"{table.cell(position, is_ambiguous.arg_true()[0])}, whose mark could start the decimals or group "
            "thousands. Give decimal='.' or decimal=','."
        )
    return decimal


def _proofs(cells: pl.Series, decimal: str) -> pl.Series:
    """Which cells are numbers with this decimal mark, and not with the other."""
    return cells.str.contains(_number_pattern(decimal)) & ~cells.str.contains(_number_pattern(_OTHER[decimal]))


def as_times(table: Table, positions: Sequence[int], options: Format) -> Array:
    """Dates count in seconds from the first. Two columns are a date and a time of day."""
    times = _times(table, positions, options)
    if len(bad := np.flatnonzero(~np.isfinite(times))):
        cell = table.cell(positions[0], int(bad[0]))
        raise FreerunError(f"{cell}, and every sample needs a time. Correct or delete it.")
    if len(back := np.flatnonzero(np.diff(times) < 0)):
        raise FreerunError(
            f"time goes back: {table.cell(positions[-1], int(back[0]) + 1)}, after "
            f"{str(table.columns[positions[-1]].cells[int(back[0])])!r}. Sort the rows or, if the time restarts there, "
            "make a file of each part. For even samples, dt= can replace time=."
        )
    return times


def _times(table: Table, positions: Sequence[int], options: Format) -> Array:
    parts = [table.columns[position].cells for position in positions]
    cells = parts[0]
    if len(parts) == 2:
        # A date is often stored as its midnight.
        cells = cells.cast(pl.String).str.replace(r"[ T]00:00:00(\.0+)?$", "") + " " + parts[1].cast(pl.String)
    if cells.dtype.is_temporal():
        return _seconds(cells)
    first = str(cells[0])
    if first.lower() in _MISSING:
        return np.array([np.nan])
    is_number = cells.dtype != pl.String or any(re.match(_number_pattern(mark), first) for mark in ".,")
    if is_number and len(parts) == 1 and "%" not in (options.date_format or ""):
        # Single precision is kept, so that its rounding is not taken for jitter.
        times: Any = as_numbers(table, positions[0], options).astype(np.float32 if cells.dtype == pl.Float32 else float)
        if options.time_unit is None:
            _check_for_dates(times, table.cell(positions[0], 0))
        return times * SECONDS_IN[options.time_unit or "s"]

    cells = cells.cast(pl.String)
    if (stated := options.date_format) and stated not in _ORDERS:
        is_clock = re.fullmatch(r"(%H:%M|%M:%S|%H:%M:%S)(\.%f)?", stated)
        readings = [_read_off(cells, stated) if is_clock else _dated(cells, [stated])]
    elif re.match(_READING, first):
        if first.count(":") == 1 and not re.search("[.,AaPp]", first):
            cell = table.cell(positions[0], 0)
            raise FreerunError(f"{cell}, which could be hours or minutes. Give date_format='%H:%M' or '%M:%S'.")
        readings = [_read_off(cells, "%M:%S" if re.fullmatch(r"\d+:\d\d[.,]\d+", first) else "%H:%M")]
    else:
        cells = _tidied(cells)
        orders = [options.date_format] if options.date_format else list(_ORDERS)
        readings = [_dated(cells, _patterns(order, cells[0])) for order in orders]

    if not (whole := [times for times in readings if not np.isnan(times).any()]):
        row = max(int(np.isnan(times).argmax()) for times in readings)
        raise FreerunError(
            f"{table.cell(positions[0], row)}, which is not a time in a known form. Correct it, or give date_format= "
            "in strftime codes, such as '%d.%m.%Y %H:%M:%S'."
        )
    if len(differ := np.flatnonzero(np.ptp(whole, axis=0))):
        raise FreerunError(
            f"{table.cell(positions[0], int(differ[0]))}, in which day and month could be read in more than one order. "
            "Give date_format='dayfirst', 'monthfirst' or 'yearfirst'."
        )
    return whole[0]


def _check_for_dates(times: Array, first: str) -> None:
    """Numbers stay numbers, but those that look like dates of this century get a warning."""
    # A spreadsheet counts day 36,526 in 2000, and day 55,000 in 2050.
    if times[0] >= 36526 and times[-1] < 55000 and np.all(np.diff(times) <= 1):
        warn(f"The time {first}, like a spreadsheet's count of days. Give time_unit='d' if it is, or time_unit='s'.")
    elif re.fullmatch(r"20\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?", f"{times[0]:.0f}"):
        warn(f"The time {first}, like a date. If it is one, give date_format=, such as '%Y%m%d'; if not, time_unit=.")


def _seconds(stamps: pl.Series) -> Array:
    spans = stamps if stamps.dtype == pl.Duration else stamps - stamps[:1]
    return spans.to_numpy() / np.timedelta64(1, "s")


def _tidied(cells: pl.Series) -> pl.Series:
    """One spelling for the marks between the parts of a date, which leaves only their order to find."""
    first = cells[0]
    for spelling, plain in (
        (r"^(\d+)[/.](\w+)[/.](\d+)", "${1}-${2}-${3}"),
        (r"(\d)(?:T|, |  +)(\d+:)", "${1} ${2}"),
        (r" ?(?:UTC|GMT)$", "Z"),
    ):
        cells = cells.str.replace(spelling, plain) if re.search(spelling, first) else cells
    return cells.str.replace(r"(:\d\d),(\d)", "${1}.${2}") if cells.str.contains(",", literal=True).any() else cells


def _patterns(order: str, first: str) -> list[str]:
    """`%Y` would read the year 24 as well as 2024, so the first date's digits decide between it and `%y`."""
    has_century = re.search(r"^\d{4}-|[- ]\d{4}(?: |$)", first) is not None
    dates = [date for date in _ORDERS[order] if ("%Y" in date) == has_century]
    dates = [date for date in dates if date.startswith("%Y") == bool(re.match(r"\d{4}", first))]
    return [date + clock + zone for date in dates for clock in _CLOCKS for zone in _ZONES if clock or not zone]


def _dated(cells: pl.Series, patterns: Sequence[str]) -> Array:
    """Each cell by the first pattern that fits, since a spreadsheet drops the time at midnight. NaN if none does."""

    def parsed(texts: pl.Series, pattern: str) -> pl.Series:
        # Python's fraction of a second is Polars' `%.f`.
        try:
            stamps = texts.str.to_datetime(pattern.replace(".%f", "%.f"), strict=False, time_unit="us", cache=False)
        except pl.exceptions.PolarsError as error:
            raise FreerunError(f"date_format={pattern!r} cannot be used: {str(error).splitlines()[0]}") from None
        return stamps.dt.replace_time_zone(None)

    stamps = pl.repeat(None, len(cells), dtype=pl.Datetime("us"), eager=True)
    while len(left := stamps.is_null().arg_true()):
        fitting = next((pattern for pattern in patterns if parsed(cells[left[:1]], pattern)[0] is not None), None)
        if fitting is None:
            break
        # Times with and without a zone cannot be compared.
        patterns = [pattern for pattern in patterns if ("z" in pattern) == ("z" in fitting)]
        stamps = stamps.scatter(left, parsed(cells[left], fitting))
    return _seconds(stamps)


def _read_off(cells: pl.Series, pattern: str) -> Array:
    """Seconds from the first reading of a clock or a stopwatch, whose hours may pass 24."""
    parts = cells.str.extract_groups(_READING).struct.unnest().get_columns()
    large, middle, small = (part.cast(pl.Float64).to_numpy() for part in parts[:3])
    fraction = parts[3].str.replace(",", ".").cast(pl.Float64).fill_null(0).to_numpy()
    if parts[4].is_not_null().any():
        large = large % 12 + 12 * (parts[4].str.to_lowercase() == "p").cast(pl.Float64).to_numpy()
    unit = np.where(np.isnan(small) & pattern.startswith("%M"), 1, 60)
    whole = (60 * large + middle) * unit + np.nan_to_num(small)
    wraps = (np.diff(whole, prepend=whole[0]) < -_DAY / 2) & (whole.max() < _DAY)
    if wraps.any():
        warn(f"The time goes back to {cells[int(wraps.argmax())]!r}, which was taken to be on the next day.")
    return whole - whole[0] + _DAY * np.cumsum(wraps) + (fraction - fraction[0])
