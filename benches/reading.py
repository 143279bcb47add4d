"""How long `fr.read` takes over a million rows: python -m benches.reading"""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import freerun as fr

from .timing import fastest, print_table

ROWS = 1_000_000


def timings(folder: Path) -> Iterator[tuple[str, float, float]]:
    u, y = np.random.default_rng(0).normal(size=(2, ROWS))
    frame = pl.DataFrame({"t": np.arange(ROWS) / 1000, "u": u, "y": y})
    dated = frame.with_columns(t=np.datetime64("2024-03-01", "ms") + np.arange(ROWS))
    writers = {
        "CSV": frame.write_csv,
        "semicolons, decimal commas, CRLF": functools.partial(
            frame.write_csv, separator=";", decimal_comma=True, line_terminator="\r\n"
        ),
        "blanks": functools.partial(frame.write_csv, separator=" "),
        "every cell quoted": functools.partial(frame.write_csv, quote_style="always"),
        "ISO dates": dated.write_csv,
        "Parquet": frame.write_parquet,
    }
    for name, write in writers.items():
        write(path := folder / "record")
        (seconds,) = fastest(functools.partial(fr.read, path, "u", "y", "t"), repeats=2)
        yield name, round(path.stat().st_size / 1e6), round(seconds, 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print_table(["File", "MB", "Seconds"], timings(Path(folder)))
