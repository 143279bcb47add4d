"""How coloured a residual is."""

import math

import numpy as np

from .._base.arrays import Array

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
