"""Where the names and the samples are, among a title, settings, units and a footer."""

import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from ..._base.errors import FreerunError
from .table import Format, Table
from .values import LOOKED_AT, is_value, is_word

_UNIT = r"[kMmuµμnc]?(?:s|V|A|W|N|Pa|Hz|m|g|K|J|Wh|Ah|Nm|bar|[lL]|Ohm|Ω|rad)|[°º]\s?[CF]?|deg\s?[CF]?|C|%|-"
_UNIT_WORD = r"(?i:sec|seconds?|min|minutes?|h|hours?|volts?|amps?|amperes?|rpm|psi|ppm|counts?|units?)"
_UNITS = re.compile(rf"[(\[].*[)\]]|(?:{_UNIT}|{_UNIT_WORD})[23²³]?(?:[/*·].+)?")


class Row(NamedTuple):
    line: int
    cells: Sequence[str]
    is_comment: bool = False

    @property
    def used(self) -> int:
        """How many cells there are, not counting empty ones at the end."""
        return max((place + 1 for place, cell in enumerate(self.cells) if cell), default=0)

    def __str__(self) -> str:
        return repr(" | ".join(self.cells[: self.used])[:60])


class Layout(NamedTuple):
    names: Sequence[str]
    first_line: int
    last_line: int
    width: int
    """How many cells a sample has up to its last number. A note after that is optional."""
    notices: tuple[str, ...]
    hint: str


def find_layout(head: Sequence[Row], tail: Sequence[Row], options: Format, word: str) -> Layout:
    """`head` and `tail` are the rows at each end that are not blank, and `word` is what to call one."""
    stated = None if options.header in (None, "none") else int(options.header or 0)
    rows = [row for row in head if not row.is_comment and row.line > (stated or 0)]
    typical = [row for row in rows if any(map(is_value, row.cells))]
    if not typical:
        raise FreerunError(
            f"there are no numbers in the first {LOOKED_AT} {word}s. If they start later, give the header's {word} as "
            "header=; if they are not being told apart, give separator=."
        )
    # Settings above the samples can outnumber them, and a footer ends them, so go by the later rows.
    opening_with_value = [row for row in typical if not is_word(row.cells[0], options.missing)]
    typical = opening_with_value if len(opening_with_value) > 2 else typical
    typical = typical[len(typical) // 2 :]
    width = max(statistics.multimode(row.used for row in typical))

    def is_numeric(place: int) -> bool:
        cells = [row.cells[place] for row in typical if place < len(row.cells)]
        return sum(map(is_value, cells)) > sum(is_word(cell, options.missing) for cell in cells)

    numeric = list(filter(is_numeric, range(width))) or list(range(width))

    def judged(row: Row) -> list[str]:
        return [row.cells[place] for place in numeric if place < len(row.cells)]

    def has_values(row: Row) -> bool:
        return any(map(is_value, judged(row)))

    def is_sample(row: Row) -> bool:
        """A word in the first numeric column is a label, as in `Rate,100` or `Total,8,3`."""
        cells = judged(row)
        if not has_values(row):
            # Dashes alone are a rule, or a row of units.
            return bool("".join(cells).strip("-")) and not any(is_word(cell, options.missing) for cell in cells)
        return not is_word(cells[0], options.missing)

    def is_heading(row: Row) -> bool:
        words = sum(is_word(cell, options.missing) for cell in row.cells)
        return not has_values(row) and words >= min(2, len(numeric))

    # A lone date or number above the header belongs to the title.
    filled = (row for row in rows if is_sample(row) and sum(map(is_value, row.cells)) >= min(2, len(numeric)))
    full = next(filled, typical[0])
    headings = [row for row in head if row.line < full.line and is_heading(row)]
    if stated:
        header = next((row for row in head if row.line == stated), None)
        if header is None:
            raise FreerunError(f"header={stated} names a {word} that is blank. They are counted from 1.")
    else:
        header = _names_among(headings, width)
    below = [row for row in rows if header is None or header.is_comment or row.line > header.line]
    first = next((row for row in below if is_sample(row) and len(row.cells) > numeric[-1]), full)
    ending = [row for row in tail if not row.is_comment and row.line >= first.line]
    last = next((row for row in reversed(ending) if is_sample(row) and len(row.cells) > numeric[-1]), None)
    if last is None:
        odd = ending[-1]
        raise FreerunError(f"the last {LOOKED_AT} {word}s, such as {odd}, are not like those above. Split the file.")

    above = [row for row in below if row.line < first.line]
    if header is None and options.header is None and above and above[-1].used > min(1, width - 1):
        raise FreerunError(
            f"{word} {above[-1].line}, {above[-1]}, is neither a sample nor a name for each of the {width} columns "
            f"below it. Give header={above[-1].line} if it is the header, header='none' to leave it out, or the right "
            "separator=."
        )
    dropped = above if header and not header.is_comment else []
    dropped += [row for row in ending if row.line > last.line]
    partial = filter(has_values, dropped)
    notices = [f"{word} {row.line}, {row}, is not a whole sample and was left out." for row in partial]
    if not options.header and not header and _is_numbering(first, typical):
        advice = f"Give header={first.line} if it names the columns, or header='none'."
        notices.append(f"{word} {first.line}, {first}, was read as a sample. {advice}")
    names, hint = list[str](), f" If a {word} has names, give header=."
    if header is not None and options.header != "none":
        names = list(header.cells)
        hint = f" The names are those of {word} {header.line}; header= chooses another." if len(headings) > 1 else ""
    return Layout(names, first.line, last.line, numeric[-1] + 1, tuple(notices), hint)


def labelled_rows(table: Table, options: Format) -> list[str]:
    """A notice of a subtotal among the samples, which parsing would miss if its label's column is not chosen."""
    cells = table.columns[0].cells
    if cells.dtype != pl.String or not is_value(cells[0]):
        return []
    for sample in cells.str.contains(r"^\p{L}\D*$").arg_true().head(LOOKED_AT):
        if is_word(cells[sample], options.missing):
            label = table.cell(0, sample)
            return [f"{label}, which was read as a sample. If it is not one, leave it out with comment=."]
    return []


def _names_among(headings: Sequence[Row], width: int) -> Row | None:
    """The last heading that has a cell for every column, unless it gives their units."""
    fitting = [row for row in headings if not row.is_comment and len(row.cells) >= width]
    # np.savetxt and gnuplot write the header as a comment.
    fitting = fitting or [row for row in headings if row.is_comment and row.used == width]
    names = [row for row in fitting if not _is_units(row)]
    if not names:
        return fitting[0] if fitting else None
    # Names like `V,A` pass for units, but a row of settings above them does not fill the columns as they do.
    return names[-1] if names[-1].used >= min(width, fitting[-1].used) else fitting[-1]


def _is_units(row: Row) -> bool:
    cells = [cell for cell in row.cells if cell]
    return 2 * sum(_UNITS.fullmatch(cell) is not None for cell in cells) > len(cells)


def _is_numbering(row: Row, typical: Sequence[Row]) -> bool:
    """A data frame without names is saved under the header `0,1,2`."""
    labels = [cell for cell in row.cells if cell]
    is_count = len(labels) > 1 and labels == [str(place) for place in range(len(labels))]
    return is_count and not any(other.cells[other.used - 1].isdecimal() for other in typical if other is not row)
