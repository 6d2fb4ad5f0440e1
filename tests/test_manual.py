"""The code in the README and the manual runs.

A page's `python` blocks are one script, from top to bottom. The `graphkiln` commands in its `sh` and `console` blocks
run in their places, except for `serve` and `demo`, whose flags are only looked up. Before a block, the line
`<!-- not run: REASON -->` leaves it out. A comment that starts with the line `<!-- setup` is code that readers need not
see. Pages start in a folder with the files of `write_samples`, and `localhost:50051` is a server of that `model.onnx`,
under the name `minilm`.
"""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import onnx_model, serving

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"^(?P<skipped><!-- not run: .+ -->\n+)?```(?P<language>\w*)\n(?P<code>(?s:.*?))^```$"
    r"|^<!-- setup\n(?P<setup>(?s:.*?))^-->$",
    re.MULTILINE,
)
COMMAND = re.compile(r"graphkiln (\w.*)")
GRAPHKILN = [sys.executable, "-m", "graphkiln"]


def write_samples(folder):
    """A small model with MiniLM's ports, and inputs for it."""
    text = """(int64[batch, sequence] input_ids, int64[batch, sequence] attention_mask,
               int64[batch, sequence] token_type_ids) => (last_hidden_state) {
        tokens = Add(input_ids, token_type_ids)
        marked = Mul(tokens, attention_mask)
        embedded = Gather(table, marked)
        projected = MatMul(embedded, weights)
        last_hidden_state = Tanh(projected)
    }"""
    random = np.random.default_rng(0)
    table, weights = random.standard_normal((30522, 8), np.float32), random.standard_normal((8, 384), np.float32)
    onnx.save(onnx_model(text, table=table, weights=weights), folder / "model.onnx")
    ids = np.array([[101, 7592, 2088, 102]])
    np.savez(folder / "inputs.npz", input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))


@functools.cache
def flags_of(command):
    return re.findall(r"--[\w-]+", subprocess.check_output([*GRAPHKILN, command, "--help"], env=wide(), text=True))


def wide():
    return os.environ | {"COLUMNS": "250", "NO_COLOR": "1"}


def as_python(line):
    """What runs a line of a shell, if it is ours."""
    if not (match := COMMAND.fullmatch(line)):
        return ""
    command, *rest = shlex.split(match[1], comments=True)
    if command not in ("serve", "demo"):
        return f"__import__('subprocess').run({[*GRAPHKILN, command, *rest]}, check=True)"
    for flag in (word.partition("=")[0] for word in rest if word.startswith("--")):
        assert flag in flags_of(command), line
    return ""


def script_of(text):
    """With each line at its number in the page, for tracebacks."""
    lines = []
    for block in BLOCK.finditer(text):
        part = "setup" if block["setup"] else "code"
        lines += [""] * (text.count("\n", 0, block.start(part)) - len(lines))
        if block["setup"] or (block["language"] == "python" and not block["skipped"]):
            lines += block[part].splitlines()
        elif block["language"] in ("sh", "console") and not block["skipped"]:
            prompt = "$ " * (block["language"] == "console")  # Its other lines are output.
            commands = block[part].replace("\\\n", " ").splitlines()
            lines += (as_python(line.removeprefix(prompt)) if line.startswith(prompt) else "" for line in commands)
    return "\n".join(lines)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    write_samples(folder := tmp_path_factory.mktemp("samples"))
    return folder


@pytest.fixture(scope="module")
def server(samples):
    with serving(f"minilm={samples}/model.onnx", "--cache-dir", samples / "cache") as (address, _):
        yield address


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs(page, samples, server, tmp_path):
    script = script_of(page.read_text().replace("localhost:50051", server))
    if script.strip():
        shutil.copytree(samples, tmp_path, dirs_exist_ok=True)
        (file := tmp_path / f"{page.name}.py").write_text(script)
        # A copy of the server's cache, which a page may clear.
        subprocess.run([sys.executable, file], cwd=tmp_path, check=True, env=wide() | {"GRAPHKILN_CACHE_DIR": "cache"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall("^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
