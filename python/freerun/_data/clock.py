"""When a record's samples were taken."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, finite_number
from .signals import as_floats


@dataclass(frozen=True, eq=False)
class Clock:
    samples: int
    start: float
    dt: float | None
    """The interval, if it is the same throughout."""
    stamps: Array | None
    """The times, if they were given one by one."""
    stride: int = 1
    """How many samples of the original record each interval spans, where no time was stated."""

    @property
    def is_stated(self) -> bool:
        return self.dt is not None or self.stamps is not None

    @cached_property
    def times(self) -> Array:
        """Sample numbers stand in where no time was stated."""
        times = self.start + (self.dt or 1.0) * np.arange(self.samples) if self.stamps is None else self.stamps
        times.flags.writeable = False
        return times

    @cached_property
    def usual_interval(self) -> float | None:
        if self.dt is not None or self.stamps is None:
            return self.dt
        intervals = np.diff(self.stamps)
        intervals = intervals[intervals > 0]
        # Where long gaps fill most of the time, dividing them into median intervals would cost too much.
        return max(float(np.median(intervals)), float(intervals.mean()) / 4) if len(intervals) else None

    def __getitem__(self, rows: slice) -> "Clock":
        kept = range(self.samples)[rows]
        stamps = None if self.stamps is None else self.stamps[rows]
        if self.dt is None and stamps is not None:
            return _classified(stamps, np.dtype(np.float64))
        dt = None if self.dt is None else self.dt * kept.step
        return Clock(len(kept), self.start + (self.dt or 1.0) * kept.start, dt, stamps, self.stride * kept.step)


def from_interval(dt: Any, samples: int) -> Clock:
    if dt is not None and finite_number(dt, "dt") <= 0:
        raise FreerunError(f"dt must be positive, not {dt!r}.")
    return Clock(samples, 0.0, None if dt is None else float(dt), None)


def from_stamps(source: Any) -> Clock:
    """Dates and durations become seconds, dates counting from the first."""
    try:
        given = np.asarray(source)
    except ValueError as error:
        raise FreerunError(f"t must hold one time for each sample: {error}") from None
    if given.size and isinstance(given.flat[0], str):
        raise FreerunError(f"t holds text, such as {str(given.flat[0])!r}. Parse it first, as pandas.to_datetime does.")
    if given.dtype.kind == "O" and given.size and hasattr(given.flat[0], "toordinal"):
        given = np.array([date - given.flat[0] for date in given.flat], dtype="timedelta64[ns]")
    if given.dtype.kind in "Mm" and given.size:
        given = (given - given.flat[0] if given.dtype.kind == "M" else given) / np.timedelta64(1, "s")
    stamps = np.array(as_floats(given, "t"))
    if stamps.ndim == 0 or stamps.size != len(stamps) or not stamps.size:
        raise FreerunError(f"t must hold one time for each sample, but has shape {stamps.shape}. Did you mean dt=?")
    stamps = stamps.ravel()

    if len(bad := np.flatnonzero(~np.isfinite(stamps))):
        raise FreerunError(f"t is {stamps[bad[0]]} at row {bad[0]}. Drop that row, or give it a time.")
    if len(back := np.flatnonzero(np.diff(stamps) < 0)):
        row = back[0] + 1
        raise FreerunError(
            f"t goes back from {stamps[row - 1]} to {stamps[row]} at row {row}. Sort the rows or, if the "
            "time restarts there, make a Data of each part and pass them as a list."
        )
    if len(stamps) > 1 and stamps[-1] == stamps[0]:
        raise FreerunError(f"t is {stamps[0]} at every row. Give times that advance, or dt= instead.")
    return _classified(stamps, given.dtype)


def _classified(stamps: Array, given_as: np.dtype[Any]) -> Clock:
    """Stamps that miss an even grid only by their own rounding are even."""
    dt = float(stamps[-1] - stamps[0]) / max(len(stamps) - 1, 1)
    precision = np.finfo(given_as if given_as.kind == "f" else np.float64).eps
    rounding = min(1e-6 * dt + 2 * float(precision) * np.abs(stamps[[0, -1]]).max(), 0.25 * dt)
    is_even = dt > 0 and np.abs(stamps - stamps[0] - dt * np.arange(len(stamps))).max() <= rounding
    return Clock(len(stamps), float(stamps[0]), dt if is_even else None, stamps)
