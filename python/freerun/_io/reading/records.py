"""`read`: the chosen columns of a file, as a `Data`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, warn
from ..._data import Data
from ..._data.clock import filled
from ..files import PathLike
from .table import FORMAT_OPTIONS, Format, Table

Columns: TypeAlias = str | int | Sequence[str | int] | None


def read(
    path: PathLike,
    inputs: Columns = None,
    outputs: Columns = None,
    time: Columns = None,
    dt: float | str | None = None,
    *,
    hold: str | Sequence[str | None] | Mapping[str, str | None] | None = None,
    periodic: bool = False,
    before: float | Mapping[str, float] | None = None,
    fill: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | str | None = None,
    comment: str | None = None,
    missing: float | str | None = None,
    date_format: str | None = None,
    time_unit: str | None = None,
    encoding: str | None = None,
    sheet: int | str | None = None,
) -> Data:
    """Reads one record from delimited text, or an Excel, MATLAB, NumPy or Parquet file, of up to 500 MB.

    The format is found from the file. Where that is ambiguous, the error names the option that settles it.

    Parameters
    ----------
    path
        The file.
    inputs
        A column or a list of them, each by name or 0-based position. None if there is no input.
    outputs
        Likewise. Empty cells are missing samples.
    time
        The column of times, or a date column and a time-of-day column. Dates become seconds from the first.
    dt
        The time between samples, or the name of a column or variable that holds it, in place of `time`.
    hold
        As for `Data`.
    periodic
        As for `Data`.
    before
        As for `Data`.
    fill
        How to fill missing inputs: "zoh" repeats the last value, and "linear" joins its neighbours.
    separator
        One character, "tab", or "space" for any run of blanks.
    decimal
        "." or ",". The other one then groups thousands.
    header
        The line that names the columns, counting from 1, or "none".
    comment
        What starts a line to leave out, besides `#`, `%` and `//`.
    missing
        What stands for a missing value, such as -999, besides blanks, NaN and N/A.
    date_format
        strftime codes, "dayfirst", "monthfirst" or "yearfirst".
    time_unit
        The unit of numeric times, to turn them into seconds: "ns", "us", "ms", "s", "min", "h" or "d".
    encoding
        That of a text file which is not Unicode or Windows-1252.
    sheet
        The worksheet, by name or 0-based position. By default, the first that holds samples.
    """
    from .layout import labelled_rows
    from .sources import open_table
    from .values import as_numbers, as_times

    stated = (separator, decimal, header, comment, missing, date_format, time_unit, encoding, sheet)
    options = Format.of(**dict(zip(FORMAT_OPTIONS, stated, strict=True)))
    if time is not None and dt is not None:
        raise FreerunError("Give either time or dt, not both.")
    if fill not in (None, "zoh", "linear"):
        raise FreerunError(f"fill must be 'zoh' or 'linear', not {fill!r}.")

    with _naming(path):
        table = open_table(Path(path).expanduser(), options)
        u, y, t = (_positions(table, choice) for choice in (inputs, outputs, time))
        _check_choice(table, u, y, t)
        if isinstance(dt, str):
            dt = _interval(as_numbers(table, table.find(dt)[0], options), dt)
        table = _trimmed(table, u + y + t)
        times = as_times(table, t, options) if t else None
        values = {position: as_numbers(table, position, options) for position in u + y}
        for position, column in values.items():
            if np.isnan(column).all():
                raise FreerunError(f"{table.label(position)} holds no values. Choose another.")
            if len(infinite := np.flatnonzero(np.isinf(column))):
                cell = table.cell(position, int(infinite[0]))
                raise FreerunError(f"{cell}. Give missing='inf' if that marks a missing value.")
            if position in u and len(gaps := np.flatnonzero(np.isnan(column))):
                if fill is None:
                    raise FreerunError(
                        f"{table.cell(position, int(gaps[0]))}, and a simulation needs every input ({len(gaps)} of "
                        f"{len(column)} are missing). Give fill='zoh' to repeat the last value, or fill='linear'."
                    )
                values[position] = filled(column, np.arange(len(column), dtype=float) if times is None else times, fill)
        signals = (_signals(table, chosen, values, symbol) for chosen, symbol in ((u, "u"), (y, "y")))
        data = Data(*signals, dt=dt, t=times, hold=hold, periodic=periodic, before=before)
    labelled = [] if 0 in u + y + t else labelled_rows(table, options)
    for notice in [*table.notices[:3], *labelled]:
        warn(f"In {os.fspath(path)!r}, {notice}")
    return data


def column_names(path: PathLike, **format_options: object) -> list[str]:
    """Each column's name by position, with "" for one that has none. Empty if the file has no header."""
    from .sources import open_table

    options = Format.of(**format_options)
    with _naming(path):
        return open_table(Path(path).expanduser(), options).names


@contextmanager
def _naming(path: PathLike) -> Iterator[None]:
    if not isinstance(path, str | os.PathLike):
        raise FreerunError(f"path must name a file, not be a {type(path).__name__}. Pass arrays and frames to fr.Data.")
    try:
        yield
    except FreerunError as error:
        raise FreerunError(f"Cannot read {os.fspath(path)!r}: {error}") from error.__cause__


def _positions(table: Table, choice: Columns) -> list[int]:
    choices = [] if choice is None else choice if isinstance(choice, list | tuple | range | np.ndarray) else [choice]
    return [position for one in choices for position in table.find(one)]


def _check_choice(table: Table, u: list[int], y: list[int], t: list[int]) -> None:
    if not u + y:
        known = table.names or f"0 to {len(table.columns) - 1}"
        raise FreerunError(f"no column was chosen. Give inputs= and outputs= from {known}.")
    # Time itself may drive a model, so only these two must differ.
    for position in {position for position in u + y if (u + y).count(position) > 1}:
        raise FreerunError(f"{table.label(position)} is chosen twice. Give each column once.")
    if len(t) > 2:
        raise FreerunError(f"time= takes one column, or a date and a time of day, not {len(t)} columns.")
    if table.may_be_one_column and u + y + t == [0]:
        advice = "Give separator=',' or decimal=','."
        raise FreerunError(f"its commas could part two columns or mark the decimals of one. {advice}")


def _interval(column: Array, name: str) -> float:
    if len(values := np.unique(column[~np.isnan(column)])) != 1:
        raise FreerunError(f"dt={name!r} holds {len(values)} different values, not one. If they are times, give time=.")
    return float(values[0])


def _trimmed(table: Table, chosen: list[int]) -> Table:
    """Without the rows that only the other, longer columns fill."""
    columns = [table.columns[position].cells for position in chosen]
    if len({len(cells) for cells in columns}) > 1:
        lengths = {table.columns[position].name: len(table.columns[position].cells) for position in chosen}
        raise FreerunError(f"the columns differ in length: {lengths}. Choose those of one record.")
    if table.lines is None or any(cells[-1] for cells in columns):
        return table
    end = max(max((cells != "").arg_true()[-1:], default=0) for cells in columns) + 1
    return replace(table, columns=[replace(column, cells=column.cells[:end]) for column in table.columns])


def _signals(table: Table, chosen: list[int], values: Mapping[int, Array], symbol: str) -> Any:
    if not chosen:
        return None
    names = [table.columns[position].name for position in chosen]
    if not any(names):
        return np.column_stack([values[position] for position in chosen]) if len(chosen) > 1 else values[chosen[0]]
    return {
        name if name and names.count(name) == 1 else f"{name or symbol}[{position}]": values[position]
        for name, position in zip(names, chosen, strict=True)
    }
