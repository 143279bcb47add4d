"""The covariance of a least-squares estimate whose residuals are coloured.

It is the sandwich estimator H^-1 (J' S J) H^-1, for the Jacobian J and H = J' J. The noise's covariance S comes from
an autoregression fitted to each output's residuals, and from the correlation between their innovations.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array

_MOST_CELLS, _LEAST_SAMPLES = 500_000, 200
"""4 MB of the Jacobian transforms in milliseconds, and fewer samples than this show little of the noise's colour."""
_HIGHEST_ORDER = 100
"""Of the autoregression. It spans a slow misfit, and its normal equations still cost nothing."""
_PLENTY = 200
"""With this many samples for each unknown, white residuals need only the textbook formula, sigma^2 H^-1."""
_PENALTY = 4.0
"""In the deviance, for each coefficient. Akaike's 2 lets white noise pass for coloured too often."""


class Stretch(NamedTuple):
    """The first samples of one record."""

    axes: Sequence[int]
    """The unknowns that it depends on."""
    rows: Array
    """By sample and output: the weighted Jacobian and then the residual, all zero where nothing was measured."""


class Covariance(NamedTuple):
    covariance: Array
    """Within the directions that the data determine."""
    inverse: Array
    """Of H, likewise."""
    null: Array
    """A column for each direction that they do not."""
    sizes: Array
    """The norm of each column of J, by which `null` is orthonormal."""


