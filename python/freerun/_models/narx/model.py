"""`NARX` and `Linear`, and the polynomial model that both are."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..._base.arrays import Array, Mask
from ..._base.errors import FreerunError, finite_number, whole_number
from ..._data.spectrum import checked_cycles
from ..._engine.builder import Builder
from ..._engine.formulas import Formulas
from ..._engine.system import CovarianceFactor, System, TrainingStart, TrainingSummary, past_name
from ..._estimation.covariance import Stretch, samples_to_keep, sandwich_covariance
from ..._estimation.estimate import Context, Estimate
from ..._estimation.training import Training
from ..._estimation.uncertainty import Uncertainty, square_root
from ..base import TradeOff
from ..blackbox import Lagged, Reader, Recursion
from ..lags import LONGEST_LAG, LagsLike
from . import fitting
from .equation import DIGITS_OF_A_FLOAT, Equation
from .linear import LinearForm, by_order_and_delay
from .methods import FROLS, MPOGA, with_noise_terms
from .problem import Choice, Fit, Job, Problem
from .structure import Form, as_stated, by_default_search, by_named_method
from .terms import Library, OwnTerms, OwnTermsLike, Term, Vocabulary, factors_in

# The terms of a finely sampled model are nearly dependent, and still well determined.
_LEAST_EIGENVALUE = 1e-14
_HIGHEST_ORDER = 100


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
        choose = self._chooser(context.method, context.polish)
        job = Job(training, True, context.threads, context.control)
        (choice, member), job = fitting.fitted(choose, job, context.criterion, context.loss, context.polish)
        problem = member.problem
        equation, notes = self._completed(member.equation, job._replace(is_free=problem.is_free))

        model = self._with(equation, choice.ratios)
        for rival, cost, held_out in choice.rivals:
            errors = 100 * cost, held_out and 100 * held_out
            model._trade_off += (TradeOff(len(rival.coefficients), *errors, self._with(rival)),)
        lead, runs = problem.library.lead, problem.training.split(member.run)
        starts = training.for_each_record(lead, [_start(equation.process, run, lead) for run in runs])
        found = Estimate(model, choice.message, starts, training.for_each_record(lead, runs))
        if not problem.is_free:
            found = replace(found, criterion="one_step", has_equation_error=True)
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
        equation, digits = self._equation.process, self._equation.digits(self._training)
        found = Formulas(True, equation.words.signals, min(digits, DIGITS_OF_A_FLOAT))
        shown = equation.expanded if digits <= DIGITS_OF_A_FLOAT else equation
        signals = equation.words.signals
        values = shown.traced(found.listing, lambda lag: found.signal(signals[lag.signal], lag.lag), lambda _, v: v)
        for name, value in zip(self.outputs, values, strict=True):
            found.equate(found.signal(name), value)
        return found

    def _body(self) -> list[str]:
        equation = self._equation
        return [f"  {line}".rstrip() for line in equation.lines(self.stderr, equation.digits(self._training))]

    def _restored_fit(self, saved: dict[str, Any], training: TrainingSummary | None, own: OwnTerms) -> Self:
        self._known_equation = Equation.restore(saved["equation"], training, own) if training else None
        return self


def _start(equation: Equation, run: Array, lead: int) -> TrainingStart:
    """The past outputs that the equation reads, from the first `lead` rows of a run."""
    read = equation.words.lags([term for term, value in equation.coefficients.items() if value])
    values: dict[str, float] = {}
    for output, name in enumerate(equation.words.outputs):
        longest = max((lag for signal, lag in read if signal == output), default=0)
        values |= {past_name(name, lag): float(run[lead - lag, output]) for lag in range(1, longest + 1)}
    return TrainingStart(values, lead)


def _uncertainty(problem: Problem, fit: Fit) -> Uncertainty:
    """Of the coefficients in the user's units, given the terms. Noise terms have none."""
    curvature, equation = np.sum(problem.judged.products(fit, [], []), axis=0)[:-1, :-1], problem.equation(fit)
    count = len(curvature)
    parts = problem.judged.rows(fit, samples_to_keep(count, problem.outputs, len(problem.training.lengths)))
    stretches = [Stretch(range(count), rows.reshape(-1, problem.outputs, count + 1)) for rows in parts]
    covariance = sandwich_covariance(curvature, stretches, 0.0, _LEAST_EIGENVALUE)

    shown = equation.process.expanded.params
    # The columns after the coefficients are those of the starts.
    jacobian = np.zeros((len(shown), count))
    jacobian[:, : len(fit.terms)] = equation.expansion_jacobian()
    found = replace(Uncertainty.of([*shown], np.array([*shown.values()]), jacobian, covariance), combinations={})
    if not any(equation.words.centres):
        return found
    kept = [place for place, term in enumerate(equation.coefficients) if term in equation.process.coefficients]
    return found.with_factor([*equation.process.params], square_root(covariance.covariance[np.ix_(kept, kept)]))


