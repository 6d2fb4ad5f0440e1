"""Tensors in the server's memory."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphkiln import strides
from graphkiln.errors import InvalidArguments, InvalidShape
from graphkiln.strides import Order
from graphkiln.types import DataType

from .engine import Engine
from .memory import Buffer, check_tensor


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
    order: Order = ()
    room: Room | None = None
    is_spare: bool = False  # Whether it was given to one call to overwrite, which nothing else can see.

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @staticmethod
    def strided(dtype: DataType, shape: tuple[int, ...], buffer: Buffer, steps: Sequence[int]) -> Array:
        """From a caller's memory, which is kept if it is dense. No steps means row-major."""
        order = strides.nearest_order(shape, steps) if steps else ()
        if not steps or strides.is_dense(shape, steps, order):
            return Array(dtype, shape, buffer, order)
        check_tensor(count := math.prod(shape) * dtype.numpy.itemsize, "a strided tensor")
        dense = Array(dtype, shape, Buffer.allocate(count, "a strided tensor"), order)
        dense._view(dense.buffer)[...] = dense._view(buffer, steps)
        return dense

    def _view(self, buffer: Buffer, steps: Sequence[int] = ()) -> NDArray[Any]:
        bits = np.dtype(f"u{self.dtype.numpy.itemsize}")
        return strides.view(buffer.bytes, bits, self.shape, steps or strides.dense_strides(self.shape, self.order))

    def with_strides(self, steps: Sequence[int]) -> Buffer:
        """As a caller's memory, with zeros in any gaps. No steps means row-major."""
        if not steps:
            return self.in_order().buffer
        count = strides.element_count(self.shape, steps) * self.dtype.numpy.itemsize
        if strides.is_dense(self.shape, steps, self.order):
            return self.buffer
        if strides.overlaps(self.shape, steps):
            raise InvalidArguments(f"with strides {list(steps)}, the elements of {self} would overlap")
        check_tensor(count, "a reordered tensor")
        buffer = (Buffer.allocate if count == self.buffer.size else Buffer.map)(count, "a reordered tensor")
        self._view(buffer, steps)[...] = self._view(self.buffer)
        return buffer

    def in_order(self, order: Order = ()) -> Array:
        if order == self.order:
            return self
        buffer = self.with_strides(strides.dense_strides(self.shape, order))
        return Array(self.dtype, self.shape, buffer, order, self.room if buffer is self.buffer else None)

    def for_port(self, order: Order) -> Array:
        """`in_order`, for a tensor that may well be given again."""
        if order == self.order:
            return self
        wanted = (self.shape, self.order, order)
        asked, moved = _REORDERED.get(self.buffer, (None, self))
        if asked != wanted or moved.dtype is not self.dtype:
            moved = self.in_order(order)
            if moved.buffer is not self.buffer:
                _REORDERED[self.buffer] = (wanted, moved)
        return moved

    def extended(self, shape: tuple[int, ...], count: int, engine: Engine) -> Array:
        """A longer array that starts with this one's bytes. They are copied only when the room runs out."""
        room, old = self.room, self.buffer
        if room is None or room.engine is not engine or not room.claim(old.size, count):
            room = Room(engine, engine.allocate(2 * count, "a growing tensor"), count)
            engine.copy(old, room.buffer)
        return Array(self.dtype, shape, room.buffer.part(0, count), self.order, room)


# The latest reordered copy of each buffer, for as long as the buffer lives.
_REORDERED: weakref.WeakKeyDictionary[Buffer, tuple[object, Array]] = weakref.WeakKeyDictionary()


def stack(arrays: Sequence[Array]) -> Array:
    """Along a new first axis."""
    first = arrays[0]
    if other := next((array for array in arrays if array[:2] != first[:2]), None):
        raise InvalidShape(f"a loop cannot stack the results {first} and {other} of its steps")
    buffer = Buffer.allocate(len(arrays) * first.buffer.size, "a loop's results")
    np.concatenate([array.buffer.bytes for array in arrays], out=buffer.bytes)
    return Array(first.dtype, (len(arrays), *first.shape), buffer)
