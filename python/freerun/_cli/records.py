"""From the files that a command names to records that a model can take."""

import re
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from .._base.errors import FreerunError
from .._data import Data, clock_of
from .._data.experiment import Experiment, discrete_interval
from .._io.model_file import Source
from .._io.reading import FORMAT_OPTIONS, column_names, read

# Only a unit may follow, since `t_out` is a temperature, as a capital `T` is.
_UNIT = r"(?i: ?[(\[].*|[ _/]+([nu\N{MICRO SIGN}m]?s(ec)?|secs|seconds|min|minutes|h|hours|d|days|utc))"
_TIME_NAME = re.compile(rf"(t|(?i:time|time[ _]?stamp|date[ _/]?time|date)){_UNIT}?")
# A sample time this many times another is more likely in other units.
_MOST_RATIO = 50


def formats_of(options: Namespace) -> dict[str, Any]:
    return {name: value for name in FORMAT_OPTIONS if (value := getattr(options, name)) is not None}


def columns_of(given: Sequence[str] | None, header: Sequence[str]) -> tuple[str, ...]:
    """Commas part names too, except within a name that the file has."""
    return tuple(part for name in given or () for part in ([name] if name in header else name.split(",")))


def time_column(header: Sequence[str], used: Sequence[str]) -> str | None:
    """The one whose name says that it is the time, or a date and a time of day with a comma between them."""
    free = [name for place, name in enumerate(header) if name not in used and str(place) not in used]
    found = [name for name in free if _TIME_NAME.fullmatch(name.strip())]
    is_pair = [name.strip().casefold()[:4] for name in found] == ["date", "time"] and found[0].strip()[4:] == ""
    return ",".join(found) if len(found) == 1 or is_pair else None


def read_as(source: Source, path: str, options: Namespace, formats: dict[str, Any]) -> Data:
    times = [] if source.time is None else [source.time]
    times = [*columns_of(times, column_names(path, **formats))] if "," in "".join(times) else times
    inputs, outputs = ([*own] or None for own in (source.inputs, source.outputs))
    before = options.before[0] if options.before and len(options.before) == 1 else options.before
    sampling = {"hold": options.hold, "fill": options.fill, "periodic": options.periodic, "before": before}
    return read(path, inputs, outputs, times or None, source.dt, **sampling, **formats)


def mismatch_of_units(record: Data, dt: float | None, name: str) -> str | None:
    usual = clock_of(record).is_stated and clock_of(record).usual_interval
    if not (dt and usual) or 1 / _MOST_RATIO < usual / dt < _MOST_RATIO:
        return None
    advice = "Check that their times are in one unit: --time-unit turns a file's into seconds."
    return f"The model's sample time is {dt:g}, and that of {name} is {usual:g}. {advice}"


def evenly_sampled(record: Data, dt: float | None, name: str, notes: list[str]) -> Data:
    """For a model in discrete time, with the sample time `dt` if it has one. Any resampling is noted."""
    try:
        discrete_interval(Experiment(clock_of(record), (), (), False), dt)
        return record
    except FreerunError:
        if mismatch := mismatch_of_units(record, dt, name):
            raise FreerunError(mismatch) from None
    even = record.resample(dt)
    was = f"a sample time of {record.dt:g}" if record.dt else "uneven times"
    notes.append(f"{name} has {was}, and was resampled every {even.dt:g} for a model in discrete time.")
    return even
