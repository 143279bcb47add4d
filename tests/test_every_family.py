"""The rules that all families share: options, starts, outliers, operating points and offsets."""

import functools
import pickle
import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.signal import lfilter

import freerun as fr

from .plants import steps
from .test_faults import BLACK_BOXES, BLOCKS, block_model, every_family

POLE, NOISE = np.exp(-1 / 8), 0.01
GAIN = 2.0


def model_of(family, delay=0, y0=0.0):
    """Each can match `response`."""
    states, params = {"x": (-9, 9)}, {"K": (0.1, 10), "T": (1, 100)}

    def observed(x, u, p):
        return {"y": x.x + y0}

    def rates(x, u, p):
        return {"x": (p.K * u.u - x.x) / p.T}

    def updates(x, u, p):
        return {"x": x.x + (p.K * u.u - x.x) / p.T}

    late = {"params": params | {"L": (0, 20)}, "delays": {"u": "L"}} if delay else {"params": params}
    ode = fr.ODE(rates, states, inputs=["u"], outputs=observed, **late)
    return {
        "ODE": ode,
        "Discrete": fr.Discrete(updates, states, params, ["u"], observed),
        "Linear": fr.Linear(),
        "NARX": fr.NARX(2, 2 + delay, 2),
        "GPNARX": fr.GPNARX(4, [1 + delay, 2 + delay], lag_multiplier=1),
        "GreyBox": fr.GreyBox(ode, fr.NARX(1, 1, 2), "residual"),
    }.get(family) or block_model(family, fr.Polynomial(2))


def response(u, delay=0):
    return lfilter([0] * (1 + delay) + [GAIN * (1 - POLE)], [1, -POLE], u)


def record(seed, samples=400, delay=0, u0=0.0, y0=0.0):
    """Cut from a running plant."""
    u = steps(samples + 105, seed) + u0
    y = response(u, delay) + y0 + np.random.default_rng(seed).normal(0, NOISE, len(u))
    return fr.Data(u[105:], y[105:], dt=1, hold="zoh")


def miss(model, data):
    """The RMSE in units of the noise."""
    return model.score(data).rmse / NOISE


@functools.cache
def fitted(family, u0=0.0):
    return model_of(family).fit(record(0, u0=u0), seed=0, threads=1)


@every_family
def test_every_shared_option_is_taken(family):
    options = {"seed": 0, "loss": "huber", "weights": np.linspace(1, 2, 400), "threads": 1, "progress": False}
    with ThreadPoolExecutor(1) as executor:
        model = model_of(family).fit(record(0), criterion="free_run", time_limit=60, executor=executor, **options)
    assert (model.report.loss, model.report.status) == ("huber", "converged")
    assert miss(model, record(1)) < 2


@every_family
def test_a_fit_one_step_ahead_reports_the_error_of_predict(family):
    model, data = model_of(family).fit(record(0), criterion="one_step", seed=0), record(0)
    assert model.report.criterion == "one_step"
    assert model.report.rmse["y"] == pytest.approx(np.std(model.predict(data)[20:] - data.y[20:]), rel=0.3)


@every_family
def test_a_fit_with_no_time_says_so_and_gives_a_model(family):
    with warnings.catch_warnings(action="ignore"):
        model = model_of(family).fit(record(0), time_limit=1e-9, seed=0)
        assert model.report.status == "time"
        assert np.isfinite(model.simulate(record(1))).all()


@every_family
def test_training_records_score_what_the_model_prints(family):
    records = [record(0, 200), record(1, 150)]
    records[1] = fr.Data(records[1].u, np.where(np.arange(150) == 9, np.nan, records[1].y), dt=1, hold="zoh")
    model = model_of(family).fit(records, seed=0)
    for own in (model, pickle.loads(pickle.dumps(model))):
        assert own.score(records).rmse == pytest.approx(model.report.rmse["y"], rel=1e-3)


@every_family
def test_the_default_start_keeps_a_right_model_right_and_reads_no_later_output(family):
    for seed in range(1, 5):
        assert miss(fitted(family), record(seed)) < 2
    data = record(1)
    hidden = fr.Data(data.u, np.where(np.arange(400) < 50, data.y, 1e9), dt=1, hold="zoh")
    np.testing.assert_array_equal(fitted(family).simulate(hidden), fitted(family).simulate(data))
    assert fitted(family).score(data).samples == 350
    assert fitted(family).score(data[:80]).samples == 60


