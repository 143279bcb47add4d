"""Noise that enters before the curve: the search for its level and colour, and for the bare curve."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .chain import Chain
from .curves import Polynomial, Shape, Sigmoids, Spline
from .filters import Filter
from .fitter import ChainFitter, Trial
from .fitting import Fitting
from .likelihood import Likelihood, NoisyChain
from .sizes import with_shape
from .starts import Roots, StartGenerator, layout_of

_ANY_CURVE = [Spline().options()[:4], Sigmoids().options()[:4], Polynomial().options()[1:4]]
"""A finer spline grows ripples, which the quadrature takes for variance that the Kalman filter can use."""
_SAMPLES_IN_RACE, _SAMPLES_IN_CHOICE = 3000, 16_000
"""About as in the plain search. The races have more, since the noise hides small differences."""
_HIGHEST_ORDER = 4
"""Of the noise's autoregression. The Kalman filter's work grows as the cube of its states."""
_NEIGHBOURS, _FINALISTS, _MOST_ROUNDS, _ITERATIONS = 12, 3, 4, 40
"""Bounds on the time, well under the plain search's, as a run of the Kalman filter costs ten or more of a chain's."""
_DITHER = 3e-3
"""White noise of this share of the output error is added to the output. With a very quiet sensor, the likelihood would
otherwise bend the curve to explain faint high frequencies, at which filters of low order are never right."""
_FIRST_COLOURS = [(0.0, 0.0), (-1.5, 0.0), (-2.0, 1.5)]
"""The bends of a white noise, a slow one, and a smooth one."""


class NoiseSearch:
    """Maximum likelihood, from an output-error fit whose curve is blurred."""

    def __init__(self, fitting: Fitting, plain: Trial) -> None:
        self._fitting = fitting
        # Output error tells the splits apart poorly under such noise, so its runners-up get a turn too.
        self._chains = [trial.chain for trial in [plain, *fitting.rivals]]
        self._error = math.sqrt(max(plain.cost, 1e-8) / 100)
        """The output error's size, over the output's. The floor keeps its logarithm finite."""
        ((self._place, self._stated),) = fitting.form.shapes.items()
        self._short = self._dithered(fitting.fitter.excerpt(_SAMPLES_IN_RACE))
        self._long = self._dithered(fitting.fitter.excerpt(_SAMPLES_IN_CHOICE))
        self._latest: NoisyChain | None = None

    def run(self) -> None:
        self._latest = best = self._race([self._with_noise(chain) for chain in self._chains])
        best = self._with_best_filters(self._with_best_colour(best))
        # A truer curve shows finer differences between filters.
        best = self._with_best_colour(self._with_best_filters(self._with_best_curve(best)))
        self._latest = self._dithered(self._fitting.final_fitter(best.chain)).descend([best], _ITERATIONS)[0]

    def best(self) -> NoisyChain | None:
        """So far, with the dither taken out of the output's noise."""
        if not (best := self._latest):
            return None
        self._fitting.notes.append(f"The likelihood was fitted with dither of {_DITHER:.1%} of the output error added.")
        variance = math.exp(2 * best.log_output_std) - (_DITHER * self._error) ** 2
        log_std = math.log(variance) / 2 if variance > 0 else -math.inf
        return best._replace(chain=best.shifted_chain, shift=(), log_output_std=log_std)

    def _dithered(self, fitter: ChainFitter) -> Likelihood:
        normal = self._fitting.random.normal
        records = [replace(r, measured=normal(np.asarray(r.measured), _DITHER * self._error)) for r in fitter.records]
        return Likelihood(replace(fitter, records=records))

    def _race(self, starts: Sequence[NoisyChain]) -> NoisyChain:
        """Successive halving, as in `Multistart`."""
        self._fitting.control.progress.show("Following the noise")
        if len(starts) > _FINALISTS:
            starts = self._short.descend(starts, 8)
            starts = self._short.descend(starts[: 2 * _FINALISTS], 20)
            starts = [start._replace(starts=None) for start in starts[:_FINALISTS]]
        return self._long.descend(self._long.descend(starts, 12)[:1], _ITERATIONS)[0]

    def _with_noise(self, chain: Chain) -> NoisyChain:
        """The noises come first, or the filters would bend to make up for a wrong colour and lose their split."""
        # At first nearly all of the output error is put down to the process noise.
        std = self._error * float(self._long.fitter.signals(Trial(chain))[self._place].std())
        starts = [NoisyChain(chain, Filter(bends, (std,)), math.log(self._error / 30)) for bends in _FIRST_COLOURS]
        return self._short.descend(starts, 20, is_chain_held=True)[0]

    def _with_best_colour(self, best: NoisyChain) -> NoisyChain:
        """Raises the noise's order while that pays or, if it does not at all, lowers it."""
        first = best
        for change in (1, -1):
            while 0 <= len(best.colour.bends) + change <= _HIGHEST_ORDER:
                bends = (*best.colour.bends, 0.0) if change > 0 else best.colour.bends[:-1]
                rival = self._race([best._replace(colour=replace(best.colour, bends=bends))])
                if not self._long.prefers(rival, best):
                    break
                self._latest = best = rival
            if best is not first:
                break
        return best

    def _with_best_filters(self, best: NoisyChain) -> NoisyChain:
        """Output error can spend poles on a line of the noise, or put a zero on the wrong side of the curve."""
        for _ in range(_MOST_ROUNDS):
            generator = StartGenerator(layout_of(best.chain), self._short.fitter, self._fitting.random)
            chains = list(generator.with_new_poles(best.chain, _NEIGHBOURS))
            roots = Roots.of(best.chain)
            for delay in sorted({roots.delay - 1, roots.delay, roots.delay + 1} & set(self._fitting.delays)):
                splits = generator.splits(roots.delayed(delay), _NEIGHBOURS // (1 if delay == roots.delay else 4))
                chains += [generator.with_filters_of(best.chain, split.chain) for split in splits]
            rival = self._race([best._replace(chain=chain, starts=None) for chain in chains] or [best])
            gain = best.cost - rival.cost
            if gain > 0:
                self._latest = best = rival
            # A gain that a few more values could give by chance is from the same minimum.
            if not gain > 3 * self._long.penalty:
                break
        return best

    def _with_best_curve(self, best: NoisyChain) -> NoisyChain:
        """The bare curve is sharper than the blurred one, and may need to be larger, or to have its terms elsewhere."""
        if self._stated is None:
            shapes = [shape for sizes in _ANY_CURVE for shape in sizes]
        else:
            shapes = list(_ANY_CURVE[0] if self._stated == Spline() else self._stated.options())
        for shape in shapes:
            rival = self._with_curve(best, shape)
            # A stated spline is always placed anew, for the wider input that the noise gives it.
            if (isinstance(self._stated, Spline) and shape is shapes[0]) or self._long.prefers(rival, best):
                self._latest = best = rival
        return best

    def _with_curve(self, model: NoisyChain, shape: Shape) -> NoisyChain:
        trial = Trial(model.shifted_chain)
        z = self._fitting.fitter.signals(trial)[self._place]
        z = z + model.colour.taps[0] * self._fitting.random.normal(size=len(z))
        trials = with_shape(trial, self._place, shape, z, self._fitting.scales, self._fitting.random)
        shift = (0.0,) if isinstance(shape, Spline) and not isinstance(shape.knots, tuple) else ()
        return self._race([model._replace(chain=each.chain, shift=shift) for each in trials])
