"""Running waiting calls of equal shape as one, where the compiler has proved that rows are independent."""

from __future__ import annotations

import collections
import contextlib
import math
from collections.abc import Sequence

from graphkiln.errors import Error

from .arrays import Array
from .cancellation import Cancellation
from .engine import Engine
from .executable import Executable, Sizing
from .line import Line, Member

# A batch is of no more calls than would take so long one by one. Longer ones gain little and outgrow the caches.
BATCH_SECONDS = 0.025
MOST_CALLS = 64


def run_batched(
    variant: Executable, sizing: Sizing, line: Line, member: Member, cores: int, counts: collections.Counter[str]
) -> dict[int, Array]:
    """The member's outputs. On the CPU they have the same bits as if it had run alone."""
    most = min(int(BATCH_SECONDS / sizing.last_seconds), MOST_CALLS)
    # More cores make both for more batches at once, and for a larger team on each.
    lanes = math.isqrt(cores)
    if most > 1 and (batch := line.enter(member, lanes, most)):
        outputs: Sequence[dict[int, Array] | None] = [None] * len(batch)
        try:
            if len(batch) == 1:
                return variant.run(member.inputs, sizing, member.cancellation)
            # Whatever went wrong, running alone puts the blame where it belongs.
            with contextlib.suppress(Error, MemoryError):
                outputs = _run_together(variant, batch) or outputs
                counts.update(batched_calls=len(batch) * bool(outputs[0]))
        finally:
            line.leave(batch)
            for each, own in zip(batch, outputs, strict=True):
                each.settle(own)
    return member.outputs or variant.run(member.inputs, sizing, member.cancellation)


def _run_together(variant: Executable, batch: Sequence[Member]) -> list[dict[int, Array]] | None:
    """None if the batch breaks one of the variant's assumptions."""
    inputs = {port.id: _join([each.inputs[port.id] for each in batch], variant.engine) for port in variant.plan.inputs}
    if (sizing := variant.size_for(inputs, {})) is None:
        return None
    # It is brief, and no one member may end it.
    outputs = variant.run(inputs, sizing, Cancellation())
    return [{port: _share(array, n, len(batch)) for port, array in outputs.items()} for n in range(len(batch))]


def _join(arrays: Sequence[Array], engine: Engine) -> Array:
    """In the engine's memory, so that what is on a GPU stays there."""
    first, size = arrays[0], arrays[0].buffer.size
    buffer = engine.allocate(len(arrays) * size, "a batch")
    for number, array in enumerate(arrays):
        engine.copy(array.in_order().buffer, buffer.part(number * size, size))
    return Array(first.dtype, (len(arrays) * first.shape[0], *first.shape[1:]), buffer)


def _share(array: Array, number: int, count: int) -> Array:
    size, shape = array.buffer.size // count, (array.shape[0] // count, *array.shape[1:])
    return Array(array.dtype, shape, array.buffer.part(number * size, size), array.order)
