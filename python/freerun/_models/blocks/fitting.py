"""A fit from start to finish, on signals scaled to unit size."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, Interrupted, muted
from ..._data import Data
from ..._data.experiment import Experiment
from ..._engine.warmup import interpolated
from ..._estimation.residuals import autocorrelation_time, huber_thresholds
from ..._estimation.training import Training
from ..._search import Control
from ..narx import Linear
from .chain import Chain, Scales
from .curves import Curve, Polynomial, Spline, Static
from .filters import Filter, Order
from .fitter import EXACT, HELD, SHORT, ChainFitter, KernelCache, Trial, first_gap, whitened
from .form import Form, Selection, with_shape
from .starts import RANDOM_STARTS, Multistart, Roots, StartGenerator, factors_of

_SAMPLES_IN_SEARCH = 24_000
"""More would sharpen the values, which the polish does anyway, but seldom change which minimum wins."""
_SAMPLES_PER_SECOND = 3000
"""About what one core searches with stated orders. A time limit shortens the search's excerpt to match."""
_HIGHEST_CHOSEN_ORDER, _MOST_ORDERS_TRIED = 8, 24
"""Bounds on the time: each order that is tried costs a race."""
_SAMPLES_FOR_A_POLE = 12
"""A pole brings a zero and a state with it, so this is four samples for each unknown."""
_NOISY, _COLOURED, _FEWEST_TO_WHITEN = 1.0, 3.0, 1000
"""The NMSE, autocorrelation time and samples from which colour both hides the split and can be estimated."""
_WHITENER_ORDER, _WHITENER_FLOOR = 8, 1e-5
"""Room for a few resonances. The floor keeps the whitener from lifting any frequency by more than 50 dB."""
_STAND_IN_KNOTS = (-2.6, -1.4, -0.45, 0.45, 1.4, 2.6)
"""They span 99 % of a Gaussian signal of unit size, and are closest where it is densest."""
_ROBUST = replace(HELD, huber=(0.3,))
"""Until the residuals are known, an error beyond this share of the output's standard deviation counts as large."""
_REWEIGHTINGS = 3
"""How often a Huber threshold or a whitener is estimated again from the residuals. Both settle fast."""


