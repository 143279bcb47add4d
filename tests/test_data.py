import numpy as np
import pandas as pd
import polars as pl
import pytest

import freerun as fr

from .plants import lag

U = np.array([0, 1, 1, 0, 1, 0, 0, 1])


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "u",
    [
        U.astype(np.int16),
        U.astype(bool),
        U.astype(np.float32),
        U.astype(">f8"),
        np.repeat(U, 2).astype(float)[::2],
        read_only(U.astype(float)),
        U[:, None],
        U.tolist(),
        {"u": U},
        pd.Series(U, name="u"),
        pd.DataFrame({"u": U}),
        pd.DataFrame(U),
        pl.DataFrame({"u": U}),
        pl.Series(U),
    ],
)
def test_every_form_of_array_gives_the_same_run(u):
    model = lag(1, 1)
    np.testing.assert_array_equal(model.simulate(fr.Data(u, dt=0.5)), model.simulate(fr.Data(1.0 * U, dt=0.5)))


def test_data_is_a_frozen_copy():
    u, t = U.astype(float), np.arange(8.0) ** 2
    data = fr.Data(u, u, t=t)
    u[:], t[:] = 7, 7
    np.testing.assert_array_equal([data.u, data.y, data.t], [U, U, np.arange(8) ** 2])
    assert not any(array.flags.writeable for array in (data.u, data.y, data.t))


def test_slices_keep_their_times_names_and_holds():
    data = fr.Data({"a": U, "b": U}, U, dt=0.5, hold={"b": "linear"}, periodic=True)
    part = data[2:8:2]
    assert (len(part), part.dt, part.inputs, part.hold, part.periodic) == (3, 1.0, ("a", "b"), (None, "linear"), False)
    np.testing.assert_array_equal(part.t, [1, 2, 3])
    assert data[:].periodic


@pytest.mark.parametrize("rows", [3, slice(5, 5), slice(None, None, -1), slice(0.5, 2), "u"])
def test_only_forward_slices_are_taken(rows):
    with pytest.raises(fr.FreerunError, match="slice"):
        fr.Data(U)[rows]


@pytest.mark.parametrize(
    ("t", "dt"),
    [
        (np.round(np.arange(1000) * 2e-6, 9), 2e-6),
        (1.7e9 + 0.1 * np.arange(1000), 0.1),
        (np.arange(1000, dtype=np.float32) / 10, 0.1),
        (pd.date_range("2020-01-01", periods=1000, freq="h"), 3600),
        (pd.Series(pd.date_range("2020-03-01", periods=1000, freq="h", tz="Europe/Brussels")), 3600),
        (np.arange(1000).astype("timedelta64[ms]"), 1e-3),
        (np.arange(1000) + 0.02 * np.sin(np.arange(1000)), None),
    ],
)
def test_stamps_are_even_within_their_rounding(t, dt):
    assert fr.Data(None, t=t).dt == (dt and pytest.approx(dt, rel=1e-6))


def test_masked_outputs_are_missing():
    assert np.isnan(fr.Data(None, np.ma.masked_equal([1, -999, 3], -999)).y[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"u": {"a": U, "b": np.where(np.arange(8) == 5, np.nan, 1)}}, "'b' is nan at row 5.*Fill.*split"),
        ({"u": U, "y": np.r_[U[:7], np.inf]}, "inf at row 7"),
        ({"u": U[None]}, r"\(1, 8\).*u\.T"),
        ({"u": np.ones((2, 500))}, r"u\.T"),
        ({"u": U, "y": U[:5]}, "'u': 8, 'y': 5"),
        ({"u": U, "t": [0, 1, 2, 4, 3, 5, 6, 7]}, "back from 4.0 to 3.0 at row 4"),
        ({"u": U, "t": [0, 1, 2, 3, 0, 1, 2, 3]}, "row 4.*restarts"),
        ({"u": U, "t": 0.1}, "dt="),
        ({"u": U, "t": U.cumsum(), "dt": 1}, "not both"),
        ({"u": U, "t": U.cumsum(), "periodic": True}, "evenly"),
        ({"u": U, "dt": 0}, "positive"),
        ({"u": U, "dt": np.nan}, "finite"),
        ({"u": U * 1j}, "real numbers"),
        ({"u": ["a", "b"]}, "real numbers"),
        ({"u": []}, "no samples"),
        ({"u": None}, "no samples"),
        ({"u": U, "hold": "cubic"}, "zoh, linear, smooth"),
        ({"u": U, "hold": ["zoh", "zoh"]}, "2 entries for 1"),
    ],
)
def test_bad_data_is_refused_with_its_cause(arguments, message):
    with pytest.raises(fr.FreerunError, match=message):
        fr.Data(**arguments)


