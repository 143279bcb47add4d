"""The records that a model is fitted to: end to end, with their weights, and with any rest put before them as data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np

from .._base.arrays import Array, Mask
from .._base.errors import FreerunError
from .._data import Data, Ports, Records, measured_records, signals_of
from .._data.clock import from_interval
from .._data.experiment import Experiment, discrete_interval, moving_together, timed_for_ode
from .._data.signals import as_floats
from .._engine.warmup import interpolated
from .residuals import robust_spread


@dataclass(frozen=True, eq=False)
class Training:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    experiments: Sequence[Experiment]
    dt: float | None
    """The records' sample time, if they have one in common."""
    aliases: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    """What the records call the inputs and the outputs, for a model that has names of its own."""

    @classmethod
    def of(
        cls,
        data: Records,
        weights: Any = None,
        ports: tuple[Ports, Ports] | None = None,
        is_discrete: bool = True,
        dt: float | None = None,
    ) -> Self:
        """Without `ports`, the channels are the first record's. `dt` is that of an earlier fit, if it is to hold."""
        records = measured_records(data)
        if ports:
            given = zip(*map(signals_of, records), strict=True)
            inputs, outputs = (own.remembering(signals) for own, signals in zip(ports, given, strict=True))
        else:
            for name in set(records[0].inputs) & set(records[0].outputs):
                raise FreerunError(f"{name!r} is both an input and an output. Rename one.")
            inputs = Ports("input", records[0].inputs, foreign=records[0].outputs)
            outputs = Ports("output", records[0].outputs, foreign=records[0].inputs)
        experiments = [Experiment.of(record, inputs, outputs) for record in records]
        if weights is not None:
            experiments = _weighted(experiments, records, outputs, [weights] if isinstance(data, Data) else weights)
        if is_discrete:
            for experiment in experiments:
                dt = discrete_interval(experiment, dt)
        else:
            experiments = [timed_for_ode(experiment, dt) for experiment in experiments]
            intervals = {experiment.clock.dt for experiment in experiments}
            dt = intervals.pop() if len(intervals) == 1 else None
        return cls(inputs.names, outputs.names, experiments, dt, (inputs.aliases, outputs.aliases))

    def __len__(self) -> int:
        return sum(self.lengths)

    @cached_property
    def lengths(self) -> list[int]:
        return [len(experiment) for experiment in self.experiments]

    @cached_property
    def known_variances(self) -> Array:
        """Dividing each output's error by its variance takes the units out. NaN is an output never measured."""
        columns = [column[~np.isnan(column)] for column in self.measured.T]
        with np.errstate(over="ignore", invalid="ignore"):
            # Less its first value, a constant has a variance of exactly zero.
            variances = np.array([np.var(column - column[0]) if len(column) else np.nan for column in columns])
        if any(len(column) and not variance < 1e290 for column, variance in zip(columns, variances, strict=True)):
            raise FreerunError("An output is too large to be squared. Rescale it, or look for an outlier.")
        if np.isnan(variances).all():
            raise FreerunError("Every measured output is missing or has no weight, so there is nothing to fit to.")
        for name in np.array(self.outputs)[variances == 0]:
            raise FreerunError(
                f"The output {str(name)!r} never changes, so there is nothing to learn from it. Use a record in which "
                "it moves, or leave it out."
            )
        return variances

    @cached_property
    def variances(self) -> Array:
        """The same, for a model that can learn nothing of an output that is never measured."""
        for name in np.array(self.outputs)[np.isnan(self.known_variances)]:
            raise FreerunError(f"The output {str(name)!r} is never measured. Leave it out.")
        return self.known_variances

    @cached_property
    def measured(self) -> Array:
        """A column for each output, with NaN where a sample is missing or counts for nothing."""
        return np.where(self.shares > 0, np.concatenate([e.measured for e in self.experiments]), np.nan)

    @cached_property
    def shares(self) -> Array:
        return np.concatenate([experiment.shares() for experiment in self.experiments])

    @cached_property
    def input_signals(self) -> list[Array]:
        return [np.concatenate(own) for own in zip(*(e.inputs for e in self.experiments), strict=True)]

    @cached_property
    def signals(self) -> Array:
        """The outputs and then the inputs, with a straight line across each gap."""
        outputs = np.concatenate([filled(part, self.measured) for part in self.split(self.measured)])
        return np.array([*outputs.T, *self.input_signals]).T

    def split(self, rows: Array) -> list[Array]:
        return np.split(rows, np.cumsum(self.lengths)[:-1]) if len(self.lengths) > 1 else [rows]

    def longer_than(self, lead: int) -> Self:
        """Without the records that are all history to a model whose longest lag is `lead`."""
        if not (kept := [experiment for experiment in self.experiments if len(experiment) > lead]):
            raise FreerunError(
                f"A lag of {lead} needs a longer record than these {max(self.lengths)} samples. Shorten the lags."
            )
        return self if len(kept) == len(self.experiments) else replace(self, experiments=kept)

    def for_each_record(self, lead: int, found: Sequence[Any]) -> list[Any]:
        """From a result for each record of `longer_than(lead)` to one for each of these, with None for the rest."""
        rest = iter(found)
        return [next(rest) if length > lead else None for length in self.lengths]

    def reweighted(self, factors: Array) -> Self:
        parts = zip(self.experiments, self.split(self.shares * factors), strict=True)
        return replace(self, experiments=[replace(experiment, weights=weights) for experiment, weights in parts])

    def after(self, lead: int) -> Mask:
        """Whether each row has `lead` rows of its own record before it."""
        return np.concatenate([np.arange(length) >= lead for length in self.lengths])

    def is_complete(self, lags: Sequence[tuple[int, int]]) -> Mask:
        """Whether each row's lags, by signal, are all measured and within its own record."""
        complete, is_missing = self.after(max((lag for _, lag in lags), default=0)), self.shares == 0
        if is_missing.any():
            for signal, lag in lags:
                if signal < len(self.outputs):
                    complete[lag:] &= ~is_missing[: len(complete) - lag, signal]
        return complete

    @cached_property
    def moves(self) -> list[bool]:
        """Whether each input ever changes."""
        return [bool(np.ptp(signal) > 0) for signal in self.input_signals]

    def input_notes(self) -> list[str]:
        """What the inputs keep any black box from learning."""
        still = [name for name, moves in zip(self.inputs, self.moves, strict=True) if not moves]
        notes = [f"The input {name!r} never changes, so the data say nothing about its effect." for name in still]
        for group in moving_together(self.experiments):
            for a, b in combinations([self.inputs[channel] for channel in group], 2):
                notes.append(f"The inputs {a!r} and {b!r} move together, so the data cannot separate their effects.")
        return notes

    def two_level_notes(self) -> list[str]:
        return [
            f"The input {name!r} has only two levels, so the data cannot show what happens between or beyond them."
            for name, u in zip(self.inputs, self.input_signals, strict=True)
            if ((u == u.min()) ^ (u == u.max())).all()
        ]


