"""The default NARX search: known terms under noise, and the measured benchmarks beside the linear baseline."""

import time
from collections.abc import Iterator
from typing import Any

import freerun as fr

from . import in_print
from .narx_systems import KNOWN
from .timing import print_table

# The search was developed on the first ten.
SEEDS = range(100, 110)


def recovery() -> Iterator[list[Any]]:
    for name, system in KNOWN.items():
        row: list[Any] = [name, len(system.terms)]
        for model in (fr.NARX(system.lags, system.lags, system.degree), fr.NARX()):
            start = time.perf_counter()
            row.append(sum(model.fit(system.record(seed)).terms.keys() == system.terms.keys() for seed in SEEDS))
            row.append((time.perf_counter() - start) / len(SEEDS))
        yield row


def benchmarks() -> Iterator[list[Any]]:
    """The search draws nothing at random, so there is no spread over seeds."""
    tanks, silverbox = fr.datasets.cascaded_tanks(), fr.datasets.silverbox()
    for name, train, tests, unit, best, models in [
        ("Tanks, V", tanks.train, [tanks.test], 1, in_print.TANKS_V, [fr.Linear(), fr.NARX()]),
        (
            "Silverbox, mV",
            silverbox.train,
            silverbox.test,
            1e3,
            in_print.shown(in_print.SILVERBOX_MV),
            [fr.Linear(), fr.NARX(10, 10, 3), fr.NARX()],
        ),
    ]:
        for model in models:
            start = time.perf_counter()
            fitted = model.fit(train)
            seconds = time.perf_counter() - start
            errors = " / ".join(f"{unit * fitted.score(test, warmup=50).rmse:.3g}" for test in tests)
            yield [name, str(model).removesuffix(", not yet fitted"), len(fitted.terms), errors, best, seconds]


if __name__ == "__main__":
    print_table(["System", "Terms", "Exact, of 10", "Seconds", "With nothing stated", "Seconds"], recovery())
    print_table(
        ["Record", "Model", "Terms", "Test RMSE, warm-up 50", "Best in print", "Seconds"],
        benchmarks(),
    )
