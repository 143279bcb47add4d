"""The default search, and the faults that lagged models meet."""

import os
import signal
import threading
from functools import partial

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

import freerun as fr
from benches.narx_systems import KNOWN, PLANTS
from freerun._estimation.training import Training
from freerun._models.narx.linear import likely_delays
from freerun._models.narx.model import fitted
from freerun._models.narx.problem import Job
from freerun._search import Control

from .plants import quadratic_signals

S = {"y[k-1]": 0.5, "u[k-1]": 1.0, "u[k-2]^2": 0.1}
U, Y = quadratic_signals()
NOISY = Y + np.random.default_rng(1).normal(0, 0.05 * Y.std(), len(Y))
METHODS = [None, fr.narx.FROLS(), fr.narx.MPOGA(1 - 1e-12, generations=10)]


def small(**options):
    return fr.NARX(y_lags=2, u_lags=2, degree=2, **options)


@pytest.mark.parametrize("name", KNOWN)
def test_known_terms_are_found_under_output_noise(name):
    system = KNOWN[name]
    fitted = fr.NARX(system.lags, system.lags, system.degree).fit(system.record(20))
    assert fitted.terms == pytest.approx(system.terms, abs=0.03)


def test_lags_and_degree_are_chosen_when_left_out():
    system = KNOWN["bilinear"]
    assert fr.NARX().fit(system.record(21)).terms.keys() == system.terms.keys()


def test_a_long_dead_time_is_found():
    u = np.random.default_rng(0).uniform(-1, 1, 1000)
    terms = {"y[k-1]": 0.7, "u[k-40]": 1.0, "u[k-41]^2": 0.5}
    assert fr.NARX().fit(fr.Data(u, fr.NARX(terms=terms).simulate(fr.Data(u)))).terms == pytest.approx(terms)


def test_the_polish_takes_out_the_bias_of_output_noise():
    system = KNOWN["resonant Hammerstein"]
    model, data = fr.NARX(terms=list(system.terms)), system.record(0, 4000, noise=0.2)
    assert model.fit(data).terms == pytest.approx(system.terms, abs=0.06)
    assert model.fit(data, polish=False).terms["y[k-1]"] < 1.3


def test_the_polish_ends_where_scipy_does():
    from scipy.optimize import least_squares

    def errors(values):
        a, b, c, before = values
        run = [before]
        for k in range(2, len(U)):
            run.append(a * run[-1] + b * U[k - 1] + c * U[k - 2] ** 2)
        return run - NOISY[1:]

    expected = least_squares(errors, [0.4, 0.8, 0, 0], xtol=1e-14, ftol=1e-14).x[:3]
    assert list(fr.NARX(terms=list(S)).fit(fr.Data(U, NOISY)).terms.values()) == pytest.approx(expected, abs=1e-5)


def test_an_oversampled_plant_with_noise_simulates_well():
    train, test = PLANTS["heat exchanger"].records(0, noise=0.05)
    assert fr.NARX(3, 3, 1).fit(train).score(test).nmse < 0.05


@pytest.mark.parametrize("size", [2, 3, 6])
def test_a_stated_size_is_kept(size):
    terms = small(n_terms=size).fit(fr.Data(U, NOISY)).terms
    assert len(terms) == size
    assert set(list(S)[:size]) <= terms.keys()


def test_the_trade_off_holds_the_winner_and_models_that_run():
    fitted = small().fit(data := fr.Data(U, NOISY))
    by_size = {entry.size: entry for entry in fitted.trade_off}
    assert by_size[3].model.terms.keys() == fitted.terms.keys()
    assert by_size[2].nmse > by_size[3].held_out_nmse > by_size[3].nmse
    assert by_size[2].model.score(data).nmse == pytest.approx(by_size[2].nmse, rel=0.05)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("delay", [0, 1, 3])
def test_lags_are_not_off_by_one(delay, method):
    data = fr.Data(U[3:], U[3 - delay : len(U) - delay])
    name = f"u[k-{delay}]" if delay else "u[k]"
    assert fr.NARX(1, 3, 1).fit(data, method=method, seed=0).terms == pytest.approx({name: 1})


