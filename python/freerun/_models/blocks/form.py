"""A block model's form: what the user states of it, and how the rest is chosen on held-out blocks of the records."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from ... import _core
from ..._base.arrays import Array
from ..._base.errors import FreerunError, whole_number
from ..._estimation.holdout import held_out_blocks, size_penalty
from ..._estimation.residuals import autocorrelation_time
from ..blackbox import LONGEST_LAG
from .chain import Chain, Scales
from .curves import Curve, Polynomial, Shape, Sigmoids, Spline, Static, restored_shape
from .filters import HIGHEST_ORDER, Order
from .fitter import EXACT, SHORT, ChainFitter, Trial

_ANY_CURVE = (Polynomial().options()[:5], Sigmoids().options()[:4], Spline().options())
"""Beyond degree 5 or four sigmoids, a spline does the same with fewer local minima."""
_BLOCKS = 24
"""Every fourth is held out: six stretches across the records, each longer than most plants' transients."""
_LEAST_SPARE = 0.4
"""The least share of the samples that the unknowns must leave, or a model could in the end fit any data exactly."""
_USERS_DRAWS, _USERS_STARTS = 400, 8
"""A draw of a user's curve costs a hundred evaluations of it, so many are drawn for each descent."""


@dataclass(frozen=True)
class Form:
    layout: str
    """An L for each linear block, and a C for each curve."""
    orders: list[Order] | None
    shapes: dict[int, Shape | None]
    """By place."""
    delay: int | None
    process_noise: bool

    @classmethod
    def checked(cls, layout: str, orders: Any, shapes: Sequence[Any], delay: Any, process_noise: Any) -> Self:
        if orders is not None and (not isinstance(orders, list | tuple) or len(orders) != layout.count("L")):
            raise FreerunError(f"orders needs an entry for each of the two filters, such as (3, 3), not {orders!r}.")
        placed = dict(zip((place for place, kind in enumerate(layout) if kind == "C"), shapes, strict=True))
        for place, shape in placed.items():
            if not isinstance(shape, Shape | None):
                kinds = "fr.Polynomial(), fr.Sigmoids(), fr.Spline() or fr.Curve(...)"
                raise FreerunError(f"nonlinearity must be {kinds}, not {shape!r}.")
            if place and isinstance(shape, Spline) and isinstance(shape.knots, tuple):
                raise FreerunError("After a linear block the curve's input has no set scale. Give the number of knots.")
        delay = None if delay is None else whole_number(delay, "delay", 0, LONGEST_LAG)
        return cls(layout, None if orders is None else [*map(_as_order, orders)], placed, delay, bool(process_noise))

    @property
    def has_choices(self) -> bool:
        return self.orders is None or any(shape is None or len(shape.options()) > 1 for shape in self.shapes.values())

    def describe(self) -> dict[str, Any]:
        shapes = [shape and shape.describe() for shape in self.shapes.values()]
        return {"orders": self.orders, "curves": shapes, "delay": self.delay, "process_noise": self.process_noise}

    @classmethod
    def restore(cls, layout: str, saved: Mapping[str, Any]) -> Self:
        shapes = [None if shape is None else restored_shape(shape) for shape in saved["curves"]]
        return cls.checked(layout, saved["orders"], shapes, saved["delay"], saved["process_noise"])


def _as_order(order: Any) -> Order:
    pair = order if isinstance(order, list | tuple | np.ndarray) else (order, order)
    if len(pair) != 2:
        raise FreerunError(f"An order is a whole number, or a pair (poles, zeros), not {order!r}.")
    return whole_number(pair[0], "An order", 0, HIGHEST_ORDER), whole_number(pair[1], "An order", 0, HIGHEST_ORDER)


