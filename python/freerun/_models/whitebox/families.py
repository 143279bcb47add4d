"""`ODE` and `Discrete`: the two ways to state equations."""

from collections.abc import Mapping, Sequence

from ..._base.errors import FreerunError
from ..._base.param import ValueLike
from ..._engine.equations import Equations, traced
from ..._engine.graph import DISCRETE, Graph
from .model import WhiteBox


class ODE(WhiteBox):
    """Differential equations, written as a plain NumPy function.

    Args:
        equations: `(x, u, p) -> {state: derivative}`, where `x`, `u` and `p` give the states, inputs and
            parameters by name, and `u.t` is the time. It is called once, here, and compiled.
        states: Each state's initial value. A number is fixed; a `(low, high)` pair or a `Param` is estimated.
        params: The parameters, in the same way.
        inputs: The inputs' names.
        outputs: The names of the measured states, or a function `(x, u, p) -> {name: value}`. Left out,
            every state is an output.
        hidden: A function `(x, u, p) -> {name: value}` of further signals, for `states` to give back.
        delays: For any input that reaches the system late, the name of the parameter that is its delay.
        limits: `(low, high)` for any state that is held within a range, with None for no limit.
        integrator: "euler", "heun", "rk3", "rk4", "rk5" or, for stiff equations, "rosenbrock". Left out,
            it is chosen for each run.
        substeps: The steps to take in each sample interval. Left out, they are chosen and checked.

    >>> import numpy as np
    >>> import freerun as fr
    >>> t = np.linspace(0, 5, 51)
    >>> decay = fr.ODE(lambda x, u, p: {"y": -p.a * x.y}, states={"y": 1.0}, params={"a": (0.01, 100)})
    >>> round(decay.fit(fr.Data(None, np.exp(-0.7 * t), t=t), seed=0).params["a"], 4)
    0.7
    """

    _family = "ode"

    def __init__(
        self,
        equations: Equations,
        states: Mapping[str, ValueLike],
        params: Mapping[str, ValueLike] | None = None,
        inputs: Sequence[str] = (),
        outputs: Sequence[str] | Equations | None = None,
        *,
        hidden: Equations | None = None,
        limits: Mapping[str, tuple[float | None, float | None]] | None = None,
        delays: Mapping[str, str] | None = None,
        integrator: str | None = None,
        substeps: int | None = None,
    ) -> None:
        if integrator == DISCRETE:
            raise FreerunError("For difference equations, use fr.Discrete.")
        graph = Graph.checked(params, states, inputs, limits, integrator, substeps, delays)
        super().__init__(traced(graph, equations, outputs, hidden))


class Discrete(WhiteBox):
    """Difference equations: like `ODE`, but `equations` returns each state's value at the next sample.

    The output at a sample comes from the state and the input at that sample. A fitted model remembers its
    sample time, and refuses a record with another.

    >>> import freerun as fr
    >>> lag = fr.Discrete(lambda x, u, p: {"y": 0.5 * x.y + u.u}, states={"y": 0.0}, inputs=["u"])
    >>> lag.simulate(fr.Data([1, 0, 0, 0]))
    array([0.  , 1.  , 0.5 , 0.25])
    """

    _family = DISCRETE

    def __init__(
        self,
        equations: Equations,
        states: Mapping[str, ValueLike],
        params: Mapping[str, ValueLike] | None = None,
        inputs: Sequence[str] = (),
        outputs: Sequence[str] | Equations | None = None,
        *,
        hidden: Equations | None = None,
        limits: Mapping[str, tuple[float | None, float | None]] | None = None,
    ) -> None:
        super().__init__(traced(Graph.checked(params, states, inputs, limits, DISCRETE, 1), equations, outputs, hidden))
