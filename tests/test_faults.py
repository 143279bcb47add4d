"""The ways in which identification tools fail their users, tried on every family that can meet each.

`test_limits.py` has the faults of memory, and `test_docs.py` runs the manual's examples.
"""

import functools
import itertools
import math
import multiprocessing
import os
import pickle
import random
import signal
import warnings

import numpy as np
import pytest
from scipy.signal import lfilter

import freerun as fr
from freerun._search.control import Progress

from .plants import lag

BLOCKS = ["Wiener", "Hammerstein", "HammersteinWiener", "WienerHammerstein"]
BLACK_BOXES = ["Linear", "NARX", *BLOCKS, "GPNARX"]
FAMILIES = ["ODE", "Discrete", *BLACK_BOXES, "GreyBox"]
TRACED = ["ODE", "Discrete", "NARX", *BLOCKS]
"""Those that take a user's function."""
every_family = pytest.mark.parametrize("family", FAMILIES)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
U, NEW_U = np.random.default_rng(0).uniform(-1, 1, (2, 120))
NOISE = np.random.default_rng(1).normal(0, 0.01, 120)


def model_of(family, u_unit=1.0, y_unit=1.0, offset=0.0):
    """The units are for the equations of a white box. A black box is told nothing of them."""

    def observed(x, u, p):
        return {"y": offset + y_unit * x.x}

    def rates(x, u, p):
        return {"x": p.b * u.u / u_unit - p.a * x.x}

    def steps(x, u, p):
        return {"x": p.a * x.x + p.b * u.u / u_unit + p.c * x.past**2, "past": u.u / u_unit}

    ode = fr.ODE(rates, {"x": (-9, 9)}, {"a": (0.1, 10), "b": (0.1, 10)}, ["u"], observed)
    ranges = {"a": (-0.95, 0.95), "b": (-3, 3), "c": (-3, 3)}
    return {
        "ODE": ode,
        "Discrete": fr.Discrete(steps, {"x": (-9, 9), "past": 0.0}, ranges, ["u"], observed),
        "Linear": fr.Linear(),
        "NARX": fr.NARX(2, 2, 2),
        "GPNARX": fr.GPNARX(1, [1, 2], lag_multiplier=1),
        "GreyBox": fr.GreyBox(ode, fr.NARX(1, 2, 2), "feature"),
    }.get(family) or block_model(family, fr.Polynomial(2))


def block_model(family, curve, order=1):
    return getattr(fr, family)((order, 0) if family == "WienerHammerstein" else order, curve)


def response(family, u, start=0.0):
    """Of a plant that the family can match: y[k] = 0.5 y[k-1] + u[k-1], with a square where the family has one."""
    drive = u + 0.1 * u**2 * (family in ("Hammerstein", "HammersteinWiener"))
    drive = drive + 0.1 * np.r_[0, u[:-1]] ** 2 * (family in ("Discrete", "NARX", "GPNARX", "GreyBox"))
    x = lfilter([1], [1, -0.5], np.r_[start, drive[:-1]])
    return x + 0.05 * x**2 * ("Wiener" in family)


def record(family, u=U, start=0.0, noise=0.0):
    return fr.Data(u, response(family, u, start) + noise, dt=1)


@functools.cache
def fitted(family):
    return model_of(family).fit(record(family, noise=NOISE), seed=0, threads=1)


def error_of(model, family):
    """The NMSE in percent on a new record."""
    return model.score(record(family, NEW_U), warmup=20).nmse


def exact(family):
    """The NMSE that exact data must give. A process only approximates a square."""
    return 1e-2 if family == "GPNARX" else 1e-6


def with_function(family, function, values):
    """A model of y[k] = function(u[k-1], p)."""
    if family == "ODE":
        return fr.ODE(lambda x, u, p: {"y": 30 * (function(u.u, p) - x.y)}, {"y": 0.0}, values, ["u"])
    if family == "Discrete":
        return fr.Discrete(lambda x, u, p: {"y": function(u.u, p)}, {"y": 0.0}, values, ["u"])
    if family == "NARX":
        return fr.NARX(0, 1, 1, extra_terms=lambda y, u, k: [function(u[k - 1], {"c": 1.0})])
    return block_model(family, fr.Curve(function, values), 0)


