"""Grey boxes beside their two parts on simulated plants, with how much their 95 % bands cover; and the Silverbox."""

import argparse
import resource
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import freerun as fr

from . import in_print
from .grey_systems import PLANTS
from .timing import print_table, spread


def coverage(model: Any, record: fr.Data, warmup: int = 50) -> float:
    lower, _, upper = model.bands(record, warmup=warmup)
    return 100 * float(np.mean(((lower <= record.y) & (record.y <= upper))[warmup:]))


def plants(seeds: range) -> Iterator[list[Any]]:
    for name, plant in PLANTS.items():
        found = []
        for seed in seeds:
            train, test = plant.record(2 * seed), plant.record(2 * seed + 1, 3000)
            white, black = plant.white().fit(train, seed=seed), fr.GPNARX().fit(train)
            grey = fr.GreyBox(white).fit(train)
            errors = [model.score(test, warmup=50).nmse for model in (white, black, grey)]
            found.append([*errors, coverage(black, test), coverage(grey, test)])
        yield [name, *map(spread, zip(*found, strict=True))]


def silverbox() -> Iterator[list[Any]]:
    train, tests = fr.datasets.silverbox()
    start = time.perf_counter()
    fitted = fr.GPNARX().fit(train)
    seconds, memory = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    yield [
        " / ".join(f"{1e3 * fitted.score(test, warmup=50).rmse:.3g}" for test in tests),
        in_print.shown(in_print.SILVERBOX_MV),
        seconds,
        memory,
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="1 seed, not 2")
    # The defaults were developed on the seed 0.
    seeds = range(10, 11 if parser.parse_args().quick else 12)
    print_table(["Silverbox test RMSE, mV", "Best in print", "Seconds", "Peak MB"], silverbox())
    print_table(["Plant", "White NMSE", "GP-NARX", "Grey", "GP-NARX covers, %", "Grey covers, %"], plants(seeds))
