"""Which errors count as evidence: those on data that the model was not fitted to."""

import math
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, muted
from .._estimation.score import Score
from .._models.base import is_same_fit, is_same_form
from .._validation import Validation

# A shorter match between two records could be chance.
_LEAST_OVERLAP = 50


def ranked_score(train: Validation, ranking: Any) -> Score | None:
    """The model's own score in a ranking, or else that of the same form of model, which it is a further fit of."""
    model = train.model
    entries = [entry for entry in ranking.entries if entry.score] if ranking else []
    same = [entry for entry in entries if is_same_fit(entry.model, model)]
    alike = [entry for entry in entries if model.report and is_same_form(entry.model, model)]
    if same:
        return None if _is_of_training(same[0].score, train) else same[0].score
    return alike[0].score if len(alike) == 1 else None


def _is_of_training(score: Score, train: Validation) -> bool:
    """Whether `compare` was given the training records. Its warm-up shows in how many samples it counted."""
    records = [run.record for run in train.runs]
    left_out = train.free_run.samples - score.samples
    if left_out % len(records):
        return False
    try:
        with muted():
            own = train.model.score(records, warmup=train.runs[0].warmup + left_out // len(records))
    except FreerunError:
        return False
    return math.isclose(own.rmse, score.rmse, rel_tol=1e-12)


def shares_samples(train: Validation, test: Validation) -> bool:
    """Whether a test record's outputs are, in part, those of a training record."""
    pairs = ((ours.measured, theirs.measured) for ours in train.runs for theirs in test.runs)
    return any(_begins_within(a, b) or _begins_within(b, a) for a, b in pairs)


def _begins_within(part: Array, whole: Array) -> bool:
    """Whether `part` begins inside `whole`, and follows it for as long as both last."""
    part, whole = np.nan_to_num(part), np.nan_to_num(whole)
    # The first change is a rarer landmark than the first value, which may be a long rest.
    mark = int(np.argmax((part != part[0]).any(axis=1)))
    starts = np.flatnonzero((whole[mark:] == part[mark]).all(axis=1))
    for start in starts[starts <= len(whole) - mark - min(_LEAST_OVERLAP, len(part) - mark)][:10_000]:
        length = min(len(part), len(whole) - start)
        if all(np.array_equal(part[:n], whole[start : start + n]) for n in (min(mark + 8, length), length)):
            return True
    return False
