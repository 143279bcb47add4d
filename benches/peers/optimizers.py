"""The optimisers against published results, and the driver's own cost beside pygmo's and SciPy's."""

from collections.abc import Iterator

import numpy as np
import pygmo
import scipy.optimize

import freerun as fr
from freerun.optimizers import CMAES, DE, JADE, LSHADE, PSO, QPSO, SADE, KrillHerd

from ..timing import fastest, print_table


def _penalty(x: np.ndarray, edge: float) -> np.ndarray:
    return 100 * (np.maximum(np.abs(x) - edge, 0) ** 4).sum(axis=1)


def _ackley(x: np.ndarray) -> np.ndarray:
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt((x**2).mean(axis=1))) - np.exp(np.cos(2 * np.pi * x).mean(axis=1))


def _penalised_1(x: np.ndarray) -> np.ndarray:
    y = 1 + (x + 1) / 4
    waves = 10 * np.sin(np.pi * y) ** 2
    middle = ((y[:, :-1] - 1) ** 2 * (1 + waves[:, 1:])).sum(axis=1)
    return np.pi / x.shape[1] * (waves[:, 0] + middle + (y[:, -1] - 1) ** 2) + _penalty(x, 10)


def _penalised_2(x: np.ndarray) -> np.ndarray:
    waves = np.sin(3 * np.pi * x) ** 2
    middle = ((x[:, :-1] - 1) ** 2 * (1 + waves[:, 1:])).sum(axis=1)
    last = (x[:, -1] - 1) ** 2 * (1 + np.sin(2 * np.pi * x[:, -1]) ** 2)
    return 0.1 * (waves[:, 0] + middle + last) + _penalty(x, 5)


# The function, the box's half-width, the generations, and Zhang and Sanderson's means without and with the archive.
JADE_CASES = {
    "sphere": (lambda x: (x**2).sum(axis=1), 100, 1500, 1.8e-60, 1.3e-54),
    "step": (lambda x: (np.floor(x + 0.5) ** 2).sum(axis=1), 100, 100, 2.9, 5.6),
    "Rastrigin": (lambda x: (x**2 - 10 * np.cos(2 * np.pi * x) + 10).sum(axis=1), 5.12, 1000, 1.0e-4, 1.4e-4),
    "Ackley": (_ackley, 32, 500, 8.2e-10, 3.0e-9),
    "penalised 1": (_penalised_1, 50, 500, None, 3.8e-16),
    "penalised 2": (_penalised_2, 50, 500, None, 1.2e-15),
}


def jade_means() -> Iterator[list[object]]:
    for name, (function, width, generations, *published) in JADE_CASES.items():
        for archive, paper in zip((False, True), published, strict=True):
            if paper:
                method = JADE(100, generations, archive=archive)
                result = fr.minimize(function, [(-width, width)] * 30, method=method, vectorized=True, runs=250, seed=0)
                # A mean is set by its worst run, so five means of fifty runs show its spread.
                means = np.reshape([run.cost for run in result.runs], (5, 50)).mean(axis=1)
                spread = f"{means.min():.2g} to {means.max():.2g}"
                yield [name, "yes" if archive else "no", paper, f"{np.median(means):.2g}", spread]


def driver_costs(dimensions: int = 10, size: int = 100, generations: int = 300) -> Iterator[list[object]]:
    """Each side's time per evaluation on Rosenbrock's function, less the time of the function itself."""
    evaluations, bounds = size * (generations + 1), [(-5.0, 10.0)] * dimensions

    def rosenbrock(points: np.ndarray) -> np.ndarray:
        return scipy.optimize.rosen(points.T)

    def replayed(run: object) -> float:
        """The search again, with a function that only looks up the costs that it gave the first time."""
        answers = []
        run(lambda points: answers.append(rosenbrock(points)) or answers[-1])

        def again() -> None:
            replay = iter(answers)
            run(lambda _: next(replay))

        return 1e6 * fastest(again, repeats=5)[0] / sum(map(len, answers))

    for kind in (DE, JADE, SADE, LSHADE, PSO, QPSO, CMAES, KrillHerd):
        method = kind(size, generations)
        yield [
            f"freerun {kind.__name__}",
            replayed(lambda f, m=method: fr.minimize(f, bounds, method=m, vectorized=True, seed=0)),
        ]

    # pygmo's function is compiled, and takes about ten nanoseconds, which are left in.
    population = pygmo.population(pygmo.rosenbrock(dimensions), size, seed=0)
    for name in ("de", "sade"):
        algorithm = pygmo.algorithm(getattr(pygmo, name)(gen=generations, ftol=0, xtol=0, seed=0))
        yield [f"pygmo {name}", 1e6 * fastest(lambda a=algorithm: a.evolve(population), repeats=5)[0] / evaluations]

    options = {"popsize": size // dimensions, "maxiter": generations, "tol": 0, "polish": False, "seed": 0}
    yield [
        "SciPy differential_evolution",
        replayed(
            lambda f: scipy.optimize.differential_evolution(
                lambda x: f(x.T), bounds, vectorized=True, updating="deferred", **options
            )
        ),
    ]


if __name__ == "__main__":
    print_table(["Optimiser, 100 members in 10 dimensions", "Microseconds an evaluation"], driver_costs())
    print_table(
        ["JADE in 30 dimensions, 50 runs", "Archive", "Published mean", "Median of five means", "Their range"],
        jade_means(),
    )
