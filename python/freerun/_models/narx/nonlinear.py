"""`NARX`: from what a user says of its form to the candidate terms, and to a choice of them by each method."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ... import _core
from ..._base.errors import FreerunError, whole_number
from ..._engine.system import TrainingSummary
from ..._estimation.training import Training
from ..blackbox import Lag, Lags, LagsLike, lags_of
from .equation import Equation
from .front import Front, with_consensus
from .linear import likely_delays
from .methods import FROLS, MOST_TERMS, MPOGA, ForwardRegression, evolved, with_noise_terms
from .model import PolynomialModel
from .moves import proposals, stride
from .problem import EXACT, FAR_FROM_ZERO, Choice, Fit, Job, Member, Problem
from .terms import HIGHEST_DEGREE, MOST_CANDIDATES, Library, OwnTerms, OwnTermsLike, Term, Terms, Vocabulary, factors_in

_MOST_STATED = 2500  # Each Levenberg-Marquardt step takes the cube of this many operations.
# Lags and degrees that are left open are tried in this order, while the candidates are few enough to search in
# seconds. One input and one output have 2,024 at the widest.
_LAGS, _HIGHEST_CHOSEN_DEGREE, _MOST_CHOSEN = (2, 5, 10), 3, 4000
_SAMPLES_PER_LAG = 15  # A longer lag would turn too much of the record into history.
# In standard deviations. A signal with a mean beyond this may be described in fewer terms once it is centred.
_OFF_CENTRE = 0.3
# These methods take all their candidates at once: at degree 3, 364 and 56 of them for one input and one output.
_LAGS_FOR_NAMED_METHODS = {FROLS: 5, MPOGA: 2}
# The sizes along a forward regression's path that are refined, with its whole length. They thin out as the stride of
# the moves grows, and stop where one-step selection has mostly added terms that only fit the noise.
_SEED_SIZES, _LONGEST_SEED = (1, 2, 3, 4, 5, 6, 8, 11), 16
_LINEAR_ORDERS = (1, 2, 3, 4, 5)  # Noise hides a higher order from a finely sampled record.
_MOST_VISITS = 80  # A guard: at a quarter more terms a visit, twenty reach the largest model.
_LARGE_MODEL = 20  # From this many terms, visits are slow and sizes near the best differ little from it.
# How much worse than the best of its size a move may be predicted to be, since the prediction is only linear.
_SLACK = 0.02
# The standard deviations of Gaussian low-pass filters, in samples, each 2.5 times the last. One that keeps less than
# `_LEAST_VARIANCE` of an output's variance removes the dynamics along with the noise.
_WIDTHS, _LEAST_VARIANCE = (1.5, 4.0, 10.0, 25.0), 0.7


class NARX(PolynomialModel):
    """A polynomial in past outputs and inputs, whose terms a fit chooses by how well they simulate.

    Parameters
    ----------
    y_lags
        A whole number n for the lags 1 to n, or a list of just those lags. For channels that differ, a list of lists or
        a dict by name. Left out, they are chosen.
    u_lags
        The same for the inputs, where n means 0 to n.
    degree
        The most factors in a term. Left out, it is chosen from 1 to 3.
    n_terms
        How many terms each output has. Left out, it is chosen.
    extra_terms
        More candidates, as a function such as `lambda y, u, k: [abs(y[k-1]), np.sin(u[k-2])]`. Name one channel of
        several as `u.pump[k-1]`. Return a dict to name the terms yourself.
    e_lags
        Lags of the one-step error, which make it a NARMAX model. They improve `predict` alone.
    denominator_degree
        Above zero, the model is rational: divided by one plus terms up to this degree.
    constant
        Whether a constant is among the candidates.
    terms
        The terms of one output by name, if there is nothing to choose. With a dict of their coefficients, the model
        simulates without a fit, and its output is called y.

    Examples
    --------
    >>> import freerun as fr
    >>> model = fr.NARX(terms={"y[k-1]": 0.5, "u[k-1]^2": 1.0})
    >>> model.simulate(fr.Data([0, 2, 0, 0]))
    array([0., 0., 4., 2.])
    """

    _family = "narx"

    def __init__(
        self,
        y_lags: LagsLike = None,
        u_lags: LagsLike = None,
        degree: int | None = None,
        n_terms: int | None = None,
        *,
        extra_terms: OwnTermsLike | None = None,
        e_lags: LagsLike = None,
        denominator_degree: int = 0,
        constant: bool = True,
        terms: Sequence[str] | Mapping[str, float] | None = None,
    ) -> None:
        self._form = Form.checked(locals(), OwnTerms.traced(extra_terms))
        if terms is not None and (y_lags, u_lags, degree, n_terms, denominator_degree) != (None, None, None, None, 0):
            raise FreerunError("terms= leaves nothing to choose. Leave out the lags, the degrees and n_terms.")
        if not isinstance(terms, Mapping):
            return
        own = self._form.own
        products = terms.keys() - own.names(["y"], ["u"]) if own else terms
        names = {signal for name in products for signal, _, _ in factors_in(name)}
        names |= {"u" for kind, _ in own.nodes if kind == "u"}
        inputs = tuple(sorted(names - {"y", "e"}, key=lambda name: (len(name), name)))
        words = Vocabulary(("y",), inputs, (0.0,) * (1 + len(inputs)), own)
        self._known_equation = Equation(words, {})
        self._training = TrainingSummary(inputs, ("y",), None, (0.0,), (1.0,))
        self._known_equation = self.with_params(**terms)._known_equation

    @property
    def error_reduction(self) -> dict[str, float]:
        """After `FROLS`, each term's error reduction ratio, in the order that they were chosen."""
        return dict(self._ratios)

    def _check_method(self, method: Any) -> None:
        if not isinstance(method, FROLS | MPOGA | None):
            choices = "fr.narx.FROLS(), fr.narx.MPOGA() or None"
            raise FreerunError(f"A NARX model takes {choices} as its method, not {method!r}.")

    def _choose(self, method: FROLS | MPOGA | None, polish: bool, job: Job) -> Choice:
        if self._form.terms is None:
            if method is None:
                return _by_default_search(self._form, job)
            return _by_named_method(self._form, job, method, not (polish and job.is_free))
        words = job.words(self._form.own)
        if len(words.outputs) > 1:
            raise FreerunError(f"terms= is for one output, and the data has {list(words.outputs)}.")
        terms = list(dict.fromkeys(words.parsed(name, 0) for name in self._form.terms))
        if any(map(words.is_noise, terms)):
            raise FreerunError("terms= takes no noise terms. Ask for those with e_lags.")
        problem = Problem(Library.of(words, terms), job.training, False, job.threads)
        fit, _ = problem.least_squares(range(len(terms)), problem.one_step)
        return Choice(problem.equation(fit), "the terms were given")

    def _completed(self, equation: Equation, job: Job) -> tuple[Equation, list[str]]:
        notes = [] if self._form.degree == 1 else job.training.two_level_notes()
        for own, name in enumerate(equation.words.own_names):
            problem = Problem(Library.of(equation.words, [Term(0, own=own)]), job.training, False, job.threads)
            if problem.evaluated(Fit([0], [1.0], problem.no_starts)).cost == math.inf:
                notes.append(f"{name} is not finite on these records, and was left out.")
        return with_noise_terms(equation, self._form.e_lags, job) if equation.process is equation else equation, notes

    def _stated(self) -> str:
        given = self._form.describe() | {"constant": None, "own": None}
        for name, least in (("y_lags", 1), ("u_lags", 0), ("e_lags", 1)):
            if (lags := given[name]) and lags == list(range(least, least + len(lags))) and lags[-1]:
                given[name] = lags[-1]
        return "(" + ", ".join(f"{name}={value}" for name, value in given.items() if value) + ")"

    def _describe(self) -> dict[str, Any]:
        return {"form": self._form.describe(), "equation": self._known_equation and self._known_equation.describe()}

    @classmethod
    def _restore(cls, description: dict[str, Any], training: TrainingSummary | None) -> Self:
        model, own = object.__new__(cls), OwnTerms.restore(description["form"]["own"])
        model._form = Form.checked(description["form"], own)
        model._known_equation = Equation.restore(description["equation"], training, own) if training else None
        return model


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
            terms = tuple(terms)
            if not own:
                for name in terms:
                    factors_in(name)
        lags = Lags.of(given["y_lags"], "y_lags", 1), Lags.of(given["u_lags"], "u_lags", 0)
        e_lags = Lags.of(0 if given["e_lags"] is None else given["e_lags"], "e_lags", 1)
        degree = None if degree is None else whole_number(degree, "degree", 1, HIGHEST_DEGREE)
        below = whole_number(given["denominator_degree"], "denominator_degree", 0, HIGHEST_DEGREE)
        count = None if n_terms is None else whole_number(n_terms, "n_terms", 1, MOST_TERMS)
        return cls(*lags, e_lags, degree, below, count, bool(given["constant"]), own, terms)

    def describe(self) -> dict[str, Any]:
        fields = {name: value.stated if isinstance(value, Lags) else value for name, value in vars(self).items()}
        return fields | {"own": self.own.describe()}


