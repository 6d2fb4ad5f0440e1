"""The one place where an exception becomes something to tell the client."""

from __future__ import annotations

import logging

from graphkiln.errors import Error, Internal, OutOfMemory, Overloaded
from graphkiln.v1 import service_pb2

log = logging.getLogger(__name__)

# gRPC drops a status whose trailers pass 8 KB, and a byte may take three to encode.
MAX_MESSAGE_BYTES = 2000


def as_error(exception: Exception) -> Error:
    if isinstance(exception, Error):
        # Its frames hold the call's tensors, and often the error itself, which would leave them to the collector.
        return exception.with_traceback(None)
    if isinstance(exception, MemoryError):
        return OutOfMemory("the server ran out of memory")
    if isinstance(exception, RecursionError):
        return Overloaded("the graph's expressions are nested too deeply for this server")
    log.error("a call failed", exc_info=exception)
    return Internal(f"a fault in graphkiln ({type(exception).__name__}); the server's log has the details")


def encode_error(error: Error) -> service_pb2.Error:
    text = str(error).encode(errors="replace")
    shortened = text if len(text) <= MAX_MESSAGE_BYTES else text[:MAX_MESSAGE_BYTES] + b"..."
    return service_pb2.Error(reason=error.reason, message=shortened.decode(errors="ignore"))
