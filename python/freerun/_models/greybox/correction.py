"""The black part of a grey box: fitted in each form, blended on held-out blocks, and trusted near its data."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, muted
from ..._data.experiment import Experiment
from ..._engine.builder import Builder
from ..._engine.run import free_run
from ..._engine.start import DEFAULT_WARMUP
from ..._estimation.estimate import Context
from ..._estimation.holdout import held_out_blocks
from ..._estimation.training import Training
from ..._io.model_file import restored
from ..base import fit_to, system_of
from ..blackbox import Lag, Lagged, Lags, averaged_output
from ..gp import GPNARX
from ..narx import Linear
from ..registry import described, restored_model

# As shares of a signal's training range: a new record passes it by about the first, and the correction then fades as
# exp(-(excess / the second)^2).
_FREE, _FADE = 0.15, 0.25
# What a black part's past is set to once it has diverged, so that it stays diverged and the rest can go on.
_DIVERGED = 1e100


@dataclass(frozen=True)
class Trust:
    lows: tuple[float, ...]
    highs: tuple[float, ...]
    """The training range of the white box's error in each output, and then of the black box's inputs."""
    share: float = 1.0
    """How much of the correction the held-out blocks bore out."""
    narrowing: float = 1.0
    """The blend's held-out errors, over those of this correction alone."""
    start: tuple[float, ...] = ()
    """The white box's errors as the first training record began, where it began from initial states."""


@dataclass(frozen=True, eq=False)
class Correction:
    """Its methods take arrays and traced values alike."""

    black: Lagged
    trust: Trust
    mode: str
    """With "residual" the black box gives the white box's error, and with "feature" the output itself."""

    def _held(self, place: int, signal: Any) -> Any:
        low, high = self.trust.lows[place], self.trust.highs[place]
        return np.clip(signal, low - _FREE * (high - low), high + _FREE * (high - low))

    def _weight(self, signals: Mapping[int, Any]) -> Any:
        """It falls from one as any of the signals, by place in `trust`, leaves its training range."""
        excess: Any = 0.0
        for place, signal in signals.items():
            if width := self.trust.highs[place] - self.trust.lows[place]:
                excess = np.maximum(excess, abs(signal - self._held(place, signal)) / width)
        return np.exp(-np.square(np.minimum(excess / _FADE, 30)))

    def weight(self, known: Callable[[str], Any]) -> Any:
        """`known` gives each of the black box's inputs by name."""
        names = enumerate(self.black.inputs, len(self.black.outputs))
        return self._weight({place: known(name) for place, name in names})

    def bounded(self, output: int, change: Any) -> Any:
        """Within twice the range of the errors that training saw."""
        low, high = self.trust.lows[output], self.trust.highs[output]
        return np.clip(change, low - (high - low) / 2, high + (high - low) / 2)

    def lowered(self, build: Builder, label: str, whites: Sequence[str]) -> list[Any]:
        """What it adds to each output. `whites` are the inputs that carry the white box's outputs.

        In either mode its states are past errors of the white box, so that a warm-up shows them directly.
        """
        black, count = self.black, len(whites)

        def read(run: int, lagged: Lag) -> Any:
            signal, lag = lagged
            if signal >= count:
                return self._held(signal, build.input(black.inputs[signal - count], lag))
            error = build.past(f"{label}.{run} {signal}", lag)
            return error + build.input(whites[signal], lag) if self.mode == "feature" else error

        recursions = black._recursions(build, read, lambda _, value: value)
        is_sound: Any = True
        for run, (_, values) in enumerate(recursions):
            for output, white in enumerate(whites):
                if self.mode == "feature":
                    values[output] = values[output] - build.input(white)
                is_sound = is_sound & (abs(values[output]) < _DIVERGED)
                if build.has_past(register := f"{label}.{run} {output}"):
                    is_sound = is_sound & (build.past(register, 1) < _DIVERGED)
        build.hidden(label, np.logical_not(is_sound))

        changes, weight = [], self.trust.share * self.weight(build.input)
        for output, white in enumerate(whites):
            average = averaged_output(recursions, output)
            build.hidden(f"{label} {output}", average)
            for run, (_, values) in enumerate(recursions):
                kept = np.where(is_sound, values[output], _DIVERGED)
                first = self.trust.start[output] if self.trust.start else 0.0
                build.feed_back(f"{label}.{run} {output}", kept, output, first, f"{label} {output}", white)
            changes.append(weight * np.where(is_sound, self.bounded(output, average), 0.0))
        return changes

    def experiment(self, whole: Experiment, known: Mapping[str, Array], whites: Array) -> Experiment:
        """What the black box itself is run on. `known` has the signals that it may read."""
        names = enumerate(self.black.inputs, len(self.black.outputs))
        inputs = tuple(self._held(place, np.nan_to_num(known[name])) for place, name in names)
        measured = whole.measured if whole.measured is None or self.mode == "feature" else whole.measured - whites
        return replace(Experiment.of_inputs(*inputs, measured=measured), periodic=whole.periodic)

    def familiarity(self, residuals: Array, horizon: int) -> Array:
        """A weight that fades as the white box's latest known error leaves the range of those in training."""
        rows = np.arange(len(residuals))[:, None]
        latest = np.take_along_axis(residuals, np.maximum.accumulate(np.where(np.isnan(residuals), 0, rows)), axis=0)
        errors = np.where(np.isnan(latest), self.trust.lows[: latest.shape[1]], latest)
        weights = np.broadcast_to(self._weight(dict(enumerate(errors.T))), len(rows))
        return np.concatenate([np.ones(min(horizon, len(rows))), weights])[: len(rows)]

    def describe(self) -> dict[str, Any]:
        return {"black": described(self.black), "trust": asdict(self.trust), "mode": self.mode}

    @classmethod
    def restore(cls, saved: Mapping[str, Any]) -> Self:
        black, trust = restored_model(saved["black"]), restored(Trust, saved["trust"])
        if not isinstance(black, Lagged) or {len(trust.lows), len(trust.highs)} != {len(black.inputs + black.outputs)}:
            raise ValueError("the correction does not match its black box")
        if len(trust.start) not in (0, len(black.outputs)):
            raise ValueError("the correction's start does not match its outputs")
        return cls(black, trust, restored(str, saved["mode"]))


