import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import toeplitz
from scipy.signal import lfilter

import freerun as fr
from benches.uncertain_systems import COVERED, FRICTIONS, SPRINGS
from benches.uncertainty import covered
from freerun._estimation import uncertainty

LINE = fr.Discrete(lambda x, u, p: {}, {}, {"a": (-5, 5), "b": (-5, 5)}, ["u"], lambda x, u, p: {"y": p.a * u.u + p.b})


def coloured(seed, samples, colour=0.9):
    return lfilter([(1 - colour**2) ** 0.5], [1, -colour], np.random.default_rng(seed).normal(size=samples + 100))[100:]


@pytest.mark.parametrize("colour", [0.0, 0.9, -0.7])
@pytest.mark.parametrize("kept", [slice(None), slice(None, None, 2), np.random.default_rng(0).random(3000) < 0.7])
def test_a_lines_covariance_is_the_closed_form(colour, kept):
    u, y = 1 + coloured(1, 3000, 0.8), np.full(3000, np.nan)
    y[kept] = (2 * u + 1 + coloured(2, 3000, colour))[kept]
    solver = np.linalg.pinv(np.c_[u, np.ones(3000)] * np.isfinite(y)[:, None])
    exact = solver @ toeplitz(colour ** np.arange(3000)) @ solver.T
    assert np.sqrt(np.diag(LINE.fit(fr.Data(u, y), seed=0).covariance)) == pytest.approx(
        np.sqrt(np.diag(exact)), rel=0.2
    )


def test_a_long_record_is_judged_from_its_first_part(monkeypatch):
    u = coloured(1, 20_000, 0.8)
    data = fr.Data(u, 2 * u + coloured(2, 20_000))
    whole = LINE.fit(data, seed=0).stderr
    monkeypatch.setattr(uncertainty, "_MOST_CELLS", 15_000)
    assert LINE.fit(data, seed=0).stderr == pytest.approx(whole, rel=0.15)


def test_two_copies_of_an_output_are_worth_no_more_than_one():
    u = coloured(1, 1000)
    y = 2 * u + coloured(2, 1000)
    twice = fr.Discrete(
        lambda x, u, p: {}, {}, LINE._graph.params, ["u"], lambda x, u, p: dict.fromkeys("yz", p.a * u.u + p.b)
    )
    assert twice.fit(fr.Data(u, np.c_[y, y]), seed=0).stderr == pytest.approx(
        LINE.fit(fr.Data(u, y), seed=0).stderr, rel=1e-3
    )


@pytest.mark.parametrize("name", COVERED)
def test_intervals_cover_the_truth_under_coloured_noise(name):
    assert 86 <= covered(COVERED[name], 0.9, range(40)).mean() <= 99.5


@given(gain=st.integers(-9, 9), offset=st.sampled_from([0, 1e5]))
def test_errors_are_in_the_users_units(gain, offset):
    data, model = COVERED["NARX"].record(0, 0.5)[:300], fr.NARX(terms=["y[k-1]", "u[k-1]", "1"])
    plain, moved = model.fit(data).stderr, model.fit(fr.Data(data.u, (data.y + offset) * 10.0**gain)).stderr
    assert [moved["y[k-1]"], moved["u[k-1]"] / 10.0**gain] == pytest.approx(
        [plain["y[k-1]"], plain["u[k-1]"]], rel=1e-3
    )
    assert moved["1"] / 10.0**gain == pytest.approx(plain["y[k-1]"] * offset or plain["1"], rel=0.01)


def test_a_block_models_errors_match_its_scatter():
    u = np.random.default_rng(99).normal(size=600)
    z = lfilter([0.2, 0.1], [1, -0.7], u)
    records = [fr.Data(u, 5 + z + 0.3 * z**2 + 0.03 * coloured(seed, 600, 0.8)) for seed in range(25)]
    fits = [fr.Wiener(1, nonlinearity=fr.Polynomial(2), delay=0).fit(record, seed=0) for record in records]
    scatter = np.std([[*fit.params.values()] for fit in fits], axis=0)
    assert np.median([[*fit.stderr.values()] for fit in fits], axis=0) == pytest.approx(scatter, rel=0.4)
    lower, _, upper = fits[0].bands(records[1])
    assert 0.85 < np.mean((lower < records[1].y) & (records[1].y < upper)) < 0.995


