"""The black part of a grey box: fitted to the white box's errors, and trusted only near its training data."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from ..._base.arrays import Array
from ..._data import Data
from ..._estimation.holdout import held_out_blocks
from ..._io.json import restored
from ..._search import Control
from ..base import restored_model
from ..gp import GPNARX
from ..lagged import Lagged, Lags, Training
from ..narx import Linear
from .physics import Physics

EXACT = 1e-7
"""An error below this share of an output's standard deviation is rounding."""
_FOLDS = 4
_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
# As a share of a signal's training range: how far outside it the correction holds, and how much further it fades over.
_FREE, _FADE = 0.15, 0.25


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
    black: Lagged
    trust: Trust
    mode: str
    """With "residual" the black box gives the white box's error, and with "feature" the output itself."""

    def record(self, physics: Physics, is_periodic: bool) -> tuple[Data, Array]:
        """What the black box is run on, held near its training range, and its correction's weight at each sample."""
        count, known = len(self.black.outputs), physics.inputs | physics.features
        lows, highs = np.array(self.trust.lows[count:]), np.array(self.trust.highs[count:])
        inputs = np.nan_to_num(np.array([known[name] for name in self.black.inputs]).T)
        held, weights = _faded(inputs, lows, highs)
        outputs = None if physics.residuals is None else _named(self.black.outputs, targets(physics, self.mode))
        return Data(_named(self.black.inputs, held), outputs, periodic=is_periodic), weights

    def initial(self, physics: Physics, warmup: int) -> dict[str, float] | None:
        """The black box's past, where nothing measured gives it. Left to settle, it would move the initial state."""
        is_measured = physics.residuals is not None and np.isfinite(physics.residuals[:warmup]).any()
        if is_measured or physics.is_at_rest:
            return None
        first = np.array(self.trust.start or 0.0) + np.nan_to_num(physics.run.outputs[0]) * (self.mode == "feature")
        return dict(zip(self.black.outputs, first.tolist(), strict=True))

    def familiarity(self, physics: Physics, horizon: int) -> Array:
        """A weight that fades as the white box's latest known error leaves the range of those in training."""
        assert physics.residuals is not None
        lows, highs = (np.array(ends[: len(self.black.outputs)]) for ends in (self.trust.lows, self.trust.highs))
        rows = np.arange(len(physics.residuals))[:, None]
        latest = np.maximum.accumulate(np.where(np.isnan(physics.residuals), 0, rows))
        errors = np.take_along_axis(physics.residuals, latest, axis=0)
        weights = _faded(np.where(np.isnan(errors), lows, errors), lows, highs)[1]
        return np.concatenate([np.ones((min(horizon, len(rows)), 1)), weights])[: len(rows)]

    def change(self, physics: Physics, run: Array) -> Array:
        """What a run of the black box adds to the white's: within twice the errors seen, and zero once it diverges."""
        run = run - physics.run.outputs if self.mode == "feature" else run
        lows, highs = (np.array(ends[: run.shape[1]]) for ends in (self.trust.lows, self.trust.highs))
        return np.nan_to_num(np.clip(run, lows - (highs - lows) / 2, highs + (highs - lows) / 2))

    def describe(self) -> dict[str, Any]:
        return {"black": self.black._described(), "trust": asdict(self.trust), "mode": self.mode}

    @classmethod
    def restore(cls, saved: Mapping[str, Any]) -> Self:
        black, trust = restored_model(saved["black"]), restored(Trust, saved["trust"])
        if not isinstance(black, Lagged) or {len(trust.lows), len(trust.highs)} != {len(black.inputs + black.outputs)}:
            raise ValueError("the correction does not match its black box")
        if len(trust.start) not in (0, len(black.outputs)):
            raise ValueError("the correction's start does not match its outputs")
        return cls(black, trust, restored(str, saved["mode"]))


class Trial(NamedTuple):
    correction: Correction
    residuals: Array
    """The white box's errors."""
    held_out: Array
    """The correction through each block, by a fit to the others."""


def _named(names: Sequence[str], columns: Array) -> dict[str, Array]:
    return dict(zip(names, columns.T, strict=True))


def _faded(signals: Array, lows: Array, highs: Array) -> tuple[Array, Array]:
    """The signals held near their training range, and a weight that falls as any of them leaves it."""
    held = np.clip(signals, lows - _FREE * (highs - lows), highs + _FREE * (highs - lows))
    with np.errstate(over="ignore"):
        excess = (np.abs(signals - held) / np.where(highs > lows, highs - lows, np.inf)).max(axis=1, initial=0)
        return held, np.exp(-(np.minimum(excess / _FADE, 30) ** 2))[:, None]


def _with_features(black: Any, physics: Physics, renamed: Mapping[str, str]) -> Any:
    """With what was stated for each of the user's own channels carried over. A feature left unsaid has lag 0."""
    black, form = copy.copy(black), black._form
    if isinstance(black, Linear):
        if isinstance(form.delay, list) and len(form.delay) == len(physics.inputs):
            black._form = replace(form, delay=form.delay + [0] * len(physics.features))
        return black
    y_lags, u_lags = form.y_lags.stated, form.u_lags.stated
    if isinstance(y_lags, dict):
        y_lags = {renamed.get(name, name): lags for name, lags in y_lags.items()}
    is_for_each = isinstance(u_lags, list) and any(isinstance(each, list) for each in u_lags)
    if is_for_each and len(u_lags) != len(physics.inputs | physics.features):
        u_lags = dict(zip(physics.inputs, form.u_lags.each(list(physics.inputs)), strict=True))
    if isinstance(u_lags, dict):
        u_lags = {name: [0] for name in physics.features} | u_lags
    black._form = replace(form, y_lags=Lags("y_lags", y_lags), u_lags=Lags("u_lags", u_lags))
    return black


