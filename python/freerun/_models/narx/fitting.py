"""A fit from start to finish: choose the terms, polish their coefficients, report."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._base.errors import FreerunError
from ..._estimation.autocorrelation import WHITE
from ..._estimation.robust import huber_thresholds
from ..lags import Lag
from .consensus import SHRUNK
from .front import MOST_GROWTH, Trials
from .problem import EXACT, POLISH_ITERATIONS, Choice, Fit, Job, Member, Problem, TooFewSamples
from .terms import Library

# The terms are chosen again in the first rounds only, since the weights barely change after those.
_HUBER_ROUNDS, _HUBER_SEARCHES = 4, 2
# A free run that leaves this share of the variance has not followed the record at all.
_LOST = 0.2
# What a free-run search gains by chance, as the logarithm of a ratio of costs: about five noise variances for each
# term that it picks. Below 1 % that is not worth a second search, and a cost that doubles is never chance.
_CHANCE_PER_TERM, _LEAST_CHANCE, _MOST_CHANCE = 5, 0.01, 0.7


class Outcome(NamedTuple):
    choice: Choice
    member: Member
    """Its problem has just the chosen terms."""

    def with_notes(self, *notes: str) -> "Outcome":
        return Outcome(self.choice._replace(notes=[*dict.fromkeys([*self.choice.notes, *notes])]), self.member)


def fitted(choose: Callable[[Job], Choice], job: Job, criterion: str, loss: str, polish: bool) -> tuple[Outcome, Job]:
    """Also gives the job as it was done in the end, with its criterion and weights.

    If `job.control` stops it, the outcome is the best so far and `job.control.status` says why. Only a Ctrl-C that
    comes before there is any model is raised.
    """

    def again(job: Job) -> Outcome:
        """A fit that is cut short is abandoned, since the one before it was whole."""
        job.control.check()
        choice = choose(job)
        job.control.check()
        return _polished(choice, job, polish)

    job = job._replace(is_free=criterion != "one_step")
    outcome = _polished(choose(job), job, polish)
    with job.stoppable():
        if criterion == "auto" and polish and outcome.member.cost > EXACT:
            outcome = _or_one_step(outcome, lambda: again(job._replace(is_free=False)))
            job = job._replace(is_free=outcome.member.problem.is_free)
        if loss == "huber":
            # Iteratively reweighted least squares, with weights min(1, threshold / |residual|).
            training = job.training
            notes = [] if job.is_free else outcome.choice.notes
            for turn in range(_HUBER_ROUNDS):
                job.control.check()
                member = outcome.member
                training = training.longer_than(member.problem.library.lead)
                residuals = np.abs(training.measured - member.run)
                sizes = np.nan_to_num(residuals / huber_thresholds(residuals, member.problem.training.variances))
                reweighted = job._replace(training=training.reweighted(1 / np.maximum(sizes, 1)))
                if turn < _HUBER_SEARCHES:
                    outcome = again(reweighted).with_notes(*notes)
                else:
                    outcome = _polished(outcome.choice._replace(equation=member.equation), reweighted, polish)
                job = reweighted
    return outcome, job


def _or_one_step(outcome: Outcome, one_step: Callable[[], Outcome]) -> Outcome:
    """The one-step fit in place of the free run's, where that is the better estimate of the system."""
    choice, free = outcome
    training, colour = free.problem.training, free.autocorrelation_time
    chance = min(_CHANCE_PER_TERM * free.size * colour / free.problem.samples, _MOST_CHANCE)
    if training.inputs and free.cost < _LOST and (colour < WHITE or chance < _LEAST_CHANCE or not choice.run):
        return outcome
    try:
        other = one_step()
    except TooFewSamples:
        # Gaps can leave no row with all its past measured, which a free run does not need.
        return outcome
    # Chaos, unstable motion and a series that only noise drives have no free run to follow.
    if other.member.cost < (EXACT if training.inputs else free.cost):
        return other.with_notes("The model was fitted one step ahead, since no free run follows the record as well.")
    # Where noise enters the equation, a free-run search fits its echoes, and least squares is the efficient estimate.
    process = other.member.equation.process
    if training.inputs and other.member.autocorrelation_time < WHITE and 0 < len(process.coefficients) <= free.size:
        problem = Problem(process.library, training, True, free.problem.threads)
        fit = Fit(range(len(process.coefficients)), list(process.coefficients.values()), problem.no_starts)
        if problem.evaluated(fit).cost < free.cost * math.exp(chance):
            reason = "that leaves white noise with no more terms, and it runs free about as well"
            return other.with_notes(f"The model was fitted one step ahead, since {reason}.")
    return outcome


def _polished(choice: Choice, job: Job, polish: bool) -> Outcome:
    equation, control = choice.equation, job.control
    # The search's starts are for its own lead, and from noisy ones a sensitive model would not find its way back.
    history = [Lag(0, choice.lead)] if choice.run and choice.lead else []
    library = Library.of(equation.words, equation.coefficients, history) if history else equation.library
    problem = Problem(library, job.training, job.is_free and polish, job.threads)
    fit = Fit(range(len(equation.coefficients)), list(equation.coefficients.values()), problem.no_starts)
    guesses = [fit]
    if problem.is_free:
        if list(map(len, choice.run)) == problem.training.lengths:
            guesses.append(fit._replace(starts=problem.starts_of(np.concatenate(choice.run))))
        if not choice.run:
            # Least squares may give a model that diverges, and weaker feedback or none gives a run to start from.
            read = (equation.words.lags([term]) for term in equation.coefficients)
            is_fed = [any(lag.signal < problem.outputs for lag in lags) for lags in read]
            for factor in (0.9, 0):
                guesses.append(fit._replace(coefficients=(np.where(is_fed, factor, 1) * fit.coefficients).tolist()))
    elif choice.run:
        guesses = [problem.least_squares(fit.terms, problem.one_step)[0]]
        choice = choice._replace(notes=[note for note in choice.notes if note != SHRUNK])
    outcome = Outcome(choice, problem.evaluated(*guesses))
    if polish and not (choice.is_polished or control.is_interrupted) and equation.process is equation:
        with job.stoppable():
            # It may take half of the overrun that a time limit allows, which leaves the rest for the report.
            seconds = (control.seconds_left + max(control.polish_deadline - time.monotonic(), 0)) / 2
            # A thousandth of a noise variance leaves each coefficient within 3 % of its standard error.
            tolerance = min(0.001 / problem.samples, 1e-7)
            (member,) = problem.refined([[outcome.member.fit]], POLISH_ITERATIONS, tolerance, seconds)
            needs_trial = choice.run and problem.is_free and member.size
            if needs_trial and not Trials(problem).growth(member.equation, member.run) <= MOST_GROWTH:
                note = "The coefficients stop short of the least error, where the model is unstable."
                outcome = outcome.with_notes(note)
            else:
                outcome = Outcome(choice, member)
            control.check()
    if outcome.member.cost == math.inf:
        raise FreerunError("The chosen terms give no finite run. Use the default search, which rejects such models.")
    return outcome
