import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import freerun as fr

from .plants import lag, lag_record, lag_response, steps


def pendulum(x, u, p):
    return {"angle": x.speed, "speed": u.torque * np.cos(u.t) - p.drag * np.tanh(x.speed) - np.sin(x.angle)}


def pendulum_by_scipy(t, torque):
    """Stops at every sample, since the input has a corner there."""

    def rates(time, state):
        x, u = (
            SimpleNamespace(angle=state[0], speed=state[1]),
            SimpleNamespace(torque=np.interp(time, t, torque), t=time),
        )
        return list(pendulum(x, u, SimpleNamespace(drag=0.3)).values())

    states = [[1.0, 0.0]]
    for span in itertools.pairwise(t):
        states.append(solve_ivp(rates, span, states[-1], method="DOP853", rtol=1e-13, atol=1e-13).y[:, -1])
    return np.array(states)


@pytest.mark.parametrize(("stepping", "tolerance"), [({"integrator": "rk5", "substeps": 32}, 1e-10), ({}, 1e-5)])
@pytest.mark.parametrize("jitter", [0, 0.15])
def test_trajectories_agree_with_scipy(stepping, tolerance, jitter, backend):
    random = np.random.default_rng(0)
    t, torque = 3 + 0.4 * np.arange(40) + random.uniform(-jitter, jitter, 40), random.normal(size=40)
    model = fr.ODE(pendulum, {"angle": 1.0, "speed": 0.0}, {"drag": 0.3}, ["torque"], **stepping)
    found = model.simulate(fr.Data(torque, t=t, hold="linear"))
    np.testing.assert_allclose(found, pendulum_by_scipy(t, torque), atol=tolerance, rtol=0)


@pytest.mark.parametrize(("integrator", "order"), [("euler", 1), ("heun", 2), ("rk3", 3), ("rk4", 4), ("rk5", 5)])
def test_convergence_order(integrator, order):
    data = lag_record()
    errors = [
        lag(3, 1, integrator=integrator, substeps=n).simulate(data) - lag_response(data.u, 0.1, a=3) for n in (4, 8)
    ]
    assert np.log2(np.linalg.norm(errors[0]) / np.linalg.norm(errors[1])) == pytest.approx(order, abs=0.15)


@given(a=st.floats(0.01, 300), dt=st.floats(0.01, 1), start=st.floats(-5, 5), samples=st.integers(2, 300))
def test_default_stepping_matches_the_closed_form(a, dt, start, samples):
    u = steps(samples)
    expected = lag_response(u, dt, a, a, start)
    np.testing.assert_allclose(
        lag(a, a, start).simulate(fr.Data(u, dt=dt)), expected, atol=1e-4 * np.abs(expected).max()
    )


@pytest.mark.parametrize(("hold", "area"), [(None, 5), ("zoh", 5), ("linear", 9.5), ("smooth", 9)])
def test_holds_integrate_a_parabola(hold, area):
    assert lag(0, 1).simulate(fr.Data(np.arange(4) ** 2, dt=1, hold=hold))[-1] == pytest.approx(area)


def test_the_smooth_hold_follows_uneven_stamps():
    t = np.cumsum(np.random.default_rng(0).uniform(0.08, 0.12, 100))
    np.testing.assert_allclose(
        lag(0, 1).simulate(fr.Data(np.cos(t), t=t, hold="smooth")), np.sin(t) - np.sin(t[0]), atol=1e-6
    )


def test_a_repeated_stamp_is_a_step_of_no_length():
    found = lag(0, 1).simulate(fr.Data([1, 1, 5, 5], t=[0, 1, 1, 2], hold="linear"))
    np.testing.assert_allclose(found, [0, 1, 1, 6])


def test_a_long_gap_is_stepped_through():
    t = np.r_[np.arange(50) * 0.1, 40 + np.arange(50) * 0.1]
    np.testing.assert_allclose(lag(2, 2).simulate(fr.Data(np.ones(100), t=t)), 1 - np.exp(-2 * t), atol=1e-5)


