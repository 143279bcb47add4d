import dataclasses
import os
import signal
import time

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

import freerun as fr
from freerun.optimizers import CMAES, DE, JADE, LSHADE, PSO, QPSO, SADE, KrillHerd

KINDS = [DE, JADE, SADE, LSHADE, PSO, QPSO, KrillHerd, CMAES]
BOX = [(-3, 5)] * 3


def bowl(x):
    return ((x - 1) ** 2).sum(axis=-1)


def rastrigin(x):
    return (x**2 - 10 * np.cos(2 * np.pi * x) + 10).sum(axis=-1)


@pytest.mark.parametrize("kind", KINDS)
class TestEveryOptimizer:
    def test_finds_a_minimum_by_itself(self, kind):
        result = fr.minimize(lambda x: bowl(x) + 7, BOX, method=kind(), seed=0, vectorized=True)
        np.testing.assert_allclose(result.x, 1, atol=1e-2 if kind is KrillHerd else 1e-3)

    def test_keeps_a_true_account(self, kind):
        seen = []
        result = fr.minimize(lambda x: seen.append(x.copy()) or bowl(x), BOX, method=kind(20, 30), seed=0)
        assert (result.status, result.evaluations, result.cost) == (
            "generations",
            len(seen),
            bowl(np.array(seen)).min(),
        )
        assert np.min(seen) >= -3
        assert np.max(seen) <= 5
        assert len(result.history.best) == 31
        assert (np.diff(result.history.best) <= 0).all()
        np.testing.assert_allclose(bowl(result.population), result.population_costs)
        assert result.history.mean[-1] == pytest.approx(result.population_costs.mean())

    def test_repeats_its_history_whether_scalar_or_vectorized(self, kind):
        first, second, other = (
            fr.minimize(bowl, BOX, method=kind(20, 30), seed=seed, vectorized=vectorized).history
            for seed, vectorized in [(1, True), (1, False), (2, True)]
        )
        np.testing.assert_array_equal(first, second)
        assert not np.array_equal(first, other)

    def test_stays_within_a_budget(self, kind):
        result = fr.minimize(rastrigin, BOX, method=kind(), seed=0, max_evaluations=500, runs=2)
        assert result.status == "evaluations"
        assert 400 < result.evaluations <= 500

    def test_resumes_to_the_same_answer(self, kind, tmp_path):
        calls = []

        def fails_midway(x):
            calls.append(x)
            return rastrigin(x) if len(calls) != 25 else 1 / 0

        options = {"method": kind(20, 80), "seed": 0, "vectorized": True, "runs": 2}
        with pytest.raises(ZeroDivisionError):
            fr.minimize(fails_midway, BOX, **options, checkpoint=tmp_path / "search")
        resumed = fr.minimize(fails_midway, BOX, **options, checkpoint=tmp_path / "search")
        whole = fr.minimize(rastrigin, BOX, **options)
        np.testing.assert_array_equal([run.history for run in resumed.runs], [run.history for run in whole.runs])
        assert len(calls) == (161 if kind is KrillHerd else 81) + 2

    def test_is_frozen(self, kind):
        with pytest.raises(dataclasses.FrozenInstanceError):
            kind().population = 5


@pytest.mark.parametrize(
    ("name", "reach"),
    [
        ("rand1", lambda t, x, a, b, c, d, e: a + 0.37 * (b - c)),
        ("best1", lambda t, x, a, b, c, d, e: x + 0.37 * (a - b)),
        ("current-to-best", lambda t, x, a, b, c, d, e: t + 0.37 * (x - t + a - b)),
        ("best/2/bin", lambda t, x, a, b, c, d, e: x + 0.37 * (a - b + c - d)),
        ("rand2", lambda t, x, a, b, c, d, e: a + 0.37 * (b - c + d - e)),
    ],
)
def test_de_strategies_follow_their_formulas(name, reach):
    from itertools import permutations

    batches = []
    method = DE(6, 1, strategy=name, scale=0.37, crossover=1)
    fr.minimize(lambda x: batches.append(x.copy()) or bowl(x), BOX, method=method, vectorized=True, seed=0)
    parents, trials = batches
    for index, trial in enumerate(trials):
        others = permutations(np.delete(parents, index, axis=0))
        mutants = np.clip([reach(parents[index], parents[bowl(parents).argmin()], *order) for order in others], -3, 5)
        assert np.isclose(mutants, trial).all(axis=1).any()


