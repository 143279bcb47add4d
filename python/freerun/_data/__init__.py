"""Measured records, and how their channels meet a model's."""

from .channels import Ports
from .record import HOLDS, Data, Records, as_records, measured_records

__all__ = ["HOLDS", "Data", "Ports", "Records", "as_records", "measured_records"]
