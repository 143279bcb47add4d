"""The block models: what they share, and the four chains that have names."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, finite_number, unknown_name
from ..._data import Data, Records, as_records
from ..._data.experiment import Experiment
from ..._display.text import aligned
from ..._engine.kalman import predictions
from ..._engine.run import free_run
from ..._engine.system import CovarianceFactor, Curve, System, TrainingSummary
from ..._estimation.estimate import Context, Estimate
from ..._estimation.report import Score
from ..._estimation.training import Training
from ..._estimation.uncertainty import error_text
from ..._search import check_optimizer
from ..blackbox import BlackBox
from . import estimation
from .curves import Shape, Static
from .filters import MOST_BEND, Filter
from .fitted import Fitted, ProcessNoise, StaticBlock, jacobian_by_values, linear_block
from .form import Form

_Order: TypeAlias = int | tuple[int, int] | None
_Orders: TypeAlias = Sequence[int | tuple[int, int]] | None
_Shape: TypeAlias = Shape | None
_Shapes: TypeAlias = _Shape | Sequence[_Shape]
_Count: TypeAlias = int | None
_States: TypeAlias = Mapping[str, float] | None
_Noise: TypeAlias = Literal["off", "mean"]


class BlockModel(BlackBox):
    """A chain of linear filters and static curves, from one input to one output."""

    _own_options = frozenset(["runs", "ranges"])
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
            StaticBlock(block, (start.lows[place], start.highs[place]), self._digits)
            if isinstance(block, Static)
            else linear_block(block, chain.delay if place == min(chain.filters) else 0, self._summary.dt, self._digits)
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
        colour = linear_block(noise.colour, 0, self._summary.dt)
        return ProcessNoise(abs(noise.colour.taps[0]), colour, noise.output_std)

    @property
    def params(self) -> dict[str, float]:
        """Each block's values. A filter's are b0, b1, ... over 1, a1, ... and come after the delay."""
        return self._fitted.chain.params

    def simulate(self, data: Records, *, warmup: _Count = None, initial: _States = None, noise: _Noise = "off") -> Any:
        """As for any model. With `noise="mean"`, it is the mean over the process noise, not the plant without it."""
        return super(BlockModel, self._under(noise)).simulate(data, warmup=warmup, initial=initial)  # type: ignore[arg-type]

    def score(self, data: Records, *, warmup: _Count = None, initial: _States = None, noise: _Noise = "off") -> Score:
        """The error of `simulate`'s free run. On records that have the process noise, `noise="mean"` does better."""
        return super(BlockModel, self._under(noise)).score(data, warmup=warmup, initial=initial)

    def signals(self, data: Records, *, warmup: _Count = None) -> Any:
        """Between the blocks in `simulate`'s free run: "z1" out of the first, and "z2" out of the second of three.

        They come after the delay. For a list of records, it is a list of such dicts.
        """
        system, names, found = self._lowered, [f"z{place}" for place in range(1, len(self._layout))], []
        for record in as_records(data):
            found.append(free_run(system, system.experiment(record, warmup != 0), warmup, None, names).signals)
        return found[0] if isinstance(data, Data) else found

    def with_params(self, /, **values: float) -> Self:
        """A copy with other values, as in `with_params(**{"curve.c3": 0})`."""
        known = self.params
        for name in values.keys() - known.keys():
            raise unknown_name("parameter", name, known)
        known |= {name: finite_number(value, f"The value of {name!r}") for name, value in values.items()}
        chain = replace(self._fitted.chain, offset=known.get("offset", 0.0))
        for place, (label, block) in enumerate(zip(chain.labels, chain.blocks, strict=True)):
            if not any(name.startswith(f"{label}.") for name in values):
                continue
            own = [known[f"{label}.{name}"] for name in block.params]
            if isinstance(block, Static):
                block = block.shape.folded(block).with_values(own)
            else:
                block = Filter.of(own[: len(block.taps)], [1, *own[len(block.taps) :]])
                if not np.abs([0, *block.bends]).max() < MOST_BEND - 0.1:
                    raise FreerunError(f"Those values would give {label} a pole on or outside the unit circle.")
            chain = chain.replacing(place, block)
        return self._with(replace(self._fitted, chain=chain)) if values else self

    def _with(self, fitted: Fitted) -> Self:
        model = self._changed()
        model._known = fitted
        return model

    def __copy__(self) -> Self:
        model = super().__copy__()
        vars(model).pop("_averaged", None)
        return model

    @cached_property
    def _averaged(self) -> Self:
        """With the mean of the curve over the process noise in its place."""
        model = copy.copy(self)
        if noise := self._fitted.noise:
            model._known = replace(self._fitted, chain=self._fitted.chain.blurred(noise.colour.taps[0]), noise=None)
        return model

    def _under(self, noise: str) -> Self:
        if noise not in ("off", "mean"):
            raise unknown_name("noise", noise, ["off", "mean"])
        return self._averaged if noise == "mean" else self

    def _check_method(self, method: Any) -> None:
        check_optimizer(method)

    def _shares_runs(self, method: Any) -> bool:
        return method is not None

    def _identify(self, training: Training, context: Context) -> Estimate:
        if context.method is None and (context.ranges is not None or context.control.options.runs != 1):
            raise FreerunError("ranges and runs are for a named method, such as method=fr.optimizers.SADE().")
        estimate = estimation.fit(self._form, training, context)
        return replace(estimate, model=self._with(estimate.model))

    def _system(self) -> System:
        fitted, (input,), (output,) = self._fitted, self.inputs, self.outputs
        blocks = {f"block {place}": block for place, block in enumerate(self.blocks)}
        return fitted.system(
            input,
            output,
            size=len(self.params),
            formulas=lambda _: fitted.formulas(input, output, self._digits),
            covariance=self._mapped_covariance if self._errors and not self._errors.factor else None,
            predictor=self._mean_predictions if fitted.noise else None,
            curves={name: Curve(own, own.span) for name, own in blocks.items() if isinstance(own, StaticBlock)},
            filters={name: own.frequency_response for name, own in blocks.items() if not isinstance(own, StaticBlock)},
            notes=("The process noise is off, as in simulate.",) if fitted.noise else (),
        )

    def _mean_predictions(self, system: System, experiment: Experiment, horizon: int) -> Array:
        return predictions(replace(self._averaged._lowered, values=system.values), experiment, horizon)

    def _mapped_covariance(self) -> CovarianceFactor:
        assert self._errors
        fitted, chain = self._fitted, self._fitted.chain
        of_params = jacobian_by_values(chain, lambda own: [*own.params.values()])
        jacobian = jacobian_by_values(chain, lambda own: [*fitted.system_values(own).values()])
        factor = jacobian @ self._errors.mapped_back([*chain.params], of_params)
        return CovarianceFactor([*fitted.system_values(chain)], factor)

    @property
    def _digits(self) -> int:
        return self._fitted.digits(self._summary.spreads[0])

    def _value_rows(self) -> list[tuple[str, ...]]:
        params = self.params
        return [(name, f"{params[name]:.{self._digits}g}", error_text(error)) for name, error in self.stderr.items()]

    def _body(self) -> list[str]:
        rows = list(zip(self._fitted.chain.labels, map(str, self.blocks), strict=True))
        if self.offset:
            rows.append(("offset", f"{self.offset:.{self._digits}g}"))
        if noise := self.noise:
            told = f"{noise.std:.4g} into the curve, as {noise.colour}; {noise.output_std:.4g} on the output"
            rows.append(("noise", told))
        values = self._value_rows()
        return [*aligned(rows), "", *aligned(values)] if values else aligned(rows)

    def _describe(self) -> dict[str, Any]:
        return {"form": self._form.describe(), "fit": self._known and self._known.describe()}

    @classmethod
    def _restore(cls, description: dict[str, Any], training: TrainingSummary | None) -> Self:
        model = object.__new__(cls)
        model._form = Form.restore(cls._layout, description["form"])
        if training:
            model._known = Fitted.restore(cls._layout, description["fit"])
        return model


