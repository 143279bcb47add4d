"""`to_latex`."""

import itertools
import math
import re
from collections.abc import Callable, Iterable

from .._base.errors import whole_number
from .._engine.formulas import Formulas, Function, Signal, formulas_of
from .._models.base import Model, system_of
from . import _latex_text as tex

# About how many characters are shown on a line.
_WIDTH = 64


def to_latex(model: Model, *, numeric: bool = False, digits: int | None = None) -> str:
    r"""The model's equations as one `aligned` block, to go between `$$` or in an `equation`. It needs no SymPy.

    A Gaussian process and a grey box's black part are summarised by what they read.

    Parameters
    ----------
    model
        A white box, or a fitted model of another family.
    numeric
        Whether a white box's parameters are given by value in the equations, not listed below them.
    digits
        How many significant digits a number has. Left out, six, or as many more as offsets in the data need.

    Examples
    --------
    >>> import freerun as fr
    >>> print(fr.export.to_latex(fr.NARX(terms={"y[k-1]": 0.5, "u[k-1]^2": -2.0})))
    \begin{aligned}
    y[k] &= 0.5 \, y[k-1] - 2 \, u[k-1]^{2}
    \end{aligned}
    """
    found = formulas_of(system_of(model), numeric)
    rows = _printed(found, min(found.digits, 17) if digits is None else whole_number(digits, "digits", 1, 17))
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def _printed(found: Formulas, digits: int) -> list[str]:
    needed, named = found.plan()
    name = _namer()
    clock = name(found.clock)

    def signal(own: Signal) -> str:
        if found.is_discrete:
            return f"{name(own.name)}[{clock}{f'{-int(own.lag):+d}' if own.lag else ''}]"
        lag = name(own.lag) if isinstance(own.lag, str) else str(tex.number(own.lag, digits))
        return f"{name(own.name)}({clock} - {lag})" if own.lag else name(own.name)

    def function(own: Function) -> str:
        reads = []
        for _, group in itertools.groupby(own.arguments, lambda argument: argument.name):
            signals = list(group)
            each, gaps = [*map(signal, signals)], {int(b.lag) - int(a.lag) for a, b in itertools.pairwise(signals)}
            reads += [*each[:2], r"\ldots", each[-1]] if len(each) > 4 and len(gaps) == 1 else each
        head = rf"\operatorname{{{own.name}}}" if reads else name(own.name)
        meanings[rf"& {name(own.name)}\text{{: {own.meaning}}}"] = None
        return rf"{head}\left({', '.join(reads)}\right)" if reads else head

    values, definitions, meanings = dict[int, tex.Math](), [], dict[str, None]()
    for place in needed:
        kind, detail = found.listing.nodes[place]
        if kind == "number":
            values[place] = tex.number(detail, digits)
        elif kind in ("symbol", "clock", "signal"):
            values[place] = tex.atom(signal(detail) if kind == "signal" else name(detail))
        elif kind == "function":
            values[place] = tex.atom(function(detail))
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
    return rows + [f"& {line}" for line in _wrapped(settings, r", \quad ")] + list(meanings)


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
