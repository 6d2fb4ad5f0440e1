"""Quantisation, with scales and zero points from attributes or from inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from graphkiln.errors import InvalidGraphOp, InvalidShape
from graphkiln.types import DataType, OpKind
from graphkiln_kernels.ir import sizes, storage
from graphkiln_kernels.ir.scalars import F32, DType, Scalar
from graphkiln_kernels.ir.sizes import Shape

from ..library import quantization
from ..library.arithmetic import cast, where
from ..library.context import same_size
from ..library.conversions import saturating_cast
from ..library.operands import constant
from ..library.quantization import Granularity
from ..library.tensor import Tensor, full
from ..library.views import along_axis, single
from ..schema import Integers, Steps
from .common import FLOATS, check_shapes, op

Sharing: TypeAlias = Literal["per_tensor", "per_channel"]

_BYTES = (DataType.s8, DataType.u8)
_NIBBLES = (DataType.s4, DataType.u4)
_QUANTIZED = (*_BYTES, DataType.f8_e4m3, DataType.f8_e5m2)


@dataclass(frozen=True)
class _Groups(Granularity):
    """Blocks along every axis at once."""

    shape: Integers = ()

    def reader(self, parameter: Tensor, x: Tensor, role: str) -> Callable[[Shape], Scalar]:
        if not len(self.shape) == parameter.rank == x.rank:
            raise InvalidShape(f"group_shape {list(self.shape)} and {role} {parameter} must have the rank of {x}")
        covered = [count * length for count, length in zip(parameter.shape, self.shape, strict=True)]
        check_shapes(f"the groups that {role} covers make up src", x, full(covered, 0, x.dtype))
        return lambda at: parameter.at(list(map(sizes.divide, at, self.shape)))


def _granularity(src: Tensor, scales: Tensor, zps: Tensor | None, qtype: Sharing, axis: int) -> Granularity:
    if qtype == "per_channel":
        along_axis(scales, src, axis, "scales")
    else:
        single(scales, "with per_tensor, scales")
        same_size(zps.primitive.element_count if zps else 1, 1, "with per_tensor, zps has {} elements, not {}")
    return Granularity(axis)


def _vector(values: Sequence[float], dtype: DType) -> Tensor:
    with np.errstate(over="ignore"):
        return constant(np.array(values, dtype))


def _as_inputs(scales: Sequence[float], zps: Integers, qtype: Sharing, stored: DType) -> tuple[Tensor, Tensor | None]:
    if not scales or (qtype == "per_tensor" and len(scales) > 1) or len(zps) not in (0, len(scales)):
        raise InvalidGraphOp(f"{len(scales)} scales and {len(zps)} zero points do not suit {qtype}")
    if zps and storage.is_float(stored):
        raise InvalidGraphOp(f"{DataType.of(stored).name} takes no zero points")
    if not any(zps):
        return _vector(scales, F32), None
    least, greatest = storage.limits(stored)
    # A zero point that all channels share is given once, which lets a padded convolution run on integers.
    distinct = zps if len(set(zps)) > 1 else zps[:1]
    return _vector(scales, F32), _vector(distinct, stored if least <= min(zps) and max(zps) <= greatest else F32)


@op(OpKind.DynamicQuantize, [DataType.f32], results=_BYTES, zps=[*_BYTES, DataType.s32])
def dynamic_quantize(
    src: Tensor,
    scales: Tensor,
    zps: Tensor | None = None,
    *,
    qtype: Sharing = "per_tensor",
    axis: int = 1,
    result_type: DType,
) -> Tensor:
    """`src * (1 / scales) + zps`, rounded to the declared type. Integers saturate, and NaN becomes the lowest."""
    if DataType.of(result_type) not in _QUANTIZED:
        raise InvalidGraphOp("its output must be declared with the type to quantise to")
    granularity = _granularity(src, scales, zps, qtype, axis)
    scaled = src * granularity.spread(1 / scales, src, "scales")
    if storage.is_float(result_type):
        return cast(scaled, result_type)
    moved = scaled + granularity.spread(cast(zps, F32), src, "zps") if zps else scaled
    least = storage.limits(result_type)[0]
    return saturating_cast(where(moved > least, moved, least), result_type)


@op(OpKind.Quantize, [DataType.f32], results=_QUANTIZED)
def quantize(
    src: Tensor,
    *,
    scales: tuple[float, ...],
    zps: Integers = (),
    qtype: Sharing = "per_tensor",
    axis: int = 1,
    result_type: DType,
) -> Tensor:
    """`src * (1 / scales) + zps`, rounded to the declared type. Integers saturate, and floats overflow."""
    stored = result_type if DataType.of(result_type) in _QUANTIZED else DataType.s32.numpy
    parameters = _as_inputs(scales, zps, qtype, stored)
    return dynamic_quantize(src, *parameters, qtype=qtype, axis=axis, result_type=result_type)


@op(OpKind.DynamicDequantize, [*_BYTES, *_NIBBLES], scales=FLOATS, zps=[*_BYTES, *_NIBBLES, DataType.s32])
def dynamic_dequantize(
    src: Tensor,
    scales: Tensor,
    zps: Tensor | None = None,
    *,
    qtype: Literal["per_tensor", "per_channel", "per_group"] = "per_tensor",
    axis: int = 1,
    group_shape: Steps = (),
) -> Tensor:
    """`(src - zps) * scales`, in the type of `scales`. With per_group, each block of `group_shape` has its own."""
    granularity = _Groups(0, shape=group_shape) if qtype == "per_group" else _granularity(src, scales, zps, qtype, axis)
    if zps and zps.dtype != src.dtype:
        src, zps = cast(src, F32), cast(zps, F32)
    return quantization.dequantize(src, scales, zps, granularity)


@op(OpKind.Dequantize, _QUANTIZED)
def dequantize(
    src: Tensor, *, scales: tuple[float, ...], zps: Integers = (), qtype: Sharing = "per_tensor", axis: int = 1
) -> Tensor:
    """`(src - zps) * scales`, in f32."""
    return dynamic_dequantize(src, *_as_inputs(scales, zps, qtype, src.dtype), qtype=qtype, axis=axis)
