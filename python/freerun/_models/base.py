"""`Model`: the calls that every family answers, each written once over its `System`."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, overload

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, Interrupted, unknown_name, whole_number
from .._base.settings import as_threads
from .._data import Data, Ports, Records, as_records
from .._display import html
from .._display.text import aligned
from .._engine.bands import Bands, deviations, spread_of
from .._engine.formulas import digits_for
from .._engine.kalman import predictions
from .._engine.run import checked_run, first_failure, step_response, warn_of_divergence
from .._engine.system import System, TrainingSummary
from .._estimation import estimate as steps
from .._estimation.estimate import Context, Estimate
from .._estimation.report import Report, Score, heading, score_of
from .._estimation.residuals import check_loss
from .._estimation.training import Training
from .._estimation.uncertainty import Uncertainty, error_text
from .._io import model_file
from .._io.files import PathLike
from .._io.model_file import Source
from .._search import Control, Options, Result
from .._search.executors import results
from ..optimizers import Optimizer
from . import registry

if TYPE_CHECKING:
    from concurrent.futures import Executor

_CRITERIA = ("auto", "free_run", "one_step")


class TradeOff(NamedTuple):
    """The best model of one size that a search met."""

    size: int
    nmse: float
    """On the training records, in percent, by the fit's criterion."""
    held_out_nmse: float | None
    """On blocks of them that its coefficients were not fitted to, if it came close enough to be tested."""
    model: Any


