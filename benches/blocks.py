"""The default search for block models: random systems, process noise on a known curve, and both circuits."""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import freerun as fr

from . import in_print
from .block_systems import SATURATING, random_system
from .timing import print_table, spread


def random_systems() -> Iterator[list[Any]]:
    """With 5 % noise. The floor is reached if the error is within 1 % of the true system's."""
    ratios, seconds = [], []
    # The search was developed on the first twenty.
    for seed in range(100, 150):
        system, orders, curve = random_system(seed)
        data, start = system.record(seed, noise=0.05), time.perf_counter()
        fitted = fr.WienerHammerstein(orders, curve).fit(data, seed=seed)
        seconds.append(time.perf_counter() - start)
        ratios.append(fitted.report.rmse["y"] / np.std(data.y - system.response(data.u)))
    yield [sum(ratio < 1.01 for ratio in ratios), max(ratios), spread(seconds)]


def bare_curve(seeds: int) -> Iterator[list[Any]]:
    """The slope at zero is the one that the noise blurs most."""
    gain = SATURATING.first[0].sum() / SATURATING.first[1].sum()
    slope = (SATURATING.curve(1e-3 * gain) - SATURATING.curve(-1e-3 * gain)) / 2e-3
    for pole in (0.0, 0.6, 0.95):
        found = []
        for seed in range(seeds):
            data = SATURATING.with_process_noise(seed, 10_000, 0.4, pole)
            fits = [fr.WienerHammerstein((2, 1), fr.Sigmoids(2), own).fit(data, seed=seed) for own in (False, True)]
            found.append(
                [*(np.diff(fit.curve([-1e-3, 1e-3]))[0] / 2e-3 / slope for fit in fits), fits[1].noise.std * gain / 0.4]
            )
        yield [
            pole,
            *(f"{np.mean(each):.3f} +- {np.std(each, ddof=1) / seeds**0.5:.3f}" for each in zip(*found, strict=True)),
        ]


def circuits(seeds: int) -> Iterator[list[Any]]:
    noisy, old = fr.datasets.wiener_hammerstein_process_noise(), fr.datasets.wiener_hammerstein()
    for name, model, train, tests, warmup in [
        ("2009, orders (3, 3)", fr.WienerHammerstein((3, 3)), old.train, [old.test], 50),
        ("2009, nothing stated", fr.WienerHammerstein(), old.train, [old.test], 50),
        ("Process noise, output error", fr.WienerHammerstein((3, 3)), *noisy, 100),
        ("Process noise, likelihood", fr.WienerHammerstein((3, 3), process_noise=True), *noisy, 100),
    ]:
        found = []
        for seed in range(seeds):
            start = time.perf_counter()
            fitted = model.fit(train, seed=seed)
            found.append(
                [time.perf_counter() - start, *(1e3 * fitted.score(test, warmup=warmup).rmse for test in tests)]
            )
        seconds, *errors = map(spread, zip(*found, strict=True))
        best = in_print.WIENER_HAMMERSTEIN_MV if train is old.train else in_print.shown(in_print.PROCESS_NOISE_MV)
        yield [name, " / ".join(errors), best, seconds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer seeds")
    is_quick = parser.parse_args().quick
    print_table(["At the noise floor, of 50", "Worst error over the floor", "Seconds"], random_systems())
    print_table(
        ["Noise pole", "Slope by output error", "By likelihood", "Noise level"], bare_curve(3 if is_quick else 8)
    )
    print_table(["Circuit", "Test RMSE, mV", "Best in print", "Seconds"], circuits(1 if is_quick else 3))
