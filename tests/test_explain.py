"""`graphkiln explain`, `bench`, `status` and `cache`. No test here depends on how long anything takes."""

import html.parser
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from graphkiln.__main__ import main
from support import eventually, onnx_model, serving

LAYERS = "(float[batch, 32] x) => (y) { a = MatMul(x, w) b = Relu(a) c = MatMul(b, v) y = Softmax(c) }"
GRAPHKILN = [sys.executable, "-m", "graphkiln"]


@pytest.fixture(autouse=True)
def layers(tmp_path, monkeypatch, random):
    monkeypatch.chdir(tmp_path)
    onnx.save(model := onnx_model(LAYERS, w=random(32, 64), v=random(64, 16)), "layers.onnx")
    return model


@pytest.fixture
def command(address, monkeypatch, capsys):
    """Gives what the command printed, parsed if it is JSON, or the message that it failed with."""
    monkeypatch.setenv("GRAPHKILN_ADDRESS", address)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["graphkiln", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code or printed.err == ""
        return stopped.value.code or (json.loads(printed.out) if "--json" in line else printed.out)

    return run


def kinds(step):
    return [op["kind"] for op in step["ops"]]


def test_steps_have_their_ops_edges_and_costs(command):
    [executable] = command("explain layers.onnx --dim batch=5 --json")["executables"]
    [stage] = executable["stages"]
    first, second, third = stage["steps"]
    assert list(map(kinds, stage["steps"])) == [["MatMul", "Relu"], ["MatMul"], ["Softmax"]]
    assert [step["after"] for step in stage["steps"]] == [[], [0], [1]]
    assert (first["inputs"], first["result"], third["outputs"]) == (["x"], "f32[5, 64]", ["y"])
    assert (first["operations"], second["operations"]) == (2 * 5 * 32 * 64, 2 * 5 * 64 * 16)
    assert 1 <= first["bytes"] / (4 * (5 * 32 + 32 * 64 + 5 * 64)) < 1.1  # Packing may add a little.
    assert third["bytes"] == 2 * 4 * 5 * 16
    assert stage["arena_bytes"] == 4 * (5 * 64 + 5 * 16)


def test_a_convolution_counts_as_the_direct_sum_whatever_its_method(command, random):
    text = "(float[1, 64, 26, 26] x) => (y) { y = Conv(x, w) }"
    onnx.save(onnx_model(text, w=random(64, 64, 3, 3)), "conv.onnx")
    [stage] = command("explain conv.onnx --json")["executables"][0]["stages"]
    assert max(step["operations"] for step in stage["steps"]) == 2 * 24 * 24 * 64 * 64 * 9


def test_a_profile_has_times_limits_and_listings(command, random):
    text = "(uint8[batch, 32] x) => (y) { a = MatMulInteger(x, w) b = Cast<to=1>(a) c = MatMul(b, v) y = Softmax(c) }"
    onnx.save(onnx_model(text, w=np.ones((32, 64), np.int8), v=random(64, 16)), "layers.onnx")
    report = command("explain layers.onnx --profile --ir --assembly --json --html page.html")
    [stage] = report["executables"][0]["stages"]
    assert all(step["seconds"] > 0 for step in stage["steps"])
    assert all(limit > 0 for limit in report["limits"].values())
    assert [step["peak"] for step in stage["steps"]] == [report["limits"][name] for name in ("int8", "f32", "f32")]
    assert {"lower", "fuse"} <= stage["ir"].keys()
    assert all(f"{step['kernel']}:" in stage["assembly"][step["kernel"]] for step in stage["steps"])
    assert Path("page.html").read_text().count('href="#step-') == 3


def test_loops_and_later_stages_are_followed(command):
    text = """(float[2, 8] x) => (y) {
        y = Loop(count, , x) <body = b (int64 i, bool c, float[2, 8] v) => (d, u) { d = Identity(c) u = MatMul(v, w) }>
    }"""
    onnx.save(onnx_model(text, count=np.int64(5), w=np.eye(8, dtype=np.float32)), "loop.onnx")
    [executable] = command("explain loop.onnx --json")["executables"]
    [product] = [step for stage in executable["stages"] for step in stage["steps"] if "MatMul" in kinds(step)]
    assert product["operations"] == 5 * 2 * 2 * 8 * 8
    assert executable["outputs"] == {"y": "f32[2, 8]"}


def test_what_is_supported_is_explained_beside_what_is_not(command):
    onnx.save(onnx_model("(float[2] x) => (y) { a = Relu(x) b = com.microsoft.Odd(a) y = Neg(b) }"), "odd.onnx")
    printed = command("explain odd.onnx")
    assert "3 ops in 3 partitions" in printed
    assert "com.microsoft.Odd; not supported" in printed
    assert "Neg; not compiled" in printed
    assert printed.endswith("Relu\n")


def test_hostile_names_stay_text(command, layers):
    names = ["</div><script>alert(1)</script>", '"><img src=x onerror=alert(2)>', "\x1b[2J[bold]{{7*7}}\u202e\x07"]
    for node, name in zip(layers.graph.node, names, strict=False):
        node.name = name
    layers.graph.input[0].name = layers.graph.node[0].input[0] = "".join(names)
    onnx.save(layers, "layers.onnx")

    printed = command("explain layers.onnx --html page.html")

    tags, texts, parser = set(), [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed(page := Path("page.html").read_text())
    assert not tags & {"script", "img", "onerror", "src", "link"}
    assert all(name in "".join(texts) for name in (*names[:2], r"\x1b[2J[bold]{{7*7}}\u202e\x07"))
    assert r"\x1b[2J[bold]" in printed
    assert all(line.isprintable() for line in (page + printed).splitlines())


def test_bench_counts_its_calls_and_checks_the_peer(command):
    report = command("bench layers.onnx --shape x=3,32 --seconds 0.05 -c 2 --resident --compare --json")
    assert report["inputs"] == {"x": "f32[3, 32]"}
    assert [result["name"].split()[0] for result in report["results"]] == ["graphkiln", "ONNX"]
    for result in report["results"]:
        assert result["calls"] >= 6
        assert list(result["latency_ms"].values()) == sorted(result["latency_ms"].values())
    assert report["relative_difference"] < 1e-5


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bench layers.onnx --dim rows=2", "no input has a dimension named 'rows'; the model takes x: f32[batch, 32]"),
        ("bench layers.onnx --dim batch=-1", "write it as in --dim batch=8"),
        ("bench layers.onnx --shape z=1", "there is no input 'z'"),
        ("bench layers.onnx --shape x=2,3", "These inputs were made up: x: f32[2, 3]"),
        ("bench absent", "neither a file nor a model of the server"),
        ("explain layers.onnx --html layers.onnx", "would replace layers.onnx"),
        ("explain layers.onnx --html absent/page.html", "cannot write absent/page.html"),
        ("status --address unix:absent", "unix:absent"),
    ],
)
def test_a_mistake_is_one_message(command, line, message):
    assert message in command(line)


