"""The Bouc-Wen posterior beside emcee, in effective samples a second.

Effective samples are the posterior's variance over that of its means across independent runs, for the worst parameter.
emcee gets every help: white noise whose level is integrated out, walkers drawn from the posterior itself, no burn-in,
and untimed compilation. freerun's time includes its search for other modes, the evidence, and inferring the noise's
colour. Both use one thread.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import emcee
import numpy as np

import freerun as fr

from ..systems import BOUC_WEN_RANGES, BOUC_WEN_TRUTH, bouc_wen
from ..timing import print_table
from .numba_kernels import kernels, stage_inputs

WALKERS, STEPS = 32, 600
MOVES = {"stretch": None, "differential evolution": emcee.moves.DEMove()}


def rate(run: Callable[[int], np.ndarray], runs: int) -> tuple[float, float]:
    """The seconds for a run, and its effective samples."""
    start, samples = time.perf_counter(), np.array([run(seed) for seed in range(runs)])
    effective = samples.var(axis=(0, 1)) / samples.mean(axis=1).var(axis=0, ddof=1)
    return (time.perf_counter() - start) / runs, float(effective.min())


def compared(samples: int, runs: int) -> list[list[Any]]:
    model, force = (
        bouc_wen(integrator="rk4", substeps=1),
        fr.signals.noise(samples, 1 / 3000, rms=50, band=(5, 150), seed=0),
    )
    clean = model.with_params(**BOUC_WEN_TRUTH).simulate(fr.Data(force, dt=1 / 3000))
    data = fr.Data(force, clean + np.random.default_rng(0).normal(0, 8e-6, samples), dt=1 / 3000, hold="zoh")
    fitted, (cost, simulate), inputs = model.fit(data, seed=0), kernels(model), stage_inputs(data, "zoh")
    (lows, highs), y = np.transpose([*BOUC_WEN_RANGES.values()]), np.array(data.y)
    is_log = [fr.Param(*ends).is_log for ends in BOUC_WEN_RANGES.values()]

    def ours(seed: int) -> np.ndarray:
        found = fitted.posterior(data, seed=seed, threads=1).samples
        return np.array([found[name] for name in model.free]).T

    def density(rows: np.ndarray, costs: Any) -> Any:
        logs = -samples / 2 * np.log(costs) - np.log(np.abs(rows[..., is_log])).sum(axis=-1)
        return np.where(((lows < rows) & (rows < highs)).all(axis=-1), logs, -np.inf)

    def in_lanes(rows: np.ndarray) -> Any:
        return density(rows, cost(np.ascontiguousarray(rows), inputs, y[:, None], data.dt))

    def one_by_one(rows: np.ndarray) -> Any:
        return density(rows, [np.mean((simulate(row, inputs, data.dt) - y) ** 2) for row in rows])

    pool = ours(10**6)

    def theirs(log_density: Any, move: Any) -> Callable[[int], np.ndarray]:
        def run(seed: int) -> np.ndarray:
            sampler = emcee.EnsembleSampler(WALKERS, len(lows), log_density, vectorize=True, moves=move)
            first = np.random.default_rng(seed).choice(np.unique(pool, axis=0), WALKERS, replace=False)
            sampler.run_mcmc(emcee.State(first, random_state=np.random.RandomState(seed).get_state()), STEPS)
            return sampler.get_chain(flat=True)

        log_density(pool[:WALKERS])
        return run

    found = {"freerun": rate(ours, runs)}
    found |= {f"emcee, {name}, in lanes": rate(theirs(in_lanes, move), runs) for name, move in MOVES.items()}
    for name, move in MOVES.items():
        # The chains are the same, so only the time is measured again.
        found[f"emcee, {name}, scalar"] = rate(theirs(one_by_one, move), 2)[0], found[f"emcee, {name}, in lanes"][1]
    best = found["freerun"][1] / found["freerun"][0]
    return [
        [samples, name, seconds, count, count / seconds, best * seconds / count]
        for name, (seconds, count) in found.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="10 runs, not 40")
    runs = 10 if parser.parse_args().quick else 40
    header = ["Samples", "Sampler", "Seconds", "Effective samples", "A second", "freerun / it"]
    print_table(header, [row for samples in (2000, 10_000) for row in compared(samples, runs)])
