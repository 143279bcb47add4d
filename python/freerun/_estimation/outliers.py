"""Outliers: abrupt departures from the neighbouring measurements that the inputs do not explain.

Each output is searched twice: its first differences for runs that jump out and back, then the innovations of an ARX
regression for smaller spikes. Both times only sizes above a gap in their own order statistics are suspect, so a heavy
tail, which thins out gradually, loses nothing.
"""

import math
from collections.abc import Sequence

import numpy as np

from .._base.arrays import Array, Mask, Rows
from .._data import Data, Ports, signals_of, without_outputs
from .._data.experiment import Experiment

LONGEST_BURST = 8
"""A longer excursion is a change of level, unless it holds one value exactly, as an error code does."""
LONGEST_DEAD_TIME = 500
"""In samples. It bounds the cost of matching suspects to inputs."""
SAMPLE = 100
"""How many suspect runs are evidence enough of what all of them are."""
TAIL = 20
"""How many order statistics estimate a tail's index, to about a fifth."""
ORDER = 4
"""Of the regression: enough for two resonances, or to average the neighbours' noise."""


def find_outliers(experiments: Sequence[Experiment]) -> list[Mask]:
    """For each record, a mask of the shape of its measurements."""
    masks = []
    for experiment in experiments:
        assert experiment.measured is not None
        mask = np.zeros(experiment.measured.shape, dtype=bool)
        for output, column in enumerate(experiment.measured.T):
            present = np.isfinite(column)
            if experiment.weights is not None:
                present &= experiment.weights[:, output] > 0
            rows = np.flatnonzero(present)
            for search in _runs, _spikes:
                # Dividing by a power of two is exact, and keeps differences and ranges finite.
                found = search(_at(column, rows) / 16, rows, experiment)
                if len(found):
                    mask[rows[found], output] = True
                    rows = np.delete(rows, found)
        masks.append(mask)
    return masks


def without_outliers(records: Sequence[Data]) -> list[Data]:
    """With those samples missing."""
    inputs, outputs = Ports("input", records[0].inputs), Ports("output", records[0].outputs)
    masks, found = find_outliers([Experiment.of(record, inputs, outputs) for record in records]), []
    for record, mask in zip(records, masks, strict=True):
        order = np.argsort(outputs.columns(signals_of(record)[1]))
        found.append(without_outputs(record, mask[:, order]) if mask.any() else record)
    return found


def described(experiments: Sequence[Experiment], masks: Sequence[Mask], output_names: Sequence[str]) -> list[str]:
    """One sentence for each output that has outliers."""
    sentences = []
    for output, name in enumerate(output_names):
        runs = []
        for record, mask in enumerate(masks):
            edges = np.flatnonzero(np.diff(mask[:, output], prepend=False, append=False))
            runs += [(record, first, end - 1) for first, end in edges.reshape(-1, 2)]
        places = []
        for record, first, last in runs[:5]:
            clock = experiments[record].clock
            place = f"row {first}" if first == last else f"rows {first} to {last}"
            if clock.is_stated:
                times = " to ".join(f"{clock.times[row]:.12g}" for row in sorted({first, last}))
                place = f"t = {times} ({place})"
            places.append(f"{place} of record {record}" if len(experiments) > 1 else place)
        if len(runs) > len(places):
            places.append(f"{len(runs) - len(places)} more")
        if len(runs) == 1 and runs[0][1] == runs[0][2]:
            sentences.append(f'{name!r} has an outlier at {places[0]}, which was left out. loss="squares" keeps it.')
        elif runs:
            listed = f"{', '.join(places[:-1])} and {places[-1]}" if len(places) > 1 else places[0]
            sentences.append(f'{name!r} has outliers at {listed}, which were left out. loss="squares" keeps them.')
    return sentences


def _at(signal: Array, rows: Rows) -> Array:
    return signal if len(rows) == len(signal) else signal[rows]


