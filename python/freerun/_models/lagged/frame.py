"""What a model in discrete time takes from its training data, having no equations to name its channels."""

from dataclasses import dataclass

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError
from ..._data import Data, Ports
from ..._data.experiment import Experiment
from ..._data.timing import discrete_interval
from ..._estimation.report import Report
from ..base import Model


@dataclass(frozen=True)
class UsualPast:
    """How some successive values of an output varied in the training run, along their principal axes."""

    axes: tuple[tuple[float, ...], ...]
    spreads: tuple[float, ...]
    noise: float
    """The standard deviation of a measurement."""

    def __post_init__(self) -> None:
        if {len(self.axes), *map(len, self.axes)} != {len(self.spreads)} or not min(self.noise, *self.spreads) > 0:
            raise ValueError("the usual past is out of range")


@dataclass(frozen=True)
class Frame:
    """What a model remembers of its training data."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    dt: float | None
    means: tuple[float, ...]
    """Of the outputs. The search for a settled start begins there."""
    spreads: tuple[float, ...]
    """Their standard deviations."""
    pasts: tuple[UsualPast, ...] = ()
    """For each output, where a run is better started from a whole warm-up than from its last measurements."""
    report: Report | None = None

    def __post_init__(self) -> None:
        names = self.inputs + self.outputs
        if len(set(names)) < len(names) or not len(self.outputs) == len(self.means) == len(self.spreads) > 0:
            raise ValueError("the channels do not match")
        if len(self.pasts) not in (0, len(self.outputs)):
            raise ValueError("the channels do not match")
        if min(self.spreads) < 1e-150 or (self.dt is not None and self.dt <= 0):
            raise ValueError("the fit's settings are out of range")


class Framed(Model):
    _known_frame: Frame | None = None

    @property
    def report(self) -> Report | None:
        """How the fit went, if these values came from one."""
        return self._known_frame.report if self._known_frame else None

    @property
    def _frame(self) -> Frame:
        if self._known_frame is None:
            raise self._unfitted()
        return self._known_frame

    @property
    def _is_ready(self) -> bool:
        return self._known_frame is not None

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
