"""A job compiled again, to note for people what an ordinary compile has no time to."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from graphkiln.errors import Unimplemented
from graphkiln.graph import Op
from graphkiln.types import DataType
from graphkiln_kernels.cpu.native import assembly
from graphkiln_kernels.cpu.winograd import Winograd
from graphkiln_kernels.ir import costs, text
from graphkiln_kernels.ir.calls import call_for
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.sizes import Shape, Size
from graphkiln_kernels.ir.tensors import Attention, Computed, Contraction, Tensor

from .backend import Backend
from .cpu import CpuBackend
from .job import Example
from .pipeline import compile_variant


@dataclass(frozen=True)
class KernelNote:
    dtype: DataType
    shape: Shape
    layout: str
    product_type: DataType
    operations: Size
    traffic: Size


@dataclass
class Notes:
    ops: dict[int, tuple[str, str]]  # Each one's kind and name.
    kernels: dict[str, KernelNote] = field(default_factory=dict)
    ir: dict[str, str] = field(default_factory=dict)
    assembly: dict[str, str] = field(default_factory=dict)


def take_notes(job: bytes, example: Example | None, backend: Backend, with_ir: bool, with_assembly: bool) -> Notes:
    notes, programs = (
        Notes({op.id: (str(op.kind), op.name) for op in _all_ops(pickle.loads(job).ops)}),
        dict[str, Program](),
    )
    compiled = compile_variant(job, example, frozenset(), backend, programs.__setitem__)
    *_, final = programs.values()
    distinct = {call_for(tensor).name: tensor for tensor in final.tensors if isinstance(tensor, Computed)}
    notes.kernels = {step.kernel: _note(distinct[step.kernel]) for step in compiled.plan.main.steps}
    for name, program in programs.items() if with_ir else ():
        if (listing := text.dump(program)) not in notes.ir.values():
            notes.ir[name] = listing
    if with_assembly:
        if not isinstance(backend, CpuBackend):
            raise Unimplemented("assembly is shown for the CPU only")
        notes.assembly = {name: assembly(compiled.sources[name], backend.target) for name in notes.kernels}
    return notes


def _all_ops(ops: Iterable[Op]) -> Iterator[Op]:
    for op in ops:
        yield op
        for body in op.bodies().values():
            yield from _all_ops(body.ops)


def _note(tensor: Tensor) -> KernelNote:
    product = tensor.scores if isinstance(tensor, Attention) else tensor
    product_type = DataType.of(product.left.dtype) if isinstance(product, Contraction) else DataType.undef
    layout = [f"axes {', '.join(map(str, tensor.order))}"] * (list(tensor.order) != sorted(tensor.order))
    if tensor.layout and tensor.layout.panel_width:
        layout.append(f"panels of {tensor.layout.panel_width}")
    operations = 2 * tensor.element_count * tensor.direct_depth if isinstance(tensor, Winograd) else None
    work = operations or costs.operations(tensor), costs.traffic(tensor)
    return KernelNote(DataType.of(tensor.dtype), tensor.shape, " in ".join(layout), product_type, *work)
