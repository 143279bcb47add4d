import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor

import freerun as fr
from benches.grey import coverage
from benches.narx_systems import KNOWN
from freerun._estimation.estimate import Context
from freerun._estimation.training import Training
from freerun._models.blackbox import Lags
from freerun._models.gp import selection
from freerun._models.gp.model import fit_process
from freerun._models.gp.process import Kernel, averaged, parts_of
from freerun._models.gp.selection import LagForm
from freerun._search import Control

SYSTEM = KNOWN["Duffing map"]
TRAIN, CLEAN = SYSTEM.record(0, 300, 0.02), SYSTEM.record(1, 1000, 0)
TEST = fr.Data(CLEAN.u, CLEAN.y + np.random.default_rng(1).normal(0, 0.02 * TRAIN.y.std(), 1000))
KERNELS = ["rbf", "matern32", "matern52+linear", "linear", "rbf+matern32"]


@pytest.fixture(scope="module")
def fitted():
    return fr.GPNARX().fit(TRAIN)


def process(data, weights=None, lags=(2, 1), control=None, **options):
    form = LagForm(Lags.of(lags[0], "y_lags", 1), Lags.of(lags[1], "u_lags", 0), None)
    context = Context(control or Control.plain(0, False), **options)
    return fit_process(form, "rbf+linear", Training.of(data, weights), context, {})


def error_of(fit):
    """The free run's NMSE on the clean record, in %."""
    signals = (np.c_[CLEAN.y, CLEAN.u] - fit.scaling.centres) / fit.scaling.spreads
    run = averaged(fit.members, signals, np.zeros((len(signals), 1), bool), 50)
    return 100 * np.mean((run - signals[50:, :1]) ** 2) / signals[:, 0].var()


@given(name=st.sampled_from(KERNELS), seed=st.integers(0, 1000), dimensions=st.integers(1, 4))
def test_the_likelihood_and_its_gradient_are_scikit_learns(name, seed, dimensions):
    random, parts = np.random.default_rng(seed), parts_of(name)
    points, targets = random.normal(size=(25, dimensions)), random.normal(size=25)
    logs = np.array(Kernel.first(parts, dimensions, 1.0, 0.1).logs)
    kernel = Kernel(parts, tuple(logs + random.normal(0, 0.5, len(logs))))
    plain = GaussianProcessRegressor(kernel.for_scikit_learn(), alpha=0, optimizer=None).fit(points, targets)
    value, gradient = plain.log_marginal_likelihood(np.array(kernel.logs), eval_gradient=True)
    assert kernel.likelihood(points, targets)[0] == pytest.approx(value)
    assert kernel.likelihood(points, targets)[1] == pytest.approx(gradient, abs=1e-7)


def test_a_weight_divides_the_noise_variance_in_the_likelihood():
    random, kernel = np.random.default_rng(0), Kernel.first(("rbf", "linear"), 2, 1.0, 0.1)
    points, targets, weights = random.normal(size=(25, 2)), random.normal(size=25), random.uniform(0.1, 1, 25)
    value, gradient = kernel.likelihood(points, targets, weights)
    plain = GaussianProcessRegressor(kernel.for_scikit_learn(), alpha=0.1 / weights - 0.1, optimizer=None)
    assert value == pytest.approx(plain.fit(points, targets).log_marginal_likelihood_value_)
    nudged = [Kernel(kernel.parts, tuple(logs)) for logs in kernel.logs + 1e-6 * np.eye(len(gradient))]
    differences = [(each.likelihood(points, targets, weights)[0] - value) / 1e-6 for each in nudged]
    assert gradient == pytest.approx(differences, abs=1e-3)


@pytest.mark.parametrize("most_exact", [2000, 100], ids=["exact", "inducing points"])
def test_weights_discount_a_noisy_stretch_whatever_their_scale(monkeypatch, most_exact):
    monkeypatch.setattr(selection, "MOST_EXACT", most_exact)
    deviations = np.where(np.arange(300) < 200, 0.02, 0.6)
    data = fr.Data(
        TRAIN.u, TRAIN.y + (deviations > 0.02) * np.random.default_rng(0).normal(0, 0.6 * TRAIN.y.std(), 300)
    )
    weighted = process(data, deviations**-2)
    assert error_of(weighted) < error_of(process(data)) / 5
    assert error_of(process(data, 1e6 * deviations**-2)) == pytest.approx(error_of(weighted), rel=1e-3)


