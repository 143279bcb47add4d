"""Plots of responses: measured ones, free runs beside them, and those of a model to steps, sines and constants."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, unknown_name
from .._data import Data, Records, as_records, clock_of, signals_of
from .._data.signals import as_floats
from .._data.spectrum import checked_cycles
from .._display.figures import FAULT, MEASURED, MODEL, OTHER, QUIET, literal, panels, peaks, trace, with_legend
from .._engine.bands import deviations
from .._engine.linearisation import gains_at, linearised
from .._engine.run import settled
from .._models.base import Model, system_of
from .._validation.validating import Run, runs_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_WIDTH = 9
_LONGEST_LOOP, _GRID = 20_000, 500
"""A longer line would be a blot and slow to draw, so it becomes dots on a grid about as fine as the pixels."""
Level = float | Mapping[str, float] | None
Span = tuple[float, float] | None

# As shares of the training range: steps from its middle to each end and a small one, and a small signal.
_SHARES, _SMALL = (0.5, 0.1, -0.5), 1e-3
_LEVELS = 25
"""Enough for a smooth static curve. Each costs a run to rest."""


def data(data: Records) -> "Figure":
    """Each output and input against time. Several records follow one another."""
    records = as_records(data)
    channels = [_channels(record) for record in records]
    names = list(dict.fromkeys(name for own in channels for name in own))
    if not names:
        raise FreerunError("The record has only times, so there is nothing to plot.")
    figure, rows = panels(len(names), (_WIDTH, 1.7), columns=1, share_x=True)
    for times, own in zip(_timeline(rows, [name for _, name in names], records), channels, strict=True):
        for axes, (is_input, name) in zip(rows, names, strict=True):
            if (is_input, name) in own:
                trace(axes, times, own[is_input, name], color=OTHER if is_input else MEASURED)
    figure.align_ylabels()
    return figure


def simulation(model: Model, data: Records, *, warmup: int | None = None, level: float | None = 0.95) -> "Figure":
    """Each measured output beside the model's free run, above the difference between them.

    Parameters
    ----------
    model, data, warmup
        As for `simulate`.
    level
        The share of measurements that the band should hold, where the model has one. None leaves it out, which saves up
        to 64 further runs.
    """
    return of_runs(model, runs_of(model, data, warmup), warmup, level)


def of_runs(model: Model, runs: Sequence[Run], warmup: int | None, level: float | None) -> "Figure":
    if level is not None:
        deviations(level)
    labels = [label for name in model.outputs for label in (name, "residual")]
    figure, rows = panels(len(labels), (_WIDTH, 2.6), columns=1, heights=[1, 0.45] * len(model.outputs), share_x=True)
    for times, run in zip(_timeline(rows, labels, [run.record for run in runs]), runs, strict=True):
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
    for measured, above, below in zip(np.vstack([run.measured for run in runs]).T, rows[::2], rows[1::2], strict=True):
        _keep_in_view(above, measured)
        _keep_in_view(below, measured, around_zero=True)
    figure.align_ylabels()
    return with_legend(figure)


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
    named = model if isinstance(model, Model) else records[0]
    pairs = [(u, y) for y in _chosen("output", output, named.outputs) for u in _chosen("input", input, named.inputs)]
    runs = [] if model is None else runs_of(model, records, warmup)
    figure, grid = panels(len(pairs), (6, 4.2) if len(pairs) == 1 else (4.2, 3.4))
    for axes, (u, y) in zip(grid, pairs, strict=True):
        if model is None:
            for own in map(_channels, records):
                if (True, u) not in own or (False, y) not in own:
                    raise FreerunError(f"Every record needs the input {u!r} and the output {y!r}.")
                _loop(axes, own[True, u], own[False, y], color=MEASURED)
        for run in runs:
            x, column = run.inputs[run.warmup :, named.inputs.index(u)], named.outputs.index(y)
            _loop(axes, x, run.measured[run.warmup :, column], color=MEASURED, label="measured")
            label = "free run" if run.diverged_at is None else f"free run, diverged at sample {run.diverged_at}"
            _loop(axes, x, run.simulated[run.warmup :, column], color=MODEL, label=label)
            _keep_in_view(axes, np.concatenate([r.measured[:, column] for r in runs]))
        axes.set(xlabel=literal(u), ylabel=literal(y))
    return with_legend(figure)


def _chosen(kind: str, name: str | None, names: Sequence[str]) -> list[str]:
    """The one that was named, or else all."""
    if not names:
        raise FreerunError(f"This plot needs an {kind}, and there is none.")
    if name is not None and name not in names:
        raise unknown_name(kind, name, names)
    return list(names) if name is None else [name]


def mark_failures(axes: "Axes", x: Array, height: float, label: str) -> None:
    """A cross at each `x` that has no value to draw. `height` is a share of the panel's."""
    if len(x):
        axes.plot(x, np.full(len(x), height), "x", color=FAULT, transform=axes.get_xaxis_transform(), label=label)


