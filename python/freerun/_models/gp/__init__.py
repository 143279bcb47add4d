"""GP-NARX: a Gaussian process from past outputs and inputs to the next output.

`selection` fits the hyperparameters of `kernels` on each of the `lag_sets`, and cross-validates the results. `fitting`
makes the best of them into the `member`s whose runs `model` averages, and calibrates their bands.
"""

from .model import GPNARX

__all__ = ["GPNARX"]
