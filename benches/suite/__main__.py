"""How often the default search finds the best known cost, and how soon, beside the fastest peer.

The peer is SciPy's differential evolution (32 members, recombination 0.95) on the lane-vectorised numba
kernel. It is given every advantage: its compilation is not timed, and it is told the hold, the step, the log
scales and the cost to stop at. If it converges elsewhere it starts again. freerun's time is a whole `fit` of
a new model, with tracing, compiling, finding the hold, checking the step and deciding to stop.
"""

import argparse
import time
import warnings
from collections.abc import Callable

import numpy as np
from scipy.optimize import differential_evolution

import freerun as fr

from ..peers import numba_kernels
from ..timing import print_table
from . import held_out, tuning
from .making import Maker, Problem


def nmse(fitted: fr.ODE) -> float:
    return float(np.mean([*fitted.report.nmse.values()]))


def peer_of(problem: Problem, best: fr.ODE) -> Callable[[int, float], float]:
    """A function of seed and patience, giving the seconds to reach the target, or infinity."""
    model, data = problem.model, problem.data
    y, values = (
        data.y.reshape(len(data), -1),
        np.array([(best.params | best.initial[0])[name] for name in model.free]),
    )
    for substeps in (1, 2, 4, 8, 16):
        cost, inputs = (
            numba_kernels.kernels(model, substeps)[0],
            numba_kernels.stage_inputs(data, problem.hold, substeps),
        )
        if (floor := cost(values[None], inputs, y, data.dt)[0]) < nmse(best) * (1 + problem.tolerance):
            break
    target = max(floor, nmse(best)) * (1 + problem.tolerance)
    ranges = list(model._graph.free.values())
    is_log = np.array([r.is_log for r in ranges])
    bounds = np.array([np.log([r.low, r.high]) if r.is_log else [r.low, r.high] for r in ranges])

    def costs(columns: np.ndarray) -> np.ndarray:
        candidates = columns.T.copy()
        candidates[:, is_log] = np.exp(candidates[:, is_log])
        return np.nan_to_num(cost(candidates, inputs, y, data.dt), nan=1e30, posinf=1e30).clip(max=1e30)

    def run(seed: int, patience: float) -> float:
        random, start = np.random.default_rng(seed), time.perf_counter()
        while time.perf_counter() < start + patience:
            found = differential_evolution(
                costs,
                bounds,
                init=random.uniform(*bounds.T, (32, len(bounds))),
                recombination=0.95,
                tol=1e-3,
                polish=False,
                vectorized=True,
                updating="deferred",
                seed=random,
                callback=lambda intermediate_result: (
                    intermediate_result.fun <= target or time.perf_counter() > start + patience
                ),
            )
            if found.fun <= target:
                return time.perf_counter() - start
        return np.inf

    return run


def row(make: Maker, seeds: int, peer_seeds: int, patience: float) -> list[object]:
    problem, fits, seconds = make(), [], []
    for seed in range(seeds):
        start = time.perf_counter()
        fits.append(problem.model.with_params().fit(problem.data, seed=seed, progress=False))
        seconds.append(time.perf_counter() - start)

    # The best known cost also takes in a far longer search, and a descent from the true values.
    long_search = fr.optimizers.LSHADE(30 * len(problem.model.free), 400)
    rivals = (
        [problem.model.fit(problem.data[:], seed=0, method=long_search, progress=False)]
        if len(problem.data) < 2000
        else []
    )
    if problem.truth:
        ranges = problem.model._graph.free
        guessed = {name: fr.Param(r.low, r.high, guess=problem.truth[name]) for name, r in ranges.items()}
        rivals.append(problem.model.with_params(**guessed).fit(problem.data, seed=0, method=fr.optimizers.JADE(8, 0)))
    best = min(fits + rivals, key=nmse)
    found = sum(nmse(fitted) <= nmse(best) * (1 + problem.tolerance) for fitted in fits)

    ours, peer = float(np.median(seconds)), peer_of(problem, best)
    theirs = float(np.median([peer(seed, patience) for seed in range(peer_seeds)]))
    peer_time, ratio = (
        (f"{theirs:.3g}", f"{theirs / ours:.3g}")
        if theirs < np.inf
        else (f"> {patience:g}", f"> {patience / ours:.3g}")
    )
    name = make.__name__.replace("_", " ")
    return [
        name,
        len(problem.model.free),
        len(problem.data),
        nmse(best),
        f"{found} of {seeds}",
        f"{ours:.3g}",
        f"{max(seconds):.3g}",
        peer_time,
        ratio,
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the problems whose names contain one of these")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--peer-seeds", type=int, default=5)
    parser.add_argument("--patience", type=float, default=5, help="seconds after which the peer has failed")
    options = parser.parse_args()
    warnings.simplefilter("ignore", fr.FreerunWarning)
    header = [
        "Problem",
        "Unknowns",
        "Samples",
        "Best NMSE",
        "Found",
        "Median s",
        "Longest s",
        "Peer's median s",
        "Peer / freerun",
    ]
    for title, module in [("Tuned on", tuning), ("Written after tuning", held_out)]:
        chosen = [make for make in module.PROBLEMS if any(name in make.__name__ for name in options.names or [""])]
        print(f"\n{title}:")
        print_table(header, (row(make, options.seeds, options.peer_seeds, options.patience) for make in chosen))
