"""ONNX models: a structural copy, with one op for each node."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from ..errors import InvalidArguments, InvalidGraph, InvalidGraphOp, Unimplemented
from ..graph import Dim, Graph, LogicalTensor, Op, Operator
from ..types import DataType, PropertyType
from .onnx_tensors import Storage, Stored, dense_part, type_name

_CONSTANT_TYPES = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}
_IDENTITY = Operator("", "Identity", 21)


def to_graph(model: onnx.ModelProto, storage: Storage, overridable: Collection[str]) -> Graph:
    """The constants of every scope become those of the outermost graph, and nested graphs name them by id."""
    ports = [_text(port.name) for port in model.graph.input]
    if unknown := [name for name in overridable if name not in ports]:
        raise InvalidArguments(f"the model has no input {unknown[0]!r}; its inputs are {ports}")
    functions = {(_domain(function.domain), function.name, function.overload): function for function in model.functions}
    shared = _Model(storage, functions)
    graph = _Scope(shared, _versions(model.opset_import)).graph(model.graph, overridable)
    graph.outputs = list(dict.fromkeys(graph.outputs))
    graph.constants = {
        port: storage.array(stored, label) for port, (stored, label) in shared.constants.items() if port in shared.used
    }
    return graph


@dataclass
class _Model:
    """What all scopes share."""

    storage: Storage
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    ids: Iterator[int] = field(default_factory=itertools.count)
    op_ids: Iterator[int] = field(default_factory=itertools.count)
    constants: dict[int, tuple[Stored, str]] = field(default_factory=dict)
    used: set[int] = field(default_factory=set)


class _Attribute(NamedTuple):
    """A function's caller may hand on a graph, which still means the names of the scope where it was written."""

    source: onnx.AttributeProto
    scope: _Scope


