"""A posterior by sequential Monte Carlo (Del Moral, Doucet and Jasra 2006), started from Laplace approximations."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ... import _core
from ..._base.arrays import Array
from ..._base.errors import FreerunError, positive_number, unknown_name, warn, whole_number
from ..._engine.graph import is_users
from ..._engine.simulator import Setup
from ..._engine.stepping import joined
from ..._engine.task import Task
from ..._estimation.covariance import autoregression
from ..base import Model
from .diagnosis import covariance_at
from .polish import descend, quick_derivatives
from .posterior import Diagnostics, Posterior

MOST_UNKNOWNS, MOST_PARTICLES, MOST_LAGS = 60, 1_000_000, 12
"""Bounds on time and memory: the particles that are needed grow with the unknowns, and a run's cost with the lags."""
_RUNS = 4
"""Independent runs, as many as is customary for R-hat (Gelman and Rubin 1992)."""
_LEAST_OVERLAP, _WIDE = 0.3, 0.02
"""Where the Gaussians overlap the posterior less than this, and span this much of a range, it may be a curved ridge."""
_LEAST_NOISE, _MOST_NOISE = 1e-8, 1e2
"""The noise's prior spans these shares of an output's standard deviation: from rounding to beyond any fit."""
_STARTS, _ITERATIONS, _SAMPLES_IN_PART, _MOST_MODES = 48, 30, 1500, 12
"""The search for other modes costs about as much as a fit. It finds a basin of a tenth of the box 99 times in 100."""
_NEGLIGIBLE = 20.0
"""In the log posterior: a mode this far below the best holds 2e-9 of the mass."""
_WIDENING = 1.1
"""An importance sampler's proposal should be a little wider than its target."""


class Request(NamedTuple):
    particles: int | None
    noise: float | Mapping[str, float] | None
    noise_order: int | None
    start: str
    seed: int


class Sample(NamedTuple):
    points: Array
    log_posteriors: list[float]
    log_evidence: float
    overlap: float
    stages: int
    evaluations: int
    acceptance: float


class Likelihood:
    """The likelihood under autoregressive noise, and that noise's posterior. See likelihood.rs for the priors."""

    def __init__(self, task: Task, point: Array, setup: Setup, known: Mapping[str, float], lags: int | None) -> None:
        """`known` has the standard deviations that are given. The residuals at `point` set the highest order."""
        self.names, weights = task.simulator.graph.output_names, task.weights
        errors = [own[~np.isnan(own)] for own in ((task.measured - joined(task.runs(point, setup))) * weights).T]
        floors = (_LEAST_NOISE * weights) ** 2 * task.variances
        fits = []
        for own, floor in zip(errors, floors, strict=True):
            autocovariances = [own[lag:] @ own[: len(own) - lag] / len(own) for lag in range(min(MOST_LAGS, len(own)))]
            autocovariances[0] += floor
            fits.append(autoregression(np.array(autocovariances), len(own)))
        if lags is None:
            lags = 0 if known else max(len(taps) for taps, _ in fits)
        self._lags = lags
        self._weights, self._counts = weights, np.array([len(own) for own in errors])
        self._known = [
            (known[name] * weight) ** 2 if name in known else None
            for name, weight in zip(self.names, weights, strict=True)
        ]
        noises = zip(self._counts, (deviation**2 for _, deviation in fits), floors, self._known, strict=True)
        self.least_variance = max(known or floor for known, floor in zip(self._known, floors, strict=True))
        """Of a weighted residual, however small the fit's are."""
        self.core = _core.Inference(task.problem(replace(setup, noise_lags=self._lags)), [*noises], self._lags)

    @property
    def constant(self) -> float:
        """What the extension leaves out of the log likelihood."""
        prior = math.log(2 * math.log(_MOST_NOISE / _LEAST_NOISE))
        integrals = [math.lgamma(n / 2) - prior for n, own in zip(self._counts, self._known, strict=True) if not own]
        return float(self._counts @ np.log(self._weights)) + sum(integrals)

    def noise(self, points: Array, random: np.random.Generator) -> tuple[dict[str, Array], Array]:
        """A draw of the noise's level and colour for each point, and each output's RMS residual over them all."""
        size = self._lags + 1
        found, residuals = {}, []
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


class Mode(NamedTuple):
    """A Gaussian around one minimum, for the sampler to start from."""

    weight: float
    mean: Array
    covariance: Array
    is_ridge: bool
    """Whether the effects of some unknowns can cancel."""


