"""What `NARX` and `Linear` share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..._base.arrays import Array, Mask
from ..._base.errors import FreerunError, finite_number
from ..._engine.builder import Builder
from ..._engine.formulas import Formulas, digits_for
from ..._engine.system import CovarianceFactor, System, TrainingStart, TrainingSummary, past_name
from ..._estimation.covariance import Stretch, samples_to_keep, sandwich_covariance
from ..._estimation.estimate import Context, Estimate
from ..._estimation.training import Training
from ..._estimation.uncertainty import Uncertainty, square_root
from ..base import TradeOff
from ..blackbox import Lagged, Reader, Recursion
from . import fitting, responses
from .equation import Equation
from .own_terms import OwnTerms
from .problem import Choice, Fit, Job, Problem

# The terms of a finely sampled model are nearly dependent, and still well determined.
_LEAST_EIGENVALUE = 1e-14


class PolynomialModel(Lagged):
    """Each output is a sum of terms in past outputs and inputs."""

    _pickled = ("_trade_off", "_ratios")
    _known_equation: Equation | None = None
    _ratios: tuple[tuple[str, float], ...] = ()

    @abstractmethod
    def _chooser(self, method: Any, polish: bool) -> Callable[[Job], Choice]: ...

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
        return {self._equation.words.label(term): value for term, value in self._equation.expanded.coefficients.items()}

    @property
    def longest_lag(self) -> int:
        return self._equation.library.lead

    @property
    def poles(self) -> NDArray[np.complex128]:
        """Of a linear model, in the z plane and largest first. It is stable if they lie inside the unit circle."""
        return responses.poles(self._equation)

    @property
    def transfer_function(self) -> tuple[Array, Array]:
        """A linear model's numerator and denominator, by rising delay, as `scipy.signal.lfilter` takes them."""
        return responses.transfer_function(self._equation)

    def frequency_response(self, frequencies: Any) -> NDArray[np.complex128]:
        """A linear model's complex gain, at frequencies in cycles per unit of time (or per sample, with no times).

        It is shaped like `frequencies`, followed by (outputs, inputs) if there are several of either.
        """
        return responses.frequency_response(self._equation, frequencies, self._summary.dt or 1.0)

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

    def _with(self, equation: Equation) -> Self:
        model = self._changed()
        model._known_equation, model._ratios = equation, ()
        return model

    def _by_output(self, side: int) -> dict[str, Any]:
        each = {name: self._equation.sides(output)[side] for output, name in enumerate(self.outputs)}
        return each if len(each) > 1 else each[self.outputs[0]]

    def _identify(self, training: Training, context: Context) -> Estimate:
        _check_sizes(training)
        choose = self._chooser(context.method, context.polish)
        job = Job(training, True, context.threads, context.control)
        outcome, job = fitting.fitted(choose, job, context.criterion, context.loss, context.polish)
        choice, problem, fit, _ = outcome
        equation, notes = self._completed(outcome.equation, replace(job, is_free=problem.is_free))

        model = self._with(equation)
        model._ratios = tuple(choice.ratios.items())
        model._trade_off = tuple(
            TradeOff(len(rival.coefficients), 100 * cost, held_out and 100 * held_out, self._with(rival))
            for rival, cost, held_out in choice.rivals
        )
        lead, runs = problem.library.lead, problem.training.split(problem.run(fit))
        pasts = _past_outputs(equation.process)
        starts = [TrainingStart({name: float(run[lead - lag, o]) for name, o, lag in pasts}, lead) for run in runs]
        uncertainty = None
        if fit.terms and not context.control.is_interrupted:
            with context.control.stoppable():
                uncertainty = _uncertainty(problem, fit)
        return Estimate(
            model,
            choice.message,
            training.for_each_record(lead, starts),
            training.for_each_record(lead, runs),
            criterion="free_run" if problem.is_free else "one_step",
            has_equation_error=not problem.is_free,
            evaluations=choice.evaluations,
            failures=choice.failures,
            uncertainty=uncertainty,
            notes=[*notes, *outcome.notes],
        )

    def _recursions(self, build: Builder, read: Reader, param: Callable[[str, float], Any]) -> list[Recursion]:
        equation, count = self._equation.process, len(self.outputs)

        def latest(term: Any) -> float:
            return min((lag for signal, lag in equation.words.lags([term]) if signal < count), default=np.inf)

        # Adding the terms with the latest outputs last shortens the wait from one sample to the next.
        ordered = {
            term: equation.coefficients[term] for term in sorted(equation.coefficients, key=latest, reverse=True)
        }
        return [
            Recursion(
                1.0, replace(equation, coefficients=ordered).traced(build.listing, lambda lag: read(0, lag), param)
            )
        ]

    def _system(self) -> System:
        covariance = self._mapped_covariance if self._errors and not self._errors.factor else None
        return self._lagged_system(size=len(self.params), formulas=self._formulas, covariance=covariance)

    def _mapped_covariance(self) -> CovarianceFactor:
        assert self._errors
        equation = self._equation.process
        names, shown = ([*map(equation.words.label, own.coefficients)] for own in (equation, equation.expanded))
        return CovarianceFactor(names, self._errors.mapped_back(shown, equation.expansion_jacobian()))

    def _run_ahead(self, system: System, outputs: Array, inputs: Array, is_fed: Mask, horizon: int) -> Array:
        equation = self._equation
        if system.values is not self._lowered.values:
            pairs = equation.coefficients.items()
            values = {term: system.values.get(equation.words.label(term), own) for term, own in pairs}
            equation = replace(equation, coefficients=values)
        return equation.run(outputs, inputs, is_fed, horizon)

    @property
    def _digits(self) -> int:
        return digits_for(self._training, self._equation.degree, self._equation.process.feedback_gain / 10)

    def _formulas(self, numeric: bool) -> Formulas:
        """Multiplied out, unless that would take more digits than a float has."""
        equation = self._equation.process
        found = Formulas(True, equation.words.signals, min(self._digits, 17))
        if self._digits <= 17:
            equation = equation.expanded
        signals = equation.words.signals
        values = equation.traced(found.listing, lambda lag: found.signal(signals[lag.signal], lag.lag), lambda _, v: v)
        for name, value in zip(self.outputs, values, strict=True):
            found.equate(found.signal(name), value)
        return found

    def _body(self) -> list[str]:
        return [f"  {line}".rstrip() for line in self._equation.lines(self.stderr, self._digits)]

    def _restored_fit(self, saved: dict[str, Any], training: TrainingSummary | None, own: OwnTerms) -> Self:
        if training:
            self._known_equation = Equation.restore(saved["equation"], training.outputs, training.inputs, own)
        return self


