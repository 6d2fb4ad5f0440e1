"""What an engine adds to the compiler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeAlias

from graphkiln_kernels.ir.calls import Call, Source
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import DType
from graphkiln_kernels.ir.tensors import Attention, Tensor

from .job import Job

Pass: TypeAlias = Callable[[Program], Program]


class Backend(Protocol):
    """Plain data: it is sent to the workers, and its `repr` is part of the key of whatever it compiles."""

    @property
    def left_bytes(self) -> DType:
        """The kind of byte that it multiplies signed bytes by."""

    @property
    def packs_variables(self) -> bool:
        """Whether a right operand is always packed, so that packing can compute it with no work repeated."""

    def can_attend(self, attention: Attention) -> bool:
        """If not, its two products and what lies between stay apart."""

    def passes_before_layouts(self, job: Job) -> dict[str, Pass]:
        """Its own, for what fusion has left in memory."""

    def passes(self, job: Job) -> dict[str, Pass]:
        """Its own. They run once layouts are chosen, and before constants are folded."""

    def emit(self, tensor: Tensor, call: Call, *, runs_once: bool) -> Source: ...

    def assemble(self, text: str) -> bytes:
        """From a source's text to what the engine loads. It may abort or run for long, so a worker calls it."""
