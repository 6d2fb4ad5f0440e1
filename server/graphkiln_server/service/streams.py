"""What surrounds a session: the journal of its calls, and the advice to move."""

from __future__ import annotations

import math
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from graphkiln.errors import Cancelled, PermissionDenied
from graphkiln.v1.service_pb2 import MOVE_REBALANCE, MOVE_STOPPING, SessionRequest, SessionResponse

from .failures import encode_error
from .journal import Entry, Journal
from .settings import Settings

# The journal uses the names of the plain calls.
_METHODS = {field.name: field.name.title() for field in SessionRequest.DESCRIPTOR.oneofs_by_name["call"].fields}
NEED_A_COMPILER = ("Compile", "Partition")
NO_COMPILER = "this server only runs the models that it was started with (--no-client-compiles)"


class Stream:
    """It stands between gRPC and the session, and sees each request and each reply."""

    def __init__(
        self,
        opening: Entry,
        send: Callable[[SessionResponse], None],
        journal: Journal,
        settings: Settings,
        stopping: threading.Event,
    ) -> None:
        self._opening, self._send, self._journal, self._stopping = opening, send, journal, stopping
        self._sending = threading.Lock()
        self._entries: dict[int, Entry] = {}
        self._refused = () if settings.client_compiles else NEED_A_COMPILER
        # Clients that came together should not all move together.
        self._move_at = time.monotonic() + (settings.rotate_seconds * random.uniform(0.8, 1) or math.inf)

    def requests(self, requests: Iterable[SessionRequest]) -> Iterator[SessionRequest]:
        for request in requests:
            kind = request.WhichOneof("call")
            if kind == "cancel":
                self._abandon(request.id, "the client gave up")
            elif kind and request.id not in self._entries and (kind != "upload" or request.upload.HasField("tensor")):
                method, traceparent = _METHODS[kind], request.trace_context or self._opening.traceparent
                executable_id = request.execute.executable_id if kind == "execute" else ""
                entry = Entry(method, self._opening.caller, request.id, traceparent, executable_id)
                self._entries[request.id] = self._journal.begin(entry)
            if kind and _METHODS[kind] in self._refused:
                self.send(SessionResponse(id=request.id, error=encode_error(PermissionDenied(NO_COMPILER))))
                request.ClearField(kind)  # Its frees are still done.
            yield request

    def send(self, response: SessionResponse) -> None:
        if self._stopping.is_set():
            response.move = MOVE_STOPPING
        elif time.monotonic() > self._move_at:
            response.move = MOVE_REBALANCE
        # Taken first, as a client that has its reply may hang up or use the id again.
        entry = None if response.more else self._entries.pop(response.id, None)
        with self._sending:
            self._send(response)
        if entry and response.HasField("error"):
            self._journal.end(entry, response.error.reason, response.error.message)
        elif entry:
            self._journal.end(entry)

    def _abandon(self, number: int, cause: str) -> None:
        if entry := self._entries.pop(number, None):
            self._journal.end(entry, Cancelled.reason, cause)

    def close(self) -> None:
        for number in list(self._entries):
            self._abandon(number, "the session ended")
