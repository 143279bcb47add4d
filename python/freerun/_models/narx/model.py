"""What `NARX` and `Linear` share: a polynomial model, and its fit from the choice of terms to their standard errors."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._base.arrays import Array, Mask
from ..._base.errors import FreerunError, finite_number
from ..._data.spectrum import checked_cycles
from ..._engine.builder import Builder
from ..._engine.formulas import Formulas
from ..._engine.system import CovarianceFactor, System, TrainingStart, past_name
from ..._estimation.estimate import Context, Estimate
from ..._estimation.residuals import WHITE, huber_thresholds
from ..._estimation.training import Training
from ..._estimation.uncertainty import Stretch, Uncertainty, samples_to_keep, sandwich_covariance, square_root
from ..base import TradeOff
from ..blackbox import Lag, Lagged, Reader, Recursion
from .equation import DIGITS_OF_A_FLOAT, Equation
from .front import MOST_GROWTH, SHRUNK, Trials
from .problem import EXACT, POLISH_ITERATIONS, Choice, Fit, Job, Member, Problem, TooFewSamples
from .terms import Library

# The terms of a finely sampled model are nearly dependent, and still well determined.
_LEAST_EIGENVALUE = 1e-14
# The terms are chosen again in the first rounds only, since the weights barely change after those.
_HUBER_ROUNDS, _HUBER_SEARCHES = 4, 2
# A free run that leaves this share of the variance has not followed the record at all.
_LOST = 0.2
# What a free-run search gains by chance, as the logarithm of a ratio of costs: about five noise variances for each
# term that it picks. Below 1 % that is not worth a second search, and a cost that doubles is never chance.
_CHANCE_PER_TERM, _LEAST_CHANCE, _MOST_CHANCE = 5, 0.01, 0.7


class PolynomialModel(Lagged):
    """Each output is a sum of terms in past outputs and inputs."""

    _pickled = ("_trade_off", "_ratios")
    _known_equation: Equation | None = None
    _ratios: tuple[tuple[str, float], ...] = ()

    @abstractmethod
    def _choose(self, method: Any, polish: bool, job: Job) -> Choice: ...

    def _completed(self, equation: Equation, job: Job) -> tuple[Equation, list[str]]:
        """With anything that is fitted last, and notes for the report."""
        return equation, []

    @property
    def _equation(self) -> Equation:
        if self._known_equation is None:
            raise self._unfitted()
        return self._known_equation

    @property
    def terms(self) -> dict[str, Any]:
        """Each term's coefficient in the data's units, with "1" for a constant. For several outputs, a dict each."""
        return self._by_output(0)

    @property
    def denominator(self) -> dict[str, Any]:
        """What the sum of `terms` is divided by, in the same form. It is just one unless the model is rational."""
        return self._by_output(1)

    @property
    def params(self) -> dict[str, float]:
        """Every coefficient. With several outputs, a name begins with its own, as in "level: pump[k-1]".

        A rational model is written out as y = a + b y, so its denominator's terms have `y[k]` as a factor.
        """
        return self._equation.expanded.params

    @property
    def longest_lag(self) -> int:
        return self._equation.library.lead

    @property
    def poles(self) -> NDArray[np.complex128]:
        """Of a linear model, in the z plane and largest first. It is stable if they lie inside the unit circle."""
        table, outputs = self._equation.by_lag(), len(self.outputs)
        order = np.flatnonzero(table[:, :, :outputs].any(axis=(1, 2))).max(initial=0)
        companion = np.eye(order * outputs, k=-outputs)
        if order:
            companion[:outputs] = np.hstack(list(table[1 : order + 1, :, :outputs]))
        roots = np.linalg.eigvals(companion).astype(complex)
        return roots[np.lexsort((-roots.imag, -np.abs(roots).round(12)))]

    @property
    def transfer_function(self) -> tuple[Array, Array]:
        """A linear model's numerator and denominator, by rising delay, as `scipy.signal.lfilter` takes them."""
        if (table := self._equation.by_lag()).shape[1:] != (1, 2):
            raise FreerunError("A transfer function is for one input and one output. Use frequency_response, or terms.")
        numerator, denominator = table[:, 0, 1], np.r_[1, -table[1:, 0, 0]]
        return np.trim_zeros(numerator, "b") if numerator.any() else np.zeros(1), np.trim_zeros(denominator, "b")

    def frequency_response(self, frequencies: Any) -> NDArray[np.complex128]:
        """A linear model's complex gain, at frequencies in cycles per unit of time (or per sample, with no times).

        It is shaped like `frequencies`, followed by (outputs, inputs) if there are several of either.
        """
        table, outputs = self._equation.by_lag(), len(self.outputs)
        cycles = checked_cycles(frequencies, self._summary.dt or 1.0)
        sums = np.tensordot(np.exp(-2j * np.pi * cycles[..., None] * np.arange(len(table))), table, 1)
        feedback = np.eye(outputs) - sums[..., :outputs]
        # Exactly on a pole, such as an integrator's at zero frequency, the gain is as large as rounding allows.
        feedback += (np.linalg.det(feedback) == 0)[..., None, None] * np.finfo(float).eps * np.eye(outputs)
        gains = np.linalg.solve(feedback, sums[..., outputs:]).astype(complex)
        return gains[..., 0, 0] if gains.shape[-2:] == (1, 1) else gains

    def with_params(self, /, **values: float) -> Self:
        """A copy with other coefficients, as in `with_params(**{"y[k-1]": 0.5})`. A new name adds a term."""
        equation, changed = self._equation.expanded, {}
        # A user's term can be spelt as a product is, and the name then means the one that the model has.
        known = {equation.words.label(term): term for term in equation.coefficients}
        for name, value in values.items():
            term = known[name] if name in known else equation.words.labelled(name)
            changed[term] = finite_number(value, f"The coefficient of {name!r}")
        equation = replace(equation, coefficients={**equation.coefficients, **changed})
        return self._with(equation) if values else self

    def _with(self, equation: Equation, ratios: tuple[tuple[str, float], ...] = ()) -> Self:
        model = self._changed()
        model._known_equation, model._ratios = equation, ratios
        return model

    def _by_output(self, side: int) -> dict[str, Any]:
        each = {name: self._equation.sides(output)[side] for output, name in enumerate(self.outputs)}
        return each if len(each) > 1 else each[self.outputs[0]]

    def _identify(self, training: Training, context: Context) -> Estimate:
        for name, size in zip(training.outputs + training.inputs, np.abs(training.signals).max(axis=0), strict=True):
            if size and not 1e-30 < size < 1e30:
                raise FreerunError(f"{name!r} reaches {size:.3g}, and its powers would overflow or vanish. Rescale it.")
        choose = partial(self._choose, context.method, context.polish)
        job = Job(training, True, context.threads, context.control)
        (choice, member), job = fitted(choose, job, context.criterion, context.loss, context.polish)
        problem = member.problem
        equation, notes = self._completed(member.equation, job._replace(is_free=problem.is_free))

        model = self._with(equation, choice.ratios)
        for rival, cost, held_out in choice.rivals:
            errors = 100 * cost, held_out and 100 * held_out
            model._trade_off += (TradeOff(len(rival.coefficients), *errors, self._with(rival)),)
        lead, runs = problem.library.lead, problem.training.split(member.run)
        starts = training.for_each_record(lead, [_start(equation.process, run, lead) for run in runs])
        criterion, outputs = "free_run" if problem.is_free else "one_step", training.for_each_record(lead, runs)
        found = Estimate(model, choice.message, starts, outputs, criterion, has_equation_error=not problem.is_free)
        if member.size and not context.control.is_interrupted:
            with context.control.stoppable():
                found = replace(found, uncertainty=_uncertainty(problem, member.fit))
        return replace(found, evaluations=choice.evaluations, failures=choice.failures, notes=[*notes, *choice.notes])

    def _recursions(self, build: Builder, read: Reader, param: Callable[[str, float], Any]) -> list[Recursion]:
        equation, count = self._equation.process, len(self.outputs)

        def latest(term: Any) -> float:
            return min((lag for signal, lag in equation.words.lags([term]) if signal < count), default=np.inf)

        # Adding the terms with the latest outputs last shortens the wait from one sample to the next.
        terms = sorted(equation.coefficients, key=latest, reverse=True)
        ordered = replace(equation, coefficients={term: equation.coefficients[term] for term in terms})
        return [Recursion(1.0, ordered.traced(build.listing, lambda lag: read(0, lag), param))]

    def _system(self) -> System:
        covariance = self._mapped_covariance if self._errors and not self._errors.factor else None
        return self._lagged_system(size=len(self.params), formulas=self._formulas, covariance=covariance)

    def _mapped_covariance(self) -> CovarianceFactor:
        assert self._errors
        equation = self._equation.process
        factor = self._errors.mapped_back(list(equation.expanded.params), equation.expansion_jacobian())
        return CovarianceFactor(list(equation.params), factor)

    def _run_ahead(self, system: System, outputs: Array, inputs: Array, is_fed: Mask, horizon: int) -> Array:
        equation = self._equation
        if system.values is not self._lowered.values:
            pairs = equation.coefficients.items()
            values = {term: system.values.get(equation.words.label(term), own) for term, own in pairs}
            equation = replace(equation, coefficients=values)
        return equation.run(outputs, inputs, is_fed, horizon)

    def _formulas(self, numeric: bool) -> Formulas:
        """Multiplied out, unless that would take more digits than a float has."""
        equation, signals = self._equation.process, self._equation.words.signals
        digits = self._equation.digits(self._training)
        found = Formulas(True, signals, min(digits, DIGITS_OF_A_FLOAT))
        shown = equation.expanded if digits <= DIGITS_OF_A_FLOAT else equation
        values = shown.traced(found.listing, lambda lag: found.signal(signals[lag.signal], lag.lag), lambda _, v: v)
        for name, value in zip(self.outputs, values, strict=True):
            found.equate(found.signal(name), value)
        return found

    def _body(self) -> list[str]:
        equation = self._equation
        return [f"  {line}".rstrip() for line in equation.lines(self.stderr, equation.digits(self._training))]


