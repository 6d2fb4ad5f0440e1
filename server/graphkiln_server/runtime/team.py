"""The threads that run kernels, and the arena that they work in."""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable, Sequence

from graphkiln_kernels.cpu.emit import SHARED_ROUTINES
from graphkiln_kernels.cpu.native import Library
from graphkiln_kernels.cpu.team import Control, Member, Shared

from .cancellation import Cancellation
from .memory import MAX_BYTES, Buffer
from .stage import Frame, LoadedStage

# Address space for the arena, so that it seldom has to move.
RESERVED_BYTES = 1 << 30
# So much of it is touched in advance, to spare a size's first call the page faults.
WARM_BYTES = 64 << 20


_current_cpu = ctypes.PyDLL(None).sched_getcpu


class Team:
    """Calls take turns, and each has every thread. The caller's own thread is the leader."""

    def __init__(self, support: Sequence[bytes], size: int) -> None:
        self.size, self._leader_cpu = size, -1
        self._library = Library(support, ["prepare", "lead", "follow", "stop", *SHARED_ROUTINES], {})
        self.imports = {name: self._library[name] for name in SHARED_ROUTINES}
        self._state = Buffer.map((Shared.WORDS + size * Member.WORDS) * 8, "the thread team")
        self._words = self._state.bytes.data.cast("q")
        self._words[Shared.SIZE] = size
        self._turn = threading.Lock()
        self._arena = Buffer.map(min(RESERVED_BYTES, MAX_BYTES), "the arena")
        self._arena.bytes[:WARM_BYTES].fill(0)
        self._lead = self._function("lead", 3)
        self._function("prepare", 2)(self._state.address, size)
        follow = self._function("follow", 2)
        self._followers = [
            threading.Thread(target=follow, args=(self._state.address, number), name=f"team {number}", daemon=True)
            for number in range(1, size)
        ]
        for thread in self._followers:
            thread.start()

    def _function(self, name: str, parameters: int) -> Callable[..., None]:
        return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * parameters)(self._library[name])

    @property
    def is_busy(self) -> bool:
        return self._turn.locked()

    def run(self, stage: LoadedStage, frame: Frame, ports: Sequence[int], cancellation: Cancellation) -> int:
        """One native call, without the GIL. Returns the number of the fault that a kernel reported, or 0."""
        with self._turn:
            cancellation.check()
            if (cpu := _current_cpu()) != self._leader_cpu:
                self._leave_cpu_to_leader(cpu)
            scratch = frame.scratch_bytes * self.size
            if frame.arena_bytes + scratch > len(self._arena.bytes):
                self._arena = Buffer.map(frame.arena_bytes + scratch, "the tensors inside this call")
            words, base = self._words, self._arena.address
            stage.fill_slots(frame, base + scratch, ports)
            words[Shared.FRAME] = stage.slots_address
            words[Shared.SCRATCH], words[Shared.SCRATCH_STEP] = base, frame.scratch_bytes
            words[Shared.CONTROL] = ctypes.addressof(cancellation.words)
            self._lead(self._state.address, stage.steps_address, len(stage.steps))
        cancellation.check()
        return int(cancellation.words[Control.FAULT])

    def _leave_cpu_to_leader(self, cpu: int) -> None:
        """The kernel often wakes a follower on its waker's CPU, where a short call would get no help from it."""
        self._leader_cpu, allowed = cpu, os.sched_getaffinity(0)
        for thread in self._followers if len(allowed) >= self.size else ():
            with contextlib.suppress(OSError):  # It is only a hint, and the thread may have ended.
                os.sched_setaffinity(thread.native_id or 0, allowed - {cpu})

    def close(self) -> None:
        with self._turn:
            self._function("stop", 2)(self._state.address, self.size)
            for thread in self._followers:
                thread.join()
