"""The NumPy functions that can be traced, in terms of the graph's few operations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base.errors import FreerunError

Function = Callable[..., Any]

_DIRECT = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "negative": "neg",
    "minimum": "min",
    "maximum": "max",
    "arctan2": "atan2",
    **dict.fromkeys(["absolute", "fabs"], "abs"),
    **dict.fromkeys(["power", "float_power"], "pow"),
    **dict.fromkeys(["logical_and", "bitwise_and"], "and"),
    **dict.fromkeys(["logical_or", "bitwise_or"], "or"),
    **dict.fromkeys(["logical_xor", "bitwise_xor"], "xor"),
    **dict.fromkeys(["logical_not", "invert"], "not"),
    **{name: name for name in ["add", "sign", "floor", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos"]},
    **{name: name for name in ["tanh", "less", "less_equal", "equal", "not_equal"]},
}


def _direct(operation: str) -> Function:
    return lambda first, *others: first.apply(operation, *others)


def _rint(x: Any) -> Any:
    # A sum this large has no room for a fraction, and rounds to even as NumPy does.
    return _where(abs(x) < 2.0**51, (x + 1.5 * 2.0**52) - 1.5 * 2.0**52, x)


def _floor_divide(a: Any, b: Any) -> Any:
    # The quotient can round up to a whole number, and the remainder's sign then shows it.
    whole = np.floor(a / b)
    return whole - ((a - b * whole) * b < 0)


def _arcsinh(x: Any) -> Any:
    # Odd about zero without a jump: one of the two halves is always zero.
    positive = np.maximum(x, 0)
    upper, lower = (np.log1p(a + a * (a / (1 + np.hypot(a, 1)))) for a in (positive, positive - x))
    return upper - lower


_where = _direct("select")
UFUNCS: dict[str, Function] = {
    **{name: _direct(operation) for name, operation in _DIRECT.items()},
    **dict.fromkeys(["positive", "conjugate"], lambda x: x),
    **dict.fromkeys(["radians", "deg2rad"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["degrees", "rad2deg"], lambda x: x * (180 / math.pi)),
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "exp2": lambda x: np.exp(x * math.log(2)),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp": lambda a, b: np.maximum(a, b) + np.log1p(np.exp(np.minimum(a, b) - np.maximum(a, b))),
    "expit": lambda x: 1 / (1 + np.exp(-np.maximum(x, -700))),
    "tan": lambda x: np.sin(x) / np.cos(x),
    "arctan": lambda x: np.arctan2(x, 1),
    "arcsin": lambda x: np.arctan2(x, np.sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: np.arctan2(np.sqrt((1 - x) * (1 + x)), x),
    "sinh": lambda x: 0.5 * (np.expm1(x) - np.expm1(-x)),
    "cosh": lambda x: 0.5 * (np.exp(x) + np.exp(-x)),
    "arcsinh": _arcsinh,
    "arccosh": lambda x: np.log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda x: 0.5 * (np.log1p(x) - np.log1p(-x)),
    "ceil": lambda x: -np.floor(-x),
    "trunc": lambda x: np.sign(x) * np.floor(abs(x)),
    "rint": _rint,
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: a - b * _floor_divide(a, b),
    "fmod": lambda a, b: a - b * np.trunc(a / b),
    "fmin": lambda a, b: _where(a != a, b, _where(b != b, a, np.minimum(a, b))),
    "fmax": lambda a, b: -np.fmin(-a, -b),
    "copysign": lambda a, b: _where(b < 0, -abs(a), abs(a)),
    "heaviside": lambda x, at_zero: _where(x == 0, at_zero, 0.5 + 0.5 * np.sign(x)),
}


def _clip(call: Function, x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for function, bound in (("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max)):
        x = x if bound is None else call(UFUNCS[function], x, bound)
    return x


def _select(call: Function, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = call(_where, condition, choice, default)
    return default


def _interp(call: Function, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    """A sum of clipped ramps, which has no jump, so that its derivatives stay exact. `fp` may be traced."""
    knots, heights = np.asarray(xp, dtype=float), list(fp)
    if knots.ndim != 1 or len(knots) != len(heights) or not len(knots) or not (np.diff(knots) > 0).all():
        raise FreerunError("np.interp needs a table whose xp strictly increases, with one fp for each.")

    def interpolate(x: Any) -> Any:
        value = heights[0]
        for start, end, low, high in zip(knots, knots[1:], heights, heights[1:], strict=False):
            value = value + (np.minimum(np.maximum(x, start), end) - start) * ((high - low) / (end - start))
        value = value if left is None else _where(x < knots[0], left, value)
        return value if right is None else _where(x > knots[-1], right, value)

    return call(interpolate, x)


def _round(call: Function, a: Any, decimals: int = 0) -> Any:
    return call(_rint, a * 10.0**decimals) / 10.0**decimals


def _nan_to_num(call: Function, x: Any, copy: bool = True, nan: float = 0.0) -> Any:
    return call(_where, x != x, nan, x)


ARRAY_FUNCTIONS: dict[str, Function] = {
    "where": lambda call, condition, a, b: call(_where, condition, a, b),
    "nan_to_num": _nan_to_num,
    "clip": _clip,
    "select": _select,
    "interp": _interp,
    "round": _round,
    "around": _round,
}
"""Each first takes a function that applies another to traced values, or to arrays of them."""
