"""Polynomial NARX models, and the linear baseline, which is one of degree one.

`structure` turns a user's lags and degree into a `terms.Library`, which `problem` puts on the training records. It then
chooses terms, by one of the named `methods` or by the default search, which keeps a `front` of models, tries the
`moves` that promise most and ends with a `consensus`. `linear` chooses orders and delays on the same front. `fitting`
polishes the choice into the `equation` that `model` runs.
"""

from ..base import TradeOff
from .methods import FROLS, MPOGA
from .model import NARX, Linear

__all__ = ["FROLS", "MPOGA", "NARX", "Linear", "TradeOff"]
