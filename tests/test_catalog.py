import numpy as np
import pytest

import freerun as fr

from .oscillators import LINEAR, LOOP, MOTIONS, TRUTHS, record, solved


def assert_recovered(fitted, truth, rel=0.05):
    assert {name: fitted.params[name] for name in truth} == pytest.approx(truth, rel=rel)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {}) for name in TRUTHS if name != "coulomb"),
        ("duffing", {"k2": 20.0, "y": 0.1, "v": -1.0}),
        ("bouc_wen", {"n": 0.6}),
        ("bouc_wen", {"n": 2.5, "bg": 0.3, "bd": 0.1, "z": 2.0}),
        ("bouc_wen_baber_noori", {"n": 1.7, "bg": 2.0, "bd": -0.5}),
        ("dahl", {"n": 2.0}),
        ("lugre", {"n": 1.0}),
    ],
)
def test_the_equations_match_scipy(name, changes):
    def force(t):
        return 12 * np.sin(5 * t) + 8 * np.sin(1.3 * t)

    t, values = np.linspace(0, 4, 801), TRUTHS[name] | changes
    run = getattr(fr.catalog, name)(observe=MOTIONS, **values).simulate(fr.Data(force(t), t=t, hold="smooth"))
    expected = solved(name, values, force, t)
    np.testing.assert_array_less(np.abs(run - expected).max(axis=0), 3e-4 * expected.std(axis=0))


def test_coulomb_friction_matches_scipy_while_it_slides():
    """It reverses three times and never sticks, which SciPy could not follow."""
    t, values = np.linspace(0, 1.8, 361), TRUTHS["coulomb"] | {"y": 1.0, "v": -0.5}
    run = fr.catalog.coulomb(observe=MOTIONS[:2], **values).simulate(fr.Data(np.ones(361), t=t))
    expected = solved("coulomb", values, lambda t: 1.0, t)[:, :2]
    np.testing.assert_array_less(np.abs(run - expected).max(axis=0), 3e-3 * expected.std(axis=0))


def test_a_mass_that_sticks_does_not_accelerate():
    model = fr.catalog.coulomb(observe="acceleration", m=1, c=0, k=0, Fc=1)
    np.testing.assert_allclose(model.simulate(fr.Data(np.full(8, 0.5), dt=0.1))[1:], 0, atol=1e-3)


@pytest.mark.parametrize("name", [name for name in TRUTHS if name != "bouc_wen_baber_noori"])
def test_the_defaults_recover_the_parameters(name):
    data = record(name)
    assert_recovered(getattr(fr.catalog, name)(data).fit(data, seed=0), TRUTHS[name])


def test_the_defaults_recover_degradation_and_pinching():
    """Several parameters have nearly the same effect, so it takes a cleaner record to part them."""
    data, truth = record("bouc_wen_baber_noori", noise=0.002), TRUTHS["bouc_wen_baber_noori"]
    assert_recovered(fr.catalog.bouc_wen_baber_noori(data).fit(data, seed=0), truth, rel=0.1)


def test_the_defaults_recover_bristles_that_are_faster_than_the_sampling():
    data = record("dahl", truth := TRUTHS["dahl"] | {"sigma0": 3000.0})
    assert_recovered(fr.catalog.dahl(data).fit(data, seed=0), truth)


@pytest.mark.parametrize("observe", ["velocity", "acceleration", ["acceleration", "displacement"]])
@pytest.mark.parametrize("name", ["duffing", "bouc_wen"])
def test_any_motion_can_be_observed(name, observe):
    data = record(name, observe=observe, noise=0.003)
    assert_recovered(getattr(fr.catalog, name)(data, observe=observe).fit(data, seed=0), TRUTHS[name])


@pytest.mark.parametrize("order", range(3))
@pytest.mark.parametrize(("newton", "metre", "second"), [(1e6, 1e-6, 1e-4), (1e-3, 1e9, 1e3)])
def test_units_do_not_matter(order, newton, metre, second):
    data, stiffness = record("bouc_wen", observe=MOTIONS[order], noise=0.003), newton / metre
    data = fr.Data(data.u * newton, data.y * metre / second**order, dt=data.dt * second)
    units = {"m": stiffness * second**2, "c": stiffness * second, "k": stiffness, "alpha": stiffness}
    fitted = fr.catalog.bouc_wen(data, observe=MOTIONS[order]).fit(data, seed=0)
    assert {name: fitted.params[name] / units.get(name, 1 / metre) for name in LOOP} == pytest.approx(LOOP, rel=0.05)


