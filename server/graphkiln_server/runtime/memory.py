"""Memory that kernels can address."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import mmap
import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from graphkiln.errors import OutOfMemory

ALIGNMENT = 64
HUGE_PAGE = 2 << 20
# No one allocation may take more than half of the machine.
MAX_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2


def aligned(count: int) -> int:
    return -(-count // ALIGNMENT) * ALIGNMENT


class Buffer:
    """Bytes at a fixed, aligned address, which live as long as this does.

    A GPU's buffers are these too. Their `bytes` and `address` are a copy, made on first use, and `size` needs none.
    """

    __slots__ = ("__weakref__", "address", "bytes", "size")

    def __init__(self, data: NDArray[np.uint8], address: int) -> None:
        self.bytes, self.address, self.size = data, address, len(data)

    @staticmethod
    def allocate(count: int, purpose: str) -> Buffer:
        """From the heap, where pages that were just freed are ready for use."""
        check_size(count, purpose)
        data = np.empty(count + ALIGNMENT, np.uint8)
        address = ctypes.addressof(ctypes.c_char.from_buffer(data.data))
        skip = -address % ALIGNMENT
        return Buffer(data[skip : skip + count], address + skip)

    @staticmethod
    def holding(data: bytes | memoryview, purpose: str) -> Buffer:
        buffer = Buffer.allocate(len(data), purpose)
        buffer.bytes.data[:] = data
        return buffer

    @staticmethod
    def map(count: int, purpose: str) -> Buffer:
        """Zeros, on huge pages if there are many. A page costs nothing until it is touched."""
        check_size(count, purpose)
        if count < HUGE_PAGE:
            buffer = Buffer.allocate(count, purpose)
            buffer.bytes[:] = 0
            return buffer
        try:
            pages = mmap.mmap(-1, count + HUGE_PAGE, mmap.MAP_PRIVATE)
        except OSError:
            raise OutOfMemory(f"the server could not get {count} bytes for {purpose}") from None
        with contextlib.suppress(OSError):  # Not every kernel has them.
            pages.madvise(mmap.MADV_HUGEPAGE)
        whole = Buffer(data := np.frombuffer(pages, np.uint8), data.ctypes.data)
        return whole.part(-whole.address % HUGE_PAGE, count)

    def part(self, start: int, count: int) -> Buffer:
        return Buffer(self.bytes[start : start + count], self.address + start)


def map_together(counts: Sequence[int], purpose: str) -> list[Buffer]:
    """Neighbours in memory, so that small ones get huge pages too."""
    starts = [0, *itertools.accumulate(map(aligned, counts))]
    whole = Buffer.map(starts[-1], purpose)
    return [whole.part(start, count) for start, count in zip(starts, counts, strict=False)]


def check_size(count: int, purpose: str) -> None:
    if count > MAX_BYTES:
        raise OutOfMemory(f"{purpose} would take {count} bytes, over this server's limit of {MAX_BYTES}")
