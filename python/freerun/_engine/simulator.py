"""A graph compiled, and the one place where records are handed to the extension."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from .. import _core
from .._base.arrays import Array
from .._base.settings import backend
from .._data.experiment import Experiment
from .._tracing import Node
from .analysis import check_stiff_size, implied_limits
from .graph import DISCRETE, MOST_SUBSTEPS, Graph

_LEAVES = frozenset(["param", "state", "input", "time", "lag", "expansion"])


@dataclass(frozen=True)
class Setup:
    """The choices that lie between a model's equations and a record."""

    holds: tuple[str, ...]
    """Each input's hold, for records that state none."""
    step: float | None = None
    """About the longest step to take, where the model does not fix its substeps. None is one a sample."""
    periods: int = 1
    """How many lengths of the record a lead-in lasts."""
    huber: tuple[float, ...] | None = None
    """Each output's threshold, if the loss is Huber's."""
    integrator: str = "automatic"
    """For a model that names none. "automatic" is RK4, or the stiff step for each run that needs it."""
    noise_lags: int | None = None
    """For a likelihood, how many samples the noise may remember."""


class Course(NamedTuple):
    """An experiment and its stepping, as the extension reads them."""

    samples: int
    times: Array | float
    inputs: list[tuple[Array, str, int | float | None, float | None, int]]
    """Each with its hold, its delay (a parameter's number or a time), its value before the record and its lag."""
    targets: list[tuple[Array, Array]]
    periodic: bool
    substeps: int
    usual_interval: float | None
    lead_in: int
    first: int


class Run(NamedTuple):
    outputs: Array
    diverged_at: int | None
    was_stiff: bool = False


class Simulator:
    """Fixed parameters are compiled in as constants, so a kernel's values are the free ones, then the states.

    The equations' inputs are the graph's, then its lags, the time if it is read, and the expansions' values. Their
    outputs are the graph's, and then the expansions' arguments.
    """

    def __init__(self, graph: Graph, feedback: Any = None) -> None:
        """`feedback` is for the graphs that `kalman` derives."""
        self.graph, self.feedback = graph, feedback
        self.parameters = [name for name in graph.params if name in graph.free]
        self.variables = self.parameters + list(graph.states)
        self._kernels: dict[Any, _core.System] = {}

        order: list[Node] = [("param", name) for name in self.parameters]
        order += [("state", name) for name in graph.states]
        order += [("input", name) for name in graph.inputs]
        order += [("lag", lagged) for lagged in graph.lags]
        if graph.uses_time:
            order.append(("time", "t"))
        order += [("expansion", call) for call in graph.calls]
        leaves: dict[Node, Node] = {("param", name): ("number", value) for name, value in graph.params.items()}
        leaves |= {leaf: ("variable", index) for index, leaf in enumerate(order)}
        listing = [leaves[node] if node[0] in _LEAVES else node for node in graph.nodes]
        shape = len(self.parameters), len(graph.states), len(order) - len(self.variables)
        outputs = [place for _, place in graph.outputs] + [place for call in graph.calls for place in call.arguments]

        self.limits = implied_limits(graph)
        self.has_limits = any(math.isfinite(end) for ends in self.limits for end in ends)
        self.equations = _core.Equations(shape, listing, graph.updates, outputs, self.limits)
        check_stiff_size(graph)
        self.switches, self.jumps = self.equations.switches, self.equations.jumps

        self._lags = [(graph.inputs.index(name), lag) for name, lag in graph.lags]
        self._delays: list[int | float | None] = [None] * len(graph.inputs)
        self.estimated_delays = []
        for channel, name in enumerate(graph.inputs):
            if (param := graph.delays.get(name)) in graph.free:
                self._delays[channel] = self.variables.index(param)
                self.estimated_delays.append(channel)
            elif param is not None:
                self._delays[channel] = float(graph.params[param])  # type: ignore[arg-type]

    @cached_property
    def is_affine(self) -> bool:
        """Whether it has the same Jacobian everywhere. Limits count against that."""
        if self.graph.calls:
            return False
        varies: list[bool] = []
        for kind, detail in self.equations.stepped(DISCRETE)[0][0]:
            if kind in ("number", "variable"):
                varies.append(kind == "variable" and detail >= len(self.parameters))
                continue
            own = [varies[argument] for argument in detail]
            is_scaled = (kind == "mul" and not all(own)) or (kind == "div" and not own[1])
            if any(own) and not (kind in ("add", "sub", "neg") or is_scaled or (kind == "select" and not own[0])):
                return False
            varies.append(any(own))
        return True

    def system(self, setup: Setup) -> _core.System:
        key = self.graph.integrator or setup.integrator, setup.huber, backend(), setup.noise_lags
        if (kernel := self._kernels.get(key)) is None:
            tables = [(e.profile, e.lengths.tolist(), e.points, e.weights) for e, _ in self.graph.calls]
            kernel = _core.System(self.equations, key[0], key[1], self.feedback, *key[2:], tables)
            # Each robust fit brings thresholds of its own, which nothing will ask for again.
            self._kernels = {known: own for known, own in self._kernels.items() if known[1] is None} | {key: kernel}
        return kernel

    def substeps(self, experiment: Experiment, setup: Setup) -> int:
        interval = experiment.clock.usual_interval
        needed = interval / setup.step * (1 - 1e-6) if interval and setup.step else 1
        return self.graph.substeps or math.ceil(min(max(needed, 1), MOST_SUBSTEPS))

    def course(self, experiment: Experiment, setup: Setup, targets: Sequence[tuple[Array, Array]] = ()) -> Course:
        clock, graph = experiment.clock, self.graph
        signals, before = experiment.inputs, experiment.before or [None] * len(graph.inputs)
        inputs: list[Any] = []
        for channel, hold in enumerate(experiment.holds):
            hold = hold or ("zoh" if graph.is_discrete else setup.holds[channel])
            inputs.append((signals[channel], hold, self._delays[channel], before[channel], 0))
        for channel, lag in self._lags:
            inputs.append((signals[channel], "zoh", None, before[channel], lag))
        if graph.uses_time:
            inputs.append((clock.times, "zoh" if graph.is_discrete else "clock", None, None, 0))
        return Course(
            clock.samples,
            (clock.dt or 1.0) if clock.dt or clock.stamps is None or graph.is_discrete else clock.stamps,
            inputs,
            list(targets),
            experiment.periodic,
            graph.substeps or self.substeps(experiment, setup),
            None if graph.substeps else clock.usual_interval,
            setup.periods * clock.samples if experiment.has_lead_in else 0,
            experiment.first,
        )

    def run(self, experiment: Experiment, setup: Setup, values: Mapping[str, float]) -> Run:
        """One free run. `values` has every free parameter and initial state."""
        course = self.course(experiment, setup)
        outputs, diverged_at, was_stiff = self.system(setup).simulate(course, [values[name] for name in self.variables])
        outputs = outputs.reshape(course.samples, -1)
        if course.first:
            outputs[: course.first] = outputs[course.first]
        return Run(outputs, diverged_at, was_stiff)

    def runner(self, experiment: Experiment, setup: Setup) -> Callable[[Array], Array]:
        """From rows of values, in the order of `variables`, to outputs of shape (rows, samples, outputs)."""
        course, kernel = self.course(experiment, setup), self.system(setup)
        return lambda rows: kernel.simulate_each(course, rows).reshape(len(rows), course.samples, -1)
