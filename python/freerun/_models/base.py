"""What every model family shares: the free run, its score and bands, and saving."""

import contextlib
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any, ClassVar, NamedTuple, Self, overload

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, warn, whole_number
from .._data import Data, Ports, Records, as_records
from .._display import html
from .._engine.bands import Bands, deviations
from .._engine.step import step_response
from .._estimation.report import Report, heading
from .._estimation.score import Score, score_of
from .._estimation.uncertainty import Uncertainty, error_text
from .._io import model_file
from .._io.files import PathLike
from .._io.json import restored
from .._io.source import Source
from .._search import Result

DEFAULT_WARMUP = 50
_DRAWS = 64
_HOMES = {
    "ode": "whitebox",
    "discrete": "whitebox",
    "narx": "narx",
    "linear": "narx",
    "gpnarx": "gp",
    "grey_box": "greybox",
}
_HOMES |= dict.fromkeys(["wiener", "hammerstein", "hammerstein_wiener", "wiener_hammerstein"], "blocks")
"""The package of each family that a model file may name."""


class FreeRun(NamedTuple):
    outputs: Array
    """Of shape (samples, outputs), and NaN from a divergence on."""
    diverged_at: int | None
    warmup: int


class Model(ABC):
    """A model of any family. It never changes: `fit` and `with_params` return new ones."""

    _families: ClassVar[dict[str, type["Model"]]] = {}
    _family: ClassVar[str]
    """The family's name in a model file."""

    _search: Result | None = None
    _source: Source | None = None
    """The columns that the command line fitted it to."""
    _pickled: ClassVar[tuple[str, ...]] = ("_search",)
    """What a pickle keeps beyond the model file."""

    def __init_subclass__(cls) -> None:
        if "_family" in vars(cls):
            Model._families[cls._family] = cls

    @property
    def search(self) -> Result | None:
        """The search that found this model, with its history and runs. A pickle keeps it; a model file does not."""
        return self._search

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._input_ports.names

    @property
    def outputs(self) -> tuple[str, ...]:
        return self._output_ports.names

    @property
    @abstractmethod
    def params(self) -> dict[str, float]: ...

    @property
    @abstractmethod
    def report(self) -> Report | None: ...

    @abstractmethod
    def with_params(self, /, **values: Any) -> Self: ...

    @property
    def stderr(self) -> dict[str, float]:
        """The standard error of each of `params` that a fit estimated. It allows for coloured residuals.

        It is infinite for one that the data cannot determine. A process's hyperparameters have none.
        """
        errors = self._estimation.stderr if self._estimation else {}
        return {name: errors[name] for name in self.params if name in errors}

    @property
    def correlations(self) -> Array:
        """Between the estimates, in the order of `stderr`. They are NaN beside one that is undetermined."""
        return self._estimation.correlations_of([*self.stderr]) if self._estimation else np.zeros((0, 0))

    @property
    def covariance(self) -> Array:
        """In the order of `stderr`."""
        errors = np.array([*self.stderr.values()])
        return self.correlations * errors * errors[:, None]

    @property
    def _estimation(self) -> Uncertainty | None:
        return self.report.uncertainty if self.report else None

    @property
    def _is_ready(self) -> bool:
        """Whether it can run without a fit."""
        return True

    @property
    @abstractmethod
    def _input_ports(self) -> Ports: ...

    @property
    @abstractmethod
    def _output_ports(self) -> Ports: ...

    @property
    @abstractmethod
    def _dt(self) -> float | None:
        """The training records' sample time, if they had one in common."""

    @abstractmethod
    def _free_run(self, record: Data, warmup: int | None, initial: Mapping[str, float] | None) -> FreeRun: ...

    @abstractmethod
    def _predictions(self, record: Data, horizon: int) -> Array:
        """Of shape (samples, outputs), and NaN where they fail."""

    @abstractmethod
    def _describe(self) -> dict[str, Any]:
        """Everything about the model, as strict JSON."""

    @classmethod
    @abstractmethod
    def _restore(cls, description: dict[str, Any]) -> Self: ...

    def _check_restored(self) -> None:
        """Raises ValueError where parts of a file that are each sound do not belong together."""
        if self.report and self.report.rmse.keys() != set(self.outputs):
            raise ValueError("the scores do not match the outputs")
        if self.report and self.report.uncertainty and not set(self.report.uncertainty.names) <= self._estimates.keys():
            raise ValueError("the errors do not match the estimates")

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

        Args:
            data: A record, or a list of them.
            warmup: How many of the first measured outputs may be used to find the estimated initial
                states. No later one is read. The default is 0 when there are none to find, and otherwise
                50, or a quarter of a shorter record. With 0, they are as found in fitting.
            initial: Initial states by name, in place of the model's.

        Returns:
            A row for each sample and a column for each output; one dimension for one output, unless `y`
            came as a column. A run that diverges warns of the sample, and is NaN from there on.
        """
        runs = [shaped(self._checked_run(record, warmup, initial).outputs, record) for record in as_records(data)]
        return runs[0] if isinstance(data, Data) else runs

    def predict(self, data: Records, *, horizon: int = 1) -> Any:
        """Each output, from the inputs so far and the measured outputs up to `horizon` samples before it.

        The result is shaped as `simulate`'s is. Predictions flatter a model, so judge it by its free run.
        """
        horizon, runs = whole_number(horizon, "horizon", 1), []
        for record in as_records(data):
            if record.y is None:
                raise FreerunError("A prediction needs measured outputs. Give the Data a y, or call simulate.")
            predicted = self._predictions(record, horizon)
            self._warn_of_divergence(record, first_failure(predicted))
            runs.append(shaped(predicted, record))
        return runs[0] if isinstance(data, Data) else runs

    def score(self, data: Records, *, warmup: int | None = None, initial: Mapping[str, float] | None = None) -> Score:
        """The error of `simulate`'s free run over all the records, leaving out each one's warm-up."""
        simulated, measured = [], []
        for record in as_records(data):
            if record._outputs is None:
                raise FreerunError("There is no measured output to score against. Give the Data a y.")
            columns = self._output_ports.columns(record._outputs)
            run = self._checked_run(record, warmup, initial)
            simulated.append(run.outputs[run.warmup :])
            measured.append(record._outputs.values[run.warmup :, columns])
        return score_of(np.concatenate(simulated), np.concatenate(measured), self._output_ports.names)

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
        the errors in its estimates and for residuals as large as in training. A process's come from sampled
        trajectories, scaled to cover the errors on held-out blocks of the training data.
        """
        if horizon not in (None, 1):
            raise FreerunError(f"Bands are for the free run, or for horizon=1, not {horizon!r}.")
        reach, seed = deviations(level), whole_number(seed, "seed", 0)

        def runs(record: Data) -> list[Array]:
            mean, spread = self._mean_and_spread(record, horizon, warmup, seed)
            return [self._limited(mean + side * reach * spread, side) for side in (-1, 0, 1)]

        return banded(data, runs)

    def _mean_and_spread(self, record: Data, horizon: int | None, warmup: int | None, seed: int) -> tuple[Array, Array]:
        if not self.report:
            raise FreerunError("Bands need the errors that a fit leaves. Use the model that fit returns, unchanged.")
        if (self.report.criterion == "one_step") != bool(horizon):
            way = "by its free run" if horizon else "one step ahead"
            raise FreerunError(
                f"The model was fitted {way}, so it has bands only with horizon={None if horizon else 1}."
            )

        def run(model: Model) -> Array:
            return model._predictions(record, 1) if horizon else model._free_run(record, warmup, None).outputs

        mean = np.reshape(self.predict(record) if horizon else self.simulate(record, warmup=warmup), (len(record), -1))
        squares, counts, known = np.zeros(mean.shape), np.zeros(mean.shape), self._estimates
        if errors := self._estimation:
            for change in self._nudge * errors.changes(_DRAWS, np.random.default_rng(seed)):
                # A draw can cross a limit that the estimate only just keeps to, such as that of stability.
                with contextlib.suppress(FreerunError), np.errstate(all="ignore"):
                    gaps = (
                        run(self._nudged({n: known[n] + c for n, c in zip(errors.names, change, strict=True)})) - mean
                    ) / self._nudge
                    squares, counts = squares + np.nan_to_num(gaps) ** 2, counts + np.isfinite(gaps)
        return mean, np.sqrt(
            squares / np.maximum(counts, 1) + np.array([self.report.rmse[n] for n in self.outputs]) ** 2
        )

    def _limited(self, outputs: Array, side: int = 0) -> Array:
        """A run, or the band to one side of it, within what the outputs can be."""
        return outputs

    @property
    def _estimates(self) -> dict[str, float]:
        """A value for everything that has a standard error."""
        return self.params

    @property
    def _nudge(self) -> float:
        """The share of each draw that bands take. A whole one could leave a curved ridge, or be unstable."""
        return 1e-3

    def _nudged(self, values: Mapping[str, float]) -> Self:
        """With other values for some of `_estimates`, and otherwise as fitted."""
        return self.with_params(**values)

    def step_response(
        self,
        samples: int | None = None,
        *,
        size: float = 1.0,
        level: float | Mapping[str, float] = 0.0,
        input: str | None = None,
        dt: float | None = None,
    ) -> Data:
        """The free run after one input steps at time zero, as a record with `t`, `u` and `y`.

        A nonlinear model's response depends on where the step starts and on its size, so keep both within
        the training data.

        Args:
            samples: How long to run. Left out, until the outputs have settled, or for 8192 samples.
            size: How far the input steps.
            level: The inputs before the step, for all or by name. The model first settles there.
            input: Which one steps, if there are several.
            dt: The sample time, if the model remembers none or is a differential equation.
        """
        return step_response(self, samples, size, level, input, dt or self._dt)

    def _checked_run(self, record: Data, warmup: int | None, initial: Mapping[str, float] | None) -> FreeRun:
        run = self._free_run(record, warmup, initial)
        self._warn_of_divergence(record, run.diverged_at)
        return run

    @staticmethod
    def _warn_of_divergence(record: Data, sample: int | None) -> None:
        if sample is not None:
            warn(f"The run diverged at sample {sample} (t = {record.t[sample]:.6g}).")

    def _repr_html_(self) -> str:
        """The estimates and the fit's facts as tables. What only the family knows is in its printed form."""
        printed = html.element("pre", self)
        if not (self.report and self._estimation):
            return html.panel("", printed)
        params, errors = self.params, self._estimation.stderr
        rows = [
            (name if name in params else f"{name} at start", f"{value:.6g}", error_text(errors.get(name)))
            for name, value in self._estimates.items()
            if name in params or name in errors
        ]
        facts = [("Sample time", f"{self._dt:g}")] if self._dt else []
        return html.panel(
            heading(type(self).__name__, self.inputs, self.outputs, self.report),
            html.table([("", "value", "std. error"), *rows]),
            html.table(facts + self.report.scores() + self.report.facts(), has_header=False),
            html.folded("In full, as text", printed),
        )

    def save(self, path: PathLike) -> None:
        """Writes the model as JSON, which `fr.load` reads back. An existing file is replaced atomically."""
        model_file.write(path, self._to_json())

    def _described(self) -> dict[str, Any]:
        return {"family": self._family} | self._describe()

    def _to_json(self) -> str:
        return model_file.as_text(({"source": asdict(self._source)} if self._source else {}) | self._described())

    def __copy__(self) -> Self:
        model = object.__new__(type(self))
        # A copy is about to change, perhaps by a fit to other columns.
        vars(model).update(vars(self), _source=None)
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_json, (self._to_json(),), {name: vars(self)[name] for name in self._pickled if name in vars(self)}