def test_a_large_time_offset_changes_nothing():
    data = lag_record()
    assert lag(1, 1).score(fr.Data(data.u, data.y, t=data.t + 1.7e9)).rmse < 1e-6


@pytest.mark.parametrize("is_on", [lambda t: t > 0.3, lambda t: t >= 0.3])
def test_a_switch_at_a_sample_time_is_exact(is_on):
    model = fr.ODE(lambda x, u, p: {"x": is_on(u.t)}, {"x": 0.0}, substeps=1)
    t = 0.1 * np.arange(8)
    np.testing.assert_allclose(model.simulate(fr.Data(None, t=t)), np.maximum(t - 0.3, 0), atol=1e-14)


def test_a_periodic_record_is_in_steady_state():
    t = np.arange(64) * 2 * np.pi / 64
    found = lag(0.05, 1).simulate(fr.Data(np.sin(t), t=t, hold="smooth", periodic=True))
    np.testing.assert_allclose(found, (np.exp(1j * t) / (0.05 + 1j)).imag, atol=1e-5)


def test_the_equations_never_see_a_state_outside_its_limits(backend):
    def equations(x, u, p):
        return {"level": u.u, "outside": (x.level < 0) | (x.level > 1)}

    model = fr.ODE(equations, {"level": 0.5, "outside": 0.0}, inputs=["u"], limits={"level": (0, 1)})
    np.testing.assert_allclose(model.simulate(fr.Data([3, -0.25, -3, 0], dt=1)).T, [[0.5, 1, 0.75, 0], [0] * 4])


@pytest.mark.parametrize("limits", [None, {"x": (0, None)}])
@pytest.mark.parametrize("outflow", [np.sqrt, lambda x: np.sqrt(4 * x) / 2, lambda x: x**0.5])
def test_an_emptying_tank_stays_empty(outflow, limits):
    model = fr.ODE(lambda x, u, p: {"x": u.u - outflow(x.x)}, {"x": 1.0}, inputs=["u"], limits=limits)
    data = fr.Data(np.zeros(50), dt=0.1)
    np.testing.assert_allclose(model.simulate(data), np.maximum(1 - data.t / 2, 0) ** 2, atol=1e-5)


def test_a_guarded_root_sets_no_limit():
    model = fr.ODE(lambda x, u, p: {"x": -1 - np.where(x.x > 0, np.sqrt(x.x), 0)}, {"x": 0.0})
    assert model.simulate(fr.Data(None, t=[0, 1, 2]))[-1] == pytest.approx(-2)


class TestDivergence:
    def test_names_the_sample_and_scores_infinity(self, backend):
        model = fr.Discrete(lambda x, u, p: {"y": 0.5 * x.y + 0.4 * x.y**2}, {"y": 2.0})
        y, sample = 2.0, 0
        while y < np.inf:
            y, sample = 0.5 * y + 0.4 * y * y, sample + 1
        data = fr.Data(None, np.arange(50.0))
        with pytest.warns(fr.FreerunWarning, match=f"diverged at sample {sample} "):
            run, score = model.simulate(data), model.score(data)
        np.testing.assert_array_equal(np.isnan(run), np.arange(50) >= sample)
        assert (score.rmse, score.nmse, score.fit) == (np.inf, np.inf, -np.inf)

    def test_of_an_ode_is_found_where_it_happens(self):
        model = fr.ODE(lambda x, u, p: {"x": x.x**2}, {"x": 1.0})
        with pytest.warns(fr.FreerunWarning, match="diverged at sample 10[01] "):
            run = model.simulate(fr.Data(None, t=np.arange(201) / 100))
        assert run[50] == pytest.approx(2)

    def test_of_a_hidden_state_is_not_hidden(self):
        model = fr.Discrete(lambda x, u, p: {"y": x.z > 0, "z": 1e100 * x.z}, {"y": 0.0, "z": 1.0}, outputs=["y"])
        with pytest.warns(fr.FreerunWarning, match="diverged at sample 4 "):
            model.simulate(fr.Data(None, np.zeros(300)))


