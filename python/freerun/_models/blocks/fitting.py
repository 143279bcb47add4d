"""A fit from start to finish, on signals scaled to unit size."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, FreerunWarning
from ..._data import Data
from ..._data.experiment import Experiment
from ..._estimation.autocorrelation import autocorrelation_time
from ..._estimation.robust import huber_thresholds
from ..._search import Control
from ..lagged import Training
from ..narx import Linear
from .chain import Chain
from .curves import Curve, Polynomial, Spline, Static
from .filters import Filter
from .fitter import EXACT, HELD, ChainFitter, KernelCache, Trial, whitened
from .form import Form
from .search import Search
from .sizes import Curves, Judge
from .starts import Order, Roots, StartGenerator, factors_of
from .units import Scales

_SAMPLES_IN_LINEAR_FIT, _SAMPLES_IN_SEARCH = 8000, 24_000
_HIGHEST_CHOSEN_ORDER, _MOST_ORDERS_TRIED = 8, 24
_SAMPLES_FOR_A_POLE = 12
# An NMSE, and a residual's memory, beyond which the search is made again on whitened errors.
_NOISY, _COLOURED = 1.0, 3.0
_WHITENER_ORDER, _WHITENER_FLOOR = 8, 1e-5
_STAND_IN_KNOTS = (-2.6, -1.4, -0.45, 0.45, 1.4, 2.6)
# Until the residuals are known, an error beyond this share of the output's spread counts as large.
_ROBUST = replace(HELD, huber=(0.3,))


class Fitting:
    def __init__(self, form: Form, training: Training, control: Control, threads: int | None, is_robust: bool) -> None:
        self.form, self.control, self.random, self.is_robust = form, control, control.random(0), is_robust
        self.kernels, self.training = KernelCache(threads), training
        self.latest: Trial | None = None
        """The best so far, should the fit be interrupted."""
        self.whitened: list[Trial] = []
        """The best by whitened errors and its runners-up, if those were tried."""
        u, y = training.signals[:, 1], training.measured[:, 0]
        y = np.clip(y, *np.nanpercentile(y, [3, 97])) if is_robust else y
        self.scales = Scales(float(u.mean()), float(u.std()), float(np.nanmean(y)), float(np.nanstd(y)) or 1.0)
        self._records = [self._scaled(record, self.scales) for record in training.experiments]
        linear = self._linear(ChainFitter(self._records, self.kernels, 0).excerpt(_SAMPLES_IN_LINEAR_FIT))
        lead = form.delay if form.delay is not None else linear.delay + 2 * (max(training.lengths) > 100)
        self.linear, self.delays = linear, range(form.delay or 0, lead + 1)
        self.fitter = ChainFitter(self._records, self.kernels, lead).from_first_outputs()

    @staticmethod
    def _scaled(record: Experiment, scales: Scales) -> Experiment:
        assert record.measured is not None
        u, y = (
            (record.inputs[0] - scales.u_centre) / scales.u_width,
            (record.measured - scales.y_centre) / scales.y_width,
        )
        return replace(Experiment.of_inputs(u, measured=y), weights=record.weights)

    def _linear(self, fitter: ChainFitter) -> Roots:
        """The best linear approximation."""
        orders = self.form.orders
        total = None if orders is None else max(map(sum, zip(*orders, strict=True)))
        first, data, weights = len(fitter.whitener) - 1, [], []
        for record in (record for record in fitter.records if len(record) > first):
            data.append(
                Data(*(whitened(signal, fitter.whitener)[first:] for signal in (record.inputs, record.measured)))
            )
            weights.append(record.shares()[first:])
        options: dict[str, Any] = {"weights": weights, "threads": self.kernels.threads, "progress": False}
        with warnings.catch_warnings(action="ignore", category=FreerunWarning):
            try:
                linear = Linear(total).fit(data, loss="huber" if self.is_robust else "squares", **options)
            except FreerunError:
                # It needs unbroken stretches of output. Filled gaps are good enough for a start.
                del options["weights"]
                linear = Linear().fit(list(map(_filled, data, weights)), **options)
        numerator, denominator = linear.transfer_function
        delay = linear.delay or 0
        return Roots(factors_of(denominator), factors_of(numerator[delay:]), delay)

    def by_default_search(self) -> Trial:
        """Polished, on all the records."""
        try:
            return self._searched_and_polished()
        except KeyboardInterrupt:
            if self.latest:
                # A search's states are for its own excerpt, and would make the first samples look wild.
                self.latest = self.final_fitter(self.latest.chain).with_starts(self.latest.chain)
            raise

    def _searched_and_polished(self) -> Trial:
        fitter = replace(self.fitter.excerpt(_SAMPLES_IN_SEARCH), setup=_ROBUST if self.is_robust else HELD)
        self.latest = plain = self.polished(self._searched(fitter)[:1])
        whole = self.final_fitter(plain.chain)
        residuals = np.nan_to_num(whole.residuals(plain))
        if (
            plain.cost < _NOISY
            or (memory := autocorrelation_time(residuals[:, None])) < _COLOURED
            or fitter.samples < 1000
        ):
            return plain
        # Strong coloured noise hides the split of poles and zeros, which shows where that noise is weak.
        fitter = replace(fitter, whitener=self._whitener(residuals), setup=HELD)
        self.linear = self._linear(fitter.excerpt(_SAMPLES_IN_LINEAR_FIT))
        self.whitened = self._searched(fitter)
        rival = self.polished(self.whitened[:1])
        chance = 2 * len(plain.chain.values) * memory / whole.samples
        return rival if rival.cost < plain.cost * (1 + chance) else plain

    def _whitener(self, residuals: Array) -> tuple[float, ...]:
        """By the Yule-Walker equations, and scaled to leave the output of unit size."""
        lags = np.arange(_WHITENER_ORDER + 1)
        tapered = residuals * np.hanning(len(residuals)) ** 0.2
        products = np.array([tapered[lag:] @ tapered[: len(tapered) - lag] for lag in lags])
        products[0] *= 1 + _WHITENER_FLOOR
        whitener = np.linalg.solve(products[np.abs(lags - lags[:, None])], lags == 0)
        size = np.nanstd(np.concatenate([whitened(record.measured, whitener.tolist()) for record in self._records]))
        return tuple((whitener / size).tolist()) if size > 0 else (1.0,)

    def _searched(self, fitter: ChainFitter) -> list[Trial]:
        """The best, and then some other minima, which still have the stand-in curves."""
        judge = Judge(fitter, self.form.has_choices)
        search, curves = (
            Search(judge.fitter, self.control, self.random),
            Curves(self.form.shapes, self.scales, judge, self.random),
        )
        orders = self.form.orders or self._first_orders(judge)
        try:
            self.latest = rough = search.run(self.layout(orders), self.linear, self.delays)
        except KeyboardInterrupt:
            self.latest = self.latest or next(iter(search.found), None)
            raise
        self.latest = best = curves.choose(self._with_best_delay(judge.fitter.restarted(rough), judge.fitter))
        # A stand-in for the curve can rank splits wrongly that are close.
        for rival in _distinct(search.found, rough.cost)[:2] if best.cost > EXACT else []:
            self.latest = best = min(best, curves.repeat(rival), key=lambda trial: trial.cost)
        if self.form.orders is None:
            self.latest = best = self._with_best_orders(best, judge, curves)
        self.latest = best = self._with_best_delay(best, judge.fitter)
        return [best, *_distinct(search.found, rough.cost)[:3]]

    def layout(self, orders: Sequence[Order]) -> list[Order | Static]:
        """With straight curves: polynomials where those are stated, and otherwise a spline to stand in."""
        rest, layout = iter(orders), list[Order | Static]()
        for place in range(len(self.form.layout)):
            shape = self.form.shapes.get(place)
            if place not in self.form.shapes:
                layout.append(next(rest))
            elif isinstance(shape, Polynomial) and shape.degree:
                layout.append(Static(shape, (0.0, 2.0, *[0.0] * (shape.degree - 1)), 0.0, 2.0))
            else:
                layout.append(Static(Spline(_STAND_IN_KNOTS), _STAND_IN_KNOTS))
        return layout

    def _first_orders(self, judge: Judge) -> list[Order]:
        """The linear model's order, shared among the filters as fits best."""
        count, total = self.form.layout.count("L"), sum(len(factor) - 1 for factor in self.linear.poles)
        total = min(total, judge.fitter.samples // _SAMPLES_FOR_A_POLE)
        shares = [s for s in product(range(1, _HIGHEST_CHOSEN_ORDER + 1), repeat=count) if sum(s) == max(total, count)]
        options = [[(order, order) for order in share] for share in shares or [(_HIGHEST_CHOSEN_ORDER,) * count]]
        search = Search(judge.fitter, self.control, self.random)
        generators = (StartGenerator(self.layout(orders), search.short, self.random) for orders in options)
        roots = self.linear.delayed(min(max(self.linear.delay, self.delays[0]), self.delays[-1]))
        costs = [search.race(generator.splits(roots, 40)).cost for generator in generators] if len(options) > 1 else [0]
        return options[int(np.argmin(costs))]

    def _with_best_orders(self, best: Trial, judge: Judge, curves: Curves) -> Trial:
        first, tried, tries = best, set[tuple[int, ...]](), iter(range(_MOST_ORDERS_TRIED))
        while (orders := next((each for each in _nearby_orders(best) if each not in tried), None)) and next(
            tries, -1
        ) >= 0:
            tried.add(orders)
            nearest = best.chain
            for order, (place, block) in zip(orders, best.chain.filters.items(), strict=True):
                nearest = nearest.replacing(place, block.of_order(order))
            rival = judge.fitted([Trial(nearest)])
            if not judge.prefers(rival, best):
                search, layout = Search(judge.fitter, self.control, self.random), self.layout([(n, n) for n in orders])
                starts = search.reshaped(best, layout, self.delays)
                starts += StartGenerator(layout, search.short, self.random).at_random(24, best.chain.delay, best.chain)
                rival = min(rival, curves.repeat(search.race(starts)), key=lambda trial: trial.cost)
            if judge.prefers(rival, best):
                # The gain may be from a better minimum or delay, which fewer poles could have too.
                self.latest = best = self._with_best_delay(rival, judge.fitter)
                tried.clear()
        if best is not first and best.cost > EXACT and not any(isinstance(s, Curve) for s in self.form.shapes.values()):
            again = curves.choose(best)
            best = again if judge.prefers(again, best) else best
        return best

    def _with_best_delay(self, best: Trial, fitter: ChainFitter) -> Trial:
        """A delay can sit in either filter, as a leading zero of its numerator. All of it is put before the first."""
        for change in (-1, 1):
            while best.chain.delay + change in self.delays and (change > 0 or best.cost > EXACT):
                moved = replace(best.chain, delay=best.chain.delay + change)
                starts = [
                    best._replace(chain=moved.replacing(n, _shifted(block, change)))
                    for n, block in moved.filters.items()
                ]
                other = fitter.descend(fitter.descend(starts, 10)[:1], 50, 1e-5, is_final=best.cost < 1e-2)[0]
                # The longer delay is the simpler model, and wins a tie.
                if other.cost > max(best.cost * (1 + 4 * change / fitter.samples), EXACT):
                    break
                best = other
        return best

    def final_fitter(self, chain: Chain) -> ChainFitter:
        return ChainFitter([record for record in self._records if len(record) > chain.delay], self.kernels, chain.delay)

    def with_starts(self, chain: Chain, noise: float) -> Trial:
        """With the states that its records begin in, under noise of that size on the curve's input."""
        return self.final_fitter(chain).with_starts(chain.blurred(noise))._replace(chain=chain)

    def polished(self, trials: Sequence[Trial], iterations: int = 100) -> Trial:
        """On all the records, whose starts are found first."""
        fitter = plain = self.final_fitter(trials[0].chain)
        if self.is_robust:
            fitter = ChainFitter(fitter.records, self.kernels, fitter.lead, _ROBUST)
        best = fitter.descend([fitter.restarted(fitter.adopt(trials, 30)[0])], iterations, 1e-6, is_final=True)[0]
        for _ in range(3 if self.is_robust else 0):
            residuals = plain.residuals(best)[:, None]
            threshold = huber_thresholds(residuals, np.ones(1))
            fitter = ChainFitter(fitter.records, self.kernels, fitter.lead, replace(HELD, huber=threshold))
            best = fitter.descend([best], iterations, 1e-6, is_final=True)[0]
        return fitter.tamed(best)


def _filled(record: Data, weights: Array) -> Data:
    assert record.y is not None
    y = record.y.ravel()
    rows = np.flatnonzero(np.isfinite(y) & (weights[:, 0] > 0))
    return Data(record.u, np.interp(np.arange(len(y)), rows, y[rows]) if len(rows) else y * np.nan)


def _distinct(trials: Sequence[Trial], least: float) -> list[Trial]:
    kept, last = [], least
    for trial in trials:
        if 1.002 * last < trial.cost < 1.5 * least:
            kept.append(trial)
            last = trial.cost
    return kept


def _nearby_orders(best: Trial) -> Iterator[tuple[int, ...]]:
    orders = np.array([block.order[0] for block in best.chain.filters.values()])
    for change in (-1,) if best.cost <= EXACT else (-1, 1, 2):
        for other in orders + change * np.eye(len(orders), dtype=int):
            if other.min() >= 1 and other.max() <= _HIGHEST_CHOSEN_ORDER:
                yield tuple(other.tolist())


def _shifted(block: Filter, change: int) -> Filter:
    """Sooner by one sample, or later, with the coefficient that falls off the end added to the one before it."""
    numerator = np.zeros(len(block.taps))
    np.add.at(numerator, np.clip(np.arange(len(numerator)) - change, 0, len(numerator) - 1), block.numerator)
    return replace(Filter.of(numerator, block.denominator), lift=block.lift)
