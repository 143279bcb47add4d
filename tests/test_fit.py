import numpy as np
import pytest
from scipy.optimize import least_squares

import freerun as fr
from freerun._engine.task import Task
from freerun._models.whitebox.polish import trusted_derivatives

from .plants import QUADRATIC_TRUTH, lag, lag_record, lag_response, quadratic, quadratic_signals, steps


def test_the_fit_is_scipys_least_squares_solution(backend):
    data, model = lag_record(noise=0.05), lag()
    fitted = model.fit(data, seed=0)
    expected = least_squares(lambda p: lag_response(data.u, 0.1, *p) - data.y, [1, 1], xtol=1e-14, ftol=1e-14).x
    np.testing.assert_allclose(list(fitted.params.values()), expected, rtol=1e-4)
    assert model.params == {}
    assert fitted.report.nmse["x"] == pytest.approx(fitted.score(data).nmse, rel=1e-3)


@pytest.mark.parametrize("hold", ["zoh", "linear", "smooth"])
def test_the_hold_is_found_and_remembered(hold):
    random = np.random.default_rng(0)
    u = np.sin(np.outer(np.arange(600), random.uniform(0.05, 1, 12)) + random.uniform(0, 6, 12)).sum(axis=1)
    y = lag(1, 1).simulate(fr.Data(u, dt=0.5, hold=hold))
    fitted = lag().fit(fr.Data(u, y + random.normal(0, 1e-3, 600), dt=0.5), seed=0)
    assert fitted.hold == {"u": hold}
    assert fitted.score(fr.Data(u, y, dt=0.5)).rmse < 3e-4


def test_each_input_has_its_own_hold_and_a_stated_one_stands():
    model = fr.ODE(lambda x, u, p: {"x": u.a + u.b + u.c - p.k * x.x}, {"x": 0.0}, {"k": (0.1, 10)}, ["a", "b", "c"])
    u = np.random.default_rng(0).normal(size=(300, 3))
    y = model.with_params(k=1).simulate(fr.Data(u, dt=0.3, hold=["zoh", "linear", "linear"]))
    assert model.fit(fr.Data(u, y, dt=0.3), seed=0).hold == {"a": "zoh", "b": "linear", "c": "linear"}
    assert model.fit(fr.Data(u, y, dt=0.3, hold={"u3": "zoh"}), seed=0).hold["c"] == "zoh"


def test_a_coarse_sample_time_does_not_bias_the_estimates():
    u = steps()
    fitted = lag().fit(fr.Data(u, lag_response(u, 1.0, a=4, b=2), dt=1.0), seed=0)
    assert fitted.params == pytest.approx({"a": 4, "b": 2}, rel=1e-4)


@pytest.mark.parametrize("order", [1, -1])
def test_records_are_not_joined(order):
    (u1, y1), (u2, y2) = quadratic_signals(200, 1, start=5), quadratic_signals(37, 2, start=-5)
    y1[[0, 50, 51]] = np.nan
    fitted = quadratic(start=(-10, 10)).fit([fr.Data(u1, y1), fr.Data(u2, y2)][::order], seed=0)
    assert fitted.params == pytest.approx(QUADRATIC_TRUTH, abs=1e-9)
    assert [states["y"] for states in fitted.initial] == pytest.approx([5, -5][::order])


def test_the_units_of_one_output_do_not_matter():
    def fitted(scale):
        def outputs(x, u, p):
            return {"slow": x.x, "other": scale * x.x**2}

        data = lag_record(noise=0.1)
        measured = {"slow": data.y, "other": scale * lag_record(noise=0.02).y ** 2}
        return lag(outputs=outputs).fit(fr.Data(data.u, measured, dt=0.1), seed=0).params

    assert fitted(1e9) == pytest.approx(fitted(1.0), rel=1e-5)


