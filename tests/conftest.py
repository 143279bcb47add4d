import os
from pathlib import Path

import hypothesis
import pytest

import freerun as fr

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(params=fr.backends())
def backend(request, monkeypatch):
    monkeypatch.setenv("FREERUN_BACKEND", request.param)
    return request.param


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("FREERUN_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FREERUN_DATA does not name a folder of benchmark data")
    return Path(folder)