def test_each_input_has_its_own_lags():
    u, lags = np.random.default_rng(0).normal(size=(300, 5)), [[1], [2, 5], [0], [], [3]]
    y = np.roll(u[:, 0], 1) + 2 * np.roll(u[:, 1], 5) + 3 * u[:, 2] + 4 * np.roll(u[:, 4], 3)
    expected = {"u1[k-1]": 1, "u2[k-5]": 2, "u3[k]": 3, "u5[k-3]": 4}
    assert fr.NARX(0, lags, 1).fit(fr.Data(u, y)).terms == pytest.approx(expected)
    by_name = {f"u{place + 1}": own for place, own in enumerate(lags)}
    assert fr.NARX(0, by_name, 1).fit(fr.Data(u, y)).terms == pytest.approx(expected)
    with pytest.raises(fr.FreerunError, match="4 lists.*5 such"):
        fr.NARX(0, lags[:4], 1).fit(fr.Data(u, y))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("order", [1, -1])
def test_no_term_spans_a_join_or_a_gap(order, method):
    first, second = quadratic_signals(200, 1, 5.0), quadratic_signals(37, 2, -5.0)
    first[1][[1, 50, 120]] = np.nan
    records = [fr.Data(*first), fr.Data(*second), fr.Data([1.0], [3.0])][::order]
    assert small().fit(records, method=method, seed=0).terms == pytest.approx(S, abs=1e-9)


def test_an_output_measured_only_now_and_then_is_fitted():
    sparse = np.where(np.arange(len(Y)) % 2, np.nan, Y)
    assert small().fit(fr.Data(U, sparse)).score(fr.Data(U, Y)).nmse < 1e-6


@pytest.mark.parametrize(("by_u", "by_y"), [(1, 1e-9), (1e6, 1e-6), (1e-8, 1e8)])
@pytest.mark.parametrize("method", METHODS[:2])
def test_scale_changes_nothing(by_u, by_y, method):
    plain, scaled = (small().fit(fr.Data(a * U, b * NOISY), method=method) for a, b in [(1, 1), (by_u, by_y)])
    assert scaled.terms.keys() == plain.terms.keys()
    assert scaled.terms["u[k-2]^2"] == pytest.approx(plain.terms["u[k-2]^2"] * by_y / by_u**2, rel=1e-5)


@pytest.mark.parametrize(("to_u", "to_y"), [(0, 101325), (0, 3), (2, -1), (1e4, 1e5)])
def test_an_offset_does_not_worsen_the_free_run(to_u, to_y):
    system = KNOWN["bilinear"]
    train, test = system.record(0), system.record(1, noise=0)
    moved = [fr.Data(record.u + to_u, record.y + to_y) for record in (train, test)]
    fitted = fr.NARX(3, 3, 2).fit(moved[0])
    assert fitted.score(moved[1]).nmse < 0.005
    assert fr.NARX(terms=fitted.terms).simulate(moved[1], warmup=0) == pytest.approx(
        fitted.simulate(moved[1], warmup=0), abs=1e-5
    )


@pytest.mark.parametrize("model", [small(), fr.Linear()])
def test_the_huber_loss_resists_heavy_tails(model):
    noise = np.random.default_rng(2).standard_t(1.5, len(U)).clip(-100, 100)
    data = fr.Data(U, fr.NARX(terms={"y[k-1]": 0.5, "u[k-1]": 1}).simulate(fr.Data(U)) + 0.03 * noise)
    terms = model.fit(data, loss="huber").terms
    assert terms == pytest.approx({"y[k-1]": 0.5, "u[k-1]": 1}, abs=0.01)


def test_weights_of_zero_leave_samples_out():
    weights = np.arange(len(U)) < 300
    assert small().fit(fr.Data(U, np.where(weights, Y, 7)), weights=weights).terms == pytest.approx(S)


@pytest.mark.parametrize("model", [small(), fr.NARX(), fr.Linear()])
def test_what_cannot_be_learnt_is_said(model):
    with pytest.raises(fr.FreerunError, match="never changes"):
        model.fit(fr.Data(U, np.ones(len(U))))
    assert "'u2' never changes" in str(fitted := model.fit(fr.Data(np.c_[U, 0 * U], NOISY)))
    assert not any("u2" in name for name in fitted.terms)
    assert "'u1' and 'u2' move together" in str(model.fit(fr.Data(np.c_[U, 2 * U], NOISY)))
    assert np.isfinite(model.fit(fr.Data(U[:12], NOISY[:12])).simulate(fr.Data(U))).all()
    with pytest.raises(fr.FreerunError, match="Shorten the lags"):
        model.fit(fr.Data(U[:3], Y[:3]))


