"""Public benchmark records.

Each is read from the folder that the environment variable FREERUN_DATA names, if it is there. Otherwise it
is downloaded from its publisher once, checked against its checksum, and kept in the user's cache.
"""

import io
import os
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ._data import Data
from ._errors import FreerunError

__all__ = ["Benchmark", "cascaded_tanks"]


class Benchmark(NamedTuple):
    train: Data
    test: Data


class _Archive(NamedTuple):
    folder: str
    """Where its files lie under FREERUN_DATA."""
    url: str
    sha256: str


_TANKS = _Archive(
    "cascaded_tanks",
    "https://data.4tu.nl/file/d4810b78-6cdd-48fe-8950-9bd601e5f47f/3b697e42-01a4-4979-a370-813a456c36f5",
    "eb0fa05851e8a7136846c2e3b61fbef87def78d0852c86ab91b02ac5db541b51",
)


def cascaded_tanks() -> Benchmark:
    """A pump fills a tank that drains into a second, and both can overflow.

    The input is the pump's voltage, held between samples, and the output is the lower tank's level sensor in
    volts. Each record has 1024 samples, 4 s apart. The benchmark allows a warm-up of 50 test samples; Worden
    et al. score the whole test record from the state found in training, which is `warmup=0`.

    By M. Schoukens, P. Mattsson, T. Wigren and J.-P. Noël, under CC BY-SA 4.0: doi 10.4121/12960104.
    """
    arrays = _matlab_file(_TANKS, "dataBenchmark.mat")
    return Benchmark(*(Data(arrays[f"u{part}"], arrays[f"y{part}"], dt=4.0, hold="zoh") for part in ("Est", "Val")))


def _matlab_file(archive: _Archive, name: str) -> dict[str, Any]:
    import scipy.io

    return dict(scipy.io.loadmat(io.BytesIO(_content(archive, name)), squeeze_me=True))


def _content(archive: _Archive, name: str) -> bytes:
    root = os.environ.get("FREERUN_DATA")
    if root and (local := Path(root).expanduser() / archive.folder / name).is_file():
        return local.read_bytes()

    import pooch

    try:
        path = pooch.retrieve(
            archive.url, archive.sha256, fname=f"{archive.folder}.zip", path=pooch.os_cache("freerun")
        )
    except (OSError, ValueError) as error:
        raise FreerunError(
            f"Could not download {archive.url}: {error}\nUnpack it by hand, and set FREERUN_DATA to a folder that "
            f"holds {archive.folder}/{name}."
        ) from error
    with zipfile.ZipFile(path) as files:
        return files.read(next(member for member in files.namelist() if PurePosixPath(member).name == name))
