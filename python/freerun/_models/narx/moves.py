"""Which changes to a model's terms should lower its error, predicted from its linearised run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._base.arrays import Array, Mask
from .problem import Fit, Member
from .terms import Terms

# A column with less than this share of its square outside the model's is lost in the rounding of their products.
_DEPENDENT = 1e-12
_RIDGE = _DEPENDENT / 10  # It keeps pivots positive, and leaves a dependent column below that test.
_ROWS_IN_SURVEY = 16_384  # Enough to shortlist candidates, which are then compared on every row.
# How many moves of one term are refined. The prediction is only linear, so its runners-up often win.
_ADDS, _SWAPS, _DROPS = 3, 5, 2
_LARGEST_SMALL_STRIDE = 4  # In a model whose stride is longer, one term changes too little to be worth a refit.


@dataclass
class _Tableau:
    """Normal equations that a term enters or leaves by the sweep operator (Goodnight, 1979)."""

    terms: Terms
    matrix: Array
    units: Array
    is_in: Mask

    @classmethod
    def of(cls, fit: Fit, extra: Terms, products: Array) -> "_Tableau":
        """`products` is of the columns of the model's terms, `extra` terms, the starts and the residual."""
        own, count = len(fit.terms), len(fit.terms) + len(extra)
        lengths = np.sqrt(np.diag(products))
        units = np.r_[np.divide(1, lengths[:-1], out=np.zeros(len(lengths) - 1), where=lengths[:-1] > 0), -1]
        matrix = np.nan_to_num(products * np.outer(units, units), posinf=0, neginf=0)
        matrix[np.diag_indices(len(matrix) - 1)] = 1 + _RIDGE
        tableau = cls([*fit.terms, *extra], matrix, units[:count], np.zeros(len(matrix), bool))
        for place in [*range(count, len(matrix) - 1), *range(own)]:
            tableau = tableau.swept(place)
        # The last column then has whole coefficients and not changes, so a term that leaves goes to zero.
        whole = np.array(fit.coefficients) * lengths[:own]
        tableau.matrix[:own, -1] += whole
        tableau.matrix[-1, :own] += whole
        kept = np.r_[:count, len(matrix) - 1]
        return cls(tableau.terms, tableau.matrix[np.ix_(kept, kept)], tableau.units, tableau.is_in[:count])

    @property
    def cost(self) -> float:
        return max(float(self.matrix[-1, -1]), 0.0)

    def swept(self, place: int) -> "_Tableau":
        is_in = self.is_in.copy()
        pivot = self.matrix[place, place]
        pivot = min(pivot, -1e-300) if is_in[place] else max(pivot, _RIDGE / 10)
        column = self.matrix[place] / pivot
        matrix = self.matrix - np.outer(column, self.matrix[place])
        matrix[place] = matrix[:, place] = -column if is_in[place] else column
        matrix[place, place] = -1 / pivot
        is_in[place] = not is_in[place]
        return _Tableau(self.terms, matrix, self.units, is_in)

    def changes(self, is_in: bool) -> Array:
        """What the cost would change by if each term left, or if each entered; infinity where it cannot."""
        pivots = np.diag(self.matrix)[:-1]
        can = self.is_in if is_in else ~self.is_in & (pivots > _DEPENDENT)
        return np.divide(-(self.matrix[-1, :-1] ** 2), pivots, out=np.full(len(pivots), np.inf), where=can)

    def greedily(self, is_in: bool, steps: int, limit: float = np.inf) -> "_Tableau":
        """Drops, or adds, the best term again and again while the cost changes by less than `limit` of itself."""
        tableau = self
        for _ in range(steps):
            changes = tableau.changes(is_in)
            if not changes.min(initial=np.inf) < limit * max(tableau.cost, 1e-300):
                break
            tableau = tableau.swept(int(changes.argmin()))
        return tableau

    def proposal(self, starts: Sequence[float]) -> tuple[Fit, float]:
        places = sorted(np.flatnonzero(self.is_in).tolist(), key=self.terms.__getitem__)
        coefficients = (self.matrix[-1, places] * self.units[places]).tolist()
        return Fit([self.terms[place] for place in places], coefficients, starts), self.cost


