"""How often error bars hold the truth, their cost, the calibration of posteriors, and what the evidence picks."""

import argparse
import time
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.stats import kstest

import freerun as fr
from freerun._models.narx import model as narx_model
from freerun._models.whitebox import diagnosis

from .systems import bouc_wen, chirp_record
from .timing import print_table
from .uncertain_systems import COVERED, FRICTIONS, SPRINGS, Case


def covered(case: Case, colour: float, seeds: range) -> np.ndarray:
    """For each parameter, the percentage of 95 % intervals that hold the truth."""
    fits = (case.model.fit(case.record(seed, colour), seed=seed) for seed in seeds)
    return 100 * np.mean(
        [[abs(f.params[n] - v) < 1.96 * f.stderr[n] for n, v in case.truth.items()] for f in fits], axis=0
    )


def overhead(model: Any, data: fr.Data) -> float:
    """The time that the standard errors take, in percent of the rest of the fit."""
    home, name = (narx_model, "_uncertainty") if isinstance(model, fr.NARX) else (diagnosis, "uncertainty")
    work, spent = getattr(home, name), []

    def timed(*arguments: Any) -> Any:
        start, found = time.perf_counter(), work(*arguments)
        spent.append(time.perf_counter() - start)
        return found

    shares = []
    with patch.object(home, name, timed):
        for seed in range(9):
            start = time.perf_counter()
            model.fit(data, seed=seed)
            shares.append(100 * spent[-1] / (time.perf_counter() - start - spent[-1]))
    return float(np.median(shares))


def coverage(records: int) -> Iterator[list[Any]]:
    for name, case in COVERED.items():
        shares = (covered(case, colour, range(1000, 1000 + records)) for colour in (0.0, 0.9))
        yield [
            name,
            *(f"{own.min():.1f} to {own.max():.1f}" for own in shares),
            overhead(case.model, case.record(0, 0.9)),
        ]
    yield ["NARX, with its terms searched for", "", "", overhead(fr.NARX(), COVERED["NARX"].record(0))]
    yield ["Bouc-Wen, 30,000 samples", "", "", overhead(bouc_wen(), chirp_record())]


def ranks(case: Case, trials: range) -> np.ndarray:
    """Simulation-based calibration: where a truth that is drawn from the prior falls among the samples."""
    found = []
    for seed in trials:
        random = np.random.default_rng([seed, 2])
        truth = {name: value / 3 * 16 ** random.random() for name, value in case.truth.items()}
        data = case._replace(truth=truth).record(seed, random.uniform(0, 0.9), 0.2)[:300]
        samples = case.model.posterior(data, seed=seed).samples
        found.append([np.mean(samples[name] < value) for name, value in truth.items()])
    return np.array(found)


def calibration(trials: int) -> Iterator[list[Any]]:
    for name in ("linear", "Duffing"):
        found = ranks(SPRINGS[name], range(trials))
        yield [name, trials, ", ".join(f"{kstest(own, 'uniform').pvalue:.2f}" for own in found.T)]


def evidence(trials: int) -> Iterator[list[Any]]:
    for cases in (FRICTIONS, SPRINGS):
        models = {name: case.model for name, case in cases.items()}
        for name, case in cases.items():
            start = time.perf_counter()
            picks = [
                fr.average(models, case.record(seed, 0.5, 0.02), seed=seed).best for seed in range(100, 100 + trials)
            ]
            yield [name, f"{picks.count(name)} of {trials}", (time.perf_counter() - start) / trials]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a fifth of the trials")
    share = 5 if parser.parse_args().quick else 1
    print_table(
        ["Model", "Covered, white noise, %", "Covered, AR(1) at 0.9, %", "Added time, %"], coverage(200 // share)
    )
    print_table(
        ["Calibration on", "Trials", "Kolmogorov-Smirnov p of each parameter's ranks"], calibration(200 // share)
    )
    print_table(["True model", "Picked", "Seconds for the three"], evidence(10 // share))
