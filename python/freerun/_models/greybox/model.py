"""`GreyBox`."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, unknown_name, warn
from ..._base.settings import as_threads
from ..._data import Data, Ports, Records, measured_records
from ..._data.experiment import Experiment
from ..._data.timing import discrete_interval
from ..._display.text import aligned
from ..._engine.bands import deviations
from ..._estimation.report import Report, heading
from ..._estimation.robust import check_loss
from ..._estimation.uncertainty import Uncertainty
from ..._io.json import restored
from ..._search import Control
from ..base import FreeRun, Model, restored_model
from ..gp import GPNARX
from ..gp.wild import is_wild
from ..lagged import Training
from ..narx import NARX, Linear
from .correction import EXACT, Correction, Trial, blended, corrected
from .physics import Physics, output_limits, physics_of, state_names

_MODES = ("auto", "residual", "feature")
# The share of the held-out squared error that a black part must save. Picked from many, it saves some by luck.
_LEAST_GAIN = 0.15
# The white box was fitted to the held-out blocks too, so their errors are a little small.
_MARGIN = 1.15


@dataclass(frozen=True)
class Findings:
    dt: float | None
    errors: tuple[float, ...]
    """The size that 95 % of the white box's training errors stayed within."""
    left: tuple[float, ...]
    """The same for the held-out errors with the black part."""
    report: Report | None