# As a share of an output's standard deviation: an error below this is rounding.
_EXACT = 1e-7
# Each block costs a whole fit of a polynomial black part.
_FOLDS = 4
# Finer shares than these would be fitted to the noise of the held-out blocks.
_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
# The share of the held-out squared error that a black part must save. Picked from many, it saves some by luck.
_LEAST_GAIN = 0.15


class Trial(NamedTuple):
    correction: Correction
    residuals: Array
    """The white box's errors."""
    held_out: Array
    """The correction through each block, by a fit to the others."""
    weights: Array


class Blend(NamedTuple):
    corrections: list[Correction]
    """With the largest share first."""
    errors: Array
    """The size that 95 % of the white box's errors stay within."""
    left: Array
    """The same for the held-out errors with the black part."""
    message: str
    notes: list[str]


def blend_of(black: Any, mode: str, training: Training, inputs: int, has_start: bool, context: Context) -> Blend:
    """`training` has that many inputs of the user's, then the white box's outputs, and then any states."""
    count, spreads = len(training.outputs), np.sqrt(training.variances)
    residuals = training.measured - np.array(training.input_signals[inputs : inputs + count]).T
    errors = np.nanquantile(np.abs(residuals), 0.95, axis=0)
    trials, failures = list[Trial](), dict[str, FreerunError]()
    # What an unfinished form has so far is no grey box. The forms before it make one.
    with context.control.stoppable():
        for form in _forms(black, mode, inputs, residuals / spreads):
            context.control.check()
            try:
                trials.append(_trial(black, form, training, inputs, has_start, context))
            except FreerunError as error:
                failures[form] = error
    if failures and not trials and not context.control.status:
        raise FreerunError(f"The black part cannot be fitted. {next(iter(failures.values()))}")

    kept, gain, left = _blended(trials, spreads) if trials else ([], 0.0, errors)
    notes = [f"The {form} form could not be fitted. {error}" for form, error in failures.items()]
    if mode != "auto" and not (kept and context.polish):
        kept = [trial.correction for trial in trials]
    elif mode == "auto" and gain <= _LEAST_GAIN:
        kept = []
    if not kept and context.control.status and not trials:
        notes.append("The fit stopped before it had a black part.")
    elif not kept:
        notes.append("The black part did not help enough on held-out blocks, and was left out.")
    message = f"the black part saved {100 * gain:.0f} % of the squared error on held-out blocks"
    return Blend(kept, errors, left, message, notes)


