"""What every model family shares: the free run, its score, and the model file."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, overload

import numpy as np

from . import _core
from ._arrays import Array
from ._data import Data, Ports, Records, as_records
from ._errors import FreerunError, warn, whole_number
from ._files import PathLike, write_atomically
from ._score import Score, score_of
from ._search import Result
from ._step import step_response

FORMAT, VERSION = "freerun-model", 1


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
            self._warn_of_divergence(record, next(map(int, np.flatnonzero(np.isnan(predicted).any(axis=1))), None))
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

    def save(self, path: PathLike) -> None:
        """Writes the model as JSON, which `fr.load` reads back. An existing file is replaced atomically."""
        write_atomically(path, (self._to_json() + "\n").encode())

    def _described(self) -> dict[str, Any]:
        return {"family": self._family} | self._describe()

    def _to_json(self) -> str:
        header = {"format": FORMAT, "version": VERSION, "freerun": _core.__version__}
        lines = (f"{json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in (header | self._described()).items())
        return "{\n  " + ",\n  ".join(lines) + "\n}"

    def __copy__(self) -> Self:
        model = object.__new__(type(self))
        vars(model).update(vars(self))
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_json, (self._to_json(),), {name: vars(self)[name] for name in self._pickled if name in vars(self)}


def shaped(outputs: Array, record: Data) -> Array:
    is_column = record.y is not None and record.y.shape[1:] == (1,)
    return outputs[:, 0] if outputs.shape[1] == 1 and not is_column else outputs


def load(path: PathLike) -> Any:
    """Reads a model that `save` wrote. The file is only data: nothing in it is run."""
    try:
        return _from_json(Path(path).read_bytes())
    except OSError as error:
        raise FreerunError(f"Cannot read {os.fspath(path)!r}: {error.strerror}.") from error
    except FreerunError as error:
        raise FreerunError(f"Cannot load {os.fspath(path)!r}. {error}") from None


def _from_json(text: str | bytes) -> Model:
    try:
        description = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FreerunError(f"It is cut short, or is not JSON: {error}.") from None
    if not isinstance(description, dict) or description.get("format") != FORMAT:
        raise FreerunError("It is not a freerun model file.")
    if description.get("version") != VERSION:
        raise FreerunError(
            f"It has format version {description.get('version')!r}, and this freerun reads {VERSION}. Upgrade freerun."
        )
    return restored_model(description)


def restored_model(description: dict[str, Any]) -> Model:
    if str(description.get("family")) not in Model._families:
        raise FreerunError(f"This freerun has no model family {description.get('family')!r}. Upgrade freerun.")
    try:
        return Model._families[description["family"]]._restore(description)
    except FreerunError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise FreerunError(f"It is damaged ({type(error).__name__}: {error}).") from None
