"""Tensors coming in and going out in chunks."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from graphkiln import wire
from graphkiln.errors import InvalidArguments
from graphkiln.types import DataType
from graphkiln.v1 import graph_pb2
from graphkiln.v1.service_pb2 import DownloadResponse, UploadRequest, UploadResponse

from ..runtime.arrays import Array
from ..runtime.holdings import Holdings
from ..runtime.memory import Buffer, check_tensor
from ..runtime.registry import Registry

T = TypeVar("T")


def header(array: Array, port: int = 0, **content: object) -> graph_pb2.Tensor:
    return graph_pb2.Tensor(id=port, data_type=array.dtype.number, dims=array.shape, **content)  # type: ignore[arg-type]


def decode_tensor(message: graph_pb2.Tensor, holdings: Holdings) -> Array:
    if message.handle:
        return holdings.get(message.handle)
    try:
        dtype, shape, data = wire.decode_content(message)
    except InvalidArguments as error:
        raise InvalidArguments(f"tensor {message.id}: {error}") from None
    check_tensor(len(data), "an input")
    buffer = Buffer.holding(data, "an input")
    return Array.strided(dtype, shape, buffer, steps) if (steps := message.strides) else Array(dtype, shape, buffer)


class Upload:
    """The size comes first, and nothing is visible until every byte has come."""

    def __init__(self, first: UploadRequest, holdings: Holdings, registry: Registry, coming: int = 0) -> None:
        """`coming` is the size of the same client's other uploads that are under way."""
        if not first.HasField("tensor"):
            raise InvalidArguments("the first message of an upload must describe the tensor")
        dtype, shape = DataType(first.tensor.data_type), tuple(first.tensor.dims)
        self._holdings, self._registry, self._handle = holdings, registry, first.tensor.handle
        if self._handle:
            holdings.check_fit(self._handle, dtype, shape)
        self._strides = tuple(first.tensor.strides)
        if self._strides and first.constant:
            raise InvalidArguments("a constant is named by its row-major bytes, so it cannot come with strides")
        self.size, label = wire.byte_count(dtype, shape, self._strides), f"{dtype}{list(shape)}"
        check_tensor(self.size, label)
        holdings.check_room(coming + (0 if self._handle else self.size))
        # Most constants are dropped once they are packed, and mapped pages then go back to the system.
        allocate = Buffer.map if first.constant else Buffer.allocate
        self._array = Array(dtype, shape, allocate(self.size, label))
        self._digest = hashlib.sha256() if first.constant else None
        self._received = 0

    @property
    def is_complete(self) -> bool:
        return self._received == self.size

    def add(self, chunk: bytes) -> None:
        start, self._received = self._received, self._received + len(chunk)
        if self._received > self.size:
            raise self._wrong_length()
        self._array.buffer.bytes.data[start : self._received] = chunk
        self._registry.counts["uploaded_bytes"] += len(chunk)
        if self._digest:
            self._digest.update(chunk)

    def _wrong_length(self) -> InvalidArguments:
        return InvalidArguments(f"{self._array} takes {self.size} bytes, but {self._received} came")

    def finish(self) -> UploadResponse:
        if not self.is_complete:
            raise self._wrong_length()
        array = Array.strided(*self._array[:3], self._strides)
        if self._digest:
            array = array._replace(buffer=self._registry.share_constant(self._digest.digest(), array.buffer))
        if self._handle:
            self._holdings.replace(self._handle, array)
        return UploadResponse(
            tensor=header(array, handle=self._handle or self._holdings.add(array)[0], new=not self._handle)
        )


def download(array: Array, strides: Sequence[int] = ()) -> Iterator[tuple[DownloadResponse, bool]]:
    """Each message, and whether more follow."""
    data = array.with_strides(strides).bytes
    for start in range(0, max(len(data), 1), wire.CHUNK_BYTES):
        end = start + wire.CHUNK_BYTES
        yield (
            DownloadResponse(tensor=None if start else header(array, strides=strides), chunk=data[start:end].tobytes()),
            end < len(data),
        )


def unless_stalled(messages: Iterable[T], registry: Registry, abort: Callable[[], object]) -> Iterator[T]:
    """A call's messages. It has a thread and a tensor, so it is ended if they stop flowing."""

    def abort_if_stalled() -> None:
        if time.monotonic() - latest > registry.limits.stall_seconds:
            abort()

    latest = time.monotonic()
    registry.chores.add(abort_if_stalled)
    try:
        for message in messages:
            latest = time.monotonic()
            yield message
    finally:
        registry.chores.discard(abort_if_stalled)
