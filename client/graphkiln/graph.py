"""Graphs, as in oneDNN's Graph API. They are plain data: the server applies every rule."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from numpy.typing import NDArray

from . import printing
from ._checks import checked, checked_items
from .errors import InvalidArguments, InvalidGraph
from .strides import dense_strides, element_count
from .types import MAX_RANK, DataType, Engine, FpmathMode, LayoutType, OpKind, PropertyType

Dim: TypeAlias = int | str | None
PortKey: TypeAlias = int | str

# Longer names are cut short in messages.
_LONGEST_NAME = 120
_NIBBLES = (DataType.s4, DataType.u4, DataType.f4_e2m1, DataType.f4_e3m0)
_HOST_SCALARS = (DataType.f32, DataType.s32, DataType.s64)


def _checked_id(value: Any) -> int:
    if not isinstance(value, numbers.Integral) or not 0 <= int(value) < 1 << 64:
        raise InvalidArguments(f"an id must be an unsigned 64-bit integer, not {value!r}")
    return int(value)


def _dim(value: Any) -> Dim:
    if value is None or isinstance(value, str):
        return value or None
    if not isinstance(value, numbers.Integral) or int(value) >= 1 << 63:
        raise InvalidArguments(f"a dimension must be a 64-bit integer, a name or None, not {value!r}")
    return int(value) if int(value) >= 0 else None


@dataclass(unsafe_hash=True)
class LogicalTensor:
    """A value with no data. Ops that name one id are connected.

    A dimension is a size, a name for a size that is bound on each call, or None for unknown. With
    no shape the rank is unknown, and with no dtype it is inferred. Ports are keyed by `name` where
    there is one, and otherwise by `id`.
    """

    id: int
    dtype: DataType
    shape: tuple[Dim, ...] | None
    layout_type: LayoutType
    strides: tuple[int, ...] | None
    layout_id: int
    property_type: PropertyType
    name: str

    def __init__(
        self,
        id: int,
        dtype: DataType | str = DataType.undef,
        shape: Iterable[Dim] | None = None,
        layout_type: LayoutType | str = LayoutType.strided,
        *,
        strides: Iterable[int] | None = None,
        layout_id: int = 0,
        property_type: PropertyType | str = PropertyType.undef,
        name: str = "",
    ) -> None:
        self.id, self.layout_id, self.name = _checked_id(id), _checked_id(layout_id), checked(name, str, "a name")
        self.dtype, self.layout_type = DataType(dtype), LayoutType(layout_type)
        self.property_type = PropertyType(property_type)
        self.shape = None if shape is None else tuple(map(_dim, checked_items(shape, object, "a shape")))
        if len(self.shape or ()) > MAX_RANK:
            raise InvalidArguments(f"{self.label} has rank {len(self.shape or ())}, over the limit of {MAX_RANK}")
        steps = [] if strides is None else checked_items(strides, object, "strides")
        given = list(map(_dim, steps)) if self.layout_type is LayoutType.strided else []
        known = tuple(step for step in given if isinstance(step, int))
        self.strides = known if known and len(known) == len(given) else self._dense_strides()
        if self.strides is not None and len(self.strides) != len(self.shape or ()):
            raise InvalidArguments(f"{self.label} needs one stride for each dimension, but has {list(known)}")
        if self.layout_type is not LayoutType.opaque:
            self.layout_id = 0
        if self.property_type is PropertyType.host_scalar and (self.shape != () or self.dtype not in _HOST_SCALARS):
            raise InvalidArguments(f"{self.label} is {self}, but a host scalar has rank 0 and is f32, s32 or s64")

    def _dense_strides(self) -> tuple[int, ...] | None:
        shape = self.known_shape
        return None if self.layout_type is not LayoutType.strided or shape is None else dense_strides(shape)

    @property
    def has_own_strides(self) -> bool:
        """Whether it has any but those of a dense row-major array."""
        return self.strides != self._dense_strides()

    @property
    def memory_size(self) -> int:
        """The bytes that oneDNN would give it, with two elements of four bits to a byte."""
        if (shape := self.known_shape) is None or self.layout_type in (LayoutType.undef, LayoutType.any):
            raise InvalidArguments(f"{self.label} is {self}, which has no size until a compile resolves it")
        bits = 4 if self.dtype in _NIBBLES else 8 * self.dtype.numpy.itemsize
        return -(-element_count(shape, self.strides or dense_strides(shape)) * bits // 8)

    @property
    def key(self) -> PortKey:
        return self.name or self.id

    @property
    def label(self) -> str:
        return f"tensor {self.name[:_LONGEST_NAME]!r}" if self.name else f"tensor {self.id}"

    @property
    def known_shape(self) -> tuple[int, ...] | None:
        """The shape, if every dimension is a size."""
        sizes = tuple(dim for dim in self.shape or () if isinstance(dim, int))
        return sizes if sizes == self.shape else None

    def admits(self, shape: Sequence[int]) -> bool:
        """Whether a shape agrees with what is known of this one."""
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(dim == size or not isinstance(dim, int) for dim, size in zip(self.shape, shape, strict=True))
        )

    def __str__(self) -> str:
        dims = "..." if self.shape is None else ", ".join("?" if dim is None else str(dim) for dim in self.shape)
        notes = [
            f"layout {self.layout_type}" * (self.layout_type is not LayoutType.strided),
            f"strides {self.strides}" * self.has_own_strides,
            str(self.property_type) * (self.property_type is not PropertyType.undef),
        ]
        return " ".join([f"{self.dtype}[{printing.printable(dims)}]", *filter(None, notes)])

    def __repr__(self) -> str:
        return f"<LogicalTensor {self.id}{f' {self.name!r}' * bool(self.name)}: {self}>"


@dataclass(frozen=True)
class Operator:
    """An op that oneDNN has no kind for, such as one of ONNX's, whose domain is empty."""

    domain: str
    name: str
    version: int

    def __str__(self) -> str:
        return printing.printable(f"{self.domain}{'.' * bool(self.domain)}{self.name}"[:_LONGEST_NAME])


