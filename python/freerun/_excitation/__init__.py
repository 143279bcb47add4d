"""Which input, at which level, reveals a system's nonlinearity."""

from .result import ExcitationStudy, Trial
from .study import excitation_study

__all__ = ["ExcitationStudy", "Trial", "excitation_study"]
