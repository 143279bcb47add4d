"""`to_sympy`."""

import math
import operator
from collections.abc import Callable
from typing import Any

from .._base.errors import FreerunError
from .._engine.formulas import Signal, formulas_of
from .._models.base import Model, system_of
from ._checks import optional

_LOGIC = ("and", "or", "xor", "not")


def to_sympy(model: Model, *, numeric: bool = False) -> list[Any]:
    """The model's equations, as a list of `sympy.Eq`, followed by an inequality for each limit of an ODE's state.

    A signal is a function of the time `t` or the sample number `k`, unless the model uses that name itself.

    Parameters
    ----------
    model
        A white box, or a fitted NARX, linear or block model.
    numeric
        Whether a white box's parameters are given by value, not as symbols. Other models' always are.
    """
    found = formulas_of(system_of(model), numeric)
    for kind, function in reversed(found.listing.nodes):
        if kind == "function":
            raise FreerunError(function.advice)
    sympy = optional("sympy", "to_sympy")
    clock, operations = sympy.Symbol(found.clock), _operations(sympy)
    needed, named = found.plan()

    def number(value: float) -> Any:
        return sympy.Integer(int(value)) if abs(value) < 1e15 and value % 1 == 0 else sympy.Float(value)

    def signal(own: Signal) -> Any:
        lag = sympy.Symbol(own.lag) if isinstance(own.lag, str) else number(own.lag)
        return sympy.Function(own.name)(clock - lag)

    leaves: dict[str, Callable[[Any], Any]] = {
        "number": number,
        "symbol": sympy.Symbol,
        "clock": sympy.Symbol,
        "signal": signal,
        "rate": lambda own: sympy.Derivative(signal(own), clock),
    }

    # As in the simulator, a comparison counts as 1 or 0, and a number as true unless it is zero.
    def as_number(value: Any) -> Any:
        return value if isinstance(value, sympy.Expr) else sympy.Piecewise((1, value), (0, True))

    def as_truth(value: Any) -> Any:
        return sympy.Ne(value, 0) if isinstance(value, sympy.Expr) else value

    values, definitions = dict[int, Any](), []
    for place in needed:
        kind, detail = found.listing.nodes[place]
        if kind in leaves:
            values[place] = leaves[kind](detail)
            continue
        truths = len(detail) if kind in _LOGIC else int(kind == "select")
        arguments = [(as_truth if n < truths else as_number)(values[own]) for n, own in enumerate(detail)]
        try:
            values[place] = operations[kind](*arguments)
        except (TypeError, ValueError) as error:
            raise FreerunError(f"SymPy cannot hold the operation {kind!r} of these equations: {error}.") from error
        if place in named:
            definitions.append((signal(named[place]), values[place]))
            values[place] = signal(named[place])
    pairs = [(values[left], values[right]) for left, right in found.equations] + definitions
    relations = [sympy.Eq(left, as_number(right), evaluate=False) for left, right in pairs]
    for low, place, high in found.limits:
        if math.isfinite(low):
            relations.append(sympy.Ge(values[place], number(low)))
        if math.isfinite(high):
            relations.append(sympy.Le(values[place], number(high)))
    return relations


def _operations(sympy: Any) -> dict[str, Callable[..., Any]]:
    return {
        **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow")},
        **{name: getattr(sympy, name) for name in ("sign", "floor", "sqrt", "exp", "log", "sin", "cos", "tanh")},
        **{name: getattr(sympy, name.title()) for name in ("abs", *_LOGIC)},
        "div": operator.truediv,
        # Left to itself, SymPy spends long on trying to order the arguments.
        "min": lambda a, b: sympy.Min(a, b, evaluate=False),
        "max": lambda a, b: sympy.Max(a, b, evaluate=False),
        "expm1": lambda x: sympy.exp(x) - 1,
        "log1p": lambda x: sympy.log(1 + x),
        "atan2": sympy.atan2,
        "less": sympy.Lt,
        "less_equal": sympy.Le,
        "equal": sympy.Eq,
        "not_equal": sympy.Ne,
        "select": lambda condition, a, b: sympy.Piecewise((a, condition), (b, True)),
    }
