"""A fuzzer of graphs and messages. No mutant may cause a crash, a hang or an internal error.

    python tests/fuzzing.py --messages 50000 --graphs 50000 --onnx-cases [MODEL...]

Messages go to a real server with guard pages. So does a share of the graphs, which are also run there.
The other graphs go through the compiler in this process, which is far quicker.
"""

import argparse
import collections
import contextlib
import os
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from random import Random

import grpc
import numpy as np
import onnx
from google.protobuf import text_format

import graphkiln as gk
from graphkiln import wire
from graphkiln.v1 import graph_pb2
from graphkiln.v1 import service_pb2 as messages
from graphkiln_kernels.cpu.target import runnable_targets
from graphkiln_server.compiler import pipeline
from graphkiln_server.compiler.cpu import CpuBackend
from graphkiln_server.service.operations import _compile_request
from loads import RawSession, compile_request, graph_of
from mutants import Case, change_a_field, inputs_for, messages_in, mutant, scrambled
from support import FENCED, Builder, load_model, serving

CAPS = {"memory-bytes": "2GiB", "execution-bytes": "200MiB", "tensor-bytes": "100MiB", "resident-bytes": "500MiB"}
# A call that reaches these is refused. One that takes a few times as long has hung.
SECONDS, HUNG_SECONDS = 10, 90
COMPILER_BYTES = 6 << 30
BODIES = [
    "t = Transpose<perm=[0, 2, 1]>(x) m = MatMul(x, t) s = Softmax<axis=-1>(m) y = MatMul(s, x)",
    "y = Conv<pads=[1, 1], strides=[2], dilations=[1], group=2>(x, w)",
    "y = ConvTranspose<pads=[0, 1], strides=[2]>(x, w)",
    "y, z = MaxPool<kernel_shape=[2], strides=[2], pads=[0, 1]>(x)",
    "g = Gather<axis=1>(x, i) y = Concat<axis=1>(g, x)",
    "s = Slice(x, i, j, i) y = ReduceSum<keepdims=0>(s, i)",
    'e = Concat<axis=0>(i, j, i) y = Pad<mode="reflect">(x, e)',
    "s = Shape(x) r = Reshape(x, s) k = Constant<value_ints=[2]>() y, z = TopK<axis=2>(r, k)",
    "n = NonZero(x) y = Cast<to=1>(n)",
    "u = ArgMax<axis=1>(x) v = GatherElements<axis=1>(x, u) y = ScatterElements<axis=1>(x, u, v)",
    "y = If<then_branch = a () => (p) { p = Relu(x) }, else_branch = b () => (q) { q = Neg(x) }>(c)",
]


def case_of(graph, feed):
    """What is declared of results is dropped, or most mutants would only contradict that."""
    request = compile_request(graph)
    made = {tensor.id for op in request.graph.ops for tensor in op.outputs}
    for tensor in messages_in(request):
        if isinstance(tensor, graph_pb2.LogicalTensor) and tensor.id in made:
            tensor.ClearField("shape")
            tensor.ClearField("strides")
    ids = {port.key: port.id for port in graph.inputs}
    return Case(request, {ids.get(key, key): np.asarray(array) for key, array in feed.items()})


def own_cases():
    x = np.random.default_rng(0).standard_normal((2, 4, 5), np.float32)
    feed = {"x": x, "w": x[:, :2, :3].repeat(2, 0), "i": np.int64([0, 1]), "j": np.int64([2, 3]), "c": np.True_}
    ports = "float[2, 4, 5] x, float[4, 2, 3] w, int64[2] i, int64[2] j, bool c"
    for body in BODIES:
        yield case_of(graph_of(f"({ports}) => (y) {{ {body} }}"), feed)
    window = {"strides": [1], "pads_begin": [1], "pads_end": [0]}
    for kind, inputs, attributes in [
        ("MatMul", [x, x], {"transpose_b": True}),
        ("Convolution", [x, np.ones((2, 5, 3), "f")], window | {"dilations": [1]}),
        ("AvgPool", [x], window | {"kernel": [2], "exclude_pad": True}),
        ("Quantize", [x], {"scales": [0.5], "zps": [1]}),
        ("StaticReshape", [x], {"shape": [0, -1], "special_zero": True}),
        ("Interpolate", [x], {"mode": "linear", "sizes": [7]}),
    ]:
        (builder := Builder()).op(kind, *inputs, **attributes)
        yield case_of(builder.graph, builder.feed)


