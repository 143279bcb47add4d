"""How well the data determine each estimate, and which combinations they determine where they cannot."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, islice
from typing import Self

import numpy as np

from .._base.arrays import Array
from .._engine.system import CovarianceFactor
from .covariance import Covariance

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
