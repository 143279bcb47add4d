"""Which changes to a model's terms should lower its error, foreseen from its linearised run."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array, Mask
from .problem import Fit, Problem

# A column with less than this share of its square outside the model's is lost in the rounding of their products.
_DEPENDENT = 1e-12
_ROWS_IN_SURVEY = 16_384
_ADDS, _SWAPS, _DROPS = 3, 5, 2


class Proposal(NamedTuple):
    fit: Fit
    cost: float
    """As foreseen."""


class _Tableau:
    """Normal equations that a term enters or leaves by one sweep of their matrix."""

    def __init__(self, terms: Sequence[int], matrix: Array, units: Array, is_in: Mask) -> None:
        self.terms, self.matrix, self.units, self.is_in = terms, matrix, units, is_in

    @classmethod
    def of(cls, fit: Fit, extra: Sequence[int], products: Array) -> "_Tableau":
        """`products` is of the columns of the model's terms, `extra` terms, the starts and the residual."""
        own, count = len(fit.terms), len(fit.terms) + len(extra)
        lengths = np.sqrt(np.diag(products))
        units = np.r_[np.divide(1, lengths[:-1], out=np.zeros(len(lengths) - 1), where=lengths[:-1] > 0), -1]
        matrix = np.nan_to_num(products * np.outer(units, units), posinf=0, neginf=0)
        matrix[np.diag_indices(len(matrix) - 1)] = 1 + _DEPENDENT / 10
        tableau = cls([*fit.terms, *extra], matrix, units[:count], np.zeros(len(matrix), bool))
        for place in [*range(count, len(matrix) - 1), *range(own)]:
            tableau = tableau.toggled(place)
        # The last column then has whole coefficients and not changes, so a term that leaves goes to zero.
        whole = np.array(fit.coefficients) * lengths[:own]
        tableau.matrix[:own, -1] += whole
        tableau.matrix[-1, :own] += whole
        kept = np.r_[:count, len(matrix) - 1]
        return cls(tableau.terms, tableau.matrix[np.ix_(kept, kept)], tableau.units, tableau.is_in[:count])

    @property
    def cost(self) -> float:
        return max(float(self.matrix[-1, -1]), 0.0)

    def toggled(self, place: int) -> "_Tableau":
        pivot, is_in = self.matrix[place, place], self.is_in.copy()
        pivot = min(pivot, -1e-300) if is_in[place] else max(pivot, _DEPENDENT / 100)
        column = self.matrix[place] / pivot
        matrix = self.matrix - np.outer(column, self.matrix[place])
        matrix[place] = matrix[:, place] = -column if is_in[place] else column
        matrix[place, place], is_in[place] = -1 / pivot, not is_in[place]
        return _Tableau(self.terms, matrix, self.units, is_in)

    def changes(self, is_in: bool) -> Array:
        """What the cost would change by if each term left, or if each entered; infinity where it cannot."""
        pivots = np.diag(self.matrix)[:-1]
        can = self.is_in if is_in else ~self.is_in & (pivots > _DEPENDENT)
        return np.divide(-(self.matrix[-1, :-1] ** 2), pivots, out=np.full(len(pivots), np.inf), where=can)

    def greedily(self, is_in: bool, steps: int, limit: float = math.inf) -> "_Tableau":
        """Drops, or adds, the best term again and again while the cost changes by less than `limit` of itself."""
        tableau = self
        for _ in range(steps if len(self.terms) else 0):
            changes = tableau.changes(is_in)
            if not changes.min() < limit * max(tableau.cost, 1e-300):
                break
            tableau = tableau.toggled(int(changes.argmin()))
        return tableau

    def proposal(self, starts: Sequence[float]) -> Proposal:
        places = sorted(np.flatnonzero(self.is_in).tolist(), key=self.terms.__getitem__)
        coefficients = (self.matrix[-1, places] * self.units[places]).tolist()
        return Proposal(Fit([self.terms[place] for place in places], coefficients, starts), self.cost)


def stride(size: int) -> int:
    """How many terms a model of that size changes at a time."""
    return max(size // 4, 2)


def proposals(
    problem: Problem, fit: Fit, candidates: Sequence[int], charges: Callable[[Sequence[int]], Array]
) -> list[Proposal]:
    """`charges` gives the share of the cost that each term has to save to be worth having."""
    size, had = len(fit.terms), set(fit.terms)
    others, step = [term for term in candidates if term not in had], stride(len(fit.terms))
    adds, swaps = _shortlist(problem, fit, others, charges, 12 + 4 * step) if others else ([], [])
    extra = list(dict.fromkeys([*adds, *(term for _, term in swaps)]))
    with np.errstate(all="ignore"):
        base = _Tableau.of(fit, extra, np.sum(problem.judged.products(fit, extra, 1), axis=0))
        charge = float(charges(base.terms).mean()) if base.terms else 0.0
        grown = base.greedily(False, step)
        found = [grown, base.greedily(True, size, charge), grown.greedily(True, step)]
        found.append(base.greedily(False, 3 * step, -charge).greedily(True, size, charge))
        found.append(base.greedily(True, step))
        if step <= 4:
            found += [base.toggled(size + place) for place in range(min(_ADDS, len(adds)))]
            found += [base.toggled(int(place)) for place in np.argsort(base.changes(True))[: min(_DROPS, size)]]
            found += [base.toggled(size + extra.index(term)).toggled(place) for place, term in swaps]
        return [tableau.proposal(fit.starts) for tableau in found if np.isfinite(tableau.matrix[-1]).all()]


def _shortlist(
    problem: Problem, fit: Fit, others: Sequence[int], charges: Callable[[Sequence[int]], Array], count: int
) -> tuple[list[int], list[tuple[int, int]]]:
    """The best terms to add, and the best swaps as the place of a model's term with the one to replace it."""
    own, cross, squares = problem.judged.survey(fit, others, _ROWS_IN_SURVEY)
    size = len(fit.terms)
    if not np.isfinite(own).all():
        return [], []
    with np.errstate(all="ignore"):
        lengths = np.sqrt(np.maximum(np.diag(own)[:-1], 1e-300))
        strengths, directions = np.linalg.eigh(own[:-1, :-1] / np.outer(lengths, lengths))
        root = directions / np.sqrt(np.maximum(strengths, _DEPENDENT / 10))
        within, residual = (cross[:, :-1] / lengths) @ root, (own[-1, :-1] / lengths) @ root
        left = squares - np.einsum("ij,ij->i", within, within)
        added = (within @ residual - cross[:, -1]) / left
        prices = own[-1, -1] * charges(others)
        losses = np.where(left > _DEPENDENT * squares, prices - added**2 * left, np.nan)
        adds = [place for place in np.argsort(losses)[:count] if np.isfinite(losses[place])]

        shifts = within @ root[:size].T
        values = np.array(fit.coefficients) * lengths[:size] - root[:size] @ residual - shifts * added[:, None]
        doubts = np.einsum("ij,ij->i", root[:size], root[:size]) + shifts**2 / left[:, None]
        nets = np.nan_to_num(losses[:, None] + values**2 / doubts - own[-1, -1] * charges(fit.terms), nan=np.inf)
    # Swapping the weakest term for any strong one is already tried as an addition and a drop.
    best = [(nets[:, place].min(), place, int(nets[:, place].argmin())) for place in range(size)]
    swaps = [(place, others[other]) for net, place, other in sorted(best)[:_SWAPS] if net < 1e300]
    return [others[place] for place in adds], swaps
