"""A GPU's memory, under a budget, and the copies to and from it."""

from __future__ import annotations

import ctypes
import dataclasses
import math
import threading
import weakref
from typing import Any

import numpy as np
from cuda.bindings import driver as cuda
from numpy.typing import NDArray

from graphkiln.errors import OutOfMemory
from graphkiln_kernels.cuda.emit import ALIGNMENT

from ..ledger import LEDGER
from ..memory import Buffer
from .device import Device, ok

# While one chunk crosses the bus, the next is copied to or from pinned memory.
CHUNK_BYTES = 2 << 20
# The rest is for the driver, and for kernels' code and stacks.
USABLE_PERCENT = 90

_KEEPING = threading.Lock()


class DeviceBuffer(Buffer):
    """`pointer` is its address on the device. Whatever works on the device has finished before its caller returns."""

    __slots__ = ("_is_copied", "_whole", "memory", "pointer")

    def __init__(self, memory: Memory, pointer: int, size: int, whole: DeviceBuffer | None = None) -> None:
        self.memory, self.pointer, self.size, self._whole = memory, pointer, size, whole
        self._is_copied = False

    def __getattr__(self, name: str) -> Any:
        """The slots for the host's copy are empty until one is needed."""
        if name not in Buffer.__slots__:
            raise AttributeError(name)
        copy = self.memory.download(self)
        # Of two threads' copies only one may be kept, as the other thread may be using its address already.
        with _KEEPING:
            if not self._is_copied:
                Buffer.__init__(self, copy.bytes, copy.address, copy._reservation)
                self._is_copied = True
        return getattr(self, name)

    def part(self, start: int, count: int) -> DeviceBuffer:
        return DeviceBuffer(self.memory, self.pointer + start, count, self._whole or self)


def pin(count: int) -> tuple[int, NDArray[np.uint8]]:
    """Host memory that the device can reach, for as long as the process lives. Gives its address too."""
    address = int(ok(cuda.cuMemHostAlloc(count, cuda.CU_MEMHOSTALLOC_DEVICEMAP)))
    return address, np.ctypeslib.as_array((ctypes.c_uint8 * count).from_address(address))


class Channel:
    """One direction of the bus. It has a stream of its own, so its copies overlap other calls' kernels."""

    def __init__(self, device: Device) -> None:
        self.lock, self.stream = threading.Lock(), device.new_stream()
        self._halves = pin(CHUNK_BYTES), pin(CHUNK_BYTES)

    def half(self, start: int) -> tuple[int, NDArray[np.uint8]]:
        return self._halves[start // CHUNK_BYTES % 2]

    def wait(self) -> None:
        ok(cuda.cuStreamSynchronize(self.stream))


class Memory:
    def __init__(self, device: Device) -> None:
        self.used, self._device = 0, device
        self._budget = min(LEDGER.limits.gpu_bytes, device.description.memory_bytes * USABLE_PERCENT // 100)
        self._limits, self._lock = dataclasses.replace(LEDGER.limits, gpu_bytes=self._budget), threading.Lock()
        # A buffer never changes once a stage has read it, so one copy serves for as long as it lives.
        self._copies: weakref.WeakKeyDictionary[Buffer, DeviceBuffer] = weakref.WeakKeyDictionary()
        with device.current():
            self._up, self._down, self._stream = Channel(device), Channel(device), device.new_stream()
            # The pool keeps what is freed, so that a call's allocations seldom reach the kernel's driver.
            self._pool = ok(cuda.cuDeviceGetDefaultMemPool(device.description.handle))
            threshold = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            ok(cuda.cuMemPoolSetAttribute(self._pool, threshold, cuda.cuuint64_t(self._budget)))

    def check_size(self, count: int, purpose: str) -> None:
        self._limits.check("gpu_bytes", count, purpose)

    def allocate(self, count: int, purpose: str) -> DeviceBuffer:
        if not count:
            return DeviceBuffer(self, 0, 0)
        self.check_size(count, purpose)
        has_spares = True
        while True:
            try:
                return self._allocate(count, purpose)
            except OutOfMemory:  # Of the budget, or of a device that other processes use too.
                if has_spares:
                    has_spares = False
                    for give_back in LEDGER.keepers:
                        give_back(math.inf)
                elif not any(evict() for evict in LEDGER.caches):
                    raise

    def _allocate(self, count: int, purpose: str) -> DeviceBuffer:
        with self._device.current():
            self._device.collect()
            if not self._take(count):
                raise self._limits.refusal(
                    "gpu_bytes", f"{purpose} would take {count} bytes of the GPU, making {self.used + count} in all"
                )
            try:
                pointer = int(ok(cuda.cuMemAllocAsync(count, self._stream)))
                ok(cuda.cuStreamSynchronize(self._stream))  # Only now may other streams use it.
            except BaseException:
                self._take(-count)
                raise

        def free() -> None:
            ok(cuda.cuMemFreeAsync(pointer, self._stream))
            self._take(-count)

        self._device.release_with(buffer := DeviceBuffer(self, pointer, count), free)
        return buffer

    def _take(self, count: int) -> bool:
        with self._lock:
            if fits := self.used + count <= self._budget:
                self.used += count
            return fits

    def trim(self) -> None:
        """Let other processes have what the pool has spare."""
        with self._device.current():
            self._device.collect()
            ok(cuda.cuStreamSynchronize(self._stream))
            ok(cuda.cuMemPoolTrimTo(self._pool, 0))

    def resident(self, buffer: Buffer) -> DeviceBuffer:
        """The same bytes on this device, aligned as kernels have been promised."""
        if isinstance(buffer, DeviceBuffer) and buffer.memory is self and buffer.pointer % ALIGNMENT == 0:
            return buffer
        if (found := self._copies.get(buffer)) is None:
            self.copy(buffer, found := self.allocate(buffer.size, "a tensor"))
            found = self._copies.setdefault(buffer, found)
        return found

    def copy(self, source: Buffer, destination: DeviceBuffer) -> None:
        channel, source = self._up, self._copies.get(source, source)
        if isinstance(source, DeviceBuffer) and source.memory is self and source.size:
            with channel.lock, self._device.current():
                ok(cuda.cuMemcpyDtoDAsync(destination.pointer, source.pointer, source.size, channel.stream))
                channel.wait()
            return
        data = source.bytes  # Before this device is made current, as they may come from another.
        with channel.lock, self._device.current():
            for start in range(0, len(data), CHUNK_BYTES):
                chunk, (address, pinned) = data[start : start + CHUNK_BYTES], channel.half(start)
                pinned[: len(chunk)] = chunk
                if start:
                    channel.wait()
                ok(cuda.cuMemcpyHtoDAsync(destination.pointer + start, address, len(chunk), channel.stream))
            channel.wait()

    def download(self, source: DeviceBuffer) -> Buffer:
        channel, result = self._down, Buffer.allocate(source.size, "a copy of a GPU's tensor")

        def request(start: int) -> None:
            if (count := min(CHUNK_BYTES, source.size - start)) > 0:
                ok(cuda.cuMemcpyDtoHAsync(channel.half(start)[0], source.pointer + start, count, channel.stream))

        with channel.lock, self._device.current():
            request(0)
            for start in range(0, source.size, CHUNK_BYTES):
                channel.wait()
                request(start + CHUNK_BYTES)
                chunk = result.bytes[start : start + CHUNK_BYTES]
                chunk[:] = channel.half(start)[1][: len(chunk)]
        return result
