"""Runs and sweeps through an executor give what they give without one."""

import multiprocessing
import os
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (loads the second BLAS before any is counted)
from threadpoolctl import threadpool_info

import freerun as fr
from freerun.optimizers import CMAES, JADE

BOX = [(-5, 5), fr.Param(0.01, 5, scale="log")]
LAG = fr.ODE(lambda x, u, p: {"y": u.u - p.a * x.y - p.b * x.y**3}, {"y": (-1, 1)}, {"a": (0.1, 9), "b": (0, 9)}, ["u"])
TRUTH = LAG.with_params(a=1, b=1, y=0)
STEPS = fr.Data(fr.signals.steps(200, seed=0), dt=0.1, hold="zoh")
NOISE = np.random.default_rng(0).normal(0, 0.01, 200)
DATA = fr.Data(STEPS.u, TRUTH.simulate(STEPS) + NOISE, dt=0.1)
WIENER = fr.Wiener(1, nonlinearity=fr.Polynomial(2))
SHORT = JADE(population=12, generations=15)
RANGES = {"denominator": (-1, 1), "numerator": (-1, 1), "curve": (-2, 2)}


def rastrigin(x):
    return np.sum(x**2 - np.cos(6 * x), axis=-1)


def searched(result):
    runs = [(r.x, r.history, r.population, [r.cost, r.evaluations, r.failures]) for r in result.runs]
    return result.message, result.seed, [[np.asarray(part).tolist() for part in run] for run in runs]


def fitted(model):
    return str(model), model.params, model.stderr, searched(model.search)


def unstable_plant(**where):
    random, x, rows = np.random.default_rng(0), 0.0, []
    for reference in fr.signals.steps(400, seed=0):
        y = x + random.normal(0, 0.02)
        rows.append((reference - 2 * y, y))
        x = 1.15 * x + 0.2 * rows[-1][0] + random.normal(0, 0.02)
    model = fr.Discrete(lambda x, u, p: {"y": p.a * x.y + p.b * u.u}, {"y": 0}, {"a": (0, 2), "b": (0, 1)}, ["u"])
    model = model.fit(fr.Data(*np.transpose(rows)), seed=0, runs=2, **where)
    assert model.report.criterion == "one_step"
    return fitted(model)


def study(**where):
    models = {"linear": fr.Linear(1), "nonlinear": LAG.with_params(y=0)}
    found = fr.excitation_study(TRUTH, {"steps": STEPS}, [0.1, 2], **models, noise=0.01, runs=2, seed=0, **where)
    return str(found), [(t.linear_nmse, t.nonlinear_nmse, [f.params for f in t.nonlinear]) for t in found.trials]


CALLS = {
    "minimize": lambda **where: searched(fr.minimize(rastrigin, BOX, seed=1, runs=3, max_evaluations=3000, **where)),
    "minimize by name": lambda **where: searched(
        fr.minimize(rastrigin, BOX, method=CMAES(), vectorized=True, seed=1, runs=3, **where)
    ),
    "white box": lambda **where: fitted(LAG.fit([DATA, DATA[50:]], seed=1, runs=3, **where)),
    "white box by name": lambda **where: fitted(LAG.fit(DATA, method=SHORT, seed=1, runs=3, **where)),
    "unpolished": lambda **where: fitted(
        LAG.fit(DATA, method=SHORT, polish=False, loss="huber", criterion="one_step", seed=1, runs=2, **where)
    ),
    "unstable plant": unstable_plant,
    "blocks": lambda **where: fitted(WIENER.fit(DATA, method=SHORT, seed=1, runs=3, **where)),
    "coefficients": lambda **where: fitted(WIENER.fit(DATA, method=SHORT, ranges=RANGES, seed=1, runs=2, **where)),
    "study": study,
    "cross-validation": lambda **where: str(fr.cross_validate([fr.Linear(1), LAG], DATA, folds=2, seed=1, **where)),
}


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(3) as pool:
        yield pool


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    import dask

    # Dask limits BLAS itself unless told otherwise, which would hide a failure to do so here.
    settings = {f"distributed.nanny.pre-spawn-environ.{kind}_NUM_THREADS": 2 for kind in ("OMP", "MKL", "OPENBLAS")}
    settings["temporary-directory"] = str(tmp_path_factory.mktemp("dask"))
    # Starting workers writes to this process's environment.
    with mock.patch.dict(os.environ), dask.config.set(settings):
        cluster = distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )
        with cluster, distributed.Client(cluster, set_as_default=False) as client:
            yield client.get_executor()


