"""NARX speed and accuracy beside SysIdentPy and fastcan.

Each side gets the same lags, degree and number of terms, and both cores. SysIdentPy has no input at lag zero, so
it has a few candidates less.
"""

import argparse
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from fastcan.narx import make_narx
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS, MetaMSS
from sysidentpy.parameter_estimation import LeastSquares

import freerun as fr

from ..narx_systems import KNOWN, PLANTS
from ..timing import fastest, print_table, spread

SYSTEM = KNOWN["bilinear"]
SIZES = [(1_000, 4, 3, 10), (10_000, 6, 3, 10), (100_000, 10, 3, 15)]


def ours(data: fr.Data, lags: int, degree: int, terms: int, polish: bool = False) -> fr.NARX:
    return fr.NARX(lags, lags, degree, terms).fit(data, method=fr.narx.FROLS(), polish=polish)


def by_fastcan(data: fr.Data, lags: int, degree: int, terms: int, **options: Any) -> Any:
    """It takes its covariance-matrix shortcut only when asked to, and that is its faster way on long records."""
    u = data.u[:, None]
    return make_narx(u, data.y, terms, lags, degree, verbose=0, refine_verbose=0, **options).fit(u, data.y)


def by_sysidentpy(data: fr.Data, lags: int, degree: int, terms: int) -> Any:
    options = {"order_selection": False, "estimator": LeastSquares(), "basis_function": Polynomial(degree)}
    model = FROLS(ylag=lags, xlag=lags, n_terms=terms, **options)
    return model.fit(X=data.u[:, None], y=data.y[:, None])


def forward_regression(sizes: list[tuple[int, int, int, int]]) -> Iterator[list[Any]]:
    for samples, *form in sizes:
        data, repeats = SYSTEM.record(0, samples), 0 if samples > 10_000 else 7
        own = [lambda d=data, f=form, polish=polish: ours(d, *f, polish) for polish in (False, True)]
        plain, polished = fastest(*own, repeats=max(repeats, 2))
        peers = [
            lambda d=data, f=form, eta=eta: by_fastcan(d, *f, eta=eta) for eta in (False, True)[: 1 + bool(repeats)]
        ]
        *fastcan, sysidentpy = fastest(*peers, lambda d=data, f=form: by_sysidentpy(d, *f), repeats=repeats)
        yield [f"{samples:,}", *form, plain, polished, min(fastcan), sysidentpy, min(*fastcan, sysidentpy) / plain]


def peak_memory() -> float:
    """Of a process that does nothing but the largest forward regression, in MB."""
    code = (
        "import numpy as np, freerun as fr; u, y = np.random.default_rng(0).normal(size=(2, 100_000)); "
        "fr.NARX(10, 10, 3, 15).fit(fr.Data(u, y), method=fr.narx.FROLS(), polish=False); "
        "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
    )
    return int(subprocess.check_output([sys.executable, "-c", code])) / 1024


def free_runs() -> Iterator[list[Any]]:
    train = SYSTEM.record(0, 2000)
    models = [fit(train, 4, 3, 10) for fit in (ours, by_fastcan, by_sysidentpy)]
    for samples in (1_000, 10_000, 100_000):
        data = SYSTEM.record(1, samples)
        u, start = data.u[:, None], data.y[:4]
        times = fastest(
            lambda data=data: models[0].simulate(data),
            lambda u=u, start=start: models[1].predict(u, y_init=start),
            lambda u=u, start=start: models[2].predict(X=u, y=start[: models[2].max_lag, None]),
            repeats=3,
        )
        yield [f"{samples:,}", *(1e9 * seconds / samples for seconds in times), min(times[1:]) / times[0]]


def default_search() -> Iterator[list[Any]]:
    data = SYSTEM.record(0, 10_000)
    peer = MetaMSS(ylag=6, xlag=6, basis_function=Polynomial(3), random_state=0)
    own, theirs = fastest(
        lambda: fr.NARX(6, 6, 3).fit(data), lambda: peer.fit(X=data.u[:, None], y=data.y[:, None]), repeats=0
    )
    yield [own, len(fr.NARX(6, 6, 3).fit(data).terms), theirs, len(peer.final_model), theirs / own]


def heat_exchanger(seeds: int) -> Iterator[list[Any]]:
    for noise in (0.01, 0.05):
        errors, seconds = [], []
        for seed in range(seeds):
            train, test = PLANTS["heat exchanger"].records(seed, noise)
            start, u = time.perf_counter(), train.u[:, None]
            own = fr.NARX(3, 3, 1).fit(train)
            middle = time.perf_counter()
            peer = make_narx(u, train.y, 7, 3, 1, verbose=0).fit(u, train.y, coef_init="one_step_ahead")
            seconds.append((middle - start, time.perf_counter() - middle))
            theirs = peer.predict(test.u[:, None], y_init=test.y[:3])
            errors.append((own.score(test, warmup=3).rmse, np.sqrt(np.mean((theirs - test.y)[3:] ** 2))))
        own, theirs = zip(*errors, strict=True)
        yield [
            f"{noise:.0%}",
            spread(own),
            spread(theirs),
            np.median(own) / np.median(theirs),
            *np.median(seconds, axis=0),
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="without the 100,000 samples (5 GB) and MetaMSS")
    is_quick = parser.parse_args().quick
    warnings.simplefilter("ignore")
    print_table(["freerun's peak memory at 100,000 samples, MB"], [[round(peak_memory())]])
    header = [
        "Samples",
        "Lags",
        "Degree",
        "Terms",
        "freerun s",
        "Polished s",
        "fastcan s",
        "SysIdentPy s",
        "Peer / freerun",
    ]
    print_table(header, forward_regression(SIZES[: 3 - is_quick]))
    print_table(["Free run", "freerun ns", "fastcan ns", "SysIdentPy ns", "Peer / freerun"], free_runs())
    print_table(["Noise", "freerun RMSE", "fastcan RMSE", "Ratio", "freerun s", "fastcan s"], heat_exchanger(10))
    if not is_quick:
        print_table(["Default search s", "Terms", "MetaMSS s", "Terms", "Peer / freerun"], default_search())