class WienerHammerstein(BlockModel):
    """A linear filter, a static curve, and another filter. Whatever is left out is chosen on held-out data.

    Parameters
    ----------
    orders
        Each filter's order: a whole number for that many poles and zeros, or a pair (poles, zeros).
    nonlinearity
        `fr.Polynomial`, `fr.Sigmoids`, `fr.Spline`, or your own `fr.Curve`.
    process_noise
        Whether noise is added to the curve's input. A plain fit then learns the curve blurred by that noise. With this,
        it finds the bare curve, and the noise's level and colour.
    delay
        In samples, from the input to the output.

    Examples
    --------
    >>> import numpy as np
    >>> import freerun as fr
    >>> from scipy.signal import lfilter
    >>> u = np.random.default_rng(0).normal(size=500)
    >>> y = lfilter([0.2], [1, -0.8], lfilter([0.5], [1, -0.5], u) ** 3)
    >>> fitted = fr.WienerHammerstein((1, 1), fr.Polynomial(3)).fit(fr.Data(u, y), seed=0)
    >>> fitted.blocks[0].poles.real.round(6), fitted.curve(2).round(6), fitted.blocks[2].poles.real.round(6)
    (array([0.5]), np.float64(8.0), array([0.8]))
    """

    _family, _layout = "wiener_hammerstein", "LCL"

    def __init__(
        self, orders: _Orders = None, nonlinearity: _Shape = None, process_noise: bool = False, *, delay: _Count = None
    ) -> None:
        self._form = Form.checked(self._layout, orders, [nonlinearity], delay, process_noise)


class _OneOfEach(BlockModel):
    def __init__(
        self, order: _Order = None, nonlinearity: _Shape = None, process_noise: bool = False, *, delay: _Count = None
    ) -> None:
        orders = None if order is None else [order]
        self._form = Form.checked(self._layout, orders, [nonlinearity], delay, process_noise)


class Wiener(_OneOfEach):
    """A linear filter and then a static curve, as for a nonlinear sensor. The arguments are `WienerHammerstein`'s."""

    _family, _layout = "wiener", "LC"


class Hammerstein(_OneOfEach):
    """A static curve and then a linear filter, as for a nonlinear valve. The arguments are `WienerHammerstein`'s."""

    _family, _layout = "hammerstein", "CL"


class HammersteinWiener(BlockModel):
    """A static curve, a linear filter, and another curve. `nonlinearity` is one kind for both, or a pair."""

    _family, _layout = "hammerstein_wiener", "CLC"

    def __init__(self, order: _Order = None, nonlinearity: _Shapes = None, *, delay: _Count = None) -> None:
        is_pair = isinstance(nonlinearity, list | tuple) and len(nonlinearity) == 2
        shapes: Any = nonlinearity if is_pair else [nonlinearity] * 2
        self._form = Form.checked(self._layout, None if order is None else [order], shapes, delay, False)
