"""The standard errors of a chain's values, in the user's units and with its gains fixed by convention."""

from dataclasses import replace

import numpy as np

from ..._base.arrays import Array
from ..._estimation.uncertainty import Uncertainty
from ..whitebox.diagnosis import covariance_at
from .fitter import ACROSS_JUMPS, Trial
from .fitting import Fitting
from .units import in_users_units

_STEP = 1e-5


def uncertainty(fitting: Fitting, trial: Trial, noise: float) -> Uncertainty:
    """With process noise of that size, they are those of a fit to the mean output, which knows the noise's size."""
    chain, fitter = trial.chain, fitting.final_fitter(trial.chain)
    seen = trial._replace(chain=chain.blurred(noise)) if noise else trial
    task, point, count = fitter.task(seen.chain), fitter.point(seen), len(chain.values)

    def read(change: Array) -> tuple[dict[str, float], list[float]]:
        moved = chain.with_values((chain.values + change).tolist())
        own, _ = in_users_units(moved, fitting.scales, fitting.training, np.zeros((0, len(chain.states))))
        return own.params, [value for curve in own.curves.values() for value in (curve.centre, curve.width)]

    def slope(step: Array) -> Array:
        ahead, behind = (np.r_[[*params.values()], frames] for params, frames in map(read, (step, -step)))
        # A value that convention fixes still moves by rounding.
        return (ahead - behind) * (np.abs(ahead - behind) > 1e-13 * np.abs(ahead))

    params, steps = (
        read(np.zeros(count))[0],
        _STEP * np.diag(np.where(chain.values, np.abs(chain.values), 1).clip(max=1) ** 0.5),
    )
    slopes = np.array([slope(step) / (2 * step.sum()) for step in steps]).T * task.jacobian_at(point)[:count]
    slopes = np.pad(slopes, ((0, 0), (0, len(point) - count)))
    # A curve's values mean something only while its input keeps its scale, so that is held.
    spread = covariance_at(task, point, fitter.setup, ACROSS_JUMPS[-1], held=slopes[len(params) :])
    return replace(
        Uncertainty.of([*params], np.array([*params.values()]), slopes[: len(params)], spread), combinations={}
    )
