"""What an op does when it needs a result before it can go on: the program is cut into stages there.

The op is dropped for now, and lowered again in the next stage, where the same call finds its answer.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from graphkiln.errors import Unimplemented
from graphkiln_kernels.ir import scalars, tensors
from graphkiln_kernels.ir.program import WATCHED_ELEMENTS, Watch
from graphkiln_kernels.ir.scalars import Literal
from graphkiln_kernels.ir.sizes import Size, Symbol

from .context import Question, assume, concrete, current

if TYPE_CHECKING:
    from .control import Loop

# A value this large is a way to say "all", and never a size.
_HUGE = 1 << 40


@dataclass
class BlockedError(Exception):
    question: Question
    needs: tensors.Tensor | Loop


def _answer(tensor: tensors.Tensor, role: str) -> list[Any] | list[Watch]:
    """The elements as numbers and sizes where they are known, or else as what to read on each call."""
    context = current.get()
    question = context.question(role)
    if isinstance(tensor, tensors.Constant) and (array := tensor.array) is not None:
        return list(array.reshape(-1).tolist())
    if tensor.elements is not None:
        return [x.value.item() if isinstance(x, Literal) else scalars.as_size(x) for x in tensor.elements]
    if (count := concrete(tensor.element_count)) > WATCHED_ELEMENTS:
        raise Unimplemented(f"{role} has {count} elements, and at most {WATCHED_ELEMENTS} can shape a graph")
    if count and not isinstance(tensor, tensors.Input):
        if question not in context.answers:
            raise BlockedError(question, tensor)
        [tensor] = context.answers[question]
    assert isinstance(tensor, tensors.Input) or not count
    return [Watch(getattr(tensor, "port", 0), element) for element in range(count)]


def _watched(watch: Watch, dtype: scalars.DType) -> tuple[Symbol, int | None]:
    """The symbol that the element's bits are bound to, and their value in the example."""
    facts = current.get().facts
    facts.watches[watch] = None
    if facts.example is not None:
        facts.example[watch.symbol] = watch.read(facts.example_data[watch.port], dtype)
    return watch.symbol, None if facts.example is None else facts.example[watch.symbol]


def integers_of(tensor: tensors.Tensor, role: str) -> list[Size]:
    """A number from data becomes a symbol of known sign, except for those that ops give a special meaning."""

    def size(watch: Watch) -> Size:
        symbol, value = _watched(watch, tensor.dtype)
        if value is None or 0 < value < _HUGE:
            assume(symbol - 1)
            assume(_HUGE - symbol)
            return symbol
        if -_HUGE < value < -1:
            negated, _ = _watched(Watch(watch.port, watch.element, negated=True), tensor.dtype)
            assume(negated - 2)
            assume(_HUGE - negated)
            return -negated
        return concrete(symbol)

    return [size(x) if isinstance(x, Watch) else int(x) if isinstance(x, bool) else x for x in _answer(tensor, role)]


def floats_of(tensor: tensors.Tensor, role: str) -> list[float]:
    def number(watch: Watch) -> float:
        bits = concrete(_watched(watch, tensor.dtype)[0])
        return float(np.array(bits, f"u{tensor.dtype.itemsize}").view(tensor.dtype))

    return [number(x) if isinstance(x, Watch) else float(x) for x in _answer(tensor, role)]
