"""Forward regression with orthogonal least squares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ... import _core
from ..._base.errors import FreerunError, finite_number, unknown_name

MOST_TERMS = 500
_CRITERIA = ("bic", "aic", "ebic")
# A criterion can rise for a term or two before a better one falls into place.
_PATIENCE = 3
# As a share of the sum of squares. Less than this is rounding.
_NOTHING = 1e-26


@dataclass(frozen=True)
class FROLS:
    """Forward regression: add the term with the largest error reduction ratio, again and again.

    It is the conventional method, and takes milliseconds. It judges by one-step error, so it can miss small terms
    that matter to the free run, and noise on the output biases it. `fit` then refines its coefficients on free-run
    error, unless `polish=False`. A model's `n_terms` overrides both of the rules below.

    Args:
        cutoff: Stop once the ratios add up to this share of the output's sum of squares, such as 0.999.
        criterion: Otherwise stop where this information criterion is least: "bic", "aic", or the extended
            "ebic", which allows for the number of candidates.

    Billings, Korenberg and Chen, International Journal of Systems Science 19, 1988.
    """

    cutoff: float | None = None
    criterion: Literal["bic", "aic", "ebic"] = "bic"

    def __post_init__(self) -> None:
        if self.cutoff is not None:
            share_of_one(self.cutoff, "cutoff")
        if self.criterion not in _CRITERIA:
            raise unknown_name("criterion", self.criterion, _CRITERIA)


def share_of_one(value: float, what: str) -> None:
    if not 0 <= finite_number(value, what) <= 1:
        raise FreerunError(f"{what} is a share from 0 to 1, not {value!r}. Write 99.9 % as 0.999.")


class Path(NamedTuple):
    """Terms in the order that they were chosen."""

    terms: list[int]
    costs: list[float]
    """Before the first term, and after each."""
    forward: _core.Forward

    @property
    def ratios(self) -> list[float]:
        """Each term's error reduction ratio."""
        return (-np.diff(self.costs) / self.costs[0]).tolist()

    @property
    def is_exact(self) -> bool:
        return self.costs[-1] <= _NOTHING * self.costs[0]


def forward_path(
    regression: _core.Regression,
    output: int,
    candidates: Sequence[int],
    samples: int,
    method: FROLS,
    size: int | None = None,
    most: int = MOST_TERMS,
    first: Sequence[int] = (),
) -> Path:
    """One output's terms: those in `first`, then `size` more or as many as `method` allows."""
    forward = _core.Forward(regression, output, candidates)
    path = Path([], [forward.cost], forward)
    for term in first:
        forward.add(term)
        path.terms.append(term)
        path.costs.append(forward.cost)
    charges = {"aic": 2, "bic": math.log(samples), "ebic": math.log(samples * max(len(candidates), 1) ** 2)}
    charge, best = charges[method.criterion] / samples, len(first)
    for count in range(len(first) + 1, min(len(first) + (size or most), samples - 1) + 1):
        is_done = method.cutoff is not None and path.costs[-1] < (1 - method.cutoff) * path.costs[0]
        if not size and (is_done or path.is_exact or count > best + _PATIENCE):
            break
        if (chosen := forward.add_best()) is None:
            break
        path.terms.append(chosen)
        path.costs.append(forward.cost)
        if size or method.cutoff is not None or path.costs[-1] < path.costs[best] * math.exp(charge * (best - count)):
            best = count
    path = Path(path.terms[:best], path.costs[: best + 1], forward)
    return _without_needless(path, regression, output, len(first)) if path.is_exact and not size else path


def _without_needless(path: Path, regression: _core.Regression, output: int, fixed: int) -> Path:
    """On data without noise, an early choice can turn out to have a coefficient of zero."""
    for term in path.terms[fixed:]:
        rest = [other for other in path.terms if other != term]
        shorter = _core.Forward(regression, output, [])
        costs = [shorter.cost]
        for other in rest:
            shorter.add(other)
            costs.append(shorter.cost)
        path = trial if (trial := Path(rest, costs, shorter)).is_exact else path
    return path
