"""Stiff and switching equations, with no tuning."""

import warnings

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import freerun as fr

from .plants import lag, lag_record, lag_response, steps

ROBERTSON = {"k1": 0.04, "k2": 3e7, "k3": 1e4}


def kinetics(a, b, c, k1, k2, k3):
    return [-k1 * a + k3 * b * c, k1 * a - k3 * b * c - k2 * b**2, k2 * b**2]


def robertson(params, **options):
    return fr.ODE(lambda x, u, p: kinetics(*x, *p), {"a": 1.0, "b": 0.0, "c": 0.0}, params, **options)


def robertson_by_radau(t):
    found = solve_ivp(lambda _, x: kinetics(*x, **ROBERTSON), t[[0, -1]], [1, 0, 0], "Radau", t, rtol=1e-10, atol=1e-14)
    return found.y.T


@pytest.mark.parametrize("rate", [1e2, 1e4, 1e9])
@pytest.mark.parametrize("limits", [None, {"x": (-2, 2)}])
def test_a_very_fast_lag_is_right(rate, limits, backend):
    found = lag(rate, rate, limits=limits).simulate(fr.Data(steps(), dt=0.1))
    np.testing.assert_allclose(found, lag_response(steps(), 0.1, rate, rate), atol=3e-5)


def test_a_stiff_state_follows_a_moving_input():
    t = np.arange(100) * 0.1
    found = lag(1e7, 1e7).simulate(fr.Data(np.sin(t), t=t, hold="smooth"))
    np.testing.assert_allclose(found, np.sin(t), atol=1e-6)


def test_the_stiff_step_is_of_third_order():
    def error(substeps):
        model = fr.ODE(lambda x, u, p: {"x": -3 * u.t * x.x**2}, {"x": 1.0}, integrator="rosenbrock", substeps=substeps)
        return model.simulate(fr.Data(None, t=[0, 0.001, 1.001]))[-1] - 1 / (1 + 1.5 * 1.001**2)

    assert np.log2(error(64) / error(128)) == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize("t", [np.linspace(0, 40, 101), np.r_[0, np.logspace(-4, 4, 80)]])
@pytest.mark.parametrize("limits", [None, dict.fromkeys("abc", (0, 1))])
def test_robertsons_kinetics_match_radau(t, limits):
    expected = robertson_by_radau(t)
    found = robertson(ROBERTSON, limits=limits).simulate(fr.Data(None, t=t))
    assert (np.abs(found - expected).max(axis=0) < 1e-4 * np.ptp(expected, axis=0)).all()


@pytest.mark.parametrize("limits", [None, dict.fromkeys("abc", (0, 1)), dict.fromkeys("abc", (0, None))])
def test_robertsons_rates_are_found_from_wide_ranges(limits):
    t = np.linspace(0, 40, 101)
    clean = robertson_by_radau(t)
    y = clean + 0.003 * clean.std(axis=0) * np.random.default_rng(0).normal(size=clean.shape)
    fitted = robertson({"k1": (1e-3, 10), "k2": (1e5, 1e9), "k3": (1e2, 1e6)}, limits=limits).fit(
        fr.Data(None, y, t=t), seed=0
    )
    assert fitted.params == pytest.approx(ROBERTSON, rel=0.03)


def test_a_stiff_candidate_gets_its_true_cost():
    data = lag_record()
    expected = [100 * np.mean((lag_response(data.u, 0.1, a, a) - data.y) ** 2) / data.y.var() for a in (2, 1e3, 1e8)]
    np.testing.assert_allclose(lag().cost(data, [[2, 2], [1e3, 1e3], [1e8, 1e8]]), expected, rtol=1e-3)


@pytest.mark.parametrize("method", [None, fr.optimizers.JADE()])
def test_a_stiff_truth_wins_among_mostly_mild_candidates(method):
    model = fr.ODE(
        lambda x, u, p: {"fast": p.rate * (u.u - x.fast), "y": p.rate / 1e3 * (x.fast - x.y)},
        {"fast": 0.0, "y": 0.0},
        {"rate": (1e-3, 5e3)},
        ["u"],
        ["y"],
    )
    y = model.with_params(rate=2e3).simulate(fr.Data(steps(), dt=0.1))
    assert model.fit(fr.Data(steps(), y, dt=0.1), seed=0, method=method).params["rate"] == pytest.approx(2e3, rel=1e-3)


def test_fast_ringing_is_not_damped_away():
    model = fr.ODE(lambda x, u, p: {"y": x.v, "v": -1e4 * x.y}, {"y": 1.0, "v": 0.0}, outputs=["y"])
    t = 0.2 * np.arange(40)
    np.testing.assert_allclose(model.simulate(fr.Data(None, t=t)), np.cos(100 * t), atol=2e-3)


def test_fast_growth_is_not_damped_away():
    with pytest.warns(fr.FreerunWarning, match="diverged"):
        lag(-1e6, 1, start=1.0).simulate(lag_record())


