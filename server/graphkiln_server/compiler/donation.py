"""Growing a donated input in place, as a key/value cache needs.

The axis that grows is laid outermost, so the old data is a prefix of the new.
"""

from __future__ import annotations

import dataclasses

from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import Load
from graphkiln_kernels.ir.sizes import Index
from graphkiln_kernels.ir.tensors import Extension, Input, Layout, Map, Tensor


def extend_in_place(program: Program, donated: frozenset[int]) -> Program:
    moved: dict[Tensor, Input] = {}
    sources: dict[Tensor, tuple[Input, int]] = {}
    for output in program.outputs.values():
        for source in output.operands:
            free = isinstance(source, Input) and source.port in donated and source not in moved
            if free and isinstance(output, Map) and (axis := _growing_axis(output, source)) is not None:
                assert isinstance(source, Input)
                order = (axis, *(other for other in range(source.rank) if other != axis))
                moved[source] = dataclasses.replace(source, layout=Layout(order))
                sources[output] = (source, axis)
                break

    def rule(original: Tensor, tensor: Tensor) -> Tensor:
        if original not in sources:
            return moved.get(original, tensor)
        source, axis = sources[original]
        return tensor.as_kind(Extension, layout=moved[source].layout, kept=source.shape[axis], source_port=source.port)

    inputs = tuple(moved.get(x, x) for x in program.inputs)
    return dataclasses.replace(program.rewritten(rule), inputs=inputs)


def _growing_axis(output: Map, source: Tensor) -> int | None:
    if (output.rank, output.dtype) != (source.rank, source.dtype):
        return None
    differing = [axis for axis in range(output.rank) if output.shape[axis] != source.shape[axis]]
    if len(differing) != 1 or not sizes.is_nonnegative(output.shape[differing[0]] - source.shape[differing[0]]):
        return None
    [axis] = differing
    old = Index(source.shape[axis])
    position = (*output.position[:axis], old.position, *output.position[axis + 1 :])
    return axis if output.body_at(position) is Load(source, position) else None
