"""Worden et al.'s Figs. 8 to 14 and Table 3, then the default fit on the Bouc-Wen benchmark's test records.

As in the paper, each record is 2 s at 15 kHz, stepped by RK4, and each model gets three runs of JADE with no
polish. The paper does not give its random input's bandwidth, which is white here, or the low levels that it left
out of the nonlinear fits, which are kept here. Its data came from Newmark's method, and these from a converged run.
"""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import freerun as fr
from freerun.optimizers import JADE

from .. import in_print, systems
from ..figures import save
from ..timing import print_table, spread

VARIANCES = [0.1, 0.5, 1, 5, 10, 50, 100, 500, 1e3, 5e3, 1e4, 5e4, 1e5, 5e5, 1e6, 5e6, 1e7]
AMPLITUDES = [0.1, 0.5, 1, 5, 10, 50, 100, 500, 1000, 5000]
TABLE_1 = {"m": (0.2, 20), "c": (1, 100), "k": (1e4, 1e6)}
TABLE_3 = {"m": 2.009, "c": 9.9698, "k": 4.9984e4, "alpha": 4.9985e4, "bg": 799.6, "bd": -1099.9}
STEPPING: dict[str, Any] = {"integrator": "rk4", "substeps": 1}
TESTS = ["Multisine, steady state", "Multisine, from rest", "Sweep"]


def linear_oscillator() -> fr.ODE:
    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        return {"y": x.v, "v": (u.force - p.c * x.v - p.k * x.y) / p.m}

    return fr.ODE(equations, {"y": 0.0, "v": 0.0}, TABLE_1, ["force"], ["y"], **STEPPING)


def protocol(is_quick: bool) -> fr.ExcitationStudy:
    samples, dt, stride = 30_000, 1 / 15e3, 4 if is_quick else 1
    return fr.excitation_study(
        systems.bouc_wen().with_params(**systems.BOUC_WEN_TRUTH),
        {
            "random": fr.Data(fr.signals.noise(samples, dt, seed=0), dt=dt, hold="linear"),
            "chirp": fr.Data(fr.signals.chirp(samples, dt, band=(2, 75)), dt=dt, hold="smooth"),
        },
        {"random": np.sqrt(VARIANCES[::stride]), "chirp": np.divide(AMPLITUDES[::stride], np.sqrt(2))},
        linear=linear_oscillator(),
        nonlinear=systems.bouc_wen(**STEPPING),
        noise=8e-6,
        noise_band=(0, 375),
        runs=1 if is_quick else 3,
        seed=0,
        linear_options={"method": JADE(30, 100), "polish": False},
        nonlinear_options={"method": JADE(70, 200), "polish": False},
    )


def save_figures(study: fr.ExcitationStudy) -> None:
    figures = {
        8: study.plot_errors(model="linear", power=True),
        9: study.plot_estimates("random", model="linear", power=True),
        10: study.plot_estimates("chirp", model="linear", power=True),
        11: study.plot_errors("random", power=True),
        12: study.plot_estimates("random", power=True),
        13: study.plot_errors("chirp", power=True),
        14: study.plot_estimates("chirp", power=True),
    }
    for number, figure in figures.items():
        save(figure, f"worden-fig-{number}")


def least_errors(study: fr.ExcitationStudy) -> Iterator[list[object]]:
    for model, signal, *paper in [
        ("linear", "random", 1.6, 1e3),
        ("linear", "chirp", 1.6, 50.0),
        ("nonlinear", "random", 7.3e-3, 5e6),
        ("nonlinear", "chirp", 3.9e-4, 5e5),
    ]:
        nmse, level = min((getattr(trial, f"{model}_nmse")[0], trial.level) for trial in study[signal])
        yield [f"{model}, {signal}", nmse, level**2, *paper]


def table_3(study: fr.ExcitationStudy) -> fr.ODE:
    """Prints it, and returns its best model."""
    trial = next(trial for trial in study["chirp"] if np.isclose(trial.level * np.sqrt(2), 1000))
    rows = [
        [name, f"{runs[0]:.5g}", f"{min(runs):.5g} to {max(runs):.5g}", f"{TABLE_3[name]:g}", f"{study.truth[name]:g}"]
        for name, runs in trial.estimates().items()
    ]
    rows.append(["NMSE, %", trial.nonlinear_nmse[0], f"up to {trial.nonlinear_nmse[-1]:.4g}", 3.9e-4, trial.noise_nmse])
    print_table(["Table 3: 1000 N chirp", "Best run", "All runs", "Paper", "True"], rows)
    return trial.nonlinear[0]


def official_errors(model: fr.ODE, tests: fr.datasets.BoucWenTests) -> list[float]:
    from_rest = fr.Data(tests.multisine.u, tests.multisine.y, dt=tests.multisine.dt, hold="smooth")
    return [model.score(record).rmse for record in (tests.multisine, from_rest, tests.sweep)]


def benchmark(best_by_jade: fr.ODE, seeds: int) -> None:
    """Each seed has its own training record: other phases and other noise."""
    tests, rows = fr.datasets.bouc_wen().test, []
    for seed in range(seeds):
        train, start = fr.datasets.bouc_wen_record(seed=seed), time.perf_counter()
        fitted = systems.bouc_wen().fit(train, seed=seed)
        seconds = time.perf_counter() - start
        rows.append([*official_errors(fitted, tests), seconds])
    *errors, seconds = map(spread, np.transpose(rows))
    # Rebuilt without the fixed step, which suits 15 kHz and not 750 Hz.
    others = [systems.bouc_wen().with_params(**values) for values in (best_by_jade.params, systems.BOUC_WEN_TRUTH)]
    print_table(
        [
            "Test RMSE, m",
            f"Default fit: median (range) over {seeds} seeds",
            "Table 3's fit",
            "True values",
            "Paper",
            "Best in print",
        ],
        zip(
            TESTS,
            errors,
            *(official_errors(model, tests) for model in others),
            ["", 4.75e-5, 1.02e-5],
            [in_print.BOUC_WEN_M[0], *in_print.BOUC_WEN_M],
            strict=True,
        ),
    )
    print_table(["Seconds for a default fit"], [[seconds]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one run at every fourth level, and 2 seeds, not 10")
    is_quick, start = parser.parse_args().quick, time.perf_counter()
    study = protocol(is_quick)
    print(study)
    save_figures(study)
    print_table(["Least NMSE", "%", "At a power of, N²", "Paper's", "At"], least_errors(study))
    best = table_3(study)
    print(f"\nThe protocol took {time.perf_counter() - start:.0f} s.")
    benchmark(best, 2 if is_quick else 10)
