"""`Data`: one experiment."""

import copy
import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, overload

import numpy as np

from .._base.arrays import Array, Mask
from .._base.errors import FreerunError, finite_number, positive_number, unknown_name
from .clock import (
    Clock,
    Regrid,
    assumed_hold,
    filled,
    from_interval,
    from_stamps,
    gaps_in,
    span_of_holes,
    with_dropped_times,
)
from .signals import Signals, as_signals

HOLDS = ("zoh", "linear", "smooth")


class Data:
    """One record of inputs and outputs. It keeps its own read-only copy of each.

    Parameters
    ----------
    u
        The inputs: an array of shape (samples,) or (samples, channels), a dict of name to array, or a data frame. None
        if there are none.
    y
        The measured outputs, in the same forms. NaN marks a missing sample.
    dt
        The time between samples.
    t
        Each sample's time, in place of `dt`. They may be uneven or repeat. Dates become seconds.
    hold
        What the inputs do between samples: "zoh" (held), "linear" or "smooth". Give one for all channels, or a list or
        dict with one for each. Left out, a fit finds it.
    periodic
        Whether the record is whole periods in steady state.
    before
        The inputs before the first sample, with the system at rest there: one number for all, or a dict. Left out, they
        are unknown.

    Examples
    --------
    >>> import freerun as fr
    >>> data = fr.Data({"pump": [0, 1, 1, 0]}, [0.0, 0.0, 0.4, 0.7], dt=0.5)
    >>> data[1:3].t
    array([0.5, 1. ])
    """

    def __init__(
        self,
        u: Any,
        y: Any = None,
        *,
        dt: float | None = None,
        t: Any = None,
        hold: str | Sequence[str | None] | Mapping[str, str | None] | None = None,
        periodic: bool = False,
        before: float | Mapping[str, float] | None = None,
    ) -> None:
        if dt is not None and t is not None:
            raise FreerunError("Give either dt or t, not both.")
        self._inputs = None if u is None else as_signals(u, "u")
        self._outputs = None if y is None else as_signals(y, "y")
        clock = None if t is None else from_stamps(t)

        lengths = {name: len(part) for name, part in (("u", self._inputs), ("y", self._outputs)) if part is not None}
        lengths |= {"t": clock.samples} if clock else {}
        if len(set(lengths.values())) > 1:
            raise FreerunError(f"The signals differ in length: {lengths}. Each needs one row for each sample.")
        if not any(lengths.values()):
            raise FreerunError("The record has no samples. Give u, y or t with at least one row.")
        self._clock = clock or from_interval(dt, max(lengths.values()))

        if self._inputs and (cell := self._inputs.first_where(~np.isfinite(self._inputs.values))):
            raise FreerunError(
                f"The input {cell}, and a simulation needs every input. Fill the gap (np.interp will), or "
                "split the record there and pass the parts as a list."
            )
        if self._outputs and (cell := self._outputs.first_where(np.isinf(self._outputs.values))):
            raise FreerunError(f"The output {cell}. Mark a missing sample with NaN.")
        if periodic and self._clock.dt is None and self._clock.is_stated:
            raise FreerunError("A periodic record needs evenly spaced samples. Resample it, or give dt.")
        self._holds = _as_holds(hold, self.inputs)
        self._periodic = bool(periodic)
        if periodic and before is not None:
            raise FreerunError("A periodic record has its own last samples before it. Leave out before or periodic.")
        self._before = None if before is None else _as_before(before, self.inputs)

    @property
    def u(self) -> Array | None:
        return self._inputs.as_given() if self._inputs else None

    @property
    def y(self) -> Array | None:
        return self._outputs.as_given() if self._outputs else None

    @property
    def t(self) -> Array:
        """Each sample's time, or its number if the record states no time."""
        return self._clock.times

    @property
    def dt(self) -> float | None:
        """The time between samples, or None if it is uneven or was not stated."""
        return self._clock.dt

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._inputs.names if self._inputs else ()

    @property
    def outputs(self) -> tuple[str, ...]:
        return self._outputs.names if self._outputs else ()

    @property
    def hold(self) -> str | tuple[str | None, ...] | None:
        """The hold as stated: one value if the inputs share it, and otherwise one for each."""
        return self._holds if len(set(self._holds)) > 1 else next(iter(self._holds), None)

    @property
    def periodic(self) -> bool:
        return self._periodic

    @property
    def before(self) -> dict[str, float] | None:
        """Each input's value before the first sample, if that was stated. A slice from a later sample has none."""
        return None if self._before is None else dict(zip(self.inputs, self._before, strict=True))

    def resample(self, dt: float | None = None, *, gap: float | None = None) -> "Data":
        """The record at even times, from its first.

        A held input is averaged over each new step. Other signals are interpolated, and filtered first where the
        new step is longer. Outputs are NaN across gaps and missing samples.

        Parameters
        ----------
        dt
            The new time between samples. By default, the median one.
        gap
            The longest interval to interpolate outputs across. By default, five times those around it.

        Examples
        --------
        >>> Data([0, 2, 2, 2], [0, 1, 3, 4], t=[0, 1, 3, 4]).resample().y
        array([0., 1., 2., 3., 4.])
        """
        dt, gap = _span(dt, "dt"), _span(gap, "gap")
        if not self._clock.is_stated or len(self) < 2 or self.t[0] == self.t[-1]:
            raise FreerunError(f"{self!r} spans no time, so it cannot be resampled. Make it with dt= or t=.")
        if self.dt is not None and dt in (None, self.dt):
            return self
        regrid = Regrid.of(self._clock, dt, gap, self._periodic)
        return self._remade(
            [regrid.input(values, hold) for values, hold in zip(_channels(self._inputs), self._holds, strict=True)],
            [regrid.output(values) for values in _channels(self._outputs)],
            Clock(len(regrid.grid), float(self.t[0]), regrid.dt, None),
        )

    def fill_gaps(self, longest: float | None = None) -> "Data":
        """The record with skipped samples put back and missing outputs interpolated along straight lines.

        A fit needs neither, and takes what is filled in for measurements.

        Parameters
        ----------
        longest
            The longest time between two measurements to fill. By default there is no limit.

        Examples
        --------
        >>> Data(None, [0, np.nan, 2, 3, 5], t=[0, 1, 2, 3, 5]).fill_gaps().y
        array([0., 1., 2., 3., 4., 5.])
        """
        longest = _span(longest, "longest") or np.inf
        times, is_old = with_dropped_times(self.t, longest)

        def refilled(values: Array, hold: str, longest: float) -> Array:
            spread = np.full(len(times), np.nan)
            spread[is_old] = values
            return np.where(span_of_holes(spread, times) > longest * (1 + 1e-9), spread, filled(spread, times, hold))

        inputs = zip(_channels(self._inputs), self._holds, strict=True)
        return self._remade(
            [refilled(values, assumed_hold(values, hold), np.inf) for values, hold in inputs],
            [refilled(values, "linear", longest) for values in _channels(self._outputs)],
            self._clock if is_old.all() else from_stamps(times),
        )

    @overload
    def split(self, at: float) -> tuple["Data", "Data"]: ...
    @overload
    def split(self, *, gap: float | None = None) -> list["Data"]: ...
    def split(self, at: float | None = None, *, gap: float | None = None) -> tuple["Data", "Data"] | list["Data"]:
        """Two parts or, without `at`, a list of the stretches between the gaps in time.

        Parameters
        ----------
        at
            The first part's share of the samples, such as 0.7, or their number.
        gap
            The longest interval that is not a gap. By default, five times those around it.

        Examples
        --------
        >>> [len(part) for part in Data(None, range(10)).split(0.7)]
        [7, 3]
        """
        if at is None:
            edges = [0, *np.flatnonzero(gaps_in(self.t, _span(gap, "gap"))) + 1, len(self)]
            return [self[start:stop] for start, stop in itertools.pairwise(edges)]
        if gap is not None:
            raise FreerunError("Give either at or gap, not both.")
        is_count = isinstance(at, numbers.Integral) and not isinstance(at, bool)
        row = int(at) if is_count else round(min(finite_number(at, "at"), 1) * len(self))
        if not 0 < row < len(self):
            raise FreerunError(
                f"Splitting {len(self)} samples at {at!r} leaves a part empty. Give a share between 0 and 1, or a "
                f"whole number of samples below {len(self)}."
            )
        return self[:row], self[row:]

    def _remade(self, inputs: list[Array], outputs: list[Array], clock: Clock) -> "Data":
        other = copy.copy(self)
        other._inputs = self._inputs.with_channels(inputs) if self._inputs else None
        other._outputs = self._outputs.with_channels(outputs) if self._outputs else None
        other._clock = clock
        return other

    def __len__(self) -> int:
        return self._clock.samples

    def __getitem__(self, rows: slice) -> "Data":
        try:
            kept = range(len(self))[rows]
        except (TypeError, ValueError, IndexError):
            kept = range(0)
        if not isinstance(kept, range) or not kept or kept.step < 0:
            raise FreerunError(f"{rows!r} is not a forward slice of these {len(self)} samples, such as data[:100].")
        part = copy.copy(self)
        part._inputs, part._outputs = (_sliced(signals, rows) for signals in (self._inputs, self._outputs))
        part._clock = self._clock[rows]
        part._periodic = self._periodic and len(kept) * kept.step == len(self)
        part._before = self._before if kept.start == 0 else None
        return part

    def __repr__(self) -> str:
        timing = f"dt={self.dt:g}" if self.dt else "uneven times" if self._clock.is_stated else "no times"
        extras = (f", hold={self.hold!r}" if self.hold else "") + (", periodic" if self.periodic else "")
        if self.before is not None:
            extras += f", before={self.before}"
        channels = f"inputs {list(self.inputs)}, outputs {list(self.outputs)}"
        return f"<Data: {len(self)} samples, {timing}, {channels}{extras}>"


