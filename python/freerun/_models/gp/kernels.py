"""The kernels that can be saved and run, and their marginal likelihood.

Equations are numbered as in Rasmussen and Williams, Gaussian Processes for Machine Learning (2006).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..._base.arrays import Array, Mask
from ..._base.errors import FreerunError, unknown_name

SMOOTHNESS = {"rbf": np.inf, "matern32": 1.5, "matern52": 2.5}
"""The Matern order of each stationary kernel."""
# Bounds for standardised signals. They only keep the covariance matrix finite and positive definite.
_VARIANCES = (1e-6, 1e6)
_LENGTHS = (1e-2, 1e5)
_NOISES = (1e-9, 1e1)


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
        values = []
        for part in parts:
            values += [1.0] if part == "linear" else [1.0, *[length] * dimensions]
        return cls(parts, tuple(np.log([*values, noise]).tolist()))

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
