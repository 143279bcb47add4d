"""How well the data determine each estimate, and which combinations they determine where they cannot.

The covariance is the sandwich estimator H^-1 (J' S J) H^-1, for the Jacobian J and H = J' J. The noise's covariance S
comes from an autoregression fitted to each output's residuals, and from the correlation between their innovations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, islice
from typing import Any, NamedTuple, Self

import numpy as np

from .._base.arrays import Array
from .._engine.system import CovarianceFactor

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


# An unknown with this share of its effect in a direction that the data do not see is undetermined.
LEAST_SHARE = 1e-6


@dataclass(frozen=True)
class Uncertainty:
    names: tuple[str, ...]
    errors: tuple[float, ...]
    correlations: tuple[tuple[float, ...], ...]
    """Both are within the directions that the data determine."""
    groups: tuple[tuple[str, ...], ...]
    """Those that they cannot. A name alone has no effect, and names together have effects that can cancel."""
    combinations: dict[str, tuple[float, ...]]
    """What they do determine of such groups, with its value and standard error."""
    later_records: dict[str, float | None] = field(default_factory=dict)
    """The errors of the later records' own values, named as in "ka[1]". None is one that is undetermined."""
    factor: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """A factor of the covariance of the system's values, by row, where those are not the values that a user reads.
    An offset makes the user's too ill-conditioned to draw from."""

    def __post_init__(self) -> None:
        if {len(self.errors), len(self.correlations), *map(len, self.correlations)} != {len(self.names)}:
            raise ValueError("the errors do not match their names")
        if min(self.errors, default=0) < 0 or any(len(pair) != 2 for pair in self.combinations.values()):
            raise ValueError("the errors are out of range")
        if len({*map(len, self.factor.values())}) > 1:
            raise ValueError("the errors are out of range")

    @classmethod
    def of(cls, names: Sequence[str], values: Array, jacobian: Array, spread: Covariance) -> Self:
        """`jacobian` has a row for each name, with its derivatives by the unknowns of `spread`."""
        scales = np.abs(jacobian / spread.sizes).max(axis=1, initial=1e-300)
        jacobian = jacobian / scales[:, None]
        covariance, null = jacobian @ spread.covariance @ jacobian.T, jacobian @ spread.null
        sizes = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
        correlations = np.clip(covariance / sizes / sizes[:, None], -1, 1)
        groups, found = _linked(null @ null.T), dict[str, tuple[float, ...]]()
        for group in groups:
            for name, value, gradient in _determined(
                [names[n] for n in group], values[group], null[group], scales[group]
            ):
                found[name] = value, float(np.sqrt(max(gradient @ covariance[np.ix_(group, group)] @ gradient, 0)))
        return cls(
            tuple(names),
            tuple(np.nan_to_num(sizes * scales, nan=1e300).tolist()),
            tuple(map(tuple, np.nan_to_num(correlations).round(15).tolist())),
            tuple(tuple(names[place] for place in group) for group in groups),
            {name: pair for name, pair in found.items() if np.isfinite(pair).all()},
        )

    @property
    def stderr(self) -> dict[str, float]:
        unknown = {name: np.inf for group in self.groups for name in group}
        first = dict(zip(self.names, self.errors, strict=True)) | unknown
        return first | {name: np.inf if error is None else error for name, error in self.later_records.items()}

    def correlations_of(self, names: Sequence[str]) -> Array:
        """NaN beside one that is undetermined."""
        places, errors = [self.names.index(name) for name in names], self.stderr
        known = np.where([errors[name] < np.inf for name in names], 1.0, np.nan)
        matrix = np.reshape(self.correlations, (len(self.names),) * 2)[np.ix_(places, places)] * known * known[:, None]
        np.fill_diagonal(matrix, 1.0)
        return matrix

    def covariance(self) -> CovarianceFactor:
        """Of the system's values."""
        if self.factor:
            return CovarianceFactor(list(self.factor), np.array([*self.factor.values()]))
        correlations = np.reshape(self.correlations, (len(self.names),) * 2)
        return CovarianceFactor(self.names, square_root(correlations) * np.array(self.errors)[:, None])

    def mapped_back(self, names: Sequence[str], jacobian: Array) -> Array:
        """A covariance factor of other values, from the Jacobian of `names` by those. For a file with no `factor`."""
        rows = [list(names).index(name) for name in self.names]
        sizes = np.maximum(np.abs(jacobian[rows]).max(axis=1, keepdims=True), 1e-300)
        return np.linalg.lstsq(jacobian[rows] / sizes, self.covariance().factor / sizes)[0]

    def with_factor(self, names: Sequence[str], factor: Array) -> Self:
        return replace(self, factor=dict(zip(names, map(tuple, np.nan_to_num(factor).tolist()), strict=True)))

    def facts(self) -> list[tuple[str, str]]:
        matrix = np.nan_to_num(np.triu(self.correlations_of(self.names), 1))
        strongest = np.argsort(-np.abs(matrix), axis=None, kind="stable")[:3]
        pairs = [divmod(int(place), len(matrix)) for place in strongest if abs(matrix.flat[place]) > 0.9]
        told = ", ".join(f"{self.names[a]} and {self.names[b]} {matrix[a, b]:.4g}" for a, b in pairs)
        facts = [("Correlated", told)] if told else []
        for name, (value, error) in self.combinations.items():
            facts.append(("Determined", f"{name} = {value:.6g} {error_text(error)}"))
        return facts


