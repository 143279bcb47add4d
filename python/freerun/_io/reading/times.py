"""A column as times: numbers, dates, or readings of a clock."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from ..._base.arrays import Array
from ..._base.errors import FreerunError, warn
from .cells import MISSING, number_pattern
from .numbers import as_numbers
from .options import SECONDS_IN, Format
from .table import Table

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


def as_times(table: Table, positions: Sequence[int], options: Format) -> Array:
    """Dates count in seconds from the first. Two columns are a date and a time of day."""
    times = _times(table, positions, options)
    if len(bad := np.flatnonzero(~np.isfinite(times))):
        raise FreerunError(
            f"{table.cell(positions[0], int(bad[0]))}, and every sample needs a time. Correct or delete it."
        )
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
    if first.lower() in MISSING:
        return np.array([np.nan])
    is_number = cells.dtype != pl.String or any(re.match(number_pattern(mark), first) for mark in ".,")
    if is_number and len(parts) == 1 and "%" not in (options.date_format or ""):
        # Single precision is kept, so that its rounding is not taken for jitter.
        times: Any = as_numbers(table, positions[0], options).astype(np.float32 if cells.dtype == pl.Float32 else float)
        if options.time_unit is None:
            _check_for_dates(times, table.cell(positions[0], 0))
        return times * SECONDS_IN[options.time_unit or "s"]

    cells = cells.cast(pl.String)
    if options.date_format and options.date_format not in _ORDERS:
        times = (
            _dated(cells, [options.date_format])
            if not _is_clock(options.date_format)
            else _read_off(cells, options.date_format)
        )
        readings = [times]
    elif re.match(_READING, first):
        if first.count(":") == 1 and not re.search("[.,AaPp]", first):
            raise FreerunError(
                f"{table.cell(positions[0], 0)}, which could be hours or minutes. Give date_format='%H:%M' or '%M:%S'."
            )
        readings = [_read_off(cells, "%M:%S" if re.fullmatch(r"\d+:\d\d[.,]\d+", first) else "%H:%M")]
    else:
        cells = _tidied(cells)
        orders = [options.date_format] if options.date_format else list(_ORDERS)
        readings = [_dated(cells, _patterns(order, cells[0])) for order in orders]

    whole = [times for times in readings if not np.isnan(times).any()]
    if not whole:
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


def _is_clock(pattern: str) -> bool:
    return re.fullmatch(r"(%H:%M|%M:%S|%H:%M:%S)(\.%f)?", pattern) is not None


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
