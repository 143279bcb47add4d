"""The default search for a cost that is only a number: restart until independent runs agree.

CMA-ES, which is quick on a smooth valley, takes turns with L-SHADE, which is surer among many minima. Each
round's population is larger than the last of its kind.
"""

import itertools
import math

import numpy as np

from ..optimizers import CMAES, LSHADE, Optimizer
from .control import Control
from .evolution import Objective, evolve
from .minima import Minima
from .result import Result

_EVALUATIONS_PER_UNKNOWN = 50_000
_LEAST_POPULATION = 4


def search_by_restarts(objective: Objective, control: Control, run: int) -> Result:
    dimensions, random = len(objective.lower), control.random(run)
    minima = Minima((objective.lower + objective.upper) / 2, control)
    is_bounded = control.budget < math.inf
    limit = control.budget if is_bounded else _EVALUATIONS_PER_UNKNOWN * dimensions
    kind: type[Optimizer]
    for round_ in itertools.count():
        growth, left = 2 ** (round_ // 2), limit - minima.evaluations
        if left < _LEAST_POPULATION:
            return minima.result("evaluations" if is_bounded else "effort")
        if round_ % 2 == 0:
            kind, size, budget = CMAES, (8 + int(6 * math.log(dimensions))) * growth**2, left // 2 + 2
        else:
            kind, size, budget = (LSHADE, max(18 * dimensions, 32) * growth, min(left, 3000 * dimensions * growth))
        method = kind(int(max(min(size, budget // 20, 5000), _LEAST_POPULATION)))
        patience = 50 + 20 * dimensions if kind is CMAES else 10**6
        seed = int(random.integers(2**63))
        (found,) = evolve(objective, method, control, seed, 1, budget, tolerance=1e-12, patience=patience)

        minima.count([found])
        minima.add_round(found.x[None], np.array([found.cost]))
        if found.cost < math.inf:
            # How far a run has come down is the only scale that a cost near zero has.
            descent = found.history.best[np.isfinite(found.history.best)][0] - found.cost
            minima.negligible = minima.negligible or 1e-10 * descent
        if control.halt:
            return minima.result(control.halt)
        # The cost's zero is arbitrary here, so a share of it says nothing, and only a close match counts.
        alike = np.count_nonzero(minima.costs <= minima.best_cost + 1e-7 * abs(minima.best_cost) + minima.negligible)
        if alike >= min(len(minima.costs), 3) >= 2 and minima.best_cost < math.inf:
            return minima.result("converged")
        if round_ and minima.best_cost == math.inf:
            return minima.result("effort")
    raise AssertionError("the loop ends only by returning")