Records: TypeAlias = Data | Sequence[Data]


def as_records(data: Records) -> list[Data]:
    records = list(data) if isinstance(data, list | tuple) else [data]
    if not records or not all(isinstance(record, Data) for record in records):
        raise FreerunError(
            f"Expected a Data or a list of them, not this {type(data).__name__}. Wrap arrays as fr.Data(u, y, dt=...)."
        )
    return records  # type: ignore[return-value]


def measured_records(data: Records) -> list[Data]:
    records = as_records(data)
    if any(record.y is None for record in records):
        raise FreerunError("Every record needs measured outputs to be fitted to. Give the Data a y.")
    return records


def clock_of(record: Data) -> Clock:
    return record._clock


def signals_of(record: Data) -> tuple[Signals | None, Signals | None]:
    """The inputs and the outputs."""
    return record._inputs, record._outputs


def without_outputs(record: Data, is_dropped: Mask | range) -> Data:
    """With the marked rows, or cells, of its outputs missing."""
    assert record._outputs
    values = record._outputs.values.copy()
    values[is_dropped] = np.nan
    return record._remade(_channels(record._inputs), list(values.T), record._clock)


def _sliced(signals: Signals | None, rows: slice) -> Signals | None:
    return signals[rows] if signals else None


def _channels(signals: Signals | None) -> list[Array]:
    return list(signals.values.T) if signals else []