class Model(ABC):
    """A model of any family. It never changes: `fit` and `with_params` return new ones.

    A family estimates itself from data in `_estimate`, and lowers itself to a `System` in `_system`. Everything else
    is written here. docs/architecture.md shows a whole family.
    """

    _family: ClassVar[str]
    """The family's name in a model file. Left out, it is the class's."""
    _own_options: ClassVar[frozenset[str]] = frozenset()
    """Which it takes of the options that not every family has."""
    _fits_only_runs: ClassVar[bool] = False
    """Whether measurements are only ever targets. Huber's loss does not bound an outlier's pull as a regressor."""
    _pickled: ClassVar[tuple[str, ...]] = ("_search", "_trade_off")
    """What a pickle keeps beyond the model file."""

    _values: Mapping[str, float] = {}
    """For a family that is only some named numbers, which then needs no `with_params`, `_describe` or `_restore`."""
    _training: TrainingSummary | None = None
    _report: Report | None = None
    _search: Result | None = None
    _trade_off: tuple[TradeOff, ...] = ()
    _source: Source | None = None
    """The columns that the command line fitted it to."""

    def __init_subclass__(cls) -> None:
        registry.register(cls)

    @abstractmethod
    def _estimate(self, training: Training, context: Context) -> Estimate:
        """The family's own search. It should stop when `context.control` says, with its best so far."""

    @abstractmethod
    def _system(self) -> System:
        """Called once for a model, and only for one that `_is_ready` or names its own channels."""

    def _describe(self) -> dict[str, Any]:
        """What the family itself holds, as strict JSON."""
        return {"values": dict(self._values)}

    @classmethod
    def _restore(cls, description: dict[str, Any], training: TrainingSummary | None) -> Self:
        model = object.__new__(cls)
        model._values = {str(name): float(value) for name, value in description["values"].items()}
        return model

    @property
    def _own_ports(self) -> tuple[Ports, Ports] | None:
        """For a family that names its channels itself. Any other takes those of the training records."""
        return None

    @property
    def _is_discrete(self) -> bool:
        return True

    @property
    def _is_ready(self) -> bool:
        """Whether it can run without a fit."""
        return self._training is not None

    def _check_method(self, method: Any) -> None:
        if method is not None:
            raise FreerunError(f"A {type(self).__name__} has one way to be fitted, and takes no method {method!r}.")

    def _shares_runs(self, method: Any) -> bool:
        """Whether its search is independent runs, which it hands to an executor itself."""
        return False

    def _identity(self) -> str:
        """What a checkpoint knows it by."""
        return repr(self._describe())

    def _for_refit(self) -> Self:
        """Without anything that a fit would keep from an earlier one."""
        return self

    @cached_property
    def _lowered(self) -> System:
        if not (self._is_ready or self._own_ports):
            raise self._unfitted()
        system, errors = self._system(), self._report and self._report.uncertainty
        covariance = system.covariance or (errors.covariance if errors else None)
        return replace(system, training=self._training, covariance=covariance)

    def _unfitted(self) -> FreerunError:
        return FreerunError(f"This {type(self).__name__} has not been fitted. Use the model that fit returns.")

    @property
    def _summary(self) -> TrainingSummary:
        if self._training is None:
            raise self._unfitted()
        return self._training

    @property
    def _errors(self) -> Uncertainty | None:
        return self._report.uncertainty if self._report else None

    def _changed(self) -> Self:
        """A copy that is about to get other values, of which the report and the fit's starts would not be true."""
        model = copy.copy(self)
        model._training = self._training and replace(self._training, starts=())
        model._report, model._search, model._trade_off = None, None, ()
        return model

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._own_ports[0].names if self._own_ports else self._summary.inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        return self._own_ports[1].names if self._own_ports else self._summary.outputs

    @property
    def params(self) -> dict[str, float]:
        return dict(self._values)

    def with_params(self, /, **values: Any) -> Self:
        """A copy with other values for some of `params`."""
        for name in values.keys() - self._values.keys():
            raise unknown_name("parameter", name, self._values)
        model = self._changed()
        model._values = {**self._values, **values}
        return model

    @property
    def report(self) -> Report | None:
        """How the fit went, if these values came from one."""
        return self._report

    @property
    def search(self) -> Result | None:
        """The search that found this model, with its history and runs. A pickle keeps it; a model file does not."""
        return self._search

    @property
    def trade_off(self) -> list[TradeOff]:
        """The best model of each size, if the search chose among terms. A pickle keeps it; a model file does not."""
        return list(self._trade_off)

    @property
    def stderr(self) -> dict[str, float]:
        """The standard error of each of `params` that a fit estimated. It allows for coloured residuals.

        It is infinite for one that the data cannot determine. A process's hyperparameters have none.
        """
        errors = self._errors.stderr if self._errors else {}
        return {name: errors[name] for name in self.params if name in errors} if errors else {}

    @property
    def correlations(self) -> Array:
        """Between the estimates, in the order of `stderr`. They are NaN beside one that is undetermined."""
        return self._errors.correlations_of([*self.stderr]) if self._errors else np.zeros((0, 0))

    @property
    def covariance(self) -> Array:
        """In the order of `stderr`."""
        errors = np.array([*self.stderr.values()])
        return self.correlations * errors * errors[:, None]

    def fit(
        self,
        data: Records,
        *,
        seed: int | None = None,
        criterion: Literal["auto", "free_run", "one_step"] = "auto",
        loss: Literal["squares", "huber"] | None = None,
        weights: Any = None,
        time_limit: float | None = None,
        executor: "Executor | None" = None,
        threads: int | None = None,
        progress: bool | None = None,
        method: Any = None,
        polish: bool = True,
        runs: int = 1,
        max_evaluations: int | None = None,
        checkpoint: PathLike | None = None,
        ranges: Mapping[str, tuple[float, float]] | None = None,
    ) -> Self:
        """A new model, which simulates `data` as well as the family can.

        Parameters
        ----------
        data
            A record, or a list of them.
        seed
            One seed gives one result, on any threads or executor. Left out, one is drawn and reported.
        criterion
            The error to minimise. "one_step" is that of `predict`. "auto" is the free run's, unless the search finds
            that no free run can follow the records, and then the report says so.
        loss
            Left out, it is squared error without any outliers, which the report names. "squares" keeps every sample.
            "huber" counts large errors by their size, and not their square.
        weights
            What each sample's squared error counts for, shaped like `y` or with one value a row. For a list of records,
            a list of those.
        time_limit
            Seconds after which to stop searching. The best so far is then finished, in about half as long again, and
            the result depends on the machine.
        executor
            A `concurrent.futures.Executor` to hand the work to: each run, or else the whole fit.
        threads
            How many to use. Left out, every core, and one for each task under an executor.
        progress
            Whether to show a bar. Left out, one appears on a terminal when a fit is long.
        method
            In place of the default search: one of `fr.optimizers` for a white box or a block model, and one of
            `fr.narx` for a `NARX`. A grey box passes it to its black part.
        polish
            Without it, the result is the plain method's: an optimiser's own, least squares one step ahead for `NARX`
            and `Linear`, and the likeliest process for `GPNARX`.
        runs
            For a white box, or a block model with `method`: how many independent searches to make.
        max_evaluations
            For a white box: the most free runs to search with, shared equally among the runs.
        checkpoint
            For a white box: a file to keep the search's progress in. The same call later resumes from it.
        ranges
            For a block model with `method`, to search the coefficients themselves as Worden et al. do: a `(low, high)`
            pair for each of "denominator", "numerator" and "curve".

        Raises
        ------
        Interrupted
            On Ctrl-C. It is a KeyboardInterrupt, and its `best` is the best model so far.
        """
        check_loss(loss)
        if criterion not in _CRITERIA:
            raise unknown_name("criterion", criterion, _CRITERIA)
        self._check_method(method)
        rare = {"runs": None if runs == 1 else runs, "max_evaluations": max_evaluations}
        for name, value in (rare | {"checkpoint": checkpoint, "ranges": ranges}).items():
            if value is not None and name not in self._own_options:
                raise FreerunError(f"A {type(self).__name__} takes no {name}=. time_limit= bounds any fit.")
        optimizer = method if isinstance(method, Optimizer) else None
        options = Options(optimizer, seed, runs, max_evaluations, time_limit, checkpoint, progress, executor)

        training, notes = Training.of(data, weights, self._own_ports, self._is_discrete), list[str]()
        if loss is None or (loss == "huber" and not self._fits_only_runs):
            training, notes = steps.masking_outliers(training)

        def identity() -> Iterator[bytes]:
            yield repr((self._identity(), criterion, loss, polish)).encode()
            yield from (part for experiment in training.experiments for part in experiment.content())

        with Control(options, identity) as control:
            context = Context(control, criterion, loss or "squares", as_threads(threads), method, polish, ranges)
            try:
                if executor is None or self._shares_runs(method):
                    fitted = fit_to(self, training, context, notes)
                else:
                    task = self, training, replace(context, control=None), notes, control.seed, time_limit  # type: ignore[arg-type]
                    (fitted,) = results(_fit_on_worker, [task], executor, threads)
            except KeyboardInterrupt:
                raise Interrupted(None) from None
        return control.delivered(fitted)

    @overload
    def simulate(
        self, data: Data, *, warmup: int | None = None, initial: Mapping[str, float] | None = None
    ) -> Array: ...
    @overload
    def simulate(
        self, data: list[Data], *, warmup: int | None = None, initial: Mapping[str, float] | None = None
    ) -> list[Array]: ...
    def simulate(
        self, data: Records, *, warmup: int | None = None, initial: Mapping[str, float] | None = None
    ) -> Array | list[Array]:
        """The free run: the model's outputs from the record's inputs alone.

        Parameters
        ----------
        data
            A record, or a list of them. A training record starts as it did in the fit.
        warmup
            How many of the first measured outputs may be used to find the start. No later one is read. The default is 0
            when there is nothing to find. Otherwise it is 50, or a quarter of a shorter record, raised to the model's
            dead time.
        initial
            Initial states by name, in place of the model's.

        Returns
        -------
        ndarray | list[ndarray]
            A row for each sample and a column for each output; one dimension for one output, unless `y` came as a
            column. A run that diverges warns of the sample, and is NaN from there on. One that goes far beyond the
            training data warns too.
        """
        system, runs = self._lowered, []
        for record in as_records(data):
            run = checked_run(system, system.experiment(record, warmup != 0 and system.reads_outputs), warmup, initial)
            runs.append(shaped(run.outputs, record))
        return runs[0] if isinstance(data, Data) else runs

    def predict(self, data: Records, *, horizon: int = 1) -> Any:
        """Each output, from the inputs so far and the measured outputs up to `horizon` samples before it.

        The result is shaped as `simulate`'s is. Predictions flatter a model, so judge it by its free run.
        """
        horizon, runs = whole_number(horizon, "horizon", 1), []
        for record in as_records(data):
            if record.y is None:
                raise FreerunError("A prediction needs measured outputs. Give the Data a y, or call simulate.")
            predicted = predictions(self._lowered, self._lowered.experiment(record), horizon)
            warn_of_divergence(record, first_failure(predicted))
            runs.append(shaped(predicted, record))
        return runs[0] if isinstance(data, Data) else runs

    def score(self, data: Records, *, warmup: int | None = None, initial: Mapping[str, float] | None = None) -> Score:
        """The error of `simulate`'s free run over all the records, leaving out each one's warm-up and nothing else.

        Parameters
        ----------
        data
            A record with measured outputs, or a list of them.
        warmup, initial
            As for `simulate`.

        Returns
        -------
        Score
            Its `rmse`, `nmse` (in percent of the variance) and `fit`. `score["name"]` is one output's. A run that
            diverges scores infinity.

        Examples
        --------
        >>> import freerun as fr
        >>> fr.NARX(terms={"u[k]": 2.0}).score(fr.Data([1, 2, 3, 4], [3, 5, 7, 9])).rmse
        1.0
        """
        system, simulated, measured = self._lowered, [], []
        for record in as_records(data):
            experiment = system.experiment(record)
            if experiment.measured is None:
                raise FreerunError("There is no measured output to score against. Give the Data a y.")
            run = checked_run(system, experiment, warmup, initial)
            simulated.append(run.outputs[run.warmup :])
            measured.append(experiment.measured[run.warmup :])
        return score_of(np.concatenate(simulated), np.concatenate(measured), system.outputs.names)

    def bands(
        self,
        data: Records,
        *,
        level: float = 0.95,
        horizon: int | None = None,
        warmup: int | None = None,
        seed: int = 0,
    ) -> Any:
        """Where a share `level` of the measurements should lie, as `Bands`; for a list of records, a list of them.

        They are around `simulate`'s free run, or with `horizon=1` around `predict`. A parametric model's allow for
        the errors in its estimates and its start, and for residuals as large as in training. A process's come from
        sampled trajectories, scaled to cover the errors on held-out blocks of the training data.
        """
        if horizon not in (None, 1):
            raise FreerunError(f"Bands are for the free run, or for horizon=1, not {horizon!r}.")
        reach, seed, system = deviations(level), whole_number(seed, "seed", 0), self._lowered
        if not system.spread:
            if not self._report:
                raise FreerunError(
                    "Bands need the errors that a fit leaves. Use the model that fit returns, unchanged."
                )
            if horizon and self._report.criterion != "one_step":
                raise FreerunError("The model was fitted by its free run, so it has bands only with horizon=None.")
            if not horizon and self._report.criterion == "one_step":
                raise FreerunError("The model was fitted one step ahead, so it has bands only with horizon=1.")

        def runs(record: Data) -> list[Array]:
            experiment = system.experiment(record, bool(horizon) or (warmup != 0 and system.reads_outputs))
            run = None if horizon else checked_run(system, experiment, warmup)
            mean = run.outputs if run else np.reshape(self.predict(record), (len(record), -1))
            width = reach * spread_of(system, experiment, run, mean, seed)
            lowest, highest = (-np.inf, np.inf) if system.output_limits is None else system.output_limits
            return [np.maximum(mean - width, lowest), mean, np.minimum(mean + width, highest)]

        return banded(data, runs)

    def step_response(
        self,
        samples: int | None = None,
        *,
        size: float = 1.0,
        level: float | Mapping[str, float] | None = None,
        input: str | None = None,
        dt: float | None = None,
    ) -> Data:
        """The free run after one input steps at time zero, as a record with `t`, `u` and `y`.

        A nonlinear model's response depends on where the step starts and on its size, so keep both within
        the training data.

        Parameters
        ----------
        samples
            How long to run. Left out, until the outputs have settled, or for 8192 samples.
        size
            How far the input steps.
        level
            The inputs before the step, for all or by name. The model first settles there. Left out, each is in the
            middle of its training range, or at zero for a model that was never fitted.
        input
            Which one steps, if there are several.
        dt
            The sample time, if the model remembers none or is a differential equation.
        """
        return step_response(self._lowered, samples, size, level, input, dt)

    def save(self, path: PathLike) -> None:
        """Writes the model as JSON, which `fr.load` reads back. An existing file is replaced atomically."""
        model_file.write(path, self._to_json())

    def _to_json(self) -> str:
        return model_file.as_text(registry.described(self))

    def __copy__(self) -> Self:
        model = object.__new__(type(self))
        # A copy is about to change, perhaps by a fit to other columns.
        vars(model).update(vars(self), _source=None)
        vars(model).pop("_lowered", None)
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        kept = {name: vars(self)[name] for name in self._pickled if name in vars(self)}
        return registry.from_json, (self._to_json(),), kept

    def _value_rows(self) -> list[tuple[str, ...]]:
        errors, digits = self.stderr, min(digits_for(self._training), 17)
        return [(name, f"{value:.{digits}g}", error_text(errors.get(name))) for name, value in self.params.items()]

    def _body(self) -> list[str]:
        """The lines that show what the model is."""
        return aligned(self._value_rows())

    def _facts(self) -> list[tuple[str, str]]:
        dt = self._training and self._training.dt
        return [("Sample time", f"{dt:g}")] if dt else []

    def _fit_facts(self) -> list[tuple[str, str]]:
        return self._facts() + (self._report.scores() + self._report.facts() if self._report else [])

    def _stated(self) -> str:
        """What follows the family's name, before a fit."""
        return ""

    def __str__(self) -> str:
        if not (self._is_ready or self._own_ports):
            return f"{type(self).__name__}{self._stated()}, not yet fitted"
        title = heading(type(self).__name__, self.inputs, self.outputs, self._report)
        return "\n".join([title, "", *self._body(), "", *aligned(self._fit_facts())]).rstrip()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        """The estimates and the fit's facts as tables. What only the family knows is in its printed form."""
        printed = html.element("pre", self)
        if not (self._report and self._errors):
            return html.panel("", printed)
        return html.panel(
            heading(type(self).__name__, self.inputs, self.outputs, self._report),
            html.table([("", "value", "std. error"), *(row[:3] for row in self._value_rows())]),
            html.table(self._fit_facts(), has_header=False),
            html.folded("In full, as text", printed),
        )


