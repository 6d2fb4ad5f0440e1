"""What is compiled: the ops of a whole graph, of its later stages, or of a loop's body."""

from __future__ import annotations

import dataclasses
import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from graphkiln.errors import InvalidArguments, InvalidDataType, InvalidShape
from graphkiln.graph import Graph, LogicalTensor, Op
from graphkiln.strides import Order, overlaps
from graphkiln.types import DataType, FpmathMode, LayoutType, OpKind, PropertyType
from graphkiln_kernels.ir.sizes import Shape, Size, Symbol, Symbolic

from ..ops.library.context import Question
from .ports import asked_order
from .structure import Structure, analyze, blaming, refuse_unsupported

# A smaller constant input is cheap to pack, and is likely to come anew in each request.
FEWEST_STEADY_ELEMENTS = 4096


@dataclass(frozen=True)
class Bound:
    """A constant: its content's name, and the content too if it is small."""

    dtype: DataType
    shape: tuple[int, ...]
    digest: bytes
    data: bytes | None = None

    @staticmethod
    def of(dtype: DataType, shape: tuple[int, ...], data: bytes) -> Bound:
        return Bound(dtype, shape, hashlib.sha256(data).digest(), data)


@dataclass(frozen=True)
class Shaped:
    """A variable whose type and rank are known."""

    dtype: DataType
    shape: Shape
    is_steady: bool = False  # Whether what follows from it alone is worth keeping between calls.


@dataclass(frozen=True)
class Listed:
    """A small tensor that follows from the sizes alone."""

    dtype: DataType
    shape: Shape
    elements: tuple[Size, ...]


@dataclass(frozen=True)
class Observed:
    """A variable whose type and rank only a call can show. Its dimensions are likely to be those of `hint`."""

    hint: Shape = ()


Source: TypeAlias = Bound | Shaped | Listed | Observed


@dataclass(frozen=True)
class Job:
    ops: tuple[Op, ...]  # Producers come before consumers.
    sources: Mapping[int, Source]
    outputs: tuple[int, ...]
    first_unused_id: int
    declared: Mapping[int, LogicalTensor] = field(default_factory=dict)  # What the caller expects of outputs.
    symbols: tuple[Symbol, ...] = ()  # Those that earlier stages bind.
    # For each op that had to wait, by its first output: the sources that answer its questions.
    answers: Mapping[int, Mapping[Question, tuple[int, ...]]] = field(default_factory=dict)
    fpmath_mode: FpmathMode = FpmathMode.strict
    orders: Mapping[int, Order | None] = field(default_factory=dict)  # What ports ask for. None is any.


@dataclass(frozen=True)
class Example:
    """One call, for choosing between lowerings. It has the data of small inputs only."""

    symbols: tuple[tuple[Symbolic, int], ...]
    shapes: Mapping[int, tuple[DataType, tuple[int, ...]]]
    data: Mapping[int, bytes]


@dataclass(frozen=True)
class Request:
    graph: Graph
    constants: Mapping[int, Bound]
    ports: Mapping[int, LogicalTensor]  # These replace what the graph declares.


@dataclass(frozen=True)
class Signature:
    """The ports, as the caller knows them."""

    inputs: tuple[LogicalTensor, ...]
    outputs: tuple[LogicalTensor, ...]


def first_job(request: Request) -> tuple[Job, Signature]:
    structure = analyze(request.graph)
    refuse_unsupported(structure.ops)
    if stray := sorted(request.constants.keys() - set(structure.inputs)):
        raise InvalidArguments(f"a constant is given for tensor {stray[0]}, which is not an input of the graph")
    ports = _ports(structure, request.ports)
    symbols: dict[object, Symbol] = {}
    sources, orders = {}, {}
    for number, port in ports.items():
        with blaming(port):
            if port.layout_type is LayoutType.undef and number in request.ports:
                raise InvalidArguments("a compile needs its layout to be strided, opaque or any")
            orders[number] = asked_order(port)
            if number in request.constants:
                sources[number] = _checked_constant(port, request.constants[number])
            elif number not in structure.producers:
                sources[number] = _variable(port, symbols)
            elif port.strides and port.known_shape and overlaps(port.known_shape, port.strides):
                raise InvalidArguments(f"an output's elements must not overlap, but it is {port}")
    ops = tuple(_redescribed(op, ports) for op in structure.ops if op.kind is not OpKind.End)
    outputs = {number: ports[number] for number in structure.outputs}
    inputs = tuple(ports[number] for number in structure.inputs if number not in request.constants)
    job = Job(
        ops,
        sources,
        tuple(outputs),
        structure.first_unused_id,
        outputs,
        fpmath_mode=request.graph.fpmath_mode,
        orders=orders,
    )
    return job, Signature(inputs, tuple(outputs.values()))


def _ports(structure: Structure, given: Mapping[int, LogicalTensor]) -> dict[int, LogicalTensor]:
    ports = {number: given.get(number, structure.tensors[number]) for number in (*structure.inputs, *structure.outputs)}
    # Shapes that were declared for other inputs say nothing about these.
    if any(ports[number].shape != structure.tensors[number].shape for number in structure.inputs):
        for number in set(structure.outputs).difference(given, structure.inputs):
            layout = LayoutType.any if ports[number].layout_type is LayoutType.any else LayoutType.strided
            ports[number] = dataclasses.replace(ports[number], shape=None, strides=None, layout_type=layout)
    return ports


def _redescribed(op: Op, ports: Mapping[int, LogicalTensor]) -> Op:
    """Some kinds take the type or the shape of their result from its description, which a compile may replace."""

    def current(tensor: LogicalTensor) -> LogicalTensor:
        port = ports.get(tensor.id, tensor)
        return dataclasses.replace(port, dtype=tensor.dtype) if port.dtype is DataType.undef else port

    outputs = [tensor and current(tensor) for tensor in op.outputs]
    return op if outputs == op.outputs else dataclasses.replace(op, outputs=outputs)


def _checked_constant(port: LogicalTensor, constant: Bound) -> Source:
    if port.dtype not in (constant.dtype, DataType.undef):
        raise InvalidDataType(f"it is {port.dtype}, but its constant is {constant.dtype}")
    if not port.admits(constant.shape):
        raise InvalidShape(f"it is {port}, but its constant has shape {list(constant.shape)}")
    return constant


def _variable(port: LogicalTensor, symbols: dict[object, Symbol]) -> Source:
    if port.dtype is DataType.undef:
        raise InvalidArguments("nothing produces it, and it has no data type to be an input with")
    if port.shape is None:
        return Observed()

    def size(axis: int, dim: int | str | None) -> Size:
        if isinstance(dim, int):
            return dim
        # A name is shown in messages and in the IR's text, so only a plain one is kept.
        name = dim if dim and dim.isidentifier() and len(dim) <= 64 else f"?{len(symbols)}"
        return symbols.setdefault(dim or (port.id, axis), Symbol(name))

    is_large = math.prod(port.known_shape or ()) >= FEWEST_STEADY_ELEMENTS
    shape = tuple(map(size, range(len(port.shape)), port.shape))
    return Shaped(port.dtype, shape, is_large and port.property_type is PropertyType.constant)
