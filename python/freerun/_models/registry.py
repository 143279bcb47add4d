"""The families by name, and whole models as JSON, in this format version or an earlier one. See docs/model-files.md."""

import importlib
import math
from dataclasses import asdict
from typing import Any

import numpy as np

from .._base.errors import FreerunError
from .._engine.system import TrainingSummary, past_name
from .._estimation.report import Report
from .._io import model_file
from .._io.files import PathLike
from .._io.model_file import Source, restored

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


def from_version_1(saved: dict[str, Any]) -> dict[str, Any]:
    """In version 1 each family kept its own summary of the training data, with the report inside it."""
    saved, family = dict(saved), saved.get("family")
    fit = dict(saved["fit"]) if saved.get("fit") is not None else None
    training = report = None
    if family in ("ode", "discrete") and fit:
        spreads = [math.sqrt(variance) for variance in fit["variances"]]
        training = {key: fit[key] for key in ("dt", "input_aliases", "output_aliases")}
        training |= {"inputs": saved["inputs"], "outputs": list(saved["outputs"]), "spreads": spreads}
        training["means"], report = [0.0] * len(spreads), fit["report"]
    elif family == "grey_box":
        saved["white"], saved["black"] = from_version_1(saved["white"]), from_version_1(saved["black"])
        saved["corrections"] = [own | {"black": from_version_1(own["black"])} for own in saved["corrections"]]
        if fit:
            white = saved["white"]
            training = white["training"] or {"inputs": white["inputs"], "outputs": list(white["outputs"])}
            ones = [1.0] * len(training["outputs"])
            training = {"means": ones, "spreads": ones, **training, "dt": fit["dt"], "prior": None}
            report = fit["report"]
    elif frame := (fit or saved).get("frame"):
        training, report = dict(frame), frame.get("report")
        if frame.get("pasts"):
            training["prior"] = _prior_of_pasts(frame)
        if fit and "start" in fit:
            training["prior"] = _prior_of_chain(fit)
    if training and report:
        pairs = zip(training["outputs"], training["spreads"], strict=True)
        errors = [report["rmse"].get(name, spread) for name, spread in pairs]
        training |= {"ranges": report.get("ranges", {}), "errors": errors}
    return saved | {"training": training, "report": report}


def _prior_of_pasts(frame: dict[str, Any]) -> dict[str, Any]:
    """From each output's principal axes, with the oldest sample first."""
    names, mean, spreads = list[str](), list[float](), list[float]()
    axes = np.zeros((sum(len(past["spreads"]) for past in frame["pasts"]),) * 2)
    for output, level, past in zip(frame["outputs"], frame["means"], frame["pasts"], strict=True):
        order = len(past["spreads"])
        axes[len(names) : len(names) + order, len(names) : len(names) + order] = past["axes"]
        names += [past_name(output, lag) for lag in range(order, 0, -1)]
        mean += [level] * order
        spreads += [2 * spread for spread in past["spreads"]]
    return {"names": names, "mean": mean, "spreads": spreads, "axes": axes.tolist()}


def _prior_of_chain(fit: dict[str, Any]) -> dict[str, Any]:
    """From the range that each state had, which spans about four standard deviations."""
    filters = [block for block in fit["blocks"] if "taps" in block]
    orders = [max(len(block["bends"]), len(block["taps"]) - 1) for block in filters]
    names = [f"linear{number}.x{state + 1}" for number, order in enumerate(orders, 1) for state in range(order)]
    ends = list(zip(fit["start"]["lows"], fit["start"]["highs"], strict=True))[len(fit["blocks"]) :]
    mean = [(low + high) / 2 for low, high in ends]
    return {"names": names[: len(ends)], "mean": mean, "spreads": [(high - low) / 2 or 1.0 for low, high in ends]}
