"""Vectors that span several registers, and the ways to move them that a plain load or store does not cover."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir

from ..ir.scalars import BOOLEAN, S32, DType
from ..ir.sizes import Size
from . import features
from .control import when
from .target import CACHE_LINE
from .values import Pointer, Value, at_least, at_most, builder, call, constant, llvm_type, ramp, shuffle

# Elements that lie further apart than this are gathered.
LONGEST_STEP = 4
# With lanes this close, a line's values stay within 32 bits.
STEEPEST_LINE = 1 << 20


def of(numbers: Sequence[float], dtype: DType) -> Value:
    return Value(
        llvm_type(dtype, len(numbers))([constant(number, dtype).raw for number in numbers]), dtype, len(numbers)
    )


def fitting_lanes(count: Size, lanes: int, registers: int) -> int:
    """The longest vector that `count` fills. LLVM takes one apart, lane by lane, unless it is a power of two."""
    while registers > 1 and isinstance(count, int) and lanes * registers > count:
        registers //= 2
    return lanes * registers


def split(vector: Value, lanes: int) -> list[Value]:
    return [shuffle(vector, vector, range(first, first + lanes)) for first in range(0, vector.lanes, lanes)]


def join(parts: Sequence[Value]) -> Value:
    """Vectors of one length, end to end."""
    total, parts = len(parts) * parts[0].lanes, list(parts)
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [shuffle(first, second, range(2 * first.lanes)) for first, second in pairs]
    return parts[0] if parts[0].lanes == total else shuffle(parts[0], parts[0], range(total))


def in_registers(function: Callable[..., Value], lanes: int, *operands: Value) -> Value:
    """Apply an instruction that takes exactly `lanes` lanes."""
    return join([function(*parts) for parts in zip(*(split(operand, lanes) for operand in operands), strict=True)])


def nonnegative_lanes(first: Value, slope: int, lanes: int) -> Value:
    """Where `first + slope * lane` is not negative."""
    reach = abs(slope) * lanes
    return ramp(lanes, S32) * -slope <= at_most(at_least(first, -reach), reach).to(S32)


def load_every(step: int, pointer: Pointer, lanes: int, mask: Value | None) -> Value:
    """The elements at 0, `step`, `2 * step` and so on, picked from whole vectors that lie between the ends."""
    if step < 0:
        backwards = range(lanes - 1, -1, -1)
        mask = mask and shuffle(mask, mask, backwards)
        forwards = load_every(-step, pointer + step * (lanes - 1), lanes, mask)
        return shuffle(forwards, forwards, backwards)
    if step == 1:
        return pointer.load(lanes, mask)
    if mask is not None:
        nothing = constant(0, BOOLEAN).spread(lanes)
        spaced = shuffle(mask, nothing, [lanes if place % step else place // step for place in range(step * lanes)])
        whole = pointer.load(step * lanes, spaced)
        return shuffle(whole, whole, range(0, step * lanes, step))
    # The last vector starts early, so as to end on the last element.
    last, early = (step - 1) * lanes, step - 1
    whole = join([(pointer + first).load(lanes) for first in (*range(0, last, lanes), last - early)])
    return shuffle(whole, whole, [place + early * (place >= last) for place in range(0, step * lanes, step)])


def stream(pointer: Pointer, value: Value, wanted: Value) -> None:
    """A store that bypasses the caches, and so need not read its lines first, where it covers whole lines."""
    if pointer.dtype == BOOLEAN or value.lanes * pointer.dtype.itemsize % CACHE_LINE or not features.has("x86_64"):
        pointer.store(value)
        return
    bypasses = wanted & (pointer.address % CACHE_LINE).equals(0)
    with when(bypasses):
        store = builder().store(value.to(pointer.dtype).raw, pointer.raw, align=CACHE_LINE)
        store.set_metadata("nontemporal", builder().module.add_metadata([ir.IntType(32)(1)]))
        # Else LLVM merges the two stores into a plain one.
        builder().asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
    with when(~bypasses):
        pointer.store(value)


def finish_streams() -> None:
    """Streamed stores are not ordered with others, so they must land before another thread hears of them."""
    if features.has("x86_64"):
        call("llvm.x86.sse.sfence", None)
