"""How the measurements in a fit weigh against each other."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError
from .._data import Data, Ports
from .._data.experiment import Experiment
from .._data.signals import as_floats


def variances_of(experiments: Sequence[Experiment]) -> Array:
    """Each output's variance over all the measurements that count, and NaN where there are none."""
    measured = np.concatenate([experiment.measured for experiment in experiments])
    counts = np.concatenate([experiment.shares() for experiment in experiments]) > 0
    columns = [column[kept] for column, kept in zip(measured.T, counts.T, strict=True)]
    # Less its first value, a constant has a variance of exactly zero.
    return np.array([np.var(column - column[0]) if len(column) else np.nan for column in columns])


def training_variances(experiments: Sequence[Experiment], names: Sequence[str], is_robust: bool = False) -> Array:
    """Dividing each output's error by its variance takes the units out. NaN is an output never measured."""
    with np.errstate(over="ignore"):
        variances = variances_of(experiments)
    if (variances > 1e290).any():
        raise FreerunError("An output is too large to be squared. Rescale it, or look for a wild sample.")
    if np.isnan(variances).all():
        raise FreerunError("Every measured output is missing or has no weight, so there is nothing to fit to.")
    for name in np.array(names)[variances == 0]:
        raise FreerunError(
            f"The output {str(name)!r} never changes, so there is nothing to learn from it. Use a record in which "
            "it moves, or leave it out."
        )
    if is_robust:
        # One wild sample would inflate its output's variance, and so silence that output.
        measured = np.concatenate([experiment.measured for experiment in experiments])
        for output in np.flatnonzero(variances > 0):
            column = measured[:, output]
            variances[output] = np.nanvar(np.clip(column, *np.nanpercentile(column, [5, 95]))) or variances[output]
    return variances


def with_weights(experiments: list[Experiment], records: list[Data], outputs: Ports, weights: Any) -> list[Experiment]:
    if not isinstance(weights, list | tuple) or len(weights) != len(records):
        raise FreerunError(f"weights must be a list with an array for each of the {len(records)} records.")
    weighted = []
    for experiment, record, given in zip(experiments, records, weights, strict=True):
        table, rows = as_floats(given, "weights"), len(record)
        if table.shape not in ((rows,), (rows, 1), (rows, len(record.outputs))):
            raise FreerunError(
                f"weights has shape {table.shape}, but needs one value, or one row, for each of {rows} samples."
            )
        table = np.broadcast_to(table.reshape(rows, -1), (rows, len(record.outputs)))
        if len(bad := np.argwhere(~np.isfinite(table) | (table < 0))):
            raise FreerunError(
                f"A weight must be finite and not negative, but row {bad[0, 0]} has {table[tuple(bad[0])]}."
            )
        weighted.append(replace(experiment, weights=table[:, outputs.columns(record._outputs)]))
    largest = max(float(np.max(experiment.weights)) for experiment in weighted) or 1.0  # type: ignore[arg-type]
    return [replace(experiment, weights=np.divide(experiment.weights, largest)) for experiment in weighted]  # type: ignore[arg-type]
