"""One HTML page about a model, which leads with whether it can be trusted."""

from .page import report

__all__ = ["report"]
