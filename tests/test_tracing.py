import math

import mpmath
import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import freerun as fr
from freerun._tracing.functions import UFUNCS

A, B = np.random.default_rng(0).uniform(-3, 3, (2, 200))
MATRIX = np.array([[1.0, 2.0], [-0.5, 3.0]])


def compiled(function, a=A, b=B):
    """`function(a, b)`, evaluated by the kernel."""
    model = fr.Discrete(lambda x, u, p: {}, {}, inputs=["a", "b"], outputs=lambda x, u, p: {"y": function(*u)})
    return model.simulate(fr.Data({"a": a, "b": b}))


@pytest.mark.parametrize("name", [name for name in UFUNCS if not name.startswith(("bitwise", "invert"))])
def test_every_ufunc_matches_numpy(name, backend):
    ufunc = getattr(np, name, None) or getattr(scipy.special, name)
    with np.errstate(all="ignore"):
        expected = ufunc(*(A, B)[: ufunc.nin]).astype(float)
    defined = np.isfinite(expected)
    found = compiled(lambda a, b: ufunc(*(a, b)[: ufunc.nin]), A[defined], B[defined])
    np.testing.assert_allclose(found, expected[defined], rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: -a + 2 * b / 3 - 1 / a + (+b) - (1 - a),
        lambda a, b: a**3 + abs(b) ** 1.5 + 2**a + a**-2 + abs(a) ** b + a**0,
        lambda a, b: (0 * a + 0.5) % 0.1 + (0 * a + 0.5) // 0.1 + np.nan_to_num(a).clip(0, 1),
        lambda a, b: a % 2 + a // b + 5 % b,
        lambda a, b: ((a > 0) & (b <= 1) | ~(a >= b)) * b + ((a != b) ^ (a < 1)) * 1.0 + (a == a),
        lambda a, b: (a > 0).astype(float) * np.float32(2) + np.int64(3) * b,
        lambda a, b: np.where(a > 0, np.sqrt(abs(a)), b),
        lambda a, b: np.clip(a, -1, 1) + np.clip(a, None, b) + np.clip(0.5, a, 4),
        lambda a, b: np.interp(a, [-2, 0, 0.5, 2], [1, -1, 4, 3]) + np.interp(b, [0, 1], [2, 3], left=7, right=9),
        lambda a, b: np.select([a > 1, b > 0], [a, b], 5) + np.round(a, 1),
        lambda a, b: (MATRIX @ [a, b])[1] + np.tanh(MATRIX @ np.array([a, b])).sum() + np.dot([a, b], [b, a]),
        lambda a, b: (a * MATRIX).sum() + (MATRIX[0] - b)[1] + np.maximum(a, [0, 1])[1] + np.sum([a, b]) + np.sum(a),
        lambda a, b: np.polyval([1, 2, 3], a) + np.linalg.norm([a, b]) + np.mean([a, b]),
    ],
)
def test_expressions_match_numpy(function, backend):
    np.testing.assert_allclose(compiled(function), [function(a, b) for a, b in zip(A, B, strict=True)], rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [("exp", -700, 709), ("expm1", -40, 709), ("log", 5e-324, 1e308), ("log1p", -0.999, 1e300)]
    + [(name, -1e14, 1e14) for name in ("sin", "cos", "tanh")],
)
@given(data=st.data())
def test_elementary_functions_are_right_to_a_few_last_places(name, least, most, data):
    x = np.array(data.draw(st.lists(st.floats(least, most), min_size=2, max_size=20)))
    with mpmath.workdps(50):
        exact = [float(getattr(mpmath, name)(mpmath.mpf(value))) for value in x]
    np.testing.assert_allclose(compiled(lambda a, b: getattr(np, name)(a), x, x), exact, rtol=7e-16, atol=1e-320)


def test_variables_can_be_indexed_unpacked_and_multiplied():
    def equations(x, u, p):
        first, second = x
        return MATRIX @ x + [u["Température (°C)"], 0 * first * second]

    model = fr.Discrete(equations, {"a": 1.0, "b": 0.0}, inputs=["Température (°C)"])
    np.testing.assert_allclose(model.simulate(fr.Data([1.0, 1.0]))[1], [2, -0.5])


def assign_into_floats(x):
    array = np.zeros(2)
    array[0] = x
    return array[0]


@pytest.mark.parametrize(
    ("rate", "message"),
    [
        (lambda x, u, p: 1 if x.level > 0 else 0, r"np\.where"),
        (lambda x, u, p: max(x.level, 0), r"np\.maximum"),
        (lambda x, u, p: 0 < x.level < 1, r"\(0 < x\) & \(x < 1\)"),
        (lambda x, u, p: math.sin(x.level), r"np\.sin for math\.sin"),
        (lambda x, u, p: assign_into_floats(x.level), r"np\.array\(\[x\.a"),
        (lambda x, u, p: x.levle, "no state called 'levle'.*Did you mean 'level'"),
        (lambda x, u, p: u.pmp, "no input called 'pmp'.*Did you mean 'pump'"),
        (lambda x, u, p: p["gain"], "no parameter called 'gain'"),
        (lambda x, u, p: scipy.special.erf(x.level), "erf cannot be traced"),
        (lambda x, u, p: np.interp(x.level, [1, 0], [0, 1]), "strictly increases"),
        (lambda x, u, p: np.linalg.inv([[x.level]]), "could not be traced"),
        (lambda x, u, p: x.level * np.ones(2), "'level' cannot be used"),
        (lambda x, u, p: None, "'level' cannot be used"),
    ],
)
def test_untraceable_code_is_refused_with_the_form_to_use(rate, message):
    with pytest.raises(fr.FreerunError, match=message):
        fr.ODE(lambda x, u, p: {"level": rate(x, u, p)}, {"level": 0.0}, {"k": (0, 1)}, ["pump"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"equations": lambda x, u, p: {}}, r"nothing for \['a'\]"),
        ({"equations": lambda x, u, p: {"a": 0, "b": 0}}, "no state called 'b'"),
        ({"equations": lambda x, u, p: None}, "must return a dict"),
        ({"equations": lambda t, y: y}, r"\(x, u, p\)"),
        ({"outputs": ["b"]}, "no state called 'b'"),
        ({"params": {"k": (2, 1)}}, "'k'.*must rise"),
        ({"params": {"k": (0, np.inf)}}, "'k'.*finite"),
        ({"params": {"k": (0, 1, 2)}}, "'k'.*pair"),
        ({"params": {"a": 1}}, "both a parameter and a state"),
        ({"states": ["a"]}, "dict"),
        ({"inputs": ["t"]}, r"u\.t is the time"),
        ({"limits": {"a": (1, 2)}}, "outside its limits"),
        ({"limits": {"a": (1, -1)}}, "rising pair"),
        ({"integrator": "rk45"}, "no integrator called 'rk45'"),
        ({"substeps": 0}, "substeps"),
    ],
)
def test_a_bad_model_is_refused_at_once(changes, message):
    with pytest.raises(fr.FreerunError, match=message):
        fr.ODE(**{"equations": lambda x, u, p: {"a": -x.a}, "states": {"a": 0.0}} | changes)


def test_an_unknown_back_end_is_refused(monkeypatch):
    monkeypatch.setenv("FREERUN_BACKEND", "gpu")
    with pytest.raises(fr.FreerunError, match="FREERUN_BACKEND.*interpreter"):
        compiled(np.add)
