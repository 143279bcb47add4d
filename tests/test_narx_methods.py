"""Forward regression and the genetic algorithm, against independent references."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import freerun as fr
from benches.narx_systems import KNOWN, PLANTS
from benches.papers import billings_mao
from freerun._models.narx import methods


def regressors(data, lags, degree):
    single = {f"y[k-{lag}]": data.y[lags - lag : -lag] for lag in range(1, lags + 1)}
    single |= {f"u[k{-lag or ''}]": data.u[lags - lag : len(data) - lag] for lag in range(lags + 1)}
    columns = {"1": np.ones(len(data) - lags)}
    for count in range(1, degree + 1):
        for names in itertools.combinations_with_replacement(single, count):
            name = "*".join(n + f"^{names.count(n)}" * (names.count(n) > 1) for n in dict.fromkeys(names))
            columns[name] = math.prod(single[n] for n in names)
    return columns, data.y[lags:]


def greedy(columns, target, count):
    """By a Householder factorisation for every trial."""
    chosen, left = [], [target @ target]

    def cost(name):
        return np.linalg.qr(np.array([*(columns[n] for n in [*chosen, name]), target]).T, mode="r")[-1, -1] ** 2

    for _ in range(count):
        best = min(columns.keys() - set(chosen), key=cost)
        left.append(cost(best))
        chosen.append(best)
    return dict(zip(chosen, -np.diff(left) / left[0], strict=True))


@given(seed=st.integers(0, 1000), samples=st.integers(40, 1500))
def test_forward_regression_is_greedy_least_squares(seed, samples):
    data = KNOWN["bilinear"].record(seed, samples, noise=0.2)
    fitted = fr.NARX(2, 2, 2, n_terms=5).fit(data, method=fr.narx.FROLS(), polish=False)
    expected = greedy(*regressors(data, 2, 2), 5)
    assert list(fitted.error_reduction) == list(expected)
    assert fitted.error_reduction == pytest.approx(expected, abs=1e-12)


def test_its_coefficients_are_those_of_least_squares():
    data = KNOWN["bilinear"].record(0)
    fitted = fr.NARX(3, 3, 3, n_terms=12).fit(data, method=fr.narx.FROLS(), polish=False)
    columns, target = regressors(data, 3, 3)
    expected = np.linalg.lstsq(np.array([columns[name] for name in fitted.terms]).T, target)[0]
    assert list(fitted.terms.values()) == pytest.approx(expected, abs=1e-12)


def test_it_stays_accurate_on_oversampled_data():
    plant = PLANTS["heat exchanger"]._replace(dt=0.02)
    u = fr.signals.prbs(3000, rms=3, seed=0, clock_rate=0.01)
    data = fr.Data(u, plant.response(u))
    fitted = fr.NARX(3, 3, 1, n_terms=7, constant=False).fit(data, method=fr.narx.FROLS(), polish=False)
    columns, target = regressors(data, 3, 1)
    assert np.linalg.cond(np.array([columns[name] for name in fitted.terms]).T) > 1e7
    assert list(fitted.error_reduction) == list(greedy({n: c for n, c in columns.items() if n != "1"}, target, 7))
    exact = [float(mpmath.exp(-0.02 / mpmath.mpf(time))) for time in (30, 10, 3)]
    assert fitted.poles.real == pytest.approx(exact, abs=1e-6)


def test_each_rule_stops_it():
    data, model = KNOWN["bilinear"].record(0), fr.NARX(3, 3, 2)
    ratios = list(model.fit(data, method=fr.narx.FROLS(cutoff=0.95)).error_reduction.values())
    assert sum(ratios[:-1]) < 0.95 < sum(ratios)
    bic, aic = (model.fit(data, method=fr.narx.FROLS(criterion=name)).error_reduction for name in ("bic", "aic"))
    path = fr.NARX(3, 3, 2, n_terms=15).fit(data, method=fr.narx.FROLS()).error_reduction
    costs = 997 * np.log(1 - np.cumsum(list(path.values())))
    for chosen, charge in [(bic, np.log(997)), (aic, 2)]:
        assert len(chosen) == 1 + np.argmin((costs + charge * np.arange(15))[: len(chosen) + 3])


@pytest.mark.parametrize("name", PLANTS)
def test_the_papers_examples(name):
    plant = PLANTS[name]
    train, test, conventional, genetic = billings_mao.fits(plant, 0)
    one_step = 100 * np.mean((conventional.predict(test) - test.y) ** 2) / test.y.var()
    assert conventional.score(test).nmse > max(10 * one_step, 0.15)
    assert genetic.score(test).nmse < 0.15
    assert len(genetic.terms) <= (9 if plant.is_hammerstein else 7)
    assert set(genetic.terms) == billings_mao.exhaustive(plant, train)
    assert len(genetic.terms) in [entry.size for entry in genetic.trade_off]


def test_a_seed_repeats_the_genetic_search():
    data, method = KNOWN["bilinear"].record(0, 200), fr.narx.MPOGA(0.99, population=10, generations=3)
    first, again, other = (fr.NARX(3, 3, 2).fit(data, method=method, seed=seed).terms for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("error", "size", "is_better"),
    [
        *[(0.5, 4, True), (0.5, 5, True), (1.0, 4, True)],
        *[(1.5, 6, False), (1.5, 5, False), (1.0, 6, False), (1.0, 5, False)],
        *[(1.15, 3, True), (1.25, 3, False), (0.75, 7, True), (0.85, 7, False)],
    ],
)
def test_the_nine_cases(error, size, is_better):
    assert methods.beats(np.array([error, 1.0]), np.array([size, 5]), 0.1)[0, 1] == is_better


def test_fitness_falls_evenly_with_rank():
    assert methods.fitness(np.array([0.3, 0.1, np.inf]), np.ones(3), 0.0).tolist() == [0.75, 1, 0.5]


def test_the_appendix_crossover():
    children = methods.crossed(np.array([1, 6, 3, 7, 2, 4, 8, 5]), np.array([1, 3, 8, 5, 4, 7, 2, 6]), 3)
    assert [child.tolist() for child in children] == [[1, 6, 3, 5, 2, 4, 8, 7], [1, 3, 8, 7, 4, 5, 2, 6]]


def test_a_mutated_path_is_still_a_path():
    paths = np.tile(np.arange(9), (20, 1))
    methods.mutate(paths, 0.3, np.random.default_rng(0))
    assert (np.sort(paths) == np.arange(9)).all()
    assert (paths != np.arange(9)).any()
