"""Holding linear algebra to one thread, safely when several Python threads ask at once."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Holders:
    """OpenBLAS has one limit for the whole process, so only the last thread to leave may put it back."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.limits: list[Any] = []
        """One for each holder. The first remembers the limits from before any."""


_HOLDERS = _Holders()
if hasattr(os, "register_at_fork"):
    # A child inherits the lock and the holders without the threads that would release them.
    os.register_at_fork(after_in_child=_HOLDERS.reset)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    import scipy.linalg  # noqa: F401  (a library must be loaded before its threads can be limited)
    from threadpoolctl import threadpool_limits

    with _HOLDERS.lock:
        # Every thread sets it, because MKL has a limit for each.
        limit = threadpool_limits(1, "blas")
        # threadpoolctl lets no other thread change OpenBLAS until this one has left a `with`.
        with threadpool_limits(None):
            pass
        _HOLDERS.limits.append(limit)
    try:
        yield
    finally:
        with _HOLDERS.lock:
            limit = _HOLDERS.limits.pop()
            if not _HOLDERS.limits:
                with limit:
                    pass  # Leaving restores the limits.
