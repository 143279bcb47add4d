"""`freerun fit`: reads the records, fits the model that `--model` names or else finds one, and checks it."""

import contextlib
import inspect
import itertools
import math
import re
import runpy
import sys
import traceback
from argparse import Namespace
from pathlib import Path
from typing import Any

from .. import catalog
from .._base.errors import FreerunError, unknown_name
from .._data import Data, clock_of
from .._data.signals import folded
from .._io.model_file import Source
from .._io.reading import column_names
from .._models.base import Model, is_discrete, system_of, with_source
from .._models.narx import Linear
from .._models.registry import load
from .._report import assessed, page_of
from .._workflows import Ranking, cross_validate, identify
from .._workflows.cross_validation import BLACK_BOXES
from .output import UNRELIABLE, check_targets, deliver, deliver_json, say, score_fields
from .records import columns_of, evenly_sampled, formats_of, read_as, time_column


def run(options: Namespace) -> int:
    out, page = (options.out, options.report) if options.out or options.report else _new_names(options.files[0])
    paths = [*options.files, *(options.test or ())]
    check_targets([out, page], [*paths, _model_file(options.model or "")])
    if options.split is not None and not 0 < options.split < 1:
        raise FreerunError(f"--split is the share to fit to, between 0 and 1, not {options.split:g}.")
    notes, formats = list[str](), formats_of(options)
    source = _source(options, column_names(options.files[0], **formats), notes)
    records = [read_as(source, path, options, formats) for path in paths]
    notes += _other_names(records, paths)
    wanted = options.model and _model_named(options.model, _divided(records, options)[0])
    if not wanted or is_discrete(wanted):
        first = evenly_sampled(records[0], None, Path(paths[0]).name, notes)
        dt = first.dt or (clock_of(first).usual_interval if clock_of(first).is_stated else None)
        others = zip(records[1:], paths[1:], strict=True)
        records = [first, *(evenly_sampled(record, dt, Path(path).name, notes) for record, path in others)]
    train, test = _divided(records, options)
    say(*notes)

    progress = False if options.quiet else None
    settings = {"seed": options.seed, "threads": options.threads, "loss": options.loss, "progress": progress}
    if wanted:
        model, ranking = wanted.fit(train, **settings), None
    else:
        if not options.quiet:
            say(f"Trying the black-box families on {sum(map(len, train)):,} samples.")
        ranking = identify(train, effort=options.effort, **settings)
        model = ranking.best
    model = with_source(model, source)
    # Before the checks, so that a failure or a Ctrl-C among those loses no fit.
    if out:
        model.save(out)
    pairings = _pairings(model)
    say(*pairings)
    notes += pairings
    ranking = ranking or _beside_the_baseline(wanted, train, settings)
    assessment = assessed(model, train, test or None, ranking)
    if page:
        deliver(page_of(assessment, notes, Path(options.files[0]).name), page)

    tested = assessment.checks["test"].free_run if test else None
    held_out = ranking and (ranking[type(wanted).__name__] if wanted else ranking[0]).score
    if options.json:
        rest = {"trust": assessment.verdict._asdict(), "notes": notes, "model": out, "report": page}
        deliver_json(_fields(model, ranking, held_out, tested) | rest)
    else:
        wrote = f"Wrote {' and '.join(filter(None, [out, page]))}."
        parts = [ranking and f"On held-out blocks: {ranking}", model, tested and f"Test: {tested}", assessment.verdict]
        deliver("\n\n".join(map(str, [*filter(None, parts), wrote])) + "\n")
    score = tested or held_out or assessment.checks["training"].free_run
    is_missed = options.max_nmse is not None and not score.nmse <= options.max_nmse
    return UNRELIABLE if is_missed or math.isinf(score.rmse) else 0


def _source(options: Namespace, header: list[str], notes: list[str]) -> Source:
    inputs, outputs, time = columns_of(options.inputs, header), columns_of(options.outputs, header), options.time
    if time is None and options.dt is None:
        time = time_column(header, inputs + outputs)
        taken = f"The column {time!r} was taken for the time" if time else "The rows were taken to be evenly spaced"
        notes.append(f"{taken}. --time or --dt says otherwise.")
    kept = {name: value for name, value in formats_of(options).items() if name in ("time_unit", "missing")}
    return Source(inputs, outputs, time, options.dt, kept)


