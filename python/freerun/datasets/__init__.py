"""Public benchmark records.

Each is read from the folder that the environment variable FREERUN_DATA names, if it is there. Otherwise it
is downloaded from its publisher once, checked against its checksum, and kept in the user's cache.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
