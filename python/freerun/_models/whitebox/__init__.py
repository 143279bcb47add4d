"""Models made from a user's own equations.

`families` has the two ways to state them, and `model` their calls. `fitting` runs a search, with `history` for what
came before each record, and then `polish` and `diagnosis`. `profile` and `sampling` go on from a fit.
"""

from .families import ODE, Discrete

__all__ = ["ODE", "Discrete"]
