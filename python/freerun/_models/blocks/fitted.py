"""A chain in the user's units, and the system that it lowers to."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import whole_number
from ..._base.param import Param
from ..._engine.builder import Builder
from ..._engine.formulas import USUAL_DIGITS, Formulas, total
from ..._engine.system import System
from ..._io.model_file import restored
from ..._tracing import Traced
from ..lags import LONGEST_LAG
from .chain import Block, Chain
from .curves import Polynomial, Spline, Static, restored_shape
from .filters import Filter
from .form import HIGHEST_ORDER

# In training ranges: how far outside its own a state may start.
_ROOM = 3.0
_FRAME = ("centre", "width", "level", "height")


@dataclass(frozen=True)
class Start:
    states: tuple[float, ...]
    """As found for the first training record, once its delay had passed."""
    before: float
    """The output until then."""
    lows: tuple[float, ...]
    highs: tuple[float, ...]
    """The range of each block's input in training, and then of each state."""


@dataclass(frozen=True)
class Noise:
    colour: Filter
    output_std: float


@dataclass(frozen=True, eq=False)
class Fitted:
    chain: Chain
    start: Start
    noise: Noise | None

    def _offset_into(self, place: int) -> float:
        """The middle of a block's input, if that is far from zero."""
        low, high = self.start.lows[place], self.start.highs[place]
        return (low + high) / 2 if abs(low + high) > 2 * (high - low) else 0.0

    def system_values(self, chain: Chain) -> dict[str, float]:
        """The parameters of the system, for this chain or one near it.

        Each filter acts on its input less any offset, and has a level of its own. An error in its steady gain is
        then not multiplied by that offset.
        """
        values = {"offset": chain.offset}
        for place, block in enumerate(chain.blocks):
            own = dict(enumerate(block.values)) | (
                {"level": self._offset_into(place) * block.steady_gain}
                if isinstance(block, Filter)
                else {key: getattr(block, key) for key in _FRAME}
            )
            values |= {f"block {place} {key}": float(value) for key, value in own.items()}
        return values

    def system(self, input: str, output: str, **fields: Any) -> System:
        chain, start, build = self.chain, self.start, Builder([input])
        params = {name: build.param(name, value) for name, value in self.system_values(chain).items()}
        states, count = [], len(chain.blocks)
        for name, value, low, high in zip(
            chain.states, start.states, start.lows[count:], start.highs[count:], strict=True
        ):
            room = _ROOM * (high - low) + 1e-9 * max(abs(low), abs(high)) or 1.0
            states.append((name, build.state(name, value, Param(low - room, high + room, scale="linear"))))

        signal: Any = build.input(input, chain.delay)
        for place, (block, own) in enumerate(chain.by_block(states)):
            if place:
                build.hidden(f"z{place}", signal)
            traced = block.with_values([params[f"block {place} {index}"] for index in range(len(block.values))])
            if isinstance(traced, Static):
                frame: dict[str, Any] = {key: params[f"block {place} {key}"] for key in _FRAME}
                signal = replace(traced, **frame)(signal)
                continue
            assert isinstance(block, Filter)
            offset = self._offset_into(place)
            rest = (offset * block.settled).tolist()
            moved, signal = traced.step([x - level for (_, x), level in zip(own, rest, strict=True)], signal - offset)
            signal = signal + params[f"block {place} level"]
            for (name, _), value, level in zip(own, moved, rest, strict=True):
                build.update(name, value + level)
        return build.system(
            {output: signal + params["offset"]}, first=chain.delay, first_outputs=(start.before,), **fields
        )

    @property
    def averaged(self) -> Self:
        """With the mean of the curve over the process noise in its place."""
        if not self.noise:
            return self
        return replace(self, chain=self.chain.blurred(self.noise.colour.taps[0]), noise=None)

    def digits(self, spread: float) -> int:
        """What printed values need, beside an output with that spread. See `digits_for`."""
        lost = math.log10(1 + abs(self.chain.offset) / spread)
        for place, block in enumerate(self.chain.blocks):
            low, high = self.start.lows[place], self.start.highs[place]
            ratio = max(abs(low + high) / (high - low), 1) if high > low else 1
            if isinstance(block, Filter):
                denominator = block.denominator
                ratio *= max(np.abs(denominator).sum() / max(abs(denominator.sum()), 1e-17) / 100, 1)
                lost = max(lost, math.log10(ratio))
            else:
                degree = len(block.values) - 1 if isinstance(block.shape, Polynomial) else 1
                lost = max(lost, degree * math.log10(ratio), math.log10(1 + abs(block.level / (block.height or 1))))
        return min(USUAL_DIGITS + int(min(lost, 17)), 17)

    def formulas(self, input: str, output: str, digits: int) -> Formulas:
        """One for each block, with the filters in direct form."""
        chain, found = self.chain, Formulas(True, [input, output], digits)
        inner = [found.fresh([f"z{place}"]) for place in range(1, len(chain.blocks) + bool(chain.offset))]
        names, late = [input, *inner, output], chain.delay
        for block, given, made in zip(chain.blocks, names, names[1:], strict=False):
            if isinstance(block, Static):
                value = _curve_formula(block, found.signal(given, late))
            else:
                terms = [-a * found.signal(made, lag) for lag, a in enumerate(block.denominator.tolist()) if lag and a]
                terms += [b * found.signal(given, late + lag) for lag, b in enumerate(block.numerator.tolist()) if b]
                value = total(terms)
            found.equate(found.signal(made), value)
            late = 0
        if chain.offset:
            found.equate(found.signal(names[-1]), found.signal(names[-2]) + chain.offset)
        return found

    def describe(self) -> dict[str, Any]:
        blocks = [
            asdict(b) if isinstance(b, Filter) else vars(b) | {"shape": b.shape.describe()} for b in self.chain.blocks
        ]
        rest = {"start": asdict(self.start), "noise": self.noise and asdict(self.noise)}
        return {"blocks": blocks, "delay": self.chain.delay, "offset": self.chain.offset} | rest

    @classmethod
    def restore(cls, layout: str, saved: Mapping[str, Any]) -> Self:
        blocks = (
            restored(Filter, own) if kind == "L" else _restored_curve(own)
            for kind, own in zip(layout, saved["blocks"], strict=True)
        )
        chain = Chain(tuple(blocks), restored(int, saved["delay"]), restored(float, saved["offset"]))
        noise = None if saved["noise"] is None else restored(Noise, saved["noise"])
        found = cls(chain, restored(Start, saved["start"]), noise)
        filters = [*chain.filters.values(), *([noise.colour] if noise else [])]
        if not 0 <= chain.delay <= LONGEST_LAG or not all(
            f.taps and np.abs([0, *f.bends]).max() < 300 for f in filters
        ):
            raise ValueError("a filter is out of range")
        for block in filters:
            whole_number(block.states, "A filter's order", 0, HIGHEST_ORDER)
        if {len(found.start.lows), len(found.start.highs)} != {len(chain.blocks) + len(chain.states)}:
            raise ValueError("the training ranges do not match the blocks")
        if noise and len(chain.curves) > 1:
            raise ValueError("process noise needs one curve")
        _ = chain.params  # Working these out checks the rest.
        return found


