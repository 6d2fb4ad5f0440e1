"""The compiler, from top to bottom."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from graphkiln_kernels.cpu.target import Target
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.verify import verify

from .attention import fuse_attention
from .fold import fold_constants
from .fuse import fuse
from .layouts import assign_layouts
from .lower import Job, lower
from .packing import pack_operands
from .plan import Plan
from .schedule import schedule
from .simplify import merge_equal, separate_outputs
from .structure import analyze

Pass: TypeAlias = Callable[[Program], Program]
Observer: TypeAlias = Callable[[str, Program], None]


def passes(target: Target) -> dict[str, Pass]:
    return {
        "merge_equal": merge_equal,
        "separate_outputs": separate_outputs,  # After merging, which can make two outputs one.
        "fuse": fuse,
        "fuse_attention": fuse_attention,  # After fusion has made each softmax one map.
        "assign_layouts": assign_layouts,  # After fusion: only what reaches memory has a layout.
        "pack_operands": lambda program: pack_operands(program, target),
        "fold_constants": fold_constants,  # Last, so that weights are packed once.
    }


def compile_plan(job: Job, target: Target, observe: Observer = lambda *_: None) -> tuple[Plan, dict[str, str]]:
    """The plan, and the LLVM text of each distinct kernel."""
    structure = analyze(job.graph)
    program = lower(job, structure)
    verify(program, after="lower")
    observe("lower", program)
    for name, run in passes(target).items():
        program = run(program)
        verify(program, after=name)
        observe(name, program)
    return schedule(program, structure.tensors | dict(job.ports), target)
