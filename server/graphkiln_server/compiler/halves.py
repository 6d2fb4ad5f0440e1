"""Keeping f16 and bf16 narrow in memory and in products, as a GPU's tensor cores want them.

An op widens its inputs and rounds its result, so after fusion many stored f32 tensors hold only narrow values.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from graphkiln.types import FpmathMode
from graphkiln_kernels.cuda.contraction import Method
from graphkiln_kernels.cuda.operations import HALVES
from graphkiln_kernels.ir import scalars, sizes, tensors
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import F32, S32, Apply, DType, Inside, Literal, Load, Operation, Scalar, apply, cast
from graphkiln_kernels.ir.storage import BF16, F16
from graphkiln_kernels.ir.tensors import Attention, Contraction, Extension, Map, Private, Tensor

ALLOWED = {FpmathMode.bf16: BF16, FpmathMode.f16: F16, FpmathMode.any: BF16}
TF32_DROPPED_BITS = 13


def keep_halves_narrow(program: Program, mode: FpmathMode) -> Program:
    program = _store_narrow(program, _holds_halves)
    program = _rewrite_products(program.rewritten(_round_weights), _without_widening)
    if mode is not FpmathMode.strict:
        rounded: dict[Tensor, Tensor] = {}
        program = _rewrite_products(program, lambda product: _lowered(product, ALLOWED.get(mode), rounded))
    users = program.users
    return _store_narrow(program, lambda tensor: _always_rounded(tensor, users[tensor]))


def round_to_tf32(program: Program) -> Program:
    """Tensor cores only drop the low bits, which would shrink every product."""
    half, kept = scalars.literal(1 << TF32_DROPPED_BITS - 1, S32), scalars.literal(-1 << TF32_DROPPED_BITS, S32)

    def nearest(value: Scalar) -> Scalar:
        if value.dtype != F32:
            return value
        bits = apply(Operation.AND, apply(Operation.ADD, apply(Operation.REINTERPRET, value, half), half), kept)
        return apply(
            Operation.SELECT, apply(Operation.EQUAL, value, value), apply(Operation.REINTERPRET, bits, value), value
        )

    def rewrite(product: Contraction) -> Contraction:
        if product.method is not Method.TF32:
            return product
        return dataclasses.replace(product, left=nearest(product.left), right=nearest(product.right))

    return _rewrite_products(program, rewrite)


def _narrow(scalar: Scalar) -> Scalar | None:
    """The narrow expression that `scalar` only widens."""
    found = (
        scalars.narrowed(scalar, dtype) for dtype in HALVES if scalar.dtype == F32 and not isinstance(scalar, Literal)
    )
    return next(filter(None, found), None)


def _rounding(scalar: Scalar) -> DType | None:
    """The narrow type that `scalar` is a cast to."""
    is_cast = isinstance(scalar, Apply) and scalar.operation is Operation.CAST
    return scalar.dtype if is_cast and scalar.dtype in HALVES else None


def _result(tensor: Tensor) -> Scalar | None:
    """What an f32 tensor stores, if it could store something else."""
    product = tensor.mixture if isinstance(tensor, Attention) else tensor
    if tensor.dtype != F32 or isinstance(tensor, Extension):
        return None
    return product.epilogue if isinstance(product, Contraction) else product.body if isinstance(product, Map) else None


def _with_result(tensor: Tensor, result: Scalar) -> Tensor:
    if isinstance(tensor, Attention):
        mixture = dataclasses.replace(tensor.mixture, dtype=result.dtype, epilogue=result)
        return dataclasses.replace(tensor, dtype=result.dtype, mixture=mixture)
    field = "epilogue" if isinstance(tensor, Contraction) else "body"
    return tensor.as_kind(type(tensor), dtype=result.dtype, **{field: result})


def _holds_halves(tensor: Tensor) -> DType | None:
    narrow = (result := _result(tensor)) and _narrow(result)
    return narrow.dtype if narrow else None


def _always_rounded(tensor: Tensor, users: list[Tensor]) -> DType | None:
    """The narrow type that every reader rounds the tensor to before anything else."""
    found: set[DType | None] = set()
    for user in users if _result(tensor) else ():
        found |= {None for root in user.expressions if isinstance(root, Load) and root.tensor is tensor}
        for parent in scalars.walk(*user.expressions):
            if any(isinstance(child, Load) and child.tensor is tensor for child in parent.children):
                found.add(_rounding(parent))
    return found.pop() if len(found) == 1 else None


def _store_narrow(program: Program, choose: Callable[[Tensor], DType | None]) -> Program:
    """Store each tensor in the type that `choose` gives, if any. Conversions that are left mere copies go."""
    homes: dict[Tensor, Tensor] = {}

    def read(load: Load) -> Scalar:
        home = homes.get(load.tensor, load.tensor)
        if isinstance(home, Map) and _is_copy(home):
            return cast(home.body_at(load.position), load.dtype)
        return cast(Load(home, load.position), load.dtype)

    outputs = set(program.outputs.values())
    for original in program.tensors:
        is_stale = any(homes[operand] is not operand or _is_copy(operand) for operand in original.operands)
        tensor = original.rewritten(lambda root: scalars.rewrite_loads(root, read)) if is_stale else original
        if original not in outputs and (dtype := choose(original)) is not None and (result := _result(tensor)):
            tensor = _with_result(tensor, scalars.narrowed(result, dtype) or cast(result, dtype))
        homes[original] = tensor
    return dataclasses.replace(program, outputs={port: homes[tensor] for port, tensor in program.outputs.items()})


def _is_copy(tensor: Tensor) -> bool:
    """One with involved addresses stays, as fusion kept it so that they do not grow."""
    if type(tensor) is not Map or tensor.dtype not in HALVES or not isinstance(tensor.body, Load):
        return False
    return all(sizes.nesting(place) <= 1 for place in tensor.body.position)


def _rewrite_products(program: Program, rewrite: Callable[[Contraction], Contraction]) -> Program:
    def rule(_: Tensor, tensor: Tensor) -> Tensor:
        if isinstance(tensor, Attention):
            return dataclasses.replace(tensor, scores=rewrite(tensor.scores), mixture=rewrite(tensor.mixture))
        return rewrite(tensor) if isinstance(tensor, Contraction) else tensor

    return program.rewritten(rule)


def _round_weights(_: Tensor, tensor: Tensor) -> Tensor:
    """Attention's weights take the type of narrow values, unless those are only a cache for a graph in f32."""
    if isinstance(tensor, Attention):
        queries, mixture = tensor.scores.left, tensor.mixture
        dtype = _unwidened(mixture.right).dtype
        if dtype in (_unwidened(queries).dtype, *map(_rounding, scalars.walk(*tensor.expressions))):
            return dataclasses.replace(tensor, mixture=dataclasses.replace(mixture, left=cast(mixture.left, dtype)))
    return tensor


