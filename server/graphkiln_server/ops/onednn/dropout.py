"""Dropout, with oneDNN's stream of random bits: Philox-4x32 in ten rounds, counted by the element's number."""

import functools
from collections.abc import Sequence

import numpy as np

from graphkiln.types import DataType, OpKind
from graphkiln_kernels.ir import scalars, sizes
from graphkiln_kernels.ir.scalars import F64, S64, U8, DType, Operation, Scalar, literal
from graphkiln_kernels.ir.sizes import Shape

from ..library.arithmetic import cast, where
from ..library.tensor import Tensor, compute
from ..library.views import single
from .common import op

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


def _random_words(shape: Shape, seed: Scalar, offset: Scalar) -> Tensor:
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


@op(OpKind.Dropout, outputs=range(1, 3), seed=[DataType.s64], offset=[DataType.s64], probability=[DataType.f32])
def dropout(src: Tensor, seed: Tensor, offset: Tensor, probability: Tensor) -> tuple[Tensor, Tensor]:
    """`src` with elements zeroed at random and the rest scaled up; then a mask of those that were kept."""
    words = _random_words(src.shape, single(seed, "the seed").at(()), single(offset, "the offset").at(()))
    probability = single(probability, "the probability")
    keep = cast(words, F64) > cast(probability, F64) * (2**32 - 1)
    return where(keep, src * (1 / (1 - probability)), 0), cast(keep, U8)
