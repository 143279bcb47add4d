"""Worden et al.'s Fig. 6: DE and JADE on Rosenbrock's function in ten dimensions.

The paper gives neither DE's two rates nor the population, and the comparison hangs on them, so three
usual settings are drawn.
"""

import numpy as np
import scipy.optimize
from matplotlib.figure import Figure

import freerun as fr
from freerun.optimizers import DE, JADE

from ..figures import save
from ..timing import print_table

POPULATION, GENERATIONS, RUNS, PRECISION = 50, 12_000, 21, 1e-26
METHODS = {"JADE": JADE(POPULATION, GENERATIONS)} | {
    f"DE, F = {scale}, CR = {crossover}": DE(POPULATION, GENERATIONS, scale=scale, crossover=crossover)
    for scale, crossover in [(0.6, 0.9), (0.8, 0.9), (0.9, 0.9)]
}

if __name__ == "__main__":
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    needed = {}
    for name, method in METHODS.items():
        result = fr.minimize(
            lambda x: scipy.optimize.rosen(x.T), [(-5, 5)] * 10, method=method, vectorized=True, runs=RUNS, seed=0
        )
        curves = np.maximum([run.history.best for run in result.runs], 1e-30)
        needed[name] = np.where(curves[:, -1] < PRECISION, (curves >= PRECISION).sum(axis=1), np.inf)
        low, median, high = np.percentile(curves, [25, 50, 75], axis=0)
        (line,) = axes.semilogy(median, label=name)
        axes.fill_between(np.arange(len(median)), low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set(xlabel="Generation", ylabel="Best cost", title=f"10-D Rosenbrock: median and quartiles of {RUNS} runs")
    axes.legend()
    print_table(
        ["Method", f"Runs reaching {PRECISION:g}", "Median generations", "Over JADE's"],
        (
            [name, int(np.isfinite(n).sum()), float(np.median(n)), float(np.median(n) / np.median(needed["JADE"]))]
            for name, n in needed.items()
        ),
    )
    save(figure, "worden-fig-6")
