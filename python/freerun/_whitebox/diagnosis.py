"""What a user should know before trusting an estimate."""

import numpy as np

from .._arrays import Array
from .polish import Estimate, trusted_slopes
from .robust import robust_spread
from .specification import is_users
from .task import Task


def unidentifiable(task: Task, estimate: Estimate) -> list[list[str]]:
    """Unknowns with no effect on the fit, one to a list, and together those whose effects can cancel."""
    count = len(task.unknowns)
    _, flat = task.problem(estimate.setup).linearize(estimate.point.tolist(), trusted_slopes(task))
    curvature = flat.reshape(count, count)
    sizes = np.sqrt(np.diag(curvature))
    # The size is how far the whole range would move the run, in tenths of the output's spread.
    has_effect = sizes > 1e-6
    groups = [[axis] for axis in np.flatnonzero(~has_effect)]

    axes = np.flatnonzero(has_effect)
    strengths, directions = np.linalg.eigh(curvature[np.ix_(axes, axes)] / np.outer(sizes[axes], sizes[axes]))
    entangled = axes[(directions[:, strengths < 1e-11] ** 2).sum(axis=1) > 1e-4]
    groups += [list(entangled)] if len(entangled) else []
    named = dict.fromkeys(tuple(dict.fromkeys(task.unknowns[axis] for axis in group)) for group in groups)
    return [kept for names in named if (kept := [*filter(is_users, names)]) and len(kept) >= min(len(names), 2)]


def on_bounds(task: Task, point: Array) -> list[str]:
    pressed = np.flatnonzero(np.minimum(point, 1 - point) < 1e-7)
    return [*filter(is_users, dict.fromkeys(task.unknowns[axis] for axis in pressed))]


def wild_samples(task: Task, outputs: Array) -> str | None:
    """Names a few samples that stand far out from the rest, and carry much of the cost between them."""
    residuals = (task.measured - outputs) * np.sqrt(np.concatenate([e.shares() for e in task.experiments]))
    starts = np.cumsum([0, *map(len, task.experiments)])
    for name, residual, variance in zip(task.engine.spec.output_names, residuals.T, task.variances, strict=True):
        squares = np.nan_to_num(residual**2)
        # Most fits end here, without the cost of a median.
        if not squares.max() > max(1e-4 * variance, min(32, len(squares) / 4) * squares.mean()):
            continue
        rows = np.flatnonzero(squares > (8 * robust_spread(residual[:, None])[0]) ** 2)
        # A wrong model misses whole stretches. A wild sample has neighbours that fit.
        beside = np.minimum(squares[np.maximum(rows - 3, 0)], squares[np.minimum(rows + 3, len(squares) - 1)])
        rows = rows[beside < 0.05 * squares[rows]]
        if squares[rows].sum() > 0.3 * squares.sum() and len(rows) <= max(3, 0.03 * len(squares)):
            worst = rows[np.argsort(-squares[rows])][:5]
            records = np.searchsorted(starts, worst, side="right") - 1
            places = [
                f"row {row - starts[record]}" + (f" of record {record}" if len(starts) > 2 else "")
                for row, record in zip(worst, records, strict=True)
            ]
            more = f" and {len(rows) - len(worst)} more" if len(rows) > len(worst) else ""
            return (
                f"{name!r} is wild at {', '.join(places)}{more}, and that pulls the estimates. Set such "
                'samples to NaN, or fit with loss="huber".'
            )
    return None
