"""Each benchmark's training and test records: taken from its publisher's archive, or simulated as it specifies."""

import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from .. import signals
from .._base.arrays import Array
from .._base.errors import FreerunError, finite_number, whole_number
from .._data import Data
from .._models.whitebox import ODE

_Test = TypeVar("_Test")


class Benchmark(NamedTuple, Generic[_Test]):
    train: Data
    test: _Test
    """A record or, where the benchmark scores several, a named tuple of them."""


class BoucWenTests(NamedTuple):
    multisine: Data
    """One period of 8192 samples, in steady state."""
    sweep: Data
    """153,000 samples, from rest."""


class SilverboxTests(NamedTuple):
    multisine: Data
    arrow: Data
    """Noise that grows until it is larger than the training input."""
    arrow_no_extrapolation: Data
    """The part of `arrow` up to about the training level."""


class ProcessNoiseTests(NamedTuple):
    multisine: Data
    sweep: Data


class ProcessNoiseBenchmark(NamedTuple):
    train: list[Data]
    """Ten multisines, each for two periods of 4096 samples."""
    test: ProcessNoiseTests
    """Of 16,384 samples each, with the process noise switched off."""


class Archive(NamedTuple):
    folder: str
    """Where its files lie under FREERUN_DATA."""
    url: str
    sha256: str | Mapping[str, str] | None
    """The archive's checksum or, where that is not known, one for each file that is read from it.

    None is for a lone file that is in no archive, and whose checksum is not known either.
    """


TANKS = Archive(
    "cascaded_tanks",
    "https://data.4tu.nl/file/d4810b78-6cdd-48fe-8950-9bd601e5f47f/3b697e42-01a4-4979-a370-813a456c36f5",
    "eb0fa05851e8a7136846c2e3b61fbef87def78d0852c86ab91b02ac5db541b51",
)
BOUC_WEN = Archive(
    "bouc_wen",
    "https://data.4tu.nl/file/7060f9bc-8289-411e-8d32-57bef2740d32/cd40469c-5064-4968-ae59-88cbb850264b",
    {
        "uval_multisine.mat": "3eb9abc0aef66b97beaf003fbcb45b43a4e28d7e82db5bf8abc1c931b92106ed",
        "yval_multisine.mat": "05e462f7c508c26c8e69549e2b80ff5acea2828b399175c8bdd3fa70eb9905bc",
        "uval_sinesweep.mat": "fefd6c08bbf3b27f13f61a15ea0dd8c63211c5924e99f6ca43760d1f25ce9ed3",
        "yval_sinesweep.mat": "52b49f7ff62487bf75efbed95bf759b06d8bad1127a8e63bc242e119d72bc57b",
    },
)
SILVERBOX = Archive(
    "silverbox",
    # The file's sharing address gives a web page, not the file.
    "https://drive.usercontent.google.com/download?id=17iS-6oBUUgrmiAcrZoG9S5sOaljZnDSy&export=download&confirm=t",
    "2398dda503ac4c30f46c7a1ba09d8a8864d001cc71bbeb59f207a054cc592d8c",
)
PROCESS_NOISE = Archive(
    "wh_process_noise",
    "https://data.4tu.nl/file/1f194001-affa-4459-870a-ad9e9d9146f9/2dbbc046-1ac2-43b2-bf4e-53b5a4be8b96",
    "8f3aa4d96784567cbd62598c5456d52263899e392d0cfd54a4e37abe369fbf25",
)
CIRCUIT_2009 = Archive(
    "wiener_hammerstein_2009",
    "http://www.ee.kth.se/~hjalmars/ifac_tc11_benchmarks/2009_wienerhammerstein/WienerHammerBenchMark.mat",
    None,
)
_MOST_NESTING = 3
"""Archives within archives. The bound stops one that holds itself."""
DT = 1 / 750
_OVERSAMPLING = 20
_PARAMS = {"m": 2.0, "c": 10.0, "k": 5e4, "alpha": 5e4, "beta": 1e3, "gamma": 0.8, "delta": -1.1}
_REACH = 32
"""How many samples, at 750 Hz, the resampling filter sees on each side."""


def cascaded_tanks() -> Benchmark[Data]:
    """A pump fills a tank that drains into a second, and both can overflow.

    The input is the pump's voltage, held between samples, and the output is the lower tank's level sensor in
    volts. Each record has 1024 samples, 4 s apart. The benchmark allows a warm-up of 50 test samples; Worden
    et al. score the whole test record from the state found in training, which is `warmup=0`.

    By M. Schoukens, P. Mattsson, T. Wigren and J.-P. Noël, under CC BY-SA 4.0: doi 10.4121/12960104.
    """
    arrays = _matlab_file(TANKS, "dataBenchmark.mat")
    return Benchmark(*(Data(arrays[f"u{part}"], arrays[f"y{part}"], dt=4.0, hold="zoh") for part in ("Est", "Val")))


