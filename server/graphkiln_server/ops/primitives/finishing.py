"""A result's way out: output scales, dropout and post-ops, and then its scales, zero points and type."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from graphkiln.arguments import Arg, argument_name
from graphkiln.errors import InvalidArguments, InvalidDataType
from graphkiln.graph import LogicalTensor
from graphkiln.types import DataType
from graphkiln_kernels.ir import scalars, sizes, storage
from graphkiln_kernels.ir.scalars import BOOLEAN, F32, S32, S64, DType

from ..library import activations, products, views, windows
from ..library.arithmetic import cast, where
from ..library.context import concrete
from ..library.conversions import reinterpret, to_integers
from ..library.operands import check_rank, check_same_shape
from ..library.products import with_bias
from ..library.random import random_words
from ..library.sparse import Sparse
from ..library.tensor import Tensor, full
from ..onednn.dropout import dropout
from .algorithms import BINARY, ELTWISE, combine, eltwise
from .arguments import BY_SHAPE, Arguments
from .storage import Value

MOST_POST_OPS = 32
_F32_FRACTION_BITS = 23


def with_post_ops(
    results: Mapping[int, Value], arguments: Arguments, names: Sequence[str], parameters: Sequence[float]
) -> dict[int, Value]:
    """DST as they leave it, and dropout's mask. Each post-op has two parameters."""
    if len(names) > MOST_POST_OPS or len(parameters) != 2 * len(names):
        raise InvalidArguments(f"there may be {MOST_POST_OPS} post-ops, and post_op_parameters needs two for each")
    if not isinstance(result := results.get(Arg.DST), Tensor):
        if names:
            raise InvalidArguments("post-ops apply only to a dense DST")
        return {}
    finished: dict[int, Value] = {}
    # oneDNN gave this index a second meaning, for integers, which matmul has read by now.
    if Arg.ATTR_OUTPUT_SCALES in arguments.unread:
        result = cast(result, F32)
        result *= BY_SHAPE.spread(arguments.needed(Arg.ATTR_OUTPUT_SCALES), result, "the output scales")
    if probability := arguments.real(Arg.ATTR_DROPOUT_PROBABILITY):
        seed = _integer(arguments, Arg.ATTR_DROPOUT_SEED)
        has_offset = arguments.peek(Arg.ATTR_DROPOUT_OFFSET)
        offset = _integer(arguments, Arg.ATTR_DROPOUT_OFFSET) if has_offset else full([], 0, S64)
        result, finished[Arg.ATTR_DROPOUT_MASK] = dropout(cast(result, F32), seed, offset, probability)
    for number, name in enumerate(names):
        result = _post_op(cast(result, F32), name, Arg.post_op(number), arguments, *parameters[2 * number :][:2])
    return finished | {Arg.DST: result}


def _integer(arguments: Arguments, index: int) -> Tensor:
    if (tensor := arguments.stored(index)) is None or tensor.dtype not in (S32, S64):
        raise InvalidArguments(f"it needs the input {argument_name(index)}, as s32 or s64")
    return cast(views.single(tensor, argument_name(index)), S64)


def _post_op(x: Tensor, name: str, operands: int, arguments: Arguments, first: float, second: float) -> Tensor:
    def operand(index: int) -> Tensor:
        return views.broadcast_to(arguments.needed(operands | index), x.shape, argument_name(operands | index))

    if name in ELTWISE:
        return eltwise(name, x, first, second)
    if name in BINARY:
        return combine(name, x, operand(Arg.SRC_1), lambda: operand(Arg.SRC_2))
    if name == "prelu":
        return activations.leaky_relu(x, operand(Arg.WEIGHTS))
    if name == "sum":
        before = arguments.before(Arg.DST, "the sum post-op adds to it")
        check_same_shape(before, x.shape, "what the sum post-op adds to")
        return x + (before - second) * first
    if name == "depthwise":
        return _depthwise(x, arguments, first, second)
    raise InvalidArguments(f"{name[:64]!r} is no post-op: use sum, prelu, depthwise, or an eltwise or binary algorithm")


def _depthwise(x: Tensor, arguments: Arguments, stride: float, padding: float) -> Tensor:
    if not (stride.is_integer() and padding.is_integer() and stride >= 1 and padding >= 0):
        raise InvalidArguments(f"a depthwise post-op takes a stride and a padding, and not {stride} and {padding}")
    weights, bias = arguments.needed(Arg.ATTR_POST_OP_DW | Arg.WEIGHTS), arguments.real(Arg.ATTR_POST_OP_DW | Arg.BIAS)
    check_rank(x, "a depthwise post-op's input", "batch", "channels", "height", "width")
    check_rank(weights, "a depthwise post-op's weights", "channels", "1", "1", "height", "width")
    step, before = int(stride), int(padding)
    window = windows.slides(
        x, weights.shape[3:], strides=[step] * 2, dilations=(), before=[before] * 2, after=(), auto_pad="None"
    )
    # The trailing padding is whatever leaves one result for each stride.
    reaches = ((sizes.ceiling(slide.extent, step) - 1) * step + slide.span for slide in window)
    window = [dataclasses.replace(s, after=reach - s.extent - before) for s, reach in zip(window, reaches, strict=True)]
    result = products.convolution(x, views.squeeze(weights, [1]), window, max(concrete(weights.shape[0]), 1))
    return with_bias(result, bias, 1)


def converted(value: Value, port: LogicalTensor, arguments: Arguments) -> Value:
    """Over its scales, plus its zero points, and as the port's type if it has one."""
    if isinstance(value, Sparse):
        if arguments.is_quantized(port.id):
            return converted(value.dense(), port, arguments)
        values = converted(value.values, port, arguments)
        assert isinstance(values, Tensor)
        return dataclasses.replace(value, values=values)
    if scales := arguments.real(port.id | Arg.ATTR_SCALES):
        value = cast(value, F32) * BY_SHAPE.spread(1 / scales, value, "the scale")
    if zeros := arguments.real(port.id | Arg.ATTR_ZERO_POINTS):
        value = cast(value, F32) + BY_SHAPE.spread(zeros, value, "the zero point")
    dtype = value.dtype if port.dtype is DataType.undef else port.dtype.numpy
    if dtype == value.dtype:
        return value
    if port.id == Arg.WORKSPACE:
        raise InvalidDataType(f"its WORKSPACE is {value}, and not {port.dtype}")
    if dtype == BOOLEAN or storage.is_float(dtype):
        if storage.is_narrow(dtype) and arguments.peek(Arg.ATTR_ROUNDING_SEED):
            value = _rounded_at_random(cast(value, F32), dtype, _integer(arguments, Arg.ATTR_ROUNDING_SEED))
        return cast(value, dtype)
    return to_integers(value, dtype)


def _rounded_at_random(x: Tensor, dtype: DType, seed: Tensor) -> Tensor:
    """To the precision of `dtype`, and away from zero with the chance that keeps the mean."""
    lost = full([], (1 << _F32_FRACTION_BITS - storage.facts(dtype).nmant) - 1, S32)
    noise = reinterpret(random_words(x.shape, seed.at(()), scalars.size_value(1)), S32) & lost
    return where(x.equals(x), reinterpret((reinterpret(x, S32) + noise) & (-1 - lost), F32), x)
