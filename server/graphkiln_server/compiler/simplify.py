"""Passes that leave each piece of work in the program once."""

from __future__ import annotations

import dataclasses

from graphkiln_kernels.ir import tensors
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import Fault, Load
from graphkiln_kernels.ir.tensors import Computed, Tensor
from graphkiln_kernels.ir.text import describe


def merge_equal(program: Program) -> Program:
    """Exporters repeat work, such as building one mask in every layer."""
    seen: dict[str, Tensor] = {}

    def name_of(subject: object) -> str:
        # Equal lookups fail together, so one message serves both.
        return str(id(subject)) if isinstance(subject, Tensor) else "" if isinstance(subject, Fault) else str(subject)

    return program.rewritten(lambda _, tensor: seen.setdefault(describe(tensor, name_of), tensor))


def separate_outputs(program: Program) -> Program:
    """Each output has a buffer of its own, so an input, a constant or a repeat must be copied into it."""
    outputs: dict[int, Tensor] = {}
    taken: set[Tensor] = set()
    for port, tensor in program.outputs.items():
        outputs[port] = tensor if isinstance(tensor, Computed) and tensor not in taken else copy_of(tensor)
        taken.add(tensor)
    return dataclasses.replace(program, outputs=outputs)


def copy_of(tensor: Tensor) -> tensors.Map:
    indices = tensors.new_indices(tensor.shape)
    return tensors.map_over(indices, Load(tensor, tensors.positions(indices)))
