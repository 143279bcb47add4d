"""Where and on how many threads the kernels run."""

import os

from .. import _core
from .errors import FreerunError, whole_number

_MOST_THREADS = 1024
_AVAILABLE = _core.backends()


def backends() -> list[str]:
    """The back ends that this processor can run, fastest first: of "avx512", "avx2" and "interpreter"."""
    return list(_AVAILABLE)


def backend() -> str:
    """The back end in use: the fastest, unless the environment variable FREERUN_BACKEND names another."""
    name = os.environ.get("FREERUN_BACKEND", "").lower() or _AVAILABLE[0]
    if name not in _AVAILABLE:
        raise FreerunError(f"FREERUN_BACKEND is {name!r}, but this machine has only: {', '.join(_AVAILABLE)}.")
    return name


def as_threads(threads: int | None) -> int | None:
    """None stands for every core."""
    return None if threads is None else whole_number(threads, "threads", 1, _MOST_THREADS)
