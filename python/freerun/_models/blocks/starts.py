"""Chains to start descents from: splits of a linear model's poles and zeros, and random ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from ..._base.arrays import Array
from .chain import Block, Chain
from .curves import Static
from .filters import Filter
from .fitter import ChainFitter, Trial

Order: TypeAlias = tuple[int, int]
"""Poles and zeros."""
Factor: TypeAlias = tuple[float, ...]
"""A real polynomial of degree one or two in the delay, with coefficients of rising delay."""

_DRAWS_FOR_EACH = 6
_LATE: Factor = (0.0, 1.0)


def factors_of(polynomial: Array) -> list[Factor]:
    """Each of unit length. Those that matter least, being nearest to a constant or to a delay, come last."""
    polynomial = np.trim_zeros(polynomial, "b")
    late = len(polynomial) - len(np.trim_zeros(polynomial, "f"))
    roots = sorted((r for r in np.roots(polynomial[late:]) if r.imag >= 0), key=lambda r: abs(np.log(abs(r) + 1e-300)))
    factors = [np.array([1, -2 * r.real, abs(r) ** 2] if r.imag else [1, -r.real]) for r in roots]
    return [tuple((factor / np.linalg.norm(factor)).tolist()) for factor in factors] + [_LATE] * late


class Roots(NamedTuple):
    poles: list[Factor]
    zeros: list[Factor]
    delay: int

    @classmethod
    def of(cls, chain: Chain) -> Self:
        filters = chain.filters.values()
        poles = [factor for block in filters for factor in factors_of(block.denominator)]
        return cls(poles, [factor for block in filters for factor in factors_of(block.numerator)], chain.delay)

    def delayed(self, delay: int) -> Self:
        """With another delay, and zeros that make up for it as well as they can."""
        zeros = sorted(self.zeros, key=lambda factor: abs(factor[0] / factor[-1]) ** (1 / (len(factor) - 1)))
        zeros = [part for factor in zeros[:1] for part in _as_real(factor)] + zeros[1:] if delay > self.delay else zeros
        return self._replace(
            zeros=zeros[delay - self.delay :] if delay > self.delay else zeros + [_LATE] * (self.delay - delay),
            delay=delay,
        )


def _as_real(factor: Factor) -> list[Factor]:
    """A pair of real roots about as far from the origin, and from one, as a complex pair."""
    if len(factor) == 2:
        return [factor]
    root = -factor[1] / (2 * factor[0])
    return [(1.0, -root), (1.0, -0.9 * root)]


def _dealt(
    factors: Sequence[Factor], rooms: Sequence[int], random: np.random.Generator
) -> tuple[tuple[Factor, ...], ...]:
    """A random share for each filter. A pair with no room is made real, and what then has none is left out."""
    hands: list[list[Factor]] = [[] for _ in rooms]
    left, rest = (
        list(rooms),
        [factors[place] for place in np.argsort(np.arange(len(factors)) + 6 * random.random(len(factors)))],
    )
    for factor in rest:
        if fitting := [place for place, room in enumerate(left) if room >= len(factor) - 1]:
            place = fitting[int(random.random() * len(fitting))]
            hands[place].append(factor)
            left[place] -= len(factor) - 1
        elif len(factor) == 3:
            rest += _as_real(factor)
    return tuple(tuple(sorted(hand)) for hand in hands)


def _product(factors: Sequence[Factor], degree: int) -> Array:
    product: Any = np.ones(1)
    for factor in factors:
        product = np.convolve(product, factor)
    return np.r_[product, np.zeros(degree + 1 - len(product))]


@dataclass
class StartGenerator:
    """Makes chains of one layout, with filters scaled so that the signals between the blocks are of unit size."""

    layout: Sequence[Order | Static]
    fitter: ChainFitter
    random: np.random.Generator

    def __post_init__(self) -> None:
        record = self.fitter.shifted(0)[0]
        assert record.measured is not None
        self._orders = [part for part in self.layout if not isinstance(part, Static)]
        signals = record.inputs[0], np.nan_to_num(record.measured[:, 0] - np.nanmean(record.measured))
        self.spectrum, self._output = (np.fft.rfft(signal)[1:] * 2**0.5 / len(record) for signal in signals)
        self.delays = np.exp(-2j * np.pi * np.arange(1, len(self.spectrum) + 1) / len(record))
        """The values of 1 / z at which `spectrum` has the input."""

    def splits(self, roots: Roots, most: int) -> list[Trial]:
        """Every way to share the roots among the filters or, if there are more than `most`, some at random."""
        poles, zeros = zip(*self._orders, strict=True)
        draws = range(_DRAWS_FOR_EACH * min(most, len(poles) ** (len(roots.poles) + len(roots.zeros))))
        deals = dict.fromkeys(
            (_dealt(roots.poles, poles, self.random), _dealt(roots.zeros, zeros, self.random)) for _ in draws
        )
        return [self.chain(list(map(self._filter, self._orders, *deal)), roots.delay) for deal in list(deals)[:most]]

    def at_random(self, count: int, delay: int, like: Chain | None = None) -> list[Trial]:
        """With `like`, each keeps some of that chain's poles, and maybe a whole filter."""
        trials = []
        for _ in range(count):
            filters = []
            for order, known in zip(self._orders, like.filters.values() if like else [None] * 2, strict=False):
                bends = self.fresh_bends(order[0], known)
                taps = self.random.normal(size=order[1] + 1) * self.random.choice([0.3, 1]) ** np.arange(order[1] + 1)
                fresh = Filter(bends, tuple(taps.tolist()))
                filters.append(known if known and known.order == order and self.random.random() < 0.3 else fresh)
            trials.append(self.chain(filters, delay, is_bent=like is None))
        return trials

    def fresh_bends(self, count: int, like: Filter | None) -> tuple[float, ...]:
        """For that many poles: some of those of `like`, and the rest at random."""
        kept = [f for f in factors_of(like.denominator) if self.random.random() < 0.6] if like else []
        (poles,) = _dealt([*kept, *(self._random_pole() for _ in range(count))], [count], self.random)
        return self._filter((count, 0), poles, ()).bends

    def _random_pole(self) -> Factor:
        radius = 1 - np.exp(self.random.uniform(np.log(0.02), np.log(0.8)))
        if self.random.random() < 0.5:
            return 1.0, -radius * (1 if self.random.random() < 0.75 else -1)
        return 1.0, -2 * radius * np.cos(np.pi * self.random.random() ** 2), radius**2

    @staticmethod
    def _filter(order: Order, poles: Sequence[Factor], zeros: Sequence[Factor]) -> Filter:
        # A pole that is on the unit circle, or outside it, is no place to start from.
        radii = [abs(factor[-1] / factor[0]) ** (1 / (len(factor) - 1)) if factor[0] else 0.0 for factor in poles]
        pairs = ((np.array(factor), radius) for factor, radius in zip(poles, radii, strict=True) if radius)
        inside = [tuple(f / f[0] * min(0.9999 / radius, 1) ** np.arange(len(f))) for f, radius in pairs]
        return Filter.of(_product(zeros, order[1]), _product(inside, order[0]))

    def chain(self, filters: list[Filter], delay: int, is_bent: bool = False) -> Trial:
        """With `is_bent`, the curves are random too, so that a system with no linear part is not missed."""
        spectrum, blocks, rest = self.spectrum * self.delays**delay, list[Block](), iter(filters)
        for place, part in enumerate(self.layout):
            if isinstance(part, Static):
                bumps = self.random.normal(size=len(part.values)) * (0.5 if is_bent else 0)
                blocks.append(part.with_values((part.values + bumps).tolist()))
                continue
            block = next(rest)
            spectrum = spectrum * block.response(self.delays)
            gain = 1 / max(float(np.linalg.norm(spectrum)), 1e-12)
            if place == len(self.layout) - 1 or len(filters) == 1:
                gain *= -1 if np.vdot(spectrum, self._output).real < 0 else 1
            spectrum = spectrum * gain
            blocks.append(block.scaled(gain))
        return Trial(Chain(tuple(blocks), delay))
