"""The outlier rule: what it finds, what it keeps, and how it names them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import freerun as fr
from freerun._data.clock import from_interval, from_stamps
from freerun._data.experiment import Experiment
from freerun._estimation.outliers import described, find_outliers

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

K = np.arange(1000)
ASSAY_TIMES = np.array([0, 0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 24, 48])
ASSAYS = 100 * (np.exp(-0.5 * ASSAY_TIMES) - np.exp(-6 * ASSAY_TIMES))


def record(y, *inputs, t=None):
    clock = from_interval(None, len(y)) if t is None else from_stamps(t)
    return Experiment(clock, inputs, (None,) * len(inputs), False, np.array(y, dtype=float).reshape(len(y), -1))


def flagged(y, *inputs, t=None):
    return np.flatnonzero(find_outliers([record(y, *inputs, t=t)])[0]).tolist()


def lag(u, pole, delay=1):
    return lfilter([0] * delay + [1 - pole], [1, -pole], u)


def fast_plant(noise=0.01):
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, 500)
    return 2 * lag(u, 0.5) + 0.2 * lag(u**2, 0.5, 2) + noise * rng.standard_normal(500), u


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("code", [-999, 32767, 1.7e308, -1.7e308])
@pytest.mark.parametrize(
    "rows", [[70], [0], [499], [0, 1, 2], range(200, 230), range(5, 500, 10), [30, 32, 300, 301]], ids=str
)
def test_an_error_code_is_found_wherever_it_is_and_however_long_it_is_held(rows, code, noise):
    y, u = fast_plant(noise)
    y[list(rows)] = code
    assert flagged(y, u) == list(rows)


def test_different_codes_and_a_burst_are_found_together():
    y, u = fast_plant()
    y[[50, 51, 120]] = 32767, -999, 9999
    y[300:304] = 400, -350, -500, 450
    assert flagged(y, u) == [50, 51, 120, 300, 301, 302, 303]


def test_a_dropout_to_zero_is_found_far_from_zero():
    y, u = fast_plant()
    y += 101325
    y[100:120] = 0
    assert flagged(y, u) == list(range(100, 120))


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-200, 0), (-1e300, 0), (1, 101325)])
def test_spikes_within_the_range_of_a_fast_plant_are_found_in_any_units(scale, offset):
    y, u = fast_plant()
    y[[70, 300]] += 1.5, -1.5
    assert flagged(scale * y + offset, scale * u - offset) == [70, 300]


def test_a_spike_of_twelve_noise_deviations_is_found_on_a_slow_plant():
    rng = np.random.default_rng(1)
    u = np.repeat(rng.uniform(-1, 1, 20), 50)
    y = lag(u, 0.95) + 0.01 * rng.standard_normal(1000)
    y[420] += 0.12
    assert flagged(y, u) == [420]


def test_a_code_is_found_just_before_a_quantised_sensor_flicks():
    y = np.round(K / 40)
    y[19] = -999
    assert flagged(y) == [19]


def test_a_step_in_the_input_does_not_excuse_a_later_code():
    u = 1.0 * (K >= 100)
    y = lag(u, 0.97) + 0.01 * np.random.default_rng(2).standard_normal(1000)
    y[250] = -999
    assert flagged(y, u) == [250]


@pytest.mark.parametrize("row", range(12))
def test_a_code_is_found_among_twelve_assays(row):
    y = ASSAYS.copy()
    y[row] = -999
    assert flagged(y, t=ASSAY_TIMES) == [row]


def test_missing_and_unweighted_samples_are_skipped_in_each_output():
    y, u = fast_plant()
    measured = np.column_stack([y, y, np.full(500, np.nan)])
    measured[60:70, 0] = np.nan
    measured[70, 0] = -999
    measured[[200, 300], 1] = -999
    weights = np.ones((500, 3))
    weights[200, 1] = 0
    (mask,) = find_outliers([replace(record(measured, u), weights=weights)])
    assert np.argwhere(mask).tolist() == [[70, 0], [300, 1]]


def clean_records():
    rng = np.random.default_rng(3)
    white = rng.standard_normal(1000)
    noise = 0.003 * rng.standard_normal(1000)
    pulse = 1.0 * (K == 200)
    pulses = 1.0 * np.isin(K, [50, 170, 420, 610])
    steps = np.repeat(rng.uniform(-1, 1, 25), 40)
    logistic = [0.3]
    for _ in K:
        logistic.append(3.9 * logistic[-1] * (1 - logistic[-1]))
    y, u = fast_plant()
    return {
        "gaussian": (rng.standard_normal(200_000),),
        "heavy tails": (rng.standard_t(5, 1000),),
        "proportional": (np.exp(-K / 100) * (1 + 0.1 * white),),
        "rare counts": (rng.poisson(0.02, 1000),),
        "flicking sensor": (np.round(0.17 * white),),
        "constant": (np.ones(1000), np.ones(1000)),
        "far from rest": (y + 5 * 0.5 ** K[:500], u),
        "very far from rest": (y + 500 * 0.1 ** K[:500].clip(0, 99), u),
        "static step at the start": (1.0 * (K > 0) + noise, np.ones(1000)),
        "exact impulse response": (lag(1.0 * (K == 0), 0.1), 1.0 * (K == 0)),
        "delayed pulse": (lag(pulse, 0, 300) + noise, pulse),
        "delayed pulses": (lag(pulses, 0, 300) + noise, pulses),
        "delayed pulse train": (lag(1.0 * (K % 10 == 3), 0, 211) + noise, 1.0 * (K % 10 == 3)),
        "high pass": (np.diff(steps, prepend=steps[0]) + noise, steps),
        "battery": (steps + lag(steps, 0.98) + noise, steps),
        "cube": (lag(white**3, 0) + noise, white),
        "exponential": (lag(np.exp(2 * white), 0) + noise, white),
        "rare saturation": (np.clip(lag(white, 0.5), -1.6, 1.6) + noise, white),
        "chaos": (logistic,),
        "repeated doses": (lag(1.0 * (K % 97 == 5), 0.35) + noise,),
        "level shift and back": (white + 50 * (abs(K - 500) < 20),),
        "late level shift": (white + 50 * (K > 980),),
    }


@pytest.mark.parametrize("name", clean_records())
def test_clean_records_lose_nothing(name):
    assert flagged(*clean_records()[name]) == []


def test_short_clean_records_lose_nothing():
    assert flagged(ASSAYS, t=ASSAY_TIMES) == []
    rng = np.random.default_rng(4)
    for samples in range(1, 120):
        assert flagged(rng.standard_normal(samples), rng.standard_normal(samples)) == []


def test_the_neighbours_of_a_missing_sample_are_kept():
    y, u = fast_plant()
    for row in range(500):
        assert flagged(np.where(K[:500] == row, np.nan, y), u) == []


def test_a_sample_far_in_time_from_both_neighbours_is_kept():
    t = np.concatenate([K[:100], [400], 700 + K[:100]])
    assert flagged(np.sin(np.pi * t / 800) ** 2, t=t) == []


@pytest.mark.parametrize(
    ("file", "inputs", "outputs", "time"),
    [
        ("field/tclab_step_test.csv", "Q1", ["T1", "T2"], "Time"),
        ("field/demo_data.csv", ["Ph", "Ta"], "Ti", 0),
        ("field/multipulse_hppc.xlsx", "Current", "Voltage", "Time"),
        ("field/robot_arm.dat", 0, 1, None),
        ("daisy/winding.dat", [0, 1, 2, 3, 4], [5, 6], None),
        ("cascaded_tanks/dataBenchmark.csv", "uEst", "yEst", None),
    ],
)
def test_measured_records_lose_nothing(data_folder, file, inputs, outputs, time):
    data = fr.read(data_folder / file, inputs, outputs, time)
    experiment = record(data.y, *np.reshape(data.u, (len(data), -1)).T, t=data.t if time else None)
    assert not find_outliers([experiment])[0].any()


def marked(*rows, outputs=1):
    mask = np.zeros((1000, outputs), dtype=bool)
    mask[list(rows), -1] = True
    return mask


def test_outliers_are_named_by_time_and_row():
    assert described([record(K, t=0.1 * K)], [marked(300, *range(500, 520), outputs=2)], ["x", "y"]) == [
        "'y' has outliers at t = 30 (row 300) and t = 50 to 51.9 (rows 500 to 519), which were left out. "
        'loss="squares" keeps them.'
    ]


def test_without_times_an_outlier_is_named_by_row():
    (sentence,) = described([record(K)], [marked(70)], ["y"])
    assert sentence == """'y' has an outlier at row 70, which was left out. loss="squares" keeps it."""


def test_five_places_are_named_with_their_records():
    (sentence,) = described([record(K)] * 2, [marked(0), marked(*range(9, 1000, 110))], ["y"])
    assert "at row 0 of record 0, row 9 of record 1, " in sentence
    assert "row 339 of record 1 and 6 more, " in sentence


@pytest.mark.parametrize("seed", range(8))
def test_peaks_of_a_filtered_input_through_a_threshold_are_kept(seed):
    random = np.random.default_rng(seed)
    u = random.uniform(-1, 1, 400)
    y = 20 * np.maximum(lfilter([0, 0.5], [1, -0.5], u) - 0.65, 0) + random.normal(0, 0.01, 400)
    assert not find_outliers([Experiment.of_inputs(u, measured=y[:, None])])[0].any()


@pytest.mark.parametrize("rows", [slice(100, 310), slice(600, 1000)])
def test_an_error_code_is_found_however_long_it_lasts(rows):
    random = np.random.default_rng(0)
    u = np.repeat(random.uniform(-1, 1, 100), 10)
    y = lfilter([0, 0.2], [1, -0.8], u) + random.normal(0, 0.01, 1000)
    y[rows] = -999
    assert np.array_equal(find_outliers([Experiment.of_inputs(u, measured=y[:, None])])[0][:, 0], y == -999)
