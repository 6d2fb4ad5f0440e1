"""From ops to primitives. After this, nothing knows an op's name."""

from __future__ import annotations

import itertools
from collections import deque
from dataclasses import dataclass, field

from graphkiln.errors import InvalidDataType, InvalidGraph, InvalidGraphOp, InvalidShape
from graphkiln.graph import LogicalTensor, Op
from graphkiln.types import DataType
from graphkiln_kernels.ir import sizes, tensors
from graphkiln_kernels.ir.sizes import Shape, Symbol, Symbolic

from ..ops import find_schema
from ..ops.library import control, views
from ..ops.library.arithmetic import cast
from ..ops.library.context import Context, Facts, NeedsExampleError, lowering, same_size
from ..ops.library.control import Call, Inline
from ..ops.library.staging import BlockedError
from ..ops.library.tensor import Tensor, check_shape
from .fold import SteadyInput
from .job import Bound, Example, Job, Listed, Observed, Shaped, Source
from .structure import blaming, first_output, reads, refuse_unsupported


@dataclass
class Lowered:
    """As much of a job as can be lowered before something has to run."""

    job: Job
    facts: Facts
    values: dict[int, Tensor] = field(default_factory=dict)
    done: list[Op] = field(default_factory=list)
    waiting: list[Op] = field(default_factory=list)
    blocked: list[tuple[Op, BlockedError]] = field(default_factory=list)


def lower(job: Job, example: Example | None) -> Lowered:
    facts = Facts(itertools.count(job.first_unused_id))
    if example:
        facts.example, facts.example_data = dict(example.symbols), example.data
    lowered = Lowered(job, facts)
    for number, source in job.sources.items():
        with blaming(port := LogicalTensor(number)), lowering(Context(0, port.label, facts)):
            lowered.values[number] = _source(number, source, example, facts)
            check_shape(lowered.values[number].shape)

    queue, postponed = deque(job.ops), set[int]()
    while queue:
        op = queue.popleft()
        missing = [tensor for tensor in reads(op) if tensor.id not in lowered.values]
        if stray := next((tensor for tensor in missing if tensor.id not in postponed), None):
            raise InvalidGraph(f"{op.label}: it reads {stray.label} before anything has produced it")
        try:
            if not missing:
                queue.extendleft(reversed(_lower_op(op, lowered)))
                continue
        except BlockedError as blocked:
            lowered.blocked.append((op, blocked))
        lowered.waiting.append(op)
        postponed.update(tensor.id for tensor in filter(None, op.outputs))
    if lost := set(job.outputs).difference(lowered.values, postponed):
        raise InvalidGraph(f"nothing produces tensor {min(lost)}, which a nested graph has as an output")
    return lowered


def _source(number: int, source: Source, example: Example | None, facts: Facts) -> Tensor:
    match source:
        case Bound(dtype, shape, digest, data):
            return Tensor(tensors.Constant(dtype=dtype.numpy, shape=shape, digest=digest, data=data))
        case Listed():
            return views.reshape(cast(views.from_sizes(source.elements), source.dtype.numpy), source.shape)
        case Observed(hint):
            if example is None or facts.example is None:
                raise NeedsExampleError
            source = Shaped(
                example.shapes[number][0], _likely_shape(number, hint, example.shapes[number][1], facts.example)
            )
    if example and facts.example is not None:
        pairs = zip(source.shape, example.shapes[number][1], strict=True)
        facts.example |= {size: value for size, value in pairs if isinstance(size, Symbol)}
    kind = SteadyInput if source.is_steady else tensors.Input
    return Tensor(kind(dtype=source.dtype.numpy, shape=source.shape, port=number))


def _likely_shape(number: int, hint: Shape, seen: tuple[int, ...], values: dict[Symbolic, int]) -> Shape:
    """The hint where the example bears it out, and otherwise new symbols."""
    fresh = tuple(Symbol(f"?{number}.{axis}") for axis in range(len(seen)))
    if len(hint) != len(seen):
        return fresh
    return tuple(
        h if sizes.evaluate(h, values) == size else new for h, size, new in zip(hint, seen, fresh, strict=True)
    )


def _lower_op(op: Op, lowered: Lowered) -> list[Op]:
    """Returns the ops that take this one's place, if any do."""
    values, answers = lowered.values, lowered.job.answers.get(first_output(op), {})
    found = {question: tuple(values[number].primitive for number in numbers) for question, numbers in answers.items()}
    with blaming(op), lowering(Context(op.id, op.label, lowered.facts, found)):
        results = _apply(op, [values[tensor.id] if tensor else None for tensor in op.inputs])
        if isinstance(results[0], Inline):
            graph = results[0].graph
            for number, array in graph.constants.items():
                constant = Bound.of(DataType.of(array.dtype), array.shape, array.tobytes())
                values[number] = _source(number, constant, None, lowered.facts)
            outputs = [tensor.id for tensor in filter(None, op.outputs)]
            if len(graph.outputs) != len(outputs):
                raise InvalidGraphOp(f"it has {len(outputs)} outputs, but its graph has {len(graph.outputs)}")
            refuse_unsupported(graph.ops)
            return [*graph.ops, control.call(_unchanged, [tensor.id for tensor in graph.outputs], outputs)]
        if len(results) < len(op.outputs):
            raise InvalidGraphOp(
                f"with these inputs and attributes it has {len(results)} outputs, not {len(op.outputs)}"
            )
        for port, result in zip(op.outputs, results, strict=False):
            if port is not None:
                assert isinstance(result, Tensor)
                if port.id in values:
                    raise InvalidGraph(f"{port.label} is produced twice")
                _check_result(result, lowered.job.declared.get(port.id, LogicalTensor(port.id, port.dtype)))
                values[port.id] = result
    lowered.done.append(op)
    return []


def _unchanged(*inputs: Tensor) -> tuple[Tensor, ...]:
    return inputs


def _apply(op: Op, operands: list[Tensor | None]) -> tuple[Tensor | Inline, ...]:
    if isinstance(op.kind, Call):
        return tuple(op.kind.function(*operands))
    if (schema := find_schema(op.kind)) is None:
        from ..ops import expansion  # noqa: PLC0415 - it imports onnx, which few graphs need

        return (Inline(expansion.expand(op, operands)),)
    schema.check_types([DataType.of(x.dtype) if x else DataType.undef for x in operands], InvalidDataType)
    return schema.apply(op, operands)


def _check_result(tensor: Tensor, declared: LogicalTensor) -> None:
    if declared.dtype not in (DataType.of(tensor.dtype), DataType.undef):
        raise InvalidDataType(f"its output is declared as {declared.dtype}, but is {tensor}")
    if declared.shape is None:
        return
    message = f"its output is {tensor}, which contradicts the declared shape"
    if len(declared.shape) != tensor.rank:
        raise InvalidShape(f"{message} of rank {len(declared.shape)}")
    for dim, extent in zip(declared.shape, tensor.shape, strict=True):
        if isinstance(dim, int):
            same_size(extent, dim, message + ": {} is not {}")
