"""Choosing among whole models, by their free runs on samples that they were not fitted to."""

from .cross_validation import cross_validate, identify
from .ranking import Ranking, compare

__all__ = ["Ranking", "compare", "cross_validate", "identify"]
