"""The invariants that hold between passes. Breaking one is our fault, never the caller's."""

from __future__ import annotations

import weakref
from collections.abc import Iterator

from . import scalars, sizes, storage
from .program import Program
from .scalars import BOOLEAN, S64, Accumulated, Apply, Inside, Load, Lookup, Operation, Reduce, Scalar
from .tensors import Attention, Computed, Contraction, Input, Map, Tensor

# A tensor never changes, so one that a pass leaves alone needs no second look.
_SOUND: weakref.WeakSet[Tensor] = weakref.WeakSet()


class BrokenInvariantError(Exception):
    pass


def verify(program: Program, after: str) -> None:
    for tensor in program.tensors:
        problems = [] if tensor in _SOUND else list(_check_tensor(tensor))
        _SOUND.add(tensor)
        if isinstance(tensor, Input) and tensor not in program.inputs:
            problems.append("it is not among the program's inputs")
        if problems:
            kind = type(tensor).__name__
            raise BrokenInvariantError(f"after {after}, the {kind} of ops {tensor.origins}: {'; '.join(problems)}")


def _check_tensor(tensor: Tensor) -> Iterator[str]:
    if any(map(sizes.indices_in, tensor.shape)):
        yield "its shape depends on a loop index"
    if sorted(tensor.order) != list(range(tensor.rank)):
        yield "its layout is not an order of its axes"
    if isinstance(tensor, Computed) and tuple(index.extent for index in tensor.indices) != tensor.shape:
        yield "its indices do not span its shape"
    if isinstance(tensor, Attention):
        for part in (tensor.scores, tensor.weights, tensor.mixture):
            yield from _check_tensor(part)
    elif isinstance(tensor, Map):
        yield from _check_result(tensor, tensor.body)
        if Accumulated(tensor.dtype) in scalars.walk(tensor.body):
            yield "it uses a sum of products outside a contraction"
    elif isinstance(tensor, Contraction):
        yield from _check_result(tensor, tensor.epilogue)
        if tensor.column in tensor.left.free or tensor.order[-1] != tensor.rank - 1:
            yield "its columns must be innermost, and unknown to the left operand"
        if not (tensor.left.free | tensor.right.free) <= set(tensor.bound_indices):
            yield "an operand uses an index that nothing binds"
        for scalar in scalars.walk(tensor.left, tensor.right):
            yield from _check_scalar(scalar)
    else:
        for scalar in scalars.walk(*tensor.expressions):
            yield from _check_scalar(scalar)


def _check_result(tensor: Computed, body: Scalar) -> Iterator[str]:
    if body.dtype != tensor.dtype:
        yield f"it is {tensor.dtype} but computes {body.dtype}"
    if not body.free <= set(tensor.indices):
        yield "it uses an index that nothing binds"
    for scalar in scalars.walk(body):
        yield from _check_scalar(scalar)


def _check_scalar(scalar: Scalar) -> Iterator[str]:
    types = [child.dtype for child in scalar.children]
    match scalar:
        case Load() if len(scalar.position) != scalar.tensor.rank:
            yield "a load has the wrong rank"
        case Lookup() if types[0] != S64:
            yield "a lookup's position is not s64"
        case Apply(Operation.SELECT) if types[0] != BOOLEAN or types[1] != types[2]:
            yield f"a select has operands of types {types}"
        case Apply(Operation.REINTERPRET) if types[0].itemsize != types[1].itemsize:
            yield f"it takes the bits of {types[0]} for {types[1]}"
        case Apply(operation) if operation in scalars.MOVEMENTS:
            pass
        case Apply() | Reduce() if storage.is_narrow(types[0]):
            yield f"it computes in the storage type {types[0]}"
        case Apply() | Inside() if len(set(types)) != 1:
            yield f"an operation mixes the types {types}"
