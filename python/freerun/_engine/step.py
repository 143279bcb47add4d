"""The step response of a model of any family."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, finite_number, unknown_name, whole_number
from .._data import Data

if TYPE_CHECKING:
    from .._models.base import Model

_LENGTHS = [32 * 4**power for power in range(5)]
_LONGEST_WAIT = 2**17


def step_response(
    model: "Model",
    samples: int | None,
    size: float,
    level: float | Mapping[str, float],
    name: str | None,
    dt: float | None,
) -> Data:
    if name is None and len(model.inputs) != 1:
        raise FreerunError(f"Say which input steps with input=. The model's are {list(model.inputs)}.")
    name = name or model.inputs[0]
    levels = level if isinstance(level, Mapping) else dict.fromkeys(model.inputs, level)
    for unknown in {name, *levels} - set(model.inputs):
        raise unknown_name("input", unknown, model.inputs)
    before = {own: finite_number(levels.get(own, 0.0), "level") for own in model.inputs}
    after = before | {name: before[name] + finite_number(size, "size")}

    def record(wait: int, length: int) -> Data:
        return Data({own: np.repeat([before[own], after[own]], [wait, length]) for own in before}, dt=dt, hold="zoh")

    def run(wait: int, length: int) -> Array:
        return model._free_run(record(wait, length), 0, None).outputs

    wait = _LENGTHS[0]
    while wait < _LONGEST_WAIT and _moving_until(run(wait, 0), 1e-9) > wait // 2:
        wait *= 4
    # What never settles, such as a tank that fills for ever, is stepped from its initial state.
    wait = wait if wait < _LONGEST_WAIT else 1
    if samples is None:
        for length in _LENGTHS:
            outputs = run(wait, length)[wait - 1 :]
            # Before a dead time is over, nothing has moved yet.
            if 0 < (moving := _moving_until(outputs, 1e-3)) <= length // 2:
                break
        samples = min(max(3 * moving // 2, 10), length)
    samples = whole_number(samples, "samples", 1, 10**8)
    outputs = model._checked_run(record(wait, samples), 0, None).outputs[wait:]
    inputs = {own: np.full(samples, value) for own, value in after.items()}
    return Data(inputs, dict(zip(model.outputs, outputs.T, strict=True)), dt=dt, hold="zoh")


def _moving_until(outputs: Array, share: float) -> int:
    """How many samples pass before every output stays at its last value, to a share of its range."""
    with np.errstate(over="ignore", invalid="ignore"):
        allowed = share * np.ptp(outputs, axis=0) + 1e-12 * np.abs(outputs[-1])
        is_near = (np.abs(outputs - outputs[-1]) <= allowed).all(axis=1)
    return int(np.flatnonzero(~is_near).max(initial=-1)) + 1
