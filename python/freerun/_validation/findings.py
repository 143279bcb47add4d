"""What a validation found, in sentences."""

from collections.abc import Sequence

import numpy as np

from .._base.arrays import Array
from .._models.base import Model, system_of
from .correlation import CorrelationTest
from .runs import Run

# A second record from the same source passes the first one's extremes by a little.
_MARGIN = 0.1
# A share of the squared residual that one of 20 or more Gaussian samples seldom has.
_DOMINANT = 0.4

_MEANINGS = {
    "u, e": "The residual of {output!r} follows {input!r}, so the model misses some of that input's effect",
    "u^2, e": "The residual of {output!r} follows the square of {input!r}, so the model misses a nonlinear effect",
    "u^2, e^2": "The size of the residual of {output!r} follows {input!r}, from a missing nonlinear effect or from "
    "noise that depends on the input",
    "e, e": "The residual of {output!r} follows its own past, from missing dynamics or from coloured noise",
    "e u, e": "The residual of {output!r} follows its own past times {input!r}, from a missing product of the two "
    "or from coloured noise",
    "e, e^2": "The size of the residual of {output!r} follows its own past, so the model misses a nonlinear effect",
    "e^2, e^2": "The residual of {output!r} comes in bursts, from a missing nonlinear effect or from changing noise",
}
_FEEDBACK = (
    "Later values of {input!r} follow the residual of {output!r}, as they do under feedback or a repeating input"
)


def divergences(runs: Sequence[Run]) -> list[str]:
    found = []
    for place, run in enumerate(runs):
        if (sample := run.diverged_at) is not None:
            where = f"sample {sample} (t = {run.record.t[sample]:.6g}){_of_record(place, len(runs))}"
            found.append(f"The free run diverged at {where}, so its error is infinite.")
    return found


def _of_record(place: int, count: int) -> str:
    return f" of record {place}" if count > 1 else ""


def excursions(model: Model, columns: Sequence[Array]) -> dict[str, str]:
    """For each channel that leaves its range in training by more than a tenth of that range.

    `columns` has the model's inputs, and then its outputs if they were measured.
    """
    ranges, found = system_of(model).ranges, {}
    for name, column in zip(model.inputs + model.outputs, columns, strict=False):
        if name in ranges and len(seen := column[~np.isnan(column)]):
            low, high = ranges[name]
            margin = _MARGIN * (high - low) + 1e-9 * abs(high)
            if seen.min() < low - margin or seen.max() > high + margin:
                found[name] = (
                    f"{name!r} runs from {seen.min():.6g} to {seen.max():.6g}, but only from {low:.6g} to {high:.6g} "
                    f"in training. The model extrapolates in {np.sum((seen < low) | (seen > high)):,} of "
                    f"{len(seen):,} samples."
                )
    return found


def dominance(name: str, residuals: Sequence[Array]) -> list[str]:
    """Whether one sample outweighs the rest. `residuals` has the output's own for each record."""
    sizes = [np.nan_to_num(np.abs(own)) for own in residuals]
    place = max(range(len(sizes)), key=lambda place: sizes[place].max())
    share = 1 / sum(float(np.sum((own / sizes[place].max()) ** 2)) for own in sizes)
    if not share > _DOMINANT:
        return []
    where = f"Sample {sizes[place].argmax()}{_of_record(place, len(sizes))}"
    return [
        f"{where} holds {100 * share:.0f} % of the squared residual of {name!r}, which blunts the tests. Check the "
        "measurement, or the initial state if it is an early one."
    ]


def is_feedback(test: CorrelationTest) -> bool:
    """Whether it fails only against inputs that are yet to come, which no model could have used."""
    return not test.passed and bool((np.abs(test.values[test.lags >= 0]) <= test.limit).all())


def meaning(test: CorrelationTest) -> str:
    """Of a test that failed."""
    text = (_FEEDBACK if is_feedback(test) else _MEANINGS[test.name]).format(output=test.output, input=test.input)
    return f"{text} (test {test.name}: {test.peak:.2g} at lag {test.peak_lag}, limit {test.limit:.2g})."
