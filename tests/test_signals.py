import numpy as np
import pytest
import scipy.signal
import scipy.stats

import freerun as fr
from freerun.signals import chirp, multisine, noise, prbs, steps

KINDS = [getattr(fr.signals, name) for name in fr.signals.__all__]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_answers_one_call(kind):
    u = kind(4001, 0.01, rms=3, seed=1)
    assert (u.shape, u.dtype) == ((4001,), np.float64)
    assert np.sqrt(np.mean(u**2)) == pytest.approx(3, rel=0.01 if kind is chirp else 1e-12)
    np.testing.assert_array_equal(u, kind(4001, 0.01, rms=3, seed=1))
    assert np.array_equal(u, kind(4001, 0.01, rms=3, seed=2)) == (kind is chirp)


@pytest.mark.parametrize("bits", range(2, 13))
def test_a_prbs_has_the_two_valued_autocorrelation_of_a_maximal_sequence(bits):
    period = 2**bits - 1
    u = prbs(period, seed=bits)
    correlation = np.fft.irfft(np.abs(np.fft.rfft(u)) ** 2, period)
    np.testing.assert_allclose(correlation, [period] + [-1] * (period - 1), atol=1e-8)
    np.testing.assert_array_equal(prbs(2 * period, bits=bits, seed=bits), np.tile(u, 2))


@pytest.mark.parametrize(("dt", "held"), [(0.1, 3), (1 / 750, 7), (0.007, 49)])
def test_a_prbs_switches_only_on_its_clock(dt, held):
    u = prbs(1023 * held, dt, clock_rate=1 / (held * dt), seed=0)
    np.testing.assert_array_equal(u, np.repeat(prbs(1023, seed=0), held))


@pytest.mark.parametrize("odd", [False, True])
def test_a_multisine_is_flat_on_its_lines_and_empty_elsewhere(odd):
    u = multisine(3000, 1 / 750, band=(5, 150), period=1500, odd=odd, seed=0)
    np.testing.assert_array_equal(u[:1500], u[1500:])
    spectrum, lines = np.fft.rfft(u[:1500]) / 750, np.arange(10 + odd, 301, 1 + odd)
    expected = np.zeros(751)
    expected[lines] = np.sqrt(2 / len(lines))
    np.testing.assert_allclose(np.abs(spectrum), expected, atol=1e-12)
    assert scipy.stats.kstest(np.angle(spectrum[lines]), scipy.stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 0.01


@pytest.mark.parametrize("log", [False, True])
def test_a_chirp_has_the_stated_frequency_at_each_moment(log):
    u = chirp(20_000, 1e-3, band=(10, 80), log=log)
    frequency = np.gradient(np.unwrap(np.angle(scipy.signal.hilbert(u))), 1e-3) / (2 * np.pi)
    expected = (np.geomspace if log else np.linspace)(10, 80, 20_000, endpoint=False)
    np.testing.assert_allclose(frequency[4000:-4000], expected[4000:-4000], rtol=2e-3)


@pytest.mark.parametrize("log", [False, True])
def test_a_chirp_of_one_frequency_is_a_sine(log):
    expected = np.sqrt(2) * np.sin(2 * np.pi * 0.05 * np.arange(100))
    np.testing.assert_allclose(chirp(100, band=(0.05, 0.05), log=log), expected, atol=1e-12)


def test_noise_is_gaussian_and_keeps_to_its_band():
    u = noise(20_000, 1e-3, band=(50, 200), seed=0)
    power, frequency = np.abs(np.fft.rfft(u)) ** 2, np.fft.rfftfreq(20_000, 1e-3)
    inside = (frequency > 49.99) & (frequency < 200.01)
    assert power[~inside].sum() < 1e-25 * power.sum()
    # The periodogram of flat Gaussian noise is exponentially distributed.
    assert scipy.stats.kstest(power[inside] / power[inside].mean(), "expon").pvalue > 0.01
    assert scipy.stats.kstest(u[::10], "norm").pvalue > 0.01


def test_steps_visit_even_levels_once_each():
    held = steps(200, 0.1, clock_rate=0.25, rms=np.sqrt(2), seed=0).reshape(5, 40)
    assert not np.ptp(held, axis=1).any()
    np.testing.assert_allclose(np.sort(held[:, 0]), [-2, -1, 0, 1, 2], atol=1e-12)
    assert steps(7, clock_rate=0.5, levels=[4, 5]).tolist() == [4, 4, 5, 5, 4, 4, 5]


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (noise, {"samples": 10.5}, "samples must be a whole number"),
        (noise, {"dt": 0}, "dt must be above zero"),
        (noise, {"rms": -1}, "rms cannot be negative"),
        (noise, {"seed": -1}, "seed must be a whole number"),
        (noise, {"band": 0.2}, r"\(low, high\) pair"),
        (chirp, {"band": (5, 150)}, "half the sample rate, which is 0.5"),
        (chirp, {"band": (0.2, 0.1)}, "must rise"),
        (chirp, {"log": True}, "cannot start at zero"),
        (multisine, {"band": (0.101, 0.102)}, "0.01 apart"),
        (prbs, {"clock_rate": 2}, "above the sample rate"),
        (prbs, {"bits": 1}, "bits must be a whole number from 2"),
        (steps, {"clock_rate": 1e-3}, "before its first step"),
        (steps, {"levels": [1, np.nan]}, "finite numbers"),
    ],
)
def test_bad_arguments_are_named(kind, arguments, message):
    with pytest.raises(fr.FreerunError, match=message):
        kind(**{"samples": 100} | arguments)
