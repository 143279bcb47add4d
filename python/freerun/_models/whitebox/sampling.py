"""A posterior from start to finish."""

import hashlib
import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, positive_number, unknown_name, warn, whole_number
from ..._engine.graph import is_users
from ..._engine.simulator import Setup
from ..._engine.task import Task
from ..base import Model
from .likelihood import MOST_LAGS, Likelihood
from .modes import Mode, modes_of
from .posterior import Diagnostics, Posterior

MOST_UNKNOWNS, MOST_PARTICLES = 60, 1_000_000
_RUNS = 4
# Where the Gaussians overlap the posterior less than this, and span this much of a range, it may be a curved ridge.
_LEAST_OVERLAP, _WIDE = 0.3, 0.02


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


def posterior(model: Model, task: Task, point: Array, setup: Setup, request: Request) -> Posterior:
    """`point` is the task's minimum."""
    size, random = len(task.unknowns), np.random.default_rng(request.seed)
    particles, known, lags = _checked(task, request)
    likelihood, prior = Likelihood(task, point, setup, known, lags), _prior(task)
    modes, start = modes_of(task, point, setup, likelihood, random), "fit"

    def sampled(modes: list[Mode]) -> list[Sample]:
        parts = [(weight, mean.tolist(), covariance.ravel().tolist()) for weight, mean, covariance, _ in modes]
        return [
            Sample(*run) for run in likelihood.core.sample(prior, parts, -(-particles // _RUNS), _RUNS, request.seed)
        ]

    runs = sampled(modes) if request.start != "prior" else []
    evaluations, is_wide = (
        sum(run.evaluations for run in runs),
        max(np.diag(m.covariance).max() for m in modes) > _WIDE**2,
    )
    is_ridge = any(mode.is_ridge for mode in modes)
    if not runs or (
        request.start == "auto" and is_wide and (is_ridge or min(run.overlap for run in runs) < _LEAST_OVERLAP)
    ):
        others = sampled([])
        evaluations += sum(run.evaluations for run in others)
        # From the prior, a run can miss a narrow basin that the fit found.
        if not runs or min(map(_typical, others)) > min(map(_typical, runs)) - 2 - size**0.5:
            runs, start = others, "prior"
    if not all(len(run.points) for run in runs):
        raise FreerunError("The sampler found too few runs that get through the data. Narrow the ranges.")

    points = np.concatenate([run.points for run in runs]).reshape(-1, size)
    first = task.params + task.local
    names = first + [f"{name}[{record}]" for record in range(1, len(task.experiments)) for name in task.local]
    noise, residuals = likelihood.noise(points, random)
    samples = {
        name: values for name, values in zip(names, task.unknowns_at(points).T, strict=True) if is_users(name)
    } | noise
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
    least = 80 * (size + 2)
    return (
        max(2000, 3 * least)
        if request.particles is None
        else whole_number(request.particles, "particles", least, MOST_PARTICLES),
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
