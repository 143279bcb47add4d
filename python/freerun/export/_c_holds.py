"""An input between its samples, as C. It follows `hold.rs` and `delay.rs`, for even samples that never end."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .._base.errors import FreerunError
from ._c_text import Scope, number

# The smooth hold reads this many samples to each side of an interval's own two.
_REACH = 7
# Each sample of a delay is eight bytes of the state.
_LONGEST_DELAY = 1_000_000

_SAMPLE = """
/* An input, `offset` samples after the one that this interval starts at. */
static double @sample(const @state *s, int input, double offset)
{
    return s->u[input][(s->newest + $depth - $latency + (long)offset) % $depth];
}
"""

_HOLDS = {
    "mean": """
/* The mean of a stepped input over a substep, which a delay can put across two samples. */
static double @mean(const @state *s, int input, double from, double to)
{
    const double whole = floor(from), first = @sample(s, input, whole);
    if (to <= whole + 1.0) return first;
    return first + (to - whole - 1.0) / (to - from) * (@sample(s, input, whole + 1.0) - first);
}
""",
    "linear": """
static double @linear(const @state *s, int input, double at)
{
    const double whole = floor(at), first = @sample(s, input, whole);
    return at == whole ? first : first + (at - whole) * (@sample(s, input, whole + 1.0) - first);
}
""",
    "smooth": """
/* The polynomial through the 16 nearest samples, or fewer near the start, in barycentric form. */
static double @smooth(const @state *s, int input, double at)
{
    const double whole = floor(at), share = at - whole, place = s->k + whole;
    double top = 0.0, bottom = 0.0, binomial = 1.0;
    int before, count, tap;
    if (share < 1e-100 || place < 0.0) return @sample(s, input, whole);
    if (share == 1.0) return @sample(s, input, whole + 1.0);
    before = place < $reach ? (int)place : $reach;
    count = before + 2 + (before < 2 ? 4 - before : before);
    for (tap = 0; tap < count; tap++) {
        const double weight = binomial / (share - (tap - before));
        top += weight * @sample(s, input, whole + (tap - before));
        bottom += weight;
        binomial *= (tap + 1.0 - count) / (tap + 1.0);
    }
    return top / bottom;
}
""",
}


class Channel(NamedTuple):
    hold: str
    late: float
    """Its delay, in samples."""

    @property
    def function(self) -> str:
        return self.hold if self.hold != "zoh" else "mean" if self.late else "sample"

    @property
    def ahead(self) -> int:
        """How many samples after an interval's first it reads."""
        return {"zoh": 0, "linear": 1, "smooth": _REACH + 1}[self.hold] - math.floor(self.late)

    @property
    def behind(self) -> int:
        return math.ceil(self.late) + (_REACH if self.hold == "smooth" else 0)

    def call(self, scope: Scope, place: int) -> str:
        """Its value at the share `at` of the interval, in the substep between the shares `from` and `to`."""
        late = f" - {number(self.late)}" if self.late else ""
        when = {"sample": "0.0", "mean": f"from{late}, to{late}"}.get(self.function, f"at{late}")
        return f"{scope.prefix}_{self.function}(s, {place}, {when})"


def window(channels: Sequence[Channel]) -> tuple[int, int]:
    """The latency, and how many samples of each input are kept."""
    if (late := max((channel.late for channel in channels), default=0)) > _LONGEST_DELAY:
        raise FreerunError(f"A delay of {late:.3g} samples is over the limit of {_LONGEST_DELAY:,}. Give a longer dt.")
    latency = max([0, *(channel.ahead for channel in channels)])
    return latency, latency + 1 + max((channel.behind for channel in channels), default=0)


def functions(scope: Scope, channels: Sequence[Channel]) -> str:
    latency, depth = window(channels)
    used = {channel.function for channel in channels}
    if not channels:
        return ""
    templates = [_SAMPLE, *(text for name, text in _HOLDS.items() if name in used)]
    return "".join(scope.fill(text, latency=latency, depth=depth, reach=_REACH) + "\n" for text in templates)
