"""What one client holds on the server."""

from __future__ import annotations

import collections
import secrets
import threading
import time
from collections.abc import Iterable, MutableMapping

import cachetools

from graphkiln.errors import InvalidDataType, InvalidShape, TensorLost
from graphkiln.types import DataType

from .arrays import Array
from .executable import Executable

UNOWNED_SECONDS = 600


class Holdings:
    """A handle names an array that never changes, and a write swaps in another.

    So a call that has begun keeps its data, whatever is freed or written meanwhile.
    """

    def __init__(self, *, owned: bool) -> None:
        # Nothing tells us when the user of a plain call is gone, so its tensors expire.
        self._owned = owned
        self._arrays: MutableMapping[int, Array] = {} if owned else cachetools.TTLCache(float("inf"), UNOWNED_SECONDS)
        self._lock = threading.Lock()
        self._pins: collections.Counter[str] = collections.Counter()
        self.executables: dict[str, Executable] = {}
        # From a random start, so that a handle from another session or server is not one of these.
        self._next_handle = secrets.randbits(62) + 1
        if not owned:
            threading.Thread(target=self._expire, name="expiry", daemon=True).start()

    def _expire(self) -> None:
        """The cache drops what has expired only when it is used, and no further call may come."""
        assert isinstance(self._arrays, cachetools.TTLCache)
        while True:
            time.sleep(UNOWNED_SECONDS / 10)
            with self._lock:
                self._arrays.expire()

    def __len__(self) -> int:
        with self._lock:
            return len(self._arrays)

    def add(self, array: Array) -> int:
        with self._lock:
            self._next_handle += 1
            self._arrays[self._next_handle] = array
            return self._next_handle

    def get(self, handle: int) -> Array:
        with self._lock:
            if (array := self._arrays.get(handle)) is None:
                raise TensorLost(f"there is no tensor with handle {handle}: it was freed, or is another client's")
            self._arrays[handle] = array  # Using it starts its time again.
            return array

    def check_fit(self, handle: int, dtype: DataType, shape: tuple[int, ...]) -> None:
        old = self.get(handle)
        if (old.dtype, old.shape) != (dtype, shape):
            error = InvalidShape if old.dtype is dtype else InvalidDataType
            raise error(f"a resident tensor of {old} cannot be overwritten with {dtype}{list(shape)}")

    def replace(self, handle: int, array: Array) -> None:
        with self._lock:
            if handle in self._arrays:
                self._arrays[handle] = array

    def pin(self, executable: Executable) -> None:
        if self._owned:
            with self._lock:
                self._pins[executable.key] += 1
                self.executables[executable.key] = executable

    def free(self, handles: Iterable[int], executable_keys: Iterable[str]) -> None:
        with self._lock:
            for handle in handles:
                self._arrays.pop(handle, None)
            for key in executable_keys:
                self._pins[key] -= 1
                if self._pins[key] <= 0:
                    del self._pins[key]
                    self.executables.pop(key, None)

    def clear(self) -> None:
        with self._lock:
            self._arrays.clear()
            self.executables.clear()
