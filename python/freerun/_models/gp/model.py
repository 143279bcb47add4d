"""`GPNARX`: its fit from start to end, the runs that it averages, and the width of its bands."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..._base.arrays import Array, Mask
from ..._base.errors import positive_number, unknown_name, whole_number
from ..._data.experiment import Experiment
from ..._display.text import aligned
from ..._engine.bands import deviations
from ..._engine.builder import Builder
from ..._engine.formulas import Formulas, Function, Signal, total
from ..._engine.graph import Expansion
from ..._engine.run import FreeRun
from ..._engine.system import System, TrainingSummary
from ..._estimation.estimate import Context, Estimate
from ..._estimation.residuals import huber_thresholds
from ..._estimation.training import Training
from ..._io.model_file import restored
from ..._search.executors import one_blas_thread
from ..blackbox import Lag, Lagged, Lags, LagsLike, Reader, Recursion
from ..narx.linear import likely_delays
from .process import Member, Posterior, averaged, bounded, parts_of
from .selection import FOLDS, FixedLags, LagForm, Selection, lag_sets, longest_lag

_TRAJECTORIES = 64  # They give a standard deviation to within a tenth at each sample.
_BATCH = 8  # So many at a time, to bound the memory.
_CALIBRATION_ROWS = 3000  # Plenty for the median of their scatter,
_HALTED_CALIBRATION_ROWS = 200  # and as few as will do.
_MARGIN = 1.1  # The members were picked for their held-out errors. Without it, 95 % bands held 93 % of new samples.


@dataclass(frozen=True)
class Scaling:
    centres: tuple[float, ...]
    spreads: tuple[float, ...]
    """Of the outputs and then the inputs."""
    noise: tuple[float, ...]
    """The standard deviation of each output's innovations, standardised."""
    widening: tuple[float, ...]
    """What the sampled trajectories' scatter is multiplied by, to cover the errors on held-out blocks."""