class Fitting:
    """The scaled records of one fit, its default search and its polish. Any descent may raise `Halted`."""

    def __init__(self, form: Form, training: Training, control: Control, threads: int | None, is_robust: bool) -> None:
        self.form, self.training, self.control, self.is_robust = form, training, control, is_robust
        self._setup = _ROBUST if is_robust else HELD
        self.random = control.random(0)
        self.kernels = KernelCache(control, threads)
        self.notes: list[str] = []
        self.latest: Trial | None = None
        """The best so far that has the stated kinds of curve."""
        self.rivals: list[Trial] = []
        """The best few by whitened errors, if those were tried."""
        self.whitener: tuple[float, ...] = (1.0,)
        """What `final_fitter` filters the errors with."""
        self._multistart: Multistart | None = None
        # Optional stages leave half of a time limit for the curves and the polish, and more for a process noise.
        self._reserve = control.seconds_left * (0.75 if form.process_noise else 0.5)
        self._samples = int(np.clip(_SAMPLES_PER_SECOND * control.seconds_left, SHORT, _SAMPLES_IN_SEARCH))

        u, y = training.signals[:, 1], training.measured[:, 0]
        if is_robust:
            y = np.clip(y, *np.nanpercentile(y, [3, 97]))  # A few per cent of outliers must not set the scale.
        self.scales = Scales(float(u.mean()), float(u.std()), float(np.nanmean(y)), float(np.nanstd(y)) or 1.0)
        self._records = list[Experiment]()
        for record in training.experiments:
            u = (record.inputs[0] - self.scales.u_centre) / self.scales.u_width
            y = (np.asarray(record.measured) - self.scales.y_centre) / self.scales.y_width
            self._records.append(replace(Experiment.of_inputs(u, measured=y), weights=record.weights))
        self.linear = Roots([], [], 0)
        with control.stoppable():
            self.linear = self._best_linear_approximation(ChainFitter(self._records, self.kernels, 0))
        # A linear model may find the delay a little short. A record of few samples has none to spare for that.
        lead = self.linear.delay + (2 if max(training.lengths) > 100 else 0) if form.delay is None else form.delay
        self.delays = range(form.delay or 0, lead + 1)
        # Before a record's first measured output, its states could be anything.
        records = [r[max(first_gap(r) - lead, 0) :] for r in self._records if r.shares()[lead:].any()]
        self.fitter = ChainFitter(records, self.kernels, lead)

    def _best_linear_approximation(self, fitter: ChainFitter) -> Roots:
        order = None if self.form.orders is None else max(map(sum, zip(*self.form.orders, strict=True)))
        first = len(fitter.whitener) - 1
        # It only gives starts, so a third of the search's samples do.
        records = [record for record in fitter.excerpt(self._samples // 3).records if len(record) > first]
        data = [Data(*(whitened(own, fitter.whitener)[first:] for own in (r.inputs, r.measured))) for r in records]
        weights = [record.shares()[first:] for record in records]
        try:
            linear = self._fit_linear(order, data, weights, "huber" if self.is_robust else "squares")
        except FreerunError:
            # It needs unbroken stretches of output. Filled gaps are good enough for a start.
            outputs = (np.where(w > 0, np.asarray(own.y), np.nan)[:, 0] for own, w in zip(data, weights, strict=True))
            data = [Data(own.u, interpolated(y)) for own, y in zip(data, outputs, strict=True)]
            linear = self._fit_linear(None, data, None, "squares")
        numerator, denominator = linear.transfer_function
        return Roots(factors_of(denominator), factors_of(numerator[linear.delay :]), linear.delay or 0)

    def _fit_linear(self, order: int | None, data: list[Data], weights: Any, loss: Any) -> Linear:
        try:
            with muted():
                # It is only the start, so most of a time limit is left for the search itself.
                limit = max(self.control.seconds_left / 4, 1e-3) if self.control.options.time_limit else None
                options: dict[str, Any] = {"threads": self.kernels.threads, "progress": False, "time_limit": limit}
                return Linear(order).fit(data, loss=loss, weights=weights, **options)
        except Interrupted as stop:
            self.control.is_interrupted = True
            if isinstance(stop.best, Linear):
                return stop.best
            raise

    @property
    def _linear_start(self) -> Roots:
        """The linear model's roots, with a delay that is allowed."""
        return self.linear.delayed(min(max(self.linear.delay, self.delays[0]), self.delays[-1]))

    def by_default_search(self) -> Trial:
        """Polished, on all the records."""
        fitter = replace(self.fitter.excerpt(self._samples), setup=self._setup)
        self.kernels.is_hurried |= self._samples < _SAMPLES_IN_SEARCH and self._samples // 3 < self.fitter.samples
        self.latest = plain = self.polished(self._searched(fitter)[:1])
        whole = self.final_fitter(plain.chain)
        residuals = np.nan_to_num(whole.residuals(plain))
        correlation_time = autocorrelation_time(residuals[:, None])
        is_hidden = plain.cost >= _NOISY and correlation_time >= _COLOURED
        if not is_hidden or fitter.samples < _FEWEST_TO_WHITEN or not self.kernels.has_more_than(self._reserve):
            return plain
        # Strong coloured noise hides the split of poles and zeros, which shows where that noise is weak.
        fitter = replace(fitter, whitener=self._whitener(residuals), setup=HELD)
        try:
            self.linear = self._best_linear_approximation(fitter)
            self.rivals = self._searched(fitter)
        finally:
            self.latest = plain
        rival = self.polished(self.rivals[:1])
        # It wins unless its output error is the greater by more than Akaike's 2 p / n, for n independent samples.
        if rival.cost >= plain.cost * (1 + 2 * len(plain.chain.values) * correlation_time / whole.samples):
            return plain
        self.notes.append("The residuals are coloured, so the blocks were chosen on whitened errors and then refitted.")
        return rival

    def _whitener(self, residuals: Array) -> tuple[float, ...]:
        """An autoregression by the Yule-Walker equations, scaled to leave the output of unit size."""
        lags = np.arange(_WHITENER_ORDER + 1)
        tapered = residuals * np.hanning(len(residuals)) ** 0.2  # A light taper stops leakage from the ends.
        products = np.array([tapered[lag:] @ tapered[: len(tapered) - lag] for lag in lags])
        products[0] *= 1 + _WHITENER_FLOOR
        whitener = np.linalg.solve(products[np.abs(lags - lags[:, None])], lags == 0)
        outputs = np.concatenate([whitened(record.measured, whitener.tolist()) for record in self._records])
        # Each gap spoils the samples after it. If that is half of them, whitening loses more than it gains.
        if np.isfinite(outputs).sum() < self.fitter.samples / 2:
            return (1.0,)
        return tuple((whitener / (np.nanstd(outputs) or whitener[0])).tolist())

    def _searched(self, fitter: ChainFitter) -> list[Trial]:
        """The best, and then some other minima."""
        selection = Selection(fitter, self.form, self.scales, self.random)
        layouts = [self.layout(orders) for orders in self._order_options(selection.fitter)]
        if len(layouts) > 1:
            search = self._multistart = Multistart(selection.fitter, self.random)
            # A quarter of a whole race is enough to rank the options.
            layouts.sort(key=lambda layout: search.race(search.starts(layout).splits(self._linear_start, 40)).cost)
        search = self._multistart = Multistart(selection.fitter, self.random)
        rough = search.run(layouts[0], self._linear_start, self.delays, self._reserve)
        self.latest = best = selection.with_best_curves(self._with_best_delay(rough, selection.fitter))
        # A stand-in for the curve can rank splits wrongly that are close.
        rivals = [selection.with_chosen_curves(rival) for rival in search.runners_up()[:2] if best.cost > EXACT]
        self.latest, *rivals = sorted([best, *rivals], key=lambda trial: trial.cost)
        if self.form.orders is None:
            self.latest = self._with_best_orders(self.latest, selection)
        self.latest = self._with_best_delay(self.latest, selection.fitter)
        return [self.latest, *rivals]

    def layout(self, orders: Sequence[Order]) -> list[Order | Static]:
        """With straight curves: polynomials where those are stated, and otherwise a spline to stand in."""
        layout = list[Order | Static](orders)
        for place, shape in self.form.shapes.items():
            if isinstance(shape, Polynomial) and shape.degree:
                layout.insert(place, Static(shape, (0.0, 2.0, *[0.0] * (shape.degree - 1)), width=2.0))
            else:
                layout.insert(place, Static(Spline(_STAND_IN_KNOTS), _STAND_IN_KNOTS))
        return layout

    def _order_options(self, fitter: ChainFitter) -> list[list[Order]]:
        """The stated orders, or each way to share the linear model's among the filters."""
        if self.form.orders:
            return [self.form.orders]
        count = self.form.layout.count("L")
        total = min(sum(len(factor) - 1 for factor in self.linear.poles), fitter.samples // _SAMPLES_FOR_A_POLE)
        total = min(max(total, count), count * _HIGHEST_CHOSEN_ORDER)
        shares = product(range(1, _HIGHEST_CHOSEN_ORDER + 1), repeat=count)
        return [[(order, order) for order in share] for share in shares if sum(share) == total]

    def _with_best_orders(self, best: Trial, selection: Selection) -> Trial:
        """A stepwise search, which changes one filter's order at a time."""
        first = best
        tried = set[tuple[int, ...]]()
        for _ in range(_MOST_ORDERS_TRIED):
            if not (orders := next((each for each in _nearby_orders(best) if each not in tried), None)):
                break
            tried.add(orders)
            nearest = best.chain
            for order, (place, block) in zip(orders, best.chain.filters.items(), strict=True):
                nearest = nearest.replacing(place, block.of_order(order))
            rival = selection.fitted([Trial(nearest)])
            if not selection.prefers(rival, best):
                search = Multistart(selection.fitter, self.random)
                generator = search.starts(self.layout([(n, n) for n in orders]))
                starts = generator.resplits(best.chain, self.delays)
                starts += generator.at_random(RANDOM_STARTS, best.chain.delay, best.chain)
                rival = min(rival, selection.with_chosen_curves(search.race(starts)), key=lambda trial: trial.cost)
            if selection.prefers(rival, best):
                # The gain may be from a better minimum or delay, which fewer poles could have too.
                self.latest = best = self._with_best_delay(rival, selection.fitter)
                tried.clear()
        if best is first or best.cost <= EXACT or any(isinstance(shape, Curve) for shape in self.form.shapes.values()):
            return best
        # Truer filters show more of the curves.
        again = selection.with_best_curves(best)
        return again if selection.prefers(again, best) else best

    def _with_best_delay(self, best: Trial, fitter: ChainFitter) -> Trial:
        """A delay can sit in either filter, as a leading zero of its numerator. All of it is put before the first."""
        for change in (-1, 1):
            while best.chain.delay + change in self.delays and (change > 0 or best.cost > EXACT):
                moved = replace(best.chain, delay=best.chain.delay + change)
                chains = [moved.replacing(place, _shifted(block, change)) for place, block in moved.filters.items()]
                leader = fitter.descend([best._replace(chain=chain) for chain in chains], 10)[:1]
                other = fitter.descend(leader, 50, 1e-5, exact=best.cost < 1e-2)[0]
                # The longer delay is the simpler model, and wins unless it loses by twice what AIC asks of a value.
                if other.cost > max(best.cost * (1 + 4 * change / fitter.samples), EXACT):
                    break
                best = other
        return best

    def final_fitter(self, chain: Chain) -> ChainFitter:
        records = [record for record in self._records if len(record) > chain.delay]
        return ChainFitter(records, self.kernels, chain.delay, HELD, self.whitener)

    def polished(self, trials: Sequence[Trial]) -> Trial:
        """On all the records."""
        plain = self.final_fitter(trials[0].chain)
        fitter = replace(plain, setup=self._setup)
        best = fitter.descend(fitter.adopt(trials, 30)[:1], 100, 1e-6, exact=True)[0]
        if self.is_robust:
            for _ in range(_REWEIGHTINGS):
                threshold = huber_thresholds(plain.residuals(best)[:, None], np.ones(1))
                fitter = replace(plain, setup=replace(HELD, huber=threshold))
                best = fitter.descend([best], 100, 1e-6, exact=True)[0]
        return fitter.with_late_records_at_rest(best)

    def by_prediction_error(self, trial: Trial) -> Trial:
        """Generalised least squares: by turns, an autoregression of the residuals and a fit of the whitened errors."""
        plain = self.final_fitter(trial.chain)
        if trial.cost > EXACT:
            for _ in range(_REWEIGHTINGS):
                self.whitener = self._whitener(np.nan_to_num(plain.residuals(trial)))
                self.latest = trial = self.polished([trial])
        return trial

    def after_halt(self, polish: bool) -> Trial:
        """The best that a moment more can give, with the stated orders and kinds of curve."""
        self.kernels.begin_overtime()
        chain = (self.latest or self._first_usable(replace(self.fitter.excerpt(SHORT), setup=self._setup))).chain
        fitter = replace(self.final_fitter(chain), setup=self._setup)
        trial = fitter.with_starts(chain)
        if polish and not self.control.is_interrupted:
            with self.control.stoppable():
                trial = fitter.with_late_records_at_rest(fitter.descend([trial], 30)[0])
        return trial

    def _first_usable(self, fitter: ChainFitter) -> Trial:
        """From the leader of an unfinished race, or from a few starts. A curve of no stated size gets a middle one."""
        if self._multistart and self._multistart.leader:
            starts = [self._multistart.leader]
        else:
            options = self._order_options(fitter)
            generator = StartGenerator(self.layout(options[len(options) // 2]), fitter, self.random)
            starts = generator.splits(self._linear_start, 8) + generator.at_random(8, self._linear_start.delay)
        trial = fitter.adopt(starts, 5)[0]
        for place, stated in self.form.shapes.items():
            sizes = (stated or Spline()).options()
            z = fitter.signals(trial)[place]
            trial = fitter.descend(with_shape(trial, place, sizes[len(sizes) // 2], z, self.scales, self.random), 8)[0]
        return trial


def _nearby_orders(best: Trial) -> Iterator[tuple[int, ...]]:
    """One pole fewer, one more, or two more, since a resonance needs a pair."""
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
