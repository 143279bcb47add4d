"""`to_scipy` and `to_control`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base.errors import FreerunError, finite_number, unknown_name
from .._models.base import Model
from ._checks import as_model, is_continuous, optional, sample_time
from ._linearise import Point, linearised
from ._systems import System


def to_scipy(
    model: Model,
    *,
    level: float | Mapping[str, float] = 0.0,
    state: Mapping[str, float] | None = None,
    dt: float | None = None,
) -> Any:
    """A `scipy.signal.StateSpace` for small changes about an operating point. For a linear model it is exact.

    Its inputs and outputs are differences from their values at that point, so any offset is left out.

    Args:
        model: A model of any family, with a value for everything.
        level: The inputs at the operating point, for all or by name. The model first settles there.
        state: For a white box, the states at the operating point, in place of settling. One that is left out has
            its initial value.
        dt: Left out, a differential equation gives a continuous system. With it, the system is sampled with the
            inputs held. Other models keep their own sample time.

    >>> import freerun as fr
    >>> square = fr.NARX(terms={"y[k-1]": 0.5, "u[k-1]^2": 1.0})
    >>> system = fr.export.to_scipy(square, level=3.0)
    >>> system.A, system.B
    (array([[0.5]]), array([[6.]]))
    """
    from scipy.signal import StateSpace

    system, interval = _system(model, level, state, dt)
    return StateSpace(*system, dt=interval) if interval else StateSpace(*system)


def to_control(
    model: Model,
    *,
    level: float | Mapping[str, float] = 0.0,
    state: Mapping[str, float] | None = None,
    dt: float | None = None,
) -> Any:
    """As `to_scipy`, but a python-control `StateSpace` whose signals have the model's names."""
    control = optional("control", "to_control")
    system, interval = _system(model, level, state, dt)
    return control.ss(*system, interval, inputs=_labels(model.inputs), outputs=_labels(model.outputs))


def _labels(names: tuple[str, ...]) -> list[str]:
    """python-control keeps the dot for its own use."""
    labels: list[str] = []
    for name in names:
        label = name.replace(".", "_")
        while label in labels or (label != name and label in names):
            label += "_"
        labels.append(label)
    return labels


def _system(
    model: Model, level: float | Mapping[str, float], state: Mapping[str, float] | None, dt: float | None
) -> tuple[System, float]:
    """The sample time is zero for a continuous system, and True where none is known."""
    whole, model = model, as_model(model)
    if not model.inputs:
        raise FreerunError("The model has no input, so it has no transfer function. Use to_sympy for its equations.")
    levels = level if isinstance(level, Mapping) else dict.fromkeys(model.inputs, level)
    for unknown in levels.keys() - set(model.inputs):
        raise unknown_name("input", unknown, model.inputs)
    inputs = np.array([finite_number(levels.get(name, 0.0), "level") for name in model.inputs])
    is_sampled = dt is not None or not is_continuous(whole)
    interval = sample_time(model, whole._dt if dt is None else dt) if is_sampled else None
    # The search for an equilibrium may pass through runs that diverge.
    with np.errstate(all="ignore"):
        return linearised(model, Point(inputs, state, interval))[0], (interval or True) if is_sampled else 0
