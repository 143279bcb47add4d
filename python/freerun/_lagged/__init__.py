"""What the models on lagged signals share: their lags, their training records, and how a run starts."""

from .lags import Lag, Lags, LagsLike
from .model import Frame, Lagged
from .training import Training

__all__ = ["Frame", "Lag", "Lagged", "Lags", "LagsLike", "Training"]
