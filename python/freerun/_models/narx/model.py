"""The calls that `NARX` and `Linear` share."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._base.arrays import Array, Mask
from ..._base.errors import FreerunError, Interrupted, finite_number, unknown_name
from ..._base.settings import as_threads
from ..._data import Records
from ..._display.text import aligned
from ..._estimation.autocorrelation import WHITE
from ..._estimation.report import heading
from ..._estimation.robust import check_loss
from ..._io.json import restored
from ..._search import Control
from ..lagged import Frame, Lagged, Training
from ..lagged.start import restart_error
from . import fitting, responses
from .equation import Equation
from .frols import FROLS
from .mpoga import MPOGA
from .own_terms import OwnTerms
from .problem import Choice, Job

_CLEARLY_LESS = 0.85


class TradeOff(NamedTuple):
    """The best model of one size that a search met."""

    size: int
    nmse: float
    """On the training records, in percent, by the fit's criterion."""
    held_out_nmse: float | None
    """On blocks of them that its coefficients were not fitted to, if it came close enough to be tested."""
    model: Any


class PolynomialModel(Lagged):
    """Each output is a sum of terms in past outputs and inputs."""

    _pickled = ("_trade_off", "_ratios")
    _known_equation: Equation | None = None
    _trade_off: tuple[TradeOff, ...] = ()
    _ratios: tuple[tuple[str, float], ...] = ()

    @abstractmethod
    def _chooser(self, method: FROLS | MPOGA | None, polish: bool) -> Callable[[Job], Choice]: ...

    @abstractmethod
    def _stated(self) -> str:
        """The constructor's arguments, for `print`."""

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
    def trade_off(self) -> list[TradeOff]:
        """The best model of each size that the search met. A pickle keeps it; a model file does not."""
        return list(self._trade_off)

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
        return responses.frequency_response(self._equation, frequencies, self._dt or 1.0)

    def fit(
        self,
        data: Records,
        *,
        seed: int | None = None,
        method: FROLS | MPOGA | None = None,
        polish: bool = True,
        criterion: Literal["auto", "free_run", "one_step"] = "auto",
        loss: Literal["squares", "huber"] = "squares",
        weights: Any = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """A new model, with the terms and coefficients that simulate `data` best.

        Args:
            data: An evenly sampled record, or a list of them. No term reads across a join or a gap.
            seed: For `MPOGA`. The other methods draw nothing at random.
            method: For a `NARX`, `fr.narx.FROLS()` or `fr.narx.MPOGA()` in place of the default search.
            polish: Whether to refine the coefficients on free-run error. Without it they are those of least
                squares one step ahead, which noise on the output biases.
            criterion: The error to minimise. "auto" is the free run's, and the one-step error only where no
                free run follows the record: for a series that noise drives, or exact data of unstable motion.
            loss: "huber" gives large errors less weight, and leaves wild samples out.
            weights: What each sample's squared error counts for, shaped like `y` or with one value a row.
                For a list of records, a list of those.
            threads: How many to use. Left out, every core.
            progress: Whether to show a bar. Left out, one appears on a terminal when a fit is long.

        Raises:
            Interrupted: On Ctrl-C. It is a KeyboardInterrupt, and its `best` is the best model so far.
        """
        check_loss(loss)
        if criterion not in ("auto", "free_run", "one_step"):
            raise unknown_name("criterion", criterion, ["auto", "free_run", "one_step"])
        choose, training = self._chooser(method, polish), Training.of(data, weights)
        _check_sizes(training)
        with Control.plain(seed, progress) as control:
            try:
                outcome, job = fitting.fitted(
                    choose,
                    Job(
                        training.from_rest(min(max(training.lengths) // 6, 300) + 30),
                        True,
                        as_threads(threads),
                        control,
                    ),
                    criterion,
                    loss,
                    polish,
                )
            except KeyboardInterrupt:
                raise Interrupted(None) from None
        equation, notes = self._completed(outcome.equation, replace(job, is_free=outcome.problem.is_free))
        frame = fitting.frame_of(outcome, job, loss, notes)
        frame = replace(frame, report=frame.report and replace(frame.report, samples=len(training)))
        if outcome.choice.run and outcome.problem.is_free and not frame.pasts and outcome.autocorrelation_time > WHITE:
            # The last few measurements can misjudge a slow state, which a whole warm-up shows.
            other = replace(frame, pasts=fitting.usual_pasts(outcome))
            plain, windowed = (
                restart_error(self._with(equation, own), outcome.problem.training) for own in (frame, other)
            )
            frame = other if windowed < _CLEARLY_LESS * plain else frame
        fitted, bare = self._with(equation, frame), replace(frame, report=None)
        fitted._ratios = tuple(outcome.choice.ratios.items())
        fitted._trade_off = tuple(
            TradeOff(len(rival.coefficients), 100 * cost, held_out and 100 * held_out, self._with(rival, bare))
            for rival, cost, held_out in outcome.choice.rivals
        )
        return control.delivered(fitted)

    def with_params(self, /, **values: float) -> Self:
        """A copy with other coefficients, as in `with_params(**{"y[k-1]": 0.5})`. A new name adds a term."""
        equation, changed = self._equation.expanded, {}
        # A user's term can be spelt as a product is, and the name then means the one that the model has.
        known = {equation.words.label(term): term for term in equation.coefficients}
        for name, value in values.items():
            term = known[name] if name in known else equation.words.labelled(name)
            changed[term] = finite_number(value, f"The coefficient of {name!r}")
        equation = replace(equation, coefficients={**equation.coefficients, **changed})
        return self._with(equation, replace(self._frame, report=None)) if values else self

    def __str__(self) -> str:
        if self._known_frame is None:
            return f"{type(self).__name__}({self._stated()}), not yet fitted"
        report = self.report
        lines = [heading(type(self).__name__, self.inputs, self.outputs, report), ""]
        lines += [f"  {line}" for line in self._equation.lines(self.stderr)]
        return "\n".join(
            [*lines, "", *aligned(self._facts() + (report.scores() + report.facts() if report else []))]
        ).rstrip()

    __repr__ = __str__

    def _facts(self) -> list[tuple[str, str]]:
        return [("Sample time", f"{self._dt:g}")] if self._dt else []

    def _with(self, equation: Equation, frame: Frame) -> Self:
        model = copy.copy(self)
        model._known_equation, model._known_frame, model._trade_off, model._ratios = equation, frame, (), ()
        return model

    def _by_output(self, side: int) -> dict[str, Any]:
        each = {name: self._equation.sides(output)[side] for output, name in enumerate(self.outputs)}
        return each if len(each) > 1 else each[self.outputs[0]]

    def _run(self, outputs: Array, inputs: Array, is_fed: Mask) -> Array:
        skipped = self.longest_lag - self._equation.process.library.lead
        return self._equation.process.run(outputs[skipped:], inputs[skipped:], is_fed[skipped:])

    def _run_ahead(self, outputs: Array, inputs: Array, is_fed: Mask, horizon: int) -> Array:
        return self._equation.run(outputs, inputs, is_fed, horizon)

    def _describe_fit(self) -> dict[str, Any]:
        frame, equation = self._known_frame, self._known_equation
        return {"frame": frame and asdict(frame), "equation": equation and equation.describe()}

    def _restored_fit(self, saved: dict[str, Any], own: OwnTerms) -> Self:
        if saved["frame"] is None:
            return self
        frame = restored(Frame, saved["frame"])
        return self._with(Equation.restore(saved["equation"], frame.outputs, frame.inputs, own), frame)


def _check_sizes(training: Training) -> None:
    for name, size in zip(training.outputs + training.inputs, np.abs(training.signals).max(axis=0), strict=True):
        if size and not 1e-30 < size < 1e30:
            raise FreerunError(f"{name!r} reaches {size:.3g}, and its powers would overflow or vanish. Rescale it.")


def not_a_method(method: object, family: str, choices: str) -> FreerunError:
    return FreerunError(f"A {family} model takes {choices} as its method, not {method!r}.")
