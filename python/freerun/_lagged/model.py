"""The calls that every lagged model answers in the same way."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .._arrays import Array, Mask
from .._data import Data, Ports
from .._errors import FreerunError, whole_number
from .._model import FreeRun, Model
from .._training.experiment import Experiment
from .._training.report import Report
from .._training.timing import discrete_interval
from . import start
from .training import filled


@dataclass(frozen=True)
class Frame:
    """What a lagged model remembers of its training data."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    dt: float | None
    means: tuple[float, ...]
    """Of the outputs. The search for a settled start begins there."""
    spreads: tuple[float, ...]
    """Their standard deviations."""
    is_noisy: bool = False
    """Whether feeding the measurements back did worse than the free run, as noise on the outputs makes it."""
    report: Report | None = None

    def __post_init__(self) -> None:
        names = self.inputs + self.outputs
        if len(set(names)) < len(names) or not len(self.outputs) == len(self.means) == len(self.spreads) > 0:
            raise ValueError("the channels do not match")
        if min(*self.spreads, 1 if self.dt is None else self.dt) <= 0:
            raise ValueError("the fit's settings are out of range")


class Lagged(Model):
    """A model whose state is its own past outputs."""

    _known_frame: Frame | None = None

    @property
    def report(self) -> Report | None:
        """How the fit went, if these values came from one."""
        return self._known_frame.report if self._known_frame else None

    @property
    @abstractmethod
    def longest_lag(self) -> int:
        """How many samples back the model reads, which is also its default warm-up."""

    @abstractmethod
    def _run(self, outputs: Array, inputs: Array, is_fed: Mask) -> Array:
        """The outputs after the first `longest_lag` rows, which are history. `is_fed` marks the ones to feed back."""

    @abstractmethod
    def _run_ahead(self, outputs: Array, inputs: Array, is_fed: Mask, horizon: int) -> Array:
        """The same, with each row running free from `horizon` rows before it."""

    @property
    def _frame(self) -> Frame:
        if self._known_frame is None:
            raise self._unfitted()
        return self._known_frame

    def _unfitted(self) -> FreerunError:
        return FreerunError(f"This {type(self).__name__} has not been fitted. Use the model that fit returns.")

    @property
    def _input_ports(self) -> Ports:
        return Ports("input", self._frame.inputs, foreign=self._frame.outputs)

    @property
    def _output_ports(self) -> Ports:
        return Ports("output", self._frame.outputs, foreign=self._frame.inputs)

    @property
    def _dt(self) -> float | None:
        return self._frame.dt

    def _signals(self, record: Data, is_measured: bool) -> tuple[Array, Array | None]:
        """The inputs and the measured outputs, as columns in the model's order."""
        experiment = Experiment.of(record, self._input_ports, self._output_ports if is_measured else None)
        discrete_interval(experiment, self._dt)
        return np.array(experiment.inputs).reshape(-1, len(record)).T, experiment.measured

    def _run_free(self, history: Array, inputs: Array) -> Array:
        """`inputs` begins with the rows of `history`."""
        outputs = np.zeros((len(inputs), history.shape[1]))
        outputs[: len(history)] = history
        return self._run(outputs, inputs, np.zeros(outputs.shape, bool))

    def _free_run(self, record: Data, warmup: int | None, initial: Mapping[str, float] | None) -> FreeRun:
        lead = self.longest_lag
        if warmup is None:
            warmup = 0 if initial is not None or record.y is None else min(lead, len(record))
        warmup = whole_number(warmup, "warmup", 0, len(record))
        inputs, measured = self._signals(record, warmup > 0 and initial is None)
        before = np.arange(-lead, 0) % len(inputs) if record.periodic else np.zeros(lead, int)
        padded = np.concatenate([inputs[before], inputs])
        window = None if measured is None or np.isnan(measured[:warmup]).all() else measured[:warmup]
        if window is not None:
            outputs = start.warmed(self, window, padded)
        else:
            outputs = self._run_free(start.history(self, padded, record.periodic, initial), padded)
        diverged_at = _blank_from_divergence(outputs)
        return FreeRun(outputs, diverged_at, warmup)

    def _predictions(self, record: Data, horizon: int) -> Array:
        inputs, measured = self._signals(record, True)
        assert measured is not None
        lead, outputs = self.longest_lag, np.nan_to_num(measured)
        # Only earlier samples may fill a gap, so the lead is filled from itself alone.
        outputs[:lead] = filled(measured[:lead], np.array([self._frame.means]))
        if len(outputs) > lead:
            outputs[lead:] = self._run_ahead(outputs, inputs, ~np.isnan(measured), min(horizon, len(outputs)))
        _blank_from_divergence(outputs)
        return outputs


def _blank_from_divergence(outputs: Array) -> int | None:
    if (is_finite := np.isfinite(outputs)).all():
        return None
    first = int(np.argmin(is_finite.all(axis=1)))
    outputs[first:] = np.nan
    return first
