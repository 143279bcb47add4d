"""An altered model file is refused, or gives a model whose every call answers or raises `FreerunError`."""

import contextlib
import functools
import pickle
import re
import sys
import tempfile
import warnings
from pathlib import Path
from random import Random

import numpy as np

import freerun as fr

from ..plants import lag, lag_record, quadratic
from .mutations import CANARY, mutated

SAVED = sorted((Path(__file__).parent.parent / "saved_models").glob("*.json"))


def fresh_models() -> list[fr.Model]:
    """Of every family, with the optional parts of a file among them."""
    plain = lag_record(80, noise=0.01)
    data = fr.Data(plain.u, plain.y + 0.5 * plain.y**2, dt=0.1)
    wide = fr.Data({"p": data.u, "q": data.u[::-1]}, {"a": data.y, "b": np.roll(data.y, 1) + data.u[::-1]}, dt=0.1)
    rig = fr.ODE(
        lambda x, u, p: {"x": x.v, "v": p.b * u.u - p.a * x.v - x.x - 0.01 * np.sign(x.v) + 0 * u.t},
        {"x": (-1, 1), "v": 0.0},
        {"a": fr.Param(0.1, 9, prior=fr.LogNormal(1, 2)), "b": fr.Param(0.1, 9, per_record=True), "late": 0.1},
        ["u"],
        ["x"],
        hidden=lambda x, u, p: {"power": x.v * u.u},
        limits={"x": (None, 5)},
        delays={"u": "late"},
    )
    own = fr.NARX(1, 1, 2, e_lags=1, extra_terms=lambda y, u, k: [np.tanh(y[k - 1])])
    curve = fr.Curve(lambda x, p: x + p.c * x**2, {"c": (0, 1)})
    models = [rig, lag(), quadratic(), fr.Linear(2), own, fr.NARX(1, 1, 1, denominator_degree=1), fr.GPNARX(1, 1)]
    models += [fr.Wiener(1, curve), fr.Hammerstein(1, fr.Spline(4)), fr.HammersteinWiener(1, fr.Sigmoids(1))]
    models += [fr.WienerHammerstein((1, 1), fr.Polynomial(2)), fr.Wiener(1, fr.Polynomial(2), process_noise=True)]
    models += [fr.GreyBox(lag(), black, "residual") for black in (fr.GPNARX(1, 1), fr.NARX(1, 1, 2))]
    with warnings.catch_warnings(action="ignore"):
        fitted = [model.fit(data, seed=0, threads=1) for model in models]
        fitted += [model.fit(wide, seed=0, threads=1) for model in (fr.Linear(1), fr.GPNARX(1, 0))]
    return [*fitted, rig, own, models[7], models[-2]]


@functools.cache
def originals() -> list[str]:
    return [path.read_text() for path in SAVED] + [model._to_json() for model in fresh_models()]


def exercise(model: fr.Model, *, exports: bool = True) -> None:
    """Printing and saving must work. Any other call may refuse."""
    str(model).encode()
    assert f"<{CANARY}>" not in model._repr_html_()
    assert str(pickle.loads(pickle.dumps(model))) == str(model)

    def record(*, is_measured: bool = True) -> fr.Data:
        u, y = (np.sin(np.outer(range(1, 13), np.arange(len(own)) + 1.0)) for own in (model.inputs, model.outputs))
        return fr.Data(
            u if u.size else None, y if is_measured else None, dt=(model._training and model._training.dt) or 0.1
        )

    def export_to_c() -> None:
        assert not re.search(f"^#error {CANARY}", str(fr.export.to_c(model)), re.MULTILINE)

    calls = [lambda: (model.params, model.stderr, model.covariance), lambda: model.simulate(record(is_measured=False))]
    calls += [lambda: model.score(record()), lambda: model.predict(record(), horizon=2), lambda: model.bands(record())]
    calls += [lambda: model.bands(record(), horizon=1), lambda: str(model.with_params(**model.params))]
    if exports:
        calls += [export_to_c, *(functools.partial(getattr(fr.export, f"to_{to}"), model) for to in ("latex", "scipy"))]
        calls += [lambda: fr.export.to_sympy(model)]
    for call in calls:
        with contextlib.suppress(fr.FreerunError):
            call()
    assert sys.modules.pop(CANARY, None) is None, "text from the file was run"


def outcome_of(content: bytes, *, exports: bool = True) -> str:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.json")).write_bytes(content)
        try:
            model = fr.load(path)
        except fr.FreerunError:
            return "refused"
    exercise(model, exports=exports)
    return "loaded"


def altered(seed: int) -> bytes:
    random = Random(seed)
    return mutated(random.choice(originals()), originals(), random)


if __name__ == "__main__":
    from .driver import main

    # More draws for the bands would only repeat the same code.
    sys.modules["freerun._engine.bands"]._DRAWS = 2
    main(lambda seed: outcome_of(altered(seed)), lambda: [outcome_of(text.encode()) for text in originals()])