@dataclass
class _Scope:
    """A graph, or one call of a function. A name that stands for None is an optional input that the call left out."""

    model: _Model
    versions: Mapping[str, int]
    tensors: ChainMap[str, LogicalTensor | None] = field(default_factory=ChainMap)
    arguments: Mapping[str, _Attribute] = field(default_factory=dict)
    callers: tuple[onnx.FunctionProto, ...] = ()
    prefix: str = ""

    def graph(self, source: onnx.GraphProto, overridable: Collection[str] = ()) -> Graph:
        initializers: dict[str, Stored] = {}
        for stored in itertools.chain[Stored](source.initializer, source.sparse_initializer):
            if initializers.setdefault(name := _text(dense_part(stored).name), stored) != stored:
                raise InvalidGraph(f"two initializers that differ are both named {name!r}")
        fixed = {name: stored for name, stored in initializers.items() if name not in overridable}
        graph = Graph(inputs=(self._input(port) for port in source.input if _text(port.name) not in fixed))
        for name, stored in fixed.items():
            self._constant(name, stored)
        graph.ops = self._ops(source.node)
        graph.outputs = [self._output(port.name) for port in source.output]
        return graph

    def _nested(self, source: onnx.GraphProto) -> Graph:
        graph = replace(self, tensors=self.tensors.new_child()).graph(source)
        # A loop that never runs still has results of these types. All mentions of a tensor are one object.
        for port, tensor in zip(source.output, graph.outputs, strict=True):
            if tensor.dtype is DataType.undef:
                tensor.dtype = DataType.from_onnx(port.type.tensor_type.elem_type) or DataType.undef
        return graph

    def _define(self, name: str, *description: Any, **options: Any) -> LogicalTensor:
        if (name := _text(name)) in self.tensors.maps[0]:
            raise InvalidGraph(f"the tensor {name!r} is defined twice")
        tensor = LogicalTensor(next(self.model.ids), *description, name=self.prefix + name, **options)
        self.tensors[name] = tensor
        return tensor

    def _find(self, name: str, user: str) -> LogicalTensor | None:
        if name and _text(name) not in self.tensors:
            raise InvalidGraph(f"{user} names the tensor {name!r}, which nothing defines")
        if tensor := self.tensors[_text(name)] if name else None:
            self.model.used.add(tensor.id)
        return tensor

    def _input(self, port: onnx.ValueInfoProto) -> LogicalTensor:
        if (container := port.type.WhichOneof("value")) not in (None, "tensor_type"):
            kind = container.removesuffix("_type").replace("_", " ")
            raise Unimplemented(f"input {port.name!r} is of {kind} type, but only dense tensors are supported")
        declared = port.type.tensor_type
        dtype = DataType.from_onnx(declared.elem_type) if declared.elem_type else DataType.undef
        if dtype is None:
            raise Unimplemented(
                f"input {port.name!r} is of type {type_name(declared.elem_type)}, which is not supported"
            )
        return self._define(port.name, dtype, map(_dim, declared.shape.dim) if declared.HasField("shape") else None)

    def _output(self, name: str) -> LogicalTensor:
        if (tensor := self._find(name, "the list of outputs")) is None:
            raise InvalidGraph(f"the list of outputs has the entry {name!r}, which stands for no tensor")
        return tensor

    def _constant(self, name: str, stored: Stored) -> None:
        """Its data is read only if something uses it."""
        dtype = DataType.from_onnx(dense_part(stored).data_type) or DataType.undef
        tensor = self._define(name, dtype, stored.dims, property_type=PropertyType.constant)
        self.model.constants[tensor.id] = (stored, tensor.label)

    def _ops(self, nodes: Iterable[onnx.NodeProto]) -> list[Op]:
        # Every result is defined first, as not all tools leave the nodes in order.
        computed = []
        for node in nodes:
            attributes = self._attributes(node)
            if (stored := _constant_value(node, attributes)) is not None:
                self._constant(node.output[0], stored)
            else:
                computed.append((node, attributes, [self._define(name) if name else None for name in node.output]))
        return [op for node, attributes, outputs in computed for op in self._node(node, attributes, outputs)]

    def _attributes(self, node: onnx.NodeProto) -> dict[str, _Attribute]:
        if len({attribute.name for attribute in node.attribute}) < len(node.attribute):
            raise InvalidGraphOp(f"{_label(node)} has two attributes of one name")
        found = {
            _text(a.name): self.arguments.get(a.ref_attr_name) if a.ref_attr_name else _Attribute(a, self)
            for a in node.attribute
        }
        return {name: attribute for name, attribute in found.items() if attribute}

    def _node(
        self, node: onnx.NodeProto, attributes: Mapping[str, _Attribute], outputs: list[LogicalTensor | None]
    ) -> list[Op]:
        domain, label = _domain(node.domain), _label(node)
        inputs = [self._find(name, label) for name in node.input]
        if function := self.model.functions.get((domain, node.op_type, node.overload)):
            return self._call(node, function, inputs, attributes, outputs)
        if domain not in self.versions:
            raise InvalidGraph(f"{label} is from the domain {node.domain!r}, which the model does not import")
        values = {
            name: scope._value(onnx.helper.get_attribute_value(source), f"attribute {name} of {label}")
            for name, (source, scope) in attributes.items()
        }
        kind, name = Operator(domain, _text(node.op_type), self.versions[domain]), self.prefix + _text(node.name)
        return [Op(next(self.model.op_ids), kind, inputs, outputs, name=name, attributes=values)]

    def _call(
        self,
        node: onnx.NodeProto,
        function: onnx.FunctionProto,
        inputs: list[LogicalTensor | None],
        attributes: Mapping[str, _Attribute],
        outputs: list[LogicalTensor | None],
    ) -> list[Op]:
        """The body, in the call's place. `onnx.inliner` would lose the function's default attributes and its opsets."""
        if any(function is caller for caller in self.callers):
            raise InvalidGraph(f"the function {function.name!r} calls itself")
        if len(inputs) > len(function.input) or len(outputs) > len(function.output):
            raise InvalidGraphOp(f"{_label(node)} has more inputs or outputs than the function that it calls")
        body = _Scope(
            self.model,
            {**self.versions, **_versions(function.opset_import)},
            ChainMap(dict(itertools.zip_longest(map(_text, function.input), inputs))),
            callers=(*self.callers, function),
            prefix=f"{self.prefix}{_text(node.name or node.op_type)}/",
        )
        defaults = {default.name: _Attribute(default, body) for default in function.attribute_proto}
        body.arguments = {**defaults, **attributes}
        return body._ops(function.node) + [
            Op(next(self.model.op_ids), _IDENTITY, [body._output(name)], [output], name=body.prefix)
            for name, output in zip(function.output, outputs, strict=False)
            if output
        ]

    def _value(self, value: Any, label: str) -> Any:
        match value:
            case bytes():
                return _text(value)
            case onnx.TensorProto() | onnx.SparseTensorProto():
                return self.model.storage.array(value, label)
            case onnx.GraphProto():
                return self._nested(value)
            case onnx.TypeProto():
                # The wire has no form for one. As text it lets the server list its op among the unsupported.
                return str(value)
            case list():
                return tuple(self._value(item, label) for item in value)
        return value


def _text(value: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def _label(node: onnx.NodeProto) -> str:
    return f"node {node.name or node.op_type!r}"


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else _text(name)


def _versions(opsets: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """Where a domain is imported twice, the higher version holds."""
    return dict(sorted((_domain(opset.domain), opset.version) for opset in opsets))


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value
    # Converters write "?", "-1" or "None" for every size that they do not know, without meaning that these are equal.
    name = _text(dim.dim_param)
    return name if name != "None" and any(map(str.isalpha, name)) else None


def _constant_value(node: onnx.NodeProto, attributes: Mapping[str, _Attribute]) -> Stored | None:
    """A Constant node is an initializer by another name, and may be as large."""
    if node.op_type != "Constant" or _domain(node.domain) or len(attributes) != 1 or len(node.output) != 1:
        return None
    [(name, attribute)] = attributes.items()
    value = onnx.helper.get_attribute_value(attribute.source)
    if isinstance(value, Stored):
        return value
    if name in _CONSTANT_TYPES and isinstance(value, int | float | list):
        return numpy_helper.from_array(np.array(value, _CONSTANT_TYPES[name]))
    return None