@pytest.mark.parametrize("friction", [lambda v: np.sign(v), lambda v: np.where(v > 0, 1, -1)])
def test_dry_friction_converges_to_its_closed_form_and_sticks(friction):
    """Each half cycle is a cosine about +-1, and loses 2 of amplitude, until the spring cannot pull free."""
    t = np.linspace(0, 30, 301)
    swing = np.minimum(t // np.pi, 4)
    expected = np.where(swing < 4, (-1) ** swing + (7.5 - 2 * swing) * np.cos(t), 0.5)

    def error(**stepping):
        model = fr.ODE(
            lambda x, u, p: {"y": x.v, "v": -x.y - friction(x.v)}, {"y": 8.5, "v": 0.0}, outputs=["y"], **stepping
        )
        return np.sqrt(np.mean((model.simulate(fr.Data(None, t=t)) - expected) ** 2)) / expected.std()

    assert error(substeps=100) < error(substeps=10) / 30 < error(substeps=1) / 900
    assert error() < 5e-5
    assert error(integrator="rk4") < 5e-4


def test_stuck_friction_is_the_force_that_holds_the_mass():
    def acceleration(x, u, p):
        return {"a": u.f - np.sign(x.v)}

    model = fr.ODE(lambda x, u, p: {"v": acceleration(x, u, p)["a"]}, {"v": 0.0}, inputs=["f"], outputs=acceleration)
    found = model.simulate(fr.Data([0.5, -0.9, 0, 3, 0, 0, 0.3, 0.3, -0.7], dt=0.1))
    np.testing.assert_allclose(found[[0, 1, 2, 4, 5, 7, 8]], [0, 0, 0, -1, -1, 0, 0], atol=1e-9)


def test_a_switch_on_time_or_an_input_is_placed_within_its_step():
    model = fr.ODE(lambda x, u, p: {"a": u.t > 0.37, "b": u.u > 0.61}, {"a": 0.0, "b": 0.0}, inputs=["u"], substeps=1)
    t = np.linspace(0, 1, 5)
    np.testing.assert_allclose(model.simulate(fr.Data(t, t=t, hold="linear"))[-1], [0.63, 0.39], atol=1e-8)


@pytest.mark.parametrize("limits", [None, {"y": (-50, 50)}])
@pytest.mark.parametrize("frequency", [15, 30])
def test_limits_hide_no_unstable_step_and_cost_agrees(frequency, limits):
    model = fr.ODE(
        lambda x, u, p: {"y": x.v, "v": -p.k * x.y}, {"y": 1.0, "v": 0.0}, {"k": (1, 1e4)}, outputs=["y"], limits=limits
    )
    data = fr.Data(None, np.cos(frequency * np.arange(8.0)), dt=1)
    assert model.with_params(k=frequency**2).score(data).nmse < 1e-6
    assert limits or model.cost(data, [frequency**2])[0] < 1e-4


def test_stiffness_that_saturates_instead_of_blowing_up_is_seen():
    """LuGre's bristles are stiff only while sliding, and an unstable step then leaves the run finite."""
    truth = {"m": 1.0, "c": 0.4, "k": 20.0, "Fc": 1.0, "Fs": 1.5, "vs": 0.01, "sigma0": 1e5, "sigma1": 316.0}
    data = fr.Data(2.5 * np.sin(0.02 * np.arange(300)), dt=0.01, hold="smooth")
    exact = fr.catalog.lugre(**truth, integrator="rk5", substeps=1000).simulate(data)
    for substeps in (8, 32, None):
        np.testing.assert_allclose(
            fr.catalog.lugre(**truth, substeps=substeps).simulate(data), exact, atol=1e-3 * exact.std()
        )


@pytest.mark.parametrize("is_still", [lambda v: abs(v) < 1e-6, lambda v: ~(abs(v) > 1e-6)])
def test_stiction_holds_more_than_sliding_friction_does(is_still):
    """The mass slides to a stop at t = 1 / 2.2. The force of 1.2 would then beat Fc = 1, but not Fs = 1.5."""

    def equations(x, u, p):
        return {"y": x.v, "v": -1.2 - np.where(is_still(x.v), np.clip(-1.2, -1.5, 1.5), np.sign(x.v))}

    t = np.linspace(0, 3, 31)
    moving = np.minimum(t, 1 / 2.2)
    found = fr.ODE(equations, {"y": 0.0, "v": 1.0}, outputs=["y"]).simulate(fr.Data(None, t=t))
    np.testing.assert_allclose(found, moving - 1.1 * moving**2, atol=2e-4)


def test_a_pulse_within_one_sample_is_not_stepped_over():
    model = fr.ODE(lambda x, u, p: {"y": np.where(abs(u.t - 3.37) < 0.025, 20, 0)}, {"y": 0.0})
    assert model.simulate(fr.Data(None, t=np.arange(10)))[-1] == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("held", [-0.5, 0.5])
def test_friction_is_kinetic_from_the_sample_of_breakaway(held):
    model = fr.catalog.coulomb(observe="acceleration", m=1, c=0, k=0, Fc=1)
    np.testing.assert_allclose(model.simulate(fr.Data([held, held, 3, 3], dt=0.1)), [0, 0, 2, 2], atol=1e-9)


def test_a_relaxation_jump_is_not_taken_for_a_blow_up():
    def rates(_, x):
        return [x[1], 100 * (1 - x[0] ** 2) * x[1] - x[0]]

    t = np.arange(120.0)
    with warnings.catch_warnings(action="ignore", category=fr.FreerunWarning):
        found = fr.ODE(lambda x, u, p: rates(u.t, x), {"y": 2.0, "v": 0.0}, outputs=["y"]).simulate(fr.Data(None, t=t))
    np.testing.assert_allclose(found, solve_ivp(rates, (0, 119), [2, 0], "LSODA", t, rtol=1e-9).y[0], atol=2e-3)
