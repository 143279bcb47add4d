"""The multi-objective genetic algorithm of Billings and Mao, which ranks by model predicted output."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._base.arrays import Array, Mask
from ..._base.errors import FreerunError, whole_number
from ..._search.progress import Progress
from .frols import share_of_one
from .problem import Fit, Problem

MOST_CANDIDATES = 500
_LEAST_FITNESS, _MOST_FITNESS = 0.5, 1.0
# Where no model meets the cut-off, one may leave this many times what all the terms together leave.
_SLACK = 1.5

Paths = NDArray[np.int64]


@dataclass(frozen=True)
class MPOGA:
    """A genetic search over the order in which terms are orthogonalised, ranked by free-run error and size.

    An order gives the shortest model whose one-step fit meets `cutoff1`, with coefficients by least squares.
    `fit` then refines the winner's on free-run error, unless `polish=False`. It suits up to about a hundred
    candidate terms and data with little noise. `fitted.trade_off` has the best model of each size.

    Args:
        cutoff1: The share of the output's sum of squares that the one-step prediction must explain. If no
            model can, it is lowered, and the report says so.
        cutoff2: The share of it that one more term must save in free run, typically 0.0001 to 0.0005.
        population: How many orders there are.
        generations: How many follow the first, random one.
        mutation: The chance that each place in an order is exchanged with another.
        longer: How many longer models along each order are tried too. The paper has 0, and the best model is
            not always the shortest of any order.

    Billings and Mao, "Model identification and assessment based on model predicted output", 1998.
    """

    cutoff1: float = 0.999
    cutoff2: float = 0.0002
    population: int = 60
    generations: int = 100
    mutation: float = 0.1
    longer: int = 3

    def __post_init__(self) -> None:
        for name in ("cutoff1", "cutoff2", "mutation"):
            share_of_one(getattr(self, name), name)
        whole_number(self.population, "population", 2, 2000)
        whole_number(self.generations, "generations", 0, 10**6)
        whole_number(self.longer, "longer", 0, MOST_CANDIDATES)


def beats(errors: Array, sizes: Array, cutoff2: float) -> Mask:
    """Whether each model, by row, is better than each other. `errors` are shares of the sum of squares.

    This is the nine cases of section 3.3.1: fewer terms win unless each one more saves over `cutoff2`.
    """
    with np.errstate(invalid="ignore"):
        saved, added = errors - errors[:, None], sizes[:, None] - sizes
    return saved > cutoff2 * added


def fitness(errors: Array, sizes: Array, cutoff2: float) -> Array:
    """Eq. 18, where a model's rank counts those that beat it."""
    ranks = beats(errors, sizes, cutoff2).sum(axis=0)
    return _MOST_FITNESS - (_MOST_FITNESS - _LEAST_FITNESS) * (ranks - ranks.min()) / max(np.ptp(ranks), 1)


def crossed(first: Paths, second: Paths, place: int) -> tuple[Paths, Paths]:
    """Appendix A.3: the two terms that the parents have at one place change places in both."""
    a, b = first[place], second[place]
    return np.where(first == a, b, np.where(first == b, a, first)), np.where(
        second == a, b, np.where(second == b, a, second)
    )


def mutate(paths: Paths, rate: float, random: np.random.Generator) -> None:
    """Appendix A.4: a place that mutates is exchanged with any other."""
    chosen = np.argwhere(random.random(paths.shape) < rate)
    for (row, place), other in zip(
        chosen.tolist(), random.integers(paths.shape[1], size=len(chosen)).tolist(), strict=True
    ):
        paths[row, place], paths[row, other] = paths[row, other], paths[row, place]


class Evolution:
    """The search for one output's terms, with the other outputs' held as they are in `others`."""

    def __init__(
        self, problem: Problem, output: int, terms: Sequence[int], others: Fit, method: MPOGA, size: int | None
    ) -> None:
        if len(terms) > MOST_CANDIDATES:
            raise FreerunError(
                f"MPOGA orders every candidate term, and takes up to {MOST_CANDIDATES}, not {len(terms):,}. "
                "Lower the lags or degree, or use the default search."
            )
        self._problem, self._terms, self._others, self._method, self._size = problem, terms, others, method, size
        self._paths = _core.Paths(problem.one_step, output, terms)
        self._energy = (whole := _core.Forward(problem.one_step, output, terms)).cost
        while whole.cost > (1 - method.cutoff1) * self._energy and whole.add_best() is not None:
            pass
        left = whole.cost / self._energy
        self.cutoff = method.cutoff1 if left < 1 - method.cutoff1 else max(1 - _SLACK * left, 0.0)
        self.seen: dict[frozenset[int], tuple[Fit, float]] = {}
        """Every model that has been run, with its cost."""

    def merit(self, found: tuple[Fit, float]) -> tuple[float, int]:
        """Orders models as `beats` does."""
        return found[1] / self._energy + self._method.cutoff2 * len(found[0].terms), len(found[0].terms)

    def run(self, random: np.random.Generator, progress: Progress) -> None:
        method, count = self._method, len(self._terms)
        paths: Any = np.array([random.permutation(count) for _ in range(method.population)])
        errors: Any
        sizes: Any
        errors, sizes = self._scored(paths)
        for generation in range(method.generations):
            chances = fitness(errors, sizes, method.cutoff2)
            pool = paths[random.choice(len(paths), len(paths), p=chances / chances.sum())]
            pairs = random.integers(len(pool), size=((len(pool) + 1) // 2, 2))
            offspring = np.array(
                [child for a, b in pairs for child in crossed(pool[a], pool[b], int(random.integers(count)))]
            )
            mutate(offspring, method.mutation, random)
            paths, errors, sizes = (
                np.concatenate(both)
                for both in zip((offspring, *self._scored(offspring)), (paths, errors, sizes), strict=True)
            )
            # Offspring come first, and so win ties: the order of a path's unused tail keeps drifting.
            kept = np.argsort(-fitness(errors, sizes, method.cutoff2), kind="stable")[: method.population]
            paths, errors, sizes = paths[kept], errors[kept], sizes[kept]
            progress.show("MPOGA", generation / method.generations)

    def _scored(self, paths: Paths) -> tuple[Array, Array]:
        """The error and size of the best model along each path."""
        orders, others, method = paths[:, : self._size].tolist(), self._others, self._method
        # With a set size, a cut-off that nothing meets gives the whole of each shortened path.
        prefixes = self._paths.prefixes(orders, math.inf if self._size else self.cutoff, method.longer)
        keys, fresh = [], {}
        for order, found in zip(orders, prefixes, strict=True):
            keys.append([frozenset(order[: len(values)]) for values in found])
            for key, values in zip(keys[-1], found, strict=True):
                if key not in self.seen:
                    terms = [self._terms[place] for place in order[: len(values)]]
                    fresh[key] = [Fit([*others.terms, *terms], [*others.coefficients, *values], others.starts)]
        self.seen |= zip(fresh, self._problem.refined(list(fresh.values()), 0), strict=True)
        best = [min((self.seen[key] for key in own), key=self.merit) for own in keys]
        return np.array([cost for _, cost in best]) / self._energy, np.array([len(fit.terms) for fit, _ in best], float)
