"""A graph's edges, checked: the rules that oneDNN applies in `add_op` and `finalize`."""

from __future__ import annotations

import contextlib
import graphlib
from collections.abc import Iterator
from dataclasses import dataclass

from graphkiln.errors import Error, InvalidGraph, InvalidGraphOp
from graphkiln.graph import Graph, LogicalTensor, Op
from graphkiln.types import OpKind

from ..ops import find_schema


@dataclass(frozen=True)
class Structure:
    ops: list[Op]  # Producers come before consumers.
    tensors: dict[int, LogicalTensor]
    producers: dict[int, Op]
    inputs: list[int]
    outputs: list[int]


@contextlib.contextmanager
def blaming(subject: Op | LogicalTensor) -> Iterator[None]:
    """A rule states the fault; this adds where it is."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{subject.label}: {error}") from None


def analyze(graph: Graph) -> Structure:
    if not graph.ops and not graph.outputs:
        raise InvalidGraph("the graph has no ops")
    ops = {op.id: op for op in graph.ops}
    tensors: dict[int, LogicalTensor] = {}
    producers: dict[int, Op] = {}
    for op in graph.ops:
        with blaming(op):
            if ops[op.id] is not op:
                raise InvalidGraphOp("another op has the same id")
            _check_op(op)
            for tensor in filter(None, op.outputs):
                if tensor.id in producers:
                    raise InvalidGraph(f"{tensor.label} is already produced by {producers[tensor.id].label}")
                producers[tensor.id] = op
            for tensor in filter(None, (*op.inputs, *op.outputs)):
                _record(tensor, tensors)
    for tensor in (*graph.inputs, *graph.outputs):
        _record(tensor, tensors)

    inputs = [number for number in tensors if number not in producers]
    if produced := next((tensor for tensor in graph.inputs if tensor.id in producers), None):
        raise InvalidGraph(f"{produced.label} is an input, but {producers[produced.id].label} produces it")

    consumed = {tensor.id for op in graph.ops for tensor in filter(None, op.inputs)}
    marked = [tensor.id for op in graph.ops if op.kind is OpKind.End for tensor in filter(None, op.inputs)]
    wanted = [tensor.id for tensor in graph.outputs] or [number for number in producers if number not in consumed]
    declared_first = dict.fromkeys([*(tensor.id for tensor in graph.inputs), *inputs])
    return Structure(
        _in_order(ops, producers), tensors, producers, list(declared_first), list(dict.fromkeys(wanted + marked))
    )


def _check_op(op: Op) -> None:
    if op.kind is OpKind.End and (len(op.inputs), len(op.outputs)) != (1, 0):
        raise InvalidGraphOp("must have one input and no output")
    if schema := find_schema(op.kind):
        schema.check(op)


def _record(tensor: LogicalTensor, tensors: dict[int, LogicalTensor]) -> None:
    if tensors.setdefault(tensor.id, tensor) != tensor:
        raise InvalidGraph(f"{tensor.label} is described both as {tensors[tensor.id]} and as {tensor}")


def _in_order(ops: dict[int, Op], producers: dict[int, Op]) -> list[Op]:
    needs = {
        number: [producers[tensor.id].id for tensor in filter(None, op.inputs) if tensor.id in producers]
        for number, op in ops.items()
    }
    try:
        return [ops[number] for number in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as cycle:
        raise InvalidGraph(f"{ops[cycle.args[1][0]].label} depends on its own output") from None
