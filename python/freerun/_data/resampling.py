"""Signals at other times than those they were measured at."""

import numpy as np

from .._arrays import Array


def filled(values: Array, times: Array, hold: str | None) -> Array:
    """With each NaN replaced as the hold implies. Before the first value, that value stands."""
    known = np.flatnonzero(~np.isnan(values))
    if hold == "zoh":
        return values[known[np.maximum(np.searchsorted(known, np.arange(len(values)), "right") - 1, 0)]]
    return np.where(np.isnan(values), np.interp(times, times[known], values[known]), values)
