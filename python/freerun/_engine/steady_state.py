"""Where a system comes to rest under constant inputs.

It is run in, which finds the equilibrium that attracts where there are several, and Levenberg-Marquardt steps then
solve for that equilibrium exactly. This works on one graph: the caller deals with any system upstream of it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import _core
from .._base.arrays import Array
from .._data.clock import from_interval
from .._data.experiment import Experiment
from .graph import DISCRETE
from .simulator import Simulator
from .stepping import rough_run
from .system import System

RUN_INS = (500, 4000, 16_000, 64_000)
"""In samples. Each is tried in turn, for as long as the system is still moving."""
# A run that stays this near an equilibrium, as a share of each state's size, has been drawn to it.
_NEAR = 1e-3
# What one sample may still move a state by, as a share of its size. A process's large weights cancel to about this.
_AT_REST = 1e-9
# A mode that decays by less than this in a sample is an integrator, but for rounding.
_LEAST_DECAY = 1e-9


class SteadyState(NamedTuple):
    states: dict[str, float]
    kind: Literal["stable", "unstable", "drifting"]
    """A run does not settle at an unstable equilibrium. A drifting system has no equilibrium, but only states that
    do not affect its Jacobian still move, such as a motor's angle."""
    sizes: Array
    """How far from zero each state has been on the way."""


def constant(inputs: Sequence[float], samples: int, dt: float | None) -> Experiment:
    signals = tuple(np.full(samples, float(value)) for value in inputs)
    return Experiment(from_interval(dt, samples), signals, ("zoh",) * len(signals), False)


def steady_state(
    system: System, inputs: Sequence[float], values: Mapping[str, float], run_ins: Sequence[int] = RUN_INS
) -> SteadyState | None:
    """The one that is reached from the states in `values`, or else one nearby. None if there is none."""
    if system.graph.uses_time:
        return None
    if not system.graph.states:
        return SteadyState({}, "stable", np.zeros(0))
    with np.errstate(all="ignore"):
        return _Equilibria(system, inputs, values, by_signal=False).find(run_ins)


def single_steady_state(system: System, inputs: Sequence[float], values: Mapping[str, float]) -> SteadyState | None:
    """The same, but only if it is stable and no other is reached from either end of the states' usual range."""
    # A run's start cannot wait for the longest run-ins, and a slow state is solved for without them.
    found = steady_state(system, inputs, values, RUN_INS[:2])
    if not found or found.kind != "stable":
        return None
    if system.simulator.is_affine:
        return found
    for guess in _far_guesses(system):
        other = steady_state(system, inputs, {**values, **guess}, RUN_INS[:1])
        if other and other.kind == "stable":
            gaps = np.abs(np.subtract([*other.states.values()], [*found.states.values()]))
            if (gaps > _NEAR * np.maximum(found.sizes, other.sizes)).any():
                return None
    return found


def settled_past(system: System, inputs: Sequence[float], values: Mapping[str, float]) -> dict[str, float]:
    """The past outputs that one step leaves as they are, stable or not. Nothing if there are none."""
    if not system.past:
        return {}
    with np.errstate(all="ignore"):
        equilibria = _Equilibria(system, inputs, values, by_signal=True)
        for guess in (equilibria.run_in(equilibria.start, RUN_INS[0])[-1], equilibria.start):
            if (rest := equilibria.solved(guess)) is not None:
                return equilibria.named(rest)
    return {}


def _far_guesses(system: System) -> list[dict[str, float]]:
    """The estimated states two standard deviations to each side of their mean, or else at the ends of their ranges."""
    training, ends = system.training, {}
    prior = training.prior if training else None
    for name in system.graph.states.keys() & system.graph.free.keys():
        allowed = system.graph.free[name]
        low, high = allowed.low, allowed.high
        if training and name in system.past:
            width = 2 * training.spreads[system.past[name].output]
            low, high = system.values[name] - width, system.values[name] + width
        elif prior and name in prior.names and not allowed.is_log:
            place = prior.names.index(name)
            low = max(prior.mean[place] - prior.spreads[place], low)
            high = min(prior.mean[place] + prior.spreads[place], high)
        ends[name] = low, high
    return [{name: pair[side] for name, pair in ends.items()} for side in (0, 1)]


