"""Each limit refuses at once and names its flag, and the server goes on as before."""

import contextlib
import os
import queue
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

import graphkiln as gk
from graphkiln import wire
from graphkiln._waiting import finish
from graphkiln.v1.graph_pb2 import DATA_TYPE_U8, Tensor
from graphkiln.v1.service_pb2 import (
    Cancel,
    CompileRequest,
    DescribeRequest,
    DownloadRequest,
    SessionRequest,
    UploadRequest,
)
from graphkiln_server.runtime.limits import TABLE
from loads import SPREAD, RawSession, compile_request, graph_of, slow_to_compile, spread, watched
from support import Builder, assert_close, eventually

MIB = 1 << 20
SMALL = {
    "graph-ops": 7000,
    "graph-ports": 30_000,
    "graph-nesting": 1,
    "compiles": 2,
    "tensor-bytes": "200MiB",
    "execution-bytes": "300MiB",
    "calls": 12,
    "client-calls": 8,
    "resident-bytes": "450MiB",
    "memory-bytes": "800MiB",
    "arena-idle-seconds": 1,
}
ENDLESS = spread(1 << 14, 1 << 23)
# Two tensors of rows x columns are stored inside it.
STAGED = """(float[n, 1] x, float[k] w) => (y) {
    s = Add(x, w) a = CumSum(s, one) b = CumSum(a, one) y = ReduceMax<axes=[1]>(b)
}"""


def flags(limits):
    return [word for name, value in limits.items() for word in (f"--max-{name}", value)]


@pytest.fixture(scope="module")
def server():
    with watched("--threads", 2, *flags(SMALL)) as server:
        yield server


@pytest.fixture
def client(server):
    with server.connect() as client:
        yield client
        assert_serves(client)
    eventually(lambda: server.metric("sessions") == 0)


def assert_serves(client):
    feed = spread(3, 5)
    assert_close(client.compile(graph_of(SPREAD)).run(feed, timeout=60)["y"], np.tanh(feed["x"].astype(np.float64)))


def announce(session, number, count):
    """Begin an upload."""
    session.send(number, upload=UploadRequest(tensor=Tensor(data_type=DATA_TYPE_U8, dims=[count])))


def test_the_copies_of_an_onnx_file_are_counted_before_it_is_read(client):
    file, _other = (client.upload(np.zeros(count * MIB, np.uint8)) for count in (199, 8))
    request = SessionRequest(compile=CompileRequest(onnx_handle=file._handle.number))
    with pytest.raises(gk.OutOfMemory, match="reading an ONNX file"):
        finish(client._call(request, 60))


def test_the_manual_has_the_table():
    rows = [f"| `{row.flag}` | {row.default_text} | {row.meaning} |" for row in TABLE]
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
    assert [line for line in page.splitlines() if line.startswith("| `--max-")] == rows


def test_giant_and_deep_graphs_are_refused(client):
    ports = [gk.LogicalTensor(number, "f32", [1]) for number in range(7002)]
    chain = gk.Graph([gk.Op(n, "Abs", [ports[n]], [ports[n + 1]]) for n in range(7001)])
    for call in (client.compile, client.partition):
        with pytest.raises(gk.Overloaded, match=r"would be 7001, over .* 7000 \(--max-graph-ops\)"):
            call(chain)
    with pytest.raises(gk.Overloaded, match="--max-graph-ports"):
        client.partition(gk.Graph([gk.Op(0, "Concat", [ports[0]] * 30_000, [ports[1]], attributes={"axis": 0})]))

    def branch(name, depth):
        inner = f"{name} () => ({name}t) {{ {branch(name + 't', depth - 1)} }}" if depth else ""
        other = f"{name}2 () => ({name}e) {{ {name}e = Neg(x) }}"
        return f"{name} = If<then_branch = {inner}, else_branch = {other}>(c)" if depth else f"{name} = Abs(x)"

    client.compile(graph_of(f"(bool c, float[1] x) => (y) {{ {branch('y', 1)} }}"))
    with pytest.raises(gk.Overloaded, match="--max-graph-nesting"):
        client.compile(graph_of(f"(bool c, float[1] x) => (y) {{ {branch('y', 2)} }}"))


