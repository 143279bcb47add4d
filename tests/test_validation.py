import json
import math

import numpy as np
import pytest
from scipy.signal import lfilter

import freerun as fr

from .plants import lag, lag_record, quadratic_signals

TRUE = fr.NARX(terms={"y[k-1]": 0.5, "u[k-1]": 1.0, "u[k-2]^2": 0.1})
LINEAR = fr.NARX(terms={"y[k-1]": 0.5, "u[k-1]": 1.0})


def record(samples=500, seed=0, pole=0.5):
    """With the default pole, white noise enters the equation. With none, it is on the output."""
    u, y = quadratic_signals(samples, seed)
    return fr.Data(u, y + lfilter([0.02], [1, -pole], np.random.default_rng(seed + 10_000).normal(size=samples)))


def failed(validation):
    return {test.name for test in validation.failed_tests}


def test_the_errors_are_those_of_score_and_predict():
    data = record()
    found = fr.validate(LINEAR, data, warmup=7)
    assert found.free_run == LINEAR.score(data, warmup=7) == found.horizons[math.inf]
    assert found.one_step == found.horizons[1]
    for horizon in (1, 4):
        errors = (LINEAR.predict(data, horizon=horizon) - data.y)[7:]
        assert found.horizons[horizon].rmse == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_an_autoregressions_error_grows_with_the_horizon_as_theory_says():
    y = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=20_000))
    found = fr.validate(fr.NARX(terms={"y[k-1]": 0.8}), fr.Data(None, y))
    for horizon in (1, 2, 4, 16):
        assert found.horizons[horizon].rmse == pytest.approx(((1 - 0.64**horizon) / 0.36) ** 0.5, rel=0.07)
    assert [test.name for test in found.tests] == ["e, e", "e, e^2", "e^2, e^2"]
    assert not found.failed_tests


def test_the_five_correlations_follow_their_definition():
    data = record()
    found = fr.validate(TRUE, data, warmup=2)
    e, u = np.r_[np.nan, np.nan, (data.y - TRUE.predict(data))[2:]], data.u - data.u.mean()
    e -= np.nanmean(e)
    pairs = {
        "e, e": (e, e),
        "u, e": (u, e),
        "e u, e": (np.r_[np.nan, (e * u)[:-1]], e),
        "u^2, e": (u**2, e),
        "u^2, e^2": (u**2, e**2),
    }
    assert [test.name for test in found.tests] == list(pairs)
    for test in found.tests:
        a, b = (np.nan_to_num(signal - np.nanmean(signal)) for signal in pairs[test.name])
        whole = np.correlate(b, a, "full") / np.sqrt((a @ a) * (b @ b))
        assert test.values == pytest.approx(whole[len(a) - 1 + test.lags.astype(int)], abs=2e-3)
        assert test.band == pytest.approx(1.96 / np.sqrt(500), rel=0.01)


@pytest.mark.parametrize("pole", [0, 0.5])
def test_a_right_model_is_seldom_failed(pole):
    results = [fr.validate(TRUE, record(300, seed, pole)) for seed in range(100)]
    assert sum(bool(each.failed_tests) for each in results) <= 3
    assert results[0].residuals == {"y": "one_step" if pole else "free_run"}


def test_each_fault_fails_its_own_test_at_its_own_lag():
    for model, name, lag_of_fault in ((LINEAR, "u^2, e", 2), (TRUE.with_params(**{"u[k-5]": 0.02}), "u, e", 5)):
        (test,) = (test for test in fr.validate(model, record()).failed_tests if test.name == name)
        assert test.peak_lag == lag_of_fault
    assert "e, e" in (names := failed(fr.validate(TRUE, record(2000, pole=0.95))))
    assert not names & {"u, e", "u^2, e"}
    u, y = quadratic_signals(2000)
    louder = y + 0.1 * u * np.random.default_rng(1).normal(size=2000)
    assert "u^2, e^2" in failed(fr.validate(TRUE, fr.Data(u, louder)))


def test_feedback_is_told_from_a_fault():
    noise, u = np.random.default_rng(0).normal(size=(2, 1000))
    u[1:] += 0.5 * noise[:-1]
    found = fr.validate(fr.NARX(terms={"u[k]": 1.0}), fr.Data(u, u + noise))
    assert any("feedback" in notice for notice in found.notices)


def test_units_and_offsets_change_no_test():
    u, noise = np.random.default_rng(0).normal(size=(2, 300))
    plain = fr.validate(fr.NARX(terms={"u[k]": 1.0}), fr.Data(u, u + u**2 + noise))
    moved = fr.Data(1e6 * (u + 50), 1e-9 * (u + 50 + u**2 + noise))
    for a, b in zip(plain.tests, fr.validate(fr.NARX(terms={"u[k]": 1e-15}), moved).tests, strict=True):
        assert (*b.values, b.limit) == pytest.approx((*a.values, a.limit), abs=1e-9)


