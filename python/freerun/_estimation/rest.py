"""Records that begin at rest, for the families whose searches have no lead-in: the rest is put before them as data."""

from dataclasses import replace

import numpy as np

from .._base.arrays import Array
from .._data.clock import from_interval
from .._data.experiment import Experiment
from .residuals import robust_spread

# A step test's inputs step up, and perhaps down again.
_MOST_STEPS = 2
# In standard deviations of the noise. Of a few hundred samples at rest, hardly one lies further from their mean.
_AT_REST = 4.0


def padding_for(samples: int) -> int:
    """Enough for the longest dead time and the longest lag that a search tries."""
    return min(samples // 6, 300) + 30


def _before_first_change(experiment: Experiment) -> tuple[int, int]:
    """How many samples pass before an input first changes, and how often one does."""
    inputs = np.array(experiment.inputs).reshape(-1, len(experiment))
    history = np.array(experiment.before)[:, None] if experiment.before else inputs[:, :1]
    changes = np.flatnonzero(np.diff(inputs, prepend=history).any(axis=0))
    return int(changes[0]) if len(changes) else len(experiment), len(changes)


def is_step_test(experiment: Experiment) -> bool:
    """Whether the inputs step only once or twice, early on, and the outputs are seen to lie still until then."""
    assert experiment.measured is not None
    count, steps = _before_first_change(experiment)
    if experiment.periodic or not 0 < steps <= _MOST_STEPS < len(experiment) / 10:
        return False
    early = experiment.measured[:count]
    if count > padding_for(len(experiment)) or np.isnan(early).all(axis=0).any():
        return False
    # A second difference has six times the variance of white noise. A sensor's steps can hide that noise.
    noise = np.fmax(robust_spread(np.diff(experiment.measured, 2, axis=0)) / 6**0.5, 0)
    resolution = 0.01 * (np.nanmax(experiment.measured, axis=0) - np.nanmin(experiment.measured, axis=0))
    return not (np.abs(early - np.nanmean(early, axis=0)) > _AT_REST * noise + resolution).any()


def with_rest(experiment: Experiment, samples: int, outputs: Array | None = None) -> Experiment:
    """After that many samples of rest. Left out, the `outputs` there are those measured until an input changes."""
    assert experiment.measured is not None
    count = max(_before_first_change(experiment)[0], 1)
    if outputs is None:
        seen = [column[~np.isnan(column)] for column in experiment.measured.T]
        known = np.maximum((~np.isnan(experiment.measured[:count])).sum(axis=0), 1)
        outputs = np.array([own[:n].mean() if len(own) else np.nan for own, n in zip(seen, known, strict=True)])
    levels = experiment.before or [signal[0] for signal in experiment.inputs]
    return replace(
        experiment,
        clock=from_interval(experiment.clock.dt, samples + len(experiment)),
        inputs=tuple(np.r_[np.full(samples, u), own] for u, own in zip(levels, experiment.inputs, strict=True)),
        measured=np.vstack([np.tile(outputs, (samples, 1)), experiment.measured]),
        # Together they count for no more than the measurements that they were taken from.
        weights=np.vstack([np.full((samples, len(outputs)), min(count / samples, 1)), experiment.shares()]),
        before=None,
        digest=None,
    )
