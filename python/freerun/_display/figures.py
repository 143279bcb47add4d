"""What all plots share. Figures are made without pyplot, so no window opens and nothing global changes."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.arrays import Array, Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MEASURED, MODEL, OTHER, FAULT, QUIET = "#333333", "#0072b2", "#e69f00", "#d52e00", "#999999"
_BUCKETS = 1000
"""About one for each pixel across a figure."""


def panels(
    count: int, size: tuple[float, float], *, columns: int = 0, heights: Sequence[float] = (), share_x: bool = False
) -> tuple["Figure", list["Axes"]]:
    """`size` is each panel's, in inches, and `heights` scales that row by row."""
    from .canvas import NotebookFigure

    columns = columns or (2 if count == 4 else min(max(count, 1), 3))
    heights = heights or [1] * max(math.ceil(count / columns), 1)
    figure = NotebookFigure(figsize=(size[0] * columns, size[1] * sum(heights) + 0.4), layout="constrained")
    grid, found = figure.add_gridspec(len(heights), columns, height_ratios=heights), list["Axes"]()
    for place in range(count):
        axes = figure.add_subplot(grid[place], sharex=found[0] if share_x and found else None)
        axes.grid(color="0.92")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelbottom=not share_x or place >= count - columns)
        found.append(axes)
    return figure, found


def literal(name: str) -> str:
    """A user's name as a label. matplotlib reads dollars as maths, and drops a legend entry that begins with "_"."""
    text = "".join(c if c.isprintable() else " " for c in name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def with_legend(figure: "Figure") -> "Figure":
    """Above the panels, where it hides no data."""
    listed = (axes.get_legend_handles_labels() for axes in figure.axes)
    entries = {label: handle for handles, labels in listed for handle, label in zip(handles, labels, strict=True)}
    if entries:
        figure.legend(entries.values(), entries, loc="outside upper center", ncols=min(len(entries), 4), frameon=False)
    return figure


def peaks(signal: Array) -> Rows:
    """The rows that draw the same picture as all of them: the ends, and each narrow strip's extremes."""
    length = len(signal)
    if length <= 4 * _BUCKETS:
        return np.arange(length)
    width = math.ceil(length / _BUCKETS)
    strips = np.pad(signal, (0, -length % width), "edge").reshape(-1, width)
    lowest = np.where(np.isnan(strips), np.inf, strips).argmin(axis=1)
    highest = np.where(np.isnan(strips), -np.inf, strips).argmax(axis=1)
    return np.union1d([0, length - 1], np.arange(0, length, width) + np.array([lowest, highest]))


def trace(axes: "Axes", times: Array, values: Array, **style: Any) -> None:
    """A signal of any length. A sample with a gap on both sides makes no line, so it gets a dot."""
    rows = peaks(values)
    times, values = times[rows], values[rows].clip(-1e300, 1e300)
    is_gap = np.r_[True, np.isnan(values), True]
    if (is_alone := is_gap[:-2] & is_gap[2:] & ~is_gap[1:-1]).any():
        style |= {"marker": ".", "markersize": 3, "markevery": is_alone.tolist()}
    axes.plot(times, values, lw=style.pop("lw", 1), **style)
    axes.set_xmargin(0)
