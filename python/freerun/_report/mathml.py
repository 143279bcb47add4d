"""The LaTeX that `fr.export.to_latex` writes, as MathML, which a browser typesets without a script."""

import re
import unicodedata
from collections import deque

from .._display.html import element

_WITH_ARGUMENT = r"\\(?:text|mathrm|operatorname|begin|end)\{[^{}]*\}(?:\{ll\})?"
_TOKEN = re.compile(rf"{_WITH_ARGUMENT}|\\[A-Za-z]+|\\.|\d+(?:\.\d+)?|\S", re.DOTALL)
_ARITHMETIC = {"-": "\N{MINUS SIGN}", r"\times": "\N{MULTIPLICATION SIGN}", r"\cdot": "\N{DOT OPERATOR}"}
_RELATIONS = {r"\le": "≤", r"\ne": "≠", r"\in": "∈"}
_LOGIC = {r"\land": "∧", r"\lor": "\N{LOGICAL OR}", r"\lnot": "¬", r"\oplus": "⊕"}
_OPERATORS = _ARITHMETIC | _RELATIONS | _LOGIC | {r"\lfloor": "⌊", r"\rfloor": "⌋", r"\ldots": "…"}
_TEXTS = {r"\backslash": "\\", r"\wedge": "^", r"\sim": "~", r"\infty": "∞"}
_HAT, _BOLD = '<mover accent="true">{}<mo>^</mo></mover>', '<mrow style="font-weight:bold">{}</mrow>'
_WRAPPERS = {r"\sqrt": "<msqrt>{}</msqrt>", r"\widehat": _HAT, r"\mathbf": _BOLD}
_FUNCTIONS = {"min", "max", "exp", "log", "sin", "cos", "tanh"}
_SPACES = {r"\,": 0.17, r"\quad": 1.0}
_ENDS = ("}", "&", "\\\\", r"\right", r"\end{aligned}", r"\end{array}")


def mathml(latex: str) -> str:
    """Raises LookupError on a command that it does not know."""
    return f'<math displaystyle="true">{_row(deque(_TOKEN.findall(latex)))}</math>'


def _row(tokens: deque[str]) -> str:
    items: list[str] = []
    while tokens and tokens[0] not in _ENDS:
        if tokens[0] in ("^", "_"):
            tag = "msup" if tokens.popleft() == "^" else "msub"
            items[-1] = f"<{tag}>{items[-1]}{_item(tokens)}</{tag}>"
        else:
            items.append(_item(tokens))
    # A special character of a name stands alone in braces, and takes none of an operator's spacing.
    text = re.sub(r"^<mo[^>]*>([^<]*)</mo>$", r"<mtext>\1</mtext>", "".join(items))
    return f"<mrow>{text}</mrow>"


def _item(tokens: deque[str]) -> str:
    token = tokens.popleft()
    command, _, argument = token.removesuffix("}").partition("{")
    if token == "{":
        group = _row(tokens)
        tokens.popleft()
        return group
    if command == r"\begin":
        return _table(tokens, is_aligned=argument == "aligned")
    if token == r"\left":
        opening, inside, _, closing = tokens.popleft(), _row(tokens), tokens.popleft(), tokens.popleft()
        # Only what is taller than a line needs its brackets stretched.
        is_tall = "<mfrac>" in inside or "<mtable" in inside
        return f"<mrow>{_operator(opening, is_tall)}{inside}{_operator(closing, is_tall)}</mrow>"
    if token == r"\frac":
        return f"<mfrac>{_item(tokens)}{_item(tokens)}</mfrac>"
    if token in _WRAPPERS:
        return _WRAPPERS[token].format(_item(tokens))
    if command in (r"\text", r"\mathrm", r"\operatorname"):
        # MathML drops the spaces at the ends of a text.
        return element("mtext", argument.replace(" ", "\N{NO-BREAK SPACE}"))
    return _symbol(token)


def _symbol(token: str) -> str:
    word = token.removeprefix("\\")
    if token in _SPACES:
        return f'<mspace width="{_SPACES[token]}em"></mspace>'
    if token in _TEXTS or word in _FUNCTIONS:
        return element("mtext", _TEXTS.get(token, word))
    if token in _OPERATORS or not word[0].isalnum():
        return _operator(token, False)
    if token == word:
        return element("mn" if word[0].isdigit() else "mi", word)
    case = "CAPITAL" if word[0].isupper() else "SMALL"
    return element("mi", unicodedata.lookup(f"GREEK {case} LETTER {word.upper().replace('LAMBDA', 'LAMDA')}"))


def _operator(token: str, is_stretchy: bool) -> str:
    return element("mo", _OPERATORS.get(token, token.removeprefix("\\")), "" if is_stretchy else ' stretchy="false"')


def _table(tokens: deque[str], is_aligned: bool) -> str:
    body, end = "", ""
    while not end.startswith(r"\end"):
        body += f"<mtd>{_row(tokens)}</mtd>"
        end = tokens.popleft()
        if end == "\\\\":
            body += "</mtr><mtr>"
    return f'<mtable class="{"aligned" if is_aligned else "cases"}"><mtr>{body}</mtr></mtable>'