def filled(outputs: Array, others: Array) -> Array:
    """With a straight line across each gap. A column with nothing in it takes the mean of that in `others`."""
    if not np.isnan(outputs).any():
        return outputs
    full = np.array([interpolated(column) for column in outputs.T]).T
    for column, other in zip(full.T, others.T, strict=True):
        if np.isnan(column).any():
            column[:] = np.nanmean(other)
    return full


def _weighted(experiments: list[Experiment], records: list[Data], outputs: Ports, weights: Any) -> list[Experiment]:
    if not isinstance(weights, list | tuple) or len(weights) != len(records):
        raise FreerunError(f"weights must be a list with an array for each of the {len(records)} records.")
    tables = []
    for record, given in zip(records, weights, strict=True):
        table, rows = as_floats(given, "weights"), len(record)
        if table.shape not in ((rows,), (rows, 1), (rows, len(record.outputs))):
            raise FreerunError(
                f"weights has shape {table.shape}, but needs one value, or one row, for each of {rows} samples."
            )
        table = np.broadcast_to(table.reshape(rows, -1), (rows, len(record.outputs)))
        if len(bad := np.argwhere(~np.isfinite(table) | (table < 0))):
            raise FreerunError(
                f"A weight must be finite and not negative, but row {bad[0, 0]} has {table[tuple(bad[0])]}."
            )
        tables.append(table[:, outputs.columns(signals_of(record)[1])])
    largest = max(float(table.max()) for table in tables) or 1.0
    return [replace(own, weights=table / largest) for own, table in zip(experiments, tables, strict=True)]


# A step test's inputs step up, and perhaps down again.
_MOST_STEPS = 2
# In standard deviations of the noise. Of a few hundred samples at rest, hardly one lies further from their mean.
_AT_REST = 4.0


def padding_for(samples: int) -> int:
    """Enough for the longest dead time and the longest lag that a search tries."""
    return min(samples // 6, 300) + 30


def _before_first_change(experiment: Experiment) -> tuple[int, int]:
    """How many samples pass before an input first changes, and how often one does."""
    inputs = np.array(experiment.inputs).reshape(-1, len(experiment))
    history = np.array(experiment.before)[:, None] if experiment.before else inputs[:, :1]
    changes = np.flatnonzero(np.diff(inputs, prepend=history).any(axis=0))
    return int(changes[0]) if len(changes) else len(experiment), len(changes)


def is_step_test(experiment: Experiment) -> bool:
    """Whether the inputs step only once or twice, early on, and the outputs are seen to lie still until then."""
    assert experiment.measured is not None
    count, steps = _before_first_change(experiment)
    if experiment.periodic or not 0 < steps <= _MOST_STEPS < len(experiment) / 10:
        return False
    early = experiment.measured[:count]
    if count > padding_for(len(experiment)) or np.isnan(early).all(axis=0).any():
        return False
    # A second difference has six times the variance of white noise. A sensor's steps can hide that noise.
    noise = np.fmax(robust_spread(np.diff(experiment.measured, 2, axis=0)) / 6**0.5, 0)
    resolution = 0.01 * (np.nanmax(experiment.measured, axis=0) - np.nanmin(experiment.measured, axis=0))
    return not (np.abs(early - np.nanmean(early, axis=0)) > _AT_REST * noise + resolution).any()


def with_rest(experiment: Experiment, samples: int, outputs: Array | None = None) -> Experiment:
    """After that many samples of rest. Left out, the `outputs` there are those measured until an input changes."""
    assert experiment.measured is not None
    count = max(_before_first_change(experiment)[0], 1)
    if outputs is None:
        seen = [column[~np.isnan(column)] for column in experiment.measured.T]
        known = np.maximum((~np.isnan(experiment.measured[:count])).sum(axis=0), 1)
        outputs = np.array([own[:n].mean() if len(own) else np.nan for own, n in zip(seen, known, strict=True)])
    levels = experiment.before or [signal[0] for signal in experiment.inputs]
    return replace(
        experiment,
        clock=from_interval(experiment.clock.dt, samples + len(experiment)),
        inputs=tuple(np.r_[np.full(samples, u), own] for u, own in zip(levels, experiment.inputs, strict=True)),
        measured=np.vstack([np.tile(outputs, (samples, 1)), experiment.measured]),
        # Together they count for no more than the measurements that they were taken from.
        weights=np.vstack([np.full((samples, len(outputs)), min(count / samples, 1)), experiment.shares()]),
        before=None,
        digest=None,
    )
