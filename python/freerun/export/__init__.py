"""A model in other forms: C source, a linear system for SciPy or python-control, and equations."""

from ._c import to_c
from ._latex import to_latex
from ._linear import to_control, to_scipy
from ._sympy import to_sympy

__all__ = ["to_c", "to_control", "to_latex", "to_scipy", "to_sympy"]
