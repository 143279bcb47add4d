"""Numbers, names and graphs as C."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from string import Template
from typing import Any

from .._tracing import Node
from ._checks import escaped

_TRUTHS = {
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "and": "{0} && {1}",
    "or": "{0} || {1}",
    "xor": "!{0} != !{1}",
    "not": "!{0}",
}
_NUMBERS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "abs": "fabs({0})",
    "sign": "{0} > 0.0 ? 1.0 : {0} < 0.0 ? -1.0 : {0}",
    # Unlike fmin and fmax, these pass a NaN on, so that a divergence is never hidden.
    "min": "{0} < {1} || isnan({0}) ? {0} : {1}",
    "max": "{0} > {1} || isnan({0}) ? {0} : {1}",
    "select": "{0} ? {1} : {2}",
    # These come only from the derivative of abs, where one argument is a bare sign.
    "bit_and": "signbit({0}) && signbit({1}) ? -0.0 : 0.0",
    "bit_xor": "(!signbit({0}) == !signbit({1}) ? 1.0 : -1.0) * (fabs({0}) + fabs({1}))",
    "pow": "pow({0}, {1})",
    "atan2": "atan2({0}, {1})",
    **{name: name + "({0})" for name in ("floor", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh")},
}


@dataclass(frozen=True)
class Scope:
    """Where a part of a model goes in the file."""

    name: str
    """The user's, which the macros begin with."""
    path: str = ""
    """Such as "_upstream". It is empty for the whole model, whose functions are the public ones."""

    def inner(self, label: str) -> "Scope":
        return Scope(self.name, f"{self.path}_{label}")

    @property
    def prefix(self) -> str:
        return self.name + self.path

    def fill(self, template: str, /, **values: Any) -> str:
        """`@` begins a name of this part, `^` a macro of the file, and `$` a value, which is inserted as it is."""
        template = template.replace("@", f"{self.prefix}_").replace("^", f"{self.name.upper()}_")
        return Template(template.lstrip("\n")).substitute(values, link="static " if self.path else "")


@dataclass(frozen=True)
class Part:
    """C for a type `state` and the functions `init` and `step`, each named after a scope's prefix."""

    types: str
    code: str
    latency: int = 0
    notes: tuple[str, ...] = ()
    """Sentences for the file's first comment."""


def number(value: float) -> str:
    text = repr(float(value)) if math.isfinite(value) else "NAN" if math.isnan(value) else "HUGE_VAL"
    return f"(-{text.lstrip('-')})" if value < 0 or text[0] == "-" else text


def numbers(values: Iterable[float]) -> str:
    return ", ".join(number(value).strip("()") for value in values)


def quoted(text: str) -> str:
    """A user's name for a comment, which it cannot end, nest or continue by a backslash or a trigraph."""
    text = escaped(text.replace("\\", "\\\\").replace('"', '\\"'))
    return '"' + re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", r"\\", text) + '"'


def statements(listed: tuple[Sequence[Node], Sequence[int]], variables: Sequence[str], targets: Sequence[str]) -> str:
    """Sets each target to a result of the graph. Every variable is read before any target is written."""
    nodes, results = listed
    names, lines = list[str](), list[str]()
    for place, (kind, detail) in enumerate(nodes):
        if kind == "number":
            names.append(number(detail))
            continue
        if kind == "variable":
            value = variables[detail]
        else:
            value = (_TRUTHS.get(kind) or _NUMBERS[kind]).format(*(names[argument] for argument in detail))
        names.append(f"v{place}")
        lines.append(f"const {'int' if kind in _TRUTHS else 'double'} v{place} = {value};")
    lines += [f"{target} = {names[result]};" for target, result in zip(targets, results, strict=True)]
    return "\n".join(f"    {line}" for line in lines)


def elements(array: str, count: int) -> list[str]:
    return [f"{array}[{index}]" for index in range(count)]
