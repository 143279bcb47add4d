import numpy as np
import pytest

import freerun as fr
from benches.narx_systems import KNOWN

RANDOM = np.random.default_rng(0)
U, NOISE = RANDOM.uniform(-1, 1, 400), RANDOM.normal(0, 0.02, 400)
TERMS = {"y[k-1]": 0.5, "u[k-1]": 1.0}
LINEAR = fr.Data(U, fr.NARX(terms=TERMS).simulate(fr.Data(U)) + NOISE)


def test_a_nonlinear_system_is_identified_and_refitted_to_everything():
    system = KNOWN["bilinear"]
    ranking = fr.identify(system.record(0, 250, 0.02), seed=0)
    assert (len(ranking), ranking.best.report.samples) == (9, 250)
    assert isinstance(ranking.best, fr.NARX)
    assert ranking.best.score(system.record(1, 500, 0)).nmse < 0.02
    assert "for the linear model" in ranking.verdict


def test_a_linear_system_is_said_to_be_one():
    ranking = fr.identify(LINEAR, effort=0.2, seed=0)
    assert ranking.verdict.startswith("Nothing clearly beats the linear model")
    assert ranking[0].score.rmse == pytest.approx(0.02, rel=0.15)


def test_noise_is_said_to_be_noise():
    assert fr.identify(fr.Data(U, NOISE), effort=0.2, seed=0).verdict.startswith("Nothing beats the mean")


def test_several_channels_and_records():
    data = fr.Data({"a": U, "b": U[::-1]}, {"p": LINEAR.y, "q": 1e6 * U[::-1] ** 2 + 1e5 * NOISE})
    ranking = fr.identify([data[:150], data[150:300], data[300:305]], effort=0.2, seed=0)
    assert ranking.best.score(data[305:]).nmse < 0.3


def test_a_family_that_fails_does_not_stop_the_rest():
    ranking = fr.identify(fr.Data(0 * U[:100], 0.95 ** np.arange(100) + 0.1 * NOISE[:100]), effort=0.2, seed=0)
    assert (ranking["Wiener"].score, ranking[0].score.nmse < 1) == (None, True)
    assert "never changes" in str(ranking)


def test_a_held_out_block_informs_no_fit():
    spoilt = fr.Data(U, np.where(np.arange(400) < 310, LINEAR.y, 0))
    clean, other = (fr.cross_validate(fr.NARX(terms=[*TERMS]), data, seed=0) for data in (LINEAR, spoilt))
    assert clean.best.params == other.best.params
    assert other[0].score.rmse > 10 * clean[0].score.rmse


def test_a_white_box_runs_from_the_start_of_its_record():
    model = fr.Discrete(lambda x, u, p: {"y": p.a * x.y + u.u}, {"y": 0.0}, {"a": (0, 1)}, ["u"])
    assert (
        fr.cross_validate(model, fr.Data(U, model.with_params(a=0.99).simulate(fr.Data(U))), seed=0)[0].score.nmse
        < 1e-9
    )


def test_compare_uses_one_window_and_prefers_the_simpler():
    fitted = {
        "large": fr.NARX(terms=[*TERMS, "u[k-9]"]).fit(LINEAR),
        "small": fr.NARX(terms=[*TERMS]).fit(LINEAR),
        "poor": fr.NARX(terms=["u[k-1]"]).fit(LINEAR),
        "wild": fr.NARX(terms={"y[k-1]": 9.0, "u[k]": 1.0}),
    }
    ranking = fr.compare(fitted, LINEAR)
    assert [entry.name for entry in ranking] == ["small", "large", "poor", "wild"]
    assert ranking["small"].score == fitted["small"].score(LINEAR, warmup=50)
    assert "diverged" in ranking["wild"].note
    assert "&lt;b&gt;" in fr.compare({"<b>": fitted["small"]}, LINEAR)._repr_html_()


def test_a_grey_boxs_white_part_does_not_see_the_held_out_block():
    white = fr.Discrete(lambda x, u, p: {"y": p.a * x.y + u.u}, {"y": 0.0}, {"a": (0, 1)}, ["u"])
    spoilt = fr.Data(U, np.where(np.arange(400) < 310, LINEAR.y, 0))
    ranking = fr.cross_validate(fr.GreyBox(white.fit(spoilt, seed=0), fr.Linear(1)), spoilt, seed=0)
    assert ranking.best.params["a"] == pytest.approx(0.5, abs=0.005)


def test_a_straight_curve_is_a_linear_model():
    models = [fr.Wiener(1, fr.Polynomial(1)).fit(LINEAR, seed=0), fr.NARX(terms=["u[k]^2"]).fit(LINEAR)]
    assert fr.compare(models, LINEAR).verdict.startswith("Nothing clearly beats the linear")


def test_compare_matches_outputs_by_name():
    first, second = (fr.Data(U, {name: {"p": LINEAR.y, "q": U}[name] for name in order}) for order in ("pq", "qp"))
    ranking = fr.compare([fr.Linear(1).fit(data) for data in (first, second)], first)
    assert ranking[0].score.nmse == pytest.approx(ranking[1].score.nmse, rel=0.05)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fr.identify(fr.Data(U)), "measured outputs"),
        (lambda: fr.identify(fr.Data(U, 0 * U)), "never changes"),
        (lambda: fr.identify(fr.Data(U, U, t=np.arange(400) ** 2)), "Resample"),
        (lambda: fr.identify(LINEAR[:2]), "too few"),
        (lambda: fr.compare([], LINEAR), "at least one"),
        (lambda: fr.compare([fr.NARX()], LINEAR), "not been fitted"),
        (lambda: fr.cross_validate(fr.Linear(), LINEAR, executor=4), "Executor"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(fr.FreerunError, match=message):
        make()
