"""Terms with their coefficients: how they run, and how they read in the user's units."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from .. import _core
from .._arrays import Array, Mask
from .._errors import finite_number, whole_number
from .._lagged import Lag
from .._lagged.lags import LONGEST_LAG
from .._settings import backend
from .own_terms import OwnTerms
from .terms import HIGHEST_DEGREE, Library, Term, Vocabulary


@dataclass(frozen=True, eq=False)
class Equation:
    words: Vocabulary
    coefficients: Mapping[Term, float]
    """Of products of the centred signals, which sum to the centred outputs."""

    def keeping(self, is_kept: Callable[[Term], bool]) -> Self:
        return replace(self, coefficients={term: value for term, value in self.coefficients.items() if is_kept(term)})

    @cached_property
    def process(self) -> Self:
        """Without the noise terms, which are zero in a free run."""
        is_noise = self.words.is_noise
        return self.keeping(lambda term: not is_noise(term)) if any(map(is_noise, self.coefficients)) else self

    @cached_property
    def library(self) -> Library:
        return Library.of(self.words, list(self.coefficients))

    @cached_property
    def _kernels(self) -> dict[str, _core.Polynomial]:
        return {}

    def run(self, outputs: Array, inputs: Array, is_fed: Mask | bool, horizon: int = 1) -> Array:
        """The outputs after the first `library.lead` rows, with the marked ones fed back from `horizon` rows before."""
        if (name := backend()) not in self._kernels:
            values = list(self.coefficients.values())
            self._kernels[name] = _core.Polynomial(self.library.compiled, range(len(values)), values, name)
        kernel, rows = self._kernels[name], table(self.words, [*outputs.T, *inputs.T], 0.0, is_fed)
        if horizon == 1:
            found = kernel.simulate(rows)
        else:
            found = kernel.predict(rows, table(self.words, [*outputs.T, *inputs.T], 0.0, False), horizon)
        found = found.reshape(-1, outputs.shape[1])
        return found + self.words.centres[: outputs.shape[1]] if any(self.words.centres) else found

    @cached_property
    def expanded(self) -> Self:
        """The same with the centres multiplied out, and the terms in reading order."""
        centres = self.words.centres + (0.0,) * len(self.words.outputs)
        parts: defaultdict[Term, list[float]] = defaultdict(list)
        for output in filter(centres.__getitem__, range(len(self.words.outputs))):
            parts[Term(output)].append(centres[output])
        for term, coefficient in self.coefficients.items():
            binomials = [
                [
                    ((lag,) * kept, math.comb(power, kept) * (-centres[lag.signal]) ** (power - kept))
                    for kept in range(0 if centres[lag.signal] else power, power + 1)
                ]
                for lag, power in Counter(term.factors).items()
            ]
            for choice in product(*binomials):
                factors = tuple(lag for lags, _ in choice for lag in lags)
                parts[term._replace(factors=factors)].append(coefficient * math.prod(value for _, value in choice))

        def order(term: Term) -> tuple[Any, ...]:
            kind = 4 if self.words.is_noise(term) else 3 if term.own is not None else 1 if term.factors else 2
            return term.output, kind, len(term.factors), term.factors, term.own

        words = replace(self.words, centres=(0.0,) * len(self.words.centres))
        return type(self)(words, {term: math.fsum(parts[term]) for term in sorted(parts, key=order)})

    def sides(self, output: int) -> tuple[dict[str, float], dict[str, float]]:
        """One output's numerator and denominator, by the names of their terms."""
        above, below = {}, {"1": 1.0}
        for term, value in self.expanded.coefficients.items():
            if term.output == output and term.is_below:
                rest = tuple(factor for factor in term.factors if factor != Lag(output, 0))
                below[self.words.name(term._replace(factors=rest))] = -value
            elif term.output == output:
                above[self.words.name(term)] = value
        return above, below

    def lines(self) -> list[str]:
        lines = []
        for output, name in enumerate(self.words.outputs):
            above, below = self.sides(output)
            body = _sum(above) if len(below) == 1 else ["(", *_sum(above), ") / (", *_sum(below), ")"]
            lines += [f"{name}[k] = {body[0]}", *(" " * (len(name) + 6) + line for line in body[1:])]
        return lines

    def describe(self) -> dict[str, Any]:
        return {"centres": self.words.centres, "terms": [(*term, value) for term, value in self.coefficients.items()]}

    @classmethod
    def restore(
        cls, saved: Mapping[str, Any], outputs: tuple[str, ...], inputs: tuple[str, ...], own: OwnTerms
    ) -> Self:
        centres = zip(saved["centres"], outputs + inputs, strict=True)
        words, coefficients = (
            Vocabulary(outputs, inputs, tuple(finite_number(c, "A centre") for c, _ in centres), own),
            {},
        )
        for output, factors, function, value in saved["terms"]:
            lags = sorted(
                Lag(
                    whole_number(signal, "A signal", 0, len(words.signals) - 1),
                    whole_number(lag, "A lag", 0, LONGEST_LAG),
                )
                for signal, lag in factors
            )
            whole_number(len(lags), "A degree", 0, HIGHEST_DEGREE + 1 if function is None else 0)
            function = None if function is None else whole_number(function, "A function", 0, len(own) - 1)
            term = Term(whole_number(output, "An output", 0, len(outputs) - 1), tuple(lags), function)
            coefficients[words.checked(term)] = finite_number(value, "A coefficient")
        equation = cls(words, coefficients)
        _ = equation.library.compiled, words.own_names  # The extension checks the user's terms.
        return equation


def table(words: Vocabulary, signals: Any, weights: Array | float, is_fed: Mask | bool) -> Array:
    """The rows that the extension reads, from a column for each output and input."""
    count, outputs = len(words.centres), len(words.outputs)
    rows = np.empty((len(signals[0]), count + 2 * outputs))
    for place, (signal, centre) in enumerate(zip(signals, words.centres, strict=True)):
        np.subtract(signal, centre, out=rows[:, place])
    rows[:, count : count + outputs], rows[:, count + outputs :] = weights, is_fed
    return rows


def _sum(terms: Mapping[str, float]) -> list[str]:
    return [f"{'-' if v < 0 else '+'} {abs(v):.6g}" + f" {name}" * (name != "1") for name, v in terms.items()] or ["0"]
