import hashlib
import http.server
import io
import threading
import zipfile

import freerun as fr
import numpy as np
import pooch
import pytest
import scipy.io


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Serves a made-up archive on the loopback address, in the publisher's place."""
    matlab, archive, requests = io.BytesIO(), io.BytesIO(), []
    scipy.io.savemat(
        matlab, {name: np.arange(5.0)[:, None] + n for n, name in enumerate(["uEst", "yEst", "uVal", "yVal"])}
    )
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("Files/dataBenchmark.mat", matlab.getvalue())

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(archive.getvalue())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/tanks"
        source = fr.datasets._TANKS._replace(url=address, sha256=hashlib.sha256(archive.getvalue()).hexdigest())
        monkeypatch.setattr(fr.datasets, "_TANKS", source)
        monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path)
        monkeypatch.delenv("FREERUN_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield requests
        server.shutdown()


def test_a_download_happens_once(publisher):
    fr.datasets.cascaded_tanks()
    train, test = fr.datasets.cascaded_tanks()
    assert [train.u[0], train.y[0], test.u[0], test.y[0], len(publisher)] == [0, 1, 2, 3, 1]


def test_a_download_with_the_wrong_checksum_is_not_kept(publisher, monkeypatch, tmp_path):
    monkeypatch.setattr(fr.datasets, "_TANKS", fr.datasets._TANKS._replace(sha256="0" * 64))
    with pytest.raises(fr.FreerunError, match="(?s)SHA256.*FREERUN_DATA"):
        fr.datasets.cascaded_tanks()
    assert not list(tmp_path.iterdir())


def test_the_tanks_match_their_published_table(data_folder):
    table = np.loadtxt(data_folder / "cascaded_tanks/dataBenchmark.csv", delimiter=",", skiprows=1, usecols=range(4))
    train, test = fr.datasets.cascaded_tanks()
    np.testing.assert_allclose(np.c_[train.u, test.u, train.y, test.y], table, rtol=1e-4)
    assert (len(train), train.dt, test.hold) == (1024, 4, "zoh")