def test_a_served_model_is_listed_and_timed_and_its_cache_is_cleared(command):
    def cache(*arguments):
        return subprocess.check_output([*GRAPHKILN, "cache", *arguments, "--cache-dir", "cache"], text=True)

    with serving("net=layers.onnx", "--cache-dir", "cache", "--token", "secret", "--no-client-compiles") as (
        address,
        _,
    ):
        remote = f"--address {address} --token secret"
        assert command(f"status {remote} --json")["models"]["net"]["inputs"] == {"x": "f32[batch, 32]"}
        assert "Output  y  f32[batch, 16]" in command(f"status {remote}")
        assert "token" in command(f"status --address {address}")
        assert "explains nothing" in command(f"explain net {remote}")

        Path("cache/executables/notes.txt").write_text("mine")
        Path("cache/executables/broken.kiln").write_text("junk")
        contents = {entry["content"] for entry in json.loads(cache("list", "--json"))}
        assert {"cpu: (x: f32[batch, 32]) -> (y)", "(damaged)"} <= contents
        assert cache("clear").startswith("Removed 3 files")
        assert [file.name for file in Path("cache/executables").iterdir()] == ["notes.txt"]
        assert "calls/s" in command(f"bench net {remote} --seconds 0.01")


def test_a_served_model_is_explained_by_kind_though_a_folder_has_its_name(command):
    Path("net").mkdir()
    with serving("net=layers.onnx") as (address, _):
        [stage] = command(f"explain net --address {address} --json")["executables"][0]["stages"]
    assert list(map(kinds, stage["steps"])) == [["MatMul", "Relu"], ["MatMul"], ["Softmax"]]


def test_ctrl_c_is_quiet_and_leaves_no_process(monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CACHE_DIR", "empty")  # So that there are compile workers too.
    line = [*GRAPHKILN, "bench", "layers.onnx", "--seconds", "60", "--no-compare", "-c", "2"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: len(psutil.Process(process.pid).children(recursive=True)) > 2, 60)
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    eventually(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
