"""Terms, their names, and a library of them as the extension reads it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

from ... import _core
from ..._base.errors import FreerunError, unknown_name
from ..lags import LONGEST_LAG, Lag
from .own_terms import OwnTerms

HIGHEST_DEGREE = 15  # Higher powers of one signal are collinear to within rounding.
_FACTOR = re.compile(r"(?P<name>.+?)\[k(?:-(?P<lag>\d+))?\](?:\^(?P<power>\d+))?(?:\*|$)", re.DOTALL)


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

    def lags(self, terms: Iterable[Term]) -> list[Lag]:
        """Everything that some terms read."""
        terms = list(terms)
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

    def __init__(self, words: Vocabulary, lags: Iterable[Lag], own: Sequence[int]) -> None:
        """`lags` are all that products will be formed of, and `own` the user's terms that will be added."""
        self.words = words
        self._leaves = words.own.lags(own, words.outputs, words.inputs)
        self.lags = sorted({*lags, *self._leaves.values()})
        self.lead = max((lag.lag for lag in self.lags), default=0)
        self._places = {lag: place for place, lag in enumerate(self.lags)}
        self._numbers: dict[tuple[int, tuple[int, ...]], int] = {}

    @classmethod
    def of(cls, words: Vocabulary, terms: Sequence[Term], lead: int = 0) -> "Library":
        """With just those terms, in order, and a lead of at least that many rows."""
        lags = [*words.lags(terms), Lag(0, lead)] if lead else words.lags(terms)
        library = cls(words, lags, [term.own for term in terms if term.own is not None])
        for term in terms:
            library.number(term)
        return library

    def __len__(self) -> int:
        return len(self._numbers)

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

    def output_of(self, number: int) -> int:
        return self._keys[number][0]

    def only_lag(self, number: int) -> int | None:
        """A linear term's lag, zero for a constant, and None for any other term."""
        factors = self._keys[number][1]
        if not factors:
            return 0
        return self.lags[factors[0]].lag if len(factors) == 1 and factors[0] < len(self.lags) else None

    def term(self, number: int) -> Term:
        output, factors = self._keys[number]
        if factors and factors[0] >= len(self.lags):
            return Term(output, own=factors[0] - len(self.lags))
        return Term(output, tuple(sorted(self.lags[factor] for factor in factors)))

    @cached_property
    def compiled(self) -> _core.Library:
        words = self.words
        leaves = {node: (self._places[lag], words.centres[lag.signal]) for node, lag in self._leaves.items()}
        functions = words.own.compiled(leaves, len(self.lags))
        return _core.Library((len(words.outputs), len(words.inputs)), self.lags, functions, self._keys)
