"""An entry for each call, plain or in a session. Logs, metrics and traces are made from it when the call ends."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from graphkiln.errors import Internal

from ..runtime.catalog import Catalog, name_in

log = logging.getLogger(__name__)

OK = "OK"
_LEVELS = {OK: logging.DEBUG, Internal.reason: logging.ERROR}
_TRACE_ID = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")


@dataclass(eq=False, slots=True)
class Entry:
    method: str
    caller: str  # The id of the session, or of a plain call.
    number: int | None  # Within the session.
    traceparent: str
    executable_id: str = ""
    started: float = 0
    # The rest is known when it has ended.
    seconds: float = 0
    reason: str = OK
    message: str = ""
    model: str = ""

    @property
    def request_id(self) -> str:
        return self.caller if self.number is None else f"{self.caller}/{self.number}"


class Journal:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.observers: list[Callable[[Entry], None]] = [_log]
        self.under_way: set[Entry] = set()
        self.last_ended = time.monotonic()

    def begin(self, entry: Entry) -> Entry:
        entry.started = time.monotonic()
        self.under_way.add(entry)
        return entry

    def end(self, entry: Entry, reason: str = OK, message: str = "") -> None:
        self.last_ended = time.monotonic()
        self.under_way.discard(entry)
        entry.seconds, entry.reason, entry.message = self.last_ended - entry.started, reason, message
        # Only the operator's names become labels, so no client can add to them.
        if (name := name_in(entry.executable_id)) in self._catalog.models:
            entry.model = name
        for observe in self.observers:
            observe(entry)


def _log(entry: Entry) -> None:
    level = _LEVELS.get(entry.reason, logging.INFO)
    if log.isEnabledFor(level):
        trace = _TRACE_ID.match(entry.traceparent)
        fields = {
            "request_id": entry.request_id,
            "method": entry.method,
            "model": entry.model,
            "reason": entry.reason,
            "seconds": round(entry.seconds, 6),
            "trace_id": trace[1] if trace else "",
        }
        # A client's text is quoted, so that it cannot start a line of its own.
        detail = f": {entry.message!r}" if entry.message else ""
        text = "%s %r ended with %s after %.1f ms%s"
        log.log(level, text, entry.method, entry.request_id, entry.reason, entry.seconds * 1e3, detail, extra=fields)
