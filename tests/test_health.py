"""The standard health service, with watchers that come and go."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from edge_support import channel_to, health_of
from support import serving

Statuses = health_pb2.HealthCheckResponse


@contextlib.contextmanager
def server_that_is_killed_at_last(*flags):
    """So that one which hangs fails its test, and does not hold up the rest."""
    with serving(*flags) as (address, process):
        try:
            yield address, process
        finally:
            process.kill()


def watch(channel, service=""):
    return health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest(service=service), timeout=30)


def test_watchers_that_leave_as_others_come_hold_nothing_up():
    with server_that_is_killed_at_last() as (address, process), channel_to(address) as channel:

        def come_and_go(_):
            replies = watch(channel)
            assert next(replies).status == Statuses.SERVING
            replies.cancel()

        with ThreadPoolExecutor(8) as threads:
            list(threads.map(come_and_go, range(400)))
        assert health_of(channel) == "SERVING"
        process.terminate()
        assert process.wait(30) == 0


def test_watchers_hear_of_a_drain_and_only_of_changes():
    with server_that_is_killed_at_last() as (address, process), channel_to(address) as channel:
        ready, live, unknown = (watch(channel, name) for name in ("", "liveness", "other"))
        firsts = [next(replies).status for replies in (ready, live, unknown)]
        assert firsts == [Statuses.SERVING, Statuses.SERVING, Statuses.SERVICE_UNKNOWN]
        with pytest.raises(grpc.RpcError) as caught:
            health_of(channel, "other")
        assert caught.value.code() is grpc.StatusCode.NOT_FOUND

        process.terminate()

        assert next(ready).status == Statuses.NOT_SERVING
        for replies in (ready, live, unknown):
            with pytest.raises(grpc.RpcError):
                next(replies)
        assert process.wait(30) == 0