def delayed(signal, samples=1):
    return np.r_[np.zeros(samples), signal][: len(signal)]


@pytest.mark.parametrize("family", ["ODE", "Discrete", *BLOCKS])
def test_a_failed_evaluation_never_wins(family):
    def law(z, p):
        return z + np.sqrt(p["c"]) * z**3 / 4

    data = fr.Data(U, delayed(law(U, {"c": 1})), dt=1)
    found = with_function(family, law, {"c": (-3, 3)}).fit(data, seed=0)
    assert found.score(data, warmup=5).nmse < 1e-3
    assert found.report.failures > 0 or family in BLOCKS
    with pytest.raises(fr.FreerunError, match="NaN|not finite|diverge"):
        with_function(family, law, {"c": (-3, -1)}).fit(data, seed=0)


def test_a_failed_evaluation_never_wins_a_plain_search():
    result = fr.minimize(lambda p: math.nan if p[0] < 0 else (p[0] - 1) ** 2, [(-3, 3)], seed=0)
    assert (result.x[0], result.failures > 0) == (pytest.approx(1, abs=1e-3), True)
    with pytest.raises(fr.FreerunError, match="(?i)nan"):
        fr.minimize(lambda p: math.nan, [(-3, 3)], seed=0)


@every_family
def test_a_divergence_is_named_and_scores_infinity(family):
    data = fr.Data(np.r_[U[:60], np.full(60, 1.7e308)], response(family, U), dt=1)
    with pytest.warns(fr.FreerunWarning, match=r"diverged at sample 6\d "):
        run = fitted(family).simulate(data)
    assert np.isfinite(run[:60]).all()
    assert np.isnan(run[70:]).all()
    with pytest.warns(fr.FreerunWarning, match="diverged"):
        assert fitted(family).score(data).rmse == np.inf


@every_family
@pytest.mark.parametrize("warmup", [0, 3, 20])
def test_no_output_after_the_warm_up_is_read(family, warmup):
    data = record(family, NEW_U, start=0.5)
    hidden = fr.Data(data.u, np.where(np.arange(120) < warmup, data.y, 1e9), dt=1)
    np.testing.assert_array_equal(*fitted(family).simulate([data, hidden], warmup=warmup))


@pytest.mark.parametrize("family", [*BLACK_BOXES, "GreyBox"])
@pytest.mark.parametrize("delay", [0, 1, 3])
def test_a_lag_is_not_off_by_one(family, delay):
    stated = {"NARX": fr.NARX(2, 4, 2), "GPNARX": fr.GPNARX(0, [delay])}
    stated["GreyBox"] = fr.GreyBox(lag(1.0, 0.1), fr.NARX(1, 4, 1), "feature")
    found = (stated.get(family) or model_of(family)).fit(fr.Data(U, delayed(U, delay), dt=1), seed=0)
    assert found.score(fr.Data(NEW_U, delayed(NEW_U, delay), dt=1), warmup=10).nmse < exact(family)
    if family in ("Linear", "NARX"):
        assert found.terms == pytest.approx({f"u[k-{delay}]" if delay else "u[k]": 1})


@pytest.mark.parametrize("family", ["NARX", "GPNARX", "GreyBox"])
def test_each_input_has_its_own_lags(family):
    def model(lags):
        white = fr.Discrete(lambda x, u, p: {"y": 0.1 * u.a}, {"y": 0.0}, inputs=list("abcde"))
        black = fr.GPNARX(0, lags, lag_multiplier=1) if family == "GPNARX" else fr.NARX(0, lags, 1)
        return fr.GreyBox(white, black, "feature", states=False) if family == "GreyBox" else black

    a, b, c, _, e = u = np.random.default_rng(0).uniform(-1, 1, (5, 120))
    y = delayed(a) + 2 * delayed(b, 2) + 3 * delayed(b, 5) + 4 * c + 5 * delayed(e, 3)
    data = fr.Data(dict(zip("abcde", u, strict=True)), y)
    found, terms = model([[1], [2, 5], [0], [], [3]]).fit(data), ["a[k-1]", "b[k-2]", "b[k-5]", "c[k]", "e[k-3]"]
    assert found.score(data, warmup=5).nmse < exact(family)
    assert family != "NARX" or found.terms == pytest.approx(dict(zip(terms, range(1, 6), strict=True)))
    assert family != "GPNARX" or found.lags[0] == terms
    with pytest.raises(fr.FreerunError, match="2 lists.* 5 "):
        model([[1], [2]]).fit(data)