def shaped(outputs: Array, record: Data) -> Array:
    is_column = record.y is not None and record.y.shape[1:] == (1,)
    return outputs[:, 0] if outputs.shape[1] == 1 and not is_column else outputs


def banded(data: Records, runs: Callable[[Data], Iterable[Array]]) -> Any:
    """Each record's lower, mean and upper runs as `Bands`: one for a record, and a list for a list."""
    found = [Bands(*(shaped(run, record) for run in runs(record))) for record in as_records(data)]
    return found[0] if isinstance(data, Data) else found


def first_failure(outputs: Array) -> int | None:
    return next(map(int, np.flatnonzero(np.isnan(outputs).any(axis=1))), None)


def by_name(models: Any) -> dict[str, Any]:
    """A dict as it is. The entries of a list are named after their classes."""
    if not isinstance(models, Mapping | list | tuple) or not models:
        raise FreerunError(f"models must be a dict by name or a list, with at least one, not {models!r:.60}.")
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    kinds = [type(model).__name__ for model in models]
    return {
        kind + f" {n + 1}" * (kinds.count(kind) > 1): m for n, (kind, m) in enumerate(zip(kinds, models, strict=True))
    }


def load(path: PathLike) -> Any:
    """Reads a model that `save` wrote. The file is only data: nothing in it is run."""
    return model_file.read(path, restored_model)


def _from_json(text: str) -> Model:
    return restored_model(model_file.parsed(text))


def restored_model(description: dict[str, Any]) -> Model:
    if (family := str(description.get("family"))) not in _HOMES:
        raise FreerunError(f"This freerun has no model family {description.get('family')!r}. Upgrade freerun.")
    importlib.import_module(f".{_HOMES[family]}", __package__)
    with model_file.as_damage():
        model = Model._families[family]._restore(description)
        model._source = restored(Source, description["source"]) if "source" in description else None
        model._check_restored()
        return model