def _forms(black: Any, mode: str, inputs: int, residuals: Array) -> list[str]:
    """Those worth fitting. "plain" is the feature form with the features unread, for where they mislead."""
    if np.nanmax(np.abs(residuals)) <= _EXACT:
        return []
    forms = ["residual", "feature"] if mode == "auto" else [mode]
    if mode == "auto" and inputs and isinstance(black, GPNARX) and black._form.u_lags.stated is None:
        forms.append("plain")
    # No black box can be fitted to an error that never changes, but the output itself does change.
    return forms if (np.nanstd(residuals, axis=0) > _EXACT).all() else forms[1:] or ["feature"]


def _trial(black: Any, form: str, whole: Training, inputs: int, has_start: bool, context: Context) -> Trial:
    count, mode = len(whole.outputs), "residual" if form == "residual" else "feature"
    names = tuple(name if mode == "feature" else f"error in {name}" for name in whole.outputs)
    experiments = []
    for own in whole.experiments:
        assert own.measured is not None
        taken_off = np.array(own.inputs[inputs : inputs + count]).T if mode == "residual" else 0.0
        errors = Experiment.of_inputs(*own.inputs, measured=own.measured - taken_off)
        experiments.append(replace(errors, weights=own.weights))
    training, features = Training(whole.inputs, names, experiments, None), whole.inputs[inputs:]
    black = _with_features(black, whole.inputs[:inputs], features, dict(zip(whole.outputs, names, strict=True)))
    if isinstance(black, GPNARX):
        # A state sums up the past already. So does the white box's output, beside the measured one's own lags.
        is_summary = mode == "feature" and black._form.u_lags.stated is None
        black._fixed_lags = {name: [] if form == "plain" else [0] for name in features[0 if is_summary else count :]}
        fitted = fit_to(black, training, context)
        training, held_out = fitted._held_out
    else:
        fitted = fit_to(black, training, context)
        held_out = _held_out(black, training, context)

    whites = np.array(training.input_signals[inputs : inputs + count]).T if mode == "feature" else 0.0
    residuals, held_out = training.measured - whites, held_out - whites
    signals = np.c_[residuals, training.signals[:, count:]]
    lows, highs = tuple(np.nanmin(signals, axis=0).tolist()), tuple(np.nanmax(signals, axis=0).tolist())
    start = tuple(np.nan_to_num(residuals[0]).tolist()) if has_start else ()
    # The run keeps the correction within the errors seen, so it adds nothing to an output that is right already.
    is_flat = np.subtract(highs, lows)[:count] <= _EXACT * np.sqrt(training.variances)
    held_out = np.where(is_flat & np.isfinite(held_out), np.nanmean(residuals, axis=0), held_out)
    return Trial(Correction(fitted, Trust(lows, highs, start=start), mode), residuals, held_out, training.shares)


