"""The default search: independent attempts on reduced records, until they agree.

An attempt is a memetic algorithm (Moscato 1989): differential evolution (Storn and Price 1997) on a population whose
members are all local minima. Levenberg-Marquardt takes each member down its own basin, far sooner than evolution
would, so evolution only has to choose among basins. Each attempt's best is polished on the records themselves, so
reducing them can cost time but not accuracy. Costs are NMSEs in percent.

Whiteness tests end the search at once when nothing is left to explain. A model driven by its inputs cannot follow white
noise, so if the residual is white, no other minimum can be much lower. That holds only for outputs that are smooth,
since the misfit of a rough one is white too.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._base.arrays import Array
from ..._engine.simulator import Setup
from ..._engine.stepping import finer_steps, search_setup
from ..._engine.task import Task
from ..._search.control import Control, Halted, until
from ..._search.result import AGREEMENT, Minima, Result, agrees
from .polish import Minimum, last_resort, quick_derivatives, settle_in_time
from .reduction import extended, is_far_above, padded, reduced_task

TRIAL_POINTS = 32
"""Random points that choose the integration step. The better quarter, which is what counts, fills one vector."""
_POPULATION_SIZES = [24, 24, 24, 32, 32, 48, 48, 64, 64, 96]
"""Of each attempt, for every ten unknowns. Most fits end within three, and one that does not needs a wider search."""
_POOR_COST, _HOPELESS_COST = 10.0, 50.0
"""A right model seldom leaves a tenth of the variance, and one that leaves half is not following the record."""
_DRAWS_PER_START = 16
"""They cost about as much as one iteration of the descent that follows."""
_ITERATIONS, _ITERATIONS_ON_A_PART, _TOLERANCE = 10, 6, 1e-3
"""Enough to rank basins: a tenth of `AGREEMENT`. On a part of the record a member only has to stay in its basin."""
_SLIGHT_COST = 0.05
"""An NMSE this small, which the polish will remove, is not worth a shorter step."""
_MOST_GENERATIONS, _MOST_SUBSTEPS = 30, 128
"""Bounds on an attempt's work. A filter's step costs far more, so it gets an eighth of the substeps."""
_ONLY_NOISE = "nothing but noise is left to explain"
_NEGLIGIBLE_COST = 1e-7
"""An NMSE this small is an error of 3e-5 of the output's standard deviation, which the integration allows."""
_LEAST_SAMPLES = 2000
"""A shorter record could hide a misfit of more than a few percent of the cost in a residual that looks white."""
_LAGS = range(1, 9)
"""A misfit of a smooth output shows at the first few lags."""


