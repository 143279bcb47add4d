"""How coloured a residual is."""

import math

import numpy as np

from .._base.arrays import Array

WHITE = 1.5
"""A residual with less memory than this is taken for white noise."""
_LONGEST = 16_000


def autocorrelation_time(residuals: Array) -> float:
    """How many samples hold as much news as one independent sample would. There is a column for each output."""
    residuals = residuals[:_LONGEST]
    length = 1 << (2 * len(residuals)).bit_length()
    spectrum = (np.abs(np.fft.rfft(residuals, length, axis=0)) ** 2).sum(axis=1)
    covariances = np.fft.irfft(spectrum)[: len(residuals) // 8 + 2]
    correlations = covariances[1:] / max(covariances[0], 1e-300)
    noise = 3 / math.sqrt(len(residuals))
    # The first sum is for a residual that drifts, and the second for one that rings.
    drift = correlations[: np.argmax(np.r_[correlations, 0] < noise)].sum()
    return 1 + 2 * float(max(drift, (correlations[:100] ** 2)[np.abs(correlations[:100]) > 1.3 * noise].sum()))
