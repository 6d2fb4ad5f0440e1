"""Quantisation, with scales and zero points from attributes or from inputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from graphkiln.errors import InvalidShape
from graphkiln.graph import LogicalTensor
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
from .rules import rule, type_rule

Sharing: TypeAlias = Literal["per_tensor", "per_channel"]

_BYTES = (DataType.s8, DataType.u8)
_NIBBLES = (DataType.s4, DataType.u4)
_QUANTIZED = (*_BYTES, DataType.f8_e4m3, DataType.f8_e5m2)


def _static_parameters_suit(scales: tuple[float, ...], zps: Integers, qtype: Sharing) -> bool:
    return (len(scales) == 1 if qtype == "per_tensor" else bool(scales)) and len(zps) in (0, len(scales))


def _dynamic_parameters_suit(scales: LogicalTensor, zps: LogicalTensor | None, qtype: str) -> bool:
    """As far as their declared shapes tell."""
    shapes = [shape for port in (scales, zps) if port and (shape := port.known_shape) is not None]
    counts = list(map(math.prod, shapes))
    if qtype == "per_group":
        return len(set(shapes)) < 2 and all(len(shape) >= 2 for shape in shapes)
    return set(counts) <= {1} if qtype == "per_tensor" else len(counts) < 2 or counts[1] in (1, counts[0])


_STATIC = rule("per_tensor has one scale, and zps are as many as scales", _static_parameters_suit)
_DYNAMIC = rule(
    "zps are one or as many as scales, which are one with per_tensor, and of rank 2 or more with per_group",
    _dynamic_parameters_suit,
)
_DECLARED = rule("its output must be declared with the type to quantise to", lambda result: result.dtype in _QUANTIZED)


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


def _as_inputs(scales: Sequence[float], zps: Integers, stored: DType) -> tuple[Tensor, Tensor | None]:
    if not any(zps):
        return _vector(scales, F32), None
    least, greatest = storage.limits(stored)
    # A zero point that all channels share is given once, which lets a padded convolution run on integers.
    distinct = zps if len(set(zps)) > 1 else zps[:1]
    return _vector(scales, F32), _vector(distinct, stored if least <= min(zps) and max(zps) <= greatest else F32)


@op(OpKind.DynamicQuantize, [DataType.f32], results=_BYTES, zps=[*_BYTES, DataType.s32])
@_DECLARED
@_DYNAMIC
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
    granularity = _granularity(src, scales, zps, qtype, axis)
    scaled = src * granularity.spread(1 / scales, src, "scales")
    if storage.is_float(result_type):
        return cast(scaled, result_type)
    moved = scaled + granularity.spread(cast(zps, F32), src, "zps") if zps else scaled
    least = storage.limits(result_type)[0]
    return saturating_cast(where(moved > least, moved, least), result_type)


@op(OpKind.Quantize, [DataType.f32], results=_QUANTIZED)
@_DECLARED
@_STATIC
@type_rule("floats take no zero points", lambda result, zps: result in _BYTES or not zps)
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
    parameters = _as_inputs(scales, zps, result_type)
    return dynamic_quantize(src, *parameters, qtype=qtype, axis=axis, result_type=result_type)


@op(
    OpKind.DynamicDequantize,
    [*_BYTES, *_NIBBLES],
    results=FLOATS,
    scales=FLOATS,
    zps=[*_BYTES, *_NIBBLES, DataType.s32],
)
@_DYNAMIC
@type_rule("the result has the type of scales", lambda scales, result: result is scales)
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


@op(OpKind.Dequantize, _QUANTIZED, results=[DataType.f32])
@_STATIC
@type_rule("floats take no zero points", lambda src, zps: src in _BYTES or not zps)
def dequantize(
    src: Tensor, *, scales: tuple[float, ...], zps: Integers = (), qtype: Sharing = "per_tensor", axis: int = 1
) -> Tensor:
    """`(src - zps) * scales`, in f32."""
    return dynamic_dequantize(src, *_as_inputs(scales, zps, src.dtype), qtype=qtype, axis=axis)
