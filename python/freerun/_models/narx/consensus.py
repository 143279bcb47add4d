"""Settling between models that the data cannot tell apart.

On a short record of a system that no polynomial describes, several models fit equally well and err in different ways
on new inputs. Their median run errs less than most of them, so the one nearest to it is chosen, and drawn towards it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._base.arrays import Array
from ..._data.clock import from_interval
from ..._data.experiment import Experiment
from ..lagged import Training
from .equation import Equation
from .front import Front, Member
from .problem import Fit, Problem

# In noise variances, counting independent samples only: how much worse than the best a model may score.
_CLOSE = 100
_FEWEST, _MOST = 3, 16
_RECORDS, _LONGEST_RECORD = 6, 3000
# What the imagined records count for together, as a share of the measured ones.
_SAY = 0.5


def agreed(fronts: Sequence[Front], best: Member) -> tuple[Member, Equation] | None:
    """None where the best model stands alone."""
    judge, problem = fronts[0], best.problem
    if not problem.is_free or best.is_white or not problem.training.inputs:
        return None
    limit = judge.score(best) + _CLOSE * best.memory / problem.samples
    members = (member for front in fronts for member in front.members.values() if member.size)
    close = sorted((m for m in members if judge.bound(m) < limit and judge.score(m) < limit), key=judge.score)[:_MOST]
    if len(close) < _FEWEST:
        return None

    training, lead, inputs = problem.training, problem.library.lead, _imagined_inputs(problem.training)
    history = np.tile(training.signals[:, : problem.outputs].mean(axis=0), (inputs.shape[1], 1))
    equations = [member.problem.equation(member.fit) for member in close]
    skips = [lead - equation.library.lead for equation in equations]
    runs = np.array([[e.run(history[n:], u[n:], False) for u in inputs] for e, n in zip(equations, skips, strict=True)])
    # The first part of each run still remembers its arbitrary start.
    settled = runs.shape[2] // 10
    runs = np.clip(np.nan_to_num(runs[:, :, settled:], nan=np.inf), -1e100, 1e100)
    medians = np.median(runs, axis=0)
    if not (np.abs(medians - history[0]) < 3 * np.ptp(training.signals[:, : problem.outputs], axis=0)).all():
        return None
    distances = ((runs - medians) ** 2 / training.variances).mean(axis=(1, 2, 3))
    chosen = int(np.argmin(distances + [member.held_out for member in close]))

    weights = np.full(medians[0].shape, _SAY * training.shares.sum() / medians.size)
    clock, holds = from_interval(training.dt, medians.shape[1]), (None,) * len(training.inputs)
    pairs = zip(inputs[:, lead + settled :], medians, strict=True)
    imagined = [Experiment(clock, tuple(u.T), holds, False, y, weights) for u, y in pairs]
    both = replace(training, experiments=[*training.experiments, *imagined])
    wider = Problem(close[chosen].problem.library, both, True, problem.threads)
    fit = close[chosen].fit
    ((fit, cost),) = wider.refined([[Fit(fit.terms, fit.coefficients, wider.no_starts)]], 60, 1e-5)
    ((fit, own_cost),) = close[chosen].problem.refined([[fit._replace(starts=fit.starts[: len(problem.no_starts)])]], 0)
    return close[chosen], wider.equation(fit) if cost + own_cost < np.inf else equations[chosen]


def _imagined_inputs(training: Training) -> Array:
    """Records with the spectra and the values of the longest one's inputs, in other orders. They never vary."""
    inputs = max(training.split(training.signals), key=len)[:_LONGEST_RECORD, len(training.outputs) :]
    turns = np.random.default_rng(0).random((_RECORDS, len(inputs) // 2 + 1, 1))
    mixed = np.fft.irfft(np.fft.rfft(inputs, axis=0) * np.exp(2j * np.pi * turns), len(inputs), axis=1)
    return np.take_along_axis(np.sort(inputs, axis=0)[None], mixed.argsort(axis=1).argsort(axis=1), axis=1)