class Basis(NamedTuple):
    """The products of some lags, up to a degree."""

    size: int
    """How many candidates that makes, with the denominator's and the user's own."""
    degree: int
    lags: tuple[Lag, ...]


def _bases_to_try(form: Form, training: Training, delays: Sequence[int], most_lags: int = _LAGS[-1]) -> list[Basis]:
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
            products = sum(math.comb(len(lags) + most, most) for most in (degree, form.denominator_degree))
            size = outputs * (products - 1 + len(form.own))
            is_stated = longest == _LAGS[0] and degree <= (form.degree or 1)
            if is_stated or size <= _MOST_CHOSEN:
                bases.add(Basis(size, degree, lags))
    size, degree, lags = max(bases)
    if size > MOST_CANDIDATES:
        made = f"{len(lags)} lagged signals at degree {degree} make {size:,} candidate terms, and the limit is"
        raise FreerunError(f"{made} {MOST_CANDIDATES:,}. Lower degree, or list fewer y_lags and u_lags.")
    return sorted(bases)


def _library(form: Form, words: Vocabulary, bases: list[Basis], errors: Sequence[Lag]) -> tuple[Library, list[Terms]]:
    """Also gives the terms of each basis. `errors` are lags that noise terms may be added for."""
    outputs = range(len(words.outputs))
    present = [Lag(output, 0) for output in outputs if form.denominator_degree]
    library = Library(words, {*errors, *present, *(lag for basis in bases for lag in basis.lags)}, range(len(form.own)))
    listed: list[Terms] = []
    for _, degree, lags in bases:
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