@dataclass(eq=False)
class Op:
    """One step of a graph. None stands for an optional port that is left out."""

    id: int
    kind: OpKind | Operator
    inputs: list[LogicalTensor | None]
    outputs: list[LogicalTensor | None]
    name: str
    attributes: dict[str, Any]

    def __init__(
        self,
        id: int,
        kind: OpKind | Operator | str,
        inputs: Iterable[LogicalTensor | None] = (),
        outputs: Iterable[LogicalTensor | None] = (),
        *,
        name: str = "",
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        self.id, self.name = _checked_id(id), checked(name, str, "a name")
        self.kind = kind if isinstance(kind, Operator) else OpKind(kind)
        self.inputs = checked_items(inputs, LogicalTensor | None, "an op's inputs")
        self.outputs = checked_items(outputs, LogicalTensor | None, "an op's outputs")
        self.attributes = dict(checked(attributes or {}, Mapping, "an op's attributes"))

    def add_input(self, tensor: LogicalTensor | None) -> None:
        self.inputs.append(tensor)

    def add_output(self, tensor: LogicalTensor | None) -> None:
        self.outputs.append(tensor)

    def set_attr(self, name: str, value: Any) -> None:
        """A bool, a number, a string, a list of numbers or strings, an array or a graph."""
        self.attributes[name] = value

    def bodies(self) -> dict[str, Graph]:
        """The attributes that are graphs, such as branches."""
        return {name: value for name, value in self.attributes.items() if isinstance(value, Graph)}

    def __repr__(self) -> str:
        return f"<Op {self.id}{f' {self.name!r}' * bool(self.name)}: {printing.statement(self, {})}>"

    def copy(self) -> Op:
        return Op(self.id, self.kind, self.inputs, self.outputs, name=self.name, attributes=self.attributes)

    @property
    def label(self) -> str:
        return f"{self.kind}{f' {self.name[:_LONGEST_NAME]!r}' if self.name else ''} (op {self.id})"


@dataclass(eq=False)
class Graph:
    """Ops, in any order.

    Whatever no op produces is an input. Unless `outputs` lists them, whatever no op consumes is an
    output. `constants` fixes the data of inputs, by id.
    """

    engine: Engine
    fpmath_mode: FpmathMode
    fpmath_applies_to_integers: bool
    ops: list[Op] = field(repr=False)
    inputs: list[LogicalTensor]
    outputs: list[LogicalTensor]
    constants: dict[int, NDArray[Any]] = field(repr=False)

    def __init__(
        self,
        ops: Iterable[Op] = (),
        *,
        engine: Engine | str = Engine.cpu,
        fpmath_mode: FpmathMode | str = FpmathMode.strict,
        inputs: Iterable[LogicalTensor] = (),
        outputs: Iterable[LogicalTensor] = (),
        constants: Mapping[int, NDArray[Any]] | None = None,
    ) -> None:
        self.engine, self.fpmath_mode, self.fpmath_applies_to_integers = Engine(engine), FpmathMode(fpmath_mode), False
        self.ops = [op.copy() for op in checked_items(ops, Op, "a graph's ops")]
        self.inputs = checked_items(inputs, LogicalTensor, "a graph's inputs")
        self.outputs = checked_items(outputs, LogicalTensor, "a graph's outputs")
        given = {} if constants is None else checked(constants, Mapping, "a graph's constants")
        self.constants, self.is_finalized = {_checked_id(port): array for port, array in given.items()}, False

    def _check_open(self) -> None:
        if self.is_finalized:
            raise InvalidGraph("the graph is finalized, and can no longer change")

    def add_op(self, op: Op) -> None:
        self._check_open()
        self.ops.append(checked(op, Op, "an op").copy())

    def set_fpmath_mode(self, mode: FpmathMode | str, apply_to_int: bool = False) -> None:
        self._check_open()
        self.fpmath_mode, self.fpmath_applies_to_integers = FpmathMode(mode), apply_to_int

    def finalize(self) -> None:
        """Freeze the graph. Partitioning and compiling do not need this."""
        self.is_finalized = True

    def tensors(self) -> dict[int, LogicalTensor]:
        mentions = (*self.inputs, *self.outputs, *(t for op in self.ops for t in (*op.inputs, *op.outputs)))
        return {tensor.id: tensor for tensor in mentions if tensor}

    def ports(self) -> tuple[list[LogicalTensor], list[LogicalTensor]]:
        """The inputs that a run must give, and the outputs."""
        made = {tensor.id: tensor for op in self.ops for tensor in op.outputs if tensor}
        read = {tensor.id for op in self.ops if op.kind is not OpKind.End for tensor in op.inputs if tensor}
        inputs = [t for t in self.tensors().values() if t.id not in made and t.id not in self.constants]
        return inputs, list(self.outputs) or [tensor for tensor in made.values() if tensor.id not in read]

    def __repr__(self) -> str:
        return f"<Graph {printing.summary(self)}>"

    def __str__(self) -> str:
        return printing.listing(self)


@dataclass(frozen=True)
class Partition:
    """Ops that are compiled and run as one. If it is not supported, the caller computes them."""

    id: int
    op_ids: tuple[int, ...]
    is_supported: bool
    input_ports: tuple[LogicalTensor, ...]
    output_ports: tuple[LogicalTensor, ...]
    graph: Graph = field(repr=False)

    def __repr__(self) -> str:
        ports, ops = printing.signature(self.input_ports, self.output_ports), printing.counted(len(self.op_ids), "op")
        return f"<Partition {self.id} {ports}: {ops}{', not supported' * (not self.is_supported)}>"

    @property
    def engine(self) -> Engine:
        return self.graph.engine

    def subgraph(self) -> Graph:
        whole, members = self.graph, set(self.op_ids)
        part = Graph(
            (op for op in whole.ops if op.id in members),
            engine=whole.engine,
            inputs=self.input_ports,
            outputs=self.output_ports,
            constants={port.id: whole.constants[port.id] for port in self.input_ports if port.id in whole.constants},
        )
        part.set_fpmath_mode(whole.fpmath_mode, whole.fpmath_applies_to_integers)
        return part
