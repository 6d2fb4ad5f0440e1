"""Finding attention by its structure: a product, any function of whole rows, and a second product.

So masks, scales, biases and the softmax itself may be spelled in any way.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from graphkiln_kernels.ir import scalars, sizes, tensors
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import F32, Load
from graphkiln_kernels.ir.sizes import Index
from graphkiln_kernels.ir.tensors import Attention, Contraction, Map, Private, Tensor

from .fold import constant_tensors


def fuse_attention(program: Program, can_attend: Callable[[Attention], bool]) -> Program:
    constants, outputs = constant_tensors(program), set(program.outputs.values())
    # The tensors that only one other reads, as they are after the rewrite.
    private: set[Tensor] = set()

    def rule(original: Tensor, tensor: Tensor) -> Tensor:
        # Constant weights are packed once, which attention would do on every call.
        if isinstance(original, Contraction) and all(x.tensor in constants for x in scalars.loads(original.right)):
            return tensor
        if isinstance(tensor, Contraction) and (found := _attention_ending_in(tensor, private)) and can_attend(found):
            tensor = found
        if len(program.users[original]) == 1 and original not in outputs:
            private.add(tensor)
        return tensor

    return program.rewritten(rule)


def _attention_ending_in(mixture: Contraction, private: set[Tensor]) -> Attention | None:
    left = scalars.unwidened(mixture.left)
    if not (isinstance(left, Load) and isinstance(left.tensor, Map) and left.tensor in private):
        return None
    if len(mixture.depth) != 1 or any(x.tensor is left.tensor for x in scalars.loads(mixture.right, mixture.epilogue)):
        return None
    [key], row_indices = mixture.depth, set(mixture.indices[:-1])
    body = scalars.cast(left.tensor.body_at(left.position), mixture.left.dtype)
    if body.dtype != F32 or any(key in reduce.free for reduce in scalars.reduces(body)):
        return None
    source = next((x for x in left.tensor.operands if isinstance(x, Contraction) and x in private), None)
    if source is None or source.left.dtype != F32 or source.has_epilogue or source.column.extent != key.extent:
        return None
    rows = {load.position[:-1] for load in scalars.loads(body) if load.tensor is source}
    if len(rows) != 1 or sizes.product(source.shape[:-1]) != sizes.product(mixture.shape[:-1]):
        return None
    [row] = rows
    # Rows that are read under a condition, as padded ones are, may not exist.
    for place, extent in zip(row, source.shape, strict=False):
        exists = sizes.is_nonnegative(place) and sizes.is_nonnegative(extent - 1 - place)
        if not exists or not sizes.indices_in(place) <= row_indices:
            return None

    column, values = Index(key.extent), dict(zip(source.indices, row, strict=False))
    scores = dataclasses.replace(
        source.rewritten(lambda part: scalars.substitute(part, values | {source.column: column})),
        shape=(*mixture.shape[:-1], key.extent),
        indices=(*mixture.indices[:-1], column),
    )
    raw, weighted = (Private(dtype=F32, shape=(key.extent,), name=name) for name in ("scores", "weights"))
    body = scalars.rewrite_loads(body, lambda load: Load(raw, load.position[-1:]) if load.tensor is source else None)
    return Attention(
        dtype=mixture.dtype,
        shape=mixture.shape,
        indices=mixture.indices,
        origins=tuple(sorted({*source.origins, *left.tensor.origins, *mixture.origins})),
        scores=scores,
        weights=tensors.map_over([*mixture.indices[:-1], key], body),
        mixture=dataclasses.replace(mixture, left=Load(weighted, (key,))),
    )
