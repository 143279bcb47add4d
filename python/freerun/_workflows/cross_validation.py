"""Ranking by free runs through blocks of the records, each by a fit to the rest: of any models, or the black boxes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from .._base.arrays import Array, Mask
from .._base.errors import FreerunError, Interrupted, muted, positive_number, whole_number
from .._data import Data, Ports, Records, measured_records, signals_of, without_outputs
from .._engine.run import free_run
from .._estimation.holdout import held_out_blocks
from .._estimation.outliers import without_outliers
from .._estimation.residuals import check_loss
from .._estimation.training import Training
from .._models.base import Model, by_name, for_refit, system_of
from .._models.blocks import Hammerstein, HammersteinWiener, Wiener, WienerHammerstein
from .._models.gp import GPNARX
from .._models.narx import NARX, Linear
from .._search import Control
from .._search.executors import results
from .ranking import Contender, Entry, Ranking, ranked

if TYPE_CHECKING:
    from concurrent.futures import Executor

# Twice a run's usual warm-up, for the black boxes' longest lags.
_LONGEST_WARMUP = 100
_SINGLE_CHANNEL = (Hammerstein, Wiener, HammersteinWiener, WienerHammerstein)
BLACK_BOXES = (Linear, NARX, *_SINGLE_CHANNEL, GPNARX)
_FOLDS = 4
"""Each fit then sees three quarters of the samples."""
# With an effort of one: the samples in all the folds together, and the most in one.
_SAMPLES_IN_FOLDS, _SAMPLES_IN_FOLD = 10_000, 20_000
_STRETCHES = 5
"""In an excerpt: enough to meet several conditions, while each stays long beside its warm-up."""
# The slowest families go first when the effort is cut.
_LEAST_EFFORT = {GPNARX: 0.25, HammersteinWiener: 0.5, WienerHammerstein: 0.5}


class Fold(NamedTuple):
    records: Sequence[Data]
    blocks: Sequence[range]
    """The rows of each record that are held out. They leave room for its warm-up before them."""

    @classmethod
    def of(cls, records: Sequence[Data], fold: int, folds: int) -> "Fold":
        """The records are taken end to end, less their warm-ups."""
        lengths, names = [len(record) for record in records], records[0].outputs
        counts = np.concatenate([_counted_rows(record, names) for record in records])
        if counts.sum() < folds:
            raise FreerunError(f"{counts.sum()} samples are too few to hold out {folds} blocks.")
        is_held = counts & (held_out_blocks(counts, folds) == fold)
        rows = map(np.flatnonzero, np.split(is_held, np.cumsum(lengths)[:-1]))
        return cls(records, [range(own[0], own[-1] + 1) if len(own) else range(0) for own in rows])

    @property
    def pairs(self) -> list[tuple[Data, range]]:
        return list(zip(self.records, self.blocks, strict=True))

    @property
    def measured(self) -> Array:
        return np.concatenate([_outputs(record, self.records[0].outputs)[rows] for record, rows in self.pairs])

    def masked(self) -> list[Data]:
        """With the blocks' outputs missing. Cutting them out would give a fit more starts to hide errors in."""
        return [without_outputs(record, rows) for record, rows in self.pairs]


class Recipe(NamedTuple):
    model: Any
    options: Mapping[str, Any] = {}

    def fitted(self, records: list[Data], seed: int, threads: int | None) -> Any:
        return for_refit(self.model).fit(records, seed=seed, threads=threads, progress=False, **self.options)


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
    **options: Any,
) -> Ranking:
    """Ranks models that are not yet fitted. Each block of `data` is simulated by a fit to the other blocks.

    The ranking's models are the fits without the last block, so fit your choice again to everything.

    Parameters
    ----------
    models
        One, a list, or a dict by name: a sweep over settings, say.
    data
        A record, or a list of them.
    folds
        How many blocks.
    seed
        One seed gives one result, on any threads or executor.
    executor
        A `concurrent.futures.Executor` to hand each fit to.
    threads
        For each fit. Left out, every core, or one under an executor.
    progress
        Whether to show a bar. Left out, one appears on a terminal when the work is long.
    options
        For every fit, such as `loss` or `time_limit`. Outliers count in no fit and no score, unless `loss="squares"`.
    """
    named = by_name([models] if isinstance(models, Model) else models)
    records, folds = measured_records(data), whole_number(folds, "folds", 2, 1000)
    for name, model in named.items():
        if not isinstance(model, Model):
            raise FreerunError(f"{name!r} must be a model, not {model!r}.")
    records, options["loss"] = _screened(records, options.get("loss"))
    with Control.plain(seed, progress) as control:
        recipes = {name: Recipe(model, options) for name, model in named.items()}
        blocks = [Fold.of(records, fold, folds) for fold in range(folds)]
        return _held_out_ranking(recipes, blocks, control, executor, threads)


def _screened(records: list[Data], loss: Any) -> tuple[list[Data], str]:
    """Without their outliers, so that all models and folds count the same samples; and the loss to fit those by."""
    check_loss(loss)
    return records if loss == "squares" else without_outliers(records), loss or "squares"


