"""How a lagged model starts, runs, predicts and steps."""

import numpy as np
import pytest
import scipy.signal

import freerun as fr

from .plants import lag

MODEL = fr.NARX(terms={"y[k-1]": 0.9, "y[k-2]": -0.3, "y[k-1]*u[k-3]": 0.1, "u[k]": 1.0, "1": 0.2})
U, Y = np.random.default_rng(0).uniform(-1, 1, (2, 600))


def step(y, u):
    """`u` has one more sample than `y`."""
    return 0.9 * y[-1] - 0.3 * y[-2] + 0.1 * y[-1] * u[-4] + u[-1] + 0.2


def run(known, u):
    y = list(known)
    while len(y) < len(u):
        y.append(step(y, u[: len(y) + 1]))
    return np.array(y)


@pytest.mark.parametrize("warmup", [None, 3, 10])
def test_the_free_run_goes_on_from_the_warm_up_alone(warmup, backend):
    expected = run(Y[: warmup or 50], U)
    assert MODEL.simulate(fr.Data(U, Y), warmup=warmup) == pytest.approx(expected)
    hidden = fr.Data(U, np.where(np.arange(600) < (warmup or 50), Y, 1e9))
    assert MODEL.simulate(hidden, warmup=warmup) == pytest.approx(expected)
    assert MODEL.score(fr.Data(U, Y), warmup=warmup).samples == 600 - (warmup or 50)


def test_a_short_history_is_padded_with_its_first_sample():
    assert MODEL.simulate(fr.Data(U, Y), warmup=1) == pytest.approx(run([Y[0]] * 3, np.r_[U[0], U[0], U])[2:])


def test_with_no_outputs_it_starts_settled():
    rest = (U[0] + 0.2) / (0.4 - 0.1 * U[0])
    expected = run([rest] * 3, np.r_[[U[0]] * 3, U])[3:]
    assert MODEL.simulate(fr.Data(U)) == pytest.approx(expected)
    assert MODEL.simulate(fr.Data(U, Y), warmup=0) == pytest.approx(expected)
    assert fr.NARX(terms={"y[k-1]": 0.999999, "u[k]": 1e-6}).simulate(fr.Data([3.0] * 4)) == pytest.approx(3)


def test_a_periodic_record_starts_in_steady_state():
    assert MODEL.simulate(fr.Data(U[:7], periodic=True)) == pytest.approx(run([0] * 3, np.tile(U[:7], 50))[-7:])


def test_the_user_can_give_the_past():
    expected = run([0, 1, 2], np.r_[[U[0]] * 3, U])[3:]
    assert MODEL.simulate(fr.Data(U, Y), initial={"y": 1, "y[k-1]": 2}) == pytest.approx(expected)
    with pytest.raises(fr.FreerunError, match="no past output called 'x'"):
        MODEL.simulate(fr.Data(U), initial={"x": 1})


def test_a_gap_in_the_warm_up_is_simulated():
    assert MODEL.simulate(fr.Data(U, np.r_[Y[:5], np.nan, Y[6:]]), warmup=6) == pytest.approx(run(Y[:5], U))


def test_a_longer_warm_up_averages_out_noise():
    clean = scipy.signal.lfilter([0, 0.01], [1, -1.9, 0.905], U)
    noisy = fr.Data(U, clean + 0.05 * clean.std() * Y)
    fitted = fr.Linear(2).fit(noisy)
    short, long = (np.std((fitted.simulate(noisy[100:], warmup=n) - clean[100:])[n : n + 50]) for n in (2, 50))
    assert long < short / 5


def test_a_divergence_is_named():
    model, data = fr.NARX(terms={"y[k-1]": 0.5, "y[k-1]^2": 0.4}), fr.Data(None, np.full(40, 2.0))
    with pytest.warns(fr.FreerunWarning, match="sample 13 "):
        assert np.isnan(model.simulate(data, warmup=1)).tolist() == [False] * 13 + [True] * 27
    with pytest.warns(fr.FreerunWarning, match="diverged"):
        assert model.score(data, warmup=1).rmse == np.inf


@pytest.mark.parametrize("horizon", [1, 2, 7, 1000])
def test_a_prediction_runs_free_from_its_horizon(horizon, backend):
    expected = [run(Y[: max(k + 1 - horizon, 3)], U[: k + 1])[k] for k in range(3, 40)]
    assert MODEL.predict(fr.Data(U[:40], Y[:40]), horizon=horizon)[3:] == pytest.approx(expected)


def test_a_prediction_bridges_a_gap():
    assert MODEL.predict(fr.Data(U, np.r_[Y[:9], np.nan, Y[10:]]))[10] == pytest.approx(run(Y[:9], U[:11])[10])


def test_a_step_starts_from_rest_at_its_level():
    rest = 0.7 / 0.35
    response = MODEL.step_response(30, level=0.5, size=-1)
    assert response.y == pytest.approx(run([rest] * 3, np.r_[[0.5] * 3, [-0.5] * 30])[3:])
    assert MODEL.step_response().y[-1] == pytest.approx(1.2 / 0.3, rel=1e-3)


def test_a_white_box_has_a_step_response_too():
    response = lag(a=2.0, b=3.0, start=5.0).step_response(dt=0.01, level=1)
    assert response.y == pytest.approx(3 - 1.5 * np.exp(-2 * response.t), abs=1e-5)
    assert 3 < response.t[-1] < 8
    assert lag(a=0.0, b=1.0).step_response(5, dt=1).y == pytest.approx([0, 1, 2, 3, 4])


def test_a_step_waits_out_a_dead_time_and_names_its_input():
    model = fr.NARX(terms={"a[k-100]": 2, "b[k]": 1})
    assert model.step_response(input="a", level={"b": 3}).y[[99, 100]] == pytest.approx([3, 5])
    with pytest.raises(fr.FreerunError, match="which input"):
        model.step_response()


def test_a_short_warm_up_sets_off_no_swing_in_a_model_whose_poles_nearly_cancel(data_folder):
    data = fr.read(data_folder / "field" / "multipulse_hppc.xlsx", "Current", "Voltage", "Time").resample()
    fitted = fr.Linear().fit(data)
    assert fitted.score(data).nmse == pytest.approx(fitted.report.nmse["Voltage"])
    assert fitted.score(data, warmup=50).nmse < 10
    assert fitted.score(data, warmup=200).nmse < 0.7


def test_a_shortest_warm_up_is_taken_as_it_is_unless_it_is_noisy():
    clean = scipy.signal.lfilter([0, 0.01], [1, -1.9, 0.905], U)
    noisy = fr.Data(U, clean + 0.05 * clean.std() * Y)
    fitted = fr.Linear(2).fit(noisy)
    assert fitted.simulate(fr.Data(U, clean)[100:], warmup=2)[:2] == pytest.approx(clean[100:102])
    assert np.std(fitted.simulate(noisy[100:], warmup=2) - clean[100:]) < clean.std() / 2