def stride(size: int) -> int:
    """How many terms a model of that size changes at a time."""
    return max(size // 4, 2)


def proposals(member: Member, candidates: Terms, penalties: Array, seconds: float) -> list[tuple[Fit, float]]:
    """Changed models with their predicted costs. `penalties` has the share of the cost that each term must save."""
    fit, size, step = member.fit, member.size, stride(member.size)
    had = set(fit.terms)
    others = [term for term in candidates if term not in had]
    adds, swaps = _shortlist(member, others, penalties, seconds) if others else ([], [])
    extra = list(dict.fromkeys([*adds, *(term for _, term in swaps)]))
    with np.errstate(all="ignore"):
        base = _Tableau.of(fit, extra, np.sum(member.problem.judged.products(fit, extra, []), axis=0))
        penalty = float(penalties.take(base.terms).mean()) if base.terms else 0.0
        grown = base.greedily(False, step)
        found = [
            grown,
            base.greedily(True, size, penalty),  # Backward elimination.
            grown.greedily(True, step),  # An exchange, at the same size.
            base.greedily(False, 3 * step, -penalty).greedily(True, size, penalty),  # Forward, then backward.
            base.greedily(True, step),
        ]
        if step <= _LARGEST_SMALL_STRIDE:
            found += [base.swept(size + place) for place in range(min(_ADDS, len(adds)))]
            found += [base.swept(int(place)) for place in np.argsort(base.changes(True))[: min(_DROPS, size)]]
            found += [base.swept(size + extra.index(term)).swept(place) for place, term in swaps]
        return [tableau.proposal(fit.starts) for tableau in found if np.isfinite(tableau.matrix[-1]).all()]


def _shortlist(member: Member, others: Terms, penalties: Array, seconds: float) -> tuple[Terms, list[tuple[int, int]]]:
    """The best terms to add, and the best swaps as the place of a model's term with the one to replace it.

    A column x lowers the cost by (x'r)^2 / x'x, with both projected off the Jacobian. Dropping a term then raises it
    by the square of its new coefficient over that coefficient's variance.
    """
    fit, size = member.fit, member.size
    own, cross, squares = member.problem.judged.survey(fit, others, _ROWS_IN_SURVEY, seconds)
    if not np.isfinite(own).all():
        return [], []
    with np.errstate(all="ignore"):
        lengths = np.sqrt(np.maximum(np.diag(own)[:-1], 1e-300))
        eigenvalues, eigenvectors = np.linalg.eigh(own[:-1, :-1] / np.outer(lengths, lengths))
        root = eigenvectors / np.sqrt(np.maximum(eigenvalues, _RIDGE))
        within = (cross[:, :-1] / lengths) @ root
        residual = (own[-1, :-1] / lengths) @ root
        left = squares - np.einsum("ij,ij->i", within, within)
        added = (within @ residual - cross[:, -1]) / left
        changes = np.where(left > _DEPENDENT * squares, own[-1, -1] * penalties.take(others) - added**2 * left, np.nan)

        shifts = within @ root[:size].T
        values = np.array(fit.coefficients) * lengths[:size] - root[:size] @ residual - shifts * added[:, None]
        variances = np.einsum("ij,ij->i", root[:size], root[:size]) + shifts**2 / left[:, None]
        refunds = own[-1, -1] * penalties[list(fit.terms)]
        nets = np.nan_to_num(changes[:, None] + values**2 / variances - refunds, nan=np.inf)
    best = sorted((nets[:, place].min(), place, int(nets[:, place].argmin())) for place in range(size))
    swaps = [(place, others[other]) for net, place, other in best[:_SWAPS] if net < 1e300]
    # More than the longest move adds, since some of the best candidates stand in for each other.
    count = 12 + 4 * stride(size)
    return [others[place] for place in np.argsort(changes)[:count] if np.isfinite(changes[place])], swaps
