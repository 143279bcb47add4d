"""Whether a model can be trusted, and why not. Only errors on data that it was not fitted to count as evidence."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, muted
from .._estimation.report import Score
from .._models.base import is_same_fit, is_same_form
from .._validation import Validation
from .._validation.validating import is_feedback

# NMSEs, in percent: a fit below 50 % is poor, and one below 80 % is rough.
_POOR, _ROUGH = 25.0, 4.0
# Below this NMSE, what a test finds in the residual is too small to weigh against the model.
_SLIGHT = 1.0
# A held-out RMSE this many times the training one is beyond what chance gives on 50 samples.
_OVERFIT = 2.0
# Held-out data with less than this share of the training variance are nearly at rest.
_QUIET = 0.05
# With fewer, an RMSE has a standard error above a tenth of itself.
_FEW_SAMPLES = 50
# A shorter match between two records could be chance.
_LEAST_OVERLAP = 50


class Verdict(NamedTuple):
    grade: Literal["good", "care", "unproven", "bad"]
    headline: str
    evidence: str
    reasons: list[str]
    """What speaks against the model, the gravest first."""

    def __str__(self) -> str:
        return "\n".join([f"{self.headline}. {self.evidence}", *(f"  - {reason}" for reason in self.reasons)])


def verdict_on(train: Validation, test: Validation | None, ranking: Any) -> Verdict:
    is_reused = test is not None and _shares_samples(train, test)
    held_out = test.free_run if test and not is_reused else _ranked_score(train, ranking)
    score = held_out or train.free_run
    if test and not is_reused:
        source = f"In free run on {score.samples:,} held-out samples"
    elif held_out:
        source = "There is no separate test record. In free run on the data held out for the ranking"
    else:
        source = "No data were held out. In free run on the training data, which flatters a model"
    evidence = f"{source}, {_errors(score)}."

    is_bad, faults = _faults(train, test, held_out)
    reasons = faults + _reservations(train, test, held_out)
    if is_bad:
        return Verdict("bad", "Do not trust this model's simulations", evidence, reasons)
    if not held_out:
        cause = "The test data repeat training samples, so they are no test." if is_reused else "Nothing has tested it."
        reasons.insert(0, f"{cause} Hold part of the record out, or measure a second one.")
        return Verdict("unproven", "Not proven: judged only on its training data", evidence, reasons)
    if is_reused:
        reasons.append("The test data repeat training samples, so they were not counted as a test.")
    if reasons:
        return Verdict("care", "Use this model with care", evidence, reasons)
    return Verdict("good", "This model can be trusted on data like these", evidence, [])


def _faults(train: Validation, test: Validation | None, held_out: Score | None) -> tuple[bool, list[str]]:
    """Whether the free run is too poor to use, and what is wrong with it."""
    score = held_out or train.free_run
    faults = [f"On the test data: {text}" for text in (test.failures() if test else [])]
    faults += [f"On the training data: {text}" for text in train.failures()]
    is_bad = train.diverged or bool(test and test.diverged) or math.isinf(score.rmse)
    quiet = _quiet_outputs(train, held_out) if held_out else {}
    judged = {name: own.nmse for name, own in score.per_output.items() if own.nmse < math.inf} | quiet
    weak = "hardly moves in the held-out data, so they are a weak test"
    faults += [f"{name!r} {weak}. Its error is weighed against its variance in training." for name in quiet]
    is_bad |= any(nmse > _POOR for nmse in judged.values())
    is_explained = bool(faults)
    for name, nmse in judged.items():
        if nmse > _ROUGH and (nmse < 100 or name in quiet or not is_explained):
            meaning = ", so it is only a rough guide" if nmse <= _POOR else ""
            faults.append(f"The free run misses {nmse:.3g} % of the variance of {name!r}{meaning}.")
    if is_bad and train.one_step and (report := train.model.report) and report.criterion == "one_step":
        errors = _errors(train.one_step)
        faults.append(f"It was fitted to predict, not to simulate. One step ahead in training, {errors}.")
    return is_bad, faults


def _errors(score: Score) -> str:
    if math.isinf(score.rmse):
        return "the model diverged"
    parts = []
    for name, own in (score.per_output or {"the output": score}).items():
        fit = f" and a fit of {own.fit:.4g}\N{NO-BREAK SPACE}%" if own.nmse < math.inf else ""
        parts.append(f"{name!r} has an RMSE of {own.rmse:.4g}{fit}")
    return "; ".join(parts)


def _quiet_outputs(train: Validation, score: Score) -> dict[str, float]:
    """The NMSE of each against its variance in training. At rest, even a perfect model does no better than the mean."""
    found = {}
    for name, column in zip(train.model.outputs, np.concatenate([run.measured for run in train.runs]).T, strict=True):
        own, seen = score.per_output.get(name), column[~np.isnan(column)]
        if own and own.rmse < math.inf and len(seen) and (spread := float(seen.std())):
            nmse = 100 * min(own.rmse / spread, 1e100) ** 2
            if nmse < _QUIET * own.nmse:
                found[name] = nmse
    return found


def _reservations(train: Validation, test: Validation | None, held_out: Score | None) -> list[str]:
    found, latest, report = [], test or train, train.model.report
    scores = held_out.per_output if held_out else {}
    for name, own in scores.items():
        fitted = train.free_run.per_output.get(name)
        if fitted and 0 < _OVERFIT * fitted.rmse < own.rmse < math.inf and own.nmse > _SLIGHT:
            found.append(
                f"The held-out error of {name!r} is {own.rmse / fitted.rmse:.2g} times the training error. The model "
                "is overfitted, or the conditions differ."
            )
    if held_out and held_out.samples < _FEW_SAMPLES:
        found.append(f"Only {held_out.samples} samples were held out, which is thin evidence.")
    found += latest.out_of_range.values()
    if listed := _listed(_unexplained(latest)):
        found.append(f"The residuals still depend on {listed}, so a better model may exist. See the correlation tests.")
    if report:
        if names := [name for name in train.model.inputs if len({*report.ranges.get(name, ())}) == 1]:
            found.append(f"{_listed(names)} never changed in training, so the model cannot say what a change would do.")
        if names := [name for group in report.unidentifiable for name in group]:
            found.append(f"The data do not determine {_listed(names)}, so do not read a meaning into the values.")
        if report.on_bounds:
            found.append(f"The estimate of {_listed(report.on_bounds)} lies on an end of its range.")
    return found


def _unexplained(validation: Validation) -> list[str]:
    """The inputs with an effect that the model misses. The other tests may only be about the noise."""
    missed = [test for test in validation.failed_tests if test.name in ("u, e", "u^2, e") and not is_feedback(test)]
    names = (test.input for test in missed if validation.free_run[test.output].nmse > _SLIGHT)
    return [name for name in dict.fromkeys(names) if name is not None]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))


def _ranked_score(train: Validation, ranking: Any) -> Score | None:
    """The model's own score in a ranking, or else that of the same form of model, which it is a further fit of."""
    entries = [entry for entry in ranking.entries if entry.score] if ranking else []
    same = [entry for entry in entries if is_same_fit(entry.model, train.model)]
    alike = [entry for entry in entries if train.model.report and is_same_form(entry.model, train.model)]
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


def _shares_samples(train: Validation, test: Validation) -> bool:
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
