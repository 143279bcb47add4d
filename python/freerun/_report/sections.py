"""The parts of the page, each as HTML."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import plots
from .._base.errors import FreerunError, FreerunWarning
from .._display.html import bullets, element, folded, table
from .._models.base import Model, system_of
from .._validation import Validation
from ..plots._records import of_runs
from .images import embedded
from .mathml import mathml
from .verdict import Verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A band takes 64 more runs, and is thinner than a line once a record is this long.
_LONGEST_WITH_BANDS = 20_000
_MOST_INPUTS_DRAWN = 3


def verdict(found: Verdict, ranking: Any, notes: Sequence[str]) -> str:
    parts = [element("h2", found.headline), element("p", found.evidence), bullets(found.reasons)]
    if ranking is not None:
        parts.append(element("p", ranking.verdict))
    parts += [element("p", note) for note in notes]
    return f'<section id="verdict" class="{found.grade}">{"".join(parts)}</section>'


def errors(checks: dict[str, Validation]) -> str:
    """`checks` is by the data's role, with the more telling first."""
    rows: list[tuple[str, ...]] = []
    for role, validation in checks.items():
        header, *own = validation.rows()
        rows = rows or [("data", *header)]
        rows += [("" if place else role, *row) for place, row in enumerate(own)]
    parts = [
        element(
            "p",
            "A free run is the model's output from the inputs alone, and is what the verdict rests on. One step ahead, "
            "the model also sees the measured outputs so far. A fit of 100 % is perfect, and the mean scores 0.",
        ),
        table(rows),
    ]
    for role, validation in checks.items():
        level = 0.95 if sum(len(run.record) for run in validation.runs) <= _LONGEST_WITH_BANDS else None
        plot = partial(of_runs, validation.model, validation.runs, None, level)
        parts += _drawn(plot, f"The free run on the {role} data, and the measurements less the free run.")
    return _section("Errors", parts)


def model(model: Model) -> str:
    return _section("Model", [_equations(model), model._repr_html_(), *_behaviour(model)])


def rivals(ranking: Any) -> str:
    caption = "Each model's error on data that it was not fitted to. The first is the one chosen."
    return _section("Ranking", [table(ranking.rows()), *_drawn(partial(plots.ranking, ranking), caption)])


def validation(role: str, checked: Validation) -> str:
    parts = [bullets(checked.notices)]
    parts += _drawn(partial(plots.horizon, checked), "The error as the last measured output grows older.")
    parts += _drawn(
        partial(plots.correlations, checked),
        "The correlation tests of Billings and Voon, between the residual e and the input u. A test fails where a bar "
        "passes the dashed limit.",
    )
    return _section(f"Validation on the {role} data", parts)


def records(checks: dict[str, Validation]) -> str:
    model = next(iter(checks.values())).model
    ranges = system_of(model).ranges
    rows = [(name, f"{low:.6g}", f"{high:.6g}") for name, (low, high) in ranges.items()]
    parts = [table([("training range", "from", "to"), *rows])] if rows else []
    for role, checked in checks.items():
        parts.append(embedded(plots.data([run.record for run in checked.runs]), f"The {role} data."))
    return _section("Data", parts)


def _equations(model: Model) -> str:
    try:
        latex = plots.equations(model).latex
    except FreerunError:
        return ""
    try:
        return f'<div class="scroll">{mathml(latex)}</div>'
    except LookupError:
        return element("pre", latex)


def _behaviour(model: Model) -> Iterator[str]:
    if 0 < len(model.inputs) <= _MOST_INPUTS_DRAWN:
        curve = "The static curves" if system_of(model).curves else "Where the output settles under a constant input"
        yield from _drawn(partial(plots.step_response, model), "Steps from the middle of the training range.")
        yield from _drawn(partial(plots.static_curve, model), f"{curve}, over the training range.")
        yield from _drawn(partial(plots.frequency_response, model), "The frequency response.")
    search = [
        *_drawn(partial(plots.trade_off, model), "The error of the best model of each size."),
        *_drawn(partial(plots.convergence, model), "The cost during the search."),
    ]
    if search:
        yield folded("How the search went", "".join(search))


def _drawn(plot: Callable[[], "Figure"], caption: str) -> list[str]:
    """Nothing, if the model has no such plot."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        # A step that diverges is labelled so in its figure, and a validation has its own run's warnings.
        warnings.simplefilter("ignore", FreerunWarning)
        try:
            return [embedded(plot(), caption)]
        except FreerunError:
            return []


def _section(title: str, parts: Sequence[str]) -> str:
    return "\n".join(["<section>", element("h2", title), *parts, "</section>"])
