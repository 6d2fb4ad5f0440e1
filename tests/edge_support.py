"""A small model to serve, and ways to look at a server from outside."""

import http.client

import grpc
import numpy as np
import onnx
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from support import onnx_model

_RANDOM = np.random.default_rng(0)
X, WEIGHTS = _RANDOM.standard_normal((3, 64), np.float32), _RANDOM.standard_normal((64, 48), np.float32)


def save_layer(file, factor=1, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx_model("(float[n, 64] x) => (y) { y = MatMul(x, w) }", w=factor * WEIGHTS), file, **options)
    return file


def other_address(process, purpose):
    """From the next line that the server printed."""
    line = process.stdout.readline()
    assert line.startswith(f"graphkiln serves {purpose} on ")
    return line.split()[-1]


def channel_to(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)])


def health_of(channel, service=""):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service), timeout=60)
    return health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status)


def samples(address):
    connection = http.client.HTTPConnection(address, timeout=60)
    connection.request("GET", "/metrics")
    with connection.getresponse() as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    connection.close()
    return [sample for family in families for sample in family.samples]


def counts(address, **labels):
    """By name, the sum of the samples that have these labels."""
    totals = {}
    for sample in samples(address):
        if labels.items() <= sample.labels.items():
            totals[sample.name] = totals.get(sample.name, 0) + sample.value
    return totals
