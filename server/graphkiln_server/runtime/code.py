"""What a compile produces, and the disk cache keeps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphkiln.errors import InvalidArguments
from graphkiln_kernels.cpu.native import Library

from ..compiler.job import Signature
from ..compiler.plan import Plan, Stage
from .cancellation import Cancellation
from .memory import Buffer
from .stage import Frame, LoadedStage
from .team import Team


@dataclass(frozen=True)
class Code:
    job: bytes
    plan: Plan
    objects: Mapping[str, bytes]  # By kernel.
    signature: Signature | None

    def load(self, stage: Stage, constants: Mapping[bytes, Buffer], team: Team) -> LoadedStage:
        names = {step.kernel for step in stage.steps}
        library = Library((self.objects[name] for name in names), names, team.imports)
        carried = {b.digest: Buffer.holding(b.data, "a constant") for b in stage.constants if b.data is not None}
        return LoadedStage(stage, library, {**constants, **carried})


def run_stage(
    team: Team, stage: LoadedStage, frame: Frame, ports: Sequence[Buffer], cancellation: Cancellation
) -> None:
    if fault := team.run(stage, frame, [buffer.address for buffer in ports], cancellation):
        raise InvalidArguments(stage.stage.faults[fault - 1])
