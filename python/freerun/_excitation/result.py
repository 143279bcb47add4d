"""What an excitation study found."""

from dataclasses import dataclass, field
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal

from .._base.errors import unknown_name
from .._data import Data
from .._display.text import aligned

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Kind = Literal["linear", "nonlinear"]
KINDS: tuple[Kind, ...] = ("linear", "nonlinear")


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
        names = [name for name in fits[0].params if name in getattr(fits[0], "free", fits[0].params)]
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

        def lowest(signal: str) -> float | None:
            passed = takewhile(lambda trial: trial.chance >= self.confidence, reversed(self[signal]))
            return min((trial.level for trial in passed), default=None)

        return {signal: lowest(signal) for signal in self.signals}

    def plot_errors(self, signal: str | None = None, *, model: Kind | None = None, power: bool = False) -> "Figure":
        """Each run's NMSE against the level, with a panel for each signal.

        Args:
            signal, model: Only this signal, or only the "linear" or "nonlinear" model.
            power: Whether to plot against the input's mean square, not its RMS.
        """
        from . import plots

        if model not in (None, *KINDS):
            raise unknown_name("model", model, KINDS)
        return plots.errors(self, self.signals if signal is None else [signal], [model] if model else KINDS, power)

    def plot_estimates(self, signal: str | None = None, *, model: Kind = "nonlinear", power: bool = False) -> "Figure":
        """Each run's estimates against the level, with a panel for each parameter. See `plot_errors`."""
        from . import plots

        return plots.estimates(self, self.signals if signal is None else [signal], model, power)

    def __str__(self) -> str:
        lines = []
        for signal, level in self.identifiable_from.items():
            verdict = "at none of these levels" if level is None else f"from a level of {level:.4g}"
            lines += [f"{signal}: the nonlinearity is identifiable {verdict}", "", *self._table(signal), ""]
        rule = (
            "Levels are the input's RMS, and estimates are the best nonlinear fit's. The chance is that of it beating\n"
            f"the best linear fit on a repeat with new noise, and must stay at {self.confidence:g} or more "
            f"(seed {self.seed})."
        )
        return "\n".join([*lines, rule])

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
