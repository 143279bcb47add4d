"""Small least-squares problems, such as finding a run's start."""

from collections.abc import Callable

import numpy as np

from .._base.arrays import Array


def solved(errors: Callable[[Array], Array], point: Array, scales: Array) -> Array:
    """Gauss-Newton steps, for as long as they help."""
    with np.errstate(all="ignore"):
        now = errors(point)
        for _ in range(20):
            if not 1e-30 < now @ now < np.inf:
                break
            slopes = np.array([errors(point + step) - now for step in np.diag(1e-6 * scales)]).T / 1e-6
            if not np.isfinite(slopes).all():
                break
            trial = point - scales * np.linalg.lstsq(slopes, now)[0]
            then = errors(trial)
            if not then @ then < (1 - 1e-6) * (now @ now):
                break
            point, now = trial, then
    return point
