"""Each row of docs/limits.md is refused with its figure, in a process of its own with little memory and time."""

import json
import multiprocessing
import os
import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import freerun as fr

from .plants import lag, lag_record

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps a forked process's memory as Linux does")
ROOT = Path(__file__).parent.parent
DATA = lag_record()
SPARE_MEMORY, PROCESSOR_SECONDS = 1 << 30, 60


def noise(samples, inputs=1, outputs=1):
    random = np.random.default_rng(0)
    return fr.Data(random.normal(size=(samples, inputs)), random.normal(size=(samples, outputs)), dt=1)


def repeating(function, times=10**9):
    def equations(x, u, p):
        value = x.x
        for _ in range(times):
            value = function(value)
        return {"x": value}

    return fr.Discrete(equations, {"x": 0.0})


def chain(count, start=0.0, coupling=False, **options):
    def equations(x, u, p):
        values = list(x)
        shared = sum(values) ** 2 if coupling else 0
        return [before - own + shared for before, own in zip([u.u, *values], values, strict=False)]

    return fr.ODE(equations, {f"x{n}": start for n in range(count)}, {}, ["u"], ["x0"], **options)


def sparse_file(name, size):
    with open(name, "wb") as file:
        file.truncate(size)
    return name


def loaded_with(family, change):
    tree = json.loads((ROOT / "tests" / "saved_models" / f"{family}-v1.json").read_text())
    change(tree)
    Path("model.json").write_text(json.dumps(tree))
    return fr.load("model.json")


def long_products(tree):
    terms = [[0, [[1, first + lag] for lag in range(15)], None, 1.0] for first in range(1000)]
    tree["equation"] = {"centres": [1.0, 1.0], "terms": terms}


REFUSALS = {
    "Operations in a graph": [
        lambda: repeating(lambda x: x * x + 1),
        lambda: loaded_with("ode", lambda tree: tree["nodes"].extend([["neg", [0]]] * 200_000)),
    ],
    "Elementary functions in a graph": [
        lambda: repeating(np.sin),
        lambda: loaded_with("ode", lambda tree: tree["nodes"].extend([["sin", [0]]] * 20_001)),
    ],
    "States with the stiff step": [lambda: chain(5001, integrator="rosenbrock")],
    "Operations in the stiff step": [lambda: chain(400, coupling=True, integrator="rosenbrock")],
    "States in a prediction": [lambda: chain(31).predict(DATA)],
    "Substeps": [lambda: lag(substeps=10**9)],
    "Unknowns in a fit": [lambda: chain(50, (-1, 1)).fit([DATA] * 41)],
    "Unknowns in a posterior": [lambda: chain(61, (-1, 1)).posterior(DATA)],
    "Particles": [lambda: lag().posterior(DATA, particles=10**12)],
    "Order of a posterior's noise": [lambda: lag().posterior(DATA, noise_order=10**6)],
    "Population": [lambda: fr.optimizers.JADE(population=10**12)],
    "Population of KrillHerd": [lambda: fr.optimizers.KrillHerd(population=10**12)],
    "Population of MPOGA": [lambda: fr.narx.MPOGA(population=10**12)],
    "Population x unknowns x runs": [
        lambda: fr.minimize(sum, [(0, 1)] * 1500, method=fr.optimizers.JADE(population=100_000))
    ],
    "Runs": [lambda: lag().fit(DATA, runs=10**9)],
    "Threads": [lambda: lag().fit(DATA, threads=10**6)],
    "Folds": [lambda: fr.cross_validate([fr.Linear()], DATA, folds=10**9)],
    "Lag": [lambda: fr.NARX(10**12), lambda: fr.GPNARX(1, [10**12]), lambda: fr.Wiener(delay=10**12)],
    "Degree": [lambda: fr.NARX(degree=10**9), lambda: fr.Polynomial(10**9)],
    "Candidate terms": [
        lambda: fr.NARX(30, 29, 4).fit(noise(100_000)),
        lambda: fr.Linear(delay=1900).fit(noise(2000, 20, 10)),
    ],
    "Candidate terms of MPOGA": [lambda: fr.NARX(10, 10, 3).fit(DATA, method=fr.narx.MPOGA())],
    "Terms fitted to an output": [lambda: fr.NARX(n_terms=10**9), lambda: fr.Linear(100).fit(noise(5000, 100, 30))],
    "Terms stated": [lambda: fr.NARX(terms=[f"u[k-{a}]*u[k-{b}]" for a in range(300) for b in range(a)])],
    "Products in a saved polynomial": [lambda: loaded_with("narx", long_products)],
    "Order of Linear": [lambda: fr.Linear(10**9)],
    "Delay of Linear": [lambda: fr.Linear(delay=10**9)],
    "Order of a linear block": [
        lambda: fr.Wiener(10**9),
        lambda: loaded_with("wiener", lambda tree: tree["fit"]["blocks"][0].update(taps=[1.0] * 10_000)),
    ],
    "Sigmoids": [lambda: fr.Sigmoids(10**9)],
    "Knots": [lambda: fr.Spline(10**9)],
    "Lagged signals of a process": [lambda: fr.GPNARX(400, 400).fit(noise(5000))],
    "Samples from resampling": [lambda: DATA.resample(1e-12)],
    "Samples of a step response": [lambda: lag(1.0, 1.0).step_response(10**12, dt=1)],
    "Samples of a signal": [
        lambda: fr.signals.multisine(10**11, dt=1),
        lambda: fr.signals.multisine(10, dt=1, period=10**11),
    ],
    "Data file": [lambda: fr.read(sparse_file("run.csv", 10**10), inputs=0, outputs=1)],
    "Model file": [lambda: fr.load(sparse_file("model.json", 10**10))],
    "Delay in C": [lambda: fr.export.to_c(late(1_000_001), dt=1)],
    "Delay in a linear system": [lambda: fr.export.to_scipy(late(2001), dt=1)],
}


