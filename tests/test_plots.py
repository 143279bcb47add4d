import io
import subprocess
import sys

import numpy as np
import pytest
import scipy.signal

import freerun as fr

from .plants import lag, lag_record, quadratic, quadratic_signals

QUADRATIC = fr.NARX(terms={"y[k-1]": 0.5, "u[k-1]": 1.0, "u[k-2]^2": 0.1})
NAMES = ["<script>", "=SUM(A1)", "*/", "$x^$", "Température (°C)", "_hidden", r"\$a$"]


@pytest.fixture(scope="module")
def fitted():
    return lag().fit(lag_record(noise=0.05), seed=0, method=fr.optimizers.JADE(population=12, generations=10))


def line(figure, label, panel=0):
    return next(own for own in figure.axes[panel].lines if own.get_label().startswith(label)).get_data()


def test_figures_show_in_a_notebook_without_pyplot():
    code = """
import sys, freerun as fr
fr.plots, fr.report
assert "matplotlib" not in sys.modules
assert fr.plots.data(fr.Data([1, 2, 3]))._repr_png_().startswith(b"\\x89PNG")
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_a_long_record_is_thinned_and_keeps_its_peaks():
    y = np.random.default_rng(0).normal(size=1_000_003)
    y[[123_457, 123_458, 1_000_001]], y[500_000:600_000] = (50, -60, 70), np.nan
    times, values = fr.plots.data(fr.Data(None, y)).axes[0].lines[0].get_data()
    assert len(values) < 2100
    np.testing.assert_array_equal(values, y[times.astype(int)])
    assert {50, -60, 70} <= set(values)
    assert np.isnan(values).any()
    _, dots = fr.plots.hysteresis(fr.Data(np.sin(np.arange(len(y))), y)).axes[0].lines[0].get_data()
    assert {50, -60, 70} <= set(dots)


def test_the_simulation_shows_the_free_run_its_band_and_its_residual(fitted):
    data = lag_record(seed=1, noise=0.05)
    figure, (lower, run, upper) = fr.plots.simulation(fitted, data), fitted.bands(data)
    np.testing.assert_array_equal(line(figure, "free run"), [data.t, run])
    np.testing.assert_array_equal(figure.axes[1].lines[0].get_ydata(), data.y - run)
    assert set(figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]) == {*lower, *upper}


def test_a_diverged_run_is_marked_and_leaves_the_measurements_in_view():
    data, model = fr.Data(*quadratic_signals(200)), QUADRATIC.with_params(**{"y[k-1]^2": 2})
    figure = fr.plots.simulation(model, data)
    assert line(figure, "diverged")
    assert np.abs(figure.axes[0].get_ylim()).max() < 10
    assert figure._repr_png_()
    assert "diverged" in fr.plots.horizon(fr.validate(model, data)).axes[0].get_title()
    assert line(fr.plots.static_curve(model, span=(-1, 1)), "does not settle")


def test_the_step_response_of_a_lag():
    t, y = line(fr.plots.step_response(lag(2, 3), size=0.5, dt=0.05), "to 0.5")
    assert y == pytest.approx(0.75 * (1 - np.exp(-2 * t)), abs=1e-4)


@pytest.mark.parametrize(
    ("model", "level", "numerator"),
    [
        (QUADRATIC.with_params(**{"u[k-2]^2": 0}), None, [0, 1]),
        (QUADRATIC, 2, [0, 1, 0.4]),
        (quadratic().with_params(a=0.5, b=1, c=0.1), -1, [0, 1, -0.2]),
    ],
)
def test_the_frequency_response_is_that_of_the_linearised_model(model, level, numerator):
    gain, phase = (axes.lines[0] for axes in fr.plots.frequency_response(model, level=level).axes)
    _, expected = scipy.signal.freqz(numerator, [1, -0.5], gain.get_xdata(), fs=1)
    assert 10 ** (gain.get_ydata() / 20) * np.exp(1j * np.radians(phase.get_ydata())) == pytest.approx(expected)


def test_static_curves():
    u, y = fr.plots.static_curve(QUADRATIC, span=(-2, 3)).axes[0].lines[0].get_data()
    assert y == pytest.approx(2 * u + 0.2 * u**2)
    data = lag_record()
    blocks = fr.Wiener(1, fr.Polynomial(2)).fit(fr.Data(data.u, data.y + data.y**2), seed=0)
    z, w = fr.plots.static_curve(blocks).axes[0].lines[0].get_data()
    assert (z[0], z[-1], *w) == pytest.approx((*blocks.curve.span, *blocks.curve(z)))
    assert line(fr.plots.frequency_response(blocks), "block 0")


def test_results_are_drawn_as_they_are(fitted):
    data = lag_record(noise=0.05)
    np.testing.assert_array_equal(line(fr.plots.convergence(fitted), "best")[1], fitted.search.history.best)
    profile, checked = fitted.profile(data, "a"), fr.validate(fitted, data)
    assert line(fr.plots.profile(profile), "95 % limit")[1][0] == pytest.approx(3.841, abs=1e-3)
    assert line(fr.plots.horizon(checked), "prediction")[1][0] == checked.one_step.rmse
    assert len(fr.plots.correlations(checked).axes) == 5
    posterior = fitted.posterior(data, particles=400, seed=0)
    np.testing.assert_array_equal(
        fr.plots.posterior(posterior).axes[1].lines[0].get_data(), [posterior.samples["a"], posterior.samples["b"]]
    )
    assert "<td" in posterior._repr_html_()
    assert "&lt;b&gt;" in fr.average({"<b>": posterior})._repr_html_()
    narx = fr.NARX(1, 2, 2).fit(data)
    assert line(fr.plots.trade_off(narx), "chosen")[0][0] == len(narx.terms)


def test_names_stay_text():
    from xml.etree import ElementTree

    import matplotlib

    signals = np.random.default_rng(0).normal(size=(len(NAMES), 50))
    ranking = fr.compare(dict.fromkeys(NAMES, QUADRATIC), fr.Data(*signals[:2]))
    for figure in (fr.plots.data(fr.Data(dict(zip(NAMES, signals, strict=True)))), fr.plots.ranking(ranking)):
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure.savefig(image := io.BytesIO(), format="svg")
        assert set(NAMES) <= {text.strip() for text in ElementTree.fromstring(image.getvalue()).itertext()}


def test_a_notebook_typesets_equations():
    assert fr.plots.equations(QUADRATIC)._repr_latex_() == f"$$\n{fr.export.to_latex(QUADRATIC)}\n$$"


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda: fr.plots.convergence(QUADRATIC), "no search history"),
        (lambda: fr.plots.trade_off(QUADRATIC), "no rivals"),
        (lambda: fr.plots.horizon(QUADRATIC), "fr.validate"),
        (lambda: fr.plots.ranking([QUADRATIC]), "fr.compare"),
        (lambda: fr.plots.static_curve(QUADRATIC), "span="),
        (lambda: fr.plots.step_response(QUADRATIC, input="v"), "no input called 'v'"),
        (lambda: fr.plots.hysteresis(fr.Data(None, [1, 2])), "needs an input"),
        (lambda: fr.plots.frequency_response(QUADRATIC, frequencies=[0, 0.1]), "above zero"),
        (lambda: fr.plots.frequency_response(fr.NARX(terms={"y[k-1]": 1, "u[k]^2": 1}), level=1), "does not settle"),
    ],
)
def test_bad_input_is_refused(plot, message):
    with pytest.raises(fr.FreerunError, match=message):
        plot()
