"""Files that store typed arrays: MATLAB, NumPy and Parquet."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ..._base.errors import FreerunError
from .options import Format
from .table import Column, Table

_MOST_COLUMNS = 10_000
_MATLAB_OBJECT = 0xDD000000
"""Starts the handle that stands in a file for a table or a timeseries, which must not pass for samples."""


def read_matlab(path: Path, options: Format) -> Table:
    from pymatreader import read_mat

    with warnings.catch_warnings():
        # It warns of each object that it cannot import, and the hint covers those.
        warnings.simplefilter("ignore")
        variables = {name: value for name, value in read_mat(path).items() if not name.startswith("__")}
    return _table(variables, " MATLAB objects such as tables cannot be read: save their contents as plain arrays.")


def read_numpy(path: Path, options: Format) -> Table:
    with path.open("rb") as file:
        stored = np.load(file, allow_pickle=False)
        return _table(stored if isinstance(stored, np.ndarray) else dict(stored), "")


def read_parquet(path: Path, options: Format) -> Table:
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
