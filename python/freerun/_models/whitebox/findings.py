"""What a fit leaves with a model."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from ..._data import HOLDS
from ..._engine.graph import Graph
from ..._engine.simulator import Setup
from ..._engine.stepping import MOST_PERIODS
from ..._estimation.report import Report
from ..._io.json import restored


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
    def restore(cls, saved: Mapping[str, Any], graph: Graph) -> Self:
        found = restored(cls, saved)
        inputs = {len(graph.inputs), len(found.holds), len(found.input_aliases or graph.inputs)}
        outputs = {len(graph.outputs), len(found.variances), len(found.output_aliases or graph.outputs)}
        estimated = found.params.keys() | {name for states in found.initial for name in states}
        if len(inputs) > 1 or len(outputs) > 1 or not found.initial or not estimated <= graph.free.keys():
            raise ValueError("the fit does not match the model")
        if found.report and not found.report.stderr.keys() <= graph.free.keys():
            raise ValueError("a fixed value has an error")
        sizes = [size for size in (found.step, found.dt, *found.variances) if size is not None]
        if (
            min(sizes, default=1) <= 0
            or not 1 <= found.periods <= 2 * MOST_PERIODS
            or not set(found.holds) <= set(HOLDS)
        ):
            raise ValueError("the fit's settings are out of range")
        return found
