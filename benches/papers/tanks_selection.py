"""How the catalogue's `cascaded_tanks` was chosen, on the training record alone, and then how it scores.

Each variant is fitted with one block of outputs missing, simulated over the whole record, and scored on that
block. The record holds only two overflows, so where the blocks end matters, and it is divided in two ways.
The first 50 samples are always kept, as the benchmark's warm-up is, since nothing else shows the initial state.
The variant with the least error over all blocks wins.
"""

import argparse
import time
from collections.abc import Iterator

import numpy as np

import freerun as fr
from freerun.catalog import tanks

from .. import in_print
from ..timing import print_table, spread
from .tanks_variants import CHOSEN, variant

WARMUP = 50
BLOCK_COUNTS = (8, 6)
STEPPING = {"integrator": "rk4", "substeps": 1}

CUBIC = ("sensor square", "sensor cube")
VARIANTS = [
    (),
    ("pump offset",),
    ("outlet height",),
    ("losses",),
    ("losses", "pump curve"),
    ("losses", "pump lag"),
    ("losses", "spill curve"),
    ("losses", "backlash"),
    ("pump offset", *CUBIC),
    ("pump offset", *CUBIC, "backlash"),
    ("pump offset", *CUBIC, "backlash", "pump lag"),
    ("pump offset", *CUBIC, "backlash", "lower brim"),
    ("outlet height", *CUBIC, "backlash", "lower brim"),
    ("pump offset", "outlet height", *CUBIC, "backlash", "lower brim"),
    ("losses", "outlet height", "sensor offset", "sensor cube", "backlash", "lower brim"),
]


def held_out_error(model: fr.ODE, train: fr.Data, blocks: int) -> float:
    """The mean square over every block, each from the fit that did not see it."""
    errors = []
    for block in np.array_split(np.arange(WARMUP, len(train)), blocks):
        kept = train.y.copy()
        kept[block] = np.nan
        fitted = model.fit(fr.Data(train.u, kept, dt=train.dt, hold=train.hold), seed=0)
        errors.extend((fitted.simulate(train, warmup=0) - train.y)[block])
    return float(np.mean(np.square(errors)))


def cross_validate(train: fr.Data) -> None:
    models = {"Worden's Model 1": tanks.tanks_model_1(**STEPPING), "Worden's Model 2": tanks.tanks_model_2(**STEPPING)}
    models |= {", ".join(effects) or "no further effect": variant(effects, **STEPPING) for effects in VARIANTS}
    pooled = {}

    def rows() -> Iterator[list[object]]:
        for name, model in models.items():
            squares = [held_out_error(model, train, blocks) for blocks in BLOCK_COUNTS]
            pooled[name] = np.sqrt(np.mean(squares))
            yield [name, len(model.free), *np.sqrt(squares), pooled[name]]

    print_table(["Held-out RMSE, V", "Unknowns", *(f"{count} blocks" for count in BLOCK_COUNTS), "Both"], rows())
    print(f"\nLeast error: {min(pooled, key=pooled.__getitem__)}.\nIn the catalogue: {', '.join(CHOSEN)}.")


def final_scores(train: fr.Data, test: fr.Data, seeds: int) -> Iterator[list[object]]:
    for make in (tanks.tanks_model_1, tanks.tanks_model_2, tanks.cascaded_tanks):
        rows = []
        for seed in range(seeds):
            start = time.perf_counter()
            fitted = make().fit(train, seed=seed)
            seconds = time.perf_counter() - start
            scores = [fitted.score(train, warmup=0), fitted.score(test, warmup=WARMUP), fitted.score(test, warmup=0)]
            rows.append([*(score.rmse for score in scores), seconds])
        yield [make.__name__, *map(spread, np.transpose(rows)), in_print.TANKS_V]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["choice", "scores"], help="run just one of the two parts")
    parser.add_argument("--seeds", type=int, default=10, help="how many fits to score")
    options = parser.parse_args()
    train, test = fr.datasets.cascaded_tanks()
    if options.only != "scores":
        cross_validate(train)
    if options.only != "choice":
        header = [
            "RMSE, V: median (range) over seeds",
            "Train",
            f"Test, warm-up {WARMUP}",
            "Test, none",
            "Seconds",
            "Best in print",
        ]
        print_table(header, final_scores(train, test, options.seeds))
