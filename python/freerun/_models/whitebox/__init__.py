"""Models made from a user's own equations.

`model` has the two ways to state them, and their calls. `fitting` runs a search, usually `default_search` on records
from `reduction`, and then `polish` and `diagnosis`. `posterior` goes on from a fit.
"""

from .model import ODE, Discrete

__all__ = ["ODE", "Discrete"]
