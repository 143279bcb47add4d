"""Model files of earlier format versions, rewritten as the present one."""

import math
from typing import Any

import numpy as np

from .._engine.system import past_name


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