@every_family
@pytest.mark.parametrize("order", [1, -1])
def test_records_are_not_joined_nor_gaps_bridged(family, order):
    gaps = np.where(np.isin(np.arange(120), [30, 31, 77]), np.nan, 0)
    records = [record(family, U, 5, gaps), record(family, -U[:37], -5)]
    assert error_of(model_of(family).fit(records[::order], seed=0), family) < exact(family)


def test_time_that_restarts_within_a_file_is_named(tmp_path):
    rows = "".join(f"{k % 80},{u},{u}\n" for k, u in enumerate(U))
    (tmp_path / "two.csv").write_text("t,u,y\n" + rows)
    with pytest.raises(fr.FreerunError, match="line 82.*restarts"):
        fr.read(tmp_path / "two.csv", inputs="u", outputs="y", time="t")


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "GPNARX"])
@pytest.mark.parametrize("every", [2, 3])
def test_an_output_may_be_measured_only_now_and_then(family, every):
    data = record(family, noise=np.where(np.arange(120) % every, np.nan, NOISE))
    assert error_of(model_of(family).fit(data, seed=0), family) < 1


@pytest.mark.parametrize("family", ["Linear", "NARX"])
@pytest.mark.parametrize("inputs", [U, None])
def test_gaps_that_rule_out_a_one_step_fit_leave_the_free_run(family, inputs):
    y = np.where(np.arange(120) % 2, np.nan, 0.98 ** np.arange(120) + 50 * NOISE)
    assert model_of(family).fit(fr.Data(inputs, y)).report.criterion == "free_run"


def test_a_process_says_that_it_needs_successive_outputs():
    with pytest.raises(fr.FreerunError, match="measured|gaps"):
        model_of("GPNARX").fit(record("GPNARX", noise=np.where(np.arange(120) % 2, np.nan, 0)))


def test_a_missing_input_is_named_before_any_family_sees_it():
    with pytest.raises(fr.FreerunError, match="(?s)'pump'.*row 7.*(fill|split)"):
        fr.Data({"pump": np.where(np.arange(120) == 7, np.nan, U)}, U)


@every_family
def test_types_and_shapes_change_nothing(family):
    bits = (U > 0).astype(float)
    forms = [bits.astype(kind) for kind in (np.int16, bool, np.float32, ">f8")] + [np.repeat(bits, 2)[::2]]
    forms += [bits[:, None], np.broadcast_to(bits, 120)]
    for form in forms:
        np.testing.assert_array_equal(*fitted(family).simulate([fr.Data(form, dt=1), fr.Data(bits, dt=1)]))
        np.testing.assert_array_equal(form.ravel(), U > 0)
    u, y = np.repeat(U, 2).astype(">f8")[::2], (response(family, U) + NOISE)[:, None]
    assert model_of(family).fit(fr.Data(u, y, dt=1), seed=0).params == fitted(family).params
    np.testing.assert_array_equal(y[:, 0], response(family, U) + NOISE)
    with pytest.raises(fr.FreerunError, match=r"(?i)transpose|\.T"):
        fr.Data(u[None], y.T)


@every_family
@pytest.mark.parametrize(("u_unit", "y_unit", "offset"), [(1, 1e-9, 0), (1e6, 1e-6, 0), (1, 1, 101325)])
def test_units_and_offsets_leave_the_relative_error_alone(family, u_unit, y_unit, offset):
    def converted(data):
        return fr.Data(u_unit * data.u, offset + y_unit * data.y, t=1.7e9 + data.t)

    found = model_of(family, u_unit, y_unit, offset).fit(converted(record(family, noise=NOISE)), seed=0)
    test = record(family, NEW_U, noise=NOISE[::-1])
    expected = y_unit * fitted(family).score(test, warmup=20).rmse
    assert found.score(converted(test), warmup=20).rmse == pytest.approx(expected, rel=0.2 if offset else 0.02, abs=0)


