"""Which kind of file a path holds, told by its first bytes since loggers call text `.xls` or `.dat` alike."""

import zipfile
from collections.abc import Callable
from pathlib import Path

from polars.exceptions import PanicException

from ..._base.errors import FreerunError
from .arrays import read_matlab, read_numpy, read_parquet
from .delimited import read_delimited
from .options import Format
from .table import Table
from .workbooks import read_workbook

LARGEST_FILE = 500_000_000
"""In bytes, and for a zipped file once it is unpacked."""

_Reader = Callable[[Path, Format], Table]


def open_table(path: Path, options: Format) -> Table:
    try:
        if path.exists() and not path.is_file():
            raise FreerunError("it is not a regular file.")
        _check_size(path.stat().st_size)
        reader = _reader(path)
        if options.sheet is not None and reader is not read_workbook:
            raise FreerunError(f"sheet={options.sheet!r} was given, but it is not a workbook.")
        return reader(path, options)
    except FreerunError:
        raise
    except (Exception, PanicException) as error:
        # Each library has its own errors for a damaged file, and some let those of zlib or struct through.
        cause = getattr(error, "strerror", None) or f"it is damaged, or holds something other than plain data ({error})"
        raise FreerunError(f"{cause}.") from error


def _reader(path: Path) -> _Reader:
    with path.open("rb") as file:
        start = file.read(128)
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            _check_size(sum(member.file_size for member in archive.infolist()))
            return read_numpy if all(name.endswith(".npy") for name in archive.namelist()) else read_workbook
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        return read_workbook
    if start.startswith(b"\x93NUMPY"):
        return read_numpy
    if start.startswith(b"PAR1\x15"):
        return read_parquet
    # Version 4 has no signature, and `save -ascii` writes text under the same suffix.
    if b"\0" in start and (start.startswith(b"MATLAB") or path.suffix.lower() == ".mat"):
        return read_matlab
    return read_delimited


def _check_size(size: int) -> None:
    if size > LARGEST_FILE:
        raise FreerunError(
            f"it holds {size / 1e6:,.0f} MB, and the limit is {LARGEST_FILE / 1e6:,.0f} MB. Cut it into parts, or load "
            "the columns you need yourself and pass them to fr.Data."
        )
