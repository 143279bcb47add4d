"""Choosing a NARX model's terms, by each of the methods."""

import math
from dataclasses import replace

from ..._base.errors import FreerunError
from . import mpoga
from .candidates import Form, candidates, ladder
from .choice import FAR_FROM_ZERO, Choice, Job, choice_from
from .consensus import agreed
from .delays import likely_delays
from .equation import Equation
from .frols import FROLS, forward_path
from .front import Front
from .noise import extended_least_squares
from .problem import EXACT, Fit, Problem
from .search import Search
from .terms import Library

# In standard deviations. A signal with a mean beyond this may be described in fewer terms once it is centred.
_OFF_CENTRE = 0.3
_LAGS_FOR_NAMED_METHODS = {FROLS: 5, mpoga.MPOGA: 2}


def by_default_search(form: Form, job: Job) -> Choice:
    """Searches the signals as they are, which finds a law's own terms, and centred, which no offset can disturb."""
    training = job.training
    if not job.is_free and any(form.e_lags.each(training.outputs) or ()):
        return by_named_method(form, job, FROLS(criterion="ebic"), with_noise=True)
    delays = likely_delays(training, job.threads) if form.u_lags.stated is None else [0] * len(training.inputs)
    rungs, fronts = ladder(form, training, delays), []
    may_centre = form.constant and not form.denominator_degree and not form.n_terms
    bases = [job.words(form.own, beyond) for beyond in ((FAR_FROM_ZERO, _OFF_CENTRE) if may_centre else (math.inf,))]
    try:
        for words in {words.centres: words for words in bases}.values():
            library, each, surprises, _ = candidates(form, words, rungs)
            fronts.append(Front(Problem(library, training, job.is_free, job.threads), surprises, form.n_terms))
            search = Search(fronts[-1], form.n_terms, job.control.progress)
            for terms in each:
                search.explore(terms)
            if fronts[-1].best.cost <= EXACT:
                break
    except KeyboardInterrupt:
        if not fronts:
            raise
        job.control.is_interrupted = True
    # Centring brings hidden terms with it, so it has to gain at least what one term would.
    judge = fronts[0]
    best = min(fronts, key=lambda front: judge.score(front.best) + (front is not judge) * judge.charges([0]).sum())
    choice = choice_from(best, "sets of terms", fronts)
    if form.n_terms:
        return replace(choice, message=choice.message.partition(", and the size")[0])
    if not job.control.is_interrupted and (found := agreed(fronts, best.best)):
        return replace(choice, equation=found[1], run=found[0].problem.training.split(found[0].run), is_polished=True)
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


def by_named_method(form: Form, job: Job, method: FROLS | mpoga.MPOGA, with_noise: bool) -> Choice:
    """These take the signals as they are, and only the widest of the candidates."""
    training, words = job.training, job.words(form.own)
    rung = ladder(form, training, [0] * len(training.inputs), _LAGS_FOR_NAMED_METHODS[type(method)])[-1]
    library, (terms,), _, noise = candidates(form, words, [rung], is_whole=with_noise)
    is_genetic = isinstance(method, mpoga.MPOGA)
    problem = Problem(library, training, job.is_free and is_genetic, job.threads)
    rule, samples = method if isinstance(method, FROLS) else FROLS(), problem.samples // problem.outputs
    each = [problem.of_output(terms, output) for output in range(problem.outputs)]
    paths = [forward_path(problem.one_step, o, own, samples, rule, form.n_terms) for o, own in enumerate(each)]
    chosen = [term for path in paths for term in path.terms]
    values = [value for path in paths for value in path.forward.coefficients(len(path.terms))]
    fit = Fit(chosen, values, problem.no_starts)
    if isinstance(method, mpoga.MPOGA):
        return _evolved(problem, terms, fit, method, form.n_terms, job)
    message = f"forward regression chose from {len(terms):,} candidates"
    if noise and with_noise:
        # Coloured noise has drawn needless terms in, so they are chosen again unless their number is set.
        fit = extended_least_squares(
            problem, fit, noise if form.n_terms else [*terms, *noise], bool(form.n_terms), rule
        )
        return Choice(problem.equation(fit), f"{message}, with extended least squares")
    ratios = (ratio for path in paths for ratio in path.ratios)
    names = (words.label(library.term(term)) for term in chosen)
    return Choice(problem.equation(fit), message, ratios=dict(zip(names, ratios, strict=True)))


def _evolved(problem: Problem, terms: list[int], fit: Fit, method: mpoga.MPOGA, size: int | None, job: Job) -> Choice:
    """Each output's terms in turn, with the others' held."""
    evaluations = failures = 0
    rivals: dict[int, tuple[Equation, float, None]] = {}
    for output in range(problem.outputs):
        held = {
            t: v for t, v in zip(fit.terms, fit.coefficients, strict=True) if problem.library.output_of(t) != output
        }
        others = Fit(list(held), list(held.values()), fit.starts)
        evolution = mpoga.Evolution(problem, output, problem.of_output(terms, output), others, method, size)
        try:
            evolution.run(job.control.random(output), job.control.progress)
        except KeyboardInterrupt:
            job.control.is_interrupted = True
        found = sorted((each for each in evolution.seen.values() if each[1] < math.inf), key=lambda each: -each[1])
        evaluations, failures = evaluations + len(evolution.seen), failures + len(evolution.seen) - len(found)
        if job.control.is_interrupted:
            fit = min(found, key=evolution.merit, default=(fit, 0.0))[0]
            break
        if not found:
            raise FreerunError(
                "Every model that meets cutoff1 diverges in free run. Lower it, or use the default search."
            )
        fit = min(found, key=evolution.merit)[0]
        best_of_size = {len(model.terms): (model, cost) for model, cost in found}
        rivals = {count: (problem.equation(model), cost, None) for count, (model, cost) in sorted(best_of_size.items())}
    message = f"MPOGA ran {evaluations:,} models in {method.generations:,} generations"
    if evolution.cutoff < method.cutoff1:
        message += f", with cutoff1 lowered to {evolution.cutoff:.6g} since no model meets it"
    return Choice(problem.equation(fit), message, evaluations, failures, rivals=list(rivals.values()))