def test_a_two_level_input_gets_no_powers():
    u = np.sign(U)
    fitted = fr.NARX(2, 2, 3).fit(fr.Data(u, fr.NARX(terms=S).simulate(fr.Data(u))))
    assert fitted.terms == pytest.approx({"y[k-1]": 0.5, "u[k-1]": 1, "1": 0.1})
    assert "two levels" in str(fitted)


def test_several_outputs_are_coupled():
    random = np.random.default_rng(0)
    u, y = random.uniform(-1, 1, 800), np.zeros((800, 2))
    for k in range(1, 800):
        y[k] = 0.6 * y[k - 1, 0] - 0.3 * y[k - 1, 1] + u[k - 1], 0.8 * y[k - 1, 1] + 0.4 * y[k - 1, 0] * u[k]
    y += random.normal(0, 0.02, y.shape) * y.std(axis=0)
    fitted = small().fit(data := fr.Data({"pump": u}, {"a": y[:, 0], "b": y[:, 1]}))
    assert fitted.terms["a"] == pytest.approx({"a[k-1]": 0.6, "b[k-1]": -0.3, "pump[k-1]": 1}, abs=0.01)
    assert fitted.terms["b"] == pytest.approx({"b[k-1]": 0.8, "a[k-1]*pump[k]": 0.4}, abs=0.01)
    assert fitted.with_params(**{"b: b[k-1]": 0}).score(data)["b"].nmse > 10
    swapped = fr.Data({"pump": u}, {"b": y[:, 1], "a": y[:, 0]})
    assert fitted.score(swapped) == fitted.score(data)
    assert [len(terms) for terms in small(n_terms=3).fit(data).terms.values()] == [3, 3]
    assert small().fit(data, method=fr.narx.MPOGA(0.99, generations=20), seed=0).score(data).nmse < 0.1


def test_a_chaotic_series_needs_no_input():
    y = [0.1, 0.2]
    for _ in range(300):
        y.append(1 - 1.4 * y[-1] ** 2 + 0.3 * y[-2])
    assert fr.NARX().fit(fr.Data(None, y)).terms == pytest.approx({"1": 1, "y[k-1]^2": -1.4, "y[k-2]": 0.3})


def test_a_series_that_noise_drives_is_fitted_one_step_ahead():
    y = fr.NARX(terms={"y[k-1]": 1.2, "y[k-2]": -0.5, "u[k]": 1}).simulate(
        fr.Data(np.random.default_rng(0).normal(size=3000))
    )
    fitted = fr.NARX(degree=2).fit(fr.Data(None, y))
    assert fitted.terms == pytest.approx({"y[k-1]": 1.2, "y[k-2]": -0.5}, abs=0.05)
    assert fitted.report.criterion == "one_step"


def test_a_noisy_ring_down_is_fitted_by_its_free_run():
    k = np.arange(300)
    y = 0.99**k * np.cos(0.2 * k) + np.random.default_rng(0).normal(0, 0.03, 300)
    assert fr.Linear(2).fit(fr.Data(None, y)).poles[0] == pytest.approx(0.99 * np.exp(0.2j), abs=1e-3)


def test_the_users_own_terms_compete_with_the_products():
    y = np.zeros(len(U))
    for k in range(2, len(U)):
        y[k] = 0.5 * y[k - 1] - 0.4 * abs(y[k - 1]) + np.sin(3 * U[k - 2])
    model = small(extra_terms=lambda y, u, k: [abs(y[k - 1]), np.sin(3 * u[k - 2]), np.log(u[k])])
    expected = {"y[k-1]": 0.5, "abs(y[k-1])": -0.4, "sin(3*u[k-2])": 1}
    for method in METHODS:
        assert model.fit(fr.Data(U, y), method=method, seed=0).terms == pytest.approx(expected)
    assert model.fit(fr.Data(U, y + NOISY - Y)).terms == pytest.approx(expected, abs=0.02)