def test_giant_tensors_are_refused_wherever_they_would_be(client):
    staged = client.compile(graph_of(STAGED, one=np.int64(1)))
    outer = client.compile(graph_of("(float[n, 1] x, float[k] w) => (y) { y = Add(x, w) }"))
    with pytest.raises(gk.OutOfMemory, match=r"inside this call .*--max-execution-bytes"):
        staged.run(spread(7000, 7000))
    with pytest.raises(gk.OutOfMemory, match=r"an output .*--max-tensor-bytes"):
        outer.run(spread(8000, 8000))
    with pytest.raises(gk.OutOfMemory, match="--max-tensor-bytes"):
        client.upload(np.broadcast_to(np.uint8(0), 201 * MIB))
    text = "(float[1, 8000] x) => (y) { w = Add(column, row) y = MatMul(x, w) }"
    with pytest.raises(gk.OutOfMemory, match=r"a constant .*--max-tensor-bytes"):
        client.compile(graph_of(text, column=np.ones((8000, 1), "f"), row=np.ones(8000, "f")))


def test_uploads_reserve_their_memory_first_and_return_it_when_given_up(server, client):
    def first_refusal(session, *counts):
        for number, count in enumerate(counts, 1):
            announce(session, number, count * MIB)
        session.send(0, describe=DescribeRequest())
        return next(session.replies).error.message

    with RawSession(server.address) as first, RawSession(server.address) as second:
        assert "--max-resident-bytes" in first_refusal(first, 200, 200, 200)
        assert next(first.replies).describe.resident_tensors == 0
        assert "--max-memory-bytes" in first_refusal(second, 200, 200)
        first.send(1, cancel=Cancel())
        first.call(describe=DescribeRequest())
        with RawSession(server.address) as third:
            assert first_refusal(third, 200) == ""
    eventually(lambda: server.metric("reserved_bytes") < 100 * MIB)


def test_kept_outputs_count_and_a_refusal_keeps_none(client):
    model = client.compile(graph_of("(float[n, 1] x, float[k] w) => (y, z) { y = Add(x, w) z = Neg(w) }"))
    kept = [model.run(spread(5000, 6000), keep=True) for _ in range(3)]
    with pytest.raises(gk.OutOfMemory, match="--max-resident-bytes"):
        model.run(spread(5000, 6000), keep=True)
    assert client.describe().resident_tensors == 6
    kept.pop()
    model.run(spread(5000, 6000), keep=True)


def test_an_idle_arena_is_given_back(server, client):
    model = client.compile(graph_of(STAGED, one=np.int64(1)))
    eventually(lambda: server.metric("reserved_bytes") < 100 * MIB)
    before = server.process.memory_info().rss
    assert model.run(spread(5000, 6000))["y"].shape == (5000, 1)
    eventually(lambda: server.metric("reserved_bytes") < 100 * MIB)
    assert server.process.memory_info().rss < before + 60 * MIB


def test_at_ten_times_capacity_the_excess_is_refused_and_health_answers(server, client):
    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(RawSession(server.address)) for _ in range(3)]
        requests = []
        for session in sessions:
            requests.append(request := session.execution(graph_of(SPREAD))(*spread(1, 1).values()))
            for tensor, array in zip(request.inputs, spread(1 << 18, 1 << 19).values(), strict=True):
                upload = UploadRequest(tensor=wire.header(array), chunk=array.tobytes())
                tensor.CopyFrom(Tensor(id=tensor.id, handle=session.call(upload=upload).upload.tensor.handle))
        # The admitted calls would take minutes, so each reply is a refusal that did not wait for them.
        expected = [(8, "--max-client-calls"), (4, "--max-calls"), (0, "--max-calls")]
        for session, request, (admitted, flag) in zip(sessions, requests, expected, strict=True):
            for number in range(40):
                session.send(number, execute=request)
            replies = [next(session.replies) for _ in range(admitted, 40)]
            assert [reply.id for reply in replies] == list(range(admitted, 40))
            assert all(reply.error.reason == "OVERLOADED" and flag in reply.error.message for reply in replies)
        assert server.is_healthy()
    eventually(lambda: server.metric("sessions") == 1)


def test_compiles_have_a_queue_of_their_own(server, client):
    requests = [compile_request(slow_to_compile(salt, 1000)) for salt in range(3)]
    with RawSession(server.address) as session:
        for number, request in enumerate(requests):
            session.send(number, compile=request)
        assert "--max-compiles" in next(session.replies).error.message
    eventually(lambda: server.metric("sessions") == 1 and not server.workers())


