"""Random bits: Philox-4x32 in ten rounds, counted by the element's number, as oneDNN's Dropout has them."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from graphkiln_kernels.ir import scalars, sizes
from graphkiln_kernels.ir.scalars import F32, S64, DType, Operation, Scalar, literal
from graphkiln_kernels.ir.sizes import Shape

from .arithmetic import cast, cos, log, shift_right, sqrt
from .context import current
from .tensor import Tensor, compute

_U32: DType = np.dtype(np.uint32)
_U64: DType = np.dtype(np.uint64)

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)

_xor, _select = (functools.partial(scalars.apply, operation) for operation in (Operation.XOR, Operation.SELECT))


def _with(operation: Operation, value: Scalar, number: int) -> Scalar:
    return scalars.apply(operation, value, literal(number, value.dtype))


def _halves(value: Scalar) -> tuple[Scalar, Scalar]:
    """The low and the high 32 bits."""
    return scalars.cast(value, _U32), scalars.cast(_with(Operation.SHIFT_RIGHT, value, 32), _U32)


def _philox(counter: Sequence[Scalar], key: Sequence[Scalar]) -> Sequence[Scalar]:
    for _ in range(_ROUNDS):
        (first_low, first_high), (second_low, second_high) = (
            _halves(_with(Operation.MULTIPLY, scalars.cast(word, _U64), multiplier))
            for word, multiplier in zip(counter[::2], _MULTIPLIERS, strict=True)
        )
        first, second = _xor(second_high, counter[1]), _xor(first_high, counter[3])
        counter = _xor(first, key[0]), second_low, _xor(second, key[1]), first_low
        key = [_with(Operation.ADD, word, step) for word, step in zip(key, _KEY_STEPS, strict=True)]
    return counter


def random_words(shape: Shape, seed: Scalar, offset: Scalar) -> Tensor:
    # Offset zero is another stream, which has half the seed, and one word for every four elements.
    is_plain = _with(Operation.EQUAL, offset, 0)
    low_seed, high_seed = _halves(seed)

    def word(position: Shape) -> Scalar:
        number = scalars.size_value(sizes.flatten(position, shape))
        low, high = _halves(_with(Operation.AND, number, ~3))
        plain = (_with(Operation.ADD, low, step) for step in (0, 1, 0, 3))
        counter = [_select(is_plain, *pair) for pair in zip(plain, (*_halves(offset), low, high), strict=True)]
        chosen, *others = _philox(counter, (low_seed, _select(is_plain, low_seed, high_seed)))
        lane = _select(is_plain, literal(2, S64), _with(Operation.AND, number, 3))
        for place, other in enumerate(others, 1):
            chosen = _select(_with(Operation.EQUAL, lane, place), other, chosen)
        return chosen

    return compute(shape, word)


def uniform(shape: Shape, seed: float | None, stream: int = 0) -> Tensor:
    """f32 values strictly between 0 and 1. With a seed every call has the same, and without one each has its own."""
    context = current.get()
    key = context.facts.entropy.at(()) if seed is None else literal(np.float64(seed).view(np.int64), S64)
    words = random_words(shape, key, scalars.size_value(1 + stream + (2 * context.op_id if seed is None else 0)))
    return (cast(shift_right(words, 9), F32) + 0.5) * 2.0**-23


def normal(shape: Shape, seed: float | None) -> Tensor:
    """By the Box-Muller transform."""
    return sqrt(-2 * log(uniform(shape, seed))) * cos(2 * math.pi * uniform(shape, seed, 1))
