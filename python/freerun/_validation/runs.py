"""A model's free run through each record, beside what was measured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError
from .._data import Data, Records, as_records
from .._data.experiment import Experiment
from .._estimation.score import Score, score_of
from .._models.base import Model


@dataclass(frozen=True, eq=False)
class Run:
    record: Data
    inputs: Array
    measured: Array
    simulated: Array
    """Each has a column for each of the model's channels, in its order."""
    warmup: int
    diverged_at: int | None


def checked_model(model: object) -> Model:
    if not isinstance(model, Model):
        raise FreerunError(f"Expected a model, such as the one that fit returns, not this {type(model).__name__}.")
    return model


def runs_of(model: Model, data: Records, warmup: int | None) -> list[Run]:
    runs, ports = [], (checked_model(model)._input_ports, model._output_ports)
    for record in as_records(data):
        experiment = Experiment.of(record, *ports)
        if experiment.measured is None:
            raise FreerunError("There is no measured output to compare the model with. Give the Data a y.")
        outputs, diverged_at, used = model._free_run(record, warmup, None)
        inputs = np.array(experiment.inputs).reshape(-1, len(record)).T
        runs.append(Run(record, inputs, experiment.measured, outputs, used, diverged_at))
    return runs


def pooled(outputs: Sequence[Array], measured: Sequence[Array], skips: Sequence[int], names: Sequence[str]) -> Score:
    """One score over several records, each without its first `skips` samples."""
    ours, theirs = ([part[skip:] for part, skip in zip(parts, skips, strict=True)] for parts in (outputs, measured))
    return score_of(np.concatenate(ours), np.concatenate(theirs), names)
