"""Weighing models by their evidence, and averaging their predictions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, positive_number, unknown_name
from .._data import Data, Records
from .._display import html
from .._display.text import aligned
from .._engine.bands import deviations
from .._models.base import banded, by_name, is_physical
from .._models.whitebox.posterior import Posterior

# A model less probable than this cannot move a 99.9 % band.
_NEGLIGIBLE = 1e-4
# They place a quantile to 3e-8 of the gap between the models' own.
_BISECTIONS = 25


@dataclass(frozen=True, eq=False, repr=False)
class ModelAverage:
    posteriors: dict[str, Posterior]
    probabilities: dict[str, float]
    """That each model is the one that made the records, if one of them did. The likeliest comes first."""

    @property
    def best(self) -> str:
        return next(iter(self.probabilities))

    def log_bayes_factor(self, name: str, rival: str) -> float:
        """The natural logarithm of how much more probable the records are under one model than under its rival."""
        for unknown in {name, rival} - self.posteriors.keys():
            raise unknown_name("model", unknown, self.posteriors)
        return self.posteriors[name].log_evidence - self.posteriors[rival].log_evidence

    def bands(self, data: Records, *, level: float = 0.95, warmup: int | None = None) -> Any:
        """As a model's `bands`, for the mixture of the models' predictions."""
        shares = {name: share for name, share in self.probabilities.items() if share > _NEGLIGIBLE}
        weights, reach = np.array([*shares.values()]) / sum(shares.values()), deviations(level)

        def runs(record: Data) -> list[Array]:
            means, spreads = np.stack([self.posteriors[name].mean_and_spread(record, warmup) for name in shares], 1)
            lower, upper = (_quantile(weights, means, spreads, side * reach) for side in (-1, 1))
            return [lower, np.tensordot(weights, means, 1), upper]

        return banded(data, runs)

    def __str__(self) -> str:
        return "\n".join(aligned(self._rows()))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return html.panel("", html.table(self._rows()))

    def _rows(self) -> Sequence[Sequence[str]]:
        rows = [("", "probability", "log evidence")]
        for name, share in self.probabilities.items():
            own = self.posteriors[name]
            rows.append((name, f"{share:.3g}", f"{own.log_evidence:.2f} +- {own.log_evidence_error:.2f}"))
        return rows


def average(
    models: Mapping[str, Any] | Sequence[Any],
    data: Records | None = None,
    *,
    priors: Mapping[str, float] | None = None,
    **options: Any,
) -> ModelAverage:
    """Weighs white boxes by their evidence, which charges each for its unknowns and the width of their ranges.

    Parameters
    ----------
    models
        Models or their posteriors, by name or as a list.
    data
        The records, unless every model is given as a posterior.
    priors
        How probable each model was beforehand, in proportion. Left out, they are alike.
    options
        For `posterior`, such as `seed`.
    """
    posteriors = {}
    for name, model in by_name(models).items():
        if not isinstance(model, Posterior) and not (is_physical(model) and data is not None):
            raise FreerunError(f"{name!r} must be a posterior, or an ODE or Discrete model with data to weigh it on.")
        posteriors[name] = model if isinstance(model, Posterior) else model.posterior(data, **options)
    if len({each.fingerprint for each in posteriors.values()}) > 1:
        raise FreerunError("Evidence compares only on the same records, with the outputs in the same order.")
    if priors is not None and set(priors) != set(posteriors):
        raise FreerunError(f"priors must have a number for each of {list(posteriors)}, not for {list(priors)}.")
    logs = {
        name: own.log_evidence + math.log(positive_number(priors[name], f"The prior of {name!r}") if priors else 1)
        for name, own in posteriors.items()
    }
    total = float(np.logaddexp.reduce([*logs.values()]))
    likeliest_first = sorted(logs, key=lambda name: -logs[name])
    return ModelAverage(posteriors, {name: math.exp(logs[name] - total) for name in likeliest_first})


def _quantile(weights: Array, means: Array, spreads: Array, reach: float) -> Array:
    """Of a mixture of Gaussians: where it has as much below as a standard one has below `reach`."""
    from scipy.special import ndtr

    low, high = (means + reach * spreads).min(axis=0), (means + reach * spreads).max(axis=0)
    for _ in range(_BISECTIONS if len(weights) > 1 else 0):
        middle = (low + high) / 2
        is_low = np.tensordot(weights, ndtr((middle - means) / spreads), 1) < ndtr(reach)
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return (low + high) / 2
