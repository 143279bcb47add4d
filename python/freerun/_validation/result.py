"""`Validation`."""

import math
import textwrap
from dataclasses import dataclass

from .._display import html
from .._display.text import aligned
from .._estimation.score import Score
from .._models.base import Model
from . import findings
from .correlation import CorrelationTest
from .runs import Run

# A free run with this many times the one-step RMSE, and an error that matters, is worth pointing out.
_FLATTERY, _MATTERS = 3.0, 1.0


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """How a model fares on some records. Print it, or give it to `fr.plots.horizon` and `fr.plots.correlations`."""

    model: Model
    free_run: Score
    """The same as `model.score`."""
    one_step: Score | None
    """The error of `predict`, or None if the model cannot predict."""
    horizons: dict[float, Score]
    """By samples ahead, with the free run at `math.inf`. Of long records, only the liveliest 4,000 samples count."""
    tests: list[CorrelationTest]
    """For each output and input. Those that are undefined on these records are left out."""
    residuals: dict[str, str]
    """Which residual of each output was tested: "one_step", or "free_run" where that is the smaller."""
    out_of_range: dict[str, str]
    """A sentence for each channel that leaves the range of the training data."""
    runs: list[Run]
    """Each record's free run, beside its measurements."""
    _remarks: list[str]

    @property
    def diverged(self) -> bool:
        return math.isinf(self.free_run.rmse)

    @property
    def failed_tests(self) -> list[CorrelationTest]:
        return [test for test in self.tests if not test.passed]

    @property
    def notices(self) -> list[str]:
        """Everything that was found, the gravest first."""
        passed = [f"The residuals pass all {len(self.tests)} correlation tests."] if self.tests else []
        return [
            *self.failures(),
            *self.out_of_range.values(),
            *self._flattery(),
            *([*map(findings.meaning, self.failed_tests)] or passed),
            *self._remarks,
        ]

    def rows(self) -> list[tuple[str, ...]]:
        """The errors as a table, header first."""
        rows: list[tuple[str, ...]] = [("output", "run", "RMSE", "NMSE", "fit")]
        for name, score in self.free_run.per_output.items():
            rows.append((name, "free run", *score.cells()))
            if self.one_step and name in self.one_step.per_output:
                rows.append(("", "one step", *self.one_step[name].cells()))
        return rows

    def __str__(self) -> str:
        lines = [self._title(), "", *aligned(self.rows()), ""]
        lines += [textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="    ") for text in self.notices]
        return "\n".join(lines).rstrip()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return html.panel(self._title(), html.table(self.rows()), html.bullets(self.notices))

    def _title(self) -> str:
        records = f" in {len(self.runs)} records" if len(self.runs) > 1 else ""
        return f"Validation of {type(self.model).__name__} on {self.free_run.samples:,} samples{records}"

    def failures(self) -> list[str]:
        """Why the free run is of no use, if it is not."""
        if self.diverged:
            return findings.divergences(self.runs) or ["The free run grew too large to score."]
        return [
            f"The free run of {name!r} is no better than the mean of the measurements."
            if score.nmse < math.inf
            else f"{name!r} never changes in these records, so only its RMSE has a meaning."
            for name, score in self.free_run.per_output.items()
            if score.nmse >= 100
        ]

    def _flattery(self) -> list[str]:
        return [
            f"The free-run error of {name!r} is {own.rmse / step.rmse:.3g} times its one-step error, which flatters "
            "the model."
            for name, step in (self.one_step.per_output if self.one_step else {}).items()
            if 0 < _FLATTERY * step.rmse < (own := self.free_run[name]).rmse < math.inf and own.nmse > _MATTERS
        ]
