"""The examples for oneDNN's users, and the architecture page's example of adding an op."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import graphkiln as gk
from support import assert_close, run_op, serving

ROOT = Path(__file__).parents[1]


def output_of(example):
    return subprocess.check_output([sys.executable, ROOT / "examples" / example], text=True)


def test_the_loss_falls_in_training():
    losses = list(map(float, re.findall(r"loss (\S+)", output_of("train.py"))))
    assert losses[0] > 1
    assert losses[-1] < losses[0] / 10


def test_partitions_run_around_a_wildcard():
    output = output_of("wildcard.py")
    assert re.findall(r"ops (.+) ran (here|on)", output) == [
        ("[0, 1]", "on"),
        ("[2]", "here"),
        ("[3, 4]", "on"),
        ("[5]", "here"),
    ]
    assert float(re.search(r"within (\S+)", output)[1]) < 1e-5


def test_a_pointwise_op_takes_one_function_and_one_test(tmp_path, random):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text(), re.DOTALL)
    function, test = (block for block in blocks if "SquarePlus" in block)
    package = shutil.copytree(ROOT / "server" / "graphkiln_server", tmp_path / "graphkiln_server")
    with (package / "ops" / "onnx" / "activations.py").open("a") as module:
        module.write(function)
    exec(test, names := {"assert_close": assert_close, "run_op": run_op, "gk": gk, "np": np})
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with serving(environment={"PYTHONPATH": path}) as (address, _), gk.connect(address) as client:
        names["test_square_plus"](client, random)
