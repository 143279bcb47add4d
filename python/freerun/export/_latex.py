"""`to_latex`."""

import math
import re
from collections.abc import Callable, Iterable

from .._base.errors import whole_number
from .._models.base import Model
from .._models.gp import GPNARX
from .._models.greybox import GreyBox
from . import _latex_text as tex
from ._checks import as_model
from ._formulas import Formulas, Signal, formulas

# About how many characters are shown on a line.
_WIDTH = 64


def to_latex(model: Model, *, numeric: bool = False, digits: int = 6) -> str:
    r"""The model's equations as one `aligned` block, to go between `$$` or in an `equation`. It needs no SymPy.

    A Gaussian process and a grey box's black part are summarised by what they read.

    Args:
        model: A white box, or a fitted model of another family.
        numeric: Whether a white box's parameters are given by value in the equations, not listed below them.
        digits: How many significant digits a number has.

    >>> import freerun as fr
    >>> print(fr.export.to_latex(fr.NARX(terms={"y[k-1]": 0.5, "u[k-1]^2": -2.0})))
    \begin{aligned}
    y[k] &= 0.5 \, y[k-1] - 2 \, u[k-1]^{2}
    \end{aligned}
    """
    rows = _rows(as_model(model), numeric, whole_number(digits, "digits", 1, 17))
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def _rows(model: Model, numeric: bool, digits: int) -> list[str]:
    if isinstance(model, GreyBox):
        return _rows(model._white, numeric, digits) + _corrections(model, digits)
    if isinstance(model, GPNARX):
        return _process(model, digits)
    return _printed(formulas(model, numeric), digits)


def _printed(found: Formulas, digits: int) -> list[str]:
    (needed, named), name = found.plan(), _namer()
    clock = name(found.clock)

    def signal(own: Signal) -> str:
        if found.is_discrete:
            return f"{name(own.name)}[{clock}{f'{-int(own.lag):+d}' if own.lag else ''}]"
        lag = name(own.lag) if isinstance(own.lag, str) else str(tex.number(own.lag, digits))
        return name(own.name) + f"({clock} - {lag})" * bool(own.lag)

    values, definitions = dict[int, tex.Math](), []
    for place in needed:
        kind, detail = found.listing.nodes[place]
        if kind == "number":
            values[place] = tex.number(detail, digits)
        elif kind in ("symbol", "clock", "signal"):
            values[place] = tex.atom(signal(detail) if kind == "signal" else name(detail))
        elif kind == "rate":
            values[place] = tex.atom(rf"\frac{{d\,{signal(detail)}}}{{d{clock}}}")
        else:
            values[place] = tex.applied(kind, [values[argument] for argument in detail])
        if place in named:
            definitions.append((tex.atom(signal(named[place])), values[place]))
            values[place] = definitions[-1][0]
    rows = []
    for left, right in [(values[left], values[right]) for left, right in found.equations] + definitions:
        first, *rest = _wrapped(right.pieces, " ")
        rows += [f"{left} &= {first}", *(rf"&\quad {{}} {line}" for line in rest)]
    for low, place, high in found.limits:
        opening, closing = "[" if math.isfinite(low) else "(", "]" if math.isfinite(high) else ")"
        rows.append(rf"{values[place]} &\in {opening}{tex.number(low, digits)}, {tex.number(high, digits)}{closing}")
    settings = (f"{name(own)} = {tex.number(value, digits)}" for own, value in found.values.items())
    return rows + [f"& {line}" for line in _wrapped(settings, r", \quad ")]


def _namer() -> Callable[[str], str]:
    """Where two names such as `k1` and `k_1` would look alike, the later is shown as it was typed."""
    owners: dict[str, str] = {}
    return lambda own: tex.name(own) if owners.setdefault(tex.name(own), own) == own else tex.literal(own)


def _wrapped(pieces: Iterable[str], joint: str) -> list[str]:
    lines: list[str] = []
    for piece in pieces:
        if lines and len(re.sub(r"\\[A-Za-z]+|\\.|[{}^_ ]", "", lines[-1] + piece)) <= _WIDTH:
            lines[-1] += joint + piece
        else:
            lines.append(piece)
    return lines


def _process(model: GPNARX, digits: int) -> list[str]:
    count, names, rows = len(model.outputs), [tex.name(name) for name in model.outputs + model.inputs], []
    marks = [f"^{{({n + 1})}}" * (len(model._fits) > 1) for n in range(len(model._fits))]
    for name in names[:count] * (len(marks) > 1):
        parts = (
            rf"{tex.number(m.share, digits)} \, {{{name}}}{mark}[k]" for m, mark in zip(model._fits, marks, strict=True)
        )
        rows.append(f"{name}[k] &= {' + '.join(parts)}")
    for member, mark in zip(model._fits, marks, strict=True):
        reads = []
        for signal, name in enumerate(names):
            shown = f"{{{name}}}{mark * (signal < count)}"
            lags = [lag for own, lag in member.lags if own == signal]
            each = [f"{shown}[k{f'-{lag}' * bool(lag)}]" for lag in lags]
            is_even = len(lags) > 4 and lags == list(range(lags[0], lags[-1] + 1, lags[1] - lags[0]))
            reads += [*each[:2], r"\ldots", each[-1]] if is_even else each
        rows += [
            rf"{{{name}}}{mark}[k] &= \operatorname{{GP}}\left({', '.join(reads)}\right)" for name in names[:count]
        ]
    return [*rows, rf"& \text{{GP: the mean of a Gaussian process with the kernel {model._kernel}}}"]


def _corrections(model: GreyBox, digits: int) -> list[str]:
    rows = []
    for name in map(tex.name, model.outputs):
        changes = (
            rf"{tex.number(each.trust.share, digits)} \, c^{{({n})}}_{{{name}}}"
            for n, each in enumerate(model._corrections, 1)
        )
        rows.append(rf"\widehat{{{name}}} &= {name} + {' + '.join(changes)}")
    for n, each in enumerate(model._corrections, 1):
        summary = f": a {type(each.black).__name__} in {each.mode} form, which fades outside the training range"
        rows.append(rf"& c^{{({n})}}\text{{{summary}}}")
    return rows
