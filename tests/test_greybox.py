import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import freerun as fr
from benches.grey import coverage
from benches.grey_systems import PLANTS
from freerun._models.greybox import correction

PLANT = PLANTS["Tank with a curved valve"]
TRAIN, TEST = PLANT.record(0, 400), PLANT.record(1, 1000)


@pytest.fixture(scope="module")
def white():
    return PLANT.white().fit(TRAIN, seed=0)


@pytest.fixture(scope="module")
def grey(white):
    return fr.GreyBox(white).fit(TRAIN)


def test_it_learns_what_the_physics_missed(white, grey):
    assert grey.score(TEST).nmse < white.score(TEST).nmse / 5
    assert grey.white is white
    assert 85 < coverage(grey, TEST) < 99.9
    assert np.std(grey.predict(TEST) - TEST.y) < np.std(white.simulate(TEST) - TEST.y) / 2


@pytest.mark.parametrize("mode", ["residual", "feature"])
@pytest.mark.parametrize("black", [fr.GPNARX(1, 1), fr.NARX(1, 1, 2)], ids=["gp", "narx"])
def test_each_form_takes_each_black_box(white, black, mode):
    fitted = fr.GreyBox(white, black, mode).fit(TRAIN)
    assert (fitted.mode, type(fitted.black)) == (mode, type(black))
    assert fitted.score(TEST).nmse < white.score(TEST).nmse / 3
    assert coverage(fitted, TEST) > 70


def test_a_white_box_with_no_values_is_fitted_first(white):
    assert fr.GreyBox(PLANT.white(), fr.GPNARX(1, 1)).fit(TRAIN, seed=0).params == white.params


def test_a_black_part_that_does_not_help_is_left_out():
    plant = PLANTS["Nothing left out"]
    white = plant.white().fit(train := plant.record(0, 400), seed=0)
    fitted = fr.GreyBox(white).fit(train)
    assert (fitted.mode, fitted.black, "left out" in str(fitted)) == ("white", None, True)
    np.testing.assert_array_equal(fitted.simulate(TEST), white.simulate(TEST))
    exact = fr.Data(train.u, white.simulate(train), dt=1)
    assert fr.GreyBox(white).fit(exact).mode == "white"


def test_far_from_its_data_it_is_the_physics(white, grey):
    far = fr.Data(5 + TEST.u, dt=1)
    with pytest.warns(fr.FreerunWarning, match="far beyond"):
        assert grey.simulate(far) == pytest.approx(white.simulate(far))


def test_the_white_boxs_limits_hold():
    tank = fr.ODE(
        lambda x, u, p: {"h": p.b * u.u - 0.15 * np.sqrt(x.h)},
        {"h": 1.0},
        {"b": (0.1, 1)},
        ["u"],
        lambda x, u, p: {"level": 2 * x.h},
        limits={"h": (0, 2)},
    )
    run = (
        fr.GreyBox(tank, fr.GPNARX(1, 1), "residual")
        .fit(fr.Data(TRAIN.u, 2 * TRAIN.y, dt=1), seed=0)
        .simulate(TEST, warmup=0)
    )
    assert run.max() == 4 < 2 * TRAIN.y.max()


def test_hidden_states_are_features():
    plant = PLANTS["Motor with dry friction"]
    white = plant.white().fit(train := plant.record(0, 200), seed=0)
    with_them, without = (fr.GreyBox(white, fr.GPNARX(1, 0), "feature", states=own).fit(train) for own in (True, False))
    assert (with_them.black.inputs, without.black.inputs) == (("u", "white w", "state i"), ("u", "white w"))


@pytest.mark.parametrize("mode", ["residual", "feature"])
def test_a_run_begins_at_the_white_boxs_initial_state(white, mode):
    fitted = fr.GreyBox(white, fr.GPNARX(1, 1), mode).fit(TRAIN)
    inputs, (state,), near = np.full(20, np.quantile(TRAIN.u, 0.2)), white.outputs, 0.15 * TRAIN.y.std()
    assert fitted.simulate(fr.Data(inputs, dt=1))[0] == pytest.approx(TRAIN.y[0], abs=near)
    for record in (fr.Data(inputs, dt=1), fr.Data(inputs, np.ones(20), dt=1)):
        assert fitted.simulate(record, initial={state: 2.5})[0] == pytest.approx(2.5, abs=near)


def test_a_lagged_white_box_runs_free_through_a_long_warm_up():
    u, y = np.random.default_rng(0).uniform(-1, 1, 400), np.zeros(400)
    for k in range(2, 400):
        y[k] = 1.2 * y[k - 1] - 0.95 * y[k - 2] + u[k - 1]
    train, test = fr.Data(u, y)[:250], fr.Data(u, y)[250:]
    fitted = fr.GreyBox(fr.NARX(1, [1], 1).fit(train), fr.GPNARX(2, 2), "residual").fit(train)
    assert fitted.score(test, warmup=50).nmse < 0.1


def test_one_sample_can_be_simulated(grey):
    assert grey.simulate(TEST[:1]) == pytest.approx(grey.simulate(fr.Data(TEST.u, dt=1))[:1])


def test_far_from_its_data_it_predicts_as_the_physics(white, grey):
    for far in (fr.Data(5 + TEST.u, TEST.y, dt=1), fr.Data(TEST.u, TEST.y + 20, dt=1)):
        assert grey.predict(far[:100])[1:] == pytest.approx(white.predict(far[:100])[1:])


