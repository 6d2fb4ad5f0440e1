"""Choosing between a kernel's variants, by timing each on the first call of about that size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cuda

from ..disk import DiskCache
from .device import Device, ok
from .launches import Graph, Launch, Slots

# A short kernel is timed in a chain that takes about this long, so that the launch itself does not count.
CHAIN_MILLISECONDS, LONGEST_CHAIN = 0.5, 16
TRIALS = 3


class Tuner:
    def __init__(self, device: Device, stream: Any, disk: DiskCache, key: str) -> None:
        self._device, self._stream, self._disk, self._key = device, stream, disk, key
        self._events = [ok(cuda.cuEventCreate(0)) for _ in range(2)]
        self._choices: dict[tuple[object, ...], int] = cached[0] if (cached := disk.read(key)) else {}
        self._saved = len(self._choices)

    def choose(self, kernel: str, candidates: Sequence[Launch], slots: Slots) -> Launch:
        """They run on whatever their buffers hold, and leave nonsense in their result."""
        if len(candidates) == 1:
            return candidates[0]
        case = (kernel, len(candidates), *(int(slots[slot]).bit_length() for slot in candidates[0].binding.numbers))
        if case not in self._choices:
            times = [self._milliseconds(launch, slots) for launch in candidates]
            self._choices[case] = times.index(min(times))
        return candidates[self._choices[case]]

    def save(self) -> None:
        if self._saved != len(self._choices):
            self._saved = len(self._choices)
            self._disk.write(self._key, self._choices)

    def _milliseconds(self, launch: Launch, slots: Slots) -> float:
        once = min(self._time(launch, slots) for _ in range(2))  # The first may have had to load the code.
        length = min(math.floor(CHAIN_MILLISECONDS / max(once, 1e-3)), LONGEST_CHAIN)
        if length < 2:
            return once
        chain = Graph(self._device, [launch] * length, slots)
        return min(self._time(chain, slots) for _ in range(TRIALS)) / length

    def _time(self, work: Launch | Graph, slots: Slots) -> float:
        start, end = self._events
        ok(cuda.cuEventRecord(start, self._stream))
        work.start(slots, self._stream)
        ok(cuda.cuEventRecord(end, self._stream))
        ok(cuda.cuEventSynchronize(end))
        return float(ok(cuda.cuEventElapsedTime(start, end)))
