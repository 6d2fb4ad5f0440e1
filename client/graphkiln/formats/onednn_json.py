"""oneDNN's graph dumps."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import Error, InvalidFile
from ..graph import Graph, LogicalTensor, Op

_UNKNOWN = -(1 << 63)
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
    produced = {tensor.id: tensor for entry in entries for tensor in map(_tensor, entry["outputs"])}
    graph = Graph(_op(entry, produced) for entry in entries)
    to_integers = document.get("fpmath_mode_apply_to_int") in ("true", True)
    graph.set_fpmath_mode(document.get("fpmath_mode", "strict"), to_integers)

    # A tensor that is listed as an output is wanted even though an op consumes it.
    consumed = {tensor.id for op in graph.ops for tensor in op.inputs if tensor}
    listed = set(document.get("output_ports", ()))
    graph.outputs = [tensor for tensor in produced.values() if tensor.id in listed or tensor.id not in consumed]
    return graph


def _op(entry: dict[str, Any], produced: dict[int, LogicalTensor]) -> Op:
    return Op(
        entry["id"],
        _OLD_KINDS.get(entry["kind"], entry["kind"]),
        [produced.get(tensor.id, tensor) for tensor in map(_tensor, entry["inputs"])],
        map(_tensor, entry["outputs"]),
        name=str(entry.get("name", "")),
        attributes={name: _attribute(a) for name, a in entry.get("attrs", {}).items() if name not in _NOT_ATTRIBUTES},
    )


def _attribute(entry: dict[str, Any]) -> Any:
    kind, value = entry["type"], entry["value"]
    if kind.removesuffix("[]") not in _VALUES:
        raise ValueError(f"{kind!r} is not a type of attribute")
    return tuple(map(_VALUES[kind[:-2]], value)) if kind.endswith("[]") else _VALUES[kind](value)


def _tensor(entry: dict[str, Any]) -> LogicalTensor:
    return LogicalTensor(
        entry["id"],
        entry["dtype"],
        None if entry["shape"] == [_UNKNOWN] else entry["shape"],
        entry.get("layout_type", "strided"),
        strides=entry.get("stride"),
        property_type=entry.get("property_type", "undef"),
    )
