"""A process as a linear model in a few of its points, which any number of samples can be streamed through."""

from collections.abc import Sequence

import numpy as np

from ..._base.arrays import Array, Rows
from ..lagged import Lag
from .kernels import Kernel
from .member import Posterior, lagged

MOST_INDUCING = 700
_CANDIDATES, _ROWS_IN_BLOCK = 2000, 4096


def spread_out(signals: Array, lags: Sequence[Lag], rows: Rows, count: int) -> Rows:
    """That many of the rows: evenly spaced, but for a tenth that lie farthest out, where a model is least sure."""
    if len(rows) <= count:
        return rows
    sizes = sum((signals[rows - lag, signal] ** 2 for signal, lag in lags), np.zeros(1))
    farthest = np.argsort(sizes)[-min(len(rows) // 20, count) :][::-1]
    picks = np.r_[
        farthest[:: max(10 * len(farthest) // count, 1)], np.arange(count * 9 // 10) * len(rows) // (count * 9 // 10)
    ]
    return rows[np.unique(picks)[:count]]


class Inducing:
    """Points are picked one by one where those so far leave the most variance, until that is lost in the noise."""

    def __init__(self, kernel: Kernel, signals: Array, lags: Sequence[Lag], output: int, folds: Sequence[Rows]) -> None:
        """`folds` has the rows of each block that may be held out."""
        from scipy.linalg import lapack, solve_triangular

        rows = np.concatenate(folds)
        points = lagged(signals, lags, spread_out(signals, lags, rows, _CANDIDATES))
        matrix = kernel.between(points, points)
        least = max(1e-3 * kernel.noise * min(len(points) / len(rows), 1), 1e-13 * matrix.diagonal().max())
        factor, order, rank, _ = lapack.dpstrf(matrix.T, tol=least, lower=True, overwrite_a=True)
        rank = min(max(rank, 1), MOST_INDUCING)
        self._points, self._factor, self._rows = points[order[:rank] - 1], np.tril(factor[:rank, :rank]), len(rows)
        self._sums = np.zeros((len(folds), rank + 1, rank + 1))
        for total, fold in zip(self._sums, folds, strict=True):
            for block in np.array_split(fold, len(fold) // _ROWS_IN_BLOCK + 1):
                links = kernel.between(lagged(signals, lags, block), self._points).T
                features = solve_triangular(self._factor, links, lower=True, overwrite_b=True, check_finite=False)
                columns = np.vstack([features, signals[block, output]])
                total += columns @ columns.T

    def posterior(self, kernel: Kernel, without: int | None = None) -> Posterior:
        """`kernel` may differ from the first in its noise."""
        from scipy.linalg import cho_factor, cho_solve, solve_triangular

        sums = self._sums.sum(axis=0) - (0 if without is None else self._sums[without])
        matrix = sums[:-1, :-1]
        matrix[np.diag_indices(len(matrix))] += kernel.noise + 1e-13 * matrix.diagonal()
        solved = cho_solve(cho_factor(matrix, check_finite=False), sums[:-1, -1], check_finite=False)
        weights = solve_triangular(self._factor, solved, lower=True, trans="T", check_finite=False)
        return Posterior(kernel, self._points, weights, max(self._rows / len(self._points), 1.0))
