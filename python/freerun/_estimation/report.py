"""How a fit went, as values and in words."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .score import Score
from .uncertainty import Uncertainty


@dataclass(frozen=True)
class Report:
    """How a fit went. `print(fitted)` shows the same."""

    seed: int
    """Passing this to `fit` repeats it."""
    records: int
    samples: int
    rmse: dict[str, float]
    """Each output's free-run error on the training records, as `score` gives it but for any outliers."""
    nmse: dict[str, float]
    criterion: str
    """Either "free_run", or "one_step" if the errors above are those of predictions one sample ahead."""
    loss: str
    status: str
    search: str
    """Why the search stopped, as a word and as a sentence. `Result` lists the words."""
    evaluations: int
    failures: int
    """How many of the candidates diverged."""
    on_bounds: list[str] = field(default_factory=list)
    """The estimates that lie on an end of their range."""
    unidentifiable: list[list[str]] = field(default_factory=list)
    """A name alone has no effect on the fit. Names together have effects that can cancel."""
    warnings: list[str] = field(default_factory=list)
    uncertainty: Uncertainty | None = field(default=None, repr=False)
    """What the model's `stderr` and `covariance` are read from."""
    ranges: dict[str, tuple[float, ...]] = field(default_factory=dict, repr=False)
    """The least and the greatest value of each input and output in training."""
    has_outliers: bool = False
    """Whether the fit left some out. `warnings` names them."""

    def __post_init__(self) -> None:
        if any(self.nmse.get(name, -1) < 0 for name in self.rmse):
            raise ValueError("the fit's scores are out of range")
        if any(len(ends) != 2 or ends[0] > ends[1] for ends in self.ranges.values()):
            raise ValueError("a training range is not a low and a high value")

    @property
    def stderr(self) -> dict[str, float]:
        """Of everything that was estimated. A later record's own values have its number, as in "ka[1]"."""
        return self.uncertainty.stderr if self.uncertainty else {}

    def scores(self) -> list[tuple[str, str]]:
        kind = ", one step ahead" if self.criterion == "one_step" else ""
        return [(f"Training {n}", f"{Score(self.rmse[n], self.nmse[n], self.samples)}{kind}") for n in self.rmse]

    def facts(self) -> list[tuple[str, str]]:
        facts = self.uncertainty.facts() if self.uncertainty else []
        facts.append(("Search", f"{self.search} (seed {self.seed})"))
        if self.loss != "squares":
            facts.append(("Loss", self.loss))
        return facts + [("Note", note) for note in self._notes()]

    def _notes(self) -> list[str]:
        notes = [
            f"The data say nothing about {names[0]}."
            if len(names) == 1
            else f"The data cannot separate {', '.join(names)}: other values fit as well. Fix one of them."
            for names in self.unidentifiable
        ]
        if self.criterion == "one_step":
            notes.append(
                "Fitted by one-step error, which suits an unstable, chaotic or closed-loop record. See predict."
            )
        if self.on_bounds:
            notes.append(f"On a bound: {', '.join(self.on_bounds)}. Widen the range, unless it is a physical limit.")
        return notes + self.warnings


def heading(title: str, inputs: Sequence[str], outputs: Sequence[str], report: Report | None) -> str:
    text = f"{title} from {', '.join(inputs) or 'no input'} to {', '.join(outputs)}"
    if report:
        text += f", fitted to {report.samples:,} samples"
        if report.records > 1:
            text += f" in {report.records} records"
    return text