def test_an_outlier_is_named_once_and_left_out(white):
    spoilt = fr.Data(TRAIN.u, np.where(np.arange(400) == 123, -999, TRAIN.y), dt=1)
    fitted = fr.GreyBox(PLANT.white(), fr.GPNARX(1, 1)).fit(spoilt, seed=0)
    assert str(fitted).count("row 123") == 1
    assert fitted.score(TEST).nmse < white.score(TEST).nmse / 3


@pytest.mark.parametrize("mode", ["auto", "residual"])
def test_an_output_with_a_steady_error_does_not_stop_the_correction(mode):
    white = fr.ODE(
        lambda x, u, p: {"h": 0.3 * u.u - 0.15 * np.sqrt(x.h)},
        {"h": 1.0},
        {},
        ["u"],
        lambda x, u, p: {"h": x.h, "flow": 2 * u.u, "biased": u.u},
    )
    train, test = (fr.Data(own.u, np.c_[own.y, 2 * own.u, own.u + 5], dt=1) for own in (TRAIN[:200], TEST))
    fitted = fr.GreyBox(white, fr.GPNARX(1, 1), mode).fit(train)
    assert fitted.score(test).per_output["h"].nmse < white.score(test).per_output["h"].nmse / 3
    assert np.median(np.abs(fitted.simulate(test) - test.y), axis=0)[1:] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("black", [fr.GPNARX(1, 1), fr.NARX(1, 1, 2)], ids=["gp", "narx"])
def test_the_held_out_blocks_skip_a_long_gap(white, black):
    gapped = fr.Data(TRAIN.u, np.where(np.arange(400) < 280, np.nan, TRAIN.y), dt=1)
    assert fr.GreyBox(white, black).fit(gapped).score(TEST).nmse < white.score(TEST).nmse


def test_lags_go_by_the_users_own_channels(white):
    (u,), (y,) = white.inputs, white.outputs
    for black in (fr.GPNARX({y: 1}, {u: [1]}), fr.GPNARX(1, [[1]])):
        fitted = fr.GreyBox(white, black, "residual").fit(TRAIN[:150])
        assert fitted.black.lags[0] == [f"error in {y}[k-1]", f"{u}[k-1]", f"white {y}[k]"]


def test_a_form_that_cannot_be_fitted_leaves_the_others(white, monkeypatch):
    def trial(black, form, *rest, original=correction._trial):
        if form == "residual":
            raise fr.FreerunError("No stable model.")
        return original(black, form, *rest)

    monkeypatch.setattr(correction, "_trial", trial)
    fitted = fr.GreyBox(white, fr.GPNARX(1, 1)).fit(TRAIN)
    assert (fitted.mode, "residual form could not be fitted" in str(fitted)) == ("feature", True)


@pytest.mark.parametrize("part", ["white", "black"])
def test_ctrl_c_in_either_part_gives_a_grey_box(white, monkeypatch, part):
    def interrupted(model, training, context, original=fr.NARX._identify):
        estimate = original(model, training, context)
        context.control.is_interrupted = True
        return estimate

    monkeypatch.setattr(fr.NARX, "_identify", interrupted)
    with pytest.raises(fr.Interrupted) as caught:
        (fr.GreyBox(fr.NARX(1, 1, 1)) if part == "white" else fr.GreyBox(white, fr.NARX())).fit(TRAIN)
    assert caught.value.best.mode == "white"
    assert caught.value.best.score(TEST).nmse < 50


def test_a_black_part_that_diverges_is_named(white):
    fitted = fr.GreyBox(white, fr.NARX(1, 1, 2), "residual").fit(TRAIN[:150])
    (own,) = fitted._corrections
    unstable = own.black.with_params(**{f"{own.black.outputs[0]}[k-1]": 1e30})
    fitted = fitted._changed()
    fitted._corrections = (replace(own, black=unstable),)
    with pytest.warns(fr.FreerunWarning, match=r"black part diverged at sample \d,"):
        np.testing.assert_array_equal(fitted.simulate(TEST)[60:], white.simulate(TEST)[60:])


def test_a_copy_is_the_same_model(white, grey):
    copy = pickle.loads(pickle.dumps(grey))
    assert str(copy) == str(grey)
    np.testing.assert_array_equal(copy.simulate(TEST), grey.simulate(TEST))
    assert grey.with_params(a=0.2).white.params["a"] == 0.2
    saved = fr.load(Path(__file__).parent / "saved_models" / "grey_box-v1.json")
    assert saved.score(TEST).nmse < white.score(TEST).nmse / 3


def test_mistakes_are_named(white, grey):
    for make, message in [
        (lambda: fr.GreyBox("tank"), "must be a model"),
        (lambda: fr.GreyBox(white, white), "GPNARX"),
        (lambda: fr.GreyBox(white, mode="features"), "Did you mean 'feature'"),
        (lambda: fr.GreyBox(white, states=["x"]), "no state called"),
        (lambda: fr.GreyBox(white, states=None), "list of names"),
        (lambda: fr.GreyBox(white).fit(TRAIN, loss="l1"), "no loss called"),
        (lambda: fr.GreyBox(white).fit(TRAIN[:8]), "black part cannot be fitted. Too few"),
        (lambda: fr.GreyBox(white).simulate(TEST), "not been fitted"),
        (lambda: grey.simulate(fr.Data(TEST.u, dt=2)), "steps by 1"),
    ]:
        with pytest.raises(fr.FreerunError, match=message):
            make()
