"""The search as `fit` uses it."""

import math
import os
import pickle
import signal
import sys
import threading
import time

import numpy as np
import pytest
from scipy.optimize import least_squares

import freerun as fr
from freerun._engine.simulator import Setup
from freerun._engine.task import Task
from freerun._search.control import Halted, until
from freerun.catalog import tanks_model_1, tanks_model_2
from freerun.optimizers import JADE

from .plants import lag, lag_record, lag_response, steps
from .test_minimize import KINDS

DATA = lag_record(noise=0.05)
RINGING = fr.ODE(
    lambda x, u, p: {"y": x.v, "v": -p.k * x.y - p.c * x.v},
    states={"y": (-2, 2), "v": (-50, 50)},
    params={"k": (1, 1e4), "c": (1e-3, 10)},
    outputs=["y"],
)


def ring_down(samples, dt, noise=0.05):
    t = dt * np.arange(samples)
    return fr.Data(None, np.exp(-0.05 * t) * np.cos(30 * t) + np.random.default_rng(0).normal(0, noise, samples), t=t)


@pytest.mark.parametrize("kind", KINDS)
def test_every_optimizer_fits_and_keeps_each_run(kind):
    fitted = lag().fit(DATA, method=kind(16, 25), runs=3, seed=0)
    assert fitted.params == pytest.approx(lag().fit(DATA, seed=0).params, rel=1e-4)
    assert [len(run.history.mean) for run in fitted.search.runs] == [26] * 3
    np.testing.assert_allclose(lag().cost(DATA, fitted.search.population), fitted.search.population_costs, rtol=0.03)


def test_without_polish_the_model_is_the_optimizers_own_best():
    fitted = lag().fit(DATA, method=JADE(10, 3), polish=False, seed=0)
    assert list(fitted.params.values()) == fitted.search.x.tolist()
    assert pickle.loads(pickle.dumps(fitted)).search.cost == fitted.search.cost


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("samples", "dt"), [(1000, 0.01), (40_000, 5e-4), (12_000, 0.02)])
def test_the_default_finds_one_frequency_among_many_minima(seed, samples, dt):
    fitted = RINGING.fit(ring_down(samples, dt), seed=seed)
    assert fitted.params == pytest.approx({"k": 900, "c": 0.1}, rel=0.05)
    assert fitted.report.status == "converged"


def test_a_white_residual_ends_the_search_and_a_coloured_one_does_not():
    data = lag_record(3000, noise=0.05)
    drifting = fr.Data(data.u, data.y + 0.03 * np.sin(data.t), dt=0.1)
    assert "nothing but noise" in lag().fit(data, seed=0).report.search
    assert "found this minimum" in lag().fit(drifting, seed=0).report.search


def test_a_parameter_that_shows_only_late_in_a_long_record_is_found():
    model = fr.ODE(
        lambda x, u, p: {"x": u.u - x.x + p.b * np.sin(p.w * u.late)},
        {"x": 0.0},
        {"b": (0, 3), "w": (0, 30)},
        ["u", "late"],
    )
    u = {"u": steps(20_000), "late": steps(20_000, seed=1) * (np.arange(20_000) > 15_000)}
    y = model.with_params(b=1, w=17).simulate(fr.Data(u, dt=0.5)) + np.random.default_rng(0).normal(0, 0.05, 20_000)
    assert model.fit(fr.Data(u, y, dt=0.5), seed=0).params == pytest.approx({"b": 1, "w": 17}, rel=0.02)


def test_each_of_many_records_gets_its_initial_state():
    starts = np.linspace(-4, 4, 30)
    records = [lag_record(60, seed, 0.01, start) for seed, start in enumerate(starts)]
    fitted = lag(start=(-5, 5)).fit(records, seed=0)
    np.testing.assert_allclose([states["x"] for states in fitted.initial], starts, atol=0.03)


@pytest.mark.parametrize("budget", [10, 100, 1000])
def test_the_default_stays_within_a_budget_and_says_so(budget):
    report = RINGING.fit(ring_down(1000, 0.01), seed=0, max_evaluations=budget).report
    assert (report.status, report.evaluations <= budget) == ("evaluations", True)


@pytest.mark.parametrize("method", [None, JADE(40, 60)])
def test_a_fit_stopped_by_time_resumes_to_the_same_answer(method, tmp_path):
    data, options = ring_down(1000, 0.01), {"seed": 0, "method": method}
    fits = [RINGING.fit(data, **options, checkpoint=tmp_path / "fit", time_limit=1e-9) for _ in range(3)]
    assert [fitted.report.status for fitted in fits] == ["time"] * 3
    assert fits[0].report.evaluations < fits[1].report.evaluations < fits[2].report.evaluations
    assert str(RINGING.fit(data, **options, checkpoint=tmp_path / "fit")) == str(RINGING.fit(data, **options))
    with pytest.raises(fr.FreerunError, match="another search"):
        RINGING.fit(data[:900], **options, checkpoint=tmp_path / "fit")


@pytest.mark.parametrize("stops_at", [1, 3, 8])
def test_ctrl_c_in_the_default_search_keeps_its_best(stops_at, monkeypatch):
    calls = []

    def show(*_, **__):
        calls.append(None)
        if len(calls) == stops_at:
            raise KeyboardInterrupt

    monkeypatch.setattr("freerun._search.control.Progress.show", show)
    with pytest.raises(fr.Interrupted) as stop:
        lag().fit(DATA, seed=0)
    assert stop.value.best.search.status == "interrupted"
    assert stop.value.best.score(DATA).nmse < (1e4 if stops_at < 8 else 3)


