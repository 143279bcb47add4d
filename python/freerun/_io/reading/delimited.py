"""Delimited text."""

import csv
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl
from bs4.dammit import UnicodeDammit

from ..._base.errors import FreerunError
from .layout import Layout, Row, find_layout
from .table import Column, Format, Table
from .values import LOOKED_AT, is_value

_SEPARATORS = ("\t", ";", "|", ",", " ")
_COMMENT = r"^\s*(?:#+|%+|//)"
# A spreadsheet's error, such as #N/A, starts as a comment does.
_ERROR_CELL = r"^\s*#(?:N/A|NV\b|[A-Z/0]+!)"
_LETTER = r"[^\W\d_eEdDTZ]"
_QUOTED = r'"[^"]*"'
# Between blanks, a name keeps the unit that follows it.
_BLANK_SEPARATED = re.compile(rf"{_QUOTED}|[(\[]\S*|\S+(?: [(\[][^)\]]*[)\]])?")


def read_delimited(path: Path, options: Format) -> Table:
    lines = _lines(_text(path, options.encoding), options.comment)
    if options.separator is None and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines["text"][0])):
        options, lines = replace(options, separator=declared[1]), lines[1:]
    start = int(options.header) if options.header and options.header != "none" else 0
    head = lines.filter(pl.col("line") >= start).head(LOOKED_AT)
    separator = options.separator or _separator(head.filter(~pl.col("is_comment"))["text"].to_list(), options.decimal)
    layout = find_layout(_rows(head, separator), _rows(lines.tail(LOOKED_AT), separator), options, "line")

    body = lines.filter(pl.col("line").is_between(layout.first_line, layout.last_line), ~pl.col("is_comment"))
    body = body.filter(pl.col("text").str.contains(rf'[^\s"\x{ord(separator):02x}]'))
    columns = _columns(body, separator, layout)
    notices = layout.notices
    if len(columns) == 1 and len(body) < layout.last_line - layout.first_line + 1 and (body["line"].diff() == 1).any():
        gap = body["line"].filter(body["line"].diff(-1) < -1)[0] + 1
        notices += (f"line {gap} holds no sample and was left out. Write NaN there if a sample is missing.",)
    is_ambiguous = separator == "," and not (options.separator or options.decimal or layout.names)
    is_ambiguous = is_ambiguous and body["text"].str.contains(r"^-?\d+(,\d+)?$").all()
    return Table(columns, body["line"], "line", layout.hint, notices, is_ambiguous and len(columns) == 2)


def _text(path: Path, encoding: str | None) -> str:
    decoded = UnicodeDammit(path.read_bytes(), [encoding] if encoding else [], user_encodings=["utf-8", "cp1252"])
    # A logger that loses power may leave padding at the end.
    text = (decoded.unicode_markup or "").rstrip("\0\x1a")
    if "\0" in text:
        raise FreerunError(
            "it holds NUL bytes, and is not an Excel, MATLAB, NumPy or Parquet file. Unpack it if it is compressed or, "
            "if it is text, remove them or give its encoding=."
        )
    return text


def _lines(text: str, comment: str | None) -> pl.DataFrame:
    """Those that are not blank, with their numbers."""
    whole = pl.Series("text", [text])
    whole = whole.str.replace_all(r"\r*\n|\r", "\n") if "\r" in text else whole
    line = pl.col("text")
    numbered = pl.DataFrame(whole.str.split("\n")[0].alias("text")).with_row_index("line", 1)
    lines = numbered.filter(line.str.contains(r"\S"))
    if comment:
        lines = lines.filter(~line.str.strip_chars_start().str.starts_with(comment))
    if lines.is_empty():
        raise FreerunError("it is empty.")
    lines = lines.with_columns(is_comment=line.str.contains(_COMMENT) & ~line.str.contains(_ERROR_CELL))
    return _rejoined(lines) if '"' in text else lines


def _rejoined(lines: pl.DataFrame) -> pl.DataFrame:
    """A quoted cell may run over several lines. A quote that opens no cell, as in `5" pipe`, is only a character."""
    line = pl.col("text")
    odd = lines.with_row_index().filter(line.str.count_matches('"', literal=True) % 2 == 1, ~pl.col("is_comment"))
    starts, opened = pl.repeat(True, len(lines), eager=True), None
    continued: list[int] = []
    for index, text in odd.select("index", "text").iter_rows():
        if opened is not None and re.match(r'(?:[^"]|"")*"(?:$|[\s,;|])', text):
            continued += range(opened + 1, index + 1)
            opened = None
        elif re.search(r'(?:^|[\t,;|])"(?:[^"]|"")+$', text):
            opened = index
    if not continued:
        return lines
    groups = lines.group_by(starts.scatter(continued, False).cum_sum().alias("group"), maintain_order=True)
    return groups.agg(pl.col("line").first(), line.str.join(" "), pl.col("is_comment").first()).drop("group")