def _start(equation: Equation, run: Array, lead: int) -> TrainingStart:
    """The past outputs that the equation reads, from the first `lead` rows of a run."""
    # The lags are sorted, so each signal keeps its longest.
    longest = dict(equation.words.lags([term for term, value in equation.coefficients.items() if value]))
    pasts = ((name, o, lag) for o, name in enumerate(equation.words.outputs) for lag in range(1, longest.get(o, 0) + 1))
    return TrainingStart({past_name(name, lag): float(run[lead - lag, o]) for name, o, lag in pasts}, lead)


def _uncertainty(problem: Problem, fit: Fit) -> Uncertainty:
    """Of the coefficients in the user's units, given the terms. Noise terms have none."""
    curvature, equation = np.sum(problem.judged.products(fit, [], []), axis=0)[:-1, :-1], problem.equation(fit)
    count = len(curvature)
    parts = problem.judged.rows(fit, samples_to_keep(count, problem.outputs, len(problem.training.lengths)))
    stretches = [Stretch(range(count), rows.reshape(-1, problem.outputs, count + 1)) for rows in parts]
    covariance = sandwich_covariance(curvature, stretches, 0.0, _LEAST_EIGENVALUE)

    shown = equation.process.expanded.params
    # The columns after the coefficients are those of the starts.
    jacobian = np.pad(equation.expansion_jacobian(), ((0, 0), (0, count - len(fit.terms))))
    found = replace(Uncertainty.of([*shown], np.array([*shown.values()]), jacobian, covariance), combinations={})
    if not any(equation.words.centres):
        return found
    kept = [place for place, term in enumerate(equation.coefficients) if term in equation.process.coefficients]
    return found.with_factor([*equation.process.params], square_root(covariance.covariance[np.ix_(kept, kept)]))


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
            weakened = (np.where(is_fed, factor, 1) * fit.coefficients for factor in (0.9, 0))
            guesses += [fit._replace(coefficients=values.tolist()) for values in weakened]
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
            is_stable = not needs_trial or Trials(problem).growth(member.equation, member.run) <= MOST_GROWTH
            note = "The coefficients stop short of the least error, where the model is unstable."
            outcome = Outcome(choice, member) if is_stable else outcome.with_notes(note)
            control.check()
    if outcome.member.cost == math.inf:
        raise FreerunError("The chosen terms give no finite run. Use the default search, which rejects such models.")
    return outcome
