"""Models made from a user's own equations.

`specification` holds what the user stated, and `engine` compiles it. A `task` puts records and unknowns
together as a cost. `fitting` minimises that cost, and `stepping` makes sure that no result depends on the step.
"""

from .model import ODE, Discrete

__all__ = ["ODE", "Discrete"]
