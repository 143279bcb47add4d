"""A fitted model's blocks, as a user reads them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base.arrays import Array
from ..._data.signals import as_floats
from ..._data.spectrum import checked_cycles
from .curves import Spline, Static
from .filters import Filter


@dataclass(frozen=True, eq=False)
class LinearBlock:
    """A transfer function, with coefficients by rising delay as `scipy.signal.lfilter` takes them."""

    numerator: Array
    """The first linear block's begins with the model's delay, as zeros."""
    denominator: Array
    dt: float | None
    digits: int = field(default=6, repr=False)
    """How many its printed form needs."""

    @property
    def poles(self) -> NDArray[np.complex128]:
        return _largest_first(np.roots(self.denominator))

    @property
    def zeros(self) -> NDArray[np.complex128]:
        return _largest_first(np.roots(self.numerator))

    def frequency_response(self, frequencies: Any) -> NDArray[np.complex128]:
        """The complex gain, at frequencies in cycles per unit of time (or per sample, with no times)."""
        delays = np.exp(-2j * np.pi * checked_cycles(frequencies, self.dt or 1.0))
        return np.asarray(np.polyval(self.numerator[::-1], delays) / np.polyval(self.denominator[::-1], delays))

    def __str__(self) -> str:
        late = int(np.argmax(self.numerator != 0))
        ratio = f"({_series(self.numerator[late:], self.digits)}) / ({_series(self.denominator, self.digits)})"
        return f"z^-{late} {ratio}" if late else ratio


@dataclass(frozen=True, eq=False)
class StaticBlock:
    """A curve, to be called on numbers or arrays."""

    _curve: Static = field(repr=False)
    span: tuple[float, float]
    """The least and the greatest input that it had in training."""
    digits: int = field(default=6, repr=False)

    def __call__(self, z: Any) -> Array:
        return np.asarray(self._curve(as_floats(z, "The curve's input")))[()]

    @property
    def params(self) -> dict[str, float]:
        return self._curve.params

    @property
    def knots(self) -> Array | None:
        """Where a spline has its values."""
        shape = self._curve.shape.folded(self._curve).shape
        return np.array(shape.knots) if isinstance(shape, Spline) else None

    def __str__(self) -> str:
        if (knots := self.knots) is not None:
            return f"spline with {len(knots)} knots from {knots[0]:.4g} to {knots[-1]:.4g}"
        return f"{self._curve.shape!r}: " + ", ".join(
            f"{name} {value:.{self.digits}g}" for name, value in self.params.items()
        )


@dataclass(frozen=True, eq=False)
class ProcessNoise:
    """Gaussian noise that is added to the curve's input, in that signal's units."""

    std: float
    colour: LinearBlock
    """The filter that makes it from white noise of unit variance."""
    output_std: float
    """Of the white noise on the measured output."""


def linear_block(block: Filter, delay: int, dt: float | None, digits: int = 6) -> LinearBlock:
    return LinearBlock(np.r_[np.zeros(delay), block.numerator], block.denominator, dt, digits)


def _largest_first(roots: NDArray[Any]) -> NDArray[np.complex128]:
    return roots.astype(complex)[np.lexsort((-roots.imag, -np.abs(roots).round(12)))]


def _series(coefficients: Array, digits: int) -> str:
    rest = (
        f" {'-' if value < 0 else '+'} {abs(value):.{digits}g} z^-{lag}"
        for lag, value in enumerate(coefficients[1:], 1)
    )
    return f"{coefficients[0]:.{digits}g}" + "".join(rest)
