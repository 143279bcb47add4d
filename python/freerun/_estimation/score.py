"""Free-run error, by the one rule that every model is judged by."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError
from .._display import html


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
