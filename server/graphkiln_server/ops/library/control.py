"""Ops that hold other ops: a graph to lower in an op's place, and loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from graphkiln.graph import Graph, LogicalTensor, Op, Operator
from graphkiln_kernels.ir.sizes import Size

from .context import current
from .staging import BlockedError
from .tensor import Tensor


@dataclass(frozen=True)
class Inline:
    """An op's result may be this: its outputs are the graph's, and the graph may read any tensor in scope."""

    graph: Graph


@dataclass(frozen=True)
class Call(Operator):
    """An op that is a function of the tensor library. It must be one that can be pickled."""

    function: Callable[..., Sequence[Tensor]] = field(default=tuple)


def call(function: Callable[..., Sequence[Tensor]], inputs: Sequence[int], outputs: Sequence[int]) -> Op:
    ports = ([LogicalTensor(number) for number in side] for side in (inputs, outputs))
    return Op(current.get().op_id, Call("", "a step", 0, function), *ports)


@dataclass(frozen=True)
class Loop:
    """A body that is compiled once, and run by the runtime for each step. Its tensors are named by id."""

    body: Sequence[Op]
    step: int  # The step's number, an s64 scalar.
    carried: Sequence[tuple[int, int, Tensor]]  # As read, as written, and at first.
    stacked: Sequence[int]
    given: Mapping[int, Tensor]
    most_steps: Size | None
    stops: bool  # Whether the first of `carried` says if there is to be another step.


def repeat(loop: Loop) -> tuple[list[Tensor], list[Tensor]]:
    """The last values of what is carried, and all the values of what is stacked, along a new first axis."""
    context = current.get()
    if (question := context.question("a loop")) not in context.answers:
        raise BlockedError(question, loop)
    results = list(map(Tensor, context.answers[question]))
    return results[: len(loop.carried)], results[len(loop.carried) :]


def repeat_function(
    function: Callable[..., Sequence[Tensor]],
    carried: Sequence[Tensor],
    given: Sequence[Tensor],
    stacked: int,
    most_steps: Size,
    *,
    stops: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """A loop over `function(step, *carried, *given)`, which returns what is carried and then what is stacked."""
    step, *inputs = new_ids(1 + len(carried) + len(given))
    outputs = new_ids(len(carried) + stacked)
    pairs = list(zip(inputs, outputs, carried, strict=False))[: len(carried)]
    fixed = dict(zip(inputs[len(carried) :], given, strict=True))
    body = [call(function, [step, *inputs], outputs)]
    return repeat(Loop(body, step, pairs, outputs[len(carried) :], fixed, most_steps, stops))


def new_ids(count: int) -> list[int]:
    return [next(current.get().facts.unused_ids) for _ in range(count)]
