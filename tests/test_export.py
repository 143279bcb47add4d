"""Exports: C is compiled and run beside `simulate`, and the rest is checked against closed forms and runs."""

import ctypes
import itertools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sympy
from scipy import signal

import freerun as fr

SAVED = {path.stem.removesuffix("-v1"): path for path in sorted(Path(__file__).parent.glob("saved_models/*.json"))}
FLAGS = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
NAMES = ["<script>", "=SUM(A1)", "*/", "/*", "??/", "end\\", "two\nlines", "Température (°C)", "a$b @c ^d 5%"]
DRIVER = """
void run(const double *u, double *y, int *statuses, int samples) {
    static model_state s;
    int k;
    model_init(&s);
    for (k = 0; k < samples; k++) statuses[k] = model_step(&s, u + k * MODEL_INPUTS, y + k * MODEL_OUTPUTS);
}
"""
U = np.random.default_rng(0).uniform(-1, 1, (200, 2))
BUILDS = itertools.count()


def cc(*arguments):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler called cc")
    done = subprocess.run(["cc", *FLAGS, *map(str, arguments), "-lm"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:2000]


@pytest.fixture
def run_c(tmp_path):
    """Gives the outputs and the statuses from the end of the latency on, and the latency."""

    def run(model, u, **options):
        source, path = fr.export.to_c(model, **options), tmp_path / f"model{next(BUILDS)}.c"
        assert re.findall(r"#include (.*)", source) == ["<math.h>"]
        path.write_text(source + DRIVER, encoding="utf-8")
        cc("-shared", "-fPIC", path, "-o", path.with_suffix(".so"))
        u, y, statuses = np.ascontiguousarray(u, float), np.zeros((len(u), len(model.outputs))), np.zeros(len(u), "i")
        ctypes.CDLL(str(path.with_suffix(".so"))).run(u.ctypes, y.ctypes, statuses.ctypes, len(u))
        latency = int(re.search(r"#define MODEL_LATENCY (\d+)", source)[1])
        assert f"Latency in samples: {latency}." in source
        assert (statuses[:latency] == 1).all()
        return y[latency:], statuses[latency:], latency

    return run


@pytest.fixture
def gap(run_c):
    """The largest difference between C and `simulate`, as a share of each output's range."""

    def measure(model, u, dt=None, latency=0, is_checked=False, **options):
        named = dict(zip(model.inputs, np.reshape(u, (len(u), -1)).T, strict=False))
        data = fr.Data(named, dt=dt, hold=options.get("hold")) if named else fr.Data(None, u, dt=dt)
        found, statuses, late = run_c(model, u, dt=dt, data=data if is_checked else None, **options)
        wanted = model.simulate(data, warmup=0).reshape(len(u), -1)[: len(found)]
        assert late == latency
        assert not statuses.any()
        return (np.abs(found - wanted) / np.ptp(wanted, axis=0)).max()

    return measure


def duffing(**options):
    def equations(x, u, p):
        return {"y": x.v, "v": u.f - p.c * x.v * abs(x.v) - 0.5 * x.v - p.k * x.y - x.y**3}

    params = {"c": 0.3, "k": 4.0} | options.pop("params", {})
    return fr.ODE(equations, {"y": 0.1, "v": 0.0}, params, ["f"], ["y"], **options)


def tank(extra=0.0):
    return fr.ODE(
        lambda x, u, p: {"h": u.u + extra * u.u**2 - p.a * np.sqrt(x.h)},
        {"h": 1.0},
        {"a": 0.5},
        ["u"],
        limits={"h": (0, 4)},
    )


@pytest.fixture(scope="module")
def two_by_two():
    y = np.zeros_like(U)
    for k in range(2, len(U)):
        y[k] = 0.5 * y[k - 1] + [0.2 * y[k - 1, 1] + U[k - 1, 0], np.sin(2 * U[k - 2, 1]) - 0.2 * y[k - 2, 0] * U[k, 0]]
    return fr.Data(U + 3, y + 20 + 0.01 * np.random.default_rng(1).normal(size=y.shape), dt=0.5)


@pytest.fixture(scope="module")
def process(two_by_two):
    return fr.GPNARX(y_lags=2, u_lags=2, kernel="matern32+matern52+linear").fit(two_by_two[:90], threads=1)


@pytest.mark.parametrize("family", SAVED)
@pytest.mark.filterwarnings("ignore:The run goes far beyond")
def test_c_follows_every_family(family, run_c):
    model, u = fr.load(SAVED[family]), 0.6 + U[:, 0] / 3
    found, statuses, _ = run_c(model, u, dt=0.1 if family.startswith("ode") else None)
    wanted = model.simulate(fr.Data(u, dt=0.1 if family.startswith("ode") else None), warmup=0).reshape(len(u), -1)
    assert not statuses.any()
    share = 1e-5 if family.startswith(("ode", "grey")) else 1e-11
    assert np.abs(found - wanted[: len(found)]).max() < share * np.ptp(wanted)


@pytest.mark.parametrize("integrator", [None, "euler", "heun", "rk3", "rk4", "rk5", "rosenbrock"])
def test_c_takes_each_integrators_own_steps(integrator, gap):
    assert gap(duffing(integrator=integrator, substeps=3), U[:, 0], 0.1, 1, hold="linear") < 1e-12


@pytest.mark.parametrize(
    ("hold", "delay", "latency"),
    [
        *[("zoh", delay, 0) for delay in (0.0, 0.03, 0.3, 0.47)],
        *[("linear", 0.03, 1), ("linear", 0.3, 0), ("linear", 0.47, 0)],
        *[("smooth", 0.0, 8), ("smooth", 0.03, 8), ("smooth", 0.3, 5), ("smooth", 1.27, 0)],
    ],
)
def test_c_holds_and_delays_its_inputs(hold, delay, latency, gap):
    model = duffing(params={"late": delay}, delays={"f": "late"} if delay else None)
    assert gap(model, U[:, 0], 0.1, latency, True, hold=hold) < 1e-10


def test_c_takes_a_hold_for_each_input_and_the_time(gap):
    def equations(x, u, p):
        return {"x": u.a * np.cos(u.t) - x.x + np.where(u.t >= 3.0, u.b, 0)}

    model = fr.ODE(equations, {"x": 0.0}, inputs=["a", "b"], outputs=lambda x, u, p: {"y": x.x + u.b, "z": u.t})
    data = {"u": U, "dt": 0.1, "latency": 8, "hold": {"a": "smooth", "b": "zoh"}}
    assert gap(model, **data, is_checked=True) < 1e-11
    assert gap(model, **data) < 1e-4


def test_c_sticks_under_dry_friction_and_keeps_to_limits(gap):
    friction = fr.ODE(
        lambda x, u, p: {"v": u.f - 0.5 * np.sign(x.v) - x.v},
        {"v": 0.0},
        inputs=["f"],
        outputs=lambda x, u, p: {"v": x.v, "friction": 0.5 * np.sign(x.v)},
        substeps=8,
    )
    assert gap(friction, np.repeat(U[:20, 0], 10), 0.1) < 1e-9
    assert gap(tank(), np.repeat([2.0, 0.0, 0.3], 60), 0.25) < 1e-4


def test_c_runs_stiff_equations_and_ones_that_turn_stiff(gap):
    stiff = fr.ODE(
        lambda x, u, p: {"a": 1e7 * (u.u - x.a), "b": x.a - x.b * abs(x.b)}, {"a": 0, "b": 0}, None, ["u"], ["b"]
    )
    assert gap(stiff, U[:, 0], 0.1, is_checked=True) < 1e-11
    assert gap(stiff, U[:, 0], 0.1) < 1e-4
    # The test signal never reaches the inputs at which this one is stiff.
    later = fr.ODE(lambda x, u, p: {"x": (1 + u.u**8) * (u.u - x.x)}, {"x": 0.0}, inputs=["u"])
    assert gap(later, np.repeat([0.5, 9.0, 0.2], 30), 0.1) < 1e-4


def test_c_of_a_fit_keeps_its_hold_sample_time_and_scale(gap):
    truth, u = duffing(), 1e4 * signal.lfilter([0.5], [1, -0.7], U[:, 0])
    model = fr.ODE(
        lambda x, u, p: {"y": x.v, "v": 1e-4 * u.f - 0.3 * x.v * abs(x.v) - 0.5 * x.v - p.k * x.y - x.y**3},
        {"y": (-1, 1), "v": 0.0},
        {"k": (1, 9)},
        ["f"],
        ["y"],
    )
    y = truth.simulate(fr.Data(u / 1e4, dt=0.2, hold="linear"))
    fitted = model.fit(fr.Data({"F (N)": u}, y, dt=0.2), seed=0, threads=1)
    assert gap(fitted, u, latency=1) < 1e-5
    assert gap(fitted, u, dt=0.05, latency=1) < 1e-5
    assert '"f", fitted to the column "F (N)"' in fr.export.to_c(fitted)


def test_c_has_every_operation(gap):
    def outputs(x, u, p):
        a, b = u.a, u.b
        one = [np.floor(3 * a), np.sign(a), np.expm1(a), np.log1p(a * a), np.log(2 + a), np.tanh(a), np.tan(a), -a]
        two = [np.arctan2(a, b), (2 + a) ** b, np.minimum(a, b), np.maximum(-0.5, b), np.exp(a) / np.sqrt(2 + b)]
        logic = [(a < b) ^ (b <= 0), (a > 0) & ~(b > 0), (np.floor(a) == 0) | (np.floor(b) != 0), np.minimum(a, np.inf)]
        return {f"y{n}": value for n, value in enumerate([*one, *two, *logic, x.x, np.where(a > 0, np.sqrt(a), -1)])}

    model = fr.Discrete(
        lambda x, u, p: {"x": x.x + u.a * np.sin(u.t)}, {"x": 0}, None, ["a", "b"], outputs, limits={"x": (-1, 1)}
    )
    assert gap(model, U, 0.3) < 1e-13


def test_c_runs_without_inputs_or_states(gap):
    assert gap(fr.ODE(lambda x, u, p: {"y": -x.y}, {"y": 1.0}), U[:, 0], 0.1) < 1e-5
    assert gap(fr.ODE(lambda x, u, p: {}, {}, None, ["u"], lambda x, u, p: {"y": u.u**2}), U[:, 0], 0.1) < 1e-15
    assert gap(fr.NARX(terms={"y[k-1]": 1.0, "1": 0.5}), U[:, 0]) < 1e-15


@pytest.mark.parametrize(
    "model",
    [
        fr.NARX(terms={"y[k-1]": 0.5, "u[k]": 1.0, "y[k]*u[k-1]^2": -0.4, "y[k]*y[k-2]^2": -0.1, "e[k-1]": 0.3}),
        fr.NARX(
            terms={"y[k-2]": 0.3, "bend": 0.4, "1": 1.0}, extra_terms=lambda y, u, k: {"bend": abs(y[k - 1] - u[k - 3])}
        ),
        fr.NARX(terms={"y[k-1]": 1.0, "u[k-1]": 0.1}),
        fr.NARX(terms={"y[k-1]": 0.9999, "u[k-1]": 0.1}),
        fr.NARX(terms={"u[k]": 2.0}),
    ],
    ids=["rational", "own terms", "integrator", "slow", "static"],
)
def test_c_starts_a_narx_model_settled(model, gap):
    assert gap(model, U[:, 0]) < 1e-8


def test_c_runs_several_channels(two_by_two, process, gap):
    narx = fr.NARX(y_lags=2, u_lags=2, degree=2, n_terms=5).fit(two_by_two, method=fr.narx.FROLS(), threads=1)
    assert gap(narx, U + 3) < 1e-11
    assert gap(process, U + 3) < 1e-8


def test_each_process_in_an_average_runs_on_its_own_past(gap):
    y = np.tanh(signal.lfilter([0, 0.5], [1, -0.8], U[:, 0])) + 0.1 * U[:, 1]
    model = fr.GPNARX().fit(fr.Data(U[:120, 0], y[:120]), threads=1)
    assert len(model.lags) > 1
    assert gap(model, U[:, 1]) < 1e-8
    assert small_signal_gap(model, 0.1) < 1e-4
    assert fr.export.to_latex(model).count("operatorname{GP}") == len(model.lags)


@pytest.fixture(scope="module")
def grey_boxes():
    u = np.repeat(0.6 + U[:40, 0] / 3, 4)
    white = duffing(hidden=lambda x, u, p: {"power": u.f * x.v})
    y = white.simulate(fr.Data(u + 0.5 * u**2, dt=0.3, hold="linear"))
    data, black = fr.Data(u, y, dt=0.3, hold="linear"), fr.Linear(2, delay=0)
    white = white.with_params(k=(3, 5)).fit(data, seed=0, threads=1)
    lagged = fr.Linear(1, delay=1).fit(data, threads=1)
    gp = fr.GPNARX(y_lags=1, u_lags=1)
    return {
        "linear": fr.GreyBox(white, black, "residual").fit(data, seed=0, polish=False, threads=1),
        "process": fr.GreyBox(white, gp, "feature").fit(data, seed=0, polish=False, threads=1),
        "lagged": fr.GreyBox(lagged, gp, "residual").fit(data, seed=0, polish=False, threads=1),
    }


@pytest.mark.filterwarnings("ignore:The run goes far beyond")
@pytest.mark.parametrize("kind", ["linear", "process", "lagged"])
def test_c_fades_a_grey_boxs_correction_outside_its_training_range(kind, grey_boxes, gap):
    u = np.repeat(0.6 + U[:50, 1] * np.linspace(0.2, 1, 50), 4)
    assert gap(grey_boxes[kind], u, latency=int(kind != "lagged"), is_checked=True) < 1e-8


def test_a_grey_box_with_no_black_part_keeps_its_sample_time(gap):
    u = 0.6 + U[:, 0] / 3
    model = fr.GreyBox(tank()).fit(fr.Data(u, tank().simulate(fr.Data(u, dt=0.25)), dt=0.25), seed=0)
    assert "#define MODEL_DT 0.25" in fr.export.to_c(model)
    assert gap(model, u, 0.25) < 1e-5
    assert fr.export.to_scipy(model, level=0.6).dt == 0.25
    assert fr.export.to_sympy(model) == fr.export.to_sympy(tank())


def test_a_step_that_could_not_be_checked_is_warned_of():
    ringing = fr.ODE(lambda x, u, p: {"y": x.v, "v": -1e6 * x.y}, {"y": 1.0, "v": 0.0})
    with pytest.warns(fr.FreerunWarning, match="still changes at the finest step"):
        assert "the finest tried" in fr.export.to_c(ringing, dt=1).replace("\n *", "")


def test_c_delays_a_block_model(gap):
    y = np.tanh(signal.lfilter([0, 0, 0, 0, 0.5], [1, -0.6], U[:, 0]))
    model = fr.Wiener(1, nonlinearity=fr.Polynomial(3), delay=3).fit(fr.Data(U[:, 0], y), seed=0, threads=1)
    assert gap(model, U[:, 1]) < 1e-13
    assert small_signal_gap(model, 0.3) < 1e-5


def test_c_reports_divergence_at_the_same_sample(run_c):
    model = fr.Discrete(lambda x, u, p: {"h": x.h**2, "y": u.u}, {"h": 2.0, "y": 0.0}, None, ["u"], ["y"])
    with pytest.warns(fr.FreerunWarning, match="diverged at sample 10"):
        model.simulate(fr.Data(U[:20, 0]))
    assert run_c(model, U[:20, 0])[1].tolist() == [0] * 10 + [2] * 10


def test_two_models_link_into_one_program(tmp_path):
    for name, family in [("plant", "grey_box"), ("Sensor2", "wiener_hammerstein")]:
        (tmp_path / f"{name}.c").write_text(fr.export.to_c(fr.load(SAVED[family]), name=name), encoding="utf-8")
    (tmp_path / "main.c").write_text(
        '#define PLANT_DECLARATIONS_ONLY\n#include "plant.c"\n#include "Sensor2.c"\n'
        "int main(void) { plant_state a; Sensor2_state b; double u = 0.5, y, z; plant_init(&a); Sensor2_init(&b);\n"
        "return plant_step(&a, &u, &y) + Sensor2_step(&b, &u, &z); }\n"
    )
    cc("-O2", tmp_path / "main.c", tmp_path / "plant.c", "-o", tmp_path / "main")
    assert subprocess.run([tmp_path / "main"]).returncode == 0


def test_names_stay_text(run_c):
    def equations(x, u, p):
        return {f"x{n}": p[f"p{n}"] * u[n] - x[f"x{n}"] for n in NAMES}

    model = fr.ODE(equations, {f"x{n}": 0.0 for n in NAMES}, {f"p{n}": 1.0 for n in NAMES}, NAMES)
    assert not run_c(model, np.ones((5, len(NAMES))), dt=0.1)[1].any()
    source, latex = fr.export.to_c(model, dt=0.1), fr.export.to_latex(model)
    assert all(f'"{name}"' in source for name in ["<script>", "=SUM(A1)", "Température (°C)", "a$b @c ^d 5%"])
    assert "SUM" not in re.sub(r"/\*.*?\*/", "", source, flags=re.DOTALL)
    assert r"\text{Température (°C)}" in latex
    assert r"\text{end}{\backslash}" in latex
    assert not re.search(r"<script|(?<!\\)[%$]|two\n", latex)
    assert {f.name for e in fr.export.to_sympy(model) for f in e.atoms(sympy.core.function.AppliedUndef)} > set(NAMES)


@pytest.mark.parametrize(
    ("export", "message"),
    [
        (lambda: fr.export.to_c("model.json"), "not a str.*fr.load"),
        (lambda: fr.export.to_c(duffing(), dt=0.1, name="my model"), "C name"),
        (lambda: fr.export.to_c(duffing()), "Give dt="),
        (lambda: fr.export.to_c(duffing(), dt=-1), "above zero"),
        (lambda: fr.export.to_c(duffing(), dt=1, hold="cubic"), "no hold called 'cubic'"),
        (lambda: fr.export.to_c(duffing(params={"k": (1, 2)}), dt=1), r"no value yet for \['k'\]"),
        (lambda: fr.export.to_c(fr.ODE(lambda x, u, p: {"y": x.y**2}, {"y": 1.0}), dt=1), "No step could be checked"),
        (lambda: fr.export.to_c(fr.load(SAVED["linear"]), dt=7), "steps by 0.1, not 7"),
        (lambda: fr.export.to_c(fr.load(SAVED["narx"]), substeps=2), "for differential equations"),
        (lambda: fr.export.to_scipy(fr.load(SAVED["ode-with-delay"])), "cannot hold a delay"),
        (lambda: fr.export.to_scipy(tank(), level=5), "'h' is pressed against its limit"),
        (lambda: fr.export.to_scipy(tank()), "no finite slope at 'h'"),
        (lambda: fr.export.to_scipy(tank(), level={"v": 1}), "no input called 'v'"),
        (lambda: fr.export.to_scipy(fr.NARX(terms={"y[k-1]^2": 1, "u[k]": 1}), level=1), "no equilibrium"),
        (lambda: fr.export.to_scipy(fr.load(SAVED["wiener"]), state={}), "for white boxes"),
        (lambda: fr.export.to_scipy(fr.ODE(lambda x, u, p: [u.u - np.sign(x.v)], {"v": 0}, None, "u")), "jump"),
        (lambda: fr.export.to_scipy(fr.ODE(lambda x, u, p: [u.u - u.t * x.v], {"v": 0}, None, "u")), "the time"),
        (lambda: fr.export.to_sympy(fr.load(SAVED["gpnarx"])), "training points"),
        (lambda: fr.export.to_sympy(fr.load(SAVED["grey_box"])), r"\.white"),
    ],
)
def test_refusals_name_the_cause(export, message):
    with pytest.raises(fr.FreerunError, match=message):
        export()


@pytest.mark.parametrize("model", [fr.NARX(), fr.Linear(), fr.Wiener(1), fr.GPNARX(), fr.GreyBox(tank())], ids=type)
@pytest.mark.parametrize("export", ["to_c", "to_scipy", "to_latex"])
def test_an_unfitted_model_is_refused(model, export):
    with pytest.raises(fr.FreerunError, match="has not been fitted"):
        getattr(fr.export, export)(model)


def small_signal_gap(model, level, dt=None, wait=400):
    """Between the linearisation and the difference of two runs about the level, as a share of its range."""
    system, u = fr.export.to_scipy(model, level=level, dt=dt), U[:60, : len(model.inputs)]
    up, down = (
        model.simulate(fr.Data(level + np.r_[np.zeros((wait, u.shape[1])), size * u], dt=dt, hold="zoh"))[wait:]
        for size in (1e-4, -1e-4)
    )
    wanted = (up - down).reshape(len(u), -1) / 2e-4
    return np.abs(signal.dlsim(system, u)[1] - wanted).max() / np.ptp(wanted)


@pytest.mark.parametrize("family", SAVED)
def test_a_linearisation_follows_small_signals(family):
    assert small_signal_gap(fr.load(SAVED[family]), 0.6, 0.1 if family.startswith("ode") else None, 3000) < 2e-4


def test_linearisations_of_several_channels_delays_and_grey_boxes(process, grey_boxes):
    assert small_signal_gap(process, 3.2) < 1e-4
    assert small_signal_gap(duffing(params={"late": 0.47}, delays={"f": "late"}, substeps=100), 1.0, 0.2) < 2e-4
    assert all(small_signal_gap(model, 0.6) < 2e-4 for model in grey_boxes.values())


def test_linear_models_are_exact_even_if_they_never_settle():
    model = fr.NARX(terms={"y[k-1]": 1.5, "y[k-2]": -0.5, "u[k]": 0.25, "u[k-1]": 2.0, "1": 3.0})
    found = fr.export.to_scipy(model, level=7).to_tf()
    np.testing.assert_allclose([found.num, found.den], [[0.25, 2, 0], [1, -1.5, 0.5]], atol=1e-14)
    mass = fr.ODE(lambda x, u, p: {"y": x.v, "v": (u.f + x.y) / p.m}, {"y": 1, "v": 0}, {"m": 4}, ["f"], ["y"])
    system = fr.export.to_scipy(mass, level=1)
    assert system.dt is None
    assert [m.tolist() for m in (system.A, system.B, system.C)] == [[[0, 1], [0.25, 0]], [[0], [0.25]], [[1, 0]]]
    assert fr.export.to_scipy(fr.NARX(terms={"u[k]": 2.0})).D.tolist() == [[2]]


def test_an_ode_is_linearised_where_it_settles_or_where_it_is_put():
    # The level settles at (u / a)^2, where the pole is -a^2 / (2 u).
    np.testing.assert_allclose(fr.export.to_scipy(tank(), level=0.8).A, [[-0.25 / 1.6]], rtol=1e-10)
    pendulum = fr.ODE(lambda x, u, p: {"a": x.w, "w": u.u - 9 * np.sin(x.a)}, {"a": 0.3, "w": 0}, None, ["u"])
    np.testing.assert_allclose(fr.export.to_scipy(pendulum, state={"a": np.pi}).A, [[0, 1], [9, 0]])
    with pytest.warns(fr.FreerunWarning, match="does not settle"):
        np.testing.assert_allclose(fr.export.to_scipy(pendulum).A, [[0, 1], [-9, 0]])
    motor = fr.ODE(lambda x, u, p: {"angle": x.w, "w": u.u - x.w * abs(x.w)}, {"angle": 0, "w": 0}, None, ["u"])
    np.testing.assert_allclose(fr.export.to_scipy(motor, level=4).A, [[0, 1], [0, -4]], rtol=1e-7)


def test_a_steep_curve_has_a_slope_and_a_corner_has_none():
    steep = fr.ODE(lambda x, u, p: {"v": u.f - np.tanh(x.v / 1e-8)}, {"v": 0}, None, ["f"])
    np.testing.assert_allclose(fr.export.to_scipy(steep).A, [[-1e8]])
    with pytest.raises(fr.FreerunError, match=r"bend sharply.*'u\[k-1\]' = 0"):
        fr.export.to_scipy(fr.NARX(terms={"size": 1}, extra_terms=lambda y, u, k: {"size": abs(u[k - 1])}))


def test_control_gets_the_names_and_the_sample_time():
    model = fr.load(SAVED["linear"])
    system = fr.export.to_control(model)
    assert (system.dt, system.input_labels, system.output_labels) == (pytest.approx(0.1), ["u"], ["y"])
    np.testing.assert_allclose(system(np.exp(0.2j * np.pi * 0.7)), model.frequency_response(0.7))
    dotted = fr.ODE(lambda x, u, p: {"x.1": u["a.b"] + u.a_b - x["x.1"]}, {"x.1": 0}, None, ["a.b", "a_b"])
    system = fr.export.to_control(dotted)
    assert (system.dt, system.input_labels, system.dcgain().tolist()) == (0, ["a_b_", "a_b"], [[1, 1]])


def test_sympy_has_a_white_boxs_equations():
    t, c, k, late = sympy.symbols("t c k late")
    y, v, f = (sympy.Function(name) for name in "yvf")
    found = fr.export.to_sympy(duffing(params={"late": 0.2}, delays={"f": "late"}, limits={"y": (None, 2)}))
    force = f(t - late) - c * v(t) * abs(v(t)) - 0.5 * v(t) - k * y(t) - y(t) ** 3
    assert found == [sympy.Eq(y(t).diff(t), v(t)), sympy.Eq(v(t).diff(t), force), y(t) <= 2]
    assert fr.export.to_sympy(duffing(), numeric=True)[1].free_symbols == {t}


@pytest.mark.parametrize(
    "family", ["linear", "narx", "wiener", "hammerstein", "hammerstein_wiener", "wiener_hammerstein"]
)
def test_sympys_equations_give_the_free_run(family):
    model, u, k = fr.load(SAVED[family]), np.tile(U[:, 0], 2), sympy.Symbol("k")
    equations = fr.export.to_sympy(model)
    runs = {"u": u} | {equation.lhs.name: np.zeros(len(u)) for equation in equations}
    functions = [{name: run.__getitem__ for name, run in runs.items()}, "math"]
    steps = [(runs[equation.lhs.name], sympy.lambdify(k, equation.rhs, functions)) for equation in equations]
    for sample, (run, step) in itertools.product(range(5, len(u)), steps):
        run[sample] = step(sample)
    np.testing.assert_allclose(runs["y"][-20:], model.simulate(fr.Data(u))[-20:], atol=1e-9)


def test_switches_and_clashing_names_keep_their_meaning():
    model = fr.Discrete(
        lambda x, u, p: {"y": np.where((x.y > 0) & (u.y < 1), p.k, -(x.y - u.y)) + (x.y > 2)},
        {"y": 0},
        {"k": 2e-7},
        ["y"],
        lambda x, u, p: {"y": (-x.y) ** 2},
    )
    update, output = fr.export.to_sympy(model)
    n, y, given = sympy.Symbol("n"), sympy.Function("y"), sympy.Function("y_in")
    assert (update.lhs, output.lhs.name) == (y(n + 1), "y_out")
    assert update.rhs.subs({y(n): 3, given(n): 5}) == 3
    latex = fr.export.to_latex(model)
    assert r"-\left(y[n] - y_{\mathrm{in}}[n]\right) & \text{otherwise}" in latex
    assert r"\left(-y[n]\right)^{2}" in latex
    assert r"k = 2 \times 10^{-7}" in latex


def test_a_repeated_part_is_named_so_that_the_text_stays_short():
    def equations(x, u, p):
        value = x.y
        for _ in range(60):
            value = np.sin(value) + value * np.cos(value)
        return {"y": value}

    model = fr.Discrete(equations, {"y": 0.1})
    assert len(fr.export.to_latex(model)) < 20_000
    assert len(str(fr.export.to_sympy(model))) < 20_000


@pytest.mark.parametrize("family", SAVED)
def test_latex_is_balanced_and_needs_no_sympy(family, monkeypatch):
    monkeypatch.setitem(sys.modules, "sympy", None)
    latex = fr.export.to_latex(fr.load(SAVED[family]))
    assert latex.startswith(r"\begin{aligned}")
    assert (latex.count("{"), latex.count(r"\left")) == (latex.count("}"), latex.count(r"\right"))
    with pytest.raises(fr.FreerunError, match="pip install sympy"):
        fr.export.to_sympy(tank())
