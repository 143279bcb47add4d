"""One fitted process for each output, on one set of lags. All its signals are standardised."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ... import _core
from ..._base.arrays import Array, Mask
from ..._base.errors import whole_number
from ..._base.settings import backend
from ..._io.model_file import restored
from ..lags import LONGEST_LAG, Lag
from .kernels import Kernel, parts_of

_MOST_POINTS = 3000  # In a saved process, whose covariance matrix will be built. No fit makes one so large.
ROWS_IN_BLOCK = 2048
"""The rows whose covariances with a process's points are held at once: some tens of megabytes."""


def bounded(run: Array) -> Array:
    """With a diverged run held at 1,000 standard deviations: worse than any stable one, but safe to square."""
    return np.nan_to_num(run, nan=1e3).clip(-1e3, 1e3)


def lagged(signals: Array, lags: Sequence[Lag], rows: Any) -> Array:
    """A point for each of some rows."""
    channels, delays = np.array(lags).T
    return signals[np.asarray(rows)[:, None] - delays, channels]


@dataclass(frozen=True, eq=False)
class Posterior:
    """Its mean at x is the sum of weights[i] k(x, points[i]).

    The samples' own weights are in that mean. Its variance takes them all to have the average weight.
    """

    kernel: Kernel
    points: Array
    weights: Array
    samples_per_point: float = 1.0
    """Above one for inducing points."""

    @classmethod
    def exact(cls, kernel: Kernel, points: Array, targets: Array, sample_weights: Array | float = 1.0) -> Self:
        from scipy.linalg import cho_solve

        return cls(kernel, points, cho_solve((_cholesky(kernel, points, sample_weights), True), targets))

    @cached_property
    def regressor(self) -> Any:
        """scikit-learn's, with the same mean."""
        from sklearn.gaussian_process import GaussianProcessRegressor

        regressor = GaussianProcessRegressor(self.kernel.for_scikit_learn(), alpha=0.0, optimizer=None)
        return regressor.fit(self.points, self.targets)

    @property
    def targets(self) -> Array:
        """Those that give this mean. For an exact fit with equal weights they are the measured ones."""
        return self.kernel.between(self.points, self.points) @ self.weights + self.kernel.noise * self.weights

    @cached_property
    def _factor(self) -> Array:
        return _cholesky(self.kernel, self.points, self.samples_per_point)

    @property
    def leverage(self) -> float:
        """The mean of the hat matrix's diagonal: the fit's degrees of freedom, as a share of its samples."""
        return float(np.mean(self.standard_deviations(self.points) ** 2) / self.kernel.noise)

    def standard_deviations(self, points: Array) -> Array:
        """Of the function at each point, without the noise (Rasmussen and Williams, 2006, eq. 2.26)."""
        from scipy.linalg import solve_triangular

        found = []
        for block in np.array_split(points, len(points) // ROWS_IN_BLOCK + 1):
            prior = np.zeros(len(block))
            for part, variance, _ in self.kernel.terms():
                prior += variance * ((block**2).sum(axis=1) + 1) if part == "linear" else variance
            covariances = self.kernel.between(self.points, block)
            explained = solve_triangular(self._factor, covariances, lower=True, check_finite=False)
            found.append(np.sqrt(np.maximum(prior - (explained**2).sum(axis=0), 0)))
        return np.concatenate(found)


def _cholesky(kernel: Kernel, points: Array, sample_weights: Array | float) -> Array:
    """Of the covariance of noisy samples. The noise is kept above rounding, so that this exists."""
    matrix = kernel.between(points, points)
    matrix.flat[:: len(matrix) + 1] += np.maximum(kernel.noise / sample_weights, 1e-14 * matrix.diagonal().max())
    return np.asarray(np.linalg.cholesky(matrix), float)


@dataclass(frozen=True, eq=False)
class Member:
    lags: tuple[Lag, ...]
    posteriors: tuple[Posterior, ...]
    share: float = 1.0
    """Its weight in the average."""

    @property
    def lead(self) -> int:
        return max(lag for _, lag in self.lags)

    @cached_property
    def _processes(self) -> dict[str, _core.Process]:
        return {}

    def _process(self, row_size: int) -> _core.Process:
        name = backend()
        if name not in self._processes:
            linear = np.zeros((len(self.posteriors), 1 + len(self.lags)))
            parts = []
            for output, own in enumerate(self.posteriors):
                for part, variance, lengths in own.kernel.terms():
                    if part == "linear":
                        linear[output] = variance * np.r_[own.weights.sum(), own.weights @ own.points]
                    else:
                        parts.append((output, part, lengths.tolist(), own.points, variance * own.weights))
            self._processes[name] = _core.Process(self.lags, linear.tolist(), parts, row_size, name)
        return self._processes[name]

    def run(self, signals: Array, is_fed: Mask, lead: int, horizon: int = 1) -> Array:
        """The outputs after the first `lead` rows, with the marked ones fed back from `horizon` rows before."""
        signals, is_fed = (np.ascontiguousarray(rows[lead - self.lead :]) for rows in (signals, is_fed))  # type: ignore[assignment]
        return self._process(signals.shape[1]).predict(signals, is_fed, horizon).reshape(-1, len(self.posteriors))

    def disturbed(self, signals: Array, is_fed: Mask, lead: int, noises: Array) -> Array:
        """A free run for each sequence of noise that is added to its outputs."""
        signals, is_fed = (np.ascontiguousarray(rows[lead - self.lead :]) for rows in (signals, is_fed))  # type: ignore[assignment]
        each = list(np.ascontiguousarray(noises).reshape(len(noises), -1))
        return self._process(signals.shape[1]).simulate(signals, is_fed, each, None).reshape(noises.shape)

    def standard_deviations(self, signals: Array, lead: int) -> Array:
        points = lagged(signals, self.lags, np.arange(lead, len(signals)))
        return np.array([own.standard_deviations(points) for own in self.posteriors]).T

    def with_kernels(self, kernels: Sequence[Kernel]) -> Self:
        pairs = zip(kernels, self.posteriors, strict=True)
        each = (old if new == old.kernel else Posterior.exact(new, old.points, old.targets) for new, old in pairs)
        return replace(self, posteriors=tuple(each))

    def describe(self) -> dict[str, Any]:
        outputs = []
        for own in self.posteriors:
            arrays = {"logs": own.kernel.logs, "points": own.points.tolist(), "weights": own.weights.tolist()}
            outputs.append(arrays | {"crowding": own.samples_per_point})
        return {"lags": self.lags, "share": self.share, "outputs": outputs}

    @classmethod
    def restore(cls, saved: Mapping[str, Any], kernel: str, outputs: int, signals: int) -> Self:
        lags = []
        for signal, lag in saved["lags"]:
            signal = whole_number(signal, "A signal", 0, signals - 1)
            lags.append(Lag(signal, whole_number(lag, "A lag", 1 if signal < outputs else 0, LONGEST_LAG)))
        first = Kernel.first(parts_of(kernel), len(lags), 1.0, 1.0)
        posteriors = []
        for own in saved["outputs"]:
            points, weights = np.array(own["points"], float), np.array(own["weights"], float)
            logs = restored(tuple[float, ...], own["logs"])
            samples_per_point = restored(float, own["crowding"])
            is_matching = weights.ndim == 1 and points.shape == (weights.size, len(lags))
            if not (lags and is_matching and 0 < len(points) <= _MOST_POINTS):
                raise ValueError("the points do not match their lags and weights")
            # Far beyond any fit's values, and small enough that no product of them overflows.
            is_bounded = np.abs(logs).max() <= 50 and np.abs(np.c_[points, weights]).max() < 1e50
            if len(logs) != len(first.logs) or samples_per_point < 1 or not is_bounded:
                raise ValueError("a process is out of range")
            posteriors.append(Posterior(replace(first, logs=logs), points, weights, samples_per_point))
        if len(posteriors) != outputs:
            raise ValueError("the processes do not match the outputs")
        share = restored(float, saved["share"])
        if not 0 <= share <= 1 + 1e-9:
            raise ValueError("a share is out of range")
        return cls(tuple(lags), tuple(posteriors), share)


def averaged(members: Sequence[Member], signals: Array, is_fed: Mask, lead: int, horizon: int = 1) -> Array:
    return sum((member.share * member.run(signals, is_fed, lead, horizon) for member in members), np.zeros(1))
