"""Writing files so that a failure loses nothing."""

import os
import uuid
from pathlib import Path
from typing import TypeAlias

from .._base.errors import FreerunError

PathLike: TypeAlias = str | os.PathLike[str]


def check_replaceable(path: PathLike) -> None:
    """A file is written by putting a new one in its place, which would destroy a device or a pipe."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise FreerunError(
            f"Cannot write {os.fspath(path)!r}: it is not a file, but a folder, device or pipe. Name a file."
        )


def write_atomically(path: PathLike, content: bytes) -> None:
    """The file has its old content or all of the new, whatever happens."""
    target = Path(path).resolve()
    check_replaceable(path)
    draft = target.parent / f".freerun-{uuid.uuid4().hex}.tmp"
    try:
        try:
            with draft.open("xb") as file:
                if target.is_file():
                    draft.chmod(target.stat().st_mode)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FreerunError(f"Cannot write {os.fspath(path)!r}: {error.strerror}.") from error