def _past_outputs(equation: Equation) -> list[tuple[str, int, int]]:
    """The name, output and lag of each state."""
    read = equation.words.lags(term for term, value in equation.coefficients.items() if value)
    return [
        (past_name(name, lag), output, lag)
        for output, name in enumerate(equation.words.outputs)
        for lag in range(1, max((own.lag for own in read if own.signal == output), default=0) + 1)
    ]


def _uncertainty(problem: Problem, fit: Fit) -> Uncertainty:
    """Of the coefficients in the user's units, given the terms. Noise terms have none."""
    curvature, equation = np.sum(problem.judged.products(fit, [], []), axis=0)[:-1, :-1], problem.equation(fit)
    count, label = len(curvature), equation.words.label
    parts = problem.judged.rows(fit, samples_to_keep(count, problem.outputs, len(problem.training.lengths)))
    stretches = [Stretch(range(count), rows.reshape(-1, problem.outputs, count + 1)) for rows in parts]
    covariance = sandwich_covariance(curvature, stretches, 0.0, _LEAST_EIGENVALUE)

    shown = equation.process.expanded.coefficients
    # The columns after the coefficients are those of the starts.
    jacobian = np.zeros((len(shown), count))
    jacobian[:, : len(fit.terms)] = equation.expansion_jacobian()
    found = Uncertainty.of([*map(label, shown)], np.array([*shown.values()]), jacobian, covariance)
    found = replace(found, combinations={})
    if not any(equation.words.centres):
        return found
    kept = [place for place, term in enumerate(equation.coefficients) if term in equation.process.coefficients]
    factor = square_root(covariance.covariance[np.ix_(kept, kept)])
    return found.with_factor([*map(label, equation.process.coefficients)], factor)


def _check_sizes(training: Training) -> None:
    for name, size in zip(training.outputs + training.inputs, np.abs(training.signals).max(axis=0), strict=True):
        if size and not 1e-30 < size < 1e30:
            raise FreerunError(f"{name!r} reaches {size:.3g}, and its powers would overflow or vanish. Rescale it.")


def not_a_method(method: object, family: str, choices: str) -> FreerunError:
    return FreerunError(f"A {family} model takes {choices} as its method, not {method!r}.")