def _gaps(sizes: Array) -> list[tuple[float, float]]:
    """The sizes just below and above each wide gap in the upper half of `sizes`, lowest first. Zeros do not count.

    In a tail of index 1 / h, log(above / below) is exponential with a mean of at most h. A gap is wide at 5 h, with
    Hill's (1975) estimate of h from the `TAIL` sizes below it.
    """
    ordered = np.sort(sizes)
    ordered = ordered[ordered.searchsorted(0.0, "right") :]
    half = max(len(ordered) // 2, 1)
    gaps = []
    # However light the tail, a gap is a factor of 2; however heavy, 8 will do.
    for above in half + (ordered[half:] / 2 > ordered[half - 1 : -1]).nonzero()[0]:
        tail = np.log(ordered[max(above - TAIL - 1, 0) : above])
        # Fewer than five sizes say little of a tail.
        width = min(5 * (tail.mean() - tail[0]), math.log(8)) if above >= 5 else math.log(100)
        # 7 medians are more than Gaussian noise reaches, or a quantised sensor that flicks by a few counts.
        if math.log(ordered[above]) > tail[-1] + width and ordered[above] / 7 > ordered[above // 2]:
            gaps.append((float(ordered[above - 1]), float(ordered[above])))
    return gaps


def _runs(y: Array, rows: Rows, experiment: Experiment) -> Rows:
    """Runs that account for all the jumps above a gap. If any such jump is left over, the plant itself jumps."""
    jumps = np.abs(y[1:] - y[:-1])
    for ordinary, large in _gaps(jumps):
        cuts = np.flatnonzero(jumps > ordinary) + 1
        starts = np.append(0, cuts)
        # The stretch that moves most often is taken to be sound.
        anchor = starts[np.add.reduceat(np.append(0, (jumps > 0) & (jumps <= ordinary)), starts).argmax()]
        later = _excursions(y[anchor:], cuts[cuts > anchor] - anchor, ordinary, large)
        earlier = _excursions(y[anchor::-1], anchor + 1 - cuts[cuts <= anchor][::-1], ordinary, large)
        if later is None or earlier is None:
            continue
        mask = np.append(earlier[:0:-1], later)
        found = np.flatnonzero(mask)
        if not len(found) or _have_flanks(y, found):
            continue
        rest = y[~mask]
        is_gross = np.maximum(y[found] - rest.max(), rest.min() - y[found]) / 8 > np.ptp(rest)
        # More than a fifth of a record is no exception, unless it is one value that lies 8 ranges outside the rest.
        if len(found) > len(y) / 5 and (np.ptp(y[found]) or not is_gross.all() or not np.ptp(rest)):
            continue
        # Under steady inputs, a jump at the start followed by nothing but white noise is a static plant's response.
        if mask[0] and all(u[1:].min() == u[1:].max() for u in experiment.inputs):
            z = _standardised(rest)
            if z.std() <= np.diff(z).std():
                continue
        # At the ends, between long intervals and in short records, an outlier must lie that far out too.
        kept = np.flatnonzero(~mask)
        is_long = np.pad(_long_intervals(experiment, rows), 1)
        is_exposed = (found < kept[0]) | (found > kept[-1]) | (is_long[found] & is_long[found + 1])
        found = found[is_gross | (~is_exposed & (len(y) > TAIL))]
        if len(found) and not _follow_inputs(y, found, rows, experiment):
            return found
    return rows[:0]


def _excursions(y: Array, cuts: Rows, ordinary: float, large: float) -> Mask | None:
    """The stretches between `cuts` that are away from the last sound sample, or None if one is a change of level."""
    mask = np.zeros(len(y), dtype=bool)
    sound = cuts[0] - 1 if len(cuts) else 0
    for start, end in zip(cuts, np.append(cuts, len(y))[1:], strict=True):
        distance = abs(y[start] - y[sound])
        # The signal is back if it could have drifted there meanwhile, and the jump undid most of the departure.
        is_near = distance < large / 2 or distance / (start - sound) <= ordinary
        if is_near and distance < abs(y[start] - y[start - 1]) / 2:
            sound = end - 1
        elif end - start > LONGEST_BURST and np.ptp(y[start:end]):
            return None
        else:
            mask[start:end] = True
    return mask


def _have_flanks(y: Array, found: Rows) -> bool:
    """Whether a third of the runs fall away from their peak in shrinking steps, as a plant's response does."""
    # Gaussian noise makes a step of 4 medians once in 140 samples.
    noise = 4 * np.median(np.abs(np.diff(y)))
    runs = np.split(found, np.flatnonzero(np.diff(found) > 1) + 1)[:SAMPLE]
    flanked = 0
    for run in runs:
        beside = y[run[0] - 1] if run[0] else y[run[-1] + 1]
        heights = np.abs(y[run] - beside)
        # Within a twentieth of its height a peak is level.
        peak = run[heights >= 0.95 * heights.max()]
        for flank in y[peak[-1] :][:4], y[peak[0] :: -1][:4]:
            falls = np.diff(flank) * np.sign(beside - flank[0])
            if len(falls) < 3 or not falls[0] > falls[1] > max(noise, abs(falls[2])):
                continue
            # A fall to less than a twentieth is abrupt, unless the next shrinks as fast, to within a factor of 2.
            ratio = falls[1] / falls[0]
            if ratio > 1 / 20 or 0 < falls[2] / falls[1] < 2 * ratio:
                flanked += 1
                break
    return flanked >= len(runs) / 3


def _spikes(y: Array, rows: Rows, experiment: Experiment) -> Rows:
    """Single samples that depart the same way from their forward and their backward ARX prediction."""
    # Each coefficient needs about five samples.
    if len(y) < 5 * (2 * ORDER + 1) * (len(experiment.inputs) + 1):
        return rows[:0]
    signals = [_standardised(signal) for signal in (y, *(_at(u, rows) for u in experiment.inputs))]
    filters = _innovation_filters(signals)
    forward, backward = _innovations(signals, filters)
    # The median of the two innovations and zero. A step or a kink shows in only one of them.
    departures = np.maximum(np.minimum(forward, backward), np.minimum(np.maximum(forward, backward), 0.0))
    sizes = np.abs(departures)
    for ordinary, _ in _gaps(sizes):
        z = signals[0]
        jumps = np.abs(np.diff(z))
        # Neither a few counts of a quantised sensor nor, on exact data, a hundredth of the range is a spike.
        floor = max(ordinary, 6 * jumps[jumps > 0].min(initial=1.0), np.ptp(z) / 100)
        # Nearer the ends, a suspect's neighbours have no innovations to judge it by.
        found = 2 * ORDER + np.flatnonzero(sizes[2 * ORDER : -2 * ORDER] > floor)
        around = found[:, None] + np.arange(-ORDER, ORDER + 1)
        repaired = z.copy()
        repaired[found] -= (forward[found] + backward[found]) / 2
        left = np.abs(_innovations([repaired, *signals[1:]], filters)).max(axis=0)
        # Repairing a spike at least halves the misfit nearby.
        is_spike = left[around].max(axis=1) < sizes[found] / 2
        # A prediction beyond the range of the rest points to saturation.
        rest = np.delete(z, found)
        is_spike &= (rest.min() <= repaired[found]) & (repaired[found] <= rest.max())
        # A sample level with both neighbours, to a quarter of its innovation, is the regression's mistake.
        is_spike &= jumps[found - 1] + jumps[found] > sizes[found] / 4
        # The regression does not hold across missing samples.
        is_spike &= ~_long_intervals(experiment, rows)[around[:, :-1]].any(axis=1)
        # If most departures of this size are the plant's own, all are.
        if (
            is_spike.sum() > len(found) / 2
            and not _have_flanks(y, found)
            and not _follow_inputs(y, found, rows, experiment)
        ):
            return found[is_spike]
    return rows[:0]


def _standardised(signal: Array) -> Array:
    """Scaled and shifted into [-1, 1]."""
    low, high = signal.min() / 2, signal.max() / 2
    return (signal - (low + high)) / (high - low or 1.0)


def _innovation_filters(signals: list[Array]) -> Array:
    """Least-squares filters of shape (2, signals, taps), whose outputs are the forward and backward innovations."""
    taps = 2 * ORDER + 1
    count = len(signals[0]) - taps + 1
    # A thousand windows or so settle the coefficients.
    stride = count // 1000 + 1
    windows = np.array([signal[tap : tap + count : stride] for signal in signals for tap in range(taps)])
    # Spikes would bias the regression, so it leaves out the windows around the sharpest 2.5 % of peaks, if those are
    # beyond what Gaussian noise reaches.
    z = signals[0]
    peaks = np.abs(z[1:-1] - (z[:-2] + z[2:]) / 2)
    usual, sharp = np.sort(peaks)[[len(peaks) // 2, -len(peaks) // 40]]
    if 0 < 7 * usual < peaks.max():
        is_sharp = np.pad(peaks > max(sharp, 7 * usual), 1)
        windows = windows[:, np.convolve(is_sharp, np.ones(taps), "valid")[::stride] == 0]
    windows -= windows.sum(axis=1, keepdims=True) / windows.shape[1]
    gram = windows @ windows.T
    # The ridge serves exact data and constant signals.
    gram.flat[:: len(gram) + 1] += 1e-9 * windows.shape[1]
    # The forward regression leaves out the later outputs, and the backward one the earlier.
    filters = np.zeros((2, len(gram)))
    for row, unused in zip(filters, (slice(ORDER + 1, taps), slice(ORDER)), strict=True):
        normal = gram.copy()
        normal[unused] = 0.0
        normal[unused, unused] = np.eye(ORDER)
        row[ORDER] = 1.0
        row[:] = np.linalg.solve(normal, row)
        row /= row[ORDER]
    return filters.reshape(2, -1, taps)


def _innovations(signals: list[Array], filters: Array) -> Array:
    """Of shape (2, samples), and zero where the filters overhang the record."""
    innovations = np.zeros((2, len(signals[0])))
    for inner, taps in zip(innovations[:, ORDER:-ORDER], filters, strict=True):
        for signal, kernel in zip(signals, taps, strict=True):
            inner += np.correlate(signal, kernel)
        inner -= inner.sum() / len(inner)
    return innovations


def _long_intervals(experiment: Experiment, rows: Rows) -> Mask:
    """Which intervals between `rows` are nearer two median intervals than one, or longer."""
    intervals = np.diff(experiment.clock.times[rows])
    return intervals / 1.5 > np.median(intervals)


def _follow_inputs(y: Array, found: Rows, rows: Rows, experiment: Experiment) -> bool:
    """Whether the suspects follow an input's most extreme values or changes, at one dead time, beyond chance."""
    onsets = found[np.diff(found, prepend=-2) > 1]
    if onsets[0] == 0:
        # The only jump of a run that opens the record is at its end.
        onsets[0] = np.count_nonzero(found == np.arange(len(found)))
    rest = np.delete(y, found)
    # Beyond ten times the range of the rest, the evidence must grow in proportion.
    excess = max(math.log(np.ptp(y)) - math.log(np.ptp(rest) or np.ptp(y)) - math.log(10), 0.0)
    lags = np.arange(min(LONGEST_DEAD_TIME, len(experiment) // 2) + 1)
    causes = rows[onsets[:SAMPLE], None] - lags
    log_factorials = np.append(0.0, np.log(np.arange(1, len(causes) + 1)).cumsum())
    for u in map(_standardised, experiment.inputs):
        u -= np.median(u)
        causes_tried = [u, -u, np.abs(np.diff(u, prepend=u[0]))]
        if len(onsets) > 1 and np.ptp(y[found]):
            # A lagged input may pass a threshold. Its time constant need only be right to a factor of 2.
            lagged = [np.convolve(u, np.exp(-np.arange(5 * time) / time))[: len(u)] for time in (2, 8)]
            causes_tried += [*lagged, *np.negative(lagged)]
        for place, sizes in enumerate(causes_tried):
            # Three events for each onset: a pulse has two edges, and the plant's state matters too.
            bar = np.sort(sizes)[max(len(sizes) - 3 * len(onsets) - 1, 0)]
            events = sizes > bar + 1e-9  # Rounding must not break ties.
            hits = (events[np.maximum(causes, 0)] & (causes >= 0)).sum(axis=0)
            if not hits.any():
                continue
            # The Poisson probability of the hits, times the number of dead times that are no longer, against 2 %.
            # The lagged inputs are more guesses, and get a quarter of that.
            chance = hits * math.log(len(causes) * events.mean()) - log_factorials[hits] + np.log1p(lags)
            if (chance + excess).min() < math.log(0.02 if place < 3 else 0.005):
                return True
            # A lone pulse or step, four times all else, is a cause at any dead time if the output idled until then.
            if bar < sizes.max() / 4 and events.sum() <= 2 * len(onsets) and hits.max() == len(causes):
                cause = rows.searchsorted(causes[0, hits.argmax()])
                span = onsets[0] - cause + LONGEST_BURST
                idle = rest[cause - span : cause] if span <= cause <= len(rest) else rest[-span:]
                if cause == onsets[0] or np.ptp(y[cause : onsets[0]]) / 2 <= np.ptp(idle):
                    return True
    return False
