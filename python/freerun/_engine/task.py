"""Records and unknowns, put together as a cost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from .. import _core
from .._base.arrays import Array
from .._base.param import Param
from .._data.experiment import Experiment
from .simulator import Run, Setup, Simulator


class Task:
    """The unknowns are the shared parameters, then each experiment's local ones and initial states in turn.

    A point is a place in the unit box, with a coordinate for each unknown. Its cost is the NMSE: each
    output's mean square error in percent of its entry in `variances`, averaged over the outputs.
    """

    def __init__(
        self,
        simulator: Simulator,
        experiments: Sequence[Experiment],
        variances: Array,
        known: Mapping[str, float] = {},
        threads: int | None = None,
        deadline: float = math.inf,
    ) -> None:
        graph = simulator.graph
        self.simulator, self.experiments, self.variances, self.threads = simulator, experiments, variances, threads
        self.deadline = deadline
        """On the monotonic clock. After it, a polish takes no more steps."""
        self.known = {name: value for name, value in graph.values.items() if not isinstance(value, Param)} | {**known}
        self.params = [name for name in graph.params if name not in self.known and name not in graph.local]
        self.local = [name for name in graph.local if name not in self.known]
        self.unknowns = self.params + self.local * len(experiments)
        self.ranges = [graph.free[name] for name in self.unknowns]
        self._axes = [(r.low, r.high, r.is_log) for r in self.ranges]
        self._latest: dict[tuple[Setup, bool], _core.Problem] = {}

    def on(self, experiments: Sequence[Experiment], known: Mapping[str, float] = {}) -> "Task":
        """The same task for other experiments, and with more values known."""
        return Task(self.simulator, experiments, self.variances, self.known | {**known}, self.threads, self.deadline)

    def shifted(self, change: Array) -> "Task":
        """The same task, with `change` added to `measured`."""
        parts = np.split(self.measured + change, np.cumsum([len(experiment) for experiment in self.experiments])[:-1])
        return self.on([replace(own, measured=part) for own, part in zip(self.experiments, parts, strict=True)])

    def start(self, share: float) -> "Task":
        """The same task on the first part of each experiment."""
        return self if share >= 1 else self.on([e[: max(int(share * len(e)), 1)] for e in self.experiments])

    @cached_property
    def _shares(self) -> list[Array]:
        return [experiment.shares() for experiment in self.experiments]

    @cached_property
    def weights(self) -> Array:
        """What each output's errors are multiplied by, for their squares to sum to the cost."""
        totals = sum((own.sum(axis=0) for own in self._shares), np.zeros(len(self.variances)))
        is_seen = totals > 0
        scales = is_seen.sum() * self.variances * totals
        return np.sqrt(np.divide(100, scales, out=np.zeros_like(totals), where=is_seen))

    @cached_property
    def _targets(self) -> list[list[tuple[Array, Array]]]:
        return [
            list(zip(np.where(share > 0, experiment.measured, 0.0).T, (np.sqrt(share) * self.weights).T, strict=True))  # type: ignore[arg-type]
            for experiment, share in zip(self.experiments, self._shares, strict=True)
        ]

    def _axes_of(self, experiment: int) -> dict[str, int]:
        first_local = len(self.params) + experiment * len(self.local)
        return {name: axis for axis, name in [*enumerate(self.params), *enumerate(self.local, first_local)]}

    def problem(self, setup: Setup, *, of_values: bool = False) -> _core.Problem:
        """With `of_values`, it takes the values themselves, in the order of `graph.free` and the same for all."""
        if (problem := self._latest.get((setup, of_values))) is None:
            parts, columns = [], {name: column for column, name in enumerate(self.simulator.graph.free)}
            for place, (experiment, targets) in enumerate(zip(self.experiments, self._targets, strict=True)):
                sources = self.known | (columns if of_values else self._axes_of(place))
                course = self.simulator.course(experiment, setup, targets)
                parts.append((course, [sources[name] for name in self.simulator.variables]))
            axes = [None] * len(self.simulator.graph.free) if of_values else self._axes

            problem = _core.Problem(self.simulator.system(setup), parts, axes, self.threads)
            # A problem holds its records' rows, so only the few that a ladder of steps comes back to are kept.
            self._latest = dict([*self._latest.items()][-2:]) | {(setup, of_values): problem}
        return problem

    def unknowns_at(self, points: Array) -> Array:
        """The unknowns' values, for each row."""
        return _core.values_at(self._axes, points).reshape(points.shape)

    def jacobian_at(self, point: Array) -> Array:
        """Of each unknown's value, by its coordinate."""
        pairs = zip(self.unknowns_at(point[None])[0], self.ranges, strict=True)
        return np.array([v * math.log(r.high / r.low) if r.is_log else r.high - r.low for v, r in pairs])

    def values(self, point: Array) -> list[dict[str, float]]:
        """Every parameter and initial state, for each experiment."""
        found = self.unknowns_at(point[None])[0].tolist()
        each = map(self._axes_of, range(len(self.experiments)))
        return [self.known | {name: found[axis] for name, axis in axes.items()} for axes in each]

    def point(self, values: Mapping[str, float]) -> Array:
        """The nearest point to `values`. An unknown that they lack takes its guess, or the middle of its range."""
        wanted = [values.get(name, r.guess) for name, r in zip(self.unknowns, self.ranges, strict=True)]
        point = self.point_at(np.array([r.low if v is None else v for v, r in zip(wanted, self.ranges, strict=True)]))
        return np.where([value is None for value in wanted], 0.5, point)

    def point_at(self, values: Array) -> Array:
        """The nearest point to some values of the unknowns."""
        return np.clip(_core.point_at(self._axes, np.clip(values, *self._ends).tolist()), 0, 1)

    @cached_property
    def _ends(self) -> Array:
        return np.array([(r.low, r.high) for r in self.ranges]).reshape(-1, 2).T

    def guesses(self) -> Array:
        """One row if the user has guessed any value, and otherwise none."""
        return self.point({})[None][: any(r.guess is not None for r in self.ranges)]

    def runs(self, point: Array, setup: Setup) -> list[Run]:
        pairs = zip(self.experiments, self.values(point), strict=True)
        return [self.simulator.run(experiment, setup, values) for experiment, values in pairs]

    @cached_property
    def measured(self) -> Array:
        """All the experiments' measurements end to end, and NaN where they count for nothing."""
        return np.concatenate([np.where(e.shares() > 0, e.measured, np.nan) for e in self.experiments])  # type: ignore[arg-type]
