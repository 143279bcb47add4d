"""Getting a file out of a publisher's archive."""

import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError

_MOST_NESTING = 3


class Archive(NamedTuple):
    folder: str
    """Where its files lie under FREERUN_DATA."""
    url: str
    sha256: str | Mapping[str, str] | None
    """The archive's checksum or, where that is not known, one for each file that is read from it.

    None is for a lone file that is in no archive, and whose checksum is not known either.
    """


def matlab_file(archive: Archive, name: str) -> dict[str, Any]:
    import scipy.io

    return dict(scipy.io.loadmat(io.BytesIO(_content(archive, name)), squeeze_me=True))


def local_table(archive: Archive, name: str, columns: range) -> Array | None:
    """Some columns of a table with one row of headings, if FREERUN_DATA has it."""
    path = _local(archive, name)
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=columns) if path else None


def _local(archive: Archive, name: str) -> Path | None:
    root = os.environ.get("FREERUN_DATA")
    return path if root and (path := Path(root).expanduser() / archive.folder / name).is_file() else None


def _content(archive: Archive, name: str) -> bytes:
    if local := _local(archive, name):
        return local.read_bytes()

    import pooch

    advice = f"Unpack it by hand, and set FREERUN_DATA to a folder that holds {archive.folder}/{name}."
    whole, own = (None, archive.sha256[name]) if isinstance(archive.sha256, Mapping) else (archive.sha256, None)
    cached = f"{archive.folder}.zip" if archive.sha256 else name
    try:
        path = Path(pooch.retrieve(archive.url, whole, fname=cached, path=pooch.os_cache("freerun")))
    except (OSError, ValueError) as error:
        raise FreerunError(f"Could not download {archive.url}: {error}\n{advice}") from error
    if archive.sha256 is None:
        if (content := path.read_bytes()).startswith(b"MATLAB"):
            return content
        path.unlink()
        raise FreerunError(f"The download from {archive.url} is not a MATLAB file.\n{advice}")

    fault = f"holds no {name}"
    try:
        for content in _members(path, name, _MOST_NESTING):
            if own in (None, found := hashlib.sha256(content).hexdigest()):
                return content
            fault = f"holds a {name} whose SHA256 is {found}, not {own}"
    except (zipfile.BadZipFile, zlib.error) as error:
        fault = f"is not a sound zip archive ({error})"
    path.unlink(missing_ok=True)  # Or every later call would take it from the cache.
    raise FreerunError(f"The download from {archive.url} {fault}.\n{advice}")


def _members(source: Path | io.BytesIO, name: str, nesting: int) -> Iterator[bytes]:
    """Every file called `name`, in any folder, and then in any archive within this one."""
    with zipfile.ZipFile(source) as files:
        yield from (files.read(member) for member in files.namelist() if PurePosixPath(member).name == name)
        for member in files.namelist() if nesting else ():
            # macOS adds a "._name.zip" of metadata beside each archive.
            if member.lower().endswith(".zip") and zipfile.is_zipfile(inner := io.BytesIO(files.read(member))):
                yield from _members(inner, name, nesting - 1)
