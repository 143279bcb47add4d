"""Plots of records, models and results. Each but `equations` returns a matplotlib `Figure`.

They are made without pyplot, so no window opens and nothing global changes. A notebook shows one that is a cell's
last value; elsewhere, call its `savefig`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
