"""Worden et al.'s Tables 4 and 5 and Fig. 27: four optimisers on two models of the cascaded tanks.

As in the paper, each optimiser's best run in training is scored on the whole test record from the state found
in training, with no polish. The paper does not give its ranges or its integrator. Heun's method at one step a
sample is used here, since the overflow, not the order, limits the accuracy. The default search follows.
"""

import argparse
import time
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

import freerun as fr
from freerun.catalog import tanks_model_1, tanks_model_2
from freerun.optimizers import DE, PSO, QPSO, KrillHerd

from ..figures import save
from ..timing import print_table, spread

MODELS = [tanks_model_1, tanks_model_2]

# Training and test NMSE for Model 1, then Model 2.
PAPER = {
    DE: [(4.5815, 6.8107), (2.5116, 3.9537)],
    PSO: [(4.2276, 5.9309), (1.7416, 3.1210)],
    QPSO: [(4.2276, 5.9313), (1.0174, 1.7759)],
    KrillHerd: [(4.2447, 5.9329), (1.0804, 1.7816)],
}


def protocol(figure: Figure, runs: int, population: int, generations: int) -> Iterator[list[object]]:
    train, test = fr.datasets.cascaded_tanks()
    for index, (mean_axes, best_axes) in enumerate(figure.subplots(2, 2, sharex=True, sharey=True).T):
        model = MODELS[index](integrator="heun", substeps=1)
        for kind, paper in PAPER.items():
            start = time.perf_counter()
            fitted = model.fit(train, method=kind(population, generations), runs=runs, polish=False, seed=0)
            curves = np.array([run.history.best for run in fitted.search.runs])
            mean_axes.semilogy(curves.mean(axis=0), label=kind.__name__)
            best_axes.semilogy(fitted.search.history.best)
            scores = [fitted.score(record, warmup=0).nmse for record in (train, test)]
            yield [
                index + 1,
                kind.__name__,
                *scores,
                *paper[index],
                float(np.median(curves[:, -1])),
                time.perf_counter() - start,
            ]
        mean_axes.set(title=f"Model {index + 1}: mean of {runs} runs", ylabel="Training NMSE, %")
        best_axes.set(title=f"Model {index + 1}: best run", xlabel="Generation", ylabel="Training NMSE, %")
        mean_axes.legend()


def defaults(seeds: int) -> Iterator[list[object]]:
    train, test = fr.datasets.cascaded_tanks()
    for number, make in enumerate(MODELS, 1):
        rows = []
        for seed in range(seeds):
            start = time.perf_counter()
            fitted = make().fit(train, seed=seed)
            rows.append(
                [time.perf_counter() - start, *(fitted.score(record, warmup=0).nmse for record in (train, test))]
            )
        seconds, *scores = map(spread, np.transpose(rows))
        yield [number, *scores, seconds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="4 runs of 100 members for 400 generations")
    is_quick = parser.parse_args().quick
    figure, start = Figure(figsize=(10, 7), layout="constrained"), time.perf_counter()
    header = ["Model", "Optimiser", "Train", "Test", "Paper's train", "Paper's test", "Median run's train", "Seconds"]
    print_table(header, protocol(figure, *((4, 100, 400) if is_quick else (50, 500, 1500))))
    print(f"\nThe protocol took {time.perf_counter() - start:.0f} s.")
    save(figure, "worden-fig-27")
    print_table(
        ["Model, by default: median (range) over seeds", "Train", "Test", "Seconds"], defaults(3 if is_quick else 20)
    )
