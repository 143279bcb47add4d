"""`report`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from .._base.errors import FreerunError
from .._core import __version__
from .._data import Records
from .._display.html import element
from .._estimation.report import heading
from .._io.files import PathLike, write_atomically
from .._models.base import Model
from .._validation import Validation, validate
from . import sections
from .style import STYLE
from .verdict import Verdict, verdict_on

if TYPE_CHECKING:
    from .._workflows import Ranking

_HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""


def report(
    model: Model,
    train: Records,
    test: Records | None = None,
    *,
    ranking: "Ranking | None" = None,
    notes: Sequence[str] = (),
    title: str | None = None,
    path: PathLike | None = None,
) -> str:
    """One HTML page that says whether a model can be trusted, and shows the evidence. It needs no network or scripts.

    Args:
        model: Of any family.
        train: The record that it was fitted to, or a list of them.
        test: Records that it was not fitted to. Without these or a ranking, the verdict is at best "not proven".
        ranking: From `fr.identify` or `fr.compare`. Without `test`, the model's score in it is the evidence.
        notes: Sentences to show with the verdict, such as how the data were prepared.
        title: Left out, the model's family and channels.
        path: A file to write the page to. An existing one is replaced atomically.
    """
    if ranking is not None and not hasattr(ranking, "entries"):
        raise FreerunError(f"ranking must come from fr.identify or fr.compare, not be this {type(ranking).__name__}.")
    page = page_of(assessed(model, train, test, ranking), [notes] if isinstance(notes, str) else notes, title)
    if path is not None:
        write_atomically(path, page.encode())
    return page


class Assessment(NamedTuple):
    checks: dict[str, Validation]
    """By the data's role, with the more telling first."""
    verdict: Verdict
    ranking: "Ranking | None"


def assessed(model: Model, train: Records, test: Records | None, ranking: "Ranking | None") -> Assessment:
    checks = ({} if test is None else {"test": validate(model, test)}) | {"training": validate(model, train)}
    return Assessment(checks, verdict_on(checks["training"], checks.get("test"), ranking), ranking)


def page_of(assessment: Assessment, notes: Sequence[str], title: str | None) -> str:
    checks, verdict, ranking = assessment
    model = checks["training"].model
    title = title or heading(type(model).__name__, model.inputs, model.outputs, None)
    lines = [
        _HEAD,
        element("title", title),
        f"<style>{STYLE}</style>\n</head>\n<body>\n<main>",
        element("h1", title),
        sections.verdict(verdict, ranking, notes),
        sections.errors(checks),
        sections.model(model),
        "" if ranking is None else sections.rivals(ranking),
        sections.validation(*next(iter(checks.items()))),
        sections.records(checks),
        element("footer", f"Made by freerun {__version__}."),
        "</main>\n</body>\n</html>\n",
    ]
    return "\n".join(lines)
