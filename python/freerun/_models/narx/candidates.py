"""What a user says of a model's form, and the candidate terms that follow from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ..._base.errors import FreerunError, whole_number
from ..._estimation.training import Training
from ..lags import Lag, Lags, lags_of
from .frols import MOST_TERMS
from .own_terms import OwnTerms
from .terms import HIGHEST_DEGREE, Library, Term, Vocabulary, factors_in

MOST_CANDIDATES = 200_000  # The library is built in Python, which takes a fraction of a second for this many.
_MOST_STATED = 2500  # Each Levenberg-Marquardt step takes the cube of this many operations.
# Lags and degrees that are left open are tried in this order, while the candidates are few enough to search in
# seconds. One input and one output have 2,024 at the widest.
_LAGS, _HIGHEST_CHOSEN_DEGREE, _MOST_CHOSEN = (2, 5, 10), 3, 4000
_SAMPLES_PER_LAG = 15  # A longer lag would turn too much of the record into history.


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
        if terms is not None:
            if isinstance(terms, str) or not len(terms) or not all(isinstance(name, str) for name in terms):
                raise FreerunError(f"terms must be a list of names such as 'y[k-1]', not {terms!r}.")
            if len(terms) > _MOST_STATED:
                raise FreerunError(f"terms has {len(terms):,} entries, and the limit is {_MOST_STATED:,}. State fewer.")
            if not own:
                for name in terms:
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


class Basis(NamedTuple):
    """The products of some lags, up to a degree."""

    lags: tuple[Lag, ...]
    degree: int

    def size(self, form: Form, outputs: int) -> int:
        products = (math.comb(len(self.lags) + degree, degree) for degree in (self.degree, form.denominator_degree))
        return outputs * (sum(products) - 1 + len(form.own))


def bases_to_try(form: Form, training: Training, delays: Sequence[int], most_lags: int = _LAGS[-1]) -> list[Basis]:
    """With the fewest candidates first. The last is the widest that is stated."""
    outputs = len(training.outputs)
    y_lags, u_lags = form.y_lags.each(training.outputs), form.u_lags.each(training.inputs)
    bases = set()
    for longest in _LAGS:
        if longest > max(min(most_lags, max(training.lengths) / _SAMPLES_PER_LAG), _LAGS[0]):
            break
        around_delays = [range(max(delay - longest // 2, 0), delay + longest // 2 + 2) for delay in delays]
        open_lags = [sorted({*range(longest + 1), *around}) for around in around_delays]
        lags = lags_of([range(1, longest + 1)] * outputs if y_lags is None else y_lags)
        lags += lags_of(open_lags if u_lags is None else u_lags, outputs)
        for degree in range(1, (form.degree or _HIGHEST_CHOSEN_DEGREE) + 1):
            is_stated = longest == _LAGS[0] and degree <= (form.degree or 1)
            if is_stated or Basis(lags, degree).size(form, outputs) <= _MOST_CHOSEN:
                bases.add(Basis(lags, degree))
    ordered = sorted(bases, key=lambda basis: (basis.size(form, outputs), basis.degree))
    if (count := ordered[-1].size(form, outputs)) > MOST_CANDIDATES:
        raise FreerunError(
            f"{len(ordered[-1].lags)} lagged signals at degree {ordered[-1].degree} make {count:,} candidate terms, "
            f"and the limit is {MOST_CANDIDATES:,}. Lower degree, or list fewer y_lags and u_lags."
        )
    return ordered


def library_of(
    form: Form, words: Vocabulary, bases: Sequence[Basis], errors: Sequence[Lag] = ()
) -> tuple[Library, list[list[int]]]:
    """Also gives the terms of each basis. `errors` are lags that noise terms may be added for."""
    outputs = range(len(words.outputs))
    present = [Lag(output, 0) for output in outputs if form.denominator_degree]
    library = Library(words, {*errors, *present, *(lag for basis in bases for lag in basis.lags)}, range(len(form.own)))
    listed = []
    for lags, degree in bases:
        terms = []
        for output in outputs:
            terms += library.products(output, lags, range(0 if form.constant else 1, degree + 1))
            terms += [library.number(Term(output, own=function)) for function in range(len(form.own))]
            if present:
                terms += library.products(output, lags, range(1, form.denominator_degree + 1), present[output])
        if not terms:
            raise FreerunError("There are no candidate terms. Give some y_lags or u_lags.")
        listed.append(terms)
    if (form.n_terms or 0) * len(outputs) > len(terms):
        raise FreerunError(f"n_terms is {form.n_terms}, but there are only {len(terms) // len(outputs)} candidates.")
    return library, listed


def add_noise_terms(library: Library, basis: Basis, errors: Sequence[Lag]) -> list[int]:
    """The products of past errors with each other and with the lags of the basis."""
    outputs, known = len(library.words.outputs), len(library)
    if math.comb(len(basis.lags) + len(errors) + basis.degree, basis.degree) * outputs > MOST_CANDIDATES:
        raise FreerunError(f"The noise terms take the candidates past {MOST_CANDIDATES:,}. List fewer e_lags.")
    for output in range(outputs):
        library.products(output, [*basis.lags, *errors], range(1, basis.degree + 1))
    return list(range(known, len(library)))