@pytest.mark.parametrize("name", CALLS)
def test_every_executor_gives_the_local_result(name, threads, processes, dask):
    local = CALLS[name]()
    for executor in (threads, processes, dask):
        assert CALLS[name](executor=executor) == local


def test_a_drawn_seed_is_the_one_that_the_workers_use(threads):
    found = fr.minimize(rastrigin, BOX, runs=2, max_evaluations=600, executor=threads)
    assert searched(fr.minimize(rastrigin, BOX, runs=2, max_evaluations=600, seed=found.seed)) == searched(found)


@dataclass
class Relay(Executor):
    """Hands on each job inside `around(job, number)`."""

    inner: Executor
    around: object
    count: int = 0

    def submit(self, job):
        self.count += 1
        return self.inner.submit(self.around, job, self.count)


@dataclass
class Killer:
    """Ends the worker that has done the second job, before it can answer. The marker spares the next one."""

    marker: Path

    def __call__(self, job, number):
        found = job()
        if number == 2 and not self.marker.exists():
            self.marker.touch()
            os._exit(1)
        return found


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def blas_cost(_):
    return max(blas_threads())


def test_a_worker_has_one_blas_thread_for_the_length_of_a_run(processes, dask):
    for executor in (processes, dask):
        before = executor.submit(blas_cost, "before").result()
        assert fr.minimize(blas_cost, BOX, method=JADE(4, 1), runs=2, executor=executor).cost == 1
        assert executor.submit(blas_cost, "after").result() == before


@dataclass
class Census:
    """After each job, notes how many of its worker's threads belong to neither Python nor BLAS."""

    folder: Path

    def __call__(self, job, number):
        found = job()
        blas = sum(library["num_threads"] - 1 for library in threadpool_info() if library["user_api"] == "blas")
        (self.folder / str(number)).write_text(
            str(len(os.listdir("/proc/self/task")) - threading.active_count() - blas)
        )
        return found


@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="threads are counted through /proc")
@pytest.mark.parametrize(("asked", "counts"), [(None, {1}), (3, {3, 3 + 1})])
def test_a_worker_gives_the_engine_one_thread_unless_told_more(asked, counts, dask, tmp_path):
    CALLS["white box by name"](executor=Relay(dask, Census(tmp_path)), threads=asked)
    # A worker keeps the idle thread of any earlier run.
    seen = [int(path.read_text()) for path in tmp_path.iterdir()]
    assert len(seen) == 3
    assert set(seen) <= counts


@pytest.mark.parametrize("name", ["white box", "study"])
def test_a_killed_worker_changes_nothing(name, dask, tmp_path):
    killer = Killer(tmp_path / "killed")
    assert CALLS[name](executor=Relay(dask, killer)) == CALLS[name]()
    assert killer.marker.exists()


def test_the_blas_limit_lasts_until_the_last_thread_leaves_and_no_longer(threads):
    first_is_in, second_is_in, first_is_out = (threading.Event() for _ in range(3))

    def first_cost(_):
        first_is_in.set()
        assert second_is_in.wait(20)
        return 0

    def second_cost(_):
        second_is_in.set()
        assert first_is_out.wait(20)
        return blas_cost(_)

    def search(cost):
        return fr.minimize(cost, BOX, method=JADE(4, 1), executor=threads)

    with ThreadPoolExecutor(2) as callers:
        before, first = blas_threads(), callers.submit(search, first_cost)
        assert first_is_in.wait(20)
        second = callers.submit(search, second_cost)
        first.result()
        first_is_out.set()
        assert second.result().cost == 1
        assert blas_threads() == before


