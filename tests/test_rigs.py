"""Delays, records that differ, signals that are not measured, and records that a free run cannot follow."""

import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
from scipy.integrate import solve_ivp

import freerun as fr

from .plants import lag, lag_record, lag_response, steps


def late_lag(a=(0.1, 10), b=(0.1, 10), late=(0, 3)):
    params = {"a": a, "b": b, "late": late}
    return fr.ODE(lambda x, u, p: {"x": p.b * u.u - p.a * x.x}, {"x": 0.0}, params, ["u"], delays={"u": "late"})


class TestDelay:
    u = np.r_[0, steps(399)]
    # A delay of 0.73 s is a whole number of samples at ten times the rate.
    y = lag_response(np.r_[np.zeros(73), np.repeat(u, 10)], 0.01)[:4000:10]

    def test_a_held_input_is_late_by_part_of_a_sample(self):
        np.testing.assert_allclose(late_lag(1, 1, 0.73).simulate(fr.Data(self.u, dt=0.1)), self.y, atol=1e-5)

    @pytest.mark.parametrize(("hold", "tolerance"), [("smooth", 1e-4), ("linear", 2e-3), ("zoh", 5e-2)])
    @pytest.mark.parametrize("jitter", [0, 0.01])
    def test_a_sine_is_shifted(self, hold, tolerance, jitter):
        t = 0.1 * np.arange(300) + jitter * np.sin(np.arange(300))
        found = late_lag(1, 1, 0.37).simulate(fr.Data(np.sin(t), t=t, hold=hold))
        np.testing.assert_allclose(found[150:], (np.exp(1j * (t[150:] - 0.37)) / (1 + 1j)).imag, atol=tolerance)

    def test_a_periodic_input_wraps_round(self):
        t = np.arange(64) * 2 * np.pi / 64
        found = late_lag(1, 1, 2.0).simulate(fr.Data(np.sin(t), t=t, hold="smooth", periodic=True))
        np.testing.assert_allclose(found, (np.exp(1j * (t - 2)) / (1 + 1j)).imag, atol=1e-5)

    def test_is_estimated_and_saved(self):
        data = fr.Data(self.u, self.y + np.random.default_rng(0).normal(0, 1e-3, 400), dt=0.1)
        fitted = pickle.loads(pickle.dumps(late_lag().fit(data, seed=0)))
        assert fitted.params == pytest.approx({"a": 1, "b": 1, "late": 0.73}, rel=3e-3)
        costs = late_lag().cost(data, [[1, 1, 0.2], [1, 1, 0.73]])
        assert costs[0] == pytest.approx(late_lag(1, 1, 0.2).score(data).nmse, rel=3e-3)
        assert costs[1] < 0.01

    @pytest.mark.parametrize(
        ("delays", "message"),
        [({"v": "a"}, "no input"), ({"u": "c"}, "no parameter"), ({"u": 0.5}, "names a parameter")],
    )
    def test_misuse_is_refused(self, delays, message):
        with pytest.raises(fr.FreerunError, match=message):
            lag(delays=delays)
        with pytest.raises(fr.FreerunError, match="negative"):
            late_lag(late=(-1, 1))


def test_a_parameter_can_differ_from_record_to_record():
    rates = [0.5, 1.0, 4.0]
    records = [fr.Data(steps(seed=n), lag_response(steps(seed=n), 0.1, a, 2), dt=0.1) for n, a in enumerate(rates)]
    model = lag(a=fr.Param(0.1, 10, per_record=True))
    fitted = pickle.loads(pickle.dumps(model.fit(records, seed=0)))
    assert [own["a"] for own in fitted.per_record] == pytest.approx(rates, rel=1e-4)
    assert fitted.params == pytest.approx({"a": 0.5, "b": 2}, rel=1e-4)
    assert fitted.score(records).rmse < 1e-4
    assert model.cost(records[2], [4, 2])[0] < 1e-6


def test_a_periodic_record_is_fitted_in_steady_state():
    t = np.arange(256) * 2 * np.pi / 256
    lines = np.exp(1j * np.outer(t, [1, 3, 7]))
    data = fr.Data(
        lines.imag.sum(axis=1), (2 * lines / (0.2 + 1j * np.array([1, 3, 7]))).imag.sum(axis=1), t=t, periodic=True
    )
    fitted = lag().fit(data, seed=0)
    assert (fitted.params, fitted.hold) == (pytest.approx({"a": 0.2, "b": 2}, rel=1e-4), {"u": "smooth"})


