"""What a search is given and gives back, and the errors of the models that a library of terms can make."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ... import _core
from ..._base.arrays import Array, Mask
from ..._base.errors import FreerunError
from ..._base.settings import backend
from ..._estimation.training import Training
from ..._search.control import Control, Halted
from .equation import Equation, table
from .own_terms import OwnTerms
from .terms import Library, Vocabulary

EXACT = 1e-20
"""A cost this small is rounding."""
POLISH_ITERATIONS = 60
"""For a final fit. It starts near its optimum, and one that takes longer is creeping along a flat valley."""
FAR_FROM_ZERO = 10.0
"""In standard deviations. Products of a signal this far from zero are too collinear to choose between."""
# Beyond this many, solving for the starts would take longer than the runs, and they stay as measured.
_MOST_STARTS = 200


def seconds_allowed(control: Control) -> float:
    """For a step that makes models. It is at least a quarter of a second, so that even a stopped search has one."""
    return max(0.0 if control.halt else control.seconds_left, 0.25)


class TooFewSamples(FreerunError):
    """Hardly any row has the past that the lags ask for."""


@dataclass(frozen=True)
class Job:
    training: Training
    is_free: bool
    """Whether models are judged by their free run, and not one step ahead."""
    threads: int | None
    control: Control

    def words(self, own: OwnTerms, beyond: float = math.inf) -> Vocabulary:
        """With the signals centred whose means are `beyond` that many standard deviations."""
        signals = self.training.signals
        centres = np.zeros(signals.shape[1])
        if beyond < math.inf:
            means = signals.mean(axis=0)
            centres = np.where((np.abs(means) > beyond * signals.std(axis=0)) & (np.ptp(signals, axis=0) > 0), means, 0)
        return Vocabulary(self.training.outputs, self.training.inputs, tuple(centres.tolist()), own)

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """As `Control.stoppable`, and also when a call into the extension runs out of its seconds."""
        with self.control.stoppable():
            try:
                yield
            except TimeoutError:
                raise Halted("time") from None


@dataclass(frozen=True)
class Choice:
    equation: Equation
    message: str
    evaluations: int = 0
    failures: int = 0
    run: Sequence[Array] = ()
    """The best free run through each record, if the search estimated the initial outputs."""
    lead: int = 0
    """How many first rows of that run are history."""
    rivals: Sequence[tuple[Equation, float, float | None]] = ()
    """The best model of each size, with its cost and its cost on held-out blocks."""
    ratios: dict[str, float] = field(default_factory=dict)
    is_polished: bool = False
    """Whether the coefficients are final, although they do not minimise the training error."""
    notes: Sequence[str] = ()
    """A sentence for the report on each step that altered the model."""


class Fit(NamedTuple):
    terms: Sequence[int]
    coefficients: Sequence[float]
    starts: Sequence[float]
    """What is added to the measured outputs that each record begins with, since they are noisy too."""

    def with_terms(self, terms: Sequence[int]) -> "Fit":
        """Those that it lacks have coefficients of zero."""
        known = dict(zip(self.terms, self.coefficients, strict=True))
        return Fit(terms, [known.get(term, 0.0) for term in terms], self.starts)


class Problem:
    """A cost is the mean square error as a share of the variance, averaged over the outputs."""

    def __init__(self, library: Library, training: Training, is_free: bool, threads: int | None) -> None:
        """`is_free` is whether models are judged by their free run, and not one step ahead."""
        self.library = library
        self.is_free = is_free
        self.threads = threads
        self.training = training.longer_than(library.lead)
        self.outputs = len(training.outputs)
        self.no_starts = [0.0] * (len(self.training.lengths) * self.outputs * library.lead)
        self._scales = 1 / (self.outputs * training.variances)
        counts = self.training.after(library.lead) if is_free else self._is_complete
        self.counts = (self.training.shares > 0) & counts[:, None]
        """Which measurements a cost is taken over."""
        self.samples = int(self.counts.sum())
        # Two samples fit a constant and one term exactly, and leave no residual to judge by.
        if (least := self.counts.sum(axis=0).min()) < 3:
            raise TooFewSamples(
                f"Too few samples ({least}) have their {library.lead} earlier ones measured to be fitted to. "
                "Shorten the lags, or bring more data."
            )

    @cached_property
    def _is_complete(self) -> Mask:
        return self.training.is_complete(self.library.lags)

    def _weights(self, counts: Mask) -> Array:
        totals = (self.training.shares * counts[:, None]).sum(axis=0)
        return np.sqrt(self.training.shares * (self._scales / np.maximum(totals, 1e-300)))

    @cached_property
    def one_step_weights(self) -> Array:
        """If under a tenth of the rows are complete, a free run starts from a regression on filled-in outputs."""
        after = self.training.after(self.library.lead)
        counts = after if self.is_free and self._is_complete.sum() < after.sum() / 10 else self._is_complete
        return self._weights(counts) * counts[:, None]

    def regression(self, outputs: Array | None = None, errors: Sequence[Array] = ()) -> _core.Regression:
        """For one-step fits, to other outputs than the measured ones if they are given."""
        signals = list(self.training.signals.T)
        if outputs is not None:
            signals[: self.outputs] = outputs.T
        return self.compiled(table(self.library.words, signals, self.one_step_weights, True), errors)

    def compiled(self, rows: Array, errors: Sequence[Array] = (), finds_starts: bool = False) -> _core.Regression:
        lengths = self.training.lengths
        errors = errors or [np.zeros(len(rows))] * self.outputs
        return _core.Regression(self.library.compiled, rows, errors, lengths, finds_starts, backend(), self.threads)

    @cached_property
    def one_step(self) -> _core.Regression:
        return self.regression()

    @cached_property
    def judged(self) -> _core.Regression:
        """What models are judged on."""
        if not self.is_free:
            return self.one_step
        weights = self._weights(self.training.after(self.library.lead))
        rows = table(self.library.words, self.training.signals.T, weights, False)
        return self.compiled(rows, [], len(self.no_starts) <= _MOST_STARTS)

    def refined(
        self, guesses: Sequence[Sequence[Fit]], iterations: int, tolerance: float = 0.0, seconds: float = math.inf
    ) -> list[tuple[Fit, float]]:
        """Each model refined from the best of its guesses, for up to `seconds`, and its cost."""
        return [(Fit(*fit), cost) for fit, cost in self.judged.refine(guesses, iterations, tolerance, seconds)]

    def cost(self, fit: Fit) -> float:
        return self.refined([[fit]], 0)[0][1]

    def least_squares(self, terms: Sequence[int], regression: _core.Regression) -> Fit:
        return self.solved(terms, regression)[0]

    def solved(self, terms: Sequence[int], regression: _core.Regression) -> tuple[Fit, Iterator[Array]]:
        """The least-squares fit, and each output's weighted residuals from the longest lag on."""
        found: dict[int, float] = {}
        solvers = [_core.Forward(regression, output, []) for output in range(self.outputs)]
        for output, forward in enumerate(solvers):
            own = self.of_output(terms, output)
            for term in own:
                forward.add(term)
            found |= zip(own, forward.coefficients(len(own)), strict=True)
        return Fit(terms, [found[term] for term in terms], self.no_starts), (forward.residual for forward in solvers)

    def of_output(self, terms: Sequence[int], output: int) -> Sequence[int]:
        return terms if self.outputs == 1 else [term for term in terms if self.library.output_of(term) == output]

    def run(self, fit: Fit) -> Array:
        """A column for each output, in the user's units."""
        return self.judged.outputs(fit).reshape(self.outputs, -1).T + self.library.words.centres[: self.outputs]

    def residuals(self, fit: Fit) -> Array:
        """Zero where a sample does not count."""
        return np.where(self.counts, self.training.measured - self.run(fit), 0.0)

    def equation(self, fit: Fit) -> Equation:
        return Equation(self.library.words, dict(zip(map(self.library.term, fit.terms), fit.coefficients, strict=True)))

    def starts_of(self, outputs: Array) -> list[float]:
        """The starts that make each record begin with the given outputs."""
        changes = self.training.split(outputs - self.training.signals[:, : self.outputs])
        return np.array([change[: self.library.lead][::-1].T for change in changes]).ravel().tolist()