def bouc_wen(*, seed: int | None = 0) -> Benchmark[BoucWenTests]:
    """A simulated mass on a spring with hysteresis, from force in newtons to displacement in metres, at 750 Hz.

    The benchmark publishes two test records, free of noise and scored with no warm-up, and leaves the
    training data to the user. `train` is `bouc_wen_record(seed=seed)`.

    By J.-P. Noël and M. Schoukens, under CC BY-SA 4.0: doi 10.4121/12967592.
    """

    def record(kind: str, periodic: bool) -> Data:
        u, y = (_matlab_file(BOUC_WEN, f"{name}.mat")[name] for name in (f"uval_{kind}", f"yval_{kind}"))
        return Data(u, y, dt=DT, hold="smooth", periodic=periodic)

    return Benchmark(bouc_wen_record(seed=seed), BoucWenTests(record("multisine", True), record("sinesweep", False)))


def silverbox() -> Benchmark[SilverboxTests]:
    """An electronic circuit that acts as a mass on a hardening spring, in volts, at 610.35 Hz.

    The records are the customary parts of one measurement, with offsets left in. None starts at rest, and
    the benchmark allows a warm-up of 50 test samples.

    By T. Wigren and J. Schoukens, European Control Conference 2013.
    """
    arrays = _matlab_file(SILVERBOX, "SNLS80mV.mat")

    def part(start: int, stop: int) -> Data:
        return Data(arrays["V1"][start:stop], arrays["V2"][start:stop], dt=1 / 610.35, hold="smooth")

    tests = SilverboxTests(part(105_712, 127_400), part(100, 40_575), part(100, 32_100))
    return Benchmark(part(40_650, 105_712), tests)


def wiener_hammerstein() -> Benchmark[Data]:
    """A circuit of two third-order filters with a diode's one-sided saturation between them, in volts, at 51,200 Hz.

    It has 100,000 training samples and 78,800 for testing, and allows a warm-up of 50. No checksum is published.

    By J. Schoukens, J. Suykens and L. Ljung, IFAC Symposium on System Identification 2009.
    """
    if path := _local(CIRCUIT_2009, "WienerHammerBenchmark.csv"):
        table = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(2))
    else:
        arrays = _matlab_file(CIRCUIT_2009, "WienerHammerBenchMark.mat")
        table = np.c_[arrays["uBenchMark"], arrays["yBenchMark"]]
    whole = Data(*table.T, dt=1 / 51_200)
    return Benchmark(whole[5200:105_200], whole[105_200:184_000])


def wiener_hammerstein_process_noise() -> ProcessNoiseBenchmark:
    """A like circuit, with strong noise added before its saturation, in volts, at 78,125 Hz. The download is 423 MB.

    The training records are the benchmark's `WH_EstimationExample`. The input is the measured one, not the
    commanded. The benchmark allows a warm-up of 100 test samples.

    By M. Schoukens and J.-P. Noël, under CC BY-SA 4.0: doi 10.4121/12952124.
    """

    def records(name: str, table: Path | None = None) -> list[Data]:
        if table:
            inputs, outputs = np.hsplit(np.loadtxt(table, delimiter=",", skiprows=1, usecols=range(10, 30)), 2)
        else:
            inputs, outputs = (_matlab_file(PROCESS_NOISE, name)["dataMeas"][signal].item() for signal in "uy")
        return [Data(u, y, dt=1 / 78_125) for u, y in zip(inputs.T, outputs.T, strict=True)]

    train = records("WH_EstimationExample.mat", _local(PROCESS_NOISE, "WH_EstimationExample.csv"))
    return ProcessNoiseBenchmark(train, ProcessNoiseTests(*records("WH_TestDataset.mat")))


def bouc_wen_record(
    force: Any = None, *, periodic: bool | None = None, periods: int = 1, noise: float = 8e-6, seed: int | None = None
) -> Data:
    """An experiment on the Bouc-Wen benchmark's system, from force in newtons to displacement in metres.

    As the benchmark specifies, the force is interpolated to 15 kHz, and the response is low-pass filtered,
    brought back to 750 Hz and given noise. The integrator is Runge-Kutta of order 4, in place of Newmark's
    method of order 2, and its step is halved until the response settles. Nothing is downloaded.

    Parameters
    ----------
    force
        Samples at 750 Hz. Left out, it is the benchmark's suggestion: 8192 samples of a random-phase multisine from 5
        to 150 Hz, of 50 N RMS.
    periodic
        Whether `force` is one period, to be recorded in steady state and not from rest. Left out, only the default
        force is.
    periods
        How many periods to record, each with its own noise.
    noise
        The standard deviation of the output's Gaussian noise, which fills 0 to 375 Hz.
    seed
        Of the noise, and of the default force's phases.

    Examples
    --------
    >>> import freerun as fr
    >>> fr.datasets.bouc_wen_record(seed=0)
    <Data: 8192 samples, dt=0.00133333, inputs ['u'], outputs ['y'], hold='smooth', periodic>
    """
    periodic = force is None if periodic is None else periodic
    if whole_number(periods, "periods", 1) > 1 and not periodic:
        raise FreerunError(f"periods={periods} needs a force that repeats. Pass periodic=True, or leave periods out.")
    if finite_number(noise, "noise") < 0:
        raise FreerunError(f"noise cannot be negative, and is {noise!r}.")
    random = np.random.default_rng(None if seed is None else whole_number(seed, "seed", 0))
    if force is None:
        force = signals.multisine(8192, DT, rms=50, band=(5, 150), seed=int(random.integers(2**63)))
    force = Data(force).u
    if force.size != len(force) or len(force) < 2:
        raise FreerunError(f"force must be one channel of two or more samples, but has shape {force.shape}.")

    clean = np.tile(_bouc_wen_samples(force.ravel(), periodic), periods)
    measured = clean + random.normal(0, noise, len(clean))
    return Data(np.tile(force.ravel(), periods), measured, dt=DT, hold="smooth", periodic=periodic)