class GPNARX(Lagged):
    """A Gaussian process from past outputs and inputs to the next output, which assumes no form and gives bands.

    Parameters
    ----------
    y_lags
        A whole number n for the lags 1 to n, or a list of just those lags. For channels that differ, a list of lists or
        a dict by name. Left out, they are chosen.
    u_lags
        The same for the inputs, where n means 0 to n.
    lag_multiplier
        Spreads the lags out: with 2, those of an output are 1, 3, 5, ... and of an input 0, 2, 4, ...
    kernel
        "rbf", "matern32", "matern52" or "linear", or a sum of them. Each has a length scale for every lag.

    Examples
    --------
    >>> import numpy as np
    >>> import freerun as fr
    >>> u = np.random.default_rng(0).uniform(-1, 1, 200)
    >>> data = fr.Data(u[1:], np.sin(3 * u[:-1]))
    >>> fr.GPNARX(y_lags=1, u_lags=1).fit(data[:150]).score(data[150:]).nmse < 0.01
    True
    """

    _family = "gpnarx"
    _members: tuple[Member, ...] = ()
    _scaling: Scaling
    _fixed_lags: Mapping[str, list[int]] = {}
    """For a grey box: the inputs that are read at just those lags."""
    _held_out: tuple[Training, Array] | None = None
    """Just after a fit: the records that it used, and the free run through each block by the fit to the others."""

    def __init__(
        self,
        y_lags: LagsLike = None,
        u_lags: LagsLike = None,
        *,
        lag_multiplier: int | None = None,
        kernel: str = "rbf+linear",
    ) -> None:
        multiplier = None if lag_multiplier is None else whole_number(lag_multiplier, "lag_multiplier", 1, 1000)
        self._form = LagForm(Lags.of(y_lags, "y_lags", 1), Lags.of(u_lags, "u_lags", 0), multiplier)
        self._kernel = "+".join(parts_of(kernel))

    @property
    def regressor(self) -> Any:
        """The `GaussianProcessRegressor` with most weight in the average, for the first output. See `regressors`."""
        return self.regressors[0][0]

    @property
    def regressors(self) -> list[list[Any]]:
        """For each fit in the average, one for each output. They take the `lags`, and all signals are standardised."""
        return [[own.regressor for own in member.posteriors] for member in self._fits]

    @property
    def lags(self) -> list[list[str]]:
        """For each fit in the average, the lagged signals that it reads."""
        return [[lag.name(self.outputs + self.inputs) for lag in member.lags] for member in self._fits]

    @property
    def params(self) -> dict[str, float]:
        """The kernels' variances and length scales, for standardised signals."""
        logs = (log for member in self._fits for own in member.posteriors for log in own.kernel.logs)
        return dict(zip(self._labels(), np.exp(list(logs)).tolist(), strict=True))

    @property
    def longest_lag(self) -> int:
        return max(member.lead for member in self._fits)

    @property
    def _fits(self) -> tuple[Member, ...]:
        if not self._members:
            raise self._unfitted()
        return self._members

    def with_params(self, /, **values: float) -> Self:
        """A copy with other hyperparameters, conditioned on the same points."""
        for name in values.keys() - set(self._labels()):
            raise unknown_name("parameter", name, self._labels())
        logs = {name: float(np.log(positive_number(value, name))) for name, value in values.items()}
        labels, model = iter(self._labels()), self._changed()

        def changed(old: Posterior) -> Posterior:
            kernel = replace(old.kernel, logs=tuple(logs.get(next(labels), log) for log in old.kernel.logs))
            return old if kernel == old.kernel else Posterior.exact(kernel, old.points, old.targets)

        model._members = tuple(replace(each, posteriors=tuple(map(changed, each.posteriors))) for each in self._fits)
        return model if values else self

    def _identify(self, training: Training, context: Context) -> Estimate:
        found = fit_process(self._form, self._kernel, training, context, self._fixed_lags)
        model = self._changed()
        model._members, model._scaling = found.members, found.scaling
        model._held_out = found.training, found.held_out
        criterion = "one_step" if context.criterion == "one_step" else "free_run"
        estimate = Estimate(model, found.message, criterion=criterion, has_equation_error=True)
        return replace(estimate, evaluations=found.fits, notes=found.notes)

    def _recursions(self, build: Builder, read: Reader, param: Callable[[str, float], Any]) -> list[Recursion]:
        centres, spreads, recursions = self._scaling.centres, self._scaling.spreads, []
        for run, member in enumerate(self._fits):
            z = [(read(run, lag) - centres[lag.signal]) * (1 / spreads[lag.signal]) for lag in member.lags]
            values = []
            for output, own in enumerate(member.posteriors):
                terms = list[Any]()
                for part, variance, lengths in own.kernel.terms():
                    if part == "linear":
                        terms.append(variance * float(own.weights.sum()))
                        terms += [a * b for a, b in zip((variance * own.weights @ own.points).tolist(), z, strict=True)]
                    else:
                        terms.append(build.expansion(Expansion(part, lengths, own.points, variance * own.weights), z))
                values.append(centres[output] + spreads[output] * total(terms))
            recursions.append(Recursion(member.share, values))
        return recursions

    def _system(self) -> System:
        size = sum(len(own.weights) for member in self._fits for own in member.posteriors)
        return self._lagged_system(size=size, formulas=self._formulas, spread=self._spread)

    def _formulas(self, numeric: bool) -> Formulas:
        names, count = self.outputs + self.inputs, len(self.outputs)
        found, meaning = Formulas(True, names), f"the mean of a Gaussian process with the kernel {self._kernel}"
        advice = "A GPNARX is a sum over its training points, with no compact equations. Use to_c or to_latex."
        runs = [list(self.outputs)]
        if len(self._fits) > 1:
            runs = [[found.fresh([f"{name}_{n + 1}"]) for name in self.outputs] for n in range(len(self._fits))]
            for output, name in enumerate(self.outputs):
                terms = [member.share * found.signal(own[output]) for member, own in zip(self._fits, runs, strict=True)]
                found.equate(found.signal(name), total(terms))
        for member, own in zip(self._fits, runs, strict=True):
            reads = tuple(Signal(own[signal] if signal < count else names[signal], lag) for signal, lag in member.lags)
            for name in own:
                found.equate(found.signal(name), found.leaf("function", Function("GP", reads, meaning, advice)))
        return found

    def _spread(self, system: System, experiment: Experiment, run: FreeRun | None, mean: Array, seed: int) -> Array:
        lead, noise, measured = self.longest_lag, np.array(self._scaling.noise), experiment.measured
        inputs = np.array(experiment.inputs).reshape(-1, len(experiment)).T
        outputs = mean if run or measured is None else np.where(np.isnan(measured), mean, measured)
        signals = (np.c_[np.nan_to_num(outputs), inputs] - self._scaling.centres) / self._scaling.spreads
        before = np.arange(-lead, 0) % len(signals) if experiment.periodic else np.zeros(lead, int)
        # Clipped so far out that only the linear part is left, and its square is still finite.
        signals = np.concatenate([signals[before], signals]).clip(-1e6, 1e6)
        if run:
            known = max(run.start.first, 0)
            is_fed = np.tile(np.arange(len(signals))[:, None] < lead + known, len(noise))
            spread = _sampled_spread(self._fits, signals, is_fed, lead, noise, seed) * self._scaling.widening
            # The warm-up's outputs are the measured ones, whatever the process makes of the past before them.
            spread[:known] = np.minimum(spread[:known], noise)
        else:
            variances = (each.share * each.standard_deviations(signals, lead) ** 2 for each in self._fits)
            spread = np.sqrt(noise**2 + sum(variances))
        return spread * self._scaling.spreads[: len(noise)]

    def _stated(self) -> str:
        return f" with the kernel {self._kernel}"

    def _body(self) -> list[str]:
        rows = [("share", "noise", "lags")]
        for member in self._fits:
            pairs = zip(member.posteriors, self._scaling.spreads, strict=False)
            noises = ", ".join(f"{own.kernel.noise**0.5 * spread:.3g}" for own, spread in pairs)
            reads = []
            for signal, name in enumerate(self.outputs + self.inputs):
                if lags := [str(lag) for own, lag in member.lags if own == signal]:
                    reads.append(f"{name} {', '.join(lags if len(lags) < 6 else [*lags[:2], '...', lags[-1]])}")
            rows.append((f"{member.share:.2f}", noises, "; ".join(reads)))
        return aligned(rows)

    def _facts(self) -> list[tuple[str, str]]:
        return [("Kernel", self._kernel), *super()._facts()]

    def _labels(self) -> list[str]:
        labels = []
        for number, lags in enumerate(self.lags, 1):
            names = []
            for part in parts_of(self._kernel):
                names.append(f"{part} variance")
                if part != "linear":
                    names += [f"{part} length {lag}" for lag in lags]
            for output in self.outputs:
                prefix = f"{number}: " if len(self._fits) > 1 else ""
                prefix += f"{output}: " if len(self.outputs) > 1 else ""
                labels += [prefix + name for name in [*names, "noise variance"]]
        return labels

    def _run_ahead(self, system: System, outputs: Array, inputs: Array, is_fed: Mask, horizon: int) -> Array:
        count, centres, spreads = outputs.shape[1], self._scaling.centres, self._scaling.spreads
        with np.errstate(all="ignore"):
            run = averaged(self._fits, (np.c_[outputs, inputs] - centres) / spreads, is_fed, self.longest_lag, horizon)
            return run * spreads[:count] + centres[:count]

    def _describe(self) -> dict[str, Any]:
        lags = {"y_lags": self._form.y_lags.stated, "u_lags": self._form.u_lags.stated}
        form = lags | {"lag_multiplier": self._form.multiplier, "kernel": self._kernel}
        members = [member.describe() for member in self._members]
        return {"form": form, "fit": {"scaling": asdict(self._scaling), "members": members} if members else None}

    @classmethod
    def _restore(cls, description: dict[str, Any], training: TrainingSummary | None) -> Self:
        model, saved = object.__new__(cls), description["fit"]
        GPNARX.__init__(model, **description["form"])
        if training:
            model._scaling = scaling = restored(Scaling, saved["scaling"])
            outputs, signals = len(training.outputs), len(training.outputs + training.inputs)
            model._members = tuple(Member.restore(own, model._kernel, outputs, signals) for own in saved["members"])
            sizes = [*map(len, vars(scaling).values())]
            if sizes != [signals, signals, outputs, outputs] or min(scaling.spreads) < 1e-150 or not model._members:
                raise ValueError("the scaling does not match the channels")
        return model


