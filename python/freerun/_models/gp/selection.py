"""Fitting processes on several sets of lags, and comparing them by cross-validation on contiguous blocks."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array, Rows
from ..._base.errors import FreerunError
from ..._estimation.holdout import held_out_blocks
from ..._search import Control
from ..lagged import Lag, Training
from .kernels import Kernel, likeliest_kernel
from .lag_sets import FEWEST_ROWS
from .member import ROWS_IN_BLOCK, Member, Posterior, bounded, lagged

# An exact fit's time grows as the cube of its samples. One likelihood takes about 0.2 s at the first of these sizes,
# and 10 ms at the second, which is what the hyperparameters of each set of lags are fitted to.
MOST_EXACT = 2000
SUBSAMPLE = 600
MOST_INDUCING = 700
"""It bounds the time of a run, which is proportional to the points."""
FOLDS = 5
"""The usual compromise: each fit keeps most of the data, and each block is long enough to run free in."""
# Ranking the candidates does not need all of a long record: this many rows to fit to, and to run in each block.
_ROWS_IN_TRIAL = 15_000
_ROWS_RUN = 1500
# The likelihood takes the samples to be independent, and so overfits. Smoother processes are therefore tried too.
# Factors of 4 and 100 gained nothing more on simulated plants.
_LENGTH_FACTORS = (1.0, 2.0)
_NOISE_FACTORS = (1.0, 10.0)
# Each member adds to the time of a run. On simulated plants one pick was 3 % worse, and six were no better.
_PICKS = 4


class Candidate(NamedTuple):
    member: Member
    """Fitted to all the blocks, through inducing points."""
    folds: list[Member]
    """Each fitted without one block."""
    held_out: Array
    """Their runs through those blocks, by the selection's criterion."""
    is_smoothed: bool
    """Whether its length scales or noise are above the likeliest."""


