"""The kinds of static curve, and a curve with its values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from operator import mul
from typing import Any, Self

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, finite_number, whole_number
from ..._base.param import Param, ValueLike
from ..._data.experiment import Experiment
from ..._engine.builder import traced
from ..._engine.graph import DISCRETE, Graph
from ..._engine.simulator import Setup, Simulator
from ..._tracing import Traced, replayed

_NODES_IN_MEAN = 60
"""Gauss-Hermite nodes. Quadrature converges slowly across a kink, such as a saturation's."""
_PLACINGS, _EVEN_PLACINGS = 60, 10
"""Sigmoids have many local minima. A placing costs one small linear fit, far less than a descent."""


class Shape(ABC):
    """A kind of curve. It is evaluated alike on arrays and on traced values."""

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def value(self, values: Sequence[Any], z: Any) -> Any: ...

    def describe(self) -> Any:
        (size,) = vars(self).values()
        return {name: size for name, kind in _BUILT_IN.items() if isinstance(self, kind)}

    def options(self) -> Sequence["Shape"]:
        """Itself or, if its size is left out, each that may be chosen."""
        return [self]

    def folded(self, curve: "Static") -> "Static":
        """The same curve, with its centre, width, level and height taken into its values."""
        return curve

    def guesses(self, z: Array, wanted: Array) -> list[tuple[float, ...]]:
        """Values that bring the curve near `wanted`. This serves the kinds that are linear in them."""
        columns = [self.value(unit, z) + 0 * z for unit in np.eye(len(self.names)).tolist()]
        return [tuple(np.linalg.lstsq(np.array(columns).T, wanted, rcond=1e-9)[0].tolist())]


@dataclass(frozen=True)
class Polynomial(Shape):
    """A polynomial with a constant term. Left out, the degree is chosen, up to 9. It grows fast beyond the data."""

    degree: int | None = None

    def __post_init__(self) -> None:
        if self.degree is not None:
            object.__setattr__(self, "degree", whole_number(self.degree, "degree", 1, 15))

    @property
    def names(self) -> list[str]:
        return [f"c{power}" for power in range((self.degree or 0) + 1)]

    def value(self, values: Sequence[Any], z: Any) -> Any:
        return reduce(lambda total, coefficient: total * z + coefficient, values[::-1])  # Horner's rule.

    def options(self) -> Sequence[Shape]:
        return [self] if self.degree else [Polynomial(degree) for degree in (1, 2, 3, 4, 5, 7, 9)]

    def folded(self, curve: "Static") -> "Static":
        found = curve(np.polynomial.Polynomial([0.0, 1.0])).coef
        return Static(self, tuple(np.pad(found, (0, len(curve.values) - len(found))).tolist()))


@dataclass(frozen=True)
class Sigmoids(Shape):
    """A constant plus `count` terms of the form `height tanh(slope z + shift)`. Left out, up to 8 are chosen.

    It levels off beyond the data, as a saturation does. This is eq. 25 of Worden et al.
    """

    count: int | None = None

    def __post_init__(self) -> None:
        if self.count is not None:
            object.__setattr__(self, "count", whole_number(self.count, "count", 1, 30))

    @property
    def names(self) -> list[str]:
        return ["c0", *(f"{name}{n + 1}" for n in range(self.count or 0) for name in ("height", "slope", "shift"))]

    def value(self, values: Sequence[Any], z: Any) -> Any:
        terms = zip(values[1::3], values[2::3], values[3::3], strict=True)
        return sum((height * np.tanh(slope * z + shift) for height, slope, shift in terms), values[0])

    def options(self) -> Sequence[Shape]:
        return [self] if self.count else [Sigmoids(count) for count in (1, 2, 3, 4, 6, 8)]

    def guesses(self, z: Array, wanted: Array) -> list[tuple[float, ...]]:
        """Eight of many placings, each with its heights by least squares. Every other one is taken, for variety."""
        count = self.count or 0
        random = np.random.default_rng(0)
        stride = len(z) // 300 + 1  # 300 points are enough to draw a curve.
        z, wanted = z[::stride], wanted[::stride]
        found = []
        for placing in range(_PLACINGS):
            # Centres lie within the data. Slopes are within a factor of 3 of 1 / std, and steeper for more terms.
            is_even = placing < _EVEN_PLACINGS
            shares = (np.arange(count) + 0.5) / count if is_even else random.uniform(0.02, 0.98, count)
            slopes = np.exp(random.uniform(-1.2, 1.2, 1 if is_even else count)) * (1 + count / 6) / (z.std() or 1)
            shifts = -slopes * np.quantile(z, shares)
            columns = np.c_[np.ones(len(z)), np.tanh(slopes * z[:, None] + shifts)]
            solved = np.linalg.lstsq(columns, wanted, rcond=1e-3)[0]  # The cutoff bars huge heights that cancel.
            terms = np.c_[solved[1:], slopes + np.zeros(count), shifts].ravel().tolist()
            found.append((float(np.sum((columns @ solved - wanted) ** 2)), (float(solved[0]), *terms)))
        return [values for _, values in sorted(found)[:16:2]]

    def folded(self, curve: "Static") -> "Static":
        heights, slopes, shifts = np.reshape(curve.values[1:], (-1, 3)).T
        terms = np.c_[curve.height * heights, slopes / curve.width, shifts - slopes * curve.centre / curve.width]
        return Static(self, (curve.level + curve.height * curve.values[0], *terms.ravel().tolist()))


