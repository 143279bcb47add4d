"""What a user says of a model's form, and the candidate terms that follow from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, whole_number
from ..lagged import Lag, Lags, Training
from ..lagged.lags import lags_of
from .frols import MOST_TERMS
from .own_terms import OwnTerms
from .terms import HIGHEST_DEGREE, Library, Term, Vocabulary, factors_in

MOST_CANDIDATES = 200_000
_MOST_STATED = 2500
# Lags and degrees that are left open are tried in this order, while the candidates are no more than that.
_LAGS, _DEGREES, _MOST_CHOSEN = (2, 5, 10), (1, 2, 3), 4000
# In noise variances. With twice the logarithm of the number of candidates, a needless term wins one search in 50.
_MARGIN = 4.0


@dataclass(frozen=True)
class Form:
    y_lags: Lags
    u_lags: Lags
    e_lags: Lags
    degree: int | None
    denominator_degree: int
    n_terms: int | None
    constant: bool
    own: OwnTerms
    terms: tuple[str, ...] | None
    """The terms themselves, if nothing is to be chosen."""

    @classmethod
    def checked(cls, given: Mapping[str, Any], own: OwnTerms) -> Self:
        degree, n_terms, terms = given["degree"], given["n_terms"], given["terms"]
        if (
            isinstance(terms, str)
            or (terms is not None and not len(terms))
            or not all(isinstance(name, str) for name in terms or ())
        ):
            raise FreerunError(f"terms must be a list of names such as 'y[k-1]', not {terms!r}.")
        if len(terms or ()) > _MOST_STATED:
            raise FreerunError(f"terms has {len(terms):,} entries, and the limit is {_MOST_STATED:,}. State fewer.")
        for name in terms if terms and not own else ():
            factors_in(name)
        return cls(
            Lags.of(given["y_lags"], "y_lags", 1),
            Lags.of(given["u_lags"], "u_lags", 0),
            Lags.of(0 if given["e_lags"] is None else given["e_lags"], "e_lags", 1),
            None if degree is None else whole_number(degree, "degree", 1, HIGHEST_DEGREE),
            whole_number(given["denominator_degree"], "denominator_degree", 0, HIGHEST_DEGREE),
            None if n_terms is None else whole_number(n_terms, "n_terms", 1, MOST_TERMS),
            bool(given["constant"]),
            own,
            None if terms is None else tuple(terms),
        )

    def describe(self) -> dict[str, Any]:
        fields = {name: value.stated if isinstance(value, Lags) else value for name, value in vars(self).items()}
        return fields | {"own": self.own.describe()}


class Rung(NamedTuple):
    """Some lags and a degree."""

    lags: tuple[Lag, ...]
    degree: int

    def size(self, form: Form, outputs: int) -> int:
        products = (math.comb(len(self.lags) + degree, degree) for degree in (self.degree, form.denominator_degree))
        return outputs * (sum(products) - 1 + len(form.own))


class Candidates(NamedTuple):
    library: Library
    rungs: list[list[int]]
    """The terms of each rung."""
    surprises: Array
    """For each term, how many noise variances the best of the candidates that it came with saves by chance."""
    noise: list[int]
    """The terms in past errors."""


def ladder(form: Form, training: Training, delays: Sequence[int], most_lags: int = _LAGS[-1]) -> list[Rung]:
    """The lags and degrees to try, with the fewest candidates first. The last is the widest that is stated."""
    outputs, rungs = len(training.outputs), set()
    y_lags, u_lags = form.y_lags.each(training.outputs), form.u_lags.each(training.inputs)
    for longest in (n for n in _LAGS if n == _LAGS[0] or n <= min(most_lags, max(training.lengths) / 15)):
        late = [range(max(delay - longest // 2, 0), delay + longest // 2 + 2) for delay in delays]
        lags = lags_of([range(1, longest + 1)] * outputs if y_lags is None else y_lags)
        lags += lags_of([sorted({*range(longest + 1), *each}) for each in late] if u_lags is None else u_lags, outputs)
        degrees = _DEGREES if form.degree is None else range(1, form.degree + 1)
        for rung in (Rung(lags, degree) for degree in degrees):
            is_needed = longest == _LAGS[0] and rung.degree <= (form.degree or 1)
            if is_needed or rung.size(form, outputs) <= _MOST_CHOSEN:
                rungs.add(rung)
    ordered = sorted(rungs, key=lambda rung: (rung.size(form, outputs), rung.degree))
    if (count := ordered[-1].size(form, outputs)) > MOST_CANDIDATES:
        raise FreerunError(
            f"{len(ordered[-1].lags)} lagged signals at degree {ordered[-1].degree} make {count:,} candidate terms, "
            f"and the limit is {MOST_CANDIDATES:,}. Lower degree, or list fewer y_lags and u_lags."
        )
    return ordered


def candidates(form: Form, words: Vocabulary, rungs: Sequence[Rung], is_whole: bool = False) -> Candidates:
    """With `is_whole`, the noise terms include products with the other signals."""
    outputs, own = range(len(words.outputs)), range(len(form.own))
    errors = lags_of(form.e_lags.each(words.outputs) or [], len(words.centres))
    present = [Lag(output, 0) for output in outputs if form.denominator_degree]
    library = Library(words, {*errors, *present, *(lag for rung in rungs for lag in rung.lags)}, own)
    listed, surprises = [], list[float]()
    # A linear model has no law to be read from it, and a lag too few costs it more than one too many.
    margin = 0.0 if form.degree == 1 and not (own or present) else _MARGIN
    for place, (lags, degree) in enumerate(rungs):
        terms = []
        for output in outputs:
            terms += library.products(output, lags, range(not form.constant, degree + 1))
            terms += [library.number(Term(output, own=function)) for function in own]
            if present:
                terms += library.products(output, lags, range(1, form.denominator_degree + 1), present[output])
        if not terms:
            raise FreerunError("There are no candidate terms. Give some y_lags or u_lags.")
        if (form.n_terms or 0) * len(outputs) > len(terms) and place == len(rungs) - 1:
            raise FreerunError(
                f"n_terms is {form.n_terms}, but there are only {len(terms) // len(outputs)} candidates."
            )
        surprise = 2 * math.log(len(terms) * (place + 1)) + margin
        surprises += [surprise] * (len(library) - len(surprises))
        listed.append(terms)
    known = len(library)
    for output in outputs if errors else ():
        lags, degree = rungs[-1] if is_whole else ((), 1)
        if math.comb(len(lags) + len(errors) + degree, degree) * len(outputs) > MOST_CANDIDATES:
            raise FreerunError(f"The noise terms take the candidates past {MOST_CANDIDATES:,}. List fewer e_lags.")
        library.products(output, [*lags, *errors], range(1, degree + 1))
    return Candidates(library, listed, np.array(surprises), list(range(known, len(library))))
