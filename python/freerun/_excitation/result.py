"""What an excitation study found, as numbers, tables and figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal

from .._base.errors import unknown_name
from .._data import Data
from .._display.figures import literal, panels
from .._display.text import aligned
from .._models.base import system_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Kind = Literal["linear", "nonlinear"]
KINDS: tuple[Kind, ...] = ("linear", "nonlinear")
_STYLES = {"linear": {"color": "C0", "marker": "o"}, "nonlinear": {"color": "C1", "marker": "x"}}


@dataclass(frozen=True)
class Trial:
    """One signal at one level."""

    signal: str
    level: float
    """The input's RMS."""
    data: Data = field(repr=False)
    """The noisy record that was fitted."""
    linear: tuple[Any, ...] = field(repr=False)
    nonlinear: tuple[Any, ...] = field(repr=False)
    """Each run's fitted model, best first."""
    linear_nmse: tuple[float, ...]
    nonlinear_nmse: tuple[float, ...]
    """Their free-run errors on `data`, in percent."""
    noise_nmse: float
    """What the true system would score."""
    chance: float
    """The probability that the best nonlinear fit beats the best linear one on a repeat with new noise."""

    def estimates(self, model: Kind = "nonlinear") -> dict[str, list[float]]:
        """Each estimated parameter's value in each run, best first."""
        if model not in KINDS:
            raise unknown_name("model", model, KINDS)
        fits = getattr(self, model)
        graph = system_of(fits[0]).graph
        names = [name for name in fits[0].params if name in graph.free or name not in graph.params]
        # A model that chooses its own terms may not choose the same ones twice.
        return {name: [fit.params[name] for fit in fits if name in fit.params] for name in names}


@dataclass(frozen=True)
class ExcitationStudy:
    """The outcome of `excitation_study`. Print it for a table of each signal's scores and estimates."""

    trials: tuple[Trial, ...]
    truth: dict[str, float]
    """The true system's parameters."""
    confidence: float
    seed: int
    """Passing this again repeats the study."""

    @property
    def signals(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(trial.signal for trial in self.trials))

    def __getitem__(self, signal: str) -> tuple[Trial, ...]:
        """One signal's trials, by rising level."""
        if signal not in self.signals:
            raise unknown_name("signal", signal, self.signals)
        return tuple(trial for trial in self.trials if trial.signal == signal)

    @property
    def identifiable_from(self) -> dict[str, float | None]:
        """For each signal, the lowest level from which every `chance` reaches `confidence`, or None.

        There the nonlinearity shows. Pinning down each of its parameters can take a higher level.
        """
        lowest = {}
        for signal in self.signals:
            passed = takewhile(lambda trial: trial.chance >= self.confidence, reversed(self[signal]))
            lowest[signal] = min((trial.level for trial in passed), default=None)
        return lowest

    def plot_errors(self, signal: str | None = None, *, model: Kind | None = None, power: bool = False) -> "Figure":
        """Each run's NMSE against the level, with a panel for each signal.

        Parameters
        ----------
        signal, model
            Only this signal, or only the "linear" or "nonlinear" model.
        power
            Whether to plot against the input's mean square, not its RMS.
        """
        if model not in (None, *KINDS):
            raise unknown_name("model", model, KINDS)
        signals = self.signals if signal is None else [signal]
        exponent = 2 if power else 1
        figure, grid = _panels(len(signals), (5.5, 4), power)
        for axes, name in zip(grid, signals, strict=True):
            trials = self[name]
            x = [trial.level**exponent for trial in trials]
            axes.plot(x, [trial.noise_nmse for trial in trials], color="0.6", lw=1, label="noise alone")
            for kind in [model] if model else KINDS:
                _scatter(axes, x, [getattr(trial, f"{kind}_nmse") for trial in trials], label=kind, **_STYLES[kind])
            axes.set(title=literal(name), yscale="log", ylabel="NMSE, %")
            if model == "linear":
                # The noise's line goes on falling, and would flatten the rest.
                axes.set_ylim(bottom=min(trial.linear_nmse[0] for trial in trials) / 3)
            elif (level := self.identifiable_from[name]) is not None:
                axes.axvline(level**exponent, color="0.3", ls=":", label="identifiable from")
            axes.legend(fontsize="small")
        return figure

    def plot_estimates(self, signal: str | None = None, *, model: Kind = "nonlinear", power: bool = False) -> "Figure":
        """Each run's estimates against the level, with a panel for each parameter. See `plot_errors`."""
        signals = self.signals if signal is None else [signal]
        trials = [trial for shown in signals for trial in self[shown]]
        names = list(dict.fromkeys(name for trial in trials for name in trial.estimates(model)))
        figure, grid = _panels(len(names), (4, 3), power)
        for axes, name in zip(grid, names, strict=True):
            for index, shown in enumerate(signals):
                x = [trial.level**2 if power else trial.level for trial in self[shown]]
                values = [trial.estimates(model).get(name, []) for trial in self[shown]]
                _scatter(axes, x, values, label=literal(shown), color=f"C{index}", marker="osD^v"[index % 5])
            # A baseline's parameter may share a name with the system's and mean something else.
            if model == "nonlinear" and name in self.truth:
                axes.axhline(self.truth[name], color="0.3", lw=1, label="true")
            axes.set(ylabel=literal(name))
        if grid:
            grid[0].legend()
        figure.suptitle(f"Estimates of the {model} model")
        return figure

    def __str__(self) -> str:
        lines = []
        for signal, level in self.identifiable_from.items():
            verdict = "at none of these levels" if level is None else f"from a level of {level:.4g}"
            lines += [f"{signal}: the nonlinearity is identifiable {verdict}", "", *self._table(signal), ""]
        key = "Levels are the input's RMS, and estimates are the best nonlinear fit's. The chance is that of it beating"
        rule = f"the best linear fit on a repeat with new noise, and must stay at {self.confidence:g} or more"
        return "\n".join([*lines, key, f"{rule} (seed {self.seed})."])

    __repr__ = __str__

    def _table(self, signal: str) -> list[str]:
        names = list(dict.fromkeys(name for trial in self[signal] for name in trial.estimates()))

        def cells(values: dict[str, float]) -> list[str]:
            return [f"{values[name]:.5g}" if name in values else "" for name in names]

        rows = [["level", "noise NMSE %", "linear", "nonlinear", "chance", *names]]
        for trial in self[signal]:
            figures = trial.level, trial.noise_nmse, trial.linear_nmse[0], trial.nonlinear_nmse[0]
            rows.append([*(f"{x:.4g}" for x in figures), f"{trial.chance:.3f}", *cells(trial.nonlinear[0].params)])
        if any(truth := cells(self.truth)):
            rows.append(["true", "", "", "", "", *truth])
        return aligned(rows, str.rjust)


def _panels(count: int, size: tuple[float, float], power: bool) -> tuple["Figure", list["Axes"]]:
    figure, grid = panels(count, size)
    for axes in grid:
        axes.set(xscale="log", xlabel="Input power (mean square)" if power else "Input level (RMS)")
    return figure, grid


def _scatter(axes: "Axes", positions: Sequence[float], values: Sequence[Sequence[float]], **style: Any) -> None:
    """At each position, a point for each run."""
    x = [position for position, runs in zip(positions, values, strict=True) for _ in runs]
    axes.plot(x, [value for runs in values for value in runs], ls="", fillstyle="none", **style)
