"""Running a model as its user will: from measured starts, and on inputs that it was not fitted to."""

from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..lagged import Lag
from .equation import Equation
from .problem import Problem

_RESTARTS = 8
_LONGEST_RUN = 3000
_NUDGE = 1e-5


class Verdict(NamedTuple):
    restart_cost: float
    """What starting from measured outputs adds to the cost."""
    excess: float
    """How far a run strays outside the measured outputs, as a share of their range."""
    growth: float
    """What a small change in the start grows by over a long run: about one for an integrator."""

    @property
    def is_stable(self) -> bool:
        return self.growth <= 1.3


class Trials:
    """Stretches of the longest record, one after another, each begun by feeding back its first outputs.

    The first few are as measured. In the others the inputs wrap round, or run backwards.
    """

    def __init__(self, problem: Problem) -> None:
        training, self._outputs, self._lead = problem.training, problem.outputs, problem.library.lead
        first = sum(training.lengths[: int(np.argmax(training.lengths))])
        count = max(training.lengths)
        # A start within a gap would be from values that were only filled in.
        is_complete = training.is_complete([Lag(o, lag) for o in range(self._outputs) for lag in range(self._lead + 1)])
        usable = np.flatnonzero(is_complete[first + self._lead : first + count])
        usable = usable if len(usable) >= _RESTARTS else np.arange(count - self._lead)
        starts = usable[np.arange(_RESTARTS) * len(usable) // _RESTARTS, None]
        steps = np.arange(self._lead + min(count, _LONGEST_RUN))
        turned = np.abs(starts + self._lead - np.abs(steps - self._lead))
        rows = first + np.concatenate([starts + steps, np.where(steps < self._lead, starts + steps, turned)]) % count
        self._rows, self._length = rows.ravel(), min(count, len(steps))
        self._signals = training.signals[self._rows]
        self._is_complete = is_complete[self._rows[self._lead : self._length]] | (not is_complete.any())
        self._is_fed = np.tile(steps < self._lead, len(rows))[:, None]
        is_measured = np.r_[((starts + steps < count) & (steps >= self._lead)).ravel(), np.zeros(rows.size // 2, bool)]
        shares = training.shares[self._rows] * is_measured[:, None]
        self._weights = shares / (np.maximum(shares.sum(axis=0), 1e-300) * training.variances * self._outputs)
        self._spreads, measured = np.sqrt(training.variances), training.signals[:, : self._outputs]
        self._middles, self._ranges = (measured.max(axis=0) + measured.min(axis=0)) / 2, np.ptp(measured, axis=0)
        self._long_inputs = np.pad(self._signals[: self._length], ((0, 3 * len(steps)), (0, 0)), "symmetric")

    def verdict(self, equation: Equation, run: Array) -> Verdict:
        """`run` is the model's own through the records, from the starts that were found for it."""
        outputs, lead, skipped = self._outputs, self._lead, self._lead - equation.library.lead
        measured, inputs = self._signals[:, :outputs], self._signals[:, outputs:]
        own, fed = run[self._rows], measured
        one_step = equation.run(measured[skipped : self._length], inputs[skipped : self._length], True)
        with np.errstate(all="ignore"):
            errors = (np.array([one_step, own[lead : self._length]]) - measured[lead : self._length]) / self._spreads
            if lead and np.sum(errors[0, self._is_complete] ** 2) > np.sum(errors[1, self._is_complete] ** 2):
                # A run will see through noise this large, and take only the level from its first measurements.
                misses = (measured - own).reshape(2 * _RESTARTS, -1, outputs)
                fed = own + np.repeat(misses[:, :lead].mean(axis=1), misses.shape[1], axis=0)
        found = equation.run(fed[skipped:], inputs[skipped:], self._is_fed[skipped:])
        history, inputs = self._long_inputs[skipped:, :outputs].copy(), self._long_inputs[skipped:, outputs:]
        history[: lead - skipped] = run[self._rows[skipped:lead]]
        first, second = (equation.run(history + nudge * self._spreads, inputs, False) for nudge in (0, _NUDGE))
        with np.errstate(all="ignore"):
            errors = (found - measured[lead:]) ** 2 - (own - measured)[lead:] ** 2
            restart_cost = float((self._weights[lead:] * errors)[self._weights[lead:] > 0].sum())
            excess = float((np.abs(found - self._middles) / self._ranges).max()) - 0.5
            gaps, quarter = (np.abs(first - second) / self._spreads).max(axis=1), len(first) // 4
            growth = float(gaps[-quarter:].max() / max(gaps[:quarter].max(), _NUDGE))
        return Verdict(max(restart_cost, 0.0) if restart_cost < np.inf else np.inf, excess, growth)