class TestChannels:
    model = fr.Discrete(lambda x, u, p: {"y": u.heat - 2 * u.fan}, {"y": 0.0}, inputs=["heat", "fan"])

    @pytest.mark.parametrize(
        "u",
        [
            {"fan": [1, 1], "heat": [5, 5]},
            {"spare": [9, 9], "fan": [1, 1], "heat": [5, 5]},
            {"first": [5, 5], "second": [1, 1]},
            {"heat": [5, 5], "other": [1, 1]},
            [[5, 1], [5, 1]],
        ],
    )
    def test_match_by_name_and_else_by_position(self, u):
        assert self.model.simulate(fr.Data(u))[1] == 3

    @pytest.mark.parametrize("names", [("fan", "other"), ("Fan", "Heat"), ("heat",), ("a", "b", "c")])
    def test_are_never_crossed(self, names):
        with pytest.raises(fr.FreerunError, match="heat"):
            self.model.simulate(fr.Data(dict.fromkeys(names, U)))

    def test_keep_their_training_names(self):
        model = fr.Discrete(lambda x, u, p: {"y": p.g * u.a + u.b}, {"y": 0.0}, {"g": (0, 5)}, ["a", "b"])
        left, right = np.random.default_rng(0).normal(size=(2, 50))
        y = np.r_[0, (3 * left + right)[:-1]]
        records = [fr.Data({"left": left, "right": right}, y), fr.Data({"right": right, "left": left}, y)]
        assert model.fit([fr.Data(np.c_[left, right], y), *records], seed=0).score(records[1]).rmse < 1e-9


def test_resampling_jittered_stamps_keeps_the_step_where_it_was():
    t = np.arange(50) + np.tile([0, 0.01], 25)
    data = fr.Data({"heater": np.arange(50) >= 11}, {"heat": 2 * t}, t=t + 1.7e9, hold="zoh").resample(1)
    assert (data.dt, len(data), data.t[0], data.inputs, data.hold) == (1, 50, 1.7e9, ("heater",), "zoh")
    np.testing.assert_allclose(data.u[10:13], [0, 0.99, 1], atol=1e-6)
    np.testing.assert_allclose(data.y, 2 * np.arange(50), atol=1e-5)


def test_resampling_follows_each_inputs_hold():
    t = np.arange(60.0)
    tone = np.sin(0.7 * t)
    fine = fr.Data(np.c_[tone, tone, tone], dt=1, hold=["zoh", "linear", "smooth"]).resample(0.1)
    assert fine.u[:, 0].tolist() == np.repeat(tone, 10)[:591].tolist()
    np.testing.assert_allclose(fine.u[:, 1], np.interp(fine.t, t, tone), atol=1e-12)
    np.testing.assert_allclose(fine.u[50:-50, 2], np.sin(0.7 * fine.t[50:-50]), atol=1e-4)


@pytest.mark.parametrize("hold", ["zoh", "linear", "smooth", None])
def test_a_repeated_stamp_is_a_jump(hold):
    t = np.r_[0:10, 9:20] / 10
    step = np.arange(21) >= 10
    data = fr.Data(step, step, t=t, hold=hold).resample()
    assert data.dt == 0.1
    np.testing.assert_allclose(np.c_[data.u, data.y].T, [np.arange(20) >= 9] * 2, atol=1e-12)


