import pickle
import warnings

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.signal import lfilter

import freerun as fr
from benches.uncertain_systems import SPRINGS
from benches.uncertainty import ranks

RANDOM = np.random.default_rng(0)
U, NOISE = RANDOM.normal(1, 1, 60), RANDOM.normal(0, 0.5, 60)
DATA = fr.Data(U, 2 * U + 1 + NOISE)
STARTS = pytest.mark.parametrize("start", ["fit", "prior"])


def static(formula, **params):
    return fr.Discrete(lambda x, u, p: {}, {}, params, ["u"], lambda x, u, p: {"y": formula(u.u, p)})


LINE = static(
    lambda u, p: p.a * u + p.b, a=fr.Param(-20, 20, prior=fr.Normal(1, 2)), b=fr.Param(-3, 3, prior=fr.Normal(0, 0.3))
)


@STARTS
def test_a_linear_gaussian_model_matches_its_closed_form(start, backend):
    found, columns = LINE.posterior(DATA, noise=0.5, start=start, seed=0), np.c_[U, np.ones(60)]
    centre, prior = np.array([1.0, 0.0]), np.diag([4, 0.09])
    covariance = np.linalg.inv(columns.T @ columns / 0.25 + np.linalg.inv(prior))
    mean = covariance @ (columns.T @ DATA.y / 0.25 + np.linalg.solve(prior, centre))
    evidence = stats.multivariate_normal(columns @ centre, columns @ prior @ columns.T + 0.25 * np.eye(60)).logpdf(
        DATA.y
    )
    assert [*found.mean.values()] == pytest.approx(mean, abs=0.01)
    assert np.cov([*found.samples.values()]) == pytest.approx(covariance, rel=0.15)
    assert abs(found.log_evidence - evidence) < 0.03 + 4 * found.log_evidence_error < 0.5
    _, middle, upper = found.bands(fr.Data([30.0]))
    assert upper - middle == pytest.approx(1.96 * np.sqrt(np.array([30, 1]) @ covariance @ [30, 1] + 0.25), rel=0.15)


def test_unknown_coloured_noise_matches_quadrature():
    y = 2 * U + lfilter([1], [1, -0.6], NOISE)
    y[[7, 30]] = np.nan
    found = static(lambda u, p: p.a * u, a=(0, 5)).posterior(
        [fr.Data(U[:25], y[:25]), fr.Data(U[25:], y[25:])], noise_order=1, seed=0
    )
    a, colour, log_std = np.meshgrid(
        np.linspace(1, 3, 81), np.linspace(-1, 1.5, 101), np.linspace(-2, 1, 61), indexing="ij"
    )
    logs = np.zeros((2, *a.shape))
    for rows in np.split(np.flatnonzero(np.isfinite(y)), [24]):
        before = 0
        for row in rows:
            error = y[row] - a * U[row]
            logs += stats.norm.logpdf([error, error - colour * before], scale=np.exp(log_std))
            before = error
    density = np.exp(logs) * stats.norm.pdf(colour) / 2 / 5 / np.log(1e10)
    total = density.sum()
    assert found.log_evidence == pytest.approx(np.log(total * 0.025 * 0.025 * 0.05), abs=0.1)
    assert found.mean["a"] == pytest.approx((density * a).sum() / total, abs=0.01)
    assert found.mean["colour y 1"] == pytest.approx((density[1] * colour).sum() / total, abs=0.02)
    assert found.mean["noise y"] == pytest.approx((density * np.exp(log_std)).sum() / total, rel=0.02)


@STARTS
def test_both_modes_of_a_symmetric_problem_are_found(start):
    found = static(lambda u, p: p.a**2 * u + p.b, a=(-3, 4), b=(-5, 5)).posterior(DATA, start=start, seed=0)
    assert np.mean(found.samples["a"] > 0) == pytest.approx(0.5, abs=0.08)
    assert np.abs(found.samples["a"]).mean() == pytest.approx(2**0.5, abs=0.05)


def test_a_curved_ridge_is_followed_to_its_ends():
    data = fr.Data(U, 2 * U + 0.1 * NOISE)
    found = static(lambda u, p: p.a * p.b * u, a=(0.5, 4), b=(0.5, 4)).posterior(data, noise=0.05, seed=0)
    assert stats.kstest(found.samples["a"], stats.loguniform(0.5, 4).cdf).statistic < 0.08

    def likelihood(product):
        return np.exp(stats.norm.logpdf(data.y, product * U, 0.05).sum()) * np.log(16 / product) / 3.5**2

    assert found.log_evidence == pytest.approx(np.log(integrate.quad(likelihood, 1.95, 2.05)[0]), abs=0.3)


