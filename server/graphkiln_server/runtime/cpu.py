"""The CPU engine."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from graphkiln_kernels.cpu.native import Library
from graphkiln_kernels.ir.sizes import Symbolic

from ..compiler.cpu import CpuBackend
from ..compiler.plan import Stage
from .cancellation import Cancellation
from .memory import Buffer, map_together
from .stage import Frames, LoadedStage
from .team import Team


@dataclass(frozen=True)
class TeamStage:
    stage: LoadedStage
    team: Team

    @functools.cached_property
    def scratchpad_bytes(self) -> int:
        return self.stage.working_bytes(self.team.size)

    def frame(self, values: dict[Symbolic, int]) -> Frames:
        return Frames(self.stage, values)

    def run(
        self, frame: Frames, ports: Sequence[Buffer], cancellation: Cancellation, scratchpad: Buffer | None = None
    ) -> int:
        return self.team.run(self.stage, frame, [buffer.address for buffer in ports], cancellation, scratchpad)


class CpuEngine:
    name = "cpu"
    allocate = staticmethod(Buffer.allocate)

    def __init__(self, backend: CpuBackend, team: Callable[[], Team]) -> None:
        # The team has code of its own, which the first graph's compile need not wait for.
        self.backend, self._team = backend, team

    def load(self, stage: Stage, objects: Mapping[str, bytes], constants: Sequence[Buffer]) -> TeamStage:
        team = self._team()
        return TeamStage(LoadedStage(stage, Library(objects.values(), objects), constants), team)

    def allocate_constants(self, counts: Sequence[int]) -> list[Buffer]:
        return map_together(counts, "the packed weights")

    def copy(self, source: Buffer, destination: Buffer) -> None:
        destination.bytes[: source.size] = source.bytes
