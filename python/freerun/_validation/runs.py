"""A model's free run through each record, beside what was measured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError
from .._data import Data, Records, as_records
from .._engine.kalman import predictions
from .._engine.run import free_run
from .._estimation.score import Score, score_of
from .._models.base import Model, system_of


@dataclass(frozen=True, eq=False)
class Run:
    record: Data
    inputs: Array
    measured: Array
    simulated: Array
    """Each has a column for each of the model's channels, in its order."""
    warmup: int
    diverged_at: int | None


def runs_of(model: Model, data: Records, warmup: int | None) -> list[Run]:
    runs, system = [], system_of(model)
    for record in as_records(data):
        experiment = system.experiment(record)
        if experiment.measured is None:
            raise FreerunError("There is no measured output to compare the model with. Give the Data a y.")
        run = free_run(system, experiment, warmup)
        inputs = np.array(experiment.inputs).reshape(-1, len(record)).T
        runs.append(Run(record, inputs, experiment.measured, run.outputs, run.warmup, run.diverged_at))
    return runs


def predicted(model: Model, record: Data, horizon: int) -> Array:
    """As `predict`, with a column for each output and no warning of a divergence."""
    system = system_of(model)
    return predictions(system, system.experiment(record), horizon)


def pooled(outputs: Sequence[Array], measured: Sequence[Array], skips: Sequence[int], names: Sequence[str]) -> Score:
    """One score over several records, each without its first `skips` samples."""
    ours, theirs = ([part[skip:] for part, skip in zip(parts, skips, strict=True)] for parts in (outputs, measured))
    return score_of(np.concatenate(ours), np.concatenate(theirs), names)
