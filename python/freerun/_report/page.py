"""`report`, and the sections of the page that it makes."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import plots
from .._base.errors import FreerunError, FreerunWarning
from .._core import __version__
from .._data import Records, measured_records
from .._display.html import bullets, element, escaped, folded, table
from .._estimation.outliers import without_outliers
from .._estimation.report import heading
from .._io.files import PathLike, write_atomically
from .._models.base import Model, checked_model, system_of
from .._validation import Validation, validate
from ..plots._responses import of_runs
from .mathml import mathml
from .verdict import Verdict, verdict_on

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .._workflows import Ranking

_HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""
# A band takes 64 more runs, and is thinner than a line once a record is this long.
_LONGEST_WITH_BANDS = 20_000
_MOST_INPUTS_DRAWN = 3
"""Each takes a column of panels, and more do not fit across the page."""
# Text is left for the browser to draw, which has more alphabets. The salt makes one model give one page.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "freerun"}
_HARMLESS = "Glyph .* missing|.*constrained_layout not applied|Matplotlib currently does not"
_PIXELS_PER_INCH = 96
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; margin: 0; }
main { max-width: 56rem; margin: 0 auto; padding: 1.5rem 1rem 3rem; }
h1, h2, p, li, figcaption { overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; line-height: 1.25; margin: 0 0 1rem; }
h2 { font-size: 1.25rem; margin: 2.2rem 0 .6rem; padding-bottom: .2rem; border-bottom: 1px solid #ddd; }
ul { padding-left: 1.2rem; }
li { margin: .25rem 0; }
#verdict { border-left: .4rem solid var(--ink); background: var(--paper); padding: .8rem 1rem .3rem; }
#verdict h2 { color: var(--ink); border: 0; margin: 0; font-size: 1.4rem; line-height: 1.25; }
.good { --ink: #17663a; --paper: #ebf7ef; }
.care, .unproven { --ink: #845400; --paper: #fff6e0; }
.bad { --ink: #a51d1d; --paper: #fdeeee; }
table { border-collapse: collapse; margin: .6rem 0 1rem; font-size: .92rem; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem 1.1rem .25rem 0; border-bottom: 1px solid #e8e8e8; vertical-align: top; }
thead th { border-bottom-color: #888; }
tbody th { font-weight: 500; }
thead + tbody td:not(:last-child), thead th { white-space: nowrap; }
pre { background: #f6f6f6; padding: .8rem; font-size: .82rem; }
pre, .scroll { overflow-x: auto; }
math { margin: .8rem 0; font-size: 1.05rem; font-family: math, serif; }
.aligned { math-style: normal; }
mtd { padding: .25em 0; text-align: left; text-align: -webkit-left; }
.aligned > mtr > mtd:first-child { text-align: right; text-align: -webkit-right; }
.cases > mtr > mtd { padding: .1em .5em; }
figure { margin: 1.2rem 0; break-inside: avoid; }
img { display: block; max-width: 100%; }
figcaption, footer, summary { color: #595959; font-size: .88rem; }
summary { cursor: pointer; }
footer { margin-top: 3rem; }
@media (max-width: 30rem) {
  main { padding-inline: .6rem; }
  table, math { font-size: .75rem; }
  th, td { padding-right: .45rem; }
}
@media print { pre { white-space: pre-wrap; } }
"""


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

    Parameters
    ----------
    model
        Of any family.
    train
        The record that it was fitted to, or a list of them.
    test
        Records that it was not fitted to. Without these or a ranking, the verdict is at best "not proven".
    ranking
        From `fr.identify` or `fr.compare`. Without `test`, the model's score in it is the evidence.
    notes
        Sentences to show with the verdict, such as how the data were prepared.
    title
        Left out, the model's family and channels.
    path
        A file to write the page to. An existing one is replaced atomically.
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
    if (fit := checked_model(model).report) and fit.has_outliers:
        train = without_outliers(measured_records(train))
    checks = ({} if test is None else {"test": validate(model, test)}) | {"training": validate(model, train)}
    return Assessment(checks, verdict_on(checks["training"], checks.get("test"), ranking), ranking)


def page_of(assessment: Assessment, notes: Sequence[str], title: str | None) -> str:
    checks, verdict, ranking = assessment
    model = checks["training"].model
    title = title or heading(type(model).__name__, model.inputs, model.outputs, None)
    lines = [
        _HEAD,
        element("title", title),
        f"<style>{_STYLE}</style>\n</head>\n<body>\n<main>",
        element("h1", title),
        _verdict(verdict, ranking, notes),
        _errors(checks),
        _section("Model", [_equations(model), model._repr_html_(), *_behaviour(model)]),
        "" if ranking is None else _rivals(ranking),
        _validation(*next(iter(checks.items()))),
        _records(checks),
        element("footer", f"Made by freerun {__version__}."),
        "</main>\n</body>\n</html>\n",
    ]
    return "\n".join(lines)


