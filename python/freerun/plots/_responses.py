"""Plots of what a model does on its own: steps, frequency responses and static curves."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError
from .._data import Data
from .._data.signals import as_floats
from .._data.spectrum import checked_cycles
from .._display.figures import FAULT, MODEL, legend, literal, panels, trace
from .._engine.linearisation import linearised
from .._engine.run import settled
from .._engine.state_space import gains_at
from .._models.base import Model, system_of
from ._arguments import chosen

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Level = float | Mapping[str, float] | None

# As shares of the training range: steps from its middle to each end and a small one, and a small signal.
_SHARES, _SMALL = (0.5, 0.1, -0.5), 1e-3
_LEVELS = 25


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
    levels, names = system_of(model).operating_point(level), chosen("input", input, model.inputs)
    figure, grid = panels(len(names) * len(model.outputs), (7 if len(names) == 1 else 4.5, 3.2), columns=len(names))
    for place, name in enumerate(names):
        width = np.ptp(_range(model, name) or 0)
        sizes = [size] if size is not None else [share * width for share in _SHARES] if width else [1.0]
        steps = [model.step_response(samples, size=own, level=levels, input=name, dt=dt) for own in sizes]
        length = max(map(len, steps))
        for number, (own, step) in enumerate(zip(sizes, steps, strict=True)):
            if len(step) < length:
                step = model.step_response(length, size=own, level=levels, input=name, dt=dt)
            for axes, output, values in zip(grid[place :: len(names)], model.outputs, _outputs(step).T, strict=True):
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

    Args:
        model: Of any family.
        frequencies: In cycles per unit of time. Left out, three decades up to half the sample rate.
        level: The inputs about which the signals are small. Left out, the middle of the training range. Given
            for a block model, the plot is of its whole chain.
        dt: The sample time, if the model remembers none or is a differential equation.
    """
    chosen("input", None, system_of(model).inputs.names)
    interval = dt or system_of(model).dt
    if frequencies is None:
        frequencies = np.geomspace(5e-4, 0.499, 500) / (interval or 1.0)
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
    legend(figure)
    return figure


def static_curve(
    model: Model,
    *,
    input: str | None = None,
    span: tuple[float, float] | None = None,
    level: Level = None,
    dt: float | None = None,
) -> "Figure":
    """A block model's curves. For other models, or with a `span`, where each output settles under a constant input.

    Args:
        model: Of any family.
        input: Only this one.
        span: The lowest and highest input. Left out, the training range.
        level: The other inputs. Left out, the middle of the training range.
        dt: The sample time, if the model remembers none or is a differential equation.
    """
    levels, names = system_of(model).operating_point(level), chosen("input", input, model.inputs)
    if span is None and (curves := system_of(model).curves):
        figure, grid = panels(len(curves), (7 / len(curves) ** 0.6, 3.4))
        for axes, (label, curve) in zip(grid, curves.items(), strict=True):
            z = np.linspace(curve.span[0], curve.span[1], 400)
            axes.plot(z, curve.function(z), color=MODEL)
            axes.set(xlabel=f"into {label}", ylabel=f"out of {label}")
        return figure
    figure, grid = panels(len(names) * len(model.outputs), (7 if len(names) == 1 else 4.5, 3.2), columns=len(names))
    for place, name in enumerate(names):
        ends = as_floats(_range(model, name) or () if span is None else span, "span")
        if ends.shape != (2,) or not np.isfinite(ends).all():
            raise FreerunError(f"Give span=(low, high) for {name!r}. Only a fitted model knows its training range.")
        values = np.linspace(ends[0], ends[1], _LEVELS)
        rests = _rests(model, [levels | {name: value} for value in values], dt)
        if np.isnan(rests).all():
            raise FreerunError(f"The model settles at no constant {name!r}, so it has no curve.")
        for axes, output, own in zip(grid[place :: len(names)], model.outputs, rests.T, strict=True):
            axes.plot(values, own, ".-", color=MODEL)
            if len(moving := values[np.isnan(own)]):
                edge = axes.get_xaxis_transform()
                axes.plot(moving, np.full(len(moving), 0.03), "x", color=FAULT, transform=edge, label="does not settle")
            axes.set(xlabel=literal(f"constant {name}"), ylabel=literal(f"settled {output}"))
    legend(figure)
    return figure


def _range(model: Model, name: str) -> tuple[float, ...] | None:
    return system_of(model).ranges.get(name)


def _outputs(step: Data) -> Array:
    return np.reshape(np.asarray(step.y), (len(step), -1))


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
    size = _SMALL * (float(np.ptp(_range(model, name) or 0)) or 1.0)
    length = 4 * len(model.step_response(size=size, level=levels, input=name, dt=dt))
    up, down = (_outputs(model.step_response(length, size=s, level=levels, input=name, dt=dt)) for s in (size, -size))
    pulse = np.diff((up - down) / (2 * size), axis=0, prepend=0)
    if not np.abs(pulse[-length // 8 :]).max() <= 1e-3 * np.abs(pulse).max():
        raise FreerunError(
            f"The model does not settle with its inputs at {levels}, so it has no frequency response there."
        )
    return np.array([np.exp(-2j * np.pi * own * np.arange(length)) @ pulse for own in cycles])


def _rests(model: Model, levels: list[dict[str, float]], dt: float | None) -> Array:
    """A row of outputs for each set of constant inputs, with NaN for one at which it does not settle."""
    system, rows = replace(system_of(model), interval=dt), []
    for own in levels:
        found = settled(system, [*own.values()])
        rows.append(found[1] if found else np.full(len(model.outputs), np.nan))
    return np.array(rows)
