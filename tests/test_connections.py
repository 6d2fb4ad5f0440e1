"""A client's life: interruptions, forks, collection, and mistakes in its use."""

import copy
import gc
import math
import os
import subprocess
import sys
import tempfile
import threading
import weakref

import numpy as np
import psutil
import pytest

import graphkiln as gk
from graphkiln._stream import Stream
from graphkiln_server.runtime import disk, holdings
from graphkiln_server.runtime.arrays import Array
from graphkiln_server.runtime.memory import Buffer
from support import Builder, eventually, serving

X = np.float32([[-1, 2]])
SOURCE, FIRST, SECOND = gk.LogicalTensor(0, "f32", ["n", "k"]), gk.LogicalTensor(1), gk.LogicalTensor(2)
GRAPH = gk.Graph([gk.Op(0, "ReLU", [SOURCE], [FIRST]), gk.Op(1, "Abs", [SOURCE], [SECOND])])


@pytest.fixture(scope="module")
def model(client):
    return client.compile(GRAPH)


def test_a_donated_tensor_may_receive_an_output(client, model):
    resident = client.upload(X)
    model.run({0: resident}, donate=[0], into={1: resident})
    assert resident.numpy().tolist() == [[0, 2]]


def test_a_refused_call_or_copy_leaves_a_tensor_alone(client, model):
    resident = client.upload(X)
    for into in ({1: np.zeros((1, 2))}, {1: X[0].copy()}, {1: []}, {1: resident, 2: resident}):
        with pytest.raises(gk.Error):
            model.run({0: resident}, donate=[0], into=into)
    with pytest.raises(gk.InvalidArguments, match="cannot be copied"):
        copy.copy(resident)
    np.testing.assert_array_equal(resident.numpy(), X)


def test_a_large_output_goes_into_a_subclass_of_array(model):
    into = np.zeros((1024, 512), np.float32).view(np.matrix)
    model.run({0: np.ones(into.shape, np.float32)}, into={1: into}, timeout=math.inf)
    assert into.all()


TWINS = gk.Graph([gk.Op(n, "Abs", [SOURCE], [gk.LogicalTensor(n, name="y")]) for n in (1, 2)])
NESTED = gk.Graph([gk.Op(0, gk.Operator("", "If", 17), attributes={"then_branch": gk.Graph(constants={5: X})})])
MISTAKES = {
    "a shape must be a list": lambda *_: gk.LogicalTensor(0, "f32", "batch"),
    "a name must be": lambda *_: gk.Op(0, "ReLU", name=4),
    "inputs must be a list": lambda *_: gk.Op(0, "ReLU", SOURCE),
    "ops cannot hold": lambda *_: gk.Graph([SOURCE]),
    "an id must be": lambda *_: gk.Graph(constants={"w": X}),
    "`constants` must be": lambda client, _: client.compile(GRAPH, constants=[X]),
    "both named 'y'": lambda client, _: client.compile(TWINS),
    "constants of its own": lambda client, _: client.compile(NESTED),
    "a timeout must be": lambda _, model: model.run({0: X}, timeout="1"),
    "`into` must be": lambda _, model: model.run({0: X}, into=X),
    "`keep` must be": lambda _, model: model.run({0: X}, keep=1),
    "`donate` must be": lambda _, model: model.run({0: X}, donate=0),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistaken_argument_is_named(client, model, message):
    with pytest.raises(gk.Error, match=message):
        MISTAKES[message](client, model)


def test_interrupted_uploads_leave_the_client_usable(address, monkeypatch):
    big, send = np.ones(8 << 20, np.uint8), Stream.send

    def interrupted(stream, request, *chunk):
        if chunk and not request.HasField("upload"):
            raise KeyboardInterrupt
        send(stream, request, *chunk)

    with gk.connect(address) as client:
        with monkeypatch.context() as patch:
            patch.setattr(Stream, "send", interrupted)
            for _ in range(8):
                with pytest.raises(KeyboardInterrupt):
                    client.upload(big, timeout=20)
        assert client.upload(big, timeout=20).numpy().all()


def test_a_connection_lasts_as_long_as_anything_uses_it(address):
    before = set(threading.enumerate())
    uploaded, kept = gk.connect(address).upload(X), gk.connect(address).compile(GRAPH).run({0: X}, keep=True)
    gc.collect()
    assert (uploaded.numpy().tolist(), kept[2].numpy().tolist()) == ([[-1, 2]], [[1, 2]])
    del uploaded, kept
    eventually(lambda: set(threading.enumerate()) <= before)


def test_a_forked_child_has_a_connection_of_its_own():
    script = """
import os, signal, sys, graphkiln as gk, numpy as np
with gk.connect() as client:
    model = client.compile(gk.Graph([gk.Op(0, "Abs", [gk.LogicalTensor(0, "f32", [])], [gk.LogicalTensor(1)])]))
    resident = client.upload(np.float32(-2))
    if os.fork() == 0:
        signal.alarm(30)
        sys.exit(int(model.run({0: np.float32(-7)})[1]))
    print(os.waitstatus_to_exitcode(os.wait()[1]), model.run({0: resident})[1])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "7 2.0\n"


def test_an_embedded_server_starts_again_and_under_a_long_temporary_folder(tmp_path, monkeypatch):
    (folder := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with gk.connect() as client:
        model = client.compile(GRAPH)
        client._connection.server.process.kill()
        assert model.run({0: X})[2].tolist() == [[1, 2]]


def test_a_call_that_times_out_gives_its_memory_back():
    builder = Builder()
    spread = builder.op("Add", np.ones((1 << 24, 1), np.float32), np.ones(1 << 14, np.float32))
    builder.op("ReduceMax", builder.op("Tanh", spread), axes=[1])
    with serving() as (address, process), gk.connect(address) as client:
        endless, server = client.compile(builder.graph), psutil.Process(process.pid)
        before = server.memory_info().rss
        for _ in range(4):
            resident = {port: client.upload(array) for port, array in builder.feed.items()}
            with pytest.raises(gk.DeadlineExceeded):
                endless.run(resident, timeout=0.1)
        eventually(lambda: server.memory_info().rss < before + (200 << 20))


def test_the_cache_clears_what_a_killed_server_left(tmp_path):
    old, new = (tmp_path / "executables" / f"unfinished-{name}" for name in ("old", "new"))
    old.mkdir(parents=True)
    new.mkdir()
    old.parent.chmod(0o700)
    os.utime(old, (0, 0))
    disk.DiskCache(tmp_path).write("key", None)
    assert (old.exists(), new.exists()) == (False, True)


def test_an_executable_too_large_for_the_cache_leaves_the_others_there(tmp_path):
    cache = disk.DiskCache(tmp_path, 1000)
    cache.write("small", 1)
    os.utime(next(tmp_path.rglob("small*")), (0, 0))
    cache.write("large", 2, [Buffer.map(2000, "weights")])
    assert (cache.read("small"), cache.read("large")) == ((1, []), None)


def test_tensors_of_plain_calls_expire_with_no_further_call(monkeypatch):
    monkeypatch.setattr(holdings, "UNOWNED_SECONDS", 0.2)
    held, buffer = holdings.Holdings(owned=False), Buffer.allocate(1, "a tensor")
    held.add(Array(gk.DataType.u8, (1,), buffer))
    watched = weakref.ref(buffer)
    del buffer
    eventually(lambda: watched() is None, seconds=3)
