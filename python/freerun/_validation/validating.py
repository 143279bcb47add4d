"""`validate`."""

import warnings
from dataclasses import replace

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, FreerunWarning
from .._data import Records
from .._estimation.score import Score
from .._models.base import Model
from . import findings
from .correlation import FEWEST_SAMPLES, CorrelationTest, correlation_tests
from .horizon import errors_by_horizon, unsettled
from .result import Validation
from .runs import Run, pooled, predicted, runs_of

# In percent. A smaller residual is the rounding of the arithmetic or the integrator, which is never white.
_EXACT_NMSE = 1e-7


def validate(model: Model, data: Records, *, warmup: int | None = None) -> Validation:
    """Checks a model against measurements, which should be ones that it was not fitted to.

    It gives the free-run error beside the one-step error, the error against the horizon, the correlation tests of
    Billings and Voon (1986), and a notice where the data leave the range that the model was fitted in.

    Args:
        model: Of any family.
        data: A record with measured outputs, or a list of them.
        warmup: As for `simulate`. Those samples count in no error and no test.

    >>> import numpy as np
    >>> import freerun as fr
    >>> u, noise = np.random.default_rng(0).normal(size=(2, 400))
    >>> data = fr.Data(u, u + 0.3 * u**2 + 0.1 * noise)
    >>> checked = fr.validate(fr.Linear().fit(data[:200]), data[200:])
    >>> "u^2, e" in [test.name for test in checked.failed_tests]
    True
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FreerunWarning)
        found = _validation(model, runs_of(model, data, warmup))
    # What the model warns of as it runs is a finding like the others.
    told = [str(each.message) for each in caught if each.category is FreerunWarning]
    for each in caught:
        if each.category is not FreerunWarning:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    return replace(found, _remarks=[*dict.fromkeys(told), *found._remarks])


def _validation(model: Model, runs: list[Run]) -> Validation:
    names, measured = model.outputs, [run.measured for run in runs]
    free_run = pooled([run.simulated for run in runs], measured, [run.warmup for run in runs], names)
    remarks = [
        f"{name!r} is never measured here, and was left out." for name in names if name not in free_run.per_output
    ]
    candidates = {"free_run": (free_run, _residuals(runs, [run.simulated for run in runs], is_predicted=False))}
    try:
        ahead = [predicted(model, run.record, 1) for run in runs]
        one_step = pooled(ahead, measured, [*map(unsettled, runs)], names)
        horizons = errors_by_horizon(model, runs)
        candidates = {"one_step": (one_step, _residuals(runs, ahead, is_predicted=True))} | candidates
    except FreerunError as error:
        one_step, horizons = None, {}
        remarks.append(f"There are no predictions. {error}")
    tests, kinds, untested = _tests(model, runs, candidates)
    out_of_range = findings.excursions(
        model, [*np.concatenate([np.hstack([run.inputs, run.measured]) for run in runs]).T]
    )
    return Validation(model, free_run, one_step, horizons, tests, kinds, out_of_range, runs, remarks + untested)


def _residuals(runs: list[Run], outputs: list[Array], is_predicted: bool) -> list[Array]:
    found = [run.measured - own for run, own in zip(runs, outputs, strict=True)]
    for run, own in zip(runs, found, strict=True):
        own[: unsettled(run) if is_predicted else run.warmup] = np.nan
    return found


def _tests(
    model: Model, runs: list[Run], candidates: dict[str, tuple[Score, list[Array]]]
) -> tuple[list[CorrelationTest], dict[str, str], list[str]]:
    """Also gives which residual each output was tested on, and why any was not.

    Where noise is only on the measurements, feeding them back colours even a right model's residual. Its best
    one-step prediction is then its free run, so the tests take whichever residual is the smaller.
    """
    kinds, remarks, residuals = {}, [], [np.full(run.measured.shape, np.nan) for run in runs]
    for name in candidates["free_run"][0].per_output:
        scores = {kind: score[name] for kind, (score, _) in candidates.items() if name in score.per_output}
        kind, column = min(scores, key=lambda kind: scores[kind].rmse), model.outputs.index(name)
        if scores[kind].rmse == np.inf:
            remarks.append(f"{name!r} has no finite residual to test.")
        elif scores[kind].nmse < _EXACT_NMSE:
            remarks.append(f"The residual of {name!r} is only rounding, so there is nothing to test.")
        elif scores[kind].samples < FEWEST_SAMPLES:
            remarks.append(
                f"The correlation tests need {FEWEST_SAMPLES} samples of {name!r}, not {scores[kind].samples}."
            )
        else:
            kinds[name] = kind
            for ours, theirs in zip(residuals, candidates[kind][1], strict=True):
                ours[:, column] = theirs[:, column]
            remarks += findings.dominance(name, [own[:, column] for own in residuals])
    tests = correlation_tests(residuals, [run.inputs for run in runs], model.outputs, model.inputs)
    for name in model.inputs:
        if tests and not any(test.input == name and test.name == "u^2, e" for test in tests):
            remarks.append(f"{name!r} has at most two levels here, so no test can show a nonlinear effect of it.")
    return tests, kinds, remarks
