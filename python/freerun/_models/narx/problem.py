"""What a search is given and gives back, and the errors of the models that a library of terms can make."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ... import _core
from ..._base.arrays import Array, Mask
from ..._base.errors import FreerunError
from ..._base.settings import backend
from ..._estimation.holdout import held_out_blocks
from ..._estimation.residuals import autocorrelation_time
from ..._estimation.training import Training
from ..._search.control import Control, Halted
from .equation import Equation, table
from .terms import Library, OwnTerms, Terms, Vocabulary

EXACT = 1e-20
"""A cost this small is rounding."""
POLISH_ITERATIONS = 60
"""For a final fit. It starts near its optimum, and one that takes longer is creeping along a flat valley."""
FAR_FROM_ZERO = 10.0
"""In standard deviations. Products of a signal this far from zero are too collinear to choose between."""
# Beyond this many, solving for the starts would take longer than the runs, and they stay as measured.
_MOST_STARTS = 200
_BLOCKS = 8  # With seven eighths of the data left, one Newton step comes close to a refit.
# A block keeps this share of its weight when it is held out. Without that, a step test, where one block has all
# the dynamics, would favour a model with none.
_KEPT_SHARE = 0.1


def seconds_allowed(control: Control) -> float:
    """For a step that makes models. It is at least a quarter of a second, so that even a stopped search has one."""
    return max(0.0 if control.halt else control.seconds_left, 0.25)


class TooFewSamples(FreerunError):
    """Hardly any row has the past that the lags ask for."""


class Job(NamedTuple):
    training: Training
    is_free: bool
    """Whether models are judged by their free run, and not one step ahead."""
    threads: int | None
    control: Control

    def words(self, own: OwnTerms, beyond: float = np.inf) -> Vocabulary:
        """With the signals centred whose means are `beyond` that many standard deviations."""
        signals = self.training.signals
        centres = np.zeros(signals.shape[1])
        if beyond < np.inf:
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


class Choice(NamedTuple):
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
    ratios: tuple[tuple[str, float], ...] = ()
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
        self._is_complete = self.training.is_complete(library.lags)
        counts = self.training.after(library.lead) if is_free else self._is_complete
        self.counts = (self.training.shares > 0) & counts[:, None]
        """Which measurements a cost is taken over."""
        self.samples = int(self.counts.sum())
        # Two samples fit a constant and one term exactly, and leave no residual to judge by.
        if (least := self.counts.sum(axis=0).min()) < 3:
            found = f"Too few samples ({least}) have their {library.lead} earlier ones measured to be fitted to"
            raise TooFewSamples(f"{found}. Shorten the lags, or bring more data.")

    def _weights(self, counts: Mask) -> Array:
        totals = (self.training.shares * counts[:, None]).sum(axis=0)
        return np.sqrt(self.training.shares * (self._scales / np.maximum(totals, 1e-300)))

    @cached_property
    def one_step_weights(self) -> Array:
        """If under a tenth of the rows are complete, a free run starts from a regression on filled-in outputs."""
        after = self.training.after(self.library.lead)
        counts = after if self.is_free and self._is_complete.sum() < after.sum() / 10 else self._is_complete
        return self._weights(counts) * counts[:, None]

    def compiled(self, signals: Array, weights: Array, is_free: bool, errors: Sequence[Array] = ()) -> _core.Regression:
        """`errors` are what the noise terms read, and zero if they are left out."""
        rows, lengths = table(self.library.words, signals.T, weights, not is_free), self.training.lengths
        errors = errors or [np.zeros(len(rows))] * self.outputs
        finds_starts = is_free and len(self.no_starts) <= _MOST_STARTS
        return _core.Regression(self.library.compiled, rows, errors, lengths, finds_starts, backend(), self.threads)

    @cached_property
    def one_step(self) -> _core.Regression:
        return self.compiled(self.training.signals, self.one_step_weights, False)

    @cached_property
    def judged(self) -> _core.Regression:
        """What models are judged on."""
        after = self.training.after(self.library.lead)
        return self.compiled(self.training.signals, self._weights(after), True) if self.is_free else self.one_step

    def refined(self, guesses: list[list[Fit]], iterations: int, tolerance: float, seconds: float) -> list["Member"]:
        """Each model refined from the best of its guesses, for up to `seconds`."""
        found = self.judged.refine(guesses, iterations, tolerance, seconds)
        return [Member(self, Fit(*fit), cost) for fit, cost in found]

    def evaluated(self, *guesses: Fit) -> "Member":
        """The best of some guesses, as it is."""
        return self.refined([list(guesses)], 0, 0, np.inf)[0]

    def least_squares(self, terms: Terms, regression: _core.Regression) -> tuple[Fit, Iterator[Array]]:
        """The fit, and each output's weighted residuals from the longest lag on."""
        found: dict[int, float] = {}
        solvers = [_core.Forward(regression, output, []) for output in range(self.outputs)]
        for output, forward in enumerate(solvers):
            own = self.library.of_output(terms, output)
            for term in own:
                forward.add(term)
            found |= zip(own, forward.coefficients(len(own)), strict=True)
        return Fit(terms, [found[term] for term in terms], self.no_starts), (forward.residual for forward in solvers)

    def equation(self, fit: Fit) -> Equation:
        return Equation(self.library.words, dict(zip(map(self.library.term, fit.terms), fit.coefficients, strict=True)))

    def starts_of(self, outputs: Array) -> list[float]:
        """The starts that make each record begin with the given outputs."""
        changes = self.training.split(outputs - self.training.signals[:, : self.outputs])
        return np.array([change[: self.library.lead][::-1].T for change in changes]).ravel().tolist()


