"""A record's times, and signals moved onto other ones."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._base.arrays import Array, Mask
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


_GAP = 5.0
"""An interval this many times those around it is a gap, and not a change of rate or a few dropped samples."""
_MOST_SAMPLES = 50_000_000
_FILTER_REACH = 16
"""In new samples, each way. With the window and cutoff used, this takes 70 dB off all that would alias."""


def filled(values: Array, times: Array, hold: str | None) -> Array:
    """With each NaN replaced as the hold implies. Before the first value and after the last, that value stands."""
    known = np.flatnonzero(~np.isnan(values))
    if not len(known):
        return values
    if hold == "zoh":
        return values[known[np.maximum(np.searchsorted(known, np.arange(len(values)), "right") - 1, 0)]]
    return np.where(np.isnan(values), np.interp(times, times[known], values[known]), values)


def assumed_hold(values: Array, hold: str | None) -> str:
    """An input that often keeps its value from one sample to the next is taken for a held command."""
    return hold or ("zoh" if 3 * np.count_nonzero(np.diff(values) == 0) >= len(values) else "linear")


def local_intervals(times: Array) -> Array:
    """For each interval, the median of the five before it or of the five after it, whichever is longer."""
    intervals = np.diff(times)
    steps = intervals[intervals > 0]
    if len(steps) < 2:
        return intervals
    padded = np.pad(steps, 5, constant_values=np.sort(steps)[(len(steps) - 1) // 2])
    medians = np.sort(np.lib.stride_tricks.sliding_window_view(padded, 5), axis=1)[:, 2]
    local = np.ones(len(intervals))
    local[intervals > 0] = np.maximum(medians[:-6], medians[6:])
    return local


def gaps_in(times: Array, gap: float | None) -> Mask:
    """Which intervals are gaps."""
    return np.diff(times) > (_GAP * local_intervals(times) if gap is None else gap)


def with_dropped_times(times: Array, longest: float) -> tuple[Array, Mask]:
    """The times with those put back that a logger skipped, and which of them were there before."""
    intervals = np.diff(times)
    steps = np.where(intervals <= longest, np.maximum(np.round(intervals / local_intervals(times)), 1), 1)
    _check_count(steps.sum(), "Give longest=, or split the record at its gaps.")
    places = np.concatenate([[0], np.cumsum(steps)]).astype(np.intp)
    rows = np.arange(places[-1] + 1)
    return np.interp(rows, places, times), np.isin(rows, places)


def span_of_holes(values: Array, times: Array) -> Array:
    """At each NaN, the time between the values on either side of it, or the record's ends."""
    marks = np.where(np.isnan(values), np.nan, times)
    before = np.fmax(np.fmax.accumulate(marks), times[0])
    return np.fmin(np.fmin.accumulate(marks[::-1])[::-1], times[-1]) - before


