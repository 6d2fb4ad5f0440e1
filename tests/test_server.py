"""The server as a process: its caches, its life and its command line."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import graphkiln as gk
from support import Builder, assert_close, eventually, serving


@pytest.fixture
def layer(random):
    builder = Builder()
    builder.op("MatMul", x := random(3, 100), builder.constant(weights := random(100, 70)))
    builder.weights, builder.expected = weights, x.astype(np.float64) @ weights
    return builder


def costs(address, layer):
    """What running the layer took: compiles, loads from disk and bytes sent."""
    with gk.connect(address) as client:
        assert_close(layer.run(client), layer.expected, terms=100)
        server = client.describe()
    return server.compiles, server.disk_loads, server.uploaded_bytes


def test_equal_compiles_happen_once_and_survive_a_restart(tmp_path, layer):
    with serving("--cache-dir", tmp_path) as (address, _):
        with gk.connect(address) as client, ThreadPoolExecutor(6) as pool:
            list(pool.map(client.compile, [layer.graph] * 6))
            sent = client.describe().uploaded_bytes
        assert costs(address, layer) == (1, 0, sent)
    with serving("--cache-dir", tmp_path) as (address, process):
        assert costs(address, layer) == (0, 1, 0)
        assert not psutil.Process(process.pid).children(), "no compile worker should have started"

        layer.weights *= 2
        layer.expected *= 2
        assert costs(address, layer) == (1, 1, layer.weights.nbytes)


@pytest.mark.cpu_only
def test_another_target_misses_the_cache(tmp_path, layer, client):
    if client.describe().target in ("sse", "neon"):
        pytest.skip("this CPU has one target")
    for flags in ([], ["--target", "sse"]):
        with serving("--cache-dir", tmp_path, *flags) as (address, _):
            assert costs(address, layer)[:2] == (1, 0)


DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[:-999],
    "code flipped": lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:],
    "weight flipped": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_means_compiling_again(tmp_path, layer, damage):
    for _ in range(2):
        with serving("--cache-dir", tmp_path) as (address, _):
            assert costs(address, layer)[:2] == (1, 0)
        for path in tmp_path.rglob("*.kiln"):
            path.write_bytes(DAMAGE[damage](path.read_bytes()))


@pytest.mark.parametrize("opened", ["executables", "executables/*"])
def test_a_cache_that_others_can_write_to_is_not_trusted(tmp_path, layer, opened):
    for _ in range(2):
        with serving("--cache-dir", tmp_path) as (address, _):
            assert costs(address, layer)[:2] == (1, 0)
        for path in tmp_path.glob(opened):
            path.chmod(0o777)


def test_an_executable_heals_after_a_restart_and_a_tensor_is_lost(tmp_path, layer):
    address = f"unix:{tmp_path}/socket"
    with serving("--cache-dir", tmp_path / "first", listen=address):
        client = gk.connect(address, retry_seconds=0.1)
        layer.run(client)
        resident = client.upload(np.zeros(3))
    with client:
        with pytest.raises(gk.Unavailable):
            layer.executable.run(layer.feed)
        with serving("--cache-dir", tmp_path / "second", listen=address):
            [result] = layer.executable.run(layer.feed).values()
            assert_close(result, layer.expected, terms=100)
            with pytest.raises(gk.TensorLost):
                resident.numpy()
        with pytest.raises(gk.Unavailable):
            client.describe()
        layer.weights += 1
        with (
            serving("--cache-dir", tmp_path / "third", listen=address),
            pytest.raises(gk.InvalidArguments, match="changed"),
        ):
            layer.executable.run(layer.feed)


def test_the_server_outlives_its_compile_workers(tmp_path, layer):
    with serving("--cache-dir", tmp_path) as (address, process):
        costs(address, layer)
        [forker] = (child for child in psutil.Process(process.pid).children() if "forkserver" in str(child.cmdline()))
        forker.kill()
        eventually(lambda: forker.status() == psutil.STATUS_ZOMBIE)
        layer.weights *= 2
        layer.expected *= 2
        assert costs(address, layer)[0] == 2


def test_an_embedded_server_never_outlives_its_parent():
    script = """
import graphkiln as gk, time
client = gk.connect()
client.compile(gk.Graph([gk.Op(0, "ReLU", [gk.LogicalTensor(0, "f32", [12345])], [gk.LogicalTensor(1)])]))
print(client.address, flush=True)
time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as parent:
        folder = Path(parent.stdout.readline().strip().removeprefix("unix:")).parent
        assert folder.stat().st_mode & 0o777 == 0o700
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(signal.SIGKILL)

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(family) > 1
    eventually(lambda: all(map(has_ended, family)))
    assert not folder.exists()


def test_an_embedded_server_needs_no_other_program_and_ends_with_its_client(monkeypatch, layer):
    before = set(psutil.Process().children())
    monkeypatch.setenv("PATH", os.devnull)
    with gk.connect() as client:
        assert_close(layer.run(client), layer.expected, terms=100)
    assert set(psutil.Process().children()) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--listen", "0.0.0.0:0"], "--insecure"),
        (["--listen", "nowhere"], "HOST:PORT"),
        (["--target", "z80"], "cannot run z80"),
    ],
)
def test_serve_refuses_without_a_traceback(flags, message):
    done = subprocess.run(
        [sys.executable, "-m", "graphkiln", "serve", *flags], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("kind", ["port", "socket"])
def test_a_second_server_cannot_take_an_address(tmp_path, kind):
    with serving(listen="127.0.0.1:0" if kind == "port" else f"unix:{tmp_path}/socket") as (address, _):
        command = [sys.executable, "-m", "graphkiln", "serve", "--listen", address]
        assert "cannot listen" in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr


def test_connecting_to_nothing_fails_at_once(tmp_path):
    with pytest.raises(gk.Unavailable, match="nothing"):
        gk.connect(f"unix:{tmp_path}/nothing")


def test_the_small_example_runs():
    example = Path(__file__).parents[1] / "examples" / "matmul_relu.py"
    assert "batch 100: shape (100, 64)" in subprocess.check_output([sys.executable, example], text=True)
