"""The budget, progress bar and checkpoint of one search."""

import hashlib
import math
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import TracebackType
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np

from .. import _core
from .._base.errors import FreerunError, Interrupted, finite_number, whole_number
from .._io.files import PathLike
from ..optimizers import Optimizer
from .checkpoint import Checkpoint, Entry
from .executors import check_executor
from .progress import Progress

if TYPE_CHECKING:
    from concurrent.futures import Executor

_MOST_RUNS = 100_000

T = TypeVar("T")


class Halted(Exception):
    """The search may not go on. The argument is its status."""


@dataclass(frozen=True)
class Options:
    """The arguments that `fit` and `minimize` share."""

    method: Optimizer | None
    seed: int | None
    runs: int
    max_evaluations: int | None
    time_limit: float | None
    checkpoint: PathLike | None
    progress: bool | None
    executor: "Executor | None" = None

    def __post_init__(self) -> None:
        if not (self.method is None or hasattr(type(self.method), "_kind")):
            raise FreerunError(f"method must be an optimiser such as fr.optimizers.JADE(), not {self.method!r}.")
        whole_number(self.runs, "runs", 1, _MOST_RUNS)
        if self.seed is not None:
            whole_number(self.seed, "seed", 0, 2**64 - 1)
        if self.max_evaluations is not None:
            whole_number(self.max_evaluations, "max_evaluations", 6 * self.runs, 10**18)
        if self.time_limit is not None and finite_number(self.time_limit, "time_limit") <= 0:
            raise FreerunError(f"time_limit must be a positive number of seconds, not {self.time_limit!r}.")
        check_executor(self.executor)
        if self.executor is not None and self.checkpoint is not None:
            raise FreerunError(
                "checkpoint cannot be combined with executor, whose workers share no file. Leave one out."
            )
        if self.executor is not None and self.time_limit is not None:
            raise FreerunError(
                "time_limit cannot be combined with executor, whose workers share no clock. Use max_evaluations."
            )


class Control:
    def __init__(self, options: Options, identity: Callable[[], Iterable[bytes]]) -> None:
        """`identity` gives what tells this problem from any other, should a checkpoint need it."""
        self.options, self.progress = options, Progress(options.progress)
        self.seed = secrets.randbelow(2**32) if options.seed is None else int(options.seed)
        self.budget = math.inf if options.max_evaluations is None else int(options.max_evaluations // options.runs)
        """The evaluations that each run may use."""
        self.is_interrupted = False
        self._halted: str | None = None
        self._deadline = time.monotonic() + (options.time_limit or math.inf)
        self.polish_deadline = self._deadline + max((options.time_limit or 0) / 2, 0.25)
        if options.checkpoint is not None:
            # A polish that was cut short would lead to other steps than those in the file.
            self.polish_deadline = math.inf
        self._steps = 0
        self.checkpoint = None
        if options.checkpoint is not None:
            digest = hashlib.sha256(repr((_core.__version__, options.method, int(options.runs), self.budget)).encode())
            for part in identity():
                digest.update(part)
            self.checkpoint = Checkpoint(options.checkpoint, digest.hexdigest(), self.seed, options.seed is not None)
            self.seed = self.checkpoint.seed

    @classmethod
    def plain(cls, seed: int | None, progress: bool | None, time_limit: float | None = None) -> Self:
        """For work that has no optimiser or checkpoint."""
        return cls(Options(None, seed, 1, None, time_limit, None, progress), tuple)

    @property
    def halt(self) -> str | None:
        """The status to stop with, if the search may not go on."""
        return "interrupted" if self.is_interrupted else "time" if time.monotonic() >= self._deadline else None

    def check(self) -> None:
        """Raises `Halted` if the search may not go on. Call it only once there is a result to fall back on."""
        if self.halt:
            raise Halted(self.halt)

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """Ends the block at Ctrl-C or when `check` finds the time up. `status` then says which."""
        try:
            yield
        except KeyboardInterrupt:
            self.is_interrupted = True
        except Halted as halted:
            self._halted = str(halted)

    @property
    def status(self) -> str | None:
        """What cut a `stoppable` block short, if anything did."""
        return "interrupted" if self.is_interrupted else self._halted

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.0)

    def random(self, run: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, run])

    def next_step(self) -> tuple[int, Entry | None]:
        """The next step's number, and what the checkpoint has of it."""
        self._steps += 1
        return self._steps, self.checkpoint.entries.get(self._steps) if self.checkpoint else None

    def keep(self, step: int, entry: Callable[[], Entry], is_final: bool = True) -> None:
        if self.checkpoint and (is_final or self.checkpoint.is_due):
            self.checkpoint.entries[step] = entry()
            if self.checkpoint.is_due:
                self.checkpoint.write()

    def remembered(self, work: Callable[[], Entry]) -> tuple[Entry, bool]:
        """One step, done whole or taken from the checkpoint, and whether it was done now."""
        step, stored = self.next_step()
        entry = stored or work()
        self.keep(step, lambda: entry)
        return entry, not stored

    def delivered(self, result: T | None) -> T:
        """The result, unless Ctrl-C cut the search short."""
        if self.is_interrupted or result is None:
            raise Interrupted(result)
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.progress.close()
        if self.checkpoint:
            self.checkpoint.write()
