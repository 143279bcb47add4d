"""Free-run error, by the one rule that every model is judged by, and the report of how a fit went."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError
from .._display import html
from .uncertainty import Uncertainty


@dataclass(frozen=True)
class Score:
    """How far a free run is from the measurements. A run that diverged has infinite errors.

    With several outputs, `nmse` is the mean of theirs, so that units do not matter, and `rmse` is the root
    of the mean of their squares. `score["name"]` is one output's score.
    """

    rmse: float
    """Root mean square error, in the output's units."""
    nmse: float
    """Mean square error, in percent of the output's variance: 0 is perfect, and the mean scores 100."""
    samples: int
    """How many measured samples were scored."""
    per_output: dict[str, "Score"] = field(default_factory=dict, repr=False)

    @property
    def fit(self) -> float:
        """100 (1 - RMSE / standard deviation), in percent: 100 is perfect, and the mean scores 0."""
        return 100 - 10 * math.sqrt(self.nmse)

    def __getitem__(self, output: str) -> "Score":
        return self.per_output[output]

    def __str__(self) -> str:
        if len(self.per_output) > 1:
            return "; ".join(f"{name}: {score}" for name, score in self.per_output.items())
        return f"RMSE {self.rmse:.4g}, NMSE {self.nmse:.4g} %, fit {self.fit:.2f} %"

    def _repr_html_(self) -> str:
        rows = [(name, *own.cells(), f"{own.samples:,}") for name, own in (self.per_output or {"": self}).items()]
        return html.panel("", html.table([("", "RMSE", "NMSE", "fit", "samples"), *rows]))

    def cells(self) -> tuple[str, str, str]:
        """The RMSE, NMSE and fit, for a table."""
        if math.isinf(self.rmse):
            return "diverged", "", ""
        fit = f"{self.fit:.2f} %" if self.fit > -1e4 else f"{self.fit:.3g} %"
        return (f"{self.rmse:.4g}", f"{self.nmse:.4g} %", fit) if self.nmse < math.inf else (f"{self.rmse:.4g}", "", "")


def score_of(simulated: Array, measured: Array, names: Sequence[str]) -> Score:
    """Both have a row for each sample and a column for each name. Outputs never measured are left out."""
    scores = {}
    has_diverged = not np.isfinite(simulated).all()
    for name, run, truth in zip(names, simulated.T, measured.T, strict=True):
        seen = ~np.isnan(truth)
        if seen.any():
            with np.errstate(over="ignore"):
                error = math.inf if has_diverged else float(np.mean((run[seen] - truth[seen]) ** 2))
            variance = float((truth[seen] - truth[seen][0]).var())
            nmse = 100 * error / variance if variance else math.inf if error else 0.0
            scores[name] = Score(math.sqrt(error), nmse, int(seen.sum()))
    if not scores:
        raise FreerunError("There is no measured output to score against. Give the Data a y, or lower warmup.")
    each = scores.values()
    rmse = math.hypot(*(score.rmse for score in each)) / math.sqrt(len(each))
    return Score(rmse, sum(score.nmse for score in each) / len(each), max(s.samples for s in each), scores)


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
        notes = []
        for names in self.unidentifiable:
            if len(names) == 1:
                notes.append(f"The data say nothing about {names[0]}.")
            else:
                notes.append(f"The data cannot separate {', '.join(names)}: other values fit as well. Fix one of them.")
        if self.criterion == "one_step":
            suited = "an unstable, chaotic or closed-loop record"
            notes.append(f"Fitted by one-step error, which suits {suited}. See predict.")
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
