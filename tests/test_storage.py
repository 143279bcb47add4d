import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import freerun as fr
from freerun._models.registry import PACKAGES

from .fuzz.model_files import SAVED
from .fuzz.mutations import places_in
from .plants import lag, lag_record, quadratic, quadratic_signals

FIXTURES = Path(__file__).parent / "saved_models"
DATA = lag_record(noise=0.01, start=0.5)


@pytest.fixture(scope="module")
def fitted(request):
    if (family := getattr(request, "param", "ode")) != "ode":
        return fr.load(FIXTURES / f"{family}-v1.json")
    model = fr.ODE(
        lambda x, u, p: {"x": p.b * np.minimum(u["Débit"], np.inf) - p.a * x.x + 0 * u.t},
        states={"x": (-1, 1)},
        params={"a": fr.Param(0.1, 10, guess=2, scale="linear"), "b": 1.0},
        inputs=["Débit"],
        limits={"x": (None, 5)},
    )
    return model.fit(fr.Data({"flow": DATA.u}, {"level": DATA.y}, dt=0.1), seed=0)


def saved_and_loaded(model, folder):
    model.save(folder / "model.json")
    return fr.load(folder / "model.json")


@pytest.mark.parametrize("copied", [saved_and_loaded, lambda model, _: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_the_same_model_and_can_be_refitted(fitted, copied, tmp_path):
    copy = copied(fitted, tmp_path)
    assert (type(copy), str(copy), copy.params, copy.report) == (fr.ODE, str(fitted), fitted.params, fitted.report)
    np.testing.assert_array_equal(copy.simulate(DATA), fitted.simulate(DATA))
    assert copy.fit(DATA, seed=1).params == fitted.fit(DATA, seed=1).params
    assert copied(quadratic(), tmp_path).free == ("a", "b", "c")


@pytest.mark.filterwarnings("ignore:The run goes far beyond")
@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.name)
def test_a_saved_model_always_gives_the_same_output(path, backend):
    recorded = json.loads((FIXTURES.parent / "saved_outputs.json").read_text())
    run, expected = fr.load(path).simulate(fr.Data(recorded["input"]), warmup=0), recorded[path.name]
    # An ODE's step is chosen for each run, so it is held only to the accuracy that the choice promises.
    share = 1e-4 if path.name.startswith(("ode", "grey_box")) else 1e-7
    np.testing.assert_allclose(run, expected, rtol=0, atol=share * np.ptp(expected))


def test_every_family_has_a_saved_model():
    assert {json.loads(path.read_text())["family"] for path in SAVED} == set(PACKAGES)


def test_version_1_files_keep_their_meaning():
    ode, discrete = fr.load(FIXTURES / "ode-v1.json"), fr.load(FIXTURES / "discrete-v1.json")
    assert ode.score(lag_record(start=0.3)).rmse < 1e-5
    assert (ode.free, ode.hold, ode.report.seed) == (("a", "b", "x"), {"u": "zoh"}, 0)
    rig = fr.load(FIXTURES / "ode-with-delay-v1.json")
    assert (rig.params["late"], rig.per_record[1]["b"]) == pytest.approx((0.2, 2), rel=1e-4)
    np.testing.assert_allclose(rig.states(fr.Data(np.ones(3), dt=1))["loss"], 1 - np.exp([0, -1, -2]), atol=1e-4)
    assert discrete.score(fr.Data(*quadratic_signals(seed=5))).rmse < 1e-9


def test_lagged_version_1_files_keep_their_meaning():
    narx, linear = fr.load(FIXTURES / "narx-v1.json"), fr.load(FIXTURES / "linear-v1.json")
    u, y = quadratic_signals(seed=5)
    assert narx.terms == pytest.approx({"y[k-1]": 0.5, "u[k-1]": 1, "1": 50, "square": 0.1})
    assert narx.score(fr.Data(u, y + 100)).rmse < 1e-9
    assert linear.score(lag_record(seed=3)).rmse < 1e-4


@pytest.mark.parametrize("copied", [saved_and_loaded, lambda model, _: pickle.loads(pickle.dumps(model))])
@pytest.mark.parametrize(
    "model", [fr.Linear(), fr.NARX(2, {"u": [1]}, 2, e_lags=1, extra_terms=lambda y, u, k: [np.tanh(y[k - 1])])]
)
def test_a_lagged_copy_is_the_same_model_and_can_be_refitted(model, copied, tmp_path):
    fitted = model.fit(DATA, seed=0)
    copy = copied(fitted, tmp_path)
    assert (type(copy), str(copy), copy.params) == (type(model), str(fitted), fitted.params)
    np.testing.assert_array_equal(copy.simulate(DATA, warmup=20), fitted.simulate(DATA, warmup=20))
    np.testing.assert_array_equal(copy.predict(DATA), fitted.predict(DATA))
    assert copy.fit(DATA).params == copied(model, tmp_path).fit(DATA).params == fitted.params


def test_a_failed_save_leaves_the_old_file(fitted, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "model.json"
    lag().save(path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(fr.FreerunError, match="model.json.*No space"):
        fitted.save(path)
    assert (fr.load(path).free, list(tmp_path.iterdir())) == (("a", "b"), [path])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "cut short"),
        (lambda text: "[1, 2]", "not a freerun model"),
        (lambda text: text.replace('"version": 2', '"version": 99'), "version 99.*Upgrade"),
        (lambda text: text.replace('"mul"', '"__import__"'), "unknown operation"),
        (lambda text: text.replace('"updates"', '"other"'), "damaged"),
    ],
)
def test_a_bad_file_is_refused(fitted, change, message, tmp_path):
    (tmp_path / "bad.json").write_text(change(fitted._to_json()))
    with pytest.raises(fr.FreerunError, match=f"bad.json.*{message}"):
        fr.load(tmp_path / "bad.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_by_an_editor_still_opens(fitted, encoding, tmp_path):
    text = json.dumps(json.loads(fitted._to_json()), indent=4, ensure_ascii=False)
    (tmp_path / "model.json").write_text(text, encoding=encoding, newline="\r\n")
    assert str(fr.load(tmp_path / "model.json")) == str(fitted)


@pytest.mark.filterwarnings("ignore::freerun.FreerunWarning")
@pytest.mark.parametrize(
    "fitted",
    ["ode", "narx", "linear", "wiener", "hammerstein", "hammerstein_wiener", "gpnarx", "grey_box"],
    indirect=True,
)
@pytest.mark.parametrize("junk", [None, -1, 1e-300, 10**30, "text", [], [7], {}])
def test_no_altered_value_gets_past_as_a_crash(fitted, junk, tmp_path):
    tree, refused = json.loads(fitted._to_json()), 0
    for _, parent, key in list(places_in(tree)):
        original, parent[key] = parent[key], junk
        (tmp_path / "model.json").write_text(json.dumps(tree))
        parent[key] = original
        try:
            model = fr.load(tmp_path / "model.json")
            assert type(model).__name__ in str(model)
            model.simulate(DATA[:8])
        except fr.FreerunError:
            refused += 1
    assert refused > 40


@given(
    value=st.floats(allow_nan=False, allow_infinity=False), name=st.text(min_size=1).filter(lambda name: name != "x")
)
def test_any_name_and_number_survive(value, name):
    model = fr.Discrete(lambda x, u, p: {"x": p[name]}, {"x": 0.0}, {name: value})
    assert pickle.loads(pickle.dumps(model)).params == {name: value}


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(fr.FreerunError, match="not a file"):
        fr.NARX().save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()
