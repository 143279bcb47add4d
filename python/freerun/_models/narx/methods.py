"""The published ways to choose terms, which a user can name as a fit's `method`.

`FROLS` is forward regression with orthogonal least squares, with extended least squares for the noise terms. `MPOGA` is
the multi-objective genetic algorithm of Billings and Mao, which ranks by model predicted output.
"""

import math
import time
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from ... import _core
from ..._base.arrays import Array, Mask, Rows
from ..._base.errors import FreerunError, finite_number, unknown_name, whole_number
from ..._search import Control
from ..blackbox import Lags, lags_of
from .equation import Equation
from .problem import Choice, Fit, Job, Member, Problem, seconds_allowed
from .terms import Library, Terms

MOST_TERMS = 500
"""For one output. The orthogonal basis holds a column as long as the records for each."""
_CRITERIA = ("bic", "aic", "ebic")
# A criterion can rise for a term or two before a better one falls into place.
_PATIENCE = 3
# As a share of the sum of squares. Less than this is rounding.
_ROUNDING = 1e-26
# Extended least squares chooses terms in its first rounds only, since a choice that keeps changing never converges.
# It ends once the residuals hold to eight digits, or after many times the rounds that this usually takes.
_CHOOSING_ROUNDS, _MOST_ROUNDS, _CONVERGED = 5, 40, 1e-8
_MOST_ORDERED = 500  # Orthogonalising along one order takes the cube of this many operations.
_LEAST_FITNESS, _MOST_FITNESS = 0.5, 1.0  # The best is twice as likely to be a parent as the worst.
# Where no model meets the cut-off, one may leave this many times what all the terms together leave.
_SLACK = 1.5


@dataclass(frozen=True)
class FROLS:
    """Forward regression: add the term with the largest error reduction ratio, again and again.

    It is the conventional method, and takes milliseconds. It judges by one-step error, so it can miss small terms
    that matter to the free run, and noise on the output biases it. `fit` then refines its coefficients on free-run
    error, unless `polish=False`. A model's `n_terms` overrides both of the rules below.

    Parameters
    ----------
    cutoff
        Stop once the ratios add up to this share of the output's sum of squares, such as 0.999.
    criterion
        Otherwise stop where this information criterion is least: "bic", "aic", or the extended "ebic", which allows for
        the number of candidates.

    Notes
    -----
    Billings, Korenberg and Chen, International Journal of Systems Science 19, 1988.
    """

    cutoff: float | None = None
    criterion: Literal["bic", "aic", "ebic"] = "bic"

    def __post_init__(self) -> None:
        if self.cutoff is not None:
            _share_of_one(self.cutoff, "cutoff")
        if self.criterion not in _CRITERIA:
            raise unknown_name("criterion", self.criterion, _CRITERIA)


def _share_of_one(value: float, what: str) -> None:
    if not 0 <= finite_number(value, what) <= 1:
        raise FreerunError(f"{what} is a share from 0 to 1, not {value!r}. Write 99.9 % as 0.999.")


class Path:
    """One output's terms in the order that they were chosen, beginning with `terms`."""

    def __init__(self, regression: _core.Regression, output: int, candidates: Terms, terms: Terms) -> None:
        self.forward = _core.Forward(regression, output, candidates)
        self.terms = list(terms)
        self.costs = [self.forward.cost]
        """Before the first term, and after each."""
        for term in terms:
            self.forward.add(term)
            self.costs.append(self.forward.cost)

    @property
    def is_exact(self) -> bool:
        return self.costs[-1] <= _ROUNDING * self.costs[0]


