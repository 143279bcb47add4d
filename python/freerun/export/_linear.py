"""`to_scipy` and `to_control`."""

from collections.abc import Mapping
from typing import Any

from .._base.errors import FreerunError
from .._engine.linearisation import StateSpace, linearised
from .._models.base import Model, system_of
from ._checks import optional, sample_time


def to_scipy(
    model: Model,
    *,
    level: float | Mapping[str, float] | None = None,
    state: Mapping[str, float] | None = None,
    dt: float | None = None,
) -> Any:
    """A `scipy.signal.StateSpace` for small changes about an operating point. For a linear model it is exact.

    Its inputs and outputs are differences from their values at that point, so any offset is left out.

    Parameters
    ----------
    model
        A model of any family, with a value for everything.
    level
        The inputs at the operating point, for all or by name. The model first settles there. Left out, each is in the
        middle of its training range, or at zero for a model that was never fitted.
    state
        For a white box, the states at the operating point, in place of settling. One that is left out has its initial
        value.
    dt
        Left out, a differential equation gives a continuous system. With it, the system is sampled with the inputs
        held. Other models keep their own sample time.

    Examples
    --------
    >>> import freerun as fr
    >>> square = fr.NARX(terms={"y[k-1]": 0.5, "u[k-1]^2": 1.0})
    >>> system = fr.export.to_scipy(square, level=3.0)
    >>> system.A, system.B
    (array([[0.5]]), array([[6.]]))
    """
    from scipy import signal

    system, interval = _system(model, level, state, dt)
    return signal.StateSpace(*system, dt=interval) if interval else signal.StateSpace(*system)


def to_control(
    model: Model,
    *,
    level: float | Mapping[str, float] | None = None,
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
    model: Model, level: float | Mapping[str, float] | None, state: Mapping[str, float] | None, dt: float | None
) -> tuple[StateSpace, float]:
    """The sample time is zero for a continuous system, and True where none is known."""
    system = system_of(model)
    if not system.inputs.names:
        raise FreerunError("The model has no input, so it has no transfer function. Use to_sympy for its equations.")
    inputs = [*system.operating_point(level).values()]
    if dt is None and not system.graph.is_discrete:
        return linearised(system, inputs, state, None), 0
    interval = sample_time(system, dt)
    return linearised(system, inputs, state, interval), interval or True