def _channels(record: Data) -> dict[tuple[bool, str], Array]:
    """By whether each is an input, and its name."""
    (inputs, outputs), found = signals_of(record), {}
    for is_input, signals in ((False, outputs), (True, inputs)):
        if signals:
            found.update({(is_input, name): signals.values[:, column] for column, name in enumerate(signals.names)})
    return found


def _timeline(rows: Sequence["Axes"], labels: Sequence[str], records: Sequence[Data]) -> list[Array]:
    """Each record's times, moved to follow the one before. It labels the axes and marks the joins."""
    for axes, label in zip(rows, labels, strict=True):
        axes.set_ylabel("\n".join(map(literal, textwrap.wrap(label, 20))))  # A long one would overrun a low panel.
    found = [records[0].t]
    for record in records[1:]:
        found.append(record.t - record.t[0] + found[-1][-1] + (record.dt or 0))
        for axes in rows:
            axes.axvline(found[-1][0], color=QUIET, ls=":")
    unit = "time" if clock_of(records[0]).is_stated else "sample"
    rows[-1].set_xlabel(f"{unit}, records end to end" if len(records) > 1 else unit)
    return found


def _band(model: Model, run: Run, warmup: int | None, level: float | None) -> tuple[Array, Array] | None:
    if level is None or run.diverged_at is not None:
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


