"""A file's columns, not yet parsed, and how a user's choice finds them."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..._base.errors import FreerunError, unknown_name
from ..._data.channels import folded

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    """Empty if the file gives none."""
    cells: "pl.Series"
    """Text, or values of the type that the file stores."""
    aliases: tuple[str, ...] = ()
    """Other names that choose it, along with the other columns of its matrix."""
    matrix: str = ""


@dataclass(frozen=True, eq=False)
class Table:
    columns: Sequence[Column]
    lines: "pl.Series | None" = None
    """Each sample's line or row as an editor numbers it, where the file has such."""
    line_word: str = "line"
    hint: str = ""
    """What to try when a column is not found."""
    notices: tuple[str, ...] = ()
    """What was left out or assumed."""
    may_be_one_column: bool = False
    """Whether every line, such as `1,5`, could also be a single number."""

    @property
    def names(self) -> list[str]:
        names = [column.name for column in self.columns]
        return names if any(names) else []

    def label(self, position: int) -> str:
        name = self.columns[position].name
        return f"column {name!r}" if name else f"column {position}"

    def place(self, sample: int) -> str:
        return f"sample {sample}" if self.lines is None else f"{self.line_word} {self.lines[sample]}"

    def cell(self, position: int, sample: int) -> str:
        """Names a cell and what it holds."""
        value = self.columns[position].cells[sample]
        held = "is empty" if value in (None, "") else f"holds {str(value)[:60]!r}"
        return f"{self.label(position)} {held} at {self.place(sample)}"

    def find(self, choice: object) -> list[int]:
        """The position of a column, or of each column of a matrix."""
        if isinstance(choice, str):
            if found := self._named(choice):
                return found
            if not choice.strip().isdecimal():
                known = [name for name in self.names if name]
                advice = "" if known else f" Choose by position, from 0 to {len(self.columns) - 1}."
                raise FreerunError(f"{unknown_name('column', choice, known)}{advice}{self.hint}")
            choice = int(choice)
        if isinstance(choice, bool) or not isinstance(choice, numbers.Integral):
            raise FreerunError(f"a column is chosen by its name or its position, not by {choice!r}.")
        if not 0 <= int(choice) < len(self.columns):
            raise FreerunError(
                f"there is no column {choice}: positions run from 0 to {len(self.columns) - 1}.{self.hint}"
            )
        return [int(choice)]

    def _named(self, name: str) -> list[int]:
        columns = list(enumerate(self.columns))
        found = (
            [position for position, column in columns if name and name == column.name]
            or [position for position, column in columns if name in column.aliases]
            or [
                position
                for position, column in columns
                if column.name and folded(name) in map(folded, (column.name, *column.aliases))
            ]
        )
        if len({self.columns[position].matrix or position for position in found}) > 1:
            matches = {position: self.columns[position].name for position in found}
            raise FreerunError(f"{name!r} could be any of the columns {matches}. Choose one by its position.")
        return found
