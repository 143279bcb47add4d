"""Plots of results: validations, rankings, how a search went, and the equations and estimates that it found."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .._base.errors import FreerunError, unknown_name
from .._display.figures import FAULT, MODEL, OTHER, QUIET, literal, panels, with_legend
from .._engine.bands import deviations
from .._models.base import Model, checked_model, system_of
from .._models.whitebox.diagnosis import Profile
from .._models.whitebox.posterior import Posterior
from .._search import Result
from .._validation import Validation
from ._responses import mark_failures

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PAIRED = 6
"""A larger grid of pairs is too small to read."""
T = TypeVar("T")


def horizon(validation: Validation) -> "Figure":
    """Each output's error against how far ahead it is predicted, with the free run's as a line."""
    scores = dict(_expected(validation, Validation, "fr.validate").horizons)
    if not scores:
        raise FreerunError("The model made no predictions on these records. Print the validation to see why.")
    free_run = scores.pop(math.inf)
    figure, grid = panels(len(free_run.per_output), (7 if len(free_run.per_output) == 1 else 4.2, 3))
    for axes, (name, free) in zip(grid, free_run.per_output.items(), strict=True):
        errors = np.array([score[name].rmse for score in scores.values()])
        axes.plot([*scores], np.where(np.isinf(errors), np.nan, errors), "o-", color=MODEL, label="prediction")
        mark_failures(axes, np.array([*scores])[np.isinf(errors)], 0.97, "prediction diverged")
        if math.isinf(free.rmse):
            axes.set_title("The free run diverged", color=FAULT, fontsize="medium")
        else:
            axes.axhline(free.rmse, color=QUIET, ls="--", label="free run")
        axes.set_xscale("log", base=2)
        axes.set_xticks([*scores], [f"{steps:g}" for steps in scores])
        sizes = [error for error in (*errors, free.rmse) if error < math.inf] or [0.0]
        if 0 < 30 * min(sizes) < max(sizes):
            axes.set_yscale("log")
        else:
            axes.set_ylim(0, 1.1 * max(sizes) or 1)
        axes.set(xlabel="samples ahead", ylabel=literal(f"RMSE of {name}"))
    return with_legend(figure)


def correlations(validation: Validation) -> "Figure":
    """Each correlation test against the lag, with the usual 95 % band and the limit that decides it."""
    if not (tests := _expected(validation, Validation, "fr.validate").tests):
        raise FreerunError("No correlation test could be made on these records. Print the validation to see why.")
    figure, grid = panels(len(tests), (3, 2.1))
    is_single = len(validation.model.inputs) <= 1 == len(validation.model.outputs)
    for axes, test in zip(grid, tests, strict=True):
        colours = [FAULT if abs(value) > test.limit else MODEL for value in test.values]
        axes.axhspan(-test.band, test.band, color="0.88", lw=0, label="95 % band for one lag")
        axes.vlines(test.lags, 0, test.values, colors=colours, lw=2)
        for side in (-1, 1):
            axes.axhline(side * test.limit, color=QUIET, ls="--", lw=1, label="limit")
        channels = f"e of {test.output}" if test.input is None else f"e of {test.output}, u = {test.input}"
        title = f"{test.name.replace('^2', '²')}: {'passes' if test.passed else 'fails'}"
        title = title if is_single else f"{title}\n{literal(channels)}"
        axes.set_title(title, fontsize="medium", color="black" if test.passed else FAULT)
        axes.set_xlabel("lag")
    return with_legend(figure)


def ranking(ranking: Any) -> "Figure":
    """Each model's held-out error, best first, for what `fr.identify` or `fr.compare` returns."""
    if not (entries := getattr(ranking, "entries", None)):
        raise FreerunError(f"This plot takes the Ranking that fr.compare gives, not this {type(ranking).__name__}.")
    figure, (axes,) = panels(1, (7, 0.7 + 0.36 * len(entries)))
    errors = [entry.score.nmse if entry.score else math.nan for entry in entries]
    shown = [error for error in errors if 0 < error < math.inf] or [1.0]
    least = min(shown) / 3
    for place, (entry, error) in enumerate(zip(entries, errors, strict=True)):
        if error < math.inf:
            end, text = max(min(error, 1e4), least), f"{error:.3g} %, size {entry.size}"
            axes.barh(place, end - least, left=least, height=0.6, color=QUIET if place else MODEL)
        else:
            end, text = least, "diverged" if entry.score else "no score"
        axes.annotate(text, (end, place), xytext=(4, 0), textcoords="offset points", va="center", fontsize="small")
    most = max(min(max(shown), 1e4), 3 * least)
    axes.set_yticks(range(len(entries)), [literal(entry.name) for entry in entries])
    axes.set(xscale="log", xlim=(least, most * (most / least) ** 0.35), ylim=(len(entries) - 0.5, -0.5))
    axes.set_xlabel("held-out free-run NMSE, %")
    axes.grid(False, axis="y")
    return figure