class Selection:
    """Fits to three quarters of the blocks. A larger model must gain on the rest, and also pay `size_penalty`."""

    def __init__(self, fitter: ChainFitter, form: Form, scales: Scales, random: Generator) -> None:
        self._stated, self._scales, self._random = form.shapes, scales, random
        self._chosen: dict[int, Shape] = {}
        self._whole = self.fitter = self._held_out = fitter
        # With under four samples in a block, the held-out error is chance.
        if form.has_choices and fitter.samples > 4 * _BLOCKS:
            is_measured = np.concatenate([record.shares()[:, 0] > 0 for record in fitter.records])
            ends = np.cumsum([len(record) for record in fitter.records])
            held = np.split(held_out_blocks(is_measured, _BLOCKS) % 4 == 2, ends[:-1])
            pairs = [(record, mask[:, None]) for record, mask in zip(fitter.records, held, strict=True)]
            self.fitter = replace(fitter, records=[replace(r, weights=r.shares() * ~mask) for r, mask in pairs])
            self._held_out = replace(fitter, records=[replace(r, weights=r.shares() * mask) for r, mask in pairs])

    def fitted(self, trials: list[Trial]) -> Trial:
        """The best of some starts, which are near their minima already."""
        best = self.fitter.descend(trials, 8)[:1] if len(trials) > 1 else trials
        return self.fitter.descend(best, 40, 1e-5)[0]

    def prefers(self, new: Trial, old: Trial) -> bool:
        extra = len(new.chain.values) - len(old.chain.values)
        unknowns = max(len(t.chain.values) + len(t.chain.states) * len(self.fitter.records) for t in (new, old))
        spare = 1 - unknowns / self.fitter.samples
        if extra and spare < _LEAST_SPARE:
            return extra < 0
        better = min(new, old, key=lambda trial: trial.cost)
        residuals = np.nan_to_num(self._whole.residuals(better))[:, None]
        correlation_time = autocorrelation_time(residuals) if better.cost > EXACT else 1.0
        # The division by `spare` corrects for small samples, as in AICc.
        penalty = size_penalty(self.fitter.samples, correlation_time) / max(spare, _LEAST_SPARE)
        gain = _gain(new.cost, old.cost)
        wins_held_out = _gain(self._held_out.cost(new), self._held_out.cost(old)) > 0
        if extra < 0:
            # A smaller model that does better on the held-out blocks is forgiven more.
            return gain > penalty * extra * (3 if wins_held_out else 1)
        # One of the same size must gain a little too, or equals would take turns for ever.
        return wins_held_out and gain > penalty * max(extra, 0.1)

    def with_best_curves(self, start: Trial) -> Trial:
        """Puts curves of the stated kinds, or the best of any kind, in place of those that a search was made with."""
        for place, stated in self._stated.items():
            first, *others = _ANY_CURVE if stated is None else [stated.options()]
            best = self._best_size(start, place, first)
            for sizes in others:
                if best[0].cost > EXACT:
                    leader = self._best_size(start, place, sizes)
                    best = leader if self.prefers(leader[0], best[0]) else best
            start, self._chosen[place] = best
        return start

    def with_chosen_curves(self, start: Trial) -> Trial:
        """With the kinds and sizes that were chosen before."""
        for place, shape in self._chosen.items():
            start = self._with(start, place, shape)
        return start

    def _best_size(self, start: Trial, place: int, sizes: Sequence[Shape]) -> tuple[Trial, Shape]:
        best, chosen = self._with(start, place, sizes[0]), 0
        # Two sizes in a row may gain nothing. An odd curve gains nothing from an even power, and so gets one more.
        patience = 3 if isinstance(sizes[0], Polynomial) else 2
        for size in range(1, len(sizes)):
            if best.cost <= EXACT or size > chosen + patience:
                break
            trial = self._with(min(start, best, key=lambda each: each.cost), place, sizes[size])
            if self.prefers(trial, best):
                best, chosen = trial, size
        return best, sizes[chosen]

    def _with(self, trial: Trial, place: int, shape: Shape) -> Trial:
        if trial.chain.curves[place].shape == shape and isinstance(shape, Polynomial):
            return trial
        z = self.fitter.signals(trial)[place]
        return self.fitted(with_shape(trial, place, shape, z, self._scales, self._random))


def _gain(new: float, old: float) -> float:
    """log(old / new), with costs near rounding taken as equal."""
    return math.log(min(max(old, 100 * EXACT), 1e300) / min(max(new, 100 * EXACT), 1e300))


def with_shape(trial: Trial, place: int, shape: Shape, z: Array, scales: Scales, random: Generator) -> list[Trial]:
    """Starts with another kind of curve in one place, whose input was `z`."""
    z = z[:: max(len(z) // SHORT, 1)]
    if isinstance(shape, Curve):
        return [trial._replace(chain=own) for own in _users_starts(trial.chain, place, shape, z, scales, random)]
    # Most of the input then lies within (-1, 1), where powers are well conditioned.
    centre, width = float(z.mean()), 2 * float(z.std()) or 1.0
    if isinstance(shape, Spline) and isinstance(shape.knots, tuple):
        centre, width = -scales.u_centre / scales.u_width, 1 / scales.u_width
    elif isinstance(shape, Spline):
        shape = shape.placed((z - centre) / width)
    guesses = shape.guesses((z - centre) / width, trial.chain.curves[place](z))
    return [trial._replace(chain=trial.chain.replacing(place, Static(shape, own, centre, width))) for own in guesses]


def _users_starts(chain: Chain, place: int, shape: Curve, z: Array, scales: Scales, random: Generator) -> list[Chain]:
    """The random values, and sizes of its input, that bring it nearest to the curve that is there."""
    z = np.sort(z)[:: max(len(z) // 100, 1)]
    wanted = chain.curves[place](z)
    is_last = place == len(chain.blocks) - 1
    ranges = list(shape.ranges.values())
    if place == 1 and scales.u_centre:
        # The curve has no centre of its own, so it must see the input's mean.
        first = replace(chain.filters[0], lift=scales.u_centre / scales.u_width)
        z = z + (first.lift - chain.filters[0].lift) * first.steady_gain
        chain = chain.replacing(0, first)
    axes = [(own.low, own.high, own.is_log) for own in ranges]
    draws = _core.values_at(axes, random.random((_USERS_DRAWS, len(axes)))).reshape(_USERS_DRAWS, -1)
    draws[0] = [draw if own.guess is None else own.guess for draw, own in zip(draws[0], ranges, strict=True)]
    found = []
    for values in draws.tolist():
        # The curve's input is likely to be of the size of a signal, or of one of its own values.
        size = random.choice([scales.u_width, scales.y_width, 1.0, *filter(None, values)]) * np.exp(random.normal())
        curve = Static(shape, tuple(values), 0.0, random.choice([-1, 1]) * z.std() / size)
        if place == 0:
            curve = replace(curve, centre=-scales.u_centre / scales.u_width, width=1 / scales.u_width)
        with np.errstate(all="ignore"):
            given = curve(z)
            height = 1 / scales.y_width if is_last else float(np.cov(given, wanted, bias=True)[0, 1] / given.var())
            level = -scales.y_centre * height if is_last else float(np.mean(wanted - height * given))
            error = float(np.mean((level + height * given - wanted) ** 2))
        if error < math.inf and height:
            found.append((error, curve.giving(level if is_last else 0.0, height), level))
    if not found:
        raise FreerunError("The curve is flat, or not finite, for all the values tried. Check it, and its ranges.")
    steady_gain = chain.filters[len(chain.blocks) - 1].steady_gain if chain.has_offset else 0.0
    best = sorted(found, key=lambda each: each[0])[:_USERS_STARTS]
    return [replace(chain.replacing(place, own), offset=chain.offset + level * steady_gain) for _, own, level in best]
