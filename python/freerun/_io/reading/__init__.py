"""Records from files.

A file becomes a `Table` of columns (`sources`). Text and worksheets get there through a grid of cells, in which
`layout` finds the header and the samples. Only the columns asked for are then parsed, by `numbers` and `times`.
"""

from .options import FORMAT_OPTIONS
from .records import column_names, read

__all__ = ["FORMAT_OPTIONS", "column_names", "read"]