def _bouc_wen_samples(force: Array, periodic: bool) -> Array:
    """At 750 Hz: in steady state if the force is periodic, and otherwise from rest."""
    from scipy.signal import firwin, resample, resample_poly

    if periodic:
        return resample(_bouc_wen_run(resample(force, _OVERSAMPLING * len(force)), periodic), len(force))
    # Flat to a part in a million up to 330 Hz. SciPy's default filter has ripple larger than the noise.
    taps = firwin(2 * _REACH * _OVERSAMPLING + 1, 1 / _OVERSAMPLING, window=("kaiser", 12.5))
    # The filters reach past both ends, so the force is continued there, and the run goes on past the last sample.
    continued = np.pad(force, (_REACH, 2 * _REACH), "reflect", reflect_type="odd")
    fine = resample_poly(continued, _OVERSAMPLING, 1, window=taps)[_REACH * _OVERSAMPLING :]
    return resample_poly(_bouc_wen_run(fine, periodic), 1, _OVERSAMPLING, window=taps)[: len(force)]


def _bouc_wen_run(force: Array, periodic: bool) -> Array:
    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        z_rate = p.alpha * x.v - p.beta * (p.gamma * np.abs(x.v) * x.z + p.delta * x.v * np.abs(x.z))
        return {"y": x.v, "v": (u.force - p.c * x.v - p.k * x.y - x.z) / p.m, "z": z_rate}

    # The step is left to be checked: from a few kilonewtons on, one a sample errs by more than the noise.
    system = ODE(equations, dict.fromkeys("yvz", 0.0), _PARAMS, ["force"], ["y"], integrator="rk4")
    response = system.simulate(Data(force, dt=DT / _OVERSAMPLING, hold="smooth", periodic=periodic))
    if not np.isfinite(response).all():
        raise FreerunError(f"The system diverges under a force that peaks at {np.abs(force).max():.4g} N. Lower it.")
    return response


def _matlab_file(archive: Archive, name: str) -> dict[str, Any]:
    import scipy.io

    return dict(scipy.io.loadmat(io.BytesIO(_content(archive, name)), squeeze_me=True))


def _local(archive: Archive, name: str) -> Path | None:
    """The file, if FREERUN_DATA has it."""
    root = os.environ.get("FREERUN_DATA")
    return path if root and (path := Path(root).expanduser() / archive.folder / name).is_file() else None


def _content(archive: Archive, name: str) -> bytes:
    if local := _local(archive, name):
        return local.read_bytes()

    import pooch

    advice = f"Unpack it by hand, and set FREERUN_DATA to a folder that holds {archive.folder}/{name}."
    whole, own = (None, archive.sha256[name]) if isinstance(archive.sha256, Mapping) else (archive.sha256, None)
    cached = f"{archive.folder}.zip" if archive.sha256 else name
    try:
        path = Path(pooch.retrieve(archive.url, whole, fname=cached, path=pooch.os_cache("freerun")))
    except (OSError, ValueError) as error:
        raise FreerunError(f"Could not download {archive.url}: {error}\n{advice}") from error
    if archive.sha256 is None:
        if (content := path.read_bytes()).startswith(b"MATLAB"):
            return content
        path.unlink()
        raise FreerunError(f"The download from {archive.url} is not a MATLAB file.\n{advice}")

    fault = f"holds no {name}"
    try:
        for content in _members(path, name, _MOST_NESTING):
            if own in (None, found := hashlib.sha256(content).hexdigest()):
                return content
            fault = f"holds a {name} whose SHA256 is {found}, not {own}"
    except (zipfile.BadZipFile, zlib.error) as error:
        fault = f"is not a sound zip archive ({error})"
    path.unlink(missing_ok=True)  # Or every later call would take it from the cache.
    raise FreerunError(f"The download from {archive.url} {fault}.\n{advice}")


def _members(source: Path | io.BytesIO, name: str, nesting: int) -> Iterator[bytes]:
    """Every file called `name`, in any folder, and then in any archive within this one."""
    with zipfile.ZipFile(source) as files:
        yield from (files.read(member) for member in files.namelist() if PurePosixPath(member).name == name)
        for member in files.namelist():
            # macOS adds a "._name.zip" of metadata beside each archive.
            if (
                nesting
                and member.lower().endswith(".zip")
                and zipfile.is_zipfile(inner := io.BytesIO(files.read(member)))
            ):
                yield from _members(inner, name, nesting - 1)