def test_own_terms_are_in_the_users_units_and_take_the_users_names():
    model = fr.NARX(1, 0, 1, extra_terms=lambda y, u, k: {"root": np.sqrt(u.head[k - 1])})
    data = fr.Data({"head": 50 + U[1:], "other": U[:0:-1]}, np.sqrt(50 + U[:-1]))
    assert model.fit(data).terms["root"] == pytest.approx(1)
    with pytest.raises(fr.FreerunError, match="Name one"):
        small(extra_terms=lambda y, u, k: [abs(u[k])]).fit(data)


@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_rational_model_is_found(noise):
    y = np.zeros(len(U))
    for k in range(1, len(U)):
        y[k] = (0.8 * y[k - 1] + 2 * U[k - 1]) / (1 + 0.5 * y[k - 1] ** 2)
    fitted = small(denominator_degree=2).fit(fr.Data(U, y + np.random.default_rng(0).normal(0, noise, len(y))))
    assert fitted.terms == pytest.approx({"y[k-1]": 0.8, "u[k-1]": 2}, abs=noise + 1e-9)
    assert fitted.denominator == pytest.approx({"1": 1, "y[k-1]^2": 0.5}, abs=noise + 1e-9)


@pytest.mark.parametrize("options", [{}, {"criterion": "one_step"}, {"method": fr.narx.FROLS(), "polish": False}])
def test_noise_terms_take_the_colour_out_of_the_predictions(options):
    random = np.random.default_rng(0)
    u, e = random.uniform(-1, 1, 4000), random.normal(0, 0.1, 4000)
    terms = {"y[k-1]": 0.6, "u[k-1]": 1, "u[k-2]^2": 0.5, "e[k-1]": 0.7}
    y = fr.NARX(terms={"y[k-1]": 0.6, "u1[k-1]": 1, "u1[k-2]^2": 0.5, "u2[k]": 1, "u2[k-1]": 0.7})
    data = fr.Data(u, y.simulate(fr.Data(np.c_[u, e])))
    fitted = fr.NARX(1, 2, 2, e_lags=2).fit(data, **options)
    assert {name: value for name, value in fitted.terms.items() if abs(value) > 0.05} == pytest.approx(terms, abs=0.04)
    assert np.std(fitted.predict(data) - data.y) == pytest.approx(0.1, rel=0.03)
    process = fr.NARX(terms={name: value for name, value in fitted.terms.items() if "e" not in name})
    assert fitted.simulate(data, warmup=9) == pytest.approx(process.simulate(data, warmup=9), abs=1e-9)


def test_threads_and_back_ends_change_nothing(backend):
    data = KNOWN["bilinear"].record(0, 3000)
    first, *others = (fr.NARX(3, 3, 2).fit(data, threads=threads).terms for threads in (1, 2, 4))
    assert all(other == first for other in others)


def test_ctrl_c_gives_the_best_so_far():
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(fr.Interrupted) as caught:
        small().fit(fr.Data(U, NOISY), method=fr.narx.MPOGA(0.99, generations=10**6), seed=0)
    assert caught.value.best.score(fr.Data(U, Y)).nmse < 5


class StopsAt(Control):
    """Runs out of time, or hears Ctrl-C, at one of a search's checks."""

    checks = last = 0
    how = "time"

    def check(self):
        self.checks += 1
        if self.checks == self.last:
            if self.how == "interrupted":
                raise KeyboardInterrupt
            self._deadline = self.cutoff = 0.0
        super().check()


def searched(model, data, control=None, method=None, loss="squares", polish=True):
    job = Job(Training.of(data), True, 1, control or Control.plain(0, False))
    return fitted(partial(model._choose, method, polish), job, "auto", loss, polish)[0]


SEARCHES = {
    "default": (fr.NARX(), {}),
    "huber": (small(), {"loss": "huber"}),
    "frols": (small(), {"method": fr.narx.FROLS()}),
    "noise terms": (small(e_lags=2), {"method": fr.narx.FROLS(), "polish": False}),
    "mpoga": (small(), {"method": fr.narx.MPOGA(0.99, generations=10)}),
    "stated": (fr.NARX(terms=list(S)), {}),
    "linear": (fr.Linear(), {}),
    "order": (fr.Linear(2), {}),
}


