"""A Duffing equation on the Silverbox, by the default search from wide ranges.

It is fitted to the whole training record. Each test record is scored after the benchmark's 50 samples of warm-up.
"""

import argparse
import time
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import freerun as fr

from .. import in_print
from ..figures import save
from ..timing import print_table, spread


def duffing() -> fr.ODE:
    """Per unit of mass. The stiffness allows a resonance from 5 Hz to half the sample rate.

    Moving the origin of y trades k1, k2 and the two offsets against each other, so their values differ from
    seed to seed, and the free run does not.
    """

    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        spring = x.y * (p.k1 + x.y * (p.k2 + x.y * p.k3))
        return {"y": x.v, "v": p.gain * (u.u - p.u_offset) - p.c * x.v - spring}

    params = {"gain": (1e3, 1e7), "c": (1, 1e3), "k1": (1e3, 4e6), "k2": (-1e6, 1e6), "k3": (1e3, 1e8)}
    params |= dict.fromkeys(["u_offset", "y_offset"], (-0.05, 0.05))
    return fr.ODE(
        equations, {"y": (-0.3, 0.3), "v": (-200, 200)}, params, ["u"], lambda x, u, p: {"y": x.y + p.y_offset}
    )


def plot_errors(fitted: fr.ODE, tests: fr.datasets.SilverboxTests) -> Figure:
    figure = Figure(figsize=(10, 6), layout="constrained")
    for axes, name in zip(figure.subplots(2), ["multisine", "arrow"], strict=True):
        record = getattr(tests, name)
        axes.plot(record.t, 1e3 * record.y, color="0.7", lw=0.3, label="measured")
        axes.plot(record.t, 1e4 * (record.y - fitted.simulate(record, warmup=50)), lw=0.3, label="error, times 10")
        axes.set(title=name, xlabel="Time, s", ylabel="Output, mV")
        axes.legend(loc="upper left")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="2 seeds, not 10")
    seeds = 2 if parser.parse_args().quick else 10
    train, tests = fr.datasets.silverbox()
    fits, rows = [], []
    for seed in range(seeds):
        start = time.perf_counter()
        fits.append(duffing().fit(train, seed=seed))
        seconds = time.perf_counter() - start
        rows.append([*(1e3 * fits[-1].score(record, warmup=50).rmse for record in (train, *tests)), seconds])
    print(fits[0])
    names = ["Train, mV", "Multisine, mV", "Arrow, mV", "Arrow without extrapolation, mV", "Seconds to fit"]
    print_table(
        ["", f"Median (range) over {seeds} seeds", "Best in print"],
        zip(names, map(spread, np.transpose(rows)), ["", *in_print.SILVERBOX_MV, ""], strict=True),
    )
    save(plot_errors(fits[0], tests), "silverbox")