def _by_default_search(form: Form, job: Job) -> Choice:
    """Searches the signals as they are, which finds a law's own terms, and centred, which no offset can disturb."""
    training, control = job.training, job.control
    if not job.is_free and any(form.e_lags.each(training.outputs) or ()):
        return _by_named_method(form, job, FROLS(criterion="ebic"), with_noise=True)
    delays = likely_delays(training, job.threads, control) if form.u_lags.stated is None else [0] * len(training.inputs)
    bases = _bases_to_try(form, training, delays)
    may_centre = form.constant and not form.denominator_degree and not form.n_terms
    vocabularies = [job.words(form.own, FAR_FROM_ZERO if may_centre else math.inf)]
    if may_centre and (centred := job.words(form.own, _OFF_CENTRE)).centres != vocabularies[0].centres:
        vocabularies.append(centred)
    # A linear model has no law to be read from it, and a lag too few costs it more than one too many.
    is_linear = form.degree == 1 and not (form.own or form.denominator_degree)
    fronts: list[Search] = []
    with job.stoppable():
        for words in vocabularies:
            if fronts:
                control.check()
            library, each = _library(form, words, bases, ())
            # A term is picked from its own basis, and that basis from those so far.
            pools: list[int] = []
            for count, terms in enumerate(each, 1):
                pools += [1 if is_linear else count * len(terms)] * (max(terms) + 1 - len(pools))
            fronts.append(Search(library, job, pools, form.n_terms or 0))
            for terms in each:
                fronts[-1].explore(terms)
            if fronts[-1].best.cost <= EXACT:
                break
    if not fronts:
        raise KeyboardInterrupt
    first, last = fronts[0], fronts[-1]
    # Centring brings hidden terms with it, so it has to gain at least what one term would.
    best = last if first.score(last.best) + first.penalties[0] < first.score(first.best) else first
    choice = best.choice("sets of terms", fronts)
    if not form.n_terms:
        with job.stoppable():
            control.check()
            choice = with_consensus(choice, fronts, best.best, control.seconds_left)
    return choice


