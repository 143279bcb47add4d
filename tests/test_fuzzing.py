"""A short turn of the fuzzers, and each kind of fault that they have found."""

import json

import numpy as np
import pytest

import freerun as fr

from .fuzz import equations
from .fuzz.model_files import altered, originals, outcome_of
from .plants import lag_record

# A file with absurd numbers in it may well overflow.
pytestmark = pytest.mark.filterwarnings("ignore")


def test_every_sound_file_loads_and_answers():
    assert {outcome_of(text.encode()) for text in originals()} == {"loaded"}


def test_altered_files_are_refused_or_answer():
    assert {outcome_of(altered(seed)) for seed in range(60)} == {"loaded", "refused"}


def test_random_equations_give_one_answer_on_every_back_end():
    assert "fitted" in {equations.outcome_of(seed) for seed in range(40)}


def changed(family, path, value, having=""):
    """The last of the fuzzer's fitted files of a family, with the value at a path replaced."""
    fitted = (text for text in reversed(originals()) if '"rmse"' in text and having in text)
    tree = parent = next(tree for tree in map(json.loads, fitted) if tree["family"] == family)
    *way, key = (int(step) if step.isdigit() else step for step in path.split("/"))
    for step in way:
        parent = parent[step]
    parent[key] = value(parent[key]) if callable(value) else value
    return json.dumps(tree).encode()


@pytest.mark.parametrize(
    "change",
    [
        ("ode", "report/uncertainty/names/0", "another"),
        ("wiener", "report/uncertainty/names/0", "another"),
        ("narx", "training/outputs/0", "another"),
        ("narx", "training/inputs/0", "\0"),
        ("discrete", "report/search", "\ud800"),
        ("narx", "equation/centres/0", 1.0, '"denominator_degree": 1'),
        ("discrete", "report/uncertainty/names/0", "y"),
        ("wiener", "fit/blocks/1/shape/curve/outputs", lambda outputs: outputs | {"g": 0}, '"curve":'),
        ("hammerstein", "fit/blocks/0/width", 1e-300),
        ("gpnarx", "fit/members/0/share", 1e300),
        ("wiener", "fit/start/lows", lambda lows: [*lows, 0.0]),
    ],
    ids=lambda change: f"{change[0]} {change[1]}",
)
def test_parts_that_do_not_belong_together_are_refused(change):
    assert outcome_of(changed(*change)) == "refused"


def test_grey_boxes_nested_without_end_are_refused():
    nested = '"family": "grey_box", "white": {'
    assert outcome_of(('{"format": "freerun-model", "version": 1, ' + nested * 600 + "}" * 601).encode()) == "refused"


@pytest.mark.parametrize("path", [None, 0, "a\0b"])
def test_only_a_path_is_loaded(path):
    with pytest.raises(fr.FreerunError, match="path of a model file"):
        fr.load(path)


def test_long_terms_that_begin_alike_have_their_own_names():
    def terms(y, u, k):
        common = sum(np.tanh(u[k - 1] + n / 7) for n in range(20))
        return [common + u[k - 2] ** 2, common + u[k - 3] ** 2]

    data = lag_record()
    y = np.roll(data.u, 2) ** 2 - np.roll(data.u, 3) ** 2
    fitted = fr.NARX(0, [], 1, extra_terms=terms).fit(fr.Data(data.u, y))
    assert sorted(fitted.terms.values()) == pytest.approx([-1, 1])
    assert outcome_of(fitted._to_json().encode(), exports=False) == "loaded"


def test_a_term_that_is_offered_twice_is_changed_once():
    u = lag_record().u
    fitted = fr.NARX(0, [1], 1, extra_terms=lambda y, u, k: [u[k - 1]]).fit(fr.Data(u, np.roll(u, 1)))
    assert fitted.with_params(**{"u[k-1]": 2}).simulate(fr.Data(u))[1:] == pytest.approx(2 * u[:-1])


def test_a_power_of_one_over_e_compiles(backend):
    model = fr.Discrete(lambda x, u, p: {"y": np.exp(-1) ** u.u}, {"y": 0.0}, inputs=["u"])
    assert model.simulate(fr.Data([1, 2, 3])) == pytest.approx([0, np.exp(-1), np.exp(-2)])
