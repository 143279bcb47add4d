"""`System`: the one form that every model family lowers to, and that every tool takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, finite_number, unknown_name
from .._data import Data, Ports
from .._data.experiment import Experiment, discrete_interval, timed_for_ode
from .graph import Graph
from .simulator import Setup, Simulator

if TYPE_CHECKING:
    from .formulas import Formulas


@dataclass(frozen=True)
class Prior:
    """Where a record's unknown values lie: at `mean + (z * spreads) @ axes`, for a standard normal z.

    A value whose range has a logarithmic scale is described by the logarithm of its size.
    """

    names: tuple[str, ...]
    mean: tuple[float, ...]
    spreads: tuple[float, ...]
    axes: tuple[tuple[float, ...], ...] = ()
    """The principal axes, by row. With none, the values are independent."""

    def __post_init__(self) -> None:
        sizes = {len(self.names), len(self.mean), len(self.spreads), *map(len, self.axes)}
        if len(sizes) > 1 or len(self.axes) not in (0, *sizes) or min(self.spreads, default=1) <= 0:
            raise ValueError("the prior of the start is out of range")


@dataclass(frozen=True)
class TrainingStart:
    """How the fit began one of its records."""

    values: dict[str, float]
    first: int = 0
    """The sample at which the values hold. It is negative if the record was taken to follow a rest."""
    has_lead_in: bool = False
    hashes: tuple[str, ...] = ()
    """The record's checksum and its hash."""


@dataclass(frozen=True)
class TrainingSummary:
    """What a model remembers of its training data."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    dt: float | None
    """The records' sample time, if they had one in common."""
    means: tuple[float, ...]
    spreads: tuple[float, ...]
    """Each output's mean and standard deviation."""
    input_aliases: tuple[str, ...] = ()
    output_aliases: tuple[str, ...] = ()
    """What the records called the channels, for a model that has names of its own."""
    ranges: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """The least and the greatest value of each channel."""
    errors: tuple[float, ...] = ()
    """Each output's root mean square residual."""
    autocorrelation_time: float = 1.0
    """Of the residuals, in samples."""
    starts: tuple[TrainingStart, ...] = ()
    prior: Prior | None = None

    def __post_init__(self) -> None:
        outputs = {len(own) for own in (self.outputs, self.means, self.spreads, self.output_aliases, self.errors)}
        if outputs - {0} != {len(self.outputs)} or len(self.input_aliases) not in (0, len(self.inputs)):
            raise ValueError("the channels do not match")
        if not self.means or min(self.spreads) < 1e-150 or min(self.errors, default=0) < 0:
            raise ValueError("the training summary is out of range")
        if (self.dt is not None and self.dt <= 0) or self.autocorrelation_time < 1:
            raise ValueError("the fit's settings are out of range")
        if any(len(ends) != 2 or ends[0] > ends[1] for ends in self.ranges.values()):
            raise ValueError("a training range is not a low and a high value")
        if any(len(start.hashes) not in (0, 2) or not -(10**4) < start.first < 10**9 for start in self.starts):
            raise ValueError("a training record's start is out of range")


class Past(NamedTuple):
    """Says of a state that it is an output some samples ago, so that a measurement shows it directly."""

    output: int
    lag: int
    signal: str
    """The output or hidden signal that it is at rest with. For an average of models, that is the average."""
    baseline: str | None = None
    """An input that is taken off the output first."""


class CovarianceFactor(NamedTuple):
    """Of some of a system's values, as a factor F with a row for each name: the covariance is F F'."""

    names: Sequence[str]
    factor: Array


class Curve(NamedTuple):
    """A static function within a model, with the least and the greatest argument that it had in training."""

    function: Callable[[Array], Array]
    span: tuple[float, float]


