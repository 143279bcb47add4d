"""Plots of measurements, alone or beside a free run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError
from .._data import Data, Records, as_records, clock_of, signals_of
from .._display.figures import FAULT, MEASURED, MODEL, OTHER, QUIET, legend, literal, panels, peaks, trace, upright
from .._engine.bands import deviations
from .._models.base import Model
from .._validation.runs import Run, runs_of
from ._arguments import chosen

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_WIDTH = 9
_LONGEST_LOOP, _GRID = 20_000, 500


def data(data: Records) -> "Figure":
    """Each output and input against time. Several records follow one another."""
    records = as_records(data)
    channels = [_channels(record) for record in records]
    names = list(dict.fromkeys(name for own in channels for name in own))
    if not names:
        raise FreerunError("The record has only times, so there is nothing to plot.")
    figure, rows = panels(len(names), (_WIDTH, 1.7), columns=1, share_x=True)
    for times, own in zip(_timeline(rows, records), channels, strict=True):
        for axes, (is_input, name) in zip(rows, names, strict=True):
            if (is_input, name) in own:
                trace(axes, times, own[is_input, name], color=OTHER if is_input else MEASURED)
            axes.set_ylabel(upright(name))
    figure.align_ylabels()
    return figure


def simulation(model: Model, data: Records, *, warmup: int | None = None, level: float | None = 0.95) -> "Figure":
    """Each measured output beside the model's free run, above the difference between them.

    Args:
        model, data, warmup: As for `simulate`.
        level: The share of measurements that the band should hold, where the model has one. None leaves it out,
            which saves up to 64 further runs.
    """
    return of_runs(model, runs_of(model, data, warmup), warmup, level)


def of_runs(model: Model, runs: Sequence[Run], warmup: int | None, level: float | None) -> "Figure":
    count = len(model.outputs)
    figure, rows = panels(2 * count, (_WIDTH, 2.6), columns=1, heights=[1, 0.45] * count, share_x=True)
    for times, run in zip(_timeline(rows, [run.record for run in runs]), runs, strict=True):
        band = _band(model, run, warmup, level)
        for column, (above, below) in enumerate(zip(rows[::2], rows[1::2], strict=True)):
            measured, simulated = run.measured[:, column], run.simulated[:, column]
            trace(above, times, measured, color=MEASURED, label="measured")
            trace(above, times, simulated, color=MODEL, label="free run", alpha=0.85)
            trace(below, times, measured - simulated, color=MEASURED, lw=0.7)
            if band and level:
                lower, upper = (edge[:, column] for edge in band)
                _shade(above, times, lower, upper, label=f"{100 * level:g} % band")
                _shade(below, times, lower - simulated, upper - simulated)
            for axes in (above, below):
                if run.warmup:
                    axes.axvspan(times[0], times[min(run.warmup, len(times) - 1)], color="0.88", lw=0, label="warm-up")
                if run.diverged_at is not None:
                    axes.axvline(times[run.diverged_at], color=FAULT, ls="--", label="diverged")
    for column, (name, above, below) in enumerate(zip(model.outputs, rows[::2], rows[1::2], strict=True)):
        above.set_ylabel(upright(name))
        below.set_ylabel("residual")
        measured = np.concatenate([run.measured[:, column] for run in runs])
        _keep_in_view(above, measured)
        _keep_in_view(below, measured, around_zero=True)
    figure.align_ylabels()
    legend(figure)
    return figure


def hysteresis(
    data: Records,
    model: Model | None = None,
    *,
    input: str | None = None,
    output: str | None = None,
    warmup: int | None = None,
) -> "Figure":
    """Each output against each input, which shows the loops. With a model, its free run is drawn over them."""
    records = as_records(data)
    inputs, outputs = (
        (model.inputs, model.outputs) if isinstance(model, Model) else (records[0].inputs, records[0].outputs)
    )
    pairs = [(u, y) for y in chosen("output", output, outputs) for u in chosen("input", input, inputs)]
    runs = [] if model is None else runs_of(model, records, warmup)
    figure, grid = panels(len(pairs), (6, 4.2) if len(pairs) == 1 else (4.2, 3.4))
    for axes, (u, y) in zip(grid, pairs, strict=True):
        for own in map(_channels, [] if runs else records):
            if (True, u) not in own or (False, y) not in own:
                raise FreerunError(f"Every record needs the input {u!r} and the output {y!r}.")
            _loop(axes, own[True, u], own[False, y], color=MEASURED)
        for run in runs:
            x, column = run.inputs[run.warmup :, inputs.index(u)], outputs.index(y)
            _loop(axes, x, run.measured[run.warmup :, column], color=MEASURED, label="measured")
            label = "free run" if run.diverged_at is None else f"free run, diverged at sample {run.diverged_at}"
            _loop(axes, x, run.simulated[run.warmup :, column], color=MODEL, label=label)
            _keep_in_view(axes, np.concatenate([r.measured[:, column] for r in runs]))
        axes.set(xlabel=literal(u), ylabel=literal(y))
    legend(figure)
    return figure


def _channels(record: Data) -> dict[tuple[bool, str], Array]:
    """By whether each is an input, and its name."""
    inputs, outputs = signals_of(record)
    return {
        (is_input, name): values
        for is_input, signals in ((False, outputs), (True, inputs))
        if signals
        for name, values in zip(signals.names, signals.values.T, strict=True)
    }


def _timeline(rows: Sequence["Axes"], records: Sequence[Data]) -> list[Array]:
    """Each record's times, moved to follow the one before. It labels the axis and marks the joins."""
    found = [records[0].t]
    for record in records[1:]:
        found.append(record.t - record.t[0] + found[-1][-1] + (record.dt or 0))
        for axes in rows:
            axes.axvline(found[-1][0], color=QUIET, ls=":")
    unit = "time" if clock_of(records[0]).is_stated else "sample"
    rows[-1].set_xlabel(f"{unit}, records end to end" if len(records) > 1 else unit)
    return found