class NARX(PolynomialModel):
    """A polynomial in past outputs and inputs, whose terms a fit chooses by how well they simulate.

    Args:
        y_lags: A whole number n for the lags 1 to n, or a list of just those lags. For channels that differ,
            a list of lists or a dict by name. Left out, they are chosen.
        u_lags: The same for the inputs, where n means 0 to n.
        degree: The most factors in a term. Left out, it is chosen from 1 to 3.
        n_terms: How many terms each output has. Left out, it is chosen.
        extra_terms: More candidates, as a function such as `lambda y, u, k: [abs(y[k-1]), np.sin(u[k-2])]`.
            Name one channel of several as `u.pump[k-1]`. Return a dict to name the terms yourself.
        e_lags: Lags of the one-step error, which make it a NARMAX model. They improve `predict` alone.
        denominator_degree: Above zero, the model is rational: divided by one plus terms up to this degree.
        constant: Whether a constant is among the candidates.
        terms: The terms of one output by name, if there is nothing to choose. With a dict of their coefficients,
            the model simulates without a fit, and its output is called y.

    >>> import freerun as fr
    >>> model = fr.NARX(terms={"y[k-1]": 0.5, "u[k-1]^2": 1.0})
    >>> model.simulate(fr.Data([0, 2, 0, 0]))
    array([0., 0., 4., 2.])
    """

    _family = "narx"

    def __init__(
        self,
        y_lags: LagsLike = None,
        u_lags: LagsLike = None,
        degree: int | None = None,
        n_terms: int | None = None,
        *,
        extra_terms: OwnTermsLike | None = None,
        e_lags: LagsLike = None,
        denominator_degree: int = 0,
        constant: bool = True,
        terms: Sequence[str] | Mapping[str, float] | None = None,
    ) -> None:
        self._form = Form.checked(locals(), OwnTerms.traced(extra_terms))
        if terms is not None and (y_lags, u_lags, degree, n_terms, denominator_degree) != (None, None, None, None, 0):
            raise FreerunError("terms= leaves nothing to choose. Leave out the lags, the degrees and n_terms.")
        if isinstance(terms, Mapping):
            self._take_values(terms)

    def _take_values(self, terms: Mapping[str, float]) -> None:
        own = self._form.own
        products = terms.keys() - own.names(["y"], ["u"]) if own else terms
        names = {signal for name in products for signal, _, _ in factors_in(name)}
        names |= {"u" for kind, _ in own.nodes if kind == "u"}
        inputs = tuple(sorted(names - {"y", "e"}, key=lambda name: (len(name), name)))
        words = Vocabulary(("y",), inputs, (0.0,) * (1 + len(inputs)), own)
        self._known_equation = Equation(words, {})
        self._training = TrainingSummary(inputs, ("y",), None, (0.0,), (1.0,))
        self._known_equation = self.with_params(**terms)._known_equation

    @property
    def error_reduction(self) -> dict[str, float]:
        """After `FROLS`, each term's error reduction ratio, in the order that they were chosen."""
        return dict(self._ratios)

    def _check_method(self, method: Any) -> None:
        if not isinstance(method, FROLS | MPOGA | None):
            choices = "fr.narx.FROLS(), fr.narx.MPOGA() or None"
            raise FreerunError(f"A NARX model takes {choices} as its method, not {method!r}.")

    def _chooser(self, method: FROLS | MPOGA | None, polish: bool) -> Callable[[Job], Choice]:
        if self._form.terms is not None:
            return partial(as_stated, self._form)
        if method is None:
            return partial(by_default_search, self._form)
        return lambda job: by_named_method(self._form, job, method, not (polish and job.is_free))

    def _completed(self, equation: Equation, job: Job) -> tuple[Equation, list[str]]:
        notes = [] if self._form.degree == 1 else job.training.two_level_notes()
        for own, name in enumerate(equation.words.own_names):
            problem = Problem(Library.of(equation.words, [Term(0, own=own)]), job.training, False, job.threads)
            if problem.evaluated(Fit([0], [1.0], problem.no_starts)).cost == math.inf:
                notes.append(f"{name} is not finite on these records, and was left out.")
        return with_noise_terms(equation, self._form.e_lags, job) if equation.process is equation else equation, notes

    def _stated(self) -> str:
        given = self._form.describe() | {"constant": None, "own": None}
        for name, least in (("y_lags", 1), ("u_lags", 0), ("e_lags", 1)):
            if (lags := given[name]) and lags == list(range(least, least + len(lags))) and lags[-1]:
                given[name] = lags[-1]
        return "(" + ", ".join(f"{name}={value}" for name, value in given.items() if value) + ")"

    def _describe(self) -> dict[str, Any]:
        return {"form": self._form.describe(), "equation": self._known_equation and self._known_equation.describe()}

    @classmethod
    def _restore(cls, description: dict[str, Any], training: TrainingSummary | None) -> Self:
        model = object.__new__(cls)
        model._form = Form.checked(description["form"], OwnTerms.restore(description["form"]["own"]))
        return model._restored_fit(description, training, model._form.own)