def _by_named_method(form: Form, job: Job, method: FROLS | MPOGA, with_noise: bool) -> Choice:
    """These take the signals as they are, and only the widest basis."""
    training, words = job.training, job.words(form.own)
    basis = _bases_to_try(form, training, [0] * len(training.inputs), _LAGS_FOR_NAMED_METHODS[type(method)])[-1]
    errors = lags_of(form.e_lags.each(words.outputs) or [], len(words.centres))
    library, (terms,) = _library(form, words, [basis], errors)
    noise: list[int] = []
    if errors and with_noise:
        # The products of past errors with each other and with the lags of the basis.
        lags, outputs = [*basis.lags, *errors], len(words.outputs)
        if math.comb(len(lags) + basis.degree, basis.degree) * outputs > MOST_CANDIDATES:
            raise FreerunError(f"The noise terms take the candidates past {MOST_CANDIDATES:,}. List fewer e_lags.")
        products = {n for output in range(outputs) for n in library.products(output, lags, range(1, basis.degree + 1))}
        noise = sorted(products - set(terms))
    problem = Problem(library, training, job.is_free and isinstance(method, MPOGA), job.threads)
    forward = ForwardRegression(job, problem, method if isinstance(method, FROLS) else FROLS())
    paths = forward.paths(problem.one_step, terms, form.n_terms or 0)
    chosen = [term for path in paths for term in path.terms]
    values = [value for path in paths for value in path.forward.coefficients(len(path.terms))]
    fit = Fit(chosen, values, problem.no_starts)
    if isinstance(method, MPOGA):
        return evolved(job, problem, terms, fit, method, form.n_terms)
    message = f"forward regression chose from {len(terms):,} candidates"
    if noise:
        # Coloured noise has drawn needless terms in, so they are chosen again unless their number is set.
        candidates, kept = (noise, chosen) if form.n_terms else ([*terms, *noise], [])
        fit = forward.extended_least_squares(fit, candidates, kept)
        return Choice(problem.equation(fit), f"{message}, with extended least squares")
    ratios = (ratio for path in paths for ratio in (-np.diff(path.costs) / path.costs[0]).tolist())
    names = (words.label(library.term(term)) for term in chosen)
    return Choice(problem.equation(fit), message, ratios=tuple(zip(names, ratios, strict=True)))


