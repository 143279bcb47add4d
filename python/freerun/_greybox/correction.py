"""The black part of a grey box: fitted to the white box's errors, and trusted only near its training data."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from .._arrays import Array
from .._data import Data
from .._gp import GPNARX
from .._json import restored
from .._lagged import Lagged, Training
from .._model import restored_model
from .._search import Control
from .physics import Physics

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
        held = np.clip(inputs, lows - _FREE * (highs - lows), highs + _FREE * (highs - lows))
        excess = (np.abs(inputs - held) / np.where(highs > lows, highs - lows, np.inf)).max(axis=1, initial=0)
        outputs = None if physics.residuals is None else targets(physics, self.mode)
        data = Data(held, outputs, periodic=is_periodic)
        return data, np.exp(-(np.minimum(excess / _FADE, 30) ** 2))[:, None]

    def change(self, physics: Physics, run: Array) -> Array:
        """What a run of the black box adds to the white's: within twice the errors seen, and zero once it diverges."""
        run = run - physics.run.outputs if self.mode == "feature" else run
        lows, highs = (np.array(ends[: run.shape[1]]) for ends in (self.trust.lows, self.trust.highs))
        return np.clip(np.nan_to_num(run), lows - (highs - lows) / 2, highs + (highs - lows) / 2)

    def describe(self) -> dict[str, Any]:
        return {"black": self.black._described(), "trust": asdict(self.trust), "mode": self.mode}

    @classmethod
    def restore(cls, saved: Mapping[str, Any]) -> Self:
        black, trust = restored_model(saved["black"]), restored(Trust, saved["trust"])
        if not isinstance(black, Lagged) or {len(trust.lows), len(trust.highs)} != {len(black.inputs + black.outputs)}:
            raise ValueError("the correction does not match its black box")
        return cls(black, trust, restored(str, saved["mode"]))


class Trial(NamedTuple):
    correction: Correction
    residuals: Array
    """The white box's errors."""
    held_out: Array
    """The correction through each block, by a fit to the others."""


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
    records = [Data(run.inputs | run.features, dict(zip(names, targets(run, mode).T, strict=True))) for run in runs]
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
    return Trial(Correction(fitted, Trust(lows, highs), mode), residuals, held_out)


def blended(trials: Sequence[Trial]) -> tuple[list[Correction], float, Array]:
    """The shares of the corrections that do best on the held-out blocks, the largest first.

    Also gives the share of the squared error that they save there, and the size that 95 % of what is left stays within.
    """
    # Their lags may differ so much that they did not use the same records.
    trials = [trial for trial in trials if trial.residuals.shape == trials[-1].residuals.shape]
    errors, runs = trials[0].residuals, np.array([trial.held_out for trial in trials])
    counts, scales = np.isfinite(errors + runs.sum(axis=0)), np.sqrt(np.nanmean(errors**2, axis=0))

    def left(shares: Sequence[float]) -> Array:
        return np.where(counts, errors - np.tensordot(shares, runs, 1), np.nan)

    def cost(shares: Sequence[float]) -> float:
        return float(np.nansum((left(shares) / scales) ** 2))

    def sizes(shares: Sequence[float]) -> Array:
        each = zip(left(shares).T, counts.T, strict=True)
        return np.array([np.quantile(np.abs(own[seen]), 0.95) if seen.any() else 0.0 for own, seen in each])

    best = min((shares for shares in product(_SHARES, repeat=len(trials)) if sum(shares) <= 1), key=cost)
    kept = []
    for share, trial, alone in zip(best, trials, np.eye(len(trials)).tolist(), strict=True):
        narrowing = float(np.max((sizes(best) + 1e-300) / (sizes(alone) + 1e-300)))
        trust = replace(trial.correction.trust, share=share, narrowing=narrowing)
        kept += [replace(trial.correction, trust=trust)] * (share > 0)
    gain = 1 - cost(best) / max(cost([0.0] * len(trials)), 1e-300)
    return sorted(kept, key=lambda each: -each.trust.share), gain, sizes(best)


def _held_out(black: Any, records: Sequence[Data], training: Training, options: dict[str, Any]) -> Array:
    """The free run through each block, by a whole fit to the others."""
    folds, found = np.arange(len(training)) * _FOLDS // len(training), np.full(training.measured.shape, np.nan)
    for fold in range(_FOLDS):
        fitted = black.fit(records, weights=training.split((folds != fold).astype(float)), **options)
        for record, own, run in zip(records, training.split(folds), training.split(found), strict=True):
            if len(rows := np.flatnonzero(own == fold)):
                first = max(rows[0] - fitted.longest_lag, 0)
                outputs, _, warmup = fitted._free_run(record[first : rows[-1] + 1], None, None)
                run[first + warmup : rows[-1] + 1] = np.nan_to_num(outputs[warmup:], nan=1e100).clip(-1e100, 1e100)
    return found
