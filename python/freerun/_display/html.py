"""Pieces of HTML for notebooks and the report. Every text that comes in is escaped."""

import html
from collections.abc import Iterable, Sequence

# A notebook typesets whatever lies between dollar signs, except inside these classes.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"


def escaped(text: object) -> str:
    """Characters that have no place in a page, such as a lone surrogate from a file's name, become U+FFFD."""
    return html.escape("".join(c if c.isprintable() or c.isspace() else "\ufffd" for c in str(text)))


def element(tag: str, text: object, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{escaped(text)}</{tag}>"


def table(rows: Sequence[Sequence[str]], *, has_header: bool = True) -> str:
    """The first cell of each row names it."""
    if not rows:
        return ""
    head = f"<thead>{_row(rows[0], 'th')}</thead>" if has_header else ""
    body = "".join(_row(row, "td") for row in (rows[1:] if has_header else rows))
    return f'<div style="overflow-x:auto"><table>{head}<tbody>{body}</tbody></table></div>'


def _row(row: Sequence[str], tag: str) -> str:
    cells = (element(tag if place else "th", cell, ' style="text-align:left"') for place, cell in enumerate(row))
    return f"<tr>{''.join(cells)}</tr>"


def bullets(sentences: Iterable[str]) -> str:
    items = "".join(element("li", sentence) for sentence in sentences)
    return items and f"<ul>{items}</ul>"


def folded(summary: str, content: str) -> str:
    """`content` is HTML already."""
    return f"<details>{element('summary', summary)}{content}</details>"


def panel(title: str, *parts: str) -> str:
    """One result in a notebook. `parts` are HTML already."""
    heading = f"<p>{element('strong', title)}</p>" if title else ""
    return f'<div class="{_NO_MATHS}">{heading}{"".join(parts)}</div>'
