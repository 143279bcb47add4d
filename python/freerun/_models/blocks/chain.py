"""Blocks one after another, and the difference equation that they make."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self, TypeAlias

import numpy as np

from ..._base.arrays import Array
from ..._base.param import Param, ValueLike
from ..._engine.equations import traced
from ..._engine.graph import DISCRETE, Graph
from .curves import Blurred, Curve, Static
from .filters import Filter

Block: TypeAlias = Filter | Static

WIDE = Param(-200.0, 200.0)
"""The range of every value and state in a search, whose signals are of about unit size. One range for all keeps the
Levenberg-Marquardt damping equal between them."""

Signals: TypeAlias = dict[str, Any]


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
        values = [value for block in self.blocks for value in block.values]
        return [*values, self.offset] if self.has_offset else values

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
        numbered = [f"{kind}{kinds[: place + 1].count(kind)}" for place, kind in enumerate(kinds)]
        return [name if kinds.count(kind) > 1 else kind for kind, name in zip(kinds, numbered, strict=True)]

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
        following = []
        signals = [value]
        for block, own in self.by_block(states):
            moved, value = block.step(own, value)
            following += moved
            signals.append(value)
        return following, [*signals[:-1], value + self.offset]

    def settled(self, value: float) -> Array:
        """The states under a constant input."""
        states = [np.zeros(0)]
        for block in self.blocks:
            if isinstance(block, Filter):
                states.append(value * block.settled)
                value = value * block.steady_gain
            else:
                value = float(block(np.array(value)))
        return np.concatenate(states)

    def ranges(self) -> list[Param]:
        """Where each value may go in a search."""
        ranges = list[Param]()
        for block in self.blocks:
            if isinstance(block, Static) and isinstance(block.shape, Curve):
                ranges += block.shape.ranges.values()
            else:
                ranges += [WIDE] * len(block.values)
        return [*ranges, WIDE] if self.has_offset else ranges

    def graph(self, states: Sequence[ValueLike], is_free: bool, whitener: Sequence[float] = (1.0,)) -> Graph:
        """From `u` to `y`, without the delay. The signals between the blocks are hidden, as `z1` and `z2`.

        With `is_free`, its values are the parameters. `y` comes through the FIR filter `whitener`.
        """
        pasts = [f"past{lag}" for lag in range(1, len(whitener))]

        def step(x: Any, u: Any, p: Any) -> tuple[Signals, Signals, Signals]:
            following, signals = (self.with_values(list(p)) if is_free else self).step(list(x), u.u)
            outputs = [signals[-1], *(x[name] for name in pasts)]
            return (
                dict(zip(self.states + pasts, following + outputs[:-1], strict=True)),
                {"y": sum(weight * y for weight, y in zip(whitener, outputs, strict=True))},
                {f"z{place}": signal for place, signal in enumerate(signals[1:-1], 1)},
            )

        initial = dict(zip(self.states, states, strict=True)) | dict.fromkeys(pasts, 0.0)
        return discrete_graph(step, initial, self.ranges() if is_free else [], ["u"])


def discrete_graph(
    step: Callable[[Any, Any, Any], tuple[Signals, Signals, Signals]],
    states: Mapping[str, ValueLike],
    ranges: Sequence[Param],
    inputs: Sequence[str],
) -> Graph:
    """Traces `step(x, u, p)` once. It gives the next states, the outputs and the hidden signals."""
    parts = list[Signals]()

    def updates(x: Any, u: Any, p: Any) -> Signals:
        parts[:] = step(x, u, p)
        return parts[0]

    blank = Graph.checked({f"p{place}": own for place, own in enumerate(ranges)}, states, inputs, None, DISCRETE, 1)
    return traced(blank, updates, lambda x, u, p: parts[1], lambda x, u, p: parts[2])
