"""A search's independent runs: one after another here, or all at once through the user's executor."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from .._base.errors import Interrupted
from .control import Control, Options
from .executors import results

S = TypeVar("S")
A = TypeVar("A")
T = TypeVar("T")


@dataclass(frozen=True)
class Portable(Generic[S]):
    """What is searched, and how a worker makes its own, since compiled code cannot be pickled."""

    here: S
    remake: Callable[[int | None], S]
    """Takes the worker's threads."""
    threads: int | None = None

    def mapped(self, convert: Callable[[S], T]) -> "Portable[T]":
        return Portable(convert(self.here), partial(_converted, convert, self.remake), self.threads)


def each_run(
    work: Callable[[S, Control, A], T], subject: Portable[S], arguments: Iterable[A], control: Control
) -> Generator[T, None, None]:
    """`work` for each argument, in order, until the search is halted.

    It gives at least one result. If Ctrl-C comes before a worker has any, it raises `Interrupted`.
    """
    if (executor := control.options.executor) is None:
        for argument in arguments:
            yield work(subject.here, control, argument)
            if control.halt:
                return
        return
    options = replace(control.options, seed=control.seed, executor=None, progress=False)
    tasks, done = [(work, subject.remake, options, argument) for argument in arguments], 0
    try:
        with closing(results(_on_worker, tasks, executor, subject.threads)) as found:
            while done < len(tasks):
                control.progress.show(f"Run {done + 1} of {len(tasks)}", done / len(tasks))
                yield next(found)
                done += 1
    except KeyboardInterrupt:
        control.is_interrupted = True
        if not done:
            raise Interrupted(None) from None


def _on_worker(
    work: Callable[[S, Control, A], T],
    remake: Callable[[int | None], S],
    options: Options,
    argument: A,
    threads: int | None,
) -> T:
    control = Control(options, tuple)
    found = work(remake(threads), control, argument)
    if control.is_interrupted:
        # A run that was cut short must not pass for a whole one.
        raise KeyboardInterrupt
    return found


def _converted(convert: Callable[[Any], T], remake: Callable[[int | None], Any], threads: int | None) -> T:
    return convert(remake(threads))
