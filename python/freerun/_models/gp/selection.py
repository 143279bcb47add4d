"""Fitting processes on several sets of lags, and keeping those that run best on held-out blocks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array, Rows
from ..._base.errors import FreerunError
from ..._search import Control
from ..lagged import Lag, Training
from .inducing import Inducing, spread_out
from .kernels import Kernel
from .lag_sets import FEWEST_ROWS
from .member import Member, Posterior, lagged

MOST_EXACT = 2000
_FOLDS = 5
# The hyperparameters are fitted to this many samples.
_POINTS_IN_GUESS = 600
_LONGEST_TRIAL, _ROWS_IN_TRIAL = 1500, 15_000
# The likelihood trusts the samples to be independent, and so overfits. These are tried on its lengths and its noise.
_STRETCHES, _NOISES = (1.0, 2.0, 4.0), (1.0, 10.0, 100.0)
_SHORTLIST, _PICKS = 4, 6
_MOST_MEMBERS = 4


def blocks(training: Training, count: int) -> Rows:
    """The block that each row is held out in. They have equally many measurements, so that none is all gap."""
    is_measured = (training.shares > 0).any(axis=1)
    return np.maximum(np.cumsum(is_measured) - 1, 0) * count // max(int(is_measured.sum()), 1)


class Candidate(NamedTuple):
    lags: tuple[Lag, ...]
    kernels: tuple[Kernel, ...]
    """One for each output."""
    held_out: Array
    """The free run through each block by the fit to the others, and NaN where there is none."""
    cost: float


@dataclass
class Selection:
    training: Training
    signals: Array
    """Standardised."""
    lead: int
    parts: tuple[str, ...]
    control: Control

    def __post_init__(self) -> None:
        training, self._outputs = self.training, len(self.training.outputs)
        self.targets = np.where(training.shares > 0, self.signals[:, : self._outputs], np.nan)
        self.candidates: list[Candidate] = []
        rows, folds = np.flatnonzero(training.after(self.lead)), blocks(training, _FOLDS)
        self._folds, self._stretches = folds, list[Rows]()
        for stretch in np.split(rows, np.flatnonzero((np.diff(rows) > 1) | (np.diff(folds[rows]) > 0)) + 1):
            if sum(len(other) for other in self._stretches if folds[other[0]] == folds[stretch[0]]) < _LONGEST_TRIAL:
                first = np.argmax(np.isfinite(self.targets[stretch]).any(axis=1))
                self._stretches.append(stretch[first : first + _LONGEST_TRIAL])

    def rows(self, lags: Sequence[Lag], output: int, lead: int = 0) -> Rows:
        """Those that are measured, along with all their lags."""
        is_usable = self.training.is_complete(lags) & self.training.after(lead) & (self.training.shares[:, output] > 0)
        if (count := int(is_usable.sum())) < FEWEST_ROWS:
            raise FreerunError(
                f"Too few samples ({count}) have all their lags measured. Shorten the lags, or fit fr.NARX."
            )
        return np.flatnonzero(is_usable)

    def likeliest(self, lags: Sequence[Lag], has_prior: bool, most: int) -> tuple[tuple[Kernel, ...], float]:
        """Each output's kernel, and the log likelihood of a sample."""
        from .regressor import optimised

        found = []
        for output in range(self._outputs):
            rows = spread_out(self.signals, lags, self.rows(lags, output, self.lead), most)
            kernel, value = optimised(
                self.parts, lagged(self.signals, lags, rows), self.signals[rows, output], has_prior
            )
            found.append((kernel, value / len(rows)))
        return tuple(kernel for kernel, _ in found), sum(value for _, value in found)

    def by_likelihood(self, sets: Sequence[tuple[Lag, ...]]) -> list[Candidate]:
        """The paper's way: the lags and the kernel with the greatest marginal likelihood."""
        lags = (
            max(sets, key=lambda lags: self.likeliest(lags, False, _POINTS_IN_GUESS)[1]) if len(sets) > 1 else sets[0]
        )
        self._try(lags, self.likeliest(lags, False, MOST_EXACT)[0], 1.0, _NOISES[:1])
        return self.candidates

    def by_free_run(self, sets: Sequence[tuple[Lag, ...]]) -> None:
        likeliest = {}
        for place, lags in enumerate(sets):
            self.control.progress.show("Trying lags", place / len(sets))
            likeliest[lags] = self.likeliest(lags, True, _POINTS_IN_GUESS)[0]
            self._try(lags, likeliest[lags], _STRETCHES[0], _NOISES)
        best = min(each.cost for each in self.candidates)
        ranked = dict.fromkeys(
            each.lags for each in sorted(self.candidates, key=lambda each: each.cost) if each.cost < 4 * best
        )
        for lags in list(ranked)[:_SHORTLIST]:
            for stretch in _STRETCHES[1:] if self.parts != ("linear",) else ():
                self.control.progress.show("Trying length scales")
                self._try(lags, likeliest[lags], stretch, _NOISES)

    def averaged(self) -> list[tuple[Candidate, float]]:
        """Candidates and their shares, added one at a time as most lowers the held-out error (Caruana et al., 2004)."""
        picks = [int(np.argmin([each.cost for each in self.candidates]))]
        # Among so many, a poor one can cancel another's errors by luck.
        close = [n for n, each in enumerate(self.candidates) if each.cost <= 2 * self.candidates[picks[0]].cost]
        while len(picks) < _PICKS:
            total = sum(self.candidates[pick].held_out for pick in picks)
            allowed = close if len(set(picks)) < _MOST_MEMBERS else picks
            picks.append(
                min(allowed, key=lambda n: self.cost((total + self.candidates[n].held_out) / (len(picks) + 1)))
            )
        return [(self.candidates[pick], count / _PICKS) for pick, count in Counter(picks).most_common()]

    def cost(self, run: Array) -> float:
        squares = ((run - self.targets) ** 2)[np.concatenate(self._stretches)]
        return float(np.nanmean(squares)) if np.isfinite(squares).any() else 1.0

    def member(self, candidate: Candidate, share: float) -> Member:
        """Fitted to everything."""
        posteriors = []
        for output, kernel in enumerate(candidate.kernels):
            if len(rows := self.rows(candidate.lags, output)) <= MOST_EXACT:
                posteriors.append(
                    Posterior.exact(kernel, lagged(self.signals, candidate.lags, rows), self.signals[rows, output])
                )
            else:
                posteriors.append(Inducing(kernel, self.signals, candidate.lags, output, [rows]).posterior(kernel))
        return Member(candidate.lags, tuple(posteriors), share)

    def _try(self, lags: tuple[Lag, ...], kernels: Sequence[Kernel], stretch: float, noises: Sequence[float]) -> None:
        models = []
        for output, kernel in enumerate(kernels):
            rows = self.rows(lags, output)
            rows = rows[:: len(rows) // _ROWS_IN_TRIAL + 1]
            folds = [rows[self._folds[rows] == fold] for fold in range(_FOLDS)]
            models.append(Inducing(kernel.stretched(stretch, 1), self.signals, lags, output, folds))
        for noise in noises:
            own, run = (
                tuple(kernel.stretched(stretch, noise) for kernel in kernels),
                np.full(self.targets.shape, np.nan),
            )
            for fold in range(_FOLDS):
                member = Member(lags, tuple(model.posterior(k, fold) for model, k in zip(models, own, strict=True)))
                for rows in (rows for rows in self._stretches if self._folds[rows[0]] == fold):
                    window = self.signals[rows[0] - self.lead : rows[-1] + 1]
                    found = member.run(window, np.zeros((len(window), self._outputs), bool), self.lead)
                    run[rows] = np.nan_to_num(found, nan=1e3).clip(-1e3, 1e3)
            self.candidates.append(Candidate(lags, own, run, self.cost(run)))
