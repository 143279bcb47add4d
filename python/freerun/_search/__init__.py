"""Searching for a minimum. Nothing here knows of models.

A `Control` accompanies one call of `fit` or `minimize`, and holds its budget, progress bar and checkpoint.
`evolve` runs an optimiser under it, and `Minima` tells when independent attempts agree. `each_run` makes a
search's independent runs, here or through an executor.
"""

from .control import Control, Halted, Options, check_optimizer
from .evolution import Objective, evolve
from .executors import Portable, each_run
from .result import Result

__all__ = ["Control", "Halted", "Objective", "Options", "Portable", "Result", "check_optimizer", "each_run", "evolve"]
