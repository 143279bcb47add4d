"""The calls that every lagged model answers in the same way."""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np

from ..._base.arrays import Array, Mask
from ..._base.errors import whole_number
from ..._data import Data
from ..base import FreeRun
from . import start
from .frame import Framed
from .training import filled


class Lagged(Framed):
    """A model whose state is its own past outputs."""

    @property
    @abstractmethod
    def longest_lag(self) -> int:
        """How many samples back the model reads, which is also its default warm-up."""

    @abstractmethod
    def _run(self, outputs: Array, inputs: Array, is_fed: Mask) -> Array:
        """The outputs after the first `longest_lag` rows, which are history. `is_fed` marks the ones to feed back."""

    @abstractmethod
    def _run_ahead(self, outputs: Array, inputs: Array, is_fed: Mask, horizon: int) -> Array:
        """The same, with each row running free from `horizon` rows before it."""

    def _run_free(self, history: Array, inputs: Array) -> Array:
        """`inputs` begins with the rows of `history`."""
        outputs = np.zeros((len(inputs), history.shape[1]))
        outputs[: len(history)] = history
        return self._run(outputs, inputs, np.zeros(outputs.shape, bool))

    def _free_run(self, record: Data, warmup: int | None, initial: Mapping[str, float] | None) -> FreeRun:
        lead = self.longest_lag
        if warmup is None:
            warmup = 0 if initial is not None or record.y is None else min(lead, len(record))
        warmup = whole_number(warmup, "warmup", 0, len(record))
        inputs, measured = self._signals(record, warmup > 0 and initial is None)
        before = np.arange(-lead, 0) % len(inputs) if record.periodic else np.zeros(lead, int)
        padded = np.concatenate([inputs[before], inputs])
        window = None if measured is None or np.isnan(measured[:warmup]).all() else measured[:warmup]
        if window is not None:
            outputs = start.warmed(self, window, padded)
        else:
            outputs = self._run_free(start.history(self, padded, record.periodic, initial), padded)
        diverged_at = _blank_from_divergence(outputs)
        return FreeRun(outputs, diverged_at, warmup)

    def _predictions(self, record: Data, horizon: int) -> Array:
        inputs, measured = self._signals(record, True)
        assert measured is not None
        lead, outputs = self.longest_lag, np.nan_to_num(measured)
        # Only earlier samples may fill a gap, so the lead is filled from itself alone.
        outputs[:lead] = filled(measured[:lead], np.array([self._frame.means]))
        if len(outputs) > lead:
            outputs[lead:] = self._run_ahead(outputs, inputs, ~np.isnan(measured), min(horizon, len(outputs)))
        _blank_from_divergence(outputs)
        return outputs


def _blank_from_divergence(outputs: Array) -> int | None:
    if (is_finite := np.isfinite(outputs)).all():
        return None
    first = int(np.argmin(is_finite.all(axis=1)))
    outputs[first:] = np.nan
    return first
