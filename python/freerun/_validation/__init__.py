"""Checking a model of any family against a record."""

from .validating import Validation, validate

__all__ = ["Validation", "validate"]
