"""A graph's edges, checked: the rules that oneDNN applies in `add_op` and `finalize`."""

from __future__ import annotations

import contextlib
import graphlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from graphkiln.errors import Error, InvalidArguments, InvalidGraph, InvalidGraphOp, Unimplemented
from graphkiln.graph import Graph, LogicalTensor, Op, Operator
from graphkiln.types import DataType, OpKind

from ..ops import find_schema

_ONLY_FOR_WILDCARDS = (DataType.f64, DataType.e8m0, DataType.f4_e2m1, DataType.f4_e3m0)


@dataclass(frozen=True)
class Structure:
    ops: list[Op]  # Producers come before consumers.
    tensors: dict[int, LogicalTensor]
    producers: dict[int, Op]
    inputs: list[int]
    outputs: list[int]
    first_unused_id: int


@contextlib.contextmanager
def blaming(subject: Op | LogicalTensor) -> Iterator[None]:
    """A rule states the fault; this adds where it is."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{subject.label}: {error}") from None


def _with_nested(ops: Iterable[Op]) -> Iterator[Op]:
    for op in ops:
        yield op
        for graph in op.bodies().values():
            yield from _with_nested(graph.ops)


def reads(op: Op) -> list[LogicalTensor]:
    """Its inputs, and the outer tensors that its nested graphs use."""
    found = [tensor for tensor in op.inputs if tensor]
    for graph in op.bodies().values():
        local = {tensor.id for tensor in (*graph.inputs, *(t for inner in graph.ops for t in inner.outputs)) if tensor}
        used = (*(tensor for inner in graph.ops for tensor in reads(inner)), *graph.outputs)
        found += (tensor for tensor in used if tensor.id not in local)
    return found


def first_output(op: Op) -> int:
    """What tells an op from all others, as those of an expansion share an id."""
    return next((tensor.id for tensor in op.outputs if tensor), -1)


def can_run(kind: OpKind | Operator) -> bool:
    if find_schema(kind) is not None:
        return True
    from ..ops import expansion  # noqa: PLC0415 - it imports onnx, which few graphs need

    return isinstance(kind, Operator) and expansion.can_expand(kind)


def refuse_unsupported(ops: Iterable[Op]) -> None:
    kinds = Counter(op.kind for op in _with_nested(ops) if op.kind is not OpKind.End)
    if OpKind.Wildcard in kinds:
        raise InvalidArguments(
            "a Wildcard is the caller's to compute: partition the graph, and compile the other parts"
        )
    if listed := ", ".join(f"{kind} ({count})" for kind, count in kinds.items() if not can_run(kind)):
        raise Unimplemented(f"these kinds of op are not supported, with how many of each the graph has: {listed}")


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
            for tensor in filter(None, (*reads(op), *op.outputs)):
                _record(tensor, tensors)
    for tensor in (*graph.inputs, *graph.outputs):
        _record(tensor, tensors)

    inputs = [number for number in tensors if number not in producers]
    if produced := next((tensor for tensor in graph.inputs if tensor.id in producers), None):
        raise InvalidGraph(f"{produced.label} is an input, but {producers[produced.id].label} produces it")

    consumed = {tensor.id for op in graph.ops for tensor in reads(op)}
    marked = [tensor.id for op in graph.ops if op.kind is OpKind.End for tensor in filter(None, op.inputs)]
    wanted = [tensor.id for tensor in graph.outputs] or [number for number in producers if number not in consumed]
    declared_first = dict.fromkeys([*(tensor.id for tensor in graph.inputs), *inputs])
    scopes = (graph, *(inner for op in _with_nested(graph.ops) for inner in op.bodies().values()))
    unused = _start_of_widest_gap(number for scope in scopes for number in scope.tensors())
    outputs = list(dict.fromkeys(wanted + marked))
    return Structure(_in_order(ops, producers), tensors, producers, list(declared_first), outputs, unused)


def _start_of_widest_gap(used: Iterable[int]) -> int:
    return max(itertools.pairwise(sorted({-1, *used, 1 << 64})), key=lambda pair: pair[1] - pair[0])[0] + 1


def _check_op(op: Op) -> None:
    if op.kind is OpKind.End and (len(op.inputs), len(op.outputs)) != (1, 0):
        raise InvalidGraphOp("must have one input and no output")
    if op.kind in (OpKind.End, OpKind.Wildcard) and op.attributes:
        raise InvalidGraphOp(f"has no attribute {min(op.attributes)!r}; it takes none")
    if op.kind is OpKind.End and (wanted := op.inputs[0]) and wanted.dtype in _ONLY_FOR_WILDCARDS:
        raise InvalidGraphOp(f"its input is {wanted.dtype}, which of oneDNN's kinds only Wildcard takes")
    for each in _with_nested([op]):
        if schema := find_schema(each.kind):
            with contextlib.nullcontext() if each is op else blaming(each):
                schema.check(each)


def _record(tensor: LogicalTensor, tensors: dict[int, LogicalTensor]) -> None:
    if tensors.setdefault(tensor.id, tensor) != tensor:
        raise InvalidGraph(f"{tensor.label} is described both as {tensors[tensor.id]} and as {tensor}")


def _in_order(ops: dict[int, Op], producers: dict[int, Op]) -> list[Op]:
    needs = {
        number: [producers[tensor.id].id for tensor in reads(op) if tensor.id in producers]
        for number, op in ops.items()
    }
    try:
        return [ops[number] for number in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as cycle:
        raise InvalidGraph(f"{ops[cycle.args[1][0]].label} depends on its own output") from None
