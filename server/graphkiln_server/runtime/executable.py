"""A plan with its code and constants loaded, ready to run at any size that its guards admit."""

from __future__ import annotations

import collections
import functools
import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphkiln.errors import InvalidShape
from graphkiln.types import DataType
from graphkiln_kernels.ir.program import ENTROPY_PORT, WATCHED_ELEMENTS
from graphkiln_kernels.ir.sizes import Symbol, Symbolic, evaluate

from ..compiler.plan import Plan
from .arrays import Array
from .cancellation import Cancellation
from .code import Code, check_fault
from .engine import Engine, Runnable
from .ledger import Reservation
from .line import Line
from .memory import Buffer, check_size, check_tensor
from .prepared import Prepared

REMEMBERED_SIZES = 256
MOST_VARIANTS = 64
# For an executable's tables, and the frames that it remembers.
OVERHEAD_BYTES = 1 << 20
WATCHED_BYTES = 8 * WATCHED_ELEMENTS


@dataclass
class Sizing:
    """What follows from the inputs' shapes."""

    frame: Any  # The engine's.
    outputs: list[tuple[tuple[int, ...], int]]  # Shapes, and sizes in bytes.
    symbols: dict[Symbolic, int]
    line: Line | None  # Where calls of these shapes gather, if they can be one batch.
    last_seconds: float = math.inf


class Executable:
    def __init__(self, key: str, code: Code, constants: Mapping[bytes, Buffer], engine: Engine) -> None:
        self.key, self.code, self.plan, self.engine = key, code, code.plan, engine
        self.constants = {blob.digest: constants[blob.digest] for blob in self.plan.kept_constants}
        self.constant_bytes = sum(blob.byte_count for blob in self.plan.kept_constants)
        self.overhead = Reservation(OVERHEAD_BYTES + len(code.job) + sum(map(len, code.objects.values())), "code")
        self.stage = code.load(self.plan.main, self.constants, engine)
        steady = self.plan.preparation
        self._prepared = steady and Prepared(steady, code.load(steady.stage, self.constants, engine), engine)
        # Those of the same job for calls that break this one's assumptions, the newest first.
        self.variants: collections.deque[Executable] = collections.deque(maxlen=MOST_VARIANTS)
        self.related: dict[bytes, Executable] = {}  # Those of later stages and of loops' bodies, by their jobs.
        # Those of the same job with some inputs donated, the newest first.
        self.donating: collections.deque[tuple[frozenset[int], Executable]] = collections.deque(maxlen=MOST_VARIANTS)
        self.companions: tuple[object, ...] = ()  # What must live as long as this does.
        self._watched = sorted({watch.port for watch in self.plan.watches})
        # Partial, and not a method, so that no cycle keeps the weights alive.
        self._sizing = functools.lru_cache(REMEMBERED_SIZES)(functools.partial(_sizing, self.plan, self.stage))

    def with_donated(self, donated: frozenset[int]) -> Executable | None:
        return next((found for ports, found in self.donating.copy() if ports == donated), None) if donated else self

    def size_for(self, values: Mapping[int, Array], symbols: Mapping[Symbolic, int]) -> Sizing | None:
        """None for a call that breaks one of the plan's assumptions."""
        return self._sizing(
            tuple([symbols[symbol] for symbol in self.plan.symbols]),
            tuple([(port, values[port].in_order().buffer.bytes[:WATCHED_BYTES].tobytes()) for port in self._watched]),
            *[(p.dtype, ()) if p.id == ENTROPY_PORT else values[p.id][:2] for p in self.plan.inputs],
        )

    def run(
        self, values: Mapping[int, Array], sizing: Sizing, cancellation: Cancellation, scratchpad: Buffer | None = None
    ) -> dict[int, Array]:
        inputs = {
            p.id: _entropy() if p.id == ENTROPY_PORT else values[p.id].for_port(p.order) for p in self.plan.inputs
        }
        spare = {port: x.buffer for port, source in self.plan.overwritable.items() if (x := inputs[source]).is_spare}
        outputs = {
            port.id: Array(
                port.dtype, shape, spare.get(port.id) or self.engine.allocate(count, "an output"), port.order
            )
            if port.extends is None
            else inputs[port.extends].extended(shape, count, self.engine)
            for port, (shape, count) in zip(self.plan.outputs, sizing.outputs, strict=True)
        }
        buffers = [array.buffer for array in (*inputs.values(), *outputs.values())]
        started = time.perf_counter() - cancellation.waited
        if self._prepared:
            buffers += self._prepared.results(inputs, cancellation)
        if spare:
            # Stopped halfway, it would leave neither the old data nor the new.
            cancellation.check()
            started, cancellation = started + cancellation.waited, Cancellation()
        check_fault(self.plan.main, self.stage.run(sizing.frame, buffers, cancellation, scratchpad))
        sizing.last_seconds = time.perf_counter() - cancellation.waited - started
        return outputs


def _entropy() -> Array:
    return Array(DataType.s64, (), Buffer.holding(os.urandom(8), "random bits"))


def _sizing(
    plan: Plan,
    stage: Runnable,
    inherited: tuple[int, ...],
    watched: tuple[tuple[int, bytes], ...],
    *given: tuple[DataType, tuple[int, ...]],
) -> Sizing | None:
    values: dict[Any, int] = dict(zip(plan.symbols, inherited, strict=True))
    for (dtype, wanted), numbers in plan.input_kinds.items():
        kind, shape = given[numbers[0]]
        if kind is not dtype or len(shape) != len(wanted) or any(given[n] != (kind, shape) for n in numbers[1:]):
            return None
        for size, actual in zip(wanted, shape, strict=True):
            if (values.setdefault(size, actual) if isinstance(size, Symbol) else evaluate(size, values)) != actual:
                return None
    if plan.watches:
        data, dtypes = dict(watched), {port.id: port.dtype.numpy for port in plan.inputs}
        values |= {watch.symbol: watch.read(data[watch.port], dtypes[watch.port]) for watch in plan.watches}
    symbols = dict(values)
    if broken := next((guard for guard in plan.guards if not guard.holds(values)), None):
        if broken.message is None:
            return None
        raise InvalidShape(f"{broken.op_label}: {broken.explain(values)}")
    outputs: list[tuple[tuple[int, ...], int]] = [((), 0)] * len(plan.outputs)
    for (dtype, wanted), numbers in plan.output_kinds.items():
        shape = tuple([evaluate(size, values) for size in wanted])
        byte_count = math.prod(shape) * dtype.numpy.itemsize
        for number in numbers:
            outputs[number] = (shape, byte_count)
    check_size(sum(count for _, count in outputs), "the outputs")
    check_tensor(max((count for _, count in outputs), default=0), "an output")
    joinable = plan.independent_rows and len({shape[0] for _, shape in given}) == 1
    return Sizing(stage.frame(values), outputs, symbols, Line() if joinable else None)
