"""The CPU's part of the compiler."""

from __future__ import annotations

from dataclasses import dataclass

from graphkiln.types import FpmathMode
from graphkiln_kernels.cpu.emit import emit_kernel
from graphkiln_kernels.cpu.native import object_code
from graphkiln_kernels.cpu.target import Target
from graphkiln_kernels.ir.calls import Call, Source
from graphkiln_kernels.ir.scalars import DType
from graphkiln_kernels.ir.tensors import Attention, Tensor

from .backend import Pass
from .job import Job
from .methods import Chooser
from .packing import pack_operands
from .siblings import merge_siblings
from .turning import turn_products


@dataclass(frozen=True)
class CpuBackend:
    target: Target

    packs_variables = True

    def can_attend(self, attention: Attention) -> bool:
        return True

    def passes_before_layouts(self, job: Job) -> dict[str, Pass]:
        return {}

    @property
    def left_bytes(self) -> DType:
        return self.target.left_bytes

    def passes(self, job: Job) -> dict[str, Pass]:
        chooser = Chooser(self.target, is_strict=job.fpmath_mode is FpmathMode.strict)
        return {
            "turn_products": lambda program: turn_products(program, self.target),
            "merge_siblings": merge_siblings,
            "pack_operands": lambda program: pack_operands(program, chooser),
        }

    def emit(self, tensor: Tensor, call: Call, *, runs_once: bool) -> Source:
        return emit_kernel(tensor, call, self.target, runs_once=runs_once)

    def assemble(self, text: str) -> bytes:
        return object_code(text, self.target)
