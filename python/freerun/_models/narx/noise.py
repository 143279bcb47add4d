"""Noise terms, by extended least squares. They serve `predict`, and are zero in a free run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._base.arrays import Array
from ..lagged import Lags
from ..lagged.lags import lags_of
from .choice import Job
from .equation import Equation
from .frols import FROLS, forward_path
from .problem import Fit, Problem
from .terms import Library

_CHOICES, _ROUNDS = 5, 40


def extended_least_squares(
    problem: Problem, fit: Fit, candidates: Sequence[int], keeps_terms: bool, rule: FROLS, target: Array | None = None
) -> Fit:
    """Regresses on the last round's residuals again and again, choosing terms in the first few rounds."""
    errors, kept = [np.zeros(len(problem.training))] * problem.outputs, fit.terms if keeps_terms else []
    samples, lead = problem.samples // problem.outputs, problem.library.lead
    for turn in range(_ROUNDS):
        regression, before = problem.regression(target, errors), errors
        if 0 < turn <= _CHOICES:
            each = ((o, problem.of_output(candidates, o), problem.of_output(kept, o)) for o in range(problem.outputs))
            paths = (forward_path(regression, o, own, samples, rule, first=first) for o, own, first in each)
            fit = fit._replace(terms=[term for path in paths for term in path.terms])
        fit, residuals = problem.solved(fit.terms, regression)
        errors = [
            np.divide(np.r_[np.zeros(lead), residual], weights, out=np.zeros(len(weights)), where=weights > 0)
            for residual, weights in zip(residuals, problem.one_step_weights.T, strict=True)
        ]
        if turn > _CHOICES and np.abs(np.subtract(errors, before)).max() <= 1e-8 * np.abs(errors).max():
            break
    return fit


def with_noise_terms(equation: Equation, e_lags: Lags, job: Job) -> Equation:
    """Adds terms in past errors. The other coefficients are held, unless they were fitted one step ahead."""
    words, terms = equation.words, list(equation.coefficients)
    if not (lags := lags_of(e_lags.each(words.outputs) or [], len(words.centres))):
        return equation
    library = Library(words, [*words.lags(terms), *lags], [term.own for term in terms if term.own is not None])
    process = [library.number(term) for term in terms]
    noise = [term for output in range(len(words.outputs)) for term in library.products(output, lags, [1])]
    problem = Problem(library, job.training, False, job.threads)
    fit = Fit(process, list(equation.coefficients.values()), problem.no_starts)
    if job.is_free:
        target = problem.residuals(fit) + words.centres[: problem.outputs]
        found = extended_least_squares(problem, Fit([], [], fit.starts), noise, False, FROLS(), target)
        found = Fit([*process, *found.terms], [*fit.coefficients, *found.coefficients], fit.starts)
    else:
        found = extended_least_squares(problem, fit, noise, True, FROLS())
    # Errors that feed on each other can grow without bound, and then do more harm than good.
    (_, plain), (_, extended) = problem.refined([[fit], [found]], 0)
    return replace(equation, coefficients=problem.equation(found).coefficients) if extended < plain else equation
