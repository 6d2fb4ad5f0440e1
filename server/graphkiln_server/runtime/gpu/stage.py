"""A stage on a GPU. Its first call at some sizes starts each kernel in turn, and later ones start one CUDA graph."""

from __future__ import annotations

import dataclasses
import itertools
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphkiln_kernels.cuda.emit import ALIGNMENT
from graphkiln_kernels.ir.sizes import Symbolic, evaluate

from ...compiler.plan import Stage
from ..cancellation import Cancellation
from ..memory import Buffer
from .launches import STATUS, Binding, Function, Graph, Launch, Slots
from .queue import Queue

# Tensors in the arena start on a line of the cache.
LINE_BYTES = 128
# A longer loop is not worth the memory of a graph.
MOST_NODES = 1 << 14


@dataclass(eq=False)
class Frame:
    """A stage's slots for one set of sizes, less the ports' addresses and the arena's."""

    slots: Slots
    arena_bytes: int
    steps: list[Launch | None] | None = None  # Chosen by the first call. A step with no work has no launch.
    graph: Graph | None = None


class DeviceStage:
    scratchpad_bytes = 0

    def __init__(self, queue: Queue, stage: Stage, objects: Mapping[str, bytes], constants: Sequence[Buffer]) -> None:
        self._queue, self._stage, self._status = queue, stage, queue.status[: len(stage.faults)]
        self._constants = [queue.memory.resident(buffer) for buffer in constants]
        counts = [stage.port_count + len(constants), len(stage.buffers), len(stage.sizes) - STATUS]
        self._in_arena = np.repeat([0, 1, 0], counts)
        self._slots = np.zeros_like(self._in_arena)  # Those of the call that has the turn.
        with queue.device.current():
            functions = {
                name: [Function(queue.device, x) for x in pickle.loads(code)] for name, code in objects.items()
            }
        self._bindings = [
            [Binding(x, step.arguments, self._slots) for x in functions[step.kernel]] for step in stage.steps
        ]

    def frame(self, values: dict[Symbolic, int]) -> Frame:
        stage = self._stage
        lines = (-(-evaluate(size, values) // LINE_BYTES) for size in stage.buffers)
        *starts, arena_bytes = 0, *itertools.accumulate(count * LINE_BYTES for count in lines)
        self._queue.memory.check_size(arena_bytes, "the tensors inside this call")
        fixed = [*[0] * stage.port_count, *(buffer.pointer for buffer in self._constants)]
        slots = [*fixed, *starts, *(evaluate(size, values) for size in stage.sizes), self._queue.status_pointer, 0]
        return Frame(np.array(slots, np.int64), arena_bytes)

    def run(
        self, frame: Frame, ports: Sequence[Buffer], cancellation: Cancellation, scratchpad: Buffer | None = None
    ) -> int:
        queue, slots = self._queue, self._slots
        # Before the turn, so that one call's inputs arrive while another's kernels run.
        buffers = [queue.memory.resident(buffer) for buffer in ports]
        with queue.turn(frame.arena_bytes, cancellation) as arena:
            slots[:] = frame.slots + self._in_arena * arena
            slots[: len(buffers)] = [buffer.pointer for buffer in buffers]
            if frame.steps is None:
                frame.steps = self._choose(frame, cancellation)
            elif frame.graph is None:
                launches = list(itertools.islice(self._launches(frame), MOST_NODES))
                frame.graph = Graph(queue.device, launches, slots) if 1 < len(launches) < MOST_NODES else None
            self._status[:] = 0
            if frame.graph:
                frame.graph.start(slots, queue.stream)
            else:
                for launch in self._launches(frame):
                    cancellation.check()
                    launch.start(slots, queue.stream)
            queue.wait()
            fault = next(filter(None, self._status.tolist()), 0)
        cancellation.check()
        return fault

    def _choose(self, frame: Frame, cancellation: Cancellation) -> list[Launch | None]:
        slots, tuner, chosen = self._slots, self._queue.tuner, list[Launch | None]()
        slots[[cycle.counter for cycle in self._stage.cycles]] = 0
        for step, bindings in zip(self._stage.steps, self._bindings, strict=True):
            cancellation.check()
            aligned = [x for x in bindings if x.aligned and not (slots[x.aligned] % ALIGNMENT).any()]
            candidates = [Launch(x, int(slots[x.programs])) for x in aligned or bindings if aligned or not x.aligned]
            chosen.append(tuner.choose(step.kernel, candidates, slots) if candidates[0].programs > 0 else None)
        tuner.save()
        return chosen

    def _launches(self, frame: Frame) -> Iterator[Launch]:
        assert frame.steps is not None
        done = 0
        for cycle in self._stage.cycles:
            yield from filter(None, frame.steps[done : cycle.steps.start])
            done = cycle.steps.stop
            for number in range(frame.slots[cycle.rounds]):
                for launch in filter(None, frame.steps[cycle.steps.start : done]):
                    yield dataclasses.replace(launch, round=(cycle.counter, number))
        yield from filter(None, frame.steps[done:])
