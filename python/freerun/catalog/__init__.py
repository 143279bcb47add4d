"""Ready-made physical models. Each function returns a plain `ODE`, and its source is an example of writing one.

The oscillators are a mass that a force drives, `m y'' + restoring_force = force`, and all take the same arguments:

    data: A record, or a list of them. The ranges that `values` leaves out come from a linear fit to it.
    observe: What was measured: "displacement", "velocity" or "acceleration", or a list of those.
    integrator, substeps: As for `ODE`.
    values: A number, a `(low, high)` pair or a `Param`, for any parameter or initial state. States start at zero
        unless they are given.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
