"""Chains that respond much as a given one does, but lie beyond the reach of a descent from it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .chain import Chain
from .filters import Filter
from .fitter import ChainFitter
from .starts import Roots, StartGenerator


class Neighbours:
    """Each keeps the curve, and the size and sign of the signal that goes into it."""

    def __init__(self, chain: Chain, fitter: ChainFitter, random: np.random.Generator) -> None:
        self._chain = chain
        self._generator = StartGenerator(
            [b.order if isinstance(b, Filter) else b for b in chain.blocks], fitter, random
        )

    def with_fresh_poles(self, count: int) -> Iterator[Chain]:
        """Some of one filter's poles are drawn anew. Those that a zero all but cancelled are not missed."""
        chain, generator = self._chain, self._generator
        places = [place for place, block in chain.filters.items() if block.bends]
        for place in (places * count)[:count]:
            old = chain.filters[place]
            bends = generator.fresh_bends(len(old.bends), old)
            columns = [self._through(Filter(bends, tuple(unit))) for unit in np.eye(len(old.taps))]
            rows = np.array([*columns, self._through(old)]).T
            rows = np.r_[rows.real, rows.imag]
            taps = np.linalg.lstsq(rows[:, :-1], rows[:, -1], rcond=1e-3)[0]
            yield chain.replacing(place, replace(old, bends=bends, taps=tuple(taps.tolist())))

    def with_other_splits(self, count: int, delays: range) -> Iterator[Chain]:
        """The same roots shared out afresh, or with a sample of delay traded for a zero."""
        roots = Roots.of(self._chain)
        for delay in (roots.delay - 1, roots.delay, roots.delay + 1):
            most = count if delay == roots.delay else count // 4
            for trial in self._generator.splits(roots.delayed(delay), most) if delay in delays else ():
                yield self._matched(trial.chain)

    def _through(self, block: Filter) -> Any:
        return self._generator.spectrum * block.response(self._generator.delays)

    def _matched(self, dealt: Chain) -> Chain:
        delays = self._generator.delays
        old, new = (self._generator.spectrum * delays**chain.delay for chain in (self._chain, dealt))
        chain = replace(self._chain, delay=dealt.delay)
        for place, block in dealt.filters.items():
            old, new = old * chain.filters[place].response(delays), new * block.response(delays)
            gain = float(np.copysign(np.linalg.norm(old) / (np.linalg.norm(new) or 1), np.vdot(new, old).real))
            new, chain = gain * new, chain.replacing(place, replace(block, lift=chain.filters[place].lift).scaled(gain))
        return chain
