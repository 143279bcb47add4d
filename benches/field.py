"""Three records as people keep them, each read with pandas and fitted with default settings.

They lie in the folder `field` under FREERUN_DATA.
"""

import argparse
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import freerun as fr

from .timing import print_table, spread

HEATER_RANGES = {"Ua": (1e-3, 1), "Ub": (1e-3, 1), "CH": (0.1, 100), "CS": (0.01, 10)}
WATTS_PER_PERCENT = 0.032

# What others got. The battery has no such figure.
KNOWN = {"heater": 53.8, "building, train": 0.450, "building, test": 0.484}


def heater(folder: Path, seed: int = 0) -> dict[str, float]:
    """The sum of squared errors on a TCLab board, from the Dowling lab's pyomo-doe.

        CH TH' = Ua (room - TH) + Ub (TS - TH) + 0.032 Q1
        CS TS' = Ub (TH - TS)

    The known result takes the room to be at the first reading, and steps by backward Euler. It owes something to
    that method's error, so the same equations do worse when solved accurately. Estimating the room gains far more.
    """
    table = pd.read_csv(folder / "tclab_sine_test_5min_period.csv")
    data, first = fr.Data(table.Q1, table.T1, t=table.Time), table.T1[0]

    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        heat = p.Ua * (p.room - x.TH) + p.Ub * (x.TS - x.TH) + WATTS_PER_PERCENT * u.Q1
        return {"TH": heat / p.CH, "TS": p.Ub * (x.TH - x.TS) / p.CS}

    model = fr.ODE(equations, {"TH": first, "TS": first}, HEATER_RANGES | {"room": (10, 35)}, ["Q1"], ["TS"])
    cases = {
        "room estimated": (model, data),
        "room at the first reading": (model.with_params(room=first), data),
        "room at the first reading, backward Euler": _heater_by_backward_euler(table),
    }
    return {name: len(own) * kind.fit(own, seed=seed).score(own).rmse ** 2 for name, (kind, own) in cases.items()}


def _heater_by_backward_euler(table: pd.DataFrame) -> tuple[fr.Discrete, fr.Data]:
    """Each step solves the heat balances at its end, so it takes the next sample's power."""
    first = table.T1[0]

    def step(x: Any, u: Any, p: Any) -> dict[str, Any]:
        loss, link = u.interval * p.Ua, u.interval * p.Ub
        series = link * p.CS / (link + p.CS)
        heat = p.CH * x.TH + loss * first + series * x.TS + u.interval * WATTS_PER_PERCENT * u.Q1
        heater = heat / (p.CH + loss + series)
        return {"TH": heater, "TS": (p.CS * x.TS + link * heater) / (p.CS + link)}

    ahead = pd.DataFrame({"Q1": table.Q1, "interval": table.Time.diff()}).shift(-1, fill_value=0)
    model = fr.Discrete(step, {"TH": first, "TS": first}, HEATER_RANGES, ["Q1", "interval"], ["TS"])
    return model, fr.Data(ahead, table.T1)


def building(folder: Path, seed: int = 0) -> dict[str, float]:
    """The RMSE of a building's indoor temperature, from Zagoni's darkgreybox: 672 hours to fit, and 120 to test.

        Ci Ti' = (Te - Ti) / Rie + Ph
        Ce Te' = (Ti - Te) / Rie + (Ta - Te) / Rea

    The test error depends on where the unmeasured envelope starts, which the known result does not say.
    """
    table = pd.read_csv(folder / "demo_data.csv", index_col=0, parse_dates=True)
    data = fr.Data(table[["Ph", "Ta"]], table.Ti, t=(table.index - table.index[0]) / pd.Timedelta(hours=1))
    train, test = data[:672], data[672:]

    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        through = (x.Ti - x.Te) / p.Rie
        return {"Ti": (u.Ph - through) / p.Ci, "Te": (through + (u.Ta - x.Te) / p.Rea) / p.Ce}

    params = {"Ci": (1, 1e4), "Ce": (1, 1e4), "Rie": (1e-3, 10), "Rea": (1e-3, 10)}
    fitted = fr.ODE(equations, {"Ti": (5, 30), "Te": (5, 30)}, params, ["Ph", "Ta"], ["Ti"]).fit(train, seed=seed)
    return {
        "train": fitted.score(train, warmup=0).rmse,
        "test, after the default warm-up": fitted.score(test).rmse,
        "test, from the training record's first state": fitted.score(test, warmup=0).rmse,
        "test, running on from training": _rms((fitted.simulate(data, warmup=0) - data.y)[len(train) :]),
    }


def battery(folder: Path, seed: int = 0) -> dict[str, float]:
    """The RMSE in mV of a cell under pulses, by Kollmeyer and Skells, as a source, a resistor and two RC pairs.

        V = E - slope charge - R0 I - v1 - v2,    charge' = I,    tau_n v_n' = R_n I - v_n

    The fit warns of wild samples. They are the first of each pulse, where the cell is slower than a plain resistor.
    """
    table = pd.read_excel(folder / "multipulse_hppc.xlsx")
    data = fr.Data(table.Current, table.Voltage, t=table.Time)

    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        return {"charge": u.I, "v1": (p.R1 * u.I - x.v1) / p.tau1, "v2": (p.R2 * u.I - x.v2) / p.tau2}

    def terminals(x: Any, u: Any, p: Any) -> dict[str, Any]:
        return {"V": p.E - p.slope * x.charge - p.R0 * u.I - x.v1 - x.v2}

    params = dict.fromkeys(["R0", "R1", "R2"], (1e-4, 0.1))
    params |= {"E": (4.0, 4.4), "slope": (0.0, 0.01), "tau1": (0.05, 5), "tau2": (5, 500)}
    model = fr.ODE(equations, dict.fromkeys(["charge", "v1", "v2"], 0.0), params, ["I"], terminals)
    # The last pulse follows a long rest, and has twice the current of any before it.
    split = np.searchsorted(data.t, 770)
    errors = model.fit(data[:split], seed=seed).simulate(data) - data.y
    return {
        "fitted to all": 1e3 * model.fit(data, seed=seed).score(data).rmse,
        "the 6 A pulse, fitted to what precedes it": 1e3 * _rms(errors[split:]),
    }


def _rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def rows(folder: Path, seeds: int) -> Iterator[list[object]]:
    for study, measure in ((heater, "SSE, K²"), (building, "RMSE, K"), (battery, "RMSE, mV")):
        start, name = time.perf_counter(), study.__name__
        results = [study(folder, seed) for seed in range(seeds)]
        seconds = (time.perf_counter() - start) / seeds
        for case in results[0]:
            known = KNOWN.get(name) or KNOWN.get(f"{name}, {case.split(',')[0]}", "")
            yield [name, case, measure, spread([result[case] for result in results]), known, seconds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds
    if not (root := os.environ.get("FREERUN_DATA")):
        parser.error("Set FREERUN_DATA to the folder that holds field/.")
    header = ["Record", "Case", "Measure", "Median (range) over seeds", "Known", "Seconds for the record"]
    print_table(header, rows(Path(root).expanduser() / "field", seeds))