def square_root(covariance: Array) -> Array:
    """A factor F with F F' equal to the covariance, which may be singular."""
    sizes = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(covariance / sizes / sizes[:, None]))
    return sizes[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))


def error_text(error: float | None) -> str:
    return "" if error is None else f"+- {error:.2g}" if error < np.inf else "undetermined"


def _linked(projector: Array) -> list[list[int]]:
    groups: list[list[int]] = []
    for place in map(int, np.flatnonzero(np.diag(projector) > LEAST_SHARE)):
        links = np.abs(projector[place]) > 1e-3 * np.sqrt(projector[place, place] * np.diag(projector))
        joined = [other for group in groups if links[group].any() for other in group]
        groups = [*(group for group in groups if not links[group].any()), sorted([*joined, place])]
    return sorted(groups)


def _determined(names: Sequence[str], values: Array, null: Array, scales: Array) -> list[tuple[str, float, Array]]:
    """The products of powers, or else the sums, that stay put along `null`; with gradients by the scaled values."""
    if not np.isfinite(null).all():
        return []
    basis, singular_values, _ = np.linalg.svd(null, full_matrices=False)
    basis = basis[:, singular_values > 1e-3 * singular_values[0]]
    choices = islice(combinations(range(len(names)), basis.shape[1]), 200)
    pivots = next((list(own) for own in choices if np.linalg.svd(basis[list(own)])[1][-1] > 1e-4), None)
    if pivots is None or not values.all():
        return []
    found = []
    for place in sorted(set(range(len(names))) - set(pivots)):
        gradient = np.eye(len(names))[place]
        gradient[pivots] = -np.linalg.solve(basis[pivots].T, basis[place])
        for is_product, weights in ((True, gradient * values / scales), (False, gradient / scales)):
            weights = weights / weights[place]
            whole = np.round(2 * weights) / 2
            if np.abs(weights - whole).max() < 2e-3 and np.abs(whole).max() <= 6:
                with np.errstate(all="ignore"):
                    value = float(np.prod(values**whole) if is_product else whole @ values)
                    jacobian = scales * whole * (value / values if is_product else 1)
                found.append((_spelt(names, whole, is_product), value, jacobian))
                break
    return found


def _spelt(names: Sequence[str], weights: Array, is_product: bool) -> str:
    text = ""
    for name, weight in sorted(zip(names, weights, strict=True), key=lambda pair: pair[1] < 0):
        if weight and is_product:
            text += ("*" if weight > 0 else "/") + (name if abs(weight) == 1 else f"{name}^{abs(weight):g}")
        elif weight:
            text += (" + " if weight > 0 else " - ") + (name if abs(weight) == 1 else f"{abs(weight):g} {name}")
    return text.lstrip("*+ ")