class ForwardRegression(NamedTuple):
    job: Job
    problem: Problem
    method: FROLS = FROLS()
    most: int = MOST_TERMS

    def paths(self, regression: _core.Regression, candidates: Terms, size: int = 0, first: Terms = ()) -> list[Path]:
        """Each output's terms: those in `first`, then `size` more or as many as `method` allows.

        If the job is stopped, each path ends where it is, with one term at least.
        """
        job, problem, method, most = self
        samples = problem.samples // problem.outputs
        deadline = time.monotonic() + seconds_allowed(job.control)
        paths = []
        for output in range(problem.outputs):
            own = problem.library.of_output(candidates, output)
            path = Path(regression, output, own, problem.library.of_output(first, output))
            deviances = {"aic": 2, "bic": math.log(samples), "ebic": math.log(samples * max(len(own), 1) ** 2)}
            penalty = deviances[method.criterion] / samples
            best = fixed = len(path.terms)
            with job.stoppable():
                for count in range(fixed + 1, min(fixed + (size or most), samples - 1) + 1):
                    meets_cutoff = method.cutoff is not None and path.costs[-1] < (1 - method.cutoff) * path.costs[0]
                    if not size and (meets_cutoff or path.is_exact or count > best + _PATIENCE):
                        break
                    chosen = path.forward.add_best(max(deadline - time.monotonic(), 0) if path.terms else math.inf)
                    if chosen is None:
                        break
                    path.terms.append(chosen)
                    path.costs.append(path.forward.cost)
                    pays = path.costs[-1] < path.costs[best] * math.exp(penalty * (best - count))
                    if size or method.cutoff is not None or pays:
                        best = count
            del path.terms[best:], path.costs[best + 1 :]
            if path.is_exact and not size:
                # On data without noise, an early choice can turn out to have a coefficient of zero.
                for term in path.terms[fixed:]:
                    shorter = Path(regression, output, [], [other for other in path.terms if other != term])
                    path = shorter if shorter.is_exact else path
            paths.append(path)
            deadline = min(deadline, time.monotonic() + seconds_allowed(job.control))
        return paths

    def extended_least_squares(self, fit: Fit, candidates: Terms, kept: Terms, target: Array | None = None) -> Fit:
        """Regresses `target`, or else the outputs, on the `kept` terms and some that read the last residuals."""
        job, problem = self.job, self.problem
        signals, weights = problem.training.signals, problem.one_step_weights
        if target is not None:
            signals = np.c_[target, signals[:, problem.outputs :]]
        errors = [np.zeros(len(problem.training))] * problem.outputs
        terms = fit.terms
        with job.stoppable():
            for turn in range(_MOST_ROUNDS):
                job.control.check()
                regression = problem.compiled(signals, weights, False, errors)
                if 0 < turn <= _CHOOSING_ROUNDS:
                    paths = self.paths(regression, candidates, first=kept)
                    job.control.check()
                    terms = [term for path in paths for term in path.terms]
                fit, residuals = problem.least_squares(terms, regression)
                before = errors
                padded = np.pad([*residuals], ((0, 0), (problem.library.lead, 0)))
                errors = list(np.divide(padded, weights.T, out=np.zeros(padded.shape), where=weights.T > 0))
                change = np.abs(np.subtract(errors, before)).max()
                if turn > _CHOOSING_ROUNDS and change <= _CONVERGED * np.abs(errors).max():
                    break
        return fit


def with_noise_terms(equation: Equation, e_lags: Lags, job: Job) -> Equation:
    """Adds terms in past errors. The other coefficients are held, unless they were fitted one step ahead."""
    words = equation.words
    lags = lags_of(e_lags.each(words.outputs) or [], len(words.centres))
    if not lags:
        return equation
    library = Library.of(words, equation.coefficients, lags)
    noise = [term for output in range(len(words.outputs)) for term in library.products(output, lags, [1])]
    problem = Problem(library, job.training, False, job.threads)
    fit = Fit(range(len(equation.coefficients)), list(equation.coefficients.values()), problem.no_starts)
    first, extend = problem.evaluated(fit), ForwardRegression(job, problem).extended_least_squares
    if job.is_free:
        added = extend(Fit([], [], fit.starts), noise, [], first.residuals + words.centres[: problem.outputs])
        extended = Fit([*fit.terms, *added.terms], [*fit.coefficients, *added.coefficients], fit.starts)
    else:
        extended = extend(fit, noise, fit.terms)
    # A noise model that is not invertible makes the one-step errors grow without bound.
    return problem.equation(extended) if problem.evaluated(extended).cost < first.cost else equation