def test_time_and_a_compiler_s_memory_are_limited_without_any_timeout(tmp_path, address):
    with gk.connect(address) as client:
        client.compile(graph_of(SPREAD))  # Into the disk cache.
    with watched(*flags({"execution-seconds": 1, "compile-seconds": 1})) as server, server.connect() as client:
        with ThreadPoolExecutor() as pool:
            running = pool.submit(client.compile(graph_of(SPREAD)).run, ENDLESS)
            with pytest.raises(gk.Overloaded, match=r"1 s \(--max-compile-seconds\)"):
                client.compile(slow_to_compile(3))
            with pytest.raises(gk.Overloaded, match="--max-execution-seconds"):
                running.result()
        eventually(lambda: not server.workers())
    with watched("--max-compile-bytes", "1MiB") as server, server.connect() as client:
        graph = slow_to_compile(3, 500)
        with pytest.raises(gk.OutOfMemory, match="--max-compile-bytes"):
            client.compile(graph)


def test_both_caches_keep_to_their_bytes(tmp_path, random):
    (folder := tmp_path / "executables").mkdir(0o700)
    for name in (f"{'0' * 64}.kiln", "from-another-version.bin"):
        (folder / name).write_bytes(bytes(15 * MIB))
    limits = {"disk-cache-bytes": "20MiB", "memory-cache-bytes": "20MiB"}
    with watched("--cache-dir", tmp_path, *flags(limits)) as server, server.connect() as client:
        eventually(lambda: sum(path.stat().st_size == 15 * MIB for path in folder.glob("*.*")) == 1)
        for number in range(4):
            builder = Builder()
            builder.op("Add", x := random(1), builder.constant(weights := random(2 * MIB)))
            np.testing.assert_array_equal(builder.run(client), x + weights)
            builder.executable.close()
            assert sum(path.stat().st_size for path in folder.iterdir()) <= 20 * MIB
            assert number == 0 or len(list(folder.glob("*.kiln"))) >= 2
        # The first arena, and two executables of 9 MiB.
        eventually(lambda: server.metric("reserved_bytes") < (64 + 20) * MIB)


@pytest.mark.parametrize("fault", ["not a folder", "full"])
def test_a_cache_that_cannot_be_written_only_means_compiling(tmp_path, cache_folder, random, fault):
    (tmp_path / "file").touch()
    folder = tmp_path / "file" if fault == "not a folder" else cache_folder
    with watched("--cache-dir", folder) as server, server.connect() as client:
        server.process.rlimit(resource.RLIMIT_FSIZE, (MIB, MIB))
        builder = Builder()
        builder.op("Add", x := random(1), builder.constant(weights := random(MIB + 1)))
        np.testing.assert_array_equal(builder.run(client), x + weights)
    assert not list(cache_folder.glob("executables/unfinished-*"))


def test_calls_succeed_among_a_thousand_idle_clients_and_stalled_readers():
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with watched("--max-stall-seconds", 3) as server, server.connect() as client, contextlib.ExitStack() as stack:
        idle = [stack.enter_context(RawSession(server.address)) for _ in range(1000)]
        eventually(lambda: server.metric("sessions") == 1001, seconds=120)
        stack.callback((chunks := queue.SimpleQueue()).put, None)
        paused = idle[1].channel.stream_unary(f"/{wire.SERVICE}/Upload").future(iter(chunks.get, None))
        for _ in range(3):
            stalled = stack.enter_context(RawSession(server.address, [("grpc.http2.bdp_probe", 0)]))
            upload = UploadRequest(tensor=Tensor(data_type=DATA_TYPE_U8, dims=[8 * MIB]), chunk=os.urandom(8 * MIB))
            handle = stalled.call(upload=upload).upload.tensor.handle
            for number in range(400):  # Together, more than the server has places for.
                stalled.send(number, download=DownloadRequest(handle=handle))
        eventually(lambda: server.metric("calls_under_way") >= 400 or server.metric("stalled_sessions_total"))
        assert_serves(client)
        assert server.is_healthy()
        assert idle[0].call(describe=DescribeRequest()).describe.threads
        eventually(lambda: (server.metric("stalled_sessions_total"), server.metric("sessions")) == (3, 1001), 60)
        assert paused.exception(timeout=60).code() is grpc.StatusCode.CANCELLED
