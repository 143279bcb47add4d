"""Terms, whether products of lags or the user's own such as `abs(y[k-1])`: their names, and a library of them."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, Self, TypeAlias

from ... import _core
from ..._base.errors import FreerunError, unknown_name, whole_number
from ..._io.model_file import strict_number
from ..._tracing import Listing, Node, Traced, call_traced
from ..._tracing.listing import check_size
from ..blackbox import LONGEST_LAG, Lag

OwnTermsLike: TypeAlias = Callable[[Any, Any, int], Any]
"""`(y, u, k) -> [value, ...]`, or a dict of name to value."""

_INFIX = {"add": " + ", "sub": " - ", "mul": "*", "div": "/", "pow": "^", "less": " < ", "less_equal": " <= "}
_LONGEST_NAME = 200  # Spelt out, shared subexpressions can double a name at every node.
HIGHEST_DEGREE = 15  # Higher powers of one signal are collinear to within rounding.
MOST_CANDIDATES = 200_000  # The library is built in Python, which takes a fraction of a second for this many.
Terms: TypeAlias = Sequence[int]
"""Terms by their numbers in a `Library`."""
_FACTOR = re.compile(r"(?P<name>.+?)\[k(?:-(?P<lag>\d+))?\](?:\^(?P<power>\d+))?(?:\*|$)", re.DOTALL)


class _Past:
    """`y[k-1]` for the only channel, and `y.level[k-1]` or `y["level"][k-1]` for one of several."""

    def __init__(self, listing: Listing, kind: str, channel: str | None = None) -> None:
        self.__listing = listing
        self.__kind = kind
        self.__channel = channel

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return _Past(self.__listing, self.__kind, key)
        lag = whole_number(-key, f"The lag in {self.__kind}[k-lag]", int(self.__kind == "y"), LONGEST_LAG)
        return Traced(self.__listing, self.__listing.add((self.__kind, (self.__channel, lag))))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]


@dataclass(frozen=True)
class OwnTerms:
    nodes: tuple[Node, ...] = ()
    """As in a `Listing`, but a leaf is "y" or "u" with its channel's name, or None, and its lag."""
    results: tuple[tuple[str | None, int], ...] = ()
    """Each term's name, if it was given one, and its node."""

    @classmethod
    def traced(cls, function: OwnTermsLike | None) -> Self:
        if function is None:
            return cls()
        listing = Listing()
        found = call_traced(function, (_Past(listing, "y"), _Past(listing, "u"), 0), "extra_terms", "(y, u, k)")
        listed = found if isinstance(found, list | tuple) else [found]
        named = [(str(n), v) for n, v in found.items()] if isinstance(found, Mapping) else [(None, v) for v in listed]
        results = tuple((name, Traced.of(value, listing).place) for name, value in named)
        return cls(tuple(listing.nodes), results)

    def __len__(self) -> int:
        return len(self.results)

    def lags(self, terms: Sequence[int], outputs: Sequence[str], inputs: Sequence[str]) -> dict[int, Lag]:
        """What some of the terms read, by node."""
        needed = {self.results[term][1] for term in terms}
        lags = {}
        for place in reversed(range(len(self.nodes))):
            kind, detail = self.nodes[place]
            if place in needed and kind in ("y", "u"):
                names, first = (outputs, 0) if kind == "y" else (inputs, len(outputs))
                channel, lag = detail
                if channel is None and len(names) != 1:
                    found = f"extra_terms reads {kind}[k-...], but the data has {len(names)} such channels"
                    raise FreerunError(f"{found} {list(names)}. Name one, as in {kind}['name'][k-1].")
                if channel is not None and channel not in names:
                    raise unknown_name("output" if kind == "y" else "input", channel, names)
                lags[place] = Lag(first if channel is None else first + names.index(channel), lag)
            elif place in needed and kind != "number":
                needed.update(detail)
        return lags

    def names(self, outputs: Sequence[str], inputs: Sequence[str]) -> list[str]:
        lags = self.lags(range(len(self)), outputs, inputs)
        texts: list[str] = []
        bare: list[str] = []
        for place, (kind, detail) in enumerate(self.nodes):
            if kind in ("y", "u"):
                text = lags[place].name([*outputs, *inputs]) if place in lags else ""
            elif kind == "number":
                text = f"{detail:.12g}"
            elif kind in _INFIX:
                text = _INFIX[kind].join(texts[argument] for argument in detail)
            else:
                text = f"{kind}({', '.join(bare[argument] for argument in detail)})"
            bare.append(text[:_LONGEST_NAME])
            texts.append(f"({bare[-1]})" if kind in _INFIX and kind not in ("mul", "pow") else bare[-1])
        names = []
        seen = Counter[str]()
        # Long expressions can be alike for as far as they are spelt.
        for name in (name or texts[place] for name, place in self.results):
            seen[name] += 1
            names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
        return names

    def compiled(self, leaves: Mapping[int, tuple[int, float]], count: int) -> _core.Equations:
        """`leaves` has, by node, which of `count` arguments it reads and the centre that was taken off it."""
        listing: list[Node] = []
        places: list[int] = []
        for place, (kind, detail) in enumerate(self.nodes):
            if place in leaves:
                listing += [("variable", leaves[place][0]), ("number", leaves[place][1])]
                listing.append(("add", (len(listing) - 2, len(listing) - 1)))
            elif kind in ("y", "u", "number"):
                listing.append(("number", detail if kind == "number" else 0.0))
            else:
                listing.append((kind, tuple(places[argument] for argument in detail)))
            places.append(len(listing) - 1)
        return _core.Equations((0, 0, count), listing, [], [places[place] for _, place in self.results], [])

    def describe(self) -> dict[str, Any]:
        nodes = [(kind, strict_number(detail) if kind == "number" else detail) for kind, detail in self.nodes]
        return {"nodes": nodes, "results": self.results}

    @classmethod
    def restore(cls, saved: Mapping[str, Any]) -> Self:
        def detail(place: int, kind: str, given: Any) -> Any:
            if kind in ("y", "u"):
                return given[0], whole_number(given[1], "A lag", int(kind == "y"), LONGEST_LAG)
            return float(given) if kind == "number" else tuple(whole_number(a, "A node", 0, place - 1) for a in given)

        nodes = tuple((kind, detail(place, kind, given)) for place, (kind, given) in enumerate(saved["nodes"]))
        check_size(nodes)
        results = ((name and str(name), whole_number(p, "A node", 0, len(nodes) - 1)) for name, p in saved["results"])
        return cls(nodes, tuple(results))


