"""`GPNARX`."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, Literal, Self

import numpy as np

from ..._base.arrays import Array, Mask
from ..._base.errors import FreerunError, positive_number, unknown_name, whole_number
from ..._base.settings import as_threads
from ..._data import Data, Records
from ..._display.text import aligned
from ..._estimation.report import heading
from ..._estimation.robust import check_loss
from ..._io.json import restored
from ..._search import Control
from ..lagged import Frame, Lagged, Lags, LagsLike, Training
from .fitting import Scaling, fit_process, sampled_spread
from .kernels import Kernel, parts_of
from .lag_sets import LagForm
from .member import Member, averaged
from .wild import without_wild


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

    def fit(
        self,
        data: Records,
        *,
        seed: int | None = None,
        method: None = None,
        polish: bool = True,
        loss: Literal["squares", "huber"] = "squares",
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """A new model: the average of the few processes that run best on held-out blocks of `data`.

        Args:
            data: An evenly sampled record, or a list of them. No lag reads across a join or a gap.
            seed: The fit draws nothing at random, so this changes nothing.
            method: There is only one.
            polish: Without it, this is the one process with the greatest marginal likelihood, with no prior.
                That is the method of Worden et al., and it often overfits.
            loss: "huber" leaves wild samples out.
            threads: How many to use. Left out, every core.
            progress: Whether to show a bar. Left out, one appears on a terminal when a fit is long.

        Raises:
            Interrupted: On Ctrl-C. It is a KeyboardInterrupt, and its `best` is the best model so far.
        """
        if method is not None:
            raise FreerunError(f"A GPNARX is fitted by its likelihood, and takes no method such as {method!r}.")
        check_loss(loss)
        with Control.plain(seed, progress) as control:
            fitted = self._fit(
                without_wild(data) if loss == "huber" else Training.of(data),
                {},
                polish,
                loss,
                as_threads(threads),
                control,
            )
        return control.delivered(fitted)

    def _fit(
        self,
        training: Training,
        fixed: Mapping[str, list[int]],
        polish: bool,
        loss: str,
        threads: int | None,
        control: Control,
    ) -> Self | None:
        found = fit_process(
            self._form, self._kernel, training, control, fixed=fixed, polish=polish, loss=loss, threads=threads
        )
        model, training = copy.copy(self), found.training
        model._members, model._scaling, model._held_out = found.members, found.scaling, (training, found.held_out)
        lead, count = model.longest_lag, len(training.outputs)
        runs = training.split(training.signals[:, :count].copy())
        for run, inputs in zip(runs, training.split(training.signals[:, count:]), strict=True):
            run[lead:] = np.nan_to_num(model._run_free(run[:lead], inputs), nan=1e100).clip(-1e100, 1e100)
        counts = training.after(lead)[:, None]
        report = training.report(np.concatenate(runs), counts, control.seed, loss, found.message, found.notes)
        model._known_frame = training.frame(replace(report, evaluations=found.fits))
        return model

    def _mean_and_spread(self, record: Data, horizon: int | None, warmup: int | None, seed: int) -> tuple[Array, Array]:
        if horizon:
            mean, known = np.reshape(self.predict(record), (len(record), -1)), len(record)
        else:
            mean, _, known = self._checked_run(record, warmup, None)
        lead, (inputs, measured), noise = (
            self.longest_lag,
            self._signals(record, known > 0),
            np.array(self._scaling.noise),
        )
        outputs = np.where(np.isnan(measured), mean, measured) if horizon and measured is not None else mean
        signals = self._standardised(np.nan_to_num(outputs), inputs).clip(-1e6, 1e6)
        before = np.arange(-lead, 0) % len(signals) if record.periodic else np.zeros(lead, int)
        signals = np.concatenate([signals[before], signals])
        if horizon:
            spread = np.sqrt(
                noise**2 + sum(each.share * each.standard_deviations(signals, lead) ** 2 for each in self._fits)
            )
        else:
            is_fed = np.tile(np.arange(len(signals))[:, None] < lead + known, len(noise))
            spread = sampled_spread(self._fits, signals, is_fed, lead, noise, seed) * self._scaling.widening
            # The warm-up's outputs are the measured ones, whatever the process makes of the past before them.
            spread[:known] = np.minimum(spread[:known], noise)
        return mean, spread * self._scaling.spreads[: len(noise)]

    def with_params(self, /, **values: float) -> Self:
        """A copy with other hyperparameters, conditioned on the same points."""
        for name in values.keys() - set(self._labels()):
            raise unknown_name("parameter", name, self._labels())
        logs = {name: float(np.log(positive_number(value, name))) for name, value in values.items()}
        labels, model = iter(self._labels()), copy.copy(self)

        def changed(kernel: Kernel) -> Kernel:
            return replace(kernel, logs=tuple(logs.get(next(labels), log) for log in kernel.logs))

        model._members = tuple(
            each.with_kernels([changed(own.kernel) for own in each.posteriors]) for each in self._fits
        )
        model._known_frame = replace(self._frame, report=None) if values else self._frame
        return model

    def __str__(self) -> str:
        if not self._members:
            return f"GPNARX with the kernel {self._kernel}, not yet fitted"
        rows = [("share", "noise", "lags")]
        for member in self._members:
            noises = (
                own.kernel.noise**0.5 * spread
                for own, spread in zip(member.posteriors, self._scaling.spreads, strict=False)
            )
            each = (
                (name, [str(lag) for own, lag in member.lags if own == signal])
                for signal, name in enumerate(self.outputs + self.inputs)
            )
            lags = (
                f"{name} {', '.join(own if len(own) < 6 else [*own[:2], '...', own[-1]])}" for name, own in each if own
            )
            rows.append((f"{member.share:.2f}", ", ".join(f"{noise:.3g}" for noise in noises), "; ".join(lags)))
        facts = [("Kernel", self._kernel), *([("Sample time", f"{self._dt:g}")] if self._dt else [])]
        facts += self.report.scores() + self.report.facts() if self.report else []
        return "\n".join(
            [heading("GPNARX", self.inputs, self.outputs, self.report), "", *aligned(rows), "", *aligned(facts)]
        )

    __repr__ = __str__

    def _labels(self) -> list[str]:
        labels = []
        for number, lags in enumerate(self.lags, 1):
            names = [
                name
                for part in parts_of(self._kernel)
                for name in [f"{part} variance", *[f"{part} length {lag}" for lag in lags if part != "linear"]]
            ]
            for output in self.outputs:
                prefix = f"{number}: " * (len(self._fits) > 1) + f"{output}: " * (len(self.outputs) > 1)
                labels += [prefix + name for name in [*names, "noise variance"]]
        return labels

    def _standardised(self, outputs: Array, inputs: Array) -> Array:
        return (np.hstack([outputs, inputs]) - self._scaling.centres) / self._scaling.spreads

    def _run(self, outputs: Array, inputs: Array, is_fed: Mask) -> Array:
        return self._run_ahead(outputs, inputs, is_fed, 1)

    def _run_ahead(self, outputs: Array, inputs: Array, is_fed: Mask, horizon: int) -> Array:
        count = outputs.shape[1]
        with np.errstate(all="ignore"):
            run = averaged(self._fits, self._standardised(outputs, inputs), is_fed, self.longest_lag, horizon)
            return run * self._scaling.spreads[:count] + self._scaling.centres[:count]

    def _describe(self) -> dict[str, Any]:
        form = {
            "y_lags": self._form.y_lags.stated,
            "u_lags": self._form.u_lags.stated,
            "lag_multiplier": self._form.multiplier,
        }
        fit = self._members and {
            "frame": asdict(self._frame),
            "scaling": asdict(self._scaling),
            "members": [each.describe() for each in self._members],
        }
        return {"form": form | {"kernel": self._kernel}, "fit": fit or None}

    @classmethod
    def _restore(cls, description: dict[str, Any]) -> Self:
        model, saved = cls(**description["form"]), description["fit"]
        if saved is not None:
            model._known_frame, model._scaling = frame, scaling = (
                restored(Frame, saved["frame"]),
                restored(Scaling, saved["scaling"]),
            )
            outputs, signals = len(frame.outputs), len(frame.outputs + frame.inputs)
            model._members = tuple(Member.restore(own, model._kernel, outputs, signals) for own in saved["members"])
            if (
                [*map(len, vars(scaling).values())] != [signals, signals, outputs, outputs]
                or min(scaling.spreads) < 1e-150
                or not model._members
            ):
                raise ValueError("the scaling does not match the channels")
        return model
