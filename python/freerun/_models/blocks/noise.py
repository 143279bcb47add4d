"""Noise that enters before the curve: the search for its level and colour, and for the bare curve."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .chain import Chain
from .curves import Polynomial, Shape, Sigmoids, Spline
from .filters import Filter
from .fitter import ChainFitter, Trial
from .fitting import Fitting
from .likelihood import Likelihood, Noisy
from .neighbours import Neighbours
from .sizes import recurved

# A finer spline grows ripples, which the quadrature takes for scatter that the filter can use.
_ANY_CURVE: list[Sequence[Shape]] = [Spline().options()[:4], Sigmoids().options()[:4], Polynomial().options()[1:4]]
_SAMPLES_IN_RACE, _SAMPLES_IN_CHOICE = 3000, 16_000
_ITERATIONS = 40
_HIGHEST_ORDER = 4
_NEIGHBOURS, _FINALISTS, _MOST_ROUNDS = 12, 3, 4
# White noise of this share of the output error is added to the output. With a very quiet sensor, the likelihood would
# otherwise bend the curve to explain faint high frequencies, at which filters of low order are never right.
_DITHER = 3e-3
# The bends of a nearly white noise, a slow one, and a smooth one.
_FIRST_COLOURS = [(0.0, 0.0), (-1.5, 0.0), (-2.0, 1.5)]


def by_likelihood(fitting: Fitting, trial: Trial) -> Noisy:
    """From an output-error fit, whose curve is blurred."""
    share = math.sqrt(max(trial.cost, 1e-8) / 100)
    # Output error tells the splits apart poorly under such noise, so its runners-up get a turn too.
    return _NoiseSearch(fitting, share).run([each.chain for each in [trial, *fitting.whitened]])


class _NoiseSearch:
    """`share` is the output error's size, over the output's."""

    def __init__(self, fitting: Fitting, share: float) -> None:
        self._fitting, self._share, self._simulators = fitting, share, dict[Any, Any]()
        ((self._place, self._stated),) = fitting.form.shapes.items()
        self._short = self._likelihood(fitting.fitter.excerpt(_SAMPLES_IN_RACE))
        self._long = self._likelihood(fitting.fitter.excerpt(_SAMPLES_IN_CHOICE))

    def run(self, chains: Sequence[Chain]) -> Noisy:
        best = self._race([self._with_noise(chain) for chain in chains])
        best = self._with_best_filters(self._with_best_colour(best))
        # A truer curve shows finer differences between filters.
        best = self._with_best_colour(self._with_best_filters(self._with_best_curve(best)))
        best = self._likelihood(self._fitting.final_fitter(best.chain)).descend([best], _ITERATIONS)[0]
        own = math.exp(2 * best.sensor) - (_DITHER * self._share) ** 2
        return best._replace(chain=best.slid, slide=(), sensor=math.log(own) / 2 if own > 0 else -math.inf)

    def _likelihood(self, fitter: ChainFitter) -> Likelihood:
        random, size = self._fitting.random, _DITHER * self._share
        records = [replace(r, measured=random.normal(np.asarray(r.measured), size)) for r in fitter.records]
        return Likelihood(replace(fitter, records=records), self._simulators)

    def _race(self, starts: Sequence[Noisy]) -> Noisy:
        self._fitting.control.progress.show("Following the noise")
        if len(starts) > _FINALISTS:
            starts = self._short.descend(starts, 8)
            starts = self._short.descend(starts[: 2 * _FINALISTS], 20)
            starts = [start._replace(starts=None) for start in starts[:_FINALISTS]]
        return self._long.descend(self._long.descend(starts, 12)[:1], _ITERATIONS)[0]

    def _with_noise(self, chain: Chain) -> Noisy:
        """The noises come first, or the filters would bend to make up for a wrong colour and lose their split."""
        size = self._share * float(self._long.fitter.signals(Trial(chain))[self._place].std())
        starts = [Noisy(chain, Filter(bends, (size,)), math.log(self._share / 30)) for bends in _FIRST_COLOURS]
        return self._short.descend(starts, 20, is_chain_held=True)[0]

    def _with_best_colour(self, best: Noisy) -> Noisy:
        for change in (1, -1):
            before = best
            while 0 <= (order := len(best.colour.bends) + change) <= _HIGHEST_ORDER:
                colour = replace(best.colour, bends=(*best.colour.bends, 0.0)[:order])
                rival = self._race([best._replace(colour=colour)])
                if not self._long.prefers(rival, best):
                    break
                best = rival
            if best is not before:
                break
        return best

    def _with_best_filters(self, best: Noisy) -> Noisy:
        """Output error can spend poles on a line of the noise, or put a zero on the wrong side of the curve."""
        for _ in range(_MOST_ROUNDS):
            near = Neighbours(best.chain, self._short.fitter, self._fitting.random)
            chains = [*near.with_fresh_poles(_NEIGHBOURS), *near.with_other_splits(_NEIGHBOURS, self._fitting.delays)]
            rival = self._race([best._replace(chain=chain, starts=None) for chain in chains] or [best])
            gain, best = best.cost - rival.cost, min(best, rival, key=lambda model: model.cost)
            if not gain > 3 * self._long.charge:
                break
        return best

    def _with_best_curve(self, best: Noisy) -> Noisy:
        """The bare curve is sharper than the blurred one, and may need to be larger, or to have its terms elsewhere."""
        stated = self._stated
        for ladder in _ANY_CURVE if stated is None else [_ANY_CURVE[0] if stated == Spline() else stated.options()]:
            for shape in ladder:
                is_stand_in = (
                    stated is not None and shape is ladder[0] and best.chain.curves[self._place].shape != shape
                )
                rival = self._with_curve(best, shape)
                best = rival if is_stand_in or self._long.prefers(rival, best) else best
        return best

    def _with_curve(self, model: Noisy, shape: Shape) -> Noisy:
        fitting, trial = self._fitting, Trial(model.slid)
        z = fitting.fitter.signals(trial)[self._place]
        seen = z + model.colour.taps[0] * fitting.random.normal(size=len(z))
        trials = recurved(trial, self._place, shape, seen, fitting.scales, fitting.random)
        slide = (0.0,) if isinstance(shape, Spline) and not isinstance(shape.knots, tuple) else ()
        return self._race([model._replace(chain=each.chain, slide=slide) for each in trials])
