"""`graphkiln serve`, with each tensor that a kernel sees laid against a page that cannot be touched.

A stray access then kills the server. Buffers start as noise, so a byte that nothing wrote shows in a result.
"""

import ctypes
import mmap
import random

import numpy as np

from graphkiln_kernels.cpu.team import Shared
from graphkiln_server.runtime import memory
from graphkiln_server.runtime.ledger import Reservation

_choices = random.Random(0)
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def fenced_row(count, size, purpose):
    """`count` buffers, evenly spaced. Either their starts or their ends are at a fence."""
    step = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE + mmap.PAGESIZE
    reservation = Reservation(count * size, purpose)
    data = np.frombuffer(mmap.mmap(-1, count * step + mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
    whole, first = memory.Buffer(data, data.ctypes.data, reservation), _choices.choice([mmap.PAGESIZE, step - size])
    data.fill(_choices.randrange(256))
    for number in range(count + 1):
        assert _protect(whole.address + number * step, mmap.PAGESIZE, 0) == 0
    return [whole.part(first + number * step, size) for number in range(count)]


def fenced(size, purpose):
    return fenced_row(1, size, purpose)[0]


def zeros(size, purpose):
    (buffer := fenced(size, purpose)).bytes.fill(0)
    return buffer


def serve():
    memory.Buffer.allocate, memory.Buffer.map = staticmethod(fenced), staticmethod(zeros)
    memory.map_together = lambda sizes, purpose: [zeros(size, purpose) for size in sizes]
    # These take the functions above as they are imported.
    from graphkiln_server.cli import app  # noqa: PLC0415
    from graphkiln_server.runtime import stage, team, workspace  # noqa: PLC0415

    def prepare(self, frame, ports, cancellation, *_):
        places = np.flatnonzero(frame.in_arena)
        buffers = [fenced(int(size), "a tensor") for size in np.diff([*frame.slots[places], frame.arena_bytes])]
        scratch = fenced_row(self._most_members + 1, frame.scratch_bytes, "scratch")
        slots, words = frame.slots.copy(), self._state.values
        slots[: len(ports)], slots[places] = ports, [buffer.address for buffer in buffers]
        words[Shared.FRAME], words[Shared.CONTROL] = slots.ctypes.data, ctypes.addressof(cancellation.words)
        words[Shared.SCRATCH], words[Shared.SCRATCH_STEP] = scratch[0].address, scratch[1].address - scratch[0].address
        self.fenced = slots, buffers, scratch

    def run(*arguments, original=team.Team.run, denormal=5e-324):
        fault = original(*arguments)
        assert denormal * 2 > 0, "the leader's thread was left flushing denormals"
        return fault

    team.Team.run = run
    stage.aligned, team.WARM_BYTES, workspace.Workspace.prepare = int, 0, prepare
    app()


if __name__ == "__main__":
    serve()
