"""Moving arrays to the server and back, a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import wire
from ._framing import Chunk
from ._session import Session
from ._waiting import Waiter
from .strides import Order, zeros
from .types import DataType
from .v1 import graph_pb2
from .v1.service_pb2 import DownloadRequest, SessionRequest, UploadRequest

# glibc gives free memory back to the system once there is twice the largest block that it has seen freed. With only
# chunks to go by, it would do that after each one, and the page faults would take a third of a download's time.
_HEAP_PRIMER_BYTES = 8 << 20


class Handle:
    """A tensor on the server. It is freed with the next request after this is released or collected."""

    __slots__ = ("message", "number", "session")

    def __init__(self, session: Session, message: graph_pb2.Tensor) -> None:
        self.session, self.message, self.number = session, message, message.handle

    @property
    def dtype(self) -> np.dtype[Any]:
        return DataType(self.message.data_type).numpy

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.message.dims)

    def release(self) -> None:
        number, self.number = self.number, 0
        if number:
            self.session.stream.freed_handles.append(number)
            self.session.anchors.discard(number)

    __del__ = release


def _counted_chunks(array: NDArray[Any], advance: Callable[[int], None] | None) -> Iterator[Chunk]:
    for piece in wire.chunks(array):
        yield piece
        if advance:
            advance(len(piece))


async def upload(
    session: Session,
    array: NDArray[Any],
    waiter: Waiter,
    *,
    constant: bool = False,
    over: int = 0,
    order: Order = (),
    advance: Callable[[int], None] | None = None,
) -> graph_pb2.Tensor:
    """Into a new tensor, or `over` the one with that handle."""
    header = wire.header(array)
    array = wire.in_order(array, order, header)
    if over:
        header.handle = over
    request = SessionRequest(upload=UploadRequest(tensor=header, constant=constant))
    return (await session.call(request, waiter, chunks=_counted_chunks(array, advance))).upload.tensor


async def download(handle: Handle, waiter: Waiter, array: NDArray[Any] | None = None) -> NDArray[Any]:
    """Straight into a new array, or into the given one, which must be dense and row-major."""
    array = np.empty(handle.shape, handle.dtype) if array is None else array
    await _download_bytes(DownloadRequest(handle=handle.number), handle.session, waiter, wire.bytes_of(array))
    return array


async def download_strided(handle: Handle, waiter: Waiter, strides: Sequence[int]) -> NDArray[Any]:
    array = zeros(handle.dtype, handle.shape, strides)
    request = DownloadRequest(handle=handle.number, strides=strides)
    await _download_bytes(request, handle.session, waiter, wire.bytes_of(np.asarray(array.base)))
    return array


async def _download_bytes(request: DownloadRequest, session: Session, waiter: Waiter, destination: memoryview) -> None:
    done = 0
    if len(destination) > _HEAP_PRIMER_BYTES:
        np.empty(_HEAP_PRIMER_BYTES, np.uint8)

    def store(chunk: Chunk) -> None:
        nonlocal done
        destination[done : done + len(chunk)] = chunk
        done += len(chunk)

    await session.call(SessionRequest(download=request), waiter, store=store)
