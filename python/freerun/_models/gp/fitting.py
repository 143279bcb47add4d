"""A GP-NARX fit from start to end, and the width of its bands."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array, Mask
from ..._engine.bands import deviations
from ..._estimation.robust import huber_thresholds
from ..._estimation.training import Training
from ..._search import Control
from ..._search.blas import one_blas_thread
from ..lags import Lag
from ..narx.delays import likely_delays
from .kernels import parts_of
from .lag_sets import LagForm, lag_sets, longest_lag
from .member import Member, averaged, bounded
from .selection import FOLDS, Selection

_TRAJECTORIES = 64  # They give a standard deviation to within a tenth at each sample.
_BATCH = 8  # So many at a time, to bound the memory.
_CALIBRATION_ROWS = 3000  # Plenty for the median of their scatter,
_HALTED_CALIBRATION_ROWS = 200  # and as few as will do.
_MARGIN = 1.1  # The members were picked for their held-out errors. Without it, 95 % bands held 93 % of new samples.


@dataclass(frozen=True)
class Scaling:
    centres: tuple[float, ...]
    spreads: tuple[float, ...]
    """Of the outputs and then the inputs."""
    noise: tuple[float, ...]
    """The standard deviation of each output's innovations, standardised."""
    widening: tuple[float, ...]
    """What the sampled trajectories' scatter is multiplied by, to cover the errors on held-out blocks."""


class ProcessFit(NamedTuple):
    members: tuple[Member, ...]
    scaling: Scaling
    training: Training
    """Without the records that were too short to use."""
    held_out: Array
    """The free run through each block by the fit to the others, in the outputs' units, and NaN where there is none."""
    message: str
    notes: list[str]
    fits: int


def fit_process(
    form: LagForm,
    kernel: str,
    training: Training,
    control: Control,
    *,
    fixed: Mapping[str, list[int]] | None = None,
    polish: bool = True,
    criterion: str = "auto",
    loss: str = "squares",
    threads: int | None = None,
) -> ProcessFit:
    """If `control` halts, this is the best so far. The inputs in `fixed` are read at those lags."""
    delays = [0] * len(training.inputs)
    if form.u_lags.stated is None:
        with control.stoppable():
            control.check()
            delays = likely_delays(training, threads)
    sets = lag_sets(form, training, fixed or {}, delays)
    lead = longest_lag(sets)
    used = training.longer_than(lead)
    count = len(used.outputs)
    centres = used.signals.mean(axis=0)
    # An input that never changes is scaled to nothing, by a number that can still be saved.
    spreads = np.r_[np.sqrt(used.variances), np.where(used.moves, used.signals[:, count:].std(axis=0), 1e300)]
    signals = (used.signals - centres) / spreads
    stated = Selection(used, signals, lead, parts_of(kernel), criterion == "one_step", control)

    # The matrices are small enough that a second thread of linear algebra only gets in the way.
    importlib.import_module(".regressor", __package__)  # Its libraries must be loaded before their threads are limited.
    with one_blas_thread():
        stated.search(sets, polish)
        selection = _reweighted(stated, sets, polish) if loss == "huber" else stated
        picks = selection.picks()
        members = tuple(replace(candidate.member, share=share) for candidate, share in picks)
        held_out = sum((share * selection.run(candidate.folds, False) for candidate, share in picks), np.zeros(1))
        calibration = None
        with control.stoppable():
            members = tuple(map(selection.refitted, members))
            control.check()
            calibration = _calibrated(members, stated, held_out, _CALIBRATION_ROWS)
        calibration = calibration or _calibrated(members, stated, held_out, _HALTED_CALIBRATION_ROWS)

    fits = len(selection.candidates)
    how = "one-step error" if selection.is_one_step else "free run"
    message = f"{fits} fits were compared by {how} on held-out blocks" if polish else "by marginal likelihood"
    message += f"; the held-out NMSE is {100 * selection.cost(held_out):.4g} % in free run"
    notes = [] if kernel == "linear" else used.two_level_notes()
    if short := len(training.lengths) - len(used.lengths):
        notes.append(f"{short} record(s) no longer than the longest lag tried, {lead}, were left out.")
    if lowered := (selection.training.shares < used.shares).sum():
        notes.append(f"The Huber loss gave less weight to {lowered} measurement(s).")
    if any(candidate.is_stretched for candidate, _ in picks):
        notes.append("Length scales of twice the likeliest did better on held-out blocks, and are in the average.")
    if sizes := [len(own.points) for each in members for own in each.posteriors if own.samples_per_point > 1]:
        notes.append(f"To save time, the process is approximated through {max(sizes)} inducing points.")
    if control.status:
        notes.append("The fit was cut short, so it may have tried fewer lags and used only some of the samples.")
    scaling = Scaling(*(tuple(values.tolist()) for values in (centres, spreads, *calibration)))
    return ProcessFit(members, scaling, used, held_out * spreads[:count] + centres[:count], message, notes, fits)


