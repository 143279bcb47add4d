"""A chain in the user's units, with what a run needs to start."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import whole_number
from ..._base.param import Param
from ..._data import Data
from ..._engine.solving import solved
from ..._estimation.autocorrelation import autocorrelation_time
from ..._estimation.robust import robust_spread
from ..._io.json import restored
from ..lagged import Frame, Training
from ..lagged.lags import LONGEST_LAG
from ..whitebox import Discrete
from ..whitebox.findings import Findings
from .chain import Block, Chain
from .curves import Spline, Static, restored_shape
from .filters import Filter
from .fitter import HELD
from .form import HIGHEST_ORDER

# How much wider than in training a state may be found in a warm-up.
_ROOM = 3.0


@dataclass(frozen=True)
class Start:
    states: tuple[float, ...]
    """As found for the first training record, once its delay had passed."""
    before: float
    """The output until then."""
    scatter: float
    """The training residual's size, counting for its colour."""
    lows: tuple[float, ...]
    highs: tuple[float, ...]
    """The range of each block's input in training, and then of each state."""


@dataclass(frozen=True)
class Noise:
    colour: Filter
    output_std: float


@dataclass(frozen=True, eq=False)
class Fitted:
    chain: Chain
    start: Start
    frame: Frame
    noise: Noise | None

    @cached_property
    def equations(self) -> Discrete:
        """The chain without its delay."""
        count, ranges = len(self.chain.blocks), []
        for low, high in zip(self.start.lows[count:], self.start.highs[count:], strict=True):
            room = _ROOM * (high - low) + 1e-9 * max(abs(low), abs(high)) or 1.0
            ranges.append(Param(low - room, high + room, scale="linear"))
        states = dict(zip(self.chain.states, self.start.states, strict=True))
        variances = (self.frame.spreads[0] ** 2,)
        return Discrete._made(
            self.chain.graph(ranges, False),
            Findings({}, [states], ("zoh",), None, 1, None, variances, (), (), self.frame.report),
        )

    def warmed(self, record: Data, warmup: int, initial: Mapping[str, float] | None) -> dict[str, float]:
        """The states that fit the first outputs, but stay as they usually were where noise could explain those."""
        model, count = self.equations, len(self.chain.blocks)
        experiment, found, _ = model._start(record, warmup, initial)
        names = [name for name in self.chain.states if name not in (initial or {})]
        if not (warmup and names) or experiment.measured is None or record.periodic:
            return found
        lows, highs = (
            np.array([ends[count + self.chain.states.index(n)] for n in names])
            for ends in (self.start.lows, self.start.highs)
        )
        usual, spreads, window = (lows + highs) / 2, (highs - lows) / 4 + 1e-300, experiment[:warmup]

        def errors(states: Array) -> Array:
            run = model._simulator.run(window, HELD, found | dict(zip(names, states, strict=True))).outputs
            misses = np.where(window.shares() > 0, run - window.measured, 0.0)[:, 0]  # type: ignore[operator]
            return np.r_[misses, self.start.scatter * (states - usual) / spreads] / self.frame.spreads[0]

        ends = [solved(errors, first, spreads) for first in (np.array([found[name] for name in names]), usual)]
        return found | dict(
            zip(
                names,
                min(ends, key=lambda end: np.nan_to_num(np.sum(errors(end) ** 2), nan=np.inf)).tolist(),
                strict=True,
            )
        )

    @cached_property
    def averaged(self) -> Self:
        """With the mean of the curve over the process noise in its place."""
        if not self.noise:
            return self
        return replace(self, chain=self.chain.blurred(self.noise.colour.taps[0]), noise=None)

    def describe(self) -> dict[str, Any]:
        blocks = [
            asdict(b) if isinstance(b, Filter) else vars(b) | {"shape": b.shape.describe()} for b in self.chain.blocks
        ]
        rest = {"start": asdict(self.start), "frame": asdict(self.frame), "noise": self.noise and asdict(self.noise)}
        return {"blocks": blocks, "delay": self.chain.delay, "offset": self.chain.offset} | rest

    @classmethod
    def restore(cls, layout: str, saved: Mapping[str, Any]) -> Self:
        blocks = (
            restored(Filter, own) if kind == "L" else _restored_curve(own)
            for kind, own in zip(layout, saved["blocks"], strict=True)
        )
        chain = Chain(tuple(blocks), restored(int, saved["delay"]), restored(float, saved["offset"]))
        noise = None if saved["noise"] is None else restored(Noise, saved["noise"])
        found = cls(chain, restored(Start, saved["start"]), restored(Frame, saved["frame"]), noise)
        filters = [*chain.filters.values(), *([noise.colour] if noise else [])]
        if not 0 <= chain.delay <= LONGEST_LAG or not all(
            f.taps and np.abs([0, *f.bends]).max() < 300 for f in filters
        ):
            raise ValueError("a filter is out of range")
        for block in filters:
            whole_number(block.states, "A filter's order", 0, HIGHEST_ORDER)
        if {len(found.start.lows), len(found.start.highs)} != {len(chain.blocks) + len(chain.states)}:
            raise ValueError("the training ranges do not match the blocks")
        if len(found.frame.inputs) != 1 or len(found.frame.outputs) != 1 or (noise and len(chain.curves) > 1):
            raise ValueError("the channels do not match")
        _ = found.equations, chain.params  # Working these out checks the rest.
        return found


def _restored_curve(saved: Mapping[str, Any]) -> Block:
    shape, values = restored_shape(saved["shape"]), restored(tuple[float, ...], saved["values"])
    curve = Static(shape, values, *(restored(float, saved[key]) for key in ("centre", "width", "level", "height")))
    is_unplaced = isinstance(shape, Spline) and not isinstance(shape.knots, tuple)
    if len(shape.options()) > 1 or is_unplaced or len(values) != len(shape.names) or abs(curve.width) < 1e-300:
        raise ValueError("a curve does not match its values")
    return curve


def training_runs(chain: Chain, starts: Array, training: Training) -> tuple[Array, Start]:
    """The outputs along the records, and how to start others. `starts` has a row of states for each record."""
    model = Discrete._made(chain.graph([0.0] * len(chain.states), False), None)
    outputs, ends = list[Array](), list[Any]()
    for record, states in zip(training.experiments, starts.tolist(), strict=True):
        u, initial = Data(record.inputs[0][: len(record) - chain.delay]), dict(zip(chain.states, states, strict=True))
        assert record.measured is not None
        first = record.measured[: chain.delay][np.isfinite(record.measured[: chain.delay])]
        run = model._free_run(u, 0, initial).outputs[:, 0]
        outputs.append(np.r_[np.full(chain.delay, first.mean() if len(first) else run[0]), run])
        if np.isfinite(run).all():
            inner = model.states(u, initial=initial)
            signals = [
                record.inputs[0][: len(u)],
                *(inner[f"z{n}"] for n in range(1, len(chain.blocks))),
                *(inner[n] for n in chain.states),
            ]
            ends += [np.min(signals, axis=1), np.max(signals, axis=1)]
    lows, highs = (tuple(pick(ends or [[0.0]], axis=0).tolist()) for pick in (np.min, np.max))
    whole = np.concatenate(outputs)[:, None]
    residuals = np.nan_to_num(whole - training.measured, posinf=0, neginf=0).clip(-1e100, 1e100)
    scatter = float(robust_spread(whole - training.measured)[0]) * autocorrelation_time(residuals) ** 0.5
    return whole, Start(tuple(starts[0].tolist()), float(outputs[0][0]), scatter, lows, highs)
