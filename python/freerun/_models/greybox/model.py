"""`GreyBox`."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, unknown_name
from ..._data import Ports
from ..._data.experiment import Experiment, timed_for_ode
from ..._display.text import aligned
from ..._engine.analysis import output_limits
from ..._engine.bands import deviations
from ..._engine.builder import Builder
from ..._engine.formulas import Formulas, Function, formulas_of
from ..._engine.kalman import predictions
from ..._engine.run import FreeRun, downstream, free_run, upstream_run
from ..._engine.system import System, TrainingSummary
from ..._estimation.estimate import Context, Estimate
from ..._estimation.report import heading
from ..._estimation.training import Training
from ..._estimation.uncertainty import Uncertainty
from ..._io.model_file import restored
from ..base import Model, fit_to, system_of
from ..gp import GPNARX
from ..narx import NARX, Linear
from ..registry import described, restored_model
from .correction import Correction, blend_of

_MODES = ("auto", "residual", "feature")
# The white box was fitted to the held-out blocks too, so their errors are a little small.
_MARGIN = 1.15


@dataclass(frozen=True)
class Findings:
    errors: tuple[float, ...]
    """The size that 95 % of the white box's training errors stayed within."""
    left: tuple[float, ...]
    """The same for the held-out errors with the black part."""


