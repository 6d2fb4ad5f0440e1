"""ONNX models: a structural copy, with one op for each node."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import numpy_helper

from ..errors import InvalidFile, InvalidGraph, Unimplemented
from ..graph import Graph, LogicalTensor, Op, Operator
from ..types import DataType, PropertyType

_LFS_POINTER = b"version https://git-lfs"
_CONSTANT_TYPES = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}


def read(file: Path) -> Graph:
    try:
        model = onnx.load(file, format="protobuf")
        if not model.HasField("graph") or not model.opset_import:
            raise InvalidFile(f"{file} is not a whole ONNX model: it has no graph or names no operator set")
        versions = {_domain(opset.domain): opset.version for opset in model.opset_import}
        return _Reader(versions).model(model.graph)
    except DecodeError:
        with file.open("rb") as start:
            if start.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise InvalidFile(f"{file} is a Git LFS pointer; `git lfs pull` fetches the model itself") from None
        raise InvalidFile(f"{file} is not an ONNX model, or was cut short") from None
    except (ValueError, TypeError, KeyError, onnx.checker.ValidationError) as error:
        raise InvalidFile(f"{file} is not a valid ONNX model: {error}") from None


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


@dataclass
class _Reader:
    versions: dict[str, int]
    ids: Iterator[int] = field(default_factory=itertools.count)
    op_ids: Iterator[int] = field(default_factory=itertools.count)
    tensors: ChainMap[str, LogicalTensor] = field(default_factory=ChainMap)
    # The constants of every scope, and the ids that anything mentions.
    constants: dict[int, NDArray[Any]] = field(default_factory=dict)
    used: set[int] = field(default_factory=set)

    def model(self, source: onnx.GraphProto) -> Graph:
        graph = self._graph(source)
        graph.constants = {port: array for port, array in self.constants.items() if port in self.used}
        return graph

    def _nested(self, source: onnx.GraphProto) -> Graph:
        graph = replace(self, tensors=self.tensors.new_child())._graph(source)
        # A loop that never runs still has results of these types. All mentions of a tensor are one object.
        for port, tensor in zip(source.output, graph.outputs, strict=True):
            if tensor.dtype is DataType.undef:
                tensor.dtype = DataType.from_onnx(port.type.tensor_type.elem_type) or DataType.undef
        return graph

    def _graph(self, source: onnx.GraphProto) -> Graph:
        if source.sparse_initializer:
            raise Unimplemented("sparse initializers are not supported")
        arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in source.initializer}
        nodes = []
        for node in source.node:
            if (array := _constant_value(node)) is None:
                nodes.append(node)
            else:
                arrays[node.output[0]] = array
        graph = Graph(inputs=(self._input(port) for port in source.input if port.name not in arrays))
        for name, array in arrays.items():
            constant = self._define(name, DataType.of(array.dtype), array.shape, property_type=PropertyType.constant)
            self.constants[constant.id] = array
        for name in (name for node in nodes for name in node.output if name and name not in self.tensors.maps[0]):
            self._define(name)
        graph.ops = [self._op(node) for node in nodes]
        graph.outputs = [self._find(port.name, "the list of outputs") for port in source.output]
        return graph

    def _define(self, name: str, *description: Any, **options: Any) -> LogicalTensor:
        self.tensors[name] = LogicalTensor(next(self.ids), *description, name=name, **options)
        return self.tensors[name]

    def _find(self, name: str, user: str) -> LogicalTensor:
        if name not in self.tensors:
            raise InvalidGraph(f"{user} names the tensor {name!r}, which nothing defines")
        self.used.add(self.tensors[name].id)
        return self.tensors[name]

    def _input(self, port: onnx.ValueInfoProto) -> LogicalTensor:
        kind = port.type.tensor_type
        is_untyped = port.type.WhichOneof("value") in (None, "tensor_type") and not kind.elem_type
        dtype = DataType.undef if is_untyped else DataType.from_onnx(kind.elem_type)
        if dtype is None:
            raise Unimplemented(f"input {port.name!r} is not a tensor of a supported type")
        dims = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in kind.shape.dim]
        return self._define(port.name, dtype, dims if kind.HasField("shape") else None)

    def _op(self, node: onnx.NodeProto) -> Op:
        domain, user = _domain(node.domain), f"node {node.name or node.op_type!r}"
        if domain not in self.versions:
            raise InvalidGraph(f"{user} is from the domain {node.domain!r}, which the model does not import")
        return Op(
            next(self.op_ids),
            Operator(domain, node.op_type, self.versions[domain]),
            (self._find(name, user) if name else None for name in node.input),
            (self.tensors[name] if name else None for name in node.output),
            name=node.name,
            attributes={a.name: self._attribute(onnx.helper.get_attribute_value(a)) for a in node.attribute},
        )

    def _attribute(self, value: Any) -> Any:
        match value:
            case bytes():
                return value.decode()
            case list():
                return tuple(map(self._attribute, value))
            case onnx.TensorProto():
                return numpy_helper.to_array(value)
            case onnx.GraphProto():
                return self._nested(value)
        return value


def _constant_value(node: onnx.NodeProto) -> NDArray[Any] | None:
    """A Constant node is an initializer by another name, and may be as large."""
    if node.op_type != "Constant" or _domain(node.domain) or len(node.attribute) != 1 or len(node.output) != 1:
        return None
    [attribute] = node.attribute
    if attribute.name == "value":
        return numpy_helper.to_array(attribute.t)
    dtype = _CONSTANT_TYPES.get(attribute.name)
    return None if dtype is None else np.array(onnx.helper.get_attribute_value(attribute), dtype)
