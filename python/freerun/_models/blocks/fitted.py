"""A fitted chain in the user's units: its system, its saved form, and its blocks as users read them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..._base.arrays import Array
from ..._base.errors import whole_number
from ..._base.param import Param
from ..._data.signals import as_floats
from ..._data.spectrum import checked_cycles
from ..._engine.builder import Builder
from ..._engine.formulas import USUAL_DIGITS, Formulas, total
from ..._engine.system import System
from ..._io.model_file import restored
from ..blackbox import LONGEST_LAG
from .chain import Block, Chain
from .curves import Polynomial, Spline, Static, restored_shape
from .filters import HIGHEST_ORDER, Filter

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
            own: dict[Any, float] = dict(enumerate(block.values))
            if isinstance(block, Filter):
                own["level"] = self._offset_into(place) * block.steady_gain
            else:
                own |= {key: getattr(block, key) for key in _FRAME}
            values |= {f"block {place} {key}": float(value) for key, value in own.items()}
        return values

    def system(self, input: str, output: str, **fields: Any) -> System:
        chain, start, build = self.chain, self.start, Builder([input])
        params = {name: build.param(name, value) for name, value in self.system_values(chain).items()}
        states = []
        for place, (name, value) in enumerate(zip(chain.states, start.states, strict=True), len(chain.blocks)):
            low, high = start.lows[place], start.highs[place]
            room = _ROOM * (high - low) + 1e-9 * max(abs(low), abs(high)) or 1.0
            states.append((name, build.state(name, value, Param(low - room, high + room, scale="linear"))))

        signal: Any = build.input(input, chain.delay)
        for place, (block, own) in enumerate(chain.by_block(states)):
            if place:
                build.hidden(f"z{place}", signal)
            values: Any = tuple(params[f"block {place} {index}"] for index in range(len(block.values)))
            if isinstance(block, Static):
                frame: list[Any] = [params[f"block {place} {key}"] for key in _FRAME]
                signal = Static(block.shape, values, *frame)(signal)
                continue
            offset = self._offset_into(place)
            rest = (offset * block.settled).tolist()
            centred = [x - level for (_, x), level in zip(own, rest, strict=True)]
            moved, signal = block.with_values(values).step(centred, signal - offset)
            signal = signal + params[f"block {place} level"]
            for (name, _), value, level in zip(own, moved, rest, strict=True):
                build.update(name, value + level)
        outputs = {output: signal + params["offset"]}
        return build.system(outputs, first=chain.delay, first_outputs=(start.before,), **fields)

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
                curve = block.shape.folded(block)
                z = found.signal(given, late)
                if isinstance(curve.shape, Polynomial):
                    value = total([math.prod([z] * power, start=c) for power, c in enumerate(curve.values) if c])
                else:
                    is_plain = (curve.centre, curve.width, curve.level, curve.height) == (0, 1, 0, 1)
                    value = curve.shape.value(curve.values, z) if is_plain else curve(z)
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
        chain = self.chain
        blocks = [asdict(b) if isinstance(b, Filter) else vars(b) | {"shape": b.shape.describe()} for b in chain.blocks]
        rest = {"start": asdict(self.start), "noise": self.noise and asdict(self.noise)}
        return {"blocks": blocks, "delay": chain.delay, "offset": chain.offset} | rest

    @classmethod
    def restore(cls, layout: str, saved: Mapping[str, Any]) -> Self:
        pairs = zip(layout, saved["blocks"], strict=True)
        blocks = (restored(Filter, own) if kind == "L" else _restored_curve(own) for kind, own in pairs)
        chain = Chain(tuple(blocks), restored(int, saved["delay"]), restored(float, saved["offset"]))
        noise = None if saved["noise"] is None else restored(Noise, saved["noise"])
        found = cls(chain, restored(Start, saved["start"]), noise)
        for block in [*chain.filters.values(), *([noise.colour] if noise else [])]:
            if not (0 <= chain.delay <= LONGEST_LAG and block.taps and np.abs([0, *block.bends]).max() < 300):
                raise ValueError("a filter is out of range")  # Beyond 300, the square of a bend's cosh nears overflow.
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


@dataclass(frozen=True, eq=False)
class LinearBlock:
    """A transfer function, with coefficients by rising delay as `scipy.signal.lfilter` takes them."""

    numerator: Array
    """The first linear block's begins with the model's delay, as zeros."""
    denominator: Array
    dt: float | None
    digits: int = field(default=6, repr=False)
    """How many its printed form needs."""

    @property
    def poles(self) -> NDArray[np.complex128]:
        return _largest_first(np.roots(self.denominator))

    @property
    def zeros(self) -> NDArray[np.complex128]:
        return _largest_first(np.roots(self.numerator))

    def frequency_response(self, frequencies: Any) -> NDArray[np.complex128]:
        """The complex gain, at frequencies in cycles per unit of time (or per sample, with no times)."""
        delays = np.exp(-2j * np.pi * checked_cycles(frequencies, self.dt or 1.0))
        return np.asarray(np.polyval(self.numerator[::-1], delays) / np.polyval(self.denominator[::-1], delays))

    def __str__(self) -> str:
        late = int(np.argmax(self.numerator != 0))
        ratio = f"({_series(self.numerator[late:], self.digits)}) / ({_series(self.denominator, self.digits)})"
        return f"z^-{late} {ratio}" if late else ratio


@dataclass(frozen=True, eq=False)
class StaticBlock:
    """A curve, to be called on numbers or arrays."""

    _curve: Static = field(repr=False)
    span: tuple[float, float]
    """The least and the greatest input that it had in training."""
    digits: int = field(default=6, repr=False)

    def __call__(self, z: Any) -> Array:
        return np.asarray(self._curve(as_floats(z, "The curve's input")))[()]

    @property
    def params(self) -> dict[str, float]:
        return self._curve.params

    @property
    def knots(self) -> Array | None:
        """Where a spline has its values."""
        shape = self._curve.shape.folded(self._curve).shape
        return np.array(shape.knots) if isinstance(shape, Spline) else None

    def __str__(self) -> str:
        if (knots := self.knots) is not None:
            return f"spline with {len(knots)} knots from {knots[0]:.4g} to {knots[-1]:.4g}"
        values = ", ".join(f"{name} {value:.{self.digits}g}" for name, value in self.params.items())
        return f"{self._curve.shape!r}: {values}"


@dataclass(frozen=True, eq=False)
class ProcessNoise:
    """Gaussian noise that is added to the curve's input, in that signal's units."""

    std: float
    colour: LinearBlock
    """The filter that makes it from white noise of unit variance."""
    output_std: float
    """Of the white noise on the measured output."""


def linear_block(block: Filter, delay: int, dt: float | None, digits: int = 6) -> LinearBlock:
    return LinearBlock(np.r_[np.zeros(delay), block.numerator], block.denominator, dt, digits)


def _largest_first(roots: NDArray[Any]) -> NDArray[np.complex128]:
    return roots.astype(complex)[np.lexsort((-roots.imag, -np.abs(roots).round(12)))]


def _series(coefficients: Array, digits: int) -> str:
    rest = (f" {'-' if c < 0 else '+'} {abs(c):.{digits}g} z^-{lag}" for lag, c in enumerate(coefficients[1:], 1))
    return f"{coefficients[0]:.{digits}g}" + "".join(rest)
