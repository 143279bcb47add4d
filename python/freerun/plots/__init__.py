"""Plots of records, models and results. Each but `equations` returns a matplotlib `Figure`.

They are made without pyplot, so no window opens and nothing global changes. A notebook shows one that is a cell's
last value; elsewhere, call its `savefig`.
"""

from ._responses import data, frequency_response, hysteresis, simulation, static_curve, step_response
from ._results import convergence, correlations, equations, horizon, posterior, profile, ranking, trade_off

__all__ = [
    "convergence",
    "correlations",
    "data",
    "equations",
    "frequency_response",
    "horizon",
    "hysteresis",
    "posterior",
    "profile",
    "ranking",
    "simulation",
    "static_curve",
    "step_response",
    "trade_off",
]