class DefaultSearch:
    def __init__(self, task: Task, setup: Setup, open_holds: list[int], control: Control, run: int) -> None:
        self._task, self._open_holds, self._control = task, open_holds, control
        self._random = control.random(run)
        self.minima = Minima(task.point({}), control, _NEGLIGIBLE_COST)
        self._detail = 0
        self._reduced = reduced_task(task, 0)
        self._polished: list[tuple[float, Minimum]] = []
        """Minima of this reduced task, by their cost on it, and where they led."""
        self._population = Population(self._reduced, setup, self._random, control, self.minima)
        self.best = Minimum(task.point({}), np.inf, setup)

    def run(self, other_start: Callable[[], Array] | None = None, attempts: int | None = None) -> Result:
        """If the first attempt fits poorly, `other_start` is asked for a point to try. The answer is left in `best`."""
        minima = self.minima
        try:
            for attempt, size in enumerate(_POPULATION_SIZES[:attempts]):
                with until(self._control.cutoff):
                    minimum, reason = self._attempt(size, None if attempt else other_start)
                minima.add(minimum.point, minimum.cost)
                if reason:
                    return replace(minima.result("converged"), message=reason)
                # A disagreement, or a poor fit, is reason to think that a minimum has been missed.
                needed = 2 if minima.hits == len(minima.costs) else 3
                if minima.best_cost > _POOR_COST:
                    needed += 2
                if minima.hits >= needed:
                    return minima.result("converged")
                if attempt and minima.best_cost == np.inf:
                    break
            return minima.result("effort")
        except Halted as halt:
            return minima.result(str(halt))
        except KeyboardInterrupt:
            self._control.is_interrupted = True
            return minima.result("interrupted")

    def finish(self, status: str) -> Result:
        """After a run that was stopped, makes what it can of the unfinished attempt."""
        incumbent, control = self._population.incumbent, self._control
        is_promising = incumbent.cost < (1 - AGREEMENT) * self.best.cost
        if is_promising and not (control.is_interrupted or control.is_polish_overdue):
            with control.stoppable():
                self._polish(incumbent.point, incumbent.cost)
        if self.best.cost == np.inf and control.halt:
            self.best = last_resort(control, self._task, replace(incumbent, point=padded(self._task, incumbent.point)))
        if is_promising or self.best.cost < self.minima.best_cost:
            self.minima.add(self.best.point, self.best.cost)
        return self.minima.result("interrupted" if control.is_interrupted else status)

    def _attempt(self, size: int, other_start: Callable[[], Array] | None) -> tuple[Minimum, str | None]:
        """Also gives the reason, if there is one, why no other attempt is needed.

        Half the members start on 1/32 of each record, which has few minima. That can also mislead, so a quarter start
        on 1/8 and a quarter on the whole. The problem is easy if a third of them, and at least eight, agree on a good
        fit. From the third attempt on it is known to be hard, and the records grow more carefully.
        """
        task, reduced, attempt = self._task, self._reduced, len(self.minima.costs)
        dimensions = len(reduced.unknowns)
        setup = replace(self._population.setup, holds=self.best.setup.holds)
        if self._population.task is not reduced or not attempt:
            setup = search_setup(reduced, setup, self._random.random((TRIAL_POINTS, dimensions)))
        self._population = population = Population(reduced, setup, self._random, self._control, self.minima)
        size *= max(1, dimensions // 10)

        population.add_members(size // 2, 1 / 32, guesses=reduced.guesses(), is_careful=attempt >= 2)
        # A good model of a long record is often found at the first try, and can be known for it.
        if _could_be_noise(task, population.best_cost):
            minimum = self._polish(population.best_point, population.best_cost)
            if minimum is self.best and _is_only_noise(task, minimum):
                return minimum, _ONLY_NOISE
        population.add_members(size // 4, 1 / 8)
        population.add_members(size // 4, 1)
        first_cost, first_hits, starts = population.best_cost, population.hits, len(population.costs)
        is_easy = not attempt and first_hits >= max(starts / 3, 8) and first_cost < _POOR_COST
        if not other_start or first_cost < _HOPELESS_COST:
            population.evolve(patience=2 if is_easy else 3)
        if other_start and population.best_cost > _POOR_COST:
            population.add_members(1, 1, guesses=other_start()[None, :dimensions])
            population.evolve(patience=3)

        cost = population.best_cost
        minimum = self._polish(population.best_point, cost)
        if minimum is self.best and _is_only_noise(task, minimum):
            return minimum, _ONLY_NOISE
        if reduced is not task and (is_far_above(cost, minimum.cost) or is_far_above(minimum.cost, cost)):
            # The reduced task either misses what the records show, or adds an error of its own.
            self._detail += 1
            self._reduced = reduced_task(task, self._detail)
            self._polished = []
        elif is_easy and cost > (1 - AGREEMENT) * first_cost:
            return minimum, f"{first_hits} of {starts} independent starts found this minimum, and none a better one"
        return minimum, None

    def _polish(self, point: Array, cost: float) -> Minimum:
        """A point of the population, on the whole task. If that is cut short it keeps the gain, and raises `Halted`."""
        task, population, control = self._task, self._population, self._control
        if cost == np.inf:
            return Minimum(self.best.point, np.inf, population.setup)
        for known_cost, minimum in self._polished:
            if abs(cost - known_cost) <= _TOLERANCE * known_cost + _NEGLIGIBLE_COST:
                return minimum
        control.progress.show("Polishing", best=min(cost, self.best.cost))
        task.deadline = control.polish_deadline
        start, setup = extended(task, population.task, point, replace(population.setup, holds=self.best.setup.holds))
        minimum = settle_in_time(control, task, start[None], setup, self._open_holds)
        self._polished.append((cost, minimum))
        if minimum.cost < self.best.cost:
            self.best = minimum
        if control.is_interrupted or control.is_polish_overdue:
            raise Halted(control.halt)
        return minimum


class Population:
    """One attempt's local minima."""

    def __init__(self, task: Task, setup: Setup, random: np.random.Generator, control: Control, minima: Minima) -> None:
        """Its work is counted in `minima`."""
        self.task, self.setup = task, setup
        self._random, self._control, self._minima = random, control, minima
        self.points, self.costs = task.point({})[None], np.array([np.inf])
        self.incumbent = Minimum(self.best_point, np.inf, setup)
        """The best point so far, should the search be stopped. At first its cost is on a part of the records."""
        self._has_seen_all = False

    @property
    def best_point(self) -> Array:
        return self.points[np.argmin(self.costs)]

    @property
    def best_cost(self) -> float:
        return float(self.costs.min())

    @property
    def hits(self) -> int:
        """How many members are at the best minimum."""
        return int(agrees(self.costs, self.best_cost, self._minima.negligible).sum())

    def add_members(self, count: int, share: float, *, guesses: Array | None = None, is_careful: bool = False) -> None:
        """Adds members that descend from random points, on a `share` of each record and then on more and more.

        This is continuation in the record's length: its start has few minima, and leads into the right one of the
        whole. With care the record grows more slowly, and the members evolve on the way, for systems that soon lose
        track. The first part has over twice as many measurements as unknowns.

        An iteration takes an evaluation for each unknown and four trials. No stage may spend over a quarter of the
        budget that is left, and the parts are skipped unless it covers about ten descents for each member.
        """
        dimensions, setup = len(self.task.unknowns), self.setup
        per_member = (dimensions + 5) * _ITERATIONS
        # A small budget could be spent before the whole record is reached.
        is_frugal = self._minima.evaluations_left < 10 * count * per_member
        count = int(max(min(count, self._minima.evaluations_left // (4 * per_member)), 1))
        if is_frugal or any(experiment.periodic for experiment in self.task.experiments):
            share = 1
        while np.count_nonzero(~np.isnan(self.task.start(share).measured)) < 2 * dimensions + 4 and share < 1:
            share *= 2

        points = self._draw(self.task.start(share), count)
        while share < 0.99:  # Two factors of sqrt(2) can round to just under 2.
            part = self.task.start(share)
            points, costs = self._descend(part, points, _ITERATIONS_ON_A_PART)
            if is_careful:
                points, _ = self._generation(part, points, costs)
            share *= 2**0.5 if is_careful else 2
        starts = points if guesses is None else np.vstack([guesses, points])
        points, costs = self._descend(self.task, starts, _ITERATIONS)
        if self.best_cost < np.inf:
            if self.setup != setup:
                self.costs = self._costs(self.task, self.setup, self.points)
            points, costs = np.vstack([self.points, points]), np.r_[self.costs, costs]
        self.points, self.costs = points, costs

    def evolve(self, patience: int) -> None:
        """Evolves the members until that many generations have gained under 0.3 %, three times the tolerance."""
        idle = 0
        for _ in range(_MOST_GENERATIONS):
            before = self.best_cost
            self.points, self.costs = self._generation(self.task, self.points, self.costs)
            idle = 0 if self.best_cost < 0.997 * before - self._minima.negligible else idle + 1
            if idle >= (1 if self.hits == len(self.costs) else patience):
                return

    def _generation(self, task: Task, points: Array, costs: Array) -> tuple[Array, Array]:
        """DE/pbest/1 without crossover: a member's rival descends from x_pbest + F (x_a - x_b).

        x_pbest is one of the best fifth, and F is drawn anew between 0.2 and 1, to try both near and far basins.
        """
        random, size, setup = self._random, len(costs), self.setup
        order = np.argsort(costs, kind="stable")
        leaders = points[order[random.integers(max(size // 5, 1), size=size)]]
        differences = points[random.permutation(size)] - points[random.permutation(size)]
        trials = np.clip(leaders + random.uniform(0.2, 1, (size, 1)) * differences, 0, 1)
        # The best goes on down its own basin, which may be long.
        trials[order[0]] = points[order[0]]
        trials, trial_costs = self._descend(task, trials, _ITERATIONS)
        costs = costs if self.setup == setup else self._costs(task, self.setup, points)
        return np.where((trial_costs < costs)[:, None], trials, points), np.minimum(trial_costs, costs)

    def _draw(self, task: Task, count: int) -> Array:
        """Each is the best of a few random points."""
        draws = int(min(_DRAWS_PER_START, max(self._minima.evaluations_left // (4 * count), 1)))
        points = self._random.random((count, draws, len(task.unknowns)))
        if draws == 1:
            return points[:, 0]
        costs = self._costs(task, self.setup, points.reshape(count * draws, -1))
        if self.incumbent.cost == np.inf:
            self._offer(task, points, costs)
        return points[np.arange(count), costs.reshape(count, draws).argmin(axis=1)]

    def _descend(self, task: Task, points: Array, iterations: int) -> tuple[Array, Array]:
        """Halves the step and goes on, while that moves the best cost by over 15 %, which could misrank basins."""
        points, costs = self._descend_once(task, points, iterations)
        most_substeps = _MOST_SUBSTEPS if task.simulator.feedback is None else _MOST_SUBSTEPS // 8
        for finer in finer_steps(task.simulator, task.experiments, self.setup):
            best = np.argmin(costs)
            # The step is not to blame for a fit that is worse than the mean, and no search affords a very short one.
            is_short = task.simulator.substeps(task.experiments[0], finer) > most_substeps
            if costs[best] > 100 or is_short or self._minima.evaluations_left < 1:
                break
            if abs(self._costs(task, finer, points[best][None])[0] - costs[best]) <= 0.15 * costs[best] + _SLIGHT_COST:
                break
            self.setup = finer
            points, costs = self._descend_once(task, points, iterations)
        return points, costs

    def _descend_once(self, task: Task, starts: Array, iterations: int) -> tuple[Array, Array]:
        """One step of the checkpoint. One that is cut short is left out of it, and is done again on resuming."""
        control = self._control
        affordable = (self._minima.evaluations_left / len(starts) - 1) / (len(task.unknowns) + 4)
        if affordable < 0 or (affordable < 1 and self.best_cost < np.inf):
            raise Halted("evaluations")
        iterations = int(min(iterations, affordable))

        def take(ends: Array, costs: Array, evaluations: int) -> tuple[Array, Array]:
            self._minima.count(costs, int(evaluations))
            self._offer(task, ends, costs)
            return ends.reshape(starts.shape), costs

        step, stored = control.next_step()
        with until(control.cutoff):
            problem = task.problem(self.setup)
            reached = stored or problem.descend(starts, quick_derivatives(task), iterations, _TOLERANCE, on_stop=take)
        points, costs = take(*reached)
        control.keep(step, lambda: reached)
        control.progress.show(f"Attempt {len(self._minima.costs) + 1}", best=min(self.best_cost, costs.min()))
        if not stored:
            control.note_progress()
            control.check()
        return points, costs

    def _offer(self, task: Task, points: Array, costs: Array) -> None:
        """Costs on different parts cannot be compared, so the latest is kept until the whole has been seen."""
        cost = float(costs.min())
        if cost < np.inf and (not self._has_seen_all or (task is self.task and cost < self.incumbent.cost)):
            self.incumbent = Minimum(points.reshape(len(costs), -1)[np.argmin(costs)], cost, self.setup)
            self._has_seen_all = task is self.task

    def _costs(self, task: Task, setup: Setup, points: Array) -> Array:
        costs = task.problem(setup).costs(points)
        self._minima.count(costs, len(costs))
        return costs


def _can_tell(task: Task) -> bool:
    """A filter can whiten the errors of a wrong model too."""
    is_long = task.measured.size >= _LEAST_SAMPLES and len(task.measured) >= _LEAST_SAMPLES / 4
    return is_long and task.simulator.feedback is None


def _could_be_noise(task: Task, cost: float) -> bool:
    """Whether a cost on reduced records is low enough to be worth the test on the records themselves.

    That is within twice the noise's NMSE, as the first 10,000 samples show it, and 0.5 % for the reduction's own error.
    """
    if cost < _NEGLIGIBLE_COST or not _can_tell(task):
        return cost < _NEGLIGIBLE_COST
    # A second difference has six times the variance of white noise, and little of a smooth signal.
    differences = np.diff(task.measured[:10_000], 2, axis=0)
    return bool(cost < 2 * 100 * np.mean(_mean_product(differences, 0) / 6 / task.variances) + 0.5)


def _is_only_noise(task: Task, minimum: Minimum) -> bool:
    """Whether each autocorrelation is within 3.5 standard errors of zero, and their mean within 2.5.

    White noise fails each about once in 200 times. The small offsets excuse a misfit of under 0.5 % of the cost,
    which a very long record would otherwise detect.
    """
    if minimum.cost < _NEGLIGIBLE_COST or not minimum.checked or not _can_tell(task):
        return minimum.cost < _NEGLIGIBLE_COST
    found = _autocorrelations(task.measured - minimum.checked.outputs)
    standard_error = 1 / np.sqrt(len(task.measured))
    # A smooth misfit shows at every lag alike, so the mean finds a smaller one than any single lag can.
    is_mean_small = (found.mean(axis=0) < 0.003 + 2.5 * standard_error / np.sqrt(len(_LAGS))).all()
    is_white = is_mean_small and (np.abs(found) < 0.005 + 3.5 * standard_error).all()
    return bool(is_white and (_mean_product(np.diff(task.measured, axis=0), 0) < task.variances).all())


def explains_everything(task: Task, minimum: Minimum) -> bool:
    """Whether a one-step fit leaves errors that are about white.

    A wrong model can predict one step well and still be unstable, but then its errors have a pattern. The
    filter is only approximate, so the autocorrelations may be 0.08 beyond three standard errors. An NMSE under 1e-4 is
    the integration's error, which is not white.
    """
    if not minimum.checked or minimum.cost == np.inf:
        return False
    found = _autocorrelations(task.measured - minimum.checked.outputs)
    return minimum.cost < 1e-4 or not (np.abs(found) > 0.08 + 3 / np.sqrt(len(task.measured))).any()


def _autocorrelations(residuals: Array) -> Array:
    """A row for each of the first few lags, and a column for each output."""
    with np.errstate(all="ignore"):
        return np.array([_mean_product(residuals, lag) for lag in _LAGS]) / _mean_product(residuals, 0)


def _mean_product(columns: Array, lag: int) -> Array:
    """Of each column with itself `lag` samples on. It is NaN, which fails every test, if half are missing."""
    products = columns[lag:] * columns[: len(columns) - lag]
    is_known = ~np.isnan(products)
    counts = is_known.sum(axis=0)
    return np.sum(products, axis=0, where=is_known) / np.where(2 * counts > len(columns), counts, np.nan)
