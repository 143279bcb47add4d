"""From a chain between scaled signals to one in the user's units, with its gains fixed by convention.

Gain can be moved from any block to the next (eq. 26 of Worden et al.). Here each filter beside a built-in curve gets
a steady gain of one or, if it hardly passes a constant, a peak gain of one. A user's curve is left as it was written.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..._estimation.training import Training
from .chain import Block, Chain
from .curves import Static
from .filters import DELAYS, Filter

_LEAST_STEADY_SHARE = 0.1
"""Of the peak gain. A smaller steady gain is poorly estimated, and would make a poor unit."""


class Scales(NamedTuple):
    """A scaled signal is the user's, less its centre, over its width."""

    u_centre: float = 0.0
    u_width: float = 1.0
    y_centre: float = 0.0
    y_width: float = 1.0


def in_users_units(chain: Chain, scales: Scales, training: Training, states: Array) -> tuple[Chain, Array]:
    """Also converts `states`, which has a column for each."""
    blocks = list[Block]()
    states = states.copy()
    centre, width = scales.u_centre, scales.u_width
    offset = 0.0
    for place, (block, columns) in enumerate(chain.by_block(range(len(chain.states)))):
        after = chain.curves.get(place + 1)
        if isinstance(block, Filter):
            states[:, columns] = width * states[:, columns] + centre * block.settled
            gain = scales.y_width / width if after is None else 1 / _unit(block)[0]
            if after and after.is_users:
                gain = 1 / (width * after.width)
            blocks.append(replace(block, lift=0.0).scaled(gain))
            centre, width = gain * block.steady_gain * (centre - width * block.lift), gain * width
            offset = scales.y_centre + scales.y_width * chain.offset - centre if after is None else 0.0
        elif block.is_users:
            blocks.append(Static(block.shape, block.values))
            centre, width = -block.level / block.height, 1 / block.height
        else:
            seeing = block.seeing(centre, width)
            centre, width = _output_scale(chain, place, scales, training)
            blocks.append(seeing.giving(centre, width))
    return Chain(tuple(blocks), chain.delay, 0.0 if _has_level(chain) else offset), states


def scaled(chain: Chain, scales: Scales, training: Training) -> Chain:
    """The other way: from the user's units to scaled signals."""
    chain, _ = in_users_units(chain, Scales(), training, np.zeros((0, len(chain.states))))
    lift = scales.u_centre / scales.u_width
    for place, curve in chain.curves.items():
        centre = -lift if place == 0 else 0.0
        level = -scales.y_centre if place == len(chain.blocks) - 1 else 0.0
        height = 1 / (scales.y_width if place == max(chain.curves) else scales.u_width)
        chain = chain.replacing(place, curve.seeing(centre, 1 / scales.u_width).giving(level * height, height))
    if 0 in chain.filters:
        chain = chain.replacing(0, replace(chain.filters[0], lift=lift))
    return replace(chain, offset=(chain.offset - scales.y_centre) / scales.y_width if chain.has_offset else 0.0)


def _unit(block: Filter) -> tuple[float, bool]:
    """The gain that is taken for one, and whether it is the steady gain."""
    peak = float(np.abs(block.response(DELAYS)).max())
    if abs(block.steady_gain) > _LEAST_STEADY_SHARE * peak:
        return float(block.steady_gain), True
    # The sign is that of the first coefficient that is clearly not noise.
    sizes = np.abs(block.numerator)
    return float(np.copysign(peak, block.numerator[np.argmax(sizes > 0.1 * sizes.max())])) or 1.0, False


def _has_level(chain: Chain) -> bool:
    """Whether the last curve can take the output's offset into its own level."""
    last = chain.blocks[-1]
    return isinstance(last, Static) or (not chain.curves[max(chain.curves)].is_users and _unit(last)[1])


def _output_scale(chain: Chain, place: int, scales: Scales, training: Training) -> tuple[float, float]:
    """The centre and width of a built-in curve's output."""
    rest = chain.blocks[place + 1 :]
    if not rest:
        return scales.y_centre, scales.y_width
    assert isinstance(rest[0], Filter)
    unit = _unit(rest[0])[0]
    if len(rest) == 1:
        return scales.y_centre + scales.y_width * chain.offset if _has_level(chain) else 0.0, scales.y_width * unit
    if isinstance(rest[1], Static) and rest[1].is_users:
        return 0.0, unit / rest[1].width
    # Between two built-in curves nothing sets the scale, so the first keeps the input's mean and spread.
    given = (training.signals[:, 1] - scales.u_centre) / scales.u_width
    made = chain.curves[place](given)
    width = np.copysign(scales.u_width * given.std() / (made.std() or 1), np.cov(given, made)[0, 1])
    return scales.u_centre + scales.u_width * given.mean() - width * made.mean(), float(width)
