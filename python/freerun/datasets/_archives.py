"""Getting a file out of a publisher's archive."""

import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from .._errors import FreerunError

_MOST_NESTING = 3


class Archive(NamedTuple):
    folder: str
    """Where its files lie under FREERUN_DATA."""
    url: str
    sha256: str | Mapping[str, str]
    """The archive's checksum or, where that is not known, one for each file that is read from it."""


def matlab_file(archive: Archive, name: str) -> dict[str, Any]:
    import scipy.io

    return dict(scipy.io.loadmat(io.BytesIO(_content(archive, name)), squeeze_me=True))


def _content(archive: Archive, name: str) -> bytes:
    root = os.environ.get("FREERUN_DATA")
    if root and (local := Path(root).expanduser() / archive.folder / name).is_file():
        return local.read_bytes()

    import pooch

    advice = f"Unpack it by hand, and set FREERUN_DATA to a folder that holds {archive.folder}/{name}."
    whole, own = (archive.sha256, None) if isinstance(archive.sha256, str) else (None, archive.sha256[name])
    try:
        path = Path(pooch.retrieve(archive.url, whole, fname=f"{archive.folder}.zip", path=pooch.os_cache("freerun")))
    except (OSError, ValueError) as error:
        raise FreerunError(f"Could not download {archive.url}: {error}\n{advice}") from error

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
