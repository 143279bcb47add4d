"""The black part of a grey box: fitted to the white box's errors, and trusted only near its training data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from ..._base.arrays import Array
from ..._data.experiment import Experiment
from ..._engine.builder import Builder
from ..._io.model_file import restored
from ..blackbox import Lagged, averaged_output
from ..lags import Lag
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
