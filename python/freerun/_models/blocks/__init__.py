"""Block-structured models: chains of linear filters and static curves.

A `chain.Chain` of `filters` and `curves` is a difference equation, so the engine runs it. `estimation.fit` is the
way into a fit. A `fitter` fits chains to some records. In `fitting`, the default search races many `starts`, and
`form` settles the curves. `noise` refits by likelihood.
"""

from .model import Hammerstein, HammersteinWiener, Wiener, WienerHammerstein

__all__ = ["Hammerstein", "HammersteinWiener", "Wiener", "WienerHammerstein"]
