"""Stiff systems beside SciPy: agreement with Radau, and the time to fit.

SciPy's side is `least_squares` over Radau, in the logarithms of the parameters. It starts within a factor of 1.5
of the truth, and stops once it is within 1 % of freerun's cost. freerun starts from ranges of two to four decades.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import freerun as fr

from ..timing import print_table, spread


class Case(NamedTuple):
    name: str
    rates: Callable[[Sequence[Any], Any, Any], list[Any]]
    """Of the states, the input and the parameters."""
    start: dict[str, float]
    outputs: list[str]
    truth: dict[str, float]
    ranges: dict[str, tuple[float, float]]
    t: np.ndarray
    drive: Callable[[Any], Any]
    smallest: float
    """A size of state that no longer matters, for Radau's absolute tolerance."""


def lugre(states: Sequence[Any], force: Any, p: Any) -> list[Any]:
    y, v, z = states
    rate = v - p.sigma0 * abs(v) * z / (p.Fc + p.extra * np.exp(-((v / 0.01) ** 2)))
    return [v, (force - p.k * y - 0.4 * v - p.sigma0 * z - 316 * rate) / p.m, rate]


def robertson(states: Sequence[Any], _: Any, p: Any) -> list[Any]:
    a, b, c = states
    return [p.k3 * b * c - p.k1 * a, p.k1 * a - p.k3 * b * c - p.k2 * b**2, p.k2 * b**2]


CASES = [
    Case(
        "LuGre, sigma0 = 1e5",
        lugre,
        dict.fromkeys("yvz", 0.0),
        ["y"],
        {"m": 1.0, "k": 20.0, "Fc": 1.0, "extra": 0.5, "sigma0": 1e5},
        {"m": (0.1, 10), "k": (1, 1e3), "Fc": (0.1, 10), "extra": (0.03, 3), "sigma0": (1e4, 1e6)},
        0.01 * np.arange(600),
        lambda t: 2.5 * np.sin(2 * t) + 1.5 * np.sin(7.3 * t),
        1e-11,
    ),
    Case(
        "Robertson",
        robertson,
        {"a": 1.0, "b": 0.0, "c": 0.0},
        ["a", "b", "c"],
        {"k1": 0.04, "k2": 3e7, "k3": 1e4},
        {"k1": (1e-3, 10), "k2": (1e5, 1e9), "k3": (1e2, 1e6)},
        np.linspace(0, 40, 201),
        np.zeros_like,
        1e-11,
    ),
]


class Done(Exception):
    pass


def by_radau(case: Case, values: Sequence[float], rtol: float, drive: Any = None) -> np.ndarray:
    p = SimpleNamespace(**dict(zip(case.truth, values, strict=True)))
    start, tolerances = list(case.start.values()), {"rtol": rtol, "atol": case.smallest * rtol / 1e-6}
    found = solve_ivp(
        lambda t, x: case.rates(x, (drive or case.drive)(t), p), case.t[[0, -1]], start, "Radau", case.t, **tolerances
    )
    return found.y[[list(case.start).index(name) for name in case.outputs]].T


def row(case: Case, seeds: int, patience: float) -> list[object]:
    truth = np.array(list(case.truth.values()))
    clean = by_radau(case, truth, 1e-10)
    y = clean + 0.01 * clean.std(axis=0) * np.random.default_rng(0).normal(size=clean.shape)
    data = fr.Data(case.drive(case.t), y, t=case.t, hold="smooth")
    model = fr.ODE(lambda x, u, p: case.rates(x, u.u, p), case.start, case.ranges, ["u"], case.outputs)
    error = (np.abs(model.with_params(**case.truth).simulate(data) - clean).max(axis=0) / clean.std(axis=0)).max()

    costs, seconds = [], []
    for seed in range(seeds):
        start = time.perf_counter()
        costs.append(np.mean([*model.with_params().fit(data, seed=seed, progress=False).report.nmse.values()]))
        seconds.append(time.perf_counter() - start)

    def patient_drive(t: float) -> float:
        # One solve at a wild trial can outlast any patience.
        if time.perf_counter() > start + patience:
            raise Done
        return case.drive(t)

    def residuals(logs: np.ndarray) -> np.ndarray:
        scaled = ((by_radau(case, np.exp(logs), 1e-6, patient_drive) - y) / y.std(axis=0)).ravel()
        if 100 * np.mean(scaled**2) <= 1.01 * min(costs):
            raise Done
        return scaled

    start = time.perf_counter()
    try:
        least_squares(residuals, np.log(truth * 1.5 ** np.resize([1, -1], len(truth))), diff_step=1e-4)
        note = " (stopped short)"
    except Done:
        note = " (gave up)" * (time.perf_counter() > start + patience)
    theirs, floor = time.perf_counter() - start, 100 * np.mean(((clean - y) / y.std(axis=0)) ** 2)
    found = f"{sum(cost <= 1.01 * floor for cost in costs)} of {seeds}"
    return [
        case.name,
        f"{error:.1e}",
        found,
        spread(seconds),
        f"{theirs:.3g}{note}",
        theirs / float(np.median(seconds)),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--patience", type=float, default=120, help="seconds after which SciPy gives up")
    options = parser.parse_args()
    header = [
        "System",
        "Greatest gap to Radau / spread",
        "At the noise floor",
        "freerun s",
        "SciPy s",
        "SciPy / freerun",
    ]
    print_table(header, (row(case, options.seeds, options.patience) for case in CASES))