@pytest.mark.parametrize(("u_scale", "y_scale", "offset"), [(1, 1e-9, 0), (1e6, 1e-6, 0), (1, 1, 101325)])
def test_units_and_offsets_leave_the_relative_error_alone(u_scale, y_scale, offset):
    data, gain = lag_record(noise=0.02), y_scale / u_scale
    model = lag(b=(0.1 * gain, 10 * gain), outputs=lambda x, u, p: {"y": x.x + offset})
    fitted = model.fit(fr.Data(data.u * u_scale, data.y * y_scale + offset, dt=0.1), seed=0)
    assert fitted.report.nmse["y"] == pytest.approx(lag().fit(data, seed=0).report.nmse["x"], rel=1e-5)


def test_uneven_stamps_are_used_as_they_are():
    t = np.cumsum(np.random.default_rng(0).exponential(0.1, 60))
    fitted = lag().fit(fr.Data(np.ones(60), 1.5 * (1 - np.exp(-2 * (t - t[0]))), t=t), seed=0)
    assert fitted.params == pytest.approx({"a": 2, "b": 3}, rel=1e-5)


def test_a_discrete_model_takes_jitter_but_no_other_sample_time():
    u, y = quadratic_signals()
    t = 0.5 * np.arange(500) + np.random.default_rng(0).uniform(-0.01, 0.01, 500)
    fitted = quadratic().fit(fr.Data(u, y, t=t), seed=0)
    assert fitted.score(fr.Data(u, y, dt=0.5)).rmse < 1e-9
    with pytest.raises(fr.FreerunError, match="steps by 0.5.*is 0.25"):
        fitted.simulate(fr.Data(u, dt=0.25))
    with pytest.raises(fr.FreerunError, match="within 10%.*row 100"):
        fitted.simulate(fr.Data(u, t=t + (np.arange(500) >= 100)))


def test_nan_in_the_branch_not_taken_reaches_no_derivative():
    model = fr.ODE(
        lambda x, u, p: {"x": u.u - x.x - p.k * np.where(x.x > 0, np.sqrt(x.x), 0)}, {"x": 0.0}, {"k": (0, 3)}, ["u"]
    )
    y = model.with_params(k=0.7).simulate(fr.Data(steps(), dt=0.1))
    assert model.fit(fr.Data(steps(), y, dt=0.1), seed=0).params["k"] == pytest.approx(0.7, rel=5e-3)


def test_derivatives_see_a_switch_move():
    """The level rises at `rate` until it reaches 1, and only then does the output start to grow."""
    model = fr.ODE(
        lambda x, u, p: {"level": p.rate, "spilt": x.level >= 1},
        {"level": 0.0, "spilt": 0.0},
        {"rate": (0.1, 1.1)},
        outputs=["spilt"],
        substeps=200,
    )
    t = np.linspace(0, 10, 101)
    data = fr.Data(None, np.maximum(t - 4, 0), t=t)
    task = Task(model._simulator, [model._lowered.experiment(data)], np.array([100.0]))
    _, ((_, rows),) = task.problem(model._lowered.setup).jacobian([0.4], trusted_derivatives(task), len(t))
    # At a rate of 0.5 the output is t - 1 / rate from t = 2 on, so its slope in the rate is 4.
    residual = np.maximum(t - 2, 0) - data.y
    assert rows[::2] @ rows[1::2] == pytest.approx(np.mean(4 * residual), rel=0.03)
    assert model.fit(data, seed=0).params["rate"] == pytest.approx(0.25, rel=1e-3)


class TestOneOutlier:
    u, y = quadratic_signals()
    data = fr.Data(u, np.where(np.arange(500) == 123, -999, y + np.random.default_rng(1).normal(0, 0.01, 500)))

    def test_is_named_and_left_out(self):
        fitted = quadratic().fit(self.data, seed=0)
        assert "row 123" in str(fitted)
        assert fitted.params == pytest.approx(QUADRATIC_TRUTH, abs=5e-3)

    def test_is_kept_by_plain_least_squares(self):
        assert quadratic().fit(self.data, seed=0, loss="squares").report.rmse["y"] > 40

    def test_does_not_move_a_robust_fit(self):
        assert quadratic().fit(self.data, seed=0, loss="huber").params == pytest.approx(QUADRATIC_TRUTH, abs=5e-3)

    def test_can_be_given_no_weight(self):
        fitted = quadratic().fit(self.data, seed=0, weights=np.arange(500) != 123)
        assert fitted.params == pytest.approx(QUADRATIC_TRUTH, abs=5e-3)


