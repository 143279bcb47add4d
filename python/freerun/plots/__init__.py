"""Plots of records, models and results. Each but `equations` returns a matplotlib `Figure`.

They are made without pyplot, so no window opens and nothing global changes. A notebook shows one that is a cell's
last value; elsewhere, call its `savefig`.
"""

from ._checks import correlations, horizon, ranking
from ._equations import equations
from ._estimates import convergence, posterior, profile, trade_off
from ._records import data, hysteresis, simulation
from ._responses import frequency_response, static_curve, step_response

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
