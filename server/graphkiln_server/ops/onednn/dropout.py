"""Dropout."""

from graphkiln.types import DataType, OpKind
from graphkiln_kernels.ir.scalars import F64, U8

from ..library.arithmetic import cast, where
from ..library.random import random_words
from ..library.tensor import Tensor
from ..library.views import single
from .common import op


@op(
    OpKind.Dropout,
    outputs=range(1, 3),
    side_results=[DataType.u8],
    seed=[DataType.s64],
    offset=[DataType.s64],
    probability=[DataType.f32],
)
def dropout(src: Tensor, seed: Tensor, offset: Tensor, probability: Tensor) -> tuple[Tensor, Tensor]:
    """`src` with elements zeroed at random and the rest scaled up; then a mask of those that were kept."""
    words = random_words(src.shape, single(seed, "the seed").at(()), single(offset, "the offset").at(()))
    probability = single(probability, "the probability")
    keep = cast(words, F64) > cast(probability, F64) * (2**32 - 1)
    return where(keep, src * (1 / (1 - probability)), 0), cast(keep, U8)
