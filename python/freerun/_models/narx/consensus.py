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
from ..._estimation.autocorrelation import WHITE
from ..._estimation.training import Training
from .front import Front
from .problem import POLISH_ITERATIONS, Choice, Member, Problem

# In noise variances, counting independent samples only: how much worse than the best a model may score. It is wide
# because the faults of a wrong model, unlike noise, do not average out.
_CLOSE = 100
_FEWEST, _MOST = 3, 16  # A median needs three models to outvote one, and each costs a run of every record.
_RECORDS, _LONGEST_RECORD = 6, 3000  # Enough to cover the inputs' range, and a small part of the search's time.
_SURROGATE_WEIGHT = 0.5  # Of all the surrogate records together. The measured ones, at 1, keep the larger say.
SHRUNK = "The coefficients were drawn towards that run, so they do not minimise the training error."


def with_consensus(choice: Choice, fronts: Sequence[Front], best: Member, seconds: float) -> Choice:
    """The choice as it is, where the best model stands alone."""
    judge, problem = fronts[0], best.problem
    if not problem.is_free or best.autocorrelation_time < WHITE or not problem.training.inputs:
        return choice
    limit = judge.score(best) + _CLOSE * best.autocorrelation_time / problem.samples
    members = (member for front in fronts for member in front.members.values() if member.size)
    close = sorted((m for m in members if judge.bound(m) < limit and judge.score(m) < limit), key=judge.score)[:_MOST]
    if len(close) < _FEWEST:
        return choice

    training, lead = problem.training, problem.library.lead
    inputs = _surrogate_inputs(training)
    history = np.tile(training.signals[:, : problem.outputs].mean(axis=0), (inputs.shape[1], 1))
    equations = [member.equation for member in close]
    skips = [lead - equation.library.lead for equation in equations]
    runs = np.array([[e.run(history[n:], u[n:], False) for u in inputs] for e, n in zip(equations, skips, strict=True)])
    # The first tenth of each run is the transient from its arbitrary start.
    settled = runs.shape[2] // 10
    runs = np.clip(np.nan_to_num(runs[:, :, settled:], nan=np.inf), -1e100, 1e100)
    medians = np.median(runs, axis=0)
    # A median three ranges away means that most of the models have diverged.
    if not (np.abs(medians - history[0]) < 3 * np.ptp(training.signals[:, : problem.outputs], axis=0)).all():
        return choice
    distances = ((runs - medians) ** 2 / training.variances).mean(axis=(1, 2, 3))
    chosen = close[int(np.argmin(distances + [member.held_out for member in close]))]

    weights = np.full(medians[0].shape, _SURROGATE_WEIGHT * training.shares.sum() / medians.size)
    clock = from_interval(training.dt, medians.shape[1])
    pairs = zip(inputs[:, lead + settled :], medians, strict=True)
    surrogates = [Experiment(clock, tuple(u.T), (None,) * u.shape[1], False, y, weights) for u, y in pairs]
    both = replace(training, experiments=[*training.experiments, *surrogates])
    wider = Problem(chosen.problem.library, both, True, problem.threads)
    # The medians are themselves rough, so five digits of the cost are plenty.
    (drawn,) = wider.refined([[chosen.fit._replace(starts=wider.no_starts)]], POLISH_ITERATIONS, 1e-5, seconds)
    notes = [f"{len(close)} sets of terms fit about equally well, and this is the nearest to their median run."]
    choice = choice._replace(equation=chosen.equation, run=training.split(chosen.run), is_polished=True, notes=notes)
    as_measured = chosen.problem.evaluated(drawn.fit._replace(starts=drawn.fit.starts[: len(problem.no_starts)]))
    if drawn.cost + as_measured.cost < np.inf:
        return choice._replace(equation=drawn.equation, notes=[*notes, SHRUNK])
    return choice


def _surrogate_inputs(training: Training) -> Array:
    """Amplitude-adjusted Fourier surrogates of the longest record's inputs (Theiler and others, 1992)."""
    inputs = max(training.split(training.signals), key=len)[:_LONGEST_RECORD, len(training.outputs) :]
    # The seed is fixed, so that the default search needs none.
    phases = np.random.default_rng(0).random((_RECORDS, len(inputs) // 2 + 1, 1))
    mixed = np.fft.irfft(np.fft.rfft(inputs, axis=0) * np.exp(2j * np.pi * phases), len(inputs), axis=1)
    return np.take_along_axis(np.sort(inputs, axis=0)[None], mixed.argsort(axis=1).argsort(axis=1), axis=1)
