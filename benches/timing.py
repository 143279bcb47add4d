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


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, a row at a time."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(f'{cell:.4g}' if isinstance(cell, float) else str(cell) for cell in row)} |", flush=True)


def spread(values: Sequence[float]) -> str:
    """The median, and the range in brackets."""
    return f"{statistics.median(values):.3f} ({min(values):.3f} to {max(values):.3f})"
