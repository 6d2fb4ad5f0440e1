"""Many calls at once: sharing the cores, batching, and stopping work."""

import collections
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.v1.service_pb2 import Cancel
from graphkiln_server.compiler.job import first_job
from graphkiln_server.compiler.lower import lower
from graphkiln_server.compiler.rows import has_independent_rows
from graphkiln_server.compiler.stages import cut
from graphkiln_server.runtime import container
from graphkiln_server.service.operations import _compile_request
from loads import SPREAD, RawSession, compile_request, graph_of, slow_to_compile, spread, watched
from relay import relaying
from support import assert_close, eventually, load_model, onnx_model, peer_outputs
from test_models import encoder_layer, sentences

ENDLESS = spread(1 << 18, 1 << 19)


@pytest.fixture(scope="module")
def server():
    with watched("--threads", 3) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with server.connect() as client:
        yield client


def is_idle(server):
    before = server.process.cpu_times()
    time.sleep(0.2)
    return server.metric("calls_under_way") == 0 and server.process.cpu_times().user - before.user < 0.03


@contextlib.contextmanager
def crowded(server):
    """Endless calls have every core, so that others have to wait."""
    with RawSession(server.address) as session:
        request = session.execution(graph_of(SPREAD))(*ENDLESS.values())
        for number in range(8):
            session.send(number, execute=request)
        eventually(lambda: server.metric("executions_waiting") == 8 - 3)
        yield session, request


def outcome(model, feed):
    try:
        return model.run(feed)["y"].tobytes()
    except gk.InvalidArguments as error:
        return str(error)


def test_batched_calls_keep_their_bits_and_a_bad_index_fails_alone(server, client, random):
    model = client.compile(load_model(onnx := encoder_layer(random)))
    feeds = [{name: rows[n : n + 1] for name, rows in sentences(24, 40).items()} for n in range(24)]
    assert_close(model.run(feeds[0])["y"], peer_outputs(onnx, feeds[0])["y"], terms=200)
    feeds[17]["ids"][0, 5] = 100
    alone = [outcome(model, feed) for feed in feeds]
    assert [number for number, each in enumerate(alone) if isinstance(each, str)] == [17]
    assert server.metric("batched_calls_total") == 0

    def run_together():
        with ThreadPoolExecutor(len(feeds)) as pool:
            assert list(pool.map(outcome, [model] * len(feeds) * 2, feeds * 2)) == alone * 2
        return server.metric("batched_calls_total") > 10

    with crowded(server):
        eventually(run_together, seconds=120)


def test_a_cancelled_call_leaves_the_rest_of_its_batch_alone(server, random):
    rows = random(24, 1, 8)
    with crowded(server), RawSession(server.address) as session:
        execution = session.execution(graph_of("(float[batch, 8] x) => (y) { y = Neg(x) }"))
        session.call(execute=execution(rows[0]))
        for number, row in enumerate(rows):
            session.send(number, execute=execution(row))
        for number in range(0, len(rows), 2):
            session.send(number, cancel=Cancel())
        session.hang_up()
        replies = {reply.id: reply for reply in session.replies}
    for number, row in enumerate(rows):
        if number % 2 or replies[number].error.reason != "CANCELLED":
            assert replies[number].execute.outputs[0].data == (-row).tobytes()


def test_a_model_whose_scales_span_the_batch_is_never_merged(server, client, random):
    text = """(float[batch, 50, 16] x) => (y) {
        q, scale, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, zero)
    }"""
    model, before = client.compile(graph_of(text)), server.metric("batched_calls_total")
    feeds = [{"x": random(1, 50, 16) * 2**n} for n in range(12)]
    alone = [outcome(model, feed) for feed in feeds]
    with crowded(server), ThreadPoolExecutor(len(feeds)) as pool:
        assert list(pool.map(outcome, [model] * len(feeds) * 2, feeds * 2)) == alone * 2
    assert server.metric("batched_calls_total") == before


INDEPENDENT = {
    "along a row": "y = Softmax<axis=1>(x)",
    "rows flattened and parted again": "f = Flatten<axis=2>(x) g = MatMul(f, w) s = Shape(x) y = Reshape(g, s)",
    "rows that stay flattened": "y = Flatten<axis=2>(x)",
    "the batch inside": "t = Transpose<perm=[1, 0, 2]>(x) u = Softmax<axis=0>(t) y = Transpose<perm=[1, 0, 2]>(u)",
    "a running total": "y = CumSum(x, one)",
    "sorting": "y, i = TopK(x, ones)",
    "a fill": "s = Shape(x) c = ConstantOfShape(s) y = Add(x, c)",
}
DEPENDENT = {
    "along the batch": "y = Softmax<axis=0>(x)",
    "a mean": "m = ReduceMean<axes=[0]>(x) y = Sub(x, m)",
    "a running total down the batch": "y = CumSum(x, zero)",
    "the first row": "f = Gather(x, zero) y = Add(x, f)",
    "rows in reverse": "y = Slice(x, last, least, zeros, last)",
    "the batch's size": "n = Size(x) f = Cast<to=1>(n) y = Mul(x, f)",
    "the row's number": "s = Shape(x) n = Gather(s, zero) y = Range(zero, n, one)",
    "rows mixed by a reshape": "t = Transpose<perm=[1, 0, 2]>(x) s = Shape(x) y = Reshape(t, s)",
    "rows against rows": "f = Flatten(x) y = Gemm<transB=1>(f, f)",
    "rows joined": "y = Concat<axis=0>(x, x)",
    "rows chosen by data": "i = ArgMax<axis=1, keepdims=0>(x) y = Gather(x, i)",
    "an output that is not in rows": "y = Transpose<perm=[1, 0, 2]>(x)",
    "random numbers": "y = RandomUniformLike(x)",
}