class TestNothingToLearn:
    def test_a_constant_output_is_refused(self):
        with pytest.raises(fr.FreerunError, match="'x' never changes"):
            lag().fit(fr.Data(steps(), np.full(400, 0.1), dt=0.1))

    def test_an_input_of_zeros_leaves_its_gain_unknown(self):
        fitted = lag(start=1.0).fit(fr.Data(np.zeros(50), np.exp(-0.1 * np.arange(50)), dt=0.1), seed=0)
        assert fitted.report.unidentifiable == [["b"]]
        assert "say nothing about b" in str(fitted)

    def test_proportional_inputs_cannot_be_separated(self):
        ranges = dict.fromkeys("abc", (0.1, 2))
        model = fr.ODE(lambda x, u, p: {"x": p.b * u.v + p.c * u.w - p.a * x.x}, {"x": 0.0}, ranges, ["v", "w"])
        data = lag_record(noise=0.01)
        assert model.fit(fr.Data(np.c_[data.u, 2 * data.u], data.y, dt=0.1), seed=0).report.unidentifiable == [
            ["b", "c"]
        ]

    def test_twelve_samples_are_enough_and_three_are_not(self):
        data = fr.Data(*quadratic_signals(12))
        assert quadratic().fit(data, seed=0).params == pytest.approx(QUADRATIC_TRUTH)
        with pytest.raises(fr.FreerunError, match="3 measured values cannot determine 3"):
            quadratic().fit(data[:3])


def test_an_estimate_on_a_bound_is_named():
    fitted = lag(a=(2, 10)).fit(lag_record(), seed=0)
    assert (fitted.params["a"], fitted.report.on_bounds) == (2, ["a"])
    assert "On a bound: a" in str(fitted)


def test_when_every_candidate_fails_the_first_cause_is_given():
    model = fr.ODE(lambda x, u, p: {"x": np.log(-p.a)}, {"x": 0.0}, {"a": (1, 2)}, ["u"])
    with pytest.raises(fr.FreerunError, match=r"No candidate.*a=1.*diverged at sample 1\b"):
        model.fit(lag_record(), seed=0)


def test_with_params_fixes_or_frees_and_keeps_the_rest():
    fitted = lag().fit(lag_record(), seed=0)
    changed = fitted.with_params(a=2)
    assert (changed.params, changed.free, changed.report) == ({"a": 2, "b": fitted.params["b"]}, ("b",), None)
    assert changed.with_params(a=(0.5, 3)).fit(lag_record(), seed=0).params["a"] == pytest.approx(1, rel=1e-5)


def test_an_unseeded_fit_reports_the_seed_that_repeats_it():
    fitted = lag().fit(lag_record(noise=0.1))
    assert lag().fit(lag_record(noise=0.1), seed=fitted.report.seed).params == fitted.params


@pytest.mark.parametrize(("progress", "is_shown"), [(True, True), (False, False), (None, False)])
def test_progress_goes_to_standard_error(progress, is_shown, capsys):
    lag().fit(lag_record(), seed=0, progress=progress)
    printed = capsys.readouterr()
    assert (printed.out, "best" in printed.err) == ("", is_shown)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
        ({"loss": "l1"}, "squares, huber"),
        ({"weights": np.ones(3)}, r"\(3,\).*400"),
        ({"weights": -np.ones(400)}, "row 0"),
        ({"weights": np.zeros(400)}, "no weight"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(fr.FreerunError, match=message):
        lag().fit(lag_record(), **options)