class Term(NamedTuple):
    """A product of lags, or one of the user's own. With its output at lag zero, it belongs to the denominator."""

    output: int
    factors: tuple[Lag, ...] = ()
    """In rising order."""
    own: int | None = None

    @property
    def is_below(self) -> bool:
        return Lag(self.output, 0) in self.factors


@dataclass(frozen=True)
class Vocabulary:
    """What terms are made of."""

    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    centres: tuple[float, ...]
    """What is taken off each output and input before products are formed."""
    own: OwnTerms

    @cached_property
    def signals(self) -> tuple[str, ...]:
        taken = self.outputs + self.inputs
        errors = ["e"] if len(self.outputs) == 1 else [f"e_{name}" for name in self.outputs]
        while set(errors) & set(taken):
            errors = [f"_{name}" for name in errors]
        return (*taken, *errors)

    @cached_property
    def own_names(self) -> list[str]:
        return self.own.names(self.outputs, self.inputs)

    def is_noise(self, term: Term) -> bool:
        return any(factor.signal >= len(self.centres) for factor in term.factors)

    def name(self, term: Term) -> str:
        if term.own is not None:
            return self.own_names[term.own]
        powers = Counter(lag.name(self.signals) for lag in term.factors)
        return "*".join(name if power == 1 else f"{name}^{power}" for name, power in powers.items()) or "1"

    def label(self, term: Term) -> str:
        """Its name, after its output's if there are several."""
        return self.name(term) if len(self.outputs) == 1 else f"{self.outputs[term.output]}: {self.name(term)}"

    def labelled(self, label: str) -> Term:
        for output, name in enumerate(self.outputs):
            if len(self.outputs) == 1 or label.startswith(f"{name}: "):
                return self.parsed(label.removeprefix(f"{name}: "), output)
        raise FreerunError(f"{label!r} must begin with its output, as in '{self.outputs[0]}: {label}'.")

    def parsed(self, name: str, output: int) -> Term:
        if name in self.own_names:
            return Term(output, own=self.own_names.index(name))
        factors = []
        for signal, lag, power in factors_in(name):
            if signal not in self.signals:
                raise unknown_name("signal", signal, self.signals)
            factors += [Lag(self.signals.index(signal), lag)] * power
        return self.checked(Term(output, tuple(sorted(factors))))

    def checked(self, term: Term) -> Term:
        inputs = range(len(self.outputs), len(self.centres))
        present = [factor for factor in term.factors if factor.lag == 0 and factor.signal not in inputs]
        if present and (present != [Lag(term.output, 0)] or len(term.factors) == 1):
            raise FreerunError(f"{self.name(term)!r} reads a sample that is not known yet. Its lag must be at least 1.")
        return term

    def lags(self, terms: Collection[Term]) -> list[Lag]:
        """Everything that some terms read."""
        own = self.own.lags([term.own for term in terms if term.own is not None], self.outputs, self.inputs)
        return sorted({factor for term in terms for factor in term.factors} | set(own.values()))


