"""The four chains that have names."""

from collections.abc import Sequence

from .curves import Shape
from .form import Form, OrderLike
from .model import BlockModel


class WienerHammerstein(BlockModel):
    """A linear filter, a static curve, and another filter. Whatever is left out is chosen on held-out data.

    Args:
        orders: Each filter's order: a whole number for that many poles and zeros, or a pair (poles, zeros).
        nonlinearity: `fr.Polynomial`, `fr.Sigmoids`, `fr.Spline`, or your own `fr.Curve`.
        process_noise: Whether noise is added to the curve's input. A plain fit then learns the curve blurred by
            that noise. With this, it finds the bare curve, and the noise's level and colour.
        delay: In samples, from the input to the output.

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
        self,
        orders: Sequence[OrderLike] | None = None,
        nonlinearity: Shape | None = None,
        process_noise: bool = False,
        *,
        delay: int | None = None,
    ) -> None:
        self._form = Form.checked(self._layout, orders, [nonlinearity], delay, process_noise)


class _OneOfEach(BlockModel):
    def __init__(
        self,
        order: OrderLike | None = None,
        nonlinearity: Shape | None = None,
        process_noise: bool = False,
        *,
        delay: int | None = None,
    ) -> None:
        self._form = Form.checked(
            self._layout, None if order is None else [order], [nonlinearity], delay, process_noise
        )


class Wiener(_OneOfEach):
    """A linear filter and then a static curve, as for a nonlinear sensor. The arguments are `WienerHammerstein`'s."""

    _family, _layout = "wiener", "LC"


class Hammerstein(_OneOfEach):
    """A static curve and then a linear filter, as for a nonlinear valve. The arguments are `WienerHammerstein`'s."""

    _family, _layout = "hammerstein", "CL"


class HammersteinWiener(BlockModel):
    """A static curve, a linear filter, and another curve. `nonlinearity` is one kind for both, or a pair."""

    _family, _layout = "hammerstein_wiener", "CLC"

    def __init__(
        self,
        order: OrderLike | None = None,
        nonlinearity: Shape | Sequence[Shape | None] | None = None,
        *,
        delay: int | None = None,
    ) -> None:
        shapes = (
            nonlinearity if isinstance(nonlinearity, list | tuple) and len(nonlinearity) == 2 else [nonlinearity] * 2
        )
        self._form = Form.checked(self._layout, None if order is None else [order], shapes, delay, False)
