"""A fit from start to finish: choose the terms, polish their coefficients, report."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._base.errors import FreerunError
from ..._estimation.autocorrelation import WHITE, autocorrelation_time
from ..._estimation.robust import huber_thresholds
from ..lagged import Frame
from ..lagged.frame import UsualPast
from .choice import Choice, Job
from .equation import Equation
from .errors import uncertainty
from .problem import EXACT, Fit, Problem, TooFewSamples
from .terms import Library
from .trials import Trials

_ITERATIONS = 60
_HUBER_ROUNDS = 4
# In Huber thresholds, or about eight standard deviations. Such a sample would spoil the rows that it is a lag of.
_WILD = 6
# A free run that leaves this share of the variance has not followed the record at all.
_LOST = 0.2
# The least and the most that a free-run search is taken to gain by chance, as the logarithm of a ratio of costs.
_LEAST_CHANCE, _MOST_CHANCE = 0.01, 0.7


class Outcome(NamedTuple):
    choice: Choice
    problem: Problem
    """With just the chosen terms."""
    fit: Fit
    cost: float

    @property
    def equation(self) -> Equation:
        return self.problem.equation(self.fit)

    @property
    def memory(self) -> float:
        return autocorrelation_time(self.problem.residuals(self.fit) / np.sqrt(self.problem.training.variances))


def fitted(choose: Callable[[Job], Choice], job: Job, criterion: str, loss: str, polish: bool) -> tuple[Outcome, Job]:
    """Also gives the job as it was done in the end, with its criterion and weights."""

    def attempt(job: Job) -> Outcome:
        return _polished(choose(job), job, polish)

    job = replace(job, is_free=criterion != "one_step")
    outcome = attempt(job)
    if criterion == "auto" and polish and outcome.cost > EXACT and not job.control.is_interrupted:
        outcome = _or_one_step(outcome, lambda: attempt(replace(job, is_free=False)))
        job = replace(job, is_free=outcome.problem.is_free)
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


def _or_one_step(free: Outcome, attempt: Callable[[], Outcome]) -> Outcome:
    """The one-step fit in place of the free run's, where that is the better estimate of the system."""
    training, size = free.problem.training, len(free.fit.terms)

    def rival() -> Outcome:
        # Gaps can leave no row with all its past measured, which a free run does not need.
        try:
            return attempt()
        except TooFewSamples:
            return free

    if not training.inputs:
        # Chaos, or a series that only noise drives, has no free run to follow.
        return min(free, rival(), key=lambda outcome: outcome.cost)
    memory = free.memory
    chance = min(5 * size * memory / free.problem.samples, _MOST_CHANCE)
    if free.cost < _LOST and (memory < WHITE or chance < _LEAST_CHANCE or not free.choice.run):
        return free
    if (other := rival()) is free or other.cost < EXACT:
        return other
    # Where noise enters the equation, a free-run search chases its echoes, and least squares is the efficient fit.
    process = other.equation.process
    if other.memory < WHITE and 0 < len(process.coefficients) <= size:
        problem = Problem(process.library, training, True, free.problem.threads)
        fit = Fit(range(len(process.coefficients)), list(process.coefficients.values()), problem.no_starts)
        if problem.refined([[fit]], 0)[0][1] < free.cost * math.exp(chance):
            return other
    return free


def _polished(choice: Choice, job: Job, polish: bool) -> Outcome:
    equation = choice.equation
    # The search's starts are for its own lead, and from noisy ones a sensitive model would not find its way back.
    library = Library.of(equation.words, list(equation.coefficients), choice.lead) if choice.run else equation.library
    problem = Problem(library, job.training, job.is_free and polish, job.threads)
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
    if (
        choice.run
        and problem.is_free
        and fit.terms
        and not Trials(problem).verdict(problem.equation(fit), problem.run(fit)).is_stable
    ):
        # The search's own model was stable.
        ((fit, cost),) = problem.refined([guesses[:2]], 0)
    if cost == math.inf:
        raise FreerunError("The chosen terms give no finite run. Use the default search, which rejects such models.")
    return Outcome(choice, problem, fit, cost)


def frame_of(outcome: Outcome, job: Job, loss: str, notes: list[str]) -> Frame:
    choice, problem, fit, cost = outcome
    run = problem.run(fit)
    is_noisy = problem.is_free and problem.one_step.refine([[fit]], 0, 0.0)[0][1] > cost > EXACT
    if is_noisy and problem.refined([[fit._replace(starts=problem.no_starts)]], 0)[0][1] > 1.5 * cost:
        notes = [*notes, "A few noisy outputs make a poor start for this model. Simulate and score with warmup=50."]
    report = problem.training.report(run, problem.counts, job.control.seed, loss, choice.message, notes)
    criterion = "free_run" if problem.is_free else "one_step"
    report = replace(report, criterion=criterion, evaluations=choice.evaluations, failures=choice.failures)
    if fit.terms:
        errors = uncertainty(problem, fit)
        report = replace(report, uncertainty=errors, unidentifiable=[*map(list, errors.groups)])
    return problem.training.frame(report, usual_pasts(outcome) if is_noisy else ())


def usual_pasts(outcome: Outcome) -> tuple[UsualPast, ...]:
    problem = outcome.problem
    order = max((lag for signal, lag in outcome.equation.library.lags if signal < problem.outputs), default=0)
    return problem.training.usual_pasts(problem.run(outcome.fit), problem.library.lead, order)