def factors_in(name: str) -> list[tuple[str, int, int]]:
    """The signal, lag and power of each factor in a name such as "y[k-1]*u[k-2]^2"."""
    found = list(_FACTOR.finditer(name))
    factors = [(match["name"], int(match["lag"] or 0), int(match["power"] or 1)) for match in found]
    if name != "1" and (not found or found[-1].end() < len(name) or name.endswith("*")):
        raise FreerunError(f"{name!r} is not a term. Write one as 'y[k-1]*u[k]^2' or '1', or use extra_terms.")
    if sum(power for *_, power in factors) > HIGHEST_DEGREE + 1 or any(lag > LONGEST_LAG for _, lag, _ in factors):
        raise FreerunError(f"{name!r} is past the limits of degree {HIGHEST_DEGREE} and lag {LONGEST_LAG}.")
    return factors


class Library:
    """Numbered terms. Add them all before using `compiled`."""

    def __init__(self, words: Vocabulary, lags: Iterable[Lag], own: Sequence[int] = ()) -> None:
        """`lags` are all that products will be formed of, and `own` the user's terms that will be added."""
        self.words = words
        self._leaves = words.own.lags(own, words.outputs, words.inputs)
        self.lags = sorted({*lags, *self._leaves.values()})
        self.lead = max((lag.lag for lag in self.lags), default=0)
        self._places = {lag: place for place, lag in enumerate(self.lags)}
        self._numbers: dict[tuple[int, tuple[int, ...]], int] = {}

    @classmethod
    def of(cls, words: Vocabulary, terms: Collection[Term], others: Iterable[Lag] = ()) -> "Library":
        """With just those terms, in order. It also holds the `others` lags, which may lengthen its lead."""
        library = cls(words, [*words.lags(terms), *others], [term.own for term in terms if term.own is not None])
        for term in terms:
            library.number(term)
        return library

    def number(self, term: Term) -> int:
        factors = tuple(self._places[lag] for lag in term.factors) if term.own is None else (len(self.lags) + term.own,)
        return self._numbers.setdefault((term.output, factors), len(self._numbers))

    def products(self, output: int, lags: Iterable[Lag], degrees: Iterable[int], times: Lag | None = None) -> list[int]:
        """Adds every product of those lags and degrees, each multiplied by `times`, and gives their numbers."""
        places = sorted(self._places[lag] for lag in lags)
        first = () if times is None else (self._places[times],)
        products = (first + rest for degree in degrees for rest in combinations_with_replacement(places, degree))
        return [self._numbers.setdefault((output, factors), len(self._numbers)) for factors in products]

    @cached_property
    def _keys(self) -> list[tuple[int, tuple[int, ...]]]:
        return list(self._numbers)

    def of_output(self, terms: Terms, output: int) -> Terms:
        return terms if len(self.words.outputs) == 1 else [term for term in terms if self._keys[term][0] == output]

    def only_lag(self, number: int) -> int | None:
        """A linear term's lag, zero for a constant, and None for any other term."""
        factors = self._keys[number][1]
        is_linear = len(factors) <= 1 and all(place < len(self.lags) for place in factors)
        return sum(self.lags[place].lag for place in factors) if is_linear else None

    def term(self, number: int) -> Term:
        output, factors = self._keys[number]
        if factors and factors[0] >= len(self.lags):
            return Term(output, own=factors[0] - len(self.lags))
        return Term(output, tuple(sorted(self.lags[factor] for factor in factors)))

    @cached_property
    def compiled(self) -> _core.Library:
        words = self.words
        leaves = {node: (self._places[lag], words.centres[lag.signal]) for node, lag in self._leaves.items()}
        functions = words.own.compiled(leaves, len(self.lags)) if words.own else None
        return _core.Library((len(words.outputs), len(words.inputs)), self.lags, functions, self._keys)
