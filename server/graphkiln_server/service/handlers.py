"""graphkiln's own service, as gRPC calls it."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

import grpc

from graphkiln import wire
from graphkiln.errors import Error, PermissionDenied
from graphkiln.v1 import service_pb2 as messages

from ..runtime.holdings import Holdings
from ..runtime.registry import Registry
from . import methods, transfers
from .execution import Execution
from .journal import Entry, Journal
from .methods import plain
from .operations import Operations
from .session import Backlog, Session
from .settings import Settings
from .streams import NEED_A_COMPILER, NO_COMPILER, Stream

_SERVICE = messages.DESCRIPTOR.services_by_name["GraphService"]


def service_handler(
    registry: Registry, settings: Settings, journal: Journal, stopping: threading.Event
) -> grpc.GenericRpcHandler:
    holdings, backlog = Holdings(owned=False), Backlog(registry.limits)
    operations, parse = Operations(registry, holdings), methods.parser(_SERVICE.methods_by_name["Session"])

    def execute(request: messages.ExecuteRequest, context: grpc.ServicerContext, entry: Entry) -> Any:
        entry.executable_id, response = request.executable_id, messages.ExecuteResponse()
        Execution(request, registry, holdings).run(methods.cancellation_of(context), response)
        return response

    def upload(requests: Iterator[messages.UploadRequest], context: grpc.ServicerContext, _: Entry) -> Any:
        requests = transfers.unless_stalled(requests, registry, context.cancel)
        first = next(requests, messages.UploadRequest())
        transfer = transfers.Upload(first, holdings, registry)
        for request in itertools.chain([first], requests):
            transfer.add(request.chunk)
        return transfer.finish()

    def download(request: messages.DownloadRequest, context: grpc.ServicerContext, _: Entry) -> Any:
        replies = (message for message, _ in transfers.download(holdings.get(request.handle), request.strides))
        return transfers.unless_stalled(replies, registry, context.cancel)

    def free(request: messages.FreeRequest) -> messages.FreeResponse:
        holdings.free(request.handles, ())
        return messages.FreeResponse()

    def refuse(_: object) -> NoReturn:
        raise PermissionDenied(NO_COMPILER)

    def serve_session(requests: Iterator[bytes], context: grpc.ServicerContext, send: Any) -> None:
        stream = Stream(methods.entry_for("Session", context), send, journal, settings, stopping)
        session = Session(registry, backlog, stream.send, context.cancel)
        context.add_callback(session.cancel_all)
        try:
            session.serve(stream.requests(map(parse, requests)))
        except Error as error:
            methods.abort(context, error)
        finally:
            stream.close()
        send(None)

    # gRPC then passes `send`, which any thread may call. A generator would cost each reply a handover.
    serve_session.experimental_non_blocking = True  # type: ignore[attr-defined]

    behaviors = {
        "Partition": plain(operations.partition),
        "Compile": lambda request, context, _: operations.compile(request, methods.cancellation_of(context)),
        "Query": plain(operations.query),
        "Execute": execute,
        "Upload": upload,
        "Download": download,
        "Free": plain(free),
        "Describe": plain(operations.describe),
    }
    if not settings.client_compiles:
        behaviors |= dict.fromkeys(NEED_A_COMPILER, plain(refuse))
        registry.client_compiles = False
    handlers = methods.handlers(_SERVICE, behaviors, journal)
    handlers["Session"] = grpc.stream_stream_rpc_method_handler(serve_session, None, methods.serialize)
    return grpc.method_handlers_generic_handler(wire.SERVICE, handlers)
