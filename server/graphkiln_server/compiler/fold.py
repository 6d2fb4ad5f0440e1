"""Setting aside whatever depends only on constants, to be run once through the same kernels."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from graphkiln_kernels.ir import scalars, sizes
from graphkiln_kernels.ir.calls import call_for
from graphkiln_kernels.ir.program import Program, with_operands
from graphkiln_kernels.ir.sizes import Symbol
from graphkiln_kernels.ir.tensors import Computed, Constant, Contraction, Folded, Input, Map, Tensor

# Up to this many bytes, a constant is computed once however much it grows.
LARGEST_FREE_EXPANSION = 1 << 16


@dataclass(frozen=True, eq=False, kw_only=True)
class SteadyInput(Input):
    """An input whose caller says that it is constant. The passes treat it so, but its data comes with each call."""


def constant_tensors(program: Program) -> set[Tensor]:
    """Those that depend on no varying input's data or size."""
    found: set[Tensor] = {tensor for tensor in program.tensors if isinstance(tensor, SteadyInput)}
    for tensor in program.tensors:
        if not isinstance(tensor, Input) and found.issuperset(tensor.operands) and not _uses_symbols(tensor):
            found.add(tensor)
    return found


def has_fixed_weights(product: Tensor, constants: set[Tensor]) -> bool:
    assert isinstance(product, Contraction)
    return constants.issuperset(load.tensor for load in scalars.loads(product.right))


def expansions(program: Program, constants: set[Tensor]) -> set[Tensor]:
    """The large constants that are made from smaller ones, such as dequantised weights."""
    stored_bytes: dict[Tensor, int] = {}
    found: set[Tensor] = set()
    for tensor in (tensor for tensor in program.tensors if tensor in constants):
        own = stored_bytes[tensor] = sizes.estimate(tensor.byte_count)
        if isinstance(tensor, Map) and not scalars.reduces(tensor.body):
            stored_bytes[tensor] = min(own, sum(stored_bytes[operand] for operand in tensor.operands))
            if own > LARGEST_FREE_EXPANSION and 4 * stored_bytes[tensor] <= 3 * own:
                found.add(tensor)
    return found


def _uses_symbols(tensor: Tensor) -> bool:
    return any(isinstance(variable, Symbol) for size in tensor.sizes_used for variable in sizes.variables_in(size))


def fold_constants(program: Program, engine: str) -> Program:
    """Engines round differently, so `engine` is part of each result's name."""
    constants = constant_tensors(program).difference(program.outputs.values())
    definitions: dict[Tensor, Tensor] = {}
    digests: dict[Tensor, bytes] = {}

    def rule(original: Tensor, tensor: Tensor) -> Tensor:
        if isinstance(original, Constant):
            digests[original] = original.digest
        if (
            not isinstance(original, Computed)
            or original not in constants
            or not digests.keys() >= {*original.operands}
        ):
            return tensor
        # The recipe names the content, so that equal weights are shared before they are computed.
        call = call_for(original)
        recipe = [f"{engine} {call.name}".encode(), *(digests[x] for x in call.arguments[1:] if isinstance(x, Tensor))]
        # Not SHA-256, by which a client's upload of the recipe itself would take the same name.
        digests[original] = hashlib.sha3_256(b"".join(recipe)).digest()
        definitions[original] = with_operands(original, definitions)
        return Folded(
            dtype=tensor.dtype,
            shape=tensor.shape,
            layout=tensor.layout,
            digest=digests[original],
            definition=definitions[original],
        )

    return program.rewritten(rule)
