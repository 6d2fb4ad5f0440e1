"""Random numbers. ONNX leaves the generator open, so they differ from those of other runtimes."""

from typing import Any

from graphkiln.errors import InvalidDataType
from graphkiln_kernels.ir import storage
from graphkiln_kernels.ir.scalars import F32, DType

from ..library import random
from ..library.arithmetic import cast
from ..library.tensor import Tensor, full
from ..schema import Integers
from ..signatures import with_attributes_of
from .common import numbered_type, op


def _as_float(values: Tensor, dtype: DType) -> Tensor:
    if not storage.is_float(dtype):
        raise InvalidDataType(f"the result must be of floats, not of {dtype}")
    return cast(values, dtype)


@op("RandomUniformLike", since=1)
def uniform_like(
    x: Tensor, *, dtype: int = 0, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Tensor:
    """Uniform values in the shape of `x`. With a seed, every call gets the same."""
    return _as_float(low + (high - low) * random.uniform(x.shape, seed), numbered_type(dtype) if dtype else x.dtype)


@op("RandomNormalLike", since=1)
def normal_like(
    x: Tensor, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    """Normal values in the shape of `x`. With a seed, every call gets the same."""
    return _as_float(mean + scale * random.normal(x.shape, seed), numbered_type(dtype) if dtype else x.dtype)


@op("RandomUniform", since=1)
@with_attributes_of(uniform_like)
def uniform(*, shape: Integers, **attributes: Any) -> Tensor:
    """Uniform values. With a seed, every call gets the same."""
    return uniform_like(full(shape, 0, F32), **attributes)


@op("RandomNormal", since=1)
@with_attributes_of(normal_like)
def normal(*, shape: Integers, **attributes: Any) -> Tensor:
    """Normal values. With a seed, every call gets the same."""
    return normal_like(full(shape, 0, F32), **attributes)
