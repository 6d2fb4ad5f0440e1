"""The examples, each against answers from elsewhere."""

import importlib.util
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from fastapi.testclient import TestClient

from support import assert_close, onnx_model, peer_outputs
from test_manual import write_samples

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_getting_started_as_in_onednn():
    printed = subprocess.check_output([sys.executable, EXAMPLES / "getting_started.py"], text=True)
    assert "f32[8, 96, 55, 55]" in printed
    assert float(printed.split()[-3]) < 1e-5


def test_the_embedding_endpoint(address, tmp_path, monkeypatch):
    write_samples(tmp_path)
    words = {"[PAD]": 0, "[UNK]": 1, "hot": 2, "kiln": 3, "clay": 4}
    model = {"type": "WordLevel", "vocab": words, "unk_token": "[UNK]"}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    monkeypatch.setenv("MODEL_FOLDER", str(tmp_path))
    monkeypatch.setenv("GRAPHKILN_ADDRESS", address)
    texts = ["hot kiln clay", "clay"]

    with TestClient(runpy.run_path(EXAMPLES / "embedding_service.py")["app"]) as web:
        embeddings = web.post("/embed", json={"texts": texts}).json()["embeddings"]
        assert web.post("/embed", json={"texts": []}).status_code == 422

    for text, embedding in zip(texts, embeddings, strict=True):
        ids = np.array([[words[word] for word in text.split()]])
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = peer_outputs(onnx.load(tmp_path / "model.onnx"), feed)["last_hidden_state"][0].mean(0)
        assert_close(np.float32(embedding), mean / np.linalg.norm(mean), 64)


@pytest.mark.skipif(
    not (shutil.which("node") and (EXAMPLES / "node/node_modules").exists()), reason="run npm install in examples/node"
)
def test_the_node_client(address, tmp_path, random):
    # The file takes several chunks, and one of the outputs a download.
    weights = random(2, 150_000)
    text = "(float[n, 2] x, int64[] k) => (y, m) { y = MatMul(x, w) m = Neg(k) }"
    onnx.save(onnx_model(text, w=weights), file := tmp_path / "model.onnx")

    def node(**inputs):
        command = ["node", EXAMPLES / "node/client.mjs", address, file, json.dumps(inputs)]
        return subprocess.run(command, capture_output=True, text=True)

    outputs = json.loads(node(x=[[1, 2], [3, 4]], k=[5]).stdout)
    assert outputs["m"] == {"shape": [1], "values": [-5]}
    assert_close(np.float32(outputs["y"]["values"]).reshape(outputs["y"]["shape"]), [[1, 2], [3, 4]] @ weights, 16)
    failed = node(x=[[1, 2, 3]], k=[5])
    assert (failed.returncode, failed.stderr.split(":")[0]) == (1, "INVALID_SHAPE")


@pytest.mark.skipif(not all(map(importlib.util.find_spec, ["torch", "onnxscript"])), reason="PyTorch is large")
def test_the_pytorch_export(address):
    printed = subprocess.check_output([sys.executable, EXAMPLES / "pytorch_export.py", address], text=True)
    assert "x: f32[batch, sequence, 64]" in printed
    assert printed.count("of PyTorch") == 3
