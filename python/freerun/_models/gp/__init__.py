"""GP-NARX: a Gaussian process from past outputs and inputs to the next output.

`selection` fits a `process` on each of several sets of lags, through scikit-learn's `regressor`, and cross-validates
the results. `model` makes the best of them into the members whose runs it averages, and calibrates their bands.
"""

from .model import GPNARX

__all__ = ["GPNARX"]