class GreyBox(Model):
    """A physical model, and a black box that learns what it misses.

    The black part is trusted only as far as it helped on held-out blocks of the training data, and fades outside
    the range of that data. The white box's output limits hold for the whole.

    Parameters
    ----------
    white
        The physical model. If it has been fitted, it is not fitted again.
    black
        A `GPNARX`, `NARX` or `Linear`, with any lags or other settings. Left out, `GPNARX()`.
    mode
        The black box reads the inputs, its own past, and the white box's outputs and states. With "residual" it learns
        the white box's error, and with "feature" the output itself. "auto" blends the two, and leaves the black part
        out if neither helps.
    states
        Which of the white box's states and hidden signals are features: a list, True for all, or False.
    """

    _family = "grey_box"
    _refits_white = False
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
        self._states = _state_names(white, [states] if isinstance(states, str) else states)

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

    def with_params(self, /, **values: Any) -> Self:
        """A copy with other values in the white box, and the same black part."""
        model = self._changed()
        model._white = self._white.with_params(**values)
        return model

    @property
    def _own_ports(self) -> tuple[Ports, Ports] | None:
        if not self._white._is_ready:
            return self._white._own_ports
        return system_of(self._white).inputs, system_of(self._white).outputs

    @property
    def _errors(self) -> Uncertainty | None:
        return self._white._errors

    def _check_method(self, method: Any) -> None:
        self._black._check_method(method)

    def _for_refit(self) -> Self:
        model = copy.copy(self)
        model._refits_white = self._white.report is not None
        return model

    def _estimate(self, training: Training, context: Context) -> Estimate:
        model, white, status = self._changed(), self._white, "converged"
        if not white._is_discrete:
            dt = system_of(white).dt
            training = replace(training, experiments=[timed_for_ode(own, dt) for own in training.experiments])
        if self._refits_white or not white._is_ready:
            white = model._white = fit_to(white, training, replace(context, method=None, polish=True))
            status = white.report.status
        model._refits_white, upstream, experiments = False, system_of(white), []
        for place, experiment in enumerate(training.experiments):
            run = upstream_run(upstream, self._states, experiment)
            if run.diverged_at is not None:
                raise FreerunError(
                    f"The white box diverges at sample {run.diverged_at} of record {place}. "
                    "Fit it to these records first."
                )
            experiments.append(downstream(experiment, run, self._states))
        whole = Training(tuple(_known_signals(upstream, self._states)), training.outputs, experiments, None)
        has_start = upstream.is_physical and not training.experiments[0].periodic
        blend = blend_of(self._black, self._mode, whole, len(training.inputs), has_start, context)
        model._corrections = tuple(blend.corrections)
        model._findings = Findings(tuple(blend.errors.tolist()), tuple(blend.left.tolist()))
        criterion = "one_step" if context.criterion == "one_step" else "free_run"
        found = Estimate(model, blend.message, criterion=criterion, status=status, notes=blend.notes)
        return replace(found, has_equation_error=any(system_of(each.black).feeds_back for each in blend.corrections))

    def _system(self) -> System:
        if self._findings is None:
            raise self._unfitted()
        white = system_of(self._white)
        features = tuple(self._states) if self._corrections else ()
        build, whites = Builder(_known_signals(white, features)), [f"white {name}" for name in self.outputs]
        labels = tuple(f"black{number}" for number in range(1, len(self._corrections) + 1))
        changes = [each.lowered(build, label, whites) for label, each in zip(labels, self._corrections, strict=True)]
        limits, outputs = _limits(white), {}
        for output, name in enumerate(self.outputs):
            value = sum((own[output] for own in changes), build.input(whites[output]))
            ends = (end if math.isfinite(end) and changes else None for end in limits[:, output].tolist())
            outputs[name] = value.clip(*ends)
        return build.system(
            outputs,
            upstream=white,
            features=features,
            settles=not white.is_physical,
            left_out=labels,
            # A noisy measurement may pass a limit by a little.
            output_limits=limits + np.outer([-1, 1], self._findings.errors),
            predictor=self._predictions,
            spread=self._spread,
            size=white.parameter_count + sum(system_of(each.black).parameter_count for each in self._corrections),
            formulas=self._formulas,
        )

    def _formulas(self, numeric: bool) -> Formulas:
        found = formulas_of(system_of(self._white), numeric)
        advice = "A GreyBox has no compact equations as a whole. Export its .white, or use to_c or to_latex."
        terms = list[Any]()
        for each in self._corrections:
            meaning = f"a {type(each.black).__name__} in {each.mode} form, which fades outside the training range"
            function = Function(found.fresh([f"c{len(terms) + 1}"]), (), meaning, advice)
            terms.append(each.trust.share * found.leaf("function", function))
        if terms:
            for name in self.outputs:
                found.equate(found.signal(found.fresh([f"{name}_grey"])), sum(terms, found.signal(name)))
        return found

    def _beside_white(self, system: System, whole: Experiment) -> tuple[Experiment, Array, Array]:
        """The first black part's record, its weight at each sample, and the white box's run."""
        known = dict(zip(system.graph.inputs, whole.inputs, strict=True))
        whites, correction = np.array([known[f"white {name}"] for name in self.outputs]).T, self._corrections[0]
        with np.errstate(all="ignore"):
            weights = np.broadcast_to(np.nan_to_num(correction.weight(known.__getitem__)), len(whole))
        return correction.experiment(whole, known, whites), weights[:, None], whites

    def _predictions(self, system: System, experiment: Experiment, horizon: int) -> Array:
        white = system_of(self._white)
        if not self._corrections:
            return predictions(white, experiment, horizon)
        correction, whole = self._corrections[0], _without_warmup(system, experiment)
        own, weights, whites = self._beside_white(system, whole)
        changes = predictions(system_of(correction.black), own, horizon)
        if correction.mode == "feature":
            changes = changes - whites
        found = whites + np.nan_to_num([correction.bounded(*pair) for pair in enumerate(changes.T)]).T
        # The white box's own prediction reads the measurements, so it is a better refuge than its free run.
        weights = weights * correction.familiarity(experiment.measured - whites, horizon)[:, None]  # type: ignore[operator]
        if (weights < 1).any():
            refuge = predictions(white, experiment, horizon)
            refuge = np.where(np.isnan(refuge), whites, refuge)
            found = np.where(weights < 1, weights * found + (1 - weights) * refuge, found)
        return found.clip(*_limits(white))

    def _spread(self, system: System, experiment: Experiment, run: FreeRun | None, mean: Array, seed: int) -> Array:
        """As a `GPNARX`'s. With another black part or none, it is that of the held-out errors."""
        assert self._findings
        plain = np.array(self._findings.errors) / deviations(0.95)
        if not self._corrections:
            return np.broadcast_to(_MARGIN * plain, mean.shape)
        correction, black = self._corrections[0], system_of(self._corrections[0].black)
        own, weights, _ = self._beside_white(system, run.experiment if run else _without_warmup(system, experiment))
        spread = _MARGIN * np.array(self._findings.left) / deviations(0.95)
        if black.spread and run:
            alone = free_run(black, own, max(run.start.first, 0))
            spread = correction.trust.narrowing * black.spread(black, own, alone, alone.outputs, seed)
        elif black.spread:
            spread = black.spread(black, own, None, predictions(black, own, 1), seed)
        # Where the correction has faded, the white box is on its own, and outside the range that it was fitted in.
        return np.maximum(spread, 2 * (1 - weights) * plain)

    def _value_rows(self) -> list[tuple[str, ...]]:
        return self._white._value_rows()

    def __str__(self) -> str:
        if self._findings is None:
            return f"GreyBox, not yet fitted, on\n{self._white}"
        lines = [heading(type(self).__name__, self.inputs, self.outputs, self.report), "", *aligned(self._fit_facts())]
        lines.append(f"\nWhite part: {self._white}")
        lines += [f"\nBlack part, {own.trust.share:.0%} in {own.mode} form: {own.black}" for own in self._corrections]
        return "\n".join(lines)

    def _describe(self) -> dict[str, Any]:
        return {
            "white": described(self._white),
            "black": described(self._black),
            "mode": self._mode,
            "states": self._states,
            "fit": self._findings and asdict(self._findings),
            "corrections": [each.describe() for each in self._corrections],
        }

    @classmethod
    def _restore(cls, description: dict[str, Any], training: TrainingSummary | None) -> Self:
        white, black = (restored_model(description[part]) for part in ("white", "black"))
        model = object.__new__(cls)
        GreyBox.__init__(model, white, black, description["mode"], states=restored(list[str], description["states"]))
        if training:
            model._findings = restored(Findings, description["fit"])
            model._corrections = tuple(map(Correction.restore, description["corrections"]))
            known, blacks = set(_known_signals(system_of(white), model._states)), [c.black for c in model._corrections]
            counts = {len(model._findings.errors), len(model._findings.left), *(len(each.outputs) for each in blacks)}
            if counts != {len(white.outputs)} or not all(each.inputs and set(each.inputs) <= known for each in blacks):
                raise ValueError("the black part does not match the white")
        return model


