"""Timing and tables, for every benchmark."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence


def fastest(*works: Callable[[], object], repeats: int = 15) -> list[float]:
    """Each one's least time in seconds. They take turns, so that a busy spell on the machine hits all alike."""
    least = [float("inf")] * len(works)
    for _ in range(repeats + 1):
        for index, work in enumerate(works):
            start = time.perf_counter()
            work()
            least[index] = min(least[index], time.perf_counter() - start)
    return least


def spread(values: Sequence[float]) -> str:
    """The median, and any range in brackets."""
    middle, least, most = (f"{pick(values):.4g}" for pick in (statistics.median, min, max))
    return middle if least == most else f"{middle} ({least} to {most})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, a row at a time."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(f'{cell:.4g}' if isinstance(cell, float) else str(cell) for cell in row)} |", flush=True)
