"""`to_latex`, in LaTeX that MathJax, KaTeX and TeX itself all read."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .._base.errors import whole_number
from .._engine.formulas import Formulas, Function, Signal, formulas_of
from .._models.base import Model, system_of
from ._checks import escaped

_GREEK = {
    *"alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi".split(),  # noqa: SIM905
    *("omega", "Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega"),
}
# These are set in math mode, since renderers disagree on what an escape means inside \text.
_SPECIAL = {
    **{letter: rf"{{\{letter}}}" for letter in "_%#&${}"},
    **{letter: f"{{{letter}}}" for letter in "<>|"},
    "\\": r"{\backslash}",
    "^": r"{\wedge}",
    "~": r"{\sim}",
}
_CALLS = {
    "abs": r"\left|{0}\right|",
    "floor": r"\left\lfloor {0}\right\rfloor",
    "sqrt": r"\sqrt{{{0}}}",
    "log1p": r"\log\left(1 + {0}\right)",
    "expm1": r"\left(\exp\left({0}\right) - 1\right)",
    "sign": r"\operatorname{{sign}}\left({0}\right)",
    "atan2": r"\operatorname{{atan2}}\left({0}, {1}\right)",
    **{name: rf"\{name}\left({{0}}, {{1}}\right)" for name in ("min", "max")},
    **{name: rf"\{name}\left({{0}}\right)" for name in ("exp", "log", "sin", "cos", "tanh")},
}
_COMPARISONS = {"less": "<", "less_equal": r"\le", "equal": "=", "not_equal": r"\ne"}
_LOGIC = {"and": r"\land", "or": r"\lor", "xor": r"\oplus"}


class Factor(NamedTuple):
    text: str
    is_number: bool = False
    takes_power: bool = True


class Term(NamedTuple):
    is_negative: bool
    factors: tuple[Factor, ...]

    def __str__(self) -> str:
        powers = Counter(factor for factor in self.factors if factor.text != "1")
        text = ""
        for factor, power in sorted(powers.items(), key=lambda pair: not pair[0].is_number):
            own = factor.text if power == 1 else f"{_base(factor)}^{{{power}}}"
            text += (r" \cdot " if factor.is_number else r" \, ") * bool(text) + own
        return text or "1"


class Math(NamedTuple):
    """A sum of products, so that signs and brackets can be set as a person would."""

    terms: tuple[Term, ...]
    condition: str | None = None
    """For a comparison, its text. As a number it is an indicator."""

    @property
    def pieces(self) -> list[str]:
        first, *rest = self.terms
        return ["-" * first.is_negative + str(first), *(f"{'-' if t.is_negative else '+'} {t}" for t in rest)]

    @property
    def term(self) -> Term:
        return self.terms[0] if len(self.terms) == 1 else Term(False, (Factor(_bracketed(str(self))),))

    @property
    def truth(self) -> str:
        return self.condition or rf"{self} \ne 0"

    def __str__(self) -> str:
        return " ".join(self.pieces)


def atom(text: str, takes_power: bool = True) -> Math:
    return Math((Term(False, (Factor(text, False, takes_power),)),))


def number(value: float, digits: int) -> Math:
    if not math.isfinite(value):
        return Math((Term(value < 0, (Factor(r"\mathrm{NaN}" if math.isnan(value) else r"\infty"),)),))
    mantissa, _, exponent = f"{abs(value):.{digits}g}".partition("e")
    text = mantissa
    if exponent:
        power = f"10^{{{int(exponent)}}}"
        text = power if mantissa == "1" else rf"{mantissa} \times {power}"
    return Math((Term(value < 0, (Factor(text, True, not exponent),)),))


def literal(text: str) -> str:
    """Any text, as it reads."""
    pieces = re.split(f"([{re.escape(''.join(_SPECIAL))}])", escaped(text))
    return "".join(_SPECIAL.get(piece) or rf"\text{{{piece}}}" for piece in pieces if piece)


def name(text: str) -> str:
    """With Greek letters and subscripts, where it is a name such as `alpha`, `k1` or `T_wall`."""
    match = re.fullmatch(r"([A-Za-z]+)(?:([0-9]+)|_([A-Za-z0-9]+))?", text)
    if not match or (match[3] and len(match[1]) > 1 and match[1] not in _GREEK):
        return literal(text)

    def word(own: str) -> str:
        return rf"\{own}" if own in _GREEK else own if len(own) == 1 or own.isdigit() else rf"\mathrm{{{own}}}"

    below = match[2] or match[3]
    return word(match[1]) + (f"_{{{word(below)}}}" if below else "")


def applied(kind: str, arguments: list[Math]) -> Math:
    a, b = arguments[0], arguments[-1]
    if kind in _CALLS:
        return atom(_CALLS[kind].format(*map(str, arguments)))
    if kind == "add":
        return Math(a.terms + b.terms)
    if kind in ("sub", "neg"):
        return Math((*a.terms[: len(a.terms) * (kind == "sub")], b.term._replace(is_negative=not b.term.is_negative)))
    if kind == "mul":
        return Math((Term(a.term.is_negative != b.term.is_negative, a.term.factors + b.term.factors),))
    if kind == "div":
        return atom(rf"\frac{{{a}}}{{{b}}}", False)
    if kind == "pow":
        is_simple = len(a.terms) == len(a.term.factors) == 1 and not a.term.is_negative
        return atom(f"{_base(a.term.factors[0]) if is_simple else _bracketed(str(a))}^{{{b}}}", False)
    if kind == "select":
        cases = rf"{arguments[1]} & \text{{if }} {a.truth} \\ {b} & \text{{otherwise}}"
        return atom(rf"\left\{{\begin{{array}}{{ll}} {cases} \end{{array}}\right\}}")
    if kind in _COMPARISONS:
        condition = f"{a} {_COMPARISONS[kind]} {b}"
    else:
        first, second = _bracketed(a.truth), _bracketed(b.truth)
        condition = rf"\lnot {first}" if kind == "not" else f"{first} {_LOGIC[kind]} {second}"
    return Math(atom(rf"\mathbf{{1}}\left[{condition}\right]").terms, condition)


def _base(factor: Factor) -> str:
    return factor.text if factor.takes_power else _bracketed(factor.text)


def _bracketed(text: str) -> str:
    return rf"\left({text}\right)"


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
    spelt = _namer()
    clock = spelt(found.clock)

    def signal(own: Signal) -> str:
        if found.is_discrete:
            return f"{spelt(own.name)}[{clock}{f'{-int(own.lag):+d}' if own.lag else ''}]"
        lag = spelt(own.lag) if isinstance(own.lag, str) else str(number(own.lag, digits))
        return f"{spelt(own.name)}({clock} - {lag})" if own.lag else spelt(own.name)

    def function(own: Function) -> str:
        reads = []
        for _, group in itertools.groupby(own.arguments, lambda argument: argument.name):
            signals = list(group)
            each, gaps = [*map(signal, signals)], {int(b.lag) - int(a.lag) for a, b in itertools.pairwise(signals)}
            reads += [*each[:2], r"\ldots", each[-1]] if len(each) > 4 and len(gaps) == 1 else each
        head = rf"\operatorname{{{own.name}}}" if reads else spelt(own.name)
        meanings[rf"& {spelt(own.name)}\text{{: {own.meaning}}}"] = None
        return rf"{head}\left({', '.join(reads)}\right)" if reads else head

    values, definitions, meanings = dict[int, Math](), [], dict[str, None]()
    for place in needed:
        kind, detail = found.listing.nodes[place]
        if kind == "number":
            values[place] = number(detail, digits)
        elif kind in ("symbol", "clock", "signal"):
            values[place] = atom(signal(detail) if kind == "signal" else spelt(detail))
        elif kind == "function":
            values[place] = atom(function(detail))
        elif kind == "rate":
            values[place] = atom(rf"\frac{{d\,{signal(detail)}}}{{d{clock}}}")
        else:
            values[place] = applied(kind, [values[argument] for argument in detail])
        if place in named:
            definitions.append((atom(signal(named[place])), values[place]))
            values[place] = definitions[-1][0]
    rows = []
    for left, right in [(values[left], values[right]) for left, right in found.equations] + definitions:
        first, *rest = _wrapped(right.pieces, " ")
        rows += [f"{left} &= {first}", *(rf"&\quad {{}} {line}" for line in rest)]
    for low, place, high in found.limits:
        opening, closing = "[" if math.isfinite(low) else "(", "]" if math.isfinite(high) else ")"
        rows.append(rf"{values[place]} &\in {opening}{number(low, digits)}, {number(high, digits)}{closing}")
    settings = (f"{spelt(own)} = {number(value, digits)}" for own, value in found.values.items())
    return rows + [f"& {line}" for line in _wrapped(settings, r", \quad ")] + list(meanings)


def _namer() -> Callable[[str], str]:
    """Where two names such as `k1` and `k_1` would look alike, the later is shown as it was typed."""
    owners: dict[str, str] = {}
    return lambda own: name(own) if owners.setdefault(name(own), own) == own else literal(own)


def _wrapped(pieces: Iterable[str], joint: str) -> list[str]:
    lines: list[str] = []
    for piece in pieces:
        if lines and len(re.sub(r"\\[A-Za-z]+|\\.|[{}^_ ]", "", lines[-1] + piece)) <= _WIDTH:
            lines[-1] += joint + piece
        else:
            lines.append(piece)
    return lines
