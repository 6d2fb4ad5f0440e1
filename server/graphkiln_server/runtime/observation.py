"""Executions that are watched stage by stage. They run on copies of the executables, so other calls pay nothing."""

from __future__ import annotations

import collections
import ctypes
import time
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from graphkiln.errors import Unimplemented
from graphkiln_kernels.cpu import clock
from graphkiln_kernels.cpu.native import Library
from graphkiln_kernels.cpu.team import Step
from graphkiln_kernels.ir.sizes import Symbolic

from ..compiler.job import Example
from .arrays import Array
from .cancellation import Cancellation
from .cpu import TeamStage
from .engine import Engine
from .executable import Executable, Sizing
from .flow import Flow, Values
from .memory import Buffer
from .registry import Registry

FEWEST_TIMED_RUNS, MOST_TIMED_RUNS = 3, 2000


class Watched(Executable):
    def __init__(self, original: Executable, example: Example | None, seen: dict[Watched, None]) -> None:
        super().__init__(original.key, original.code, original.constants, original.engine)
        self.example, self._seen = example, seen
        # In the latest execution: how often it ran with each set of sizes, and its steps' ticks in all.
        self.sizes: collections.Counter[tuple[tuple[Symbolic, int], ...]] = collections.Counter()
        self.ticks = np.zeros(len(self.plan.main.steps))

    def run(
        self, values: Mapping[int, Array], sizing: Sizing, cancellation: Cancellation, scratchpad: Buffer | None = None
    ) -> dict[int, Array]:
        outputs = super().run(values, sizing, cancellation, scratchpad)
        self._seen[self] = None
        self.sizes[tuple(sizing.symbols.items())] += 1
        if isinstance(self.stage, TeamStage):
            self.ticks += self.stage.stage.steps[:, Step.TICKS]
        return outputs


class Observation:
    """It stands in for the registry, to hand the flow a watched copy of each variant."""

    def __init__(self, registry: Registry, executable: Executable, inputs: Values, cancellation: Cancellation) -> None:
        self._registry, self._inputs = registry, inputs
        self.stages: dict[Watched, None] = {}  # In the order in which they first ran.
        self._first = Watched(executable, None, self.stages)
        self._cancellation = cancellation

    def __getattr__(self, name: str) -> Any:
        return getattr(self._registry, name)

    def variant(
        self, engine: Engine, job: bytes, example: Example | None, donated: frozenset[int], cancellation: Cancellation
    ) -> Watched:
        return Watched(self._registry.variant(engine, job, example, donated, cancellation), example, self.stages)

    def run(self) -> None:
        for stage in self.stages:
            stage.sizes.clear()
            stage.ticks = np.zeros_like(stage.ticks)
        Flow(cast(Registry, self), self._cancellation).run(self._first, self._inputs, {})

    def profile(self, seconds: float) -> tuple[dict[Watched, NDArray[np.float64]], int]:
        """Each step's median time in an execution, and how many were timed."""
        if not isinstance(self._first.stage, TeamStage):
            raise Unimplemented("profiles are taken on the CPU only")
        code = self._registry.workers.run(self._first.engine.backend.assemble, clock.emit_clock())
        library = Library([code], [clock.ROUTINE_NAME])
        read_ticks = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(library[clock.ROUTINE_NAME])
        first, last = ctypes.c_int64(), ctypes.c_int64()
        samples: list[dict[Watched, NDArray[np.float64]]] = []
        started = time.perf_counter()
        read_ticks(ctypes.byref(first))
        while len(samples) < (MOST_TIMED_RUNS if time.perf_counter() < started + seconds else FEWEST_TIMED_RUNS):
            self.run()
            samples.append({stage: stage.ticks for stage in self.stages})
        read_ticks(ctypes.byref(last))
        tick = (time.perf_counter() - started) / (last.value - first.value)
        medians = {stage: np.median([each[stage] for each in samples if stage in each], 0) for stage in self.stages}
        return {stage: ticks * tick for stage, ticks in medians.items()}, len(samples)

    def close(self) -> None:
        self.stages.clear()  # They refer to it too, and a cycle would hold on to the weights.
