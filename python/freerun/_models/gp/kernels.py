"""The kernels that can be saved and run, with their derivatives by the trace identity."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, unknown_name

PROFILES = {"rbf": np.inf, "matern32": 1.5, "matern52": 2.5}
"""With each one's smoothness."""
_VARIANCES, _LENGTHS, _NOISES = (1e-6, 1e6), (1e-2, 1e5), (1e-9, 1e1)


def parts_of(name: str) -> tuple[str, ...]:
    """The terms of a sum such as "rbf+linear", with the linear one last."""
    parts = [part.strip().lower() for part in str(name).split("+")]
    for part in set(parts) - {*PROFILES, "linear"}:
        raise unknown_name("kernel", part, [*PROFILES, "linear"])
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
        values = [value for part in parts for value in [1.0, *[length] * dimensions * (part != "linear")]]
        return cls(parts, tuple(np.log([*values, noise]).tolist()))

    @property
    def noise(self) -> float:
        return float(np.exp(self.logs[-1]))

    @property
    def dimensions(self) -> int:
        return (len(self.logs) - 1 - len(self.parts)) // max(len(set(self.parts) - {"linear"}), 1)

    def terms(self) -> Iterator[tuple[str, float, Array]]:
        """Each part, with its variance and its length scales."""
        values, first = np.exp(self.logs), 0
        for part in self.parts:
            end = first + 1 + self.dimensions * (part != "linear")
            yield part, float(values[first]), values[first + 1 : end]
            first = end

    @property
    def is_length(self) -> Any:
        return np.array(
            [is_length for _, _, lengths in self.terms() for is_length in [False, *[True] * len(lengths)]] + [False]
        )

    def stretched(self, lengths: float, noise: float) -> Self:
        logs = np.array(self.logs) + np.log(lengths) * self.is_length
        return replace(self, logs=(*logs[:-1].tolist(), float(logs[-1] + np.log(noise))))

    def between(self, a: Array, b: Array) -> Array:
        """Without the noise."""
        total = np.zeros((len(a), len(b)))
        for part, variance, lengths in self.terms():
            total += (
                variance * (a @ b.T + 1) if part == "linear" else _profile(part, variance, a / lengths, b / lengths)[0]
            )
        return total

    def likelihood(self, points: Array, targets: Array) -> tuple[float, Array]:
        """The log marginal likelihood and its gradient, in three N x N arrays where scikit-learn has N x N x D."""
        from scipy.linalg import blas, lapack

        terms, count = list(self.terms()), len(points)
        profiles = [_profile(part, v, points / ls, points / ls) for part, v, ls in terms if part != "linear"]
        affine = np.c_[points, np.ones(count)]
        matrix = np.array(profiles[0][0].T, order="F") if profiles else np.zeros((count, count), order="F")
        for values, _ in profiles[1:]:
            matrix += values.T
        if "linear" in self.parts:
            blas.dsyrk(terms[-1][1], affine, 1.0, matrix, lower=True, overwrite_c=True)
        matrix.flat[:: count + 1] += self.noise
        matrix, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
        if failed:
            return -np.inf, np.zeros(len(self.logs))
        weights = lapack.dpotrs(matrix, targets, lower=True)[0]
        value = -0.5 * targets @ weights - np.log(np.diag(matrix)).sum() - count / 2 * np.log(2 * np.pi)

        # Twice a derivative is the sum of this matrix times the kernel's own. Only its lower triangle is kept.
        matrix = lapack.dpotri(matrix, lower=True, overwrite_c=True)[0]
        matrix = blas.dsyr(-1.0, weights, lower=True, a=matrix, overwrite_a=True)
        gradient, trace = list[float](), float(np.trace(matrix))
        for (_, variance, lengths), (values, slopes) in zip(terms, profiles, strict=False):
            gradient.append(variance * trace - 2 * blas.ddot(matrix.ravel("F"), values.ravel()))
            slopes *= matrix.T
            scaled = affine / np.r_[lengths, 1]
            moments = blas.dsymm(1.0, slopes.T, scaled, lower=True)
            gradient += (2 * (scaled * moments).sum(axis=0) - 2 * moments[:, -1] @ scaled**2)[:-1].tolist()
        if "linear" in self.parts:
            gradient.append(-terms[-1][1] * float((affine * blas.dsymm(1.0, matrix, affine, lower=True)).sum()))
        return float(value), np.array([*gradient, -self.noise * trace]) / 2

    def for_scikit_learn(self) -> Any:
        from sklearn.gaussian_process import kernels

        total = None
        for part, variance, lengths in self.terms():
            if part == "linear":
                own = kernels.DotProduct(1.0, "fixed")
            else:
                own = (
                    kernels.RBF(lengths, _LENGTHS)
                    if part == "rbf"
                    else kernels.Matern(lengths, _LENGTHS, PROFILES[part])
                )
            own = kernels.ConstantKernel(variance, _VARIANCES) * own
            total = own if total is None else total + own
        return total + kernels.WhiteKernel(self.noise, _NOISES)


def _profile(part: str, variance: float, a: Array, b: Array) -> tuple[Array, Array]:
    """The kernel between scaled points, and minus twice its slope by the squared distance. They may be one array."""
    from scipy.linalg import blas

    left, right = (np.c_[p, -0.5 * (p * p).sum(axis=1), np.ones(len(p))] for p in (a, b))
    halves = blas.dgemm(1.0, right[:, [*range(b.shape[1]), -1, -2]], left, trans_b=True).T
    if part == "rbf":
        halves += np.log(variance)
        values = np.exp(halves, out=halves)
        return values, values
    reach = np.sqrt(np.maximum(halves * (-4 * PROFILES[part]), 0, out=halves), out=halves)
    decay = variance * np.exp(-reach)
    if part == "matern32":
        return (1 + reach) * decay, 3 * decay
    return (1 + reach + reach**2 / 3) * decay, 5 / 3 * (1 + reach) * decay
