"""Tensors that live on the server."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from ._arrays import Data, as_array
from ._connection import Connection
from ._session import Session
from ._stream import ConnectionLostError
from ._transfers import Handle, download, upload
from ._waiting import Future, Waiter, awaitable, blocking
from .errors import InvalidArguments, TensorLost
from .printing import described

T = TypeVar("T")


class BaseRemoteTensor:
    __slots__ = ("_borrowers", "_connection", "_handle")

    def __init__(self, connection: Connection, handle: Handle) -> None:
        self._connection, self._handle = connection, handle
        self._borrowers: set[Future] = set()
        handle.session.anchors.add(handle.number)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._handle.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._handle.shape

    def _number_in(self, session: Session) -> int:
        if not self._handle.number:
            raise TensorLost(f"{self!r} was freed")
        if session is not self._handle.session or session.stream.failure:
            raise TensorLost(f"{self!r} belongs to another client, or to a connection that has ended; upload it again")
        return self._handle.number

    def _lend(self, call: Future) -> None:
        """To a call of `map`, which is sent some time after its source has gone on, and may have changed this."""
        self._borrowers.add(call)
        call.add_done_callback(self._borrowers.discard)

    async def _take_back(self, waiter: Waiter) -> None:
        for call in self._borrowers.copy():
            if not self._handle.session.stream.failure:  # In a forked child, the call would never end.
                await waiter.until_any(call)

    async def _unless_lost(self, transfer: Awaitable[T]) -> T:
        try:
            return await transfer
        except ConnectionLostError as error:
            raise TensorLost(f"{self!r} is gone, as {error}") from None

    async def _numpy(self, *, timeout: float | None = None) -> NDArray[Any]:
        """A copy of the data."""
        self._number_in(self._handle.session)
        return await self._unless_lost(download(self._handle, self._connection.waiter(timeout)))

    async def _write(self, array: Data, *, timeout: float | None = None) -> None:
        """Replace the data by an array of the same shape. Calls under way keep the old data."""
        waiter, session = self._connection.waiter(timeout), self._handle.session
        data = as_array(array, f"the data for {self!r}", self.dtype)
        await self._take_back(waiter)
        await self._unless_lost(upload(session, data, waiter, over=self._number_in(session)))

    async def _free(self) -> None:
        """Free it now. One that is only collected goes with the client's next call."""
        if self._borrowers:
            await self._take_back(self._connection.waiter(None))
        self._handle.release()
        self._handle.session.stream.flush()

    def __reduce__(self) -> NoReturn:
        raise InvalidArguments(f"{self!r} cannot be copied or pickled; `numpy()` gives a copy of its data")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise InvalidArguments(f"{self!r} is on the server; `numpy()` fetches its data")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({described(self)})"


class RemoteTensor(BaseRemoteTensor):
    """A tensor on the server. It is freed when it is collected, and is lost if the connection is."""

    __slots__ = ()
    numpy = blocking(BaseRemoteTensor._numpy)
    write = blocking(BaseRemoteTensor._write)
    free = blocking(BaseRemoteTensor._free)


class AsyncRemoteTensor(BaseRemoteTensor):
    """A `RemoteTensor` of an `AsyncClient`."""

    __slots__ = ()
    numpy = awaitable(BaseRemoteTensor._numpy)
    write = awaitable(BaseRemoteTensor._write)
    free = awaitable(BaseRemoteTensor._free)
