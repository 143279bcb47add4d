"""Ranking models by free-run error, with the simpler first where the gap is within noise."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, unknown_name
from .._data import Records, as_records, signals_of
from .._display import html
from .._display.text import aligned
from .._engine.run import free_run
from .._engine.start import as_new
from .._estimation.report import Score, score_of
from .._models.base import Model, by_name, system_of

# Enough to judge the noise of a gap to about a fifth.
_STRETCHES = 16
# As shares of the least squared error: a gap that never counts, and one that always does, however it is spread.
_NEVER, _ALWAYS = 0.02, 0.25
_ROUNDING = 1e-10
"""An NMSE this small is as good as zero."""


class Entry(NamedTuple):
    name: str
    model: Any
    """None if it could not be fitted."""
    score: Score | None
    size: int
    """How many values it holds."""
    note: str = ""


class Contender(NamedTuple):
    name: str
    model: Model
    run: Array
    """Beside the measurements that it is ranked on."""


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """The models with their scores, best first. It can be indexed by place or by name."""

    entries: tuple[Entry, ...]
    verdict: str

    @property
    def best(self) -> Any:
        return self.entries[0].model

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def __getitem__(self, which: int | str) -> Entry:
        names = [entry.name for entry in self]
        if isinstance(which, str) and which not in names:
            raise unknown_name("model", which, names)
        return self.entries[names.index(which) if isinstance(which, str) else which]

    def rows(self) -> list[tuple[str, ...]]:
        """A table, with its header first."""
        rows: list[tuple[str, ...]] = [("Model", "RMSE", "NMSE, %", "Size", "Note")]
        for name, _, score, size, note in self:
            cells = (f"{score.rmse:.4g}", f"{score.nmse:.4g}", f"{size:,}") if score else ("", "", "")
            rows.append((name, *cells, note))
        return rows

    def __str__(self) -> str:
        return "\n".join([self.verdict, "", *aligned(self.rows())])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return html.panel(self.verdict, html.table(self.rows()))


def compare(models: Mapping[str, Any] | Sequence[Any], data: Records, *, warmup: int | None = None) -> Ranking:
    """Ranks fitted models by their free runs on `data`, which should be new to them all.

    Parameters
    ----------
    models
        By name, or as a list.
    data
        A record, or a list of them.
    warmup
        The same for every model. Left out, it is the longest that any of them would take by itself.
    """
    named, records = by_name(models), as_records(data)
    for name, model in named.items():
        if not isinstance(model, Model):
            raise FreerunError(f"{name!r} must be a fitted model, not {model!r}.")
    systems, first = {name: system_of(model) for name, model in named.items()}, next(iter(named))
    runs, measured = {name: list[Array]() for name in named}, []
    for record in records:
        if (outputs := signals_of(record)[1]) is None:
            raise FreerunError("There is no measured output to compare on. Give the Data a y.")
        columns = {name: system.outputs.columns(outputs) for name, system in systems.items()}
        if len({frozenset(own) for own in columns.values()}) > 1:
            given = {name: list(model.outputs) for name, model in named.items()}
            raise FreerunError(f"The models give different outputs: {given}.")
        # A model that was fitted to this record would otherwise have a start that the others lack.
        experiments = {name: as_new(system.experiment(record)) for name, system in systems.items()}
        own = {name: free_run(system, experiments[name], warmup) for name, system in systems.items()}
        window = max(run.warmup for run in own.values())
        for name, system in systems.items():
            run = own[name] if own[name].warmup == window else free_run(system, experiments[name], window)
            runs[name].append(run.outputs[window:, [columns[name].index(column) for column in columns[first]]])
        measured.append(outputs.values[window:, columns[first]])
    contenders = [Contender(name, model, np.concatenate(runs[name])) for name, model in named.items()]
    return ranked(contenders, np.concatenate(measured))


def ranked(contenders: Sequence[Contender], measured: Array) -> Ranking:
    outputs, entries = contenders[0].model.outputs, []
    for name, model, run in contenders:
        note = "" if np.isfinite(run).all() else "Its free run diverged."
        entries.append(Entry(name, model, score_of(run, measured, outputs), system_of(model).parameter_count, note))
    errors = {name: _by_stretch(run, measured) for name, _, run in contenders}
    entries.sort(key=lambda entry: (_nmse(entry), entry.size))
    least = entries[0]
    close = [entry for entry in entries if entry is least or _is_within_noise(errors[entry.name], errors[least.name])]
    places = {own.name: place for place, own in enumerate(contenders)}
    best = min(close, key=lambda entry: (_is_opaque(entry.model), entry.size, places[entry.name]))
    others = [entry for entry in entries if entry is not best]
    if best is not least:
        best = best._replace(note=f"Simpler than {least.name}, and within noise of it.")
    ranking = Ranking((best, *others), "")
    return replace(ranking, verdict=_verdict(ranking))


def _is_opaque(model: Model) -> bool:
    """Physics and linear models are simpler than any other, whatever their sizes."""
    return not (system_of(model).is_physical or system_of(model).is_affine)


def _is_linear(model: Model | None) -> bool:
    """Whether it is a linear black box. Any family may turn out to be."""
    return model is not None and system_of(model).is_affine and not system_of(model).is_physical


def _nmse(entry: Entry) -> float:
    return entry.score.nmse if entry.score else math.inf


def _by_stretch(run: Array, measured: Array) -> Array:
    """Each one's part of the NMSE. They are long enough to be about independent."""
    seen = np.isfinite(measured)
    with np.errstate(all="ignore"):
        scales = np.sum((measured - np.nansum(measured, axis=0) / seen.sum(axis=0)) ** 2, axis=0, where=seen)
        squares = np.mean(np.where(seen, (run - measured) ** 2 / scales, 0), axis=1)[seen.any(axis=1)]
        return 100 * np.array([part.sum() for part in np.array_split(squares, _STRETCHES)])


def _is_within_noise(errors: Array, least: Array) -> bool:
    if not np.isfinite(errors).all():
        return False
    noise = (errors - least).std(ddof=1) * _STRETCHES**0.5
    return bool((errors - least).sum() <= np.clip(noise, _NEVER * least.sum(), _ALWAYS * least.sum()) + _ROUNDING)


def _verdict(ranking: Ranking) -> str:
    best, error = ranking[0], _nmse(ranking[0])
    if error == math.inf and best.note:
        return "Every model's free run diverged."
    if not error < 100:
        return f"Nothing beats the mean: the best, {best.name}, has an NMSE of {error:.3g} %. Do not rely on it."
    rivals = [entry for entry in ranking if _is_linear(entry.model)]
    weak = " That leaves much of the output unexplained." if error > 25 else ""
    if _is_linear(best.model) and len({type(entry.model) for entry in ranking}) > 1:
        return f"Nothing clearly beats the linear model, with an NMSE of {error:.3g} %.{weak}"
    against = f", against {_nmse(rivals[0]):.3g} % for the linear model" if rivals and rivals[0] is not best else ""
    return f"{best.name} simulates best, with an NMSE of {error:.3g} %{against}.{weak}"
