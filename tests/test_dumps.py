"""Saving graphs as oneDNN's JSON."""

import json

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import wire
from support import load_model, onnx_model

UNKNOWN = -(1 << 63)


def saved(graph, folder):
    """The graph as it loads back, and the file as a strict reader of JSON sees it."""
    gk.save(graph, path := folder / "graph.json")
    return gk.load(path), json.loads(path.read_text(), parse_constant=pytest.fail)


def test_a_graph_that_onednn_could_hold_is_saved_in_just_its_format(tmp_path):
    src, dst = (
        gk.LogicalTensor(0, "f32", [2, 3], property_type="variable"),
        gk.LogicalTensor(1 << 63, "f32", None, "any"),
    )
    _, document = saved(gk.Graph([gk.Op(7, "Elu", [src], [dst], name="act", attributes={"alpha": 1})]), tmp_path)
    keys = ("id", "dtype", "shape", "stride", "layout_type", "property_type")
    assert document == {
        "version": "3.13.4",
        "engine_kind": "cpu",
        "fpmath_mode": "strict",
        "fpmath_mode_apply_to_int": "false",
        "input_ports": [0],
        "output_ports": [1 << 63],
        "graph": [
            {
                "id": 7,
                "name": "act",
                "kind": "Elu",
                "attrs": {"alpha": {"type": "f32", "value": 1}},
                "inputs": [dict(zip(keys, (0, "f32", [2, 3], [3, 1], "strided", "variable"), strict=True))],
                "outputs": [dict(zip(keys, (1 << 63, "f32", [UNKNOWN], [UNKNOWN], "any", "undef"), strict=True))],
            }
        ],
    }


TENSORS = [
    gk.LogicalTensor(0, "bf16", [2, 3], strides=[1, 8], property_type="constant"),
    gk.LogicalTensor(1, "s32", [], property_type="host_scalar"),
    gk.LogicalTensor(2, "f4_e3m0", [None]),
    gk.LogicalTensor(3, "f32", [None, 3], "undef"),
    gk.LogicalTensor(4, "f32", ["batch", 3], "opaque", layout_id=(1 << 62) + 1, name='é "\n'),
    gk.LogicalTensor((1 << 64) - 1),
]
ATTRIBUTES = {"min": -np.inf, "max": np.float32(0.1), "scales": [1e-40, 1 / 3], "axes": [], "zps": [1 << 62]}


@pytest.mark.parametrize("outputs", [[], [3, 4, 5], [5, 3], [0]], ids=["implied", "listed", "reordered", "an input"])
def test_a_graph_loads_back_whole(tmp_path, outputs):
    ops = [
        gk.Op((1 << 64) - 1, "Wildcard", TENSORS[3:4], TENSORS[4:], attributes={"use_dst": False, "mode": "é"}),
        gk.Op(0, "Wildcard", [*TENSORS[:2], None, TENSORS[2]], TENSORS[3:4], attributes=ATTRIBUTES),
        gk.Op(1, "End", TENSORS[4:5]),
    ]
    graph = gk.Graph(ops, engine="gpu", outputs=[TENSORS[number] for number in outputs])
    graph.set_fpmath_mode("bf16", apply_to_int=True)
    assert wire.encode_graph(saved(graph, tmp_path)[0]) == wire.encode_graph(graph)


def test_a_model_with_weights_and_branches_loads_back_and_runs(client, random, tmp_path):
    text = """(float[n, 3] x, bool flag) => (y) {
        half = Constant <value = float[1] {0.5}> ()
        y = If(flag) <then_branch = a () => (t) { t = MatMul(x, w) }, else_branch = b () => (e) { e = Mul(x, half) }>
    }"""
    x, weights = random(2, 3), np.eye(3, dtype=np.float32)[::-1]
    executable = client.compile(saved(load_model(onnx_model(text, w=weights)), tmp_path)[0])
    for flag, expected in ((True, x[:, ::-1]), (False, x / 2)):
        np.testing.assert_array_equal(executable.run({"x": x, "flag": np.array(flag)})["y"], expected)


def test_what_cannot_be_saved_is_named(tmp_path):
    graph = gk.Graph([gk.Op(0, "ReLU", TENSORS[:1], TENSORS[5:])])
    with pytest.raises(gk.InvalidArguments, match=r"ends in \.json"):
        gk.save(graph, tmp_path / "graph.onnx")
    with pytest.raises(gk.InvalidFile, match="cannot write"):
        gk.save(graph, tmp_path / "absent" / "graph.json")
    graph.ops[0].set_attr("alpha", {})
    with pytest.raises(gk.InvalidGraphOp, match="attribute alpha"):
        gk.save(graph, tmp_path / "graph.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "encoding", "newline", "sort_keys"),
    [
        ("bom.json", "utf-8-sig", "\n", False),
        ("notepad.json", "utf-16", "\r\n", False),
        ("crlf.json", "utf-8", "\r\n", False),
        ("sorted.json", "utf-8", "\n", True),
        ("GRAPH.JSON", "utf-8", "\n", False),
    ],
)
def test_a_file_loads_alike_however_an_editor_saved_it(tmp_path, name, encoding, newline, sort_keys):
    src, dst = gk.LogicalTensor(0, "f32", [2, 3]), gk.LogicalTensor(1, "f32", [2])
    graph = gk.Graph([gk.Op(0, "ReduceSum", [src], [dst], name="é", attributes={"axes": [1], "keep_dims": False})])
    _, document = saved(graph, tmp_path)
    text = json.dumps(document, indent=2, sort_keys=sort_keys, ensure_ascii=False)
    (tmp_path / name).write_text(text, encoding, newline=newline)
    assert wire.encode_graph(gk.load(tmp_path / name)) == wire.encode_graph(graph)