def convergence(search: Model | Result) -> "Figure":
    """The cost in each generation of each run, for a fitted model or what `fr.minimize` returns."""
    if isinstance(search, Model) and search.search is None:
        raise FreerunError(
            "This model has no search history. A fit leaves one in a white box, or with method= in a block model, and "
            "a model file does not keep it. For a NARX model, see plots.trade_off."
        )
    result = _expected(search.search if isinstance(search, Model) else search, Result, "fr.minimize")
    figure, (axes,) = panels(1, (7, 3.2))
    for run in result.runs:
        best, mean = (np.where(np.isfinite(costs), costs, np.nan) for costs in run.history)
        axes.plot(mean, color=OTHER, lw=1, alpha=0.8, label="population mean")
        axes.plot(best, color=MODEL, marker="." if len(best) < 50 else "", label="best so far")
    _label_counts(axes, "generation or round", "cost")
    return with_legend(figure)


def trade_off(model: Model) -> "Figure":
    """The error of the best model of each size that a `NARX` or `Linear` fit met."""
    rivals = sorted(checked_model(model).trade_off, key=lambda rival: rival.size)
    if not rivals:
        raise FreerunError(
            "This model has no rivals of other sizes. A NARX or Linear model has them after a fit that chose its "
            "terms, and a model file does not keep them."
        )
    figure, (axes,) = panels(1, (7, 3.2))
    axes.plot([rival.size for rival in rivals], [rival.nmse for rival in rivals], ".-", color=MODEL, label="training")
    if tested := [(rival.size, rival.held_out_nmse) for rival in rivals if rival.held_out_nmse is not None]:
        axes.plot(*zip(*tested, strict=True), "o", color=OTHER, fillstyle="none", label="held-out blocks")
    axes.axvline(len(system_of(model).simulator.parameters), color=QUIET, ls="--", label="chosen")
    _label_counts(axes, "terms", "NMSE, %")
    return with_legend(figure)


def posterior(posterior: Posterior, names: Sequence[str] | None = None) -> "Figure":
    """Each unknown's histogram with its 95 % interval, and for up to six, the samples of each pair.

    `names` chooses among the posterior's `samples`. Left out, they are the model's own unknowns.
    """
    samples = _expected(posterior, Posterior, "a model's posterior").samples
    names = [names] if isinstance(names, str) else list(names or posterior.unknowns)
    for name in set(names) - samples.keys():
        raise unknown_name("unknown", name, samples)
    count, intervals = len(names), posterior.intervals()
    is_paired = 1 < count <= _MOST_PAIRED
    figure, grid = panels(count**2, (2.3, 2), columns=count) if is_paired else panels(count, (3, 2.2))
    for axes, name in zip(grid[:: count + 1 if is_paired else 1], names, strict=True):
        axes.hist(samples[name], bins=30, color=MODEL, histtype="stepfilled", alpha=0.6)
        for end in intervals[name]:
            axes.axvline(end, color=QUIET, ls="--")
        axes.set(yticks=[], xlabel=literal(name) if not is_paired or name == names[-1] else "")
        axes.locator_params(axis="x", nbins=3)
    if not is_paired:
        return figure
    for place, axes in enumerate(grid):
        row, column = divmod(place, count)
        axes.tick_params(labelbottom=row == count - 1, labelleft=not column)
        if column > row:
            axes.remove()
        elif column < row:
            axes.plot(samples[names[column]], samples[names[row]], ".", ms=2, alpha=0.3, color=MODEL, rasterized=True)
            axes.set_xlabel(literal(names[column]) if row == count - 1 else "")
            axes.set_ylabel("" if column else literal(names[row]))
            axes.sharex(grid[column * (count + 1)])
            axes.locator_params(nbins=3)
    return figure


def profile(profile: Profile, *, level: float = 0.95) -> "Figure":
    """How much worse the best fit gets as one estimate moves, with the interval that this gives."""
    ends, threshold = _expected(profile, Profile, "a model's profile").interval(level), deviations(level) ** 2
    figure, (axes,) = panels(1, (6, 3.2))
    axes.plot(profile.values, profile.deviance, ".-", color=MODEL)
    axes.axhline(threshold, color=FAULT, ls="--", lw=1, label=f"{100 * level:g} % limit")
    low, high = np.clip(ends, profile.values[0], profile.values[-1])
    axes.axvspan(low, high, color=MODEL, alpha=0.12, lw=0, label=f"{ends[0]:.5g} to {ends[1]:.5g}")
    axes.set(xlabel=literal(profile.name), ylabel="deviance", ylim=(0, 4 * threshold))
    return with_legend(figure)


@dataclass(frozen=True, repr=False)
class Equations:
    latex: str

    def __repr__(self) -> str:
        return self.latex

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex}\n$$"


def equations(model: Model, *, numeric: bool = False, digits: int | None = None) -> Equations:
    """Not a figure: a notebook typesets it, and elsewhere it prints as LaTeX. See `fr.export.to_latex`."""
    from ..export import to_latex

    return Equations(to_latex(model, numeric=numeric, digits=digits))


def _label_counts(axes: "Axes", xlabel: str, ylabel: str) -> None:
    """With whole numbers along x, and a logarithmic y if that spans a decade."""
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.locator_params(axis="x", integer=True)
    if 0 < 10 * axes.dataLim.ymin < axes.dataLim.ymax:
        axes.set_yscale("log")


def _expected(value: object, kind: type[T], source: str) -> T:
    if not isinstance(value, kind):
        raise FreerunError(f"This plot takes the {kind.__name__} that {source} gives, not this {type(value).__name__}.")
    return value
