"""What an executable derives from its constant inputs, kept for as long as it is given the same ones."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence

from ..compiler.plan import Preparation
from .arrays import Array
from .cancellation import Cancellation
from .code import check_fault
from .engine import Engine, Runnable
from .memory import Buffer


class Prepared:
    """A write gives a tensor another buffer, so the same buffers always mean the same data."""

    def __init__(self, preparation: Preparation, stage: Runnable, engine: Engine) -> None:
        self._preparation, self._stage, self._engine = preparation, stage, engine
        # It has the latest results only, and those go when any of their sources does.
        self._latest: dict[tuple[weakref.ref[Buffer], ...], Sequence[Buffer]] = {}

    def results(self, inputs: Mapping[int, Array], cancellation: Cancellation) -> Sequence[Buffer]:
        preparation, stage, latest = self._preparation, self._stage, self._latest
        sources = [inputs[port].buffer for port in preparation.inputs]
        if (found := latest.get(tuple(map(weakref.ref, sources)))) is None:
            latest.clear()
            found = [self._engine.allocate(count, "packed weights") for count in preparation.byte_counts]
            check_fault(preparation.stage, stage.run(stage.frame({}), [*sources, *found], cancellation))
            latest[tuple(weakref.ref(source, lambda _: latest.clear()) for source in sources)] = found
        return found

    def __del__(self) -> None:
        self._latest.clear()  # Its keys' callbacks make it a cycle.
