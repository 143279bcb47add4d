"""The records that a lagged model is fitted to, end to end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np

from ..._base.arrays import Array, Mask
from ..._base.errors import FreerunError, warn
from ..._data import Data, Ports, Records, measured_records
from ..._data.experiment import Experiment, moving_together
from ..._data.timing import discrete_interval
from ..._estimation.report import Report, ranges_of
from ..._estimation.robust import wild_samples
from ..._estimation.score import score_of
from ..._estimation.weights import training_variances, with_weights
from .frame import Frame, UsualPast
from .lags import Lag

_LONGEST_USUAL_PAST = 30
_MOST_STEPS = 2


@dataclass(frozen=True, eq=False)
class Training:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    experiments: Sequence[Experiment]
    dt: float | None

    @classmethod
    def of(cls, data: Records, weights: Any = None) -> Self:
        """The channels are the first record's."""
        records = measured_records(data)
        inputs, outputs = records[0].inputs, records[0].outputs
        for name in set(inputs) & set(outputs):
            raise FreerunError(f"{name!r} is both an input and an output. Rename one.")
        ports = Ports("input", inputs, foreign=outputs), Ports("output", outputs, foreign=inputs)
        experiments = [Experiment.of(record, *ports) for record in records]
        if weights is not None:
            experiments = with_weights(experiments, records, ports[1], [weights] if isinstance(data, Data) else weights)
        return cls.of_experiments(inputs, outputs, experiments)

    @classmethod
    def of_experiments(
        cls, inputs: tuple[str, ...], outputs: tuple[str, ...], experiments: Sequence[Experiment]
    ) -> Self:
        dt = None
        for experiment in experiments:
            dt = discrete_interval(experiment, dt)
        return cls(inputs, outputs, experiments, dt)

    def __len__(self) -> int:
        return sum(self.lengths)

    @cached_property
    def lengths(self) -> list[int]:
        return [len(experiment) for experiment in self.experiments]

    @cached_property
    def variances(self) -> Array:
        variances = training_variances(self.experiments, self.outputs)
        for name in np.array(self.outputs)[np.isnan(variances)]:
            raise FreerunError(f"The output {str(name)!r} is never measured. Leave it out.")
        return variances

    @cached_property
    def measured(self) -> Array:
        """A column for each output, with NaN where a sample is missing or counts for nothing."""
        return np.where(self.shares > 0, np.concatenate([e.measured for e in self.experiments]), np.nan)

    @cached_property
    def shares(self) -> Array:
        return np.concatenate([experiment.shares() for experiment in self.experiments])

    @cached_property
    def signals(self) -> Array:
        """The outputs and then the inputs, with a straight line across each gap."""
        inputs = zip(*(experiment.inputs for experiment in self.experiments), strict=True)
        outputs = np.concatenate([filled(part, self.measured) for part in self.split(self.measured)])
        return np.array([*outputs.T, *map(np.concatenate, inputs)]).T

    def split(self, rows: Array) -> list[Array]:
        return np.split(rows, np.cumsum(self.lengths)[:-1])

    def longer_than(self, lead: int) -> Self:
        """Without the records that are all history to a model whose longest lag is `lead`."""
        if not (kept := [experiment for experiment in self.experiments if len(experiment) > lead]):
            raise FreerunError(
                f"A lag of {lead} needs a longer record than these {max(self.lengths)} samples. Shorten the lags."
            )
        return self if len(kept) == len(self.experiments) else replace(self, experiments=kept)

    def reweighted(self, factors: Array) -> Self:
        parts = zip(self.experiments, self.split(self.shares * factors), strict=True)
        return replace(self, experiments=[replace(experiment, weights=weights) for experiment, weights in parts])

    def after(self, lead: int) -> Mask:
        """Whether each row has `lead` rows of its own record before it."""
        return np.concatenate([np.arange(length) >= lead for length in self.lengths])

    def is_complete(self, lags: Sequence[Lag]) -> Mask:
        """Whether each row's lags are all measured, and within its own record."""
        complete, is_missing = self.after(max((lag.lag for lag in lags), default=0)), self.shares == 0
        for signal, lag in lags if is_missing.any() else ():
            if signal < len(self.outputs):
                complete[lag:] &= ~is_missing[: len(complete) - lag, signal]
        return complete

    @cached_property
    def moves(self) -> list[bool]:
        """Whether each input ever changes."""
        return (np.ptp(self.signals[:, len(self.outputs) :], axis=0) > 0).tolist()

    def report(self, run: Array, counts: Mask, seed: int, loss: str, search: str, notes: Sequence[str]) -> Report:
        """On a model's run through the records, of which `counts` marks the part to score. Warns of wild samples."""
        run = np.where(counts, run, self.signals[:, : len(self.outputs)])
        if loss == "squares" and (wild := wild_samples(self.experiments, run, self.outputs, self.variances)):
            warn(wild)
            notes = [*notes, wild]
        scores = score_of(run, np.where(counts, self.measured, np.nan), self.outputs).per_output
        return Report(
            seed=seed,
            records=len(self.lengths),
            samples=len(self),
            rmse={name: score.rmse for name, score in scores.items()},
            nmse={name: min(score.nmse, 1e300) for name, score in scores.items()},
            criterion="free_run",
            loss=loss,
            status="converged",
            search=search,
            evaluations=0,
            failures=0,
            warnings=[*self._notes(), *notes],
            ranges=ranges_of(self.inputs + self.outputs, [*self.signals.T[len(self.outputs) :], *self.measured.T]),
        )

    def frame(self, report: Report, pasts: tuple[UsualPast, ...] = ()) -> Frame:
        means, spreads = self.signals[:, : len(self.outputs)].mean(axis=0).tolist(), np.sqrt(self.variances).tolist()
        return Frame(self.inputs, self.outputs, self.dt, tuple(means), tuple(spreads), pasts, report)

    def usual_pasts(self, run: Array, lead: int, order: int) -> tuple[UsualPast, ...]:
        """From a model's free run after its `lead` in each record, for as many past outputs as it reads."""
        if not 0 < order <= min(_LONGEST_USUAL_PAST, (max(self.lengths) - lead) // 4):
            return ()
        pasts, rows = [], np.flatnonzero(self.after(lead + order))[:20_000]
        for own, measured in zip(run.T, self.measured.T, strict=True):
            windows = own[rows[:, None] + np.arange(-order, 0)] - np.nanmean(measured)
            _, sizes, axes = np.linalg.svd(windows / len(rows) ** 0.5, full_matrices=False)
            noise = max(float(np.nanstd(own - measured)), 1e-9 * float(np.nanstd(measured)))
            pasts.append(UsualPast(tuple(map(tuple, axes.tolist())), tuple((sizes + 1e-9 * noise).tolist()), noise))
        return tuple(pasts)

    def from_rest(self, samples: int) -> Self:
        """With that many samples of rest before each record that is a step test whose step comes within them."""
        experiments = []
        for record in self.experiments:
            changes = np.abs(np.diff(np.array(record.inputs).reshape(-1, len(record)))).T
            moved = np.flatnonzero(changes.any(axis=1))
            assert record.measured is not None
            if (
                0 < len(moved) <= _MOST_STEPS < len(record) / 10
                and moved[0] < samples
                and np.isfinite(record.measured[: moved[0] + 1]).any(axis=0).all()
            ):
                rest, rows = (
                    np.nanmean(record.measured[: moved[0] + 1], axis=0),
                    np.r_[np.zeros(samples, int), : len(record)],
                )
                measured = np.vstack([np.tile(rest, (samples, 1)), record.measured])
                longer = Experiment.of_inputs(*(signal[rows] for signal in record.inputs), measured=measured)
                # Together they count for as much as the measurements that they were taken from.
                record = replace(
                    longer,
                    weights=np.vstack([np.full((samples, len(rest)), (moved[0] + 1) / samples), record.shares()]),
                )
            experiments.append(record)
        return replace(self, experiments=experiments)

    def _notes(self) -> list[str]:
        """What the inputs keep any model from learning."""
        still = [name for name, moves in zip(self.inputs, self.moves, strict=True) if not moves]
        notes = [f"The input {name!r} never changes, so the data say nothing about its effect." for name in still]
        for group in moving_together(self.experiments):
            for a, b in combinations([self.inputs[channel] for channel in group], 2):
                notes.append(f"The inputs {a!r} and {b!r} move together, so the data cannot separate their effects.")
        return notes

    def two_level_notes(self) -> list[str]:
        return [
            f"The input {name!r} has only two levels, so the data cannot show what happens between or beyond them."
            for name in self.two_level_inputs()
        ]

    def two_level_inputs(self) -> list[str]:
        columns = zip(self.inputs, self.signals.T[len(self.outputs) :], strict=True)
        return [name for name, u in columns if ((u == u.min()) ^ (u == u.max())).all()]


def filled(outputs: Array, others: Array) -> Array:
    """With a straight line across each gap. A column with nothing in it takes the mean of that in `others`."""
    if not np.isnan(outputs).any():
        return outputs
    rows, full = np.arange(len(outputs)), outputs.copy()
    for column, other in zip(full.T, others.T, strict=True):
        seen = ~np.isnan(column)
        column[:] = np.interp(rows, rows[seen], column[seen]) if seen.any() else np.nanmean(other)
    return full