@dataclass(eq=False)
class Member:
    """A model with its cost."""

    problem: Problem
    fit: Fit
    cost: float
    penalty: float = 0.0
    """What is added to its cost for the faults that its trials show."""

    @property
    def size(self) -> int:
        return len(self.fit.terms)

    @cached_property
    def equation(self) -> Equation:
        return self.problem.equation(self.fit)

    @cached_property
    def run(self) -> Array:
        """A column for each output, in the user's units."""
        outputs, centres = self.problem.outputs, self.problem.library.words.centres
        return self.problem.judged.outputs(self.fit).reshape(outputs, -1).T + centres[:outputs]

    @property
    def residuals(self) -> Array:
        """Zero where a sample does not count."""
        return np.where(self.problem.counts, self.problem.training.measured - self.run, 0.0)

    @cached_property
    def held_out(self) -> float:
        """The cross-validated cost, with one Gauss-Newton step in place of the refit without each block."""
        if self.cost <= EXACT:
            return EXACT
        is_measured = np.logical_or.reduce(self.problem.counts, axis=1)
        cuts = np.searchsorted(held_out_blocks(is_measured, _BLOCKS), range(1, _BLOCKS))
        kept = np.r_[: self.size, -1]
        blocks = np.array(self.problem.judged.products(self.fit, [], cuts.tolist()))[:-1, kept[:, None], kept]
        if not np.isfinite(blocks).all():
            return np.inf
        units = np.r_[1 / np.sqrt(np.maximum(np.einsum("bii->i", blocks)[:-1], 1e-300)), 1]
        blocks = blocks * units * units[:, None]
        hessians, gradients = blocks[:, :-1, :-1], blocks[:, :-1, -1:]
        # The ridge is a little above rounding, and keeps collinear terms solvable.
        rest = hessians.sum(axis=0) - (1 - _KEPT_SHARE) * hessians + 1e-12 * np.eye(self.size)
        steps = np.linalg.solve(rest, gradients)
        return self.cost + float((steps * (2 * gradients + hessians @ steps)).sum())

    @cached_property
    def autocorrelation_time(self) -> float:
        residuals = self.residuals / np.sqrt(self.problem.training.variances)
        return autocorrelation_time(residuals) if self.cost > EXACT else 1.0