def test_the_huber_loss_resists_heavy_tails():
    data = fr.Data(TRAIN.u, TRAIN.y + 0.03 * TRAIN.y.std() * np.random.default_rng(0).standard_t(1.5, 300))
    robust = process(data, loss="huber")
    assert error_of(robust) < error_of(process(data)) / 2
    assert any("Huber" in note for note in robust.notes)


def test_one_step_errors_favour_other_lags_than_the_free_run():
    random = np.random.default_rng(0)
    u = np.repeat(random.normal(size=40), 10)
    data = fr.Data(u, np.convolve(u, np.ones(25))[:400] + np.convolve(random.normal(size=400), np.ones(6))[:400])
    free, one_step = (process(data, lags=(None, None), criterion=each) for each in ("free_run", "one_step"))
    assert "one-step error" in one_step.message
    assert np.nanmean((free.held_out[:, 0] - data.y) ** 2) < np.nanmean((one_step.held_out[:, 0] - data.y) ** 2)


@pytest.mark.parametrize("options", [{}, {"polish": False}, {"loss": "huber"}], ids=str)
def test_a_fit_with_no_time_still_gives_a_model(options):
    control = Control.plain(0, False, 1e-9)
    found = process(TRAIN, lags=(None, None), control=control, **options)
    assert (control.status, found.fits) == ("time", 1)
    assert error_of(found) < 5
    assert any("cut short" in note for note in found.notes)


