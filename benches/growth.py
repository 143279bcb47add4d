"""How the time of each public call grows with its input, and how the back ends compare.

Each row runs in a process of its own, whose peak memory includes the input. A growth of ten is in proportion.
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl
from scipy.signal import lfilter

import freerun as fr

from .timing import print_table


def record(samples: int, inputs: int = 1, seed: int = 0) -> fr.Data:
    random = np.random.default_rng(seed)
    u = random.uniform(-1, 1, (samples, inputs))
    z = lfilter([0, 0.3], [1, -0.7], u.mean(axis=1))
    return fr.Data(u, z + 0.3 * z**2 + random.normal(0, 0.005, samples), dt=0.1, hold="zoh")


def white(states: int = 1, start: Any = 0.0) -> fr.ODE:
    """A lag, followed by fast ones and a curved sensor."""

    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        return {"x0": p.b * u.u - p.a * x.x0} | {f"x{n}": 8 * (x[f"x{n - 1}"] - x[f"x{n}"]) for n in range(1, states)}

    def sensor(x: Any, u: Any, p: Any) -> dict[str, Any]:
        return {"y": x.x0 + p.c * x.x0**2 + 1e-3 * x[f"x{states - 1}"]}

    return fr.ODE(equations, {f"x{n}": start for n in range(states)}, dict.fromkeys("abc", (0.1, 10)), ["u"], sensor)


FAMILIES = {"ODE": white, "Linear": fr.Linear, "NARX": fr.NARX, "Wiener": fr.Wiener, "GPNARX": fr.GPNARX}
FAMILIES["GreyBox"] = lambda: fr.GreyBox(white().with_params(c=0), fr.NARX(2, 2, 2), "feature")


@cache
def fitted(family: str) -> Any:
    return FAMILIES[family]().fit(record(500), seed=0)


def on_record(work: Callable[[fr.Data], Any], family: str | None = None) -> Callable[[int], Callable[[], Any]]:
    def prepared(samples: int) -> Callable[[], Any]:
        data, _ = record(samples, seed=1), family and fitted(family)
        return lambda: work(data)

    return prepared


def fitting(model: Callable[[int], Any], data: Callable[[int], Any]) -> Callable[[int], Callable[[], Any]]:
    return lambda size: partial(model(size).fit, data(size), seed=0)


def on_file(*command: str) -> Callable[[int], Callable[[], Any]]:
    def prepared(samples: int) -> Callable[[], Any]:
        data = record(samples)
        pl.DataFrame({"t": data.t, "u": data.u[:, 0], "y": data.y}).write_csv("run.csv")
        fitted("NARX").save("model.json")
        if not command:
            return lambda: fr.read("run.csv", "u", "y", "t")
        return lambda: subprocess.run([sys.executable, "-m", "freerun", *command], check=True, capture_output=True)

    return prepared


_FIT = (
    "fit",
    "run.csv",
    "--inputs",
    "u",
    "--outputs",
    "y",
    "--model",
    "linear",
    "--out",
    "m.json",
    "--report",
    "r.html",
)
# What is timed, the usual size, and what that counts. The small size is a tenth or less.
CALLS: dict[str, tuple[Callable[[int], Callable[[], Any]], int, str]] = {
    **{
        f"{f} simulate": (
            on_record(lambda d, f=f: fitted(f).simulate(d), f),
            10**5 if f == "GPNARX" else 10**6,
            "samples",
        )
        for f in FAMILIES
    },
    **{
        f"{f} predict": (on_record(lambda d, f=f: fitted(f).predict(d, horizon=5), f), 10**5, "samples")
        for f in ("ODE", "NARX")
    },
    **{f"{f} bands": (on_record(lambda d, f=f: fitted(f).bands(d), f), 10**4, "samples") for f in ("ODE", "GPNARX")},
    **{
        f"{f} fit": (fitting(lambda _, f=f: FAMILIES[f](), record), 10**5 if f == "ODE" else 10**4, "samples")
        for f in FAMILIES
    },
    "ODE fit, states": (fitting(white, lambda _: record(2000)), 5, "states"),
    **{
        f"{name} fit, records": (
            fitting(lambda _, make=make: make(), lambda n: [record(300, 1, s) for s in range(n)]),
            10,
            "records",
        )
        for name, make in {"ODE": lambda: white(1, (-1, 1)), "NARX": fr.NARX, "Wiener": fr.Wiener}.items()
    },
    **{
        f"{f} fit, inputs": (fitting(lambda _, f=f: FAMILIES[f](), lambda n: record(2000, n)), 1, "inputs")
        for f in ("Linear", "NARX", "GPNARX")
    },
    "posterior": (on_record(lambda d: fitted("ODE").posterior(d, seed=0), "ODE"), 10**4, "samples"),
    "profile": (on_record(lambda d: fitted("ODE").profile(d, "a"), "ODE"), 10**4, "samples"),
    "validate": (on_record(lambda d: fr.validate(fitted("NARX"), d), "NARX"), 10**5, "samples"),
    "report": (on_record(lambda d: fr.report(fitted("NARX"), d), "NARX"), 10**5, "samples"),
    "identify": (on_record(lambda d: fr.identify(d, seed=0)), 10**4, "samples"),
    "resample": (on_record(lambda d: d.resample(0.25)), 10**6, "samples"),
    "read": (on_file(), 5 * 10**5, "rows"),
    "freerun simulate": (on_file("simulate", "model.json", "run.csv", "--out", "out.csv"), 10**5, "rows"),
    "freerun fit --model linear": (on_file(*_FIT), 10**4, "rows"),
}


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def timed(name: str, sizes: list[int], backend: str | None = None) -> tuple[list[float], float]:
    """The seconds at each size, after a first call that pays for the imports, and the peak MB."""
    os.environ.update({"FREERUN_BACKEND": backend} if backend else {})
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        seconds = []
        for size in [sizes[0]] * (name != "identify") + sizes:
            work = CALLS[name][0](size)
            first = _seconds(work)
            # A quick call's first time is mostly that of touching fresh memory.
            seconds.append(min(first, _seconds(work)) if first < 1.5 else first)
    return seconds[-len(sizes) :], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the calls whose names contain one of these")
    wanted = parser.parse_args().names or [""]
    names = [name for name in CALLS if any(part in name for part in wanted)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:

        def growth(name: str) -> list[Any]:
            _, usual, unit = CALLS[name]
            seconds, memory = pool.submit(timed, name, [min(max(usual // 10, 1), 1000), usual, 10 * usual]).result()
            return [name, f"{usual:,} {unit}", *seconds, seconds[2] / seconds[1], round(memory)]

        def by_backend(name: str) -> list[Any]:
            return [name, *(pool.submit(timed, name, [CALLS[name][1]], own).result()[0][0] for own in fr.backends())]

        print_table(
            ["Call", "Usual size", "Small, s", "Usual, s", "Ten times, s", "Growth", "Peak MB"], map(growth, names)
        )
        compiled = ("ODE simulate", "NARX simulate", "ODE fit", "NARX fit", "Wiener fit", "posterior")
        print_table(
            ["Seconds at the usual size", *fr.backends()], map(by_backend, filter(compiled.__contains__, names))
        )
