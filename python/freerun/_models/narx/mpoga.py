"""The multi-objective genetic algorithm of Billings and Mao, which ranks by model predicted output."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._base.arrays import Array, Mask
from ..._base.errors import FreerunError, whole_number
from ..._search import Control
from .frols import share_of_one
from .problem import Choice, Fit, Job, Problem

MOST_CANDIDATES = 500  # Orthogonalising along one order takes the cube of this many operations.
_LEAST_FITNESS, _MOST_FITNESS = 0.5, 1.0  # The best is twice as likely to be a parent as the worst.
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
    parents = np.array([first, second])
    children = np.where(parents == a, b, np.where(parents == b, a, parents))
    return children[0], children[1]


def mutate(paths: Paths, rate: float, random: np.random.Generator) -> None:
    """Appendix A.4: a place that mutates is exchanged with any other."""
    chosen = np.argwhere(random.random(paths.shape) < rate)
    others = random.integers(paths.shape[1], size=len(chosen))
    for (row, place), other in zip(chosen.tolist(), others.tolist(), strict=True):
        paths[row, place], paths[row, other] = paths[row, other], paths[row, place]


def evolved(job: Job, problem: Problem, candidates: Sequence[int], fit: Fit, method: MPOGA, size: int | None) -> Choice:
    """Replaces each output's terms in `fit` in turn, with the other outputs' held."""
    models: list[tuple[Fit, float]] = []
    evaluations = failures = 0
    cutoff = method.cutoff1
    for output in range(problem.outputs):
        evolution = _Evolution(problem, output, problem.of_output(candidates, output), fit, method, size)
        with job.stoppable():
            evolution.run(job.control.random(output), job.control)
        models = [model for model in evolution.seen.values() if model[1] < math.inf]
        evaluations += len(evolution.seen)
        failures += len(evolution.seen) - len(models)
        cutoff = min(cutoff, evolution.cutoff)
        if models:
            fit = min(models, key=evolution.merit)[0]
        elif not job.control.status:
            raise FreerunError(
                "Every model that meets cutoff1 diverges in free run. Lower it, or use the default search."
            )
    best_of_size = {len(model.terms): (model, cost) for model, cost in sorted(models, key=lambda model: -model[1])}
    rivals = [(problem.equation(model), cost, None) for _, (model, cost) in sorted(best_of_size.items())]
    message = f"MPOGA ran {evaluations:,} models in {evolution.generations:,} generations"
    if cutoff < method.cutoff1:
        message += f", with cutoff1 lowered to {cutoff:.6g} since no model meets it"
    return Choice(problem.equation(fit), message, evaluations, failures, rivals=rivals)


class _Evolution:
    """The search for one output's terms, with the other outputs' held as they are in `fit`."""

    def __init__(
        self, problem: Problem, output: int, terms: Sequence[int], fit: Fit, method: MPOGA, size: int | None
    ) -> None:
        if len(terms) > MOST_CANDIDATES:
            raise FreerunError(
                f"MPOGA orders every candidate term, and takes up to {MOST_CANDIDATES}, not {len(terms):,}. "
                "Lower the lags or degree, or use the default search."
            )
        self._problem = problem
        self._output = output
        self._terms = terms
        self._method = method
        self._size = size
        self._held = {t: c for t, c in zip(fit.terms, fit.coefficients, strict=True) if t not in terms}
        self._whole = _core.Forward(problem.one_step, output, terms)
        self._energy = self._whole.cost
        self.cutoff = method.cutoff1
        self.generations = 0
        self.seen: dict[frozenset[int], tuple[Fit, float]] = {}
        """Every model that has been run, with its cost."""

    def merit(self, found: tuple[Fit, float]) -> tuple[float, int]:
        """Orders models as `beats` does."""
        return found[1] / self._energy + self._method.cutoff2 * len(found[0].terms), len(found[0].terms)

    def run(self, random: np.random.Generator, control: Control) -> None:
        method = self._method
        while self._whole.cost > (1 - method.cutoff1) * self._energy:
            control.check()
            if self._whole.add_best(control.seconds_left) is None:
                self.cutoff = max(1 - _SLACK * self._whole.cost / self._energy, 0.0)
                break
        control.check()
        factorised = _core.Paths(self._problem.one_step, self._output, self._terms, control.seconds_left)
        paths = np.array([random.permutation(len(self._terms)) for _ in range(method.population)])
        scores = self._scored(paths, factorised, control)
        while self.generations < method.generations:
            chances = fitness(scores[:, 0], scores[:, 1], method.cutoff2)
            pool = paths[random.choice(len(paths), len(paths), p=chances / chances.sum())]
            children: list[Paths] = []
            for a, b in random.integers(len(pool), size=((len(pool) + 1) // 2, 2)):
                children += crossed(pool[a], pool[b], int(random.integers(len(self._terms))))
            offspring = np.array(children)
            mutate(offspring, method.mutation, random)
            # Offspring come first, and so win ties: the order of a path's unused tail keeps drifting.
            paths = np.concatenate([offspring, paths])
            scores = np.concatenate([self._scored(offspring, factorised, control), scores])
            kept = np.argsort(-fitness(scores[:, 0], scores[:, 1], method.cutoff2), kind="stable")[: method.population]
            paths, scores = paths[kept], scores[kept]
            self.generations += 1
            control.progress.show("MPOGA", self.generations / method.generations)

    def _scored(self, paths: Paths, factorised: _core.Paths, control: Control) -> Array:
        """A row for each path, with the error and size of the best model along it."""
        control.check()
        orders = paths[:, : self._size].tolist()
        # With a set size, a cut-off that nothing meets gives the whole of each shortened path.
        cutoff = math.inf if self._size else self.cutoff
        prefixes = factorised.prefixes(orders, cutoff, self._method.longer, control.seconds_left)
        keys = []
        fresh = {}
        for order, found in zip(orders, prefixes, strict=True):
            keys.append([frozenset(order[: len(values)]) for values in found])
            for key, values in zip(keys[-1], found, strict=True):
                if key not in self.seen:
                    terms = [*self._held, *(self._terms[place] for place in order[: len(values)])]
                    fresh[key] = [Fit(terms, [*self._held.values(), *values], self._problem.no_starts)]
        self.seen |= zip(fresh, self._problem.refined(list(fresh.values()), 0, 0, control.seconds_left), strict=True)
        best = [min((self.seen[key] for key in own), key=self.merit) for own in keys]
        return np.array([(cost / self._energy, len(fit.terms)) for fit, cost in best])
