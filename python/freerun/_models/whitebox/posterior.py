"""`Posterior`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError
from ..._data import Data, Records
from ..._display import html
from ..._display.text import aligned
from ..._engine.bands import deviations
from ..._engine.run import first_failure, free_run, run_from, warn_of_divergence
from ..base import Model, banded, system_of

_RUNS_IN_BANDS = 200


@dataclass(frozen=True)
class Diagnostics:
    seed: int
    runs: int
    """Independent ones, whose samples follow one another."""
    start: str
    """Where the particles were first drawn: from the "prior", or around the minima of the "fit"."""
    stages: int
    evaluations: int
    acceptance: float
    rhat: dict[str, float]
    """Gelman and Rubin's, across the runs. It is near one where they agree."""


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Equally weighted samples of what a model's unknowns and its noise may be, given some records."""

    model: Model
    samples: dict[str, Array]
    """By name. "noise y" is the standard deviation of what drives the noise on `y`, and "colour y 1" its coefficient
    at lag 1. A later record's own values have its number, as in "x[1]"."""
    log_evidence: float
    log_evidence_error: float
    """The Monte Carlo standard error, from the scatter of the runs."""
    diagnostics: Diagnostics
    unknowns: tuple[str, ...]
    _noise: Array
    """Each output's residual, as an RMS over the posterior."""
    fingerprint: str
    """A digest of the measurements."""

    @property
    def mean(self) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.samples.items()}

    @property
    def std(self) -> dict[str, float]:
        return {name: float(values.std(ddof=1)) for name, values in self.samples.items()}

    def intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """With equal tails."""
        deviations(level)
        ends = {name: np.quantile(values, [0.5 - level / 2, 0.5 + level / 2]) for name, values in self.samples.items()}
        return {name: (float(low), float(high)) for name, (low, high) in ends.items()}

    def bands(self, data: Records, *, level: float = 0.95, warmup: int | None = None) -> Any:
        """As a model's `bands`, from the mean of the samples' free runs, their scatter and the noise."""
        reach = deviations(level)

        def runs(record: Data) -> list[Array]:
            mean, spread = self.mean_and_spread(record, warmup)
            return [mean + side * reach * spread for side in (-1, 0, 1)]

        return banded(data, runs)

    def to_arviz(self) -> Any:
        """With each run as a chain. It needs the package arviz."""
        import arviz

        chains = {name: values.reshape(self.diagnostics.runs, -1) for name, values in self.samples.items()}
        return arviz.from_dict(chains if arviz.__version__.startswith("0.") else {"posterior": chains})

    def __str__(self) -> str:
        title, rows, told = self._summary()
        return "\n".join([title, "", *aligned(rows), "", *aligned(told)])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        title, rows, told = self._summary()
        return html.panel(title, html.table(rows), html.table(told, has_header=False))

    def _summary(self) -> tuple[str, Sequence[Sequence[str]], Sequence[Sequence[str]]]:
        mean, std, facts = self.mean, self.std, self.diagnostics
        rows = [("", "mean", "std", "95 % interval", "R-hat")]
        rows += [
            (name, f"{mean[name]:.6g}", f"{std[name]:.2g}", f"{low:.6g} to {high:.6g}", f"{facts.rhat[name]:.2f}")
            for name, (low, high) in self.intervals().items()
        ]
        told = [
            ("Log evidence", f"{self.log_evidence:.2f} +- {self.log_evidence_error:.2f}"),
            (
                "Sampler",
                f"{facts.runs} runs from the {facts.start}, in up to {facts.stages} stage(s) (seed {facts.seed})",
            ),
        ]
        count = len(self.samples[self.unknowns[0]])
        return f"Posterior of {count:,} samples", rows, told

    def mean_and_spread(self, record: Data, warmup: int | None) -> tuple[Array, Array]:
        if self.model.report and self.model.report.criterion == "one_step":
            raise FreerunError(
                "The model was fitted one step ahead, so its free run has no bands. Use its own, with horizon=1."
            )
        total = len(self.samples[self.unknowns[0]])
        mean, squares = np.zeros((2, len(record), len(self._noise)))
        system = system_of(self.model)
        experiment = system.experiment(record, warmup != 0 and system.reads_outputs)
        start = free_run(system, experiment, warmup).start
        # The samples of a record's own values are the first record's, and suit only a run that starts as it did.
        own = {name for name in system.graph.local if start.values[name] != system.values[name] or start.first}
        drawn, random = [name for name in self.unknowns if name not in own], np.random.default_rng(0)
        for count, place in enumerate(range(0, total, max(total // _RUNS_IN_BANDS, 1)), 1):
            values = {**start.values, **{name: float(self.samples[name][place]) for name in drawn}}
            if start.sensitivity:
                values |= start.sensitivity(values, random.normal(size=len(values)))
            run = run_from(system, experiment, start._replace(values=values)).outputs
            with np.errstate(all="ignore"):
                # Welford's running mean and sum of squares.
                squares += (run - mean) ** 2 * (count - 1) / count
                mean += (run - mean) / count
        warn_of_divergence(record, first_failure(mean))
        return mean, np.sqrt(squares / count + self._noise**2)