def test_states_and_hidden_signals_can_be_read_back():
    model = lag(1, 1, start=(-5, 5), outputs=lambda x, u, p: {"y": 3 * x.x}, hidden=lambda x, u, p: {"net": u.u - x.x})
    truth = lag_record(start=2.0)
    signals = pickle.loads(pickle.dumps(model)).states(fr.Data(truth.u, 3 * truth.y, dt=0.1))
    assert list(signals) == ["x", "net"]
    np.testing.assert_allclose([signals["x"], signals["net"]], [truth.y, truth.u - truth.y], atol=1e-5)


def disturbed(a, samples=3000, feedback=0.0, seed=0):
    """x' = -a x + 2 u with process and sensor noise, and with u = reference - feedback * y."""
    random, pole = np.random.default_rng(seed), np.exp(-0.1 * a)
    gain, x, rows = 2 * (1 - pole) / a if a else 0.2, 0.0, []
    for reference in steps(samples, seed):
        y = x + random.normal(0, 0.02)
        rows.append((reference - feedback * y, y))
        x = pole * x + gain * rows[-1][0] + random.normal(0, 0.02)
    return fr.Data(*np.transpose(rows), dt=0.1, hold="zoh")


class TestPredict:
    data = disturbed(1.0)

    @pytest.mark.parametrize("horizon", [1, 2, 7])
    def test_is_nearly_as_good_as_the_ideal_kalman_filter(self, horizon):
        pole = np.exp(-0.1)
        variance = scipy.linalg.solve_discrete_are(pole, 1, 0.02**2, 0.02**2).item()
        ahead = variance * pole ** (2 * horizon - 2) + 0.02**2 * (1 + (pole ** (2 * np.arange(horizon - 1))).sum())
        errors = lag(1, 2).predict(self.data, horizon=horizon) - self.data.y
        assert np.mean(errors**2) == pytest.approx(ahead, rel=0.1)

    @pytest.mark.parametrize("horizon", [1, 5])
    def test_reads_outputs_only_up_to_the_horizon(self, horizon):
        model, data = lag(1, 2, substeps=2), self.data[:400]
        changed = fr.Data(data.u, data.y + (np.arange(400) >= 300), dt=0.1)
        before, after = model.predict([data, changed], horizon=horizon)
        assert np.flatnonzero(before != after)[0] == 300 + horizon

    def test_becomes_the_free_run_without_measurements(self):
        blind = fr.Data(self.data.u, np.full(3000, np.nan), dt=0.1)
        np.testing.assert_allclose(lag(1, 2).predict(blind, horizon=3), lag(1, 2).simulate(blind), atol=1e-5)
        with pytest.raises(fr.FreerunError, match="needs measured outputs"):
            lag(1, 2).predict(fr.Data(self.data.u, dt=0.1))

    def test_recovers_a_hidden_state_of_a_discrete_model(self):
        model = fr.Discrete(
            lambda x, u, p: {"y": x.y + x.v, "v": x.v - 0.1 * x.y}, {"y": (-9, 9), "v": (-9, 9)}, outputs=["y"]
        )
        y = model.simulate(fr.Data(None, t=np.arange(60)), initial={"y": 3, "v": -1})
        np.testing.assert_allclose(model.predict(fr.Data(None, y), horizon=4)[30:], y[30:], atol=0.02 * y.std())


@pytest.mark.parametrize(("a", "feedback"), [(0.0, 0.0), (0.5, 3.0)])
def test_integrating_and_closed_loop_records_are_fitted_one_step_ahead(a, feedback):
    fitted = lag(a=(-3, 3)).fit(disturbed(a, feedback=feedback), seed=0, criterion="one_step")
    assert fitted.params == pytest.approx({"a": a, "b": 2}, abs=0.08)
    assert (fitted.search.x.tolist(), fitted.report.on_bounds) == (list(fitted.params.values()), [])


def test_an_unstable_plant_is_recognised():
    fitted = lag(a=(-3, 3)).fit(disturbed(-1.5, feedback=2.0), seed=0)
    assert fitted.params == pytest.approx({"a": -1.5, "b": 2}, abs=0.08)
    assert "one step ahead" in str(fitted)


