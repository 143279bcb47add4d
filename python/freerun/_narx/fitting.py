"""A fit from start to finish: choose the terms, polish their coefficients, report."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._errors import FreerunError
from .._lagged import Frame
from .._training.robust import huber_thresholds
from .choice import Choice, Job
from .equation import Equation
from .problem import EXACT, Fit, Problem

_ITERATIONS = 60
_HUBER_ROUNDS = 4
# In Huber thresholds, or about eight standard deviations. Such a sample would spoil the rows that it is a lag of.
_WILD = 6
# A free run that leaves this share of the variance has not followed the record at all.
_LOST = 0.2


class Outcome(NamedTuple):
    choice: Choice
    problem: Problem
    """With just the chosen terms."""
    fit: Fit
    cost: float

    @property
    def equation(self) -> Equation:
        return self.problem.equation(self.fit)


def fitted(choose: Callable[[Job], Choice], job: Job, criterion: str, loss: str, polish: bool) -> tuple[Outcome, Job]:
    """Also gives the job as it was done in the end, with its criterion and weights."""

    def attempt(job: Job) -> Outcome:
        return _polished(choose(job), job, polish)

    job = replace(job, is_free=criterion != "one_step")
    outcome = attempt(job)
    has_inputs = bool(job.training.inputs)
    if (
        criterion == "auto"
        and polish
        and outcome.cost > (_LOST if has_inputs else EXACT)
        and not job.control.is_interrupted
    ):
        # Chaos, an unstable plant, or a series that only noise drives has no free run to follow.
        other = attempt(stepwise := replace(job, is_free=False))
        if other.cost < (EXACT if has_inputs else outcome.cost):
            outcome, job = other, stepwise
    original = job.training
    for turn in range(_HUBER_ROUNDS if loss == "huber" and not job.control.is_interrupted else 0):
        problem = outcome.problem
        residuals = np.abs(original.longer_than(problem.library.lead).measured - problem.run(outcome.fit))
        sizes = np.nan_to_num(residuals / huber_thresholds(residuals, problem.training.variances))
        factors = np.where(sizes > _WILD, 0.0, 1 / np.maximum(sizes, 1))
        original = original.longer_than(problem.library.lead)
        job = replace(job, training=original.reweighted(factors))
        outcome = (
            attempt(job) if turn < 2 else _polished(replace(outcome.choice, equation=outcome.equation), job, polish)
        )
    return outcome, job


def _polished(choice: Choice, job: Job, polish: bool) -> Outcome:
    equation = choice.equation
    problem = Problem(equation.library, job.training, job.is_free and polish, job.threads)
    fit = Fit(range(len(equation.coefficients)), list(equation.coefficients.values()), problem.no_starts)
    guesses = [fit]
    if problem.is_free:
        if list(map(len, choice.run)) == problem.training.lengths:
            guesses.append(fit._replace(starts=problem.starts_of(np.concatenate(choice.run))))
        # Should the model diverge as it is, weaker feedback gives a run to start from.
        is_fed = [any(lag.signal < problem.outputs for lag in equation.words.lags([t])) for t in equation.coefficients]
        guesses += [fit._replace(coefficients=(np.where(is_fed, s, 1) * fit.coefficients).tolist()) for s in (0.9, 0)]
    elif choice.run:
        guesses = [problem.least_squares(fit.terms, problem.one_step)]
    is_final = choice.is_polished or not polish or job.control.is_interrupted or equation.process is not equation
    ((fit, cost),) = problem.refined([guesses], 0 if is_final else _ITERATIONS, min(0.001 / problem.samples, 1e-7))
    if cost == math.inf:
        raise FreerunError("The chosen terms give no finite run. Use the default search, which rejects such models.")
    return Outcome(choice, problem, fit, cost)


def frame_of(outcome: Outcome, job: Job, loss: str, notes: list[str]) -> Frame:
    choice, problem, fit, cost = outcome
    report = problem.training.report(problem.run(fit), problem.counts, job.control.seed, loss, choice.message, notes)
    criterion = "free_run" if problem.is_free else "one_step"
    report = replace(report, criterion=criterion, evaluations=choice.evaluations, failures=choice.failures)
    return problem.training.frame(
        report, problem.is_free and problem.one_step.refine([[fit]], 0, 0.0)[0][1] > cost > EXACT
    )
