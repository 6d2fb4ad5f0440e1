"""Operators that ONNX defines as functions of others, expanded by the onnx package.

This is slow to import, so it is imported only for a graph that needs it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphkiln import formats
from graphkiln.errors import InvalidGraphOp, Unimplemented
from graphkiln.graph import Graph, LogicalTensor, Op, Operator

from .library.control import new_ids
from .library.tensor import Tensor

_DOMAIN = "expansion"


def _definition(kind: Operator) -> tuple[onnx.defs.OpSchema, int] | None:
    """The operator's schema, and the opset that its body is written in."""
    if not 0 < kind.version < 1 << 31 or "\0" in kind.name + kind.domain:
        return None
    if not onnx.defs.has(kind.name, kind.version, kind.domain):
        return None
    schema: Any = onnx.defs.get_schema(kind.name, kind.version, kind.domain)
    versions = sorted([*schema.function_opset_versions, *schema.context_dependent_function_opset_versions])
    return (schema, max((v for v in versions if v <= kind.version), default=versions[0])) if versions else None


def can_expand(kind: Operator) -> bool:
    return _definition(kind) is not None


def expand(op: Op, operands: Sequence[Tensor | None]) -> Graph:
    """A graph that reads the op's inputs, and has an output for each that the op asks for."""
    assert isinstance(op.kind, Operator)
    definition = _definition(op.kind)
    assert definition is not None
    schema, version = definition
    names = [f"input{number}" if tensor else "" for number, tensor in enumerate(op.inputs)]
    results = [f"output{number}" if tensor else "" for number, tensor in enumerate(op.outputs)]
    node = helper.make_node(op.kind.name, names, results, domain=op.kind.domain)
    node.attribute.extend(_attribute(schema, name, value) for name, value in op.attributes.items())
    types = [_type_of(operand) for operand in operands]
    try:
        onnx.shape_inference.infer_node_outputs(
            schema,
            node,
            dict(zip(names, types, strict=True)),
            opset_imports=[helper.make_opsetid(op.kind.domain, op.kind.version)],
        )
        function = _body(schema, version, node, types)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        raise InvalidGraphOp(str(error)) from None

    defaults = (a.default_value for name, a in schema.attributes.items() if name not in op.attributes)
    node.attribute.extend(default for default in defaults if default.name)
    node.domain = function.domain = _DOMAIN
    inputs = [helper.make_value_info(name, kind) for name, kind in zip(names, types, strict=True) if name]
    graph = helper.make_graph([node], "", inputs, [onnx.ValueInfoProto(name=name) for name in results if name])
    if all(opset.domain for opset in function.opset_import):
        function.opset_import.append(helper.make_opsetid("", onnx.defs.onnx_opset_version()))
    imports = [*function.opset_import, helper.make_opsetid(_DOMAIN, 1)]
    model = helper.make_model(graph, opset_imports=imports, functions=[function])
    expanded = formats.load(model)
    return _renumbered(expanded, dict(zip((t.id for t in expanded.inputs), filter(None, op.inputs), strict=True)), op)


def _body(schema: Any, version: int, node: onnx.NodeProto, types: Sequence[onnx.TypeProto]) -> onnx.FunctionProto:
    if version in schema.context_dependent_function_opset_versions:
        serialized = node.SerializeToString(), [kind.SerializeToString() for kind in types]
        body = schema.get_context_dependent_function_with_opset_version(version, *serialized)
    else:
        body = schema.get_function_with_opset_version(version)
    if not body:
        raise Unimplemented("ONNX defines no expansion for these inputs and attributes")
    return onnx.FunctionProto.FromString(body)


def _attribute(schema: onnx.defs.OpSchema, name: str, value: Any) -> onnx.AttributeProto:
    if name not in schema.attributes:
        raise InvalidGraphOp(f"has no attribute {name!r}; it takes {', '.join(schema.attributes) or 'none'}")
    if isinstance(value, Graph):
        raise Unimplemented(f"attribute {name} is a graph, which is not supported here")
    kind = int(schema.attributes[name].type)  # type: ignore[call-overload]
    try:
        return helper.make_attribute(
            name, numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value, attr_type=kind
        )
    except (TypeError, ValueError, AssertionError) as error:  # onnx asserts that an empty list's type is a list.
        raise InvalidGraphOp(f"attribute {name} has the wrong type: {error}") from None


def _type_of(tensor: Tensor | None) -> onnx.TypeProto:
    if tensor is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in tensor.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(tensor.dtype), shape)


def _renumbered(graph: Graph, tensors: dict[int, LogicalTensor], parent: Op) -> Graph:
    """With ids that nothing else has, and ops that answer to `parent` in messages and profiles."""

    def port(tensor: LogicalTensor) -> LogicalTensor:
        if tensor.id not in tensors:
            tensors[tensor.id] = dataclasses.replace(tensor, id=new_ids(1)[0])
        return tensors[tensor.id]

    def renumbered(op: Op) -> Op:
        inputs, outputs = ([tensor and port(tensor) for tensor in side] for side in (op.inputs, op.outputs))
        attributes = {
            n: _renumbered(a, tensors, parent) if isinstance(a, Graph) else a for n, a in op.attributes.items()
        }
        return Op(
            parent.id,
            op.kind,
            inputs,
            outputs,
            name=f"inside {parent.kind} {parent.name}".strip(),
            attributes=attributes,
        )

    result = Graph(map(renumbered, graph.ops), inputs=map(port, graph.inputs), outputs=map(port, graph.outputs))
    result.constants = {tensors[number].id: array for number, array in graph.constants.items() if number in tensors}
    return result