@dataclass(frozen=True)
class Spline(Shape):
    """A natural cubic spline, which goes on as a straight line beyond the data. Its values are those at the knots.

    Parameters
    ----------
    knots
        How many there are. Left out, up to 32 are chosen. For a curve that acts on the measured input, it may be a list
        of where they are.
    """

    knots: Any = None

    def __post_init__(self) -> None:
        if np.ndim(self.knots):
            places = tuple(finite_number(knot, "A knot") for knot in self.knots)
            if not 2 <= len(places) <= 64 or np.diff(places).min() <= 0:
                raise FreerunError(f"A spline needs from 2 to 64 knots, in rising order, not {list(places)}.")
            object.__setattr__(self, "knots", places)
        elif self.knots is not None:
            object.__setattr__(self, "knots", whole_number(self.knots, "knots", 2, 64))

    @property
    def names(self) -> list[str]:
        return [f"value{n + 1}" for n in range(len(self.knots) if isinstance(self.knots, tuple) else self.knots or 0)]

    def value(self, values: Sequence[Any], z: Any) -> Any:
        slope, last_slope, *cubes = (sum(map(mul, row, values)) for row in _pieces(self.knots).tolist())
        inside = np.minimum(z, self.knots[-1])
        total = values[0] + slope * (inside - self.knots[0]) + last_slope * (z - inside)
        for knot, cube in zip(self.knots, cubes, strict=False):
            past = np.maximum(inside - knot, 0.0)
            total = total + cube * past * (past * past)
        return total

    def options(self) -> Sequence[Shape]:
        return [self] if self.knots else [Spline(count) for count in (4, 6, 8, 12, 16, 24, 32)]

    def placed(self, z: Array) -> Shape:
        """Midway between even spacing and even shares of the data, so the middle is fine and no end is bare.

        The outer 0.1 % of the data at each end is too sparse to carry a knot.
        """
        by_share = np.quantile(z, np.linspace(0.001, 0.999, self.knots))
        return Spline((by_share + np.linspace(by_share[0], max(by_share[-1], by_share[0] + 1e-6), self.knots)) / 2)

    def folded(self, curve: "Static") -> "Static":
        knots = np.sort(curve.centre + curve.width * np.array(self.knots))
        return Static(Spline(knots), tuple(curve(knots).tolist()))


_BUILT_IN: dict[str, Any] = {"polynomial": Polynomial, "sigmoids": Sigmoids, "spline": Spline}


@lru_cache(maxsize=64)
def _pieces(knots: tuple[float, ...]) -> Array:
    """From the values at the knots to the slope at each end, and the jump in the cubic term at all but the last."""
    count, widths = len(knots), np.diff(knots)
    chords = np.diff(np.eye(count), axis=0) / widths[:, None]
    system = np.diag(2 * (widths[:-1] + widths[1:])) + np.diag(widths[1:-1], 1)[: count - 2, : count - 2]
    curvatures = np.zeros((count, count))
    curvatures[1:-1] = np.linalg.solve(system + np.triu(system, 1).T, 6 * np.diff(chords, axis=0))
    cubes = np.diff(np.diff(curvatures, axis=0) / (6 * widths[:, None]), axis=0, prepend=0)
    return np.vstack([chords[0] - widths[0] * curvatures[1] / 6, chords[-1] + widths[-1] * curvatures[-2] / 6, cubes])