class ProcessFit(NamedTuple):
    members: tuple[Member, ...]
    scaling: Scaling
    training: Training
    """Without the records that were too short to use."""
    held_out: Array
    """The free run through each block by the fit to the others, in the outputs' units, and NaN where there is none."""
    message: str
    notes: list[str]
    fits: int


def fit_process(form: LagForm, kernel: str, training: Training, context: Context, fixed: FixedLags) -> ProcessFit:
    """If it is halted, this is the best so far."""
    control, polish = context.control, context.polish
    delays = [0] * len(training.inputs)
    if form.u_lags.stated is None:
        with control.stoppable():
            control.check()
            delays = likely_delays(training, context.threads)
    sets = lag_sets(form, training, fixed, delays)
    lead = longest_lag(sets)
    used = training.longer_than(lead)
    count = len(used.outputs)
    centres = used.signals.mean(axis=0)
    # An input that never changes is scaled to nothing, by a number that can still be saved.
    spreads = np.r_[np.sqrt(used.variances), np.where(used.moves, used.signals[:, count:].std(axis=0), 1e300)]
    signals = (used.signals - centres) / spreads
    stated = Selection(used, signals, lead, parts_of(kernel), context.criterion == "one_step", control)

    # The matrices are small enough that a second thread of linear algebra only gets in the way.
    importlib.import_module(".regressor", __package__)  # Its libraries must be loaded before their threads are limited.
    with one_blas_thread():
        stated.search(sets, polish)
        selection = _reweighted(stated, sets, polish) if context.loss == "huber" else stated
        picks = selection.picks()
        members = tuple(replace(candidate.member, share=share) for candidate, share in picks)
        held_out = sum((share * selection.run(candidate.folds, False) for candidate, share in picks), np.zeros(1))
        calibration = None
        with control.stoppable():
            members = tuple(map(selection.refitted, members))
            control.check()
            calibration = _calibrated(members, stated, held_out, _CALIBRATION_ROWS)
        calibration = calibration or _calibrated(members, stated, held_out, _HALTED_CALIBRATION_ROWS)

    fits = len(selection.candidates)
    how = "one-step error" if selection.is_one_step else "free run"
    message = f"{fits} fits were compared by {how} on held-out blocks" if polish else "by marginal likelihood"
    message += f"; the held-out NMSE is {100 * selection.cost(held_out):.4g} % in free run"
    notes = [] if kernel == "linear" else used.two_level_notes()
    if short := len(training.lengths) - len(used.lengths):
        notes.append(f"{short} record(s) no longer than the longest lag tried, {lead}, were left out.")
    if lowered := (selection.training.shares < used.shares).sum():
        notes.append(f"The Huber loss gave less weight to {lowered} measurement(s).")
    if any(candidate.is_stretched for candidate, _ in picks):
        notes.append("Length scales of twice the likeliest did better on held-out blocks, and are in the average.")
    if sizes := [len(own.points) for each in members for own in each.posteriors if own.samples_per_point > 1]:
        notes.append(f"To save time, the process is approximated through {max(sizes)} inducing points.")
    if control.status:
        notes.append("The fit was cut short, so it may have tried fewer lags and used only some of the samples.")
    scaling = Scaling(*(tuple(values.tolist()) for values in (centres, spreads, *calibration)))
    return ProcessFit(members, scaling, used, held_out * spreads[:count] + centres[:count], message, notes, fits)


