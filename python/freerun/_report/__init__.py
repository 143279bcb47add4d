"""One HTML page about a model, which leads with whether it can be trusted."""

from .page import assessed, page_of, report

__all__ = ["assessed", "page_of", "report"]