def _held_out_ranking(
    models: dict[str, Recipe], folds: list[Fold], control: Control, executor: "Executor | None", threads: int | None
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
    try:
        with muted():
            masked, runs = fold.masked(), []
            fitted = recipe.fitted(masked, seed, threads)
            system = system_of(fitted)
            for record, rows in zip(masked, fold.blocks, strict=True):
                if not rows:
                    continue
                # Physical states may have values that belong to the start of the record, so those run from there.
                if (system.upstream or system).is_physical:
                    runs.append(free_run(system, system.experiment(record)).outputs[rows])
                else:
                    warmup = _warmup(record)
                    experiment = system.experiment(record[rows.start - warmup : rows.stop])
                    runs.append(free_run(system, experiment, warmup).outputs[warmup:])
        order = np.argsort(_columns(fold.records[0], system.outputs))
        if len(order) < len(fold.records[0].outputs):
            raise FreerunError(f"It gives {list(fitted.outputs)}, and the records have more outputs. Leave those out.")
        return Attempt(fitted, np.concatenate(runs)[:, order])
    except Exception as error:  # Whatever stops one model must not stop the rest.
        return Attempt(None, np.zeros(0), str(error) if isinstance(error, FreerunError) else repr(error))


def _warmup(record: Data) -> int:
    return min(_LONGEST_WARMUP, len(record) // 12)


def _counted_rows(record: Data, names: tuple[str, ...]) -> Mask:
    return np.isfinite(_outputs(record, names)).any(axis=1) & (np.arange(len(record)) >= _warmup(record))


def _columns(record: Data, ports: Ports) -> list[int]:
    outputs = signals_of(record)[1]
    assert outputs
    return ports.columns(outputs)


def _outputs(record: Data, names: tuple[str, ...]) -> Array:
    return np.reshape(np.asarray(record.y), (len(record), -1))[:, _columns(record, Ports("output", names))]


def identify(
    data: Records,
    *,
    seed: int | None = None,
    effort: float = 1.0,
    loss: Literal["squares", "huber"] | None = None,
    executor: "Executor | None" = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Ranking:
    """Tries the linear baseline, NARX, the block models and GP-NARX, and ranks them on held-out blocks of `data`.

    The ranking's `best` is the winner fitted again to everything. Its scores are all from the held-out blocks.

    Parameters
    ----------
    data
        An evenly sampled record, or a list of them.
    seed
        One seed gives one result, on any threads or executor.
    effort
        The budget of work. One is up to about a minute on two cores, before the winner's last fit. More holds out more
        blocks of a long record, and less holds out fewer and then leaves slow families out.
    loss
        For every fit. Outliers count in no fit and no score, unless it is "squares".
    executor
        A `concurrent.futures.Executor` to hand each fit to.
    threads
        For each fit. Left out, every core, or one under an executor.
    progress
        Whether to show a bar. Left out, one appears on a terminal when the work is long.

    Raises
    ------
    Interrupted
        On Ctrl-C. Its `best` ranks the families that were finished, without the last fit.
    """
    records, effort = measured_records(data), positive_number(effort, "effort")
    training = Training.of(records)
    _ = training.variances
    cleaned, held_out_loss = _screened(records, loss)
    sample = _excerpt(cleaned, max(int(effort * _SAMPLES_IN_FOLD), 2000))
    count = min(max(int(effort * _SAMPLES_IN_FOLDS) // sum(map(len, sample)), 1), _FOLDS)
    folds = [Fold.of(sample, fold, _FOLDS) for fold in sorted([3, 1, 2, 0][:count])]
    families = _families(training, effort, held_out_loss)
    with Control.plain(seed, progress) as control:
        ranking = _held_out_ranking(families, folds, control, executor, threads)
        control.delivered(ranking)
        best = ranking[0]
        control.progress.show(f"Fitting {best.name} to everything")
        try:
            last = Recipe(families[best.name].model, {**families[best.name].options, "loss": loss})
            (model,) = results(Recipe.fitted, [(last, records, control.seed)], None, threads)
            best = best._replace(model=model, size=system_of(model).parameter_count)
        except FreerunError as error:
            note = f"It is the fit without the last block, since the whole could not be fitted. {error}"
            best = best._replace(note=note)
        except KeyboardInterrupt:
            raise Interrupted(ranking) from None
    return Ranking((best, *ranking.entries[1:]), ranking.verdict)


def _families(training: Training, effort: float, loss: str) -> dict[str, Recipe]:
    is_single = len(training.inputs) == len(training.outputs) == 1
    kinds = (kind for kind in BLACK_BOXES if effort >= _LEAST_EFFORT.get(kind, 0))
    usable = [kind for kind in kinds if is_single or kind not in _SINGLE_CHANNEL]
    found = {kind.__name__: Recipe(kind(), {"loss": loss}) for kind in usable}
    # On a short record a free-run fit can follow a drift, which least squares one step ahead ignores.
    for kind in (Linear, NARX):
        found[f"{kind.__name__} by one-step error"] = Recipe(kind(), {"loss": loss, "criterion": "one_step"})
    return found


def _excerpt(records: list[Data], samples: int) -> list[Data]:
    """A few stretches that are spread through the records, if those are longer than that."""
    if (total := sum(map(len, records))) <= 1.2 * samples:
        return records
    length = samples // _STRETCHES
    stretches = [record[first : first + length] for record in records for first in range(0, len(record), length)]
    count = max(len(stretches) * samples // total, _STRETCHES)
    return [stretches[(2 * place + 1) * len(stretches) // (2 * count)] for place in range(count)]