class GreyBox(Model):
    """A physical model, and a black box that learns what it misses.

    The black part is trusted only as far as it helped on held-out blocks of the training data, and fades outside
    the range of that data. The white box's output limits hold for the whole.

    Args:
        white: The physical model. If it has been fitted, it is not fitted again.
        black: A `GPNARX`, `NARX` or `Linear`, with any lags or other settings. Left out, `GPNARX()`.
        mode: The black box reads the inputs, its own past, and the white box's outputs and states. With
            "residual" it learns the white box's error, and with "feature" the output itself. "auto" blends
            the two, and leaves the black part out if neither helps.
        states: Which of the white box's states and hidden signals are features: a list, True for all, or False.
    """

    _family = "grey_box"
    _findings: Findings | None = None
    _corrections: tuple[Correction, ...] = ()

    def __init__(
        self,
        white: Model,
        black: GPNARX | NARX | Linear | None = None,
        mode: Literal["auto", "residual", "feature"] = "auto",
        *,
        states: Sequence[str] | bool = True,
    ) -> None:
        if not isinstance(white, Model) or isinstance(white, GreyBox):
            raise FreerunError(f"white must be a model such as an fr.ODE, not {white!r}.")
        if not isinstance(black, GPNARX | NARX | Linear | None):
            raise FreerunError(f"black must be an fr.GPNARX, fr.NARX or fr.Linear, not {black!r}.")
        if mode not in _MODES:
            raise unknown_name("mode", mode, _MODES)
        self._white, self._black, self._mode = white, black or GPNARX(), mode
        self._states = state_names(white, [states] if isinstance(states, str) else states)

    @property
    def white(self) -> Any:
        return self._white

    @property
    def black(self) -> Any:
        """The fitted black part with the larger share, or None if it was left out."""
        return self._corrections[0].black if self._corrections else None if self._findings else self._black

    @property
    def mode(self) -> str:
        """After a fit, "residual" or "feature", or "white" if the black part was left out."""
        return self._corrections[0].mode if self._corrections else "white" if self._findings else self._mode

    @property
    def params(self) -> dict[str, float]:
        """The white box's."""
        return self.white.params

    @property
    def report(self) -> Report | None:
        return self._findings.report if self._findings else None

    @property
    def _input_ports(self) -> Ports:
        return self._white._input_ports

    @property
    def _output_ports(self) -> Ports:
        return self._white._output_ports

    @property
    def _dt(self) -> float | None:
        return self._fitted.dt or self._white._dt

    @property
    def _fitted(self) -> Findings:
        if self._findings is None:
            raise FreerunError("This GreyBox has not been fitted. Use the model that fit returns.")
        return self._findings

    def fit(
        self,
        data: Records,
        *,
        seed: int | None = None,
        method: Any = None,
        polish: bool = True,
        loss: Literal["squares", "huber"] = "squares",
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """A new model. `method` and `polish` are for the black part, and `seed` for a white box that needs a fit.

        `loss="huber"` leaves out the samples that the white box misses wildly, and is passed on to its own fit.

        Raises:
            Interrupted: On Ctrl-C. It is a KeyboardInterrupt, and its `best` is the best model so far.
        """
        if method is not None and isinstance(self._black, GPNARX):
            raise FreerunError(f"A GPNARX is fitted by its likelihood, and takes no method such as {method!r}.")
        check_loss(loss)
        records, model = measured_records(data), copy.copy(self)
        with Control.plain(seed, progress) as control:
            options = {"seed": control.seed, "threads": as_threads(threads), "progress": progress}
            if not self._white._is_ready:
                try:
                    model._white = self.white.fit(records, **options, **({"loss": loss} if loss == "huber" else {}))
                except KeyboardInterrupt as stop:
                    if (best := getattr(stop, "best", None)) is None:
                        raise
                    model._white, control.is_interrupted = best, True
            model._fit_black(records, options | {"method": method, "polish": polish}, loss, control)
        return control.delivered(model)

    def _fit_black(self, records: list[Data], options: dict[str, Any], loss: str, control: Control) -> None:
        runs = [physics_of(self._white, record, self._states, None, None, True) for record in records]
        for place, physics in enumerate(runs):
            if (sample := physics.run.diverged_at) is not None:
                raise FreerunError(
                    f"The white box diverges at sample {sample} of record {place}. Fit it to these records first."
                )
        ports = self._input_ports, self._output_ports
        training = Training.of_experiments(
            self.inputs, self.outputs, [Experiment.of(record, *ports) for record in records]
        )
        residuals = training.measured - np.concatenate([physics.run.outputs for physics in runs])
        if loss == "huber":
            wild = is_wild(residuals - np.nanmedian(residuals, axis=0))
            training, residuals = training.reweighted(np.where(wild, 0.0, 1.0)), np.where(wild, np.nan, residuals)
            runs = [run._replace(residuals=own) for run, own in zip(runs, training.split(residuals), strict=True)]
        spreads, errors = np.sqrt(training.variances), np.nanquantile(np.abs(residuals), 0.95, axis=0)
        trials, notes = self._trials(runs, self._modes(residuals / spreads), options, control)
        kept, gain, left = blended(trials, spreads) if trials else ([], 0.0, errors)
        if self._mode != "auto" and not (kept and options["polish"]):
            kept = [trial.correction for trial in trials]
        self._corrections = tuple(kept if gain > _LEAST_GAIN or self._mode != "auto" else ())
        self._findings = Findings(training.dt, tuple(errors.tolist()), tuple(left.tolist()), None)

        run = np.concatenate(
            [self._corrected(record, physics, None).outputs for record, physics in zip(records, runs, strict=True)]
        )
        how = f"the black part saved {100 * gain:.0f} % of the squared error on held-out blocks"
        notes += ["The black part did not help enough on held-out blocks, and was left out."] * (not self._corrections)
        report = training.report(run, training.after(0)[:, None], control.seed, loss, how, notes)
        self._findings = replace(self._findings, report=report)

    def _modes(self, residuals: Array) -> list[str]:
        """The forms worth fitting, given the white box's standardised errors."""
        if np.nanmax(np.abs(residuals)) <= EXACT:
            return []
        may_be_plain = isinstance(self._black, GPNARX) and self._black._form.u_lags.stated is None and bool(self.inputs)
        modes: list[str] = ["residual", "feature", *["plain"] * may_be_plain] if self._mode == "auto" else [self._mode]
        # No black box can be fitted to an error that never changes, but the output itself does change.
        return modes if (np.nanstd(residuals, axis=0) > EXACT).all() else modes[1:] or ["feature"]

    def _trials(
        self, runs: list[Physics], modes: list[str], options: dict[str, Any], control: Control
    ) -> tuple[list[Trial], list[str]]:
        """The black part in each form that it can be fitted in, and a note on each other."""
        trials, failures = list[Trial](), dict[str, FreerunError]()
        with warnings.catch_warnings():
            # The whole model's report names a wild sample once, and by the user's own channel.
            warnings.filterwarnings("ignore", ".* is wild at ")
            for mode in modes:
                if control.is_interrupted:
                    break
                try:
                    trials += filter(None, [corrected(self._black, runs, self.outputs, mode, options, control)])
                except FreerunError as error:
                    failures[mode] = error
                except KeyboardInterrupt:
                    # What the black part has so far is no grey box. The forms already fitted make one.
                    control.is_interrupted = True
        if failures and not trials and not control.is_interrupted:
            raise FreerunError(f"The black part cannot be fitted. {next(iter(failures.values()))}")
        return trials, [f"The {mode} form could not be fitted. {error}" for mode, error in failures.items()]

    @property
    def _estimation(self) -> Uncertainty | None:
        return self._white._estimation

    def _mean_and_spread(self, record: Data, horizon: int | None, warmup: int | None, seed: int) -> tuple[Array, Array]:
        """As a `GPNARX`'s. With another black part or none, the spread is that of the held-out errors."""
        physics = self._physics(record, 0 if horizon else warmup, None, bool(horizon))
        if horizon:
            mean = np.reshape(self.predict(record), (len(record), -1))
        else:
            mean, diverged_at, _ = self._corrected(record, physics, warmup)
            self._warn_of_divergence(record, diverged_at)
        plain = np.array(self._fitted.errors) / deviations(0.95)
        if not self._corrections:
            return mean, np.broadcast_to(_MARGIN * plain, mean.shape)
        correction = self._corrections[0]
        own, weights = correction.record(physics, record.periodic)
        spread = _MARGIN * np.array(self._fitted.left) / deviations(0.95)
        if isinstance(correction.black, GPNARX):
            spread = correction.black._mean_and_spread(own, horizon, self._warmup(record, physics, warmup), seed)[1]
            spread = spread * (1 if horizon else correction.trust.narrowing)
        return mean, np.maximum(spread, 2 * (1 - weights) * plain)

    def with_params(self, /, **values: Any) -> Self:
        """A copy with other values in the white box, and the same black part."""
        model = copy.copy(self)
        model._white = self.white.with_params(**values)
        model._findings = self._findings and replace(self._findings, report=None)
        return model

    def __str__(self) -> str:
        if self._findings is None:
            return f"GreyBox, not yet fitted, on\n{self._white}"
        facts = self.report.scores() + self.report.facts() if self.report else []
        parts = [f"\nWhite part: {self._white}"]
        parts += [
            f"\nBlack part, {each.trust.share:.0%} in {each.mode} form: {each.black}" for each in self._corrections
        ]
        return "\n".join([heading("GreyBox", self.inputs, self.outputs, self.report), "", *aligned(facts), *parts])

    __repr__ = __str__

    def _physics(
        self, record: Data, warmup: int | None, initial: Mapping[str, float] | None, is_measured: bool = False
    ) -> Physics:
        dt = self._fitted.dt
        if self._corrections:
            discrete_interval(Experiment.of(record, self._input_ports, None), dt)
        states = self._states if self._corrections else []
        is_measured = is_measured or (warmup != 0 and record.y is not None)
        return physics_of(self._white, record, states, warmup, initial, is_measured, bool(self._corrections))

    def _warmup(self, record: Data, physics: Physics, warmup: int | None) -> int:
        if warmup is not None or not self._corrections or record.y is None:
            return physics.run.warmup
        return min(max(physics.run.warmup, *(each.black.longest_lag for each in self._corrections)), len(record))

    def _limited(self, outputs: Array, side: int = 0) -> Array:
        """A band may pass a limit by a little, as a noisy measurement does."""
        lows, highs = output_limits(self._white)
        return np.clip(
            outputs,
            lows - (side < 0) * np.array(self._fitted.errors),
            highs + (side > 0) * np.array(self._fitted.errors),
        )

    def _corrected(self, record: Data, physics: Physics, warmup: int | None) -> FreeRun:
        if not self._corrections:
            return physics.run
        outputs, warmup = physics.run.outputs, self._warmup(record, physics, warmup)
        for correction in self._corrections:
            own, weights = correction.record(physics, record.periodic)
            run, diverged_at, _ = correction.black._free_run(own, warmup, correction.initial(physics, warmup))
            if diverged_at is not None:
                warn(f"The black part diverged at sample {diverged_at}, and is left out of the run from there on.")
            outputs = outputs + correction.trust.share * weights * correction.change(physics, run)
        return FreeRun(self._limited(outputs), physics.run.diverged_at, warmup)

    def _free_run(self, record: Data, warmup: int | None, initial: Mapping[str, float] | None) -> FreeRun:
        physics = self._physics(record, warmup, initial)
        # The user's own start takes the place of the black part's warm-up too.
        return self._corrected(record, physics, warmup if initial is None else physics.run.warmup)

    def _predictions(self, record: Data, horizon: int) -> Array:
        physics = self._physics(record, 0, None, True)
        if not self._corrections:
            return self._white._predictions(record, horizon)
        correction = self._corrections[0]
        own, weights = correction.record(physics, record.periodic)
        found = physics.run.outputs + correction.change(physics, correction.black._predictions(own, horizon))
        # The white box's own prediction reads the measurements, so it is a better refuge than its free run.
        weights = weights * correction.familiarity(physics, horizon)
        if (weights < 1).any():
            white = self._white._predictions(record, horizon)
            white = np.where(np.isnan(white), physics.run.outputs, white)
            found = np.where(weights < 1, weights * found + (1 - weights) * white, found)
        return self._limited(found)

    def _describe(self) -> dict[str, Any]:
        form = {
            "white": self._white._described(),
            "black": self._black._described(),
            "mode": self._mode,
            "states": self._states,
        }
        return form | {
            "fit": self._findings and asdict(self._findings),
            "corrections": [each.describe() for each in self._corrections],
        }

    @classmethod
    def _restore(cls, description: dict[str, Any]) -> Self:
        white, black = (restored_model(description[part]) for part in ("white", "black"))
        model = cls(white, black, description["mode"], states=restored(list[str], description["states"]))  # type: ignore[arg-type]
        if description["fit"] is not None:
            model._findings = restored(Findings, description["fit"])
            model._corrections = tuple(map(Correction.restore, description["corrections"]))
            known = {
                *white.inputs,
                *(f"white {name}" for name in white.outputs),
                *(f"state {n}" for n in model._states),
            }
            blacks = [each.black for each in model._corrections]
            counts = {len(model._findings.errors), len(model._findings.left), *(len(each.outputs) for each in blacks)}
            if counts != {len(white.outputs)} or not all(each.inputs and set(each.inputs) <= known for each in blacks):
                raise ValueError("the black part does not match the white")
        return model
