"""Each benchmark's source, and its split into training and test records."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from .._base.arrays import Array
from .._data import Data
from ._archives import Archive, local_table, matlab_file
from ._bouc_wen import DT, bouc_wen_record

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


def cascaded_tanks() -> Benchmark[Data]:
    """A pump fills a tank that drains into a second, and both can overflow.

    The input is the pump's voltage, held between samples, and the output is the lower tank's level sensor in
    volts. Each record has 1024 samples, 4 s apart. The benchmark allows a warm-up of 50 test samples; Worden
    et al. score the whole test record from the state found in training, which is `warmup=0`.

    By M. Schoukens, P. Mattsson, T. Wigren and J.-P. Noël, under CC BY-SA 4.0: doi 10.4121/12960104.
    """
    arrays = matlab_file(TANKS, "dataBenchmark.mat")
    return Benchmark(*(Data(arrays[f"u{part}"], arrays[f"y{part}"], dt=4.0, hold="zoh") for part in ("Est", "Val")))


def bouc_wen(*, seed: int | None = 0) -> Benchmark[BoucWenTests]:
    """A simulated mass on a spring with hysteresis, from force in newtons to displacement in metres, at 750 Hz.

    The benchmark publishes two test records, free of noise and scored with no warm-up, and leaves the
    training data to the user. `train` is `bouc_wen_record(seed=seed)`.

    By J.-P. Noël and M. Schoukens, under CC BY-SA 4.0: doi 10.4121/12967592.
    """

    def record(kind: str, periodic: bool) -> Data:
        u, y = (matlab_file(BOUC_WEN, f"{name}.mat")[name] for name in (f"uval_{kind}", f"yval_{kind}"))
        return Data(u, y, dt=DT, hold="smooth", periodic=periodic)

    return Benchmark(bouc_wen_record(seed=seed), BoucWenTests(record("multisine", True), record("sinesweep", False)))


def silverbox() -> Benchmark[SilverboxTests]:
    """An electronic circuit that acts as a mass on a hardening spring, in volts, at 610.35 Hz.

    The records are the customary parts of one measurement, with offsets left in. None starts at rest, and
    the benchmark allows a warm-up of 50 test samples.

    By T. Wigren and J. Schoukens, European Control Conference 2013.
    """
    arrays = matlab_file(SILVERBOX, "SNLS80mV.mat")

    def part(start: int, stop: int) -> Data:
        return Data(arrays["V1"][start:stop], arrays["V2"][start:stop], dt=1 / 610.35, hold="smooth")

    return Benchmark(
        part(40_650, 105_712), SilverboxTests(part(105_712, 127_400), part(100, 40_575), part(100, 32_100))
    )


def wiener_hammerstein() -> Benchmark[Data]:
    """A circuit of two third-order filters with a diode's one-sided saturation between them, in volts, at 51,200 Hz.

    It has 100,000 training samples and 78,800 for testing, and allows a warm-up of 50. No checksum is published.

    By J. Schoukens, J. Suykens and L. Ljung, IFAC Symposium on System Identification 2009.
    """
    if (table := local_table(CIRCUIT_2009, "WienerHammerBenchmark.csv", range(2))) is None:
        arrays = matlab_file(CIRCUIT_2009, "WienerHammerBenchMark.mat")
        table = np.c_[arrays["uBenchMark"], arrays["yBenchMark"]]
    whole = Data(*table.T, dt=1 / 51_200)
    return Benchmark(whole[5200:105_200], whole[105_200:184_000])


def wiener_hammerstein_process_noise() -> ProcessNoiseBenchmark:
    """A like circuit, with strong noise added before its saturation, in volts, at 78,125 Hz. The download is 423 MB.

    The training records are the benchmark's `WH_EstimationExample`. The input is the measured one, not the
    commanded. The benchmark allows a warm-up of 100 test samples.

    By M. Schoukens and J.-P. Noël, under CC BY-SA 4.0: doi 10.4121/12952124.
    """

    def columns(name: str) -> list[Array]:
        return [matlab_file(PROCESS_NOISE, name)["dataMeas"][signal].item() for signal in "uy"]

    def records(inputs: Array, outputs: Array) -> list[Data]:
        return [Data(u, y, dt=1 / 78_125) for u, y in zip(inputs.T, outputs.T, strict=True)]

    table = local_table(PROCESS_NOISE, "WH_EstimationExample.csv", range(10, 30))
    train = columns("WH_EstimationExample.mat") if table is None else np.hsplit(table, 2)
    return ProcessNoiseBenchmark(records(*train), ProcessNoiseTests(*records(*columns("WH_TestDataset.mat"))))
