"""The server's GPUs. Nothing of CUDA is imported, and no device is touched, until somebody asks."""

from __future__ import annotations

import importlib.util
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from graphkiln.errors import Internal, InvalidArguments, Unimplemented

from ..disk import DiskCache
from ..engine import Engine

if TYPE_CHECKING:
    from ..registry import Registry
    from .device import Description

# The first with bf16 and tf32 tensor cores, and asynchronous copies.
LEAST_CAPABILITY = 80


def _find() -> list[Description]:
    for module in ("triton", "cuda", "cuda.bindings"):
        if not importlib.util.find_spec(module):
            raise Unimplemented(
                "the GPU engine is not installed on this server: `pip install '.[cuda]'` in its repository"
            )
    from .device import Description, count_devices  # noqa: PLC0415

    if not (count := count_devices()):
        raise Unimplemented("the GPU engine needs an NVIDIA GPU, and this server's driver finds none")
    return [Description(number) for number in range(count)]


class Gpus:
    def __init__(self, registry: Registry, disk: DiskCache) -> None:
        self._registry, self._disk = registry, disk
        self.on_failure: Callable[[], None] = lambda: None  # After this, only a new process can use that GPU.
        self._lock = threading.RLock()
        self._engines: dict[int, Engine] = {}
        self._passed: set[int] = set()
        self._is_checking = False
        self._refusals: dict[int, str] = {}

    def describe(self) -> list[str]:
        try:
            return list(map(str, _find()))
        except (Unimplemented, Internal):
            return []

    def engine(self, number: int) -> Engine:
        if number not in self._passed:
            with self._lock:
                if number not in self._engines:
                    self._engines[number] = self._start(number)
                # The check's own executable asks for the engine, when it is read from the disk.
                if number not in self._passed and not self._is_checking:
                    self._check(number)
        return self._engines[number]

    def _start(self, number: int) -> Engine:
        if number >= len(found := _find()):
            raise InvalidArguments(f"there is no GPU {number}: this server has {len(found)}, counted from 0")
        if (capability := found[number].target.capability) < LEAST_CAPABILITY:
            raise Unimplemented(
                f"GPU {number} is sm_{capability}, and the GPU engine needs sm_{LEAST_CAPABILITY} or later"
            )
        from .device import Device  # noqa: PLC0415
        from .engine import GpuEngine  # noqa: PLC0415

        return GpuEngine(Device(found[number], lambda: self.on_failure()), self._disk, self._registry.key_of)

    def _check(self, number: int) -> None:
        from .check import check_engine  # noqa: PLC0415

        if number in self._refusals:
            raise Internal(self._refusals[number])
        self._is_checking = True
        try:
            check_engine(self._engines[number], self._registry)
        except Internal as error:  # Anything else, such as a lack of memory, may pass.
            self._refusals[number] = str(error)
            raise
        finally:
            self._is_checking = False
        self._passed.add(number)
