"""`identify`: the best model that can be had without equations."""

from typing import TYPE_CHECKING, Literal

from .._base.errors import FreerunError, Interrupted, positive_number
from .._data import Data, Records, measured_records
from .._estimation.training import Training
from .._models.base import system_of
from .._models.blocks import Hammerstein, HammersteinWiener, Wiener, WienerHammerstein
from .._models.gp import GPNARX
from .._models.narx import NARX, Linear
from .._search import Control
from .._search.executors import results
from .cross_validation import Fold, Recipe, held_out_ranking, screened
from .ranking import Ranking

if TYPE_CHECKING:
    from concurrent.futures import Executor

_SINGLE_CHANNEL = (Hammerstein, Wiener, HammersteinWiener, WienerHammerstein)
BLACK_BOXES = (Linear, NARX, *_SINGLE_CHANNEL, GPNARX)
_FOLDS = 4
# With an effort of one: the samples in all the folds together, and the most in one.
_SAMPLES_IN_FOLDS, _SAMPLES_IN_FOLD = 10_000, 20_000
_STRETCHES = 5
# The slowest families go first when the effort is cut.
_LEAST_EFFORT = {GPNARX: 0.25, HammersteinWiener: 0.5, WienerHammerstein: 0.5}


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

    Args:
        data: An evenly sampled record, or a list of them.
        seed: One seed gives one result, on any threads or executor.
        effort: The budget of work. One is up to about a minute on two cores, before the winner's last fit. More
            holds out more blocks of a long record, and less holds out fewer and then leaves slow families out.
        loss: For every fit. Outliers count in no fit and no score, unless it is "squares".
        executor: A `concurrent.futures.Executor` to hand each fit to.
        threads: For each fit. Left out, every core, or one under an executor.
        progress: Whether to show a bar. Left out, one appears on a terminal when the work is long.

    Raises:
        Interrupted: On Ctrl-C. Its `best` ranks the families that were finished, without the last fit.
    """
    records, effort = measured_records(data), positive_number(effort, "effort")
    training = Training.of(records)
    _ = training.variances
    cleaned, held_out_loss = screened(records, loss)
    sample = _excerpt(cleaned, max(int(effort * _SAMPLES_IN_FOLD), 2000))
    count = min(max(int(effort * _SAMPLES_IN_FOLDS) // sum(map(len, sample)), 1), _FOLDS)
    folds = [Fold.of(sample, fold, _FOLDS) for fold in sorted([3, 1, 2, 0][:count])]
    families = _families(training, effort, held_out_loss)
    with Control.plain(seed, progress) as control:
        ranking = held_out_ranking(families, folds, control, executor, threads)
        control.delivered(ranking)
        best = ranking[0]
        control.progress.show(f"Fitting {best.name} to everything")
        try:
            last = Recipe(families[best.name].model, {**families[best.name].options, "loss": loss})
            (model,) = results(Recipe.fitted, [(last, records, control.seed)], None, threads)
            best = best._replace(model=model, size=system_of(model).parameter_count)
        except FreerunError as error:
            best = best._replace(
                note=f"It is the fit without the last block, since the whole could not be fitted. {error}"
            )
        except KeyboardInterrupt:
            raise Interrupted(ranking) from None
    return Ranking((best, *ranking.entries[1:]), ranking.verdict)


def _families(training: Training, effort: float, loss: str) -> dict[str, Recipe]:
    is_single = len(training.inputs) == len(training.outputs) == 1
    kinds = (kind for kind in BLACK_BOXES if effort >= _LEAST_EFFORT.get(kind, 0))
    found = {
        kind.__name__: Recipe(kind(), {"loss": loss}) for kind in kinds if is_single or kind not in _SINGLE_CHANNEL
    }
    # On a short record a free-run fit can follow a drift, which least squares one step ahead ignores.
    return found | {
        f"{kind.__name__} by one-step error": Recipe(kind(), {"loss": loss, "criterion": "one_step"})
        for kind in (Linear, NARX)
    }


def _excerpt(records: list[Data], samples: int) -> list[Data]:
    """A few stretches that are spread through the records, if those are longer than that."""
    if (total := sum(map(len, records))) <= 1.2 * samples:
        return records
    length = samples // _STRETCHES
    stretches = [record[first : first + length] for record in records for first in range(0, len(record), length)]
    count = max(len(stretches) * samples // total, _STRETCHES)
    return [stretches[(2 * place + 1) * len(stretches) // (2 * count)] for place in range(count)]