def _split(text: str, separator: str) -> list[str]:
    if separator == " ":
        return [cell.strip('"') for cell in _BLANK_SEPARATED.findall(text)]
    return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]


def _rows(lines: pl.DataFrame, separator: str) -> list[Row]:
    rows = [
        Row(line, _split(re.sub(_COMMENT, "", text) if is_comment else text, separator), is_comment)
        for line, text, is_comment in lines.iter_rows()
    ]
    return [row for row in rows if row.used]


def _separator(lines: Sequence[str], decimal: str | None) -> str:
    """The one that leaves the fewest cells with digits that are neither values nor notes."""
    samples = [line for line in lines if re.search(r"\d", line)]
    samples = samples[len(samples) // 2 :][:50]

    def misfit(separator: str) -> tuple[bool, int, bool]:
        rows = [_split(line, separator) for line in samples]
        strays = [cell for row in rows for cell in row if not is_value(cell) and not re.search(_LETTER, cell)]
        lost = sum(re.search(r"\d", cell) is not None for cell in strays)
        is_barren = not any(is_value(cell) for row in rows for cell in row)
        is_idle = 2 * sum(len(row) > 1 for row in rows) <= len(rows)
        # `1,5` and `1 250` are values as they stand, so only the header can show that they are not to be split.
        return is_barren, lost, is_idle or (separator == "," and _has_one_name(lines, rows))

    return min((mark for mark in _SEPARATORS if mark != decimal or '"' in "".join(samples)), key=misfit)


def _has_one_name(lines: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    words = [line for line in lines if not is_value(line.strip())]
    return bool(words) and not any("," in line for line in words) and all(len(row) <= 2 for row in rows)


def _columns(body: pl.DataFrame, separator: str, layout: Layout) -> list[Column]:
    text = body["text"]
    if text.str.contains("#", literal=True).any():
        text = text.str.replace(r'\s+#\s[^"]*$', "")
    is_quoted = text.str.contains('"', literal=True).any()
    if separator == " ":
        cells = text.str.extract_all(rf"{_QUOTED}|\S+")
    elif is_quoted:
        mark = rf"\x{ord(separator):02x}"
        cells = (text + separator).str.extract_all(rf" *(?:{_QUOTED})+ *{mark}|[^{mark}]*{mark}")
    else:
        cells = text.str.split(separator)

    counts = cells.list.len()
    padding = None if not is_quoted else ' \t\u00a0"' + separator
    places = range(max(counts.sort()[-1], len(layout.names)))
    found = [cells.list.get(place, null_on_oob=True).str.strip_chars(padding).fill_null("") for place in places]
    usual = max(counts.mode())
    # A separator that ends every line must not pass for a missing last cell.
    lacks_last = (counts == layout.width) & text.str.ends_with(separator) & (usual > layout.width)
    is_ragged = (counts < layout.width) | lacks_last
    for place in range(layout.width, len(found)):
        # Beyond the usual cells, a note or a named extra is harmless. A number may be one that was pushed along.
        if place >= len(layout.names) or not layout.names[place] or separator == " ":
            is_ragged |= (counts > usual) & found[place].str.contains(r"^[-+]?[\d.]")
    if is_ragged.any():
        row = is_ragged.arg_true()[0]
        raise FreerunError(
            f"line {body['line'][row]}, {text[row][:60]!r}, has {counts[row]} cell(s) where {usual} are usual. "
            f"Correct it, leave such lines out with comment=, or give separator= if it is not {separator!r}."
        )
    names = [*layout.names, *[""] * len(found)]
    while not names[len(found) - 1] and (found[-1] == "").all():
        found.pop()
    if separator == " " and layout.names and len(layout.names) != usual:
        raise FreerunError(
            f"the header has {len(layout.names)} words for {usual} columns, so its names cannot be told apart. "
            "Quote those with spaces in them, or give header='none' and choose columns by position."
        )
    return [Column(name, column) for name, column in zip(names, found, strict=False)]
