"""The statements of the vector language.

Python's own loops unroll while a kernel is written; only those here become loops in machine code.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from ..ir.scalars import S64, DType
from .values import (
    POINTER,
    Operand,
    Pointer,
    Region,
    Value,
    at_least,
    at_most,
    builder,
    call,
    current_region,
    lift,
    llvm_type,
)

# A module of this name gets only LLVM's quickest passes. It runs once, or its loops are as they should be already.
LIGHT = "light"


@contextlib.contextmanager
def _region(instructions: Any) -> Iterator[None]:
    region = Region(instructions)
    token = current_region.set(region)
    try:
        yield
    finally:
        region.is_open = False
        current_region.reset(token)


@contextlib.contextmanager
def function(module: Any, name: str, parameters: int) -> Iterator[list[Value]]:
    """Define a function with no result. Each parameter is 64 bits: a count or an address."""
    defined = ir.Function(module, ir.FunctionType(ir.VoidType(), [llvm_type(S64)] * parameters), name)
    defined.attributes.add("nounwind")
    with _region(ir.IRBuilder(defined.append_basic_block())):
        yield [Value(argument, S64) for argument in defined.args]
        builder().ret_void()


def _words(arguments: Sequence[Operand | Pointer]) -> list[Any]:
    return [(argument.address if isinstance(argument, Pointer) else lift(argument)).raw for argument in arguments]


def call_named(name: str, *arguments: Operand | Pointer) -> None:
    """Call what `function` defined, in this module or another."""
    call(name, None, *_words(arguments))


def call_address(address: Value, *arguments: Operand | Pointer) -> None:
    signature = ir.FunctionType(ir.VoidType(), [llvm_type(S64)] * len(arguments))
    builder().call(builder().inttoptr(address.raw, signature.as_pointer()), _words(arguments))


def stack(dtype: DType, count: int) -> Pointer:
    with builder().goto_entry_block():
        slot = builder().alloca(ir.ArrayType(ir.IntType(8), count * dtype.itemsize))
    slot.align, slot.type = 64, POINTER
    return Pointer(slot, dtype)


class Variable:
    """A value that can be set again in a loop or a branch. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._lanes = initial.lanes
        self._slot = stack(initial.dtype, initial.lanes)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._slot.load(self._lanes)

    @value.setter
    def value(self, value: Value) -> None:
        self._slot.store(value.spread(self._lanes))


@contextlib.contextmanager
def when(condition: Value) -> Iterator[None]:
    with builder().if_then(condition.raw), _region(builder()):
        yield


def _loop_hints(module: Any, *, unroll: bool) -> Any:
    """LLVM may unroll a loop of known length. The others are short or unrolled already, and would only grow."""
    name = "llvm.loop.unroll.runtime.disable" if unroll else "llvm.loop.unroll.disable"
    hint = module.add_metadata([ir.MetaDataString(module, name)])
    # A loop's node must name itself first, which llvmlite has no call for.
    node = ir.values.MDValue(module, [], str(len(module.metadata)))
    node.operands = (node, hint)
    return node


@contextlib.contextmanager
def loop_while(condition: Callable[[], Value], *, unroll: bool = True) -> Iterator[None]:
    instructions = builder()
    head, body, after = (instructions.append_basic_block() for _ in range(3))
    instructions.branch(head)
    instructions.position_at_end(head)
    instructions.cbranch(condition().raw, body, after)
    instructions.position_at_end(body)
    with _region(instructions):
        yield
    latch = instructions.branch(head)
    latch.set_metadata("llvm.loop", _loop_hints(instructions.module, unroll=unroll))
    instructions.position_at_end(after)


@contextlib.contextmanager
def loop(stop: Operand, *, start: Operand = 0, step: Operand = 1, unroll: bool = True) -> Iterator[Value]:
    counter = Variable(lift(start))
    with loop_while(lambda: counter.value < stop, unroll=unroll):
        position = counter.value
        yield position
        counter.value = position + step


class Piece(NamedTuple):
    first: Value
    length: Value
    number: Value


@contextlib.contextmanager
def pieces(total: Value, longest: Operand, grain: int = 1) -> Iterator[Piece]:
    """Loop over the fewest near-equal pieces of `total`, which start at multiples of `grain`. Zero has one piece."""
    if grain > 1:
        with pieces((total + grain - 1) // grain, at_least(lift(longest) // grain, 1)) as piece:
            first = piece.first * grain
            yield Piece(first, at_most(piece.length * grain, total - first), piece.number)
        return
    count = at_least((total + longest - 1) // longest, 1)
    length, longer = total // count, total % count
    with loop(count) as number:
        yield Piece(number * length + at_most(number, longer), length + (number < longer).to(S64), number)
