"""A stage as the tables that the thread team reads."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from graphkiln_kernels.cpu import team
from graphkiln_kernels.cpu.kernel import TEAM_SIZE
from graphkiln_kernels.cpu.native import Library
from graphkiln_kernels.ir.sizes import Size, Symbolic, evaluate, variables_in

from ..compiler.plan import Stage
from .memory import Buffer, aligned, check_size, check_tensor


@dataclass(frozen=True, eq=False)
class Frame:
    """A stage's slots for one set of sizes, less the ports' addresses and the arena's."""

    slots: NDArray[np.int64]
    in_arena: NDArray[np.int64]  # One for each slot that is an offset into the arena, else zero.
    arena_bytes: int
    scratch_bytes: int


class LoadedStage:
    def __init__(self, stage: Stage, library: Library, constants: Sequence[Buffer]) -> None:
        self.stage, self._library = stage, library
        self._constants = constants
        self._fixed_slots = [0] * stage.port_count + [buffer.address for buffer in self._constants]
        self._in_arena = np.repeat([0, 1, 0], [len(self._fixed_slots), len(stage.buffers), len(stage.sizes)])
        self._arguments = [np.array(step.arguments, np.int64) for step in stage.steps]
        self.steps = np.zeros((len(stage.steps), team.Step.WORDS), np.int64)
        self.steps[:, team.Step.KERNEL] = [library[step.kernel] for step in stage.steps]
        self.steps[:, team.Step.SLOTS] = [arguments.ctypes.data for arguments in self._arguments]
        self.steps[:, team.Step.UNITS_SLOT] = [step.units for step in stage.steps]
        for cycle in stage.cycles:
            self.steps[cycle.steps, team.Step.COUNTER_SLOT] = cycle.counter
            self.steps[cycle.steps[-1], [team.Step.BACK, team.Step.ROUNDS_SLOT]] = len(cycle.steps), cycle.rounds
        self.steps_address = self.steps.ctypes.data

    def frame(self, values: dict[Symbolic, int]) -> Frame:
        """Sizes are worked out here, in Python's integers, where they cannot overflow."""
        stage = self.stage
        counts = [evaluate(size, values) for size in stage.buffers]
        *starts, arena_bytes = 0, *itertools.accumulate(map(aligned, counts))
        scratch_bytes = aligned(max((evaluate(size, values) for size in stage.scratch), default=0))
        check_size(arena_bytes + scratch_bytes, "the tensors inside this call")
        check_tensor(max(counts, default=0), "a tensor inside this call")
        slots = [*self._fixed_slots, *starts, *(evaluate(size, values) for size in stage.sizes)]
        return Frame(np.array(slots, np.int64), self._in_arena, arena_bytes, scratch_bytes)

    def working_bytes(self, threads: int) -> int:
        """The arena and every thread's scratch, for any team. It is 0 where they depend on the call."""
        stage = self.stage
        if any(x != TEAM_SIZE for size in (*stage.buffers, *stage.scratch) for x in variables_in(size)):
            return 0

        @functools.cache
        def most(size: Size) -> int:
            return aligned(max(evaluate(size, {TEAM_SIZE: count}) for count in range(1, threads + 1)))

        return sum(map(most, stage.buffers)) + threads * max(map(most, stage.scratch), default=0)


class Frames(dict[int, Frame]):
    """For one set of sizes: the frame for each size of team that has been asked for."""

    def __init__(self, stage: LoadedStage, values: dict[Symbolic, int]) -> None:
        self._stage, self._values = stage, values
        self.seconds: float | None = None  # How long the last run had cores.

    def __missing__(self, team_size: int) -> Frame:
        frame = self[team_size] = self._stage.frame(self._values | {TEAM_SIZE: team_size})
        return frame
