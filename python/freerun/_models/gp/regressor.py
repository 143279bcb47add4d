"""scikit-learn's regressor, with a faster likelihood. Importing it is slow, so that waits until a fit needs it."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor

from ..._base.arrays import Array
from .kernels import Kernel

# In standard deviations of the signals, and of the logarithm. With more lags, each needs a longer scale.
_USUAL_LENGTH, _LENGTH_SPREAD = 2.0, 1.0
_MOSTLY_NOISE, _WILD = 0.5, 6
# For L-BFGS-B. A longer memory than SciPy's ten steps costs nothing beside a likelihood, and saves many of them.
_ROUGHLY, _FULLY = {"maxfun": 80, "ftol": 1e-5}, {"maxcor": 100, "ftol": 1e-7}


class Regressor(GaussianProcessRegressor):  # type: ignore[misc]
    """`parts` names the terms of `kernel`. With `has_prior`, its likelihood includes a prior on the length scales."""

    def __init__(
        self,
        kernel: Any = None,
        *,
        parts: tuple[str, ...] = (),
        has_prior: bool = False,
        alpha: float = 0.0,
        optimizer: Any = "fmin_l_bfgs_b",
    ) -> None:
        super().__init__(kernel, alpha=alpha, optimizer=optimizer)
        self.parts, self.has_prior = parts, has_prior

    def log_marginal_likelihood(self, theta: Any = None, eval_gradient: bool = False, clone_kernel: bool = True) -> Any:
        if theta is None:
            return super().log_marginal_likelihood(theta, eval_gradient)
        kernel = Kernel(self.parts, tuple(theta))
        value, gradient = kernel.likelihood(self.X_train_, self.y_train_)
        if self.has_prior:
            surprises = (np.array(theta) - np.log(usual_length(kernel.dimensions))) * kernel.is_length / _LENGTH_SPREAD
            value, gradient = value - surprises @ surprises / 2, gradient - surprises / _LENGTH_SPREAD
        return (value, gradient) if eval_gradient else value


def usual_length(dimensions: int) -> float:
    return _USUAL_LENGTH * max(dimensions, 1) ** 0.5


def _descended(options: dict[str, float], objective: Any, first: Array, bounds: Array) -> tuple[Array, float]:
    from scipy.optimize import minimize

    def finite(theta: Array) -> tuple[float, Array]:
        value, gradient = objective(theta)
        return min(value, 1e9), gradient

    found = minimize(finite, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return found.x, float(found.fun)


def optimised(parts: tuple[str, ...], points: Array, targets: Array, has_prior: bool) -> tuple[Kernel, float]:
    """The likeliest kernel, and its log likelihood. With the prior it is only a first guess, and is found roughly."""
    found = _climbed(parts, points, targets, has_prior, usual_length(points.shape[1]))
    # From long scales, a function with no linear part looks like noise. So does a wild sample, which short ones hide.
    if found[0].noise > _MOSTLY_NOISE and parts != ("linear",) and np.abs(targets).max() < _WILD:
        found = max(
            found,
            _climbed(parts, points, targets, has_prior, 0.2 * usual_length(points.shape[1])),
            key=lambda pair: pair[1],
        )
    return found


def _climbed(
    parts: tuple[str, ...], points: Array, targets: Array, has_prior: bool, length: float
) -> tuple[Kernel, float]:
    first = Kernel.first(parts, points.shape[1], length, 0.01).for_scikit_learn()
    regressor = Regressor(
        first, parts=parts, has_prior=has_prior, optimizer=partial(_descended, _ROUGHLY if has_prior else _FULLY)
    )
    # A length scale on its upper bound only means that a lag is not needed.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        regressor.fit(points, targets)
    return Kernel(parts, tuple(regressor.kernel_.theta.tolist())), float(regressor.log_marginal_likelihood_value_)


def conditioned(kernel: Kernel, points: Array, targets: Array) -> Regressor:
    return Regressor(kernel.for_scikit_learn(), parts=kernel.parts, optimizer=None).fit(points, targets)