def _restored_curve(saved: Mapping[str, Any]) -> Block:
    shape, values = restored_shape(saved["shape"]), restored(tuple[float, ...], saved["values"])
    curve = Static(shape, values, *(restored(float, saved[key]) for key in _FRAME))
    is_unplaced = isinstance(shape, Spline) and not isinstance(shape.knots, tuple)
    if len(shape.options()) > 1 or is_unplaced or len(values) != len(shape.names) or abs(curve.width) < 1e-300:
        raise ValueError("a curve does not match its values")
    return curve


def _curve_formula(block: Static, z: Traced) -> Any:
    curve = block.shape.folded(block)
    if isinstance(curve.shape, Polynomial):
        return total([math.prod([z] * power, start=value) for power, value in enumerate(curve.values) if value])
    is_plain = (curve.centre, curve.width, curve.level, curve.height) == (0, 1, 0, 1)
    return curve.shape.value(curve.values, z) if is_plain else curve(z)


def jacobian_by_values(chain: Chain, read: Callable[[Chain], Sequence[float]]) -> Array:
    """By central differences, with a column for each of the chain's values."""
    # About the cube root of the rounding, and less for a small value.
    steps = 1e-5 * np.diag(np.where(chain.values, np.abs(chain.values), 1).clip(max=1) ** 0.5)
    columns = []
    for step in steps:
        ahead, behind = (np.array(read(chain.with_values((chain.values + own).tolist()))) for own in (step, -step))
        # A value that convention fixes still moves by rounding.
        columns.append(np.where(np.abs(ahead - behind) > 1e-13 * np.abs(ahead), ahead - behind, 0) / (2 * step.sum()))
    return np.array(columns).T
