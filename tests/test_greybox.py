import pickle
from pathlib import Path

import numpy as np
import pytest

import freerun as fr
from benches.grey import coverage
from benches.grey_systems import PLANTS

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


def test_only_the_warm_up_is_read(grey):
    hidden = fr.Data(TEST.u, np.where(np.arange(1000) < 50, TEST.y, 1e9), dt=1)
    np.testing.assert_array_equal(grey.simulate(hidden, warmup=50), grey.simulate(TEST, warmup=50))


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
        (lambda: fr.GreyBox(white).simulate(TEST), "not been fitted"),
        (lambda: grey.simulate(fr.Data(TEST.u, dt=2)), "steps by 1"),
    ]:
        with pytest.raises(fr.FreerunError, match=message):
            make()
