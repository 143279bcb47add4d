import numpy as np
import pytest

import freerun as fr

from .plants import lag, lag_record, lag_response, steps

CANDIDATES = np.random.default_rng(0).uniform(0.1, 60, (77, 2))
DATA = lag_record(noise=0.05)


@pytest.mark.parametrize(("stepping", "tolerance"), [({}, 1e-3), ({"substeps": 200}, 1e-7)])
def test_cost_is_the_nmse_of_the_exact_solution(stepping, tolerance, backend):
    expected = [100 * np.mean((lag_response(DATA.u, 0.1, *row) - DATA.y) ** 2) / DATA.y.var() for row in CANDIDATES]
    np.testing.assert_allclose(lag(**stepping).cost(DATA, CANDIDATES), expected, rtol=tolerance)


def test_cost_agrees_with_score_over_records_with_gaps():
    y = np.where(np.arange(400) % 7, DATA.y, np.nan)
    records, model = [fr.Data(DATA.u, y, dt=0.1), lag_record(37, seed=1)], lag(start=(-1, 1), substeps=2)
    assert model.free == ("a", "b", "x")
    assert model.cost(records, [2, 3, 0.5])[0] == pytest.approx(model.with_params(a=2, b=3, x=0.5).score(records).nmse)


@pytest.mark.parametrize("stepping", [{}, {"substeps": 3}])
def test_a_diverging_candidate_disturbs_no_other(stepping, backend):
    mixed = CANDIDATES.copy()
    mixed[::3, 0], mixed[1, 1] = -500, np.nan
    failed = (mixed != CANDIDATES).any(axis=1)
    costs = lag(**stepping).cost(DATA, mixed)
    assert (costs[failed] == np.inf).all()
    np.testing.assert_array_equal(costs[~failed], lag(**stepping).cost(DATA, CANDIDATES)[~failed])


def test_threads_and_back_ends_give_the_same_bits(monkeypatch):
    records, results = [lag_record(5000, seed) for seed in range(3)], set()
    for backend in fr.backends():
        monkeypatch.setenv("FREERUN_BACKEND", backend)
        results |= {lag(substeps=4).cost(records, CANDIDATES, threads=threads).tobytes() for threads in (1, 2, 4)}
    assert len(results) == 1


def test_a_second_record_is_not_mistaken_for_the_first():
    model = lag()
    first, second = (model.cost(fr.Data(steps(), lag_response(steps(), 0.1, a), dt=0.1), [1, 1])[0] for a in (1, 2))
    assert first < 1e-6 < 1 < second


def test_the_wrong_number_of_columns_is_refused():
    with pytest.raises(fr.FreerunError, match=r"\['a', 'b'\].*\(2, 77\)"):
        lag().cost(DATA, CANDIDATES.T)


def test_a_huge_cost_is_still_the_true_one():
    expected = 100 * np.mean((lag_response(DATA.u, 0.1, 1, 1e6) - DATA.y) ** 2) / DATA.y.var()
    assert lag().cost(DATA, [1, 1e6])[0] == pytest.approx(expected, rel=1e-3)
