import hashlib
import http.server
import io
import threading
import types
import zipfile

import numpy as np
import pooch
import pytest
import scipy.integrate
import scipy.io

import freerun as fr
from freerun.datasets import _benchmarks, bouc_wen_record


def matlab(**arrays):
    scipy.io.savemat(content := io.BytesIO(), arrays)
    return content.getvalue()


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as files:
        for name, member in members.items():
            files.writestr(name, member)
    return content.getvalue()


def sha256(content):
    return hashlib.sha256(content).hexdigest()


TANKS = zipped(
    {
        "Files/dataBenchmark.mat": matlab(
            **{name: np.arange(5.0)[:, None] + n for n, name in enumerate(["uEst", "yEst", "uVal", "yVal"])}
        )
    }
)
BOUC_WEN = {
    f"{name}.mat": matlab(**{name: np.arange(5.0) + n})
    for n, name in enumerate(["uval_multisine", "yval_multisine", "uval_sinesweep", "yval_sinesweep"])
}


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Serves a made-up archive on the loopback address, in every publisher's place."""
    state = types.SimpleNamespace(content=TANKS, requests=0)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(state.content)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/archive"
        checksums = {
            "TANKS": sha256(TANKS),
            "BOUC_WEN": {name: sha256(content) for name, content in BOUC_WEN.items()},
            "SILVERBOX": "0" * 64,
        }
        for name, checksum in checksums.items():
            monkeypatch.setattr(_benchmarks, name, getattr(_benchmarks, name)._replace(url=address, sha256=checksum))
        monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path)
        monkeypatch.delenv("FREERUN_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state
        server.shutdown()


def test_a_download_happens_once(publisher):
    fr.datasets.cascaded_tanks()
    train, test = fr.datasets.cascaded_tanks()
    assert [train.u[0], train.y[0], test.u[0], test.y[0], publisher.requests] == [0, 1, 2, 3, 1]


def test_a_download_with_the_wrong_checksum_is_not_kept(publisher, tmp_path):
    with pytest.raises(fr.FreerunError, match="(?s)SHA256.*FREERUN_DATA"):
        fr.datasets.silverbox()
    assert not list(tmp_path.iterdir())


def test_files_are_found_by_checksum_in_nested_archives(publisher):
    inner = zipped({f"Test signals/{name}": content for name, content in BOUC_WEN.items()})
    publisher.content = zipped({"Old/uval_multisine.mat": b"other", "._inner.zip": b"metadata", "A/inner.zip": inner})
    multisine, sweep = fr.datasets.bouc_wen().test
    assert [multisine.u[0], multisine.y[0], sweep.u[0], sweep.y[0], publisher.requests] == [0, 1, 2, 3, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped(BOUC_WEN | {"yval_sinesweep.mat": b"changed"}), "yval_sinesweep.mat whose SHA256"),
        (TANKS, "holds no uval_multisine.mat"),
        (b"<html>Try again later</html>", "not a sound zip archive"),
    ],
    ids=["changed", "missing", "web page"],
)
def test_a_download_without_the_right_files_is_not_kept(publisher, tmp_path, content, message):
    publisher.content = content
    with pytest.raises(fr.FreerunError, match=f"(?s){message}.*FREERUN_DATA"):
        fr.datasets.bouc_wen()
    assert not list(tmp_path.iterdir())


def test_the_tanks_match_their_published_table(data_folder):
    table = np.loadtxt(data_folder / "cascaded_tanks/dataBenchmark.csv", delimiter=",", skiprows=1, usecols=range(4))
    train, test = fr.datasets.cascaded_tanks()
    np.testing.assert_allclose(np.c_[train.u, test.u, train.y, test.y], table, rtol=1e-4)
    assert (len(train), train.dt, test.hold) == (1024, 4, "zoh")


def test_the_silverbox_has_its_customary_split(data_folder):
    train, test = fr.datasets.silverbox()
    assert [len(record) for record in (train, *test)] == [65_062, 21_688, 40_475, 32_000]
    np.testing.assert_array_equal(test.arrow_no_extrapolation.y, test.arrow.y[:32_000])
    assert test.multisine.u.std() == pytest.approx(train.u.std(), rel=0.02)
    assert test.arrow.u[:2000].std() < 0.1 * train.u.std() < 0.1 * test.arrow.u[-2000:].std()


def test_the_bouc_wen_checksums_are_those_of_the_published_files(data_folder):
    for name, checksum in _benchmarks.BOUC_WEN.sha256.items():
        assert sha256((data_folder / "bouc_wen" / name).read_bytes()) == checksum


def test_the_generator_gives_the_published_test_records_to_well_within_the_noise(data_folder):
    multisine, sweep = fr.datasets.bouc_wen().test
    assert (len(multisine), multisine.periodic, len(sweep), sweep.periodic) == (8192, True, 153_000, False)
    for record, most in ((multisine, 5e-7), (sweep, 3e-6)):
        assert np.std(bouc_wen_record(record.u, periodic=record.periodic, noise=0).y - record.y) < most


def test_the_generator_matches_an_independent_integration():
    def force(t):
        return 100 * np.sin(2 * np.pi * 30 * t) * np.sin(np.pi * t / 0.2) ** 4

    def derivatives(t, x):
        y, v, z = x
        return [v, (force(t) - 10 * v - 5e4 * y - z) / 2, 5e4 * v - 1e3 * (0.8 * abs(v) * z - 1.1 * v * abs(z))]

    t = np.arange(151) / 750
    exact = scipy.integrate.solve_ivp(derivatives, (0, 0.2), [0, 0, 0], t_eval=t, rtol=1e-9, atol=1e-13).y[0]
    # They differ by the harmonics above 375 Hz, which the generator removes.
    np.testing.assert_allclose(bouc_wen_record(force(t), noise=0).y, exact, atol=2e-4 * np.abs(exact).max())


def test_a_periodic_record_is_where_a_run_from_rest_settles():
    force = fr.signals.multisine(1024, 1 / 750, rms=50, band=(5, 150), seed=0)
    settled = bouc_wen_record(np.tile(force, 5), noise=0).y[3072:4096]
    np.testing.assert_allclose(bouc_wen_record(force, periodic=True, noise=0).y, settled, atol=1e-7)


def test_the_default_record_follows_the_specification():
    record = bouc_wen_record(periods=2, seed=1)
    excited = np.fft.rfftfreq(8192, record.dt)[np.abs(np.fft.rfft(record.u[:8192])) > 1]
    assert (len(record), record.dt, record.periodic) == (16_384, 1 / 750, True)
    assert [record.u.std(), excited[0], excited[-1]] == pytest.approx([50, 5, 150], abs=0.1)
    assert np.std(record.y[:8192] - record.y[8192:]) == pytest.approx(np.sqrt(2) * 8e-6, rel=0.03)
    np.testing.assert_array_equal(record.y, bouc_wen_record(periods=2, seed=1).y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"force": np.ones((9, 2))}, "one channel"),
        ({"force": [0, np.nan, 1]}, "(?i)nan"),
        ({"force": np.ones(9), "periods": 2}, "periodic=True"),
        ({"noise": -1}, "noise cannot be negative"),
    ],
)
def test_the_generator_names_bad_arguments(arguments, message):
    with pytest.raises(fr.FreerunError, match=message):
        bouc_wen_record(**arguments)
