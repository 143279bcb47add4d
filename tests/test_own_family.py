"""A family of the user's own gets everything that the built-in ones have, and so does a subclass of one."""

import ctypes
import pickle
import shutil
import subprocess

import numpy as np
import pytest
from scipy.signal import lfilter

import freerun as fr
from freerun._engine.builder import Builder
from freerun._estimation.estimate import Estimate

from .plants import steps


def record(seed):
    u = steps(300, seed)
    return fr.Data(u, lfilter([0, 0.4], [1, -0.8], np.tanh(u)) + np.random.default_rng(seed).normal(0, 0.01, 300), dt=1)


def run_in_c(source, u, folder):
    (folder / "model.c").write_text(source)
    subprocess.run(["cc", "-std=c99", "-shared", "-fPIC", "model.c", "-lm", "-o", "model.so"], cwd=folder, check=True)
    library, state = ctypes.CDLL(str(folder / "model.so")), ctypes.create_string_buffer(1000)
    library.model_init(state)
    outputs = [ctypes.c_double() for _ in u]
    for value, output in zip(u, outputs, strict=True):
        assert library.model_step(state, ctypes.byref(ctypes.c_double(value)), ctypes.byref(output)) == 0
    return [output.value for output in outputs]


def test_a_family_defined_here_gets_every_call_and_tool(tmp_path):
    class Saturating(fr.Model):
        """y[k] = a y[k-1] + b tanh(u[k-1]), by least squares."""

        def _estimate(self, training, context):
            y, u = training.signals.T
            rows = np.flatnonzero(training.is_complete([(0, 0), (0, 1)]))
            (a, b), *_ = np.linalg.lstsq(np.c_[y[rows - 1], np.tanh(u[rows - 1])], y[rows])
            model = self._changed()
            model._values = {"a": a, "b": b}
            return Estimate(model, "by least squares")

        def _system(self):
            build = Builder(self.inputs)
            a, b = (build.param(name, value) for name, value in self._values.items())
            x = build.state("x", 0.0)
            build.update("x", a * x + b * np.tanh(build.input(self.inputs[0])))
            return build.system({self.outputs[0]: x})

    train, test = record(0), record(1)[15:]
    model = Saturating().fit(fr.Data(train.u, np.where(np.arange(300) == 77, -999, train.y), dt=1), time_limit=5)
    assert model.params == pytest.approx({"a": 0.8, "b": 0.4}, abs=0.01)
    assert "row 77" in str(model)
    assert model.score(test).nmse < 0.1
    assert np.std(model.predict(test)[5:] - test.y[5:]) < 0.02
    lower, _, upper = model.bands(test)
    assert np.mean((lower < test.y) & (test.y < upper)) == pytest.approx(0.95, abs=0.05)
    assert model.step_response(level=0).y[-1] == pytest.approx(2 * np.tanh(1), rel=0.02)

    model.save(tmp_path / "model.json")
    loaded = fr.load(tmp_path / "model.json")
    assert (type(loaded), str(loaded)) == (Saturating, str(model))
    np.testing.assert_array_equal(loaded.simulate(test), model.simulate(test))

    assert "In free run on 235 held-out samples" in fr.report(model, train, test)
    assert fr.cross_validate([Saturating(), fr.Linear(1)], train)[0].name == "Saturating"
    assert r"x[k+1] &= a \, x[k] + b \, \tanh\left(u[k]\right)" in fr.export.to_latex(model)
    assert fr.export.to_scipy(model, level=0).B.item() == model.params["b"]
    if shutil.which("cc"):
        assert run_in_c(fr.export.to_c(model), test.u, tmp_path) == pytest.approx(model.simulate(test, warmup=0))


class Named(fr.NARX):
    def gain(self):
        return self.terms["u[k-1]"]


def test_a_subclass_of_a_family_comes_back_as_itself(tmp_path):
    model = Named(1, 1, 1).fit(record(0))
    model.save(tmp_path / "model.json")
    for copy in (fr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert (type(copy), copy.gain()) == (Named, model.gain())


def test_a_file_of_a_family_that_is_not_defined_says_so(tmp_path):
    (tmp_path / "model.json").write_text(fr.Linear()._to_json().replace('"linear"', '"Unheard"'))
    with pytest.raises(fr.FreerunError, match="'Unheard'.*import it before loading"):
        fr.load(tmp_path / "model.json")
