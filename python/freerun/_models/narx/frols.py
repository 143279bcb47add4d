"""Forward regression with orthogonal least squares, and extended least squares for the noise terms."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ... import _core
from ..._base.arrays import Array
from ..._base.errors import FreerunError, finite_number, unknown_name
from ..lags import Lags, lags_of
from .equation import Equation
from .problem import Fit, Job, Problem, seconds_allowed
from .terms import Library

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


@dataclass(frozen=True)
class FROLS:
    """Forward regression: add the term with the largest error reduction ratio, again and again.

    It is the conventional method, and takes milliseconds. It judges by one-step error, so it can miss small terms
    that matter to the free run, and noise on the output biases it. `fit` then refines its coefficients on free-run
    error, unless `polish=False`. A model's `n_terms` overrides both of the rules below.

    Args:
        cutoff: Stop once the ratios add up to this share of the output's sum of squares, such as 0.999.
        criterion: Otherwise stop where this information criterion is least: "bic", "aic", or the extended
            "ebic", which allows for the number of candidates.

    Billings, Korenberg and Chen, International Journal of Systems Science 19, 1988.
    """

    cutoff: float | None = None
    criterion: Literal["bic", "aic", "ebic"] = "bic"

    def __post_init__(self) -> None:
        if self.cutoff is not None:
            share_of_one(self.cutoff, "cutoff")
        if self.criterion not in _CRITERIA:
            raise unknown_name("criterion", self.criterion, _CRITERIA)


def share_of_one(value: float, what: str) -> None:
    if not 0 <= finite_number(value, what) <= 1:
        raise FreerunError(f"{what} is a share from 0 to 1, not {value!r}. Write 99.9 % as 0.999.")


class Path(NamedTuple):
    """Terms in the order that they were chosen."""

    terms: list[int]
    costs: list[float]
    """Before the first term, and after each."""
    forward: _core.Forward

    @property
    def ratios(self) -> list[float]:
        """Each term's error reduction ratio."""
        return (-np.diff(self.costs) / self.costs[0]).tolist()

    @property
    def is_exact(self) -> bool:
        return self.costs[-1] <= _ROUNDING * self.costs[0]


def forward_paths(
    job: Job,
    problem: Problem,
    regression: _core.Regression,
    candidates: Sequence[int],
    method: FROLS,
    size: int | None = None,
    most: int = MOST_TERMS,
    first: Sequence[int] = (),
) -> list[Path]:
    """Each output's terms: those in `first`, then `size` more or as many as `method` allows.

    If the job is stopped, each path ends where it is, with one term at least.
    """
    samples = problem.samples // problem.outputs
    deadline = time.monotonic() + seconds_allowed(job.control)
    paths = []
    for output in range(problem.outputs):
        own = problem.of_output(candidates, output)
        path = _begun(regression, output, own, problem.of_output(first, output))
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
        path = Path(path.terms[:best], path.costs[: best + 1], path.forward)
        if path.is_exact and not size:
            # On data without noise, an early choice can turn out to have a coefficient of zero.
            for term in path.terms[fixed:]:
                shorter = _begun(regression, output, [], [other for other in path.terms if other != term])
                if shorter.is_exact:
                    path = shorter
        paths.append(path)
        deadline = min(deadline, time.monotonic() + seconds_allowed(job.control))
    return paths


def _begun(regression: _core.Regression, output: int, candidates: Sequence[int], terms: Sequence[int]) -> Path:
    forward = _core.Forward(regression, output, candidates)
    costs = [forward.cost]
    for term in terms:
        forward.add(term)
        costs.append(forward.cost)
    return Path(list(terms), costs, forward)


def extended_least_squares(
    job: Job,
    problem: Problem,
    fit: Fit,
    candidates: Sequence[int],
    kept: Sequence[int],
    method: FROLS,
    target: Array | None = None,
) -> Fit:
    """Regresses `target`, or else the outputs, on the `kept` terms and some that read the last round's residuals."""
    errors = [np.zeros(len(problem.training))] * problem.outputs
    terms = fit.terms
    with job.stoppable():
        for turn in range(_MOST_ROUNDS):
            job.control.check()
            regression = problem.regression(target, errors)
            if 0 < turn <= _CHOOSING_ROUNDS:
                paths = forward_paths(job, problem, regression, candidates, method, first=kept)
                job.control.check()
                terms = [term for path in paths for term in path.terms]
            fit, residuals = problem.solved(terms, regression)
            before = errors
            errors = [
                np.divide(np.pad(own, (problem.library.lead, 0)), weights, out=0 * weights, where=weights > 0)
                for own, weights in zip(residuals, problem.one_step_weights.T, strict=True)
            ]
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
    terms = list(equation.coefficients)
    library = Library(words, [*words.lags(terms), *lags], [term.own for term in terms if term.own is not None])
    process = [library.number(term) for term in terms]
    noise = [term for output in range(len(words.outputs)) for term in library.products(output, lags, [1])]
    problem = Problem(library, job.training, False, job.threads)
    fit = Fit(process, list(equation.coefficients.values()), problem.no_starts)
    if job.is_free:
        target = problem.residuals(fit) + words.centres[: problem.outputs]
        added = extended_least_squares(job, problem, Fit([], [], fit.starts), noise, [], FROLS(), target)
        extended = Fit([*process, *added.terms], [*fit.coefficients, *added.coefficients], fit.starts)
    else:
        extended = extended_least_squares(job, problem, fit, noise, process, FROLS())
    # A noise model that is not invertible makes the one-step errors grow without bound.
    return problem.equation(extended) if problem.cost(extended) < problem.cost(fit) else equation
