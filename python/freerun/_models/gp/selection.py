"""Choosing lags: the sets to try, a process fitted on each, and their cross-validation on contiguous blocks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._base.arrays import Array, Rows
from ..._base.errors import FreerunError
from ..._estimation.holdout import held_out_blocks
from ..._estimation.training import Training
from ..._search import Control
from ..blackbox import LONGEST_LAG, Lag, Lags, lags_of
from .process import ROWS_IN_BLOCK, Kernel, Member, Posterior, bounded, lagged

LagSet: TypeAlias = tuple[Lag, ...]
FixedLags: TypeAlias = Mapping[str, list[int]]
"""For a grey box: the inputs that are read at just those lags, unless theirs are given by name."""
_MOST_CHOSEN = 48  # Each lag has a length scale to fit, and a few hundred samples cannot settle many more.
_MOST_STATED = 300  # One for every two samples that those are fitted to.
FEWEST_ROWS = 10
"""Two for each held-out block."""
_SHAPES = [(2, 2, 1), (4, 4, 1), (4, 4, 3), (16, 15, 2), (6, 8, 6), (2, 15, 4)]
"""Each output's number of lags, each input's number beyond the first, and the step between lags.

The fourth is that of Worden et al., and the last two are for slow plants.
Without any one of them, some simulated plant's error rose by a quarter or more.
Sets with no past outputs, or with lags up to 96, gained nothing.
"""
_UNDELAYED_SHAPE = (8, 8, 1)  # The dead time is judged by a linear model, which an inverse response can mislead.
_SHAPES_FOR_GAPS = [(1, 2), (1, 8), (0, 16)]  # With few lags of an output, more samples have them all measured.
MOST_EXACT = 2000
"""The most samples in an exact fit, whose time grows as their cube. One likelihood then takes about 0.2 s."""
_SUBSAMPLE = 600
"""The samples that each set's hyperparameters are fitted to. One likelihood then takes about 10 ms."""
FOLDS = 5
"""The usual compromise: each fit keeps most of the data, and each block is long enough to run free in."""
_MOST_INDUCING = 700  # The time of a run is proportional to the points.
_ROWS_IN_TRIAL = 15_000  # Ranking the candidates does not need all of a long record, either to fit to
_ROWS_RUN = 1500  # or to run in each block.
_PICKS = 4  # Each member adds to the time of a run. On simulated plants one was 3 % worse, and six were no better.


@dataclass(frozen=True)
class LagForm:
    y_lags: Lags
    u_lags: Lags
    multiplier: int | None