def _reweighted(stated: Selection, sets: Sequence[tuple[Lag, ...]], polish: bool) -> Selection:
    """Iteratively reweighted least squares, with Huber's weight min(1, k / |e|) on the held-out innovations e.

    A cheap round on the best lags sharpens the weights for a second on them all. A round that is halted is dropped.
    """
    selection = stated
    with stated.control.stoppable():
        for tried in [stated.picks()[0][0].member.lags], sets:
            stated.control.check()
            run = selection.run(selection.picks()[0][0].folds, True, len(stated.targets))
            errors = (run - stated.targets) * np.sqrt(stated.weights)
            thresholds = np.array(huber_thresholds(errors, np.ones(errors.shape[1])))
            trial = replace(stated, training=stated.training.reweighted(1 / np.fmax(np.abs(errors) / thresholds, 1)))
            trial.search(tried, polish)
            stated.control.check()
            selection = trial
    return selection


def _sampled_spread(members: Sequence[Member], signals: Array, fed: Mask, lead: int, noise: Array, seed: int) -> Array:
    """The root mean square distance of sampled trajectories from a run, which `signals` holds, from row `lead` on.

    Each is driven by the innovations and by the posterior standard deviation along the run, and feeds them back.
    """
    random = np.random.default_rng(seed)
    mean = signals[lead:, : len(noise)]
    squares = []
    for member in members:
        one_step = np.hypot(noise, member.standard_deviations(signals, lead))
        for _ in range(max(round(member.share * _TRAJECTORIES / _BATCH), 1)):
            runs = member.disturbed(signals, fed, lead, one_step * random.normal(size=(_BATCH, *mean.shape)))
            squares.append(np.mean(bounded(runs - mean) ** 2, axis=0))
    return np.sqrt(np.mean(squares, axis=0))