def late(delay):
    return fr.ODE(lambda x, u, p: {"x": u.u - x.x}, {"x": 0.0}, {"late": delay}, ["u"], delays={"u": "late"})


def documented():
    rows = re.findall(r"^\| (.+?) \| (\d[\d,]*).*?\|", (ROOT / "docs" / "limits.md").read_text(), re.MULTILINE)
    return {name.replace("`", ""): int(figure.replace(",", "")) for name, figure in rows}


def capped(call, folder):
    """What a call returns or raises, as text."""

    def serve():
        import resource

        os.chdir(folder)
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_MEMORY,) * 2)
        signal.setitimer(signal.ITIMER_PROF, PROCESSOR_SECONDS)
        try:
            answer = str(call())
        except BaseException as error:
            answer = f"{type(error).__name__}: {error}"
        Path("answer.txt").write_text(answer)

    # Each thread would reserve memory of its own.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYON_NUM_THREADS", "1")
        child = multiprocessing.get_context("fork").Process(target=serve)
        child.start()
    # A process that waits for ever uses no processor time.
    child.join(10 * PROCESSOR_SECONDS)
    child.kill()
    assert child.exitcode == 0
    return (folder / "answer.txt").read_text()


def test_every_documented_limit_is_tried():
    assert documented().keys() == REFUSALS.keys()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("name", "place"), [(name, n) for name, calls in REFUSALS.items() for n in range(len(calls))])
def test_a_limit_is_refused_with_its_figure(name, place, tmp_path):
    answer = capped(REFUSALS[name][place], tmp_path)
    assert answer.startswith("FreerunError")
    assert str(documented()[name]) in re.findall(r"\d+", answer.replace(",", "")), answer


def test_a_model_that_could_not_be_loaded_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("freerun._io.model_file.LARGEST_FILE", 100)
    with pytest.raises(fr.FreerunError, match="too large to save"):
        lag().save(tmp_path / "model.json")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_on_a_long_record_is_approximated(tmp_path):
    data = lag_record(100_000, noise=0.01)
    assert "inducing points" in capped(lambda: fr.GPNARX(1, 1).fit(data, polish=False, threads=1), tmp_path)


def test_large_sparse_and_high_order_models_are_within_the_limits():
    assert np.isfinite(chain(1000, integrator="rosenbrock").simulate(DATA[:5])).all()
    data = noise(600, 10)
    assert fr.Linear(15, delay=0).fit(fr.Data(data.u, data.u.sum(axis=1) + data.y[:, 0]), polish=False).order == 15
