"""Huber's loss, and scales that a few large errors cannot inflate."""

import numpy as np

from .._base.arrays import Array
from .._base.errors import unknown_name

# In standard deviations. It keeps 95 % of the efficiency of squares on Gaussian noise.
_HUBER_THRESHOLD = 1.345


def medians(columns: Array) -> Array:
    """Leaving out NaN, and NaN for a column with nothing else."""
    known = [column[~np.isnan(column)] for column in columns.T]
    return np.array([np.median(column) if len(column) else np.nan for column in known])


def robust_spread(residuals: Array) -> Array:
    """Each column's standard deviation, from its median size, which is 1 / 1.4826 of that for a Gaussian."""
    return 1.4826 * medians(np.abs(residuals))


def huber_thresholds(residuals: Array, variances: Array) -> tuple[float, ...]:
    # The floor keeps an exact fit from making every residual large.
    spreads = np.fmax(robust_spread(residuals), 1e-6 * np.sqrt(variances))
    return tuple((_HUBER_THRESHOLD * np.nan_to_num(spreads, nan=1.0)).tolist())


def check_loss(loss: str | None) -> None:
    if loss not in (None, "squares", "huber"):
        raise unknown_name("loss", loss, ["squares", "huber"])