def _calibrated(members: Sequence[Member], selection: Selection, held_out: Array, rows: int) -> tuple[Array, Array]:
    """`Scaling.noise` and `Scaling.widening`, for a new measurement of average weight."""
    lead, weights = selection.lead, selection.weights
    errors = sum(each.share * selection.run([each] * FOLDS, True) for each in members) - selection.targets
    # A fit absorbs its leverage's share of the noise. The floor is for one that all but interpolates.
    leverage = sum(each.share * np.array([own.leverage for own in each.posteriors]) for each in members)
    mean_squares = np.nansum(weights * errors**2, axis=0) / np.maximum(np.isfinite(errors).sum(axis=0), 1)
    noise = np.sqrt(mean_squares / np.maximum(1 - leverage, 0.1)) + 1e-12  # Never zero, since it is divided by.

    sample = max(selection.training.split(selection.signals), key=len)[: lead + rows].copy()
    is_fed = np.zeros((len(sample), len(noise)), bool)
    sample[lead:, : len(noise)] = bounded(averaged(members, sample, is_fed, lead))
    spread = np.median(_sampled_spread(members, sample, is_fed, lead, noise, 0), axis=0)
    # An output with nothing held out is given the spread of the signal itself.
    quantiles = np.full(len(noise), deviations(0.95))
    for output, sizes in enumerate(np.abs(held_out - selection.targets).T):
        if (counts := np.isfinite(sizes)).any():
            quantiles[output] = np.quantile(sizes[counts], 0.95, weights=weights[counts, output], method="inverted_cdf")
    return noise, _MARGIN * quantiles / (deviations(0.95) * spread)
