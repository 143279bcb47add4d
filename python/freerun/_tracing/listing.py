"""A listing of operations, and the stand-in values that record into it what a function does to them."""

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, TypeAlias

import numpy as np

from .._base.errors import FreerunError, unknown_name
from .functions import ARRAY_FUNCTIONS, UFUNCS

Node: TypeAlias = tuple[str, Any]
"""`("number", 1.5)`, `("param", name)`, `("state", name)`, `("input", name)`, or `(operation, places)`."""

_MOST_NODES, _MOST_FUNCTIONS = 200_000, 20_000
"""Bounds on the time and memory that compiling takes."""
# Each of these is compiled into dozens of operations.
_FUNCTIONS = frozenset(["exp", "expm1", "log", "log1p", "pow", "sin", "cos", "tanh", "atan2"])
_COMPARISONS = frozenset(["less", "less_equal", "equal", "not_equal", "and", "or", "not"])


class Listing:
    """A graph as a list of nodes, in which each refers only to earlier ones."""

    def __init__(self, is_limited: bool = True) -> None:
        """The limit on its size is for a user's own function."""
        self._is_limited = is_limited
        self.nodes: list[Node] = []
        self._places: dict[Node, int] = {}
        self._functions = 0

    def add(self, node: Node) -> int:
        """The node's place, which an equal node shares."""
        place = self._places.setdefault(node, len(self.nodes))
        if place == len(self.nodes):
            self.nodes.append(node)
            if self._is_limited:
                self._functions += _is_function(node, self.nodes)
                _check_counts(len(self.nodes), self._functions)
        return place


def check_size(nodes: Sequence[Node]) -> None:
    """For a graph that was read, and so has not been through a `Listing`."""
    _check_counts(len(nodes), sum(_is_function(node, nodes) for node in nodes))


def _is_function(node: Node, nodes: Sequence[Node]) -> bool:
    kind, detail = node
    if kind == "pow" and (exponent := nodes[detail[1]])[0] == "number":
        # Small whole and half powers are compiled as products.
        return not (abs(exponent[1]) <= 32 and 2 * exponent[1] % 1 == 0)
    return kind in _FUNCTIONS


def _check_counts(nodes: int, functions: int) -> None:
    if nodes > _MOST_NODES or functions > _MOST_FUNCTIONS:
        limit = f"{_MOST_NODES:,} operations" if nodes > _MOST_NODES else f"{_MOST_FUNCTIONS:,} functions such as exp"
        advice = "Shorten their loops or tables; a long table against time is better passed as an input."
        raise FreerunError(f"The equations take more than {limit}. {advice}")


def _operators(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The method for a ufunc, and its reflection."""
    return lambda x, *right: x._call(UFUNCS[name], x, *right), lambda x, left: x._call(UFUNCS[name], left, x)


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
    __eq__, __ne__ = _operators("equal")[0], _operators("not_equal")[0]
    __neg__, __pos__ = _operators("negative")[0], _operators("positive")[0]
    __abs__, __invert__ = _operators("absolute")[0], _operators("logical_not")[0]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, **options: Any) -> Any:
        if method != "__call__":
            return getattr(ufunc, method)(*(np.asarray(argument, dtype=object) for argument in arguments), **options)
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

    def astype(self, dtype: Any) -> "Traced":
        """For `(x > 0).astype(float)`. A comparison already counts as 1 or 0."""
        if np.dtype(dtype).kind != "f" and self.listing.nodes[self.place][0] not in _COMPARISONS:
            raise FreerunError("A traced value can only be a float. Round with np.floor, np.trunc or np.round.")
        return self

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


class Variables:
    """Traced values by name: `x.level`, `x["level"]`, or all in order as `a, b = x` and `A @ x`."""

    def __init__(self, listing: Listing, kind: str, names: Sequence[str], extras: Mapping[str, str] = {}) -> None:
        """`extras` are names outside the order, each with the kind of its node."""
        self.__listing, self.__kind, self.__names = listing, kind, tuple(names)
        self.__kinds = {**extras, **dict.fromkeys(names, kind)}

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer | slice):
            return np.asarray(self)[key]
        if key not in self.__kinds:
            raise unknown_name(self.__kind.replace("param", "parameter"), key, self.__kinds)
        return Traced(self.__listing, self.__listing.add((self.__kinds[key], key)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def __len__(self) -> int:
        return len(self.__names)

    def __iter__(self) -> Iterator[Traced]:
        return (self[name] for name in self.__names)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray[Any, Any]:
        return np.array(list(self), dtype=object)


def call_traced(function: Callable[..., Any], arguments: Sequence[Any], what: str, signature: str) -> Any:
    try:
        return function(*arguments)
    except FreerunError:
        raise
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        # NumPy reports a value that would not become a float in words of its own.
        if isinstance(error.__cause__, FreerunError):
            raise error.__cause__ from error
        advice = f"Give a function of {signature} that uses only arithmetic and NumPy's elementwise functions on them."
        raise FreerunError(f"{what} could not be traced: {error}. {advice}") from error
