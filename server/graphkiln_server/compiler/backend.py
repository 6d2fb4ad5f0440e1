"""What an engine adds to the compiler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeAlias

from graphkiln_kernels.ir.calls import Call, Source
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import DType
from graphkiln_kernels.ir.tensors import Tensor

from .job import Job

Pass: TypeAlias = Callable[[Program], Program]


class Backend(Protocol):
    """Plain data: it is sent to the workers, and its `repr` is part of the key of whatever it compiles."""

    @property
    def left_bytes(self) -> DType:
        """The kind of byte that it multiplies signed bytes by."""

    def passes(self, job: Job) -> dict[str, Pass]:
        """Its own. They run once layouts are chosen, and before constants are folded."""

    def emit(self, tensor: Tensor, call: Call) -> Source: ...

    def assemble(self, text: str) -> bytes:
        """From a source's text to what the engine loads. It may abort or run for long, so a worker calls it."""
