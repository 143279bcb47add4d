"""`NARX` and `Linear`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

from ..._base.errors import FreerunError, whole_number
from ..._engine.system import TrainingSummary
from ..lags import LONGEST_LAG, LagsLike
from . import structure
from .candidates import Form
from .equation import Equation
from .frols import FROLS, with_noise_terms
from .linear import LinearForm, by_order_and_delay
from .model import PolynomialModel, not_a_method
from .mpoga import MPOGA
from .own_terms import OwnTerms, OwnTermsLike
from .problem import Choice, Fit, Job, Problem
from .terms import Library, Term, Vocabulary, factors_in

_HIGHEST_ORDER = 100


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
            raise not_a_method(method, "NARX", "fr.narx.FROLS(), fr.narx.MPOGA() or None")

    def _chooser(self, method: FROLS | MPOGA | None, polish: bool) -> Callable[[Job], Choice]:
        if self._form.terms is not None:
            return partial(structure.as_stated, self._form)
        if method is None:
            return partial(structure.by_default_search, self._form)
        return lambda job: structure.by_named_method(self._form, job, method, not (polish and job.is_free))

    def _completed(self, equation: Equation, job: Job) -> tuple[Equation, list[str]]:
        notes = [] if self._form.degree == 1 else job.training.two_level_notes()
        notes += [
            f"{name} is not finite on these records, and was left out." for name in _not_finite(equation.words, job)
        ]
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


def _not_finite(words: Vocabulary, job: Job) -> Iterator[str]:
    for own, name in enumerate(words.own_names):
        problem = Problem(Library.of(words, [Term(0, own=own)]), job.training, False, job.threads)
        if problem.refined([[Fit([0], [1.0], problem.no_starts)]], 0)[0][1] == math.inf:
            yield name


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
        def lag(value: Any) -> int:
            return whole_number(value, "delay", 0, LONGEST_LAG - _HIGHEST_ORDER)

        self._form = LinearForm(
            None if order is None else whole_number(order, "order", 0, _HIGHEST_ORDER),
            None if delay is None else [*map(lag, delay)] if isinstance(delay, list | tuple) else lag(delay),
        )

    @property
    def order(self) -> int:
        """The longest lag of an output."""
        return max((lag for signal, lag in self._equation.library.lags if signal < len(self.outputs)), default=0)

    @property
    def delay(self) -> Any:
        """The input's first lag in samples, or None if it has no term. For several inputs, a dict by name."""
        lags = self._equation.library.lags
        each = {
            name: min((lag for signal, lag in lags if signal == place), default=None)
            for place, name in enumerate(self.inputs, len(self.outputs))
        }
        return each[self.inputs[0]] if len(each) == 1 else each

    def _check_method(self, method: Any) -> None:
        if method is not None:
            raise not_a_method(method, "Linear", "only None")

    def _chooser(self, method: None, polish: bool) -> Callable[[Job], Choice]:
        return lambda job: by_order_and_delay(self._form, replace(job, is_free=job.is_free and polish))

    def _stated(self) -> str:
        return (
            "(" + ", ".join(f"{name}={value}" for name, value in asdict(self._form).items() if value is not None) + ")"
        )

    def _describe(self) -> dict[str, Any]:
        return {"form": asdict(self._form), "equation": self._known_equation and self._known_equation.describe()}

    @classmethod
    def _restore(cls, description: dict[str, Any], training: TrainingSummary | None) -> Self:
        model = object.__new__(cls)
        Linear.__init__(model, **description["form"])
        return model._restored_fit(description, training, OwnTerms())
