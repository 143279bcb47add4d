"""Searching for a minimum. Nothing here knows of models.

A `Control` accompanies one call of `fit` or `minimize`, and holds its budget, progress bar and checkpoint.
`evolve` runs an optimiser under it, and `Minima` tells when independent attempts agree.
"""

from .control import Control, Halted, Options
from .evolution import Objective, evolve, reported
from .minima import Minima
from .minimize import minimize
from .result import History, Result

__all__ = ["Control", "Halted", "History", "Minima", "Objective", "Options", "Result", "evolve", "minimize", "reported"]
