"""`freerun simulate`."""

import csv
import io
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from .._data import Data
from .._errors import FreerunError
from .._model import load
from .._reading import column_names
from .._score import score_of
from .._source import Source
from .._training.experiment import Experiment
from .._whitebox import ODE
from .output import UNRELIABLE, check_targets, deliver, deliver_json, say, score_fields
from .records import columns_of, evenly_sampled, formats_of, read_as, time_column


def run(options: Namespace) -> int:
    check_targets([options.out], [options.model, options.file])
    model, notes, formats = load(options.model), list[str](), formats_of(options)
    source = _source(model, options, column_names(options.file, **formats))
    record = _record(source, options, formats)
    if not record._clock.is_stated and model._dt:
        notes.append(
            f"The file is taken to be sampled every {model._dt:g}, as in the fit. --time or --dt says otherwise."
        )
    if not isinstance(model, ODE):
        record = evenly_sampled(record, model._dt, Path(options.file).name, notes)
    for note in notes:
        say(note)

    outputs, diverged_at, warmup = model._checked_run(record, options.warmup, None)
    measured = Experiment.of(record, model._input_ports, model._output_ports).measured
    score = (
        None
        if measured is None or np.isnan(measured[warmup:]).all()
        else score_of(outputs[warmup:], measured[warmup:], model.outputs)
    )
    times = record.t if record._clock.is_stated else record.t * (model._dt or 1)
    clock = (
        source.time
        if source.time and not source.time.isdigit()
        else "time"
        if record._clock.is_stated or model._dt
        else "sample"
    )
    names = [clock, *(model._output_ports.aliases or model.outputs)]
    if options.out or not options.json:
        deliver(_as_csv(names, np.c_[times, outputs]), options.out)
    if options.json:
        run = (
            None
            if options.out
            else {"time": times.tolist(), "outputs": dict(zip(names[1:], outputs.T.tolist(), strict=True))}
        )
        deliver_json(
            {"score": score_fields(score), "warmup": warmup, "diverged_at": diverged_at, "notes": notes, "run": run}
        )
    elif score:
        say(f"After a warm-up of {warmup} samples: {score}")
    return 0 if diverged_at is None else UNRELIABLE


def _source(model: Any, options: Namespace, header: list[str]) -> Source:
    """The columns that the options name, and otherwise those of the fit. The outputs may be absent."""
    inputs, outputs = (ports.aliases or ports.names for ports in (model._input_ports, model._output_ports))
    known = model._source or Source(inputs, outputs, None, None)
    inputs, folded = columns_of(options.inputs, header) or known.inputs, [name.strip().casefold() for name in header]
    is_there = all(name.isdigit() or name.strip().casefold() in folded for name in known.outputs)
    # Once the inputs are elsewhere, the outputs' old positions mean nothing.
    is_moved = bool(options.inputs) and any(map(str.isdigit, known.outputs))
    outputs = columns_of(options.outputs, header) or (known.outputs if is_there and not is_moved else ())
    if options.time is not None or options.dt is not None:
        return Source(inputs, outputs, options.time, options.dt)
    if known.time and (known.time.isdigit() or known.time.strip().casefold() in folded):
        return Source(inputs, outputs, known.time, None)
    if (time := time_column(header, inputs + outputs)) is None and known.time:
        raise FreerunError(f"The fit took its times from {known.time!r}, which this file lacks. Give --time or --dt.")
    return Source(inputs, outputs, time, None)


def _record(source: Source, options: Namespace, formats: dict[str, Any]) -> Data:
    try:
        return read_as(source, options.file, options, formats)
    except FreerunError:
        # With no header, only reading shows whether the outputs' positions are there.
        if options.outputs or not source.outputs or not all(map(str.isdigit, source.outputs)):
            raise
    record = read_as(Source(source.inputs, (), source.time, source.dt), options.file, options, formats)
    say(f"No outputs could be read at the position(s) {', '.join(source.outputs)}, so the run is not scored.")
    return record


def _as_csv(names: list[str], rows: Any) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    # A spreadsheet takes a cell that begins so for a formula, and an apostrophe keeps it text.
    writer.writerow("'" * name.lstrip().startswith(("=", "+", "-", "@")) + name for name in names)
    writer.writerows(rows.tolist())
    return text.getvalue()
