import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import freerun as fr
from freerun._excitation.study import Noise


def cubic_lag(outputs=("y",)):
    return fr.ODE(
        lambda x, u, p: {"y": u.u - p.a * x.y - p.b * x.y**3, "slow": x.y - x.slow},
        {"y": 0.0, "slow": 0.0},
        {"a": (0.1, 10), "b": (0, 10)},
        ["u"],
        list(outputs),
    )


LAG = cubic_lag()
STEPS = fr.Data(fr.signals.steps(300, seed=0), dt=0.1, hold="zoh")
CHIRP = fr.Data(fr.signals.chirp(300, 0.1, band=(0, 0.5)), dt=0.1, hold="smooth")


def run_study(**changes):
    arguments = {
        "system": LAG.with_params(a=1, b=2),
        "signals": {"steps": STEPS},
        "levels": [1],
        "linear": LAG.with_params(b=0),
        "nonlinear": LAG,
        "noise": 0.01,
        "seed": 0,
    }
    return fr.excitation_study(**arguments | changes)


@pytest.fixture(scope="module")
def study():
    return run_study(signals={"steps": STEPS, "chirp": CHIRP}, levels={"steps": [1, 0.02, 3], "chirp": [0.02]}, runs=2)


def test_the_nonlinearity_shows_only_when_driven_hard(study):
    assert study.identifiable_from == {"steps": 1, "chirp": None}
    for trial in study["steps"][1:]:
        assert np.sqrt(np.mean(trial.data.u**2)) == pytest.approx(trial.level)
        assert trial.nonlinear_nmse[0] == pytest.approx(trial.noise_nmse, rel=0.25)
        assert trial.estimates()["b"] == pytest.approx([2, 2], rel=0.05)
        assert list(trial.estimates("linear")) == ["a"]


def test_a_level_counts_only_if_all_higher_ones_do(study):
    trials = [replace(trial, chance=chance) for trial, chance in zip(study["steps"], [1, 0.9, 1], strict=True)]
    assert replace(study, trials=tuple(trials)).identifiable_from == {"steps": 3}


def test_a_linear_system_shows_no_nonlinearity_under_coloured_noise():
    found = run_study(system=LAG.with_params(a=1, b=0), levels=[0.1, 0.3, 1, 3], noise_band=(0, 0.3))
    assert max(trial.chance for trial in found.trials) < 0.9


@pytest.mark.parametrize("band", [None, (0, 0.05)])
def test_the_chance_is_how_often_repeats_are_won(band):
    random, noise = np.random.default_rng(0), Noise(np.array([1.0, 30.0]), band, 1.0)
    wave = np.sin(2 * np.pi * np.arange(400) / 100)[:, None]
    errors, rival = wave * [0.02, 1.0], wave * [0.15, -4.0]
    draws = np.array([noise.draw(400, random) for _ in range(1000)])
    own, other = (np.sum(((draws - run) / noise.rms) ** 2, axis=(1, 2)) for run in (errors, rival))
    assert noise.chance_of_winning(errors, rival) == pytest.approx(np.mean(own < other), abs=0.04)
    assert noise.chance_of_winning(errors, errors) == noise.chance_of_winning(errors * np.nan, rival) == 0
    assert noise.chance_of_winning(errors, rival * np.nan) == 1


def test_outputs_are_matched_by_name():
    system, reordered = cubic_lag(["y", "slow"]), cubic_lag(["slow", "y"])
    models = {"system": system.with_params(a=1, b=2), "linear": system.with_params(b=0), "nonlinear": reordered}
    assert run_study(**models, noise=[0.01, 0.02]).identifiable_from == {"steps": 1}


def test_a_drawn_seed_repeats_the_study_and_options_reach_the_fit():
    options = {"nonlinear_options": {"method": fr.optimizers.JADE(10, 5), "polish": False}}
    first = run_study(seed=None, **options)
    assert str(run_study(seed=first.seed, **options)) == str(first)
    assert first.trials[0].nonlinear[0].search.status == "generations"


def test_it_prints_and_plots(study):
    assert "steps: the nonlinearity is identifiable from a level of 1\n" in str(study)
    assert "chirp: the nonlinearity is identifiable at none" in str(study)
    errors, estimates = study.plot_errors(power=True), study.plot_estimates("steps")
    assert [axes.get_title() for axes in errors.axes] == ["steps", "chirp"]
    assert errors.axes[0].lines[1].get_xdata().tolist() == pytest.approx([4e-4, 4e-4, 1, 1, 9, 9])
    assert [axes.get_ylabel() for axes in estimates.axes] == ["a", "b"]
    estimates.savefig(io.BytesIO(), dpi=20)
    with pytest.raises(fr.FreerunError, match="Did you mean 'steps'"):
        study.plot_errors("step")


def test_importing_freerun_loads_nothing_heavy():
    code = "import sys, freerun; assert not {'matplotlib', 'scipy', 'pooch'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"system": LAG}, "no value yet"),
        ({"linear": None}, "linear must be a model"),
        ({"signals": [STEPS]}, "dict of name to record"),
        ({"signals": {"raw": np.ones(9)}}, "'raw' is not a record"),
        ({"signals": {"still": fr.Data(np.zeros(9), dt=1)}}, "no input to scale"),
        ({"levels": [0, 1]}, "levels for 'steps' must be"),
        ({"levels": {"step": [1]}}, "no signal called 'step'"),
        ({"noise": 0}, "noise must be"),
        ({"noise": [1, 2]}, "noise has 2 values"),
        ({"noise_band": (0, 375)}, "half the sample rate"),
        ({"confidence": 95}, "confidence must lie"),
        ({"linear_options": {"seed": 1}}, "other than seed"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(fr.FreerunError, match=message):
        run_study(**changes)


def test_a_level_at_which_the_system_diverges_is_named():
    with pytest.warns(fr.FreerunWarning), pytest.raises(fr.FreerunError, match="'steps' at a level of 1"):
        run_study(system=LAG.with_params(a=1, b=-5))
