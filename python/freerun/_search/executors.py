"""Independent tasks, done here or handed to the user's executor, and a search's runs as such tasks."""

import pickle
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._base.errors import FreerunError, Interrupted
from .._base.settings import as_threads
from .blas import one_blas_thread
from .control import Control, Options, check_executor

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
