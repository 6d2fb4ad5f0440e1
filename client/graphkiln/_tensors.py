"""Tensors that live on the server, and moving arrays there and back."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import wire
from ._session import Deadline, Session
from .errors import InvalidArguments, TensorLost
from .types import DataType
from .v1 import graph_pb2
from .v1.service_pb2 import DownloadRequest, SessionRequest, SessionResponse, UploadRequest


def as_array(value: ArrayLike, label: str) -> NDArray[Any]:
    try:
        return np.asarray(value)
    except (ValueError, TypeError) as error:
        raise InvalidArguments(f"{label} is not an array: {error}") from None


def upload(
    session: Session, array: NDArray[Any], deadline: Deadline, *, constant: bool = False, handle: int = 0
) -> graph_pb2.Tensor:
    header, pieces = wire.header(array), wire.chunks(array)
    if handle:
        header.handle = handle
    first = SessionRequest(upload=UploadRequest(tensor=header, constant=constant, chunk=next(pieces)))
    rest = (SessionRequest(upload=UploadRequest(chunk=piece)) for piece in pieces)
    return session.call(first, deadline, chunks=rest if array.nbytes > wire.CHUNK_BYTES else None).upload.tensor


class RemoteTensor:
    """A tensor on the server. It is freed when it is collected, and is lost if the connection is."""

    __slots__ = ("_handle", "_message", "_owner", "_session")

    def __init__(self, session: Session, message: graph_pb2.Tensor, owner: object = None) -> None:
        self._owner = owner  # Keeps the client, and so the connection, from being collected.
        self._session, self._message, self._handle = session, message, message.handle

    @property
    def dtype(self) -> np.dtype[Any]:
        return DataType(self._message.data_type).numpy

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._message.dims)

    def handle_in(self, session: Session) -> int:
        if not self._handle:
            raise TensorLost(f"{self!r} was freed")
        if session is not self._session or session.failure:
            raise TensorLost(f"{self!r} belongs to another connection, or to one that has ended")
        return self._handle

    def numpy(self, *, timeout: float | None = None) -> NDArray[Any]:
        """A copy of the data."""
        return self.download(np.empty(self.shape, self.dtype), Deadline(timeout))

    def download(self, array: NDArray[Any], deadline: Deadline) -> NDArray[Any]:
        destination, done = np.asarray(array).reshape(-1).view(np.uint8).data, 0

        def store(reply: SessionResponse) -> None:
            nonlocal done
            chunk = reply.download.chunk
            destination[done : done + len(chunk)] = chunk
            done += len(chunk)

        request = SessionRequest(download=DownloadRequest(handle=self.handle_in(self._session)))
        self._session.call(request, deadline, on_reply=store)
        return array

    def write(self, array: ArrayLike, *, timeout: float | None = None) -> None:
        """Replace the data by an array of the same type and shape. Calls under way keep the old data."""
        upload(self._session, as_array(array, "the data"), Deadline(timeout), handle=self.handle_in(self._session))

    def free(self) -> None:
        """Free it now. One that is only collected goes with the client's next call."""
        free_soon([self], self._session)

    def forget(self) -> None:
        """Note that the server has freed it."""
        self._handle = 0

    def __del__(self) -> None:
        handle, self._handle = self._handle, 0
        if handle:
            self._session.freed_handles.append(handle)

    def __reduce__(self) -> NoReturn:
        # A second object with this handle would free the tensor when it was collected.
        raise InvalidArguments(f"{self!r} cannot be copied or pickled; `numpy()` gives a copy of its data")

    def __repr__(self) -> str:
        return f"RemoteTensor({DataType(self._message.data_type)}{list(self.shape)})"


def free_soon(tensors: Collection[RemoteTensor], session: Session) -> None:
    """Tell the server now, without waiting for it."""
    for tensor in tensors:
        tensor.__del__()
    if tensors:
        session.flush()