@pytest.mark.parametrize("family", ["ODE", "GreyBox"])
def test_a_picofarad_is_found_in_a_range_of_nine_decades(family):
    circuit = fr.ODE(lambda x, u, p: {"v": (u.u - x.v) / (1e3 * p.C)}, {"v": 0.0}, {"C": (1e-15, 1e-6)}, ["u"])
    data = fr.Data(U, response("ODE", U) / 2, dt=1e-9 * math.log(2))
    assert as_family(family, circuit).fit(data, seed=0).params["C"] == pytest.approx(1e-12, rel=1e-4, abs=0)


def as_family(family, white):
    return fr.GreyBox(white, fr.Linear(1)) if family == "GreyBox" else white


@every_family
def test_an_outlier_is_named_and_left_out(family):
    data = fr.Data(U, np.where(np.arange(120) == 70, -999, response(family, U) + NOISE), dt=1)
    fitted = model_of(family).fit(data, seed=0)
    assert "row 70" in str(fitted)
    assert error_of(fitted, family) < 0.1
    assert error_of(model_of(family).fit(data, seed=0, loss="huber"), family) < 0.1


@every_family
@pytest.mark.parametrize("lack", ["constant output", "zero input", "twin inputs", "two levels", "12 samples"])
def test_data_with_nothing_to_learn_give_a_finite_model_or_a_refusal(family, lack):
    model, bits = model_of(family), np.sign(U)
    data, words = {
        "constant output": (fr.Data(U, np.full(120, 3.0), dt=1), "never changes|constant"),
        "zero input": (record(family, 0 * U, 2, NOISE), "never changes|say nothing"),
        "twin inputs": (fr.Data({"u": U, "v": 2 * U}, response(family, U), dt=1), "cannot separate|one input"),
        "two levels": (record(family, bits, noise=NOISE), "two levels|cannot separate" * (family not in UNBENT)),
        "12 samples": (record(family, noise=NOISE)[:12], "12"),
    }[lack]
    if lack == "twin inputs" and family in ("ODE", "Discrete", "GreyBox"):
        kind, ranges = fr.Discrete if family == "Discrete" else fr.ODE, dict.fromkeys("abc", (-3, 3))
        white = kind(lambda x, u, p: {"y": p.a * x.y + p.b * u.u + p.c * u.v}, {"y": 0.0}, ranges, ["u", "v"])
        model = as_family(family, white)
    with warnings.catch_warnings(action="ignore", category=fr.FreerunWarning):
        try:
            found = model.fit(data, seed=0)
        except fr.FreerunError as refusal:
            said = str(refusal)
        else:
            said = str(found)
            assert np.isfinite([*found.params.values(), *found.simulate(data)]).all()
    assert any(word in said for word in words.split("|")), said


UNBENT = ("ODE", "Discrete", "Linear", "Wiener", "WienerHammerstein")
"""Two levels of the input are enough for these: nothing bends it before it is filtered, or the bend is stated."""


@pytest.mark.filterwarnings("ignore:The run goes far beyond")
@pytest.mark.parametrize("family", ["ODE", "GreyBox"])
def test_a_pulse_is_not_stepped_over(family):
    model = lag(1.0, 1.0)
    if family == "GreyBox":
        model = as_family(family, model).fit(fr.Data(U, model.simulate(fr.Data(U, dt=0.01)), dt=0.01))
    assert model.simulate(fr.Data(100.0 * (np.arange(6000) == 5000), dt=0.01)).max() == pytest.approx(0.99502, abs=1e-5)


def test_hard_equations_are_solved_or_reported():
    tank = fr.ODE(lambda x, u, p: {"x": u.u - np.sqrt(x.x)}, {"x": 1.0}, inputs=["u"])
    assert tank.simulate(fr.Data(np.zeros(50), dt=0.1))[25:] == pytest.approx(0, abs=1e-6)
    assert lag(1e9, 1e9).simulate(fr.Data(U, dt=1))[1:] == pytest.approx(U[:-1], abs=1e-5)
    blowing, data = fr.ODE(lambda x, u, p: {"x": x.x**2}, {"x": 1.0}), fr.Data(None, U[:21], dt=0.1)
    with pytest.warns(fr.FreerunWarning, match="diverged at sample 1[01] "):
        assert np.isnan(blowing.simulate(data)[11:]).all()
    with pytest.raises(fr.FreerunError, match="diverges at sample 1[01] "):
        fr.GreyBox(blowing).fit(data)


