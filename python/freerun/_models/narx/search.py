"""The default search: add, drop and swap terms for as long as the free run gains."""

from collections.abc import Sequence

from ... import _core
from ..._search.progress import Progress
from .frols import FROLS, forward_path
from .front import Front, Member
from .moves import proposals, stride
from .problem import EXACT, Fit
from .smoothing import smoothings

_LONGEST_SEED = 16
_MOST_VISITS = 80
# Beyond this size, least squares takes longer than the step that it would save.
_LARGEST_REFIT = 30
_POLES = (0.9, 0.99)
_ORDERS = (1, 2, 3, 4, 5)


class Search:
    def __init__(self, front: Front, size: int | None, progress: Progress) -> None:
        self.front, self._problem, self._size, self._progress = front, front.problem, size, progress
        self._smoothed = smoothings(front.problem) if front.problem.is_free else []
        self._denoised: tuple[Member, _core.Regression, list[float]] | None = None

    def explore(self, candidates: Sequence[int]) -> None:
        """Goes on from the models so far, with more candidates."""
        front, visited, seeded = self.front, set[Member](), set[Member]()
        self._seed(candidates, self._problem.one_step, self._problem.no_starts)
        self.try_whole(self._linear_models(candidates) if self._smoothed and front.favourite.cost > EXACT else [])
        while len(visited) < _MOST_VISITS:
            self._progress.show(f"{front.best.size} terms", best=100 * front.best.cost)
            if member := self._next(visited):
                visited.add(member)
                self._visit(member, candidates)
            elif self._problem.is_free and front.favourite not in seeded and front.favourite.cost > EXACT:
                # The best run so far is the output without its noise, on which forward regression is unbiased.
                seeded.add(front.favourite)
                self._seed(candidates, *self._without_noise())
            else:
                break

    def try_whole(self, models: Sequence[Sequence[int]], are_neighbours: bool = False) -> None:
        """Tries each from several starts, and from more unless they are neighbours of the best so far."""
        problem, front, guesses = self._problem, self.front, []
        best = front.favourite.fit
        known = dict(zip(best.terms, best.coefficients, strict=True))
        for terms in (t for t in map(sorted, models) if tuple(t) not in front.tried and len(t) <= front.most_terms):
            guesses.append([problem.least_squares(terms, problem.one_step), *self._guesses(terms)])
            if problem.is_free:
                guesses.append([Fit(terms, [known.get(term, 0.0) for term in terms], best.starts)])
                guesses += self._slow_starts(terms) if len(terms) <= 5 * problem.outputs else []
                for regression, starts in () if are_neighbours else self._smoothed:
                    guesses.append([problem.least_squares(terms, regression)._replace(starts=starts)])
        front.consider(guesses)

    def _linear_models(self, candidates: Sequence[int]) -> list[list[int]]:
        """Of the first few orders. No path of single terms need lead to these on a finely sampled record."""
        lags = {number: lag for number in candidates if (lag := self._problem.library.only_lag(number)) is not None}
        orders = [order for order in _ORDERS if order in lags.values()]
        return [[number for number, lag in lags.items() if lag <= order] for order in orders]

    def _slow_starts(self, terms: Sequence[int]) -> list[list[Fit]]:
        """First-order lags with no gain yet. On a slow system, least squares finds a false integrator instead."""
        is_lag = [term.factors == ((term.output, 1),) for term in map(self._problem.library.term, terms)]
        return [
            [Fit(terms, [pole * each for each in is_lag], self._problem.no_starts)] for pole in _POLES * any(is_lag)
        ]

    def _next(self, visited: set[Member]) -> Member | None:
        """The most promising member of about the best size that has not been visited."""
        front = self.front
        best = front.best
        if best.cost <= EXACT and not self._size:
            return None if best in visited else best
        reach = stride(best.size) if best.size < 20 else 0
        near = (m for m in front.members.values() if abs(m.size - best.size) <= reach and m not in visited)
        return min(near, key=lambda member: (member is not best, front.bound(member)), default=None)

    def _visit(self, member: Member, candidates: Sequence[int]) -> None:
        front, guesses = self.front, {}
        known = dict(zip(member.fit.terms, member.fit.coefficients, strict=True))
        for fit, cost in proposals(self._problem, member.fit, candidates, front.charges):
            key = tuple(fit.terms)
            # A large change is foreseen poorly, and may well do better than foreseen.
            cost = min(cost, (cost * member.cost) ** 0.5)
            if front.tried.get(key, float("inf")) == float("inf") and front.would_gain(cost, key, 0.02):
                unchanged = fit._replace(coefficients=[known.get(term, 0.0) for term in key])
                guesses[key] = [fit, unchanged, *self._guesses(key)]
        front.consider(list(guesses.values()))

    def _guesses(self, terms: Sequence[int]) -> list[Fit]:
        if len(terms) > _LARGEST_REFIT or not self._problem.is_free or not self.front.favourite.size:
            return []
        regression, starts = self._without_noise()
        return [self._problem.least_squares(terms, regression)._replace(starts=starts)]

    def _without_noise(self) -> tuple[_core.Regression, list[float]]:
        best = self.front.favourite
        if not self._denoised or self._denoised[0] is not best:
            self._denoised = best, self._problem.regression(best.run), self._problem.starts_of(best.run)
        return self._denoised[1:]

    def _seed(self, candidates: Sequence[int], regression: _core.Regression, starts: Sequence[float]) -> None:
        """Tries the models along a forward regression's path."""
        problem, front = self._problem, self.front
        most, samples = max(_LONGEST_SEED, self._size or 0), problem.samples // problem.outputs
        paths = [
            forward_path(regression, output, problem.of_output(candidates, output), samples, FROLS(), None, most)
            for output in range(problem.outputs)
        ]
        longest, guesses = max(len(path.terms) for path in paths), []
        sizes = {longest, self._size or 0, *(size for size in (1, 2, 3, 4, 5, 6, 8, 11) if size >= front.best.size - 2)}
        for size in sorted(size for size in sizes if 0 < size <= longest):
            found = sorted(
                pair
                for path in paths
                for pair in zip(path.terms, path.forward.coefficients(min(size, len(path.terms))), strict=False)
            )
            terms = [term for term, _ in found]
            if len(terms) <= front.most_terms and front.tried.get(tuple(terms), float("inf")) == float("inf"):
                guesses.append([Fit(terms, [value for _, value in found], starts)])
        front.consider(guesses)
