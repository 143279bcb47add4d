"""What a search for terms is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..._base.arrays import Array
from ..._search import Control
from ..lagged import Training
from .equation import Equation
from .front import Front
from .own_terms import OwnTerms
from .terms import Vocabulary

# In standard deviations. Products of a signal this far from zero are too alike to choose between.
FAR_FROM_ZERO = 10.0


@dataclass(frozen=True)
class Job:
    training: Training
    is_free: bool
    """Whether models are judged by their free run, and not one step ahead."""
    threads: int | None
    control: Control

    def words(self, own: OwnTerms, beyond: float = np.inf) -> Vocabulary:
        """With the signals centred whose means are `beyond` that many standard deviations."""
        training = self.training
        centres = np.zeros(training.signals.shape[1])
        if beyond < np.inf:
            means, spreads = training.signals.mean(axis=0), training.signals.std(axis=0)
            centres = np.where((np.abs(means) > beyond * spreads) & (np.ptp(training.signals, axis=0) > 0), means, 0.0)
        return Vocabulary(training.outputs, training.inputs, tuple(centres.tolist()), own)


@dataclass(frozen=True)
class Choice:
    equation: Equation
    message: str
    evaluations: int = 0
    failures: int = 0
    run: Sequence[Array] = ()
    """The best free run through each record, if the search found better starts than the measured ones."""
    lead: int = 0
    """How many first rows of that run are history."""
    rivals: Sequence[tuple[Equation, float, float | None]] = ()
    """The best model of each size, with its cost and its cost on held-out blocks."""
    ratios: dict[str, float] = field(default_factory=dict)
    is_polished: bool = False
    """Whether the coefficients are already better for new inputs than the least training error would make them."""


def choice_from(front: Front, what: str, others: Sequence[Front] = ()) -> Choice:
    problem, best = front.problem, front.best
    evaluations, failures = (
        sum(getattr(each, name) for each in {front, *others}) for name in ("evaluations", "failures")
    )
    judge = "free run" if problem.is_free else "one-step error"
    return Choice(
        problem.equation(best.fit),
        f"{evaluations:,} {what} were compared by {judge}, and the size was chosen on held-out blocks",
        evaluations,
        failures,
        problem.training.split(best.run) if problem.is_free else (),
        problem.library.lead,
        [(problem.equation(m.fit), m.cost, m.known_held_out) for size, m in sorted(front.members.items()) if size],
    )
