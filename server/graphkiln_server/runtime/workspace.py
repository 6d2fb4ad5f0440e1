"""What one running call has to itself: its team's state, its frame and its arena."""

from __future__ import annotations

import ctypes
import mmap
import struct
import time
from collections.abc import Callable, Sequence

from graphkiln_kernels.cpu.team import SPACING, Shared

from .cancellation import Cancellation
from .memory import Buffer
from .stage import Frame

# An arena has this much to spare, so that it seldom has to move while sizes grow.
HEADROOM = 1.25
# It is needed by a call that fills at least this part of it.
WELL_USED = 0.25


class Words:
    """Zeroed 64-bit words that native code shares."""

    def __init__(self, count: int) -> None:
        pages = mmap.mmap(-1, 8 * count, mmap.MAP_PRIVATE)
        self.values = memoryview(pages).cast("q")
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(pages))


class Workspace:
    """It is never freed, as a follower that has been moved may still look at it."""

    def __init__(self, followers: Words, most_members: int, checkpoint: Callable[[Workspace], None]) -> None:
        self._most_members, self._state = most_members, Words(Shared.WORDS + most_members * SPACING)
        self._checkpoint = ctypes.CFUNCTYPE(None)(lambda: checkpoint(self))
        self.address, words = self._state.address, self._state.values
        words[Shared.SIZE], words[Shared.FOLLOWERS] = most_members, followers.address
        words[Shared.CHECKPOINT] = ctypes.cast(self._checkpoint, ctypes.c_void_p).value or 0
        self._frame: Frame | None = None
        self._arena: Buffer | None = None
        self._least_bytes, self._needed_at = 0, 0.0

    def keep_warm(self, count: int) -> None:
        """Always have so much of the arena touched, to spare a size's first call the page faults."""
        self._least_bytes = count
        self._fit(0).bytes.fill(0)

    def give_back(self, unused_since: float) -> None:
        """Not while a call runs."""
        if self._arena and self._needed_at <= unused_since and self._arena.size > self._least_bytes:
            self._arena = self._frame = None

    def prepare(
        self,
        frame: Frame,
        ports: Sequence[int],
        cancellation: Cancellation,
        unused_since: float,
        scratchpad: Buffer | None,
    ) -> None:
        # Any follower may join, so each has scratch. What is never touched takes no memory.
        scratch, words = frame.scratch_bytes * self._most_members, self._state.values
        if self._needed_at <= unused_since:
            self.give_back(unused_since)
        needed = scratch + frame.arena_bytes
        arena = scratchpad if scratchpad and scratchpad.size >= needed else self._fit(needed)
        if frame is not self._frame or arena.address != words[Shared.SCRATCH]:
            self._frame, self._slots = frame, frame.slots + frame.in_arena * (arena.address + scratch)
            words[Shared.FRAME] = self._slots.ctypes.data
            words[Shared.SCRATCH], words[Shared.SCRATCH_STEP] = arena.address, frame.scratch_bytes
        struct.pack_into(f"{len(ports)}q", self._slots.data, 0, *ports)
        words[Shared.CONTROL] = ctypes.addressof(cancellation.words)

    def _fit(self, count: int) -> Buffer:
        if self._arena is None or count > self._arena.size:
            self._arena = self._frame = None
            self._arena = Buffer.map(max(int(count * HEADROOM), self._least_bytes), "the tensors inside this call")
        if count >= self._arena.size * WELL_USED:
            self._needed_at = time.monotonic()
        return self._arena