@dataclass(frozen=True)
class MPOGA:
    """A genetic search over the order in which terms are orthogonalised, ranked by free-run error and size.

    An order gives the shortest model whose one-step fit meets `cutoff1`, with coefficients by least squares.
    `fit` then refines the winner's on free-run error, unless `polish=False`. It suits up to about a hundred
    candidate terms and data with little noise. `fitted.trade_off` has the best model of each size.

    Parameters
    ----------
    cutoff1
        The share of the output's sum of squares that the one-step prediction must explain. If no model can, it is
        lowered, and the report says so.
    cutoff2
        The share of it that one more term must save in free run, typically 0.0001 to 0.0005.
    population
        How many orders there are.
    generations
        How many follow the first, random one.
    mutation
        The chance that each place in an order is exchanged with another.
    longer
        How many longer models along each order are tried too. The paper has 0, and the best model is not always the
        shortest of any order.

    Notes
    -----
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
            _share_of_one(getattr(self, name), name)
        whole_number(self.population, "population", 2, 2000)
        whole_number(self.generations, "generations", 0, 10**6)
        whole_number(self.longer, "longer", 0, _MOST_ORDERED)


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


def crossed(first: Rows, second: Rows, place: int) -> Rows:
    """Appendix A.3: the two terms that the parents have at one place change places in both."""
    parents = np.array([first, second])
    a, b = parents[:, place]
    return np.where(parents == a, b, np.where(parents == b, a, parents))


def mutate(paths: Rows, rate: float, random: np.random.Generator) -> None:
    """Appendix A.4: a place that mutates is exchanged with any other."""
    chosen = np.argwhere(random.random(paths.shape) < rate)
    others = random.integers(paths.shape[1], size=len(chosen))
    for (row, place), other in zip(chosen.tolist(), others.tolist(), strict=True):
        paths[row, place], paths[row, other] = paths[row, other], paths[row, place]


def evolved(job: Job, problem: Problem, candidates: Terms, fit: Fit, method: MPOGA, size: int | None) -> Choice:
    """Replaces each output's terms in `fit` in turn, with the other outputs' held."""
    evaluations = failures = 0
    cutoff = method.cutoff1
    for output in range(problem.outputs):
        terms = problem.library.of_output(candidates, output)
        if len(terms) > _MOST_ORDERED:
            limit = f"MPOGA orders every candidate term, and takes up to {_MOST_ORDERED}, not {len(terms):,}"
            raise FreerunError(f"{limit}. Lower the lags or degree, or use the default search.")
        held = {term: value for term, value in zip(fit.terms, fit.coefficients, strict=True) if term not in terms}
        evolution = _Evolution(problem, job.control, terms, held, method, size, method.cutoff1)
        with job.stoppable():
            evolution.run(output)
        models = [model for model in evolution.seen.values() if model.cost < math.inf]
        evaluations += len(evolution.seen)
        failures += len(evolution.seen) - len(models)
        cutoff = min(cutoff, evolution.cutoff)
        if not (models or job.control.status):
            advice = "Lower it, or use the default search."
            raise FreerunError(f"Every model that meets cutoff1 diverges in free run. {advice}")
        fit = min(models, key=evolution.merit).fit if models else fit
    best_of_size = {model.size: model for model in sorted(models, key=lambda model: -model.cost)}
    rivals = [(model.equation, model.cost, None) for _, model in sorted(best_of_size.items())]
    message = f"MPOGA ran {evaluations:,} models in {evolution.generations:,} generations"
    if cutoff < method.cutoff1:
        message += f", with cutoff1 lowered to {cutoff:.6g} since no model meets it"
    return Choice(problem.equation(fit), message, evaluations, failures, rivals=rivals)


@dataclass
class _Evolution:
    """The search among one output's `terms`. The other outputs' keep their coefficients in `held`."""

    problem: Problem
    control: Control
    terms: Terms
    held: dict[int, float]
    method: MPOGA
    size: int | None
    cutoff: float
    generations: int = 0
    seen: dict[frozenset[int], Member] = field(default_factory=dict)
    """Every model that has been run."""

    def merit(self, model: Member) -> tuple[float, int]:
        """Orders models as `beats` does."""
        return model.cost / self._energy + self.method.cutoff2 * model.size, model.size

    def run(self, output: int) -> None:
        method, control, random = self.method, self.control, self.control.random(output)
        whole = _core.Forward(self.problem.one_step, output, self.terms)
        self._energy = whole.cost
        while whole.cost > (1 - method.cutoff1) * self._energy:
            control.check()
            if whole.add_best(control.seconds_left) is None:
                self.cutoff = max(1 - _SLACK * whole.cost / self._energy, 0.0)
                break
        control.check()
        factorised = _core.Paths(self.problem.one_step, output, self.terms, control.seconds_left)
        paths = np.array([random.permutation(len(self.terms)) for _ in range(method.population)])
        scores = self._scored(paths, factorised)
        while self.generations < method.generations:
            chances = fitness(scores[:, 0], scores[:, 1], method.cutoff2)
            pool = paths[random.choice(len(paths), len(paths), p=chances / chances.sum())]
            pairs = random.integers(len(pool), size=((len(pool) + 1) // 2, 2))
            offspring = np.vstack([crossed(pool[a], pool[b], int(random.integers(len(self.terms)))) for a, b in pairs])
            mutate(offspring, method.mutation, random)
            # Offspring come first, and so win ties: the order of a path's unused tail keeps drifting.
            paths = np.concatenate([offspring, paths])
            scores = np.concatenate([self._scored(offspring, factorised), scores])
            kept = np.argsort(-fitness(scores[:, 0], scores[:, 1], method.cutoff2), kind="stable")[: method.population]
            paths, scores = paths[kept], scores[kept]
            self.generations += 1
            control.progress.show("MPOGA", self.generations / method.generations)

    def _scored(self, paths: Rows, factorised: _core.Paths) -> Array:
        """A row for each path, with the error and size of the best model along it."""
        self.control.check()
        orders = paths[:, : self.size].tolist()
        # With a set size, a cut-off that nothing meets gives the whole of each shortened path.
        cutoff = math.inf if self.size else self.cutoff
        prefixes = factorised.prefixes(orders, cutoff, self.method.longer, self.control.seconds_left)
        keys = []
        fresh = {}
        for order, found in zip(orders, prefixes, strict=True):
            keys.append([frozenset(order[: len(values)]) for values in found])
            for key, values in zip(keys[-1], found, strict=True):
                if key not in self.seen:
                    terms = [*self.held, *(self.terms[place] for place in order[: len(values)])]
                    fresh[key] = [Fit(terms, [*self.held.values(), *values], self.problem.no_starts)]
        models = self.problem.refined(list(fresh.values()), 0, 0, self.control.seconds_left)
        self.seen |= zip(fresh, models, strict=True)
        best = [min((self.seen[key] for key in own), key=self.merit) for own in keys]
        return np.array([(model.cost / self._energy, model.size) for model in best])
