import itertools
import os
import pickle
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.interpolate
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import butter, cheby1, freqz, lfilter

import freerun as fr
from benches.block_systems import SATURATING, VERIFICATION, System, random_system
from freerun._estimation.estimate import Context
from freerun._estimation.training import Training
from freerun._models.blocks.estimation import estimate
from freerun._models.blocks.filters import Filter
from freerun._models.blocks.fitting import Fitting
from freerun._search import Control, Halted, Options

U, NEW, WHITE = np.random.default_rng(0).normal(size=(3, 1500))
ONE = (np.ones(1), np.ones(1))
LAG, RING = (np.array([0.2]), np.array([1, -0.8])), (np.array([0, 0.1, 0.1]), np.array([1, -1.5, 0.7]))
CUBIC = System(RING, lambda z: z + 0.4 * z**2 - 0.2 * z**3, LAG)


def noisy(system, u=U, level=0.02):
    y = system.response(u)
    return fr.Data(u, y + level * y.std() * WHITE[: len(u)])


def error(fitted, system, u=NEW):
    return fitted.score(fr.Data(u, system.response(u))).nmse


def cubic(**options):
    return fr.WienerHammerstein((2, 1), fr.Polynomial(3), **options)


@pytest.fixture(scope="module")
def fitted():
    return cubic().fit(fr.Data({"drive": U}, {"reading": CUBIC.response(U)}, dt=0.01), seed=0)


