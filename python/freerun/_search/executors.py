"""Independent tasks, done here or handed to the user's executor."""

import pickle
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from .._base.errors import FreerunError
from .._base.settings import as_threads
from .blas import one_blas_thread

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

T = TypeVar("T")


def check_executor(executor: object) -> None:
    if executor is not None and (isinstance(executor, type) or not callable(getattr(executor, "submit", None))):
        raise FreerunError(
            f"executor must be a concurrent.futures.Executor, such as ProcessPoolExecutor(), not {executor!r}."
        )


def results(
    work: Callable[..., T], tasks: Sequence[tuple[Any, ...]], executor: "Executor | None", threads: int | None
) -> Generator[T, None, None]:
    """`work(*task, threads)` for each task, in order. An executor's workers take one thread each, unless told more.

    An executor may do a task twice, so `work` must depend on its arguments alone.
    """
    check_executor(executor)
    if executor is None:
        yield from (_alone(work, task, as_threads(threads)) for task in tasks)
        return
    jobs, futures = [partial(_alone, work, task, as_threads(threads) or 1) for task in tasks], []
    try:
        for job in jobs:
            futures.append(_submitted(job, executor))
        yield from map(_awaited, jobs, futures)
    finally:
        for future in futures:
            future.cancel()


def _alone(work: Callable[..., T], task: tuple[Any, ...], threads: int | None) -> T:
    """Linear algebra gets one thread wherever the task runs, since more would change its rounding."""
    with one_blas_thread():
        return work(*task, threads)


def _submitted(job: Callable[[], T], executor: "Executor") -> "Future[T]":
    try:
        return executor.submit(job)
    except Exception as error:
        raise FreerunError(f"The executor would not take the work: {error}") from error


def _awaited(job: Callable[[], T], future: "Future[T]") -> T:
    try:
        return future.result()
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        # A process pool reports its failure to send a job as if the job had raised it.
        if str(error) != _pickling_failure(job):
            raise
        raise FreerunError(
            f"The work cannot be sent to another process: {error}. Define the function at the top level of a "
            "module, or use an executor that can send it, such as Dask's."
        ) from error


def _pickling_failure(job: object) -> str | None:
    try:
        pickle.dumps(job)
    except Exception as error:
        return str(error)
    return None
