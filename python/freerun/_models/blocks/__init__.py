"""Block-structured models: chains of linear filters and static curves.

A `chain.Chain` of `filters` and `curves` is a difference equation, so the white boxes' simulator runs it. A `fitter`
fits chains to some records. The default `search` races many `starts`, `sizes` settles the orders and the curves,
and `noise` refits by likelihood. `named` is for the population optimisers.
"""

from .curves import Curve, Polynomial, Sigmoids, Spline
from .families import Hammerstein, HammersteinWiener, Wiener, WienerHammerstein
from .readback import LinearBlock, ProcessNoise, StaticBlock

__all__ = [
    "Curve",
    "Hammerstein",
    "HammersteinWiener",
    "LinearBlock",
    "Polynomial",
    "ProcessNoise",
    "Sigmoids",
    "Spline",
    "StaticBlock",
    "Wiener",
    "WienerHammerstein",
]