@every_family
def test_time_stamps_may_be_rounded_or_jittered(family):
    expected, k = fitted(family).simulate(fr.Data(U, dt=1)), np.arange(120)
    assert fitted(family).simulate(fr.Data(U, t=np.round(k * 2e-6, 6) / 2e-6)) == pytest.approx(expected, abs=1e-6)
    jittered, repeated = k + 0.02 * NEW_U, k - (k >= 50.0)
    if family == "ODE":
        for t in (jittered, repeated):
            poles, x = np.exp(-np.diff(t)), [0.0]
            for pole, u in zip(poles, U, strict=False):
                x.append(pole * x[-1] + (1 - pole) * u)
            assert lag(1.0, 1.0).simulate(fr.Data(U, t=t)) == pytest.approx(x, abs=1e-4)
        return
    assert fitted(family).simulate(fr.Data(U, t=jittered)) == pytest.approx(expected, abs=0.1 * (family == "GreyBox"))
    with pytest.raises(fr.FreerunError, match="within 10%.*row 50"):
        fitted(family).simulate(fr.Data(U, t=repeated))


def test_swapped_rows_are_named_before_any_family_sees_them():
    with pytest.raises(fr.FreerunError, match="row 3"):
        fr.Data(U[:5], t=[0, 1, 3, 2, 4])


@pytest.mark.parametrize("family", TRACED)
@pytest.mark.parametrize(
    ("function", "form"),
    [
        (lambda z, p: z if z > 0 else 0, "np.where"),
        (lambda z, p: max(z, 0), "np.maximum"),
        (lambda z, p: math.sin(z), "np.sin"),
    ],
)
def test_python_that_cannot_be_traced_is_shown_its_numpy_form(family, function, form):
    with pytest.raises(fr.FreerunError, match=form):
        with_function(family, function, {})


@pytest.mark.parametrize("family", TRACED)
def test_nan_in_the_branch_not_taken_reaches_nothing(family):
    def law(z, p):
        return z + np.where(z > 0, np.sqrt(p["c"] * z), 0)

    data = fr.Data(U, delayed(U + np.sqrt(U.clip(0))) + NOISE, dt=1)
    found = with_function(family, law, {"c": (0.1, 3)}).fit(data, seed=0)
    assert found.score(data, warmup=5).rmse < 0.02
    assert 0 < min(found.stderr.values()) < np.inf


@every_family
def test_one_seed_gives_one_result_on_any_threads_and_leaves_global_state_alone(family):
    before = pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
    for threads in (2, 4):
        found = model_of(family).fit(record(family, noise=NOISE), seed=0, threads=threads)
        assert found._to_json() == fitted(family)._to_json()
    assert pickle.dumps((random.getstate(), np.random.get_state())) == before  # noqa: NPY002


@posix_only
@every_family
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_local_function_is_pickled_and_fitted_again_after_a_fork(family):
    expected = fitted(family).params
    with multiprocessing.get_context("fork").Pool(1) as pool:
        job = pool.apply_async(model_of(family).fit, (record(family, noise=NOISE),), {"seed": 0})
        assert job.get(timeout=120).params == expected


@posix_only
@every_family
def test_ctrl_c_keeps_the_best_so_far_and_the_next_fit_works(family, monkeypatch):
    calls, data = itertools.count(), record(family, noise=NOISE)

    def interrupt(progress, *arguments, **options):
        # A fit within another, which shows no progress of its own, comes before there is a model.
        if progress._wanted is not False and next(calls) == 1:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Progress, "show", interrupt)
    with pytest.raises(fr.Interrupted) as stop:
        model_of(family).fit(data, seed=0)
    assert type(stop.value.best).__name__ == family
    assert np.isfinite(stop.value.best.simulate(data)).all()
    assert model_of(family).fit(data, seed=0).params == fitted(family).params
