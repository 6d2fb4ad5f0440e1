"""The service's methods, as gRPC calls them."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any

import grpc
from google.protobuf.message_factory import GetMessageClass

from graphkiln import wire
from graphkiln.errors import Cancelled
from graphkiln.v1 import service_pb2 as messages

from ..runtime.cancellation import Cancellation
from ..runtime.holdings import Holdings
from ..runtime.registry import Registry
from . import transfers
from .execution import Execution
from .failures import as_error, encode_error
from .operations import Operations
from .session import Session

REASON_TRAILER = "graphkiln-reason"
_SHAPES: dict[tuple[bool, bool], Callable[..., Any]] = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}


@contextlib.contextmanager
def _reporting(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError:
        raise
    except Exception as exception:
        error = as_error(exception)
        context.set_trailing_metadata(((REASON_TRAILER, error.reason),))
        context.abort(grpc.StatusCode[error.code], encode_error(error).message)


def service_handler(registry: Registry, pool: Executor) -> grpc.GenericRpcHandler:
    holdings = Holdings(owned=False)
    operations = Operations(registry, holdings)

    def plain(operation: Callable[[Any], Any]) -> Callable[[Any, grpc.ServicerContext], Any]:
        def handle(request: Any, context: grpc.ServicerContext) -> Any:
            with _reporting(context):
                return operation(request)

        return handle

    def execute(request: messages.ExecuteRequest, context: grpc.ServicerContext) -> messages.ExecuteResponse:
        cancellation, response = Cancellation(), messages.ExecuteResponse()
        context.add_callback(lambda: cancellation.cancel(Cancelled("the call ended")))
        with _reporting(context):
            Execution(request, registry, holdings).run(cancellation, response)
        return response

    def upload(requests: Iterator[messages.UploadRequest]) -> messages.UploadResponse:
        first = next(requests, messages.UploadRequest())
        transfer = transfers.Upload(first, holdings, registry)
        for request in itertools.chain([first], requests):
            transfer.add(request.chunk)
        return transfer.finish()

    def download(
        request: messages.DownloadRequest, context: grpc.ServicerContext
    ) -> Iterator[messages.DownloadResponse]:
        with _reporting(context):
            yield from (message for message, _ in transfers.download(holdings.get(request.handle), request.strides))

    def free(request: messages.FreeRequest) -> messages.FreeResponse:
        holdings.free(request.handles, ())
        return messages.FreeResponse()

    def session(requests: Iterator[messages.SessionRequest], context: grpc.ServicerContext, send: Any) -> None:
        stream = Session(registry, pool, send)
        context.add_callback(stream.cancel_all)
        stream.serve(requests)
        send(None)

    # gRPC then passes `send`, which any thread may call. A generator would cost each reply a handover.
    session.experimental_non_blocking = True  # type: ignore[attr-defined]

    behaviors: dict[str, Callable[..., Any]] = {
        "Partition": plain(operations.partition),
        "Compile": plain(operations.compile),
        "Query": plain(operations.query),
        "Execute": execute,
        "Upload": plain(upload),
        "Download": download,
        "Free": plain(free),
        "Describe": plain(operations.describe),
        "Session": session,
    }
    methods = {
        method.name: _SHAPES[method.client_streaming, method.server_streaming](
            behaviors[method.name],
            GetMessageClass(method.input_type).FromString,
            GetMessageClass(method.output_type).SerializeToString,
        )
        for method in messages.DESCRIPTOR.services_by_name["GraphService"].methods
    }
    return grpc.method_handlers_generic_handler(wire.SERVICE, methods)