@pytest.mark.parametrize("newton", [1, 1e6])
def test_the_exponent_is_found_in_any_units(newton):
    data = record("bouc_wen", LOOP | {"n": 2.0, "bg": 0.6, "bd": -0.2}, noise=0.003)
    data = fr.Data(data.u * newton, data.y, dt=data.dt)
    found = fr.catalog.bouc_wen(data, n=(1, 3)).fit(data, seed=0).params
    assert found["n"] == pytest.approx(2, rel=0.02)
    assert found["bg"] * (found["z_ref"] / newton) ** (1 - found["n"]) == pytest.approx(0.6, rel=0.1)


def test_records_may_be_several_with_gaps_and_away_from_rest():
    first, second = record("duffing", seed=1)[200:700], record("duffing", seed=2)[300:600]
    records = [first, fr.Data(second.u, np.where(np.arange(300) % 7, second.y, np.nan), t=second.t)]
    assert_recovered(fr.catalog.duffing(records, y=(-2, 2), v=(-20, 20)).fit(records, seed=0), TRUTHS["duffing"])


def test_a_free_mass_has_no_stiffness():
    data = record("linear_oscillator", LINEAR | {"k": 0.0}, observe="velocity")
    found = fr.catalog.linear_oscillator(data, observe="velocity").fit(data, seed=0).params
    assert found == pytest.approx(LINEAR | {"k": 0}, abs=0.01)


def test_a_free_decay_needs_the_mass():
    y = fr.catalog.duffing(y=0.5, **TRUTHS["duffing"]).simulate(fr.Data(np.zeros(400), dt=0.02))
    data = fr.Data(np.zeros(400), y, dt=0.02)
    assert_recovered(fr.catalog.duffing(data, m=2, y=(0, 1)).fit(data, seed=0), TRUTHS["duffing"], rel=1e-3)
    with pytest.raises(fr.FreerunError, match="force is zero.*Give m a number"):
        fr.catalog.duffing(data)


def test_given_values_stand():
    model = fr.catalog.duffing(record("duffing"), m=3, k2=(-1, 1), v=fr.Param(-1, 1), integrator="heun", substeps=3)
    assert type(model) is fr.ODE
    assert (model.params, model.free) == ({"m": 3}, ("c", "k", "k2", "k3", "v"))
    assert "heun" in str(model)


def test_a_record_that_no_linear_model_explains_is_doubted():
    noise = np.random.default_rng(0).normal(size=(2, 500))
    with pytest.warns(fr.FreerunWarning, match="next to nothing of the displacement"):
        fr.catalog.duffing(fr.Data(*noise, dt=0.1))


RAMP = np.arange(50.0)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (None, LINEAR, r"no value for \['alpha', 'bg', 'bd'\], and no data"),
        (None, {"alfa": 1}, "Did you mean 'alpha'"),
        (None, {"k": (2, 1)}, "Parameter 'k'.*must rise"),
        (None, {"m": (0, 1)}, "'m' must be above zero"),
        (None, {"n": 0}, "'n' must be above zero"),
        (None, {"observe": "velocty"}, "Did you mean 'velocity'"),
        (None, {"observe": []}, "one or more"),
        (RAMP, {}, "Expected a Data"),
        (fr.Data(RAMP, dt=1), {}, "Give the Data a y"),
        (fr.Data(None, RAMP, dt=1), {}, "needs its force"),
        (fr.Data(RAMP, RAMP), {}, "dt= or t="),
        (fr.Data(RAMP, np.ones(50), dt=1), {}, "never changes"),
        (fr.Data(RAMP, RAMP, dt=1), {"observe": MOTIONS}, "3 output"),
    ],
)
def test_bad_input_is_refused(data, options, message):
    with pytest.raises(fr.FreerunError, match=message):
        fr.catalog.bouc_wen(data, **options)


def test_the_restoring_force_and_the_hidden_state_can_be_read_back():
    def force(t):
        return 12 * np.sin(5 * t)

    t = np.linspace(0, 4, 801)
    y, v, acceleration = solved("bouc_wen", LOOP, force, t).T
    signals = fr.catalog.bouc_wen(**LOOP).states(fr.Data(force(t), t=t, hold="smooth"))
    restoring = force(t) - LOOP["m"] * acceleration
    np.testing.assert_allclose(signals["restoring_force"], restoring, atol=1e-3)
    np.testing.assert_allclose(signals["z"], restoring - LOOP["c"] * v - LOOP["k"] * y, atol=1e-3)
