"""Independent tasks, done here or handed to the user's executor."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from .._errors import FreerunError
from .._settings import as_threads

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")


def results(
    work: Callable[..., T], tasks: Sequence[tuple[Any, ...]], executor: "Executor | None", threads: int | None
) -> Iterator[T]:
    """`work(*task, threads)` for each task, in order. An executor's workers take one thread each, unless told more."""
    if executor is None:
        yield from (_alone(work, task, as_threads(threads)) for task in tasks)
        return
    if not callable(getattr(executor, "submit", None)):
        raise FreerunError(f"executor must be a concurrent.futures.Executor, not {executor!r}.")
    futures = [executor.submit(partial(_alone, work, task, as_threads(threads) or 1)) for task in tasks]
    try:
        yield from (future.result() for future in futures)
    finally:
        for future in futures:
            future.cancel()


def _alone(work: Callable[..., T], task: tuple[Any, ...], threads: int | None) -> T:
    """Linear algebra gets one thread wherever the task runs, since more would change its rounding."""
    import scipy.linalg  # noqa: F401  (a library must be loaded before its threads can be limited)
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        return work(*task, threads)