def test_jade_matches_its_published_mean_on_ackley():
    def ackley(x):
        return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt((x**2).mean(axis=1))) - np.exp(np.cos(2 * np.pi * x).mean(axis=1))

    result = fr.minimize(ackley, [(-32, 32)] * 30, method=JADE(100, 500), vectorized=True, runs=10, seed=0)
    assert 3e-10 < np.mean([run.cost for run in result.runs]) < 3e-8


def test_lshade_shrinks_to_four_over_its_budget():
    sizes = []
    fr.minimize(
        lambda x: sizes.append(len(x)) or rastrigin(x),
        [(-5, 5)] * 10,
        method=LSHADE(),
        vectorized=True,
        seed=0,
        max_evaluations=5000,
    )
    np.testing.assert_array_equal(sizes[2:], np.floor(180 - 176 * np.cumsum(sizes)[1:-1] / 5000 + 0.5))


def test_cmaes_learns_a_rotated_ill_conditioned_valley():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0]
    method = CMAES(generations=800)
    result = fr.minimize(
        lambda x: ((x - 1) @ rotation) ** 2 @ np.logspace(0, 6, 10),
        [(-5, 5)] * 10,
        method=method,
        vectorized=True,
        seed=0,
    )
    # Hansen reports about 6,000 evaluations to reach 1e-10.
    assert 400 < np.argmax(result.history.best < 1e-10) < 750


class TestDefault:
    @pytest.mark.parametrize(
        ("cost", "best"), [(rastrigin, 0), (lambda x: scipy.optimize.rosen(x.T), 1), (lambda x: 1e6 + rastrigin(x), 0)]
    )
    @pytest.mark.parametrize("seed", range(3))
    def test_finds_the_global_minimum_and_says_why_it_stopped(self, cost, best, seed):
        result = fr.minimize(cost, [(-4, 6)] * 5, seed=seed, vectorized=True)
        np.testing.assert_allclose(result.x, best, atol=1e-3)
        assert result.status == "converged"
        assert "attempts found this minimum" in result.message

    @given(centre=st.lists(st.floats(-2, 2), min_size=1, max_size=4), scale=st.sampled_from([1e-12, 1, 1e9]))
    def test_finds_any_corner_or_centre_at_any_scale(self, centre, scale):
        result = fr.minimize(
            lambda x: scale * np.abs(x - centre).sum(axis=1), [(-1, 1)] * len(centre), seed=0, vectorized=True
        )
        np.testing.assert_allclose(result.x, np.clip(centre, -1, 1), atol=1e-7)

    def test_says_when_attempts_disagree(self):
        result = fr.minimize(
            lambda x: np.sin(1e7 * x).sum(axis=1), [(0, 1)] * 20, seed=0, vectorized=True, max_evaluations=90_000
        )
        assert (result.status, "disagree" in result.message) == ("evaluations", True)

    @pytest.mark.parametrize("budget", [6, 9, 50, 1000])
    def test_stays_within_a_budget(self, budget):
        assert fr.minimize(rastrigin, BOX, seed=0, max_evaluations=budget).evaluations <= budget

    def test_resumes_to_the_same_answer(self, tmp_path):
        calls = []

        def interrupted(x):
            if len(calls) == 200:
                calls.append(x)
                raise KeyboardInterrupt
            return calls.append(x) or rastrigin(x)

        with pytest.raises(fr.Interrupted) as stop:
            fr.minimize(interrupted, BOX, vectorized=True, checkpoint=tmp_path / "search")
        resumed = fr.minimize(interrupted, BOX, vectorized=True, checkpoint=tmp_path / "search")
        whole = fr.minimize(rastrigin, BOX, vectorized=True, seed=stop.value.best.seed)
        assert (resumed.x.tolist(), resumed.evaluations) == (whole.x.tolist(), whole.evaluations)