def _span(value: object, what: str) -> float | None:
    return None if value is None else positive_number(value, what)


def _as_before(before: Any, inputs: tuple[str, ...]) -> tuple[float, ...]:
    if not inputs:
        raise FreerunError("before gives the inputs before the first sample, and this record has none. Leave it out.")
    if isinstance(before, list | tuple) and len(before) == len(inputs):
        before = dict(zip(inputs, before, strict=True))
    by_name = before if isinstance(before, Mapping) else dict.fromkeys(inputs, before)
    for name in by_name.keys() - set(inputs):
        raise unknown_name("input", name, inputs)
    if missing := [name for name in inputs if name not in by_name]:
        raise FreerunError(f"before says nothing of {missing}. Give a value for each input, or one number for all.")
    return tuple(finite_number(by_name[name], f"before, for the input {name!r},") for name in inputs)


def _as_holds(hold: Any, inputs: tuple[str, ...]) -> tuple[str | None, ...]:
    if isinstance(hold, Mapping):
        for name in hold.keys() - set(inputs):
            raise unknown_name("input", name, inputs)
        hold = [hold.get(name) for name in inputs]
    is_each = isinstance(hold, list | tuple | np.ndarray)
    for kind in hold if is_each else [hold]:
        if kind is not None and kind not in HOLDS:
            raise unknown_name("hold", kind, HOLDS)
    if is_each and len(hold) != len(inputs):
        raise FreerunError(f"hold has {len(hold)} entries for {len(inputs)} inputs. Give one each, or one for all.")
    return tuple(hold) if is_each else (hold,) * len(inputs)
