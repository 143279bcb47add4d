"""The noise on a simulated experiment, and whether a difference between two fits stands out from it."""

import math
from dataclasses import dataclass

import numpy as np

from .. import signals
from .._base.arrays import Array
from .._data.spectrum import Band, lines_within


@dataclass(frozen=True)
class Noise:
    """Gaussian, independent between outputs, and flat within `band`."""

    rms: Array
    """For each output."""
    band: Band | None
    dt: float

    def draw(self, samples: int, random: np.random.Generator) -> Array:
        if self.band is None:
            return random.normal(0, self.rms, (samples, len(self.rms)))
        seeds = random.integers(2**63, size=len(self.rms))
        return self.rms * np.column_stack([signals.noise(samples, self.dt, band=self.band, seed=s) for s in seeds])

    def chance_of_winning(self, errors: Array, rival_errors: Array) -> float:
        """The probability that a run has a lower sum of squares than its rival, on a record with new noise.

        Both errors are from the noise-free response, with a column for each output. With noise n, the rival's
        sum exceeds the run's by |r|^2 - |e|^2 - 2 n.(r - e), which is Gaussian. An F-test on the training
        record would take coloured noise for evidence.
        """
        errors, rival_errors = errors / self.rms, rival_errors / self.rms
        with np.errstate(over="ignore", invalid="ignore"):
            own, rival = float(np.sum(errors**2)), float(np.sum(rival_errors**2))
        if not math.isfinite(own + rival):
            return float(math.isfinite(own))
        gap = rival_errors - errors
        if self.band is None:
            variance = np.sum(gap**2)
        else:
            lines = lines_within(self.band, len(gap), self.dt)
            variance = np.sum(np.abs(np.fft.rfft(gap, axis=0)[lines]) ** 2) / len(lines)
        if not variance:
            return float(own < rival)
        return 0.5 * math.erfc((own - rival) / math.sqrt(8 * variance))
