"""Reading oneDNN's graph dumps, with the further keys that `onednn_dump` may write."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import Error, InvalidFile
from ..graph import Graph, LogicalTensor, Op, Operator
from ..types import DataType, OpKind

UNKNOWN = -(1 << 63)
_OLD_KINDS = {"BiasAddBackprop": "BiasAddBackward"}
# Dumps that were taken after partitioning have these too.
_NOT_ATTRIBUTES = {"partition_id", "backend"}


def _exactly(kind: type) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        if kind(value) != value:
            raise ValueError(f"{value!r} is not of type {kind.__name__}")
        return kind(value)

    return convert


_VALUES: dict[str, Callable[[Any], Any]] = {
    "f32": float,
    "s64": _exactly(int),
    "bool": _exactly(bool),
    "string": _exactly(str),
}


def read(file: Path) -> Graph:
    try:
        return _graph(json.loads(file.read_bytes()))
    except KeyError as error:
        raise InvalidFile(f"{file} is not a oneDNN graph: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError, Error) as error:
        raise InvalidFile(f"{file} is not a oneDNN graph: {error}") from None


def _graph(document: dict[str, Any]) -> Graph:
    entries = document["graph"]
    # Some dumps describe a tensor in two ways, and there its producer is right.
    produced = {tensor.id: tensor for entry in entries for tensor in map(_tensor, filter(None, entry["outputs"]))}
    graph = Graph(
        (_op(entry, produced) for entry in entries),
        engine=document.get("engine_kind", "cpu"),
        inputs=map(_tensor, document.get("inputs", ())),
        outputs=map(_tensor, document.get("outputs", ())),
        constants={entry["id"]: _array(entry) for entry in document.get("constants", ())},
    )
    to_integers = document.get("fpmath_mode_apply_to_int") in ("true", True)
    graph.set_fpmath_mode(document.get("fpmath_mode", "strict"), to_integers)
    graph.outputs = graph.outputs or listed_outputs(graph, document.get("output_ports", ()))
    return graph


def listed_outputs(graph: Graph, listed: Iterable[int]) -> list[LogicalTensor]:
    """A tensor that is listed is wanted even though an op consumes it. None need be named where no such is."""
    wanted = set(listed)
    hidden = {tensor.id for op in graph.ops if op.kind is not OpKind.End for tensor in op.inputs if tensor}
    produced = [tensor for op in graph.ops for tensor in op.outputs if tensor]
    ended = {tensor.id for op in graph.ops if op.kind is OpKind.End for tensor in op.inputs if tensor}
    if not any(tensor.id in wanted and tensor.id in hidden and tensor.id not in ended for tensor in produced):
        return []
    return [tensor for tensor in produced if tensor.id in wanted or tensor.id not in hidden]


def _op(entry: dict[str, Any], produced: dict[int, LogicalTensor]) -> Op:
    def port(tensor: dict[str, Any] | None) -> LogicalTensor | None:
        return None if tensor is None else produced.get(tensor["id"]) or _tensor(tensor)

    kind = entry["kind"]
    return Op(
        entry["id"],
        Operator(str(entry["domain"]), str(kind), int(entry["opset"]))
        if "domain" in entry
        else _OLD_KINDS.get(kind, kind),
        map(port, entry["inputs"]),
        map(port, entry["outputs"]),
        name=str(entry.get("name") or ""),
        attributes={name: _attribute(a) for name, a in entry.get("attrs", {}).items() if name not in _NOT_ATTRIBUTES},
    )


def _attribute(entry: dict[str, Any]) -> Any:
    kind, value = entry["type"], entry["value"]
    if kind in ("tensor", "graph"):
        return _array(value) if kind == "tensor" else _graph(value)
    if kind.removesuffix("[]") not in _VALUES:
        raise ValueError(f"{kind!r} is not a type of attribute")
    return tuple(map(_VALUES[kind[:-2]], value)) if kind.endswith("[]") else _VALUES[kind](value)


def _array(entry: dict[str, Any]) -> NDArray[Any]:
    data = base64.b64decode(entry["base64"], validate=True)
    return np.frombuffer(data, DataType(entry["dtype"]).numpy).reshape(entry["shape"])


def _tensor(entry: dict[str, Any]) -> LogicalTensor:
    return LogicalTensor(
        entry["id"],
        entry["dtype"],
        entry.get("dims", None if entry["shape"] == [UNKNOWN] else entry["shape"]),
        entry.get("layout_type", "strided"),
        strides=entry.get("stride"),
        layout_id=entry.get("layout_id", 0),
        property_type=entry.get("property_type", "undef"),
        name=entry.get("name", ""),
    )
