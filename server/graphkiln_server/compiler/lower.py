"""From ops to primitives. After this, nothing knows an op's name."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from graphkiln.errors import InvalidArguments, InvalidDataType, InvalidGraphOp, InvalidShape, Unimplemented
from graphkiln.graph import Graph, LogicalTensor, Op
from graphkiln.types import DataType, LayoutType, OpKind
from graphkiln_kernels.ir import tensors
from graphkiln_kernels.ir.program import Guard, Program
from graphkiln_kernels.ir.sizes import Size, Symbol

from ..ops import find_schema
from ..ops.library.context import Context, lowering, same_size
from ..ops.library.tensor import Tensor, check_shape
from .structure import Structure, blaming

SUPPORTED_TYPES = (DataType.f32, DataType.s64, DataType.s32, DataType.s8, DataType.u8, DataType.boolean)


@dataclass(frozen=True)
class Bound:
    """A constant input: its content's name, and the content too if it is small."""

    dtype: DataType
    shape: tuple[int, ...]
    digest: bytes
    data: bytes | None = None

    @staticmethod
    def of(dtype: DataType, shape: tuple[int, ...], data: bytes) -> Bound:
        return Bound(dtype, shape, hashlib.sha256(data).digest(), data)


@dataclass(frozen=True)
class Job:
    """Everything that an executable depends on, besides the compiler and the target."""

    graph: Graph
    constants: Mapping[int, Bound]
    ports: Mapping[int, LogicalTensor]  # These replace what the graph declares.


def lower(job: Job, structure: Structure) -> Program:
    _refuse_unsupported(structure)
    if stray := sorted(job.constants.keys() - set(structure.inputs)):
        raise InvalidArguments(f"a constant is given for tensor {stray[0]}, which is not an input of the graph")
    guards: dict[tuple[Size, bool], Guard] = {}
    symbols: dict[object, Symbol] = {}
    values: dict[int, Tensor] = {}
    for number in structure.inputs:
        port = job.ports.get(number, structure.tensors[number])
        with blaming(port), lowering(Context(0, port.label, guards)):
            values[number] = Tensor(_source(port, job.constants.get(number), symbols))
            _check_type(values[number])
            check_shape(values[number].shape)
    inputs = tuple(value.primitive for value in values.values() if isinstance(value.primitive, tensors.Input))

    # Shapes that were declared for other inputs say nothing about these.
    reshaped = any(port.shape != structure.tensors[n].shape for n, port in job.ports.items() if n in values)
    for op in (op for op in structure.ops if op.kind is not OpKind.End):
        with blaming(op), lowering(Context(op.id, op.label, guards)):
            for declared, result in _apply(op, values):
                _check_type(result, job.ports.get(declared.id, declared).dtype)
                if declared.id in job.ports or (declared.id in structure.outputs and not reshaped):
                    _check_declared_shape(job.ports.get(declared.id, declared), result)
                values[declared.id] = result
    return Program(inputs, {number: values[number].primitive for number in structure.outputs}, tuple(guards.values()))


def _refuse_unsupported(structure: Structure) -> None:
    missing = Counter(op.kind for op in structure.ops if op.kind is not OpKind.End and not find_schema(op.kind))
    if OpKind.Wildcard in missing:
        raise InvalidArguments(
            "a Wildcard is the caller's to compute: partition the graph, and compile the other parts"
        )
    if missing:
        listed = ", ".join(f"{kind} ({count})" for kind, count in missing.items())
        raise Unimplemented(f"these kinds of op are not supported, with how many of each the graph has: {listed}")


def _source(port: LogicalTensor, constant: Bound | None, symbols: dict[object, Symbol]) -> tensors.Tensor:
    if port.layout_type is LayoutType.opaque:
        raise InvalidArguments(f"no compile has produced an opaque layout with id {port.layout_id}")
    if constant is not None:
        if constant.dtype is not port.dtype:
            raise InvalidDataType(f"it is {port.dtype.name}, but its constant is {constant.dtype.name}")
        if not port.admits(constant.shape):
            raise InvalidShape(f"it is {port}, but its constant has shape {list(constant.shape)}")
        return tensors.Constant(
            dtype=port.dtype.numpy, shape=constant.shape, digest=constant.digest, data=constant.data
        )
    if port.shape is None or port.dtype is DataType.undef:
        raise InvalidArguments("an input needs a data type and a rank, though its dimensions may be unknown")

    def size(axis: int, dim: int | str | None) -> Size:
        if isinstance(dim, int):
            return dim
        # A name is shown in messages and in the IR's text, so only a plain one is kept.
        name = dim if dim and dim.isidentifier() and len(dim) <= 64 else f"?{len(symbols)}"
        return symbols.setdefault(dim or (port.id, axis), Symbol(name))

    return tensors.Input(
        dtype=port.dtype.numpy, shape=tuple(map(size, range(len(port.shape)), port.shape)), port=port.id
    )


def _apply(op: Op, values: Mapping[int, Tensor]) -> list[tuple[LogicalTensor, Tensor]]:
    schema = find_schema(op.kind)
    assert schema is not None
    operands = [values[tensor.id] if tensor else None for tensor in op.inputs]
    schema.check_types([DataType.of(x.dtype) if x else DataType.undef for x in operands], InvalidDataType)
    results = schema.apply(op, operands)
    if len(results) < len(op.outputs):
        raise InvalidGraphOp(f"with these attributes it has {len(results)} outputs, not {len(op.outputs)}")
    return [(declared, result) for declared, result in zip(op.outputs, results, strict=False) if declared]


def _check_type(tensor: Tensor, declared: DataType = DataType.undef) -> None:
    actual = DataType.of(tensor.dtype)
    for dtype in (actual, declared):
        if dtype not in (*SUPPORTED_TYPES, DataType.undef):
            raise Unimplemented(
                f"{dtype.name} is not supported; these are: {', '.join(t.name for t in SUPPORTED_TYPES)}"
            )
    if declared not in (actual, DataType.undef):
        raise InvalidDataType(f"its output is declared as {declared.name}, but is {tensor}")


def _check_declared_shape(declared: LogicalTensor, tensor: Tensor) -> None:
    if declared.layout_type is LayoutType.opaque:
        raise InvalidArguments(f"no compile has produced an opaque layout with id {declared.layout_id}")
    if declared.shape is None:
        return
    message = f"its output is {tensor}, which contradicts the declared shape"
    if len(declared.shape) != tensor.rank:
        raise InvalidShape(f"{message} of rank {len(declared.shape)}")
    for dim, extent in zip(declared.shape, tensor.shape, strict=True):
        if isinstance(dim, int):
            same_size(extent, dim, message + ": {} is not {}")
