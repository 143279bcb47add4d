"""What all plots share. Figures are made without pyplot, so no window opens and nothing global changes."""

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._base.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MEASURED, MODEL, OTHER, FAULT, QUIET = "#333333", "#0072b2", "#e69f00", "#d52e00", "#999999"
_BUCKETS = 1000


def panels(
    count: int,
    size: tuple[float, float],
    *,
    columns: int | None = None,
    heights: Sequence[float] | None = None,
    share_x: bool = False,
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
    return " " * text.startswith("_") + text


def upright(name: str) -> str:
    """As a label beside a low panel, which a long name would overrun."""
    return "\n".join(map(literal, textwrap.wrap(name, 20)))


def legend(figure: "Figure") -> None:
    """Above the panels, where it hides no data."""
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries, loc="outside upper center", ncols=min(len(entries), 4), frameon=False)


def peaks(*signals: Array) -> NDArray[np.intp]:
    """The rows that draw the same picture as all of them: the ends, and each narrow strip's extremes."""
    length = len(signals[0])
    if length <= 4 * _BUCKETS:
        return np.arange(length)
    width = -(-length // _BUCKETS)
    starts, kept = np.arange(0, length, width), [np.array([0, length - 1])]
    for signal in signals:
        strips = np.pad(signal, (0, len(starts) * width - length), "edge").reshape(-1, width)
        is_missing = np.isnan(strips)
        kept.append(starts + np.where(is_missing, np.inf, strips).argmin(axis=1))
        kept.append(starts + np.where(is_missing, -np.inf, strips).argmax(axis=1))
    return np.unique(np.concatenate(kept))


def trace(axes: "Axes", times: Array, values: Array, **style: Any) -> None:
    """A signal of any length. A sample with a gap on both sides makes no line, so it gets a dot."""
    rows = peaks(values)
    times, values = times[rows], values[rows].clip(-1e300, 1e300)
    is_gap = np.r_[True, np.isnan(values), True]
    if (is_alone := is_gap[:-2] & is_gap[2:] & ~is_gap[1:-1]).any():
        style |= {"marker": ".", "markersize": 3, "markevery": is_alone.tolist()}
    axes.plot(times, values, lw=style.pop("lw", 1), **style)
    axes.set_xmargin(0)