def _modes_of(
    task: Task, point: Array, setup: Setup, likelihood: Likelihood, random: np.random.Generator
) -> list[Mode]:
    """`point` is one minimum. Descents from random starts look for others that fit nearly as well.

    That is within 30 % on the first part of the records, a wide margin since the descents are rough.
    """
    part = task.start(_SAMPLES_IN_PART / max(map(len, task.experiments)))
    least = likelihood.least_variance
    starts = np.vstack([point, random.random((_STARTS, len(point)))])
    ends, costs, _ = part.problem(setup).descend(starts, quick_derivatives(task), _ITERATIONS, 1e-3)
    ends = ends.reshape(starts.shape)
    modes = [_around(task, point, setup, least)]
    seen = modes.copy() if part is task else [_around(part, ends[0], setup, least)]
    for place in np.argsort(costs):
        if costs[place] < 1.3 * costs[0] + 1e-9 and len(seen) < _MOST_MODES and _is_new(ends[place], seen):
            seen.append(_around(part, ends[place], setup, least))
            end = descend(task, ends[place], setup).point
            if _is_new(end, modes):
                modes.append(_around(task, end, setup, least))

    means = np.array([mode.mean for mode in modes])
    centres, stds, is_normal = _prior_moments(task)
    logs = -likelihood.core.costs(means.clip(0, 1)) - 0.5 * (((means - centres) / stds) ** 2 * is_normal).sum(axis=1)
    logs = np.nan_to_num(logs + [np.linalg.slogdet(mode.covariance)[1] / 2 for mode in modes], neginf=-1e300)
    # Half the particles are shared out evenly, since these weights are only approximate.
    shares, is_kept = np.exp(logs - logs.max()), logs >= logs.max() - _NEGLIGIBLE
    shares = (shares / shares[is_kept].sum() + 1 / is_kept.sum()) / 2
    return [mode._replace(weight=share) for mode, share, kept in zip(modes, shares, is_kept, strict=True) if kept]


def _is_new(point: Array, modes: list[Mode]) -> bool:
    """Whether its squared Mahalanobis distance from each is over 4 n + 10, far in the tail of chi-squared."""
    gaps = ((point - mode.mean, mode.covariance) for mode in modes)
    return all(gap @ np.linalg.solve(covariance, gap) > 4 * len(point) + 10 for gap, covariance in gaps)


def _prior_moments(task: Task) -> tuple[Array, Array, Array]:
    """Means, standard deviations, and which priors are normal. A uniform one has 1 / sqrt(12), and none has more."""
    normals = [each.prior_in_box for each in task.ranges]
    centres, stds = np.array([normal or (0.5, 1.0) for normal in normals]).T
    return centres, np.minimum(stds, 12**-0.5), np.array([float(bool(normal)) for normal in normals])


def _around(task: Task, point: Array, setup: Setup, least_variance: float) -> Mode:
    """Laplace's approximation, with the prior as a Gaussian too. A tiny ridge keeps it positive definite."""
    fitted = covariance_at(task, point, setup)
    centres, stds, _ = _prior_moments(task)
    null = np.linalg.qr(fitted.null / stds[:, None])[0]
    rest = np.eye(len(point)) - null @ null.T
    lacking = max(least_variance - task.problem(setup).costs(point[None])[0] / np.isfinite(task.measured).sum(), 0)
    covariance = fitted.covariance + lacking * fitted.inverse
    variances, directions = np.linalg.eigh(rest @ (covariance / stds / stds[:, None]) @ rest)
    variances = np.maximum(variances, 0)
    shrunk = (directions * (variances / (1 + variances))) @ directions.T + null @ null.T
    mean = point + stds * (shrunk @ ((centres - point) / stds))
    shrunk += (1e-14 * np.trace(shrunk) + 1e-24) * np.eye(len(point))
    is_ridge = bool(np.triu(np.abs(null @ null.T) > 1e-3, 1).any())
    return Mode(1.0, mean, _WIDENING * shrunk * stds * stds[:, None], is_ridge)


