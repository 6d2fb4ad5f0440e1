"""Memory that kernels can address."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import mmap
import time
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphkiln.errors import OutOfMemory

from .ledger import LEDGER, Reservation

ALIGNMENT = 64
HUGE_PAGE = 2 << 20
# From here on the heap gives fresh pages each time, and their faults cost as much as a pass over them.
LARGE_BYTES = 30 << 20


def aligned(count: int) -> int:
    return -(-count // ALIGNMENT) * ALIGNMENT


class Buffer:
    """Bytes at a fixed, aligned address, which live as long as this does.

    A GPU's buffers are these too. Their `bytes` and `address` are a copy, made on first use, and `size` needs none.
    """

    __slots__ = ("__weakref__", "_reservation", "address", "bytes", "size")

    def __init__(self, data: NDArray[np.uint8], address: int, reservation: Reservation | None = None) -> None:
        self.bytes, self.address, self.size, self._reservation = data, address, len(data), reservation

    @staticmethod
    def allocate(count: int, purpose: str) -> Buffer:
        """Pages that were just freed, where there are any. The caller must write every byte."""
        if count >= LARGE_BYTES:
            return SPARE_PAGES.lend(count, purpose)
        reservation = Reservation(count, purpose)
        data = np.empty(count + ALIGNMENT, np.uint8)
        address = ctypes.addressof(ctypes.c_char.from_buffer(data.data))
        skip = -address % ALIGNMENT
        return Buffer(data[skip : skip + count], address + skip, reservation)

    @staticmethod
    def holding(data: bytes | memoryview, purpose: str) -> Buffer:
        buffer = Buffer.allocate(len(data), purpose)
        buffer.bytes.data[:] = data
        return buffer

    @staticmethod
    def map(count: int, purpose: str) -> Buffer:
        """Zeros, on huge pages if there are many. A page costs nothing until it is touched."""
        if count < HUGE_PAGE:
            buffer = Buffer.allocate(count, purpose)
            buffer.bytes[:] = 0
            return buffer
        return Pages.map(count, purpose).buffer(count)

    def part(self, start: int, count: int) -> Buffer:
        return Buffer(self.bytes[start : start + count], self.address + start, self._reservation)


class Pages(NamedTuple):
    mapping: mmap.mmap
    reservation: Reservation

    @staticmethod
    def map(count: int, purpose: str) -> Pages:
        reservation = Reservation(count, purpose)
        try:
            mapping = mmap.mmap(-1, count + HUGE_PAGE, mmap.MAP_PRIVATE)
        except OSError:
            raise OutOfMemory(f"the server could not get {count} bytes for {purpose}") from None
        with contextlib.suppress(OSError):  # Not every kernel has them.
            mapping.madvise(mmap.MADV_HUGEPAGE)
        return Pages(mapping, reservation)

    def buffer(self, count: int) -> Buffer:
        whole = Buffer(data := np.frombuffer(self.mapping, np.uint8), data.ctypes.data, self.reservation)
        return whole.part(-whole.address % HUGE_PAGE, count)


class SparePages:
    """The pages of large tensors that were just freed. It takes no lock, as a collection may return some."""

    def __init__(self) -> None:
        self._since: dict[Pages, float] = {}

    def lend(self, count: int, purpose: str) -> Buffer:
        fitting = (pages for pages in reversed(self._since.copy()) if count <= pages.reservation.count <= count * 1.25)
        pages = next((pages for pages in fitting if self._since.pop(pages, None)), None) or Pages.map(count, purpose)
        buffer = pages.buffer(count)
        # Every view has this base, and a view may outlive its buffer.
        weakref.finalize(buffer.bytes.base, self._take_back, pages)
        return buffer

    def _take_back(self, pages: Pages) -> None:
        self._since[pages] = time.monotonic()

    def give_back(self, unused_since: float) -> None:
        for pages, since in self._since.copy().items():
            if since <= unused_since:
                self._since.pop(pages, None)


SPARE_PAGES = SparePages()
LEDGER.keepers.append(SPARE_PAGES.give_back)


def map_together(counts: Sequence[int], purpose: str) -> list[Buffer]:
    """Neighbours in memory, so that small ones get huge pages too."""
    starts = [0, *itertools.accumulate(map(aligned, counts))]
    whole = Buffer.map(starts[-1], purpose)
    return [whole.part(start, count) for start, count in zip(starts, counts, strict=False)]


def check_size(count: int, purpose: str) -> None:
    """Of what one execution needs."""
    LEDGER.limits.check("execution_bytes", count, purpose)


def check_tensor(count: int, purpose: str) -> None:
    LEDGER.limits.check("tensor_bytes", count, purpose)