@pytest.mark.parametrize("case", INDEPENDENT | DEPENDENT)
def test_rows_are_proved_independent_only_where_they_are(case, random):
    integers = {"zero": 0, "one": 1, "zeros": [0], "ones": [1], "last": [-1], "least": [-(1 << 62)]}
    text = f"(float[batch, length, 4] x) => (y) {{ {(INDEPENDENT | DEPENDENT)[case]} }}"
    model = onnx_model(text, w=random(4, 4), **{name: np.int64(value) for name, value in integers.items()})
    job, _ = first_job(_compile_request(compile_request(load_model(model))))
    assert has_independent_rows(cut(lower(job, None)).program) == (case in INDEPENDENT)
    if case in INDEPENDENT:
        x = random(3, 5, 4)
        apart = np.concatenate([peer_outputs(model, {"x": row[None]})["y"] for row in x])
        assert_close(apart, peer_outputs(model, {"x": x})["y"], terms=5)


def test_short_calls_pass_endless_ones_and_cancelling_stops_those(server, client):
    model, short = client.compile(graph_of(SPREAD)), spread(64, 1000)
    with crowded(server) as (session, request):
        for _ in range(3):
            assert_close(model.run(short, timeout=60)["y"], np.tanh(short["x"].astype(np.float64)))

        session.send(7, cancel=Cancel())
        assert ((reply := next(session.replies)).id, reply.error.reason) == (7, "CANCELLED")
        session.send(8, execute=request, timeout_seconds=0.05)
        assert ((reply := next(session.replies)).id, reply.error.reason) == (8, "DEADLINE_EXCEEDED")
    eventually(lambda: is_idle(server))


def test_a_deadline_stops_one_endless_sum(server, client):
    text = "(float[n, 1] x, float[k] w) => (y) { s = Add(x, w) t = Tanh(s) y = ReduceMax(t) }"
    with pytest.raises(gk.DeadlineExceeded):
        client.compile(graph_of(text)).run(ENDLESS | {"x": ENDLESS["w"].reshape(-1, 1)}, timeout=0.3)
    eventually(lambda: is_idle(server))


def test_calls_of_many_lengths_share_the_cores_and_keep_their_bits(client, random):
    model = client.compile(load_model(encoder_layer(random)))
    feeds = [sentences(1 + length % 3, length) for length in (5, 60, 333, 700, 1500, 3000)]
    alone = [outcome(model, feed) for feed in feeds]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(outcome, [model] * len(feeds) * 4, feeds * 4)) == alone * 4


def test_a_compile_holds_up_nothing_and_ends_with_its_call(server, client):
    model, graphs = client.compile(graph_of(SPREAD)), [slow_to_compile(salt) for salt in range(2)]
    before = client.describe().compiles
    with RawSession(server.address) as session:
        session.send(1, compile=compile_request(graphs[0]))
        eventually(server.workers)
        assert model.run(spread(3, 5))["y"].shape == (3, 1)
        session.send(1, cancel=Cancel())
        assert next(session.replies).error.reason == "CANCELLED"
        session.send(2, compile=compile_request(graphs[1]), timeout_seconds=0.5)
        assert next(session.replies).error.reason == "DEADLINE_EXCEEDED"
    eventually(lambda: not server.workers())
    assert client.describe().compiles == before


def test_a_compiler_that_crashes_fails_only_its_call(server, client):
    with RawSession(server.address) as session:
        session.send(1, compile=compile_request(slow_to_compile(2)))
        eventually(server.workers)
        server.workers()[0].kill()
        assert "process died" in next(session.replies).error.message
    assert client.compile(graph_of("(float[2] x) => (y) { y = Neg(x) }")).run({"x": np.float32([1, 2])})["y"][1] == -2


def test_a_donated_tensor_outlives_a_call_that_succeeds_too_late(server):
    with relaying(server.address) as relay, gk.connect(relay.address) as client:
        model = client.compile(graph_of("(float[n] past, float[1] x) => (y) { y = Concat<axis=0>(past, x) }"))
        past = model.run({"past": np.float32([1]), "x": np.float32([2])}, donate=["past"], keep=True)["y"]
        late = collections.deque()

        def hold_back(_, reply):
            if reply.HasField("execute") and not late:
                late.append(reply)
                eventually(lambda: relay.count("cancel"))

        relay.on_reply = hold_back
        with pytest.raises(gk.DeadlineExceeded):
            model.run({"past": past, "x": np.float32([9])}, donate=["past"], keep=True, timeout=1)
        assert model.run({"past": past, "x": np.float32([3])}, donate=["past"])["y"].tolist() == [1, 2, 3]
        with pytest.raises(gk.TensorLost):
            past.numpy()


QUOTAS = {
    "version 2": ("0::/pod/box", {"pod/cpu.max": "350000 100000", "pod/box/cpu.max": "max 100000"}, 3),
    "version 2, seen from inside": ("0::/", {"cpu.max": "50000 100000", "memory.max": "1000"}, 1),
    "version 1": (
        "3:cpu,cpuacct:/box\n2:memory:/box",
        {
            "cpu/cpu.cfs_quota_us": "200000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/box/memory.limit_in_bytes": "1000",
        },
        2,
    ),
    "none": ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
}


@pytest.mark.parametrize("case", QUOTAS)
def test_threads_and_memory_fit_the_container(tmp_path, monkeypatch, case):
    groups, settings, cpus = QUOTAS[case]
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in settings.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(container.os, "sched_getaffinity", lambda _: range(64))
    assert container.usable_cpus(tmp_path) == cpus
    assert (container.usable_memory(tmp_path) == 1000) == any("memory" in name for name in settings)
