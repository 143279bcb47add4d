"""Billings and Mao (1998): section 2.2 and both examples, by the conventional method, MPOGA and exhaustive search.

Each plant is sampled with its input joined by straight lines, which is what the paper's numerators match. The
paper does not give its binary sequence's clock, so the seeds alternate between ticks of 5 and 2 samples.
"""

import argparse
import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.signal
from matplotlib.figure import Figure

import freerun as fr

from ..figures import save
from ..narx_systems import PLANTS, Plant
from ..timing import print_table, spread

CUTOFF2 = 0.0002


def form(plant: Plant, degree: int | None = None) -> fr.NARX:
    """The Hammerstein example's candidates are those of eq. 26 and u[k-3]: past outputs, inputs and their squares."""
    if plant.is_hammerstein and degree != 1:
        return fr.NARX(3, 3, 1, constant=False, extra_terms=lambda y, u, k: [u[k - lag] ** 2 for lag in range(4)])
    return fr.NARX(plant.lags, plant.lags, 1, constant=False)


def exhaustive(plant: Plant, data: fr.Data) -> set[str]:
    """The best of every subset by the paper's ranking, in NumPy and SciPy alone."""
    lead, u, y = plant.lags, data.u, data.y
    signals = [("y[k{}]", y, 1), ("u[k{}]", u, 0), *[("u[k{}]^2", u**2, 0)] * plant.is_hammerstein]
    columns = {
        name.format(-lag or ""): signal[lead - lag : len(y) - lag]
        for name, signal, first in signals
        for lag in range(first, lead + 1)
    }
    table, target, best = np.array(list(columns.values())).T, y[lead:], (np.inf, ())
    for size in range(1, len(columns) + 1):
        for chosen in itertools.combinations(range(len(columns)), size):
            values = np.zeros(len(columns))
            values[list(chosen)] = np.linalg.lstsq(table[:, chosen], target)[0]
            if np.sum((target - table @ values) ** 2) < (1 - plant.cutoff1) * target @ target:
                feedback = np.r_[1, -values[:lead]]
                start = scipy.signal.lfiltic([1], feedback, y[:lead][::-1])
                run = scipy.signal.lfilter([1], feedback, table[:, lead:] @ values[lead:], zi=start)[0]
                with np.errstate(all="ignore"):
                    best = min(best, (np.sum((target - run) ** 2) / (target @ target) + CUTOFF2 * size, chosen))
    return {list(columns)[place] for place in best[1]}


def fits(plant: Plant, seed: int) -> tuple[fr.Data, fr.Data, fr.NARX, fr.NARX]:
    """The paper's conventional model of the Hammerstein system is linear."""
    train, test = plant.records(seed, ticks=(5, 2)[seed % 2])
    conventional = form(plant, 1).fit(train, method=fr.narx.FROLS(plant.cutoff1), polish=False)
    genetic = form(plant).fit(train, method=fr.narx.MPOGA(plant.cutoff1, CUTOFF2), polish=False, seed=seed)
    return train, test, conventional, genetic


def rows(seeds: int) -> Iterator[list[Any]]:
    for name, plant in PLANTS.items():
        found, agreed, start = [], 0, time.perf_counter()
        results = [fits(plant, seed) for seed in range(seeds)]
        seconds = (time.perf_counter() - start) / seeds
        for train, test, conventional, genetic in results:
            one_step = 100 * np.mean((conventional.predict(test) - test.y) ** 2) / test.y.var()
            sizes, scores = zip(*((len(m.terms), m.score(test).nmse) for m in (conventional, genetic)), strict=True)
            found.append((sizes[0], one_step, scores[0], sizes[1], scores[1]))
            agreed += set(genetic.terms) == exhaustive(plant, train)
        yield [name, *map(spread, zip(*found, strict=True)), f"{agreed} of {seeds}", seconds]


def draw() -> Figure:
    figure = Figure(figsize=(15, 9), layout="constrained")
    for row, (name, plant) in zip(figure.subplots(3, 4), PLANTS.items(), strict=True):
        _, test, *models = fits(plant, 0)
        times = plant.dt * np.arange(150)
        truth = {"color": "0.7", "lw": 3, "label": "plant"}
        for axes in row[:2]:
            axes.plot(test.t, test.y, **truth)
        row[0].plot(test.t, models[0].predict(test), "--", lw=1, label="conventional")
        row[2].plot(times, plant.response(np.r_[0, np.ones(150)])[1:], **truth)
        frequencies = np.geomspace(1e-3, 0.2, 200) / plant.dt
        gains = scipy.signal.freqs(plant.numerator, plant.denominator, 2 * np.pi * frequencies)[1]
        row[3].loglog(
            frequencies, np.abs(gains), **truth | {"label": "linear part" if plant.is_hammerstein else "plant"}
        )
        for label, model in zip(["conventional", "MPOGA"], models, strict=True):
            row[1].plot(test.t, model.simulate(test), "--", lw=1, label=label)
            row[2].plot(times, model.step_response(150).y, "--", label=label)
            linear = model.with_params(**{term: 0 for term in model.terms if "^" in term})
            row[3].loglog(frequencies, np.abs(linear.frequency_response(frequencies)), "--", label=label)
        titles = ["one step ahead", "free run", "unit step", "gain"]
        for axes, title in zip(row, titles, strict=True):
            axes.set(title=f"{name}: {title}", xlabel="Frequency, Hz" if title == "gain" else "Time, s")
            axes.legend()
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="2 seeds, not 10")
    header = [
        "Plant",
        "Conventional terms",
        "Its one-step NMSE",
        "Its free-run NMSE",
        "MPOGA terms",
        "Its free-run NMSE",
    ]
    print_table([*header, "As exhaustive search", "Seconds"], rows(2 if parser.parse_args().quick else 10))
    save(draw(), "billings_mao")
