"""The most probable state of a system, given a record's first outputs and where the system lived in training.

It is the maximum a posteriori estimate. The prior is a mixture: a record either starts as a training record did, or
anywhere in a Student's t distribution over the training run. So outputs that say little leave the state near its
prior, and outputs that say much can still move it far.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from .. import _core
from .._base.arrays import Array
from .._base.errors import warn
from .._data.experiment import Experiment
from .graph import Graph
from .stepping import checked_to_simulate
from .system import Prior, System, past_name

# A new record may range twice as widely as the training records did.
_LEEWAY = 2.0
_DEGREES_OF_FREEDOM = 4
# With more past outputs than this, a warm-up of 50 leaves too few samples to check them against.
MOST_PAST_OUTPUTS = 60
# In standard deviations of the training residual. A window that is fitted worse than this may be in a false minimum,
# and a single residual beyond the second figure is an outlier.
_POOR, _OUTLIER = 3.0, 8.0
_RANDOM_STARTS, _MOST_TRAINING_STARTS = 12, 16
# As shares of an output's spread: what rounding, and an integrator's checked step, leave of an exact fit.
_ROUNDING, _STEP_ERROR = 1e-8, 1e-5


def dead_time(graph: Graph, experiment: Experiment, values: Mapping[str, float]) -> int:
    """How many first samples are reached by inputs from before the record, if those are unknown."""
    if experiment.periodic or experiment.before is not None:
        return 0
    if not graph.delays:
        return max([0, *(lag for _, lag in graph.lags)])
    delay = max(values[name] if name in values else graph.free[name].high for name in graph.delays.values())
    elapsed = experiment.clock.times - experiment.clock.times[0]
    return int(np.searchsorted(elapsed, delay * (1 - 1e-9)))


def past_signals(system: System, experiment: Experiment, outputs: Array) -> dict[tuple[int, str | None], Array]:
    """What the past states are lags of, by output and baseline, given the first rows of the outputs."""
    signals = {}
    for output, baseline in {(past.output, past.baseline) for past in system.past.values()}:
        signals[output, baseline] = outputs[:, output]
        if baseline is not None:
            taken_off = experiment.inputs[system.graph.inputs.index(baseline)]
            signals[output, baseline] = outputs[:, output] - taken_off[: len(outputs)]
    return signals


def without_gross_errors(system: System, experiment: Experiment, warmup: int) -> Experiment:
    """Without any output of the warm-up that lies a whole training range outside that range, unless most do."""
    assert experiment.measured is not None
    window = experiment.measured[:warmup]
    for output, (least, most) in enumerate(_core.extremes([*window.T])):
        low, high = system.ranges.get(system.graph.output_names[output], (-math.inf, math.inf))
        low, high = low - (high - low), high + (high - low)
        if least < low or most > high:
            is_gross = (window[:, output] < low) | (window[:, output] > high)
            if 2 * is_gross.sum() < np.isfinite(window[:, output]).sum():
                measured = np.array(experiment.measured)
                measured[:warmup, output][is_gross] = np.nan
                experiment = replace(experiment, measured=measured)
    return experiment


def measured_past(system: System, experiment: Experiment, warmup: int) -> tuple[dict[str, float], int]:
    """The past states as measured, and the sample at which they hold: the latest whose whole past was measured."""
    assert experiment.measured is not None
    first = min(warmup, len(experiment) - 1)
    signals = past_signals(system, experiment, experiment.measured[:first])

    def read(end: int) -> dict[str, float]:
        # A history that is too short is padded with its first sample.
        return {name: signals[p.output, p.baseline].item(max(end - p.lag, 0)) for name, p in system.past.items()}

    if not first:
        return {}, 0
    for end in range(first, min(first, system.longest_lag) - 1, -1):
        if math.isfinite(sum((found := read(end)).values())):
            return found, end
    # With none, an early start has the rest of the warm-up to settle in.
    first = min(first, system.longest_lag)
    signals = {key: interpolated(signal) for key, signal in signals.items()}
    return {name: value for name, value in read(first).items() if math.isfinite(value)}, first


def interpolated(signal: Array) -> Array:
    """With a straight line across each gap."""
    rows = np.flatnonzero(~np.isnan(signal))
    return np.interp(np.arange(len(signal)), rows, signal[rows]) if 0 < len(rows) < len(signal) else signal


def independent_prior(system: System, samples: Mapping[str, Array]) -> Prior:
    """From values that each unknown took in training. One that never moved may lie anywhere in its range."""
    mean, spreads = [], []
    for name, values in samples.items():
        allowed = system.graph.free[name]
        ends = np.array([allowed.low, allowed.high])
        values = values[np.isfinite(values)].clip(*ends)
        if allowed.is_log:
            ends, values = np.log(np.abs(ends)), np.log(np.abs(values))
        width = abs(float(ends[1] - ends[0]))
        mean.append(float(values.mean()) if len(values) else float(ends.mean()))
        spread = _LEEWAY * float(values.std()) if len(values) else 0.0
        spreads.append(spread if spread > 1e-9 * min(width, abs(mean[-1])) else min(width, 1e100))
    return Prior(tuple(samples), tuple(mean), tuple(spreads))


def past_prior(system: System, signals: Sequence[Mapping[tuple[int, str | None], Array]], floor: Array) -> Prior | None:
    """From the principal axes of successive outputs in each training run. `floor` is each output's least spread."""
    keys = sorted({(past.output, past.lag, past.baseline or "") for past in system.past.values()})
    depth, blocks = max(lag for _, lag, _ in keys), []
    for own in signals:
        length = len(own[keys[0][0], keys[0][2] or None])
        # A few thousand rows settle a covariance.
        rows = np.arange(depth, length, length * len(signals) // 5000 + 1)
        blocks.append(np.array([own[output, baseline or None][rows - lag] for output, lag, baseline in keys]).T)
    table = np.concatenate(blocks)
    table = table[np.isfinite(table).all(axis=1)]
    if len(keys) > MOST_PAST_OUTPUTS or len(table) < 4 * len(keys):
        return None
    mean, units = table.mean(axis=0), floor[[output for output, *_ in keys]]
    _, sizes, axes = np.linalg.svd((table - mean) / units / len(table) ** 0.5, full_matrices=False)
    names = tuple(past_name(system.graph.output_names[output], lag) for output, lag, _ in keys)
    spreads = _LEEWAY * np.hypot(sizes, 1)
    return Prior(names, tuple(mean.tolist()), tuple(spreads.tolist()), tuple(map(tuple, (axes * units).tolist())))


class Window:
    """A warm-up as a least-squares problem in z, the unknowns whitened by their prior."""

    def __init__(
        self, system: System, experiment: Experiment, warmup: int, values: Mapping[str, float], unknown: list[str]
    ) -> None:
        assert experiment.measured is not None
        self._system, self._values, self._unknown, self._warmup = system, values, unknown, warmup
        simulator, training = system.simulator, system.training
        self._set_prior()
        self._places = [simulator.variables.index(name) for name in unknown]
        self._row = np.array([values.get(name, 0.0) for name in simulator.variables])

        dead = dead_time(system.graph, experiment, values)
        self.first = min(self._first_sample(experiment, dead), len(experiment) - 1)
        # A smooth hold reads eight samples ahead. Inputs, unlike outputs, may be read beyond the warm-up.
        window = experiment if experiment.has_lead_in else experiment[: warmup + 9]
        self._window = replace(window, first=self.first, measured=None)
        self._runner = simulator.runner(self._window, system.setup)

        measured = experiment.measured[:warmup]
        rows, self._outputs = np.nonzero(~np.isnan(measured[self.first :]))
        self._rows = rows + self.first
        targets, owners = measured[self._rows, self._outputs].tolist(), self._outputs.tolist()
        # Past outputs before the first sample of the run are measured directly.
        signals, self._direct = past_signals(system, experiment, measured), []
        for name in dict(zip(self._ties, unknown, strict=True)).values():
            past = system.past.get(name)
            if past and past.lag <= self.first:
                value = signals[past.output, past.baseline][self.first - past.lag]
                if not math.isnan(value):
                    self._direct.append(simulator.variables.index(name))
                    targets.append(value)
                    owners.append(past.output)
        self._targets, self._owners = np.array(targets), np.array(owners, int)

        self._spreads = np.array(training.spreads) if training else _spreads_of(measured)
        floor = (_ROUNDING if system.graph.is_discrete else _STEP_ERROR) * self._spreads
        self._errors = np.maximum(training.errors, floor) if training and training.errors else floor
        self._colour = min(training.autocorrelation_time, warmup) if training else 1.0
        # An unknown input moves an output like a random walk, for as many samples as its effect has yet to be known.
        self._drift = np.zeros(len(targets))
        if dead > self.first and not system.past:
            # Both the measurements' own motion and that which the guessed input gives the run are in doubt.
            run = self._runner(self._rows_for(np.zeros((1, len(self._mean)))))[0, self.first : warmup]
            run = np.nan_to_num(run).clip(-1e100, 1e100)
            changes = (np.diff(own, axis=0, prepend=own[:1]) for own in (measured, run))
            steps = np.hypot(*(_spreads_of(own, about_zero=True) for own in changes))
            self._drift[: len(rows)] = np.maximum(min(dead, warmup) - self._rows, 0) * steps[self._outputs] ** 2
        self._weights = self._weights_for(self._errors)
        self._z = np.zeros(len(self._mean))
        self._gain: tuple[Array, Array] | None = None

    def _set_prior(self) -> None:
        system, graph = self._system, self._system.graph
        prior = system.training.prior if system.training else None
        names = list(dict.fromkeys(system.prior_name(name) for name in self._unknown))
        if not prior or not set(names) <= set(prior.names):
            known = {name: np.array([self._values.get(name, np.nan)]) for name in names}
            prior = independent_prior(system, known)
        chosen = list(range(len(prior.names))) if prior.axes else [prior.names.index(name) for name in names]
        names = [prior.names[place] for place in chosen]
        self._ties = [names.index(system.prior_name(name)) for name in self._unknown]
        self._mean, spreads = np.array(prior.mean)[chosen], np.array(prior.spreads)[chosen]
        self._factor = spreads[:, None] * np.array(prior.axes) if prior.axes else np.diag(spreads)
        # Far enough out that the prior has long ceased to matter.
        self._bounds = np.full((2, len(names)), 1e9) * [[-1], [1]]
        self._signs = np.zeros(len(names))
        if not prior.axes:
            ranges = [graph.free[name] for name in names]
            self._signs = np.array([math.copysign(own.is_log, own.low) for own in ranges])
            ends = self._whitened(np.array([(own.low, own.high) for own in ranges]).T)
            self._bounds = np.sort(ends, axis=0).clip(*self._bounds)

    def _first_sample(self, experiment: Experiment, dead: int) -> int:
        """The run begins once the inputs that reach it are known, if the warm-up leaves enough samples after that."""
        system = self._system
        if experiment.has_lead_in:
            return 0
        if system.past:
            return min(max(dead, *(past.lag for past in system.past.values())), self._warmup)
        if not system.graph.states.keys() <= set(self._unknown) or set(system.graph.delays.values()) & {*self._unknown}:
            # A stated value holds at the first sample, and an unknown delay gives no other.
            return 0
        return max(min(dead, self._warmup - len(self._unknown) - 2), 0)

    def _whitened(self, rows: Array) -> Array:
        """For a prior of independent values."""
        with np.errstate(all="ignore"):
            return (np.where(self._signs, np.log(np.abs(rows)), rows) - self._mean) / np.diag(self._factor)

    def _unknowns(self, z: Array) -> Array:
        rows = self._mean + z @ self._factor
        return np.where(self._signs, self._signs * np.exp(rows.clip(max=700)), rows) if self._signs.any() else rows

    def _weights_for(self, errors: Array) -> Array:
        return 1 / np.sqrt(self._colour * errors[self._owners] ** 2 + self._drift)

    def _rows_for(self, z: Array, row: Array | None = None) -> Array:
        rows = np.repeat((self._row if row is None else row)[None], len(z), axis=0)
        rows[:, self._places] = self._unknowns(z)[:, self._ties]
        return rows

    def _misses(self, z: Array, row: Array | None = None) -> Array:
        """The outputs less the measurements, for each row of z."""
        rows = self._rows_for(z, row)
        outputs = self._runner(rows)[:, self._rows, self._outputs]
        return np.concatenate([outputs, rows[:, self._direct]], axis=1) - self._targets

    def _residuals(self, z: Array) -> Array:
        """Their squares sum to minus twice the log posterior, of which the prior's part is (v + n) log(1 + z'z / v)."""
        ratios = np.einsum("ij,ij->i", z, z)[:, None] / _DEGREES_OF_FREEDOM + 1e-300
        tails = np.sqrt((1 + z.shape[1] / _DEGREES_OF_FREEDOM) * np.log1p(ratios) / ratios)
        return np.concatenate([self._misses(z) * self._weights, z * tails], axis=1)

    def _descend(self, starts: Array) -> float:
        # A gain of this share in a chi-square of about 50 is far below one standard error.
        lower, upper = self._bounds.tolist()
        self._z, cost = _core.least_squares(self._residuals, starts.clip(*self._bounds), (lower, upper), 40, 1e-4)
        return cost

    def _jacobian(self) -> Array:
        steps = np.where(self._z + 1e-6 < self._bounds[1], 1e-6, -1e-6)
        misses = self._misses(np.vstack([self._z, self._z + np.diag(steps)])) * self._weights
        return np.nan_to_num((misses[1:] - misses[0]).T / steps, posinf=0, neginf=0).clip(-1e100, 1e100)

    def most_probable(self) -> Mapping[str, float]:
        with np.errstate(all="ignore"):
            if self._direct and not len(self._rows) and self._is_usual_as_measured():
                return self._named(self._z, self._values)
            trained = self._training_starts()
            cost = self._descend(np.vstack([self._z, *trained[:1]]))
            if self._refine_step():
                cost = self._descend(np.vstack([self._z, *trained[:1]]))
            misses = self._misses(self._z[None])[0]
            if not np.sum((misses / self._errors[self._owners]) ** 2) <= len(misses) * _POOR**2:
                cost = self._fit_robustly(cost)
            if len(trained) and cost < math.inf:
                # Laplace's approximation to each part's evidence: the wide part pays for the volume that it wastes.
                jacobian = self._jacobian()
                volume = np.log1p(np.linalg.svd(jacobian, compute_uv=False) ** 2).sum()
                costs = np.nan_to_num(((self._misses(trained) * self._weights) ** 2).sum(axis=1), nan=np.inf)
                if costs.min() + 2 * math.log(len(trained)) <= cost + volume:
                    self._z = trained[np.argmin(costs)]
            return self._named(self._z, self._values)

    def _is_usual_as_measured(self) -> bool:
        """Whether the measured past could be a true one. Noise that matters takes it far off the prior's thin axes."""
        self._z = np.linalg.lstsq(self._jacobian(), -self._misses(self._z[None])[0] * self._weights)[0]
        return bool(self._z @ self._z < len(self._z))

    def _training_starts(self) -> Array:
        training = self._system.training
        starts = [start.values for start in training.starts if start.first == self.first] if training else []
        if not starts and self._system.first == self.first:
            starts = [dict(self._values)]
        starts = [own for own in starts[:_MOST_TRAINING_STARTS] if own.keys() >= set(self._unknown)]
        if self._system.past or not starts:
            return np.zeros((0, len(self._z)))
        return self._whitened(np.array([[own[name] for name in self._unknown] for own in starts]))

    def _refine_step(self) -> bool:
        """Whether the window needs a finer step or a longer lead-in than the fit did."""
        system, simulator = self._system, self._system.simulator
        if system.graph.substeps and not self._window.has_lead_in:
            return False
        values = self._named(self._z, self._values)
        found = checked_to_simulate(simulator, [self._window], system.setup, values, 0.02 * self._errors)
        if found.setup == system.setup or found.diverged_at is not None:
            return False
        self._runner = simulator.runner(self._window, found.setup)
        return True

    def _fit_robustly(self, cost: float) -> float:
        """From more starts, and then with the noise as large as it is here, and without any outlier."""
        if not self._system.simulator.is_affine:
            draws = np.random.default_rng(0).uniform(-1.5, 1.5, (_RANDOM_STARTS, len(self._z)))
            cost = self._descend(np.vstack([self._z, draws]))
        is_on_bound = (self._z <= self._bounds[0]) | (self._z >= self._bounds[1])
        for _ in range(3):
            misses = np.abs(self._misses(self._z[None])[0])
            if not np.isfinite(misses).all():
                return cost
            errors = self._errors.copy()
            for output in np.unique(self._owners):
                # The median size of a standard normal draw is 1 / 1.4826.
                errors[output] = max(errors[output], 1.4826 * np.median(misses[self._owners == output]))
            weights = self._weights_for(errors)
            self._weights = np.where(misses * weights * self._colour**0.5 < _OUTLIER, weights, 0.0)
            cost = self._descend(np.vstack([self._z, 0 * self._z]))
        nmse = 100 * np.mean((errors / self._spreads) ** 2)
        if (
            self._system.is_physical
            and self._system.training
            and is_on_bound.any()
            and nmse > 25 + 1000 * np.max(self._errors / self._spreads) ** 2
        ):
            warn(
                f"No values of {self._unknown} within their ranges fit the first {self._warmup} outputs (NMSE "
                f"{nmse:.3g} %). Widen those ranges, or check the outputs' units."
            )
        return cost

    def _named(self, z: Array, values: Mapping[str, float]) -> Mapping[str, float]:
        found = self._unknowns(z.clip(*self._bounds)[None])[0, self._ties].tolist()
        return {**values, **dict(zip(self._unknown, found, strict=True))}

    def sensitivity(self, values: Mapping[str, float], draws: Array) -> Mapping[str, float]:
        """The start under slightly other parameters, by one Gauss-Newton step, plus `draws` of its own error."""
        with np.errstate(all="ignore"):
            if self._gain is None:
                left, sizes, axes = np.linalg.svd(np.vstack([self._jacobian(), np.eye(len(self._z))]), False)
                self._gain = (axes.T / sizes) @ left[: len(self._targets)].T, axes.T / sizes
            row = np.array([values[name] for name in self._system.simulator.variables])
            change = (self._misses(self._z[None], row) - self._misses(self._z[None]))[0] * self._weights
            return self._named(self._z - self._gain[0] @ change + self._gain[1] @ draws[: len(self._z)], values)


def _spreads_of(columns: Array, about_zero: bool = False) -> Array:
    """Each column's standard deviation, or its root mean square. One where that is zero or unknown."""
    seen = [column[~np.isnan(column)] for column in columns.T]
    spreads = [np.sqrt(np.mean((own - (0 if about_zero else own.mean())) ** 2)) if len(own) else 0 for own in seen]
    return np.where(np.array(spreads) > 0, spreads, 0.0 if about_zero else 1.0)
