"""Ways to keep a server busy, and to see what it does then."""

import contextlib
import queue
import urllib.request

import grpc
import numpy as np
import psutil

import graphkiln as gk
from graphkiln import wire
from graphkiln.v1.service_pb2 import CompileRequest, ExecuteRequest, SessionRequest, SessionResponse
from support import load_model, onnx_model, serving

OPTIONS = [*wire.CHANNEL_OPTIONS, ("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
# Its time grows with rows x columns, and its memory only with their sum.
SPREAD = "(float[n, 1] x, float[k] w) => (y) { s = Add(x, w) t = Tanh(s) y = ReduceMax<axes=[1]>(t) }"


def graph_of(text, **initializers):
    return load_model(onnx_model(text, **initializers))


def spread(rows, columns):
    return {"x": np.linspace(-2, 2, rows, dtype="f").reshape(-1, 1), "w": np.linspace(-1, 0, columns, dtype="f")}


def slow_to_compile(salt, kernels=3000):
    """No two of its kernels are alike."""
    body = " ".join(f"c{n} = Constant<value_float={n + salt}.5>() p{n} = Pow(x, c{n})" for n in range(kernels))
    return graph_of(f"(float[n] x) => ({', '.join(f'p{n}' for n in range(kernels))}) {{ {body} }}")


def compile_request(graph):
    request = CompileRequest(graph=wire.encode_graph(graph))
    request.graph.constants.extend(wire.encode_array(array, port) for port, array in graph.constants.items())
    return request


class Watched:
    """A server, as its operator sees it."""

    def __init__(self, address, process):
        self.address, self.process = address, psutil.Process(process.pid)
        self._metrics = f"http://{process.stdout.readline().split()[-1]}/metrics"

    def metric(self, name):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self._metrics, timeout=60) as page:
            lines = page.read().decode().splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"graphkiln_{name} "))

    def is_healthy(self):
        with grpc.insecure_channel(self.address, OPTIONS) as channel:
            return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60) == b"\x08\x01"

    def workers(self):
        """The compile workers, which are the children of the process that forks them."""
        return [worker for child in self.process.children() for worker in child.children()]

    def connect(self):
        return gk.connect(self.address)


@contextlib.contextmanager
def watched(*flags, **options):
    with serving("--metrics-listen", "127.0.0.1:0", "--drain-seconds", 0, *flags, **options) as (address, process):
        yield Watched(address, process)


class RawSession:
    """A session on a connection of its own, which reads only when it is asked to."""

    def __init__(self, address, options=(), timeout=3600):
        self.channel, self._requests = grpc.insecure_channel(address, [*OPTIONS, *options]), queue.SimpleQueue()
        method = self.channel.stream_stream(f"/{wire.SERVICE}/Session", None, SessionResponse.FromString)
        self.replies = method(iter(self._requests.get, None), timeout=timeout)

    def send(self, number, **fields):
        self.send_bytes(SessionRequest(id=number, **fields).SerializeToString())

    def send_bytes(self, data):
        self._requests.put(data)

    def call(self, **fields):
        self.send(0, **fields)
        return next(self.replies)

    def execution(self, graph):
        """Compiles. Gives a function from the inputs, in order, to a request."""
        compiled = self.call(compile=compile_request(graph)).compile.compiled
        return lambda *arrays, **fields: ExecuteRequest(
            executable_id=compiled.id, inputs=map(wire.encode_array, arrays, (p.id for p in compiled.inputs)), **fields
        )

    def hang_up(self):
        self._requests.put(None)

    def close(self):
        self.hang_up()
        self.channel.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
