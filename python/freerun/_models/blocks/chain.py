"""Blocks one after another, and the difference equation that they make."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self, TypeAlias

import numpy as np

from ..._base.arrays import Array
from ..._base.param import Param, ValueLike
from ..whitebox import Discrete
from .curves import Blurred, Curve, Static
from .filters import Filter

Block: TypeAlias = Filter | Static

WIDEST = 200.0
"""In a search the signals are of about unit size, and no value goes beyond this. One range for all keeps the
damping of Gauss-Newton steps even."""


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
        return self.delay, *(block.form for block in self.blocks)

    @property
    def has_offset(self) -> bool:
        """A curve at the end has its own level."""
        return isinstance(self.blocks[-1], Filter)

    @property
    def values(self) -> list[float]:
        return [value for block in self.blocks for value in block.values] + [self.offset] * self.has_offset

    def with_values(self, values: Sequence[Any]) -> Self:
        rest = iter(values)
        blocks = tuple(block.with_values(list(islice(rest, len(block.values)))) for block in self.blocks)
        return type(self)(blocks, self.delay, next(rest) if self.has_offset else self.offset)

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
        return [
            kind + str(kinds[: place + 1].count(kind)) * (kinds.count(kind) > 1) for place, kind in enumerate(kinds)
        ]

    @property
    def params(self) -> dict[str, float]:
        """The values as a user reads them."""
        named = {
            f"{label}.{name}": value
            for label, block in zip(self.labels, self.blocks, strict=True)
            for name, value in block.params.items()
        }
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
        return ((block, list(islice(rest, block.states))) for block in self.blocks)

    def step(self, states: Sequence[Any], value: Any) -> tuple[list[Any], list[Any]]:
        """The next states, and the signal into each block and out of the last."""
        following, signals = [], [value]
        for block, own in self.by_block(states):
            moved, value = block.step(own, value)
            following += moved
            signals.append(value)
        return following, [*signals[:-1], value + self.offset]

    def settled(self, value: float) -> Array:
        """The states under a constant input."""
        states = [np.zeros(0)]
        for block in self.blocks:
            states += [value * block.settled] if isinstance(block, Filter) else []
            value = value * block.steady_gain if isinstance(block, Filter) else float(block(np.array(value)))
        return np.concatenate(states)

    def ranges(self) -> list[Param]:
        """Where each value may go in a search."""
        wide, ranges = Param(-WIDEST, WIDEST), list[Param]()
        for block in self.blocks:
            own = block.shape.ranges.values() if isinstance(block, Static) and isinstance(block.shape, Curve) else None
            ranges += [wide] * len(block.values) if own is None else own
        return ranges + [wide] * self.has_offset

    def as_equations(self, states: Sequence[ValueLike], is_free: bool, whitener: Sequence[float] = (1.0,)) -> Discrete:
        """From `u` to `y`, with the signals between the blocks hidden. With `is_free`, its values are parameters.

        `whitener` is a moving average that `y` is given through.
        """
        pasts, cache = [f"past{lag}" for lag in range(1, len(whitener))], list[tuple[list[Any], list[Any]]]()

        def stepped(x: Any, u: Any, p: Any) -> tuple[list[Any], list[Any]]:
            cache[:] = cache or [(self.with_values(list(p)) if is_free else self).step(list(x), u.u)]
            return cache[0]

        def outputs(x: Any, u: Any, p: Any) -> list[Any]:
            return [stepped(x, u, p)[1][-1], *(x[name] for name in pasts)]

        return Discrete(
            lambda *given: dict(zip(self.states + pasts, stepped(*given)[0] + outputs(*given)[:-1], strict=True)),
            dict(zip(self.states, states, strict=True)) | dict.fromkeys(pasts, 0.0),
            {f"p{place}": own for place, own in enumerate(self.ranges() if is_free else ())},
            ["u"],
            lambda *given: {"y": sum(weight * y for weight, y in zip(whitener, outputs(*given), strict=True))},
            hidden=lambda *given: {f"z{n}": signal for n, signal in enumerate(stepped(*given)[1][1:-1], 1)},
        )
