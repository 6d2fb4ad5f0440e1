"""Reading oneDNN's dumps and ONNX files."""

import json

import numpy as np
import onnx
import pytest

import graphkiln as gk
from support import assert_close, load_model, onnx_model

UNKNOWN = -(1 << 63)


def port(number, shape, stride):
    return {
        "id": number,
        "dtype": "f32",
        "shape": shape,
        "stride": stride,
        "layout_type": "strided",
        "property_type": "undef",
    }


PRODUCT = port(1 << 63, [UNKNOWN], [UNKNOWN])
DUMP = {
    "version": "3.0.0",
    "engine_kind": "gpu",
    "fpmath_mode": "strict",
    "output_ports": [1 << 63, 3],
    "graph": [
        {"id": (1 << 64) - 1, "name": "é", "kind": "ReLU", "inputs": [PRODUCT], "outputs": [port(3, [2, 4], [1, 2])]},
        {
            "id": 0,
            "kind": "MatMul",
            "attrs": {"transpose_b": {"type": "bool", "value": 1}, "backend": {"type": "string", "value": "x"}},
            "inputs": [port(0, [2, 3], [1, 2]), port(1, [4, 3], [3, 1])],
            "outputs": [PRODUCT],
        },
    ],
}


@pytest.mark.parametrize(("name", "encoding"), [("a.json", "utf-8"), ("A.JSON", "utf-8-sig"), ("a.json", "utf-16")])
def test_a_dump_loads_however_it_was_saved(client, random, tmp_path, name, encoding):
    (tmp_path / name).write_text(json.dumps(DUMP, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    x, weights = random(2, 3), random(4, 3)
    outputs = client.compile(gk.load(tmp_path / name), constants={1: weights}).run({0: x})
    assert_close(outputs[1 << 63], x.astype(np.float64) @ weights.T, terms=3)
    assert_close(outputs[3], np.maximum(outputs[1 << 63], 0))


MODEL = onnx_model("(float[999] x) => (y) { y = Add(x, w) }", w=np.ones(999, np.float32))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b"{", "not a oneDNN graph"),
        ("a.json", b"[]", "not a oneDNN graph"),
        ("a.json", b"{}", "lacks 'graph'"),
        ("a.json", b"[" * 100_000, "not a oneDNN graph"),
        ("a.json", json.dumps(DUMP).replace("ReLU", "Relu").encode(), "'Relu' is not a OpKind"),
        ("a.onnx", b"", "not a whole ONNX model"),
        ("a.onnx", MODEL.SerializeToString()[:2000], "cut short"),
        ("a.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        ("a.onnx", None, "cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_as_such(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(gk.InvalidFile, match=message):
        gk.load(tmp_path / name)


def test_external_data_is_read_and_its_absence_is_reported(client, random, tmp_path):
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, location="weights")
    assert_close(client.compile(gk.load(tmp_path / "a.onnx")).run({"x": (x := random(999))})["y"], x + 1)
    (tmp_path / "weights").unlink()
    with pytest.raises(gk.InvalidFile, match="weights"):
        gk.load(tmp_path / "a.onnx")


def test_nested_graphs_share_the_constants_of_the_model():
    text = """(int64 n, float[2] x) => (y, z, all) {
        outer = Neg(x)
        y, z, all = Loop(n, , x, x) <body = step (i, go, x, other) => (go, float[] y, float[] outer, int64[] i) {
            two = Constant<value_float = 2.0>()
            twice = Mul(x, two)
            y = Add(twice, w)
        }>
    }"""
    graph = load_model(onnx_model(text, w=np.float32(3), unused=np.float32(4)))
    negate, loop = graph.ops
    body = loop.attributes["body"]
    assert not body.constants
    assert [graph.constants[op.inputs[1].id] for op in body.ops] == [2, 3]
    assert len(graph.constants) == 2
    assert body.ops[0].inputs[0] == body.inputs[2] != graph.inputs[1]
    assert body.outputs[1:] == [body.ops[1].outputs[0], negate.outputs[0], body.inputs[0]]
    assert [str(tensor.dtype) for tensor in body.outputs] == ["undef", "f32", "f32", "s64"]
