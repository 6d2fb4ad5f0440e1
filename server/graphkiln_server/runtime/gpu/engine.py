"""The GPU engine."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Callable, Mapping, Sequence

from ...compiler.cuda import CudaBackend
from ...compiler.plan import Stage
from ..disk import DiskCache
from ..engine import Engine
from ..memory import Buffer
from .device import Device
from .memory import DeviceBuffer
from .queue import Queue
from .stage import DeviceStage


class GpuEngine:
    def __init__(self, device: Device, disk: DiskCache, key_of: Callable[[Engine, bytes], str]) -> None:
        description = device.description
        self.name = f"gpu:{description.number}"
        self.backend = CudaBackend(description.target, importlib.metadata.version("triton"))
        self._queue = Queue(device, disk, "tiles-" + key_of(self, description.model.encode()))
        self.memory = self._queue.memory

    def load(self, stage: Stage, objects: Mapping[str, bytes], constants: Sequence[Buffer]) -> DeviceStage:
        return DeviceStage(self._queue, stage, objects, constants)

    def allocate(self, count: int, purpose: str) -> Buffer:
        return self.memory.allocate(count, purpose)

    def allocate_constants(self, counts: Sequence[int]) -> list[Buffer]:
        return [self.memory.allocate(count, "the packed weights") for count in counts]

    def copy(self, source: Buffer, destination: Buffer) -> None:
        assert isinstance(destination, DeviceBuffer)
        self.memory.copy(source, destination)