def test_an_unused_parameter_keeps_its_prior():
    prior = fr.Param(-100, -0.01, prior=fr.LogNormal(-2, 3))
    model = pickle.loads(pickle.dumps(static(lambda u, p: p.a * u + 1, a=(0, 5), b=prior)))
    logs = np.log(-model.posterior(DATA, seed=0).samples["b"])
    assert [logs.mean(), logs.std()] == pytest.approx(np.log([2, 3]), abs=0.1)


def test_simulation_based_calibration():
    assert min(stats.kstest(own, "uniform").pvalue for own in ranks(SPRINGS["linear"], range(60)).T) > 0.005


@pytest.mark.parametrize("truth", ["linear", "Duffing"])
def test_the_evidence_picks_the_true_model(truth):
    data = SPRINGS[truth].record(0, 0.5)
    found = fr.average({name: SPRINGS[name].model for name in ("linear", "Duffing")}, data, seed=0)
    assert found.best == truth
    assert found.probabilities[truth] > 0.95
    lower, _, upper = found.bands(data)
    assert np.mean((lower < data.y) & (data.y < upper)) == pytest.approx(0.95, abs=0.03)


def test_an_average_is_a_mixture():
    high, low = (
        static(lambda u, p, b=b: p.a * u + b * np.maximum(u - 50, 0), a=(0, 5)).posterior(DATA, seed=0) for b in (9, -9)
    )
    found, far = fr.average([high, low], priors={"Posterior 1": 3, "Posterior 2": 1}), fr.Data([99.0])
    assert found.log_bayes_factor("Posterior 1", "Posterior 2") == pytest.approx(0, abs=1e-6)
    assert found.bands(far).mean == pytest.approx(0.75 * high.bands(far).mean + 0.25 * low.bands(far).mean)
    assert found.bands(far, level=0.75).lower == pytest.approx(low.bands(far).mean)
    with pytest.raises(fr.FreerunError, match="same records"):
        fr.average([high, LINE], DATA[1:])


def test_a_seed_gives_one_result_on_any_threads():
    case = SPRINGS["Duffing"]
    model, records = case.model.with_params(y=(-1, 1)), [case.record(seed)[:200] for seed in (0, 1)]
    first, second = (model.posterior(records, seed=1, threads=threads) for threads in (1, 3))
    np.testing.assert_array_equal(first.samples["y[1]"], second.samples["y[1]"])
    assert str(pickle.loads(pickle.dumps(first))) == str(second)


def test_exact_data_and_a_one_step_fit_have_posteriors():
    assert LINE.posterior(fr.Data(U, 2 * U + 1), seed=0).mean["a"] == pytest.approx(2)
    data = SPRINGS["linear"].record(0)[:300]
    found = SPRINGS["linear"].model.fit(data, criterion="one_step", seed=0).posterior(data, seed=0)
    assert abs(found.mean["c"] - 0.4) < 4 * found.std["c"] < 0.1


def test_arviz_reads_the_samples():
    with warnings.catch_warnings(action="ignore"):
        found = LINE.posterior(DATA, seed=0)
        chains = found.to_arviz().posterior["a"]
    assert chains.shape == (4, 500)
    assert float(chains.mean()) == pytest.approx(found.mean["a"])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LINE.posterior(DATA, particles=10), "particles must be"),
        (lambda: LINE.posterior(DATA, noise={"z": 1}), "no output called 'z'"),
        (lambda: LINE.posterior(DATA, noise=0), "above zero"),
        (lambda: LINE.fit(DATA).posterior(fr.Data(U)), "measured outputs"),
        (lambda: LINE.with_params(b=fr.Param(-3, 3, per_record=True)).posterior([DATA] * 61), "up to 60 unknowns"),
        (lambda: fr.Param(0, 1, prior=fr.Normal(2, 1)), "outside the range"),
        (lambda: fr.Param(0, 1, prior=fr.LogNormal(0.5, 2)), "includes zero"),
        (lambda: fr.Param(0, 1, prior=stats.norm()), "fr.Normal"),
        (lambda: fr.average([fr.NARX()], DATA), "ODE or Discrete"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(fr.FreerunError, match=message):
        make()
