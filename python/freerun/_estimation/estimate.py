"""What a family's search is given and gives back, and how that becomes a training summary and a report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.errors import muted
from .._data.experiment import Experiment
from .._engine.kalman import predictions
from .._engine.run import as_started, downstream, free_run, run_from, upstream_run
from .._engine.start import DEFAULT_WARMUP, Start, hashes_of
from .._engine.system import Prior, System, TrainingStart, TrainingSummary
from .._engine.warmup import independent_prior, past_prior, past_signals
from .._search import Control, Result
from .outliers import described, find_outliers
from .report import Report, score_of
from .residuals import autocorrelation_time
from .training import Training
from .uncertainty import Uncertainty

# In values. The states' spread is judged from no more than this, which bounds the memory.
_MOST_IN_PRIOR = 2_000_000
# As a share of the residual: the least spread of past outputs along any axis, which the training run may never excite.
_LEAST_SPREAD = 1e-3


@dataclass(frozen=True)
class Context:
    """The options of one call of `fit`, checked. `control` has its seed, budget and progress bar."""

    control: Control
    criterion: str = "auto"
    loss: str = "squares"
    threads: int | None = None
    method: Any = None
    polish: bool = True
    ranges: Any = None


@dataclass(frozen=True)
class Estimate:
    """Only the model and the message are needed."""

    model: Any
    message: str
    """How it was found, in words."""
    starts: Sequence[TrainingStart | None] = ()
    """For each record. One that is left out is found as for any other record."""
    outputs: Sequence[Array | None] = ()
    """The run through each record from those starts, or the predictions, if the search has them already."""
    criterion: str = "free_run"
    has_equation_error: bool = False
    """Whether the noise was taken to enter the equation. Measured outputs are then the past, and need no prior."""
    status: str = "converged"
    """Why the search ended, unless `control` stopped it."""
    evaluations: int = 0
    failures: int = 0
    search: Result | None = None
    uncertainty: Uncertainty | None = None
    on_bounds: Sequence[str] = ()
    notes: Sequence[str] = field(default_factory=list)


def masking_outliers(training: Training) -> tuple[Training, list[str]]:
    """Also gives the notes that name them."""
    masks = find_outliers(training.experiments)
    if not any(mask.any() for mask in masks):
        return training, []
    experiments = [
        replace(own, measured=np.where(mask, np.nan, np.asarray(own.measured)), digest=hashes_of(own))
        for own, mask in zip(training.experiments, masks, strict=True)
    ]
    return replace(training, experiments=experiments), described(training.experiments, masks, training.outputs)


def first_summary(training: Training) -> TrainingSummary:
    """All that can be said before the model has been run."""
    columns = [column[~np.isnan(column)] for column in training.measured.T]
    ranges: dict[str, tuple[float, ...]] = {}
    for name, values in zip(training.inputs + training.outputs, training.input_signals + columns, strict=True):
        if len(values):
            ranges[name] = float(values.min()), float(values.max())
    for experiment in training.experiments:
        for name, level in zip(training.inputs, experiment.before or (), strict=False):
            ranges[name] = min(ranges[name][0], level), max(ranges[name][1], level)
    means = tuple(float(column.mean()) if len(column) else 0.0 for column in columns)
    spreads = tuple(np.sqrt(np.nan_to_num(training.known_variances, nan=1.0)).tolist())
    return TrainingSummary(training.inputs, training.outputs, training.dt, means, spreads, *training.aliases, ranges)


def training_runs(system: System, training: Training, estimate: Estimate) -> Estimate:
    """With a start and a run for every record."""
    count = len(training.experiments)
    starts, outputs = list(estimate.starts or [None] * count), list(estimate.outputs or [None] * count)
    for place, experiment in enumerate(training.experiments):
        if start := starts[place]:
            values = {**system.values, **start.values}
            begun = Start(values, 0, start.first, start.has_lead_in)
            run = run_from(system, experiment, begun).outputs if outputs[place] is None else None
        else:
            # Measured outputs that are fed back fit perfectly, so no more of them are than the model needs.
            warmup = _least_warmup(experiment, system.longest_lag) if system.feeds_back else None
            with muted():  # A record may begin with a gap, and the user gave no warm-up to lengthen.
                run, _, _, begun, *_ = free_run(system, experiment, own_warmup=warmup)
            values = {name: float(begun.values[name]) for name in system.graph.local}
            starts[place] = TrainingStart(values, begun.first, begun.has_lead_in)
        if run is not None and estimate.criterion == "one_step":
            outputs[place] = predictions(system, experiment, 1)
        elif run is not None:
            outputs[place] = run
    return replace(estimate, starts=starts, outputs=outputs)


def _least_warmup(experiment: Experiment, lag: int) -> int:
    """The shortest that ends in `lag` measured rows, if there is one within a usual warm-up more."""
    is_missing = np.isnan(np.asarray(experiment.measured)[: lag + DEFAULT_WARMUP]).any(axis=1)
    ends = (end for end in range(lag, len(is_missing)) if not is_missing[end - lag : end].any())
    return next(ends, min(lag, len(experiment) - 1))


def report_of(training: Training, estimate: Estimate, context: Context, summary: TrainingSummary) -> Report:
    run, measured = _scored(training, estimate)
    scores = score_of(run, measured, training.outputs).per_output
    status, message = context.control.status or estimate.status, estimate.message
    if status != estimate.status:
        message += "; the search ran out of time" if status == "time" else "; the search was interrupted"
    return Report(
        seed=context.control.seed,
        records=len(training.lengths),
        samples=len(training),
        rmse={name: min(score.rmse, 1e300) for name, score in scores.items()},
        nmse={name: min(score.nmse, 1e300) for name, score in scores.items()},
        criterion=estimate.criterion,
        loss=context.loss,
        status=status,
        search=message,
        evaluations=estimate.evaluations,
        failures=estimate.failures,
        on_bounds=list(estimate.on_bounds),
        unidentifiable=[*map(list, estimate.uncertainty.groups)] if estimate.uncertainty else [],
        warnings=list(estimate.notes),
        uncertainty=estimate.uncertainty,
        ranges=summary.ranges,
        has_outliers=any(experiment.digest for experiment in training.experiments),
    )


def _scored(training: Training, estimate: Estimate) -> tuple[Array, Array]:
    """The runs and the measurements end to end, from each start on."""
    firsts = [max(start.first, 0) for start in estimate.starts if start]
    counts = np.concatenate([np.arange(size) >= first for size, first in zip(training.lengths, firsts, strict=True)])
    return np.concatenate([np.asarray(own) for own in estimate.outputs])[counts], training.measured[counts]


def whole_summary(summary: TrainingSummary, training: Training, estimate: Estimate, report: Report) -> TrainingSummary:
    """With the residuals' size and colour, and the starts under their records' hashes."""
    starts = []
    for experiment, start in zip(training.experiments, estimate.starts, strict=True):
        assert start
        if all(map(np.isfinite, start.values.values())):
            starts.append(replace(start, hashes=hashes_of(experiment)))
    errors = tuple(report.rmse.get(name, spread) for name, spread in zip(summary.outputs, summary.spreads, strict=True))
    colour = 1.0
    if estimate.criterion == "free_run" and any(start.values for start in starts):
        run, measured = _scored(training, estimate)
        with np.errstate(all="ignore"):
            colour = autocorrelation_time(np.nan_to_num((run - measured) / errors, posinf=0, neginf=0))
    return replace(summary, errors=errors, autocorrelation_time=colour, starts=tuple(starts))


def prior_of(system: System, training: Training, estimate: Estimate) -> Prior | None:
    """Where the system lived in training. It is None where a start has no use for one."""
    graph, summary = system.graph, system.training
    assert summary
    if not graph.local:
        return None
    parts = list(zip(training.experiments, estimate.starts, estimate.outputs, strict=True))
    if system.past:
        signals = []
        for experiment, _, outputs in parts:
            if system.upstream:
                ahead = upstream_run(system.upstream, system.features, experiment)
                experiment = downstream(experiment, ahead, system.features)
            signals.append(past_signals(system, experiment, np.asarray(outputs)))
        floor = _LEAST_SPREAD * np.array(summary.errors) + 1e-9 * np.array(summary.spreads)
        return past_prior(system, signals, floor)

    states = [name for name in graph.local if name in graph.states]
    samples: dict[str, list[Array]] = {name: [] for name in graph.local}
    for experiment, saved, _ in parts:
        assert saved
        start = Start({**system.values, **saved.values}, 0, saved.first, saved.has_lead_in)
        for name in graph.params.keys() & samples.keys():
            samples[name].append(np.array([start.values[name]]))
        if states:
            experiment = as_started(experiment, start)
            if not experiment.has_lead_in:
                experiment = experiment[: experiment.first + _MOST_IN_PRIOR // (len(states) * len(parts)) + 1]
            run = system.showing(states).run(experiment, system.setup, start.values).outputs[experiment.first :]
            for name, column in zip(states, run.T[-len(states) :], strict=True):
                samples[name].append(column)
    return independent_prior(system, {name: np.concatenate(own) for name, own in samples.items()})
