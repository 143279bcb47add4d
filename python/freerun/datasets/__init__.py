"""Public benchmark records.

Each is read from the folder that the environment variable FREERUN_DATA names, if it is there. Otherwise it
is downloaded from its publisher once, checked against its checksum, and kept in the user's cache.
"""

from ._benchmarks import (
    Benchmark,
    BoucWenTests,
    ProcessNoiseBenchmark,
    ProcessNoiseTests,
    SilverboxTests,
    bouc_wen,
    bouc_wen_record,
    cascaded_tanks,
    silverbox,
    wiener_hammerstein,
    wiener_hammerstein_process_noise,
)

__all__ = [
    "Benchmark",
    "BoucWenTests",
    "ProcessNoiseBenchmark",
    "ProcessNoiseTests",
    "SilverboxTests",
    "bouc_wen",
    "bouc_wen_record",
    "cascaded_tanks",
    "silverbox",
    "wiener_hammerstein",
    "wiener_hammerstein_process_noise",
]
