"""Blocks one after another: the difference equation that they make, and how their gains are shared.

Searches work between signals of unit size. In the user's units, gain can be moved from any block to the next (eq. 26 of
Worden et al.), so it is fixed by convention: each filter beside a built-in curve gets a steady gain of one or, if it
hardly passes a constant, a peak gain of one. A user's curve is left as it was written.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from operator import mul
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from ..._base.arrays import Array
from ..._base.param import Param, ValueLike
from ..._engine.builder import Equations, traced
from ..._engine.graph import DISCRETE, Graph
from ..._estimation.training import Training
from .curves import Blurred, Curve, Static
from .filters import DELAYS, Filter

Block: TypeAlias = Filter | Static
Signals: TypeAlias = dict[str, Any]

WIDE = Param(-200.0, 200.0)
"""The range of every value and state in a search, whose signals are of about unit size. One range for all keeps the
Levenberg-Marquardt damping equal between them."""
_LEAST_STEADY_SHARE = 0.1
"""Of the peak gain. A smaller steady gain is poorly estimated, and would make a poor unit."""


@dataclass(frozen=True, eq=False)
class Chain:
    blocks: tuple[Block, ...]
    delay: int = 0
    """Of the input, in samples. Whoever runs the chain shifts the record by it."""
    offset: float = 0.0
    """Added to the output."""

    @cached_property
    def form(self) -> tuple[Any, ...]:
        """Equal for chains that differ only in their values."""
        return self.delay, *((block.order, block.lift) if isinstance(block, Filter) else block for block in self.blocks)

    @property
    def has_offset(self) -> bool:
        """A curve at the end has its own level."""
        return isinstance(self.blocks[-1], Filter)

    @property
    def values(self) -> list[float]:
        values = [value for block in self.blocks for value in block.values]
        return [*values, self.offset] if self.has_offset else values

    def with_values(self, values: Sequence[Any]) -> Self:
        """The offset stays, if they end before it."""
        rest = iter(values)
        blocks = tuple(block.with_values(list(islice(rest, len(block.values)))) for block in self.blocks)
        return type(self)(blocks, self.delay, next(rest, self.offset))

    def replacing(self, place: int, block: Block) -> Self:
        return replace(self, blocks=(*self.blocks[:place], block, *self.blocks[place + 1 :]))

    def blurred(self, noise: float) -> Self:
        """With the mean of its one curve over Gaussian noise of that size on the curve's input."""
        ((place, curve),) = self.curves.items()
        return self.replacing(place, replace(curve, shape=Blurred(curve.shape, abs(noise / curve.width))))

    @property
    def labels(self) -> list[str]:
        """Such as "linear1", "curve" and "linear2"."""
        kinds = ["linear" if isinstance(block, Filter) else "curve" for block in self.blocks]
        numbered = [f"{kind}{kinds[: place + 1].count(kind)}" for place, kind in enumerate(kinds)]
        return [name if kinds.count(kind) > 1 else kind for kind, name in zip(kinds, numbered, strict=True)]

    @property
    def params(self) -> dict[str, float]:
        """The values as a user reads them."""
        named = dict[str, float]()
        for label, block in zip(self.labels, self.blocks, strict=True):
            named |= {f"{label}.{name}": value for name, value in block.params.items()}
        return named | ({"offset": self.offset} if self.has_offset else {})

    @property
    def filters(self) -> dict[int, Filter]:
        return {place: block for place, block in enumerate(self.blocks) if isinstance(block, Filter)}

    @property
    def curves(self) -> dict[int, Static]:
        return {place: block for place, block in enumerate(self.blocks) if isinstance(block, Static)}

    @cached_property
    def states(self) -> list[str]:
        filters = enumerate(self.filters.values(), 1)
        return [f"linear{number}.x{state + 1}" for number, block in filters for state in range(block.states)]

    def by_block(self, states: Sequence[Any]) -> Iterator[tuple[Block, list[Any]]]:
        rest = iter(states)
        return ((block, list(islice(rest, block.states if isinstance(block, Filter) else 0))) for block in self.blocks)

    def ranges(self) -> list[Param]:
        """Where each value may go in a search."""
        ranges = list[Param]()
        for block in self.blocks:
            shape = block.shape if isinstance(block, Static) else None
            shape = shape.bare if isinstance(shape, Blurred) else shape
            ranges += shape.ranges.values() if isinstance(shape, Curve) else [WIDE] * len(block.values)
        return [*ranges, WIDE] if self.has_offset else ranges

    def graph(self, start: ValueLike, ranges: Sequence[Param] = (), whitener: Sequence[float] = (1.0,)) -> Graph:
        """From `u` to `y`, without the delay. The signals between the blocks are hidden, as `z1` and `z2`.

        Each state begins at `start`. With `ranges`, its values are the parameters. `y` comes through the FIR filter
        `whitener`.
        """
        pasts = [f"past{lag}" for lag in range(1, len(whitener))]

        def step(x: Any, u: Any, p: Any) -> tuple[Signals, Signals, Signals]:
            chain = self.with_values(list(p)) if ranges else self
            following, signals = list[Any](), [u.u]
            for block, own in chain.by_block(list(x)):
                moved, value = block.step(own, signals[-1]) if isinstance(block, Filter) else ([], block(signals[-1]))
                following += moved
                signals.append(value)
            outputs = [signals[-1] + chain.offset, *(x[name] for name in pasts)]
            updates = dict(zip(self.states + pasts, following + outputs[:-1], strict=True))
            hidden = {f"z{place}": signal for place, signal in enumerate(signals[1:-1], 1)}
            return updates, {"y": sum(map(mul, whitener, outputs))}, hidden

        return discrete_graph(step, dict.fromkeys(self.states, start) | dict.fromkeys(pasts, 0.0), ranges, ["u"])


