"""Gaussian processes on standardised signals: a `Kernel`, its `Posterior`, and a `Member` with one for each output.

Equations are numbered as in Rasmussen and Williams, Gaussian Processes for Machine Learning (2006).
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ... import _core
from ..._base.arrays import Array, Mask
from ..._base.errors import FreerunError, unknown_name, whole_number
from ..._base.settings import backend
from ..._io.model_file import restored
from ..blackbox import LONGEST_LAG, Lag

SMOOTHNESS = {"rbf": np.inf, "matern32": 1.5, "matern52": 2.5}
"""The Matern order of each stationary kernel."""
# Bounds for standardised signals. They only keep the covariance matrix finite and positive definite.
_VARIANCES = (1e-6, 1e6)
_LENGTHS = (1e-2, 1e5)
_NOISES = (1e-9, 1e1)
_MOST_POINTS = 3000  # In a saved process, whose covariance matrix will be built. No fit makes one so large.
ROWS_IN_BLOCK = 2048
"""The rows whose covariances with a process's points are held at once: some tens of megabytes."""


def parts_of(name: str) -> tuple[str, ...]:
    """The terms of a sum such as "rbf+linear", with the linear one last."""
    parts = [part.strip().lower() for part in str(name).split("+")]
    for part in parts:
        if part not in (*SMOOTHNESS, "linear"):
            raise unknown_name("kernel", part, [*SMOOTHNESS, "linear"])
    if len(set(parts)) < len(parts):
        raise FreerunError(f"A kernel is repeated in {name!r}.")
    return tuple(sorted(parts, key=lambda part: part == "linear"))


