"""Plots of validations and rankings."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.errors import FreerunError
from .._display.figures import FAULT, MODEL, QUIET, legend, literal, panels
from .._validation import Validation
from ._arguments import expected

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def horizon(validation: Validation) -> "Figure":
    """Each output's error against how far ahead it is predicted, with the free run's as a line."""
    scores = dict(expected(validation, Validation, "fr.validate").horizons)
    if not scores:
        raise FreerunError("The model made no predictions on these records. Print the validation to see why.")
    free_run = scores.pop(math.inf)
    figure, grid = panels(len(free_run.per_output), (7 if len(free_run.per_output) == 1 else 4.2, 3))
    for axes, (name, free) in zip(grid, free_run.per_output.items(), strict=True):
        errors = np.array([score[name].rmse for score in scores.values()])
        axes.plot([*scores], np.where(np.isinf(errors), np.nan, errors), "o-", color=MODEL, label="prediction")
        if len(lost := np.array([*scores])[np.isinf(errors)]):
            edge = axes.get_xaxis_transform()
            axes.plot(lost, np.full(len(lost), 0.97), "x", color=FAULT, transform=edge, label="prediction diverged")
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
    legend(figure)
    return figure


def correlations(validation: Validation) -> "Figure":
    """Each correlation test against the lag, with the usual 95 % band and the limit that decides it."""
    if not (tests := expected(validation, Validation, "fr.validate").tests):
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
        axes.set_title(
            title if is_single else f"{title}\n{literal(channels)}",
            fontsize="medium",
            color="black" if test.passed else FAULT,
        )
        axes.set_xlabel("lag")
    legend(figure)
    return figure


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
