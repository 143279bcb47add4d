"""GP-NARX beside plain scikit-learn: the same kernel, first guess and optimiser on 1,000 points of 31 regressors."""

import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor

import freerun as fr
from freerun._models.gp.process import Kernel, usual_length

from ..grey_systems import PLANTS
from ..timing import fastest, print_table

RECORD = next(iter(PLANTS.values())).record(0, 1015)
LAGS = 15


def points() -> tuple[Any, Any]:
    u, y = ((signal - signal.mean()) / signal.std() for signal in (RECORD.u, RECORD.y))
    rows = np.arange(LAGS, len(y))[:, None]
    return np.c_[y[rows - np.arange(1, LAGS + 1)], u[rows - np.arange(LAGS + 1)]], y[LAGS:]


def ours() -> Any:
    return fr.GPNARX(LAGS, LAGS, kernel="rbf").fit(RECORD, polish=False)


def plain() -> Any:
    first = Kernel.first(("rbf",), 2 * LAGS + 1, usual_length(2 * LAGS + 1), 0.01).for_scikit_learn()
    with warnings.catch_warnings(action="ignore"):
        return GaussianProcessRegressor(first, alpha=0).fit(*points())


def measured(fit: Any) -> tuple[Any, float, float]:
    """The model, the seconds, and the MB by which the process's peak grew."""
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    model = fit()
    return model, time.perf_counter() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def plain_free_run(regressor: Any) -> None:
    known, run = points()[0], list(points()[1][:LAGS])
    for row in known:
        run.append(regressor.predict([[*run[: -LAGS - 1 : -1], *row[LAGS:]]])[0])


if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        (model, *own), (regressor, *peer) = pool.map(measured, [ours, plain])
    runs = fastest(lambda: model.simulate(RECORD), lambda: plain_free_run(regressor), repeats=5)
    figures = zip(
        ["Fit, s", "Memory, MB", "Free run, microseconds a sample"],
        [*own, 1e3 * runs[0]],
        [*peer, 1e3 * runs[1]],
        strict=True,
    )
    likelihoods = [each.log_marginal_likelihood_value_ for each in (model.regressor, regressor)]
    rows = [[name, a, b, b / a] for name, a, b in figures]
    print_table(
        ["", "freerun", "scikit-learn", "Ratio"], [*rows, ["Log likelihood", *(f"{v:.2f}" for v in likelihoods), ""]]
    )
