"""The GPU engine's launcher, over the simulated driver, and what happens when something is missing or fails."""

import collections
import ctypes.util
import subprocess
import sys

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import graphkiln as gk
from graphkiln import ops
from simulator import simulating
from support import assert_close, serving

MIB = 1 << 20
DOUBLING = ops.graph(y=ops.input("x", "f32", ["n"]) * 2)


class Driver:
    """A server with two GPUs, and the calls that it has made."""

    def __init__(self, folder, address, client):
        self.folder, self.address, self.client = folder, address, client

    def calls_during(self, action):
        (log := self.folder / "calls").write_text("")
        result = action()
        return result, collections.Counter(log.read_text().split())


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    server = simulating("--max-gpu-bytes", 64 * MIB, gpus=2, memory=32 * MIB, folder=folder, tunes=1)
    with server as (address, _), gk.connect(address) as client:
        yield Driver(folder, address, client)


def test_sizes_that_repeat_run_as_one_graph(driver, random):
    x = ops.input("x", "f32", ["n", 24])
    a, b, c = (random(24, 24) / 4 for _ in range(3))
    # Two branches, of which the second takes a buffer that the first has done with.
    model = driver.client.compile(ops.graph(y=(x @ a @ b) @ (x @ c).T), engine="gpu")
    kept, calls = [], []
    for data in (random(5, 24) for _ in range(3)):
        kept.append(driver.client.upload(data))  # So that each call's ports are somewhere new.
        result, made = driver.calls_during(lambda: model.run({"x": kept[-1]})["y"])
        assert_close(result, (data.astype(float) @ a @ b) @ (data.astype(float) @ c).T, terms=400)
        calls.append(made)
    assert calls[0]["cuEventElapsedTime"] > 0
    assert (calls[1]["cuGraphAddKernelNode"], calls[2]["cuGraphAddKernelNode"]) == (4, 0)
    assert (calls[2]["cuGraphLaunch"], calls[2]["cuLaunchKernel"]) == (1, 0)
    assert calls[2]["cuGraphExecKernelNodeSetParams"] in (2, 3)
    # A size nearby takes the same tiles, and a resident tensor stays on the device.
    assert driver.calls_during(lambda: model.run({"x": random(6, 24)}))[1]["cuEventElapsedTime"] == 0
    calls = driver.calls_during(lambda: model.run({"x": kept[0]}, keep=True))[1]
    assert calls["cuMemcpyHtoDAsync"] == calls["cuMemcpyDtoHAsync"] == 0