class _Equilibria:
    """The states of a shift register are equal at rest, so each register is one unknown."""

    def __init__(self, system: System, inputs: Sequence[float], values: Mapping[str, float], by_signal: bool) -> None:
        """With `by_signal`, so are all the registers that stand for one signal."""
        graph = system.graph
        self._system, self._inputs, self._values = system, inputs, values
        places = dict([*graph.hidden, *graph.outputs])
        heads: dict[str, str] = {}
        targets: dict[str, int] = {}
        for name, update in zip(graph.states, graph.updates, strict=True):
            kind, source = graph.nodes[update]
            if by_signal and name in system.past:
                update = places[system.past[name].signal]
                heads[name] = next((own for own, place in targets.items() if place == update), name)
            elif graph.is_discrete and kind == "state" and source in heads and name not in graph.limits:
                heads[name] = heads[source]
            else:
                heads[name] = name
            targets.setdefault(heads[name], update)
        self._heads = list(targets)
        self._owners = np.array([self._heads.index(head) for head in heads.values()])
        self._firsts = np.unique(self._owners, return_index=True)[1]

        if (key := ("rest", by_signal)) not in system.compiled:
            # Its outputs are the right-hand sides, for differential equations too.
            static = replace(graph, integrator=DISCRETE, substeps=1, delays={}, outputs=tuple(targets.items()))
            system.compiled[key] = Simulator(static)
        self._static = system.compiled[key]
        self._right_hand_sides = self._static.runner(constant(inputs, 1, None), system.setup)
        self._parameters = np.array([values[name] for name in self._static.parameters])
        self._limits = np.array(system.simulator.limits)[self._firsts].T

        self.start = np.array([values[name] for name in self._heads])
        self._sizes = np.abs(self.start)
        for place, name in enumerate(self._heads):
            if system.training and name in system.past:
                self._sizes[place] = system.training.spreads[system.past[name].output]
        self._interval = system.dt or 1.0
        if not graph.is_discrete and not system.dt:
            # With no sample time to go by, one long enough for the slowest mode to move.
            rates = np.abs(self._eigenvalues(self.start, is_reduced=True))
            rates = rates[rates > 1e-12 * rates.max()]
            self._interval = float(max(0.5 / rates.max(), 0.01 / rates.min())) if len(rates) else 1.0

    @property
    def _scales(self) -> Array:
        return np.where(self._sizes > 0, self._sizes, 1.0)

    def named(self, point: Array) -> dict[str, float]:
        return dict(zip(self._system.graph.states, point[self._owners].tolist(), strict=True))

    def _motion(self, states: Array) -> Array:
        """How far each unknown moves in a sample, for rows of all the states."""
        rows = np.empty((len(states), len(self._static.variables)))
        rows[:, : len(self._parameters)] = self._parameters
        rows[:, len(self._parameters) :] = states
        found = self._right_hand_sides(rows)[:, 0]
        if self._system.graph.is_discrete:
            return found.clip(*self._limits) - states[:, self._firsts]
        return found * self._interval

    def _jacobian(self, point: Array, is_reduced: bool) -> Array:
        """Of the motion, by central differences: by each unknown if `is_reduced`, and otherwise by each state."""
        widths = 1e-6 * self._scales
        steps = np.diag(widths)[:, self._owners] if is_reduced else np.diag(widths[self._owners])
        motion = self._motion(point[self._owners] + np.vstack([steps, -steps]))
        change = motion[: len(steps)] - motion[len(steps) :]
        return np.nan_to_num(change.T / (2 * steps.max(axis=1)), posinf=0, neginf=0)

    def _eigenvalues(self, point: Array, is_reduced: bool = False) -> Any:
        """Of the motion in a sample, or of the whole step for a discrete system."""
        graph, jacobian = self._system.graph, self._jacobian(point, is_reduced)
        if is_reduced or not graph.is_discrete:
            return np.linalg.eigvals(jacobian)
        names, step = list(graph.states), np.zeros((len(self._owners),) * 2)
        step[self._firsts] = jacobian
        for row, update in enumerate(graph.updates):
            step[row, row if row in self._firsts else names.index(graph.nodes[update][1])] += 1
        return np.linalg.eigvals(step)

    def _is_stable(self, point: Array) -> bool:
        eigenvalues = self._eigenvalues(point)
        decay = 1 - np.abs(eigenvalues) if self._system.graph.is_discrete else -eigenvalues.real
        return bool(decay.min() > _LEAST_DECAY)

    def run_in(self, point: Array, samples: int) -> Array:
        """The unknowns at each sample."""
        system = self._system
        setup = system.setup if system.dt else replace(system.setup, step=None)
        experiment = constant(self._inputs, samples + 1, self._interval)
        run = rough_run(system.showing(self._heads), experiment, setup, {**self._values, **self.named(point)})
        found = run.outputs[1:, -len(point) :]
        if run.diverged_at is None and not system.past:
            self._sizes = np.maximum(self._sizes, np.abs(found).max(axis=0))
        return found

    def solved(self, guess: Array) -> Array | None:
        """The nearest equilibrium within the limits, if there is one."""
        scales = self._scales
        if not np.isfinite(guess).all():
            return None

        def motion(shifts: Array) -> Array:
            return self._motion((guess + shifts * scales)[:, self._owners]) / scales

        # Further off than this, the motion is lost in the rounding of the states.
        lower, upper = ((self._limits - guess) / scales).clip(-1e8, 1e8).tolist()
        shift, cost = _core.least_squares(motion, np.zeros((1, len(guess))), (lower, upper), 30, 1e-6)
        rest = guess + shift * scales
        rounding = 1e-14 * np.abs(guess / scales).max()
        return rest if cost**0.5 < _AT_REST + rounding and np.abs(shift).max() < 1e7 else None

    def find(self, run_ins: Sequence[int]) -> SteadyState | None:
        def result(point: Array, kind: Literal["stable", "unstable", "drifting"]) -> SteadyState:
            return SteadyState(self.named(point), kind, self._sizes[self._owners])

        point, guesses = self.start, [self.start]
        if self._system.simulator.is_affine:
            if (rest := self.solved(point)) is None:
                return result(point, "drifting")
            return result(rest, "stable" if self._is_stable(rest) else "unstable")

        for samples in run_ins:
            run = self.run_in(point, samples)
            if not np.isfinite(run).all():
                break
            point, late = run[-1], run[samples // 2 :]
            guesses = [late.mean(axis=0), self.start]
            if (rest := self.solved(point)) is not None:
                distances = (np.abs(late - rest) / self._scales).max(axis=1)
                is_approaching = distances[samples // 4 :].max() < distances[: samples // 4].max()
                if distances.max() <= _NEAR or (is_approaching and self._is_stable(rest)):
                    return result(rest, "stable")
            # A state that is stuck, or pressed against a limit, rests where its equation does not vanish.
            elif (np.ptp(late, axis=0) <= _AT_REST * self._scales).all():
                return result(point, "stable")
        else:
            first, last = self._jacobian(late[0], True), self._jacobian(point, True)
            if rest is None and np.allclose(first, last, rtol=1e-5, atol=1e-8 * np.abs(last).max()):
                return result(point, "drifting")
        for guess in guesses:
            if (rest := self.solved(guess)) is not None:
                return result(rest, "unstable")
        return None
