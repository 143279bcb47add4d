"""`freerun demo`: identifies a Bouc-Wen oscillator from a noisy record that it simulates itself."""

import time
from argparse import Namespace

import numpy as np

from .._base.errors import whole_number
from .._base.settings import backend
from .._data import Data
from ..catalog import bouc_wen

_TRUTH = {"m": 2.0, "c": 10.0, "k": 5e4, "alpha": 5e4, "bg": 800.0, "bd": -1100.0}
_STIFFNESS, _SHAPE = (1e4, 1e6), (-2e3, 2e3)
_DT, _NOISE = 1 / 750, 8e-6


def run(options: Namespace) -> int:
    random = np.random.default_rng(whole_number(options.seed, "--seed", 0))
    model = bouc_wen(None, m=(1.5, 2.5), c=(5, 30), k=_STIFFNESS, alpha=_STIFFNESS, bg=_SHAPE, bd=_SHAPE)
    t = _DT * np.arange(4096)
    sweep = 150 * np.sin(2 * np.pi * t * (5 + 35 * t / t[-1]))
    tones = 7 * np.sin(2 * np.pi * (np.outer(t, random.uniform(5, 120, 100)) + random.random(100))).sum(axis=1)
    plant = model.with_params(**_TRUTH)
    response, test_response = (plant.simulate(Data(force, dt=_DT, hold="smooth")) for force in (sweep, tones))
    print(f"Fitting a Bouc-Wen oscillator to a frequency sweep, with {_NOISE:g} m of noise on its displacement.\n")

    start = time.perf_counter()
    fitted = model.fit(Data(sweep, response + random.normal(0, _NOISE, len(t)), dt=_DT), seed=options.seed)
    seconds = time.perf_counter() - start

    print(fitted, end="\n\n")
    print(f"  {'':6}{'true':>10}{'estimated':>12}{'error':>10}")
    for name, true in _TRUTH.items():
        print(f"  {name:6}{true:10g}{fitted.params[name]:12.6g}{fitted.params[name] / true - 1:10.2%}")
    print(f"\nTest error, on a new random force and without noise: {fitted.score(Data(tones, test_response, dt=_DT))}")
    print(f"The fit took {seconds:.2f} s on the {backend()} back end.")
    return 0