def _other_names(records: list[Data], paths: list[str]) -> list[str]:
    """The same positions may hold other signals in another file."""
    names = [[*record.inputs, *record.outputs] for record in records]
    return [
        f"{Path(path).name} has {own} where {Path(paths[0]).name} has {names[0]}. Check that they are the same signals."
        for path, own in zip(paths, names, strict=True)
        if {*map(folded, own)} != {*map(folded, names[0])}
    ]


def _pairings(model: Model) -> list[str]:
    """Columns that do not have the model's names meet it in the order given, which is easy to get wrong."""
    return [
        "By their order, " + ", ".join(map("{!r} is {!r}".format, ports.aliases, ports.names)) + "."
        for ports in (system_of(model).inputs, system_of(model).outputs)
        if len(ports.aliases) > 1 and [*map(folded, ports.aliases)] != [*map(folded, ports.names)]
    ]


def _divided(records: list[Data], options: Namespace) -> tuple[list[Data], list[Data]]:
    """For training and for testing."""
    if options.split is None:
        return records[: len(options.files)], records[len(options.files) :]
    halves = [record.split(options.split) for record in records]
    return [train for train, _ in halves], [test for _, test in halves]


def _beside_the_baseline(model: Any, train: list[Data], settings: dict[str, Any]) -> Ranking | None:
    """None where neither can be fitted to a part of the records."""
    try:
        ranking = cross_validate({"Linear": Linear()} | {type(model).__name__: model}, train, **settings)
    except FreerunError:
        return None
    return ranking if ranking[type(model).__name__].score else None


def _new_names(file: str) -> tuple[str, str]:
    stems = (Path(file).stem + (f"-{number}" if number > 1 else "") for number in itertools.count(1))
    pairs = ((f"{stem}-model.json", f"{stem}-report.html") for stem in stems)
    return next(pair for pair in pairs if not any(Path(name).exists() for name in pair))


def _fields(model: Any, ranking: Ranking | None, held_out: Any, tested: Any) -> dict[str, Any]:
    rows = [{"name": e.name, "held_out": score_fields(e.score), "size": e.size, "note": e.note} for e in ranking or ()]
    return {
        "verdict": ranking and ranking.verdict,
        "family": type(model).__name__,
        "inputs": [*model.inputs],
        "outputs": [*model.outputs],
        "dt": system_of(model).dt,
        "params": model.params,
        "stderr": model.stderr,
        "training": model.report and {"rmse": model.report.rmse, "nmse": model.report.nmse},
        "held_out": score_fields(held_out),
        "test": score_fields(tested),
        "ranking": rows,
    }


def _model_file(name: str) -> str | None:
    path = name.rpartition(":")[0] if ".py:" in name else name
    return path if path.lower().endswith((".py", ".json")) else None


def _model_named(name: str, records: list[Data]) -> Any:
    if path := _model_file(name):
        return _from_python(path, name[len(path) + 1 :], records) if path.lower().endswith(".py") else load(path)
    makers = {re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind.__name__).lower(): kind for kind in BLACK_BOXES}
    makers |= {own: getattr(catalog, own) for own in catalog.__all__}
    for known, maker in makers.items():
        if known.replace("_", "") == name.lower().replace("-", "").replace("_", ""):
            return _made(maker, records)
    raise unknown_name("model", name, makers)


def _made(maker: Any, records: list[Data]) -> Any:
    return maker(records) if "data" in inspect.signature(maker).parameters else maker()


def _from_python(path: str, variable: str, records: list[Data]) -> Model:
    """The file is the user's own program. Its `model` is a model, or a function that gives one."""
    if not Path(path).is_file():
        raise FreerunError(f"There is no file {path!r}.")
    sys.path.insert(0, str(Path(path).resolve().parent))
    try:
        # What it prints is no part of the result.
        with contextlib.redirect_stdout(sys.stderr):
            names = runpy.run_path(path)
            models = [value for value in names.values() if isinstance(value, Model)]
            found = names.get(variable or "model", models[0] if len(models) == 1 and not variable else None)
            found = _made(found, records) if inspect.isfunction(found) else found
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        raise FreerunError(f"{path}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}") from None
    if not isinstance(found, Model):
        wanted = variable or "model"
        raise FreerunError(f"{path} must set `{wanted}` to a model such as fr.ODE(...), or name one as {path}:name.")
    return found