def test_large_tensors_cross_in_chunks(driver):
    data = np.arange(5 * MIB // 4 + 3, dtype=np.int32)
    past, new = ops.input("past", "s32", ["n"]), ops.input("new", "s32", [1])
    model = driver.client.compile(ops.graph(y=ops.onnx.concat(past, new, axis=0)), engine="gpu")
    feed = {"past": driver.client.upload(data[:-1]), "new": data[-1:]}
    result, calls = driver.calls_during(lambda: model.run(feed, donate=["past"])["y"])
    assert_close(result, data)
    assert calls["cuMemcpyDtoHAsync"] == 3


@pytest.mark.parametrize(("count", "message"), [(48 * MIB, "GPU is out of memory"), (80 * MIB, "--max-gpu-bytes")])
def test_running_out_of_memory_fails_that_call_alone(driver, count, message):
    column = ops.input("x", "f32", ["n", 1])
    model = driver.client.compile(ops.graph(y=column + column.T), engine="gpu")
    with pytest.raises(gk.OutOfMemory, match=message):
        model.run({"x": np.ones((int(np.sqrt(count // 4)), 1), np.float32)})
    assert_close(model.run({"x": np.ones((2, 1), np.float32)})["y"], np.full((2, 2), 2.0))


def test_idle_executables_make_way_when_others_have_filled_the_gpu(driver):
    """Two of these tables fit in the budget, but not in what is left of the device."""
    for fill in (1, 2):
        graph = ops.graph(y=ops.onnx.gather(np.full(17 * MIB // 4, fill, np.int32), ops.input("i", "s64", [1])))
        with driver.client.compile(graph, engine="gpu") as model:
            assert model.run({"i": np.array([5])})["y"] == [fill]


def test_a_gpu_that_was_full_at_first_starts_later_without_leaking(driver):
    (refuse := driver.folder / "refuse").touch()
    with pytest.raises(gk.OutOfMemory):
        driver.client.compile(DOUBLING, engine="gpu", device=1)
    refuse.unlink()
    calls = driver.calls_during(lambda: driver.client.compile(DOUBLING, engine="gpu", device=1))[1]
    assert calls["cuGraphLaunch"] > 0 and calls["cuMemHostAlloc"] == 0


def test_a_client_picks_a_device_and_a_sticky_error_makes_the_server_unhealthy(driver, random):
    client, data = driver.client, random(9)
    assert client.describe().gpus == ("Simulated H100 (sm_90 with 80 GiB)",) * 2
    with pytest.raises(gk.InvalidArguments, match="there is no GPU 2"):
        client.compile(DOUBLING, engine="gpu", device=2)
    first, second = (client.compile(DOUBLING, engine="gpu", device=device) for device in range(2))
    assert_close(second.run({"x": first.run({"x": data}, keep=True)["y"]})["y"], 4 * data)

    with grpc.insecure_channel(driver.address) as channel:

        def is_healthy(service):
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
            return reply.status == reply.SERVING

        assert is_healthy("") and is_healthy("liveness")
        (crash := driver.folder / "crash").touch()
        with pytest.raises(gk.Internal, match=r"GPU 1 has failed.*ILLEGAL_ADDRESS"):
            second.run({"x": data})
        crash.unlink()
        with pytest.raises(gk.Internal, match="must be restarted"):
            second.run({"x": data})
        assert not is_healthy("") and not is_healthy("liveness")
    assert_close(first.run({"x": data})["y"], 2 * data)


def test_a_gpu_that_disagrees_with_the_cpu_does_not_serve(driver, tmp_path):
    driver.client.compile(DOUBLING, engine="gpu")
    (tmp_path / "lie").touch()
    with simulating(folder=tmp_path, tunes=1) as (address, _), gk.connect(address) as client:
        for _ in range(2):
            with pytest.raises(gk.Internal, match="will not serve, as its layer_norm differs from the CPU's"):
                client.compile(DOUBLING, engine="gpu")
        # The check's cubins and its choices of tiles came from the other server's cache.
        assert client.describe().compiles == 0
        assert "cuEventElapsedTime" not in (tmp_path / "calls").read_text()


def assert_refuses(server, message):
    with server as (address, _), gk.connect(address) as client:
        assert client.describe().gpus == ()
        with pytest.raises(gk.Unimplemented, match=message):
            client.compile(DOUBLING, engine="gpu")


def test_a_missing_gpu_is_named():
    assert_refuses(simulating(gpus=0), "needs an NVIDIA GPU")


def test_an_old_driver_is_named():
    assert_refuses(simulating(version=12040), r"driver for CUDA 12\.8 or later.* is for 12\.4")


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has NVIDIA's driver")
def test_a_missing_driver_is_named():
    assert_refuses(serving(), "needs NVIDIA's driver")


def test_a_missing_extra_is_named():
    script = "import runpy, sys; sys.modules['triton'] = None; runpy.run_module('graphkiln_server')"
    assert_refuses(serving(program=["-c", script]), r"pip install '\.\[cuda\]'")


def test_a_server_imports_nothing_of_the_engine_until_it_is_asked_for():
    script = "import sys, graphkiln_server.cli, graphkiln_server.service.server; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "graphkiln_server.runtime.registry" in modules
    assert not [name for name in modules if {"cuda", "triton"} & set(name.split("."))]
