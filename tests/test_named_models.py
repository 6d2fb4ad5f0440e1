"""Models that the server is started with, and what happens when their files change."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import graphkiln as gk
from edge_support import WEIGHTS, X, counts, other_address, save_layer
from graphkiln import wire
from loads import RawSession, watched
from support import assert_close, eventually, onnx_model, serving

EXPECTED = X.astype(np.float64) @ WEIGHTS
BRANCHES = """(float[n, 64] x, bool first) => (y) {
    y = If(first) <then_branch = t () => (p) { p = MatMul(x, a) }, else_branch = f () => (q) { q = MatMul(x, b) }>
}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in ("swapped.onnx", "broken.onnx", "own/model.onnx", "triton/2/model.onnx", ".hidden.onnx"):
        save_layer(folder / name)
    save_layer(folder / "triton/10/model.onnx", 10)
    save_layer(folder / "external/model.onnx", save_as_external_data=True, location="weights")
    (folder / "notes.txt").write_text("not a model")
    onnx.save(onnx_model(BRANCHES, a=WEIGHTS, b=-WEIGHTS), folder / "branches.onnx")
    return folder


@pytest.fixture(scope="module")
def server(folder, tmp_path_factory):
    save_layer(file := tmp_path_factory.mktemp("single") / "single.onnx")
    flags = ["--reload-seconds", 0.05, "--no-client-compiles", "--metrics-listen", "127.0.0.1:0"]
    with serving(folder, file, f"narrow={file},fpmath_mode=bf16", *flags) as (address, process):
        yield address, other_address(process, "metrics")


@pytest.fixture(scope="module")
def client(server):
    with gk.connect(server[0]) as client:
        yield client


def factor_of(model):
    """Which multiple of the weights answered. Anything else, such as a mixture of two, fails."""
    result = model.run({"x": X})["y"]
    factor = round(float(np.sum(result * EXPECTED) / np.sum(EXPECTED**2)))
    assert_close(result, factor * EXPECTED, terms=64)
    return factor


def test_files_and_folders_are_served_by_name(client):
    names = ["branches", "broken", "external", "narrow", "own", "single", "swapped", "triton"]
    assert list(client.describe().models) == names
    assert [factor_of(client.model(name)) for name in ("single", "own", "external", "triton")] == [1, 1, 1, 10]


@pytest.mark.parametrize("name", ["nothing", "../single", "/etc/hostname", "single@0", "triton/2"])
def test_a_name_is_only_a_name(client, name):
    with pytest.raises(gk.NotFound):
        client.model(name)


def test_a_changed_file_is_swapped_in_and_no_call_fails(client, folder):
    model, done = client.model("swapped"), threading.Event()

    def call():
        seen = [1]
        while not done.wait(0.002):
            seen.append(factor_of(model))
        return seen

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(call) for _ in range(2)]
        try:
            save_layer(folder / "swapped.onnx", 2)
            eventually(lambda: factor_of(model) == 2, 60)
            # One more op gives the ports other ids.
            text = "(float[n, 64] x) => (y) { minus = Neg(x) y = MatMul(minus, weights) }"
            onnx.save(onnx_model(text, weights=-3 * WEIGHTS), folder / "swapped.onnx")
            eventually(lambda: factor_of(model) == 3, 60)
        finally:
            done.set()
    assert all(caller.result() == sorted(caller.result()) for caller in callers)


@pytest.fixture
def failures(server):
    return lambda: counts(server[1])["graphkiln_model_load_failures_total"]


def test_a_folder_that_vanishes_leaves_its_models_serving(client, folder, failures):
    before, away = failures(), folder.rename(folder.with_name("away"))
    try:
        eventually(lambda: failures() > before, 60)
        assert factor_of(client.model("broken")) == 1
    finally:
        away.rename(folder)


def test_a_broken_file_leaves_the_old_version_serving(client, folder, failures):
    model, before = client.model("broken"), failures()
    (folder / "broken.onnx").write_bytes((folder / "broken.onnx").read_bytes()[:999])
    eventually(lambda: failures() > before, 60)
    assert factor_of(model) == 1
    save_layer(folder / "broken.onnx", 2)
    eventually(lambda: factor_of(model) == 2, 60)


