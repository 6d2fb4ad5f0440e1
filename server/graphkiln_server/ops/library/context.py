"""The op that is being lowered, and the rules about sizes that it has asked for."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass

from graphkiln.errors import InvalidShape
from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.program import Guard
from graphkiln_kernels.ir.sizes import Size


@dataclass(frozen=True)
class Context:
    op_id: int
    label: str
    guards: dict[tuple[Size, bool], Guard]


# Ambient, because `a + b` has nowhere to take it from.
current: contextvars.ContextVar[Context] = contextvars.ContextVar("op")


@contextlib.contextmanager
def lowering(context: Context) -> Iterator[None]:
    token = current.set(context)
    try:
        yield
    finally:
        current.reset(token)


def require(slack: Size, message: str, *subjects: Size, exact: bool = False) -> None:
    """Insist that `slack >= 0`: now if the sizes are known, and otherwise on each call."""
    if slack == 0 or (not exact and sizes.is_nonnegative(slack)):
        return
    if isinstance(slack, int):
        raise InvalidShape(message.format(*subjects))
    context = current.get()
    context.guards.setdefault((slack, exact), Guard(slack, exact, context.label, message, subjects))


def same_size(first: Size, second: Size, message: str) -> Size:
    """Insist that two sizes are equal, and give the simpler. `message` has a `{}` for each."""
    require(first - second, message, first, second, exact=True)
    return min(first, second, key=lambda size: (not isinstance(size, int), sizes.nesting(size)))
