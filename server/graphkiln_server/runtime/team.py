"""The threads that run kernels. A lone call has them all, and calls that run together share them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable, Sequence

from graphkiln_kernels.cpu.native import Library
from graphkiln_kernels.cpu.team import Control, Follower

from .cancellation import Cancellation
from .ledger import LEDGER
from .memory import Buffer
from .stage import Frames, LoadedStage
from .turns import Turn, Turns
from .workspace import Words, Workspace

# The first arena is at least this large, or this part of the budget if that is less.
WARM_BYTES = 64 << 20
WARM_PART = 1 / 16

_current_cpu = ctypes.PyDLL(None).sched_getcpu


class Team:
    """Each caller's own thread is a leader. The cores that no leader needs go to followers."""

    def __init__(self, support: Sequence[bytes], size: int) -> None:
        self.size, self.turns = size, Turns(size, self._share_cores, self._vacate)
        self._library = Library(support, ["prepare", "lead", "follow", "stop"])
        self._lead, self._roster = self._function("lead", 3), Words(size * Follower.WORDS)
        self._function("prepare", 2)(self._roster.address, size)
        # Followers sleep in a team that never has work, while leaders have their cores.
        self._nowhere, first = self._new_workspace(), self._new_workspace()
        first.keep_warm(min(WARM_BYTES, int(LEDGER.limits.memory_bytes * WARM_PART)))
        self._idle = [first]  # The last was used last.
        self._turn_in: dict[Workspace, Turn] = {}
        self._lone: Workspace | None = first
        self._avoided_cpu, self._closed = -1, False
        self._send_followers([first] * (size - 1))
        follow = self._function("follow", 2)
        self._followers = [
            threading.Thread(target=follow, args=(self._roster.address, number), name=f"team {number}", daemon=True)
            for number in range(1, size)
        ]
        for thread in self._followers:
            thread.start()
        LEDGER.keepers.append(self._give_back)

    def _function(self, name: str, parameters: int) -> Callable[..., None]:
        return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * parameters)(self._library[name])

    def _new_workspace(self) -> Workspace:
        return Workspace(self._roster, self.size, self._checkpoint)

    @property
    def has_a_free_core(self) -> bool:
        return len(self.turns.running) < self.size

    def run(
        self,
        stage: LoadedStage,
        frames: Frames,
        ports: Sequence[int],
        cancellation: Cancellation,
        scratchpad: Buffer | None,
    ) -> int:
        """One native call, without the GIL. Returns the number of the fault that a kernel reported, or 0."""
        turn = Turn(frames.seconds, cancellation)
        self.turns.begin(turn)
        try:
            cancellation.check()
            workspace = turn.workspace
            assert workspace
            if turn.team_size == self.size and (cpu := _current_cpu()) != self._avoided_cpu:
                self._leave_cpu_to_leader(cpu)
            unused_since = turn.since - LEDGER.limits.arena_idle_seconds
            workspace.prepare(frames[turn.team_size], ports, cancellation, unused_since, scratchpad)
            self._lead(workspace.address, stage.steps_address, len(stage.steps))
        finally:
            self.turns.end(turn)
        if cancellation.cause:
            cancellation.check()
        frames.seconds = turn.used
        return int(cancellation.words[Control.FAULT])

    def tend(self) -> None:
        """For calls that are inside one huge unit of work, and so reach no checkpoint."""
        for turn in list(self._turn_in.values()):
            turn.cancellation.has_ended()
        self.turns.pass_over_stuck()

    def _checkpoint(self, workspace: Workspace) -> None:
        if not (turn := self._turn_in[workspace]).cancellation.has_ended():
            self.turns.give_way(turn)

    def _vacate(self, turn: Turn) -> None:
        if turn.workspace:
            del self._turn_in[turn.workspace]
            self._idle.append(turn.workspace)

    def _share_cores(self, running: list[Turn]) -> None:
        count = len(running)
        for number, turn in enumerate(running):
            turn.team_size = (self.size + count - 1 - number) // count
            if turn.workspace is None:
                turn.workspace = self._idle.pop() if self._idle else self._new_workspace()
                self._turn_in[turn.workspace] = turn
        # One lone call after another finds the followers where they should be.
        lone = running[0].workspace if count == 1 else None
        if (lone is None or lone is not self._lone) and not self._closed:
            self._lone = lone
            self._send_followers([turn.workspace for turn in running for _ in range(turn.team_size - 1)])

    def _send_followers(self, places: Sequence[Workspace | None]) -> None:
        for number in range(1, self.size):
            place = (places[number - 1] if number <= len(places) else None) or self._nowhere
            self._roster.values[number * Follower.WORDS + Follower.TEAM] = place.address

    def _leave_cpu_to_leader(self, cpu: int) -> None:
        """The kernel often wakes a follower on its waker's CPU, where a short call would get no help from it."""
        self._avoided_cpu, allowed = cpu, os.sched_getaffinity(0)
        for thread in self._followers if len(allowed) >= self.size else ():
            with contextlib.suppress(OSError):  # It is only a hint, and the thread may have ended.
                os.sched_setaffinity(thread.native_id or 0, allowed - {cpu})

    def _give_back(self, unused_since: float) -> None:
        with self.turns.lock:
            for workspace in self._idle:
                workspace.give_back(unused_since)

    def close(self) -> None:
        """Calls that still run go on alone."""
        with self.turns.lock:
            self._closed = True
            self._function("stop", 2)(self._roster.address, self.size)
