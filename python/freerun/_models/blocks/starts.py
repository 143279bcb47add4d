"""Chains to start descents from: random ones, and splits of a linear model's poles and zeros between the filters.

`Multistart` races them. The splits are of the best linear approximation (Sjöberg and Schoukens, 2012), which for a
Gaussian input is the product of the two filters.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from ..._base.arrays import Array
from .chain import Block, Chain
from .curves import Static
from .filters import Filter, Order
from .fitter import EXACT, SHORT, ChainFitter, Trial

Factor: TypeAlias = tuple[float, ...]
"""A real polynomial of degree one or two in the delay, with coefficients of rising delay."""

_UNIT_DELAY: Factor = (0.0, 1.0)
_DRAWS_PER_SPLIT = 6
"""Splits are drawn with replacement. Six draws for each miss any one with a chance of exp(-6)."""
_SHUFFLE = 6
"""Factors are allotted most important first, give or take this many places, so that those left out vary."""
_KEEP_FILTER, _KEEP_POLE = 0.3, 0.6
"""The chances that a random start keeps each of a known chain's: most of a good chain is right, but not all."""
_LARGEST_RADIUS = 0.9999
"""On the unit circle a reflection coefficient has no gradient, so no pole starts there."""
_SPLITS, RANDOM_STARTS = 160, 24
"""Starts in a race. Two third-order filters have up to 400 splits, and far fewer if some roots are complex."""
_FINALISTS = 4
"""As many as fill the vector lanes."""
_MOST_ROUNDS = 8
"""Only a bound on the time: a search seldom gains in more than two or three."""
_POOR = 20.0
"""An NMSE at which the delay is in doubt too: an even curve or a strong noise hides it from a linear model."""
_SAME_MINIMUM = 0.005
"""Descents into one minimum end within this share of the cost of each other."""


def factors_of(polynomial: Array) -> list[Factor]:
    """Each of unit length. Those that matter least, being nearest to a constant or to a delay, come last."""
    polynomial = np.trim_zeros(polynomial, "b")
    delay = len(polynomial) - len(np.trim_zeros(polynomial, "f"))
    roots = sorted((r for r in np.roots(polynomial[delay:]) if r.imag >= 0), key=lambda r: abs(np.log(abs(r) + 1e-300)))
    factors = [np.array([1, -2 * r.real, abs(r) ** 2] if r.imag else [1, -r.real]) for r in roots]
    return [tuple((factor / np.linalg.norm(factor)).tolist()) for factor in factors] + [_UNIT_DELAY] * delay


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
        """With another delay. A longer one replaces the largest zeros, and a shorter one adds zeros at infinity."""
        zeros = sorted(self.zeros, key=lambda factor: abs(factor[0] / factor[-1]) ** (1 / (len(factor) - 1)))
        if delay <= self.delay:
            return self._replace(zeros=zeros + [_UNIT_DELAY] * (self.delay - delay), delay=delay)
        zeros[:1] = _as_real(zeros[0]) if zeros else []
        return self._replace(zeros=zeros[delay - self.delay :], delay=delay)


def _as_real(factor: Factor) -> list[Factor]:
    """Two real roots near a complex pair's real part. They differ by a tenth, or they would move as one."""
    if len(factor) == 2:
        return [factor]
    root = -factor[1] / (2 * factor[0])
    return [(1.0, -root), (1.0, -0.9 * root)]


def _allotted(factors: list[Factor], degrees: Sequence[int], random: np.random.Generator) -> tuple[Any, ...]:
    """A random share for each filter. A pair with no room is made real, and what then has none is left out."""
    shares: list[list[Factor]] = [[] for _ in degrees]
    rooms = list(degrees)
    queue = [factors[place] for place in np.argsort(np.arange(len(factors)) + _SHUFFLE * random.random(len(factors)))]
    for factor in queue:
        if places := [place for place, room in enumerate(rooms) if room >= len(factor) - 1]:
            place = places[int(random.random() * len(places))]
            shares[place].append(factor)
            rooms[place] -= len(factor) - 1
        elif len(factor) == 3:
            queue += _as_real(factor)
    return tuple(tuple(sorted(share)) for share in shares)


def _filter(order: Order, poles: Sequence[Factor], zeros: Sequence[Factor]) -> Filter:
    stable = []
    for factor in poles:
        if factor[0] and factor[-1]:
            radius = abs(factor[-1] / factor[0]) ** (1 / (len(factor) - 1))
            stable.append(np.array(factor) / factor[0] * min(_LARGEST_RADIUS / radius, 1) ** np.arange(len(factor)))
    numerator = reduce(np.convolve, map(np.array, zeros), np.eye(order[1] + 1)[0])
    denominator = reduce(np.convolve, stable, np.eye(order[0] + 1)[0])
    return Filter.of(numerator[: order[1] + 1], denominator[: order[0] + 1])