def _known_signals(white: System, states: Sequence[str]) -> list[str]:
    """What a black part can read."""
    outputs = [f"white {name}" for name in white.outputs.names]
    return [*white.inputs.names, *outputs, *(f"state {name}" for name in states)]


def _limits(white: System) -> Array:
    """Only physics can say what an output cannot be."""
    if white.is_physical:
        return output_limits(white.graph, white.values)
    return np.outer([-np.inf, np.inf], np.ones(len(white.graph.outputs))).astype(float)


def _without_warmup(system: System, experiment: Experiment) -> Experiment:
    """Beside a run of the white box that has read no measurement, as a prediction's must not."""
    assert system.upstream
    return downstream(experiment, upstream_run(system.upstream, system.features, experiment, 0), system.features)


def _state_names(white: Model, wanted: Sequence[str] | bool) -> list[str]:
    """With True, every state and hidden signal that is not an output already."""
    known, shown = list[str](), set[str]()
    if white._own_ports and system_of(white).is_physical:
        graph = system_of(white).graph
        known = [*graph.states, *dict(graph.hidden)]
        shown = {graph.nodes[place][1] for _, place in graph.outputs if graph.nodes[place][0] == "state"}
    if isinstance(wanted, bool):
        return [name for name in known if wanted and name not in shown]
    if not isinstance(wanted, Iterable):
        raise FreerunError(f"states must be a list of names, True or False, not {wanted!r}.")
    for name in set(wanted) - set(known):
        raise unknown_name("state", name, known)
    return list(wanted)
