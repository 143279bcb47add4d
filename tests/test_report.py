import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import freerun as fr
from freerun._report.mathml import mathml

from .plants import lag, lag_record, quadratic_signals

TRUE = fr.NARX(terms={"y[k-1]": 0.5, "u[k-1]": 1.0, "u[k-2]^2": 0.1})
HOSTILE = '<script>alert(1)</script> =SUM(A1) */ $x^$ "&amp;" Température (°C) 温度'


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def record(seed=0, noise=0.02):
    u, y = quadratic_signals(300, seed)
    return fr.Data(u, y + np.random.default_rng(seed + 100).normal(0, noise, 300))


@pytest.fixture
def verdict(monkeypatch):
    """The grade and the text of a report's verdict. Drawing is most of a report's time, so it is left out."""
    monkeypatch.setattr("freerun._report.page._embedded", lambda figure, caption: "")
    monkeypatch.setattr("freerun._report.page._drawn", lambda plot, caption: [])

    def of(*arguments, **options):
        grade, html = re.search(
            r'<section id="verdict" class="(\w+)">(.*?)</section>', fr.report(*arguments, **options)
        ).groups()
        return grade, Page(html).text

    return of


def test_the_page_is_self_contained_and_names_stay_text(tmp_path):
    train, test = (fr.Data({HOSTILE: own.u}, {"</title><b>": own.y}) for own in (record(), record(1)))
    model = fr.NARX(1, 2, 2).fit(train)
    ranking = fr.compare({HOSTILE: model}, test)
    source = fr.report(model, train, test, ranking=ranking, notes=["<i>\udcff"], path=tmp_path / "report.html")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [source.encode()]
    page = Page(source)
    assert next(own for tag, own in page.tags if tag == "section")["id"] == "verdict"
    assert {HOSTILE, "</title><b>", "<i>"} == {text for text in (HOSTILE, "</title><b>", "<i>") if text in page.text}
    assert f"{model.score(test).rmse:.4g}" in page.text
    assert "math" in dict(page.tags)
    assert not {"script", "link", "a", "b", "i"} & dict(page.tags).keys()
    images = [own["src"].removeprefix("data:image/svg+xml;base64,") for _, own in page.tags if "src" in own]
    assert len(images) >= 10
    for image in images:
        assert not ElementTree.fromstring(base64.b64decode(image, validate=True)).findall(".//{*}script")


def test_only_held_out_data_can_earn_trust(verdict):
    train, test = record(), record(1)
    assert verdict(TRUE, train, test)[0] == "good"
    assert verdict(TRUE, train[:200], train[200:])[0] == "good"
    assert verdict(TRUE, train)[0] == "unproven"
    for fitted, tested in (
        (train, train),
        (train, train[200:]),
        (train[:200], train[100:]),
        (train[50:], [test, train]),
    ):
        grade, text = verdict(TRUE, fitted, tested)
        assert grade == "unproven"
        assert "repeat training samples" in text


def test_a_ranking_is_evidence_only_for_its_own_models(verdict):
    ranking = fr.compare([TRUE], record(1))
    grade, text = verdict(TRUE, record(), ranking=ranking, notes=["It was resampled."])
    assert grade == "good"
    assert all(part in text for part in (ranking.verdict, "It was resampled.", "no separate test record"))
    assert verdict(TRUE.with_params(**{"u[k-1]": 1.001}), record(), ranking=ranking)[0] == "unproven"


@pytest.mark.parametrize("warmup", [None, 0, 30])
def test_a_ranking_on_the_training_data_is_no_evidence(verdict, warmup):
    records = [record(0), record(1)]
    assert verdict(TRUE, records, ranking=fr.compare([TRUE], records, warmup=warmup))[0] == "unproven"


