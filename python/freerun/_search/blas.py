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
        self.count = 0
        self.first_limit: Any = None


_HOLDERS = _Holders()
if hasattr(os, "register_at_fork"):
    # A child inherits the lock and the count without the threads that would release them.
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
        if not _HOLDERS.count:
            _HOLDERS.first_limit = limit
        _HOLDERS.count += 1
    try:
        yield
    finally:
        with _HOLDERS.lock:
            _HOLDERS.count -= 1
            if not _HOLDERS.count:
                with _HOLDERS.first_limit:
                    pass  # Leaving restores the limits.
