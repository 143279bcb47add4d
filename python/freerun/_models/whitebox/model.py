"""`ODE` and `Discrete`, the two ways to state equations, and the calls that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Literal, Self

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, unknown_name, warn
from ..._base.param import Param, ValueLike
from ..._base.settings import as_threads, backend
from ..._data import HOLDS, Data, Ports, Records, as_records
from ..._data.signals import as_floats
from ..._display.text import aligned
from ..._engine import kalman
from ..._engine.builder import Equations, traced
from ..._engine.formulas import digits_for
from ..._engine.graph import DISCRETE, Graph
from ..._engine.run import free_run, warn_of_divergence
from ..._engine.simulator import Setup, Simulator
from ..._engine.stepping import MOST_PERIODS, accurate_costs
from ..._engine.system import System, TrainingSummary, ports_of
from ..._engine.task import Task
from ..._estimation.estimate import Context, Estimate, masking_outliers
from ..._estimation.training import Training
from ..._estimation.uncertainty import error_text
from ..._io.model_file import restored
from ..._search import Control, check_optimizer
from ..base import Model
from .diagnosis import Profile, of_record, profile
from .fitting import Findings, at_rest_where_stated, begun_late, check_there_is_something_to_learn, fit
from .polish import checked, descend
from .posterior import Likelihood, Posterior, posterior

# With more records than this, their own values are printed as a range.
_MOST_RECORDS_LISTED = 12


class WhiteBox(Model):
    """A model with named states and parameters."""

    _fits_only_runs = True
    _own_options = frozenset(["runs", "max_evaluations", "checkpoint"])
    _findings: Findings | None = None
    _cost_task: tuple[Any, Task] | None = None

    def __init__(self, graph: Graph) -> None:
        self._graph, self._simulator = graph, Simulator(graph)
        self._compiled: dict[Any, Simulator] = {(): self._simulator}

    @property
    def free(self) -> tuple[str, ...]:
        """The names of what a fit estimates: the parameters with a range, then such initial states."""
        return tuple(self._graph.free)

    @property
    def params(self) -> dict[str, float]:
        """Every parameter that has a value, fixed or estimated."""
        return {name: value for name, value in self._each_record()[0].items() if name in self._graph.params}

    @property
    def initial(self) -> list[dict[str, float]]:
        """Every initial state that has a value, for each training record."""
        return [{n: v for n, v in own.items() if n in self._graph.states} for own in self._each_record()]

    @property
    def per_record(self) -> list[dict[str, float]]:
        """For each training record, the parameters that have `per_record=True`. `params` shows the first's."""
        names = [name for name in self._graph.local if name in self._graph.params]
        return [{name: own[name] for name in names if name in own} for own in self._each_record()]

    @property
    def per_record_stderr(self) -> list[dict[str, float]]:
        """The standard errors of `per_record`."""
        errors = self._report.stderr if self._report else {}
        return [
            {name: errors[of_record(name, record)] for name in own if of_record(name, record) in errors}
            for record, own in enumerate(self.per_record)
        ]

    @property
    def hold(self) -> dict[str, str]:
        """Each input's hold, as it is used on records that state none."""
        return dict(zip(self.inputs, self._lowered.setup.holds, strict=True))

    def _each_record(self) -> list[dict[str, float]]:
        """Everything that has a value, for each training record."""
        found = [self._findings.params | states for states in self._findings.initial] if self._findings else [{}]
        return [{n: v for n, v in (self._graph.values | own).items() if not isinstance(v, Param)} for own in found]

    @property
    def _own_ports(self) -> tuple[Ports, Ports]:
        return ports_of(self._graph, self._training)

    @property
    def _is_discrete(self) -> bool:
        return self._graph.is_discrete

    @property
    def _is_ready(self) -> bool:
        return self._graph.free.keys() <= self._each_record()[0].keys()

    def _check_method(self, method: Any) -> None:
        check_optimizer(method)

    def _shares_runs(self, method: Any) -> bool:
        return True

    def _identity(self) -> str:
        return repr(self._graph)

    def _estimate(self, training: Training, context: Context) -> Estimate:
        estimate, model = fit(self._simulator, training, context), self._changed()
        model._findings = estimate.model
        return replace(estimate, model=model)

    def _system(self) -> System:
        found, values = self._findings, self._each_record()[0]
        setup = Setup(found.holds, found.step, found.periods) if found else Setup(("zoh",) * len(self._graph.inputs))
        return System(self._graph, values, setup, is_physical=True, size=len(self.free), compiled=self._compiled)

    def cost(self, data: Records, candidates: Any, *, threads: int | None = None) -> Array:
        """The NMSE of each row of `candidates`, whose columns follow `free`. One that diverges costs infinity.

        Every sample counts, and every record starts from the candidate's initial state. The step is refined
        until each cost settles; fixing `substeps` in the model skips that, and is at least three times faster.
        """
        rows = np.atleast_2d(as_floats(candidates, "candidates"))
        if rows.ndim != 2 or rows.shape[1] != len(self.free) or not self.free:
            wanted = f"a column for each of {list(self.free)}"
            raise FreerunError(f"candidates must have {wanted}, but has shape {np.shape(candidates)}.")
        # An optimiser calls again and again with the same records, which never change.
        key, cached = (as_records(data), as_threads(threads), backend()), self._cost_task
        if cached is None or cached[0] != key:
            training = self._like_training(key[0])
            cached = key, Task(self._simulator, training.experiments, training.known_variances, threads=key[1])
            self._cost_task = cached
        return accurate_costs(cached[1], self._lowered.setup, rows)

    def posterior(
        self,
        data: Records,
        *,
        particles: int | None = None,
        noise: float | Mapping[str, float] | None = None,
        noise_order: int | None = None,
        start: Literal["auto", "fit", "prior"] = "auto",
        seed: int | None = None,
        threads: int | None = None,
    ) -> Posterior:
        """Samples of the unknowns and of the noise given `data`, with the model's evidence.

        The priors are the ranges, or those of `fr.Param`. A model that has not been fitted is fitted first.

        Parameters
        ----------
        data
            A record, or a list of them.
        particles
            How many samples to give. Left out, 2,000, or more beyond six unknowns.
        noise
            Its standard deviation if that is known, for all outputs or by name. It is then taken to be white.
        noise_order
            The highest order of the noise's autoregression, with 0 for white. Left out, it is one more than the
            residuals show. Every order up to it is averaged over.
        start
            "fit" draws the first particles around the minima of the cost, which is fast. "prior" tempers from the
            priors. "auto" turns to that where the posterior is wide and far from Gaussian.
        seed
            One seed gives one result, on any number of threads.
        threads
            How many to use. Left out, every core.
        """
        seed = Control.plain(seed, False).seed
        model = self if self._findings and self._is_ready else self.fit(data, seed=seed, threads=threads)
        if model.report and model.report.loss == "huber":
            warn("The posterior takes the noise to be Gaussian, so large errors count in full.")
        return posterior(model, Likelihood(*model._minimum(data, threads), noise, noise_order), particles, start, seed)

    def profile(self, data: Records, name: str, *, threads: int | None = None) -> Profile:
        """How much worse the best fit to `data` is as one estimate moves, with the others refitted.

        Its `interval` holds where a standard error does not: for a lopsided or a one-sided limit.
        """
        task, point, setup = self._minimum(data, threads)
        if name not in (shared := [n for n in self.free if task.unknowns.count(n) == 1]):
            raise unknown_name("estimate that the records share", name, shared)
        return profile(task, point, setup, name)

    def _like_training(self, data: Records) -> Training:
        return Training.of(data, None, self._own_ports, self._is_discrete, self._lowered.dt)

    def _minimum(self, data: Records, threads: int | None) -> tuple[Task, Array, Setup]:
        """The task of these records, the minimum that lies nearest to the model's values, and a setup that suits it."""
        system, training = self._lowered, self._like_training(data)
        system.require(system.values)
        if self._report and self._report.has_outliers:
            training = masking_outliers(training)[0]
        experiments = at_rest_where_stated(self._simulator, training.experiments)
        task = Task(self._simulator, experiments, training.known_variances, {}, as_threads(threads))
        check_there_is_something_to_learn(task)
        own = self._each_record()
        own = own if len(own) == len(experiments) else own[:1] * len(experiments)
        values = [own[0][name] for name in task.params] + [each[name] for each in own for name in task.local]
        starts = task.point_at(np.array(values))[None]
        if self.report and self.report.criterion == "one_step":
            task, starts = kalman.one_step_task(task), kalman.with_gains(starts[0], len(task.params))
        best = checked(task, descend(task, starts, system.setup))
        if best.cost == np.inf:
            raise FreerunError("The model diverges on these records. Fit it to them first.")
        task, best = begun_late(task, best) or (task, best)
        return task, best.point, best.accurate_setup

    def states(self, data: Records, *, warmup: int | None = None, initial: Mapping[str, float] | None = None) -> Any:
        """Every state and `hidden` signal in `simulate`'s free run, as a dict by name; for a list, a list of them."""
        system, names, runs = self._lowered, [*self._graph.states, *dict(self._graph.hidden)], []
        for record in as_records(data):
            experiment = system.experiment(record, warmup != 0 and system.reads_outputs)
            run = free_run(system, experiment, warmup, initial, names)
            warn_of_divergence(record, run.diverged_at)
            runs.append(run.signals)
        return runs[0] if isinstance(data, Data) else runs

    def with_params(self, /, **values: ValueLike) -> Self:
        """A copy with other values for some parameters or initial states. A number fixes one; a range frees it."""
        if not values:
            return self
        model, found = self._changed(), self._findings
        WhiteBox.__init__(model, self._graph.with_values(values))
        if found:
            kept = [{n: v for n, v in own.items() if n not in values} for own in (found.params, *found.initial)]
            model._findings = replace(found, params=kept[0], initial=kept[1:])
        # A new range may have another scale, on which the prior would mean something else.
        if model._training and model._training.prior and values.keys() & model._graph.local:
            model._training = replace(model._training, prior=None)
        return model

    def __copy__(self) -> Self:
        model = super().__copy__()
        model._cost_task = None
        return model

    def _value_rows(self) -> list[tuple[str, ...]]:
        report, records, digits = self._report, self._each_record(), min(digits_for(self._training), 17)
        errors = report.stderr if report else {}
        rows: list[tuple[str, ...]] = []
        for name, stated in self._graph.values.items():
            label = name if name in self._graph.params else f"{name} at start"
            if not isinstance(stated, Param):
                rows.append((label, f"{stated:.{digits}g}", "", "fixed"))
                continue
            span = f"{stated.low:g} to {stated.high:g}"
            if stated.is_log:
                span += ", log"
            if report and name in report.on_bounds:
                span += "  <- on a bound"
            values = [own[name] for own in (records if name in self._graph.local else records[:1]) if name in own]
            each = [errors.get(of_record(name, record)) for record in range(len(values))]
            if not values:
                rows.append((label, "?", "", span))
            elif len(values) > _MOST_RECORDS_LISTED:
                known = [error for error in each if error is not None]
                error = f"{error_text(min(known))} to {error_text(max(known)).removeprefix('+- ')}" if known else ""
                rows.append((label, f"{min(values):.{digits}g} to {max(values):.{digits}g}", error, span))
            else:
                for record, (value, own) in enumerate(zip(values, each, strict=True)):
                    shown = label if len(values) == 1 else f"{label}, record {record}"
                    rows.append((shown, f"{value:.{digits}g}", error_text(own), span))
        return rows

    def _body(self) -> list[str]:
        rows = [("", "value", "std. error", "range"), *self._value_rows()]
        return aligned(rows if self._report and self._report.stderr else [(*row[:2], row[3]) for row in rows])

    def _facts(self) -> list[tuple[str, str]]:
        graph, found, facts = self._graph, self._findings, list[tuple[str, str]]()
        if graph.is_discrete:
            return super()._facts()
        if found and graph.inputs:
            facts.append(("Hold", ", ".join(f"{name} {hold}" for name, hold in self.hold.items())))
        if graph.substeps:
            step = f"{graph.substeps} step(s) a sample, as set"
        elif not found:
            step = "step chosen for each record"
        else:
            step = (f"step {found.step:.4g}" if found.step else "one step a sample") + ", checked at a finer one"
        return [*facts, ("Stepping", f"{graph.integrator or 'rk4 or stiff as needed'}, {step}")]

    def _describe(self) -> dict[str, Any]:
        return self._graph.describe() | {"fit": self._findings and asdict(self._findings)}

    @classmethod
    def _restore(cls, description: dict[str, Any], training: TrainingSummary | None) -> Self:
        graph, model = Graph.restore(description), object.__new__(cls)
        if graph.is_discrete != (cls._family == DISCRETE):
            raise FreerunError(f"It is damaged: the family does not suit the integrator {graph.integrator!r}.")
        WhiteBox.__init__(model, graph)
        if description["fit"] is not None:
            model._findings = found = restored(Findings, description["fit"])
            estimated = found.params.keys() | {name for states in found.initial for name in states}
            if len(found.holds) != len(graph.inputs) or not found.initial or not estimated <= graph.free.keys():
                raise ValueError("the fit does not match the model")
            is_step_sound = found.step is None or found.step > 0
            if not (is_step_sound and 1 <= found.periods <= 2 * MOST_PERIODS and set(found.holds) <= set(HOLDS)):
                raise ValueError("the fit's settings are out of range")
        return model