def _without_widening(product: Contraction) -> Contraction:
    return dataclasses.replace(product, left=_unwidened(product.left), right=_unwidened(product.right))


def _unwidened(operand: Scalar) -> Scalar:
    return _narrow(operand) or operand


def _lowered(product: Contraction, dtype: DType | None, rounded: dict[Tensor, Tensor]) -> Contraction:
    """With its f32 operands rounded to `dtype`, or else to tf32."""
    if F32 not in (product.left.dtype, product.right.dtype):
        return product
    if dtype is None or not {product.left.dtype, product.right.dtype} <= {F32, dtype}:
        return dataclasses.replace(product, method=Method.TF32)

    def round_left(left: Scalar) -> Scalar:
        # In a tensor of its own, so that the product can load it straight into the tensor cores.
        match left:
            case Inside(bounds, value, fill):
                return scalars.inside(bounds, round_left(value), cast(fill, dtype))
            case Load(source, position) if source.dtype == F32 and not isinstance(source, Private):
                if source not in rounded:
                    rounded[source] = tensors.compute(
                        source.shape, lambda at: cast(Load(source, at), dtype), origins=product.origins
                    )
                return Load(rounded[source], position)
        return cast(left, dtype)

    return dataclasses.replace(product, left=round_left(product.left), right=cast(product.right, dtype))