def test_a_chaotic_run_says_that_it_has_not_converged():
    def lorenz(x, u, p):
        return {"a": 10 * (x.b - x.a), "b": x.a * (28 - x.c) - x.b, "c": x.a * x.b - 8 / 3 * x.c}

    with pytest.warns(fr.FreerunWarning, match="chaotic"):
        fr.ODE(lorenz, dict.fromkeys("abc", 1.0)).simulate(fr.Data(None, t=np.arange(0, 100, 0.1)))


class TestWarmup:
    model = lag(1, 1, start=(-10, 10))
    data = lag_record(start=4.0)

    def test_finds_the_initial_state(self):
        assert self.model.simulate(self.data)[0] == pytest.approx(4, abs=1e-5)

    @pytest.mark.parametrize(("samples", "warmup", "scored"), [(400, None, 350), (100, None, 75), (400, 7, 393)])
    def test_is_left_out_of_the_score(self, samples, warmup, scored):
        assert self.model.score(self.data[:samples], warmup=warmup).samples == scored

    @pytest.mark.parametrize("warmup", [1, 50])
    def test_reads_no_later_output(self, warmup):
        spoiled = fr.Data(self.data.u, np.where(np.arange(400) < warmup, self.data.y, 1e9), dt=0.1)
        np.testing.assert_array_equal(*self.model.simulate([self.data, spoiled], warmup=warmup))

    def test_leaves_fixed_states_alone(self):
        assert lag(1, 1).simulate(self.data, warmup=50)[0] == 0
        assert lag(1, 1).score(self.data).samples == 400

    def test_of_zero_starts_as_fitted_and_without_outputs_it_starts_settled(self):
        fitted = self.model.fit(lag_record(start=-2.0), seed=0)
        assert fitted.simulate(self.data, warmup=0)[0] == fitted.initial[0]["x"] == pytest.approx(-2, abs=1e-4)
        assert fitted.simulate(fr.Data(self.data.u))[0] == pytest.approx(
            self.data.u[0] * fitted.params["b"] / fitted.params["a"]
        )

    def test_gives_way_to_the_users_values(self):
        assert self.model.simulate(self.data, initial={"x": 9})[0] == 9


def test_shapes_follow_the_data():
    model, u = lag(1, 1), steps()
    assert model.simulate(fr.Data(u[:, None], dt=1)).shape == (400,)
    assert model.simulate(fr.Data(u, u[:, None], dt=1)).shape == (400, 1)
    assert [run.shape for run in model.simulate([fr.Data(u, dt=1), fr.Data(u[:1], dt=1)])] == [(400,), (1,)]


def test_scores_follow_their_definitions():
    model = fr.Discrete(lambda x, u, p: {"a": 0, "b": 0}, {"a": 0.0, "b": 0.0})
    score = model.score(fr.Data(None, {"b": [30, 10, 30, 10], "a": [1, -1, np.nan, np.nan]}))
    assert (score["a"].rmse, score["a"].nmse, score["a"].fit, score["a"].samples) == (1, 100, 0, 2)
    assert (score["b"].nmse, score.nmse, score.rmse) == pytest.approx((500, 300, np.sqrt(250.5)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lag().simulate(lag_record()), r"no value yet for \['a', 'b'\]"),
        (lambda: lag(1, 1).simulate(fr.Data(steps())), "dt= or t="),
        (lambda: lag(1, 1).simulate(steps()), r"fr\.Data\(u, y"),
        (lambda: lag(1, 1).simulate(lag_record(), warmup=401), "warmup"),
        (lambda: lag(1, 1).simulate(lag_record(), initial={"y": 1}), "no state called 'y'"),
        (lambda: lag(1, 1).score(fr.Data(steps(), dt=1)), "no measured output"),
        (lambda: lag().with_params(c=1), "no parameter or state called 'c'"),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(fr.FreerunError, match=message):
        call()


def test_a_warm_up_may_lie_within_one_repeated_stamp():
    data = fr.Data(np.zeros(8), np.exp(-np.r_[0, 0, 0, 1:6]), t=np.r_[0, 0, 0, 1:6])
    assert lag(1, 1, start=(-5, 5)).score(data).rmse < 1e-5