def test_a_ranking_speaks_for_a_further_fit_of_the_same_form(verdict):
    data = lag_record(noise=0.01)
    ranking = fr.compare([lag().fit(data[:300], seed=0)], lag_record(seed=1, noise=0.01))
    assert verdict(lag().fit(data, seed=0), data, ranking=ranking)[0] == "good"
    assert verdict(lag(b=1).fit(data, seed=0), data, ranking=ranking)[0] == "unproven"


@pytest.mark.parametrize(
    ("changes", "grade", "reason"),
    [
        ({"y[k-1]^2": 2}, "bad", "diverged at sample"),
        ({"u[k-1]": -1}, "bad", "no better than the mean"),
        ({"u[k-1]": 0.3}, "bad", "of the variance"),
        ({"u[k-1]": 0.7}, "care", "rough guide"),
        ({"u[k-2]^2": 0}, "care", "a better model may exist"),
    ],
)
def test_the_verdict_says_what_is_wrong(verdict, changes, grade, reason):
    found, text = verdict(TRUE.with_params(**changes), record(), record(1))
    assert found == grade
    assert reason in text


def test_other_conditions_and_undetermined_values_are_reservations(verdict):
    assert "times the training error" in verdict(TRUE, record(), record(1, noise=0.1))[1]
    data = lag_record(noise=0.01)
    model = lag(b=(0.1, 0.99)).fit(data, seed=0)
    grade, text = verdict(model, data, fr.Data(3 * data.u, 3 * data.y, dt=0.1))
    assert grade == "care"
    assert "extrapolates" in text
    assert "'b' lies on an end" in text


def test_held_out_data_at_rest_are_a_weak_test(verdict):
    rest = np.random.default_rng(0).normal(0, 0.02, 200)
    grade, text = verdict(TRUE, record(), fr.Data(np.zeros(200), rest))
    assert grade == "care"
    assert "weak test" in text
    assert verdict(TRUE, record(), fr.Data(np.zeros(200), np.ones(200)))[0] == "bad"


def test_a_series_with_no_input_has_a_report():
    y = np.sin(0.3 * np.arange(300))
    assert "can be trusted" in fr.report(
        fr.Linear(2).fit(fr.Data(None, y[:200])), fr.Data(None, y[:200]), fr.Data(None, y[200:])
    )


def test_every_operation_is_typeset():
    def everything(x, u, p):
        smooth = np.sqrt(abs(x.x)) / np.exp(p.Lambda * p.alpha_1) + np.arctan2(x.x, u.u) ** 1.5 + np.tanh(np.floor(x.x))
        return {"x": np.where((x.x <= 1e-9) | ~(u.u != 2), smooth, np.minimum(x.x, 1)) * (x.x > 0) - np.sign(u.u)}

    model = fr.ODE(everything, {"x": 0.0}, {"Lambda": 2.0, "alpha_1": 3.0}, ["u"], limits={"x": (0, np.inf)})
    root = ElementTree.fromstring(mathml(fr.export.to_latex(model)))
    assert "\\" not in (text := "".join(root.itertext()))
    assert set("Λ≤∈∞⌊") <= set(text)
    assert {len(own) for own in root.iter() if own.tag in ("mfrac", "msub", "msup")} == {2}


def test_results_are_tables_in_a_notebook():
    data = fr.Data({HOSTILE: record().u}, {"<b>": record().y})
    model = fr.Linear(1).fit(data)
    for result in (model, model.score(data), fr.validate(model, data)):
        page = Page(result._repr_html_())
        assert "table" in dict(page.tags)
        assert not {"script", "b"} & dict(page.tags).keys()
        assert "<b>" in page.text
        assert "mathjax_ignore" in page.tags[0][1]["class"]
    assert all(f"{value:.6g}" in model._repr_html_() for value in model.params.values())
    assert "not yet fitted" in fr.NARX()._repr_html_()


def test_a_path_that_cannot_be_written_is_named(verdict, tmp_path):
    with pytest.raises(fr.FreerunError, match="Cannot write"):
        verdict(TRUE, record(), path=tmp_path / "missing" / "report.html")