class Search(Front):
    """The default search: stepwise selection that adds, drops and exchanges terms for as long as the free run gains.

    Its methods raise `Halted` or TimeoutError when the job's time is up, with the best so far in `members`.
    """

    def explore(self, candidates: Terms) -> None:
        """Goes on from the models so far, with more candidates."""
        if self.best.size:
            self.control.check()
        self._seed(candidates)
        self.control.check()
        if self.favourite.cost > EXACT and self._prefiltered:
            # No path of single terms need lead to a whole linear model on a finely sampled record.
            lags = {term: lag for term in candidates if (lag := self.problem.library.only_lag(term)) is not None}
            orders = [order for order in _LINEAR_ORDERS if order in lags.values()]
            self.try_whole(([t for t, lag in lags.items() if lag <= order] for order in orders), self._prefiltered)
        visited: set[Member] = set()
        while len(visited) < _MOST_VISITS:
            self.control.check()
            self.control.progress.show(f"{self.best.size} terms", best=100 * self.best.cost)
            if (member := self._next(visited)) is None:
                break
            visited.add(member)
            self._visit(member, candidates)

    def _seed(self, candidates: Terms) -> None:
        """Tries the models along a forward regression's path."""
        forward = ForwardRegression(self.job, self.problem, most=max(_LONGEST_SEED, self.size))
        paths = forward.paths(self.problem.one_step, candidates)
        if self.best.size:
            self.control.check()
        longest = max(len(path.terms) for path in paths)
        # Sizes well below the best have been settled among fewer candidates.
        sizes = {longest, self.size, *(size for size in _SEED_SIZES if size >= self.best.size - 2)}
        guesses = []
        for size in sorted(sizes):
            values: dict[int, float] = {}
            for path in paths:
                values |= zip(path.terms, path.forward.coefficients(min(size, len(path.terms))), strict=False)
            terms = sorted(values)
            if 0 < size <= longest and len(terms) <= self.most_terms and self._is_new(terms):
                guesses.append([Fit(terms, [values[term] for term in terms], self.problem.no_starts)])
        self.consider(guesses)

    def _is_new(self, terms: Terms) -> bool:
        """Terms that diverged from one start may be tried from another."""
        return self.tried.get(tuple(terms), math.inf) == math.inf

    def _next(self, visited: set[Member]) -> Member | None:
        """The most promising member of about the best size that has not been visited."""
        best = self.best
        if best.cost <= EXACT and not self.size:
            return None if best in visited else best
        reach = stride(best.size) if best.size < _LARGE_MODEL else 0
        near = (m for m in self.members.values() if abs(m.size - best.size) <= reach and m not in visited)
        return min(near, key=lambda member: (member is not best, self.bound(member)), default=None)

    def _visit(self, member: Member, candidates: Terms) -> None:
        guesses = {}
        for fit, cost in proposals(member, candidates, self.penalties, self.control.seconds_left):
            # The geometric mean allows for a large change, which is predicted poorly and may well do better.
            hoped = min(cost, math.sqrt(cost * member.cost))
            if self._is_new(fit.terms) and self.would_gain(hoped, fit.terms, _SLACK):
                guesses[tuple(fit.terms)] = [fit, member.fit.with_terms(fit.terms)]
        self.control.check()
        self.consider(list(guesses.values()))

    @cached_property
    def _prefiltered(self) -> list[tuple[_core.Regression, list[float]]]:
        """Regressions on low-pass filtered signals, each with its starts. There are none unless the outputs are slow.

        Noise swamps the small differences between neighbouring samples, so that least squares finds a false model of
        low order. Filtering the inputs and the outputs alike leaves a linear system's coefficients as they are.
        """
        problem, training = self.problem, self.problem.training
        found, parts = [], training.split(training.signals)
        for width in _WIDTHS:
            # The filter spoils four widths at each end of a record, and most of the record should be left.
            if not problem.is_free or 30 * width >= max(training.lengths):
                break
            self.control.check()
            reach = int(4 * width)
            window = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
            window /= window.sum()
            padded = (np.pad(part, ((reach, reach), (0, 0)), "mean", stat_length=reach // 2) for part in parts)
            signals = np.vstack([np.apply_along_axis(np.convolve, 0, part, window, "valid") for part in padded])
            outputs = signals[:, : problem.outputs]
            if (outputs.var(axis=0) < _LEAST_VARIANCE * training.variances).any():
                break
            is_inside = training.after(problem.library.lead + reach) & np.roll(training.after(reach), -reach)
            weights = np.sqrt(training.shares / training.variances) * is_inside[:, None]
            found.append((problem.compiled(signals, weights, False), problem.starts_of(outputs)))
        return found
