"""Choosing a NARX model's terms, by each of the methods."""

import math

from ..._base.errors import FreerunError
from ..lags import lags_of
from .candidates import Form, add_noise_terms, bases_to_try, library_of
from .consensus import with_consensus
from .delays import likely_delays
from .frols import FROLS, extended_least_squares, forward_paths
from .front import Front
from .mpoga import MPOGA, evolved
from .problem import EXACT, FAR_FROM_ZERO, Choice, Fit, Job, Problem
from .search import Search
from .terms import Library

# In standard deviations. A signal with a mean beyond this may be described in fewer terms once it is centred.
_OFF_CENTRE = 0.3
# These methods take all their candidates at once: at degree 3, 364 and 56 of them for one input and one output.
_LAGS_FOR_NAMED_METHODS = {FROLS: 5, MPOGA: 2}


def by_default_search(form: Form, job: Job) -> Choice:
    """Searches the signals as they are, which finds a law's own terms, and centred, which no offset can disturb."""
    training, control = job.training, job.control
    if not job.is_free and any(form.e_lags.each(training.outputs) or ()):
        return by_named_method(form, job, FROLS(criterion="ebic"), with_noise=True)
    delays = likely_delays(training, job.threads, control) if form.u_lags.stated is None else [0] * len(training.inputs)
    bases = bases_to_try(form, training, delays)
    may_centre = form.constant and not form.denominator_degree and not form.n_terms
    vocabularies = [job.words(form.own, FAR_FROM_ZERO if may_centre else math.inf)]
    if may_centre and (centred := job.words(form.own, _OFF_CENTRE)).centres != vocabularies[0].centres:
        vocabularies.append(centred)
    # A linear model has no law to be read from it, and a lag too few costs it more than one too many.
    is_linear = form.degree == 1 and not (form.own or form.denominator_degree)
    fronts: list[Front] = []
    with job.stoppable():
        for words in vocabularies:
            if fronts:
                control.check()
            library, each = library_of(form, words, bases)
            # A term is picked from its own basis, and that basis from those so far.
            pools: list[int] = []
            for count, terms in enumerate(each, 1):
                pools += [1 if is_linear else count * len(terms)] * (max(terms) + 1 - len(pools))
            fronts.append(Front(Problem(library, training, job.is_free, job.threads), control, pools, form.n_terms))
            search = Search(fronts[-1], job)
            for terms in each:
                search.explore(terms)
            if fronts[-1].best.cost <= EXACT:
                break
    if not fronts:
        raise KeyboardInterrupt
    best, last = fronts[0], fronts[-1]
    # Centring brings hidden terms with it, so it has to gain at least what one term would.
    if best.score(last.best) + best.penalties[0] < best.score(best.best):
        best = last
    choice = best.choice("sets of terms", fronts)
    if not form.n_terms:
        with job.stoppable():
            control.check()
            choice = with_consensus(choice, fronts, best.best, control.seconds_left)
    return choice


def as_stated(form: Form, job: Job) -> Choice:
    words = job.words(form.own)
    if len(words.outputs) > 1:
        raise FreerunError(f"terms= is for one output, and the data has {list(words.outputs)}.")
    terms = list(dict.fromkeys(words.parsed(name, 0) for name in form.terms or ()))
    if any(map(words.is_noise, terms)):
        raise FreerunError("terms= takes no noise terms. Ask for those with e_lags.")
    problem = Problem(Library.of(words, terms), job.training, False, job.threads)
    return Choice(problem.equation(problem.least_squares(range(len(terms)), problem.one_step)), "the terms were given")


def by_named_method(form: Form, job: Job, method: FROLS | MPOGA, with_noise: bool) -> Choice:
    """These take the signals as they are, and only the widest basis."""
    training, words = job.training, job.words(form.own)
    basis = bases_to_try(form, training, [0] * len(training.inputs), _LAGS_FOR_NAMED_METHODS[type(method)])[-1]
    errors = lags_of(form.e_lags.each(words.outputs) or [], len(words.centres))
    library, (terms,) = library_of(form, words, [basis], errors)
    noise = add_noise_terms(library, basis, errors) if errors and with_noise else []
    problem = Problem(library, training, job.is_free and isinstance(method, MPOGA), job.threads)
    rule = method if isinstance(method, FROLS) else FROLS()
    paths = forward_paths(job, problem, problem.one_step, terms, rule, form.n_terms)
    chosen = [term for path in paths for term in path.terms]
    values = [value for path in paths for value in path.forward.coefficients(len(path.terms))]
    fit = Fit(chosen, values, problem.no_starts)
    if isinstance(method, MPOGA):
        return evolved(job, problem, terms, fit, method, form.n_terms)
    message = f"forward regression chose from {len(terms):,} candidates"
    if noise:
        # Coloured noise has drawn needless terms in, so they are chosen again unless their number is set.
        candidates, kept = (noise, chosen) if form.n_terms else ([*terms, *noise], [])
        fit = extended_least_squares(job, problem, fit, candidates, kept, rule)
        return Choice(problem.equation(fit), f"{message}, with extended least squares")
    ratios = (ratio for path in paths for ratio in path.ratios)
    names = (words.label(library.term(term)) for term in chosen)
    return Choice(problem.equation(fit), message, ratios=dict(zip(names, ratios, strict=True)))
