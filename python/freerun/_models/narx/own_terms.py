"""The user's own terms, such as `abs(y[k-1])`, traced once."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from ... import _core
from ..._base.errors import FreerunError, unknown_name, whole_number
from ..._io.model_file import strict_number
from ..._tracing import Listing, Node, Traced, call_traced
from ..._tracing.listing import check_size
from ..lags import LONGEST_LAG, Lag

OwnTermsLike: TypeAlias = Callable[[Any, Any, int], Any]
"""`(y, u, k) -> [value, ...]`, or a dict of name to value."""

_INFIX = {"add": " + ", "sub": " - ", "mul": "*", "div": "/", "pow": "^", "less": " < ", "less_equal": " <= "}
_LONGEST_NAME = 200  # Spelt out, shared subexpressions can double a name at every node.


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
                lags[place] = Lag(first + _channel(kind, detail[0], names), detail[1])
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

    def compiled(self, leaves: Mapping[int, tuple[int, float]], count: int) -> _core.Equations | None:
        """`leaves` has, by node, which of `count` arguments it reads and the centre that was taken off it."""
        if not self.results:
            return None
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


def _channel(kind: str, name: str | None, names: Sequence[str]) -> int:
    if name is None and len(names) != 1:
        raise FreerunError(
            f"extra_terms reads {kind}[k-...], but the data has {len(names)} such channels {list(names)}. "
            f"Name one, as in {kind}['name'][k-1]."
        )
    if name is not None and name not in names:
        raise unknown_name("output" if kind == "y" else "input", name, names)
    return 0 if name is None else names.index(name)
