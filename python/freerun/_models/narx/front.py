"""Judging models: the best of each size that passes its trials, which size the held-out blocks favour, and ties.

On a short record of a system that no polynomial describes, several models fit equally well and err in different ways
on new inputs. Their median run errs less than most of them, so `with_consensus` chooses the one nearest to it, and
draws it towards it.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ... import _core
from ..._base.arrays import Array
from ..._data.clock import from_interval
from ..._data.experiment import Experiment
from ..._estimation.holdout import size_penalty
from ..._estimation.residuals import WHITE
from ..._estimation.training import Training
from ..blackbox import Lag
from .equation import Equation
from .problem import EXACT, POLISH_ITERATIONS, Choice, Fit, Job, Member, Problem, seconds_allowed
from .terms import Library, Terms

_TRIALS, _LONGEST_TRIAL = 8, 3000  # Together they take about as long as refining a model does.
# In standard deviations: small enough to stay linear, and far above rounding.
_PERTURBATION = 1e-5
# An integrator keeps a perturbation as it is, and its estimated pole may lie a little outside the unit circle.
MOST_GROWTH = 1.3
_ITERATIONS = 25  # Enough to rank models. The winner is polished afterwards.
_MOST_TERMS = 150  # For each output. A search that grows beyond this takes minutes.
# In ranges of the measured outputs: how far outside them a trial may go without a penalty, since new inputs reach
# a little further, and how far it may go before it is taken to diverge.
_FREE_EXCESS, _MOST_EXCESS = 0.1, 2.0
# A model that keeps a tenth of a perturbation is an integrator, and pays this many noise variances. It lets the
# fitted start stand in for a level, which a new record will not share.
_INTEGRATOR_GROWTH, _INTEGRATOR_PENALTY = 0.1, 20
# In noise variances, counting independent samples only: how much worse than the best a model may score. It is wide
# because the faults of a wrong model, unlike noise, do not average out.
_CLOSE = 100
_FEWEST, _MOST = 3, 16  # A median needs three models to outvote one, and each costs a run of every record.
_RECORDS, _LONGEST_RECORD = 6, 3000  # Enough to cover the inputs' range, and a small part of the search's time.
_SURROGATE_WEIGHT = 0.5  # Of all the surrogate records together. The measured ones, at 1, keep the larger say.
SHRUNK = "The coefficients were drawn towards that run, so they do not minimise the training error."


class Trials:
    """Stretches of the longest record, one after another, each begun by feeding back its first outputs.

    In the first half the inputs run on and wrap round, and in the second they run backwards.
    """

    def __init__(self, problem: Problem) -> None:
        training, outputs = problem.training, problem.outputs
        self._lead = lead = problem.library.lead
        first = sum(training.lengths[: int(np.argmax(training.lengths))])
        count = max(training.lengths)
        # A start within a gap would be from values that were only filled in.
        is_complete = training.is_complete([Lag(o, lag) for o in range(outputs) for lag in range(lead + 1)])
        usable = np.flatnonzero(is_complete[first + lead : first + count])
        usable = usable if len(usable) >= _TRIALS else np.arange(count - lead)
        starts = usable[np.arange(_TRIALS) * len(usable) // _TRIALS, None]
        steps = np.arange(lead + min(count, _LONGEST_TRIAL))
        backwards = np.abs(starts + lead - np.abs(steps - lead))
        self._rows = first + np.concatenate([starts + steps, backwards]).ravel() % count
        self._length = min(count, len(steps))
        self._measured, self._inputs = np.hsplit(training.signals[self._rows], [outputs])
        self._is_complete = is_complete[self._rows[lead : self._length]] | (not is_complete.any())
        self._is_fed = np.tile(steps < lead, 2 * _TRIALS)[:, None]
        is_as_measured = np.pad(((starts + steps < count) & (steps >= lead)).ravel(), (0, backwards.size))
        shares = training.shares[self._rows] * is_as_measured[:, None]
        self._weights = shares / (np.maximum(shares.sum(axis=0), 1e-300) * training.variances * outputs)
        self._deviations = np.sqrt(training.variances)
        self._ranges = np.ptp(training.signals[:, :outputs], axis=0)
        self._middles = training.signals[:, :outputs].min(axis=0) + self._ranges / 2
        # Played forwards and backwards, for long enough that a slow instability shows.
        self._long_inputs = np.pad(self._inputs[: self._length], ((0, 3 * len(steps)), (0, 0)), "symmetric")

    def growth(self, equation: Equation, run: Array) -> float:
        """What a small change in the start grows by from the first quarter of a long run to the last."""
        skipped = self._lead - equation.library.lead
        inputs = self._long_inputs[skipped:]
        history = np.zeros((len(inputs), run.shape[1]))
        history[: self._lead - skipped] = run[self._rows[skipped : self._lead]]
        first, second = (equation.run(history + size * self._deviations, inputs, False) for size in (0, _PERTURBATION))
        quarter = len(first) // 4
        with np.errstate(all="ignore"):
            gaps = np.abs(first - second) / self._deviations
            return float(gaps[-quarter:].max() / max(gaps[:quarter].max(), _PERTURBATION))

    def restarted(self, equation: Equation, run: Array) -> tuple[float, float]:
        """What measured starts add to the cost of `run`, and how many ranges the trials stray outside the outputs."""
        lead, length, measured = self._lead, self._length, self._measured
        skipped = lead - equation.library.lead
        own, fed = run[self._rows], measured
        one_step = equation.run(measured[skipped:length], self._inputs[skipped:length], True)
        with np.errstate(all="ignore"):
            errors = (np.array([one_step, own[lead:length]]) - measured[lead:length]) / self._deviations
            if lead and np.sum(errors[0, self._is_complete] ** 2) > np.sum(errors[1, self._is_complete] ** 2):
                # A warm-up filters out noise this large, so only the level is taken from the first measurements.
                residuals = (measured - own).reshape(2 * _TRIALS, -1, run.shape[1])
                fed = own + np.repeat(residuals[:, :lead].mean(axis=1), residuals.shape[1], axis=0)
            found = equation.run(fed[skipped:], self._inputs[skipped:], self._is_fed[skipped:])
            added = self._weights[lead:] * ((found - measured[lead:]) ** 2 - (own - measured)[lead:] ** 2)
            cost = float(added[self._weights[lead:] > 0].sum())
            excess = float((np.abs(found - self._middles) / self._ranges).max()) - 0.5
        return max(cost, 0.0) if cost < np.inf else np.inf, excess


class Front:
    def __init__(self, library: Library, job: Job, pools: list[int], size: int = 0, least: int = 0) -> None:
        """`pools` has, for each term, how many candidates it is picked from.

        `size` is the number of terms that each output must have, if the user has set one. `least` is how many
        terms a stated order needs room for; the model with none then counts only while there is no other.
        """
        self.problem = problem = Problem(library, job.training, job.is_free, job.threads)
        self.size = size
        self.members: dict[int, Member] = {}
        self.tried: dict[tuple[int, ...], float] = {}
        self.evaluations = self.failures = 0
        # With fewer than three samples a term, any model fits.
        most = min(problem.samples // 3, max(_MOST_TERMS * problem.outputs, least))
        self.most_terms = max(most, size * problem.outputs)
        self.job, self.control = job, job.control
        self._least = least
        self._pools, self._pool_of = np.unique(pools, return_inverse=True)
        self._trials = Trials(problem) if problem.is_free else None
        self.penalties = np.zeros(len(pools))
        """What each term must save of the logarithm of the cost."""
        self.consider([[Fit([], [], problem.no_starts)]])

    def penalised(self, cost: float, terms: Sequence[int]) -> float:
        return math.log(max(cost, EXACT)) + float(self.penalties.take(terms).sum())

    def bound(self, member: Member) -> float:
        """The least that its score can be, since a held-out cost is never below the training cost."""
        return self.penalised(member.cost + member.penalty, member.fit.terms)

    def score(self, member: Member) -> float:
        return self.penalised(member.held_out + member.penalty, member.fit.terms)

    def would_gain(self, cost: float, terms: Sequence[int], slack: float = 0.0) -> bool:
        """Whether such a model would be the best of its size."""
        problem = self.problem
        if len(terms) > self.most_terms or cost == math.inf:
            return False
        if self.size and len(terms) <= self.size * problem.outputs:
            counts = (len(problem.library.of_output(terms, output)) for output in range(problem.outputs))
            if max(counts) > self.size:
                return False
        rival = self.members.get(len(terms))
        return not rival or self.penalised(cost, terms) < self.bound(rival) + slack

    def consider(self, guesses: list[list[Fit]]) -> None:
        """Refines each model from the best of its guesses, and keeps a stable one that is the best of its size."""
        # A twentieth of a noise variance, which is small beside any penalty.
        tolerance = max(0.05 / self.problem.samples, 1e-5)
        refined = self.problem.refined(guesses, _ITERATIONS, tolerance, seconds_allowed(self.control))
        for member in sorted(refined, key=lambda member: member.cost):
            fit, cost = member.fit, member.cost
            self.evaluations += 1
            self.failures += cost == math.inf
            key = tuple(sorted(fit.terms))
            self.tried[key] = min(cost, self.tried.get(key, math.inf))
            # A smaller gain may be the same optimum, converged further.
            if self.would_gain(cost, fit.terms, -10 * tolerance):
                member.penalty = self._penalty(member)
                if self.would_gain(cost + member.penalty, fit.terms):
                    self.members[member.size] = member
                    if self.control.halt:
                        break
        # A search that is stopped this early has not shown that no terms are best.
        if (self._least or self.control.halt) and len(self.members) > 1:
            self.members.pop(0, None)
        colour = min(self.members.values(), key=lambda member: member.cost).autocorrelation_time
        each = [size_penalty(self.problem.samples, colour, pool, held_out=True) for pool in self._pools]
        self.penalties = np.array(each)[self._pool_of]
        self.favourite, *others = sorted(self.members.values(), key=self.bound)
        """The member with the least score, whatever its size."""
        for member in others:
            if self.bound(member) < self.score(self.favourite) and self.score(member) < self.score(self.favourite):
                self.favourite = member

    def try_whole(self, models: Iterable[Terms], prefiltered: Sequence[tuple[_core.Regression, list[float]]]) -> None:
        """Refines each new model from the best model so far, and from least squares with and without prefilters."""
        problem = self.problem
        guesses = []
        for terms in dict.fromkeys(tuple(sorted(terms)) for terms in models):
            if terms in self.tried or len(terms) > self.most_terms:
                continue
            for regression, starts in [(problem.one_step, problem.no_starts), *prefiltered]:
                if self.best.size:
                    self.control.check()
                guesses.append([problem.least_squares(terms, regression)[0]._replace(starts=starts)])
            if problem.is_free:
                guesses.append([self.favourite.fit.with_terms(terms)])
        self.consider(guesses)
        self.control.check()

    def _penalty(self, member: Member) -> float:
        """Infinite for a model that is unstable."""
        if not (self._trials and member.size):
            return 0.0
        growth = self._trials.growth(member.equation, member.run)
        if not growth <= MOST_GROWTH:
            return math.inf
        share = _INTEGRATOR_PENALTY / self.problem.samples if growth > _INTEGRATOR_GROWTH else 0.0
        # A model that leaves only white noise is taken for the system itself, whose range may well be wider.
        if member.autocorrelation_time < WHITE:
            return member.cost * share
        restart_cost, excess = self._trials.restarted(member.equation, member.run)
        if not excess < _MOST_EXCESS:
            return math.inf
        # Only the coloured part of a residual is an error in the state, which a new record will start with too.
        restart_cost *= 1 - 1 / member.autocorrelation_time
        return restart_cost + member.cost * (share + max(excess - _FREE_EXCESS, 0))

    @property
    def best(self) -> Member:
        """The favourite or, if a size was set, the nearest to it from below."""
        if not self.size:
            return self.favourite
        return self.members[max(size for size in self.members if size <= self.size * self.problem.outputs)]

    def choice(self, what: str, fronts: Sequence["Front"]) -> Choice:
        """`fronts` are all that were searched, and `what` says what their models differ in."""
        problem, best = self.problem, self.best
        evaluations, failures = sum(front.evaluations for front in fronts), sum(front.failures for front in fronts)
        message = f"{evaluations:,} {what} were compared by {'free run' if problem.is_free else 'one-step error'}"
        if not self.size:
            message += ", and the size was chosen on held-out blocks"
        run = problem.training.split(best.run) if problem.is_free else ()
        # Only those that came close enough to be tested have a held-out cost.
        rivals = [(m.equation, m.cost, vars(m).get("held_out")) for size, m in sorted(self.members.items()) if size]
        return Choice(best.equation, message, evaluations, failures, run, problem.library.lead, rivals)


def with_consensus(choice: Choice, fronts: Sequence[Front], best: Member, seconds: float) -> Choice:
    """The choice as it is, where the best model stands alone."""
    judge, problem = fronts[0], best.problem
    if not problem.is_free or best.autocorrelation_time < WHITE or not problem.training.inputs:
        return choice
    limit = judge.score(best) + _CLOSE * best.autocorrelation_time / problem.samples
    members = (member for front in fronts for member in front.members.values() if member.size)
    close = sorted((m for m in members if judge.bound(m) < limit and judge.score(m) < limit), key=judge.score)[:_MOST]
    if len(close) < _FEWEST:
        return choice

    training, lead = problem.training, problem.library.lead
    inputs = _surrogate_inputs(training)
    history = np.tile(training.signals[:, : problem.outputs].mean(axis=0), (inputs.shape[1], 1))
    skips = {member.equation: lead - member.equation.library.lead for member in close}
    runs = np.array([[equation.run(history[n:], u[n:], False) for u in inputs] for equation, n in skips.items()])
    # The first tenth of each run is the transient from its arbitrary start.
    settled = runs.shape[2] // 10
    runs = np.clip(np.nan_to_num(runs[:, :, settled:], nan=np.inf), -1e100, 1e100)
    medians = np.median(runs, axis=0)
    # A median three ranges away means that most of the models have diverged.
    if not (np.abs(medians - history[0]) < 3 * np.ptp(training.signals[:, : problem.outputs], axis=0)).all():
        return choice
    distances = ((runs - medians) ** 2 / training.variances).mean(axis=(1, 2, 3))
    chosen = close[int(np.argmin(distances + [member.held_out for member in close]))]

    weights = np.full(medians[0].shape, _SURROGATE_WEIGHT * training.shares.sum() / medians.size)
    clock = from_interval(training.dt, medians.shape[1])
    pairs = zip(inputs[:, lead + settled :], medians, strict=True)
    surrogates = [Experiment(clock, tuple(u.T), (None,) * u.shape[1], False, y, weights) for u, y in pairs]
    both = replace(training, experiments=[*training.experiments, *surrogates])
    wider = Problem(chosen.problem.library, both, True, problem.threads)
    # The medians are themselves rough, so five digits of the cost are plenty.
    (drawn,) = wider.refined([[chosen.fit._replace(starts=wider.no_starts)]], POLISH_ITERATIONS, 1e-5, seconds)
    notes = [f"{len(close)} sets of terms fit about equally well, and this is the nearest to their median run."]
    choice = choice._replace(equation=chosen.equation, run=training.split(chosen.run), is_polished=True, notes=notes)
    as_measured = chosen.problem.evaluated(drawn.fit._replace(starts=drawn.fit.starts[: len(problem.no_starts)]))
    is_finite = drawn.cost + as_measured.cost < np.inf
    return choice._replace(equation=drawn.equation, notes=[*notes, SHRUNK]) if is_finite else choice


def _surrogate_inputs(training: Training) -> Array:
    """Amplitude-adjusted Fourier surrogates of the longest record's inputs (Theiler and others, 1992)."""
    inputs = max(training.split(training.signals), key=len)[:_LONGEST_RECORD, len(training.outputs) :]
    # The seed is fixed, so that the default search needs none.
    phases = np.random.default_rng(0).random((_RECORDS, len(inputs) // 2 + 1, 1))
    mixed = np.fft.irfft(np.fft.rfft(inputs, axis=0) * np.exp(2j * np.pi * phases), len(inputs), axis=1)
    return np.take_along_axis(np.sort(inputs, axis=0)[None], mixed.argsort(axis=1).argsort(axis=1), axis=1)