def fit_to(model: Model, training: Training, context: Context, notes: Iterable[str] = ()) -> Any:
    """All of a fit that follows the checks. After Ctrl-C it gives the best so far, or raises if there is none."""
    summary = steps.first_summary(training)
    blank = model._changed()
    blank._training = summary
    estimate = blank._estimate(training, context)
    fitted = copy.copy(estimate.model)
    fitted._training, fitted._search = summary, estimate.search
    if not estimate.starts or not estimate.outputs or not all(estimate.starts):
        estimate = steps.training_runs(fitted._lowered, training, estimate)
        fitted = copy.copy(fitted)
    estimate = replace(estimate, notes=[*notes, *estimate.notes])
    fitted._report = steps.report_of(training, estimate, context, summary)
    fitted._training = summary = steps.whole_summary(summary, training, estimate, fitted._report)
    if not estimate.has_equation_error:
        fitted._training = replace(summary, prior=steps.prior_of(fitted._lowered, training, estimate))
        fitted._lowered = replace(fitted._lowered, training=fitted._training)
    return fitted


def _fit_on_worker(
    model: Model,
    training: Training,
    context: Context,
    notes: list[str],
    seed: int,
    time_limit: float | None,
    threads: int | None,
) -> Any:
    control = Control.plain(seed, False, time_limit)
    return control.delivered(fit_to(model, training, replace(context, control=control, threads=threads), notes))