def _verdict(found: Verdict, ranking: Any, notes: Sequence[str]) -> str:
    parts = [element("h2", found.headline), element("p", found.evidence), bullets(found.reasons)]
    remarks = notes if ranking is None else [ranking.verdict, *notes]
    parts += [element("p", remark) for remark in remarks]
    return f'<section id="verdict" class="{found.grade}">{"".join(parts)}</section>'


def _errors(checks: dict[str, Validation]) -> str:
    """`checks` is by the data's role, with the more telling first."""
    rows: list[tuple[str, ...]] = []
    for role, validation in checks.items():
        header, *own = validation.rows()
        rows = rows or [("data", *header)]
        rows += [("" if place else role, *row) for place, row in enumerate(own)]
    explanation = (
        "A free run is the model's output from the inputs alone, and is what the verdict rests on. One step ahead, "
        "the model also sees the measured outputs so far. A fit of 100 % is perfect, and the mean scores 0."
    )
    parts = [element("p", explanation), table(rows)]
    for role, validation in checks.items():
        level = 0.95 if sum(len(run.record) for run in validation.runs) <= _LONGEST_WITH_BANDS else None
        plot = partial(of_runs, validation.model, validation.runs, None, level)
        parts += _drawn(plot, f"The free run on the {role} data, and the measurements less the free run.")
    return _section("Errors", parts)


def _rivals(ranking: Any) -> str:
    caption = "Each model's error on data that it was not fitted to. The first is the one chosen."
    return _section("Ranking", [table(ranking.rows()), *_drawn(partial(plots.ranking, ranking), caption)])


def _validation(role: str, checked: Validation) -> str:
    parts = [bullets(checked.notices)]
    parts += _drawn(partial(plots.horizon, checked), "The error as the last measured output grows older.")
    tests = "The correlation tests of Billings and Voon, between the residual e and the input u."
    parts += _drawn(partial(plots.correlations, checked), f"{tests} A test fails where a bar passes the dashed limit.")
    return _section(f"Validation on the {role} data", parts)


def _records(checks: dict[str, Validation]) -> str:
    ranges = system_of(checks["training"].model).ranges
    rows = [(name, f"{low:.6g}", f"{high:.6g}") for name, (low, high) in ranges.items()]
    parts = [table([("training range", "from", "to"), *rows])] if rows else []
    for role, checked in checks.items():
        parts.append(_embedded(plots.data([run.record for run in checked.runs]), f"The {role} data."))
    return _section("Data", parts)


def _equations(model: Model) -> str:
    try:
        latex = plots.equations(model).latex
        return f'<div class="scroll">{mathml(latex)}</div>'
    except FreerunError:
        return ""
    except LookupError:
        return element("pre", latex)


def _behaviour(model: Model) -> Iterator[str]:
    if 0 < len(model.inputs) <= _MOST_INPUTS_DRAWN:
        curve = "The static curves" if system_of(model).curves else "Where the output settles under a constant input"
        yield from _drawn(partial(plots.step_response, model), "Steps from the middle of the training range.")
        yield from _drawn(partial(plots.static_curve, model), f"{curve}, over the training range.")
        yield from _drawn(partial(plots.frequency_response, model), "The frequency response.")
    search = _drawn(partial(plots.trade_off, model), "The error of the best model of each size.")
    search += _drawn(partial(plots.convergence, model), "The cost during the search.")
    if search:
        yield folded("How the search went", "".join(search))


def _drawn(plot: Callable[[], "Figure"], caption: str) -> list[str]:
    """Nothing, if the model has no such plot."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        # A step that diverges is labelled so in its figure, and a validation has its own run's warnings.
        warnings.simplefilter("ignore", FreerunWarning)
        try:
            return [_embedded(plot(), caption)]
        except FreerunError:
            return []


def _section(title: str, parts: Sequence[str]) -> str:
    return "\n".join(["<section>", element("h2", title), *parts, "</section>"])


def _embedded(figure: "Figure", caption: str) -> str:
    """An SVG inside an `img` can run nothing and fetch nothing."""
    import matplotlib

    image = io.BytesIO()
    with matplotlib.rc_context(_SVG), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", _HARMLESS)
        figure.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    width = round(figure.get_figwidth() * _PIXELS_PER_INCH)
    source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    tag = f'<img src="{source}" alt="{escaped(caption)}" width="{width}">'
    return f"<figure>{tag}{element('figcaption', caption)}</figure>"
