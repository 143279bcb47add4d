"""What every reader takes and gives: the `Format` options, and a `Table` of columns that are not yet parsed."""

import codecs
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Self

from ..._base.errors import FreerunError, unknown_name
from ..._data.signals import folded

if TYPE_CHECKING:
    import polars as pl

SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _option(meaning: str) -> Any:
    return field(default=None, metadata={"help": meaning})


@dataclass(frozen=True)
class Format:
    """None leaves a matter to the file's own evidence."""

    separator: str | None = _option("what parts the cells: one character, 'tab', or 'space' for any run of blanks")
    decimal: str | None = _option("the decimal mark, '.' or ','; the other one then groups thousands")
    header: str | None = _option("the line that names the columns, counting from 1, or 'none'")
    comment: str | None = _option("what starts a line to leave out, besides the usual comment marks")
    missing: str | None = _option("what stands for a missing value, such as -999, besides blanks, NaN and N/A")
    date_format: str | None = _option("how dates are written: strftime codes, 'dayfirst', 'monthfirst' or 'yearfirst'")
    time_unit: str | None = _option(f"the unit of numeric times, to turn them into seconds: {', '.join(SECONDS_IN)}")
    encoding: str | None = _option("the encoding of a text file that is not Unicode or Windows-1252")
    sheet: str | None = _option("the worksheet, by name or 0-based position")

    @classmethod
    def of(cls, **options: object) -> Self:
        for name in options.keys() - FORMAT_OPTIONS.keys():
            raise unknown_name("option", name, FORMAT_OPTIONS)
        given = {name: str(value) for name, value in options.items() if value is not None}
        if "separator" in given:
            given["separator"] = _SEPARATOR_NAMES.get(given["separator"], given["separator"])
        return cls(**given)

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise FreerunError(f"separator must be one ASCII character, 'tab' or 'space', not {self.separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise FreerunError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.header not in (None, "none") and not (self.header.isdecimal() and int(self.header)):
            raise FreerunError(f"header must be a line number, counting from 1, or 'none', not {self.header!r}.")
        if self.time_unit not in (None, *SECONDS_IN):
            raise unknown_name("time_unit", self.time_unit, SECONDS_IN)
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise FreerunError(f"There is no encoding called {self.encoding!r}. Give one such as 'cp1251'.") from None


FORMAT_OPTIONS: dict[str, str] = {option.name: option.metadata["help"] for option in fields(Format)}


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
        last = len(self.columns) - 1
        if isinstance(choice, str):
            if found := self._named(choice):
                return found
            if not choice.strip().isdecimal():
                known = [name for name in self.names if name]
                advice = "" if known else f" Choose by position, from 0 to {last}."
                raise FreerunError(f"{unknown_name('column', choice, known)}{advice}{self.hint}")
            choice = int(choice)
        if isinstance(choice, bool) or not isinstance(choice, numbers.Integral):
            raise FreerunError(f"a column is chosen by its name or its position, not by {choice!r}.")
        if not 0 <= int(choice) <= last:
            raise FreerunError(f"there is no column {choice}: positions run from 0 to {last}.{self.hint}")
        return [int(choice)]

    def _named(self, name: str) -> list[int]:
        named = {position: column for position, column in enumerate(self.columns) if column.name}
        exact = [position for position, column in named.items() if name == column.name]
        aliased = [position for position, column in named.items() if name in column.aliases]
        loose = [position for position, own in named.items() if folded(name) in map(folded, (own.name, *own.aliases))]
        found = exact or aliased or loose
        if len({self.columns[position].matrix or position for position in found}) > 1:
            matches = {position: self.columns[position].name for position in found}
            raise FreerunError(f"{name!r} could be any of the columns {matches}. Choose one by its position.")
        return found
