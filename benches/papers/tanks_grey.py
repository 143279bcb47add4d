"""Worden et al.'s Table 6 and Figs. 28 to 30: GP-NARX and grey boxes on the cascaded tanks, beside our defaults.

The paper's models have its lags and the kernel of greatest marginal likelihood. A seed changes only the white
box, since nothing in the fit of a process is random. All are scored after the benchmark's warm-up of 50.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import freerun as fr
from freerun.catalog import cascaded_tanks, tanks_model_1, tanks_model_2

from ..figures import save
from ..grey import coverage
from ..timing import print_table, spread

WARMUP = 50


def white(make: Callable[[], fr.ODE]) -> Callable[[fr.Data, int], Any]:
    return lambda train, seed: make().fit(train, seed=seed)


def default_grey(make: Callable[[], fr.ODE]) -> Callable[[fr.Data, int], Any]:
    return lambda train, seed: fr.GreyBox(make()).fit(train, seed=seed)


def papers_grey(make: Callable[[], fr.ODE]) -> Callable[[fr.Data, int], Any]:
    black = fr.GPNARX(10, 2, lag_multiplier=2, kernel="rbf")
    return lambda train, seed: fr.GreyBox(make(), black, "feature", states=False).fit(train, seed=seed, polish=False)


def papers_black(train: fr.Data, seed: int) -> Any:
    return fr.GPNARX(16, 15, lag_multiplier=2, kernel="rbf").fit(train, polish=False)


# With the paper's RMSE, and whether it is drawn.
MODELS = [
    ("White 1", white(tanks_model_1), 0.5115, False),
    ("White 2", white(tanks_model_2), 0.2799, False),
    ("White, `cascaded_tanks`", white(cascaded_tanks), "", False),
    ("Black, the paper's way", papers_black, 0.4550, True),
    ("Black, by default", lambda train, seed: fr.GPNARX().fit(train), 0.4550, True),
    ("Grey 1, the paper's way", papers_grey(tanks_model_1), 0.3319, True),
    ("Grey 1, by default", default_grey(tanks_model_1), 0.3319, True),
    ("Grey 2, the paper's way", papers_grey(tanks_model_2), 0.1913, True),
    ("Grey 2, by default", default_grey(tanks_model_2), 0.1913, True),
    ("Grey on `cascaded_tanks`, by default", default_grey(cascaded_tanks), "", False),
]


def draw(row: Any, name: str, model: Any, test: fr.Data) -> None:
    for axes, horizon, kind in zip(row, (1, None), ("one step ahead", "free run"), strict=True):
        lower, mean, upper = model.bands(test, horizon=horizon, warmup=None if horizon else WARMUP)
        axes.fill_between(range(len(test)), lower, upper, alpha=0.3, linewidth=0, label="95 % band")
        axes.plot(test.y, "k", linewidth=0.8, label="measured")
        axes.plot(mean, linewidth=0.8, label="model")
        nmse = 100 * np.mean((mean - test.y)[WARMUP:] ** 2) / np.var(test.y[WARMUP:])
        axes.set(title=f"{name}: {kind}, NMSE {nmse:.3g} %", ylabel="Level, V", ylim=(1, 12))


def table(rows: Iterator[Any], seeds: int) -> Iterator[list[Any]]:
    train, test = fr.datasets.cascaded_tanks()
    for name, fit, paper, is_drawn in MODELS:
        found = []
        for seed in range(1 if name.startswith("Black") else seeds):
            start = time.perf_counter()
            model = fit(train, seed)
            seconds, covered = time.perf_counter() - start, 0 if name.startswith("White") else coverage(model, test)
            found.append([model.score(test, warmup=WARMUP).rmse, covered, seconds])
        if is_drawn:
            draw(next(rows), name, model, test)
        errors, covered, seconds = map(spread, np.transpose(found))
        yield [name, errors, paper, "" if name.startswith("White") else covered, seconds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="1 seed, not 3")
    figure = Figure(figsize=(13, 15), layout="constrained")
    grid = figure.subplots(6, 2, sharex=True)
    header = ["Model", "Test RMSE, V", "Paper", "Bands cover, %", "Seconds"]
    print_table(header, table(iter(grid), 1 if parser.parse_args().quick else 3))
    grid[0, 0].legend(ncols=3)
    for axes in grid[-1]:
        axes.set_xlabel("Sample")
    save(figure, "worden-figs-28-30")
