"""scikit-learn's regressor, with a faster likelihood. Importing it is slow, so that waits until a fit needs it."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor

from ..._base.arrays import Array
from ..._search import Control
from .process import Kernel, usual_length

_ROUGHLY = {"maxfun": 80, "ftol": 1e-5}  # For L-BFGS-B, where cross-validation will judge the result.
_FULLY = {"maxcor": 100, "ftol": 1e-7}  # A long history costs nothing beside a likelihood, and saves many of them.


class Regressor(GaussianProcessRegressor):  # type: ignore[misc]
    """`likelihood` gives the logarithm and its gradient, from the kernel's `theta`."""

    def __init__(self, kernel: Any, likelihood: Callable[[Array], tuple[float, Array]], optimizer: Any) -> None:
        super().__init__(kernel, optimizer=optimizer)
        self.likelihood = likelihood

    def log_marginal_likelihood(self, theta: Any, eval_gradient: bool = False, clone_kernel: bool = True) -> Any:
        value, gradient = self.likelihood(theta)
        return (value, gradient) if eval_gradient else value


def likeliest_kernel(
    parts: tuple[str, ...], points: Array, targets: Array, weights: Array, has_prior: bool, control: Control
) -> tuple[Kernel, float]:
    """The kernel of greatest marginal likelihood, and the logarithm of that. If `control` halts, the best so far.

    With `has_prior`, each length scale is log-normal about the usual length, with a factor of e for its spread.

    The search starts there, with noise at -20 dB, which is middling for a measured record. From such long scales a
    function with no linear part looks like noise. So if most of the variance goes unexplained, it starts again from
    a fifth of them, which can see a few wiggles across the data.
    """
    best = first = Kernel.first(parts, points.shape[1], usual_length(points.shape[1]), 0.01)
    greatest = -np.inf
    is_length = first.is_length

    def likelihood(logs: Array) -> tuple[float, Array]:
        nonlocal best, greatest
        control.check()
        kernel = Kernel(parts, tuple(logs.tolist()))
        value, gradient = kernel.likelihood(points, targets, weights)
        if has_prior:
            deviations = np.where(is_length, logs - first.logs, 0)
            value -= deviations @ deviations / 2
            gradient -= deviations
        if value > greatest:
            best, greatest = kernel, value
        return max(value, -1e9), gradient  # The line search cannot step back from an infinite value.

    def optimizer(objective: Any, logs: Array, bounds: Array) -> tuple[Array, float]:
        options = _ROUGHLY if has_prior else _FULLY
        found = minimize(objective, logs, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return found.x, float(found.fun)

    def climb(start: Kernel) -> None:
        # A length scale on its upper bound only means that a lag is not needed.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            Regressor(start.for_scikit_learn(), likelihood, optimizer).fit(points, targets)

    with control.stoppable():
        climb(first)
        if best.noise > 0.5 and is_length.any():
            climb(first.stretched(0.2))
    return best, greatest
