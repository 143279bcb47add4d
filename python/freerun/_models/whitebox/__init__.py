"""Models made from a user's own equations.

- What the user stated: `families`, `specification`, `equations`; and what a fit adds: `findings`, `summary`.
- Running it: `simulator` compiles it, `stepping` makes results independent of the step, and `kalman` adds a filter.
- Fitting it: a `task` is records and unknowns as a cost. `fitting` runs `default_search` (a `swarm` on a `sketch`)
  or `named_search`, then `polish` and `diagnosis`.
"""

from .families import ODE, Discrete

__all__ = ["ODE", "Discrete"]
