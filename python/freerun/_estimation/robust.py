"""Wild samples, and scales that a few of them cannot inflate."""

from collections.abc import Sequence

import numpy as np

from .._base.arrays import Array
from .._base.errors import unknown_name
from .._data.experiment import Experiment

# In standard deviations. It keeps 95 % of the efficiency of squares on Gaussian noise.
_HUBER_THRESHOLD = 1.345


def medians(columns: Array) -> Array:
    """Leaving out NaN, and NaN for a column with nothing else."""
    known = [column[~np.isnan(column)] for column in columns.T]
    return np.array([np.median(column) if len(column) else np.nan for column in known])


def robust_spread(residuals: Array) -> Array:
    """Each column's standard deviation, from its median size."""
    return 1.4826 * medians(np.abs(residuals))


def huber_thresholds(residuals: Array, variances: Array) -> tuple[float, ...]:
    spreads = np.fmax(robust_spread(residuals), 1e-6 * np.sqrt(variances))
    return tuple((_HUBER_THRESHOLD * np.nan_to_num(spreads, nan=1.0)).tolist())


def wild_samples(
    experiments: Sequence[Experiment], outputs: Array, names: Sequence[str], variances: Array
) -> str | None:
    """Names a few samples that stand far out from the rest, and carry much of the cost between them."""
    residuals = (np.concatenate([e.measured for e in experiments]) - outputs) * np.sqrt(
        np.concatenate([e.shares() for e in experiments])
    )
    starts = np.cumsum([0, *map(len, experiments)])
    for name, residual, variance in zip(names, residuals.T, variances, strict=True):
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


def check_loss(loss: str) -> None:
    if loss not in ("squares", "huber"):
        raise unknown_name("loss", loss, ["squares", "huber"])