def targets(physics: Physics, mode: str) -> Array:
    assert physics.residuals is not None
    found = physics.residuals + physics.run.outputs if mode == "feature" else physics.residuals
    return np.where(np.isfinite(found), found, np.nan)


def corrected(
    black: Any, runs: Sequence[Physics], outputs: Sequence[str], mode: str, options: dict[str, Any], control: Control
) -> Trial | None:
    """Fits the black box beside the white box's runs. None if it was interrupted before it had anything.

    The mode "plain" is the feature form with the features unread, for where they mislead.
    """
    is_plain, mode = mode == "plain", mode.replace("plain", "feature")
    names = [name if mode == "feature" else f"error in {name}" for name in outputs]
    records = [Data(run.inputs | run.features, _named(names, targets(run, mode))) for run in runs]
    black = _with_features(black, runs[0], dict(zip(outputs, names, strict=True)))
    training = Training.of(records)
    if isinstance(black, GPNARX):
        # A state sums up the past already. So does the white box's output, beside the measured one's own lags.
        kinds = ("state", "white") if mode == "feature" and black._form.u_lags.stated is None else ("state",)
        fixed = {name: [] if is_plain else [0] for name in runs[0].features if is_plain or name.startswith(kinds)}
        fitted = black._fit(training, fixed, options["polish"], "squares", options["threads"], control)
        if fitted is None or fitted._held_out is None:
            return None
        training, held_out = fitted._held_out
    else:
        fitted, held_out = black.fit(records, **options), _held_out(black, records, training, options)
    first = len(outputs) + len(runs[0].inputs)
    whites = training.signals[:, first : first + len(outputs)] * (mode == "feature")
    residuals, held_out = training.measured - whites, held_out - whites
    lows, highs = (
        tuple(pick(np.c_[residuals, training.signals[:, len(outputs) :]], axis=0).tolist())
        for pick in (np.nanmin, np.nanmax)
    )
    start = () if runs[0].is_at_rest else tuple(np.nan_to_num(targets(runs[0], "residual")[0]).tolist())
    # The run keeps the correction within the errors seen, so it adds nothing to an output that is right already.
    is_flat = np.nanmax(residuals, axis=0) - np.nanmin(residuals, axis=0) <= EXACT * np.sqrt(training.variances)
    held_out = np.where(is_flat & np.isfinite(held_out), np.nanmean(residuals, axis=0), held_out)
    return Trial(Correction(fitted, Trust(lows, highs, start=start), mode), residuals, held_out)


def blended(trials: Sequence[Trial], spreads: Array) -> tuple[list[Correction], float, Array]:
    """The shares of the corrections that do best on the held-out blocks, the largest first.

    Also gives the share of the squared error that they save there, and the size that 95 % of what is left stays within.
    """
    # Their lags may differ so much that they did not use the same records.
    trials = [trial for trial in trials if trial.residuals.shape == trials[-1].residuals.shape]
    errors, runs = trials[0].residuals, np.array([trial.held_out for trial in trials])
    counts = np.isfinite(errors + runs.sum(axis=0))
    scales = np.maximum(np.sqrt(np.nanmean(errors**2, axis=0)), EXACT * spreads)

    def left(shares: Sequence[float]) -> Array:
        return np.where(counts, errors - np.tensordot(shares, runs, 1), np.nan)

    def cost(shares: Sequence[float]) -> float:
        return float(np.nansum((left(shares) / scales) ** 2))

    def sizes(shares: Sequence[float]) -> Array:
        each = zip(left(shares).T, counts.T, strict=True)
        return np.array([np.quantile(np.abs(own[seen]), 0.95) if seen.any() else 0.0 for own, seen in each])

    best = min((shares for shares in product(_SHARES, repeat=len(trials)) if sum(shares) <= 1), key=cost)
    kept, is_inexact = [], sizes([0.0] * len(trials)) > EXACT * spreads
    for share, trial, alone in zip(best, trials, np.eye(len(trials)).tolist(), strict=True):
        narrowing = float(np.max(((sizes(best) + 1e-300) / (sizes(alone) + 1e-300))[is_inexact], initial=0)) or 1.0
        trust = replace(trial.correction.trust, share=share, narrowing=narrowing)
        kept += [replace(trial.correction, trust=trust)] * (share > 0)
    gain = 1 - cost(best) / max(cost([0.0] * len(trials)), 1e-300)
    return sorted(kept, key=lambda each: -each.trust.share), gain, sizes(best)


def _held_out(black: Any, records: Sequence[Data], training: Training, options: dict[str, Any]) -> Array:
    """The free run through each block, by a whole fit to the others."""
    folds = held_out_blocks(training.shares.max(axis=1) > 0, _FOLDS)
    found = np.full(training.measured.shape, np.nan)
    for fold in range(_FOLDS):
        fitted = black.fit(records, weights=training.split((folds != fold).astype(float)), **options)
        for record, own, run in zip(records, training.split(folds.astype(float)), training.split(found), strict=True):
            if len(rows := np.flatnonzero(own == fold)):
                first = max(rows[0] - fitted.longest_lag, 0)
                outputs, _, warmup = fitted._free_run(record[first : rows[-1] + 1], None, None)
                run[first + warmup : rows[-1] + 1] = np.nan_to_num(outputs[warmup:], nan=1e100).clip(-1e100, 1e100)
    return found
