"""How the error grows as a prediction reaches further ahead."""

import math
from collections.abc import Sequence

import numpy as np

from .._engine.start import DEFAULT_WARMUP
from .._estimation.score import Score
from .._models.base import Model
from .runs import Run, pooled, predicted

_HORIZONS = (1, 2, 4, 8, 16, 32, 64)
# A prediction costs about a free run for each step ahead, so long records are judged on this many samples.
_MOST_SAMPLES, _SHORTEST_PART = 4000, 400


def unsettled(run: Run, start: int = 0) -> int:
    """How many predictions to leave out if they begin at `start`. Unlike a periodic free run, they begin cold."""
    cold = min(DEFAULT_WARMUP, len(run.record) // 4) if start or run.record.periodic else 0
    return max(run.warmup - start, cold)


def errors_by_horizon(model: Model, runs: Sequence[Run]) -> dict[float, Score]:
    """With the free run's error on the same samples, at infinity."""
    length = max(_MOST_SAMPLES // len(runs), _SHORTEST_PART)
    parts = [(run, _liveliest(run, length)) for run in runs]
    measured, skips = [run.measured[rows] for run, rows in parts], [unsettled(run, rows.start) for run, rows in parts]
    if all(np.isnan(own[skip:]).all() for own, skip in zip(measured, skips, strict=True)):
        return {}
    found: dict[float, Score] = {}
    for horizon in _HORIZONS:
        if horizon <= max(max(map(len, measured)) // 4, 1):
            outputs = [predicted(model, run.record[rows], horizon) for run, rows in parts]
            found[horizon] = pooled(outputs, measured, skips, model.outputs)
    return found | {math.inf: pooled([run.simulated[rows] for run, rows in parts], measured, skips, model.outputs)}


def _liveliest(run: Run, length: int) -> slice:
    """The stretch in which the outputs vary most. A long record often begins at rest."""

    def variety(rows: slice) -> float:
        seen = (column[~np.isnan(column)] for column in run.measured[rows].T)
        return sum(math.log(max(len(own) * own.var() if len(own) else 0, 1e-300)) for own in seen)

    last = max(len(run.record) - length, 0)
    return max(
        (slice(start, start + length) for start in [*range(min(run.warmup, last), last, length), last]), key=variety
    )
