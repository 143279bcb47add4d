import numpy as np
import pytest
import scipy.signal

import freerun as fr
from benches.narx_systems import PLANTS

A, B = [1, -1.6, 0.8], [0.5, 0.3]


def record(delay=2, noise=0.1, seed=0, offset=0.0):
    random = np.random.default_rng(seed)
    u = random.normal(size=2000)
    y = scipy.signal.lfilter([0] * delay + B, A, u)
    return fr.Data(u, offset + y + random.normal(0, noise * y.std(), len(y)), dt=0.5)


@pytest.mark.parametrize("delay", [0, 1, 7, 60])
@pytest.mark.parametrize("seed", [0, 1])
def test_order_and_delay_are_found(delay, seed):
    fitted = fr.Linear().fit(record(delay, seed=seed))
    assert (fitted.order, fitted.delay, len(fitted.terms)) == (2, delay, 4)
    assert fitted.poles == pytest.approx([0.8 + 0.4j, 0.8 - 0.4j], abs=0.005)


@pytest.mark.parametrize("options", [{"polish": False}, {"criterion": "one_step"}])
def test_an_arx_fit_is_least_squares(options):
    data = record()
    fitted = fr.Linear(2, delay=2).fit(data, **options)
    lags = {"y[k-1]": (data.y, 1), "y[k-2]": (data.y, 2)} | {f"u[k-{lag}]": (data.u, lag) for lag in (2, 3, 4)}
    table = np.array([np.roll(*lags[name])[fitted.longest_lag :] for name in fitted.terms]).T
    assert list(fitted.terms.values()) == pytest.approx(np.linalg.lstsq(table, data.y[fitted.longest_lag :])[0])
    assert fitted.score(data).rmse > 1.2 * fr.Linear(2, delay=2).fit(data).score(data).rmse


def test_responses_agree_with_scipy():
    fitted, frequencies = fr.Linear().fit(record(noise=0)), np.linspace(0, 1, 9)
    assert fitted.frequency_response(frequencies) == pytest.approx(
        scipy.signal.freqz([0, 0, *B], A, frequencies, fs=2)[1]
    )
    assert fitted.step_response(40, level=0).y == pytest.approx(scipy.signal.lfilter([0, 0, *B], A, np.ones(40)))
    with pytest.raises(fr.FreerunError, match="up to 1 cycles"):
        fitted.frequency_response(2 * np.pi)


@pytest.mark.parametrize("offset", [3, 1e5])
def test_an_offset_becomes_a_constant(offset):
    fitted = fr.Linear().fit(record(offset=offset))
    assert fitted.step_response(1, size=0, level=0).y == pytest.approx(offset, abs=0.05)


def test_a_slow_noisy_plant_keeps_its_gain():
    train, _ = PLANTS["heat exchanger"].records(3, noise=0.05)
    assert fr.Linear().fit(train).frequency_response(0) == pytest.approx(0.8, rel=0.03)


def test_an_integrator_is_not_taken_for_unstable():
    random = np.random.default_rng(0)
    u = random.normal(size=1000)
    fitted = fr.Linear().fit(fr.Data(u, np.cumsum(u) + random.normal(0, 0.3, 1000)))
    assert fitted.poles == pytest.approx([1], abs=1e-3)


def test_several_inputs_and_outputs():
    u = np.random.default_rng(0).normal(size=(500, 2))
    system = np.array([[0.5, 0.3], [-0.3, 0.7]]), np.array([[1, 0.2], [0.4, -1]]), np.eye(2), np.zeros((2, 2))
    fitted = fr.Linear().fit(fr.Data(u, scipy.signal.dlsim((*system, 1), u)[1]))
    assert (fitted.order, fitted.delay) == (1, {"u1": 1, "u2": 1})
    assert np.sort(fitted.poles) == pytest.approx(np.sort(np.linalg.eigvals(system[0])))
    expected = np.linalg.solve(np.exp(0.2j * np.pi) * np.eye(2) - system[0], system[1])
    assert fitted.frequency_response([0.1])[0] == pytest.approx(expected)


def test_a_stated_order_is_kept():
    assert [fr.Linear(order).fit(record()).order for order in (0, 1, 5)] == [0, 1, 5]