class Selection:
    """The candidates so far. A sample's noise variance is its kernel's divided by its weight."""

    def __init__(
        self, training: Training, signals: Array, lead: int, parts: tuple[str, ...], is_one_step: bool, control: Control
    ) -> None:
        """`signals` are those of `training`, standardised, and `lead` is the longest lag that will be tried."""
        self.training, self.signals, self.lead = training, signals, lead
        self._parts, self._is_one_step, self._control = parts, is_one_step, control
        self.is_measured = training.shares > 0
        self.targets = np.where(self.is_measured, signals[:, : len(training.outputs)], np.nan)
        # With a mean of one, so that their scale does not matter. The floor keeps a noise variance finite.
        self.weights = np.maximum(training.shares / training.shares.mean(axis=0, where=self.is_measured), 1e-12)
        self.candidates: list[Candidate] = []
        self._blocks = held_out_blocks(self.is_measured.any(axis=1), FOLDS)
        self._fallback: tuple[tuple[Lag, ...], list[Kernel]] | None = None

    def search(self, sets: Sequence[tuple[Lag, ...]], polish: bool) -> None:
        """Leaves at least one candidate, however soon it is halted."""
        with self._control.stoppable():
            if polish:
                self._by_cross_validation(sets)
            else:
                self._by_likelihood(sets)
        if not self.candidates:
            lags, kernels = self._fallback or (sets[0], self._likeliest(sets[0], polish, SUBSAMPLE)[0])
            self._try(lags, kernels, 1.0, [1.0], SUBSAMPLE, lambda: None)

    def picks(self) -> list[tuple[Candidate, float]]:
        """Candidates and their shares, by forward ensemble selection with replacement (Caruana et al., 2004)."""
        picks: list[int] = []
        total = np.zeros(self.targets.shape)
        for count in range(1, _PICKS + 1):
            picks.append(int(np.argmin([self.cost((total + each.held_out) / count) for each in self.candidates])))
            total += self.candidates[picks[-1]].held_out
        return [(self.candidates[pick], count / _PICKS) for pick, count in Counter(picks).most_common()]

    def cost(self, run: Array) -> float:
        """The weighted mean square error, where there is both a run and a measurement."""
        squares = (run - self.targets) ** 2
        counts = np.isfinite(squares)
        return float(np.average(squares[counts], weights=self.training.shares[counts])) if counts.any() else 1.0

    def run(self, folds: Sequence[Member], is_one_step: bool, most_rows: int = _ROWS_RUN) -> Array:
        """Each member's run through about the first `most_rows` of its block, and NaN elsewhere."""
        run = np.full(self.targets.shape, np.nan)
        is_fed = self.is_measured if is_one_step else np.zeros(run.shape, bool)
        has_history = self.training.after(self.lead)
        for block, member in enumerate(folds):
            rows = np.flatnonzero(has_history & (self._blocks == block))
            rows = rows[rows >= np.argmax(self.is_measured.any(axis=1) & (self._blocks == block))][:most_rows]
            for segment in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
                if len(segment):
                    window = slice(segment[0] - self.lead, segment[-1] + 1)
                    run[segment] = bounded(member.run(self.signals[window], is_fed[window], self.lead))
        return run

    def refitted(self, member: Member) -> Member:
        """With the same kernels, fitted to every sample, and exactly if they are few enough."""
        posteriors = []
        for output, own in enumerate(member.posteriors):
            self._control.check()
            rows = self._rows(member.lags, output)
            if len(rows) <= MOST_EXACT:
                posteriors.append(Posterior.exact(own.kernel, *self._samples(member.lags, output, rows)))
            else:
                model = self._sparse(own.kernel, member.lags, output, [rows], self._control.check)
                posteriors.append(model.posterior(own.kernel))
        return Member(member.lags, tuple(posteriors), member.share)

    def _by_cross_validation(self, sets: Sequence[tuple[Lag, ...]]) -> None:
        for place, lags in enumerate(sets):
            kernels, _ = self._likeliest(lags, True, SUBSAMPLE)
            self._fallback = lags, kernels
            for factor in [1.0] if self._parts == ("linear",) else _LENGTH_FACTORS:
                self._control.progress.show("Trying lags", place / len(sets))
                self._try(lags, kernels, factor, _NOISE_FACTORS, _ROWS_IN_TRIAL, self._control.check)

    def _by_likelihood(self, sets: Sequence[tuple[Lag, ...]]) -> None:
        """The method of Worden et al.: the lags and the kernel with the greatest marginal likelihood."""
        lags = sets[0]
        if len(sets) > 1:
            found = {lags: self._likeliest(lags, False, SUBSAMPLE) for lags in sets}
            lags = max(sets, key=lambda lags: found[lags][1])
            self._fallback = lags, found[lags][0]
        kernels, _ = self._likeliest(lags, False, MOST_EXACT)
        self._fallback = self._fallback or (lags, kernels)
        self._try(lags, kernels, 1.0, [1.0], _ROWS_IN_TRIAL, self._control.check)

    def _rows(self, lags: Sequence[Lag], output: int, lead: int = 0) -> Rows:
        """Those that are measured, along with all their lags."""
        rows = np.flatnonzero(self.training.is_complete(lags) & self.training.after(lead) & self.is_measured[:, output])
        if len(rows) < FEWEST_ROWS:
            raise FreerunError(
                f"Too few samples ({len(rows)}) have all their lags measured. Shorten the lags, or fit fr.NARX."
            )
        return rows

    def _samples(self, lags: Sequence[Lag], output: int, rows: Rows) -> tuple[Array, Array, Array]:
        """The points, targets and weights of some rows."""
        return lagged(self.signals, lags, rows), self.signals[rows, output], self.weights[rows, output]

    def _likeliest(self, lags: Sequence[Lag], has_prior: bool, most_rows: int) -> tuple[list[Kernel], float]:
        """Each output's kernel, and the log likelihood per sample."""
        kernels = []
        total = 0.0
        for output in range(self.targets.shape[1]):
            rows = _subsample(self.signals, lags, self._rows(lags, output, self.lead), most_rows)
            kernel, value = likeliest_kernel(self._parts, *self._samples(lags, output, rows), has_prior, self._control)
            kernels.append(kernel)
            total += value / len(rows)
        return kernels, total

    def _sparse(
        self, kernel: Kernel, lags: Sequence[Lag], output: int, blocks: Sequence[Rows], check: Callable[[], None]
    ) -> "SubsetOfRegressors":
        rows = np.concatenate(blocks)
        points = lagged(self.signals, lags, _subsample(self.signals, lags, rows, MOST_EXACT))
        model = SubsetOfRegressors(kernel, points, len(rows), len(blocks))
        for block, own in enumerate(blocks):
            for part in np.array_split(own, len(own) // ROWS_IN_BLOCK + 1):
                check()
                model.add(block, *self._samples(lags, output, part))
        return model

    def _try(
        self,
        lags: tuple[Lag, ...],
        kernels: Sequence[Kernel],
        length_factor: float,
        noise_factors: Sequence[float],
        most_rows: int,
        check: Callable[[], None],
    ) -> None:
        """Adds a candidate for each factor on the noise. `check` raises to halt."""
        models = []
        for output, kernel in enumerate(kernels):
            check()
            rows = self._rows(lags, output)
            rows = rows[:: len(rows) // most_rows + 1]
            blocks = [rows[self._blocks[rows] == block] for block in range(FOLDS)]
            models.append(self._sparse(kernel.scaled(length_factor, 1), lags, output, blocks, check))
        for factor in noise_factors:
            members = []
            for block in [None, *range(FOLDS)]:
                posteriors = (model.posterior(model.kernel.scaled(1, factor), block) for model in models)
                members.append(Member(lags, tuple(posteriors)))
            held_out = self.run(members[1:], self._is_one_step)
            self.candidates.append(Candidate(members[0], members[1:], held_out, max(length_factor, factor) > 1))


class SubsetOfRegressors:
    """A process as a linear model in a few inducing points, which any number of samples can be streamed through.

    See Rasmussen and Williams (2006), section 8.3.1. The normal equations are kept block by block, to leave one out.
    """

    def __init__(self, kernel: Kernel, points: Array, samples: int, blocks: int) -> None:
        """Picks among `points` by a pivoted Cholesky factorisation."""
        from scipy.linalg import lapack

        matrix = kernel.between(points, points)
        # It stops when the variance left is far below the noise that the samples average down to, or is rounding.
        tolerance = max(1e-3 * kernel.noise * len(points) / samples, 1e-13 * matrix.diagonal().max())
        factor, order, rank, _ = lapack.dpstrf(matrix.T, tol=tolerance, lower=True, overwrite_a=True)
        rank = min(max(rank, 1), MOST_INDUCING)
        self.kernel = kernel
        self._points = points[order[:rank] - 1]
        self._factor = np.tril(factor[:rank, :rank])
        self._samples_per_point = samples / rank
        self._sums = np.zeros((blocks, rank + 1, rank + 1))

    def add(self, block: int, points: Array, targets: Array, weights: Array) -> None:
        from scipy.linalg import solve_triangular

        covariances = self.kernel.between(points, self._points).T
        features = solve_triangular(self._factor, covariances, lower=True, overwrite_b=True, check_finite=False)
        columns = np.vstack([features, targets])
        columns *= np.sqrt(weights)
        self._sums[block] += columns @ columns.T

    def posterior(self, kernel: Kernel, without: int | None = None) -> Posterior:
        """`kernel` may differ from the first in its noise."""
        from scipy.linalg import cho_factor, cho_solve, solve_triangular

        sums = sum((own for block, own in enumerate(self._sums) if block != without), np.zeros(self._sums.shape[1:]))
        matrix = sums[:-1, :-1]
        matrix[np.diag_indices(len(matrix))] += kernel.noise + 1e-13 * matrix.diagonal()  # Jitter, above rounding.
        solved = cho_solve(cho_factor(matrix, check_finite=False), sums[:-1, -1], check_finite=False)
        weights = solve_triangular(self._factor, solved, lower=True, trans="T", check_finite=False)
        return Posterior(kernel, self._points, weights, self._samples_per_point)


def _subsample(signals: Array, lags: Sequence[Lag], rows: Rows, count: int) -> Rows:
    """That many of the rows: evenly spaced, but for a tenth that lie farthest out, where a model is least sure."""
    if len(rows) <= count:
        return rows
    sizes = sum((signals[rows - lag, signal] ** 2 for signal, lag in lags), np.zeros(1))
    farthest = np.argsort(sizes)[-min(len(rows) // 20, count) :][::-1]
    picks = np.r_[
        farthest[:: max(10 * len(farthest) // count, 1)], np.arange(count * 9 // 10) * len(rows) // (count * 9 // 10)
    ]
    return rows[np.unique(picks)[:count]]
