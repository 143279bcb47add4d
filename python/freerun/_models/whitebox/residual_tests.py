"""Whiteness tests, which tell when a fit has nothing left to explain, so that the search can stop at once.

A model driven by its inputs cannot follow white noise. So if the residual is white, no other minimum can be
much lower. That holds only for outputs that are smooth, since the misfit of a rough one is white too.
"""

import math

import numpy as np

from ..._base.arrays import Array
from ..._engine.task import Task
from .polish import Minimum

NEGLIGIBLE_COST = 1e-7
"""An NMSE this small is an error of 3e-5 of the output's standard deviation, which the integration allows."""

_LEAST_SAMPLES = 2000
"""A shorter record could hide a misfit of more than a few percent of the cost in a residual that looks white."""
_LAGS = range(1, 9)
"""A misfit of a smooth output shows at the first few lags."""


def _can_tell(task: Task) -> bool:
    """A filter can whiten the errors of a wrong model too."""
    is_long = task.measured.size >= _LEAST_SAMPLES and len(task.measured) >= _LEAST_SAMPLES / 4
    return is_long and task.simulator.feedback is None


def could_be_noise(task: Task, cost: float) -> bool:
    """Whether a cost on reduced records is low enough to be worth the test on the records themselves.

    That is within twice the noise's NMSE, as the first 10,000 samples show it, and 0.5 % for the reduction's own error.
    """
    if cost < NEGLIGIBLE_COST or not _can_tell(task):
        return cost < NEGLIGIBLE_COST
    # A second difference has six times the variance of white noise, and little of a smooth signal.
    differences = np.diff(task.measured[:10_000], 2, axis=0)
    return bool(cost < 2 * 100 * np.mean(_mean_product(differences, 0) / 6 / task.variances) + 0.5)


def is_only_noise(task: Task, minimum: Minimum) -> bool:
    """Whether each autocorrelation is within 3.5 standard errors of zero, and their mean within 2.5.

    White noise fails each about once in 200 times. The small offsets excuse a misfit of under 0.5 % of the cost,
    which a very long record would otherwise detect.
    """
    if minimum.cost < NEGLIGIBLE_COST or not minimum.checked or not _can_tell(task):
        return minimum.cost < NEGLIGIBLE_COST
    residuals = task.measured - minimum.checked.outputs
    found = _autocorrelations(residuals)
    standard_error = 1 / math.sqrt(len(residuals))
    # A smooth misfit shows at every lag alike, so the mean finds a smaller one than any single lag can.
    is_mean_small = (found.mean(axis=0) < 0.003 + 2.5 * standard_error / math.sqrt(len(_LAGS))).all()
    is_white = is_mean_small and (np.abs(found) < 0.005 + 3.5 * standard_error).all()
    return bool(is_white and (_mean_product(np.diff(task.measured, axis=0), 0) < task.variances).all())


def explains_everything(task: Task, minimum: Minimum) -> bool:
    """Whether a one-step fit leaves errors that are about white.

    A wrong model can predict one step well and still be unstable, but then its errors have a pattern. The
    filter is only approximate, so the autocorrelations may be 0.08 beyond three standard errors. An NMSE under 1e-4 is
    the integration's error, which is not white.
    """
    if not minimum.checked or minimum.cost == np.inf:
        return False
    found = _autocorrelations(task.measured - minimum.checked.outputs)
    return minimum.cost < 1e-4 or not (np.abs(found) > 0.08 + 3 / np.sqrt(len(task.measured))).any()


def _autocorrelations(residuals: Array) -> Array:
    """A row for each of the first few lags, and a column for each output."""
    with np.errstate(all="ignore"):
        return np.array([_mean_product(residuals, lag) for lag in _LAGS]) / _mean_product(residuals, 0)


def _mean_product(columns: Array, lag: int) -> Array:
    """Of each column with itself `lag` samples on. It is NaN, which fails every test, if half are missing."""
    products = columns[lag:] * columns[: len(columns) - lag]
    is_known = ~np.isnan(products)
    counts = is_known.sum(axis=0)
    return np.sum(products, axis=0, where=is_known) / np.where(2 * counts > len(columns), counts, np.nan)
