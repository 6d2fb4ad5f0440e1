"""The GPU's part of the compiler."""

from __future__ import annotations

import dataclasses
import pickle
from dataclasses import dataclass

from graphkiln.errors import Unimplemented
from graphkiln.types import DataType
from graphkiln_kernels.cuda.contraction import operand_type, uses_tensor_cores
from graphkiln_kernels.cuda.emit import Cubin, Variant, emit_kernel, read_variants
from graphkiln_kernels.cuda.softmax import Softmax
from graphkiln_kernels.cuda.target import Target
from graphkiln_kernels.ir import access, scalars, tensors
from graphkiln_kernels.ir.calls import Call, Source
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import Load
from graphkiln_kernels.ir.tensors import Attention, Contraction, Tensor

from .backend import Pass
from .fold import constant_tensors
from .halves import keep_halves_narrow, round_to_tf32
from .job import Job


@dataclass(frozen=True)
class CudaBackend:
    target: Target
    triton_version: str

    left_bytes = DataType.s8.numpy
    packs_variables = False

    def can_attend(self, attention: Attention) -> bool:
        return Softmax.of(attention) is not None

    def passes_before_layouts(self, job: Job) -> dict[str, Pass]:
        return {"keep_halves_narrow": lambda program: keep_halves_narrow(program, job.fpmath_mode)}

    def passes(self, job: Job) -> dict[str, Pass]:
        return {"round_to_tf32": round_to_tf32, "pack_operands": pack_operands}

    def emit(self, tensor: Tensor, call: Call, *, runs_once: bool) -> Source:
        return emit_kernel(tensor, call, self.target)

    def assemble(self, text: str) -> bytes:
        """A pickled list of cubins."""
        cubins = self.build(read_variants(text))
        if all(cubin.variant.aligned for cubin in cubins):
            raise Unimplemented(
                f"a kernel needs more than this GPU's {self.target.shared_bytes} bytes of shared memory"
            )
        return pickle.dumps(cubins)

    def build(self, variants: list[Variant]) -> list[Cubin]:
        from graphkiln_kernels.cuda import cubins  # noqa: PLC0415 - only a worker ever imports Triton

        return cubins.build(variants, self.target)


def pack_operands(program: Program) -> Program:
    """Write a right operand out as its product reads it, where that is done once, rounds it, or makes it contiguous."""
    constants = constant_tensors(program)

    def rule(original: Tensor, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Contraction):
            return tensor
        assert isinstance(original, Contraction)
        dtype, loads = operand_type(tensor), scalars.loads(tensor.right)
        if all(load.tensor in constants for load in scalars.loads(original.right)):
            if any(load.dtype.itemsize < dtype.itemsize for load in loads):
                return tensor  # Compressed weights stay so, and the kernel expands them.
        elif not tensor.method and any(
            access.stride(x, index) == 1 for x in loads for index in (tensor.column, *tensor.depth[-1:])
        ):
            return tensor
        # Tensor cores read both operands along the depth, and other threads each take a few columns.
        inner = [tensor.column, *tensor.depth] if uses_tensor_cores(tensor) else [*tensor.depth, tensor.column]
        packed = tensors.map_over([*tensor.batch, *inner], scalars.cast(tensor.right, dtype), origins=tensor.origins)
        return dataclasses.replace(tensor, right=Load(packed, packed.position))

    return program.rewritten(rule)