def step_response(
    model: Model,
    *,
    size: float | None = None,
    level: Level = None,
    input: str | None = None,
    samples: int | None = None,
    dt: float | None = None,
) -> "Figure":
    """Each output after a step in each input. The arguments are those of the model's own `step_response`.

    Left out, `level` is the middle of the training range, and the steps go to each end of it and a fifth of the way
    up. A linear model's curves then have one shape.
    """
    levels, names = system_of(model).operating_point(level), _chosen("input", input, model.inputs)
    figure, grid = panels(len(names) * len(model.outputs), (7 if len(names) == 1 else 4.5, 3.2), columns=len(names))
    for place, name in enumerate(names):
        width = np.ptp(system_of(model).ranges.get(name, 0))
        sizes = [size] if size is not None else [share * width for share in _SHARES] if width else [1.0]
        steps = [model.step_response(samples, size=own, level=levels, input=name, dt=dt) for own in sizes]
        length = max(map(len, steps))
        for number, (own, step) in enumerate(zip(sizes, steps, strict=True)):
            if len(step) < length:
                step = model.step_response(length, size=own, level=levels, input=name, dt=dt)
            columns = np.atleast_2d(np.asarray(step.y).T)
            for axes, output, values in zip(grid[place :: len(names)], model.outputs, columns, strict=True):
                label = f"to {levels[name] + own:.4g}{', diverged' if np.isnan(values).any() else ''}"
                trace(axes, step.t, values, color=f"C{number}", lw=1.5, label=label)
                axes.set(xlabel="time" if step.dt else "sample", ylabel=literal(output))
        title = literal(f"{name} steps from {levels[name]:.4g}")
        grid[place].legend(title=title, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return figure


def frequency_response(
    model: Model, *, frequencies: Any = None, level: Level = None, dt: float | None = None
) -> "Figure":
    """Gain and phase: of a linear model, of each filter of a block model, and otherwise for small signals.

    Parameters
    ----------
    model
        Of any family.
    frequencies
        In cycles per unit of time. Left out, three decades up to half the sample rate.
    level
        The inputs about which the signals are small. Left out, the middle of the training range. Given for a block
        model, the plot is of its whole chain.
    dt
        The sample time, if the model remembers none or is a differential equation.
    """
    _chosen("input", None, system_of(model).inputs.names)
    interval = dt or system_of(model).dt
    frequencies = np.geomspace(5e-4, 0.499, 500) / (interval or 1.0) if frequencies is None else frequencies
    frequencies = np.sort(as_floats(frequencies, "frequencies").ravel())
    if not len(frequencies) or not frequencies[0] > 0:
        raise FreerunError("The frequency axis is logarithmic, so frequencies must be above zero.")
    figure, (gain, phase) = panels(2, (7, 2.4), columns=1, share_x=True)
    for label, response in _gains(model, frequencies, level, dt):
        gain.semilogx(frequencies, 20 * np.log10(np.where(response == 0, np.nan, abs(response))), label=literal(label))
        phase.semilogx(frequencies, np.degrees(np.unwrap(np.angle(response))))
    gain.set(ylabel="gain, dB", xmargin=0)
    phase.set(ylabel="phase, degrees", xlabel=f"cycles per {'unit of time' if interval else 'sample'}", xmargin=0)
    figure.align_ylabels()
    return with_legend(figure)


def static_curve(
    model: Model, *, input: str | None = None, span: Span = None, level: Level = None, dt: float | None = None
) -> "Figure":
    """A block model's curves. For other models, or with a `span`, where each output settles under a constant input.

    Parameters
    ----------
    model
        Of any family.
    input
        Only this one.
    span
        The lowest and highest input. Left out, the training range.
    level
        The other inputs. Left out, the middle of the training range.
    dt
        The sample time, if the model remembers none or is a differential equation.
    """
    levels, names = system_of(model).operating_point(level), _chosen("input", input, model.inputs)
    if span is None and (curves := system_of(model).curves):
        figure, grid = panels(len(curves), (7 / len(curves) ** 0.6, 3.4))
        for axes, (label, curve) in zip(grid, curves.items(), strict=True):
            z = np.linspace(curve.span[0], curve.span[1], 400)
            axes.plot(z, curve.function(z), color=MODEL)
            axes.set(xlabel=f"into {label}", ylabel=f"out of {label}")
        return figure
    figure, grid = panels(len(names) * len(model.outputs), (7 if len(names) == 1 else 4.5, 3.2), columns=len(names))
    system = replace(system_of(model), interval=dt)
    for place, name in enumerate(names):
        ends = as_floats(system_of(model).ranges.get(name, ()) if span is None else span, "span")
        if ends.shape != (2,) or not np.isfinite(ends).all():
            raise FreerunError(f"Give span=(low, high) for {name!r}. Only a fitted model knows its training range.")
        values = np.linspace(ends[0], ends[1], _LEVELS)
        found = (settled(system, [*(levels | {name: value}).values()]) for value in values)
        rests = np.array([rest[1] if rest else np.full(len(model.outputs), np.nan) for rest in found])
        if np.isnan(rests).all():
            raise FreerunError(f"The model settles at no constant {name!r}, so it has no curve.")
        for axes, output, own in zip(grid[place :: len(names)], model.outputs, rests.T, strict=True):
            axes.plot(values, own, ".-", color=MODEL)
            mark_failures(axes, values[np.isnan(own)], 0.03, "does not settle")
            axes.set(xlabel=literal(f"constant {name}"), ylabel=literal(f"settled {output}"))
    return with_legend(figure)


def _gains(model: Model, frequencies: Array, level: Level, dt: float | None) -> Iterator[tuple[str, Any]]:
    system = system_of(model)
    if level is None and system.filters:
        yield from ((label, response(frequencies)) for label, response in system.filters.items())
        return
    exact, levels, interval = None, system.operating_point(level), dt or system.dt
    cycles = checked_cycles(frequencies, interval or 1.0)
    if system.is_affine and (interval or system.graph.is_discrete):
        exact = gains_at(linearised(system, [*levels.values()], None, interval), np.exp(2j * np.pi * cycles))
    for place, name in enumerate(model.inputs):
        gains = _small_signal(model, name, cycles, levels, dt) if exact is None else exact[..., place]
        where = f", small signals about {levels[name]:.4g}" if exact is None else ""
        yield from ((f"{name} to {output}{where}", own) for output, own in zip(model.outputs, gains.T, strict=True))


def _small_signal(model: Model, name: str, cycles: Array, levels: dict[str, float], dt: float | None) -> Any:
    """From the difference between a small step up and one down, in which the level and even terms cancel.

    Unlike a linearisation, this exists at a corner, which is where friction and hysteresis come to rest.
    """
    size = _SMALL * (float(np.ptp(system_of(model).ranges.get(name, 0))) or 1.0)
    step = partial(model.step_response, level=levels, input=name, dt=dt)
    length = 4 * len(step(size=size))
    up, down = (np.asarray(step(length, size=own).y) for own in (size, -size))
    pulse = np.diff((up - down).reshape(len(up), -1) / (2 * size), axis=0, prepend=0)
    if not np.abs(pulse[-length // 8 :]).max() <= 1e-3 * np.abs(pulse).max():
        cause = f"The model does not settle with its inputs at {levels}"
        raise FreerunError(f"{cause}, so it has no frequency response there.")
    return np.array([np.exp(-2j * np.pi * own * np.arange(length)) @ pulse for own in cycles])
