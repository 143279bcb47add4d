"""Linear blocks as normalised lattices (Gray and Markel, 1975).

Each section is a rotation, so every point is stable. The states are uncorrelated and of equal size under white
noise, which keeps the taps well conditioned. A section's reflection coefficient is tanh(bend), so a `bend` is half a
log area ratio, and a pole's distance from the unit circle is searched on a log scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

from ..._base.arrays import Array

HIGHEST_ORDER = 30
"""Beyond it, polynomial coefficients no longer give the roots in double precision."""
MOST_BEND = 16.0
"""1 - tanh(16) is 3e-14, about the least that rounding tells from the edge of stability."""
_REWEIGHTINGS = 6
"""The reduced filter only starts a descent, so Sanathanan-Koerner need not converge."""
DELAYS = np.exp(-1j * np.pi * np.r_[np.geomspace(1e-5, 1e-2, 100, endpoint=False), np.linspace(0.01, 0.999, 500)])
"""Values of 1 / z around the unit circle, close together at low frequencies."""
Order: TypeAlias = tuple[int, int]
"""Poles and zeros."""


@dataclass(frozen=True)
class Filter:
    bends: tuple[float, ...]
    """The arctanh of each reflection coefficient, from the innermost section out."""
    taps: tuple[float, ...]
    """The ladder coefficients: one more than there are zeros."""
    lift: float = 0.0
    """A constant on the input that the states leave out, so that they stay small."""

    @classmethod
    def of(cls, numerator: Sequence[float] | Array, denominator: Sequence[float] | Array) -> Self:
        """From coefficients of rising delay, by the step-down recursion. An unstable one goes to the stable edge."""
        rest = np.array(denominator, float)
        bends = list[float]()
        while len(rest) > 1:
            bends.insert(0, float(np.arctanh(np.clip(rest[-1], -np.tanh(MOST_BEND), np.tanh(MOST_BEND)))))
            rest = (rest - np.tanh(bends[0]) * rest[::-1])[:-1] * np.cosh(bends[0]) ** 2
            rest[0] = 1
        blank = cls(tuple(bends), (0.0,) * len(numerator))
        return replace(blank, taps=tuple(np.linalg.solve(blank._polynomials[0].T, numerator).tolist()))

    @property
    def values(self) -> tuple[float, ...]:
        return self.bends + self.taps

    @property
    def params(self) -> dict[str, float]:
        numerator = {f"b{lag}": value for lag, value in enumerate(self.numerator.tolist())}
        return numerator | {f"a{lag}": value for lag, value in enumerate(self.denominator[1:].tolist(), 1)}

    def with_values(self, values: Sequence[Any]) -> Self:
        return type(self)(tuple(values[: len(self.bends)]), tuple(values[len(self.bends) :]), self.lift)

    @property
    def order(self) -> Order:
        return len(self.bends), len(self.taps) - 1

    @property
    def states(self) -> int:
        return max(self.order)

    def scaled(self, gain: float) -> Self:
        return replace(self, taps=tuple(gain * tap for tap in self.taps))

    def of_order(self, order: int) -> Self:
        """The nearest with that many poles and zeros, by Sanathanan and Koerner's reweighted least squares."""
        if order >= self.states:
            more = (0.0,) * order
            return replace(self, bends=(self.bends + more)[:order], taps=(self.taps + more)[: order + 1])
        wanted = self.response(DELAYS)
        powers = DELAYS[:, None] ** np.arange(order + 1)
        widths = np.sqrt(np.gradient(np.abs(np.angle(DELAYS))))
        denominator = np.eye(order + 1)[0]
        for _ in range(_REWEIGHTINGS):
            rows = np.c_[powers, -wanted[:, None] * powers[:, 1:], wanted] * (widths / (powers @ denominator))[:, None]
            rows = np.r_[rows.real, rows.imag]
            found = np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]
            poles = np.roots(np.r_[1, found[order + 1 :]])
            # Unstable poles are reflected to just inside the unit circle.
            denominator = np.poly(poles / np.maximum(np.abs(poles), 1) ** 2 * (1 - 1e-9)).real
        return replace(self.of(found[: order + 1], denominator), lift=self.lift)

    def step(self, states: Sequence[Any], value: Any) -> tuple[list[Any], Any]:
        """The next states and the output. Any of its own values may be traced too."""
        backward = list(states[len(self.bends) :])
        for (reflection, cosine), state in zip(self._rotations[::-1], states[: len(self.bends)][::-1], strict=True):
            backward.insert(0, reflection * value + cosine * state)
            value = cosine * value - reflection * state
        backward.insert(0, value)
        lifted = self.lift * self.steady_gain if self.lift else 0.0
        return backward[:-1], sum((tap * signal for tap, signal in zip(self.taps, backward, strict=False)), lifted)

    @cached_property
    def _rotations(self) -> list[tuple[Any, Any]]:
        return [(np.tanh(bend), 1 / np.cosh(bend)) for bend in self.bends]

    @cached_property
    def _polynomials(self) -> tuple[Array, Array]:
        """The numerator of each tap's signal by row, and the denominator."""
        rotations = self._rotations + [(0.0, 1.0)] * (self.states - len(self.bends))
        rows = np.eye(self.states + 1)
        denominator = rows[0].copy()
        for place, (reflection, cosine) in enumerate(rotations, 1):
            denominator[: place + 1] += reflection * denominator[place::-1]
            rows[:place] *= cosine
            rows[place, : place + 1] = denominator[place::-1]
        return rows[: len(self.taps), : len(self.taps)], denominator[: len(self.bends) + 1]

    @property
    def numerator(self) -> Array:
        return np.array(self.taps) @ self._polynomials[0]

    @property
    def denominator(self) -> Array:
        return self._polynomials[1].copy()

    def response(self, delays: Any) -> Any:
        """The gain at some values of 1 / z."""
        return np.polyval(self.numerator[::-1], delays) / np.polyval(self.denominator[::-1], delays)

    @property
    def settled(self) -> Array:
        """The states under a constant input of one."""
        # Each section scales the settled signal by cosine / (1 + reflection), which is exp(-bend).
        return np.array([np.exp(-sum(self.bends[place:])) for place in range(self.states)])

    @property
    def steady_gain(self) -> Any:
        return sum(tap * level for tap, level in zip(self.taps, [*self.settled, 1.0], strict=False))
