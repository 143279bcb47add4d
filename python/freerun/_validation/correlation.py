"""The correlation tests of Billings and Voon (1986), with limits that hold for all their lags at once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._base.arrays import Array
from .._engine.bands import deviations

LAGS = 20
"""As is usual for these tests."""
FALSE_ALARMS = 0.01
"""The chance aimed at that a right model fails any test, on any channel, at any lag."""
FEWEST_SAMPLES = 40
"""Twice the lags, so that every lag has some products."""
_LONGEST_LAG = 2000
"""In Bartlett's sum. Later terms add more noise than they remove bias."""


@dataclass(frozen=True, eq=False)
class CorrelationTest:
    """The correlation of `a(t - lag)` with `b(t)`, which is zero at all of `lags` for an adequate model."""

    name: str
    """`a` and `b`, in terms of the residual e and the input u, such as "u^2, e"."""
    output: str
    input: str | None
    lags: Array = field(repr=False)
    values: Array = field(repr=False)
    band: float
    """The usual 95 % band, 1.96 / sqrt(N). A right model leaves it at about one lag in twenty."""
    limit: float
    """What no value may pass. It allows for the number of lags and tests, and for the signals' colour and skew."""

    @property
    def peak(self) -> float:
        return float(self.values[np.argmax(np.abs(self.values))])

    @property
    def peak_lag(self) -> int:
        return int(self.lags[np.argmax(np.abs(self.values))])

    @property
    def passed(self) -> bool:
        return abs(self.peak) <= self.limit


class _Pair(NamedTuple):
    name: str
    output: str
    input: str | None
    a: Array
    b: Array
    first_lag: int
    """Negative where `a` is made of the input alone."""


def correlation_tests(
    residuals: Sequence[Array], inputs: Sequence[Array], output_names: Sequence[str], input_names: Sequence[str]
) -> list[CorrelationTest]:
    """There is an array for each record, with NaN for a sample to leave out. Undefined tests are left out."""
    gap = (0, LAGS + 1), (0, 0)  # Between records, so that no product spans a join.
    es = np.concatenate([np.pad(part, gap, constant_values=np.nan) for part in residuals])
    us = np.concatenate([np.pad(part, gap, constant_values=np.nan) for part in inputs])
    signals = {name: _standardised(u) for name, u in zip(input_names, us.T, strict=True)}
    varying = {name: u for name, u in signals.items() if u is not None}
    pairs = []
    for output, e in zip(output_names, es.T, strict=True):
        for pair in _pairs(output, _standardised(e), varying):
            if (a := _standardised(pair.a)) is not None and (b := _standardised(pair.b)) is not None:
                pairs.append(pair._replace(a=a, b=b))
    count = sum(LAGS + 1 - pair.first_lag for pair in pairs)
    return [_tested(pair, deviations(1 - FALSE_ALARMS / count)) for pair in pairs]


def _pairs(output: str, e: Array | None, inputs: dict[str, Array]) -> Iterator[_Pair]:
    if e is None:
        return
    yield _Pair("e, e", output, None, e, e, 1)
    if not inputs:
        yield _Pair("e, e^2", output, None, e, e**2, 1)
        yield _Pair("e^2, e^2", output, None, e**2, e**2, 1)
    for name, u in inputs.items():
        yield _Pair("u, e", output, name, u, e, -LAGS)
        yield _Pair("e u, e", output, name, np.r_[np.nan, (e * u)[:-1]], e, 0)
        # The square of a two-level input is constant, or is the input again.
        if ((u > np.nanmin(u)) & (u < np.nanmax(u))).any():
            yield _Pair("u^2, e", output, name, u**2, e, -LAGS)
            yield _Pair("u^2, e^2", output, name, u**2, e**2, -LAGS)


def _standardised(signal: Array) -> Array | None:
    """With zero mean and unit variance, or None if it is constant or too short."""
    seen = signal[~np.isnan(signal)]
    if len(seen) < FEWEST_SAMPLES or np.ptp(seen) <= 1e-13 * (size := np.abs(seen).max()):
        return None
    return (signal / size - (seen / size).mean()) / (seen / size).std()


def _tested(pair: _Pair, reach: float) -> CorrelationTest:
    lags = np.arange(pair.first_lag, LAGS + 1)
    has_a, has_b = (1.0 - np.isnan(signal) for signal in (pair.a, pair.b))
    a, b, scale = np.nan_to_num(pair.a), np.nan_to_num(pair.b), math.sqrt(has_a.sum() * has_b.sum())
    products = max(float(_lagged_sums(has_a, has_b, lags).max()), 1.0)
    spread = math.sqrt(products) / scale
    # Against the input alone, the residual need not be white: coloured noise is no fault in the dynamics.
    widening = math.sqrt(_bartlett_factor(a, b)) if pair.first_lag < 0 else 1.0
    # Squares are skewed, which fattens one tail of their sum. This is Cornish and Fisher's first term.
    skew = abs(float((a * a) @ a * ((b * b) @ b))) / scale**2 / math.sqrt(products) * widening
    limit = math.tanh(spread * widening * (reach + skew * (reach**2 - 1) / 6))
    values = _lagged_sums(a, b, lags) / scale
    return CorrelationTest(pair.name, pair.output, pair.input, lags.astype(float), values, 1.96 * spread, limit)


def _lagged_sums(a: Array, b: Array, lags: Sequence[int] | np.ndarray) -> Array:
    return np.array([a[: len(a) - lag] @ b[lag:] if lag >= 0 else a[-lag:] @ b[:lag] for lag in lags])


def _bartlett_factor(a: Array, b: Array) -> float:
    """Bartlett's factor: how much more the correlation of two independent signals varies than if one were white."""
    from scipy.fft import irfft, next_fast_len, rfft

    reach = min(len(a) // 4, _LONGEST_LAG)
    length = next_fast_len(len(a) + reach, real=True)
    first, second = (irfft(np.abs(rfft(signal, length)) ** 2, length)[:reach] for signal in (a, b))
    return max(2 * float(first @ second / (first[0] * second[0])) - 1, 1.0)