def _reweighted(stated: Selection, sets: Sequence[tuple[Lag, ...]], polish: bool) -> Selection:
    """Iteratively reweighted least squares, with Huber's weight min(1, k / |e|) on the held-out innovations e.

    A cheap round on the best lags sharpens the weights for a second on them all. A round that is halted is dropped.
    """
    selection = stated
    with stated.control.stoppable():
        for tried in [stated.picks()[0][0].member.lags], sets:
            stated.control.check()
            run = selection.run(selection.picks()[0][0].folds, True, len(stated.targets))
            errors = (run - stated.targets) * np.sqrt(stated.weights)
            thresholds = np.array(huber_thresholds(errors, np.ones(errors.shape[1])))
            trial = replace(stated, training=stated.training.reweighted(1 / np.fmax(np.abs(errors) / thresholds, 1)))
            trial.search(tried, polish)
            stated.control.check()
            selection = trial
    return selection


def sampled_spread(
    members: Sequence[Member], signals: Array, is_fed: Mask, lead: int, noise: Array, seed: int
) -> Array:
    """The root mean square distance of sampled trajectories from a run, which `signals` holds, from row `lead` on.

    Each is driven by the innovations and by the posterior standard deviation along the run, and feeds them back.
    """
    random = np.random.default_rng(seed)
    mean = signals[lead:, : len(noise)]
    squares = []
    for member in members:
        one_step = np.hypot(noise, member.standard_deviations(signals, lead))
        for _ in range(max(round(member.share * _TRAJECTORIES / _BATCH), 1)):
            runs = member.disturbed(signals, is_fed, lead, one_step * random.normal(size=(_BATCH, *mean.shape)))
            squares.append(np.mean(bounded(runs - mean) ** 2, axis=0))
    return np.sqrt(np.mean(squares, axis=0))


def _calibrated(members: Sequence[Member], selection: Selection, held_out: Array, rows: int) -> tuple[Array, Array]:
    """`Scaling.noise` and `Scaling.widening`, for a new measurement of average weight."""
    lead, weights = selection.lead, selection.weights
    errors = sum(each.share * selection.run([each] * FOLDS, True) for each in members) - selection.targets
    # A fit absorbs its leverage's share of the noise. The floor is for one that all but interpolates.
    leverage = sum(each.share * np.array([own.leverage for own in each.posteriors]) for each in members)
    mean_squares = np.nansum(weights * errors**2, axis=0) / np.maximum(np.isfinite(errors).sum(axis=0), 1)
    noise = np.sqrt(mean_squares / np.maximum(1 - leverage, 0.1)) + 1e-12  # Never zero, since it is divided by.

    sample = max(selection.training.split(selection.signals), key=len)[: lead + rows].copy()
    is_fed = np.zeros((len(sample), len(noise)), bool)
    sample[lead:, : len(noise)] = bounded(averaged(members, sample, is_fed, lead))
    spread = np.median(sampled_spread(members, sample, is_fed, lead, noise, 0), axis=0)
    # An output with nothing held out is given the spread of the signal itself.
    quantiles = np.full(len(noise), deviations(0.95))
    for output, sizes in enumerate(np.abs(held_out - selection.targets).T):
        if (counts := np.isfinite(sizes)).any():
            quantiles[output] = np.quantile(sizes[counts], 0.95, weights=weights[counts, output], method="inverted_cdf")
    return noise, _MARGIN * quantiles / (deviations(0.95) * spread)
