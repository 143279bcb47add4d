"""Records from files.

A file becomes a `Table` of columns (`sources`). Text and worksheets get there through a grid of cells, in which
`layout` finds the header and the samples. Only the columns asked for are then parsed, by `values`.
"""

from .records import column_names, read
from .table import FORMAT_OPTIONS

__all__ = ["FORMAT_OPTIONS", "column_names", "read"]
