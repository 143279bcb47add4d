"""The options that settle how a file is written."""

import codecs
from dataclasses import dataclass, field, fields
from typing import Any, Self

from ..._base.errors import FreerunError, unknown_name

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
