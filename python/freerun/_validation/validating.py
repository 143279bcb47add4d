"""`validate`: runs a model through some records, and puts what the errors show into sentences."""

import math
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, FreerunWarning
from .._data import Data, Records, as_records
from .._display import html
from .._display.text import aligned
from .._engine.kalman import predictions
from .._engine.run import free_run
from .._engine.start import DEFAULT_WARMUP
from .._estimation.report import Score, score_of
from .._models.base import Model, system_of
from .correlation import FEWEST_SAMPLES, CorrelationTest, correlation_tests

# A free run with this many times the one-step RMSE, and an error that matters, is worth pointing out.
_FLATTERY, _MATTERS = 3.0, 1.0
# In percent. A smaller residual is the rounding of the arithmetic or the integrator, which is never white.
_EXACT_NMSE = 1e-7
_Runs = dict[str, tuple[Score, list[Array], list[int]]]
"""By kind of run: its score, and for each record its outputs and how many of them to leave out."""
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
    "feedback": "Later values of {input!r} follow the residual of {output!r}, as they do under feedback or a "
    "repeating input",
}
_HORIZONS = (1, 2, 4, 8, 16, 32, 64)
# A prediction costs about a free run for each step ahead, so long records are judged on this many samples.
_MOST_SAMPLES, _SHORTEST_PART = 4000, 400


@dataclass(frozen=True, eq=False)
class Run:
    record: Data
    inputs: Array
    measured: Array
    simulated: Array
    """Each has a column for each of the model's channels, in its order."""
    warmup: int
    diverged_at: int | None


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
        tested = [_meaning(test) for test in self.failed_tests] or passed
        return [*self.failures(), *self.out_of_range.values(), *self._flattery(), *tested, *self._remarks]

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
        found = []
        if self.diverged:
            for place, run in enumerate(self.runs):
                if (sample := run.diverged_at) is not None:
                    where = f"sample {sample} (t = {run.record.t[sample]:.6g}){_of_record(place, len(self.runs))}"
                    found.append(f"The free run diverged at {where}, so its error is infinite.")
            return found or ["The free run grew too large to score."]
        for name, score in self.free_run.per_output.items():
            if score.nmse == math.inf:
                found.append(f"{name!r} never changes in these records, so only its RMSE has a meaning.")
            elif score.nmse >= 100:
                found.append(f"The free run of {name!r} is no better than the mean of the measurements.")
        return found

    def _flattery(self) -> list[str]:
        found = []
        for name, step in (self.one_step.per_output if self.one_step else {}).items():
            own = self.free_run[name]
            if 0 < _FLATTERY * step.rmse < own.rmse < math.inf and own.nmse > _MATTERS:
                ratio = f"{own.rmse / step.rmse:.3g} times its one-step error"
                found.append(f"The free-run error of {name!r} is {ratio}, which flatters the model.")
        return found


def validate(model: Model, data: Records, *, warmup: int | None = None) -> Validation:
    """Checks a model against measurements, which should be ones that it was not fitted to.

    It gives the free-run error beside the one-step error, the error against the horizon, the correlation tests of
    Billings and Voon (1986), and a notice where the data leave the range that the model was fitted in.

    Parameters
    ----------
    model
        Of any family.
    data
        A record with measured outputs, or a list of them.
    warmup
        As for `simulate`. Those samples count in no error and no test.

    Examples
    --------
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
    simulated, warmups = [run.simulated for run in runs], [run.warmup for run in runs]
    free_run = _pooled(simulated, measured, warmups, names)
    unmeasured = [name for name in names if name not in free_run.per_output]
    remarks = [f"{name!r} is never measured here, and was left out." for name in unmeasured]
    candidates = {"free_run": (free_run, simulated, warmups)}
    try:
        ahead = [predictions(system_of(model), system_of(model).experiment(run.record), 1) for run in runs]
        skips = [_unsettled(run) for run in runs]
        one_step, horizons = _pooled(ahead, measured, skips, names), _errors_by_horizon(model, runs)
        candidates = {"one_step": (one_step, ahead, skips)} | candidates
    except FreerunError as error:
        one_step, horizons = None, {}
        remarks.append(f"There are no predictions. {error}")
    tests, kinds, untested = _tests(model, runs, candidates)
    columns = np.concatenate([np.hstack([run.inputs, run.measured]) for run in runs]).T
    out_of_range = excursions(model, list(columns))
    return Validation(model, free_run, one_step, horizons, tests, kinds, out_of_range, runs, remarks + untested)


def _tests(model: Model, runs: list[Run], candidates: _Runs) -> tuple[list[CorrelationTest], dict[str, str], list[str]]:
    """Also gives which residual each output was tested on, and why any was not.

    Where noise is only on the measurements, feeding them back colours even a right model's residual. Its best
    one-step prediction is then its free run, so the tests take whichever residual is the smaller.
    """
    kinds, remarks, residuals = {}, [], [np.full(run.measured.shape, np.nan) for run in runs]
    for name in candidates["free_run"][0].per_output:
        scores = {kind: score[name] for kind, (score, *_) in candidates.items() if name in score.per_output}
        kind, column = min(scores, key=lambda kind: scores[kind].rmse), model.outputs.index(name)
        if scores[kind].rmse == np.inf:
            remarks.append(f"{name!r} has no finite residual to test.")
        elif scores[kind].nmse < _EXACT_NMSE:
            remarks.append(f"The residual of {name!r} is only rounding, so there is nothing to test.")
        elif (samples := scores[kind].samples) < FEWEST_SAMPLES:
            remarks.append(f"The correlation tests need {FEWEST_SAMPLES} samples of {name!r}, not {samples}.")
        else:
            kinds[name] = kind
            for own, run, outputs, skip in zip(residuals, runs, *candidates[kind][1:], strict=True):
                own[skip:, column] = run.measured[skip:, column] - outputs[skip:, column]
            remarks += _dominance(name, [own[:, column] for own in residuals])
    tests = correlation_tests(residuals, [run.inputs for run in runs], model.outputs, model.inputs)
    for name in model.inputs:
        if tests and not any(test.input == name and test.name == "u^2, e" for test in tests):
            remarks.append(f"{name!r} has at most two levels here, so no test can show a nonlinear effect of it.")
    return tests, kinds, remarks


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
                span = f"from {seen.min():.6g} to {seen.max():.6g}, but only from {low:.6g} to {high:.6g} in training"
                beyond = f"{np.sum((seen < low) | (seen > high)):,} of {len(seen):,} samples"
                found[name] = f"{name!r} runs {span}. The model extrapolates in {beyond}."
    return found


def _dominance(name: str, residuals: Sequence[Array]) -> list[str]:
    """Whether one sample outweighs the rest. `residuals` has the output's own for each record."""
    sizes = [np.nan_to_num(np.abs(own)) for own in residuals]
    place = max(range(len(sizes)), key=lambda place: sizes[place].max())
    share = 1 / sum(float(np.sum((own / sizes[place].max()) ** 2)) for own in sizes)
    if not share > _DOMINANT:
        return []
    where = f"Sample {sizes[place].argmax()}{_of_record(place, len(sizes))}"
    found = f"{where} holds {100 * share:.0f} % of the squared residual of {name!r}, which blunts the tests."
    return [f"{found} Check the measurement, or the initial state if it is an early one."]


