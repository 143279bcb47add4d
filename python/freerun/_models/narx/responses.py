"""Poles and frequency responses of equations that are linear."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base.arrays import Array
from ..._base.errors import FreerunError
from ..._data.spectrum import checked_cycles
from .equation import Equation


def _by_lag(equation: Equation) -> Array:
    """The coefficients, of shape (lags from zero, outputs, signals)."""
    whole, words = equation.process.expanded, equation.words
    equation = whole.keeping(lambda term: whole.coefficients[term] != 0)
    table = np.zeros((equation.library.lead + 1, len(words.outputs), len(words.centres)))
    for term, value in equation.coefficients.items():
        if len(term.factors) > 1 or term.own is not None:
            raise FreerunError(
                f"Only a linear model has poles and a frequency response, and this has the term {words.name(term)!r}. "
                "Fit fr.Linear, or look at step_response."
            )
        for signal, lag in term.factors:
            table[lag, term.output, signal] = value
    return table


def transfer_function(equation: Equation) -> tuple[Array, Array]:
    if (table := _by_lag(equation)).shape[1:] != (1, 2):
        raise FreerunError("A transfer function is for one input and one output. Use frequency_response, or terms.")
    numerator, denominator = table[:, 0, 1], np.r_[1, -table[1:, 0, 0]]
    return np.trim_zeros(numerator, "b") if numerator.any() else np.zeros(1), np.trim_zeros(denominator, "b")


def poles(equation: Equation) -> NDArray[np.complex128]:
    table, outputs = _by_lag(equation), len(equation.words.outputs)
    order = np.flatnonzero(table[:, :, :outputs].any(axis=(1, 2))).max(initial=0)
    companion = np.eye(order * outputs, k=-outputs)
    companion[:outputs] = table[1 : order + 1, :, :outputs].transpose(1, 0, 2).reshape(outputs, -1)[: len(companion)]
    roots = np.linalg.eigvals(companion).astype(complex)
    return roots[np.lexsort((-roots.imag, -np.abs(roots).round(12)))]


def frequency_response(equation: Equation, frequencies: Any, dt: float) -> NDArray[np.complex128]:
    table, outputs = _by_lag(equation), len(equation.words.outputs)
    cycles = checked_cycles(frequencies, dt)
    sums = np.tensordot(np.exp(-2j * np.pi * cycles[..., None] * np.arange(len(table))), table, 1)
    feedback = np.eye(outputs) - sums[..., :outputs]
    # Exactly on a pole, such as an integrator's at zero frequency, the gain is as large as rounding allows.
    feedback += (np.linalg.det(feedback) == 0)[..., None, None] * np.finfo(float).eps * np.eye(outputs)
    gains = np.linalg.solve(feedback, sums[..., outputs:]).astype(complex)
    return gains[..., 0, 0] if gains.shape[-2:] == (1, 1) else gains
