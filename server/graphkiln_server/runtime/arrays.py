"""Tensors in the server's memory."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphkiln.errors import InvalidShape
from graphkiln.types import DataType

from .engine import Engine
from .memory import Buffer


class Room:
    """A buffer that arrays grow into. Each is a prefix of it, and only the longest may grow."""

    def __init__(self, engine: Engine, buffer: Buffer, used: int) -> None:
        self.engine, self.buffer, self._used, self._lock = engine, buffer, used, threading.Lock()

    def claim(self, old_count: int, new_count: int) -> bool:
        with self._lock:
            if fits := self._used == old_count and new_count <= self.buffer.size:
                self._used = new_count
            return fits


class Array(NamedTuple):
    """A dense tensor. Once it is filled, it never changes."""

    dtype: DataType
    shape: tuple[int, ...]
    buffer: Buffer
    outermost: int = 0  # The axis that lies outermost in memory. The others keep their order.
    room: Room | None = None

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def _view(self) -> NDArray[Any]:
        axis, shape = self.outermost, self.shape
        elements = self.buffer.bytes.view(f"u{self.dtype.numpy.itemsize}")
        return np.moveaxis(elements.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis)

    def with_outermost(self, axis: int) -> Array:
        if axis == self.outermost:
            return self
        moved = Array(self.dtype, self.shape, Buffer.allocate(self.buffer.size, "a reordered tensor"), axis)
        moved._view()[...] = self._view()
        return moved

    def extended(self, shape: tuple[int, ...], count: int, engine: Engine) -> Array:
        """A longer array that starts with this one's bytes. They are copied only when the room runs out."""
        room, old = self.room, self.buffer
        if room is None or room.engine is not engine or not room.claim(old.size, count):
            room = Room(engine, engine.allocate(2 * count, "a growing tensor"), count)
            engine.copy(old, room.buffer)
        return Array(self.dtype, shape, room.buffer.part(0, count), self.outermost, room)


def stack(arrays: Sequence[Array]) -> Array:
    """Along a new first axis."""
    first = arrays[0]
    if other := next((array for array in arrays if array[:2] != first[:2]), None):
        raise InvalidShape(f"a loop cannot stack the results {first} and {other} of its steps")
    buffer = Buffer.allocate(len(arrays) * first.buffer.size, "a loop's results")
    np.concatenate([array.buffer.bytes for array in arrays], out=buffer.bytes)
    return Array(first.dtype, (len(arrays), *first.shape), buffer)
