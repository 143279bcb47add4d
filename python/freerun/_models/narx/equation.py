"""Terms with their coefficients: how they run, and how they read in the user's units."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from ... import _core
from ..._base.arrays import Array, Mask
from ..._base.errors import FreerunError, finite_number, whole_number
from ..._base.settings import backend
from ..._engine.formulas import digits_for, total
from ..._engine.system import TrainingSummary
from ..._estimation.uncertainty import error_text
from ..._tracing import Listing, replayed
from ..blackbox import LONGEST_LAG, Lag
from .terms import HIGHEST_DEGREE, Library, OwnTerms, Term, Vocabulary

# A model file could otherwise ask for more time and memory than any fit needs.
_MOST_PARTS = 500_000
DIGITS_OF_A_FLOAT = 17


@dataclass(frozen=True, eq=False)
class Equation:
    words: Vocabulary
    coefficients: Mapping[Term, float]
    """Of products of the centred signals, which sum to the centred outputs."""
    _kernels: dict[str, _core.Polynomial] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def process(self) -> Self:
        """Without the noise terms, which are zero in a free run."""
        kept = {term: value for term, value in self.coefficients.items() if not self.words.is_noise(term)}
        return replace(self, coefficients=kept) if len(kept) < len(self.coefficients) else self

    @cached_property
    def library(self) -> Library:
        return Library.of(self.words, self.coefficients)

    def run(self, outputs: Array, inputs: Array, is_fed: Mask | bool, horizon: int = 1) -> Array:
        """The outputs after the first `library.lead` rows, with the marked ones fed back from `horizon` rows before."""
        if (name := backend()) not in self._kernels:
            values = list(self.coefficients.values())
            self._kernels[name] = _core.Polynomial(self.library.compiled, range(len(values)), values, name)
        kernel, signals = self._kernels[name], [*outputs.T, *inputs.T]
        rows = table(self.words, signals, 0.0, is_fed)
        free_rows = None if horizon == 1 else table(self.words, signals, 0.0, False)
        found = kernel.simulate(rows) if free_rows is None else kernel.predict(rows, free_rows, horizon)
        found = found.reshape(-1, outputs.shape[1])
        return found + self.words.centres[: outputs.shape[1]] if any(self.words.centres) else found

    def traced(self, listing: Listing, past: Callable[[Lag], Any], param: Callable[[str, float], Any]) -> list[Any]:
        """Each output, from the lagged signals that `past` gives and the coefficients that `param` does."""
        words = self.words
        leaves = words.own.lags([t.own for t in self.coefficients if t.own is not None], words.outputs, words.inputs)
        own = replayed(words.own.nodes, listing, lambda place, _: past(leaves[place]) if place in leaves else 0.0)
        above, below = [list[Any]() for _ in words.outputs], [list[Any]([1.0]) for _ in words.outputs]
        for term, value in self.coefficients.items():
            coefficient = param(words.label(term), value)
            # A term with no weight, as `with_params` can leave, does not make a model nonlinear.
            if not value:
                continue
            lags = ((lag, words.centres[lag.signal]) for lag in term.factors if lag != Lag(term.output, 0))
            factors = [past(lag) - centre if centre else past(lag) for lag, centre in lags]
            if term.own is not None:
                factors.append(own[words.own.results[term.own][1]])
            side, signed = (below, -coefficient) if term.is_below else (above, coefficient)
            side[term.output].append(math.prod(factors, start=signed))
        ratios = (total(a) / total(b) if len(b) > 1 else total(a) for a, b in zip(above, below, strict=True))
        return [ratio + centre if centre else ratio for ratio, centre in zip(ratios, words.centres, strict=False)]

    def digits(self, training: TrainingSummary | None) -> int:
        """How many its printed coefficients need. That grows with the degree, and with the gain of the feedback."""
        sums = [0.0] * len(self.words.outputs)
        for term, value in self.coefficients.items():
            if len(term.factors) == 1 and term.factors[0].signal == term.output:
                sums[term.output] += value
        # An integrator adds up an error for as long as a record lasts.
        gain = max(1 / max(abs(1 - own), 1e-6) for own in sums)
        return digits_for(training, max((len(term.factors) for term in self.coefficients), default=1), gain / 10)

    def by_lag(self) -> Array:
        """A linear equation's coefficients, of shape (lags from zero, outputs, signals)."""
        used = {term: value for term, value in self.process.expanded.coefficients.items() if value}
        table = np.zeros((Library.of(self.words, used).lead + 1, len(self.words.outputs), len(self.words.centres)))
        for term, value in used.items():
            if len(term.factors) > 1 or term.own is not None:
                rule, name = "Only a linear model has poles and a frequency response", self.words.name(term)
                raise FreerunError(f"{rule}, and this has the term {name!r}. Fit fr.Linear, or look at step_response.")
            for signal, lag in term.factors:
                table[lag, term.output, signal] = value
        return table

    @property
    def params(self) -> dict[str, float]:
        """The coefficients by their terms' labels."""
        return {self.words.label(term): value for term, value in self.coefficients.items()}

    def expansion_jacobian(self) -> Array:
        """Of the coefficients of `process.expanded` by its own."""
        places = {term: place for place, term in enumerate(self.process.expanded.coefficients)}
        jacobian = np.zeros((len(places), len(self.coefficients)))
        for column, term in enumerate(self.coefficients):
            if term in self.process.coefficients:
                for part, factor in self.multiplied_out(term):
                    jacobian[places[part], column] += factor
        return jacobian

    @cached_property
    def expanded(self) -> Self:
        """The same with the centres multiplied out, and the terms in reading order."""
        centres = self.words.centres[: len(self.words.outputs)]
        parts = defaultdict(list, {Term(output): [centre] for output, centre in enumerate(centres) if centre})
        for term, coefficient in self.coefficients.items():
            for part, factor in self.multiplied_out(term):
                parts[part].append(coefficient * factor)

        def order(term: Term) -> tuple[Any, ...]:
            kind = 4 if self.words.is_noise(term) else 3 if term.own is not None else 1 if term.factors else 2
            return term.output, kind, len(term.factors), term.factors, term.own

        words = replace(self.words, centres=(0.0,) * len(self.words.centres))
        return type(self)(words, {term: math.fsum(parts[term]) for term in sorted(parts, key=order)})

    def multiplied_out(self, term: Term) -> Iterator[tuple[Term, float]]:
        """A product of centred signals, as multiples of products of the signals themselves."""
        centres = self.words.centres + (0.0,) * len(self.words.outputs)
        binomials = []
        for lag, n in Counter(term.factors).items():
            powers = range(n + 1) if centres[lag.signal] else [n]
            binomials.append([((lag,) * k, math.comb(n, k) * (-centres[lag.signal]) ** (n - k)) for k in powers])
        for choice in product(*binomials):
            factors = tuple(lag for lags, _ in choice for lag in lags)
            yield term._replace(factors=factors), math.prod(value for _, value in choice)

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

    def lines(self, errors: Mapping[str, float], digits: int) -> list[str]:
        """`errors` has standard errors, by the terms' labels."""
        if digits > DIGITS_OF_A_FLOAT and any(self.words.centres):
            return self._centred_lines()
        lines, digits = [], min(digits, DIGITS_OF_A_FLOAT)
        for output, name in enumerate(self.words.outputs):
            above, below = self.sides(output)
            terms = [term for term in self.expanded.coefficients if term.output == output]
            body = _sum(above, [errors.get(self.words.label(t)) for t in terms if not t.is_below], digits)
            if len(below) > 1:
                bottom = _sum(below, [None, *(errors.get(self.words.label(t)) for t in terms if t.is_below)], digits)
                body = ["(", *body, ") / (", *bottom, ")"]
            lines += [f"{name}[k] = {body[0]}", *(" " * (len(name) + 6) + line for line in body[1:])]
        return lines

    def _centred_lines(self) -> list[str]:
        """For offsets so large that no float holds the coefficients once they are multiplied out."""
        words = self.words
        names = [f"d{name}" if centre else name for name, centre in zip(words.signals, words.centres, strict=False)]
        outputs, inputs = tuple(names[: len(words.outputs)]), tuple(names[len(words.outputs) :])
        plain = replace(words, outputs=outputs, inputs=inputs, centres=(0.0,) * len(names))
        vars(plain)["own_names"] = words.own_names
        meanings = (f"d{name} = {name} - {c!r}" for name, c in zip(words.signals, words.centres, strict=False) if c)
        return [*replace(self, words=plain).lines({}, 12), "", f"where {', '.join(meanings)}"]

    def describe(self) -> dict[str, Any]:
        return {"centres": self.words.centres, "terms": [(*term, value) for term, value in self.coefficients.items()]}

    @classmethod
    def restore(cls, saved: Mapping[str, Any], training: TrainingSummary, own: OwnTerms) -> Self:
        outputs, inputs = training.outputs, training.inputs
        centres = zip(saved["centres"], outputs + inputs, strict=True)
        words = Vocabulary(outputs, inputs, tuple(finite_number(c, "A centre") for c, _ in centres), own)
        coefficients, last = {}, len(words.signals) - 1
        for output, factors, function, value in saved["terms"]:
            signals = [whole_number(signal, "A signal", 0, last) for signal, _ in factors]
            lags = sorted(map(Lag, signals, [whole_number(lag, "A lag", 0, LONGEST_LAG) for _, lag in factors]))
            whole_number(len(lags), "A degree", 0, HIGHEST_DEGREE + 1 if function is None else 0)
            function = None if function is None else whole_number(function, "A function", 0, len(own) - 1)
            term = Term(whole_number(output, "An output", 0, len(outputs) - 1), tuple(lags), function)
            coefficients[words.checked(term)] = finite_number(value, "A coefficient")
        centred = (Counter(f for f in term.factors if any(words.centres[f.signal :][:1])) for term in coefficients)
        if sum(math.prod(power + 1 for power in powers.values()) for powers in centred) > _MOST_PARTS:
            raise FreerunError(f"Its terms multiply out to more than {_MOST_PARTS:,} products, which is the limit.")
        equation = cls(words, coefficients)
        _ = equation.library.compiled, words.own_names  # The extension checks the user's terms.
        labels = [words.label(words.checked(term)) for term in equation.expanded.coefficients]
        if len(set(labels)) < len(labels):
            raise ValueError("two terms have one name")
        return equation


def table(words: Vocabulary, signals: Any, weights: Array | float, is_fed: Mask | bool) -> Array:
    """The rows that the extension reads, from a column for each output and input."""
    count, outputs = len(words.centres), len(words.outputs)
    rows = np.empty((len(signals[0]), count + 2 * outputs))
    for place, (signal, centre) in enumerate(zip(signals, words.centres, strict=True)):
        np.subtract(signal, centre, out=rows[:, place])
    rows[:, count : count + outputs], rows[:, count + outputs :] = weights, is_fed
    return rows


def _sum(terms: Mapping[str, float], errors: Sequence[float | None], digits: int) -> list[str]:
    numbers = {name: f"{'-' if value < 0 else '+'} {abs(value):.{digits}g}" for name, value in terms.items()}
    lines = [number if name == "1" else f"{number} {name}" for name, number in numbers.items()]
    width = max(map(len, lines), default=0)
    pairs = zip(lines, errors, strict=True)
    return [line if error is None else f"{line:{width}}   ({error_text(error)})" for line, error in pairs] or ["0"]
