"""A stand-in for a balancer, in front of real servers, which a test can make fail at an exact point."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import grpc

from graphkiln import wire
from graphkiln.v1.service_pb2 import SessionRequest, SessionResponse

OPTIONS = [*wire.CHANNEL_OPTIONS, ("grpc.enable_http_proxy", 0)]


class Relay:
    """Each new session goes to the next of `backends`.

    `on_request(session, request)` and `on_reply(session, reply)` may change a message. If `on_reply` returns a gRPC
    code, the stream ends with that, and the client never sees the reply.
    """

    def __init__(self, backends):
        self.backends, self.requests, self.headers, self.open = list(backends), [], [], set()
        self.on_request = self.on_reply = lambda *_: None
        self._numbers = itertools.count()

    def count(self, call, session=None):
        return sum(request.HasField(call) and session in (None, number) for number, request in list(self.requests))

    def cut_once(self, field, skip=0):
        """In place of a reply with this field."""
        seen = itertools.count()
        self.on_reply = lambda _, reply: reply.HasField(field) and next(seen) == skip and grpc.StatusCode.UNAVAILABLE

    def _forward(self, number, requests):
        with contextlib.suppress(grpc.RpcError):
            for request in requests:
                self.on_request(number, request)
                self.requests.append((number, request))
                yield request

    def session(self, requests, context):
        number = next(self._numbers)
        self.headers.append(dict(context.invocation_metadata()))
        self.open.add(number)
        try:
            with grpc.insecure_channel(self.backends[number % len(self.backends)], OPTIONS) as channel:
                method = channel.stream_stream(
                    f"/{wire.SERVICE}/Session", SessionRequest.SerializeToString, SessionResponse.FromString
                )
                for reply in method(self._forward(number, requests)):
                    if code := self.on_reply(number, reply):
                        context.abort(code, "the relay cut the stream")
                    yield reply
        except grpc.RpcError:
            context.abort(grpc.StatusCode.UNAVAILABLE, "the backend is gone")
        finally:
            self.open.discard(number)


@contextlib.contextmanager
def relaying(*backends):
    relay = Relay(backends)
    method = grpc.stream_stream_rpc_method_handler(
        relay.session, SessionRequest.FromString, SessionResponse.SerializeToString
    )
    handler = grpc.method_handlers_generic_handler(wire.SERVICE, {"Session": method})
    server = grpc.server(ThreadPoolExecutor(32), [handler], options=OPTIONS)
    relay.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield relay
    finally:
        server.stop(0).wait()
