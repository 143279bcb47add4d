"""Free runs through blocks of the records, each by a fit to the rest."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, muted, whole_number
from .._data import Data, Ports, Records, measured_records
from .._models.base import Model, by_name
from .._models.greybox import GreyBox
from .._models.lagged import Framed
from .._search import Control
from .._search.executors import results
from .ranking import Contender, Entry, Ranking, ranked

if TYPE_CHECKING:
    from concurrent.futures import Executor

_LONGEST_WARMUP = 100


@dataclass(frozen=True)
class Fold:
    records: Sequence[Data]
    blocks: Sequence[range]
    """The rows of each record that are held out. They leave room for its warm-up before them."""

    @classmethod
    def of(cls, records: Sequence[Data], fold: int, folds: int) -> "Fold":
        """The records are taken end to end, less their warm-ups."""
        sizes = np.array([len(record) - _warmup(record) for record in records])
        if sizes.sum() < folds:
            raise FreerunError(f"{sizes.sum()} samples are too few to hold out {folds} blocks.")
        first, end = (sizes.sum() * n // folds - (np.cumsum(sizes) - sizes) for n in (fold, fold + 1))
        ends = zip(records, first.clip(0, sizes).tolist(), end.clip(0, sizes).tolist(), strict=True)
        return cls(records, [range(_warmup(record) + a, _warmup(record) + b) for record, a, b in ends])

    @property
    def pairs(self) -> list[tuple[Data, range]]:
        return list(zip(self.records, self.blocks, strict=True))

    @property
    def measured(self) -> Array:
        return np.concatenate([_outputs(record, self.records[0].outputs)[rows] for record, rows in self.pairs])

    def masked(self) -> list[Data]:
        """With the blocks' outputs missing. Cutting them out would give a fit more starts to hide errors in."""
        return [_without(record, rows) for record, rows in self.pairs]


class Recipe(NamedTuple):
    model: Any
    options: Mapping[str, Any] = {}

    def fitted(self, records: Sequence[Data], seed: int, threads: int | None) -> Any:
        model, settings = copy.copy(self.model), {"seed": seed, "threads": threads, "progress": False}
        # A grey box keeps a fitted white box, which may have seen the held-out samples.
        if isinstance(model, GreyBox) and model.white.report:
            model._white = model.white.fit(records, **settings)
        return model.fit(records, **settings, **self.options)


class Attempt(NamedTuple):
    model: Model | None
    run: Array
    failure: str = ""


def cross_validate(
    models: Any,
    data: Records,
    *,
    folds: int = 4,
    seed: int | None = None,
    executor: "Executor | None" = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Ranking:
    """Ranks models that are not yet fitted. Each block of `data` is simulated by a fit to the other blocks.

    The ranking's models are the fits without the last block, so fit your choice again to everything.

    Args:
        models: One, a list, or a dict by name: a sweep over settings, say.
        data: A record, or a list of them.
        folds: How many blocks.
        seed: One seed gives one result, on any threads or executor.
        executor: A `concurrent.futures.Executor` to hand each fit to.
        threads: For each fit. Left out, every core, or one under an executor.
        progress: Whether to show a bar. Left out, one appears on a terminal when the work is long.
    """
    named, records, folds = (
        by_name([models] if isinstance(models, Model) else models),
        measured_records(data),
        whole_number(folds, "folds", 2, 1000),
    )
    for name, model in named.items():
        if not isinstance(model, Model):
            raise FreerunError(f"{name!r} must be a model, not {model!r}.")
    with Control.plain(seed, progress) as control:
        return held_out_ranking(
            {name: Recipe(model) for name, model in named.items()},
            [Fold.of(records, fold, folds) for fold in range(folds)],
            control,
            executor,
            threads,
        )


def held_out_ranking(
    models: Mapping[str, Recipe],
    folds: Sequence[Fold],
    control: Control,
    executor: "Executor | None",
    threads: int | None,
) -> Ranking:
    """A model that fails on any fold comes last, with the cause. After Ctrl-C, those that were finished are ranked."""
    tasks, attempts = [(model, fold, control.seed) for model in models.values() for fold in folds], list[Attempt]()
    names, found = [name for name in models for _ in folds], results(_attempt, tasks, executor, threads)
    try:
        for place, name in enumerate(names):
            control.progress.show(f"Trying {name}", place / len(tasks))
            attempts.append(next(found))
    except KeyboardInterrupt:
        control.is_interrupted = True
    contenders, failed = [], []
    for name, first in zip(models, range(0, len(attempts) - len(folds) + 1, len(folds)), strict=False):
        own = attempts[first : first + len(folds)]
        if (failure := next((attempt.failure for attempt in own if attempt.failure), None)) or not own[-1].model:
            failed.append(Entry(name, None, None, 0, f"It could not be fitted. {failure}"))
        else:
            contenders.append(Contender(name, own[-1].model, np.concatenate([attempt.run for attempt in own])))
    if not contenders:
        control.delivered(failed or None)
        raise FreerunError(f"No model could be fitted. {failed[0].name}: {attempts[0].failure or failed[0].note}")
    ranking = ranked(contenders, np.concatenate([fold.measured for fold in folds]))
    return Ranking((*ranking.entries, *failed), ranking.verdict)


def _attempt(recipe: Recipe, fold: Fold, seed: int, threads: int | None) -> Attempt:
    # A white box's initial states may belong to the start of its record, so it runs from there.
    finds_start, runs = isinstance(recipe.model, Framed), []
    try:
        with muted():
            fitted = recipe.fitted(fold.masked(), seed, threads)
            for record, rows in (pair for pair in fold.pairs if pair[1]):
                first = rows.start - _warmup(record) if finds_start else 0
                run = fitted._free_run(
                    record[first : rows.stop] if finds_start else record, _warmup(record), None
                ).outputs
                runs.append(run[rows.start - first : rows.stop - first])
        order = np.argsort(fitted._output_ports.columns(fold.records[0]._outputs))
        if len(order) < len(fold.records[0].outputs):
            raise FreerunError(f"It gives {list(fitted.outputs)}, and the records have more outputs. Leave those out.")
        return Attempt(fitted, np.concatenate(runs)[:, order])
    except Exception as error:  # Whatever stops one model must not stop the rest.
        return Attempt(None, np.zeros(0), str(error) if isinstance(error, FreerunError) else repr(error))


def _warmup(record: Data) -> int:
    return min(_LONGEST_WARMUP, len(record) // 12)


def _without(record: Data, rows: range) -> Data:
    assert record._outputs
    masked, values = copy.copy(record), record._outputs.values.copy()
    values[rows] = np.nan
    masked._outputs = replace(record._outputs, values=values)
    return masked


def _outputs(record: Data, names: tuple[str, ...]) -> Array:
    assert record._outputs
    return record._outputs.values[:, Ports("output", names).columns(record._outputs)]
