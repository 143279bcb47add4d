"""Grey boxes: a physical model, and a black box that learns what it misses."""

from .model import GreyBox

__all__ = ["GreyBox"]