@dataclass(frozen=True)
class Kernel:
    parts: tuple[str, ...]
    logs: tuple[float, ...]
    """As scikit-learn orders them: each part's variance and then its length scales, and last the noise's variance."""

    @classmethod
    def first(cls, parts: tuple[str, ...], dimensions: int, length: float, noise: float) -> Self:
        """With unit variances, and one length scale for all lags."""
        each = [[1.0] if part == "linear" else [1.0, *[length] * dimensions] for part in parts]
        return cls(parts, tuple(np.log(np.concatenate([*each, [noise]])).tolist()))

    @property
    def noise(self) -> float:
        return float(np.exp(self.logs[-1]))

    def terms(self) -> Iterator[tuple[str, float, Array]]:
        """Each part, with its variance and its length scales."""
        dimensions = (len(self.logs) - 1 - len(self.parts)) // max(len(set(self.parts) - {"linear"}), 1)
        values = np.exp(self.logs)
        for part in self.parts:
            size = 1 if part == "linear" else 1 + dimensions
            yield part, float(values[0]), values[1:size]
            values = values[size:]

    @property
    def is_length(self) -> Mask:
        """Which of `logs` are length scales."""
        return np.concatenate([*(np.arange(1 + len(lengths)) > 0 for _, _, lengths in self.terms()), [False]])

    def stretched(self, factor: float) -> Self:
        """With every length scale multiplied by `factor`."""
        return replace(self, logs=tuple((self.logs + np.where(self.is_length, np.log(factor), 0)).tolist()))

    def between(self, a: Array, b: Array) -> Array:
        """The covariance between two sets of points, without the noise."""
        total = np.zeros((len(a), len(b)))
        for part, variance, lengths in self.terms():
            if part == "linear":
                total += variance * (a @ b.T + 1)
            else:
                total += _stationary(part, variance, a / lengths, b / lengths)[0]
        return total

    def likelihood(self, points: Array, targets: Array, weights: Array | float = 1.0) -> tuple[float, Array]:
        """The log marginal likelihood (eq. 5.8) and its gradient (eq. 5.9), with noise variances `noise / weights`.

        It takes three N x N arrays, where scikit-learn's takes N x N x D.
        """
        from scipy.linalg import blas, lapack

        terms, count = list(self.terms()), len(points)
        stationary = [_stationary(part, v, points / ls, points / ls) for part, v, ls in terms if part != "linear"]
        affine = np.c_[points, np.ones(count)]
        matrix = np.array(stationary[0][0].T, order="F") if stationary else np.zeros((count, count), order="F")
        for values, _ in stationary[1:]:
            matrix += values.T
        if "linear" in self.parts:
            blas.dsyrk(terms[-1][1], affine, 1.0, matrix, lower=True, overwrite_c=True)
        matrix.flat[:: count + 1] += self.noise / weights
        matrix, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
        if failed:
            return -np.inf, np.zeros(len(self.logs))
        alpha = lapack.dpotrs(matrix, targets, lower=True)[0]
        value = -0.5 * targets @ alpha - np.log(np.diag(matrix)).sum() - count / 2 * np.log(2 * np.pi)

        # Each derivative is -tr((K^-1 - alpha alpha') dK) / 2. Only the first factor's lower triangle is kept.
        matrix = lapack.dpotri(matrix, lower=True, overwrite_c=True)[0]
        matrix = blas.dsyr(-1.0, alpha, lower=True, a=matrix, overwrite_a=True)
        gradient: list[float] = []
        for (_, variance, lengths), (values, derivatives) in zip(terms, stationary, strict=False):
            gradient.append(variance * np.trace(matrix) - 2 * blas.ddot(matrix.ravel("F"), values.ravel()))
            derivatives *= matrix.T
            scaled = affine / np.r_[lengths, 1]
            moments = blas.dsymm(1.0, derivatives.T, scaled, lower=True)
            gradient += (2 * (scaled * moments).sum(axis=0) - 2 * moments[:, -1] @ scaled**2)[:-1].tolist()
        if "linear" in self.parts:
            gradient.append(-terms[-1][1] * float((affine * blas.dsymm(1.0, matrix, affine, lower=True)).sum()))
        gradient.append(-self.noise * float(np.sum(matrix.diagonal() / weights)))
        return float(value), np.array(gradient) / 2

    def for_scikit_learn(self) -> Any:
        from sklearn.gaussian_process import kernels

        total = None
        for part, variance, lengths in self.terms():
            if part == "linear":
                own = kernels.DotProduct(1.0, "fixed")
            elif part == "rbf":
                own = kernels.RBF(lengths, _LENGTHS)
            else:
                own = kernels.Matern(lengths, _LENGTHS, SMOOTHNESS[part])
            own = kernels.ConstantKernel(variance, _VARIANCES) * own
            total = own if total is None else total + own
        return total + kernels.WhiteKernel(self.noise, _NOISES)


def _stationary(part: str, variance: float, a: Array, b: Array) -> tuple[Array, Array]:
    """The kernel k between scaled points (eq. 4.9 or 4.17), and -2 dk / d(r^2). They may be one array."""
    from scipy.linalg import blas

    # One product gives -r^2 / 2 = a.b - a.a / 2 - b.b / 2.
    left = np.c_[a, -0.5 * (a * a).sum(axis=1), np.ones(len(a))]
    right = np.c_[b, np.ones(len(b)), -0.5 * (b * b).sum(axis=1)]
    exponents = blas.dgemm(1.0, right, left, trans_b=True).T
    if part == "rbf":
        exponents += np.log(variance)
        values = np.exp(exponents, out=exponents)
        return values, values
    distances = np.sqrt(np.maximum(exponents * (-4 * SMOOTHNESS[part]), 0, out=exponents), out=exponents)
    decay = variance * np.exp(-distances)
    if part == "matern32":
        return (1 + distances) * decay, 3 * decay
    return (1 + distances + distances**2 / 3) * decay, 5 / 3 * (1 + distances) * decay


def usual_length(dimensions: int) -> float:
    """Somewhat more than the distance between two standardised points, which is about sqrt(2 D)."""
    return 2 * float(np.sqrt(dimensions))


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
    _processes: dict[str, _core.Process] = field(default_factory=dict, init=False, repr=False)

    @property
    def lead(self) -> int:
        return max(lag for _, lag in self.lags)

    def _process(self, row_size: int) -> _core.Process:
        if (name := backend()) not in self._processes:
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