@pytest.mark.parametrize("method", [None, JADE()])
class TestFailures:
    def test_nan_never_wins(self, method):
        result = fr.minimize(lambda p: np.nan if p[0] < 0 else (p[0] - 1) ** 2, [(-3, 3)], method=method, seed=0)
        assert result.x[0] == pytest.approx(1)
        assert result.failures > 0

    def test_nan_everywhere_gives_the_first_cause(self, method):
        with pytest.raises(fr.FreerunError, match=r"evaluations failed. The first: cost\(\[.*\]\) was nan"):
            fr.minimize(lambda p: np.nan, [(-3, 3)], method=method, seed=0)

    def test_an_exception_comes_back_as_itself(self, method):
        error = LookupError("mine")

        def cost(x):
            raise error

        with pytest.raises(LookupError) as caught:
            fr.minimize(cost, BOX, method=method)
        assert caught.value is error

    @pytest.mark.skipif(os.name != "posix", reason="needs signals")
    def test_ctrl_c_inside_a_cost_keeps_the_best(self, method):
        seen = []

        def cost(x):
            if len(seen) == 200:
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(600)
            return seen.append(bowl(x)) or seen[-1]

        with pytest.raises(KeyboardInterrupt) as stop:
            fr.minimize(cost, BOX, method=method, seed=0)
        assert (stop.value.best.status, stop.value.best.cost) == ("interrupted", min(seen))

    def test_a_time_limit_returns_the_best_so_far(self, method):
        result = fr.minimize(
            lambda x: time.sleep(0.02) or bowl(x), BOX, method=method, vectorized=True, time_limit=0.05
        )
        assert (result.status, result.cost) == ("time", bowl(result.x))


def test_runs_are_kept_and_disagreement_is_named():
    result = fr.minimize(rastrigin, [(-5, 5)] * 6, method=CMAES(), runs=6, seed=0, vectorized=True)
    assert (len(result.runs), result.cost) == (6, min(run.cost for run in result.runs))
    assert "runs disagree" in result.message
    assert "all 3 runs agree" in fr.minimize(bowl, BOX, method=JADE(), runs=3, seed=0, vectorized=True).message


def test_a_param_brings_its_guess_and_log_scale():
    bounds = [fr.Param(1e-15, 1e-3, guess=1e-12), fr.Param(-1e9, -1, guess=-50)]
    result = fr.minimize(lambda x: np.abs(np.log(x / [1e-12, -50])).sum(), bounds, method=JADE(8, 0), seed=0)
    np.testing.assert_allclose(result.x, [1e-12, -50])


def test_a_cost_that_changes_its_argument_harms_nothing():
    def cost(x):
        x -= 1
        return (x**2).sum()

    np.testing.assert_allclose(fr.minimize(cost, BOX, method=JADE(), seed=0).x, 1, atol=1e-6)


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"bounds": [(-3, 6)] * 3}, {"method": JADE(20, 6)}, {"cost": rastrigin}]
)
def test_another_searchs_checkpoint_is_refused_and_kept(change, tmp_path):
    options = {"cost": bowl, "bounds": BOX, "method": JADE(20, 5), "seed": 0, "checkpoint": tmp_path / "search"}
    first = fr.minimize(**options)
    with pytest.raises(fr.FreerunError, match="another search"):
        fr.minimize(**options | change)
    assert fr.minimize(**options).cost == first.cost


def test_a_file_that_is_no_checkpoint_is_not_overwritten(tmp_path):
    (tmp_path / "notes").write_text("measurements")
    with pytest.raises(fr.FreerunError, match="not a freerun checkpoint"):
        fr.minimize(bowl, BOX, checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "measurements"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fr.minimize(bowl, (0, 1)), r"\[\(low, high\)\]"),
        (lambda: fr.minimize(bowl, [(1, 0)]), "Bound 0.*must rise"),
        (lambda: fr.minimize(bowl, []), "bounds"),
        (lambda: fr.minimize(lambda x: x, BOX), "one real number"),
        (lambda: fr.minimize(lambda x: None, BOX), "one real number, not None"),
        (lambda: fr.minimize(lambda x: x.sum(), BOX, vectorized=True), "for each of its"),
        (lambda: fr.minimize(bowl, BOX, method=JADE), r"JADE\(\)"),
        (lambda: fr.minimize(bowl, BOX, method="jade"), r"JADE\(\)"),
        (lambda: fr.minimize(bowl, BOX, method=JADE(50), max_evaluations=20), "first population of 50"),
        (lambda: fr.minimize(bowl, BOX, max_evaluations=3), "max_evaluations"),
        (lambda: fr.minimize(bowl, BOX, method=JADE(100_000), runs=1000), "Lower population or runs"),
        (lambda: fr.minimize(bowl, BOX, time_limit=0), "time_limit"),
        (lambda: DE(population=5), "population.*from 6"),
        (lambda: DE(strategy="worst1"), "rand/1/bin"),
        (lambda: JADE(greediness=2), "greediness must be from 0 to 1"),
        (lambda: PSO(inertia=(1, 2, 3)), "pair"),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(fr.FreerunError, match=message):
        call()
