"""A specification compiled, and the one place where records are handed to the extension."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import _core
from .._base.arrays import Array
from .._base.settings import backend
from .._data.experiment import Experiment
from .._tracing import Node
from .domains import implied_limits
from .graph import MOST_SUBSTEPS, Graph
from .stiff_size import check_stiff_size


@dataclass(frozen=True)
class Setup:
    """The choices that lie between a model's equations and a record."""

    holds: tuple[str, ...]
    """Each input's hold, for records that state none."""
    step: float | None = None
    """About the longest step to take, where the model does not fix its substeps. None is one a sample."""
    periods: int = 1
    """How many periods a periodic record is run through, to settle, before the one that counts."""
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
    inputs: list[tuple[Array, str, int | float | None]]
    """Each with its hold, and its delay: a parameter's number, a time, or None."""
    targets: list[tuple[Array, Array]]
    periodic: bool
    substeps: int
    usual_interval: float | None
    lead_in: int


class Run(NamedTuple):
    outputs: Array
    diverged_at: int | None
    was_stiff: bool = False


class Simulator:
    """Fixed parameters are compiled in as constants, so a kernel's values are the free ones, then the states."""

    def __init__(self, graph: Graph, feedback: Any = None) -> None:
        """`feedback` is for the models that `kalman` derives."""
        self.graph, self.feedback = graph, feedback
        self.variables = [name for name in graph.params if name in graph.free] + list(graph.states)
        self._uses_time = any(kind == "time" for kind, _ in graph.nodes)
        self._systems: dict[Any, _core.System] = {}

        order = [("param" if name in graph.params else "state", name) for name in self.variables]
        order += [("input", name) for name in graph.inputs] + [("time", "t")] * self._uses_time
        leaves: dict[Node, Node] = {("param", name): ("number", value) for name, value in graph.params.items()}
        leaves |= {leaf: ("variable", index) for index, leaf in enumerate(order)}
        listing = [leaves[node] if isinstance(node[1], str) else node for node in graph.nodes]
        shape = len(self.variables) - len(graph.states), len(graph.states), len(order) - len(self.variables)
        outputs = [place for _, place in graph.outputs]
        limits = implied_limits(graph)
        self.has_limits = any(math.isfinite(end) for ends in limits for end in ends)
        self._equations = _core.Equations(shape, listing, graph.updates, outputs, limits)
        check_stiff_size(graph)
        self.switches, self.jumps = self._equations.switches, self._equations.jumps
        delays = [graph.delays.get(name) for name in graph.inputs]
        self._delays = [
            name and (self.variables.index(name) if name in graph.free else graph.params[name]) for name in delays
        ]
        self.estimated_delays = [channel for channel, name in enumerate(delays) if name in graph.free]

    def system(self, setup: Setup) -> _core.System:
        key = self.graph.integrator or setup.integrator, setup.huber, backend(), setup.noise_lags
        if key not in self._systems:
            # Each robust fit brings thresholds of its own, which nothing will ask for again.
            self._systems = {known: system for known, system in self._systems.items() if known[1] is None}
            self._systems[key] = system = _core.System(self._equations, key[0], key[1], self.feedback, *key[2:])
            return system
        return self._systems[key]

    def substeps(self, experiment: Experiment, setup: Setup) -> int:
        interval = experiment.clock.usual_interval
        needed = interval / setup.step * (1 - 1e-6) if interval and setup.step else 1
        return self.graph.substeps or math.ceil(min(max(needed, 1), MOST_SUBSTEPS))

    def course(self, experiment: Experiment, setup: Setup, targets: Sequence[tuple[Array, Array]] = ()) -> Course:
        clock, is_discrete = experiment.clock, self.graph.is_discrete
        holds = [stated or setup.holds[channel] for channel, stated in enumerate(experiment.holds)]
        inputs: list[Any] = list(zip(experiment.inputs, holds, self._delays, strict=True))
        if self._uses_time:
            inputs.append((clock.times, "zoh" if is_discrete else "clock", None))
        return Course(
            samples=len(experiment),
            times=(clock.dt or 1.0) if clock.dt or clock.stamps is None or is_discrete else clock.stamps,
            inputs=inputs,
            targets=list(targets),
            periodic=experiment.periodic,
            substeps=self.substeps(experiment, setup),
            usual_interval=None if self.graph.substeps else clock.usual_interval,
            lead_in=setup.periods * len(experiment) if experiment.periodic else 0,
        )

    def run(self, experiment: Experiment, setup: Setup, values: Mapping[str, float]) -> Run:
        """One free run. `values` has every free parameter and initial state."""
        course = self.course(experiment, setup)
        outputs, diverged_at, was_stiff = self.system(setup).simulate(course, [values[name] for name in self.variables])
        return Run(outputs.reshape(len(experiment), -1), diverged_at, was_stiff)