@pytest.mark.parametrize("how", ["time", "interrupted"])
@pytest.mark.parametrize(("model", "options"), SEARCHES.values(), ids=SEARCHES)
def test_a_search_stopped_anywhere_has_a_model_and_says_why(model, options, how):
    whole = StopsAt.plain(0, False)
    searched(model, fr.Data(U, NOISY), whole, **options)
    assert whole.status is None
    for last in set(np.linspace(1, whole.checks, 6).astype(int)):
        control = StopsAt.plain(0, False)
        control.last, control.how = last, how
        assert searched(model, fr.Data(U, NOISY), control, **options).member.cost < 0.1
        assert control.status == how
        assert control.checks <= last + 4


@pytest.mark.parametrize(("model", "options"), SEARCHES.values(), ids=SEARCHES)
def test_a_search_with_no_time_at_all_has_a_model(model, options):
    control = Control.plain(0, False, 1e-9)
    outcome = searched(model, fr.Data(U, NOISY), control, **options)
    assert control.status == "time"
    assert outcome.member.fit.terms
    assert np.isfinite(outcome.member.cost)


def test_the_search_for_a_dead_time_obeys_a_time_limit():
    training, control = Training.of(fr.Data(U, np.roll(NOISY, 20))), Control.plain(0, False, 1e-9)
    assert likely_delays(training, 1) == [21]
    assert likely_delays(training, 1, control) == [0]
    assert control.status == "time"


def test_each_step_that_alters_the_model_leaves_a_note():
    assert not searched(small(), fr.Data(U, NOISY)).choice.notes

    u, e = np.random.default_rng(0).uniform(-1, 1, (2, 600))
    y = scipy.signal.lfilter([1], [1, 1.7, 0.8], np.convolve(u, [0, 1, 0.81])[:600] + 0.1 * e)
    for loss in ("squares", "huber"):
        (note,) = searched(fr.Linear(), fr.Data(u, y), loss=loss).choice.notes
        assert "one step ahead" in note

    u = held_steps(0, 300, 10)
    saturating = fr.Data(u, np.tanh(scipy.signal.lfilter([0, 0.3], [1, -0.9], u)))
    chosen, drawn = searched(fr.NARX(2, 2, 3), saturating).choice.notes
    assert "median run" in chosen
    assert "drawn towards" in drawn
    assert searched(fr.NARX(2, 2, 3), saturating, polish=False).choice.notes == [chosen]