def _band(model: Model, run: Run, warmup: int | None, level: float | None) -> tuple[Array, Array] | None:
    if level is None:
        return None
    deviations(level)
    if run.diverged_at is not None:
        return None
    try:
        lower, _, upper = model.bands(run.record, level=level, warmup=warmup)
    except FreerunError:  # It was not fitted, or not by its free run.
        return None
    return np.reshape(lower, run.simulated.shape), np.reshape(upper, run.simulated.shape)


def _shade(axes: "Axes", times: Array, lower: Array, upper: Array, **style: Any) -> None:
    # Each row that is kept stands for those up to the next, so that the band never looks narrower than it is.
    rows = peaks(upper)
    lower, upper = np.fmin.reduceat(lower, rows), np.fmax.reduceat(upper, rows)
    axes.fill_between(times[rows], lower, upper, color=MODEL, alpha=0.2, lw=0, **style)


def _keep_in_view(axes: "Axes", measured: Array, around_zero: bool = False) -> None:
    """A run that grows without bound would otherwise flatten the measurements to a line."""
    seen, limits = measured[~np.isnan(measured)], axes.get_ylim()
    if len(seen) and (span := float(np.ptp(seen))) and limits[1] - limits[0] > 6 * span:
        low, high = (-span, span) if around_zero else (seen.min(), seen.max())
        if max(limits[0], low - span) < min(limits[1], high + span):
            axes.set_ylim(max(limits[0], low - span), min(limits[1], high + span))


def _loop(axes: "Axes", x: Array, y: Array, **style: Any) -> None:
    seen = np.abs(y) < 1e300
    if len(x) <= _LONGEST_LOOP and seen.mean() > 0.9:
        axes.plot(x, np.where(seen, y, np.nan), lw=0.7, alpha=0.8, rasterized=len(x) > 2000, **style)
    elif seen.any():
        # One dot for each cell of a fine grid keeps the outline and every stray sample.
        x, y = x[seen], y[seen]
        column, row = (((own - own.min()) / (np.ptp(own) or 1) * (_GRID - 1)).astype(int) for own in (x, y))
        kept = np.unique(column * _GRID + row, return_index=True)[1]
        axes.plot(x[kept], y[kept], ".", markersize=1 if len(kept) > 2000 else 4, alpha=0.6, rasterized=True, **style)