def onnx_cases():
    """Those of the onnx package's own tests that are small."""
    from onnx.backend.test.case.node import collect_testcases  # noqa: PLC0415 - it takes seconds

    with warnings.catch_warnings(action="ignore"):
        tests = collect_testcases()
    for test in (test for test in tests if len(test.model.graph.node) < 12):
        arrays = [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in test.data_sets[0][0]]
        if all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind not in "OUSc" for x in arrays):
            with contextlib.suppress(gk.Error):
                feed = dict(zip((port.name for port in test.model.graph.input), arrays, strict=True))
                yield case_of(load_model(test.model), feed)


class TooSlowError(BaseException):
    pass


class Fuzzer:
    def __init__(self, cases, seed):
        self.cases, self.random = cases, Random(seed)
        self.counts, self.faults = collections.Counter(), {}  # A mutant for each kind of fault.
        self._backend, self._stack = CpuBackend(next(iter(runnable_targets().values()))), contextlib.ExitStack()
        self._server = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _fault(self, kind, *requests):
        self.counts["faults"] += 1
        self.faults.setdefault(kind, requests)

    @property
    def address(self):
        if self._server is None or self._server[1].poll() is not None:
            limits = CAPS | {"compile-seconds": SECONDS, "execution-seconds": SECONDS}
            flags = [word for name, value in limits.items() for word in (f"--max-{name}", value)]
            folder = os.environ.get("GRAPHKILN_CACHE_DIR") or self._stack.enter_context(tempfile.TemporaryDirectory())
            self._server = self._stack.enter_context(serving("--cache-dir", folder, *flags, program=FENCED))
        return self._server[0]

    @contextlib.contextmanager
    def _session(self, *requests):
        try:
            with RawSession(self.address, timeout=HUNG_SECONDS) as session:
                yield session
        except grpc.RpcError as error:
            self._judge_status(error, *requests)

    def _judge_status(self, error, *requests):
        if error.code().name in ("INTERNAL", "UNKNOWN", "UNAVAILABLE", "DEADLINE_EXCEEDED"):
            self._fault(f"{error.code().name}: {error.details()[:60]} ({self.counts['faults']})", *requests)
            self._server[1].kill()
            self._server[1].wait()

    def _judge(self, reply, *requests):
        if reply.error.reason == "INTERNAL":
            self._fault(f"{reply.error.message} ({self.counts['faults']})", *requests)
        return not reply.HasField("error")

    def graphs(self, count, optimized=0.1, served=0.02):
        """Of those that can be lowered, these shares go through all of the passes, and to the server."""
        for _ in range(count):
            case, luck = mutant(self.cases, self.random), self.random.random()
            self.counts["graphs"] += 1
            if self._compiles(case.request, whole=luck < optimized) and luck < served:
                self._serve(case)

    def _compiles(self, request, whole):
        def observe(*_):
            self.counts["graphs lowered"] += not seen
            seen.append(True)
            if not whole:
                raise StopIteration

        def too_slow(*_):
            raise TooSlowError

        seen, before = [], signal.signal(signal.SIGVTALRM, too_slow)
        signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
        try:
            pipeline.compile_request(_compile_request(request), self._backend, observe)
            self.counts["graphs optimized"] += 1
            return True
        except (gk.Error, StopIteration) as error:
            if isinstance(error, gk.Internal):
                self._fault(str(error), request)
        except (TooSlowError, MemoryError) as error:
            self.counts[f"graphs stopped by a cap ({type(error).__name__})"] += 1
        except Exception as error:
            places = [f"{Path(at.filename).name}:{at.lineno}" for at in traceback.extract_tb(error.__traceback__)]
            self._fault(f"{type(error).__name__} at {' '.join(places[-3:])}", request)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, before)
        return False

    def _serve(self, case):
        execute = messages.ExecuteRequest()
        with self._session(case.request, execute) as session:
            self.counts["graphs served"] += 1
            if not self._judge(reply := session.call(compile=case.request), case.request):
                return
            execute.executable_id = (compiled := reply.compile.compiled).id
            if (inputs := inputs_for(case, compiled.inputs, self.random)) is None:
                return
            execute.inputs.extend(inputs)
            if self._judge(first := session.call(execute=execute), case.request, execute):
                self.counts["graphs run"] += 1
                outputs = [[x.data for x in each.execute.outputs] for each in (first, session.call(execute=execute))]
                is_random = any(word in str(case.request) for word in ("Random", "Bernoulli", "Dropout", "Multinomial"))
                if outputs[0] != outputs[1] and not is_random:
                    self._fault(f"an output shows what was in memory ({self.counts['faults']})", case.request, execute)

    def messages(self, count, at_once=100):
        for start in range(0, count, at_once):
            sent = []
            with self._session(sent) as session:
                originals = self._requests(session)
                for number in range(min(at_once, count - start)):
                    request = messages.SessionRequest(id=number)
                    request.MergeFrom(self.random.choice(originals))
                    for _ in range(self.random.randint(1, 3)):
                        change_a_field(request, self.random)
                    if request.HasField("compile") and self.random.random() < 0.98:
                        request.partition.graph.CopyFrom(
                            graph_pb2.Graph.FromString(request.compile.graph.SerializeToString())
                        )
                    request.execute.ClearField("explain") if request.execute.HasField("explain") else None
                    sent.append(request)
                    self.counts["messages"] += 1
                    self._send(session, request)
                session.hang_up()
                for reply in session.replies:
                    self.counts["messages accepted"] += self._judge(reply, [x for x in sent if x.id == reply.id])

    def _send(self, session, request):
        """Some go as plain calls, with their bytes changed too."""
        name = request.WhichOneof("call")
        if name in (None, "cancel") or self.random.random() < 0.9:
            session.send_bytes(request.SerializeToString())
            return
        data = getattr(request, name).SerializeToString()
        data = scrambled(data, self.random) if self.random.random() < 0.7 else data
        try:
            list(session.channel.stream_stream(f"/{wire.SERVICE}/{name.title()}")(iter([data]), timeout=HUNG_SECONDS))
        except grpc.RpcError as error:
            self._judge_status(error, name, data)

    def _requests(self, session):
        """Right ones, of each kind."""
        x, ids = np.ones((3, 4), np.float32), np.int64([0, 2])
        graph = graph_of("(float[n, 4] x, int64[k] i) => (y, z) { y = Gather(x, i) z = Concat<axis=0>(x, y) }")
        execute = session.execution(graph)(x, ids)
        upload = messages.UploadRequest(tensor=wire.header(x), chunk=x.tobytes())
        handle, spare = (session.call(upload=upload).upload.tensor.handle for _ in range(2))
        first, outputs = execute.inputs[0].id, [port.id for port in graph.outputs]
        resident = messages.ExecuteRequest(executable_id=execute.executable_id, keep=outputs[:1], keep_donated=True)
        resident.inputs.extend([graph_pb2.Tensor(id=first, handle=handle), execute.inputs[1]])
        stored = messages.ExecuteRequest(executable_id=execute.executable_id, into={outputs[0]: handle}, donate=[first])
        stored.inputs.extend(
            [wire.encode_array(x, first), wire.encode_array(np.int64([2, 1, 0]), execute.inputs[1].id)]
        )
        calls = [
            *({"execute": each} for each in (execute, execute, resident, stored)),
            {"upload": upload},
            {"upload": {"tensor": {"data_type": upload.tensor.data_type, "dims": [3, 4], "handle": handle}}},
            {"download": {"handle": handle}},
            {"download": {"handle": handle, "strides": [1, 3]}},
            {"query": {"executable_id": execute.executable_id}, "free": {"handles": [spare]}},
            {"cancel": {}},
            {"compile": self.random.choice(self.cases).request},
            {"partition": {"graph": self.random.choice(self.cases).request.graph}},
        ]
        return [messages.SessionRequest(**call) for call in calls]

    def report(self, folder):
        for number, (kind, requests) in enumerate(self.faults.items()):
            parts = [part for each in requests for part in (each if isinstance(each, list) else [each])]
            texts = (text_format.MessageToString(x) if hasattr(x, "DESCRIPTOR") else repr(x) for x in parts)
            (path := folder / f"{number}.txt").write_text("\n#\n".join(texts))
            print(f"{path}: {kind}")
        print(dict(self.counts))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, help="more graphs to start from")
    parser.add_argument("--onnx-cases", action="store_true", help="start from the onnx package's tests too")
    for name, default in {"messages": 0, "graphs": 0, "seed": 0, "optimized": 0.1, "served": 0.02}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    cases = [*own_cases(), *(onnx_cases() if options.onnx_cases else ())]
    for path in options.models:
        with contextlib.suppress(gk.Error):
            cases.append(case_of(gk.load(path), {}))
    sys.setrecursionlimit(10_000)
    with Fuzzer(cases, options.seed) as fuzzer:
        fuzzer.messages(options.messages)
        resource.setrlimit(resource.RLIMIT_DATA, (COMPILER_BYTES, resource.RLIM_INFINITY))
        fuzzer.graphs(options.graphs, options.optimized, options.served)
    fuzzer.report(Path(tempfile.mkdtemp(prefix="fuzzing-")))
    return bool(fuzzer.faults)


if __name__ == "__main__":
    sys.exit(main())
