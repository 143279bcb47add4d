"""Systems whose true values are known, for checking error bars and evidence."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import lfilter

import freerun as fr


class Case(NamedTuple):
    model: Any
    truth: dict[str, float]
    excitation: Callable[[int], fr.Data]
    """From a seed."""

    def record(self, seed: int, colour: float = 0.0, noise: float = 0.05) -> fr.Data:
        """With stationary AR(1) noise, of that share of the output's spread."""
        data = self.excitation(seed)
        is_narx = isinstance(self.model, fr.NARX)
        y = (fr.NARX(terms=self.truth) if is_narx else self.model.with_params(**self.truth)).simulate(data)
        white = np.random.default_rng([seed, 1]).normal(0, noise * y.std(), len(y) + 200)
        errors = lfilter([(1 - colour**2) ** 0.5], [1, -colour], white)[200:]
        return fr.Data(data.u, y + errors, t=data.t, hold="zoh")


def _noise(samples: int, dt: float, rms: float, top: float) -> Callable[[int], fr.Data]:
    return lambda seed: fr.Data(fr.signals.noise(samples, dt, rms=rms, band=(top / 50, top), seed=seed), dt=dt)


def _steps(seed: int) -> fr.Data:
    return fr.Data(np.repeat(np.random.default_rng(seed).uniform(0.2, 1.6, 50), 20), dt=0.2)


def oscillator(
    truth: dict[str, float], force: Callable[[Any, Any], Any], rate: Callable[[Any, Any], Any] | None = None
) -> Case:
    """A mass, spring and damper with one more force, and perhaps a hidden state. Each range spans a factor of 16."""

    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        rates = {"y": x.v, "v": (u.u - p.c * x.v - p.k * x.y - force(x, p)) / p.m}
        return rates | ({"z": rate(x, p)} if rate else {})

    truth = {"m": 1.0, "c": 0.4, "k": 1.0} | truth
    ranges = {name: fr.Param(value / 3, value * 16 / 3, scale="log") for name, value in truth.items()}
    model = fr.ODE(equations, dict.fromkeys("yvz" if rate else "yv", 0.0), ranges, ["u"], ["y"])
    return Case(model, truth, _noise(1000, 0.2, 1.0, 0.4))


def _stribeck(x: Any, p: Any) -> Any:
    return x.v - np.abs(x.v) * p.sigma * x.z / (p.fc + p.extra * np.exp(-((x.v / p.vs) ** 2)))


SPRINGS = {
    "linear": oscillator({}, lambda x, p: 0),
    "Duffing": oscillator({"k3": 0.05}, lambda x, p: p.k3 * x.y**3),
    "Bouc-Wen": oscillator(
        {"alpha": 1.0, "bg": 0.8, "bd": 0.4},
        lambda x, p: x.z,
        lambda x, p: p.alpha * x.v - p.bg * np.abs(x.v) * x.z + p.bd * x.v * np.abs(x.z),
    ),
}
FRICTIONS = {
    "Coulomb": oscillator({"fc": 0.3}, lambda x, p: p.fc * np.sign(x.v)),
    "Dahl": oscillator(
        {"fc": 0.3, "sigma": 2.0}, lambda x, p: p.sigma * x.z, lambda x, p: x.v - np.abs(x.v) * p.sigma * x.z / p.fc
    ),
    "LuGre": oscillator({"fc": 0.3, "sigma": 2.0, "extra": 0.2, "vs": 0.5}, lambda x, p: p.sigma * x.z, _stribeck),
}


def _tanks(x: Any, u: Any, p: Any) -> dict[str, Any]:
    spill = np.where(x.upper >= 2, p.spill * u.u, 0)
    return {"upper": p.b * u.u - p.a * x.upper, "lower": p.a * x.upper + spill - p.d * x.lower}


_TANK = {"a": 0.4, "b": 0.8, "d": 0.5, "spill": 0.3}
_TERMS = {"y[k-1]": 0.6, "u[k-1]": 0.8, "y[k-1]*u[k-2]": 0.2, "u[k-2]^2": 0.3}
COVERED = {
    "Linear ODE": SPRINGS["linear"],
    "Bouc-Wen": SPRINGS["Bouc-Wen"],
    "Overflowing tank": Case(
        fr.ODE(
            _tanks,
            {"upper": 1.0, "lower": 1.0},
            dict.fromkeys(_TANK, (0.1, 2)),
            ["u"],
            ["lower"],
            limits={"upper": (0, 2)},
        ),
        _TANK,
        _steps,
    ),
    "Coulomb friction": FRICTIONS["Coulomb"],
    "NARX": Case(
        fr.NARX(terms=list(_TERMS)),
        _TERMS,
        lambda seed: fr.Data(np.random.default_rng(seed).uniform(-1, 1, 1000), dt=1),
    ),
}
