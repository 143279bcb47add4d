"""`freerun simulate`."""

import csv
import io
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from .._base.errors import FreerunError
from .._data import Data, clock_of
from .._data.signals import folded
from .._engine.run import free_run, warn_of_divergence
from .._estimation.report import score_of
from .._io.model_file import Source
from .._io.reading import column_names
from .._models.base import source_of, system_of
from .._models.registry import load
from .._validation.validating import excursions
from .output import UNRELIABLE, check_targets, deliver, deliver_json, in_options, say, score_fields
from .records import columns_of, evenly_sampled, formats_of, mismatch_of_units, read_as, time_column


def run(options: Namespace) -> int:
    check_targets([options.out], [options.model, options.file])
    model, notes, formats = load(options.model), list[str](), formats_of(options)
    system, known = system_of(model), source_of(model)
    for option, value in (known.formats if known else {}).items():
        if option not in formats:
            formats[option] = value
            notes.append(in_options(f"The file is read with {option}={value!r}, as in the fit."))
    header = column_names(options.file, **formats)
    source = _source(model, options, header)
    record, name = _record(source, options, formats, notes), Path(options.file).name
    if not clock_of(record).is_stated and system.dt:
        taken = f"The file is taken to be sampled every {system.dt:g}, as in the fit."
        notes.append(f"{taken} --time or --dt says otherwise.")
    if not system.needs_even_samples:
        notes += filter(None, [mismatch_of_units(record, system.dt, name)])
    else:
        record = evenly_sampled(record, system.dt, name, notes)
        if clock_of(record).is_stated and not system.dt and model.report:
            notes.append("The model was fitted without times, and takes one step a row. Check the sample time.")
    experiment = system.experiment(record)
    measured = experiment.measured
    notes += excursions(model, [*experiment.inputs, *(() if measured is None else measured.T)]).values()
    say(*notes)

    outputs, diverged_at, warmup, *_ = free_run(system, experiment, options.warmup)
    warn_of_divergence(experiment, diverged_at)
    score = None
    if measured is not None and not np.isnan(measured[warmup:]).all():
        score = score_of(outputs[warmup:], measured[warmup:], model.outputs)
    times = record.t if clock_of(record).is_stated else record.t * (system.dt or 1)
    clock = source.time if source.time in header else "time" if clock_of(record).is_stated or system.dt else "sample"
    names = [clock, *(system.outputs.aliases or model.outputs)]
    if options.out or not options.json:
        deliver(_as_csv(names, np.c_[times, outputs]), options.out)
    if options.json:
        fields = {"score": score_fields(score), "warmup": warmup, "diverged_at": diverged_at, "notes": notes}
        columns = {name: column.tolist() for name, column in zip(names[1:], outputs.T, strict=True)}
        deliver_json(fields | {"run": None if options.out else {"time": times.tolist(), "outputs": columns}})
    elif score:
        say(f"After a warm-up of {warmup} samples: {score}")
    return 0 if diverged_at is None else UNRELIABLE


def _source(model: Any, options: Namespace, header: list[str]) -> Source:
    """The columns that the options name, and otherwise those of the fit. The outputs may be absent."""
    known = _as_in_the_fit(model, header)
    inputs = columns_of(options.inputs, header) or known.inputs
    # Once the inputs are elsewhere, the outputs' old positions mean nothing.
    is_moved = bool(options.inputs) and any(map(str.isdigit, known.outputs))
    usual = known.outputs if _has(header, known.outputs) and not is_moved else ()
    outputs = columns_of(options.outputs, header) or usual
    if options.time is not None or options.dt is not None:
        return Source(inputs, outputs, options.time, options.dt)
    if known.time and _has(header, columns_of([known.time], header)):
        return Source(inputs, outputs, known.time, None)
    if (time := time_column(header, inputs + outputs)) is None and (fitted := source_of(model)) and fitted.time:
        cause = f"The fit took its times from the column {fitted.time!r}, which this file lacks or has elsewhere."
        raise FreerunError(f"{cause} Give --time or --dt.")
    return Source(inputs, outputs, time, None)


def _as_in_the_fit(model: Any, header: list[str]) -> Source:
    """A column that the fit chose by position is followed by its name, if this file has that somewhere else."""
    inputs, outputs = (ports.aliases or ports.names for ports in (system_of(model).inputs, system_of(model).outputs))
    known, places = source_of(model), {folded(name): str(place) for place, name in enumerate(header)}
    if known is None:
        return Source(inputs, outputs, None, None)
    chosen, seen = known.inputs + known.outputs, [folded(name) for name in inputs + outputs if folded(name) in places]
    if not any(map(str.isdigit, chosen)) or all({name, places[name]} & {*map(folded, chosen)} for name in seen):
        return known
    return Source(inputs, outputs, None if str(known.time).isdigit() else known.time, None)


def _has(header: list[str], columns: tuple[str, ...]) -> bool:
    """Only reading shows whether a position is there."""
    return all(name.isdigit() or folded(name) in map(folded, header) for name in columns)


def _record(source: Source, options: Namespace, formats: dict[str, Any], notes: list[str]) -> Data:
    """Outputs that nobody asked for need not be readable: a plan of an experiment leaves their column blank."""
    try:
        return read_as(source, options.file, options, formats)
    except FreerunError as error:
        if options.outputs or not source.outputs or not source.inputs:
            raise
        record = read_as(replace(source, outputs=()), options.file, options, formats)
        notes.append(f"The run is made without measured outputs, and is not scored. {in_options(error)}")
        return record


def _as_csv(names: list[str], rows: Any) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    # A spreadsheet takes a cell that begins so for a formula, and an apostrophe keeps it text.
    writer.writerow(f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name for name in names)
    return text.getvalue() + pl.from_numpy(rows, orient="row").write_csv(include_header=False)