@given(bends=st.lists(st.floats(-4, 4), max_size=4), taps=st.lists(st.floats(-2, 2), min_size=1, max_size=6))
def test_every_lattice_is_its_stable_transfer_function(bends, taps):
    block, states, outputs = Filter(tuple(bends), tuple(taps)), [0.0] * max(len(bends), len(taps) - 1), []
    for value in U[:60]:
        states, output = block.step(states, value)
        outputs.append(output)
    assert outputs == pytest.approx(lfilter(block.numerator, block.denominator, U[:60]), abs=1e-8)
    assert np.abs(np.roots(block.denominator)).max(initial=0) < 1 + 1e-9
    assert block.step(block.settled, 1.0)[0] == pytest.approx(block.settled, rel=1e-6)
    again = Filter.of(block.numerator, block.denominator)
    assert again.denominator == pytest.approx(block.denominator, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_papers_verification_system_is_recovered(seed):
    fitted = cubic().fit(VERIFICATION.record(seed), seed=seed)
    first, curve, last = fitted.blocks
    assert error(fitted, VERIFICATION) < 1e-12
    assert [*first.denominator, *last.denominator] == pytest.approx([1, -1.579, 0.67, 1, -0.875])
    assert first.numerator[2] * curve.params["c1"] * last.numerator[0] == pytest.approx(5.4)


@pytest.mark.parametrize("seed", [2, 3, 6, 19])
def test_random_systems_are_fitted_to_their_noise_floor(seed):
    system, orders, curve = random_system(seed)
    data = system.record(seed, noise=0.05)
    rmse = fr.WienerHammerstein(orders, curve).fit(data, seed=0).report.rmse["y"]
    assert rmse < 1.01 * np.std(data.y - system.response(data.u))


def test_the_blocks_read_back_and_rebuild_the_run(fitted):
    first, curve, last = fitted.blocks
    z1 = lfilter(first.numerator, first.denominator, NEW)
    y = lfilter(last.numerator, last.denominator, curve(z1)) + fitted.offset
    assert fitted.simulate(fr.Data(NEW), warmup=0) == pytest.approx(y, abs=1e-9)
    assert fitted.signals(fr.Data(NEW), warmup=0)["z2"][1:] == pytest.approx(curve(z1)[1:], abs=1e-9)
    assert (first.frequency_response(0), last.frequency_response(0), fitted.delay) == pytest.approx((1, 1, 1))
    assert first.frequency_response([7]) == pytest.approx(freqz(*RING, [7], fs=100)[1])
    assert list(curve.params.values()) == pytest.approx([0, 1, 0.4, -0.2], abs=1e-9)
    assert fitted.step_response(size=2, level=0).y[-1] == pytest.approx(2.0, rel=2e-3)
    assert "from drive to reading" in str(fitted)


def test_values_can_be_changed(fitted):
    changed = fitted.with_params(**{"curve.c3": 0, "linear2.a1": -0.5})
    expected = System(RING, lambda z: z + 0.4 * z**2, (LAG[0], np.array([1, -0.5])))
    assert (error(changed, expected) < 1e-12, changed.report) == (True, None)
    with pytest.raises(fr.FreerunError, match="unit circle"):
        fitted.with_params(**{"linear2.a1": -1.5})


@pytest.mark.parametrize("kind", [fr.Wiener, fr.Hammerstein])
@pytest.mark.parametrize("curve", [np.tanh, np.abs, lambda z: z**2], ids=["tanh", "abs", "square"])
def test_two_block_models_need_nothing_stated(kind, curve):
    system = System(RING, curve, ONE) if kind is fr.Wiener else System(ONE, curve, RING)
    fitted = kind().fit(noisy(system), seed=0)
    assert error(fitted, system, np.clip(NEW, -2.5, 2.5)) < 0.05
    assert len(fitted.blocks[kind is fr.Hammerstein].poles) == 2


def test_orders_and_the_curve_are_chosen():
    fitted = fr.WienerHammerstein().fit(noisy(CUBIC), seed=0)
    assert [len(fitted.blocks[place].poles) for place in (0, 2)] == [2, 1]
    assert error(fitted, CUBIC) < 0.01


def test_a_curve_on_each_side():
    def response(u):
        return np.tanh(lfilter(*RING, u + 0.3 * u**2))

    fitted = fr.HammersteinWiener(2, [fr.Polynomial(2), fr.Sigmoids(1)]).fit(fr.Data(U, response(U)), seed=0)
    assert fitted.score(fr.Data(NEW, response(NEW))).nmse < 1e-10
    assert (fitted.blocks[0](U).mean(), fitted.blocks[0](U).std()) == pytest.approx((U.mean(), U.std()))


def test_a_spline_is_the_natural_cubic_one():
    knots = [-2, -0.5, 0, 1, 3]
    reference = scipy.interpolate.CubicSpline(knots, [-1, -0.8, 0, 2, 2.5], bc_type="natural")
    system = System(
        ONE, lambda z: reference(np.clip(z, -2, 3)) + reference(np.clip(z, -2, 3), 1) * (z - np.clip(z, -2, 3)), LAG
    )
    fitted = fr.Hammerstein(1, fr.Spline(knots)).fit(noisy(system, level=0), seed=0)
    assert fitted.curve.knots == pytest.approx(knots)
    assert fitted.curve(np.linspace(-9, 9)) == pytest.approx(system.curve(np.linspace(-9, 9)), abs=1e-7)


@pytest.mark.parametrize("offset", [0, 0.8])
def test_a_users_curve_keeps_its_units(offset):
    u = 40 * (U + offset)
    dead_zone = fr.Curve(lambda z, p: z - np.clip(z, -p.gap, p.gap), {"gap": (0.1, 100)})
    system = System(ONE, lambda z: z - np.clip(z, -15, 15), RING)
    assert fr.Hammerstein(2, dead_zone).fit(noisy(system, u), seed=0).curve.params["gap"] == pytest.approx(15, rel=0.01)

    saturation = fr.Curve(lambda z, p: np.clip(z, p.low, p.high), {"low": (-10, 0), "high": (0, 10)})
    system = System((RING[0] / 20, RING[1]), lambda z: np.clip(z, -0.5, 2), ONE)
    fitted = fr.Wiener(2, saturation).fit(noisy(system, u), seed=0)
    assert fitted.curve.params == pytest.approx({"low": -0.5, "high": 2}, rel=0.02)
    assert fitted.blocks[0].frequency_response(0) == pytest.approx(0.05, rel=0.02)

    system = System(RING, lambda z: np.clip(z, -20, 35), LAG)
    assert error(fr.WienerHammerstein((2, 1), saturation).fit(noisy(system, u), seed=0), system, 40 * NEW) < 0.01


@pytest.mark.parametrize("delay", [0, 3, 60])
def test_the_whole_delay_is_found_and_put_first(delay):
    system = CUBIC._replace(last=(np.r_[np.zeros(delay), 0.2], LAG[1]))
    fitted = cubic().fit(noisy(system), seed=0)
    assert (fitted.delay, error(fitted, system) < 0.01) == (delay + 1, True)


def test_a_pole_near_one():
    u = np.repeat(U[:100], 60) + np.tile(NEW, 4)
    system = System((np.array([1e-3]), np.array([1, -0.999])), lambda z: z + 3 * z**2, LAG)
    fitted = fr.WienerHammerstein((1, 1), fr.Polynomial(2)).fit(fr.Data(u, system.response(u)), seed=0)
    assert fitted.blocks[0].poles == pytest.approx([0.999], abs=1e-9)


@pytest.mark.parametrize(("by_u", "to_u", "by_y", "to_y"), [(1e6, 0, 1e-9, 0), (1, 300, 1, 101325)])
def test_units_and_offsets_change_nothing(by_u, to_u, by_y, to_y):
    data = noisy(CUBIC)
    moved = cubic().fit(fr.Data(by_u * U + to_u, by_y * data.y + to_y), seed=0)
    test = fr.Data(by_u * NEW + to_u, by_y * CUBIC.response(NEW) + to_y)
    assert moved.score(test).nmse == pytest.approx(error(cubic().fit(data, seed=0), CUBIC), rel=0.05)


def test_records_with_gaps_start_anywhere():
    y = CUBIC.response(U)
    y[[20, 21, 700]] = np.nan
    whole = fr.Data(U, y)
    assert error(cubic().fit([whole[600:900], whole[10:47], whole[1000:]], seed=0), CUBIC) < 1e-12


def test_outputs_may_begin_late():
    system = System(RING, np.tanh, ONE)
    data = fr.Data(U, np.where(np.arange(len(U)) < 60, np.nan, noisy(system).y))
    fitted = fr.Wiener(2, fr.Spline(8)).fit(data, seed=0)
    assert error(fitted, system) < 0.01
    assert np.abs(fitted.curve.span).max() < 3
    assert fitted.simulate(fr.Data(U), warmup=0) == pytest.approx(system.response(U), abs=0.05)


def test_the_output_may_be_sampled_more_slowly():
    system = System(ONE, np.tanh, RING)
    data = fr.Data(U, np.where(np.arange(len(U)) % 2, np.nan, noisy(system).y))
    assert error(fr.Hammerstein(2, fr.Sigmoids(1)).fit(data, seed=0), system) < 0.01


@pytest.mark.parametrize("kind", [fr.Wiener, fr.Hammerstein, fr.HammersteinWiener, fr.WienerHammerstein])
def test_a_very_short_record_gets_a_small_model_and_a_note(kind):
    fitted = kind().fit(noisy(System(RING, np.tanh, ONE), U[:25]), seed=0)
    assert len(fitted.params) < 15
    assert "samples are few" in str(fitted)


def test_only_the_warm_up_is_read(fitted):
    y = CUBIC.response(NEW)[200:]
    run = fitted.simulate(fr.Data(NEW[200:], np.where(np.arange(len(y)) < 50, y, 1e9)))
    assert run[50:] == pytest.approx(y[50:], abs=1e-7)
    assert fitted.score(fr.Data(NEW[200:], y)).samples == len(y) - 50
    assert fitted.predict(fr.Data(NEW[200:], y))[50:] == pytest.approx(y[50:], abs=1e-3)


def test_a_periodic_record_is_in_steady_state(fitted):
    expected = CUBIC.response(np.tile(NEW[:64], 20))[-64:]
    assert fitted.simulate(fr.Data(NEW[:64], periodic=True)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("pole", [0, 0.9])
def test_process_noise_is_told_from_the_curve(pole):
    data, model = SATURATING.with_process_noise(0, 6000, 0.4, pole), fr.WienerHammerstein((2, 1), fr.Sigmoids(2), True)
    fitted = model.fit(data, seed=0)
    assert error(fitted, SATURATING) < 0.4
    assert np.diff(fitted.curve([-0.01, 0.01]))[0] / 0.02 == pytest.approx(2.1 * 10 ** (-0.5 / 20), rel=0.07)
    assert fitted.noise.std * abs(freqz(*SATURATING.first, [0])[1][0]) == pytest.approx(0.4, rel=0.08)
    assert fitted.noise.output_std == pytest.approx(0.01, rel=0.15)
    assert np.abs(fitted.noise.colour.poles).max(initial=0) == pytest.approx(pole, abs=0.03)

    first, curve, last = fitted.blocks
    z = lfilter(first.numerator, first.denominator, NEW)[:, None] + fitted.noise.std * np.linspace(-6, 6, 401)
    weights = np.exp(-0.5 * np.linspace(-6, 6, 401) ** 2)
    mean = lfilter(last.numerator, last.denominator, curve(z) @ weights / weights.sum())
    assert fitted.simulate(fr.Data(NEW), noise="mean")[100:] == pytest.approx(mean[100:], abs=1e-4)
    assert fitted.score(data, noise="mean").rmse < fitted.score(data).rmse
    assert str(pickle.loads(pickle.dumps(fitted))) == str(fitted)
    assert "dither" in str(fitted)


def test_process_noise_outlives_a_start_that_wastes_poles_on_a_line(monkeypatch):
    def with_a_line(fitting):
        trial = search(fitting)
        line, slow = np.poly(0.997 * np.exp([0.085j, -0.085j])), trial.chain.filters[0].of_order(1)
        first = Filter.of(np.convolve(slow.numerator, line), np.convolve(slow.denominator, line))
        fitting.rivals = []
        return trial._replace(chain=trial.chain.replacing(0, first))

    search = Fitting.by_default_search
    monkeypatch.setattr(Fitting, "by_default_search", with_a_line)
    poles = np.convolve([1, -0.8], [1, -0.8, 0.7])
    system = SATURATING._replace(first=(np.array([0.15]), poles))
    model = fr.WienerHammerstein((3, 1), fr.Sigmoids(2), True)
    fitted = model.fit(system.with_process_noise(0, 3000, 0.4, 0.9), seed=0)
    assert fitted.blocks[0].denominator == pytest.approx(poles, abs=0.1)


def test_smooth_process_noise_and_a_quiet_sensor():
    """The filter can then lose the noise where the curve is flat, and the output's level says little."""
    system = System(LAG, lambda z: np.tanh(3 * z + 0.3) + 0.1 * z, cheby1(2, 0.5, 0.1))
    u, white, sensor = np.random.default_rng(0).normal(size=(3, 6000))
    noise = lfilter(*butter(2, 0.1), white)
    data = fr.Data(u, system.response(u, noise) + 1e-4 * sensor)
    fitted = fr.WienerHammerstein((1, 2), fr.Spline(8), True).fit(data, seed=0)
    assert error(fitted, system) < 1.5  # A plain fit has about 7.
    assert fitted.noise.std == pytest.approx(noise.std(), rel=0.15)


@pytest.mark.parametrize("ranges", [None, {"denominator": (-2, 2), "numerator": (-2, 2), "curve": (-5, 5)}])
def test_a_named_method_and_its_polish(ranges):
    data, method = fr.Data(U[:400], CUBIC.response(U[:400])), fr.optimizers.SADE(population=40, generations=150)
    options = {"method": method, "ranges": ranges, "seed": 0, "runs": 3}
    rough = cubic().fit(data, polish=False, **options)
    assert (len(rough.search.runs), len(rough.search.history.best)) == (3, 151)
    assert rough.score(data, warmup=0).nmse == pytest.approx(rough.search.cost, rel=0.05)
    assert error(cubic().fit(data, **options), CUBIC) < 1e-10 < rough.search.cost < 20


def test_ctrl_c_gives_the_best_so_far():
    threading.Timer(1.0, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(fr.Interrupted) as caught:
        cubic().fit(noisy(CUBIC), method=fr.optimizers.SADE(population=40, generations=10**7), seed=0)
    assert error(caught.value.best, CUBIC) < 50


def stopped_at(monkeypatch, descents, stop):
    """A control that runs out of time, or meets Ctrl-C, after that many descents."""
    control, counter, check = Control.plain(0, False), itertools.count(), Control.check

    def counted(self):
        if self is control and next(counter) == descents:
            raise KeyboardInterrupt if stop == "interrupted" else Halted(stop)
        check(self)

    monkeypatch.setattr(Control, "check", counted)
    return control


@pytest.mark.parametrize("stop", ["time", "interrupted"])
@pytest.mark.parametrize("descents", [0, 1, 5, 14])
def test_a_halted_search_gives_the_stated_form(monkeypatch, descents, stop):
    control = stopped_at(monkeypatch, descents, stop)
    found = estimate(fr.WienerHammerstein((2, 1), fr.Sigmoids(2))._form, Training.of(noisy(CUBIC)), Context(control))
    first, curve, last = found.trial.chain.blocks
    assert (control.status, first.order, curve.shape, last.order) == (stop, (2, 2), fr.Sigmoids(2), (1, 1))
    assert found.fitting.final_fitter(found.trial.chain).cost(found.trial) < 20


@pytest.mark.parametrize("method", [None, fr.optimizers.JADE()])
def test_a_limit_that_has_passed_still_gives_a_model(method):
    control = Control(Options(method, 0, 1, None, 1e-9, None, False), tuple)
    found = estimate(cubic(process_noise=True)._form, Training.of(noisy(CUBIC)), Context(control))
    assert (control.status, found.noise, found.trial.chain.blocks[1].shape) == ("time", None, fr.Polynomial(3))
    assert "before it reached the process noise" in found.fitting.notes[-1]
    assert found.fitting.final_fitter(found.trial.chain).cost(found.trial) < 100


def test_the_one_step_criterion_finds_the_noises_colour():
    training = Training.of(fr.Data(U, CUBIC.response(U) + lfilter([0.01], [1, -1.2, 0.5], WHITE)))
    found = estimate(cubic()._form, training, Context(Control.plain(0, False), "one_step"))
    assert np.divide(found.fitting.whitener, found.fitting.whitener[0]) == pytest.approx(
        [1, -1.2, 0.5, *[0] * 6], abs=0.1
    )
    assert np.roots(found.trial.chain.blocks[2].denominator) == pytest.approx([0.8], abs=0.02)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fr.WienerHammerstein(3), "each of the two"),
        (lambda: fr.Wiener(2, np.tanh), "fr.Curve"),
        (lambda: fr.Wiener(2, fr.Spline([0, 1, 2])), "number of knots"),
        (lambda: fr.Spline([0, 2, 1]), "rising"),
        (lambda: fr.Curve(lambda z, p: max(z, 0)), "np.maximum"),
        (lambda: cubic().simulate(fr.Data(U)), "not been fitted"),
        (lambda: cubic().fit(fr.Data(np.c_[U, NEW], U)), "one input and one output"),
        (lambda: cubic().fit(fr.Data(0 * U, U)), "never changes"),
        (lambda: cubic().fit(fr.Data(U, 0 * U)), "never changes"),
        (lambda: cubic().fit(noisy(CUBIC, U[:12])), "at least"),
        (lambda: cubic().fit(noisy(CUBIC), runs=3), "named method"),
        (lambda: fr.Wiener().fit(noisy(CUBIC), method=fr.optimizers.JADE()), "needs the orders"),
        (lambda: cubic().fit(noisy(CUBIC), method=fr.optimizers.JADE(), ranges={"curve": (0, 1)}), "for each of"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(fr.FreerunError, match=message):
        make()


def test_the_circuits_have_their_splits(data_folder):
    old, noisy = fr.datasets.wiener_hammerstein(), fr.datasets.wiener_hammerstein_process_noise()
    assert [len(record) for record in (*old, *noisy.train, *noisy.test)] == [
        100_000,
        78_800,
        *[8192] * 10,
        16_384,
        16_384,
    ]
    assert fr.WienerHammerstein((3, 3), fr.Spline(12)).fit(old.train[:8000], seed=0).score(old.train[8000:]).rmse < 5e-4


@pytest.mark.parametrize(
    ("family", "system", "nmse"),
    [
        ("wiener_hammerstein", CUBIC, 1e-12),
        ("hammerstein", System(ONE, lambda z: np.tanh(2 * z), LAG), 1e-12),
        ("wiener", System(LAG, np.tanh, ONE), 0.5),
        ("hammerstein_wiener", System(LAG, lambda z: z + z**2, ONE), 1e-10),
    ],
)
def test_version_1_files_keep_their_meaning(family, system, nmse):
    model = fr.load(Path(__file__).parent / "saved_models" / f"{family}-v1.json")
    assert error(model, system) < nmse
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).simulate(noisy(system)), model.simulate(noisy(system))
    )
