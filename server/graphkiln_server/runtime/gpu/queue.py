"""Where a GPU's executions take turns, on one stream and in one arena."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator

import numpy as np
from cuda.bindings import driver as cuda

from graphkiln.errors import Error
from graphkiln_kernels.cuda.kernel import STATUS_WORDS

from ..cancellation import Cancellation
from ..disk import DiskCache
from ..ledger import LEDGER
from .device import Device, ok
from .memory import DeviceBuffer, Memory, pin
from .tuning import Tuner


class Queue:
    def __init__(self, device: Device, disk: DiskCache, tuning_key: str) -> None:
        self.device, self.memory = device, Memory(device)
        self._lock = threading.Lock()
        self._arena: DeviceBuffer | None = None
        self._last_turn = 0.0
        with device.current():
            self.stream = device.new_stream()
            self.tuner = Tuner(device, self.stream, disk, tuning_key)
            # Kernels report a fault straight into the host's memory, so a call that has none copies nothing.
            address, words = pin(STATUS_WORDS * np.int64().itemsize)
            self.status, self.status_pointer = words.view(np.int64), int(ok(cuda.cuMemHostGetDevicePointer(address, 0)))
        LEDGER.keepers.append(self._give_back)

    @contextlib.contextmanager
    def turn(self, arena_bytes: int, cancellation: Cancellation) -> Iterator[int]:
        """Gives the arena's address. The caller must `wait` for what it starts."""
        started = time.monotonic()
        cancellation.acquire(self._lock)
        try:
            self._last_turn = time.monotonic()
            cancellation.waited += self._last_turn - started
            cancellation.check()
            if (arena := self._arena) is None or arena.size < arena_bytes:
                arena = self._arena = None  # So that there need not be room for both.
                arena = self._arena = self.memory.allocate(arena_bytes, "the tensors inside this call")
            with self.device.current():
                try:
                    yield arena.pointer
                except BaseException:
                    self.wait()  # The call's buffers are about to be freed.
                    raise
        finally:
            self._lock.release()

    def wait(self) -> None:
        ok(cuda.cuStreamSynchronize(self.stream))

    def _give_back(self, unused_since: float) -> None:
        """It takes no lock, as a turn holds its arena itself."""
        if self._last_turn <= unused_since:
            self._arena = None
            with contextlib.suppress(Error):  # The device has failed, and its calls say so.
                self.memory.trim()
