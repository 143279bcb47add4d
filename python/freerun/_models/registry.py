"""The families by name, and whole models as JSON. docs/model-files.md gives the format."""

import importlib
from dataclasses import asdict
from typing import Any

from .._base.errors import FreerunError
from .._engine.system import TrainingSummary
from .._estimation.report import Report
from .._io import model_file
from .._io.files import PathLike
from .._io.model_file import Source, restored
from .migration import from_version_1

PACKAGES = {
    **dict.fromkeys(["ode", "discrete"], "whitebox"),
    **dict.fromkeys(["narx", "linear"], "narx"),
    **dict.fromkeys(["wiener", "hammerstein", "hammerstein_wiener", "wiener_hammerstein"], "blocks"),
    "gpnarx": "gp",
    "grey_box": "greybox",
}
"""Where each built-in family is. Loading imports these, and nothing that a file names."""

_families: dict[str, Any] = {}
_subclasses: dict[tuple[str, str], Any] = {}


def register(kind: Any) -> None:
    """A class with no family above it founds one. A user's subclass of a family is known by its own name too."""
    is_built_in = kind.__module__.startswith(f"{__package__}.")
    if not is_built_in and not hasattr(kind, "_family"):
        kind._family = kind.__name__
    if "_family" in vars(kind) and (is_built_in or kind._family not in PACKAGES):
        _families[kind._family] = kind
    elif not is_built_in:
        _subclasses[kind._family, kind.__name__] = kind


def described(model: Any) -> dict[str, Any]:
    description = {"family": model._family}
    if _families.get(model._family) is not type(model):
        description["class"] = type(model).__name__
    if model._source:
        description["source"] = asdict(model._source)
    shared = {"training": model._training, "report": model._report}
    return description | model._describe() | {key: own and asdict(own) for key, own in shared.items()}


def restored_model(description: dict[str, Any]) -> Any:
    family = str(description.get("family"))
    if family in PACKAGES:
        importlib.import_module(f".{PACKAGES[family]}", __package__)
    if family not in _families:
        raise FreerunError(
            f"There is no model family {description.get('family')!r}. If it is a class of your own, define or import "
            "it before loading. Otherwise upgrade freerun."
        )
    with model_file.as_damage():
        # A subclass that this program has not defined opens as the family that it came from.
        kind = _subclasses.get((family, str(description.get("class"))), _families[family])
        training = restored(TrainingSummary, description["training"]) if description["training"] is not None else None
        model = kind._restore(description, training)
        model._training = training
        if description["report"] is not None:
            model._report = restored(Report, description["report"])
        if "source" in description:
            model._source = restored(Source, description["source"])
        _check(model)
        return model


def _check(model: Any) -> None:
    """Raises ValueError where parts of a file that are each sound do not belong together."""
    training, report = model._training, model._report
    if training is None:
        if report:
            raise ValueError("there is a report, but no training summary")
        return
    system = model._lowered
    graph, _ = system.graph, system.simulator
    if (training.inputs, training.outputs) != (system.inputs.names, system.outputs.names):
        raise ValueError("the training summary does not match the channels")
    if any(not start.values.keys() <= graph.values.keys() for start in training.starts):
        raise ValueError("a start does not match the states")
    if report and not (training.errors and report.rmse and report.rmse.keys() <= set(training.outputs)):
        raise ValueError("the scores do not match the outputs")
    if report and report.uncertainty:
        known = {*model.params, *(system.upstream or system).graph.free}
        if not set(report.uncertainty.names) <= known or not report.uncertainty.factor.keys() <= graph.free.keys():
            raise ValueError("the errors do not match the estimates")


def _current(description: dict[str, Any]) -> Any:
    with model_file.as_damage():
        if description["version"] == 1:
            description = from_version_1(description)
    return restored_model(description)


def load(path: PathLike) -> Any:
    """Reads a model that `save` wrote. The file is only data: nothing in it is run."""
    return model_file.read(path, _current)


def from_json(text: str) -> Any:
    return _current(model_file.parsed(text))
