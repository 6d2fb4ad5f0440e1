"""What a compile produces, and the disk cache keeps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from graphkiln.errors import InvalidArguments

from ..compiler.job import Signature
from ..compiler.plan import Plan, Stage
from .engine import Engine, Runnable
from .memory import Buffer


@dataclass(frozen=True)
class Code:
    engine: str  # Its name.
    job: bytes
    plan: Plan
    objects: Mapping[str, bytes]  # By kernel.
    signature: Signature | None

    def load(self, stage: Stage, constants: Mapping[bytes, Buffer], engine: Engine) -> Runnable:
        buffers = [
            constants[b.digest] if b.data is None else Buffer.holding(b.data, "a constant") for b in stage.constants
        ]
        names = (*(step.kernel for step in stage.steps), *stage.routines)
        return engine.load(stage, {name: self.objects[name] for name in names}, buffers)


def check_fault(stage: Stage, fault: int) -> None:
    if fault:
        raise InvalidArguments(stage.faults[fault - 1])
