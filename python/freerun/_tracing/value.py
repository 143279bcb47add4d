"""The stand-in value, which records what is done to it."""

import numbers
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from .._base.errors import FreerunError
from .functions import ARRAY_FUNCTIONS, UFUNCS
from .listing import Listing, Node


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Traced", *other: Any) -> Any:
        return self._call(UFUNCS[name], *((*other, self) if reflected else (self, *other)))

    return method


def _operators(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(name), _operator(name, reflected=True)


class Traced:
    """A number that is not known until the model runs."""

    __slots__ = ("listing", "place")

    def __init__(self, listing: Listing, place: int) -> None:
        self.listing, self.place = listing, place

    @staticmethod
    def of(value: Any, listing: Listing) -> "Traced":
        """`value` as a member of `listing`, where it is a traced value or one plain number."""
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if isinstance(value, Traced):
            if value.listing is not listing:
                raise FreerunError("A value from another model's equations was used. Do not keep x, u or p.")
            return value
        if not isinstance(value, float | int | numbers.Real | np.bool_):
            raise FreerunError(f"The equations can work only with single real numbers, not {value!r}.")
        return Traced(listing, listing.add(("number", float(value))))

    def apply(self, operation: str, *others: Any) -> "Traced":
        """One of the graph's own operations, with this value as its first argument."""
        places = (self.place, *(Traced.of(other, self.listing).place for other in others))
        return Traced(self.listing, self.listing.add((operation, places)))

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a function of traced values, element by element if there are arrays among the arguments."""
        if any(isinstance(argument, np.ndarray | list | tuple) for argument in arguments):
            each = np.frompyfunc(partial(self._call, function), len(arguments), 1)
            return each(*(np.asarray(argument, dtype=object) for argument in arguments))
        return function(*(Traced.of(argument, self.listing) for argument in arguments))

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("power")
    __and__, __rand__ = _operators("logical_and")
    __or__, __ror__ = _operators("logical_or")
    __xor__, __rxor__ = _operators("logical_xor")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("logical_not")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, **options: Any) -> Any:
        if method != "__call__":
            plain = (np.asarray(argument, dtype=object) for argument in arguments)
            return getattr(ufunc, method)(*plain, **options)
        if options:
            raise FreerunError(f"np.{ufunc.__name__} cannot be traced in place. Write a = a + b for a += b.")
        if ufunc.__name__ not in UFUNCS:
            raise FreerunError(f"{ufunc.__name__} cannot be traced. Write it with: {', '.join(sorted(UFUNCS))}.")
        return self._call(UFUNCS[ufunc.__name__], *arguments)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function.__name__ in ARRAY_FUNCTIONS:
            return ARRAY_FUNCTIONS[function.__name__](self._call, *arguments, **options)
        # Most others need only arithmetic, which NumPy's own code does on arrays of objects.
        return function._implementation(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        # On an array of objects, np.sin calls each element's `sin`.
        if name in UFUNCS:
            return partial(self._call, UFUNCS[name], self)
        raise AttributeError(name)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return ARRAY_FUNCTIONS["clip"](self._call, self, min, max)

    def astype(self, _: Any) -> "Traced":
        """For `(x > 0).astype(float)`. A comparison already counts as 1 or 0."""
        if np.dtype(_).kind != "f" and not self._is_comparison():
            raise FreerunError("A traced value can only be a float. Round with np.floor, np.trunc or np.round.")
        return self

    def _is_comparison(self) -> bool:
        return self.listing.nodes[self.place][0] in ("less", "less_equal", "equal", "not_equal", "and", "or", "not")

    def __bool__(self) -> NoReturn:
        raise FreerunError(
            "Python cannot branch on a state, input or parameter, since the equations are compiled. Write "
            "np.where(condition, a, b) for `if`, np.maximum and np.minimum for max and min, and & | ~ for "
            "and, or, not, as in (0 < x) & (x < 1). In an array, compare and choose one element at a time."
        )

    def __float__(self) -> NoReturn:
        raise FreerunError(
            "A state, input or parameter cannot become a Python number, since the equations are compiled. Use "
            "NumPy's functions (np.sin for math.sin, np.exp for math.exp, np.floor for int), and make arrays "
            "as np.array([x.a, x.b])."
        )

    __int__ = __round__ = __trunc__ = __float__

    def __repr__(self) -> str:
        return "<traced value>"


def replayed(nodes: Sequence[Node], listing: Listing, leaf: Callable[[int, Node], Any]) -> list[Traced]:
    """Each node as a member of `listing`. `leaf` gives a value for any that is neither a number nor an operation."""
    values: list[Traced] = []
    for place, (kind, detail) in enumerate(nodes):
        if kind == "number":
            values.append(Traced.of(detail, listing))
        elif kind in ("param", "state", "input", "time", "lag", "y", "u"):
            values.append(Traced.of(leaf(place, (kind, detail)), listing))
        else:
            values.append(values[detail[0]].apply(kind, *(values[other] for other in detail[1:])))
    return values