def lag_sets(form: LagForm, training: Training, fixed: FixedLags, delays: Sequence[int]) -> list[LagSet]:
    """`delays` are the inputs' dead times."""
    y_lags = form.y_lags.each(training.outputs)
    u_lags = form.u_lags.each(training.inputs)
    multiplier = form.multiplier or 1

    def shaped(outputs: int, inputs: int, step: int, delays: Sequence[int], stride: int = 0) -> LagSet:
        step = form.multiplier or step
        if y_lags is not None:
            of_outputs = [[1 + multiplier * (lag - 1) for lag in lags] for lags in y_lags]
        else:
            own = [stride * (n + 1) if stride else 1 + step * n for n in range(outputs)]
            of_outputs = [own] * len(training.outputs)
        if u_lags is not None:
            of_inputs = [[multiplier * lag for lag in lags] for lags in u_lags]
        else:
            # Lags that would not reach the dead time are centred on it.
            firsts = [delay - step * inputs // 2 if delay > step * inputs else 0 for delay in delays]
            of_inputs = [[first + step * n for n in range(inputs + 1)] for first in firsts]
        if not isinstance(form.u_lags.stated, dict):
            of_inputs = [fixed.get(name, lags) for name, lags in zip(training.inputs, of_inputs, strict=True)]
        return lags_of(of_outputs) + lags_of(of_inputs, len(training.outputs))

    def is_modest(lags: LagSet) -> bool:
        # The history that a run starts from must be shorter than one of the five held-out blocks.
        return 0 < len(lags) <= _MOST_CHOSEN and 6 * longest_lag([lags]) < max(training.lengths)

    smallest, *others = (shaped(*shape, delays) for shape in _SHAPES)
    if not 0 < len(smallest) <= _MOST_STATED or longest_lag([smallest]) > LONGEST_LAG:
        limits = f"from 1 to {_MOST_STATED} lagged signals, up to {LONGEST_LAG} samples back"
        raise FreerunError(f"A GPNARX reads {limits}. Change the lags.")
    others.append(shaped(*_UNDELAYED_SHAPE, [0] * len(delays)))
    found = [smallest, *filter(is_modest, others)]
    if len(_measured(found, training)) < len(found):
        # An output that is measured only every so often can be read only at multiples of its usual gap.
        gaps = (np.diff(np.flatnonzero(shares)) for shares in training.shares.T)
        stride = max((int(np.bincount(own).argmax()) for own in gaps if len(own)), default=1)
        found += filter(is_modest, (shaped(*shape, 1, delays, stride) for shape in _SHAPES_FOR_GAPS))
    return _measured(list(dict.fromkeys(found)), training) or [smallest]


def longest_lag(sets: Sequence[LagSet]) -> int:
    return max(lag for lags in sets for _, lag in lags)


def _measured(sets: list[LagSet], training: Training) -> list[LagSet]:
    """Those that the gaps in the outputs leave enough samples for."""
    counts = (training.shares > 0) & training.after(longest_lag(sets))[:, None]
    return [lags for lags in sets if counts[training.is_complete(lags)].sum(axis=0).min() >= FEWEST_ROWS]


class Candidate(NamedTuple):
    member: Member
    """Fitted to all the blocks, through inducing points."""
    folds: list[Member]
    """Each fitted without one block."""
    held_out: Array
    """Their runs through those blocks, by the selection's criterion."""
    is_stretched: bool
    """Whether its length scales are twice the likeliest."""


@dataclass
class Selection:
    """The candidates so far. A sample's noise variance is its kernel's divided by its weight."""

    training: Training
    signals: Array
    """Standardised."""
    lead: int
    """The longest lag that will be tried."""
    parts: tuple[str, ...]
    is_one_step: bool
    control: Control
    candidates: list[Candidate] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        shares = self.training.shares
        self.targets = np.where(shares > 0, self.signals[:, : shares.shape[1]], np.nan)
        # With a mean of one, so that their scale does not matter. The floor keeps a noise variance finite.
        self.weights = np.maximum(shares / shares.mean(axis=0, where=shares > 0), 1e-12)
        self._blocks = held_out_blocks(shares.max(axis=1) > 0, FOLDS)

    def search(self, sets: Sequence[LagSet], polish: bool) -> None:
        """Leaves at least one candidate, however soon it is halted."""
        method = self._by_cross_validation if polish else self._by_likelihood
        with self.control.stoppable():
            method(sets)
        if not self.candidates:  # Ctrl-C came within the first trial. Once halted, a trial is quick.
            self._by_likelihood(sets[:1])

    def picks(self) -> list[tuple[Candidate, float]]:
        """Candidates and their shares, by forward ensemble selection with replacement (Caruana et al., 2004)."""
        picks: list[int] = []
        for count in range(1, _PICKS + 1):
            total = sum(self.candidates[pick].held_out for pick in picks)
            picks.append(int(np.argmin([self.cost((total + each.held_out) / count) for each in self.candidates])))
        return [(self.candidates[pick], count / _PICKS) for pick, count in Counter(picks).most_common()]

    def cost(self, run: Array) -> float:
        """The weighted mean square error, where there is both a run and a measurement."""
        squares = (run - self.targets) ** 2
        counts = np.isfinite(squares)
        return float(np.average(squares[counts], weights=self.training.shares[counts])) if counts.any() else 1.0

    def run(self, folds: Sequence[Member], is_one_step: bool, most_rows: int = _ROWS_RUN) -> Array:
        """Each member's run through the first `most_rows` of its block, and NaN elsewhere."""
        run = np.full(self.targets.shape, np.nan)
        is_fed = self.training.shares > 0 if is_one_step else np.zeros(run.shape, bool)
        is_scored = self.training.after(self.lead) & np.logical_or.accumulate(self.training.shares.any(axis=1))
        for block, member in enumerate(folds):
            rows = np.flatnonzero(is_scored & (self._blocks == block))[:most_rows]
            for segment in filter(len, np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)):
                window = slice(segment[0] - self.lead, segment[-1] + 1)
                run[segment] = bounded(member.run(self.signals[window], is_fed[window], self.lead))
        return run

    def refitted(self, member: Member) -> Member:
        """With the same kernels, fitted to every sample, and exactly if they are few enough."""
        posteriors = []
        for output, own in enumerate(member.posteriors):
            self.control.check()
            rows = self._rows(member.lags, output)
            if len(rows) <= MOST_EXACT:
                posteriors.append(Posterior.exact(own.kernel, *self._samples(member.lags, output, rows)))
            else:
                posteriors.append(self._subset_of_regressors(own.kernel, member.lags, output, [rows])[0])
        return Member(member.lags, tuple(posteriors), member.share)

    def _by_cross_validation(self, sets: Sequence[LagSet]) -> None:
        """The likelihood takes the samples to be independent, and so overfits. Hence the prior, and the longer scales.

        On simulated plants, twice the scales helped more than twice as often as they hurt. Four times added nothing.
        """
        for place, lags in enumerate(sets):
            self.control.progress.show("Trying lags", place / len(sets))
            kernels, _ = self._likeliest(lags, True, _SUBSAMPLE)
            self._try(lags, kernels)
            if self.parts != ("linear",):
                self.control.progress.show("Trying longer scales", (place + 0.5) / len(sets))
                self._try(lags, [kernel.stretched(2) for kernel in kernels], is_stretched=True)

    def _by_likelihood(self, sets: Sequence[LagSet]) -> None:
        """The method of Worden et al.: the lags and the kernel with the greatest marginal likelihood."""
        lags = sets[0]
        if len(sets) > 1:
            found = {lags: self._likeliest(lags, False, _SUBSAMPLE) for lags in sets}
            lags = max(sets, key=lambda lags: found[lags][1])
            self._try(lags, found[lags][0])  # To fall back on.
        self._try(lags, self._likeliest(lags, False, MOST_EXACT)[0])
        del self.candidates[:-1]

    def _rows(self, lags: LagSet, output: int, lead: int = 0) -> Rows:
        """Those that are measured, along with all their lags."""
        is_usable = self.training.is_complete(lags) & self.training.after(lead) & (self.training.shares[:, output] > 0)
        if is_usable.sum() < FEWEST_ROWS:
            advice = "Shorten the lags, or fit fr.NARX."
            raise FreerunError(f"Too few samples ({is_usable.sum()}) have all their lags measured. {advice}")
        return np.flatnonzero(is_usable)

    def _samples(self, lags: LagSet, output: int, rows: Rows) -> tuple[Array, Array, Array]:
        """The points, targets and weights of some rows."""
        return lagged(self.signals, lags, rows), self.signals[rows, output], self.weights[rows, output]

    def _likeliest(self, lags: LagSet, has_prior: bool, most_rows: int) -> tuple[list[Kernel], float]:
        """Each output's kernel, and the log likelihood per sample."""
        from .regressor import likeliest_kernel

        kernels = []
        total = 0.0
        for output in range(self.targets.shape[1]):
            rows = _evenly(self._rows(lags, output, self.lead), most_rows)
            kernel, value = likeliest_kernel(self.parts, *self._samples(lags, output, rows), has_prior, self.control)
            kernels.append(kernel)
            total += value / len(rows)
        return kernels, total

    def _try(self, lags: LagSet, kernels: Sequence[Kernel], is_stretched: bool = False) -> None:
        """Adds a candidate."""
        by_output = []
        for output, kernel in enumerate(kernels):
            rows = _evenly(self._rows(lags, output), _SUBSAMPLE if self.control.halt else _ROWS_IN_TRIAL)
            blocks = [rows[self._blocks[rows] == block] for block in range(FOLDS)]
            by_output.append(self._subset_of_regressors(kernel, lags, output, blocks))
        member, *folds = (Member(lags, posteriors) for posteriors in zip(*by_output, strict=True))
        self.candidates.append(Candidate(member, folds, self.run(folds, self.is_one_step), is_stretched))

    def _subset_of_regressors(self, kernel: Kernel, lags: LagSet, output: int, blocks: list[Rows]) -> list[Posterior]:
        """The posterior from all the blocks, and then without each (Rasmussen and Williams, 2006, section 8.3.1).

        The process becomes a linear model in a few inducing points, which any number of samples can be streamed
        through. A pivoted Cholesky factorisation picks them, until the variance that they leave is a thousandth of
        the noise that the samples average down to, or is rounding.
        """
        from scipy.linalg import cho_factor, cho_solve, lapack, solve_triangular

        rows = np.concatenate(blocks)
        points = lagged(self.signals, lags, _evenly(rows, MOST_EXACT))
        matrix = kernel.between(points, points)
        tolerance = max(1e-3 * kernel.noise * len(points) / len(rows), 1e-13 * matrix.diagonal().max())
        factor, order, rank, _ = lapack.dpstrf(matrix.T, tol=tolerance, lower=True, overwrite_a=True)
        rank = min(max(rank, 1), _MOST_INDUCING)
        inducing, factor = points[order[:rank] - 1], np.tril(factor[:rank, :rank])

        sums = np.zeros((len(blocks), rank + 1, rank + 1))
        for total, block in zip(sums, blocks, strict=True):
            for part in np.array_split(block, len(block) // ROWS_IN_BLOCK + 1):
                if self.candidates:
                    self.control.check()
                points, targets, weights = self._samples(lags, output, part)
                features = solve_triangular(factor, kernel.between(points, inducing).T, lower=True, check_finite=False)
                columns = np.vstack([features, targets]) * np.sqrt(weights)
                total += columns @ columns.T

        posteriors = []
        for left_out in [0, *sums]:
            normal = sums.sum(axis=0) - left_out
            matrix = normal[:-1, :-1] + np.diag(kernel.noise + 1e-13 * normal.diagonal()[:-1])  # Above rounding.
            solved = cho_solve(cho_factor(matrix, check_finite=False), normal[:-1, -1], check_finite=False)
            weights = solve_triangular(factor, solved, lower=True, trans="T", check_finite=False)
            posteriors.append(Posterior(kernel, inducing, weights, len(rows) / rank))
        return posteriors


def _evenly(rows: Rows, count: int) -> Rows:
    """At most that many of the rows, evenly spaced."""
    return rows if len(rows) <= count else rows[np.arange(count) * len(rows) // count]