@given(seed=st.integers(0, 10**6), pole=st.floats(-0.9, 0.9).filter(lambda a: abs(a) > 0.05), lag=st.integers(0, 2))
def test_any_small_law_is_recovered_from_exact_data(seed, pole, lag):
    u = np.random.default_rng(seed).uniform(-1, 1, 120)
    terms = {"y[k-1]": pole, "u[k-1]": 1.0, f"u[k{-lag or ''}]^2": 0.3}
    assert small().fit(fr.Data(u, fr.NARX(terms=terms).simulate(fr.Data(u)))).terms == pytest.approx(terms)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fr.NARX(y_lags=[0, 1]), "y_lags.*from 1"),
        (lambda: fr.NARX(u_lags=-1), "u_lags"),
        (lambda: fr.NARX(degree=0), "degree"),
        (lambda: fr.NARX(terms=["y[k+1]"]).fit(fr.Data(U, Y)), "not a term"),
        (lambda: fr.NARX(terms=["y[k]"]).fit(fr.Data(U, Y)), "not known yet"),
        (lambda: fr.NARX(2, terms=["y[k-1]"]), "nothing to choose"),
        (lambda: fr.NARX(extra_terms=lambda y, u, k: [y[k]]), "lag"),
        (lambda: fr.NARX(extra_terms=lambda y, u, k: [max(y[k - 1], 0)]), "np.maximum"),
        (lambda: fr.NARX(extra_terms=["abs(y[k-1])"]), r"function of \(y, u, k\)"),
        (lambda: small().simulate(fr.Data(U)), "not been fitted"),
        (lambda: small().fit(fr.Data(U)), "measured outputs"),
        (lambda: small().fit(fr.Data(U, Y), method=fr.optimizers.JADE()), "FROLS"),
        (lambda: small().fit(fr.Data(U, Y, t=np.arange(500) ** 1.5)), "even samples"),
        (lambda: small().fit(fr.Data(U, Y, dt=1)).simulate(fr.Data(U, dt=2)), "steps by 1"),
        (lambda: small().fit(fr.Data(U, Y)).poles, "Only a linear"),
        (lambda: fr.narx.MPOGA(cutoff1=99.9), "0.999"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(fr.FreerunError, match=message):
        make()


def held_steps(seed, samples, hold):
    return np.repeat(np.random.default_rng(seed).uniform(-1, 1, samples // hold + 1), hold)[:samples]


@pytest.mark.parametrize("model", [fr.Linear(), fr.Linear(4), fr.NARX()], ids=["linear", "order", "narx"])
@pytest.mark.parametrize(("order", "cutoff", "seed"), [(3, 0.02, 3), (3, 0.01, 1), (4, 0.03, 3)])
def test_a_finely_sampled_plant_of_higher_order_is_found_under_noise(model, order, cutoff, seed):
    u, new = held_steps(seed, 2000, 40), held_steps(9, 2000, 40)
    y, expected = scipy.signal.lfilter(*scipy.signal.butter(order, cutoff), [u, new])
    fitted = model.fit(data := fr.Data(u, y + 0.05 * y.std() * np.random.default_rng(4).normal(size=2000)))
    assert fitted.score(fr.Data(new, expected), warmup=50).nmse < 0.2
    assert fitted.score(data).nmse < 0.3
    assert fitted.score(data[100:]).nmse < 0.6
    assert fitted.score(data, warmup=50).nmse < 0.4


@pytest.mark.parametrize("model", [fr.Linear(), fr.NARX()])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_noise_in_the_equation_adds_no_terms(model, seed):
    u, e = np.random.default_rng(seed).uniform(-1, 1, (2, 600))
    y = scipy.signal.lfilter([1], [1, 1.7, 0.8], np.convolve(u, [0, 1, 0.81])[:600] + 0.1 * e)
    expected = {"y[k-1]": -1.7, "y[k-2]": -0.8, "u[k-1]": 1, "u[k-2]": 0.81}
    assert model.fit(fr.Data(u, y)).terms == pytest.approx(expected, abs=0.05)


def test_a_product_with_the_noise_is_found():
    random = np.random.default_rng(0)
    u, e, y = random.uniform(-1, 1, 3000), random.normal(0, 0.2, 3000), np.zeros(3000)
    for k in range(2, 3000):
        y[k] = 0.5 * y[k - 1] + u[k - 2] + 0.2 * u[k - 1] ** 2 + 0.5 * e[k - 1] + 0.4 * u[k - 1] * e[k - 2] + e[k]
    expected = {"y[k-1]": 0.5, "u[k-2]": 1, "u[k-1]^2": 0.2, "e[k-1]": 0.5, "u[k-1]*e[k-2]": 0.4}
    assert small(e_lags=2).fit(fr.Data(u, y)).terms == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("model", [fr.Linear(), fr.Linear(1), fr.NARX()])
@pytest.mark.parametrize("first", [1, 5, 30])
def test_a_step_test_gives_its_gain_and_dead_time(model, first):
    u = 10.0 * (np.arange(400) >= first)
    y = 20 + scipy.signal.lfilter([0] * 12 + [0.03], [1, -0.97], u)
    response = model.fit(fr.Data(u, y + np.random.default_rng(4).normal(0, 0.1, 400))).step_response(
        400 - first, size=10, level=0
    )
    assert response.y == pytest.approx(y[first:], abs=0.35)


def test_what_was_changed_or_left_out_is_said():
    data = fr.Data(U, NOISY)
    assert "log(u[k]) is not finite" in str(small(extra_terms=lambda y, u, k: [np.log(u[k])]).fit(data))
    genetic = small().fit(data, method=fr.narx.MPOGA(generations=20), seed=0)
    assert "cutoff1 lowered" in str(genetic)
    assert len(genetic.terms) <= 4
    with pytest.raises(fr.FreerunError, match="only 21 candidates"):
        small(n_terms=30).fit(data)
    with pytest.raises(fr.FreerunError, match="Rescale"):
        small().fit(fr.Data(U * 1e150, Y))


@pytest.mark.parametrize("seed", [0, 5, 7, 8])
def test_terms_that_stand_in_for_a_true_one_are_swapped_for_it(seed):
    system = KNOWN["alternating"]
    assert fr.NARX(4, 4, 3).fit(system.record(seed)).terms.keys() == system.terms.keys()
