"""The standard errors of a model's coefficients, given its terms."""

from dataclasses import replace

import numpy as np

from ..._estimation.covariance import Stretch, samples_to_keep, sandwich_covariance
from ..._estimation.uncertainty import Uncertainty
from .problem import Fit, Problem

# The terms of a finely sampled model are nearly dependent, and still well determined.
_LEAST_STRENGTH = 1e-14


def uncertainty(problem: Problem, fit: Fit) -> Uncertainty:
    """In the user's units. Noise terms have none."""
    curvature, equation = np.sum(problem.judged.products(fit, [], []), axis=0)[:-1, :-1], problem.equation(fit)
    count = len(curvature)
    parts = problem.judged.rows(fit, samples_to_keep(count, problem.outputs, len(problem.training.lengths)))
    stretches = [Stretch(range(count), rows.reshape(-1, problem.outputs, count + 1)) for rows in parts]

    values = equation.process.expanded.coefficients
    slopes, places = np.zeros((len(values), count)), {term: place for place, term in enumerate(values)}
    for column, term in enumerate(equation.coefficients):
        for part, factor in equation.multiplied_out(term) if term in equation.process.coefficients else ():
            slopes[places[part], column] += factor
    names, spread = (
        [*map(equation.words.label, values)],
        sandwich_covariance(curvature, stretches, 0.0, _LEAST_STRENGTH),
    )
    return replace(Uncertainty.of(names, np.array([*values.values()]), slopes, spread), combinations={})