def discrete_graph(step: Equations, states: Mapping[str, Any], ranges: Sequence[Param], inputs: list[str]) -> Graph:
    """Traces `step(x, u, p)` once. It gives the next states, the outputs and the hidden signals."""
    once = cache(step)
    blank = Graph.checked({f"p{place}": own for place, own in enumerate(ranges)}, states, inputs, None, DISCRETE, 1)
    return traced(blank, lambda *xup: once(*xup)[0], lambda *xup: once(*xup)[1], lambda *xup: once(*xup)[2])


class Scales(NamedTuple):
    """A scaled signal is the user's, less its centre, over its width."""

    u_centre: float = 0.0
    u_width: float = 1.0
    y_centre: float = 0.0
    y_width: float = 1.0


def in_users_units(chain: Chain, scales: Scales, training: Training, states: Any = None) -> tuple[Chain, Array]:
    """Also converts `states`, which has a column for each."""
    blocks = list[Block]()
    states = np.zeros((0, len(chain.states))) if states is None else states.copy()
    centre, width = scales.u_centre, scales.u_width
    offset = 0.0
    for place, (block, columns) in enumerate(chain.by_block(range(len(chain.states)))):
        after = chain.curves.get(place + 1)
        if isinstance(block, Filter):
            states[:, columns] = width * states[:, columns] + centre * block.settled
            gain = scales.y_width / width if after is None else 1 / _unit(block)[0]
            if after and after.is_users:
                gain = 1 / (width * after.width)
            blocks.append(replace(block, lift=0.0).scaled(gain))
            centre, width = gain * block.steady_gain * (centre - width * block.lift), gain * width
            # A built-in curve takes the output's offset into its own level, if the filter after it passes a constant.
            if after is None and (chain.curves[place - 1].is_users or not _unit(block)[1]):
                offset = scales.y_centre + scales.y_width * chain.offset - centre
        elif block.is_users:
            blocks.append(Static(block.shape, block.values))
            centre, width = -block.level / block.height, 1 / block.height
        else:
            seeing = block.seeing(centre, width)
            centre, width = _output_scale(chain, place, scales, training)
            blocks.append(seeing.giving(centre, width))
    return Chain(tuple(blocks), chain.delay, offset), states


def scaled(chain: Chain, scales: Scales, training: Training) -> Chain:
    """The other way: from the user's units to scaled signals."""
    chain, _ = in_users_units(chain, Scales(), training)
    lift = scales.u_centre / scales.u_width
    for place, curve in chain.curves.items():
        centre = -lift if place == 0 else 0.0
        level = -scales.y_centre if place == len(chain.blocks) - 1 else 0.0
        height = 1 / (scales.y_width if place == max(chain.curves) else scales.u_width)
        chain = chain.replacing(place, curve.seeing(centre, 1 / scales.u_width).giving(level * height, height))
    if 0 in chain.filters:
        chain = chain.replacing(0, replace(chain.filters[0], lift=lift))
    return replace(chain, offset=(chain.offset - scales.y_centre) / scales.y_width if chain.has_offset else 0.0)


def _unit(block: Filter) -> tuple[float, bool]:
    """The gain that is taken for one, and whether it is the steady gain."""
    peak = float(np.abs(block.response(DELAYS)).max())
    if abs(block.steady_gain) > _LEAST_STEADY_SHARE * peak:
        return float(block.steady_gain), True
    # The sign is that of the first coefficient that is clearly not noise.
    sizes = np.abs(block.numerator)
    return float(np.copysign(peak, block.numerator[np.argmax(sizes > 0.1 * sizes.max())])) or 1.0, False


def _output_scale(chain: Chain, place: int, scales: Scales, training: Training) -> tuple[float, float]:
    """The centre and width of a built-in curve's output."""
    rest = chain.blocks[place + 1 :]
    if not rest:
        return scales.y_centre, scales.y_width
    assert isinstance(rest[0], Filter)
    unit, is_steady = _unit(rest[0])
    if len(rest) == 1:
        return scales.y_centre + scales.y_width * chain.offset if is_steady else 0.0, scales.y_width * unit
    if isinstance(rest[1], Static) and rest[1].is_users:
        return 0.0, unit / rest[1].width
    # Between two built-in curves nothing sets the scale, so the first keeps the input's mean and spread.
    given = (training.signals[:, 1] - scales.u_centre) / scales.u_width
    made = chain.curves[place](given)
    width = np.copysign(scales.u_width * given.std() / (made.std() or 1), np.cov(given, made)[0, 1])
    return scales.u_centre + scales.u_width * given.mean() - width * made.mean(), float(width)
