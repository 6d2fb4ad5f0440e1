"""`graphkiln run`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from graphkiln.__main__ import main
from support import assert_close, onnx_model

X, Z = np.float32([[1, -2], [3, 4]]), np.float32([10, 20])
SUM = "(float[n, 2] x, float[2] z) => (y) { y = Add(x, z) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx_model(SUM), "sum.onnx")
    np.save("x.npy", X)
    np.save("z.npy", Z)


@pytest.fixture
def run(address, monkeypatch, capsys):
    """Gives what the command printed, or the message that it failed with."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["graphkiln", "run", "--address", address, *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or capsys.readouterr().out

    return run


def test_the_command_starts_its_own_server_and_fails_without_a_traceback():
    command = [sys.executable, "-m", "graphkiln", "run", "sum.onnx", "x=x.npy"]
    done = subprocess.run([*command, "z=z.npy", "-o", "out.npz"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "y  f32[2, 2]  min 11  max 24  mean 16.5\n", "")
    assert_close(np.load("out.npz")["y"], X + Z)
    failed = subprocess.run(command, capture_output=True, text=True)
    message = "graphkiln: no array is given for 'z'; the model takes x: f32[n, 2], z: f32[2]\n"
    assert (failed.returncode, failed.stdout, failed.stderr) == (1, "", message)


def test_archives_and_single_arrays_mix_in_any_layout(run):
    np.savez_compressed("some.npz", x=np.asfortranarray(X.astype(">f4")))
    run("sum.onnx", "some.npz", "z=z.npy", "-o", "out.npz")
    assert_close(np.load("out.npz")["y"], X + Z)


def test_one_input_needs_no_name_nor_rank(run):
    onnx.save(onnx_model("(float[] x) => (y) { y = Log(x) }"), "log.onnx")
    Path("x.npy").rename("rate=1.npy")
    assert run("log.onnx", "rate=1.npy") == "y  f32[2, 2]  min 0  max 1.38629  mean 0.828302  1 not finite\n"


def test_an_input_with_an_initializer_may_be_given_or_not(run):
    onnx.save(onnx_model(SUM, z=np.float32([0, 0])), "sum.onnx")
    assert "max 4 " in run("sum.onnx", "x.npy")
    assert "max 24 " in run("sum.onnx", "x=x.npy", "z=z.npy")


@pytest.mark.parametrize("name", ["/model/layer.0/out:0", "file", "allow_pickle", "a=b", "a.npy", "../é", "7"])
def test_any_name_survives_the_round_trip(run, name):
    onnx.save(onnx_model(f'(float[2] z) => ("{name}") {{ "{name}" = Neg(z) }}'), "there.onnx")
    onnx.save(onnx_model(f'(float[2] "{name}") => (y) {{ y = Neg("{name}") }}'), "back.onnx")
    run("there.onnx", "z.npy", "-o", "middle.npz")
    assert_close(np.load("middle.npz")[name], -Z)
    assert "min 10 " in run("back.onnx", "middle.npz")
    assert "min -20 " in run("back.onnx", f"{name}=z.npy")


def test_outputs_may_be_empty_scalar_or_whole_numbers(run):
    outputs = {"none": np.zeros((0, 2), np.float32), "yes": np.True_, "large": np.int64([1 << 60])}
    onnx.save(onnx_model("() => (none, yes, large) {}", **outputs), "constants.onnx")
    assert run("constants.onnx", "-o", "out.npz").splitlines() == [
        "none   f32[0, 2]",
        "yes    boolean[]  min 1  max 1  mean 1",
        "large  s64[1]  min 1152921504606846976  max 1152921504606846976  mean 1.15292e+18",
    ]
    for name, array in outputs.items():
        assert_close(np.load("out.npz")[name], array)


@pytest.mark.parametrize("saved", [np.float32, ml_dtypes.bfloat16])
def test_types_that_numpy_lacks_travel_as_wider_ones(run, saved):
    onnx.save(onnx_model("(bfloat16[2] z) => (y) { y = Neg(z) }"), "narrow.onnx")
    np.save("z.npy", Z.astype(saved))
    assert run("narrow.onnx", "z.npy", "-o", "out.npz").startswith("y  bf16[2]  min -20")
    assert_close(np.load("out.npz")["y"], -Z)


def test_the_ports_of_a_dump_are_named_by_their_ids(run):
    x, z, y = ({"id": id, "dtype": "f32", "shape": shape} for id, shape in enumerate([[2, 2], [2], [2, 2]]))
    Path("sum.json").write_text(json.dumps({"graph": [{"id": 0, "kind": "Add", "inputs": [x, z], "outputs": [y]}]}))
    np.savez("first.npz", **{"0": X})
    run("sum.json", "first.npz", "1=z.npy", "-o", "out.npz")
    assert_close(np.load("out.npz")["2"], X + Z)
    assert "there is no input 'x'" in run("sum.json", "x=x.npy")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("x.npy z.npy", "write NAME=FILE.npy"),
        ("x=x.npy w=z.npy", "no input 'w'"),
        ("x=x.npy x=x.npy", "'x' is given twice"),
        ("x=absent.npy", "cannot read absent.npy: No such file"),
        ("x=.", "Is a directory"),
        ("x=sum.onnx", "not a whole .npy or .npz file"),
        ("x=short.npy", "not a whole .npy or .npz file"),
        ("x=pickled.npy", "Object arrays cannot be loaded"),
        ("pickled.npz", "Object arrays cannot be loaded"),
        ("x=out.npz", "would replace out.npz"),
        ("z=z.npz", "without 'z='"),
        ("x=wide.npy z.npz", "must be float32, not float64"),
        ("x=z.npy z.npz", "tensor 'x'"),
        ("x=x.npy z.npz -o absent/out.npz", "cannot write absent/out.npz"),
        ("x=x.npy z.npz -o pipe", "not a regular file"),
        ("x=x.npy z.npz -o sum.onnx", "would replace sum.onnx"),
        ("x=x.npy z.npz --address unix:absent", "unix:absent"),
    ],
)
def test_a_failure_is_named_and_changes_no_file(run, arguments, message):
    np.save("pickled.npy", np.array([Trap()]))
    np.savez("pickled.npz", x=np.array([Trap()]))
    np.save("wide.npy", X.astype(np.float64))
    np.savez("z.npz", z=Z)
    os.mkfifo("pipe")
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("out.npz").write_text("earlier results")
    before = sorted(Path().iterdir())
    assert message in run("sum.onnx", "-o", "out.npz", *arguments.split())
    assert sorted(Path().iterdir()) == before
    assert Path("out.npz").read_text() == "earlier results"