def test_no_product_spans_two_records():
    first, second = record(200), record(60, seed=1)
    forward, backward = (fr.validate(LINEAR, records).tests for records in ([first, second], [second, first]))
    for a, b in zip(forward, backward, strict=True):
        assert a.values == pytest.approx(b.values, abs=1e-12)


def test_several_channels_with_gaps_are_met_by_name():
    random = np.random.default_rng(0)
    u = random.normal(size=(600, 2))
    y = lfilter([0, 1], [1, -0.7], u, axis=0) + random.normal(0, 0.1, u.shape)
    model = fr.Linear(1).fit(fr.Data({"a": u[:, 0], "b": u[:, 1]}, {"p": y[:, 0], "q": y[:, 1]}))
    y[:, 1] += 0.3 * u[:, 0] ** 2
    y[100:130, 0] = y[::3, 1] = np.nan
    found = fr.validate(model, fr.Data({"b": u[:, 1], "a": u[:, 0]}, {"q": y[:, 1], "p": y[:, 0]}))
    assert len(found.tests) == 18
    assert {test.output for test in found.failed_tests} == {"q"}
    assert ("u^2, e", "a") in [(test.name, test.input) for test in found.failed_tests]
    y[:, 0] = np.nan
    assert "'p' is never measured" in str(fr.validate(model, fr.Data(u, y)))


def test_a_diverged_run_is_named():
    model = fr.NARX(terms={"y[k-1]": 0.5, "y[k-1]^2": 0.4})
    calm, wild = fr.Data(None, np.linspace(0.1, 0, 60)), fr.Data(None, np.linspace(2, 0, 60))
    with pytest.warns(fr.FreerunWarning):
        sample = np.isnan(model.simulate(wild)).argmax()
    found = fr.validate(model, [calm, wild])
    assert found.diverged
    assert found.notices[0].startswith(f"The free run diverged at sample {sample} (t = {sample}) of record 1")
    assert found.rows()[1][2] == "diverged"


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (fr.Data(*quadratic_signals()), "only rounding"),
        (record(12), "need 40 samples"),
        (fr.Data(np.sign(record().u), record().y), "at most two levels"),
        (fr.Data(record().u, np.ones(500)), "never changes"),
        (fr.Data(record().u, np.where(np.arange(500) == 77, -999, record().y)), "Sample 77 holds"),
    ],
)
def test_what_cannot_be_tested_is_said(data, phrase):
    assert any(phrase in notice for notice in fr.validate(TRUE, data).notices)


@pytest.mark.parametrize(
    "fit",
    [
        lambda data: lag().fit(data, seed=0),
        lambda data: lag().fit(data, seed=0, criterion="one_step"),
        lambda data: fr.Linear(1).fit(data),
        lambda data: fr.Wiener(1, fr.Polynomial(2)).fit(data, seed=0),
        lambda data: fr.GPNARX(1, 1).fit(data, polish=False),
        lambda data: fr.GreyBox(lag(1, 1), fr.Linear(1)).fit(data),
    ],
)
def test_every_family_remembers_its_range_and_says_when_it_is_left(fit, tmp_path):
    data = lag_record(120, noise=0.02)
    fit(data).save(tmp_path / "model.json")
    model = fr.load(tmp_path / "model.json")
    assert model.report.ranges == {"u": (data.u.min(), data.u.max()), model.outputs[0]: (data.y.min(), data.y.max())}
    found = fr.validate(model, data)
    assert (found.free_run, found.out_of_range) == (model.score(data), {})
    assert "extrapolates" in fr.validate(model, fr.Data(2 * data.u, data.y, dt=0.1)).out_of_range["u"]


def test_a_file_without_ranges_validates_and_one_with_damaged_ranges_is_refused(tmp_path):
    path = tmp_path / "model.json"
    fr.Linear(1).fit(record()).save(path)
    saved = json.loads(path.read_text())
    saved["training"]["ranges"]["u"] = [1.0]
    path.write_text(json.dumps(saved))
    with pytest.raises(fr.FreerunError, match="damaged"):
        fr.load(path)
    del saved["training"]["ranges"]
    path.write_text(json.dumps(saved))
    assert fr.validate(fr.load(path), fr.Data(9 * record().u, record().y)).out_of_range == {}


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (TRUE, fr.Data([1.0, 2.0]), "Give the Data a y"),
        (TRUE, np.ones(5), "Expected a Data"),
        (record(), TRUE, "Expected a model"),
        (fr.NARX(), record(), "not been fitted"),
    ],
)
def test_bad_input_is_refused(model, data, message):
    with pytest.raises(fr.FreerunError, match=message):
        fr.validate(model, data)