@pytest.mark.parametrize("outputs", [["a"], ["a", "b", "c"]])
def test_lorenz_is_recovered_from_fifty_time_units(outputs):
    def rates(a, b, c, sigma, rho, beta):
        return [sigma * (b - a), a * (rho - c) - b, a * b - beta * c]

    t, truth = np.arange(0, 50, 0.02), {"sigma": 10, "rho": 28, "beta": 8 / 3}
    clean = solve_ivp(lambda _, x: rates(*x, **truth), (0, 50), [-6, -8, 22], t_eval=t, rtol=1e-8, atol=1e-8).y.T
    y = clean[:, : len(outputs)] + np.random.default_rng(0).normal(0, 0.5, (len(t), len(outputs)))
    ranges = {"sigma": (1, 30), "rho": (5, 60), "beta": (0.5, 10)}
    model = fr.ODE(
        lambda x, u, p: rates(*x, *p), {"a": (-30, 30), "b": (-30, 30), "c": (0, 60)}, ranges, outputs=outputs
    )
    assert model.fit(fr.Data(None, y, t=t), seed=0).params == pytest.approx(truth, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_a_wrong_model_of_a_stable_plant_keeps_its_free_run_fit(seed):
    u = steps(1500, seed)
    y = scipy.signal.lfilter([0, 0.1], [1, -1.85, 0.95], u) + np.random.default_rng(seed).normal(0, 0.1, 1500)
    report = lag(a=(-3, 10)).fit(fr.Data(u, y, dt=0.1), seed=seed).report
    assert (report.criterion, 10 < report.nmse["x"] < 100) == ("free_run", True)


def test_a_budget_and_several_runs_still_recognise_an_unstable_plant():
    fitted = lag(a=(-3, 3)).fit(disturbed(-1.5, 1000, feedback=2.0), seed=0, runs=2, max_evaluations=60_000)
    assert (fitted.report.criterion, len(fitted.search.runs)) == ("one_step", 2)
    assert fitted.report.evaluations <= 60_000


def test_a_search_that_is_stopped_at_every_step_ends_as_an_unbroken_one(tmp_path):
    """The fit is poor, so a filtered search runs within the first attempt."""
    y = scipy.signal.lfilter([0, 0.1], [1, -1.85, 0.95], steps(100))
    data, model = fr.Data(steps(100), y, dt=0.1, hold="zoh"), lag(a=(-3, 10))
    for _ in range(30):
        model.fit(data, seed=0, checkpoint=tmp_path / "fit", time_limit=1e-9)
    assert str(model.fit(data, seed=0, checkpoint=tmp_path / "fit")) == str(model.fit(data, seed=0))


@pytest.mark.parametrize("periodic", [False, True])
def test_each_record_is_scored_and_predicted_with_its_own_parameter(periodic):
    inputs = fr.Data(steps(), dt=0.1, periodic=periodic)
    records = [fr.Data(steps(), lag(1, b).simulate(inputs), dt=0.1, periodic=periodic) for b in (1, 3)]
    fitted = lag(b=fr.Param(0.1, 10, per_record=True)).fit(records, seed=0)
    assert fitted.score(records).rmse < 1e-4
    np.testing.assert_allclose(fitted.predict(records[1], horizon=20)[150:], records[1].y[150:], atol=1e-3)


def test_a_periodic_record_is_predicted_without_looking_ahead():
    y = lag_record(noise=0.1).y
    records = [fr.Data(steps(), y + shift * (np.arange(400) >= 60), dt=0.1, periodic=True) for shift in (0, 5)]
    before, after = lag(1, 1, substeps=1).predict(records)
    np.testing.assert_array_equal(before[:61], after[:61])


@pytest.mark.parametrize(("first", "message"), [(np.full(50, np.nan), "all missing"), (np.full(50, 40), "Widen")])
def test_a_warm_up_that_fails_says_so(first, message):
    fitted, data = lag(start=(-1, 1)).fit(lag_record(), seed=0), lag_record()
    with pytest.warns(fr.FreerunWarning, match=message):
        fitted.score(fr.Data(data.u, np.r_[first, data.y[len(first) :]], dt=0.1))


def test_inputs_and_outputs_given_the_wrong_way_round_are_refused():
    with pytest.raises(fr.FreerunError, match="'x' as an input"):
        lag().fit(fr.Data({"x": lag_record().y}, {"u": steps()}, dt=0.1))


def test_a_stride_lengthens_the_remembered_sample_time():
    fitted = lag().fit(lag_record(), seed=0)
    assert fitted.score(fr.Data(steps(), lag_record().y)[::2]).rmse < 1e-4
