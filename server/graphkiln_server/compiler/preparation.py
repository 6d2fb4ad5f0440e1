"""Setting aside what follows from steady inputs alone, such as their packing, to be run only when they change."""

from __future__ import annotations

from graphkiln_kernels.ir.program import ENTROPY_PORT, Program
from graphkiln_kernels.ir.tensors import Input, Tensor

from .fold import SteadyInput, constant_tensors


def set_aside(program: Program) -> tuple[Program, dict[Input, Tensor]]:
    """The rest of the program, and the definition of each stand-in that it reads."""
    if not any(isinstance(tensor, SteadyInput) for tensor in program.inputs):
        return program, {}
    constants, outputs = constant_tensors(program), set(program.outputs.values())
    steady: set[Tensor] = set()
    for tensor in (tensor for tensor in program.tensors if tensor in constants and tensor not in outputs):
        if any(isinstance(operand, SteadyInput) or operand in steady for operand in tensor.operands):
            steady.add(tensor)
    last = (tensor for tensor in program.tensors if tensor in steady and not steady.issuperset(program.users[tensor]))
    stand_ins = {
        tensor: Input(dtype=tensor.dtype, shape=tensor.shape, layout=tensor.layout, port=ENTROPY_PORT - number)
        for number, tensor in enumerate(last, 1)
    }
    rest = program.rewritten(lambda original, tensor: stand_ins.get(original, tensor))
    return rest, {stand_in: tensor for tensor, stand_in in stand_ins.items()}
