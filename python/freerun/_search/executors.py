"""Independent tasks, done here or by the user's executor with one BLAS thread each; a search's runs as such tasks."""

import os
import pickle
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._base.errors import FreerunError, Interrupted
from .._base.settings import as_threads
from .control import Control, Options, check_executor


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


if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

S = TypeVar("S")
A = TypeVar("A")
T = TypeVar("T")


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
    jobs = [partial(_alone, work, task, as_threads(threads) or 1) for task in tasks]
    futures = []
    try:
        for job in jobs:
            try:
                futures.append(executor.submit(job))
            except Exception as error:
                raise FreerunError(f"The executor would not take the work: {error}") from error
        yield from map(_awaited, jobs, futures)
    finally:
        for future in futures:
            future.cancel()


def _alone(work: Callable[..., T], task: tuple[Any, ...], threads: int | None) -> T:
    """Linear algebra gets one thread wherever the task runs, since more would change its rounding."""
    with one_blas_thread():
        return work(*task, threads)


def _awaited(job: Callable[[], T], future: "Future[T]") -> T:
    try:
        return future.result()
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        # A process pool reports its failure to send a job as if the job had raised it.
        try:
            pickle.dumps(job)
        except Exception as failure:
            if str(failure) == str(error):
                raise FreerunError(
                    f"The work cannot be sent to another process: {error}. Define the function at the top level of a "
                    "module, or use an executor that can send it, such as Dask's."
                ) from error
        raise


@dataclass(frozen=True)
class Portable(Generic[S]):
    """What is searched, and how a worker makes its own, since compiled code cannot be pickled."""

    here: S
    remake: Callable[[int | None], S]
    """Takes the worker's threads."""
    threads: int | None = None


def each_run(
    work: Callable[[S, Control, A], T], subject: Portable[S], arguments: Iterable[A], control: Control
) -> Generator[T, None, None]:
    """`work` for each argument, in order, until the search is halted.

    It gives at least one result. If Ctrl-C comes before a worker has any, it raises `Interrupted`.
    """
    executor = control.options.executor
    if executor is None:
        for argument in arguments:
            yield work(subject.here, control, argument)
            if control.halt:
                return
        return
    options = replace(control.options, seed=control.seed, executor=None, progress=False)
    end = time.time() + control.seconds_left
    tasks = [(work, subject.remake, options, end, run, argument) for run, argument in enumerate(arguments)]
    done = 0
    try:
        with closing(results(_on_worker, tasks, executor, subject.threads)) as found:
            while done < len(tasks):
                control.progress.show(f"Run {done + 1} of {len(tasks)}", done / len(tasks))
                yield from next(found)
                done += 1
    except KeyboardInterrupt:
        control.is_interrupted = True
        if not done:
            raise Interrupted(None) from None


def _on_worker(
    work: Callable[..., T], remake: Callable[..., Any], options: Options, end: float, run: int, start: Any, threads: int
) -> list[T]:
    """The run's result, or none if it is not the first and has waited in the queue until the time was up.

    `end` is on the wall clock, the only one that machines share. However far behind the worker's is, the run gets
    no more than the whole limit.
    """
    elapsed = max(options.time_limit - (end - time.time()), 0) if options.time_limit else 0
    control = Control(options, elapsed=elapsed)
    if run and control.halt:
        return []
    found = work(remake(threads), control, start)
    if control.is_interrupted:
        # A run that was cut short must not pass for a whole one.
        raise KeyboardInterrupt
    return [found]