@pytest.mark.parametrize("stage", ["_subset_of_regressors", "refitted"])
def test_ctrl_c_leaves_a_model(monkeypatch, stage):
    def interrupt(*arguments):
        monkeypatch.undo()
        raise KeyboardInterrupt

    control = Control.plain(0, False)
    monkeypatch.setattr(selection.Selection, stage, interrupt)
    assert error_of(process(TRAIN, control=control)) < 5
    assert control.status == "interrupted"


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_free_run_is_the_regressors_own(kernel, backend):
    model = fr.GPNARX(2, [1], kernel=kernel).fit(train := TRAIN[:80], polish=False)
    u, y = ((signal - own.mean()) / own.std() for signal, own in ((TEST.u, train.u), (TEST.y, train.y)))
    run = list(y[:2])
    for k in range(2, 20):
        run.append(model.regressor.predict([[run[-1], run[-2], u[k - 1]]])[0])
    assert isinstance(model.regressor, GaussianProcessRegressor)
    assert model.regressor.y_train_ == pytest.approx((train.y[2:] - train.y.mean()) / train.y.std(), abs=1e-6)
    assert model.simulate(TEST[:20], warmup=2) == pytest.approx(
        np.array(run) * train.y.std() + train.y.mean(), abs=1e-6
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_without_the_polish_it_reaches_scikit_learns_optimum():
    own = fr.GPNARX(2, 1, kernel="rbf").fit(TRAIN[:120], polish=False).regressor
    first = Kernel.first(("rbf",), 4, 4.0, 0.01).for_scikit_learn()
    plain = GaussianProcessRegressor(first, alpha=0).fit(own.X_train_, own.y_train_)
    assert own.log_marginal_likelihood_value_ == pytest.approx(plain.log_marginal_likelihood_value_, abs=0.01)


def test_the_default_simulates_new_data(fitted):
    assert fitted.score(CLEAN).nmse < 0.5
    assert fitted.simulate(fr.Data(TEST.u))[100:] == pytest.approx(fitted.simulate(TEST)[100:], abs=0.02)


def test_only_the_warm_up_is_read(fitted):
    hidden = fr.Data(TEST.u, np.where(np.arange(1000) < 50, TEST.y, 1e9))
    np.testing.assert_array_equal(fitted.simulate(hidden), fitted.simulate(TEST))
    np.testing.assert_array_equal(fitted.bands(hidden).upper, fitted.bands(TEST).upper)


def test_a_prediction_runs_free_from_its_horizon(fitted):
    assert fitted.predict(TEST[:200], horizon=5)[150] == pytest.approx(fitted.simulate(TEST[:200], warmup=146)[150])


def test_bands_cover_what_they_claim(fitted):
    assert 88 < coverage(fitted, TEST) < 99.5
    lower, mean, upper = fitted.bands(TEST, horizon=1, level=0.8)
    assert np.mean((lower < TEST.y) & (TEST.y < upper)) == pytest.approx(0.8, abs=0.1)
    np.testing.assert_array_equal(mean, fitted.predict(TEST))


@pytest.mark.filterwarnings("ignore:The run goes far beyond")
def test_bands_widen_away_from_the_data(fitted):
    near, far = (fitted.bands(fr.Data(gain * TEST.u[:200])) for gain in (1, 4))
    assert np.median(far.upper - far.lower) > 3 * np.median(near.upper - near.lower)


def test_the_lag_multiplier_is_the_papers():
    model = fr.GPNARX(3, 2, lag_multiplier=2).fit(TRAIN[:100], polish=False)
    assert model.lags == [["y[k-1]", "y[k-3]", "y[k-5]", "u[k]", "u[k-2]", "u[k-4]"]]


def test_the_likelihood_finds_a_long_lag():
    u = np.random.default_rng(0).uniform(-1, 1, 200)
    model = fr.GPNARX(y_lags=0, kernel="rbf").fit(fr.Data(u, np.roll(u, 7) ** 2), polish=False)
    assert "u[k-7]" in model.lags[0]


def test_a_long_record_goes_through_inducing_points(monkeypatch):
    exact = fr.GPNARX(2, 1).fit(TRAIN)
    monkeypatch.setattr(selection, "MOST_EXACT", 100)
    sparse = fr.GPNARX(2, 1).fit(TRAIN)
    assert "inducing points" in str(sparse)
    assert "inducing" not in str(exact)
    assert sparse.simulate(TEST) == pytest.approx(exact.simulate(TEST), abs=2e-3)
    assert 88 < coverage(sparse, TEST) < 99.5


def test_several_channels_records_and_gaps():
    u, y = np.random.default_rng(0).uniform(-1, 1, (400, 3)) * [1, 1, 0], np.zeros((400, 2))
    for k in range(1, 400):
        y[k] = 0.5 * y[k - 1, 1] + np.sin(2 * u[k - 1, 0]), 0.4 * y[k - 1, 0] + u[k, 1] ** 2
    y[[30, 200], [0, 1]] = np.nan
    data = fr.Data(u * 1e6, y * [1e-9, 1] + [0, 101325])
    model = fr.GPNARX(1, 1).fit([data[150:300], data[:150], data[300:301]])
    assert model.score(data[300:]).nmse < 0.01
    assert "'u3' never changes" in str(model)
    assert model.bands(data[300:]).lower.shape == (100, 2)


@pytest.mark.parametrize(
    "is_missing",
    [
        np.arange(300) % 2 == 0,
        np.arange(300) % 3 == 0,
        np.random.default_rng(0).random(300) < 0.4,
        np.arange(300) < 220,
    ],
    ids=["every other", "every third", "at random", "most of the record"],
)
def test_the_lags_are_chosen_around_the_gaps(is_missing):
    u, y = np.random.default_rng(0).uniform(-1, 1, 600), np.zeros(600)
    for k in range(2, 600):
        y[k] = 0.5 * y[k - 1] + u[k - 1] + 0.1 * u[k - 2] ** 2
    model = fr.GPNARX().fit(fr.Data(u[:300], np.where(is_missing, np.nan, y[:300])))
    assert model.score(fr.Data(u[300:], y[300:])).nmse < 0.5


def test_bands_are_narrow_in_the_warm_up(fitted):
    lower, _, upper = fitted.bands(TEST[100:300])
    assert (upper - lower)[: fitted.longest_lag].max() < 1.5 * np.median(upper - lower)


def test_a_copy_is_the_same_model(fitted):
    copy = pickle.loads(pickle.dumps(fitted))
    assert (str(copy), copy.params) == (str(fitted), fitted.params)
    np.testing.assert_allclose(copy.bands(TEST), fitted.bands(TEST), atol=1e-9)


def test_more_noise_gives_a_flatter_model():
    model = fr.GPNARX(2, 1).fit(TRAIN[:100], polish=False)
    assert model.with_params(**{"noise variance": 1e9}).simulate(TEST)[50:] == pytest.approx(
        TRAIN.y[:100].mean(), abs=0.02
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fr.GPNARX(kernel="rbf+periodic"), "no kernel called 'periodic'"),
        (lambda: fr.GPNARX().simulate(TEST), "not been fitted"),
        (lambda: fr.GPNARX().fit(TRAIN[:8]), "Too few samples"),
        (lambda: fr.GPNARX(200, 200).fit(TEST), "1 to 300"),
        (lambda: fr.GPNARX(0, []).fit(TEST), "1 to 300"),
        (lambda: fr.GPNARX().fit(fr.Data(TRAIN.u, 0 * TRAIN.y)), "never changes"),
        (lambda: fr.GPNARX(1, 1).fit(TRAIN[:40]).bands(TEST, level=95), "such as 0.95"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(fr.FreerunError, match=message):
        make()
