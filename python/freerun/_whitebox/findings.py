"""What a fit leaves with a model."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from .._data import HOLDS
from .._json import restored
from .engine import Setup
from .specification import Specification
from .stepping import MOST_PERIODS


@dataclass(frozen=True)
class Report:
    """How a fit went. `print(fitted)` shows the same."""

    seed: int
    """Passing this to `fit` repeats it."""
    records: int
    samples: int
    rmse: dict[str, float]
    """Each output's free-run error on the training records, from the initial states found for them."""
    nmse: dict[str, float]
    criterion: str
    """Either "free_run", or "one_step" if the errors above are those of predictions one sample ahead."""
    loss: str
    status: str
    search: str
    """Why the search stopped, as a word and as a sentence. See `Result`."""
    evaluations: int
    failures: int
    """How many of the candidates diverged."""
    on_bounds: list[str] = field(default_factory=list)
    """The estimates that lie on an end of their range."""
    unidentifiable: list[list[str]] = field(default_factory=list)
    """A name alone has no effect on the fit. Names together have effects that can cancel."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Findings:
    params: dict[str, float]
    """The estimated parameters that the records share."""
    initial: list[dict[str, float]]
    """Each record's estimated initial states, and its own parameters."""
    holds: tuple[str, ...]
    step: float | None
    periods: int
    dt: float | None
    """The training records' sample time, if they had one in common."""
    variances: tuple[float, ...]
    """Of the training outputs, which sets how they weigh against each other."""
    input_aliases: tuple[str, ...]
    output_aliases: tuple[str, ...]
    report: Report | None
    """Dropped once a value is changed by hand, since it would no longer be true."""

    @property
    def setup(self) -> Setup:
        return Setup(self.holds, self.step, self.periods)

    def describe(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def restore(cls, saved: Mapping[str, Any], spec: Specification) -> Self:
        found = restored(cls, saved)
        inputs = {len(spec.inputs), len(found.holds), len(found.input_aliases or spec.inputs)}
        outputs = {len(spec.outputs), len(found.variances), len(found.output_aliases or spec.outputs)}
        estimated = found.params.keys() | {name for states in found.initial for name in states}
        if len(inputs) > 1 or len(outputs) > 1 or not found.initial or not estimated <= spec.free.keys():
            raise ValueError("the fit does not match the model")
        sizes = [size for size in (found.step, found.dt, *found.variances) if size is not None]
        if (
            min(sizes, default=1) <= 0
            or not 1 <= found.periods <= 2 * MOST_PERIODS
            or not set(found.holds) <= set(HOLDS)
        ):
            raise ValueError("the fit's settings are out of range")
        if found.report and any(found.report.nmse.get(name, -1) < 0 for name in found.report.rmse):
            raise ValueError("the fit's scores are out of range")
        return found
