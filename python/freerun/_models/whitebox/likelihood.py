"""A task's likelihood under coloured noise, and that noise's own posterior. The Rust module says what is assumed."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ... import _core
from ..._base.arrays import Array
from ..._engine.simulator import Setup
from ..._engine.stepping import joined
from ..._engine.task import Task
from ..._estimation.covariance import autoregression

MOST_LAGS = 12
# The noise's prior spans these shares of an output's spread.
_LEAST_NOISE, _MOST_NOISE = 1e-8, 1e2


class Likelihood:
    def __init__(self, task: Task, point: Array, setup: Setup, known: Mapping[str, float], lags: int | None) -> None:
        """`known` has the standard deviations that are given. The residuals at `point` set the highest order."""
        self.names, weights = task.simulator.graph.output_names, task.weights
        errors = [own[~np.isnan(own)] for own in ((task.measured - joined(task.runs(point, setup))) * weights).T]
        floors = (_LEAST_NOISE * weights) ** 2 * task.variances
        fits = [
            autoregression(
                np.array([own[lag:] @ own[: len(own) - lag] / len(own) for lag in range(min(MOST_LAGS, len(own)))])
                + floor * np.eye(1, min(MOST_LAGS, len(own)))[0],
                len(own),
            )
            for own, floor in zip(errors, floors, strict=True)
        ]
        self._lags = lags if lags is not None else 0 if known else max(len(taps) for taps, _ in fits)
        self._weights, self._counts = weights, np.array([len(own) for own in errors])
        self._known = [
            (known[name] * weight) ** 2 if name in known else None
            for name, weight in zip(self.names, weights, strict=True)
        ]
        noises = zip(self._counts, (spread**2 for _, spread in fits), floors, self._known, strict=True)
        self.least_variance = max(known or floor for known, floor in zip(self._known, floors, strict=True))
        """Of a weighted residual, however small the fit's are."""
        self.core = _core.Inference(task.problem(replace(setup, noise_lags=self._lags)), [*noises], self._lags)

    @property
    def constant(self) -> float:
        """What the extension leaves out of the log likelihood."""
        prior = math.log(2 * math.log(_MOST_NOISE / _LEAST_NOISE))
        integrals = (
            math.lgamma(n / 2) - prior for n, known in zip(self._counts, self._known, strict=True) if not known
        )
        return float(self._counts @ np.log(self._weights)) + sum(integrals)

    def noise(self, points: Array, random: np.random.Generator) -> tuple[dict[str, Array], Array]:
        """A draw of the noise's level and colour for each point, and each output's RMS residual over them all."""
        size, found, residuals = self._lags + 1, {}, []
        fits = self.core.noise_fits(points).reshape(len(points), len(self.names), size + 1, size)
        for output, (name, count, weight) in enumerate(zip(self.names, self._counts, self._weights, strict=True)):
            logs, factors = fits[:, output, 0], fits[:, output, 1:]
            orders = np.argmax(logs + random.gumbel(size=logs.shape), axis=1)
            is_used, last = np.arange(size) < orders[:, None], factors[:, -1]
            variances = self._known[output] or (last**2 * ~is_used).sum(axis=1) / random.chisquare(count, len(points))
            if not self._known[output]:
                found[f"noise {name}"] = np.sqrt(variances) / weight
            drawn = (last + np.reshape(np.sqrt(variances), (-1, 1)) * random.normal(size=last.shape)) * is_used
            colours = np.linalg.solve(factors.transpose(0, 2, 1), drawn[..., None])[..., 0]
            found |= {f"colour {name} {lag + 1}": colours[:, lag] for lag in range(self._lags)}
            residuals.append(np.sqrt((last**2).sum(axis=1).mean() / count) / weight)
        return found, np.array(residuals)
