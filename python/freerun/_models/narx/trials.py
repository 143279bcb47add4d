"""Running a model as its user will: from measured starts, and on inputs that it was not fitted to."""

import numpy as np

from ..._base.arrays import Array
from ..lags import Lag
from .equation import Equation
from .problem import Problem

_TRIALS, _LONGEST_TRIAL = 8, 3000  # Together they take about as long as refining a model does.
# In standard deviations: small enough to stay linear, and far above rounding.
_PERTURBATION = 1e-5
# An integrator keeps a perturbation as it is, and its estimated pole may lie a little outside the unit circle.
MOST_GROWTH = 1.3


class Trials:
    """Stretches of the longest record, one after another, each begun by feeding back its first outputs.

    In the first half the inputs run on and wrap round, and in the second they run backwards.
    """

    def __init__(self, problem: Problem) -> None:
        training, outputs = problem.training, problem.outputs
        self._lead = lead = problem.library.lead
        first = sum(training.lengths[: int(np.argmax(training.lengths))])
        count = max(training.lengths)
        # A start within a gap would be from values that were only filled in.
        is_complete = training.is_complete([Lag(o, lag) for o in range(outputs) for lag in range(lead + 1)])
        usable = np.flatnonzero(is_complete[first + lead : first + count])
        usable = usable if len(usable) >= _TRIALS else np.arange(count - lead)
        starts = usable[np.arange(_TRIALS) * len(usable) // _TRIALS, None]
        steps = np.arange(lead + min(count, _LONGEST_TRIAL))
        backwards = np.abs(starts + lead - np.abs(steps - lead))
        self._rows = first + np.concatenate([starts + steps, backwards]).ravel() % count
        self._length = min(count, len(steps))
        self._measured, self._inputs = np.hsplit(training.signals[self._rows], [outputs])
        self._is_complete = is_complete[self._rows[lead : self._length]] | (not is_complete.any())
        self._is_fed = np.tile(steps < lead, 2 * _TRIALS)[:, None]
        is_as_measured = np.pad(((starts + steps < count) & (steps >= lead)).ravel(), (0, backwards.size))
        shares = training.shares[self._rows] * is_as_measured[:, None]
        self._weights = shares / (np.maximum(shares.sum(axis=0), 1e-300) * training.variances * outputs)
        self._deviations = np.sqrt(training.variances)
        self._ranges = np.ptp(training.signals[:, :outputs], axis=0)
        self._middles = training.signals[:, :outputs].min(axis=0) + self._ranges / 2
        # Played forwards and backwards, for long enough that a slow instability shows.
        self._long_inputs = np.pad(self._inputs[: self._length], ((0, 3 * len(steps)), (0, 0)), "symmetric")

    def growth(self, equation: Equation, run: Array) -> float:
        """What a small change in the start grows by from the first quarter of a long run to the last."""
        skipped = self._lead - equation.library.lead
        inputs = self._long_inputs[skipped:]
        history = np.zeros((len(inputs), run.shape[1]))
        history[: self._lead - skipped] = run[self._rows[skipped : self._lead]]
        first, second = (equation.run(history + size * self._deviations, inputs, False) for size in (0, _PERTURBATION))
        quarter = len(first) // 4
        with np.errstate(all="ignore"):
            gaps = np.abs(first - second) / self._deviations
            return float(gaps[-quarter:].max() / max(gaps[:quarter].max(), _PERTURBATION))

    def restarted(self, equation: Equation, run: Array) -> tuple[float, float]:
        """What measured starts add to the cost of `run`, and how many ranges the trials stray outside the outputs."""
        lead, length, measured = self._lead, self._length, self._measured
        skipped = lead - equation.library.lead
        own, fed = run[self._rows], measured
        one_step = equation.run(measured[skipped:length], self._inputs[skipped:length], True)
        with np.errstate(all="ignore"):
            errors = (np.array([one_step, own[lead:length]]) - measured[lead:length]) / self._deviations
            if lead and np.sum(errors[0, self._is_complete] ** 2) > np.sum(errors[1, self._is_complete] ** 2):
                # A warm-up filters out noise this large, so only the level is taken from the first measurements.
                residuals = (measured - own).reshape(2 * _TRIALS, -1, run.shape[1])
                fed = own + np.repeat(residuals[:, :lead].mean(axis=1), residuals.shape[1], axis=0)
            found = equation.run(fed[skipped:], self._inputs[skipped:], self._is_fed[skipped:])
            added = self._weights[lead:] * ((found - measured[lead:]) ** 2 - (own - measured)[lead:] ** 2)
            cost = float(added[self._weights[lead:] > 0].sum())
            excess = float((np.abs(found - self._middles) / self._ranges).max()) - 0.5
        return max(cost, 0.0) if cost < np.inf else np.inf, excess
