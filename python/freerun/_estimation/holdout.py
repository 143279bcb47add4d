"""How models of different sizes are compared: on held-out blocks, with a penalty for each parameter."""

import math

import numpy as np

from .._base.arrays import Mask, Rows

# A coloured residual has fewer independent samples. Dividing by its whole autocorrelation time left simulated plants
# with too few terms, and by its square root with too many.
_COLOUR_POWER = 0.75
# On a very long record any parameter is significant, however little it saves. This keeps the penalty above 0.05 %.
_MOST_EFFECTIVE_SAMPLES = 15_000


def held_out_blocks(is_measured: Mask, count: int) -> Rows:
    """The block that each row of some records, end to end, is held out in.

    The blocks are contiguous, since neighbouring samples are not independent. They have equally many measured rows,
    so that none is all gap.
    """
    return np.maximum(np.cumsum(is_measured) - 1, 0) * count // max(int(is_measured.sum()), 1)


def size_penalty(samples: int, autocorrelation_time: float = 1.0, candidates: int = 1, held_out: bool = False) -> float:
    """What one more parameter must save of the logarithm of the mean square error.

    It is the extended Bayesian information criterion's (log n + 2 log p) / n for a parameter picked from p
    `candidates` (Chen and Chen, 2008). A `held_out` error has paid Akaike's 2 / n already.
    """
    effective = min(samples / autocorrelation_time**_COLOUR_POWER, _MOST_EFFECTIVE_SAMPLES)
    deviance = math.log(samples) + 2 * math.log(candidates)
    return (max(deviance - 2, 2) if held_out else deviance) / effective
