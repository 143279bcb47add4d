"""Ways to choose a `NARX` model's terms, to pass as `method=`. With none, the default search is usually better.

>>> import numpy as np
>>> import freerun as fr
>>> u = np.random.default_rng(0).uniform(-1, 1, 100)
>>> data = fr.Data(u[1:], 2 * u[:-1] ** 2)
>>> list(fr.NARX(y_lags=2, u_lags=2, degree=2).fit(data, method=fr.narx.FROLS()).terms)
['u[k-1]^2']
"""

from ._models.narx import FROLS, MPOGA, TradeOff

__all__ = ["FROLS", "MPOGA", "TradeOff"]
