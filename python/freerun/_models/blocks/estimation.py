"""The way into every search for a chain: the default one, a named optimiser's, and that for process noise."""

from typing import Any, NamedTuple

import numpy as np

from ..._base.errors import FreerunError
from ..._estimation.training import Training
from ..._search import Control, Halted, Result
from . import named
from .fitter import Trial
from .fitting import Fitting
from .form import Form
from .noise import NoiseSearch, NoisyChain
from .units import in_users_units, scaled


class Found(NamedTuple):
    fitting: Fitting
    """It has the scales, and its `kernels` have the counts of evaluations and failures, beside those of `search`."""
    trial: Trial
    """Between scaled signals, with states for each record that is longer than its delay."""
    noise: NoisyChain | None
    search: Result | None
    notes: list[str]


def estimate(
    form: Form,
    training: Training,
    control: Control,
    *,
    criterion: str = "free_run",
    loss: str = "squares",
    polish: bool = True,
    ranges: Any = None,
    threads: int | None = None,
) -> Found:
    """The best chain of that form. After a halt it is the best so far, and `control.status` says why.

    `criterion="one_step"` refits it by prediction error, with an autoregressive noise on the output. The likelihood of
    a process noise is such a criterion already.
    """
    method = control.options.method
    if method and form.has_choices:
        raise FreerunError("A named method needs the orders, and each curve with its size, such as fr.Polynomial(3).")
    if method and not polish and criterion == "one_step":
        raise FreerunError('A named method fits the free run, so criterion="one_step" needs polish=True.')
    fitting = Fitting(form, training, control, threads, loss == "huber")
    trial = result = noise_search = None
    with control.stoppable():
        if method is None:
            fitting.latest = fitting.by_default_search()
        else:
            trials, result = _by_named_method(method, fitting, ranges)
            fitting.latest = trials[0]
            if not polish:
                trial = trials[0]
            control.check()
            if polish:
                fitting.latest = fitting.polished(trials)
        if trial is None and form.process_noise:
            noise_search = NoiseSearch(fitting, fitting.latest)
            noise_search.run()
        elif criterion == "one_step":
            fitting.latest = fitting.by_prediction_error(fitting.latest)
        trial = fitting.latest
        if fitting.kernels.is_hurried:
            raise Halted("time")

    noise = noise_search.best() if noise_search else None
    if noise:
        blurred = noise.chain.blurred(noise.colour.taps[0])
        trial = fitting.final_fitter(blurred).with_starts(blurred)._replace(chain=noise.chain)
    elif form.process_noise and control.status:
        fitting.notes.append("The fit stopped before it reached the process noise, so the curve is blurred by that.")
    trial = trial or fitting.after_halt(polish or method is None)
    return Found(fitting, trial, noise, result, fitting.notes)


def _by_named_method(method: Any, fitting: Fitting, ranges: Any) -> tuple[list[Trial], Result]:
    if ranges is None:
        return named.in_lattices(method, fitting)
    chains, result = named.in_coefficients(method, fitting, ranges)
    trials = [Trial(scaled(chain, fitting.scales, fitting.training)) for chain in chains]
    # These start at rest in the user's units, whose states are an affine function of the scaled ones.
    best = trials[0].chain
    _, (zero, one) = in_users_units(best, fitting.scales, fitting.training, np.ones((2, len(best.states))) * [[0], [1]])
    trials[0] = Trial(best, starts=np.tile(zero / (zero - one), (len(fitting.final_fitter(best).records), 1)))
    return trials, result