@pytest.mark.parametrize("dt", [0.1, 0.073])
def test_coarsening_neither_aliases_nor_shifts(dt):
    t = np.arange(5001) * 0.01
    signal = 101325 + t + np.sin(t) + np.sin(2 * np.pi * t * 0.6 / dt)
    data = fr.Data(signal, signal, dt=0.01, hold="linear").resample(dt)
    for found in (data.u, data.y):
        np.testing.assert_allclose(found[16:-16], (101325 + data.t + np.sin(data.t))[16:-16], rtol=0, atol=2e-3)


def test_coarsening_keeps_the_area_of_a_pulse():
    assert fr.Data(100.0 * (np.arange(100) == 53), dt=0.01, hold="zoh").resample(0.1).u[4:7] == pytest.approx(
        [0, 10, 0]
    )


def test_resampling_invents_no_output_in_a_gap_or_at_a_missing_sample():
    t = np.r_[0:20, 40:60.0]
    data = fr.Data(t, np.where(t == 5, np.nan, t), t=t)
    assert np.flatnonzero(np.isnan(data.resample().y)).tolist() == [5, *range(20, 40)]
    assert np.flatnonzero(np.isnan(data.resample(gap=30).y)).tolist() == [5]
    assert np.flatnonzero(np.isnan(data.resample(2).y)).tolist() == list(range(10, 20))


def test_a_change_of_rate_is_not_a_gap():
    t = np.r_[0:5:0.1, 5:100:10]
    data = fr.Data(None, t, t=t)
    assert len(data.split()) == 1
    np.testing.assert_allclose(data.resample().y, data.resample().t)


@pytest.mark.parametrize("dt", [0.5, 4])
def test_a_periodic_record_wraps_when_resampled(dt):
    tone = np.cos(np.arange(64) * np.pi / 16 + 1)
    data = fr.Data(tone, tone, dt=1, hold="smooth", periodic=True).resample(dt)
    assert (data.periodic, len(data)) == (True, 64 / dt)
    np.testing.assert_allclose(data.u, np.cos(data.t * np.pi / 16 + 1), atol=1e-3)


def test_filling_gaps_puts_back_rows_and_outputs():
    t = np.r_[0:10, 12:20, 30:40.0]
    data = fr.Data(t, np.where(t == 5, np.nan, t), t=t, hold="zoh")
    whole = data.fill_gaps()
    assert (whole.dt, whole.y.tolist(), whole.u[9:13].tolist()) == (1, list(range(40)), [9, 9, 9, 12])
    assert data.fill_gaps(longest=3).y.tolist() == [*range(20), *range(30, 40)]
    assert np.isnan(data.fill_gaps(longest=1.5).y[5])
    assert np.isnan(data.y[5])


def test_splitting():
    data = fr.Data(None, np.arange(20), t=np.r_[0:12, 50:58])
    assert [len(part) for part in data.split(0.75)] == [15, 5]
    assert [len(part) for part in data.split(3)] == [3, 17]
    assert [(len(part), part.dt) for part in data.split()] == [(12, 1), (8, 1)]
    assert len(data.split(gap=100)) == len(data[:1].split()) == len(data[:1].fill_gaps()) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fr.Data(U).resample(), "spans no time"),
        (lambda: fr.Data(U, dt=1).resample(0), "dt must be above zero"),
        (lambda: fr.Data(U, dt=1).resample(1e-12), "limit is 50,000,000"),
        (lambda: fr.Data(U, dt=1, periodic=True).resample(3), "nearest that does is 2.666"),
        (lambda: fr.Data(U).split(8), "leaves a part empty"),
        (lambda: fr.Data(U).split(2.5), "whole number of samples"),
        (lambda: fr.Data(U).split("half"), "'half'"),
        (lambda: fr.Data(U).split(0.5, gap=1), "not both"),
    ],
)
def test_bad_resampling_and_splitting_are_refused(call, message):
    with pytest.raises(fr.FreerunError, match=message):
        call()
