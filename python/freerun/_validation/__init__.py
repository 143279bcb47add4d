"""Checking a model of any family against a record."""

from .correlation import CorrelationTest
from .result import Validation
from .validating import validate

__all__ = ["CorrelationTest", "Validation", "validate"]