def checked_model(model: object) -> Model:
    if not isinstance(model, Model):
        raise FreerunError(
            f"Expected a model, such as the one that fit returns, not a {type(model).__name__}. "
            "Read a file with fr.load, and take a ranking's .best."
        )
    return model


def system_of(model: object) -> System:
    """How a tool reaches a model."""
    return checked_model(model)._lowered


def is_discrete(model: Model) -> bool:
    """Whether it is fitted to, and runs on, only evenly sampled records. It need not have been fitted yet."""
    return model._is_discrete


def is_physical(model: object) -> bool:
    """Whether it is a model whose states and parameters are the user's own."""
    with suppress(FreerunError):
        return system_of(model).is_physical
    return False


def for_refit(model: Model) -> Model:
    return model._for_refit()


def is_same_fit(model: Model, other: Model) -> bool:
    return type(model) is type(other) and model._describe() == other._describe()


def is_same_form(model: Model, other: Model) -> bool:
    """Whether they were stated alike, before any fit."""
    ours, theirs = (own.get("form") or own | {"fit": None} for own in (model._describe(), other._describe()))
    return type(model) is type(other) and ours == theirs


def source_of(model: Model) -> Source | None:
    return model._source


def with_source(model: Model, source: Source) -> Model:
    other = copy.copy(model)
    other._source = source
    return other


def shaped(outputs: Array, record: Data) -> Array:
    if outputs.shape[1] > 1 or (record.y is not None and record.y.shape[1:] == (1,)):
        return outputs
    return outputs[:, 0]


def banded(data: Records, runs: Callable[[Data], Iterable[Array]]) -> Any:
    """Each record's lower, mean and upper runs as `Bands`: one for a record, and a list for a list."""
    found = [Bands(*(shaped(run, record) for run in runs(record))) for record in as_records(data)]
    return found[0] if isinstance(data, Data) else found


def by_name(models: Any) -> dict[str, Any]:
    """A dict as it is. The entries of a list are named after their classes."""
    if not isinstance(models, Mapping | list | tuple) or not models:
        raise FreerunError(f"models must be a dict by name or a list, with at least one, not {models!r:.60}.")
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    kinds = [type(model).__name__ for model in models]
    names = (kind if kinds.count(kind) == 1 else f"{kind} {number}" for number, kind in enumerate(kinds, 1))
    return dict(zip(names, models, strict=True))
