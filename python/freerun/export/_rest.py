"""Where a white box comes to rest under constant inputs."""

import itertools
from dataclasses import replace

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, warn
from .._data import Data
from .._engine.solving import solved
from .._engine.step import _moving_until
from .._engine.stepping import rough_run
from .._models.whitebox.model import WhiteBox
from ._graphs import observer

_LENGTHS = [256, 2048, 16384, 65536]


class Rest:
    def __init__(self, model: WhiteBox, inputs: Array) -> None:
        self.model, self.inputs, self.graph, values = model, inputs, model._graph, model._values[0]
        self.parameters = [values[name] for name in model._simulator.variables if name in self.graph.params]
        self.start = np.array([values[name] for name in self.graph.states])
        self.sizes = np.zeros(len(self.start))
        """How far from zero each state has been on the way."""

    def motion(self, states: Array) -> Array:
        found = self.model._simulator._equations.values_at([*self.parameters, *states, *self.inputs])
        return np.array(found[: len(states)]) - states * self.graph.is_discrete

    def _slopes(self, states: Array) -> Array:
        return np.array(self.model._simulator._equations.slopes_at([*self.parameters, *states, *self.inputs]))

    def find(self) -> Array:
        states, dt, ends = self.start, self._interval(), list[Array]()
        if not len(states):
            return states
        for length in _LENGTHS:
            run = self._run(states, length, dt)
            if not np.isfinite(run).all():
                break
            self.sizes, states = np.maximum(self.sizes, np.abs(run).max(axis=0)), run[-1]
            ends = [run[length * eighth // 8 - 1] for eighth in range(4, 9)]
            # A state that has all but stopped may still be on its way, so it has to be beside an equilibrium too.
            rest, is_found = self._solved(states, dt)
            if is_found and (np.abs(run[length // 2 :] - rest) <= 1e-3 * self.sizes).all():
                return rest
            if _moving_until(run, 1e-9) <= length // 2:
                return states
        else:
            # A state that drifts for ever, such as a motor's angle, does no harm if the slopes stay as they are.
            slopes = [self._slopes(end) for end in ends]
            rest, is_found = self._solved(states, dt)
            is_steady = all(np.allclose(a, b, rtol=1e-7, atol=0) for a, b in itertools.pairwise(slopes))
            if is_steady and not is_found:
                return states
        for guess in [*([np.mean(ends, axis=0)] if ends else []), self.start]:
            rest, is_found = self._solved(guess, dt)
            if is_found:
                shown = ", ".join(f"{name} = {value:.6g}" for name, value in zip(self.graph.states, rest, strict=True))
                warn(f"The model does not settle at that level. It is linearised about the equilibrium {shown}.")
                return rest
        raise FreerunError(
            "The model does not settle at that level, and no equilibrium was found. "
            "Give another level=, or the operating point itself as state=."
        )

    def _interval(self) -> float:
        """Long enough for a slow state to move, where there is no sample time to go by."""
        if self.graph.is_discrete or self.model._dt or not len(self.start):
            return self.model._dt or 1.0
        slopes = np.nan_to_num(self._slopes(self.start)[: len(self.start), : len(self.start)], posinf=0, neginf=0)
        rates = np.abs(np.linalg.eigvals(slopes))
        rates = rates[rates > 1e-12 * rates.max()]
        return float(max(0.5 / rates.max(), 0.01 / rates.min())) if len(rates) else 1.0

    def _run(self, states: Array, length: int, dt: float) -> Array:
        model, names = self.model, list(self.graph.states)
        inputs = {name: np.full(length, value) for name, value in zip(model.inputs, self.inputs, strict=True)}
        experiment = model._experiment(Data(inputs, dt=dt, hold="zoh"), False)
        values = model._values[0] | dict(zip(names, states.tolist(), strict=True))
        setup = model._setup if model._dt else replace(model._setup, step=None)
        return rough_run(observer(model, names), experiment, setup, values).outputs[:, -len(names) :]

    def _solved(self, guess: Array, dt: float) -> tuple[Array, bool]:
        """The nearest equilibrium within the limits, and whether there is one."""
        scales = np.where(self.sizes > 0, self.sizes, 1.0)

        def drift(states: Array) -> Array:
            return self.motion(states) * (1.0 if self.graph.is_discrete else dt) / scales

        rest = solved(drift, guess, scales)
        limits = np.array([self.graph.limits.get(name, (-np.inf, np.inf)) for name in self.graph.states])
        is_within = ((limits[:, 0] <= rest) & (rest <= limits[:, 1]) & (np.abs(rest - guess) < 1e3 * scales)).all()
        return rest, bool(is_within and np.abs(drift(rest)).max() < 1e-11)