def is_feedback(test: CorrelationTest) -> bool:
    """Whether it fails only against inputs that are yet to come, which no model could have used."""
    return not test.passed and bool((np.abs(test.values[test.lags >= 0]) <= test.limit).all())


def _meaning(test: CorrelationTest) -> str:
    """Of a test that failed."""
    text = _MEANINGS["feedback" if is_feedback(test) else test.name].format(output=test.output, input=test.input)
    return f"{text} (test {test.name}: {test.peak:.2g} at lag {test.peak_lag}, limit {test.limit:.2g})."


def runs_of(model: Model, data: Records, warmup: int | None) -> list[Run]:
    runs, system = [], system_of(model)
    for record in as_records(data):
        experiment = system.experiment(record)
        if experiment.measured is None:
            raise FreerunError("There is no measured output to compare the model with. Give the Data a y.")
        run = free_run(system, experiment, warmup)
        inputs = np.array(experiment.inputs).reshape(-1, len(record)).T
        runs.append(Run(record, inputs, experiment.measured, run.outputs, run.warmup, run.diverged_at))
    return runs


def _pooled(outputs: Sequence[Array], measured: Sequence[Array], skips: Sequence[int], names: Sequence[str]) -> Score:
    """One score over several records, each without its first `skips` samples."""
    ours, theirs = ([part[skip:] for part, skip in zip(parts, skips, strict=True)] for parts in (outputs, measured))
    return score_of(np.concatenate(ours), np.concatenate(theirs), names)


def _unsettled(run: Run, start: int = 0) -> int:
    """How many predictions to leave out if they begin at `start`. Unlike a periodic free run, they begin cold."""
    cold = min(DEFAULT_WARMUP, len(run.record) // 4) if start or run.record.periodic else 0
    return max(run.warmup - start, cold)


def _errors_by_horizon(model: Model, runs: Sequence[Run]) -> dict[float, Score]:
    """With the free run's error on the same samples, at infinity."""
    length = max(_MOST_SAMPLES // len(runs), _SHORTEST_PART)
    parts = [(run, _liveliest(run, length)) for run in runs]
    measured, skips = [run.measured[rows] for run, rows in parts], [_unsettled(run, rows.start) for run, rows in parts]
    if all(np.isnan(own[skip:]).all() for own, skip in zip(measured, skips, strict=True)):
        return {}
    system = system_of(model)
    experiments = [system.experiment(run.record[rows]) for run, rows in parts]
    found: dict[float, Score] = {}
    for horizon in _HORIZONS:
        if horizon <= max(max(map(len, measured)) // 4, 1):
            outputs = [predictions(system, experiment, horizon) for experiment in experiments]
            found[horizon] = _pooled(outputs, measured, skips, model.outputs)
    return found | {math.inf: _pooled([run.simulated[rows] for run, rows in parts], measured, skips, model.outputs)}


def _liveliest(run: Run, length: int) -> slice:
    """The stretch in which the outputs vary most. A long record often begins at rest."""

    def variety(rows: slice) -> float:
        seen = (column[~np.isnan(column)] for column in run.measured[rows].T)
        return sum(math.log(max(len(own) * own.var() if len(own) else 0, 1e-300)) for own in seen)

    last = max(len(run.record) - length, 0)
    starts = [*range(min(run.warmup, last), last, length), last]
    return max((slice(start, start + length) for start in starts), key=variety)
