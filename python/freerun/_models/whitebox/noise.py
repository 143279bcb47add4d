"""Telling when a fit has nothing left to explain, so that the search can stop at once.

A model driven by its inputs cannot follow white noise. So if the residual is white, no other minimum can be
much lower. That holds only for outputs that are smooth, since the misfit of a rough one is white too.
"""

import math

import numpy as np

from ..._base.arrays import Array
from ..._engine.task import Task
from .polish import Estimate

NEGLIGIBLE_COST = 1e-7
"""An NMSE this small is an error of 3e-5 of the output's spread, which the stepping's tolerance allows."""

# A shorter record could hide a misfit of more than a few percent of the cost in a residual that looks white.
_LEAST_SAMPLES = 2000
_LAGS = range(1, 9)


def _can_tell(task: Task) -> bool:
    """A filter can whiten the errors of a wrong model too."""
    return (
        task.measured.size >= _LEAST_SAMPLES
        and len(task.measured) >= _LEAST_SAMPLES / 4
        and task.simulator.feedback is None
    )


def could_be_noise(task: Task, cost: float) -> bool:
    """Whether a cost on a sketch is low enough to be worth the test on the records themselves."""
    if cost < NEGLIGIBLE_COST or not _can_tell(task):
        return cost < NEGLIGIBLE_COST
    # A second difference has six times the variance of white noise, and little of a smooth signal.
    bends = np.diff(task.measured[:10_000], 2, axis=0)
    return bool(cost < 2 * 100 * np.mean(_mean_product(bends, 0) / 6 / task.variances) + 0.5)


def is_only_noise(task: Task, estimate: Estimate) -> bool:
    if estimate.cost < NEGLIGIBLE_COST or not estimate.checked or not _can_tell(task):
        return estimate.cost < NEGLIGIBLE_COST
    residuals = task.measured - estimate.checked.outputs
    found = correlations(residuals)
    by_chance = 1 / math.sqrt(len(residuals))
    # A smooth misfit shows at every lag alike, so the mean finds a smaller one than any single lag can.
    is_white = (np.abs(found) < 0.005 + 3.5 * by_chance).all() and (
        found.mean(axis=0) < 0.003 + 2.5 * by_chance / math.sqrt(len(_LAGS))
    ).all()
    return bool(is_white and (_mean_product(np.diff(task.measured, axis=0), 0) < task.variances).all())


def correlations(residuals: Array) -> Array:
    """A row for each of the first few lags, and a column for each output."""
    with np.errstate(all="ignore"):
        return np.array([_mean_product(residuals, lag) for lag in _LAGS]) / _mean_product(residuals, 0)


def _mean_product(columns: Array, lag: int) -> Array:
    """Of each column with itself `lag` samples on. It is NaN, which fails every test, if half are missing."""
    products = columns[lag:] * columns[: len(columns) - lag]
    is_known = ~np.isnan(products)
    counts = is_known.sum(axis=0)
    return np.sum(products, axis=0, where=is_known) / np.where(2 * counts > len(columns), counts, np.nan)
