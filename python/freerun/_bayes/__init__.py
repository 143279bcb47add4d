"""What the sampler gives, and the weighing of models by it. `_whitebox.sampling` runs it."""

from .average import ModelAverage, average
from .posterior import Diagnostics, Posterior

__all__ = ["Diagnostics", "ModelAverage", "Posterior", "average"]
