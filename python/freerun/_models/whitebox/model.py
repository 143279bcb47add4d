"""The calls that `ODE` and `Discrete` share."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, Interrupted, finite_number, unknown_name, warn, whole_number
from ..._base.param import Param, ValueLike
from ..._base.settings import as_threads, backend
from ..._data import Data, Ports, Records, as_records, measured_records
from ..._data.experiment import Experiment
from ..._data.signals import as_floats
from ..._data.timing import discrete_interval, timed_for_ode
from ..._engine import kalman
from ..._engine.graph import DISCRETE, Graph
from ..._engine.simulator import Setup, Simulator
from ..._engine.stepping import accurate_costs, accurate_run
from ..._engine.task import Task
from ..._estimation.report import Report
from ..._estimation.robust import check_loss
from ..._estimation.weights import training_variances, with_weights
from ..._io.files import PathLike
from ..._search import Control, Options
from ...optimizers import Optimizer
from ..base import DEFAULT_WARMUP, FreeRun, Model
from . import fitting, sampling
from . import warmup as warm
from .findings import Findings
from .polish import checked, descend
from .posterior import Posterior
from .profile import Profile, profile
from .summary import summary

if TYPE_CHECKING:
    from concurrent.futures import Executor


class WhiteBox(Model):
    """A model with named states and parameters."""

    def __init__(self, graph: Graph, findings: Findings | None = None, simulator: Simulator | None = None) -> None:
        self._graph, self._findings, self._simulator = graph, findings, simulator or Simulator(graph)
        self._cost_task: tuple[Any, Task] | None = None

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._graph.inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        return self._graph.output_names

    @property
    def free(self) -> tuple[str, ...]:
        """The names of what a fit estimates: the parameters with a range, then such initial states."""
        return tuple(self._graph.free)

    @property
    def params(self) -> dict[str, float]:
        """Every parameter that has a value, fixed or estimated."""
        return {name: value for name, value in self._values[0].items() if name in self._graph.params}

    @property
    def initial(self) -> list[dict[str, float]]:
        """Every initial state that has a value, for each training record."""
        return [{n: v for n, v in own.items() if n in self._graph.states} for own in self._values]

    @property
    def per_record(self) -> list[dict[str, float]]:
        """For each training record, the parameters that have `per_record=True`. `params` shows the first's."""
        names = [name for name in self._graph.local if name in self._graph.params]
        return [{name: own[name] for name in names if name in own} for own in self._values]

    @property
    def hold(self) -> dict[str, str]:
        """Each input's hold, as it is used on records that state none."""
        return dict(zip(self.inputs, self._setup.holds, strict=True))

    @property
    def report(self) -> Report | None:
        """How the fit went, if these values came from one."""
        return self._findings.report if self._findings else None

    def fit(
        self,
        data: Records,
        *,
        seed: int | None = None,
        method: Optimizer | None = None,
        polish: bool = True,
        criterion: Literal["auto", "free_run", "one_step"] = "auto",
        loss: Literal["squares", "huber"] = "squares",
        weights: Any = None,
        runs: int = 1,
        max_evaluations: int | None = None,
        time_limit: float | None = None,
        checkpoint: PathLike | None = None,
        executor: "Executor | None" = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """A new model, with the values that give the least free-run error on `data`.

        Args:
            data: A record, or a list of them. Estimated initial states are found for each.
            seed: One seed gives one result, on any number of threads. Left out, one is drawn and reported.
            method: An optimiser from `fr.optimizers`, in place of the default search.
            polish: Whether to follow `method` with Gauss-Newton steps. The default search is made of them.
            criterion: The error to minimise. "one_step" is that of `predict`, for integrating, closed-loop,
                unstable and chaotic records. "auto" is the free run's, unless the default search finds that
                the system is unstable or chaotic.
            loss: "huber" counts large errors by their size, not their square, which resists wild samples.
            weights: What each sample's squared error counts for, shaped like `y` or with one value a row.
                For a list of records, a list of those.
            runs: How many independent searches to make. The best gives the model, and `search.runs` has each.
            max_evaluations: The most free runs to search with, shared equally among the runs.
            time_limit: Seconds after which to stop searching. The result then depends on the machine.
                Under either limit the best so far is then polished, in about half as long again.
            checkpoint: A file to keep the search's progress in. The same call later resumes from it.
            executor: A `concurrent.futures.Executor` to hand each run to, for the same result. It cannot be
                combined with `checkpoint`.
            threads: How many to use. Left out, every core, and one for each run under an executor.
            progress: Whether to show a bar. Left out, one appears on a terminal when a fit is long.

        Raises:
            Interrupted: On Ctrl-C. It is a KeyboardInterrupt, and its `best` is the best model so far.
        """
        check_loss(loss)
        if criterion not in ("auto", "free_run", "one_step"):
            raise unknown_name("criterion", criterion, ["auto", "free_run", "one_step"])
        options = Options(method, seed, runs, max_evaluations, time_limit, checkpoint, progress, executor)
        records = as_records(data)
        inputs = self._input_ports.remembering(record._inputs for record in records)
        outputs = self._output_ports.remembering(record._outputs for record in records)
        experiments, dt = self._training_experiments(records, inputs, outputs)
        if weights is not None:
            experiments = with_weights(experiments, records, outputs, [weights] if isinstance(data, Data) else weights)
        variances = training_variances(experiments, self.outputs, is_robust=loss == "huber")

        def identity() -> Iterator[bytes]:
            yield repr((self._graph, criterion, loss, polish)).encode()
            yield from (part for experiment in experiments for part in experiment.content())

        with Control(options, identity) as control:
            task = Task(self._simulator, experiments, variances, {}, as_threads(threads), control.polish_deadline)
            (solved, estimate, search), report = fitting.fit(task, control, criterion, loss, polish)
        values, setup = solved.values(estimate.point), estimate.accurate_setup
        findings = Findings(
            params={name: values[0][name] for name in task.params},
            initial=[{name: own[name] for name in task.local} for own in values],
            holds=setup.holds,
            step=setup.step,
            periods=setup.periods,
            dt=dt,
            variances=tuple(np.nan_to_num(variances, nan=1.0).tolist()),
            input_aliases=inputs.aliases,
            output_aliases=outputs.aliases,
            report=report,
        )
        fitted = self._made(self._graph, findings, self._simulator)
        fitted._search = search
        if control.is_interrupted:
            raise Interrupted(fitted if estimate.cost < np.inf else None)
        return fitted

    def cost(self, data: Records, candidates: Any, *, threads: int | None = None) -> Array:
        """The NMSE of each row of `candidates`, whose columns follow `free`. One that diverges costs infinity.

        Every sample counts, and every record starts from the candidate's initial state. The step is refined
        until each cost settles; fixing `substeps` in the model skips that, and is at least three times faster.
        """
        rows = np.atleast_2d(as_floats(candidates, "candidates"))
        if rows.ndim != 2 or rows.shape[1] != len(self.free) or not self.free:
            raise FreerunError(
                f"candidates must have a column for each of {list(self.free)}, but has shape {np.shape(candidates)}."
            )
        # An optimiser calls again and again with the same records, which never change.
        key = as_records(data), as_threads(threads), backend()
        cached = self._cost_task
        if cached is None or cached[0] != key:
            experiments, _ = self._training_experiments(key[0], self._input_ports, self._output_ports, self._dt)
            task = Task(self._simulator, experiments, training_variances(experiments, self.outputs), threads=key[1])
            self._cost_task = cached = key, task
        return accurate_costs(cached[1], self._setup, rows)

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

        Args:
            data: A record, or a list of them.
            particles: How many samples to give. Left out, 2,000, or more beyond six unknowns.
            noise: Its standard deviation if that is known, for all outputs or by name. It is then taken to be white.
            noise_order: The highest order of the noise's autoregression, with 0 for white. Left out, it is one
                more than the residuals show. Every order up to it is averaged over.
            start: "fit" draws the first particles around the minima of the cost, which is fast. "prior" tempers
                from the priors. "auto" turns to that where the posterior is wide and far from Gaussian.
            seed: One seed gives one result, on any number of threads.
            threads: How many to use. Left out, every core.
        """
        seed = Control.plain(seed, False).seed
        model = self if self._findings and self._is_ready else self.fit(data, seed=seed, threads=threads)
        if model.report and model.report.loss == "huber":
            warn("The posterior takes the noise to be Gaussian, so wild samples count in full. Set them to NaN.")
        request = sampling.Request(particles, noise, noise_order, start, seed)
        return sampling.posterior(model, *model._minimum(data, threads), request)

    def profile(self, data: Records, name: str, *, threads: int | None = None) -> Profile:
        """How much worse the best fit to `data` is as one estimate moves, with the others refitted.

        Its `interval` holds where a standard error does not: for a lopsided or a one-sided limit.
        """
        task, point, setup = self._minimum(data, threads)
        if name not in (shared := [n for n in self.free if task.unknowns.count(n) == 1]):
            raise unknown_name("estimate that the records share", name, shared)
        return profile(task, point, setup, name)

    def _minimum(self, data: Records, threads: int | None) -> tuple[Task, Array, Setup]:
        """The task of these records, the minimum that lies nearest to the model's values, and a setup that suits it."""
        self._require(self._values[0])
        experiments, _ = self._training_experiments(as_records(data), self._input_ports, self._output_ports, self._dt)
        task = Task(
            self._simulator, experiments, training_variances(experiments, self.outputs), {}, as_threads(threads)
        )
        fitting.check_there_is_something_to_learn(task)
        own = self._values if len(self._values) == len(experiments) else self._values[:1] * len(experiments)
        values = [own[0][name] for name in task.params] + [each[name] for each in own for name in task.local]
        starts = task.point_at(np.array(values))[None]
        if self.report and self.report.criterion == "one_step":
            task, starts = kalman.one_step_task(task), kalman.with_gains(starts[0], len(task.params))
        best = checked(task, descend(task, starts, self._setup))
        if best.cost == np.inf:
            raise FreerunError("The model diverges on these records. Fit it to them first.")
        return task, best.point, best.accurate_setup

    @property
    def _nudge(self) -> float:
        # A change of step, or of the step that a switch falls in, must not pass for the draw's effect.
        return 0.03

    def _nudged(self, values: Mapping[str, float]) -> Self:
        assert self._findings
        within = {
            name: min(max(v, self._graph.free[name].low), self._graph.free[name].high) for name, v in values.items()
        }
        params, initial = (
            {n: within.get(n, v) for n, v in old.items()} for old in (self._findings.params, self._findings.initial[0])
        )
        return self._made(
            self._graph, replace(self._findings, params=params, initial=[initial], report=None), self._simulator
        )

    @property
    def _estimates(self) -> dict[str, float]:
        return self._values[0]

    def states(self, data: Records, *, warmup: int | None = None, initial: Mapping[str, float] | None = None) -> Any:
        """Every state and `hidden` signal in `simulate`'s free run, as a dict by name; for a list, a list of them."""
        runs = []
        for record in as_records(data):
            signals, diverged_at = self._state_run(record, warmup, initial)
            self._warn_of_divergence(record, diverged_at)
            runs.append(signals)
        return runs[0] if isinstance(data, Data) else runs

    def _state_run(
        self, record: Data, warmup: int | None, initial: Mapping[str, float] | None
    ) -> tuple[dict[str, Array], int | None]:
        experiment, values, _ = self._start(record, warmup, initial)
        run = accurate_run(self._observer, experiment, self._setup, values)
        return dict(zip(self._observer.graph.output_names, run.outputs.T, strict=True)), run.diverged_at

    @cached_property
    def _observer(self) -> Simulator:
        return Simulator(self._graph.observing([*self._graph.state_places, *self._graph.hidden]))

    @property
    def _is_ready(self) -> bool:
        return all(name in self._values[0] for name in self._graph.free)

    def with_params(self, /, **values: ValueLike) -> Self:
        """A copy with other values for some parameters or initial states. A number fixes one; a range frees it."""
        graph, findings = self._graph.with_values(values), self._findings
        if findings and values:

            def kept(estimates: Mapping[str, float]) -> dict[str, float]:
                return {name: estimate for name, estimate in estimates.items() if name not in values}

            findings = replace(
                findings, params=kept(findings.params), initial=[*map(kept, findings.initial)], report=None
            )
        return self._made(graph, findings)

    def __str__(self) -> str:
        return summary(type(self).__name__, self._graph, self._findings)

    __repr__ = __str__

    @classmethod
    def _made(cls, graph: Graph, findings: Findings | None, simulator: Simulator | None = None) -> Self:
        model = object.__new__(cls)
        WhiteBox.__init__(model, graph, findings, simulator)
        return model

    @cached_property
    def _values(self) -> list[dict[str, float]]:
        """Everything that has a value, for each training record."""
        found = [self._findings.params | states for states in self._findings.initial] if self._findings else [{}]
        return [{n: v for n, v in (self._graph.values | own).items() if not isinstance(v, Param)} for own in found]

    @cached_property
    def _setup(self) -> Setup:
        return self._findings.setup if self._findings else Setup(("zoh",) * len(self.inputs))

    @property
    def _dt(self) -> float | None:
        return self._findings.dt if self._findings else None

    @cached_property
    def _input_ports(self) -> Ports:
        return Ports("input", self.inputs, self._findings.input_aliases if self._findings else (), self.outputs)

    @property
    def _output_ports(self) -> Ports:
        # An output that is computed may well be measured under a state's name.
        states = self._graph.states if set(self.outputs) <= self._graph.states.keys() else ()
        aliases = self._findings.output_aliases if self._findings else ()
        return Ports("output", self.outputs, aliases, (*self.inputs, *states))

    def _training_experiments(
        self, records: list[Data], inputs: Ports, outputs: Ports, dt: float | None = None
    ) -> tuple[list[Experiment], float | None]:
        """Also gives the sample time, if the records have one in common."""
        experiments = [Experiment.of(record, inputs, outputs) for record in measured_records(records)]
        if self._graph.is_discrete:
            for experiment in experiments:
                dt = discrete_interval(experiment, dt)
            return experiments, dt
        experiments = [timed_for_ode(experiment, dt) for experiment in experiments]
        intervals = {experiment.clock.dt for experiment in experiments}
        return experiments, intervals.pop() if len(intervals) == 1 else None

    def _experiment(self, record: Data, is_measured: bool) -> Experiment:
        experiment = Experiment.of(record, self._input_ports, self._output_ports if is_measured else None)
        if self._graph.is_discrete:
            discrete_interval(experiment, self._dt)
            return experiment
        return timed_for_ode(experiment, self._dt)

    def _require(self, values: Container[str]) -> None:
        if missing := [name for name in self._graph.free if name not in values]:
            raise FreerunError(f"The model has no value yet for {missing}. Call fit, or set them with with_params.")

    def _start(
        self, record: Data, warmup: int | None, initial: Mapping[str, float] | None
    ) -> tuple[Experiment, dict[str, float], int]:
        """The values to run a record with, and the warm-up that they took."""
        given = self._checked_initial(initial)
        values = self._values[0] | given
        unknown = [name for name in self._graph.local if name not in given]
        # A periodic record forgets its initial state, but not its own parameters.
        matters = unknown if not record.periodic else self._graph.params.keys() & unknown
        if warmup is None:
            warmup = min(DEFAULT_WARMUP, len(record) // 4) if matters else 0
        warmup = whole_number(warmup, "warmup", 0, len(record))

        can_warm = bool(warmup and unknown and record.y is not None)
        experiment = self._experiment(record, can_warm)
        if can_warm:
            self._require([*values, *unknown])
            values = warm.warmed(self._simulator, experiment, warmup, self._setup, values, unknown, self._findings)
        self._require(values)
        return experiment, values, warmup

    def _free_run(self, record: Data, warmup: int | None, initial: Mapping[str, float] | None) -> FreeRun:
        experiment, values, warmup = self._start(record, warmup, initial)
        run = accurate_run(self._simulator, experiment, self._setup, values)
        return FreeRun(run.outputs, run.diverged_at, warmup)

    def _predictions(self, record: Data, horizon: int) -> Array:
        experiment, ranges = self._experiment(record, True), self._graph.free
        middles = {name: (r.low + r.high) / 2 for name, r in ranges.items() if name in self._graph.states}
        values = middles | self._values[0]
        if own := self._graph.params.keys() & self._graph.local:
            values |= {name: value for name, value in self._start(record, None, None)[1].items() if name in own}
        self._require(values)
        # Without a fit, a free run says how large the outputs are. The measurements may not, being later.
        variances = (
            self._findings.variances
            if self._findings
            else kalman.spread_of_run(self._simulator, experiment, self._setup, values)
        )
        return kalman.predictions(self._graph, experiment, self._setup, values, np.array(variances), horizon)

    def _checked_initial(self, initial: Mapping[str, float] | None) -> dict[str, float]:
        if initial is None:
            return {}
        if not isinstance(initial, Mapping):
            raise FreerunError(f"initial must be a dict of state name to value, not {initial!r}.")
        for name in initial.keys() - self._graph.states.keys():
            raise unknown_name("state", name, self._graph.states)
        given = {name: finite_number(value, f"The initial value of {name!r}") for name, value in initial.items()}
        self._graph.with_values(given)  # Refuses a value outside the state's limits.
        return given

    def _describe(self) -> dict[str, Any]:
        return self._graph.describe() | {"fit": self._findings and self._findings.describe()}

    @classmethod
    def _restore(cls, description: dict[str, Any]) -> Self:
        graph = Graph.restore(description)
        if graph.is_discrete != (cls._family == DISCRETE):
            raise FreerunError(f"It is damaged: the family does not suit the integrator {graph.integrator!r}.")
        return cls._made(graph, description["fit"] and Findings.restore(description["fit"], graph))
