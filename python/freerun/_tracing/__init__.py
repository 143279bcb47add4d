"""Turns a plain NumPy function into a listing of operations, by calling it once on stand-in values."""

from .calling import call_traced
from .listing import Listing, Node
from .value import Traced, replayed
from .variables import Variables

__all__ = ["Listing", "Node", "Traced", "Variables", "call_traced", "replayed"]
