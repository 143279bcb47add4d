"""What a fit leaves with a model."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from .._data import HOLDS
from .._errors import FreerunError, finite_number, whole_number
from .engine import Setup
from .specification import Specification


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
    loss: str
    search: str
    """What searched, and why it stopped."""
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
    """The estimated parameters."""
    initial: list[dict[str, float]]
    """Each record's estimated initial states."""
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
        def estimates(values: Mapping[str, Any], group: Mapping[str, Any]) -> dict[str, float]:
            return {name: finite_number(values[name], name) for name in group if name in spec.free and name in values}

        def positive(value: Any, what: str) -> float:
            if finite_number(value, what) <= 0:
                raise FreerunError(f"{what} must be positive, not {value}.")
            return float(value)

        findings = cls(
            params=estimates(saved["params"], spec.params),
            initial=[estimates(states, spec.states) for states in saved["initial"]],
            holds=tuple(HOLDS[HOLDS.index(hold)] for hold in saved["holds"]),
            step=None if saved["step"] is None else positive(saved["step"], "step"),
            periods=whole_number(saved["periods"], "periods", 1, 4096),
            dt=None if saved["dt"] is None else positive(saved["dt"], "dt"),
            variances=tuple(positive(variance, "A variance") for variance in saved["variances"]),
            input_aliases=tuple(map(str, saved["input_aliases"])),
            output_aliases=tuple(map(str, saved["output_aliases"])),
            report=saved["report"] and Report(**saved["report"]),
        )
        inputs = {len(spec.inputs), len(findings.holds), len(findings.input_aliases or spec.inputs)}
        outputs = {len(spec.outputs), len(findings.variances), len(findings.output_aliases or spec.outputs)}
        if len(inputs) > 1 or len(outputs) > 1 or not findings.initial:
            raise FreerunError("It is damaged: the fit does not match the model's inputs and outputs.")
        return findings