@dataclass
class Interrupting(Executor):
    """Does some jobs, and then Ctrl-C comes while the next is awaited."""

    done: int

    def __post_init__(self):
        self.futures = []

    def submit(self, job):
        self.futures.append(future := Future())
        if len(self.futures) <= self.done:
            future.set_result(job())
        elif len(self.futures) == self.done + 1:
            future.set_exception(KeyboardInterrupt())
        return future


@pytest.mark.parametrize("done", [0, 2])
@pytest.mark.parametrize(
    "call",
    [
        lambda **options: fr.minimize(rastrigin, BOX, max_evaluations=2000, **options),
        lambda **options: LAG.fit(DATA, **options),
        lambda **options: LAG.fit(DATA, method=SHORT, **options),
        lambda **options: WIENER.fit(DATA, method=SHORT, **options),
    ],
)
def test_ctrl_c_keeps_the_finished_runs_and_cancels_those_that_wait(call, done):
    executor = Interrupting(done)
    with pytest.raises(fr.Interrupted) as caught:
        call(runs=4, seed=0, executor=executor)
    best = caught.value.best
    search = getattr(best, "search", best)
    assert len(search.runs if search else []) == done
    assert executor.futures[-1].cancelled()


def test_a_run_that_is_interrupted_on_its_worker_is_not_taken_for_whole(threads):
    def cost(x):
        raise KeyboardInterrupt

    with pytest.raises(fr.Interrupted):
        fr.minimize(cost, BOX, executor=threads)


@pytest.mark.parametrize("method", [None, SHORT])
def test_a_time_limit_that_is_not_reached_changes_nothing(method, processes):
    options = {"seed": 0, "runs": 2, "method": method}
    assert fitted(LAG.fit(DATA, executor=processes, time_limit=1e4, **options)) == fitted(LAG.fit(DATA, **options))


def test_a_time_limit_stops_the_workers_and_skips_the_runs_that_wait():
    options = {"seed": 0, "runs": 5, "method": JADE(generations=10**8), "time_limit": 0.2}
    with ThreadPoolExecutor(1) as pool:
        model = LAG.fit(DATA, executor=pool, **options)
        result = fr.minimize(rastrigin, BOX, executor=pool, **options)
    assert [run.status for run in model.search.runs] == [run.status for run in result.runs] == ["time"]
    assert model.score(DATA).nmse < 5


def mistaken(x):
    return x.no_such_thing


def test_a_costs_own_exception_comes_back_as_itself(threads, processes):
    for executor, cost in ((processes, mistaken), (threads, lambda x: mistaken(x))):
        with pytest.raises(AttributeError, match="no_such_thing"):
            fr.minimize(cost, BOX, runs=2, executor=executor)


def test_a_cost_that_cannot_be_pickled_is_explained(processes):
    with pytest.raises(fr.FreerunError, match="top level of a module"):
        fr.minimize(lambda x: x[0], BOX, runs=3, executor=processes)
    assert fr.minimize(rastrigin, BOX, method=SHORT, executor=processes).cost < np.inf


def closed():
    with ThreadPoolExecutor(1) as pool:
        return pool


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pool: fr.minimize(rastrigin, BOX, executor=pool, checkpoint="unused"), "checkpoint cannot be combined"),
        (lambda pool: LAG.fit(DATA, executor=pool, checkpoint="unused"), "checkpoint cannot be combined"),
        (lambda pool: study(executor=pool, nonlinear_options={"executor": pool}), "executor in nonlinear_options"),
        (lambda pool: fr.minimize(lambda x: np.nan, BOX, method=SHORT, executor=pool), "NaN or infinity"),
        (lambda _: LAG.fit(DATA, executor=4), "Executor"),
        (lambda _: study(executor=ThreadPoolExecutor), "Executor"),
        (lambda _: LAG.fit(DATA, executor=closed()), "would not take the work"),
    ],
)
def test_bad_input_is_refused(call, message, threads, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fr.FreerunError, match=message):
        call(threads)
    assert not list(tmp_path.iterdir())
