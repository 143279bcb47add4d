"""What the families without equations share: stated lags, records that begin at rest, and runs on lagged signals."""

import numbers
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from .._base.arrays import Array, Mask
from .._base.errors import FreerunError, unknown_name, whole_number
from .._data.experiment import Experiment
from .._engine.builder import Builder
from .._engine.formulas import total
from .._engine.system import System
from .._estimation.estimate import Context, Estimate
from .._estimation.training import Training, filled, is_step_test, padding_for, with_rest
from .base import Model

LONGEST_LAG = 2000

_OneChannel: TypeAlias = int | Sequence[int]
LagsLike: TypeAlias = _OneChannel | Sequence[_OneChannel] | Mapping[str, _OneChannel] | None


class Lag(NamedTuple):
    signal: int
    """Counting the outputs, then the inputs, then each output's one-step error."""
    lag: int

    def name(self, signals: Sequence[str]) -> str:
        return f"{signals[self.signal]}[k-{self.lag}]" if self.lag else f"{signals[self.signal]}[k]"


@dataclass(frozen=True)
class Lags:
    """The lags of one kind of signal, as they were stated."""

    what: str
    stated: Any
    """None, a list for all channels, or a list or dict of such lists."""

    @classmethod
    def of(cls, given: LagsLike, what: str, least: int) -> Self:
        def one(lags: Any) -> list[int]:
            if not _is_list(lags):
                return list(range(least, whole_number(lags, what, 0, LONGEST_LAG) + 1))
            return sorted({whole_number(lag, f"A lag in {what}", least, LONGEST_LAG) for lag in lags})

        if given is None:
            return cls(what, None)
        if isinstance(given, Mapping):
            return cls(what, {str(name): one(lags) for name, lags in given.items()})
        if not isinstance(given, numbers.Number | int) and _is_list(given) and any(map(_is_list, given)):
            return cls(what, [one(lags) for lags in given])
        return cls(what, one(given))

    def each(self, names: Sequence[str]) -> list[list[int]] | None:
        """Each channel's lags, or None if they are to be chosen."""
        stated = self.stated
        if isinstance(stated, dict):
            for name in stated.keys() - set(names):
                raise unknown_name("channel", name, names)
            if missing := [name for name in names if name not in stated]:
                raise FreerunError(f"{self.what} says nothing of {missing}. Give [] for a channel that is not used.")
            return [stated[name] for name in names]
        if stated and isinstance(stated[0], list):
            if len(stated) != len(names):
                raise FreerunError(
                    f"{self.what} has {len(stated)} lists of lags, but the data has {len(names)} such channel(s) "
                    f"{list(names)}. Give a list for each, or one for all."
                )
            return list(stated)
        return None if stated is None else [stated] * len(names)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def lags_of(each: Sequence[Sequence[int]], first: int = 0) -> tuple[Lag, ...]:
    return tuple(Lag(first + channel, lag) for channel, lags in enumerate(each) for lag in lags)


# In standard deviations of the residual.
_CONTRADICTED = 3.0

Reader: TypeAlias = Callable[[int, Lag], Any]
"""Gives a lagged signal as the recursion with that number sees it, since each runs on its own past."""


class Recursion(NamedTuple):
    share: float
    values: list[Any]
    """The next value of each output."""


class BlackBox(Model):
    @abstractmethod
    def _identify(self, training: Training, context: Context) -> Estimate:
        """The family's search. It knows nothing of what came before each record."""

    def _estimate(self, training: Training, context: Context) -> Estimate:
        records, padding, notes = list(training.experiments), padding_for(max(training.lengths)), []
        resting = [place for place, record in enumerate(records) if record.before or is_step_test(record)]
        if any(records[place].before is None for place in resting):
            notes.append(
                "The inputs step once or twice, with the outputs still until then, so the system was taken to have "
                "been at rest before the record. before= says otherwise."
            )
        for place in resting:
            records[place] = with_rest(records[place], padding)
        padded = replace(training, experiments=records) if resting else training
        estimate = self._identify(padded, context)
        notes += padded.input_notes()
        if not resting:
            return replace(estimate, notes=[*notes, *estimate.notes])

        # The outputs at rest were taken from the first measurements, which an input may reach at once.
        is_contradicted = False
        for place in resting:
            if estimate.outputs and (run := estimate.outputs[place]) is not None and not estimate.has_equation_error:
                errors = np.abs(run - np.asarray(records[place].measured))
                usual = np.nanmean(errors[padding + 1 :], axis=0)
                if (errors[padding - 1] > _CONTRADICTED * usual + 1e-6 * np.sqrt(training.variances)).any():
                    records[place] = with_rest(training.experiments[place], padding, run[padding - 1])
                    is_contradicted = True
        if is_contradicted and not context.control.halt:
            estimate = self._identify(replace(training, experiments=records), context)

        starts, outputs = list(estimate.starts), list(estimate.outputs)
        for place in resting:
            if starts and (start := starts[place]):
                starts[place] = replace(start, first=start.first - padding)
            if outputs and (run := outputs[place]) is not None:
                outputs[place] = run[padding:]
        return replace(estimate, starts=starts, outputs=outputs, notes=[*notes, *estimate.notes])


def averaged_output(recursions: Sequence[Recursion], output: int) -> Any:
    if len(recursions) == 1:
        return recursions[0].values[output]
    return total([share * values[output] for share, values in recursions])


class Lagged(BlackBox):
    """A model whose state is its own past outputs."""

    @property
    @abstractmethod
    def longest_lag(self) -> int:
        """How many samples back the model reads."""

    @abstractmethod
    def _run_ahead(self, system: System, outputs: Array, inputs: Array, is_fed: Mask, horizon: int) -> Array:
        """The outputs after the first `longest_lag` rows, each from the marked ones up to `horizon` rows before it."""

    @abstractmethod
    def _recursions(self, build: Builder, read: Reader, param: Callable[[str, float], Any]) -> list[Recursion]:
        """One step of each model that it is the average of. `param` gives a coefficient, from its name and value."""

    def _lagged_system(self, **fields: Any) -> System:
        inputs, outputs, means = self.inputs, self.outputs, self._summary.means
        build = Builder(inputs)

        def register(run: int, output: int) -> str:
            return f"{outputs[output]} (run {run})" if run else outputs[output]

        def read(run: int, lagged: Lag) -> Any:
            signal, lag = lagged
            if signal < len(outputs):
                return build.past(register(run, signal), lag)
            return build.input(inputs[signal - len(outputs)], lag)

        recursions, found = self._recursions(build, read, build.param), {}
        for output, name in enumerate(outputs):
            found[name] = averaged_output(recursions, output)
            for run, (_, values) in enumerate(recursions):
                build.feed_back(register(run, output), values[output], output, means[output], name)
        return build.system(found, settles=True, predictor=self._predictions, **fields)

    def _predictions(self, system: System, experiment: Experiment, horizon: int) -> Array:
        measured, lead = experiment.measured, self.longest_lag
        assert measured is not None
        inputs, outputs = np.array(experiment.inputs).reshape(-1, len(experiment)).T, np.nan_to_num(measured)
        # Only earlier samples may fill a gap, so the lead is filled from itself alone.
        outputs[:lead] = filled(measured[:lead], np.array([self._summary.means]))
        if len(outputs) > lead:
            outputs[lead:] = self._run_ahead(system, outputs, inputs, ~np.isnan(measured), min(horizon, len(outputs)))
        if not (is_finite := np.isfinite(outputs).all(axis=1)).all():
            outputs[np.argmin(is_finite) :] = np.nan
        return outputs
