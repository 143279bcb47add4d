"""Plots of how a fit went, and of how sure its estimates are."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._base.errors import FreerunError, unknown_name
from .._display.figures import FAULT, MODEL, OTHER, QUIET, legend, literal, panels
from .._engine.bands import deviations
from .._models.base import Model, checked_model, system_of
from .._models.whitebox.diagnosis import Profile
from .._models.whitebox.posterior import Posterior
from .._search import Result
from ._arguments import expected

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PAIRED = 6


def convergence(search: Model | Result) -> "Figure":
    """The cost in each generation of each run, for a fitted model or what `fr.minimize` returns."""
    if isinstance(search, Model) and search.search is None:
        raise FreerunError(
            "This model has no search history. A fit leaves one in a white box, or with method= in a block model, and "
            "a model file does not keep it. For a NARX model, see plots.trade_off."
        )
    result = expected(search.search if isinstance(search, Model) else search, Result, "fr.minimize")
    figure, (axes,) = panels(1, (7, 3.2))
    for run in result.runs:
        best, mean = (np.where(np.isfinite(costs), costs, np.nan) for costs in run.history)
        axes.plot(mean, color=OTHER, lw=1, alpha=0.8, label="population mean")
        axes.plot(best, color=MODEL, marker="." if len(best) < 50 else "", label="best so far")
    axes.set(xlabel="generation or round", ylabel="cost")
    _count_and_logarithm(axes)
    legend(figure)
    return figure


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
    axes.set(xlabel="terms", ylabel="NMSE, %")
    _count_and_logarithm(axes)
    legend(figure)
    return figure


def posterior(posterior: Posterior, names: Sequence[str] | None = None) -> "Figure":
    """Each unknown's histogram with its 95 % interval, and for up to six, the samples of each pair.

    `names` chooses among the posterior's `samples`. Left out, they are the model's own unknowns.
    """
    samples = expected(posterior, Posterior, "a model's posterior").samples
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
        if column > row:
            axes.remove()
            continue
        if column < row:
            axes.plot(samples[names[column]], samples[names[row]], ".", ms=2, alpha=0.3, color=MODEL, rasterized=True)
            axes.set(
                xlabel=literal(names[column]) if row == count - 1 else "", ylabel="" if column else literal(names[row])
            )
            axes.sharex(grid[column * (count + 1)])
            axes.locator_params(nbins=3)
        axes.tick_params(labelbottom=row == count - 1, labelleft=not column)
    return figure


def profile(profile: Profile, *, level: float = 0.95) -> "Figure":
    """How much worse the best fit gets as one estimate moves, with the interval that this gives."""
    ends, threshold = expected(profile, Profile, "a model's profile").interval(level), deviations(level) ** 2
    figure, (axes,) = panels(1, (6, 3.2))
    axes.plot(profile.values, profile.deviance, ".-", color=MODEL)
    axes.axhline(threshold, color=FAULT, ls="--", lw=1, label=f"{100 * level:g} % limit")
    low, high = np.clip(ends, profile.values[0], profile.values[-1])
    axes.axvspan(low, high, color=MODEL, alpha=0.12, lw=0, label=f"{ends[0]:.5g} to {ends[1]:.5g}")
    axes.set(xlabel=literal(profile.name), ylabel="deviance", ylim=(0, 4 * threshold))
    legend(figure)
    return figure


def _count_and_logarithm(axes: "Axes") -> None:
    axes.locator_params(axis="x", integer=True)
    if 0 < 10 * axes.dataLim.ymin < axes.dataLim.ymax:
        axes.set_yscale("log")
