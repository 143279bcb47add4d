"""The default search for a chain of given orders: many starts, raced on ever more of the data."""

from collections.abc import Sequence

import numpy as np

from ..._search import Control, Objective, evolve
from ...optimizers import JADE
from .curves import Static
from .fitter import EXACT, ChainFitter, Trial
from .starts import Order, Roots, StartGenerator

_SHORT = 2000
_SPLITS, _RANDOM = 160, 24
_FINALISTS = 4
_MOST_ROUNDS = 8
# A round that saves less than this share of the cost has found the same minimum.
_SAME = 0.005


class Search:
    def __init__(self, fitter: ChainFitter, control: Control, random: np.random.Generator) -> None:
        self.fitter, self.short, self._control, self._random = fitter, fitter.excerpt(_SHORT), control, random
        self.found: list[Trial] = []
        """Every finalist so far, best first."""

    def run(self, layout: Sequence[Order | Static], linear: Roots, delays: range) -> Trial:
        """`linear` is the best linear approximation, and `delays` those that are allowed."""
        generator = StartGenerator(layout, self.short, self._random)
        first = min(max(linear.delay, delays[0]), delays[-1])
        best = self.race([*generator.splits(linear.delayed(first), _SPLITS), *generator.at_random(_RANDOM // 3, first)])
        idle = 0
        for _ in range(_MOST_ROUNDS):
            if best.cost <= EXACT or idle == 2:
                break
            delay, before = best.chain.delay, best.cost
            best = self.race(self.reshaped(best, layout, delays), best)
            if best.cost > EXACT:
                starts = [*generator.at_random(_RANDOM, delay, best.chain), *generator.at_random(_RANDOM, delay)]
                # An even curve hides the delay from a linear model.
                starts += (
                    [t for d in delays[:4] for t in generator.at_random(_RANDOM // 4, d)] if best.cost > 20 else []
                )
                best = self.race(
                    [*starts, *(self._evolved(best) if idle and not self._is_confirmed(best) else [])], best
                )
            idle = idle + 1 if best.cost > (1 - _SAME) * before else 0
        return best

    def reshaped(self, best: Trial, layout: Sequence[Order | Static], delays: range) -> list[Trial]:
        """The best chain's own roots shared out afresh, which are far truer than a linear model's."""
        generator, roots = StartGenerator(layout, self.short, self._random), Roots.of(best.chain)
        nearby = [delay for delay in range(roots.delay - 2, roots.delay + 2) if delay in delays]
        return [
            t for d in nearby for t in generator.splits(roots.delayed(d), _SPLITS // (2 if d == roots.delay else 8))
        ]

    def race(self, starts: Sequence[Trial], best: Trial | None = None) -> Trial:
        """A curve that starts straight is solved for in the first step, which is enough to rank the starts."""
        trials = self.short.descend(starts, 3)
        trials = self.short.descend(trials[: max(len(trials) // 4, 2 * _FINALISTS)], 12)
        trials = sorted(map(self.short.honest, trials[: 3 * _FINALISTS]), key=lambda trial: trial.cost)
        distinct = [t for n, t in enumerate(trials) if n == 0 or t.cost > (1 + _SAME / 10) * trials[n - 1].cost]
        onward = self.fitter.descend if self.fitter is self.short else self.fitter.adopt
        finalists = onward([t for t in distinct[:_FINALISTS] if t.cost < 30 * distinct[0].cost + EXACT], 25)
        if finalists and finalists[0].cost < (best.cost if best else np.inf):
            finalists[:1] = self.fitter.descend(finalists[:1], 100, 1e-5, is_final=finalists[0].cost < 1e-4)
        finalists = list(map(self.fitter.honest, finalists))
        self.found = sorted([*self.found, *finalists], key=lambda trial: trial.cost)
        best = min([*finalists, *([best] if best else [])], key=lambda trial: trial.cost, default=trials[0])
        self._control.progress.show("Searching", best=best.cost)
        return best

    def _is_confirmed(self, best: Trial) -> bool:
        return sum(trial.cost < (1 + _SAME) * best.cost for trial in self.found) >= 4

    def _evolved(self, like: Trial) -> list[Trial]:
        """The ends of a few population searches."""
        fitter, seed = self.short, int(self._random.integers(2**32))
        objective = Objective(fitter.problem(like.chain), *fitter.box(like.chain), np.empty((0, 0)))
        runs = evolve(objective, JADE(population=40, generations=100), self._control, seed, 4, np.inf)
        if self._control.is_interrupted:
            raise KeyboardInterrupt
        fitter.kernels.evaluations += sum(run.evaluations for run in runs)
        return [fitter.trial(like.chain, run.x, run.cost) for run in runs]