def samples_to_keep(columns: int, outputs: int, records: int) -> int:
    """Of each record. The noise's colour is judged from those alone, which bounds the time and the memory."""
    return max(_MOST_CELLS // ((columns + 1) * outputs * records), _LEAST_SAMPLES)


def directions_of(curvature: Array, least_effect: float) -> tuple[Array, Array, Array]:
    """The eigenvalues and eigenvectors of H with a unit diagonal, and the sizes that it was divided by."""
    sizes = np.sqrt(np.diag(curvature))
    sizes = np.where(sizes > least_effect, sizes, np.inf)
    eigenvalues, directions = np.linalg.eigh(np.nan_to_num(curvature / sizes / sizes[:, None]))
    return eigenvalues, directions, np.where(sizes < np.inf, sizes, 1.0)


def sandwich_covariance(
    curvature: Array, stretches: Sequence[Stretch], least_effect: float, least_eigenvalue: float
) -> Covariance:
    """`curvature` is H. An unknown whose column of J has a norm under `least_effect` is undetermined, and so is a
    direction whose eigenvalue, in H with a unit diagonal, is under `least_eigenvalue`.
    """
    eigenvalues, directions, sizes = directions_of(curvature, least_effect)
    is_known = eigenvalues > least_eigenvalue
    whitening = directions[:, is_known] / np.sqrt(eigenvalues[is_known]) / sizes[:, None]
    spectra = [_Spectra(stretch) for stretch in stretches if len(stretch.rows)]
    covariance = np.zeros(curvature.shape)
    inverse, null = whitening @ whitening.T, directions[:, ~is_known] / sizes[:, None]
    if not is_known.any():
        return Covariance(covariance, inverse, null, sizes)
    filters, innovations = _noise_model(spectra, covariance)
    if len(filters) == 1 and not filters[:, 1:].any() and sum(s.pairs[0, 0] for s in spectra) > _PLENTY * len(sizes):
        return Covariance(innovations * inverse, inverse, null, sizes)

    def summed(blocks: Sequence[Array]) -> Array:
        total = np.zeros(curvature.shape)
        for own, block in zip(spectra, blocks, strict=True):
            total[own.places] += block
        return whitening.T @ total @ whitening

    # What the stretches leave out is taken to be like them. A direction of which they hold under a millionth of the
    # information is too faint to scale up, and gets the worst variance of the others.
    shares, rotation = np.linalg.eigh(summed([own.curvature for own in spectra]))
    is_seen = shares > 1e-6
    if not is_seen.any():
        return Covariance(covariance, inverse, null, sizes)
    scaling = rotation[:, is_seen] / np.sqrt(shares[is_seen])
    seen, unseen = whitening @ rotation[:, is_seen], whitening @ rotation[:, ~is_seen]

    def sandwich(filters: Array, innovations: Array) -> Array:
        middle = scaling.T @ summed([own.products(filters, innovations) for own in spectra]) @ scaling
        return seen @ middle @ seen.T + np.diag(middle).max() * unseen @ unseen.T

    # The fit has absorbed some of the noise, just where it matters. A second round puts that back.
    return Covariance(sandwich(*_noise_model(spectra, sandwich(filters, innovations))), inverse, null, sizes)


class _Spectra:
    """A stretch in the frequency domain, where colouring is a product."""

    def __init__(self, stretch: Stretch) -> None:
        self._rows = rows = np.nan_to_num(stretch.rows, posinf=0, neginf=0)
        self.samples, self.places = len(rows), np.ix_(stretch.axes, stretch.axes)
        # The padding keeps the end from wrapping round to the start, unless the noise is correlated over more
        # than 2000 samples. The length is a power of two times 4, 5 or 6, for which the transform is quick.
        needed = len(rows) + min(len(rows), 2000) + _HIGHEST_ORDER
        self.length = min(factor << (needed // factor).bit_length() for factor in (4, 5, 6))
        self.residuals = np.fft.rfft(rows[:, :, -1].T, self.length)
        self.pairs = self._lagged(np.abs(np.fft.rfft(rows.any(axis=2).T, self.length)) ** 2).round()

    @cached_property
    def jacobian(self) -> Any:
        return np.fft.rfft(np.ascontiguousarray(self._rows[:, :, :-1].transpose(1, 2, 0)), self.length)

    @property
    def curvature(self) -> Array:
        jacobian = self._rows.reshape(-1, self._rows.shape[2])[:, :-1]
        return jacobian.T @ jacobian

    def _lagged(self, powers: Array) -> Array:
        return np.fft.irfft(powers, self.length)[:, : _HIGHEST_ORDER + 1]

    def lagged_sums(self, covariance: Array) -> Array:
        if not covariance.any():
            return self._lagged(np.abs(self.residuals) ** 2)
        jacobian = self.jacobian.view(float)
        absorbed = np.einsum("oaf,oaf->of", covariance[self.places] @ jacobian, jacobian)
        return self._lagged(np.abs(self.residuals) ** 2 + absorbed[:, ::2] + absorbed[:, 1::2])

    def innovations(self, filters: Array) -> Array:
        white = (self.residuals * np.fft.rfft(filters, self.length)).view(float)
        return white @ white.T / self.length

    def products(self, filters: Array, innovations: Array) -> Array:
        gains: Any = 1 / np.fft.rfft(filters, self.length).conj()
        gains[:, 1:-1] *= 2**0.5
        coloured = (self.jacobian * gains[:, None]).view(float)
        mixed = np.tensordot(innovations, coloured, 1) if len(innovations) > 1 else innovations * coloured
        return (mixed @ coloured.transpose(0, 2, 1)).sum(axis=0) / self.length


def _noise_model(spectra: Sequence[_Spectra], covariance: Array) -> tuple[Array, Array]:
    """Each output's whitening filter, and the covariance of the innovations."""
    lags = np.arange(_HIGHEST_ORDER + 1)
    possible = np.sum([np.maximum(own.samples - lags, 0) for own in spectra], axis=0)
    all_sums = np.sum([own.lagged_sums(covariance) for own in spectra], axis=0)
    all_pairs = np.sum([own.pairs for own in spectra], axis=0)
    filters = np.eye(1, len(lags)).repeat(len(all_sums), axis=0)
    deviations = np.zeros(len(all_sums))
    for output, (sums, pairs) in enumerate(zip(all_sums, all_pairs, strict=True)):
        if pairs[0] and sums[0] > 0:
            seen = pairs > 0
            autocovariances = np.interp(lags, lags[seen], sums[seen] / pairs[seen]) * possible / possible[0]
            taps, deviations[output] = autoregression(autocovariances, pairs[0], 1 - pairs[0] / possible[0])
            filters[output, : len(taps)] = taps
    if len(deviations) == 1:
        return filters, deviations[:, None] ** 2
    products = np.sum([own.innovations(filters) for own in spectra], axis=0)
    factors = deviations / np.sqrt(np.diag(products) + 1e-300)
    return filters, products * factors * factors[:, None]


def autoregression(autocovariances: Array, samples: float, missing: float = 0.0) -> tuple[Array, float]:
    """The Yule-Walker fit of the best order: its whitening filter, and the innovations' standard deviation.

    The order minimises N log(variance) plus a penalty. It is at most N / 8, so that each coefficient has eight samples,
    and 1.5 sqrt(N), since the estimate is consistent only if the order grows more slowly than N. `missing` is the
    share of the samples that are gaps. A ridge of 1e-12 keeps a noise-free residual's matrix positive definite.
    """
    lags = np.arange(min(len(autocovariances), int(min(samples / 8, 1.5 * samples**0.5)) + 2))
    matrix = autocovariances[np.abs(lags - lags[:, None])] + 1e-12 * autocovariances[0] * np.eye(len(lags))
    while True:
        try:
            factor = np.linalg.cholesky(matrix)
            break
        except np.linalg.LinAlgError:
            # Gaps can make the longer lags inconsistent with the shorter.
            matrix = matrix[: 2 * len(matrix) // 3, : 2 * len(matrix) // 3]
    # Gaps add errors to the autocovariances, which count for more the less there is left to explain.
    left = np.diag(factor) ** 2 / factor[0, 0] ** 2
    size = 1 + int(np.argmin(samples * np.log(left) + _PENALTY * np.r_[0, np.cumsum(1 + 3 * missing / left[:-1] ** 2)]))
    taps = np.linalg.solve(matrix[:size, :size], np.eye(size)[0])
    return taps / taps[0], float(factor[size - 1, size - 1])
