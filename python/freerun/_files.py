"""Writing files so that a failure loses nothing."""

import os
import uuid
from pathlib import Path
from typing import TypeAlias

from ._errors import FreerunError

PathLike: TypeAlias = str | os.PathLike[str]


def write_atomically(path: PathLike, content: bytes) -> None:
    """The file has its old content or all of the new, whatever happens."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise FreerunError(f"Cannot write {os.fspath(path)!r}: it is a folder, device or pipe, not a file.")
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
