"""The budget, progress bar and checkpoint of one search."""

import hashlib
import io
import math
import os
import secrets
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

import numpy as np

from .. import _core
from .._base.errors import FreerunError, Interrupted, finite_number, whole_number
from .._core import Halted as Halted
from .._io.files import PathLike, write_atomically
from ..optimizers import Optimizer

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from rich.progress import Progress as Bar

_QUIET_SECONDS = 2.0
"""A bar for shorter work would only flicker."""
_MOST_RUNS = 100_000
"""More is surely a slip, such as a count of evaluations given as `runs`."""
_SECONDS_BETWEEN_WRITES = 5.0
"""Little work to lose, and long beside the time that a write takes."""
_LEAST_SECONDS = 0.25
"""What a search, and then its polish, get under any time limit. It lets a small model finish a step of each."""
_DEADLINE = ContextVar("deadline", default=math.inf)

T = TypeVar("T")
Entry: TypeAlias = tuple[Any, ...]
"""What a checkpoint holds of one step: arrays, or numbers."""


class Progress:
    """A bar that appears only once the work has proved long.

    `wanted` is True for at once, False for never, and None for after a while on a terminal or in a notebook.
    """

    def __init__(self, wanted: bool | None) -> None:
        self._wanted = wanted
        self._due = time.monotonic() + (0 if wanted else _QUIET_SECONDS)
        self._bar: Bar | None = None

    def show(self, activity: str, share: float | None = None, best: float | None = None) -> None:
        if self._wanted is False or time.monotonic() < self._due:
            return
        self._bar = self._bar or self._open()
        note = "" if best is None else f"best {best:.6g}"
        task = self._bar.tasks[0]
        task.total = None if share is None else 1
        self._bar.update(task.id, description=activity, completed=share or 0, note=note, refresh=True)

    def _open(self) -> "Bar":
        from rich import console, progress

        screen = console.Console(stderr=True)
        bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
            "{task.fields[note]}",
            console=screen,
            transient=not self._wanted,
            disable=not (self._wanted or screen.is_terminal or screen.is_jupyter),
            redirect_stdout=False,
        )
        bar.add_task("", total=None, note="")
        bar.start()
        return bar

    def close(self) -> None:
        if self._bar and not self._bar.disable:
            self._bar.stop()


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Within the block, a run in the extension raises `Halted` as soon as the monotonic clock passes `deadline`.

    The innermost block's deadline holds, whether it is earlier or later.
    """
    outer = _DEADLINE.get()
    try:
        _DEADLINE.set(deadline)
        _core.set_time_left(deadline - time.monotonic())
        yield
    finally:
        _core.set_time_left(outer - time.monotonic())
        _DEADLINE.set(outer)


def check_optimizer(method: object) -> None:
    if not (method is None or hasattr(type(method), "_kind")):
        raise FreerunError(f"method must be an optimiser such as fr.optimizers.JADE(), not {method!r}.")


def check_executor(executor: object) -> None:
    if executor is not None and (isinstance(executor, type) or not callable(getattr(executor, "submit", None))):
        wanted = "a concurrent.futures.Executor, such as ProcessPoolExecutor()"
        raise FreerunError(f"executor must be {wanted}, not {executor!r}.")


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
        check_optimizer(self.method)
        whole_number(self.runs, "runs", 1, _MOST_RUNS)
        if self.seed is not None:
            whole_number(self.seed, "seed", 0, 2**64 - 1)
        if self.max_evaluations is not None:
            # The least population that every optimiser can work with is six.
            whole_number(self.max_evaluations, "max_evaluations", 6 * self.runs, 10**18)
        if self.time_limit is not None and finite_number(self.time_limit, "time_limit") <= 0:
            raise FreerunError(f"time_limit must be a positive number of seconds, not {self.time_limit!r}.")
        check_executor(self.executor)
        if self.executor is not None and self.checkpoint is not None:
            raise FreerunError(
                "checkpoint cannot be combined with executor, whose workers share no file. Leave one out."
            )


class Checkpoint:
    """A search's progress, kept in a file.

    A search is a fixed sequence of steps. The file holds each finished step's result, and the state of the one
    under way. Resuming goes through the same sequence, and takes those in place of doing the work.
    """

    def __init__(self, path: PathLike, fingerprint: str, seed: int, is_seed_chosen: bool) -> None:
        """`fingerprint` stands for everything but the seed that the search depends on."""
        self._path, self._fingerprint, self.seed = os.fspath(path), fingerprint, seed
        self.entries: dict[int, Entry] = {}
        if Path(path).is_file() and Path(path).stat().st_size:
            self._read()
            if is_seed_chosen and self.seed != seed:
                raise self.mismatch()
        # A path that cannot be written should fail now, and not after hours.
        self.write()

    def mismatch(self) -> FreerunError:
        return FreerunError(
            f"{self._path!r} is the checkpoint of another search: the cost, data, bounds, options, seed "
            "or version of freerun differ. Restore them, or choose another path."
        )

    def _read(self) -> None:
        try:
            with open(self._path, "rb") as file, np.load(file, allow_pickle=False) as stored:
                fingerprint, self.seed = str(stored["fingerprint"]), int(stored["seed"])
                for step, length in stored["lengths"]:
                    self.entries[int(step)] = tuple(stored[f"{step}.{part}"][()] for part in range(length))
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            message = f"{self._path!r} exists, but is damaged or is not a freerun checkpoint. Choose another path."
            raise FreerunError(message) from error
        if fingerprint != self._fingerprint:
            raise self.mismatch()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_write

    def write(self) -> None:
        parts = {f"{step}.{part}": value for step, entry in self.entries.items() for part, value in enumerate(entry)}
        lengths = [(step, len(entry)) for step, entry in self.entries.items()]
        content = io.BytesIO()
        np.savez(content, fingerprint=self._fingerprint, seed=np.uint64(self.seed), lengths=lengths, **parts)
        write_atomically(self._path, content.getvalue())
        self._next_write = time.monotonic() + _SECONDS_BETWEEN_WRITES


class Control:
    """Under a time limit, `halt` says to start nothing more, and three moments on the monotonic clock follow.

    At `cutoff` the search abandons the step under way, at `polish_deadline` the polish takes no more steps, and at
    `final_deadline` the check of the integration step is given up.
    """

    def __init__(self, options: Options, identity: Callable[[], Iterable[bytes]] = tuple, elapsed: float = 0) -> None:
        """`identity` tells this problem from any other, for a checkpoint. `elapsed` of the time limit is gone."""
        self.options = options
        self.progress = Progress(options.progress)
        self.seed = secrets.randbelow(2**32) if options.seed is None else int(options.seed)
        self.budget = math.inf if options.max_evaluations is None else int(options.max_evaluations // options.runs)
        """The evaluations that each run may use."""
        self.is_interrupted = False
        self._halted: str | None = None
        self._deadline = time.monotonic() - elapsed + (options.time_limit or math.inf)
        self.cutoff = max(self._deadline, time.monotonic() + _LEAST_SECONDS)
        self._steps = 0
        self.checkpoint = None
        if options.checkpoint is not None:
            digest = hashlib.sha256(repr((_core.__version__, options.method, int(options.runs), self.budget)).encode())
            for part in identity():
                digest.update(part)
            self.checkpoint = Checkpoint(options.checkpoint, digest.hexdigest(), self.seed, options.seed is not None)
            self.seed = self.checkpoint.seed
            # Until `note_progress`, so that a call gains at least one step however long the replay takes.
            self.cutoff = math.inf

    @classmethod
    def plain(cls, seed: int | None, progress: bool | None, time_limit: float | None = None) -> Self:
        """For work that has no optimiser or checkpoint."""
        return cls(Options(None, seed, 1, None, time_limit, None, progress))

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

    @property
    def polish_deadline(self) -> float:
        """The overrun is half the limit, of which the polish may take two thirds."""
        return self.cutoff + max((self.options.time_limit or 0) / 3, _LEAST_SECONDS)

    @property
    def final_deadline(self) -> float:
        return self.polish_deadline + max((self.options.time_limit or 0) / 6, _LEAST_SECONDS)

    @property
    def is_polish_overdue(self) -> bool:
        return time.monotonic() >= self.polish_deadline

    def note_progress(self) -> None:
        """Says that a step has been made that the checkpoint did not have."""
        if self.cutoff == math.inf:
            self.cutoff = max(self._deadline, time.monotonic())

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

    def delivered(self, result: T | None) -> T:
        """The result, unless Ctrl-C cut the search short."""
        if self.is_interrupted or result is None:
            raise Interrupted(result)
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.progress.close()
        if self.checkpoint:
            self.checkpoint.write()
