"""From the files that a command names to records that a model can take."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from .._data import Data
from .._errors import FreerunError
from .._reading import FORMAT_OPTIONS, read
from .._source import Source
from .._training.experiment import Experiment
from .._training.timing import discrete_interval

_TIME_NAMES = ("t", "time", "timestamp", "datetime", "date")
# A sample time this many times another is more likely in other units.
_MOST_RATIO = 50


def formats_of(options: Namespace) -> dict[str, Any]:
    return {name: value for name in FORMAT_OPTIONS if (value := getattr(options, name)) is not None}


def columns_of(given: Sequence[str] | None, header: Sequence[str]) -> tuple[str, ...]:
    """Commas part names too, except within a name that the file has."""
    return tuple(part for name in given or () for part in ([name] if name in header else name.split(",")))


def time_column(header: Sequence[str], used: Sequence[str]) -> str | None:
    """The one whose name says that it is the time, with or without a unit after it."""
    words = {
        name: (name.casefold().replace("(", " ").replace("[", " ").replace("_", " ").split() or [""])[0]
        for name in header
    }
    found = [
        name
        for name, word in words.items()
        if name not in used and word in _TIME_NAMES and (word != "t" or name[0] == "t")
    ]
    return found[0] if len(found) == 1 else None


def read_as(source: Source, path: str, options: Namespace, formats: dict[str, Any]) -> Data:
    inputs, outputs = ([*own] or None for own in (source.inputs, source.outputs))
    return read(
        path,
        inputs=inputs,
        outputs=outputs,
        time=source.time,
        dt=source.dt,
        hold=options.hold,
        fill=options.fill,
        periodic=options.periodic,
        **formats,
    )


def evenly_sampled(record: Data, dt: float | None, name: str, notes: list[str]) -> Data:
    """For a model in discrete time, with the sample time `dt` if it has one. Any resampling is noted."""
    try:
        discrete_interval(Experiment(record._clock, (), (), False), dt)
        return record
    except FreerunError:
        usual = record._clock.usual_interval
    if dt and usual and not 1 / _MOST_RATIO < usual / dt < _MOST_RATIO:
        raise FreerunError(
            f"The model steps by {dt:g}, and {name} by {usual:g}. Check that their times are in one unit."
        )
    even = record.resample(dt)
    was = f"a sample time of {record.dt:g}" if record.dt else "uneven times"
    notes.append(f"{name} has {was}, and was resampled every {even.dt:g} for a model in discrete time.")
    return even
