"""Scales and zero points."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from graphkiln.errors import InvalidDataType
from graphkiln_kernels.ir import scalars, sizes, storage, tensors
from graphkiln_kernels.ir.scalars import F32, S32, DType, Operation, Scalar
from graphkiln_kernels.ir.sizes import Shape

from .arithmetic import cast, round_even
from .conversions import saturating_cast
from .operands import check_same_shape
from .tensor import Tensor, compute
from .views import spliced


@dataclass(frozen=True)
class Granularity:
    """Which elements share a scale: all of them, those at one step of `axis`, or blocks along it."""

    axis: int
    block: int = 0

    def reader(self, parameter: Tensor, x: Tensor, role: str) -> Callable[[Shape], Scalar]:
        """The parameter's element for each position of `x`."""
        if parameter.primitive.element_count == 1:
            return lambda _: parameter.at([0] * parameter.rank)
        axis = x.axis(self.axis)
        wanted = spliced(x.shape, axis, sizes.ceiling(x.shape[axis], self.block)) if self.block else (x.shape[axis],)
        check_same_shape(parameter, wanted, f"{role}, if it is not one value,")
        if self.block:
            return lambda at: parameter.at(spliced(at, axis, sizes.divide(at[axis], self.block)))
        return lambda at: parameter.at([at[axis]])

    def spread(self, parameter: Tensor, x: Tensor, role: str) -> Tensor:
        return compute(x.shape, self.reader(parameter, x, role))


def is_all_zero(tensor: Tensor) -> bool:
    constant = tensor.primitive
    return isinstance(constant, tensors.Constant) and constant.data is not None and not any(constant.data)


def _centered(
    x: Tensor, zero: Tensor | None, reader: Callable[..., Callable[[Shape], Scalar]]
) -> Callable[[Shape], Scalar]:
    wide = F32 if storage.is_float(x.dtype) else S32
    if zero and zero.dtype != x.dtype:
        raise InvalidDataType(f"the zero point {zero} must have the type of {x}")
    offset = zero and reader(zero, x, "the zero point")
    if not zero or not offset or is_all_zero(zero):
        return lambda at: scalars.cast(x.at(at), wide)
    return lambda at: scalars.apply(Operation.SUBTRACT, scalars.cast(x.at(at), wide), scalars.cast(offset(at), wide))


def centered(x: Tensor, zero: Tensor | None, granularity: Granularity) -> Tensor:
    """`x - zero`, in s32."""
    return compute(x.shape, _centered(x, zero, granularity.reader))


def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None, granularity: Granularity) -> Tensor:
    """`(x - zero) * scale`, in f32. It is one map, in the form that the compiler finds integer products by."""
    value, factor = _centered(x, zero, granularity.reader), granularity.reader(cast(scale, F32), x, "the scale")
    return compute(x.shape, lambda at: scalars.apply(Operation.MULTIPLY, scalars.cast(value(at), F32), factor(at)))


def saturated(scaled: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """Values that are already divided by their scale, rounded, moved by the zero point and held in range."""
    if not zero:
        return saturating_cast(scaled, dtype)
    if storage.is_narrow(dtype):
        return saturating_cast((scaled if storage.is_float(dtype) else round_even(scaled)) + cast(zero, F32), dtype)
    # The sum is whole already, and a cast to one of the hardware's own integers saturates.
    return cast(round_even(scaled) + cast(zero, F32), dtype)
