"""From plain functions to gRPC's handlers. Each call gets an entry in the journal, and each failure a status."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from graphkiln.errors import Cancelled, DeadlineExceeded, Error, InvalidArguments

from ..runtime.cancellation import Cancellation
from .failures import as_error, encode_error
from .journal import OK, Entry, Journal

REASON_TRAILER = "graphkiln-reason"
LONGEST_REQUEST_ID = 128
# Takes the request or requests, the context and the entry. Gives the response or responses.
Behavior = Callable[[Any, grpc.ServicerContext, Entry], Any]


def abort(context: grpc.ServicerContext, error: Error) -> NoReturn:
    context.set_trailing_metadata(((REASON_TRAILER, error.reason),))
    context.abort(grpc.StatusCode[error.code], encode_error(error).message)


def entry_for(method: str, context: grpc.ServicerContext) -> Entry:
    headers = dict(context.invocation_metadata())
    caller = str(headers.get("x-request-id", ""))[:LONGEST_REQUEST_ID] or secrets.token_hex(8)
    return Entry(method, caller, None, str(headers.get("traceparent", "")))


def gone(context: grpc.ServicerContext) -> Error:
    return Cancelled("the client gave up") if context.time_remaining() else DeadlineExceeded("the deadline passed")


def cancellation_of(context: grpc.ServicerContext) -> Cancellation:
    cancellation = Cancellation()
    if not context.add_callback(lambda: cancellation.cancel(gone(context))):
        raise gone(context)
    return cancellation


@contextlib.contextmanager
def recorded(journal: Journal, entry: Entry, context: grpc.ServicerContext) -> Iterator[Entry]:
    """Whatever the block raises comes out as an `Error`, unless the client has gone."""
    reason, message = OK, ""
    try:
        yield journal.begin(entry)
    except (grpc.RpcError, GeneratorExit):
        reason = gone(context).reason
        raise
    except Exception as exception:
        error = as_error(exception)
        reason, message = error.reason, encode_error(error).message
        raise error from None
    finally:
        journal.end(entry, reason, message)


def parser(method: MethodDescriptor) -> Callable[[bytes], Any]:
    """gRPC would parse on the one thread that all calls share, and would call a bad message an internal error."""
    from_string = GetMessageClass(method.input_type).FromString

    def parse(data: bytes) -> Any:
        try:
            return from_string(data)
        except DecodeError:
            raise InvalidArguments(f"the message is not a valid {method.input_type.name}") from None

    return parse


def serialize(message: Any) -> bytes:
    return message.SerializeToString()  # type: ignore[no-any-return]


def plain(operation: Callable[[Any], Any]) -> Behavior:
    return lambda request, context, entry: operation(request)


def handlers(service: ServiceDescriptor, behaviors: Mapping[str, Behavior], journal: Journal) -> dict[str, Any]:
    return {name: _handler(service.methods_by_name[name], behavior, journal) for name, behavior in behaviors.items()}


def _handler(method: MethodDescriptor, behavior: Behavior, journal: Journal) -> grpc.RpcMethodHandler[Any, Any]:
    name, parse, takes_many = method.name, parser(method), method.client_streaming

    def answer(data: Any, context: grpc.ServicerContext) -> Any:
        try:
            with recorded(journal, entry_for(name, context), context) as entry:
                return behavior(map(parse, data) if takes_many else parse(data), context, entry)
        except Error as error:
            abort(context, error)

    def answer_in_parts(data: bytes, context: grpc.ServicerContext) -> Iterator[Any]:
        try:
            with recorded(journal, entry_for(name, context), context) as entry:
                yield from behavior(parse(data), context, entry)
        except Error as error:
            abort(context, error)

    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(answer_in_parts, None, serialize)
    make = grpc.stream_unary_rpc_method_handler if takes_many else grpc.unary_unary_rpc_method_handler
    return make(answer, None, serialize)
