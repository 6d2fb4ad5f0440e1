"""Python's numbers and divisions, for the SDK's builder, which cannot know a tensor's type."""

import numpy as np

from graphkiln.errors import InvalidDataType
from graphkiln.types import DataType
from graphkiln_kernels.ir import storage

from ..library import arithmetic
from ..library.tensor import Tensor
from ..schema import register
from .common import ANY, NUMBERS

DOMAIN = "graphkiln"


@register((DOMAIN, "NumberLike"), ANY, {}, 1)
def number_like(number: Tensor, like: Tensor) -> Tensor:
    """`number` in the type of `like`. That must be a float if `number` is one, and otherwise have room for it."""
    if not storage.is_float(like.dtype):
        if storage.is_float(number.dtype):
            raise InvalidDataType(f"a float does not mix with {like}; convert the tensor first, with astype")
        values = np.array(number.as_integers("the number"), number.dtype)
        if (values.astype(like.dtype) != values).any():
            raise InvalidDataType(f"{values.tolist()} is out of range for {DataType.of(like.dtype)}")
    return arithmetic.cast(number, like.dtype)


@register((DOMAIN, "Divide"), NUMBERS, {}, 1)
def divide(a: Tensor, b: Tensor) -> Tensor:
    """`a / b`, of floats alone, as NumPy would promote integers and Div would round them."""
    if not storage.is_float(a.dtype):
        raise InvalidDataType(f"`/` needs floats, but has {a}; convert it with astype, or use `//`")
    return a / b


@register((DOMAIN, "FloorDivide"), NUMBERS, {}, 1)
def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    """`a // b`, rounded down. For integers a zero divisor gives zero."""
    quotient = (a - arithmetic.modulo(a, b)) / b
    return arithmetic.round_even(quotient) if storage.is_float(a.dtype) else quotient
