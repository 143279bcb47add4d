"""From the user's records to a fitted chain and its report."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError
from ..._data import Records
from ..._estimation.uncertainty import Uncertainty
from ..._search import Control, Result
from ..lagged import Training
from .chain import Chain
from .errors import uncertainty
from .estimation import Estimate, estimate
from .filters import Filter
from .fitted import Fitted, Noise, training_runs
from .form import Form
from .units import in_users_units

_FEWEST_SAMPLES, _SAMPLES_FOR_A_VALUE = 20, 5


@dataclass(frozen=True)
class Request:
    form: Form
    data: Records
    weights: Any
    polish: bool
    ranges: Any
    loss: str
    threads: int | None


def fit(request: Request, control: Control) -> tuple[Fitted | None, Result | None]:
    """After Ctrl-C, it gives the best so far if there is one."""
    training = _checked_training(request)
    best = estimate(
        request.form,
        training,
        control,
        loss=request.loss,
        polish=request.polish,
        ranges=request.ranges,
        threads=request.threads,
    )
    fitting, (chain, _, starts), noisy, result = best.fitting, best.trial, best.noise, best.search
    assert starts is not None
    errors = None if control.status else uncertainty(fitting, best.trial, noisy.colour.taps[0] if noisy else 0.0)
    own, starts = in_users_units(chain, fitting.scales, training, starts)
    if not noisy:
        return _finished(own, starts, request, best, errors), result
    ((place, before),) = chain.curves.items()
    colour = Filter(noisy.colour.bends, (abs(noisy.colour.taps[0] * own.curves[place].width / before.width),))
    found = Noise(colour, math.exp(noisy.log_output_std) * fitting.scales.y_width)
    return _finished(own, starts, request, best, errors, found), result


def _checked_training(request: Request) -> Training:
    training = Training.of(request.data, request.weights)
    if len(training.inputs) != 1 or len(training.outputs) != 1:
        raise FreerunError(
            f"A block model has one input and one output, but the data has {list(training.inputs)} and "
            f"{list(training.outputs)}. Pass one of each, or fit fr.NARX."
        )
    _ = training.variances
    if not training.moves[0]:
        raise FreerunError(f"The input {training.inputs[0]!r} never changes, so there is nothing to learn from it.")
    form = request.form
    unknowns = sum(2 * poles + zeros + 1 for poles, zeros in form.orders or ())
    least = max(_FEWEST_SAMPLES, 2 * (unknowns + sum(len(shape.names) for shape in form.shapes.values() if shape)))
    if (count := int((training.shares[training.after(form.delay or 0)] > 0).sum())) < least:
        raise FreerunError(
            f"This model needs at least {least} measured samples, not {count}. Bring more, or fit fr.Linear."
        )
    return training


def _finished(
    chain: Chain,
    starts: Array,
    request: Request,
    best: Estimate,
    errors: Uncertainty | None = None,
    found: Noise | None = None,
) -> Fitted:
    fitting, result = best.fitting, best.search
    training, kernels = fitting.training.longer_than(chain.delay), fitting.kernels
    runs, start = training_runs(chain, starts[: len(training.lengths)], training)
    if not np.isfinite(runs).all():
        raise FreerunError("No candidate got through the data. Check the curve, and any ranges.")
    notes = [
        f"The input {name!r} has only two levels, which show little of a curve." for name in training.two_level_inputs()
    ]
    if (count := fitting.final_fitter(chain).samples) < _SAMPLES_FOR_A_VALUE * len(chain.values):
        notes.append(f"{count} samples are few for {len(chain.values)} values. Score the model on other data.")
    notes += ["The training error is with the process noise off, as simulate has it."] * bool(found)
    notes += best.notes
    how = (
        result.message
        if result
        else f"splits of the linear model and random starts were raced, in {kernels.evaluations:,} runs"
    )
    report = training.report(runs, training.after(chain.delay)[:, None], fitting.control.seed, request.loss, how, notes)
    report = replace(report, uncertainty=errors, unidentifiable=[*map(list, errors.groups if errors else ())])
    counts = {name: getattr(kernels, name) + getattr(result, name, 0) for name in ("evaluations", "failures")}
    return Fitted(
        chain, start, training.frame(replace(report, status=result.status if result else "converged", **counts)), found
    )