def chain(states, rate=1.0, **options):
    """Nonlinear diffusion, with two unknowns for each state, and a record of it. A high rate makes it stiff."""

    def equations(x, u, p):
        levels = [u.u, *(getattr(x, f"x{i}") for i in range(states)), 0]
        return [
            getattr(p, f"a{i}") * (levels[i] - 2 * levels[i + 1] + levels[i + 2])
            - getattr(p, f"b{i}") * np.tanh(levels[i + 1])
            for i in range(states)
        ]

    ranges = {f"{name}{i}": (top / 10, top) for name, top in (("a", rate), ("b", 0.1)) for i in range(states)}
    model = fr.ODE(equations, {f"x{i}": 0.0 for i in range(states)}, ranges, ["u"], outputs=["x1"], **options)
    inputs = fr.Data(steps(2000), dt=0.1, hold="zoh")
    y = model.with_params(**{name: top / 2 for name, (_, top) in ranges.items()}).simulate(inputs)
    return model, fr.Data(inputs.u, y + np.random.default_rng(0).normal(0, 0.01, 2000), dt=0.1, hold="zoh")


def problem_of(model, data):
    experiments = [model._lowered.experiment(data)]
    return Task(model._simulator, experiments, np.ones(1), threads=1).problem(Setup(("zoh",)))


def test_a_descent_with_no_time_returns_its_starts_and_their_costs():
    problem, starts = problem_of(lag(), DATA), np.array([[0.2, 0.3], [0.9, 0.5]])
    ends, costs, evaluations = problem.descend(starts, ("tangents", 0.0), 100, 1e-9, seconds=0)
    assert (ends.tolist(), costs.tolist(), evaluations) == (starts.ravel().tolist(), problem.costs(starts).tolist(), 2)


def test_a_deadline_stops_runs_only_within_its_block():
    problem, points = problem_of(lag(), DATA), np.full((1, 2), 0.5)
    with until(time.monotonic()):
        with until(math.inf):
            expected = problem.costs(points)
        with pytest.raises(Halted, match="time"):
            problem.costs(points)
    assert problem.costs(points) == expected


@pytest.mark.parametrize("method", [None, JADE()])
def test_ctrl_c_before_the_first_descent_still_gives_a_model(method, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    for module in ("fitting", "default_search"):
        monkeypatch.setattr(f"freerun._models.whitebox.{module}.search_setup", interrupt)
    with pytest.raises(fr.Interrupted) as stop:
        lag().fit(DATA, seed=0, method=method)
    best = stop.value.best
    assert best.search.status == "interrupted"
    assert (best.search.x.tolist(), best.search.cost < np.inf) == (list(best.params.values()), True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX signal")
@pytest.mark.parametrize("rate", [1, 1000])
def test_ctrl_c_within_a_large_models_first_descent_gives_a_model(rate):
    model, data = chain(100, rate)
    threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(fr.Interrupted) as stop:
        model.fit(data, seed=0, threads=1)
    assert stop.value.best.score(data, warmup=0).nmse < 100


@pytest.mark.parametrize("method", [None, JADE(5000)])
def test_a_time_limit_ends_a_large_models_first_step(method):
    model, data = chain(100)
    fitted = model.fit(data, seed=0, threads=1, method=method, time_limit=0.01)
    # Either search's first step takes more than 5,000 evaluations.
    assert (fitted.report.status, fitted.report.evaluations < 5000) == ("time", True)
    assert fitted.score(data, warmup=0).nmse < 100


@pytest.mark.parametrize("method", [None, JADE()])
def test_a_fit_with_no_time_to_check_its_step_says_so(method, monkeypatch):
    monkeypatch.setattr("freerun._search.control._LEAST_SECONDS", 0)
    fitted = lag().fit(DATA, seed=0, method=method, time_limit=1e-9)
    assert fitted.report.status == "time"
    assert "no time was left to check the integration step" in fitted.report.search
    assert np.isfinite(fitted.simulate(DATA)).all()


def test_default_runs_are_independent_and_compared():
    search = lag().fit(DATA, seed=0, runs=3).search
    assert len({run.evaluations for run in search.runs}) > 1
    assert "all 3 runs agree" in search.message


def test_weights_give_scipys_weighted_solution():
    weights = np.random.default_rng(0).exponential(size=400) ** 2
    expected = least_squares(lambda p: np.sqrt(weights) * (lag_response(DATA.u, 0.1, *p) - DATA.y), [1, 1]).x
    np.testing.assert_allclose(list(lag().fit(DATA, weights=weights, seed=0).params.values()), expected, rtol=1e-4)


def test_huber_gives_scipys_solution_at_the_residuals_own_scale():
    y = lag_response(DATA.u, 0.1) + 0.02 * np.random.default_rng(0).standard_cauchy(400)
    found = list(lag().fit(fr.Data(DATA.u, y, dt=0.1), loss="huber", seed=0).params.values())

    def residuals(p):
        return lag_response(DATA.u, 0.1, *p) - y

    scale = 1.345 * 1.4826 * np.median(np.abs(residuals(found)))
    np.testing.assert_allclose(found, least_squares(residuals, [1, 1], loss="huber", f_scale=scale).x, rtol=1e-4)


@pytest.mark.parametrize(
    ("make", "train_nmse", "test_nmse"), [(tanks_model_1, 4.23, 5.93), (tanks_model_2, 1.02 * 1.03, 1.78 * 1.03)]
)
def test_the_tanks_reach_the_papers_figures(make, train_nmse, test_nmse, data_folder):
    train, test = fr.datasets.cascaded_tanks()
    fitted = make().fit(train, seed=0)
    assert fitted.score(train, warmup=0).nmse <= train_nmse
    assert fitted.score(test, warmup=0).nmse <= test_nmse
