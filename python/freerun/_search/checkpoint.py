"""Keeping a search's progress in a file.

A search is a fixed sequence of steps. The file holds each finished step's result, and the state of the one
under way. Resuming goes through the same sequence, and takes those in place of doing the work.
"""

import io
import os
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from .._base.errors import FreerunError
from .._io.files import PathLike, write_atomically

Entry = tuple[Any, ...]
"""Arrays, or numbers."""

_SECONDS_BETWEEN_WRITES = 5.0


class Checkpoint:
    def __init__(self, path: PathLike, fingerprint: str, seed: int, is_seed_chosen: bool) -> None:
        """`fingerprint` stands for everything but the seed that the search depends on."""
        self._path, self._fingerprint, self.seed = path, fingerprint, seed
        self.entries: dict[int, Entry] = {}
        if Path(path).is_file() and Path(path).stat().st_size:
            self._read()
            if is_seed_chosen and self.seed != seed:
                raise self.mismatch()
        # A path that cannot be written should fail now, and not after hours.
        self.write()

    def mismatch(self) -> FreerunError:
        return FreerunError(
            f"{os.fspath(self._path)!r} is the checkpoint of another search: the cost, data, bounds, options, seed "
            "or version of freerun differ. Restore them, or choose another path."
        )

    def _read(self) -> None:
        try:
            with open(self._path, "rb") as file, np.load(file, allow_pickle=False) as stored:
                fingerprint, self.seed = str(stored["fingerprint"]), int(stored["seed"])
                for step, length in stored["lengths"]:
                    self.entries[int(step)] = tuple(stored[f"{step}.{part}"][()] for part in range(length))
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise FreerunError(
                f"{os.fspath(self._path)!r} exists, but is damaged or is not a freerun checkpoint. Choose another path."
            ) from error
        if fingerprint != self._fingerprint:
            raise self.mismatch()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_write

    def write(self) -> None:
        parts = {f"{step}.{part}": value for step, entry in self.entries.items() for part, value in enumerate(entry)}
        lengths = [(step, len(entry)) for step, entry in self.entries.items()]
        content = io.BytesIO()
        np.savez(content, fingerprint=self._fingerprint, seed=np.uint64(self.seed), lengths=lengths, **parts)
        write_atomically(self._path, content.getvalue())
        self._next_write = time.monotonic() + _SECONDS_BETWEEN_WRITES
