"""`python -m graphkiln_server.probe [ADDRESS]` exits with 0 if the server is ready. An image's health check runs it."""

import os
import sys

import grpc
from grpc_health.v1 import health_pb2

TIMEOUT_SECONDS = 3


def probe(address: str) -> str | None:
    """What is wrong, if anything."""
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        check: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary("/grpc.health.v1.Health/Check")
        try:
            reply = health_pb2.HealthCheckResponse.FromString(check(b"", timeout=TIMEOUT_SECONDS))
        except grpc.RpcError as error:
            return f"{address} does not answer: {error.details()}"
    return None if reply.status == reply.SERVING else f"{address} is not ready"


if __name__ == "__main__":
    given = sys.argv[1] if sys.argv[1:] else os.environ.get("GRAPHKILN_HEALTH_LISTEN")
    sys.exit(probe(given) if given else "give an address, or set GRAPHKILN_HEALTH_LISTEN")