class ODE(WhiteBox):
    """Differential equations, written as a plain NumPy function.

    Parameters
    ----------
    equations
        `(x, u, p) -> {state: derivative}`, where `x`, `u` and `p` give the states, inputs and parameters by name, and
        `u.t` is the time. It is called once, here, and compiled.
    states
        Each state's initial value. A number is fixed; a `(low, high)` pair or a `Param` is estimated.
    params
        The parameters, in the same way.
    inputs
        The inputs' names.
    outputs
        The names of the measured states, or a function `(x, u, p) -> {name: value}`. Left out, every state is an
        output.
    hidden
        A function `(x, u, p) -> {name: value}` of further signals, for `states` to give back.
    delays
        For any input that reaches the system late, the name of the parameter that is its delay.
    limits
        `(low, high)` for any state that is held within a range, with None for no limit.
    integrator
        "euler", "heun", "rk3", "rk4", "rk5" or, for stiff equations, "rosenbrock". Left out, it is chosen for each run.
    substeps
        The steps to take in each sample interval. Left out, they are chosen and checked.

    Examples
    --------
    >>> import numpy as np
    >>> import freerun as fr
    >>> t = np.linspace(0, 5, 51)
    >>> decay = fr.ODE(lambda x, u, p: {"y": -p.a * x.y}, states={"y": 1.0}, params={"a": (0.01, 100)})
    >>> round(decay.fit(fr.Data(None, np.exp(-0.7 * t), t=t), seed=0).params["a"], 4)
    0.7
    """

    _family = "ode"

    def __init__(
        self,
        equations: Equations,
        states: Mapping[str, ValueLike],
        params: Mapping[str, ValueLike] | None = None,
        inputs: Sequence[str] = (),
        outputs: Sequence[str] | Equations | None = None,
        *,
        hidden: Equations | None = None,
        limits: Mapping[str, tuple[float | None, float | None]] | None = None,
        delays: Mapping[str, str] | None = None,
        integrator: str | None = None,
        substeps: int | None = None,
    ) -> None:
        if integrator == DISCRETE:
            raise FreerunError("For difference equations, use fr.Discrete.")
        graph = Graph.checked(params, states, inputs, limits, integrator, substeps, delays)
        super().__init__(traced(graph, equations, outputs, hidden))


class Discrete(WhiteBox):
    """Difference equations: like `ODE`, but `equations` returns each state's value at the next sample.

    The output at a sample comes from the state and the input at that sample. A fitted model remembers its
    sample time, and refuses a record with another.

    >>> import freerun as fr
    >>> lag = fr.Discrete(lambda x, u, p: {"y": 0.5 * x.y + u.u}, states={"y": 0.0}, inputs=["u"])
    >>> lag.simulate(fr.Data([1, 0, 0, 0]))
    array([0.  , 1.  , 0.5 , 0.25])
    """

    _family = DISCRETE

    def __init__(
        self,
        equations: Equations,
        states: Mapping[str, ValueLike],
        params: Mapping[str, ValueLike] | None = None,
        inputs: Sequence[str] = (),
        outputs: Sequence[str] | Equations | None = None,
        *,
        hidden: Equations | None = None,
        limits: Mapping[str, tuple[float | None, float | None]] | None = None,
    ) -> None:
        super().__init__(traced(Graph.checked(params, states, inputs, limits, DISCRETE, 1), equations, outputs, hidden))
