"""Measured records, and how their channels meet a model's."""

from .record import HOLDS, Data, Records, as_records, clock_of, measured_records, signals_of, without_outputs
from .signals import Ports

__all__ = [
    "HOLDS",
    "Data",
    "Ports",
    "Records",
    "as_records",
    "clock_of",
    "measured_records",
    "signals_of",
    "without_outputs",
]
