"""Choosing the curves, and the orders, on blocks of the records that the values are not fitted to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ... import _core
from ..._base.arrays import Array
from ..._base.errors import FreerunError
from ..._estimation.autocorrelation import autocorrelation_time
from .curves import Curve, Polynomial, Shape, Sigmoids, Spline, Static
from .fitter import EXACT, ChainFitter, Trial
from .units import Scales

ANY_CURVE: tuple[Sequence[Shape], ...] = (Polynomial().options()[:5], Sigmoids().options()[:4], Spline().options())
# Every fourth of this many blocks is held out.
_BLOCKS = 24
# On long records any value is significant. It must also save this share of the cost.
_LEAST_CHARGE = 3e-4
_LEAST_SPARE = 0.4
_USERS_DRAWS, _USERS_STARTS = 400, 8
_SAMPLES_IN_GUESS = 2000


class Judge:
    """Fits to three quarters of the blocks. A model must gain on the fourth, and more than chance would give it."""

    def __init__(self, fitter: ChainFitter, has_choices: bool) -> None:
        ends = np.cumsum([len(record) for record in fitter.records])
        held = np.split(np.arange(ends[-1]) * _BLOCKS // ends[-1] % 4 == 2, ends[:-1])
        self._whole, self.fitter, self._held_out = fitter, fitter, fitter
        if has_choices and fitter.samples > 4 * _BLOCKS:
            self.fitter, self._held_out = fitter.weighted([~each for each in held]), fitter.weighted(held)

    def fitted(self, trials: Sequence[Trial]) -> Trial:
        """The best of some starts."""
        best = self.fitter.descend(trials, 8)[:1] if len(trials) > 1 else trials
        return self.fitter.restarted(self.fitter.descend(best, 40, 1e-5)[0])

    def prefers(self, new: Trial, old: Trial) -> bool:
        extra = len(new.chain.values) - len(old.chain.values)
        # With few samples to spare, a larger model gains much by chance, and in the end fits any data exactly.
        unknowns = max(len(t.chain.values) + len(t.chain.states) * len(self.fitter.records) for t in (new, old))
        spare = 1 - unknowns / self.fitter.samples
        if extra and spare < _LEAST_SPARE:
            return extra < 0
        better = min(new, old, key=lambda trial: trial.cost)
        memory = (
            autocorrelation_time(np.nan_to_num(self._whole.residuals(better))[:, None]) if better.cost > EXACT else 1.0
        )
        charge = max(
            math.log(self.fitter.samples) * memory**0.5 / self.fitter.samples / max(spare, _LEAST_SPARE), _LEAST_CHARGE
        )
        gains = [_gain(new.cost, old.cost), _gain(self._held_out.cost(new), self._held_out.cost(old))]
        if extra < 0:
            return gains[0] > charge * extra or (gains[1] > 0 and gains[0] > 3 * charge * extra)
        return gains[0] > charge * max(extra, 0.1) and gains[1] > 0


def _gain(new: float, old: float) -> float:
    return math.log(min(max(old, 100 * EXACT), 1e300) / min(max(new, 100 * EXACT), 1e300))


@dataclass
class Curves:
    """Puts curves of the stated kinds, or the best of any kind, in place of those that a search was made with."""

    stated: dict[int, Shape | None]
    scales: Scales
    judge: Judge
    random: np.random.Generator

    def __post_init__(self) -> None:
        self.chosen: dict[int, Shape] = {}

    def choose(self, start: Trial) -> Trial:
        for place, stated in self.stated.items():
            best = None
            for ladder in ANY_CURVE if stated is None else [stated.options()]:
                leader = self._climb(start, place, ladder)
                if best is None or self.judge.prefers(leader[0], best[0]):
                    best = leader
                if best[0].cost <= EXACT:
                    break
            assert best
            start, self.chosen[place] = best
        return start

    def repeat(self, start: Trial) -> Trial:
        """With the kinds and sizes that were chosen before."""
        for place, shape in self.chosen.items():
            start = self._with(start, place, shape)
        return start

    def _climb(self, start: Trial, place: int, ladder: Sequence[Shape]) -> tuple[Trial, Shape]:
        leader, idle = (self._with(start, place, ladder[0]), ladder[0]), 0
        for shape in ladder[1:]:
            # An odd curve gains nothing from an even power, and so needs one more try.
            if leader[0].cost <= EXACT or idle == 2 + isinstance(shape, Polynomial):
                break
            trial = self._with(min(start, leader[0], key=lambda each: each.cost), place, shape)
            leader, idle = ((trial, shape), 0) if self.judge.prefers(trial, leader[0]) else (leader, idle + 1)
        return leader

    def _with(self, trial: Trial, place: int, shape: Shape) -> Trial:
        if trial.chain.curves[place].shape == shape and isinstance(shape, Polynomial):
            return trial
        z = self.judge.fitter.signals(trial)[place]
        return self.judge.fitted(recurved(trial, place, shape, z, self.scales, self.random))


def recurved(
    trial: Trial, place: int, shape: Shape, z: Array, scales: Scales, random: np.random.Generator
) -> list[Trial]:
    """Starts with another kind of curve in one place, whose input was `z`."""
    z = z[:: max(len(z) // _SAMPLES_IN_GUESS, 1)]
    wanted = trial.chain.curves[place](z)
    if isinstance(shape, Curve):
        return _with_users_curve(trial, place, shape, z, scales, random)
    centre, width = float(z.mean()), 2 * float(z.std()) or 1.0
    if isinstance(shape, Spline) and isinstance(shape.knots, tuple):
        centre, width = -scales.u_centre / scales.u_width, 1 / scales.u_width
    shape = shape.placed((z - centre) / width)
    curves = (Static(shape, values, centre, width) for values in shape.guesses((z - centre) / width, wanted))
    return [trial._replace(chain=trial.chain.replacing(place, curve)) for curve in curves]


def _with_users_curve(
    trial: Trial, place: int, shape: Curve, z: Array, scales: Scales, random: np.random.Generator
) -> list[Trial]:
    """The random values, and sizes of its input, that bring it nearest to the curve that is there."""
    chain, z = trial.chain, np.sort(z)[:: max(len(z) // 100, 1)]
    wanted, is_last, ranges = chain.curves[place](z), place == len(chain.blocks) - 1, list(shape.ranges.values())
    if place == 1 and scales.u_centre:
        # The curve has no centre of its own, so it must see the input's mean.
        first = replace(chain.filters[0], lift=scales.u_centre / scales.u_width)
        z, chain = z + (first.lift - chain.filters[0].lift) * first.steady_gain, chain.replacing(0, first)
    axes = [(own.low, own.high, own.is_log) for own in ranges]
    draws = _core.values_at(axes, random.random((_USERS_DRAWS, len(axes)))).reshape(_USERS_DRAWS, -1)
    draws[0] = [draw if own.guess is None else own.guess for draw, own in zip(draws[0], ranges, strict=True)]
    found = []
    for values in draws.tolist():
        size = random.choice([scales.u_width, scales.y_width, 1.0, *filter(None, values)]) * np.exp(random.normal())
        curve = Static(shape, tuple(values), 0.0, random.choice([-1, 1]) * z.std() / size)
        curve = (
            replace(curve, centre=-scales.u_centre / scales.u_width, width=1 / scales.u_width) if place == 0 else curve
        )
        with np.errstate(all="ignore"):
            given = curve(z)
            height = 1 / scales.y_width if is_last else float(np.cov(given, wanted, bias=True)[0, 1] / given.var())
            level = -scales.y_centre * height if is_last else float(np.mean(wanted - height * given))
            error = float(np.mean((level + height * given - wanted) ** 2))
        if error < math.inf and height:
            found.append((error, curve.giving(level * is_last, height), level))
    if not found:
        raise FreerunError("The curve is flat, or not finite, for all the values tried. Check it, and its ranges.")
    steady_gain = chain.filters[len(chain.blocks) - 1].steady_gain if chain.has_offset else 0.0
    return [
        trial._replace(chain=replace(chain.replacing(place, curve), offset=chain.offset + level * steady_gain))
        for _, curve, level in sorted(found, key=lambda each: each[0])[:_USERS_STARTS]
    ]