class Linear(PolynomialModel):
    """The linear baseline, which a nonlinear model has to beat to be worth having.

    A fit is by output error, which is the free run's. With `criterion="one_step"` or `polish=False` it is an ARX
    model by least squares. An offset is included where the data have one.

    Args:
        order: How many past outputs it reads. Each input has up to one lag more. Left out, it is chosen, up to 12.
        delay: The first lag of the inputs in samples, for all or as a list. Left out, it is chosen, up to 300.

    >>> import numpy as np
    >>> import freerun as fr
    >>> u = np.random.default_rng(0).normal(size=200)
    >>> y = fr.NARX(terms={"y[k-1]": 0.8, "u[k-3]": 2.0}).simulate(fr.Data(u))
    >>> fitted = fr.Linear().fit(fr.Data(u, y))
    >>> fitted.order, fitted.delay, fitted.poles.real.round(6)
    (1, 3, array([0.8]))
    """

    _family = "linear"

    def __init__(self, order: int | None = None, *, delay: int | Sequence[int] | None = None) -> None:
        lag = partial(whole_number, what="delay", least=0, most=LONGEST_LAG - _HIGHEST_ORDER)
        order = None if order is None else whole_number(order, "order", 0, _HIGHEST_ORDER)
        delays = None if delay is None else [*map(lag, delay)] if isinstance(delay, list | tuple) else lag(delay)
        self._form = LinearForm(order, delays)

    @property
    def order(self) -> int:
        """The longest lag of an output."""
        return max((lag for signal, lag in self._equation.library.lags if signal < len(self.outputs)), default=0)

    @property
    def delay(self) -> Any:
        """The input's first lag in samples, or None if it has no term. For several inputs, a dict by name."""
        lags, inputs = self._equation.library.lags, enumerate(self.inputs, len(self.outputs))
        each = {name: min((lag for signal, lag in lags if signal == place), default=None) for place, name in inputs}
        return each[self.inputs[0]] if len(each) == 1 else each

    def _check_method(self, method: Any) -> None:
        if method is not None:
            raise FreerunError(f"A Linear model takes only None as its method, not {method!r}.")

    def _chooser(self, method: None, polish: bool) -> Callable[[Job], Choice]:
        return lambda job: by_order_and_delay(self._form, job._replace(is_free=job.is_free and polish))

    def _stated(self) -> str:
        given = (f"{name}={value}" for name, value in asdict(self._form).items() if value is not None)
        return f"({', '.join(given)})"

    def _describe(self) -> dict[str, Any]:
        return {"form": asdict(self._form), "equation": self._known_equation and self._known_equation.describe()}

    @classmethod
    def _restore(cls, description: dict[str, Any], training: TrainingSummary | None) -> Self:
        model = object.__new__(cls)
        Linear.__init__(model, **description["form"])
        return model._restored_fit(description, training, OwnTerms())
