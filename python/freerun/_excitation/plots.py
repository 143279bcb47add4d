"""An excitation study's figures."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._display.figures import literal, panels
from .result import ExcitationStudy, Kind, Trial

_STYLES = {"linear": ("C0", "o"), "nonlinear": ("C1", "x")}


def errors(study: ExcitationStudy, signals: Sequence[str], models: Sequence[Kind], power: bool) -> Figure:
    figure, grid = _panels(len(signals), (5.5, 4), power)
    for axes, signal in zip(grid, signals, strict=True):
        trials = study[signal]
        floor = [trial.noise_nmse for trial in trials]
        axes.plot([_position(trial.level, power) for trial in trials], floor, color="0.6", lw=1, label="noise alone")
        for model in models:
            scores = [getattr(trial, f"{model}_nmse") for trial in trials]
            _scatter(axes, trials, scores, power, model, *_STYLES[model])
        if "nonlinear" in models and (level := study.identifiable_from[signal]) is not None:
            axes.axvline(_position(level, power), color="0.3", ls=":", label="identifiable from")
        axes.set(title=literal(signal), yscale="log", ylabel="NMSE, %")
        if "nonlinear" not in models:
            # The noise's line goes on falling, and would flatten the rest.
            axes.set_ylim(bottom=min(trial.linear_nmse[0] for trial in trials) / 3)
        axes.legend(fontsize="small")
    return figure


def estimates(study: ExcitationStudy, signals: Sequence[str], model: Kind, power: bool) -> Figure:
    found = {signal: [trial.estimates(model) for trial in study[signal]] for signal in signals}
    names = list(dict.fromkeys(name for trials in found.values() for values in trials for name in values))
    figure, grid = _panels(len(names), (4, 3), power)
    for axes, name in zip(grid, names, strict=True):
        for index, signal in enumerate(signals):
            values = [own.get(name, []) for own in found[signal]]
            _scatter(axes, study[signal], values, power, literal(signal), f"C{index}", "osD^v"[index % 5])
        # A baseline's parameter may share a name with the system's and mean something else.
        if model == "nonlinear" and name in study.truth:
            axes.axhline(study.truth[name], color="0.3", lw=1, label="true")
        axes.set(ylabel=literal(name))
    for axes in grid[:1]:
        axes.legend()
    figure.suptitle(f"Estimates of the {model} model")
    return figure


def _panels(count: int, size: tuple[float, float], power: bool) -> tuple[Figure, list[Axes]]:
    figure, grid = panels(count, size)
    for axes in grid:
        axes.set(xscale="log", xlabel="Input power (mean square)" if power else "Input level (RMS)")
    return figure, grid


def _scatter(
    axes: Axes,
    trials: Sequence[Trial],
    values: Sequence[Sequence[float]],
    power: bool,
    label: str,
    color: str,
    marker: str,
) -> None:
    x = [_position(trial.level, power) for trial, runs in zip(trials, values, strict=True) for _ in runs]
    y = [value for runs in values for value in runs]
    axes.plot(x, y, ls="", color=color, marker=marker, fillstyle="none", label=label)


def _position(level: float, power: bool) -> float:
    return level**2 if power else level
