"""GP-NARX: a Gaussian process from past outputs and inputs to the next output.

`regressor` is scikit-learn's, with the faster likelihood of `kernels`. `selection` fits one for each set of lags, and
runs it on held-out blocks through the `inducing` points. The fits that do best become the `member`s whose runs
`model` averages, and `calibration` says how far off those may be.
"""

from .model import GPNARX

__all__ = ["GPNARX"]