class StartGenerator:
    """Makes chains of one layout, with filters scaled so that the signals between the blocks are of unit size.

    The layout has a curve in each curve's place, and an order or a filter of that order in each filter's.
    """

    def __init__(self, layout: Sequence[Order | Block], fitter: ChainFitter, random: np.random.Generator) -> None:
        self._layout, self._random = layout, random
        self._orders = [p.order if isinstance(p, Filter) else p for p in layout if not isinstance(p, Static)]
        record = fitter.shifted(0)[0]
        y = np.asarray(record.measured)[:, 0]
        signals = record.inputs[0], np.nan_to_num(y - np.nanmean(y))
        self._input, self._output = (np.fft.rfft(signal)[1:] * 2**0.5 / len(record) for signal in signals)
        self._delays = np.exp(-2j * np.pi * np.arange(1, len(self._input) + 1) / len(record))
        """The values of 1 / z at which those two spectra are."""

    def splits(self, roots: Roots, most: int) -> list[Trial]:
        """Every way to share the roots among the filters or, if there are more than `most`, some at random."""
        poles, zeros = zip(*self._orders, strict=True)
        draws = range(_DRAWS_PER_SPLIT * min(most, len(poles) ** (len(roots.poles) + len(roots.zeros))))
        allotted = partial(_allotted, random=self._random)
        splits = dict.fromkeys((allotted(roots.poles, poles), allotted(roots.zeros, zeros)) for _ in draws)
        return [self.scaled(list(map(_filter, self._orders, *split)), roots.delay) for split in list(splits)[:most]]

    def resplits(self, chain: Chain, delays: range) -> list[Trial]:
        """Splits of a fitted chain's own roots, which are far truer than a linear model's. Some have nearby delays."""
        roots = Roots.of(chain)
        starts = []
        for delay in range(max(roots.delay - 2, delays.start), min(roots.delay + 2, delays.stop)):
            starts += self.splits(roots.delayed(delay), _SPLITS // (2 if delay == roots.delay else 8))
        return starts

    def at_random(self, count: int, delay: int, like: Chain | None = None) -> list[Trial]:
        """With `like`, each keeps some of that chain's poles, and maybe a whole filter."""
        known = list(like.filters.values()) if like else [None] * len(self._orders)
        chains = (list(map(self._random_filter, self._orders, known)) for _ in range(count))
        return [self.scaled(filters, delay, is_curved=like is None) for filters in chains]

    def _random_filter(self, order: Order, like: Filter | None) -> Filter:
        bends = self._random_bends(order[0], like)
        # Half have taps that fall away, as a filter with few zeros has.
        taps = self._random.normal(size=order[1] + 1) * self._random.choice([0.3, 1]) ** np.arange(order[1] + 1)
        if like and like.order == order and self._random.random() < _KEEP_FILTER:
            return like
        return Filter(bends, tuple(taps.tolist()))

    def _random_bends(self, count: int, like: Filter | None) -> tuple[float, ...]:
        """For that many poles: some of those of `like`, and the rest at random."""
        kept = [f for f in factors_of(like.denominator) if self._random.random() < _KEEP_POLE] if like else []
        (poles,) = _allotted([*kept, *(self._random_pole() for _ in range(count))], [count], self._random)
        return _filter((count, 0), poles, ()).bends

    def _random_pole(self) -> Factor:
        """Real or a pair, with a time constant of up to 50 samples. Most are of low frequency, as in sampled plants."""
        radius = 1 - np.exp(self._random.uniform(np.log(0.02), np.log(0.8)))
        if self._random.random() < 0.5:
            return 1.0, -radius if self._random.random() < 0.75 else radius
        return 1.0, -2 * radius * np.cos(np.pi * self._random.random() ** 2), radius**2

    def scaled(self, filters: list[Filter], delay: int, is_curved: bool = False) -> Trial:
        """With `is_curved`, the curves are random too, so that a system with no linear part is not missed."""
        spectrum = self._input * self._delays**delay
        blocks = list[Block]()
        rest = iter(filters)
        for place, part in enumerate(self._layout):
            if isinstance(part, Static):
                # Half the signal's size is enough to turn a straight curve back on itself.
                changes = self._random.normal(0, 0.5 if is_curved else 0, len(part.values))
                blocks.append(part.with_values((part.values + changes).tolist()))
                continue
            block = next(rest)
            spectrum = spectrum * block.response(self._delays)
            gain = 1 / max(float(np.linalg.norm(spectrum)), 1e-12)
            if (place == len(self._layout) - 1 or len(filters) == 1) and np.vdot(spectrum, self._output).real < 0:
                gain = -gain
            spectrum = spectrum * gain
            blocks.append(block.scaled(gain))
        return Trial(Chain(tuple(blocks), delay))

    def with_new_poles(self, chain: Chain, count: int) -> Iterator[Chain]:
        """Chains that respond alike, with some of one filter's poles drawn anew and its taps by least squares."""
        places = [place for place, block in chain.filters.items() if block.bends]
        for place in (places * count)[:count]:
            old = chain.filters[place]
            bends = self._random_bends(len(old.bends), old)
            filters = [*(Filter(bends, tuple(unit)) for unit in np.eye(len(old.taps))), old]
            rows = np.array([self._input * block.response(self._delays) for block in filters]).T
            rows = np.r_[rows.real, rows.imag]
            taps = np.linalg.lstsq(rows[:, :-1], rows[:, -1], rcond=1e-3)[0]  # The cutoff bars huge taps that cancel.
            yield chain.replacing(place, replace(old, bends=bends, taps=tuple(taps.tolist())))

    def with_filters_of(self, chain: Chain, split: Chain) -> Chain:
        """`chain` with the other's filters, scaled so that its curve's input keeps its size and sign."""
        old, new = (self._input * self._delays**each.delay for each in (chain, split))
        for place, block in split.filters.items():
            old = old * chain.filters[place].response(self._delays)
            new = new * block.response(self._delays)
            gain = float(np.copysign(np.linalg.norm(old) / (np.linalg.norm(new) or 1), np.vdot(new, old).real))
            new = gain * new
            chain = chain.replacing(place, replace(block, lift=chain.filters[place].lift).scaled(gain))
        return replace(chain, delay=split.delay)


class Multistart:
    """Successive halving: many starts take a few steps on an excerpt, and the best few go on to all the data."""

    def __init__(self, fitter: ChainFitter, random: np.random.Generator) -> None:
        self._fitter = fitter
        self._short = fitter.excerpt(SHORT)
        self.starts = partial(StartGenerator, fitter=self._short, random=random)
        """Gives the generator of starts for a layout."""
        self.finalists: list[Trial] = []
        """Of every race so far, best first."""
        self.leader: Trial | None = None
        """The best so far, even within the first race."""

    def run(self, layout: Sequence[Order | Static], linear: Roots, delays: range, reserve: float) -> Trial:
        """From the `linear` model's roots, in rounds until one gains nothing or only `reserve` seconds are left."""
        generator = self.starts(layout)
        best = self.race([*generator.splits(linear, _SPLITS), *generator.at_random(RANDOM_STARTS // 3, linear.delay)])
        for _ in range(_MOST_ROUNDS):
            if best.cost <= EXACT or not self._fitter.kernels.has_more_than(reserve):
                break
            before = best.cost
            best = self.race(generator.resplits(best.chain, delays), best)
            if best.cost > EXACT:
                starts = generator.at_random(RANDOM_STARTS, best.chain.delay, like=best.chain)
                starts += generator.at_random(RANDOM_STARTS, best.chain.delay)
                if best.cost > _POOR:
                    starts += [t for delay in delays[:4] for t in generator.at_random(RANDOM_STARTS // 4, delay)]
                best = self.race(starts, best)
            if best.cost >= (1 - _SAME_MINIMUM) * before:
                break
        return best

    def race(self, starts: list[Trial], best: Trial | None = None) -> Trial:
        """A curve that starts straight is solved for in the first step, so three are enough to rank the starts."""
        trials = self._short.descend(starts, 3)
        self.leader = self.leader or trials[0]
        trials = self._short.descend(trials[: max(len(trials) // 4, 2 * _FINALISTS)], 12)[: 3 * _FINALISTS]
        # Copies of one minimum are dropped, and so is a trial that is too far behind to catch up.
        distinct = [t for n, t in enumerate(trials) if n == 0 or t.cost > (1 + _SAME_MINIMUM / 10) * trials[n - 1].cost]
        distinct = [t for t in distinct[:_FINALISTS] if t.cost <= 30 * distinct[0].cost + EXACT]
        finalists = (self._fitter.descend if self._fitter is self._short else self._fitter.adopt)(distinct, 25)
        if best is None or finalists[0].cost < best.cost:
            # Near an exact fit, rounding in a finite difference would stall the descent.
            best = finalists[0] = self._fitter.descend(finalists[:1], 100, 1e-5, exact=finalists[0].cost < 1e-4)[0]
        self.finalists = sorted([*self.finalists, *finalists], key=lambda trial: trial.cost)
        self.leader = self.finalists[0]
        self._fitter.kernels.control.progress.show("Searching", best=best.cost)
        return best

    def runners_up(self) -> list[Trial]:
        """Other minima, best first. Beyond 1.5 times the least cost, a better curve would not make up the gap."""
        kept = self.finalists[:1]
        for trial in self.finalists:
            if (1 + _SAME_MINIMUM / 2) * kept[-1].cost < trial.cost < 1.5 * kept[0].cost:
                kept.append(trial)
        return kept[1:]
