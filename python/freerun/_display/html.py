"""Pieces of HTML for notebooks and the report. Every text that comes in is escaped."""

import html
from collections.abc import Iterable, Sequence

# A notebook typesets whatever lies between dollar signs, except inside these classes.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"


def escaped(text: object) -> str:
    """Characters that have no place in a page, such as a lone surrogate from a file's name, become U+FFFD."""
    return html.escape("".join(c if c.isprintable() or c.isspace() else "\ufffd" for c in str(text)))


def element(tag: str, text: object) -> str:
    return f"<{tag}>{escaped(text)}</{tag}>"


def table(rows: Sequence[Sequence[str]], *, has_header: bool = True) -> str:
    """The first cell of each row names it."""

    def line(row: Sequence[str], is_header: bool) -> str:
        tags = ("th" if is_header or not place else "td" for place in range(len(row)))
        cells = (f'<{t} style="text-align:left">{escaped(cell)}</{t}>' for t, cell in zip(tags, row, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    if not rows:
        return ""
    head = f"<thead>{line(rows[0], True)}</thead>" * has_header
    body = "".join(line(row, False) for row in rows[has_header:])
    return f'<div style="overflow-x:auto"><table>{head}<tbody>{body}</tbody></table></div>'


def bullets(sentences: Iterable[str]) -> str:
    items = "".join(element("li", sentence) for sentence in sentences)
    return items and f"<ul>{items}</ul>"


def folded(summary: str, content: str) -> str:
    """`content` is HTML already."""
    return f"<details>{element('summary', summary)}{content}</details>"


def panel(title: str, *parts: str) -> str:
    """One result in a notebook. `parts` are HTML already."""
    heading = f"<p>{element('strong', title)}</p>" * bool(title)
    return f'<div class="{_NO_MATHS}">{heading}{"".join(parts)}</div>'
