"""The covariance of a least-squares estimate whose residuals are coloured.

It is the sandwich H^-1 (J' S J) H^-1, with H = J' J. S comes from an autoregression fitted to each output's
residuals, and from the correlation between their innovations.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array

_MOST_CELLS, _LEAST_SAMPLES = 500_000, 200
_HIGHEST_ORDER = 100
# With this many samples for each unknown, white residuals need only the textbook formula.
_PLENTY = 200
# In the deviance, for each coefficient. Akaike's 2 lets white noise pass for coloured too often.
_CHARGE = 4.0


class Stretch(NamedTuple):
    """The first samples of one record."""

    axes: Sequence[int]
    """The unknowns that it depends on."""
    rows: Array
    """By sample and output: the weighted slopes and then the residual, all zero where nothing was measured."""


class Spread(NamedTuple):
    covariance: Array
    """Within the directions that the data determine."""
    inverse: Array
    """Of H, likewise."""
    null: Array
    """A column for each direction that they do not."""
    sizes: Array
    """Each unknown's effect, by which `null` is orthonormal."""


def samples_to_keep(columns: int, outputs: int, records: int) -> int:
    """Of each record. The noise's colour is judged from those alone, which bounds the time and the memory."""
    return max(_MOST_CELLS // ((columns + 1) * outputs * records), _LEAST_SAMPLES)


def directions_of(curvature: Array, least_effect: float) -> tuple[Array, Array, Array]:
    """The strengths and directions of H with a unit diagonal, and the sizes that it was divided by."""
    sizes = np.sqrt(np.diag(curvature))
    sizes = np.where(sizes > least_effect, sizes, np.inf)
    strengths, directions = np.linalg.eigh(np.nan_to_num(curvature / sizes / sizes[:, None]))
    return strengths, directions, np.where(sizes < np.inf, sizes, 1.0)


def sandwich_covariance(
    curvature: Array, stretches: Sequence[Stretch], least_effect: float, least_strength: float
) -> Spread:
    strengths, directions, sizes = directions_of(curvature, least_effect)
    is_known = strengths > least_strength
    whitening = directions[:, is_known] / np.sqrt(strengths[is_known]) / sizes[:, None]
    spectra, covariance = [_Spectra(stretch) for stretch in stretches if len(stretch.rows)], np.zeros(curvature.shape)

    inverse, null = whitening @ whitening.T, directions[:, ~is_known] / sizes[:, None]
    if not is_known.any():
        return Spread(covariance, inverse, null, sizes)
    filters, innovations = _noise_model(spectra, covariance)
    if len(filters) == 1 and not filters[:, 1:].any() and sum(s.pairs[0, 0] for s in spectra) > _PLENTY * len(sizes):
        return Spread(innovations * inverse, inverse, null, sizes)

    def summed(blocks: Sequence[Array]) -> Array:
        total = np.zeros(curvature.shape)
        for own, block in zip(spectra, blocks, strict=True):
            total[own.places] += block
        return whitening.T @ total @ whitening

    # What the stretches leave out is taken to be like them.
    shares, turn = np.linalg.eigh(summed([own.curvature for own in spectra]))
    scaling, is_seen = turn / np.sqrt(np.maximum(shares, 1e-300)), shares > 1e-6
    # The fit has absorbed some of the noise, just where it matters. A second round puts that back.
    for attempt in range(2 if is_seen.any() else 0):
        filters, innovations = _noise_model(spectra, covariance) if attempt else (filters, innovations)
        middle = (
            scaling[:, is_seen].T
            @ summed([own.products(filters, innovations) for own in spectra])
            @ scaling[:, is_seen]
        )
        seen, unseen = whitening @ turn[:, is_seen], whitening @ turn[:, ~is_seen]
        covariance = seen @ middle @ seen.T + np.diag(middle).max() * unseen @ unseen.T
    return Spread(covariance, inverse, null, sizes)


class _Spectra:
    """A stretch in the frequency domain, where colouring is a product."""

    def __init__(self, stretch: Stretch) -> None:
        self._rows = rows = (
            stretch.rows if np.isfinite(stretch.rows).all() else np.nan_to_num(stretch.rows, posinf=0, neginf=0)
        )
        self.samples, self.places = len(rows), np.ix_(stretch.axes, stretch.axes)
        # The padding keeps the end from wrapping round to the start.
        needed = len(rows) + min(len(rows), 2000) + _HIGHEST_ORDER
        self.length = min(factor << (needed // factor).bit_length() for factor in (4, 5, 6))
        self.residuals = np.fft.rfft(rows[:, :, -1].T, self.length)
        self.pairs = self._lagged(np.abs(np.fft.rfft(rows.any(axis=2).T, self.length)) ** 2).round()

    @cached_property
    def slopes(self) -> Any:
        return np.fft.rfft(np.ascontiguousarray(self._rows[:, :, :-1].transpose(1, 2, 0)), self.length)

    @property
    def curvature(self) -> Array:
        slopes = self._rows.reshape(-1, self._rows.shape[2])[:, :-1]
        return slopes.T @ slopes

    def _lagged(self, powers: Array) -> Array:
        return np.fft.irfft(powers, self.length)[:, : _HIGHEST_ORDER + 1]

    def lagged_sums(self, covariance: Array) -> Array:
        if not covariance.any():
            return self._lagged(np.abs(self.residuals) ** 2)
        absorbed = np.einsum("oaf,oaf->of", covariance[self.places] @ self.slopes.view(float), self.slopes.view(float))
        return self._lagged(np.abs(self.residuals) ** 2 + absorbed[:, ::2] + absorbed[:, 1::2])

    def innovations(self, filters: Array) -> Array:
        white = (self.residuals * np.fft.rfft(filters, self.length)).view(float)
        return white @ white.T / self.length

    def products(self, filters: Array, innovations: Array) -> Array:
        gains: Any = 1 / np.fft.rfft(filters, self.length).conj()
        gains[:, 1:-1] *= 2**0.5
        coloured = (self.slopes * gains[:, None]).view(float)
        mixed = np.tensordot(innovations, coloured, 1) if len(innovations) > 1 else innovations * coloured
        return (mixed @ coloured.transpose(0, 2, 1)).sum(axis=0) / self.length


def _noise_model(spectra: Sequence[_Spectra], covariance: Array) -> tuple[Array, Array]:
    """Each output's whitening filter, and the covariance of what those leave."""
    lags = np.arange(_HIGHEST_ORDER + 1)
    possible = np.sum([np.maximum(own.samples - lags, 0) for own in spectra], axis=0)
    all_sums, all_pairs = (
        np.sum(each, axis=0) for each in zip(*((s.lagged_sums(covariance), s.pairs) for s in spectra), strict=True)
    )
    filters, spreads = np.eye(1, len(lags)).repeat(len(all_sums), axis=0), np.zeros(len(all_sums))
    for output, (sums, pairs) in enumerate(zip(all_sums, all_pairs, strict=True)):
        if pairs[0] and sums[0] > 0:
            seen = pairs > 0
            autocovariances = np.interp(lags, lags[seen], sums[seen] / pairs[seen]) * possible / possible[0]
            taps, spreads[output] = autoregression(autocovariances, pairs[0], 1 - pairs[0] / possible[0])
            filters[output, : len(taps)] = taps
    if len(spreads) == 1:
        return filters, spreads[:, None] ** 2
    products = np.sum([own.innovations(filters) for own in spectra], axis=0)
    factors = spreads / np.sqrt(np.diag(products) + 1e-300)
    return filters, products * factors * factors[:, None]


def autoregression(autocovariances: Array, samples: float, missing: float = 0.0) -> tuple[Array, float]:
    """Yule and Walker's, of the best order: the whitening filter, and the standard deviation that it leaves."""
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
    size = 1 + int(np.argmin(samples * np.log(left) + _CHARGE * np.r_[0, np.cumsum(1 + 3 * missing / left[:-1] ** 2)]))
    taps = np.linalg.solve(matrix[:size, :size], np.eye(size)[0])
    return taps / taps[0], float(factor[size - 1, size - 1])
