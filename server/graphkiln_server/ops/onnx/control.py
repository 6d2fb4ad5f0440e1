"""Constants, branches and loops."""

import functools
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from graphkiln.errors import InvalidGraphOp
from graphkiln.graph import Graph
from graphkiln_kernels.ir.scalars import BOOLEAN

from ..library import control, operands, views
from ..library.context import decide, same_size
from ..library.control import Inline, Loop
from ..library.tensor import Tensor, full
from ..schema import Integers
from .common import BOOLEANS, INTEGERS, op

ANY_NUMBER = range(1, 1 << 16)


@op("Constant", since=1)
def constant(*, value: NDArray[Any]) -> Tensor:
    """The attribute's data. Models' Constant nodes are loaded as constants of the graph instead."""
    return operands.constant(value)


@op("If", BOOLEANS, since=1, outputs=ANY_NUMBER)
def branch(cond: Tensor, *, then_branch: Graph, else_branch: Graph) -> Inline:
    """The outputs of one of two graphs. Each is compiled when it is first taken."""
    same_size(cond.primitive.element_count, 1, "cond has {} elements, but must have {}")
    return Inline(then_branch if decide(cond.as_sizes("cond")[0] - 1) else else_branch)


@op("Loop", since=1, outputs=ANY_NUMBER, most=INTEGERS, cond=BOOLEANS)
def loop(most: Tensor | None = None, cond: Tensor | None = None, *initial: Tensor, body: Graph) -> tuple[Tensor, ...]:
    """`body` run at most `most` times, and while its condition holds: the last values, then the stacked ones."""
    if len(body.inputs) != 2 + len(initial) or len(body.outputs) < 1 + len(initial):
        raise InvalidGraphOp(f"with {len(initial)} carried values, the body has the wrong number of inputs or outputs")
    if not most and not cond:
        raise InvalidGraphOp("with neither a count nor a condition, it would never end")
    starts = [views.single(cond, "cond") if cond else full([], 1, BOOLEAN), *initial]
    carried = [
        (read.id, written.id, x) for read, written, x in zip(body.inputs[1:], body.outputs, starts, strict=False)
    ]
    stacked = [tensor.id for tensor in body.outputs[len(starts) :]]
    steps = views.single(most, "the count").as_sizes("the count")[0] if most else None
    last, stacks = control.repeat(
        Loop(body.ops, body.inputs[0].id, carried, stacked, {}, steps, stops=cond is not None)
    )
    return (*last[1:], *stacks)


def _slices(axes: Sequence[int], backwards: Sequence[int], step: Tensor, *sources: Tensor) -> list[Tensor]:
    return [
        views.gather(x, -1 - step if back else step, axis)
        for x, axis, back in zip(sources, axes, backwards, strict=True)
    ]


@op("Scan", since=9, outputs=ANY_NUMBER)
def scan(
    *inputs: Tensor,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Integers = (),
    scan_input_directions: Integers = (),
    scan_output_axes: Integers = (),
    scan_output_directions: Integers = (),
) -> tuple[Tensor, ...]:
    """`body` run on each slice of the last inputs: the final states, then the stacked outputs."""
    state_count = len(inputs) - num_scan_inputs
    if not 0 <= state_count < len(inputs) or len(body.inputs) != len(inputs) or len(body.outputs) < state_count:
        raise InvalidGraphOp("the body's inputs and outputs do not match the states and the scanned inputs")
    sources, stacked = inputs[state_count:], [tensor.id for tensor in body.outputs[state_count:]]

    def each(values: Integers, count: int) -> Integers:
        if values and len(values) != count:
            raise InvalidGraphOp(f"{list(values)} must have {count} axes or directions")
        return values or (0,) * count

    axes = [x.axis(axis) for x, axis in zip(sources, each(scan_input_axes, len(sources)), strict=True)]
    lengths = (x.shape[axis] for x, axis in zip(sources, axes, strict=True))
    steps = functools.reduce(lambda a, b: same_size(a, b, "the scanned inputs have {} and {} steps"), lengths)
    step, *source_ids = control.new_ids(1 + len(sources))
    take = functools.partial(_slices, axes, each(scan_input_directions, len(sources)))
    ops = [control.call(take, [step, *source_ids], [tensor.id for tensor in body.inputs[state_count:]]), *body.ops]
    carried = [
        (read.id, written.id, x)
        for read, written, x in zip(body.inputs, body.outputs, inputs[:state_count], strict=False)
    ]
    given = dict(zip(source_ids, sources, strict=True))
    last, stacks = control.repeat(Loop(ops, step, carried, stacked, given, steps, stops=False))
    arranged = zip(stacks, each(scan_output_axes, len(stacks)), each(scan_output_directions, len(stacks)), strict=True)
    return (*last, *(views.move_axis(views.flip(x, 0) if back else x, 0, axis) for x, axis, back in arranged))