@every_family
def test_without_outputs_a_run_starts_settled(family):
    assert fitted(family).simulate(fr.Data(np.full(30, 0.5), dt=1)) == pytest.approx(0.5 * GAIN, abs=0.03)


@every_family
def test_a_run_starts_at_rest_under_the_inputs_before(family):
    expected = -0.5 * GAIN + response(np.ones(40))
    assert fitted(family).simulate(fr.Data(np.full(40, 0.5), dt=1, before=-0.5)) == pytest.approx(expected, abs=0.05)


@every_family
def test_an_impulse_on_the_first_sample_gives_the_gain(family):
    u = np.eye(1, 80)[0]
    model = fr.NARX(1, 1, 1) if family == "NARX" else model_of(family)
    model = model.fit(fr.Data(u, response(u), dt=1, hold="zoh", before=0), seed=0)
    # An impulse shows a curve on the input only at its own height.
    size = 1.0 if family.startswith("Hammerstein") else 0.1
    assert model.step_response(size=size, level=0).y[-1] == pytest.approx(size * GAIN, rel=0.01)


@pytest.mark.parametrize("family", ["ODE", *BLACK_BOXES, "GreyBox"])
def test_a_dead_time_in_a_record_cut_from_a_running_plant(family):
    model = model_of(family, delay=12).fit(record(2, delay=12), seed=0)
    assert miss(model, record(3, delay=12)) < 2


@every_family
@pytest.mark.parametrize("rows", [slice(150, 151), slice(150, 170)])
def test_an_error_code_is_left_out_and_named(family, rows):
    y = record(0).y.copy()
    y[rows] = -999
    model = model_of(family).fit(fr.Data(record(0).u, y, dt=1, hold="zoh"), seed=0)
    assert miss(model, record(1)) < 2
    assert "t = 150" in str(model)
    assert "outlier" not in str(fitted(family))


def test_outliers_count_in_no_held_out_score():
    y = record(0).y.copy()
    y[[90, 250]] = -999
    data = fr.Data(record(0).u, y, dt=1)
    assert fr.identify(data, effort=0.1, seed=0)[0].score.rmse < 2 * NOISE
    assert fr.cross_validate(fr.Linear(1), data)[0].score.rmse < 2 * NOISE
    assert fr.cross_validate(fr.Linear(1), data, loss="squares")[0].score.rmse > 50


@every_family
def test_the_default_operating_point_is_the_middle_of_the_training_data(family):
    model = fitted(family, u0=2.0)
    assert model.step_response(5, size=0).y == pytest.approx(2 * GAIN, abs=0.1)
    a, b, c, d = (getattr(fr.export.to_scipy(model, dt=1), name) for name in "ABCD")
    assert (c @ np.linalg.solve(np.eye(len(a)) - a, b) + d).item() == pytest.approx(GAIN, rel=0.05)


@every_family
def test_offsets_do_not_change_the_bands(family):
    widths = []
    for y0 in (0.0, 101325.0):
        u0 = 400.0 if y0 and family in BLACK_BOXES else 0.0
        train, test = (fr.Data(own.u + u0, own.y + y0, dt=1, hold="zoh") for own in (record(0), record(1)))
        lower, _, upper = model_of(family, y0=y0).fit(train, seed=0).bands(test)
        widths.append(np.mean(upper - lower))
    assert widths[1] == pytest.approx(widths[0], rel=0.2)


def test_the_printed_equation_is_the_model_at_an_offset():
    data = record(0)
    data = fr.Data(data.u + 50, data.y + 0.2 * data.y**2 + 1013, dt=1)
    model = fr.NARX(2, 2, 2).fit(data)
    rows = re.findall(r"([+-]) (\d\S*) +([^\s(]\S*)?", str(model).split("\n\n")[1].replace("(+- ", "("))
    start = {"y": data.y[0]}
    typed = fr.NARX(terms={term or "1": float(sign + size) for sign, size, term in rows})
    assert typed.simulate(data, initial=start) == pytest.approx(model.simulate(data, initial=start), abs=NOISE / 10)


