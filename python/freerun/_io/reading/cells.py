"""What the text of a cell looks like. The patterns suit both Python's engine and Polars'."""

import re

MISSING = (
    *("", "nan", "-nan", "+nan", "na", "n/a", "n.a.", "nat", "null", "none", "-", "--", "---", "?", ".", "<na>"),
    *("#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!"),
)
SWITCHES = {"true": "1", "false": "0", "on": "1", "off": "0", "yes": "1", "no": "0"}
BLANK_GROUPING = " \u00a0\u202f\u2009'\u2019"
MINUS = "\u2212"


def number_pattern(decimal: str) -> str:
    """A number with this decimal mark, and perhaps grouped thousands."""
    grouping = f"[{',' if decimal == '.' else '.'}{BLANK_GROUPING}]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{grouping}[0-9]{{3}})+)"
    return rf"^[-+{MINUS}]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eEdD][-+{MINUS}]?[0-9]+)?$"


_CLOCK = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?))?"
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d\d?,? \d{4}"
_VALUE = re.compile(
    "|".join([number_pattern("."), number_pattern(","), rf"(?:{_DATE})(?:(?:t| +){_CLOCK})?", _CLOCK, "[-+]?inf"]),
    re.IGNORECASE,
)


def is_value(cell: str) -> bool:
    """Whether it is a number, a date or a time."""
    return _VALUE.fullmatch(cell) is not None


def is_word(cell: str, missing: str | None) -> bool:
    """Whether it is neither a value nor the sign of a missing one."""
    return not (is_value(cell) or cell.lower() in MISSING or cell == missing)
