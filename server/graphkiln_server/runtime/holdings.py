"""What one client holds on the server."""

from __future__ import annotations

import collections
import secrets
import threading
import time
import weakref
from collections.abc import Iterable

from graphkiln.errors import InvalidArguments, InvalidDataType, InvalidShape, TensorLost
from graphkiln.types import DataType

from .arrays import Array
from .executable import Executable
from .ledger import LEDGER
from .memory import Buffer

UNOWNED_SECONDS = 600
# What a tensor costs besides its data, so that empty ones count too.
TENSOR_OVERHEAD_BYTES = 1024


class Holdings:
    """A handle names an array that never changes, and a write swaps in another.

    So a call that has begun keeps its data, whatever is freed or written meanwhile.
    """

    def __init__(self, *, owned: bool) -> None:
        # Nothing tells us when the user of a plain call is gone, so its tensors expire.
        self._owned = owned
        self._arrays: dict[int, Array] = {}
        self._used_at: dict[int, float] = {}
        self._bytes = 0
        self._lock = threading.Lock()
        self._pins: collections.Counter[str] = collections.Counter()
        self.executables: dict[str, Executable] = {}
        # From a random start, so that a handle from another session or server is not one of these.
        self._next_handle = secrets.randbits(62) + 1
        if not owned:
            threading.Thread(target=self._expire, name="expiry", daemon=True).start()

    def _expire(self) -> None:
        while True:
            time.sleep(UNOWNED_SECONDS / 10)
            with self._lock:
                for handle in [h for h, when in self._used_at.items() if when < time.monotonic() - UNOWNED_SECONDS]:
                    self._remove(handle)

    def _remove(self, handle: int) -> None:
        if array := self._arrays.pop(handle, None):
            self._bytes -= array.buffer.size + TENSOR_OVERHEAD_BYTES
            del self._used_at[handle]

    def __len__(self) -> int:
        with self._lock:
            return len(self._arrays)

    def check_room(self, count: int) -> None:
        LEDGER.limits.check("resident_bytes", self._bytes + count, "this client's tensors")

    def add(self, *arrays: Array) -> range:
        """All or none. Returns their handles."""
        count, now = sum([array.buffer.size + TENSOR_OVERHEAD_BYTES for array in arrays]), time.monotonic()
        with self._lock:
            self.check_room(count)
            handles = range(self._next_handle, self._next_handle + len(arrays))
            self._bytes, self._next_handle = self._bytes + count, handles.stop
            for handle, array in zip(handles, arrays, strict=True):
                self._arrays[handle], self._used_at[handle] = array, now
            return handles

    def get(self, handle: int) -> Array:
        with self._lock:
            if (array := self._arrays.get(handle)) is None:
                raise TensorLost(f"there is no tensor with handle {handle}: it was freed, or is another client's")
            if array.is_spare:
                raise InvalidArguments(f"the tensor with handle {handle} is being overwritten by another call")
            if not self._owned:
                self._used_at[handle] = time.monotonic()
            return array

    def give_up(self, handle: int, array: Array) -> Array:
        """`array` as a spare, if nothing else holds its buffer. The caller must pass its only reference.

        The handle cannot then be used until it is taken back.
        """
        with self._lock:
            if self._arrays.get(handle) is not array or array.room or type(array.buffer) is not Buffer:
                return array
            shared = weakref.ref(array.buffer)
            self._arrays[handle] = array = array._replace(buffer=array.buffer.part(0, array.buffer.size), is_spare=True)
            if buffer := shared():
                self._arrays[handle] = array = array._replace(buffer=buffer, is_spare=False)
            return array

    def take_back(self, handle: int, spare: Array) -> None:
        with self._lock:
            if self._arrays.get(handle) is spare and spare.is_spare:
                self._arrays[handle] = spare._replace(is_spare=False)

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
                self._remove(handle)
            for key in executable_keys:
                self._pins[key] -= 1
                if self._pins[key] <= 0:
                    del self._pins[key]
                    self.executables.pop(key, None)

    def clear(self) -> None:
        with self._lock:
            self._arrays, self._used_at, self._bytes = {}, {}, 0
            self.executables.clear()
