"""Polynomial NARX models, and the linear baseline, which is one of degree one.

`nonlinear` turns a user's lags and degree into a `terms.Library`, which `problem` puts on the training records. It then
chooses terms, by one of the named `methods` or by the default search, which keeps a `front` of models and tries the
`moves` that promise most. `linear` chooses orders and delays on the same front. `model` polishes the choice into the
`equation` that it runs.
"""

from ..base import TradeOff
from .linear import Linear
from .methods import FROLS, MPOGA
from .nonlinear import NARX

__all__ = ["FROLS", "MPOGA", "NARX", "Linear", "TradeOff"]