@dataclass(frozen=True, eq=False)
class System:
    """A graph with its values. Only those two are needed, and the base of the models adds the training summary."""

    graph: Graph
    values: Mapping[str, float]
    """Each parameter and initial state that has a value. They are the start of a run with `warmup=0`."""
    setup: Setup = field(default_factory=lambda: Setup(("zoh",)))
    training: TrainingSummary | None = None
    interval: float | None = None
    """A sample time to use in place of the training records'."""

    past: Mapping[str, Past] = field(default_factory=dict)
    """The states that are past outputs."""
    settles: bool = False
    """Whether a run with `warmup=0` starts settled at its first input, and not from `values`."""
    first: int = 0
    first_outputs: tuple[float, ...] = ()
    """The sample at which `values` hold, and the outputs until then."""
    upstream: "System | None" = None
    """A system that runs first. The graph's inputs are that one's inputs, its outputs, and then its `features`."""
    features: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    """Hidden signals that turn to one when a part diverges, after which the run goes on without that part."""

    covariance: Callable[[], CovarianceFactor] | None = None
    output_limits: Array | None = None
    """A row each for the least and the greatest that a measurement can be."""
    predictor: Callable[["System", Experiment, int], Array] | None = None
    """Predictions at a horizon, in place of the extended Kalman filter's."""
    spread: Callable[..., Array] | None = None
    """In place of `bands.spread_of`, whose arguments it takes."""

    is_physical: bool = False
    """Whether the states and parameters are the user's own, by name."""
    size: int | None = None
    """How many values were fitted, if that is not the number of free parameters."""
    formulas: Callable[[bool], "Formulas"] | None = None
    """Its equations as a person would write them, if that is not as the graph has them. It takes `numeric`."""
    curves: Mapping[str, Curve] = field(default_factory=dict)
    filters: Mapping[str, Callable[[Array], Any]] = field(default_factory=dict)
    """The frequency response of each linear part."""
    notes: tuple[str, ...] = ()
    """What a reader of its exported code should know."""
    compiled: dict[Any, Simulator] = field(default_factory=dict, repr=False)
    """A cache, which copies with other values share."""

    @cached_property
    def simulator(self) -> Simulator:
        return self.showing(())

    def showing(self, signals: Sequence[str]) -> Simulator:
        """With some states or hidden signals as further outputs."""
        if (key := tuple(signals)) not in self.compiled:
            self.compiled[key] = Simulator(self.graph.showing(signals) if signals else self.graph)
        return self.compiled[key]

    @cached_property
    def inputs(self) -> Ports:
        return self.upstream.inputs if self.upstream else ports_of(self.graph, self.training)[0]

    @cached_property
    def outputs(self) -> Ports:
        return self.upstream.outputs if self.upstream else ports_of(self.graph, self.training)[1]

    @property
    def dt(self) -> float | None:
        own = self.interval or (self.training.dt if self.training else None)
        return own or (self.upstream.dt if self.upstream else None)

    @property
    def ranges(self) -> Mapping[str, tuple[float, ...]]:
        return self.training.ranges if self.training else {}

    @property
    def parameter_count(self) -> int:
        return len(self.simulator.parameters) if self.size is None else self.size

    @property
    def is_affine(self) -> bool:
        return self.simulator.is_affine and (not self.upstream or self.upstream.is_affine)

    @cached_property
    def needs_even_samples(self) -> bool:
        if self.upstream and not (self.graph.states or self.graph.lags):
            return self.upstream.needs_even_samples
        return self.graph.is_discrete

    def prior_name(self, name: str) -> str:
        """States that stand for the same past output are one unknown."""
        past = self.past.get(name)
        return past_name(self.graph.output_names[past.output], past.lag) if past else name

    @cached_property
    def feeds_back(self) -> bool:
        """Whether measured outputs are taken for its past, exactly.

        They are the most probable past where the noise enters the equation and not the sensor. A fit then leaves no
        prior, and a model that was never fitted has none either.
        """
        prior = self.training.prior if self.training else None
        return bool(self.past) and not (prior and set(map(self.prior_name, self.past)) <= set(prior.names))

    @cached_property
    def longest_lag(self) -> int:
        """How many samples back its inputs and past outputs reach."""
        return max([0, *(lag for _, lag in self.graph.lags), *(past.lag for past in self.past.values())])

    @cached_property
    def reads_outputs(self) -> bool:
        """Whether measured outputs can bear on a run's start."""
        return bool(self.graph.local or self.graph.lags or self.graph.delays or self.upstream)

    def experiment(self, record: Data, is_measured: bool = True) -> Experiment:
        """A record with its channels in order, once its times have been found to suit."""
        experiment = Experiment.of(record, self.inputs, self.outputs if is_measured else None)
        if self.needs_even_samples:
            discrete_interval(experiment, self.dt)
        if not (self.upstream or self).graph.is_discrete:
            return timed_for_ode(experiment, self.dt)
        return experiment

    def require(self, values: Mapping[str, float] | set[str]) -> None:
        if missing := [name for name in self.graph.free if name not in values]:
            raise FreerunError(f"The model has no value yet for {missing}. Call fit, or set them with with_params.")

    def operating_point(self, level: float | Mapping[str, float] | None) -> dict[str, float]:
        """The inputs as given, for all or by name. Any other lies in the middle of its training range, or at zero."""
        names = self.inputs.names
        point = {name: _middle(*self.ranges.get(name, (0.0, 0.0))) for name in names}
        if level is not None:
            given = level if isinstance(level, Mapping) else dict.fromkeys(names, level)
            for name in given.keys() - point.keys():
                raise unknown_name("input", name, names)
            point |= {name: finite_number(value, "level") for name, value in given.items()}
        return point


def past_name(signal: str, lag: int) -> str:
    """A state's name. A coefficient may be called "y[k-1]"."""
    return f"past {signal}[k-{lag}]"


def ports_of(graph: Graph, training: TrainingSummary | None) -> tuple[Ports, Ports]:
    inputs, outputs = graph.inputs, graph.output_names
    # An output that is computed may well be measured under a state's name.
    states = tuple(graph.states) if set(outputs) <= graph.states.keys() else ()
    return (
        Ports("input", inputs, training.input_aliases if training else (), outputs),
        Ports("output", outputs, training.output_aliases if training else (), inputs + states),
    )


def _middle(low: float, high: float) -> float:
    """Rounded to a hundredth of the range or less, so that it reads well."""
    if not high > low:
        return low
    return round(low / 2 + high / 2, 2 - int(np.floor(np.log10(high / 2 - low / 2) + np.log10(2)))) + 0.0
