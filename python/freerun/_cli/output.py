"""What the commands print and write."""

import json
import math
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._base.errors import FreerunError
from .._io.files import check_replaceable, write_atomically
from .._io.reading import FORMAT_OPTIONS

UNRELIABLE = 3
_KEYWORD = re.compile(rf"(?<= )({'|'.join([*FORMAT_OPTIONS, 'time', 'dt', 'fill', 'hold', 'before'])})=('?)")


def say(*messages: str) -> None:
    """Anything but the result goes to standard error."""
    sys.stderr.writelines(f"freerun: {message}\n" for message in messages)


def in_options(message: object) -> str:
    """The library's advice names its keywords, which are options here."""
    text = str(message).replace("the Data dt= or t=", "dt= or time=")
    return _KEYWORD.sub(lambda found: f"--{found[1].replace('_', '-')}" + (" '" if found[2] else ""), text)


def deliver(text: str, path: str | None = None) -> None:
    if path is None:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
    else:
        write_atomically(path, text.encode())


def deliver_json(result: Any) -> None:
    deliver(json.dumps(_finite(result), indent=2) + "\n")


def score_fields(score: Any) -> Any:
    return score and {"rmse": score.rmse, "nmse": score.nmse, "fit": score.fit, "samples": score.samples}


def check_targets(targets: Iterable[str | None], sources: Iterable[str | None]) -> None:
    """Before the work, so that none is lost, and nothing that was read is written over."""
    taken = {Path(source).resolve() for source in sources if source}
    for target in filter(None, targets):
        path = Path(target).resolve()
        if path in taken or (path.exists() and any(other.exists() and path.samefile(other) for other in taken)):
            raise FreerunError(f"{target!r} is named twice, and would be written over. Choose another name.")
        check_replaceable(target)
        if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise FreerunError(f"Cannot write {target!r}: its folder is missing or read-only.")
        taken.add(path)


def _finite(value: Any) -> Any:
    """JSON has no infinity, so it becomes null."""
    if isinstance(value, dict):
        return {key: _finite(own) for key, own in value.items()}
    if isinstance(value, list):
        return [*map(_finite, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value
