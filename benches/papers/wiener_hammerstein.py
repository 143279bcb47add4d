"""Section 4 of Worden et al.: the verification system (Fig. 21), and the circuit by the paper's protocol (Fig. 26).

The paper's training file is not to be had, so its 10,000 samples are the first of the benchmark's estimation example.
"""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import freerun as fr

from ..block_systems import VERIFICATION
from ..figures import save
from ..timing import print_table, spread

CIRCUIT_RANGES = {"denominator": (-1, 1), "numerator": (-1, 1), "curve": (-100, 100)}


def verification() -> tuple[list[list[Any]], fr.Result]:
    """The paper does not give its record's length, or this search's ranges."""
    start = time.perf_counter()
    model, test = fr.WienerHammerstein((2, 1), fr.Polynomial(3)), VERIFICATION.record(99)
    errors = [model.fit(VERIFICATION.record(seed), seed=seed).score(test).nmse for seed in range(10)]
    middle = time.perf_counter()
    as_printed = fr.WienerHammerstein([(2, 0), (1, 0)], fr.Polynomial(3), delay=2)
    ranges = {"denominator": (-2, 2), "numerator": (-10, 10), "curve": (-100, 100)}
    method = fr.optimizers.SADE(population=90, generations=1000)
    search = as_printed.fit(VERIFICATION.record(0), method=method, ranges=ranges, polish=False, runs=10, seed=0).search
    assert search
    cases = [
        ("default", errors, middle - start),
        ("SADE", [run.cost for run in search.runs], time.perf_counter() - middle),
    ]
    return [[name, sum(nmse < 1e-12 for nmse in each), spread(each), seconds] for name, each, seconds in cases], search


def circuit(seeds: int, models: list[fr.WienerHammerstein]) -> Iterator[list[Any]]:
    records, tests = fr.datasets.wiener_hammerstein_process_noise()
    train = [records[0], records[1][: 10_000 - len(records[0])]]
    lags = [f"{signal}[k-{lag}]" for signal in "yu" for lag in range(1, 13)]
    arx = fr.NARX(terms=lags).fit(train, polish=False)
    yield ["ARX(12, 12)", *(arx.score(test, warmup=100).rmse for test in tests), "0.057 / 0.022", ""]

    model, found = fr.WienerHammerstein([(6, 5), (6, 5)], fr.Sigmoids(4), delay=2), []
    for seed in range(seeds):
        start, method = time.perf_counter(), fr.optimizers.SADE(population=370, generations=1000)
        models.append(model.fit(train, method=method, ranges=CIRCUIT_RANGES, polish=False, seed=seed))
        seconds = time.perf_counter() - start
        found.append((*(models[-1].score(test, warmup=100).rmse for test in tests), seconds))
    multisine, sweep, seconds = map(spread, zip(*found, strict=True))
    yield ["SADE", multisine, sweep, "0.044 / 0.020", seconds]


def draw(search: fr.Result, model: fr.WienerHammerstein) -> Figure:
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    for place, run in enumerate(search.runs):
        left.semilogy(run.history.mean, "b", lw=0.6, label="_" * place + "mean")
        left.semilogy(run.history.best, "r", lw=0.6, label="_" * place + "least")
    left.set(title="Fig. 21: ten SADE runs", xlabel="Generation", ylabel="NMSE, %", ylim=(None, 1e8))
    left.legend()
    inner = model.signals(fr.datasets.wiener_hammerstein_process_noise().train[0])
    order = np.argsort(inner["z1"])
    right.plot(inner["z1"][order], inner["z2"][order], ".", ms=2)
    right.set(title="Fig. 26: the circuit's curve", xlabel="z1, V", ylabel="z2, V")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="1 seed on the circuit, not 5")
    seeds, fits = 1 if parser.parse_args().quick else 5, list[fr.WienerHammerstein]()
    rows, search = verification()
    print_table(["Search", "Under 1e-12, of 10", "NMSE", "Seconds for all"], rows)
    print_table(["Model", "Multisine, V", "Sweep, V", "Paper", "Seconds"], circuit(seeds, fits))
    save(draw(search, fits[0]), "wiener_hammerstein")
