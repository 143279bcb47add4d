"""The calls that the block models share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, finite_number, unknown_name, whole_number
from ..._base.settings import as_threads
from ..._data import Data, Records, as_records
from ..._display.text import aligned
from ..._estimation.report import heading
from ..._estimation.robust import check_loss
from ..._estimation.score import Score
from ..._estimation.uncertainty import error_text
from ..._search import Control, Options
from ...optimizers import Optimizer
from ..base import DEFAULT_WARMUP, FreeRun
from ..lagged import Framed
from . import workflow
from .curves import Static
from .filters import MOST_BEND, Filter
from .fitted import Fitted
from .form import Form
from .readback import ProcessNoise, StaticBlock, linear_block

if TYPE_CHECKING:
    from concurrent.futures import Executor


class BlockModel(Framed):
    """A chain of linear filters and static curves, from one input to one output."""

    _layout: ClassVar[str]
    _form: Form
    _known: Fitted | None = None

    @property
    def _fitted(self) -> Fitted:
        if self._known is None:
            raise self._unfitted()
        return self._known

    @property
    def blocks(self) -> tuple[Any, ...]:
        """From the input on: a `LinearBlock` for each filter, and a callable `StaticBlock` for each curve."""
        chain, start = self._fitted.chain, self._fitted.start
        return tuple(
            StaticBlock(block, (start.lows[place], start.highs[place]))
            if isinstance(block, Static)
            else linear_block(block, chain.delay * (place == min(chain.filters)), self._dt)
            for place, block in enumerate(chain.blocks)
        )

    @property
    def curve(self) -> StaticBlock:
        """The static curve, as a function."""
        curves = [block for block in self.blocks if isinstance(block, StaticBlock)]
        if len(curves) > 1:
            raise FreerunError("This model has two curves: blocks[0] and blocks[2].")
        return curves[0]

    @property
    def delay(self) -> int:
        """In samples, from the input to the output."""
        return self._fitted.chain.delay

    @property
    def offset(self) -> float:
        """Added to the output. It is zero wherever a built-in curve's own level can stand for it."""
        return self._fitted.chain.offset

    @property
    def noise(self) -> ProcessNoise | None:
        """The process noise, if the model was fitted with it."""
        if not (noise := self._fitted.noise):
            return None
        return ProcessNoise(abs(noise.colour.taps[0]), linear_block(noise.colour, 0, self._dt), noise.output_std)

    @property
    def params(self) -> dict[str, float]:
        """Each block's values. A filter's are b0, b1, ... over 1, a1, ... and come after the delay."""
        return self._fitted.chain.params

    def fit(
        self,
        data: Records,
        *,
        seed: int | None = None,
        method: Optimizer | None = None,
        polish: bool = True,
        ranges: Mapping[str, tuple[float, float]] | None = None,
        loss: Literal["squares", "huber"] = "squares",
        weights: Any = None,
        runs: int = 1,
        executor: "Executor | None" = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """A new model, with the blocks that give the least free-run error on `data`.

        Args:
            data: An evenly sampled record with one input and one output, or a list of them.
            seed: One seed gives one result, on any number of threads. Left out, one is drawn and reported.
            method: An optimiser from `fr.optimizers`, in place of the default search. It needs the orders and
                the curves' sizes, and searches only among stable filters.
            polish: Whether to follow `method` with Gauss-Newton steps. The default search is made of them.
            ranges: Makes `method` search the coefficients themselves, as Worden et al. do, with every record
                from rest. Give a `(low, high)` pair for each of "denominator", "numerator" and "curve".
            loss: "huber" counts large errors by their size, not their square, which resists wild samples.
            weights: What each sample's squared error counts for. For a list of records, a list of those.
            runs: How many independent runs `method` makes. The best gives the model, and `search.runs` has each.
            executor: A `concurrent.futures.Executor` to hand each of those runs to, for the same result.
            threads: How many to use. Left out, every core, and one for each run under an executor.
            progress: Whether to show a bar. Left out, one appears on a terminal when a fit is long.

        Raises:
            Interrupted: On Ctrl-C. It is a KeyboardInterrupt, and its `best` is the best model so far.
        """
        check_loss(loss)
        if method is None and (ranges is not None or runs != 1 or executor is not None):
            raise FreerunError("executor, ranges and runs are for a named method, such as method=fr.optimizers.SADE().")
        with Control(Options(method, seed, runs, None, None, None, progress, executor), tuple) as control:
            request = workflow.Request(self._form, data, weights, polish, ranges, loss, as_threads(threads))
            found, search = workflow.fit(request, control)
        model = self._with(found) if found else None
        if model:
            model._search = search
        return control.delivered(model)

    def simulate(
        self,
        data: Records,
        *,
        warmup: int | None = None,
        initial: Mapping[str, float] | None = None,
        noise: Literal["off", "mean"] = "off",
    ) -> Any:
        """As for any model. With `noise="mean"`, it is the mean over the process noise, not the plant without it."""
        return super(BlockModel, self._under(noise)).simulate(data, warmup=warmup, initial=initial)  # type: ignore[arg-type]

    def score(
        self,
        data: Records,
        *,
        warmup: int | None = None,
        initial: Mapping[str, float] | None = None,
        noise: Literal["off", "mean"] = "off",
    ) -> Score:
        """The error of `simulate`'s free run. On records that have the process noise, `noise="mean"` does better."""
        return super(BlockModel, self._under(noise)).score(data, warmup=warmup, initial=initial)

    def signals(self, data: Records, *, warmup: int | None = None) -> Any:
        """Between the blocks in `simulate`'s free run: "z1" out of the first, and "z2" out of the second of three.

        They come after the delay. For a list of records, it is a list of such dicts.
        """
        found = []
        for record in as_records(data):
            inner, late, window = self._shifted(record, warmup)
            start = self._fitted.warmed(inner, max(window - late, 0), None)
            states = self._fitted.equations.states(inner, initial=start)
            names = (f"z{place}" for place in range(1, len(self._layout)))
            found.append({name: np.pad(states[name], (late, 0), "edge")[: len(record)] for name in names})
        return found[0] if isinstance(data, Data) else found

    def with_params(self, /, **values: float) -> Self:
        """A copy with other values, as in `with_params(**{"curve.c3": 0})`."""
        known = self.params
        for name in values.keys() - known.keys():
            raise unknown_name("parameter", name, known)
        known |= {name: finite_number(value, f"The value of {name!r}") for name, value in values.items()}
        chain = replace(self._fitted.chain, offset=known.get("offset", 0.0))
        for place, (label, block) in enumerate(zip(chain.labels, chain.blocks, strict=True)):
            own = [value for name, value in known.items() if name.startswith(f"{label}.")]
            if not any(name.startswith(f"{label}.") for name in values):
                continue
            if isinstance(block, Static):
                chain = chain.replacing(place, block.shape.folded(block).with_values(own))
                continue
            changed = Filter.of(own[: len(block.taps)], [1, *own[len(block.taps) :]])
            if not np.abs([0, *changed.bends]).max() < MOST_BEND - 0.1:
                raise FreerunError(f"Those values would give {label} a pole on or outside the unit circle.")
            chain = chain.replacing(place, changed)
        return (
            self._with(replace(self._fitted, chain=chain, frame=replace(self._frame, report=None))) if values else self
        )

    def __str__(self) -> str:
        if self._known is None:
            return f"{type(self).__name__}, not yet fitted"
        rows = [
            *zip(self._fitted.chain.labels, map(str, self.blocks), strict=True),
            *[("offset", f"{self.offset:.6g}")] * bool(self.offset),
        ]
        if noise := self.noise:
            rows.append(
                ("noise", f"{noise.std:.4g} into the curve, as {noise.colour}; {noise.output_std:.4g} on the output")
            )
        errors = [(name, f"{self.params[name]:.6g}", error_text(error)) for name, error in self.stderr.items()]
        facts = [("Sample time", f"{self._dt:g}")] if self._dt else []
        facts += self.report.scores() + self.report.facts() if self.report else []
        lines = [
            heading(type(self).__name__, self.inputs, self.outputs, self.report),
            "",
            *aligned(rows),
            "",
            *[*aligned(errors), ""] * bool(errors),
            *aligned(facts),
        ]
        return "\n".join(lines).rstrip()

    __repr__ = __str__

    def _with(self, fitted: Fitted) -> Self:
        model = object.__new__(type(self))
        model._form, model._known, model._known_frame = self._form, fitted, fitted.frame
        return model

    def _under(self, noise: str) -> Self:
        if noise not in ("off", "mean"):
            raise unknown_name("noise", noise, ["off", "mean"])
        return self._with(self._fitted.averaged) if noise == "mean" else self

    def _shifted(self, record: Data, warmup: int | None) -> tuple[Data, int, int]:
        """The record as the chain meets it after the delay, how many first samples that leaves out, and the warm-up."""
        late = 0 if record.periodic else self.delay
        if warmup is None:
            needs_one = record.y is not None and not record.periodic
            warmup = min(max(DEFAULT_WARMUP, late + DEFAULT_WARMUP // 2), len(record) // 4) if needs_one else 0
        warmup = whole_number(warmup, "warmup", 0, len(record))
        inputs, measured = self._signals(record, warmup > 0)
        if record.periodic:
            return Data(np.roll(inputs[:, 0], self.delay), measured, periodic=True), 0, warmup
        kept = max(len(record) - late, 1)
        return Data(inputs[:kept, 0], None if measured is None else measured[-kept:]), late, warmup

    def _free_run(self, record: Data, warmup: int | None, initial: Mapping[str, float] | None) -> FreeRun:
        inner, late, warmup = self._shifted(record, warmup)
        start = self._fitted.warmed(inner, max(warmup - late, 0), initial)
        outputs, diverged_at, _ = self._fitted.equations._free_run(inner, 0, start)
        if not late:
            return FreeRun(outputs, diverged_at, warmup)
        # Until the delay has passed, the output owes everything to inputs from before the record.
        before = np.full((late, 1), self._fitted.start.before)
        if (measured := self._signals(record, warmup > 0)[1]) is not None:
            seen = measured[: min(warmup, late)]
            before[:] = seen[np.isfinite(seen)].mean() if np.isfinite(seen).any() else before
        end = None if diverged_at is None or diverged_at + late >= len(record) else diverged_at + late
        return FreeRun(np.concatenate([before, outputs])[: len(record)], end, warmup)

    def _predictions(self, record: Data, horizon: int) -> Array:
        inner, late, _ = self._shifted(record, len(record))
        outputs = self._fitted.averaged.equations._predictions(inner, horizon)
        return np.concatenate([np.full((late, 1), self._fitted.start.before), outputs])[: len(record)]

    def _describe(self) -> dict[str, Any]:
        return {"form": self._form.describe(), "fit": self._known and self._known.describe()}

    @classmethod
    def _restore(cls, description: dict[str, Any]) -> Self:
        model = object.__new__(cls)
        model._form = Form.restore(cls._layout, description["form"])
        return model if description["fit"] is None else model._with(Fitted.restore(cls._layout, description["fit"]))
