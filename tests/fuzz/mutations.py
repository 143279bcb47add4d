"""Ways to alter a JSON file: by its bytes, or by its structure."""

import copy
import json
import math
import re
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

CANARY = "fuzz_canary"
_NUMBERS = [0, 1, -1, 2, 7, 100, 2000, 10**4, 10**7, 2**31, 2**63, 2**64, 10**400, 0.0, -0.0, 0.5, 1.0, -1.0]
_NUMBERS += [5e-324, 1e-300, 1e-160, 1e-20, 1e9, 1e20, 1e160, 1e300, -1e300, 1.7e308, math.inf, math.nan]
_TEXTS = ["", " ", "t", "e", "1", "nan", "inf", "\0", "\0y", "\ud800", "é→", "{0}%s", "y[k-1]", "a" * 5000, "int"]
# Each of these shows if it is taken for Python, C or HTML.
_TEXTS += [f"__import__('sys').modules.setdefault('{CANARY}', 1)", f"*/\n#error {CANARY}\n/*", f"<{CANARY}>"]
_OTHERS = [None, True, False, [], [[]], [7], [0, 0], {}, {"": {}}]


def places_in(tree: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each value's path without its list positions, its container, and its key."""
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        own = f"{path}/{key if isinstance(tree, dict) else ''}"
        yield own, tree, key
        yield from places_in(value, own)


def mutated(text: str, others: Sequence[str], random: Random) -> bytes:
    if random.random() < 0.15:
        return _bytes_altered(text.encode(), random)
    tree = json.loads(text)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        tree = _renamed(tree, random) if random.random() < 0.1 else _altered(tree, random.choice(others), random)
    return json.dumps(tree).encode()


def _bytes_altered(content: bytes, random: Random) -> bytes:
    start = random.randrange(len(content))
    end, other = start + random.choice([0, 1, 1, 1, 4, 60, len(content)]), random.randrange(len(content))
    pieces = [b"", random.randbytes(1), bytes([content[start] ^ 1 << random.randrange(8)]), content[other : other + 40]]
    pieces += [b"-", b"9", b"0", b"e99", b"9" * 5000, b"[" * 100_000]
    return content[:start] + random.choice(pieces) + content[end:]


def _renamed(tree: Any, random: Random) -> Any:
    """One word is changed wherever it stands, so that the file still agrees with itself."""
    text = json.dumps(tree)
    words = re.findall(r'"(\w{1,6})"', text) or ["y"]
    new = random.choice(_TEXTS if random.random() < 0.8 else words)
    return json.loads(text.replace(f'"{random.choice(words)}"', json.dumps(new)))


def _any_place(tree: Any, random: Random) -> tuple[Any, Any]:
    """Each kind of place is as likely as any other, however long its list."""
    kinds: dict[str, list[tuple[Any, Any]]] = {}
    for path, parent, key in places_in(tree):
        kinds.setdefault(path, []).append((parent, key))
    return random.choice(random.choice(list(kinds.values())))


def _altered(tree: Any, other: str, random: Random) -> Any:
    (parent, key), draw = _any_place(tree, random), random.random()
    old = parent[key]
    if draw < 0.1:
        del parent[key]
    elif draw < 0.2:
        parent[key] = copy.deepcopy(random.choice(_OTHERS + _NUMBERS[:4] + _TEXTS[:4]))
    elif draw < 0.3:
        places = [(p, k) for _, p, k in places_in(json.loads(other))]
        donor, name = random.choice([(p, k) for p, k in places if k == key] or places)
        parent[key] = donor[name]
    elif isinstance(old, dict) and old:
        name = random.choice(list(old))
        old[random.choice(_TEXTS)] = old.pop(name) if draw < 0.7 else copy.deepcopy(old[name])
    elif isinstance(old, list) and old:
        count = random.choice([2, 3, 40, 1000]) if len(str(old)) < 300 else 2
        choices = [old[1:], old[:-1], [*old, old[-1]], old[::-1], old * count, [old], []]
        parent[key] = json.loads(json.dumps(random.choice(choices)))
    elif isinstance(old, str):
        parent[key] = random.choice(_TEXTS if draw < 0.6 else re.findall(r'"(\w+)"', other))
    elif isinstance(old, int | float) and abs(old) < 1e308 and draw < 0.5:
        parent[key] = random.choice([old + 1, old - 1, -old, old * 1000, old / 1000])
    else:
        parent[key] = random.choice(_NUMBERS)
    return tree