def _with_features(black: Any, inputs: Sequence[str], features: Sequence[str], renamed: Mapping[str, str]) -> Any:
    """With what was stated for each of the user's own channels carried over. A feature left unsaid has lag 0."""
    black, form = copy.copy(black), black._form
    if isinstance(black, Linear):
        if isinstance(form.delay, list) and len(form.delay) == len(inputs):
            black._form = replace(form, delay=form.delay + [0] * len(features))
        return black
    y_lags, u_lags = form.y_lags.stated, form.u_lags.stated
    if isinstance(y_lags, dict):
        y_lags = {renamed.get(name, name): lags for name, lags in y_lags.items()}
    is_for_each = isinstance(u_lags, list) and any(isinstance(each, list) for each in u_lags)
    if is_for_each and len(u_lags) != len(inputs) + len(features):
        u_lags = dict(zip(inputs, form.u_lags.each(inputs), strict=True))
    if isinstance(u_lags, dict):
        u_lags = {name: [0] for name in features} | u_lags
    black._form = replace(form, y_lags=Lags("y_lags", y_lags), u_lags=Lags("u_lags", u_lags))
    return black


def _held_out(black: Any, training: Training, context: Context) -> Array:
    """The free run through each block, by a whole fit to the others."""
    folds = held_out_blocks(training.shares.max(axis=1) > 0, _FOLDS)
    found = np.full(training.measured.shape, np.nan)
    for fold in range(_FOLDS):
        context.control.check()
        system = system_of(fit_to(black, training.reweighted((folds != fold).astype(float)[:, None]), context))
        parts = zip(training.experiments, training.split(folds.astype(float)), training.split(found), strict=True)
        for experiment, own, run in parts:
            if len(rows := np.flatnonzero(own == fold)):
                # With as long a warm-up as a user's run has, where the record allows.
                first = max(rows[0] - max(DEFAULT_WARMUP, system.longest_lag), 0)
                warmup = min(max(rows[0] - first, system.longest_lag), rows[-1] + 1 - first)
                with muted():
                    outputs = free_run(system, experiment[first : rows[-1] + 1], int(warmup)).outputs
                run[first + warmup : rows[-1] + 1] = np.nan_to_num(outputs[warmup:], nan=1e100).clip(-1e100, 1e100)
    return found


def _blended(trials: Sequence[Trial], spreads: Array) -> tuple[list[Correction], float, Array]:
    """The corrections with the shares that do best on the held-out blocks.

    Also gives the share of the squared error that they save there, and the size that 95 % of what is left stays within.
    """
    # Their lags may differ so much that they did not use the same records.
    trials = [trial for trial in trials if trial.residuals.shape == trials[-1].residuals.shape]
    errors, runs = trials[0].residuals, np.array([trial.held_out for trial in trials])
    counts = np.isfinite(errors + runs.sum(axis=0))
    scales = np.maximum(np.sqrt(np.nanmean(errors**2, axis=0)), _EXACT * spreads)

    def left(shares: Sequence[float]) -> Array:
        return np.where(counts, errors - np.tensordot(shares, runs, 1), np.nan)

    def cost(shares: Sequence[float]) -> float:
        return float(np.nansum(trials[0].weights * (left(shares) / scales) ** 2))

    def sizes(shares: Sequence[float]) -> Array:
        each = zip(left(shares).T, counts.T, strict=True)
        return np.array([np.quantile(np.abs(own[seen]), 0.95) if seen.any() else 0.0 for own, seen in each])

    best = min((shares for shares in product(_SHARES, repeat=len(trials)) if sum(shares) <= 1), key=cost)
    kept, is_inexact = [], sizes([0.0] * len(trials)) > _EXACT * spreads
    for share, trial, alone in zip(best, trials, np.eye(len(trials)).tolist(), strict=True):
        if share:
            narrowing = float(np.max(((sizes(best) + 1e-300) / (sizes(alone) + 1e-300))[is_inexact], initial=0)) or 1.0
            trust = replace(trial.correction.trust, share=share, narrowing=narrowing)
            kept.append(replace(trial.correction, trust=trust))
    gain = 1 - cost(best) / max(cost([0.0] * len(trials)), 1e-300)
    return sorted(kept, key=lambda each: -each.trust.share), gain, sizes(best)
