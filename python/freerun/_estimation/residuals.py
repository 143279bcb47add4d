"""The size and the colour of residuals: robust scales, Huber's loss, and the autocorrelation time."""

import math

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


WHITE = 1.5
"""A shorter autocorrelation time is taken for white noise: it would widen a standard error by about a fifth."""
_LONGEST = 16_000
"""That many samples give each autocorrelation to under 0.01, so more would only cost time."""


def autocorrelation_time(residuals: Array) -> float:
    """Integrated autocorrelation time, 1 + 2 sum(rho_k), in samples. There is a column for each output.

    The sum ends at the first rho_k under three of white noise's standard errors, 3 / sqrt(N), or at lag N / 8, beyond
    which they are unreliable. That sum misses a residual that oscillates, so sum(rho_k^2) over the first 100 lags is
    taken if it is larger. There each lag is tested alone, so the threshold is raised to about four standard errors.
    """
    residuals = residuals[:_LONGEST]
    length = 1 << (2 * len(residuals)).bit_length()
    spectrum = (np.abs(np.fft.rfft(residuals, length, axis=0)) ** 2).sum(axis=1)
    covariances = np.fft.irfft(spectrum)[: len(residuals) // 8 + 2]
    correlations = covariances[1:] / max(covariances[0], 1e-300)
    noise = 3 / math.sqrt(len(residuals))
    drift = correlations[: np.argmax(np.r_[correlations, 0] < noise)].sum()
    return 1 + 2 * float(max(drift, (correlations[:100] ** 2)[np.abs(correlations[:100]) > 1.3 * noise].sum()))
