"""`GPNARX`."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np

from ..._base.arrays import Array, Mask
from ..._base.errors import positive_number, unknown_name, whole_number
from ..._data.experiment import Experiment
from ..._display.text import aligned
from ..._engine.builder import Builder
from ..._engine.formulas import Formulas, Function, Signal, total
from ..._engine.graph import Expansion
from ..._engine.run import FreeRun
from ..._engine.system import System, TrainingSummary
from ..._estimation.estimate import Context, Estimate
from ..._estimation.training import Training
from ..._io.model_file import restored
from ..blackbox import Lagged, Reader, Recursion
from ..lags import Lags, LagsLike
from .fitting import Scaling, fit_process, sampled_spread
from .kernels import Kernel, parts_of
from .lag_sets import LagForm
from .member import Member, averaged


class GPNARX(Lagged):
    """A Gaussian process from past outputs and inputs to the next output, which assumes no form and gives bands.

    Args:
        y_lags: A whole number n for the lags 1 to n, or a list of just those lags. For channels that differ,
            a list of lists or a dict by name. Left out, they are chosen.
        u_lags: The same for the inputs, where n means 0 to n.
        lag_multiplier: Spreads the lags out: with 2, those of an output are 1, 3, 5, ... and of an input 0, 2, 4, ...
        kernel: "rbf", "matern32", "matern52" or "linear", or a sum of them. Each has a length scale for every lag.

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

        def changed(kernel: Kernel) -> Kernel:
            return replace(kernel, logs=tuple(logs.get(next(labels), log) for log in kernel.logs))

        model._members = tuple(
            each.with_kernels([changed(own.kernel) for own in each.posteriors]) for each in self._fits
        )
        return model if values else self

    def _identify(self, training: Training, context: Context) -> Estimate:
        found = fit_process(
            self._form,
            self._kernel,
            training,
            context.control,
            fixed=self._fixed_lags,
            polish=context.polish,
            criterion=context.criterion,
            loss=context.loss,
            threads=context.threads,
        )
        model = self._changed()
        model._members, model._scaling = found.members, found.scaling
        model._held_out = found.training, found.held_out
        criterion = "one_step" if context.criterion == "one_step" else "free_run"
        return Estimate(
            model,
            found.message,
            criterion=criterion,
            has_equation_error=True,
            evaluations=found.fits,
            notes=found.notes,
        )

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
        # So far out that only the linear part is left, and its square is still finite.
        signals = self._standardised(np.nan_to_num(outputs), inputs).clip(-1e6, 1e6)
        before = np.arange(-lead, 0) % len(signals) if experiment.periodic else np.zeros(lead, int)
        signals = np.concatenate([signals[before], signals])
        if run:
            known = max(run.start.first, 0)
            is_fed = np.tile(np.arange(len(signals))[:, None] < lead + known, len(noise))
            spread = sampled_spread(self._fits, signals, is_fed, lead, noise, seed) * self._scaling.widening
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
                if len(self.outputs) > 1:
                    prefix += f"{output}: "
                labels += [prefix + name for name in [*names, "noise variance"]]
        return labels

    def _standardised(self, outputs: Array, inputs: Array) -> Array:
        return (np.hstack([outputs, inputs]) - self._scaling.centres) / self._scaling.spreads

    def _run_ahead(self, system: System, outputs: Array, inputs: Array, is_fed: Mask, horizon: int) -> Array:
        count = outputs.shape[1]
        with np.errstate(all="ignore"):
            run = averaged(self._fits, self._standardised(outputs, inputs), is_fed, self.longest_lag, horizon)
            return run * self._scaling.spreads[:count] + self._scaling.centres[:count]

    def _describe(self) -> dict[str, Any]:
        lags = {"y_lags": self._form.y_lags.stated, "u_lags": self._form.u_lags.stated}
        form = lags | {"lag_multiplier": self._form.multiplier, "kernel": self._kernel}
        if not self._members:
            return {"form": form, "fit": None}
        return {
            "form": form,
            "fit": {"scaling": asdict(self._scaling), "members": [m.describe() for m in self._members]},
        }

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
