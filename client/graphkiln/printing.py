"""Graphs as text for people: `print(graph)`, and the reprs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .types import DataType

if TYPE_CHECKING:
    from .graph import Graph, LogicalTensor, Op

_MOST_ELEMENTS_SHOWN = 6


def printable(text: str) -> str:
    """A name from a model, with whatever could steer a terminal written as an escape."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.expandtabs().split("\n")))


def described(array: Any) -> str:
    """The type and the shape of an array or a resident tensor."""
    return f"{DataType.of(array.dtype)}{list(array.shape)}"


def ports(types: Mapping[Any, object]) -> str:
    return printable(", ".join(f"{key}: {kind}" for key, kind in types.items()))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size_text(byte_count: float) -> str:
    power = min(int(math.log(max(byte_count, 1), 1024)), 4)
    return f"{byte_count / 1024**power:.{1 if power else 0}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def summary(graph: Graph) -> str:
    weights = size_text(sum(array.nbytes for array in graph.constants.values()))
    constants = f", {counted(len(graph.constants), 'constant')} of {weights}" * bool(graph.constants)
    return f"{signature(*graph.ports())}: {counted(len(graph.ops), 'op')}{constants}"


def listing(graph: Graph) -> str:
    return "\n".join([f"graph{summary(graph)}", *_lines(graph, graph.constants, "    ")])


def statement(op: Op, constants: Mapping[int, NDArray[Any]]) -> str:
    operands = [_array(constants[x.id], x.name) if x and x.id in constants else _name(x) for x in op.inputs]
    bodies = op.bodies()
    attributes = [f"{printable(n)}={'...' if n in bodies else _attribute(a)}" for n, a in op.attributes.items()]
    results = ", ".join(_declared(x) if x else "_" for x in op.outputs)
    return f"{results}{' = ' * bool(results)}{op.kind}({', '.join([*operands, *attributes])})"


def _lines(graph: Graph, constants: Mapping[int, NDArray[Any]], indent: str) -> Iterator[str]:
    for op in graph.ops:
        yield f"{indent}{statement(op, constants)}  # op {op.id} {printable(op.name)}".rstrip()
        for name, body in op.bodies().items():
            yield f"{indent}    {printable(name)}{signature(body.inputs, body.outputs)}:"
            yield from _lines(body, constants, indent + "        ")


def signature(inputs: Sequence[LogicalTensor], outputs: Sequence[LogicalTensor]) -> str:
    return f"({', '.join(map(_declared, inputs))}) -> ({', '.join(map(_declared, outputs))})"


def _name(tensor: LogicalTensor | None) -> str:
    return "None" if tensor is None else printable(tensor.name) or f"%{tensor.id}"


def _declared(tensor: LogicalTensor) -> str:
    known = tensor.dtype is not DataType.undef or tensor.shape is not None
    return _name(tensor) + f": {tensor}" * known


def _array(array: NDArray[Any], name: str = "") -> str:
    if array.size <= _MOST_ELEMENTS_SHOWN and array.ndim <= 1:
        return np.array2string(array, separator=", ", formatter={"all": str})
    return f"{printable(name)}<{described(array)}>"


def _attribute(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return _array(value)
    if isinstance(value, list | tuple):
        shown = [
            *map(_attribute, value[: 2 * _MOST_ELEMENTS_SHOWN]),
            *["..."] * (len(value) > 2 * _MOST_ELEMENTS_SHOWN),
        ]
        return f"[{', '.join(shown)}]"
    return f"{value:.7g}" if isinstance(value, float) else repr(value)
