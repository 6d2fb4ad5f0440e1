"""What the runtime asks of an engine. All else, such as sizes, variants, loops and caches, is shared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from graphkiln_kernels.ir.sizes import Symbolic

from ..compiler.backend import Backend
from ..compiler.plan import Stage
from .cancellation import Cancellation
from .memory import Buffer


class Runnable(Protocol):
    """A stage, with its code and constants loaded."""

    @property
    def scratchpad_bytes(self) -> int:
        """What `run` can use of a caller's scratchpad. It is 0 where sizes vary."""

    def frame(self, values: dict[Symbolic, int]) -> Any:
        """What follows from the values of the symbols. The caller remembers it."""

    def run(
        self, frame: Any, ports: Sequence[Buffer], cancellation: Cancellation, scratchpad: Buffer | None = None
    ) -> int:
        """Returns the number of the fault that a kernel reported, or 0. Inputs may be any engine's buffers."""


class Engine(Protocol):
    @property
    def name(self) -> str:
        """`cpu`, or `gpu:0`."""

    @property
    def backend(self) -> Backend: ...

    def load(self, stage: Stage, objects: Mapping[str, bytes], constants: Sequence[Buffer]) -> Runnable:
        """`objects` are by kernel, and `constants` in the stage's order."""

    def allocate(self, count: int, purpose: str) -> Buffer:
        """Room for an output."""

    def allocate_constants(self, counts: Sequence[int]) -> Sequence[Buffer]:
        """Room for what a set-up stage computes."""

    def copy(self, source: Buffer, destination: Buffer) -> None:
        """To the start of a buffer that `allocate` gave."""