@dataclass(frozen=True, eq=False)
class Regrid:
    """The passage from a record's times to even ones."""

    times: Array
    """Counted from the first, as `grid` is."""
    grid: Array
    dt: float
    period: float | None
    gaps: Mask
    oversampling: int
    """Above 1, signals pass through a grid this much finer, to be filtered."""

    @classmethod
    def of(cls, clock: Clock, dt: float | None, gap: float | None, periodic: bool) -> "Regrid":
        times = clock.times - clock.times[0] if clock.dt is None else clock.dt * np.arange(clock.samples)
        intervals = np.diff(times)
        finest, usual = (clock.dt, clock.dt) if clock.dt else np.quantile(intervals[intervals > 0], [0.1, 0.5])
        # The last digits of a difference of stamps are only their rounding.
        dt = dt or clock.dt or float(f"{usual:.6g}")
        period = clock.samples * float(usual) if periodic else None
        # The last stamp counts as reached if the grid misses it only by jitter.
        count = period / dt if period else times[-1] / dt + 1 + (1e-6 if clock.dt else 0.1)
        _check_count(count, f"Give a longer dt than {dt:g}, or split the record at its gaps.")
        if period and (abs(count - round(count)) > 1e-6 * count):
            raise FreerunError(
                f"dt={dt:g} does not divide this periodic record's length, {period:g}. "
                f"The nearest that does is {period / max(round(count), 1):.12g}."
            )
        grid = dt * np.arange(round(count) if period else int(count))
        is_coarser = dt > 1.05 * usual or dt > 2 * finest
        # Straight lines between samples add tones of their own, which a finer grid keeps from aliasing.
        ratio = dt / float(finest)
        oversampling = round(ratio) if clock.dt and math.isclose(ratio, round(ratio)) else math.ceil(3 * ratio)
        oversampling = min(oversampling, _MOST_SAMPLES // len(grid), 100_000) if is_coarser else 1
        return cls(np.asarray(times, float), grid, dt, period, gaps_in(np.asarray(times, float), gap), oversampling)

    def input(self, values: Array, hold: str | None) -> Array:
        hold = assumed_hold(values, hold)
        return self._averaged(values) if hold == "zoh" else self._sampled(values, hold)

    def output(self, values: Array) -> Array:
        """NaN in a gap or beside a missing sample, unless a measurement lies within a quarter of a step."""
        is_known = ~np.isnan(values)
        if not is_known.any():
            return np.full(len(self.grid), np.nan)
        before = np.searchsorted(self.times, self.grid, "right") - 1
        is_bridged = np.append(is_known[:-1] & is_known[1:] & ~self.gaps, is_known[-1])[before]
        is_near = np.abs(_nearest(self.times[is_known], self.grid) - self.grid) <= self.dt / 4
        return np.where(is_bridged | is_near, self._sampled(filled(values, self.times, "linear"), "linear"), np.nan)

    def _snapped(self, grid: Array) -> Array:
        """Rounding must not put a time on the wrong side of a jump."""
        nearest = _nearest(self.times, grid)
        return np.where(np.abs(nearest - grid) <= 1e-5 * self.dt / self.oversampling, nearest, grid)

    def _averaged(self, values: Array) -> Array:
        """Over each new step. Sampling would lose a short pulse, and move a change that jitter made late by a step."""
        edges = self._snapped(np.append(self.grid, self.grid[-1] + self.dt))
        pieces = np.union1d(edges, self.times[self.times < edges[-1]])
        levels = values[np.searchsorted(self.times, pieces[:-1], "right") - 1]
        starts = np.searchsorted(pieces, edges[:-1])
        # Summing departures from each step's first level keeps an unchanged level exact.
        departures = levels - np.repeat(levels[starts], np.diff(starts, append=len(levels)))
        return levels[starts] + np.add.reduceat(departures * np.diff(pieces), starts) / np.diff(edges)

    def _sampled(self, values: Array, hold: str) -> Array:
        if self.oversampling == 1:
            return self._interpolated(values, hold, self.grid)
        from scipy.signal import firwin, resample_poly

        factor = self.oversampling
        count = factor * len(self.grid) if self.period else int(self.times[-1] / self.dt * factor + 1e-6) + 1
        fine = self._interpolated(
            values, hold, np.arange(max(count, factor * (len(self.grid) - 1) + 1)) * self.dt / factor
        )
        taps = firwin(2 * _FILTER_REACH * factor + 1, 0.86 / factor, window=("kaiser", 7.0))
        reach = _FILTER_REACH * factor
        # Odd reflection continues a trend, so the ends do not bend.
        padded = np.pad(fine, reach, "wrap") if self.period else np.pad(fine, reach, "reflect", reflect_type="odd")
        coarse = resample_poly(padded - fine[0], 1, factor, window=taps) + fine[0]
        return coarse[_FILTER_REACH:][: len(self.grid)]

    def _interpolated(self, values: Array, hold: str, grid: Array) -> Array:
        times, grid = self.times, self._snapped(grid)
        if self.period:
            times, values = np.append(times, self.period), np.append(values, values[0])
        result = np.interp(grid, times, values)
        if hold == "smooth":
            from scipy.interpolate import make_interp_spline

            # A spline would swing wide across a repeated stamp or a change of rate, so each even stretch has its own.
            steps = np.diff(times)
            breaks = np.flatnonzero((steps[1:] >= 2 * steps[:-1]) | (steps[:-1] >= 2 * steps[1:])) + 1
            for first, last in zip([0, *breaks], [*breaks, len(steps)], strict=True):
                if last - first >= 5:
                    known, wanted = slice(first, last + 1), slice(*np.searchsorted(grid, times[[first, last]]))
                    spline = make_interp_spline(
                        times[known], values[known], 5, bc_type="periodic" if self.period else None
                    )
                    result[wanted] = spline(grid[wanted])
        return result


def _nearest(times: Array, wanted: Array) -> Array:
    return times[np.searchsorted((times[:-1] + times[1:]) / 2, wanted)]


def _check_count(samples: float, advice: str) -> None:
    if samples > _MOST_SAMPLES:
        raise FreerunError(f"That would make {samples:.3g} samples, and the limit is {_MOST_SAMPLES:,}. {advice}")
