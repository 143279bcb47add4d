"""What the models on lagged signals share: their lags, their training records, and how a run starts."""

from .frame import Frame, Framed
from .lags import Lag, Lags, LagsLike
from .model import Lagged
from .training import Training

__all__ = ["Frame", "Framed", "Lag", "Lagged", "Lags", "LagsLike", "Training"]