class Curve(Shape):
    """Your own curve, as a NumPy function of the block's input and of parameters.

    Parameters
    ----------
    function
        `(z, p) -> value`. It is called once, here, and compiled.
    params
        As for an `ODE`: a number is fixed, and a `(low, high)` pair or a `Param` is estimated.

    Examples
    --------
    >>> import numpy as np
    >>> import freerun as fr
    >>> saturation = fr.Curve(lambda z, p: np.clip(z, -p.limit, p.limit), {"limit": (0.1, 10)})
    """

    def __init__(self, function: Callable[[Any, Any], Any], params: Mapping[str, ValueLike] | None = None) -> None:
        blank = Graph.checked(params, {}, ["z"], None, DISCRETE, 1)
        self._graph = traced(blank, lambda x, u, p: {}, lambda x, u, p: {"f": function(u.z, p)}, None)

    @property
    def ranges(self) -> dict[str, Param]:
        return self._graph.free

    @property
    def names(self) -> list[str]:
        return list(self.ranges)

    def value(self, values: Sequence[Any], z: Any) -> Any:
        known: dict[str, Any] = self._graph.params | dict(zip(self.names, values, strict=True))
        if not isinstance(z, Traced):
            run = self._simulator.run(Experiment.of_inputs(np.ravel(z)), Setup(("zoh",)), known)
            return run.outputs.reshape(np.shape(z))
        nodes = replayed(self._graph.nodes, z.listing, lambda _, node: z if node[0] == "input" else known[node[1]])
        return nodes[self._graph.outputs[0][1]]

    @cached_property
    def _simulator(self) -> Simulator:
        return Simulator(self._graph)

    def describe(self) -> Any:
        return {"curve": self._graph.describe()}

    def __repr__(self) -> str:
        return f"Curve of {', '.join(['z', *self._graph.params])}"


@dataclass(frozen=True)
class Blurred(Shape):
    """The mean of another curve over Gaussian noise on its input."""

    bare: Shape
    spread: float

    @property
    def names(self) -> list[str]:
        return self.bare.names

    def value(self, values: Sequence[Any], z: Any) -> Any:
        # The far nodes weigh less than rounding, and would only enlarge the graph.
        pairs = ((node, weight) for node, weight in zip(*quadrature(_NODES_IN_MEAN), strict=True) if weight > 1e-12)
        return sum(weight * self.bare.value(values, z + self.spread * node) for node, weight in pairs)


def quadrature(count: int) -> tuple[list[float], list[float]]:
    """Gauss-Hermite nodes and weights, for a mean over a standard Gaussian."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes.tolist(), (weights / weights.sum()).tolist()


def restored_shape(saved: Mapping[str, Any]) -> Shape:
    ((kind, detail),) = saved.items()
    if kind != "curve":
        return _BUILT_IN[kind](detail)
    curve = object.__new__(Curve)
    graph = curve._graph = Graph.restore(detail)
    if graph.states or graph.inputs != ("z",) or len(graph.outputs) != 1 or graph.uses_time:
        raise ValueError("a curve has one input, one output and no memory")
    if not graph.is_discrete or graph.delays:
        raise ValueError("a curve takes no steps")
    _ = curve._simulator  # The extension checks the nodes.
    return curve


@dataclass(frozen=True)
class Static:
    """A curve with its values, which `==` leaves out. It gives `level + height * shape((z - centre) / width)`."""

    shape: Shape
    values: tuple[float, ...] = field(compare=False)
    centre: float = 0.0
    width: float = 1.0
    level: float = 0.0
    height: float = 1.0

    def __call__(self, z: Any) -> Any:
        return self.level + self.height * self.shape.value(self.values, (z - self.centre) * (1 / self.width))

    def with_values(self, values: Sequence[Any]) -> Self:
        return replace(self, values=tuple(values))

    @property
    def is_users(self) -> bool:
        return isinstance(self.shape, Curve)

    @property
    def params(self) -> dict[str, float]:
        return dict(zip(self.shape.names, self.shape.folded(self).values, strict=True))

    def seeing(self, centre: float, width: float) -> Self:
        """The same curve, for an input that is `centre + width` times the one it had."""
        return replace(self, centre=centre + width * self.centre, width=width * self.width)

    def giving(self, level: float, height: float) -> Self:
        """Whose output is `level + height` times the one it had."""
        return replace(self, level=level + height * self.level, height=height * self.height)
