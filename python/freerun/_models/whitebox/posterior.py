"""A posterior by sequential Monte Carlo (Del Moral, Doucet and Jasra 2006), started from Laplace approximations."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._base.arrays import Array
from ..._base.errors import FreerunError, positive_number, unknown_name, warn, whole_number
from ..._data import Data, Records
from ..._display import html
from ..._display.text import aligned
from ..._engine.bands import deviations
from ..._engine.graph import is_users
from ..._engine.run import first_failure, free_run, run_from, warn_of_divergence
from ..._engine.simulator import Setup
from ..._engine.stepping import joined
from ..._engine.task import Task
from ..._estimation.uncertainty import autoregression
from ..base import Model, banded, system_of
from .diagnosis import covariance_at, of_record
from .polish import descend, quick_derivatives

_RUNS_IN_BANDS = 200
"""They give the scatter to within about 5 %."""
_MOST_UNKNOWNS, _MOST_PARTICLES, _MOST_LAGS = 60, 1_000_000, 12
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


@dataclass(frozen=True)
class Diagnostics:
    seed: int
    runs: int
    """Independent ones, whose samples follow one another."""
    start: str
    """Where the particles were first drawn: from the "prior", or around the minima of the "fit"."""
    stages: int
    evaluations: int
    acceptance: float
    rhat: dict[str, float]
    """Gelman and Rubin's, across the runs. It is near one where they agree."""


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Equally weighted samples of what a model's unknowns and its noise may be, given some records."""

    model: Model
    samples: dict[str, Array]
    """By name. "noise y" is the standard deviation of what drives the noise on `y`, and "colour y 1" its coefficient
    at lag 1. A later record's own values have its number, as in "x[1]"."""
    log_evidence: float
    log_evidence_error: float
    """The Monte Carlo standard error, from the scatter of the runs."""
    diagnostics: Diagnostics
    unknowns: tuple[str, ...]
    _noise: Array
    """Each output's residual, as an RMS over the posterior."""
    fingerprint: str
    """A digest of the measurements."""

    @property
    def mean(self) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.samples.items()}

    @property
    def std(self) -> dict[str, float]:
        return {name: float(values.std(ddof=1)) for name, values in self.samples.items()}

    def intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """With equal tails."""
        deviations(level)
        ends = {name: np.quantile(values, [0.5 - level / 2, 0.5 + level / 2]) for name, values in self.samples.items()}
        return {name: (float(low), float(high)) for name, (low, high) in ends.items()}

    def bands(self, data: Records, *, level: float = 0.95, warmup: int | None = None) -> Any:
        """As a model's `bands`, from the mean of the samples' free runs, their scatter and the noise."""
        reach = deviations(level)

        def runs(record: Data) -> list[Array]:
            mean, spread = self.mean_and_spread(record, warmup)
            return [mean + side * reach * spread for side in (-1, 0, 1)]

        return banded(data, runs)

    def to_arviz(self) -> Any:
        """With each run as a chain. It needs the package arviz."""
        import arviz

        chains = {name: values.reshape(self.diagnostics.runs, -1) for name, values in self.samples.items()}
        return arviz.from_dict(chains if arviz.__version__.startswith("0.") else {"posterior": chains})

    def __str__(self) -> str:
        title, rows, told = self._summary()
        return "\n".join([title, "", *aligned(rows), "", *aligned(told)])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        title, rows, told = self._summary()
        return html.panel(title, html.table(rows), html.table(told, has_header=False))

    def _summary(self) -> tuple[str, Sequence[Sequence[str]], Sequence[Sequence[str]]]:
        mean, std, facts = self.mean, self.std, self.diagnostics
        rows = [("", "mean", "std", "95 % interval", "R-hat")]
        for name, (low, high) in self.intervals().items():
            interval = f"{low:.6g} to {high:.6g}"
            rows.append((name, f"{mean[name]:.6g}", f"{std[name]:.2g}", interval, f"{facts.rhat[name]:.2f}"))
        sampler = f"{facts.runs} runs from the {facts.start}, in up to {facts.stages} stage(s) (seed {facts.seed})"
        told = [("Log evidence", f"{self.log_evidence:.2f} +- {self.log_evidence_error:.2f}"), ("Sampler", sampler)]
        return f"Posterior of {len(self.samples[self.unknowns[0]]):,} samples", rows, told

    def mean_and_spread(self, record: Data, warmup: int | None) -> tuple[Array, Array]:
        if self.model.report and self.model.report.criterion == "one_step":
            advice = "Use its own, with horizon=1."
            raise FreerunError(f"The model was fitted one step ahead, so its free run has no bands. {advice}")
        total = len(self.samples[self.unknowns[0]])
        mean, squares = np.zeros((2, len(record), len(self._noise)))
        system = system_of(self.model)
        experiment = system.experiment(record, warmup != 0 and system.reads_outputs)
        start = free_run(system, experiment, warmup).start
        # The samples of a record's own values are the first record's, and suit only a run that starts as it did.
        own = {name for name in system.graph.local if start.values[name] != system.values[name] or start.first}
        drawn, random = [name for name in self.unknowns if name not in own], np.random.default_rng(0)
        for count, place in enumerate(range(0, total, max(total // _RUNS_IN_BANDS, 1)), 1):
            values = {**start.values, **{name: float(self.samples[name][place]) for name in drawn}}
            if start.sensitivity:
                values |= start.sensitivity(values, random.normal(size=len(values)))
            run = run_from(system, experiment, start._replace(values=values)).outputs
            with np.errstate(all="ignore"):
                # Welford's running mean and sum of squares.
                squares += (run - mean) ** 2 * (count - 1) / count
                mean += (run - mean) / count
        warn_of_divergence(record, first_failure(mean))
        return mean, np.sqrt(squares / count + self._noise**2)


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

    def __init__(self, task: Task, point: Array, setup: Setup, noise: Any, lags: int | None) -> None:
        """`noise` and `lags` are as the user gave them. The residuals at the minimum, `point`, set the usual order."""
        self.task, self.point, self.setup = task, point, setup
        self.names, weights = task.simulator.graph.output_names, task.weights
        for name in np.array(self.names)[np.isnan(task.variances)]:
            raise FreerunError(f"The output {str(name)!r} is never measured, so its noise is unknown. Leave it out.")
        if not isinstance(noise, Mapping):
            noise = {} if noise is None else dict.fromkeys(self.names, noise)
        for name in noise.keys() - set(self.names):
            raise unknown_name("output", name, self.names)
        known = {name: positive_number(value, f"The noise on {name!r}") for name, value in noise.items()}
        errors = [own[~np.isnan(own)] for own in ((task.measured - joined(task.runs(point, setup))) * weights).T]
        floors = (_LEAST_NOISE * weights) ** 2 * task.variances
        fits = []
        for own, floor in zip(errors, floors, strict=True):
            autocovariances = [own[lag:] @ own[: len(own) - lag] / len(own) for lag in range(min(_MOST_LAGS, len(own)))]
            autocovariances[0] += floor
            fits.append(autoregression(np.array(autocovariances), len(own)))
        usual = 0 if known else max(len(taps) for taps, _ in fits)
        self._lags = usual if lags is None else whole_number(lags, "noise_order", 0, _MOST_LAGS)
        self._counts = np.array([len(own) for own in errors])
        self._known = [(known[n] * w) ** 2 if n in known else None for n, w in zip(self.names, weights, strict=True)]
        noises = zip(self._counts, (deviation**2 for _, deviation in fits), floors, self._known, strict=True)
        self.least_variance = max(known or floor for known, floor in zip(self._known, floors, strict=True))
        """Of a weighted residual, however small the fit's are."""
        self.core = _core.Inference(task.problem(replace(setup, noise_lags=self._lags)), [*noises], self._lags)
        prior = math.log(2 * math.log(_MOST_NOISE / _LEAST_NOISE))
        integrals = [math.lgamma(n / 2) - prior for n, own in zip(self._counts, self._known, strict=True) if not own]
        self.constant = float(self._counts @ np.log(weights)) + sum(integrals)
        """What the extension leaves out of the log likelihood."""

    def noise(self, points: Array, random: np.random.Generator) -> tuple[dict[str, Array], Array]:
        """A draw of the noise's level and colour for each point, and each output's RMS residual over them all."""
        size = self._lags + 1
        found, residuals = {}, []
        fits = self.core.noise_fits(points).reshape(len(points), len(self.names), size + 1, size)
        for output, (name, count, weight) in enumerate(zip(self.names, self._counts, self.task.weights, strict=True)):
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


def _modes_of(likelihood: Likelihood, random: np.random.Generator) -> list[Mode]:
    """The fit is one minimum. Descents from random starts look for others that fit nearly as well.

    That is within 30 % on the first part of the records, a wide margin since the descents are rough.
    """
    task, point, setup = likelihood.task, likelihood.point, likelihood.setup
    part = task.start(_SAMPLES_IN_PART / max(map(len, task.experiments)))
    starts = np.vstack([point, random.random((_STARTS, len(point)))])
    ends, costs, _ = part.problem(setup).descend(starts, quick_derivatives(task), _ITERATIONS, 1e-3)
    ends = ends.reshape(starts.shape)
    modes = [_around(task, point, setup, likelihood.least_variance)]
    seen = modes.copy() if part is task else [_around(part, ends[0], setup, likelihood.least_variance)]
    for place in np.argsort(costs):
        if costs[place] < 1.3 * costs[0] + 1e-9 and len(seen) < _MOST_MODES and _is_new(ends[place], seen):
            seen.append(_around(part, ends[place], setup, likelihood.least_variance))
            end = descend(task, ends[place], setup).point
            if _is_new(end, modes):
                modes.append(_around(task, end, setup, likelihood.least_variance))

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


def posterior(model: Model, likelihood: Likelihood, particles: int | None, start: str, seed: int) -> Posterior:
    """It warns at the customary R-hat of 1.2, or at an error in the log evidence that could pass for evidence."""
    task = likelihood.task
    if (size := len(task.unknowns)) > _MOST_UNKNOWNS:
        limit = f"The sampler takes up to {_MOST_UNKNOWNS} unknowns, counting each record's initial states"
        raise FreerunError(f"{limit}, not {size}. Fix some, or use stderr.")
    if start not in ("auto", "fit", "prior"):
        raise unknown_name("start", start, ["auto", "fit", "prior"])
    # Each run then has twenty particles for each dimension, from which to estimate its proposal's covariance.
    least = 20 * _RUNS * (size + 2)
    count = whole_number(max(2000, 3 * least) if particles is None else particles, "particles", least, _MOST_PARTICLES)
    each = math.ceil(count / _RUNS)
    priors = [span.prior_in_box for span in task.ranges]
    normals = [NormalDist(*prior) for prior in priors if prior]
    # The log density at the normals' means, once the ranges have cut them.
    log_peak = sum(math.log(normal.pdf(normal.mean) / (normal.cdf(1) - normal.cdf(0))) for normal in normals)
    random = np.random.default_rng(seed)
    modes = _modes_of(likelihood, random)

    def sampled(modes: list[Mode]) -> list[Sample]:
        parts = [(weight, mean.tolist(), covariance.ravel().tolist()) for weight, mean, covariance, _ in modes]
        return [Sample(*run) for run in likelihood.core.sample((priors, log_peak), parts, each, _RUNS, seed)]

    runs = sampled(modes) if start != "prior" else []
    evaluations = sum(run.evaluations for run in runs)
    is_wide = max(np.diag(mode.covariance).max() for mode in modes) > _WIDE**2
    is_poor_start = any(mode.is_ridge for mode in modes) or any(run.overlap < _LEAST_OVERLAP for run in runs)
    source = "fit"
    if not runs or (start == "auto" and is_wide and is_poor_start):
        others = sampled([])
        evaluations += sum(run.evaluations for run in others)
        # From the prior, a run can miss a narrow basin that the fit found. Log posteriors scatter by sqrt(n / 2).
        typical = [np.mean(run.log_posteriors or [-math.inf]) for run in others + runs]
        if not runs or min(typical[:_RUNS]) > min(typical[_RUNS:]) - 2 - size**0.5:
            runs, source = others, "prior"
    if not all(len(run.points) for run in runs):
        raise FreerunError("The sampler found too few runs that get through the data. Narrow the ranges.")

    points = np.concatenate([run.points for run in runs]).reshape(-1, size)
    names = task.params + [of_record(name, record) for record in range(len(task.experiments)) for name in task.local]
    noise, residuals = likelihood.noise(points, random)
    columns = zip(names, task.unknowns_at(points).T, strict=True)
    samples = {name: values for name, values in columns if is_users(name)} | noise
    logs = np.array([run.log_evidence for run in runs])
    chains = np.reshape([*samples.values()], (len(samples), _RUNS, -1))
    within, between = chains.var(axis=2).mean(axis=1), chains.mean(axis=2).var(axis=1, ddof=1)
    rhat = dict(zip(samples, np.sqrt(1 + between / np.where(within > 0, within, np.inf)).tolist(), strict=True))
    error, worst = float(logs.std(ddof=1) / _RUNS**0.5), max(rhat, key=rhat.__getitem__)
    if rhat[worst] > 1.2 or error > 1.5:
        signs = f"R-hat is {rhat[worst]:.2f} for {worst!r}, and the log evidence has an error of {error:.1f}"
        advice = "Use more particles, or fix a parameter that the data cannot determine."
        warn(f"The sampler's runs disagree: {signs}. {advice}")
    stages, acceptance = max(run.stages for run in runs), float(np.mean([run.acceptance for run in runs]))
    diagnostics = Diagnostics(seed, _RUNS, source, stages, evaluations, acceptance, rhat)
    log_evidence = float(np.logaddexp.reduce(logs)) - math.log(_RUNS) + likelihood.constant
    unknowns = tuple(filter(is_users, task.params + task.local))
    fingerprint = hashlib.sha256(task.measured.tobytes()).hexdigest()
    return Posterior(model, samples, log_evidence, error, diagnostics, unknowns, residuals, fingerprint)
