"""`identify`, which is what `freerun fit` runs, beside SysIdentPy and fastcan on measured records.

Each peer's lags, degree and number of terms are tuned by free run on the last quarter of the training record, on
standardised signals, and the winner is fitted again to the whole. fastcan's best three also get 20 steps of its
multi-step fit. All are scored on the test record after a warm-up of 50. The field records lie under FREERUN_DATA.
"""

import argparse
import itertools
import os
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from fastcan.narx import make_narx
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares

import freerun as fr

from ..timing import print_table, spread

WARMUP, MOST_IN_TUNING = 50, 12_000
GRID = [(lags, 1, terms) for lags in (1, 2, 3, 4, 6, 10, 16) for terms in (lags + 1, 2 * lags + 1)]
GRID += [*itertools.product((2, 4, 6), (2, 3), (4, 8, 14)), (10, 2, 15), (10, 2, 30), (10, 3, 30)]
# The columns, and the share that is fitted to.
FIELD = {
    "tclab_sine_test_5min_period.csv": ("Q1", "T1", "Time", 0.7),
    "tclab_step_test.csv": ("Q1", "T1", "Time", 0.7),
    "demo_data.csv": (["Ph", "Ta"], "Ti", 0, 672 / 792),
    "multipulse_hppc.xlsx": ("Current", "Voltage", "Time", 0.7),
    "dryer.dat": (0, 1, None, 0.5),
    "robot_arm.dat": (0, 1, None, 0.5),
    "Hysterese.csv": (1, 2, 0, 0.7),
}
Runner = Callable[[np.ndarray, np.ndarray], np.ndarray]


def records() -> Iterator[tuple[str, fr.Data, fr.Data]]:
    for name, (inputs, outputs, clock, share) in FIELD.items():
        data = fr.read(Path(os.environ["FREERUN_DATA"]) / "field" / name, inputs=inputs, outputs=outputs, time=clock)
        yield name, *(data.resample() if name.endswith("xlsx") else data).split(share)
    yield "Cascaded tanks", *fr.datasets.cascaded_tanks()
    for name, (train, tests, *_) in {"Bouc-Wen": fr.datasets.bouc_wen(), "Silverbox": fr.datasets.silverbox()}.items():
        yield f"{name}, multisine", train, tests.multisine
    yield "Wiener-Hammerstein 2009", *fr.datasets.wiener_hammerstein()


def by_fastcan(u: np.ndarray, y: np.ndarray, lags: int, degree: int, terms: int, is_multistep: bool = False) -> Runner:
    # Left to itself, the multi-step fit can run for hours.
    options = {"coef_init": "one_step_ahead", "max_nfev": 20} if is_multistep else {}
    model = make_narx(u, y, terms, lags, degree, verbose=0).fit(u, y, **options)
    return lambda u, y: model.predict(u[WARMUP - model.max_delay_ :], y_init=y[WARMUP - model.max_delay_ : WARMUP])[
        model.max_delay_ :
    ]


def by_sysidentpy(u: np.ndarray, y: np.ndarray, lags: int, degree: int, terms: int) -> Runner:
    xlag = lags if u.shape[1] == 1 else [[*range(1, lags + 1)]] * u.shape[1]
    model = FROLS(
        ylag=lags,
        xlag=xlag,
        n_terms=terms,
        order_selection=False,
        estimator=LeastSquares(),
        basis_function=Polynomial(degree),
    )
    lead = model.fit(X=u, y=y[:, None]).max_lag
    return lambda u, y: model.predict(X=u[WARMUP - lead :], y=y[WARMUP - lead : WARMUP, None])[lead:, 0]


def tuned(fit: Callable[..., Runner], train: fr.Data, test: fr.Data) -> float:
    """The test RMSE. A winner that fails on the test record gives way to the next, which is a favour."""
    given = train.u.reshape(len(train), -1)
    centres, spreads, level, size = (
        given.mean(axis=0),
        given.std(axis=0) + 1e-12,
        np.nanmean(train.y),
        np.nanstd(train.y),
    )

    def scaled(data: fr.Data) -> tuple[np.ndarray, np.ndarray]:
        return (data.u.reshape(len(data), -1) - centres) / spreads, (data.y.ravel() - level) / size

    def error(form: tuple[Any, ...], fitted_to: fr.Data, scored_on: fr.Data) -> float:
        try:
            u, y = scaled(scored_on)
            return float(
                np.nan_to_num(
                    size * np.sqrt(np.mean((fit(*scaled(fitted_to), *form)(u, y) - y[WARMUP:]) ** 2)),
                    nan=np.inf,
                    posinf=np.inf,
                )
            )
        except Exception:  # They raise many kinds for a form that does not suit the record.
            return np.inf

    part = train[-MOST_IN_TUNING:]
    inner = part[: 3 * len(part) // 4], part[3 * len(part) // 4 - WARMUP :]
    errors = {form: error(form, *inner) for form in GRID}
    for form in sorted(errors, key=errors.get)[: 3 * (fit is by_fastcan)]:
        errors[*form, True] = error((*form, True), *inner)
    tried = (error(form, train, test) for form in sorted(errors, key=errors.get))
    return next((found for found in tried if found < 100 * size), np.inf)


def rows(seeds: int) -> Iterator[list[Any]]:
    ratios = []
    for name, train, test in records():
        start, rankings = time.perf_counter(), [fr.identify(train, seed=seed) for seed in range(seeds)]
        middle, errors = time.perf_counter(), [ranking.best.score(test, warmup=WARMUP).rmse for ranking in rankings]
        peers = [tuned(fit, train, test) for fit in (by_sysidentpy, by_fastcan)]
        ratios.append(float(np.median(errors)) / min(peers))
        chosen = ", ".join(dict.fromkeys(ranking[0].name for ranking in rankings))
        yield [name, chosen, spread(errors), *peers, ratios[-1], (middle - start) / seeds, time.perf_counter() - middle]
    yield ["Geometric mean", "", "", "", "", float(np.exp(np.mean(np.log(ratios)))), "", ""]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="1 seed, not 2")
    warnings.simplefilter("ignore")
    header = ["Record", "Chosen", "freerun RMSE", "SysIdentPy", "fastcan", "freerun / better", "freerun s", "Peers s"]
    print_table(header, rows(1 if parser.parse_args().quick else 2))
