"""A record with its channels in a model's order, and whether its times suit that model."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError
from . import Data, Ports
from .clock import Clock, from_interval


@dataclass(frozen=True, eq=False)
class Experiment:
    clock: Clock
    inputs: tuple[Array, ...]
    holds: tuple[str | None, ...]
    """As the record states them."""
    periodic: bool
    measured: Array | None = None
    """Of shape (samples, outputs), with NaN where a sample is missing."""
    weights: Array | None = None
    """Of the same shape: what each squared error counts for, if not all the same."""
    before: tuple[float, ...] | None = None
    """The inputs before the first sample, if they are known."""
    first: int = 0
    """The sample at which a run through it begins."""
    starts_at_rest: bool = False
    """Whether a run first settles under the inputs `before`."""
    digest: tuple[str, str] | None = None
    """The checksum and the hash of the record as it was given, for one whose outputs have since been masked."""

    @classmethod
    def of(cls, record: Data, inputs: Ports, outputs: Ports | None) -> Self:
        """Leaves the measurements out unless `outputs` is given."""
        given, measured = record._inputs, record._outputs
        columns = inputs.columns(given)
        return cls(
            record._clock,
            tuple(given.values[:, column] for column in columns) if given else (),
            tuple(record._holds[column] for column in columns),
            record.periodic,
            _picked(measured.values, outputs.columns(measured)) if outputs and measured else None,
            None,
            None if record._before is None else tuple(record._before[column] for column in columns),
        )

    @classmethod
    def of_inputs(cls, *inputs: Array, measured: Array | None = None) -> Self:
        """With no times."""
        return cls(from_interval(None, len(inputs[0])), inputs, (None,) * len(inputs), False, measured)

    def __len__(self) -> int:
        return self.clock.samples

    def __getitem__(self, rows: slice) -> Self:
        kept = range(len(self))[rows]
        measured, weights = (None if own is None else own[rows] for own in (self.measured, self.weights))
        clock, inputs = self.clock[rows], tuple(signal[rows] for signal in self.inputs)
        first = min(max(self.first - kept.start, 0) // kept.step, len(kept) - 1)
        before, is_resting = (None, False) if kept.start else (self.before, self.starts_at_rest)
        return type(self)(clock, inputs, self.holds, False, measured, weights, before, first, is_resting)

    @property
    def has_lead_in(self) -> bool:
        """Whether a run settles before the first sample, and so forgets its initial state."""
        return self.periodic or self.starts_at_rest

    def checksum(self) -> str:
        """Of the length and the first outputs, which tells most records apart in a microsecond."""
        assert self.measured is not None
        return f"{len(self)}-{zlib.crc32(self.measured[:32].tobytes()):08x}"

    def hashed(self) -> str:
        """Of the times, inputs and outputs."""
        assert self.measured is not None
        digest = hashlib.sha256()
        for signal in (self.clock.times, *self.inputs, *self.measured.T):
            # Adding zero turns -0.0 into 0.0, and a NaN has many spellings.
            digest.update(np.where(np.isnan(signal), np.inf, signal + 0.0).astype("<f8", copy=False).data)
        return digest.hexdigest()[:32]

    def content(self) -> Iterator[bytes]:
        """Everything that tells this experiment from another."""
        yield repr((self.holds, self.periodic, self.before)).encode()
        yield self.hashed().encode() + self.shares().tobytes()

    def shares(self) -> Array:
        """What each measurement counts for: its weight, or zero where it is missing."""
        assert self.measured is not None
        return np.where(np.isnan(self.measured), 0.0, 1.0 if self.weights is None else self.weights)


def _picked(values: Array, columns: list[int]) -> Array:
    return values if columns == list(range(values.shape[1])) else values.T[columns].T


def moving_together(experiments: Sequence[Experiment]) -> list[list[int]]:
    """The inputs' places, in groups whose members are scaled and shifted copies of each other."""

    def are_apart(channels: tuple[int, int], stride: int) -> bool:
        a, b = (np.concatenate([each.inputs[channel][::stride] for each in experiments]) for channel in channels)
        if not (np.ptp(a) and np.ptp(b)):
            return stride == 1
        with np.errstate(all="ignore"):
            return not abs(np.corrcoef(a, b)[0, 1]) > 1 - 1e-10

    groups: list[list[int]] = []
    # A few samples tell most inputs apart.
    strides = sum(map(len, experiments)) // 1000 + 1, 1
    for channel in range(len(experiments[0].inputs)):
        for group in groups:
            if not any(are_apart((group[0], channel), stride) for stride in strides):
                group.append(channel)
                break
        else:
            groups.append([channel])
    return groups


# How far a discrete model's intervals may stray: singly, as a logger's do, and on average.
_JITTER, DRIFT = 0.1, 0.01


def timed_for_ode(experiment: Experiment, fitted_dt: float | None) -> Experiment:
    """A record with no times is taken to be sampled as the training data were."""
    if experiment.clock.is_stated:
        return experiment
    if fitted_dt is None:
        raise FreerunError("A differential equation needs the sample times. Give the Data dt= or t=.")
    return replace(experiment, clock=from_interval(fitted_dt * experiment.clock.stride, len(experiment)))


def discrete_interval(experiment: Experiment, expected: float | None) -> float | None:
    """The record's sample time, which must be steady, and `expected` if there is one."""
    clock = experiment.clock
    interval = clock.dt
    if interval is None and clock.stamps is not None and len(experiment) > 1:
        intervals = np.diff(clock.stamps)
        usual = np.median(intervals)
        if len(stray := np.flatnonzero(np.abs(intervals - usual) > _JITTER * usual)):
            raise FreerunError(
                f"A discrete model needs even samples (within {_JITTER:.0%}), but row {stray[0] + 1} comes "
                f"{intervals[stray[0]]:g} after the last, where {usual:g} is usual. Resample the record, or split it."
            )
        interval = float(intervals.mean())
    if interval and expected and abs(interval - expected) > DRIFT * expected:
        raise FreerunError(
            f"This discrete model steps by {expected:g}, but the record's sample time is {interval:g}. Resample it."
        )
    return interval or expected