def test_bouc_wens_redundant_parameters_are_named():
    def equations(x, u, p):
        z = x.v - p.beta * (p.gamma * np.abs(x.v) * x.z + p.delta * x.v * np.abs(x.z))
        return {"y": x.v, "v": u.u - p.c * x.v - x.y - x.z, "z": z}

    params = {"c": (0.1, 1), "beta": (0.5, 2), "gamma": (0.1, 2), "delta": (-1, -0.1), "unused": (0, 1)}
    fitted = fr.ODE(equations, dict.fromkeys("yvz", 0.0), params, ["u"], ["y"]).fit(
        data := SPRINGS["Bouc-Wen"].record(0), seed=0
    )
    assert [name for name, error in fitted.stderr.items() if error < np.inf] == ["c"]
    assert fitted.report.unidentifiable == [["beta", "gamma", "delta"], ["unused"]]
    for name, truth in {"beta*gamma": 0.8, "beta*delta": -0.4}.items():
        value, error = fitted.report.uncertainty.combinations[name]
        assert abs(value - truth) < 3 * error < 0.15
    assert "undetermined" in str(fitted)
    assert fitted.profile(data, "beta").interval() == (-np.inf, np.inf)
    assert np.isfinite(fitted.bands(data)).all()


def test_a_redundancy_is_seen_across_a_switch():
    def equations(x, u, p):
        return {"y": x.v, "v": u.u - (p.c1 + 2 * p.c2) * x.v - x.y - p.mu * p.load * np.sign(x.v)}

    model = fr.ODE(
        equations, dict.fromkeys("yv", 0.0), dict.fromkeys(["c1", "c2", "mu", "load"], (0.05, 1)), ["u"], ["y"]
    )
    fitted = model.fit(FRICTIONS["Coulomb"].record(0), seed=0)
    assert set(fitted.stderr.values()) == {np.inf}
    assert list(fitted.report.uncertainty.combinations) == ["0.5 c1 + c2", "mu*load"]


def test_a_linear_profile_is_the_standard_errors_parabola():
    u = 1 + coloured(1, 500)
    fitted = LINE.fit(data := fr.Data(u, 2 * u + coloured(2, 500)), seed=0)
    value, error = fitted.params["a"], fitted.stderr["a"]
    assert fitted.profile(data, "a").interval() == pytest.approx((value - 1.96 * error, value + 1.96 * error), rel=1e-3)
    with pytest.raises(fr.FreerunError, match="called 'c'"):
        fitted.profile(data, "c")


@pytest.mark.filterwarnings("ignore:The run goes far beyond")
def test_bands_widen_as_a_lines_do():
    u = np.random.default_rng(0).normal(size=30)
    fitted = LINE.fit(fr.Data(u, u + coloured(1, 30, 0)), seed=0)
    _, mean, upper = fitted.bands(fr.Data([0.0, 50.0]))
    variances = [row @ fitted.covariance @ row + fitted.report.rmse["y"] ** 2 for row in np.array([[0, 1], [50, 1]])]
    assert upper - mean == pytest.approx(1.96 * np.sqrt(variances), rel=0.2)
    with pytest.raises(fr.FreerunError, match="horizon=None"):
        fitted.bands(fr.Data(u, u), horizon=1)


def test_errors_are_saved_and_go_with_a_change():
    case = SPRINGS["linear"]
    fitted = case.model.with_params(y=(-1, 1)).fit([case.record(0), case.record(1)], seed=0)
    assert list(fitted.report.stderr) == ["m", "c", "k", "y", "y[1]"]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).covariance, fitted.covariance)
    assert fitted.with_params(m=1).stderr == case.model.stderr == {}
