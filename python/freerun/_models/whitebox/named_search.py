"""A fit by the optimiser that the user names, on the whole of the records."""

import math
from dataclasses import replace

import numpy as np

from ..._engine.simulator import Setup
from ..._engine.stepping import search_setup
from ..._engine.task import Task
from ..._search import Control, Result, reported
from ...optimizers import Optimizer
from .polish import Estimate, checked, descend, settle
from .portable import portable_objective


def search_with(
    method: Optimizer, task: Task, setup: Setup, open_holds: list[int], control: Control, polish: bool
) -> tuple[Estimate, Result]:
    """The result is the optimiser's own, from before any polish."""
    dimensions = len(task.unknowns)

    def search(setup: Setup) -> tuple[Estimate, Result]:
        objective = portable_objective(task, setup, np.zeros(dimensions), np.ones(dimensions), task.guesses())
        result = reported(objective, method, control)
        return Estimate(result.x, result.cost, setup), result

    found, result = search(search_setup(task, setup, control.random(0).random((32, dimensions))))
    if control.is_interrupted or found.cost == math.inf:
        return found, result
    try:
        control.progress.show("Polishing", best=found.cost)
        if polish:
            # The run that ended lowest need not lie in the deepest valley.
            best = (
                descend(task, np.array([run.x for run in result.runs]), found.setup) if len(result.runs) > 1 else found
            )
            return settle(task, best.point, best.setup, open_holds), result
        if open_holds and not control.halt and control.budget == math.inf:
            # Only a polish can compare holds. Its answer is used, and its point is not.
            holds = settle(task, found.point, found.setup, open_holds).setup.holds
            if holds != found.setup.holds:
                found, result = search(replace(found.setup, holds=holds))
        return checked(task, found), result
    except KeyboardInterrupt:
        control.is_interrupted = True
        return found, result
