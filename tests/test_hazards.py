"""Faults that users of such servers have met, and that no other test is about."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
import graphkiln_kernels
from graphkiln import wire
from graphkiln.v1.graph_pb2 import Tensor
from graphkiln.v1.service_pb2 import UploadRequest
from loads import SPREAD, RawSession, graph_of, spread, watched
from support import FENCED, Builder, assert_close, eventually, serving, softmax


@pytest.fixture(scope="module")
def server():
    with watched("--threads", 3, program=FENCED) as server:
        yield server


@pytest.fixture
def client(server):
    with server.connect() as client:
        yield client


def test_a_scatter_out_of_range_names_its_op(client):
    text = '(float[3] x, int64[1] i, float[1] u) => (y) { ["place"] y = ScatterElements(x, i, u) }'
    model = client.compile(graph_of(text))
    for index in (3, -4, 1 << 40):
        with pytest.raises(gk.InvalidArguments, match=r"ScatterElements 'place'.*out of range"):
            model.run({"x": np.zeros(3, "f"), "i": np.int64([index]), "u": np.ones(1, "f")})


def test_a_call_completes_though_all_that_it_uses_is_freed(server):
    feed = spread(3000, 30_000)
    with RawSession(server.address) as session:
        request = session.execution(graph_of(SPREAD))(*feed.values())
        for tensor, array in zip(request.inputs, feed.values(), strict=True):
            upload = UploadRequest(tensor=wire.header(array), chunk=array.tobytes())
            tensor.CopyFrom(Tensor(id=tensor.id, handle=session.call(upload=upload).upload.tensor.handle))
        free = {"handles": [tensor.handle for tensor in request.inputs], "executable_ids": [request.executable_id]}
        session.send(1, execute=request)
        session.send(2, execute=request, free=free)
        replies = {reply.id: reply for reply in (next(session.replies), next(session.replies))}
    assert_close(wire.decode_array(replies[1].execute.outputs[0]), np.tanh(feed["x"].astype(np.float64)))
    assert replies[2].error.reason == "TENSOR_LOST"


def test_a_killed_client_s_tensors_go(server):
    script = (
        f"import graphkiln as gk, numpy; t = gk.connect({server.address!r}).upload(numpy.ones(1 << 23)); input('\\n')"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        assert server.metric("reserved_bytes") > 64 << 20
        user.kill()
    eventually(lambda: server.metric("reserved_bytes") < 32 << 20)


def test_a_fully_masked_row_is_the_same_fused_and_unfused(client, random):
    body = "s = MatMul(q, k) m = Add(s, mask) p = Softmax<axis=-1>(m) y = MatMul(p, v)"
    feed = {"q": random(2, 5, 8), "k": random(2, 8, 7), "v": random(2, 7, 8), "mask": np.zeros((2, 5, 7), "f")}
    feed["mask"][0, 1], feed["mask"][0, 2, :3], feed["q"][1, 3, 0] = -np.inf, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = softmax(feed["q"].astype(np.float64) @ feed["k"] + feed["mask"]) @ feed["v"]
    assert np.argwhere(np.isnan(expected).all(-1)).tolist() == [[0, 1], [1, 3]]
    ports = ", ".join(f"float{list(array.shape)} {name}" for name, array in feed.items())
    for outputs, is_fused in (("y", True), ("y, s, m, p", False)):
        model = client.compile(graph_of(f"({ports}) => ({outputs}) {{ {body} }}"))
        assert any("attention" in kernel.name for kernel in model.kernels) == is_fused
        assert_close(model.run(feed)["y"], expected, terms=8)


def test_every_thread_flushes_denormals(client):
    """The fenced server also checks that its own threads stop doing so."""
    model = client.compile(graph_of("(float[n] x) => (y) { y = Add(x, x) }"))
    for _ in range(5):
        assert not model.run({"x": np.full(1 << 21, 1e-40, np.float32)})["y"].any()


def test_empty_sums_are_zero_whatever_was_in_memory(client):
    text = "(float[m, k] a, float[k, n] b) => (y, s) { y = MatMul(a, b) s = ReduceSum(a) }"
    model = client.compile(graph_of(text))
    for m, k, n in [(40, 9, 70), (40, 0, 70), (0, 9, 70), (40, 9, 0)]:
        outputs = model.run({"a": np.ones((m, k), "f"), "b": np.ones((k, n), "f")})
        np.testing.assert_array_equal(outputs["y"], np.full((m, n), k, np.float32), strict=True)
        assert outputs["s"].tolist() == [[m * k]]


def test_servers_may_race_on_a_cache_which_misses_for_other_options_or_another_compiler(tmp_path, random):
    def compiles(modes, **options):
        with serving("--cache-dir", tmp_path / "cache", **options) as (address, _), gk.connect(address) as client:
            for mode in modes:
                [result] = client.compile(builder.graph, fpmath_mode=mode).run(builder.feed).values()
                np.testing.assert_array_equal(result, x + weights)
            return client.describe().compiles

    (builder := Builder()).op("Add", x := random(1), builder.constant(weights := random(1 << 20)))
    changed = shutil.copytree(Path(graphkiln_kernels.__file__).parent, tmp_path / "graphkiln_kernels")
    (changed / "more.py").write_text("# Another version.")
    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(compiles, [["strict"]] * 2)) in (1, 2)
    assert (tmp_path / "cache" / "executables").stat().st_mode & 0o777 == 0o700
    assert compiles(["strict", "bf16"]) == 1
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    assert compiles(["strict"], environment={"PYTHONPATH": paths}) == 1


def test_threads_fit_the_cpus_that_the_server_may_use():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with serving() as (address, _):
            os.sched_setaffinity(0, allowed)
            with gk.connect(address) as client:
                assert client.describe().threads == 1
    finally:
        os.sched_setaffinity(0, allowed)
