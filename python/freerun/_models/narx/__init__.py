"""Polynomial NARX models, and the linear baseline, which is one of degree one.

`candidates` turns a user's lags and degree into a `terms.Library`, and `problem` puts that on the training records.
`structure` chooses terms: by `frols`, by `mpoga`, or by the default `search`, which keeps a `front` of models and
tries the `moves` that promise most. `linear` chooses orders and `delays` on the same front. `fitting` polishes the
choice into the `equation` that `model` runs.
"""

from ..base import TradeOff
from .families import NARX, Linear
from .frols import FROLS
from .mpoga import MPOGA

__all__ = ["FROLS", "MPOGA", "NARX", "Linear", "TradeOff"]