def posterior(model: Model, task: Task, point: Array, setup: Setup, request: Request) -> Posterior:
    """`point` is the task's minimum.

    It warns at the customary R-hat of 1.2, or at an error in the log evidence that could pass for positive evidence.
    """
    size, random = len(task.unknowns), np.random.default_rng(request.seed)
    particles, known, lags = _checked(task, request)
    likelihood, prior = Likelihood(task, point, setup, known, lags), _prior(task)
    modes = _modes_of(task, point, setup, likelihood, random)
    start = "fit"

    def sampled(modes: list[Mode]) -> list[Sample]:
        parts = [(weight, mean.tolist(), covariance.ravel().tolist()) for weight, mean, covariance, _ in modes]
        each = math.ceil(particles / _RUNS)
        return [Sample(*run) for run in likelihood.core.sample(prior, parts, each, _RUNS, request.seed)]

    runs = sampled(modes) if request.start != "prior" else []
    evaluations = sum(run.evaluations for run in runs)
    is_wide = max(np.diag(mode.covariance).max() for mode in modes) > _WIDE**2
    is_poor_start = any(mode.is_ridge for mode in modes) or any(run.overlap < _LEAST_OVERLAP for run in runs)
    if not runs or (request.start == "auto" and is_wide and is_poor_start):
        others = sampled([])
        evaluations += sum(run.evaluations for run in others)
        # From the prior, a run can miss a narrow basin that the fit found. Log posteriors scatter by sqrt(n / 2).
        if not runs or min(map(_typical, others)) > min(map(_typical, runs)) - 2 - size**0.5:
            runs, start = others, "prior"
    if not all(len(run.points) for run in runs):
        raise FreerunError("The sampler found too few runs that get through the data. Narrow the ranges.")

    points = np.concatenate([run.points for run in runs]).reshape(-1, size)
    first = task.params + task.local
    names = first + [f"{name}[{record}]" for record in range(1, len(task.experiments)) for name in task.local]
    noise, residuals = likelihood.noise(points, random)
    columns = zip(names, task.unknowns_at(points).T, strict=True)
    samples = {name: values for name, values in columns if is_users(name)} | noise
    logs = np.array([run.log_evidence for run in runs])
    rhat = {name: _rhat(values.reshape(_RUNS, -1)) for name, values in samples.items()}
    error, worst = float(logs.std(ddof=1) / _RUNS**0.5), max(rhat, key=rhat.__getitem__)
    if rhat[worst] > 1.2 or error > 1.5:
        warn(
            f"The sampler's runs disagree: R-hat is {rhat[worst]:.2f} for {worst!r}, and the log evidence has an error "
            f"of {error:.1f}. Use more particles, or fix a parameter that the data cannot determine."
        )
    stages, acceptance = max(run.stages for run in runs), float(np.mean([run.acceptance for run in runs]))
    return Posterior(
        model,
        samples,
        float(np.logaddexp.reduce(logs)) - math.log(_RUNS) + likelihood.constant,
        error,
        Diagnostics(request.seed, _RUNS, start, stages, evaluations, acceptance, rhat),
        tuple(filter(is_users, first)),
        residuals,
        hashlib.sha256(task.measured.tobytes()).hexdigest(),
    )


def _checked(task: Task, request: Request) -> tuple[int, dict[str, float], int | None]:
    size, outputs = len(task.unknowns), task.simulator.graph.output_names
    if size > MOST_UNKNOWNS:
        raise FreerunError(
            f"The sampler takes up to {MOST_UNKNOWNS} unknowns, counting each record's initial states, not {size}. "
            "Fix some, or use stderr."
        )
    if request.start not in ("auto", "fit", "prior"):
        raise unknown_name("start", request.start, ["auto", "fit", "prior"])
    for name in np.array(outputs)[np.isnan(task.variances)]:
        raise FreerunError(f"The output {str(name)!r} is never measured, so its noise is unknown. Leave it out.")
    noise = {} if request.noise is None else request.noise
    noise = noise if isinstance(noise, Mapping) else dict.fromkeys(outputs, noise)
    for name in noise.keys() - set(outputs):
        raise unknown_name("output", name, outputs)
    # Each run then has twenty particles for each dimension, from which to estimate its proposal's covariance.
    least = 20 * _RUNS * (size + 2)
    particles = max(2000, 3 * least) if request.particles is None else request.particles
    return (
        whole_number(particles, "particles", least, MOST_PARTICLES),
        {name: positive_number(value, f"The noise on {name!r}") for name, value in noise.items()},
        None if request.noise_order is None else whole_number(request.noise_order, "noise_order", 0, MOST_LAGS),
    )


def _prior(task: Task) -> tuple[list[tuple[float, float] | None], float]:
    """Each axis's normal, and the log density at their means once the ranges have cut them."""
    axes = [each.prior_in_box for each in task.ranges]
    normals = [NormalDist(*axis) for axis in axes if axis]
    return axes, sum(math.log(each.pdf(each.mean) / (each.cdf(1) - each.cdf(0))) for each in normals)


def _typical(run: Sample) -> float:
    return float(np.mean(run.log_posteriors or [-math.inf]))


def _rhat(runs: Array) -> float:
    within = runs.var(axis=1).mean()
    return float(np.sqrt(1 + runs.mean(axis=1).var(ddof=1) / within)) if within else 1.0
