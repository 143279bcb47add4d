"""What a grey box takes from its white box."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, unknown_name
from ..._data import Data
from ..._data.experiment import Experiment
from ..base import FreeRun, Model
from ..lagged import Lagged
from ..whitebox.model import WhiteBox


class Physics(NamedTuple):
    run: FreeRun
    inputs: dict[str, Array]
    features: dict[str, Array]
    """The white box's outputs, and then any states."""
    residuals: Array | None
    """What was measured, less the run."""
    is_at_rest: bool
    """Whether the run starts settled or periodic, and not from initial states."""


def state_names(white: Model, wanted: Sequence[str] | bool) -> list[str]:
    """With True, every state and hidden signal that is not an output already."""
    graph = white._graph if isinstance(white, WhiteBox) else None
    known = [*graph.states, *(name for name, _ in graph.hidden)] if graph else []
    if isinstance(wanted, bool):
        shown = (
            {graph.nodes[place][1] for _, place in graph.outputs if graph.nodes[place][0] == "state"}
            if graph
            else set()
        )
        return [name for name in known if name not in shown] * wanted
    if not isinstance(wanted, Iterable):
        raise FreerunError(f"states must be a list of names, True or False, not {wanted!r}.")
    for name in set(wanted) - set(known):
        raise unknown_name("state", name, known)
    return list(wanted)


def physics_of(
    white: Model,
    record: Data,
    states: Sequence[str],
    warmup: int | None,
    initial: Mapping[str, float] | None,
    is_measured: bool,
    is_feature: bool = True,
) -> Physics:
    """`is_feature` says whether a black part will read the run."""
    run = white._free_run(record, warmup, initial)
    if is_feature and isinstance(white, Lagged) and run.warmup > white.longest_lag:
        # Through its warm-up it repeats the measurements, but the black part has learnt from its free run.
        run = white._free_run(record, white.longest_lag, initial)._replace(warmup=run.warmup)
    experiment = Experiment.of(record, white._input_ports, white._output_ports if is_measured else None)
    features = {f"white {name}": values for name, values in zip(white.outputs, run.outputs.T, strict=True)}
    if states and isinstance(white, WhiteBox):
        found = white._state_run(record, warmup, initial)[0]
        features |= {f"state {name}": found[name] for name in states}
    residuals = None if experiment.measured is None else experiment.measured - run.outputs
    is_at_rest = record.periodic or (initial is None and not isinstance(white, WhiteBox))
    return Physics(run, dict(zip(white.inputs, experiment.inputs, strict=True)), features, residuals, is_at_rest)


def output_limits(white: Model) -> Array:
    """The least and the greatest that each output can be, by row: from the states' limits, through its formula."""
    if not isinstance(white, WhiteBox):
        return np.tile([[-math.inf], [math.inf]], len(white.outputs))
    graph, ranges, anything = white._graph, list[tuple[float, float]](), (-math.inf, math.inf)
    for kind, detail in graph.nodes:
        if kind == "number" or (kind == "param" and detail in white.params and detail not in graph.local):
            value = detail if kind == "number" else white.params[detail]
            ranges.append((value, value))
        elif kind in _ENDS:
            with np.errstate(invalid="ignore"):
                corners = _ENDS[kind](*np.meshgrid(*(ranges[place] for place in detail)))
            ranges.append(anything if np.isnan(corners).any() else (float(corners.min()), float(corners.max())))
        else:
            ranges.append(graph.limits.get(detail, anything) if kind == "state" else anything)
    return np.array([ranges[place] for _, place in graph.outputs]).T


# The operations whose extremes lie at the ends of their arguments' ranges.
_ENDS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "tanh": np.tanh,
    "sqrt": np.sqrt,
}