@every_family
def test_a_run_far_beyond_the_training_data_says_so(family):
    with pytest.warns(fr.FreerunWarning, match="far beyond|diverged"):
        fitted(family).simulate(fr.Data(3 * record(1).u, dt=1))


@pytest.mark.parametrize("family", ["Linear", "NARX", "GPNARX", *BLOCKS])
def test_the_system_runs_as_the_familys_own_predictor_does(family):
    """A horizon beyond the record is a free run, by the code that the family predicts with."""
    model, data = fitted(family), record(1)
    assert model.predict(data, horizon=1000)[150:] == pytest.approx(model.simulate(data)[150:], abs=1e-4)


def test_each_record_has_its_own_standard_error():
    line = fr.Discrete(
        lambda x, u, p: {"x": x.x},
        {"x": 0.0},
        {"b": fr.Param(0, 9, per_record=True)},
        ["u"],
        lambda x, u, p: {"y": p.b * u.u},
    )
    u, noise = np.random.default_rng(0).normal(size=(2, 2, 2000))
    model = line.fit([fr.Data(size * u[n], 2 * size * u[n] + 0.1 * noise[n]) for n, size in enumerate([1, 10])], seed=0)
    errors = [own["b"] for own in model.per_record_stderr]
    assert errors == pytest.approx([0.1 / 2000**0.5, 0.01 / 2000**0.5], rel=0.2)
    assert all(f"+- {error:.2g}" in str(model) for error in errors)


@every_family
@pytest.mark.parametrize("rows", [slice(49, 50), slice(0, 20)])
def test_an_error_code_in_the_warm_up_does_not_throw_the_start(family, rows):
    y = record(1).y.copy()
    y[rows] = -999
    assert miss(fitted(family), fr.Data(record(1).u, y, dt=1, hold="zoh")) < 2


@every_family
def test_a_missing_first_output_does_not_raise_the_training_error(family):
    model = model_of(family).fit(fr.Data(record(0).u, np.r_[np.nan, record(0).y[1:]], dt=1, hold="zoh"), seed=0)
    assert model.report.rmse["y"] < 1.2 * fitted(family).report.rmse["y"]


@pytest.mark.parametrize("family", ["ODE", "Hammerstein"])
def test_a_dead_time_beyond_the_usual_warm_up_leaves_samples_to_start_from(family):
    model = fr.Hammerstein(1, fr.Polynomial(2), delay=71)
    if family == "ODE":
        model = model_of(family, delay=70).with_params(L=(60, 80))
    assert miss(model.fit(record(2, 600, delay=70), seed=0), record(3, delay=70)) < 2


def test_a_warning_points_at_the_users_line():
    with pytest.warns(fr.FreerunWarning) as caught:
        fitted("Linear").simulate(fr.Data(9 * record(1).u, dt=1))
    assert caught[0].filename == __file__


def test_the_verdict_leaves_out_what_the_fit_did():
    data = fr.Data(record(0).u, np.where(np.arange(400) % 90 == 60, -999, record(0).y), dt=1, hold="zoh")
    assert "can be trusted" in fr.report(fr.Linear(1).fit(data), data, record(1))


@every_family
def test_a_slow_models_step_starts_at_rest(family):
    u = np.repeat(np.random.default_rng(0).uniform(-1, 1, 12), 250)
    pole = np.exp(-1 / 90)
    y = lfilter([0, GAIN * (1 - pole)], [1, -pole], u) + np.random.default_rng(1).normal(0, NOISE / 10, len(u))
    model = model_of(family).fit(fr.Data(u, y, dt=1, hold="zoh"), seed=0)
    assert np.ptp(model.step_response(500, size=0, level=0.3).y) < 1e-6


def test_each_training_record_keeps_its_own_parameters():
    model = model_of("ODE").with_params(K=fr.Param(0.1, 10, per_record=True))
    records = [fr.Data(own.u, size * own.y, dt=1, hold="zoh") for own, size in ((record(0, 12), 1), (record(1, 12), 3))]
    model = model.fit(records, seed=0)
    assert model.score(records).rmse == pytest.approx(model.report.rmse["y"], rel=1e-3)
