"""One fitted process for each output, on one set of lags. All its signals are standardised."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ... import _core
from ..._base.arrays import Array, Mask
from ..._base.errors import whole_number
from ..._base.settings import backend
from ..._io.json import restored
from ..lagged import Lag
from ..lagged.lags import LONGEST_LAG
from .kernels import Kernel, parts_of

MOST_POINTS = 3000
_ROWS_IN_BLOCK = 2048


def lagged(signals: Array, lags: Sequence[Lag], rows: Any) -> Array:
    """A point for each of some rows."""
    channels, delays = np.array(lags).T
    return signals[np.asarray(rows)[:, None] - delays, channels]


@dataclass(frozen=True, eq=False)
class Posterior:
    """Its mean is the kernel around some points, weighted."""

    kernel: Kernel
    points: Array
    weights: Array
    crowding: float = 1.0
    """How many samples each point stands for."""

    @cached_property
    def regressor(self) -> Any:
        """On the targets that give these weights, which for an exact fit are the measured ones."""
        from .regressor import conditioned

        return conditioned(self.kernel, self.points, self.targets)

    @property
    def targets(self) -> Array:
        return self.kernel.between(self.points, self.points) @ self.weights + self.kernel.noise * self.weights

    @classmethod
    def exact(cls, kernel: Kernel, points: Array, targets: Array) -> Self:
        from scipy.linalg import cho_solve

        return cls(kernel, points, cho_solve((cls(kernel, points, targets)._factor, True), targets))

    @cached_property
    def _factor(self) -> Array:
        matrix = self.kernel.between(self.points, self.points)
        matrix.flat[:: len(matrix) + 1] += max(self.kernel.noise / self.crowding, 1e-14 * matrix.diagonal().max())
        return np.asarray(np.linalg.cholesky(matrix), float)

    @property
    def leverage(self) -> float:
        """The fit's degrees of freedom, as a share of its samples."""
        return float(np.mean(self.doubts(self.points) ** 2) / self.kernel.noise)

    def doubts(self, points: Array) -> Array:
        """The standard deviation of the function at each point, without the noise."""
        from scipy.linalg import solve_triangular

        found = []
        for block in np.array_split(points, len(points) // _ROWS_IN_BLOCK + 1):
            own = sum(v * ((block**2).sum(axis=1) + 1 if part == "linear" else 1) for part, v, _ in self.kernel.terms())
            known = solve_triangular(
                self._factor, self.kernel.between(self.points, block), lower=True, check_finite=False
            )
            found.append(np.sqrt(np.maximum(own - (known**2).sum(axis=0), 0)))
        return np.concatenate(found)


@dataclass(frozen=True, eq=False)
class Member:
    lags: tuple[Lag, ...]
    posteriors: tuple[Posterior, ...]
    share: float = 1.0
    """Its weight in the average."""

    @property
    def lead(self) -> int:
        return max(lag for _, lag in self.lags)

    @cached_property
    def _processes(self) -> dict[str, _core.Process]:
        return {}

    def _process(self, row_size: int) -> _core.Process:
        if (name := backend()) not in self._processes:
            linear, parts = np.zeros((len(self.posteriors), 1 + len(self.lags))), []
            for output, own in enumerate(self.posteriors):
                for part, variance, lengths in own.kernel.terms():
                    if part == "linear":
                        linear[output] = variance * np.r_[own.weights.sum(), own.weights @ own.points]
                    else:
                        parts.append((output, part, lengths.tolist(), own.points, variance * own.weights))
            self._processes[name] = _core.Process(self.lags, linear.tolist(), parts, row_size, name)
        return self._processes[name]

    def run(self, signals: Array, is_fed: Mask, lead: int, horizon: int = 1) -> Array:
        """The outputs after the first `lead` rows, with the marked ones fed back from `horizon` rows before."""
        signals, is_fed = (np.ascontiguousarray(rows[lead - self.lead :]) for rows in (signals, is_fed))  # type: ignore[assignment]
        return self._process(signals.shape[1]).predict(signals, is_fed, horizon).reshape(-1, len(self.posteriors))

    def disturbed(self, signals: Array, is_fed: Mask, lead: int, noises: Array) -> Array:
        """A free run for each sequence of noise that is added to its outputs."""
        signals, is_fed = (np.ascontiguousarray(rows[lead - self.lead :]) for rows in (signals, is_fed))  # type: ignore[assignment]
        each = list(np.ascontiguousarray(noises).reshape(len(noises), -1))
        return self._process(signals.shape[1]).simulate(signals, is_fed, each, None).reshape(noises.shape)

    def doubts(self, signals: Array, lead: int) -> Array:
        points = lagged(signals, self.lags, np.arange(lead, len(signals)))
        return np.array([own.doubts(points) for own in self.posteriors]).T

    def with_kernels(self, kernels: Sequence[Kernel]) -> Self:
        pairs = zip(kernels, self.posteriors, strict=True)
        each = (old if new == old.kernel else Posterior.exact(new, old.points, old.targets) for new, old in pairs)
        return replace(self, posteriors=tuple(each))

    def describe(self) -> dict[str, Any]:
        each = [
            {
                "logs": own.kernel.logs,
                "points": own.points.tolist(),
                "weights": own.weights.tolist(),
                "crowding": own.crowding,
            }
            for own in self.posteriors
        ]
        return {"lags": self.lags, "share": self.share, "outputs": each}

    @classmethod
    def restore(cls, saved: Mapping[str, Any], kernel: str, outputs: int, signals: int) -> Self:
        lags = tuple(
            Lag(
                whole_number(signal, "A signal", 0, signals - 1),
                whole_number(lag, "A lag", int(signal < outputs), LONGEST_LAG),
            )
            for signal, lag in saved["lags"]
        )
        posteriors, first = [], Kernel.first(parts_of(kernel), len(lags), 1.0, 1.0)
        for own in saved["outputs"]:
            points, weights = np.array(own["points"], float), np.array(own["weights"], float)
            logs, crowding = restored(tuple[float, ...], own["logs"]), restored(float, own["crowding"])
            if (
                not lags
                or points.shape != (weights.size, len(lags))
                or weights.ndim != 1
                or not 0 < len(points) <= MOST_POINTS
            ):
                raise ValueError("the points do not match their lags and weights")
            if (
                len(logs) != len(first.logs)
                or np.abs(logs).max() > 50
                or crowding < 1
                or not np.abs(np.c_[points, weights]).max() < 1e50
            ):
                raise ValueError("a process is out of range")
            posteriors.append(Posterior(replace(first, logs=logs), points, weights, crowding))
        if len(posteriors) != outputs:
            raise ValueError("the processes do not match the outputs")
        if not 0 <= (share := restored(float, saved["share"])) <= 1 + 1e-9:
            raise ValueError("a share is out of range")
        return cls(lags, tuple(posteriors), share)


def averaged(members: Sequence[Member], signals: Array, is_fed: Mask, lead: int, horizon: int = 1) -> Array:
    return sum((member.share * member.run(signals, is_fed, lead, horizon) for member in members), np.zeros(1))
