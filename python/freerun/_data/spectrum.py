"""Frequency bands, and the lines of a discrete Fourier transform that lie in them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._base.arrays import Array
from .._base.errors import FreerunError, finite_number
from .signals import as_floats

Band: TypeAlias = tuple[float, float]

ROUNDING = 1e-12
"""A frequency within this share of a limit counts as on it, since a `dt` such as 1 / 750 is not exact."""


def as_band(band: Any, dt: float) -> Band:
    nyquist = 0.5 / dt
    if band is None:
        return 0.0, nyquist
    try:
        low, high = band
    except (TypeError, ValueError):
        raise FreerunError(f"A band must be a (low, high) pair of frequencies, not {band!r}.") from None
    low, high = finite_number(low, "The band's low end"), finite_number(high, "The band's high end")
    if not 0 <= low <= high <= nyquist * (1 + ROUNDING):
        raise FreerunError(
            f"The band ({low:g}, {high:g}) must rise, and lie between 0 and half the sample rate, which is "
            f"{nyquist:g} with dt={dt:g}."
        )
    return low, high


def lines_within(band: Band | None, samples: int, dt: float, odd: bool = False) -> NDArray[np.intp]:
    """Indices into `rfft`. Zero and half the sample rate are left out, since a sine there has no free phase."""
    low, high = as_band(band, dt)
    lines = np.arange(1, (samples + 1) // 2, 2 if odd else 1)
    duration = samples * dt
    lines = lines[(lines >= low * duration * (1 - ROUNDING)) & (lines <= high * duration * (1 + ROUNDING))]
    if not len(lines):
        raise FreerunError(
            f"The band ({low:g}, {high:g}) holds none of the frequencies of {samples} samples, which are "
            f"{(1 + odd) / duration:g} apart. Widen it, or take more samples."
        )
    return lines


def checked_cycles(frequencies: Any, dt: float) -> Array:
    """Frequencies as cycles per sample."""
    cycles = as_floats(frequencies, "frequencies") * dt
    if not (np.abs(cycles) <= 0.5 + 1e-9).all():
        raise FreerunError(
            f"A model sampled every {dt:g} has a response up to {0.5 / dt:g} cycles per unit of time, and "
            f"{np.abs(cycles).max() / dt:g} was asked for. Divide an angular frequency by 2 pi."
        )
    return cycles
