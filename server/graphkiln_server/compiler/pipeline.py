"""The compiler, from top to bottom."""

from __future__ import annotations

import dataclasses
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from graphkiln_kernels.ir.program import Guard, Program
from graphkiln_kernels.ir.verify import verify

from ..ops.library.context import NeedsExampleError
from .attention import fuse_attention
from .backend import Backend, Pass
from .donation import extend_in_place
from .fold import fold_constants
from .fuse import fuse
from .integers import use_integer_products
from .job import Example, Job, Request, Signature, first_job
from .layouts import assign_layouts
from .lower import lower
from .overflow import guard_overflow
from .plan import Plan
from .requantize import shorten_requantization
from .rows import has_independent_rows
from .schedule import schedule
from .simplify import merge_equal, separate_outputs
from .stages import Cut, cut

Observer: TypeAlias = Callable[[str, Program], None]


def passes(backend: Backend, job: Job, donated: frozenset[int]) -> dict[str, Pass]:
    return {
        "merge_equal": merge_equal,
        # Before fusion, which makes its corrections an epilogue.
        "use_integer_products": lambda program: use_integer_products(program, backend.left_bytes),
        "separate_outputs": separate_outputs,  # After merging, which can make two outputs one.
        "fuse": lambda program: fuse(program, packs_variables=backend.packs_variables),
        "shorten_requantization": shorten_requantization,
        "guard_overflow": guard_overflow,  # After fusion, which turns arithmetic on positions into sizes.
        # After fusion has made each softmax one map.
        "fuse_attention": lambda program: fuse_attention(program, backend.can_attend),
        "extend_in_place": lambda program: extend_in_place(program, donated),
        **backend.passes_before_layouts(job),
        "assign_layouts": lambda program: assign_layouts(program, job.orders),  # Only what reaches memory has one.
        **backend.passes(job),
        # Last, so that weights are packed once.
        "fold_constants": lambda program: fold_constants(program, repr(backend)),
    }


@dataclass(frozen=True)
class Compiled:
    job: bytes  # Pickled, for compiling variants from.
    plan: Plan
    sources: dict[str, str]  # The text of each distinct kernel.
    signature: Signature | None = None  # Only a whole graph has one.


def compile_request(request: Request, backend: Backend, observe: Observer = lambda *_: None) -> Compiled:
    job, signature = first_job(request)
    return Compiled(pickle.dumps(job), *_compile(job, None, frozenset(), backend, observe), signature)


def compile_variant(
    job: bytes, example: Example | None, donated: frozenset[int], backend: Backend, observe: Observer = lambda *_: None
) -> Compiled:
    return Compiled(job, *_compile(pickle.loads(job), example, donated, backend, observe))


def _compile(
    job: Job, example: Example | None, donated: frozenset[int], backend: Backend, observe: Observer
) -> tuple[Plan, dict[str, str]]:
    try:
        stage = cut(lower(job, example))
    except NeedsExampleError:
        # A program that suits no call, so that the first one brings the example.
        stage = Cut(Program((), {}, guards=(Guard(-1, exact=False),)))
    program = stage.program
    verify(program, after="lower")
    observe("lower", program)
    for name, run in passes(backend, job, donated).items():
        program = run(program)
        verify(program, after=name)
        observe(name, program)
    plan, sources = schedule(dataclasses.replace(stage, program=program), job.symbols, backend)
    # Proved before the passes, which keep the meaning. A batch's outputs are split as runs of bytes.
    joinable = not any(port.order and port.order[0] for port in plan.outputs) and has_independent_rows(stage.program)
    return dataclasses.replace(plan, independent_rows=joinable), sources
