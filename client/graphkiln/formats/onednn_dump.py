"""Writing oneDNN's graph dumps. What that format cannot say goes in further keys, only where a graph needs them."""

from __future__ import annotations

import base64
import json
import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InvalidGraphOp
from ..graph import Graph, LogicalTensor, Op, Operator
from ..types import DataType, OpKind
from .onednn_json import UNKNOWN, listed_outputs

# The release of oneDNN whose dumps these are modelled on.
_VERSION = "3.13.4"
# oneDNN fixes an attribute's type by its name, however the number was written.
_FLOAT_ATTRIBUTES = ("alpha", "beta", "epsilon", "max", "min", "momentum", "scales")


def dump(graph: Graph) -> str:
    return json.dumps(_graph(graph), indent=2) + "\n"


def _if_any(**further: Any) -> dict[str, Any]:
    return {key: value for key, value in further.items() if value}


def _graph(graph: Graph, *, is_body: bool = False) -> dict[str, Any]:
    """A body's ports are its op's, by position, so they are always spelled out."""
    inputs, natural = Graph(graph.ops).ports()
    ended = [tensor for op in graph.ops if op.kind is OpKind.End for tensor in op.inputs if tensor]
    outputs = list(dict.fromkeys(tensor.id for tensor in (*(graph.outputs or natural), *ended)))
    are_implied = graph.outputs == (listed_outputs(graph, outputs) or natural)
    return {
        "version": _VERSION,
        "engine_kind": graph.engine.name,
        "fpmath_mode": graph.fpmath_mode.name,
        "fpmath_mode_apply_to_int": "true" if graph.fpmath_applies_to_integers else "false",
        "input_ports": [tensor.id for tensor in inputs],
        "output_ports": outputs,
        "graph": list(map(_op, graph.ops)),
    } | _if_any(
        inputs=(is_body or graph.inputs != inputs) and list(map(_tensor, graph.inputs)),
        outputs=(is_body or not are_implied) and list(map(_tensor, graph.outputs)),
        constants=[{"id": port} | _array(np.asarray(array)) for port, array in graph.constants.items()],
    )


def _op(op: Op) -> dict[str, Any]:
    attributes = {}
    for name, value in op.attributes.items():
        try:
            kind, plain = _attribute(value, isinstance(op.kind, OpKind) and name in _FLOAT_ATTRIBUTES)
        except ValueError as error:
            raise InvalidGraphOp(f"{op.label}: attribute {name}: {error}") from None
        attributes[name] = {"type": kind, "value": plain}
    return {
        "id": op.id,
        "name": op.name,
        "kind": op.kind.name,
        "attrs": attributes,
        "inputs": [tensor and _tensor(tensor) for tensor in op.inputs],
        "outputs": [tensor and _tensor(tensor) for tensor in op.outputs],
    } | ({"domain": op.kind.domain, "opset": op.kind.version} if isinstance(op.kind, Operator) else {})


def _attribute(value: Any, is_float: bool) -> tuple[str, Any]:
    match value:
        case bool() | np.bool_():
            return "bool", int(value)
        case numbers.Integral() if not is_float:
            return "s64", int(value)
        case numbers.Real():
            return "f32", _float(value)
        case str():
            return "string", value
        case np.ndarray():
            return "tensor", _array(value)
        case Graph():
            return "graph", _graph(value, is_body=True)
        case [*items] if not is_float and all(isinstance(item, numbers.Integral) for item in items):
            return "s64[]", list(map(int, items))
        case [*items] if all(isinstance(item, numbers.Real) for item in items):
            return "f32[]", list(map(_float, items))
        case [*items] if all(isinstance(item, str) for item in items):
            return "string[]", items
    raise ValueError(f"{type(value).__name__} is not a type of attribute")


def _float(value: Any) -> float | str:
    """JSON has no infinity and no NaN, so those are spelled out."""
    return float(value) if math.isfinite(value) else str(float(value))


def _array(array: NDArray[Any]) -> dict[str, Any]:
    dtype = DataType.of(array.dtype)
    data = base64.b64encode(array.astype(dtype.numpy, copy=False).tobytes())
    return {"dtype": dtype.name, "shape": array.shape, "base64": data.decode()}


def _tensor(tensor: LogicalTensor) -> dict[str, Any]:
    dims = tensor.shape
    # A lone unknown dimension would read as an unknown rank.
    is_plain = dims != (None,) and not any(isinstance(dim, str) for dim in dims or ())
    return {
        "id": tensor.id,
        "dtype": tensor.dtype.name,
        "shape": [UNKNOWN] if dims is None else [dim if isinstance(dim, int) else UNKNOWN for dim in dims],
        "stride": [UNKNOWN] if tensor.strides is None else tensor.strides,
        "layout_type": tensor.layout_type.name,
        "property_type": tensor.property_type.name,
    } | _if_any(name=tensor.name, dims=not is_plain and dims, layout_id=tensor.layout_id)
