"""Turns a plain NumPy function into a listing of operations, by calling it once on stand-in values."""

from .listing import Listing, Node, Traced, Variables, call_traced, replayed

__all__ = ["Listing", "Node", "Traced", "Variables", "call_traced", "replayed"]