def test_versions_external_data_and_whole_models_come_and_go(client, folder):
    shutil.rmtree(folder / "triton/10")
    (folder / "external/weights").write_bytes((2 * WEIGHTS).tobytes())
    (folder / "own").rename(folder / "renamed")
    eventually(lambda: factor_of(client.model("triton")) == 1 and factor_of(client.model("external")) == 2, 60)
    eventually(lambda: {"own", "renamed"}.intersection(client.describe().models) == {"renamed"}, 60)


def test_a_variant_needs_neither_a_client_nor_the_file(client, folder):
    (folder / "branches.onnx").write_bytes(b"")
    for first, sign in ((True, 1), (False, -1)):
        assert_close(client.model("branches").run({"x": X, "first": np.array(first)})["y"], sign * EXPECTED, terms=64)


def test_a_call_that_waits_for_a_variant_outlives_its_model(tmp_path):
    onnx.save(onnx_model(BRANCHES, a=WEIGHTS, b=-WEIGHTS), file := tmp_path / "branches.onnx")
    flags = ["--reload-seconds", 0.05, "--cache-dir", tmp_path / ".cache"]
    with watched(tmp_path, *flags) as server, RawSession(server.address) as session:
        model = session.call(query={"executable_id": "models/branches"}).query.compiled
        inputs = map(wire.encode_array, (X, np.array(True)), (port.id for port in model.inputs))
        for child in (compilers := server.process.children()):
            child.suspend()
        try:
            session.send(1, execute={"executable_id": model.id, "inputs": list(inputs)})
            assert session.call(describe={}).describe.models
            file.unlink()
            eventually(lambda: not session.call(describe={}).describe.models, 60)
        finally:
            for child in compilers:
                child.resume()
        assert_close(wire.decode_array(next(session.replies).execute.outputs[0]), EXPECTED, terms=64)


def test_client_compiles_can_be_turned_off(server, client, folder, cache_folder):
    for call in (client.compile, client.partition):
        with pytest.raises(gk.PermissionDenied, match="--no-client-compiles"):
            call(gk.load(folder / "triton/2/model.onnx"))
    # What clients once compiled may still be in the cache.
    with RawSession(server[0]) as session:
        replies = [session.call(query={"executable_id": file.stem}) for file in cache_folder.glob("*/*.kiln")]
    assert {reply.error.reason for reply in replies} == {gk.NotFound.reason}


def serve(*arguments):
    command = [sys.executable, "-m", "graphkiln", "serve", "--listen", "127.0.0.1:0", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_a_cache_that_was_filled_ahead_is_used_and_keeps_modes_apart(tmp_path):
    save_layer(tmp_path / "models/a.onnx")
    save_layer(tmp_path / "models/b.onnx")
    (tmp_path / "models/b.toml").write_text('fpmath_mode = "bf16"')
    assert serve(tmp_path / "models", "--cache-dir", tmp_path, "--compile-only").returncode == 0
    # Elsewhere, and from the environment.
    moved = (tmp_path / "models/a.onnx").rename(tmp_path / "c.onnx")
    environment = {"GRAPHKILN_MODELS": f"{moved} d={moved},fpmath_mode=bf16", "GRAPHKILN_CACHE_DIR": str(tmp_path)}
    with serving(environment=environment) as (address, _), gk.connect(address) as client:
        assert factor_of(client.model("c")) == 1
        assert (client.describe().compiles, client.describe().disk_loads) == (0, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.onnx"], "model 'missing': cannot read missing.onnx"),
        (["empty"], "there is no NAME.onnx"),
        (["a.onnx", "a=a.onnx"], "would both be named 'a'"),
        (["a.onnx,speed=high"], "there is no option 'speed'"),
        (["escapes/model.onnx"], "not a relative path inside the model's folder"),
    ],
)
def test_a_bad_model_stops_the_start(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    save_layer(tmp_path / "a.onnx")
    save_layer(file := tmp_path / "escapes/model.onnx", save_as_external_data=True, location="weights")
    file.write_bytes(file.read_bytes().replace(b"\x12\x07weights", b"\x12\x07../a.on"))
    done = serve(*arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
