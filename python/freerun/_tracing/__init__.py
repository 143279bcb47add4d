"""Turns a plain NumPy function into a listing of operations, by calling it once on stand-in values."""

from .listing import Listing, Node
from .value import Traced
from .variables import Variables

__all__ = ["Listing", "Node", "Traced", "Variables"]
