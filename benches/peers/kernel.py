"""`cost`, `simulate` and compilation, beside numba. Both sides must give the same numbers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import freerun as fr

from .. import systems
from ..timing import fastest, print_table
from . import numba_kernels

STEPPING = {"integrator": "rk4", "substeps": 1}
STRIBECK_VALUES = {"m": 2.0, "k": 5e4, "sliding": 80.0, "extra": 40.0, "speed": 0.2, "lag": 1e-3}


def stribeck(**stepping: Any) -> fr.ODE:
    """An oscillator with smoothed Stribeck friction, driven through a lag."""

    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        friction = (p.sliding + p.extra * np.exp(-((x.v / p.speed) ** 2))) * np.tanh(100 * x.v)
        return {"y": x.v, "v": (x.z - p.k * x.y - friction) / p.m, "z": (u.force - x.z) / p.lag}

    ranges = {name: (value / 2, value * 2) for name, value in STRIBECK_VALUES.items()}
    return fr.ODE(equations, dict.fromkeys("yvz", 0.0), ranges, ["force"], ["y"], **stepping)


def chain(states: int) -> fr.ODE:
    """Masses in a row, joined by hardening springs."""

    def equations(x: Any, u: Any, p: Any) -> Any:
        position, velocity = x[: states // 2], x[states // 2 :]
        stretch = np.diff([u.base, *position])
        force = np.append(p.k * stretch + p.hardening * stretch**3, 0)
        return [*velocity, *(np.diff(force) - p.c * velocity)]

    params = dict.fromkeys(["k", "hardening", "c"], (0.1, 10))
    return fr.ODE(equations, {f"x{index}": 0.0 for index in range(states)}, params, ["base"], ["x0"], **STEPPING)


def roll_outs() -> Iterator[list[object]]:
    record = systems.chirp_record()
    cases = [("Bouc-Wen", systems.bouc_wen, systems.BOUC_WEN_TRUTH), ("exp and tanh", stribeck, STRIBECK_VALUES)]
    for name, make, truth in cases:
        model = make(**STEPPING)
        peer_cost, peer_simulate = numba_kernels.kernels(model)
        for samples, count in [(30_000, 128), (1_000, 32), (300_000, 16)]:
            u, y, h = np.resize(record.u, samples), np.resize(record.y, samples), record.dt
            data = fr.Data(u, y, dt=h, hold="linear")
            inputs = numba_kernels.stage_inputs(data, "linear")
            candidates = np.array([*truth.values()]) * np.random.default_rng(0).uniform(0.9, 1.1, (count, len(truth)))
            peer, one, two = (
                partial(peer_cost, candidates, inputs, y[:, None], h),
                *(partial(make(**STEPPING).cost, data, candidates, threads=n) for n in (1, 2)),
            )
            np.testing.assert_allclose(one(), peer(), rtol=1e-6)
            theirs, ours, shared = (1e9 * t / (samples * count) for t in fastest(peer, one, two, repeats=9))
            yield [f"{name}, `cost`, {samples:,} x {count}", theirs, ours, ours / theirs, ours / shared]

            plant = model.with_params(**truth)
            peer, one = (partial(peer_simulate, np.array([*truth.values()]), inputs, h), partial(plant.simulate, data))
            np.testing.assert_allclose(one(), peer(), atol=1e-9)
            theirs, ours = (1e9 * t / samples for t in fastest(peer, one, repeats=30))
            yield [f"{name}, `simulate`, {samples:,}", theirs, ours, ours / theirs, ""]


def checked_steps() -> Iterator[list[object]]:
    record = systems.chirp_record()
    data, values = fr.Data(record.u, record.y, dt=record.dt, hold="linear"), systems.BOUC_WEN_TRUTH
    candidates = np.array([*values.values()]) * np.random.default_rng(0).uniform(0.9, 1.1, (128, len(values)))
    models = systems.bouc_wen(**STEPPING), systems.bouc_wen()
    calls = {
        "`cost`": [partial(model.cost, data, candidates, threads=1) for model in models],
        "`simulate`": [partial(model.with_params(**values).simulate, data) for model in models],
    }
    for name, (fixed, checked) in calls.items():
        yield [name, *(1e3 * seconds for seconds in fastest(fixed, checked, repeats=5))]


def compilations() -> Iterator[list[object]]:
    tiny = fr.Data([0.0, 1.0], [0.0, 1.0], dt=1e-4)
    cases = {
        "Bouc-Wen": partial(systems.bouc_wen, **STEPPING),
        "40 states": partial(chain, 40),
        "400 states": partial(chain, 400),
    }
    for name, make in cases.items():

        def from_scratch(make: Any = make) -> None:
            model = make()
            model.cost(tiny, np.ones((128, len(model.free))), threads=1)

        yield [name, 1e3 * fastest(from_scratch, repeats=5)[0]]


if __name__ == "__main__":
    print(f"Back end: {fr.backend()}. Times are ns per step per candidate, on one thread.")
    print_table(["Work", "numba", "freerun", "freerun / numba", "Gain from 2 threads"], roll_outs())
    print_table(["Bouc-Wen, 30,000 samples", "One RK4 step a sample, ms", "Default, checked, ms"], checked_steps())
    print_table(["Model", "Tracing and compiling, ms"], compilations())
