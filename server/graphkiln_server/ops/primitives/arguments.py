"""A primitive's arguments by index, as its function and its post-ops see them."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence

import numpy as np

from graphkiln.arguments import Arg, Part, argument_name, split_port
from graphkiln.errors import InvalidArguments, InvalidDataType, InvalidShape, Unimplemented
from graphkiln.graph import Op
from graphkiln.types import DataType
from graphkiln_kernels.ir import sizes, storage
from graphkiln_kernels.ir.scalars import F32, S32, DType, Scalar
from graphkiln_kernels.ir.sizes import Shape, Size

from ..library.arithmetic import cast
from ..library.context import is_one, presume, same_size
from ..library.operands import shaped
from ..library.quantization import Granularity, dequantize
from ..library.sparse import Sparse
from ..library.tensor import Tensor, full
from .storage import Storage, Value


class _ByShape(Granularity):
    """One value for all; or along each axis, one for each of as many equal runs as the parameter is long."""

    def reader(self, parameter: Tensor, x: Tensor, role: str) -> Callable[[Shape], Scalar]:
        if parameter.primitive.element_count == 1:
            return super().reader(parameter, x, role)
        message = f"{role} {parameter} must be one value, or have dims that divide those of {x}"
        if parameter.rank != x.rank:
            raise InvalidShape(message)
        runs: list[Size] = []
        for extent, count in zip(x.shape, parameter.shape, strict=True):
            same_size(sizes.remainder(extent, count), 0, message)
            runs.append(0 if is_one(count) else sizes.divide(extent, count))  # Any place over zero is zero.
        return lambda at: parameter.at(list(map(sizes.divide, at, runs)))


BY_SHAPE = _ByShape(0)


class Arguments:
    """It notes which inputs are read, so that one that would have no effect can be refused."""

    def __init__(self, op: Op, inputs: Sequence[Tensor | None], storages: Mapping[int, Storage]) -> None:
        self._storages = storages
        self._outputs = {port.id: port for port in op.outputs if port and split_port(port.id)[1] is Part.VALUES}
        self._named: dict[object, Size] = {}
        buffers: defaultdict[int, dict[Part, Tensor]] = defaultdict(dict)
        for port, tensor in zip(op.inputs, inputs, strict=True):
            if port and tensor:
                index, part = split_port(port.id)
                if part is Part.BEFORE:
                    index, part = port.id, Part.VALUES  # Here, what an output held is an argument of its own.
                buffers[index][part] = tensor
                self._named |= {dim: size for dim, size in zip(port.shape or (), tensor.shape, strict=False) if dim}
        self._values = {key: self._load(split_port(key)[0], parts) for key, parts in buffers.items()}
        self.unread = set(self._values)

    def _load(self, index: int, parts: Mapping[Part, Tensor]) -> Value:
        stored = self._storages.get(index)
        if not (stored and stored.is_sparse) and set(parts) != {Part.VALUES}:
            raise InvalidArguments(f"{argument_name(index)} is not sparse, so it has one buffer")
        return stored.load(parts) if stored else parts[Part.VALUES]

    def peek(self, index: int) -> Value | None:
        """A look that does not count as reading it."""
        return self._values.get(index)

    def value(self, index: int) -> Value | None:
        """As it is stored."""
        self.unread.discard(index)
        return self._values.get(index)

    def stored(self, index: int) -> Tensor | None:
        if isinstance(value := self.value(index), Sparse):
            raise Unimplemented(f"{argument_name(split_port(index)[0])} cannot be sparse")
        return value

    def is_quantized(self, index: int) -> bool:
        return index | Arg.ATTR_SCALES in self._values or index | Arg.ATTR_ZERO_POINTS in self._values

    def real_value(self, index: int, *, centered: bool = True) -> Value | None:
        """As f32, less its zero points and times its scales."""
        if (value := self.value(index)) is None:
            return None
        is_parameter = index & (Arg.ATTR_SCALES | Arg.ATTR_ZERO_POINTS)
        scales, zeros = (
            None if is_parameter else self.stored(index | flag) for flag in (Arg.ATTR_SCALES, Arg.ATTR_ZERO_POINTS)
        )
        if isinstance(value, Tensor):
            return _real(value, scales, zeros if centered else None)
        if zeros or (scales and scales.primitive.element_count != 1):
            raise Unimplemented(f"{argument_name(index)} is sparse, so it takes one scale at most, and no zero point")
        return dataclasses.replace(value, values=_real(value.values, scales, None))

    def real(self, index: int, *, centered: bool = True) -> Tensor | None:
        value = self.stored(index) and self.real_value(index, centered=centered)
        assert not isinstance(value, Sparse)
        return value

    def needed(self, index: int) -> Tensor:
        if (tensor := self.real(index)) is None:
            raise InvalidArguments(f"it needs the input {argument_name(index)}")
        return tensor

    def exact(self, index: int) -> Tensor:
        """In its own type, unless it has scales or zero points."""
        return (None if self.is_quantized(index) else self.stored(index)) or self.needed(index)

    def workspace(self, dtype: DType, *shape: Size) -> Tensor:
        if (tensor := self.stored(Arg.WORKSPACE)) is None:
            raise InvalidArguments("it needs the input WORKSPACE, which the forward primitive gives")
        if tensor.dtype != dtype:
            raise InvalidDataType(f"the WORKSPACE is {tensor}, so the matching forward primitive did not write it")
        return shaped(tensor, "the WORKSPACE of the matching forward primitive", *shape)

    def multiple_sources(self) -> range:
        return _run_from(Arg.MULTIPLE_SRC, self._values, "input")

    def multiple_destinations(self) -> range:
        return _run_from(Arg.MULTIPLE_DST, self._outputs, "output")

    def before(self, index: int, reason: str) -> Tensor:
        """What an output held before the call."""
        if (tensor := self.stored(index + Part.BEFORE)) is None:
            raise InvalidArguments(f"{argument_name(index)} must be among the inputs too, as {reason}")
        return cast(tensor, F32)

    def is_wanted(self, index: int) -> bool:
        return index in self._outputs

    def declared_shape(self, index: int) -> Shape | None:
        """An output's, if its descriptor gives every dim, as a size or as the name of an input's."""
        if index in self._storages:
            return self._storages[index].dims
        if index not in self._outputs or (dims := self._outputs[index].shape) is None:
            return None
        known = [dim if isinstance(dim, int) else self._named.get(dim) for dim in dims]
        return None if None in known else tuple(size for size in known if size is not None)

    def declared_type(self, index: int) -> DataType:
        return self._outputs[index].dtype if index in self._outputs else DataType.undef

    def like(self, index: int) -> Tensor:
        """A tensor that has only a shape: that of an output whose dims the inputs leave open."""
        if (shape := self.declared_shape(index)) is None:
            raise InvalidArguments(f"it needs the output {argument_name(index)}, with a descriptor that gives its dims")
        return full(shape, 0, F32)


def _run_from(first: Arg, present: Container[int], side: str) -> range:
    if first not in present:
        raise InvalidArguments(f"it needs the {side} {first.name} + 0")
    return range(first, next((index for index in range(first, 2 * first) if index not in present), 2 * first))


def _real(x: Tensor, scales: Tensor | None, zeros: Tensor | None) -> Tensor:
    if not scales and not zeros:
        return cast(x, F32)
    if zeros and zeros.dtype != x.dtype:
        x, zeros = (x, cast(zeros, x.dtype)) if _fits(zeros, x.dtype) else (cast(x, F32), cast(zeros, F32))
    return dequantize(x, scales or full([], 1, F32), zeros, BY_SHAPE)


def _fits(zeros: Tensor, dtype: DType) -> bool:
    """oneDNN's zero points are s32, but only one that is a byte too lets a product run on integers."""
    if zeros.dtype != S32 or zeros.primitive.element_count != 1 or dtype not in (np.int8, np.uint8):
        return False
    [zero], (least, greatest) = zeros.as_sizes("a zero point"), storage.limits(dtype)
    return presume(zero - int(least)) and presume(int(greatest) - zero)
