"""Reading oneDNN's dumps and ONNX files."""

import contextlib
import json
import os

import ml_dtypes
import numpy as np
import onnx
import psutil
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphkiln as gk
from graphkiln import wire
from support import assert_agrees_with_peer, assert_close, load_model, onnx_model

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
        ("a.onnx", b"PK\x03\x04archive/data.pkl", "zip archive"),
        ("a.onnx", b"<!doctype html>\n<html>", "web page"),
        ("a.onnx", None, "cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_as_such(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(gk.InvalidFile, match=message):
        gk.load(tmp_path / name)


def test_no_damage_to_a_model_raises_anything_but_our_errors():
    text = """(bool c, float[n, 2] x) => (y) {
        k = Constant<value_ints = [1, 2]>()
        y = If(c) <then_branch = a () => (float[] t) { t = local.F<slope = 0.5>(x) }, else_branch = b () => (w) {}>
    }
    <domain: "local", opset_import: ["": 17]> F <slope> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }"""
    whole = onnx_model(text, w=np.ones((1, 2), np.float32)).SerializeToString()
    for at in range(len(whole)):
        for byte in (b"\x00", b"\x08", b"\xff", None):
            with contextlib.suppress(gk.Error):
                wire.encode_graph(gk.load(whole[:at] + (byte + whole[at + 1 :] if byte else b"")))


def test_a_model_loads_from_memory_and_is_left_unchanged(client, random):
    content, x = MODEL.SerializeToString(), random(999)
    for source in (MODEL, content, bytearray(content)):
        assert_close(client.compile(gk.load(source)).run({"x": x})["y"], x + 1)
    assert MODEL.SerializeToString() == content
    with pytest.raises(gk.InvalidArguments, match="not GraphProto"):
        gk.load(MODEL.graph)


def external(name, data_type, dims, **entries):
    tensor = TensorProto(name=name, data_type=data_type, dims=dims, data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


WEIGHTS = np.arange(300_000, dtype=np.float32)


def save_with_external_weights(path, **entries):
    model = onnx_model("(float[n] x) => (y) { y = Add(x, w) }")
    model.graph.initializer.append(external("w", TensorProto.FLOAT, WEIGHTS.shape, **entries))
    write(path, model.SerializeToString())
    return path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


def test_external_data_is_found_beside_the_file_or_in_the_given_folder(client, random, tmp_path):
    path = save_with_external_weights(tmp_path / "a.onnx", location="data/../data/é", offset=3)
    write(tmp_path / "data/é", b"odd" + WEIGHTS.tobytes() + b"more")
    x = random(WEIGHTS.size)
    for graph in (gk.load(path), gk.load(path.read_bytes(), folder=tmp_path)):
        assert_close(client.compile(graph).run({"x": x})["y"], x + WEIGHTS)
    with pytest.raises(gk.InvalidFile, match="give its `folder`"):
        gk.load(path.read_bytes())


def test_a_model_over_two_gibibytes_is_mapped_and_not_copied(tmp_path):
    with (tmp_path / "data").open("wb") as sparse:
        sparse.seek(5 << 30)
        sparse.write(np.float32(7).tobytes())
    model = onnx_model("() => (y) { y = Add(large, last) }")
    model.graph.initializer.append(external("large", TensorProto.FLOAT, [5 << 28], location="data"))
    model.graph.initializer.append(external("last", TensorProto.FLOAT, [], location="data", offset=5 << 30))
    before = psutil.Process().memory_info().rss
    large, last = gk.load(model, folder=tmp_path).constants.values()
    assert (large.nbytes, large[-1], last) == (5 << 30, 0, 7)
    assert psutil.Process().memory_info().rss - before < 50 << 20


def test_a_file_for_each_tensor_does_not_use_up_the_descriptors(tmp_path):
    names = [f"w{number}" for number in range(1100)]
    model = onnx_model(f"() => (y) {{ y = Sum({', '.join(names)}) }}")
    for name in names:
        os.truncate(write(tmp_path / name, b""), 1 << 20 if name.endswith(("0", "1", "2")) else 4)
        model.graph.initializer.append(external(name, TensorProto.FLOAT, [1], location=name))
    before = psutil.Process().num_fds()
    graph = gk.load(model, folder=tmp_path)
    assert len(graph.constants) == 1100
    assert psutil.Process().num_fds() - before <= 256


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.int64, ml_dtypes.bfloat16, ml_dtypes.int4])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 3)])
def test_external_data_of_any_type_and_shape(tmp_path, dtype, shape):
    array = (np.arange(np.prod(shape)).reshape(shape) - 3).astype(dtype)
    model = onnx_model("() => (w) {}", w=array)
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, location="data", size_threshold=0)
    [loaded] = gk.load(tmp_path / "a.onnx").constants.values()
    assert (loaded.dtype, loaded.shape, loaded.tolist()) == (array.dtype, shape, array.tolist())


@pytest.mark.parametrize("shared", [[], ["model"], ["data"], ["model", "data"]], ids=str)
def test_the_links_of_the_hubs_cache_are_followed(tmp_path, shared):
    repository = tmp_path / "models--owner--name"
    homes = {
        name: tmp_path / "blobs" / name[:2] / name if name in shared else repository / "blobs" / name
        for name in ("model", "data")
    }
    save_with_external_weights(homes["model"], location="data")
    write(homes["data"], WEIGHTS.tobytes())
    for name, home in homes.items():
        blob = link(repository / "blobs" / name, home) if name in shared else home
        link(repository / "snapshots/abc/onnx" / name, blob)
    [loaded] = gk.load(repository / "snapshots/abc/onnx/model").constants.values()
    np.testing.assert_array_equal(loaded, WEIGHTS)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../outside"}, "refused, as it is not a relative path inside"),
        ({"location": "inner/../../outside"}, "refused, as it is not a relative path inside"),
        ({"location": "{}/model/whole"}, "refused, as it is not a relative path inside"),
        ({"location": "link"}, "refused, as it is a link"),
        ({"location": "above/outside"}, "refused, as it is a link"),
        ({"location": "absent"}, "'absent' of tensor 'w' is missing"),
        ({"location": "loop"}, "is missing"),
        ({"location": "pipe"}, "is missing"),
        ({}, "is missing"),
        ({"location": "a\0b"}, "null byte"),
        ({"location": "empty"}, "cut short: the file has 0 bytes and needs 1200000"),
        ({"location": "whole", "offset": 4}, "cut short"),
        ({"location": "pointer"}, "Git LFS pointer"),
        ({"location": "whole", "length": 8}, "takes 1200000 bytes, but the file gives it 8"),
        ({"location": "whole", "offset": -4}, "at offset -4"),
        ({"location": "whole", "offset": "x"}, "tensor 'w' is not valid"),
    ],
    ids=str,
)
def test_bad_external_data_is_named_as_such(tmp_path, entries, message):
    folder = tmp_path / "model"
    write(folder / "whole", WEIGHTS.tobytes())
    write(folder / "empty", b"")
    write(folder / "pointer", b"version https://git-lfs.github.com/spec/v1\n")
    link(folder / "link", write(tmp_path / "outside", WEIGHTS.tobytes()))
    link(folder / "above", tmp_path)
    link(folder / "loop", folder / "loop")
    os.mkfifo(folder / "pipe")
    entries = {key: str(value).format(tmp_path) for key, value in entries.items()}
    with pytest.raises(gk.InvalidFile, match=message):
        gk.load(save_with_external_weights(folder / "a.onnx", **entries))


def test_an_input_with_an_initializer_is_a_constant_unless_it_is_overridable(client, random):
    model = onnx_model("(float[3] x, float[n] w) => (y) { y = Add(x, w) }", w=np.ones(3, np.float32))
    x, w = random(3), random(3)
    assert_close(client.compile(gk.load(model)).run({"x": x})["y"], x + 1)
    assert_close(client.compile(gk.load(model), constants={"w": w}).run({"x": x})["y"], x + w)
    assert_close(client.compile(gk.load(model, overridable=["w"])).run({"x": x, "w": w})["y"], x + w)
    with pytest.raises(gk.InvalidArguments, match="no input 'v'"):
        gk.load(model, overridable=["v"])


@pytest.mark.parametrize(
    "dims", [(None, None), (-1, -1), ("", ""), ("?", "?"), ("-1", "-1"), ("n + 1", "n*2")], ids=str
)
def test_unknown_sizes_need_not_be_equal(client, random, dims):
    model = onnx_model("() => (y) { y = Relu(x) }")
    model.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, dims))
    assert_agrees_with_peer(client, model, {"x": random(2, 5)}, {"x": random(7, 1)})


def test_two_names_may_stand_for_one_size(client, random):
    model = onnx_model("(float[a] x, float[b] z) => (y) { y = Add(x, z) }")
    assert_agrees_with_peer(client, model, {"x": random(5), "z": random(5)})


def sparse_model(indices):
    model = onnx_model("(float[2, 3] x) => (y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    tensor = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    model.graph.sparse_initializer.append(tensor)
    return model


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]], ids=["positions", "coordinates"])
def test_a_sparse_initializer_is_made_dense(client, random, indices):
    assert_agrees_with_peer(client, sparse_model(indices), {"x": random(2, 3)})


@pytest.mark.parametrize("indices", [[1, 6], [-1, 0], [[0, 3], [1, 2]], [[0], [1]], [1], 1], ids=str)
def test_bad_sparse_indices_are_refused(indices):
    with pytest.raises(gk.InvalidFile, match="tensor 'w'"):
        gk.load(sparse_model(indices))


def test_functions_keep_their_defaults_opsets_and_own_names(client, random):
    text = """(float[n, 3] x) => (a, b, c) {
        t = Neg(x)
        a = local.Outer<shift = 2.0>(t)
        b, c = local.Outer(x, ceiling)
    }
    <domain: "local", opset_import: ["": 13, "local": 1]>
    Outer <shift> (x, high) => (y, x) {
        t = local.Inner<amount: float = @shift>(x)
        y = Clip(t, , high)
    }
    <domain: "local", opset_import: ["": 11]>
    Inner <amount: float = 0.25> (x) => (y) {
        k = Constant<value_float: float = @amount>()
        t = ReduceSum<axes = [1]>(x)
        y = Add(t, k)
    }"""
    x = random(5, 3)
    outputs = client.compile(gk.load(onnx_model(text, ceiling=np.float32(0.5)))).run({"x": x})
    sums = x.astype(np.float64).sum(1, keepdims=True)
    assert_close(outputs["a"], 2 - sums, terms=4)
    assert_close(outputs["b"], np.minimum(sums + 0.25, 0.5), terms=4)
    assert_close(outputs["c"], x)


def test_repeated_and_undecodable_names_do_no_harm(client, random):
    text = "(float[3] x) => (NAME, x, w, NAME) { [NAME] t = Add(x, w) [NAME] NAME = Neg(t) }"
    model = onnx_model(text, w=(w := random(3)), unused=np.array(["text"], object))
    model.graph.initializer.append(model.graph.initializer[0])
    graph = gk.load(model.SerializeToString().replace(b"NAME", b"caf\xe9"))
    outputs = client.compile(graph).run({"x": (x := random(3))})
    assert list(outputs) == ["caf\\xe9", "x", "w"]
    for actual, expected in zip(outputs.values(), [-(x + w), x, w], strict=True):
        assert_close(actual, expected)


CALL = '(float[2] x) => (y) { y = local.F(x) } <domain: "local", opset_import: ["": 17]> F '


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("(seq(float[2]) x) => (x) {}", gk.Unimplemented, "input 'x' is of sequence type"),
        ("(map(int64, float) x) => (x) {}", gk.Unimplemented, "input 'x' is of map type"),
        ("(optional(float[2]) x) => (x) {}", gk.Unimplemented, "input 'x' is of optional type"),
        ("(string[2] x) => (x) {}", gk.Unimplemented, "input 'x' is of type STRING"),
        ('() => (w) <string[1] w = {"a"}> {}', gk.Unimplemented, "tensor 'w' is of type STRING"),
        ("() => (w) <float[3] w = {1, 2}> {}", gk.InvalidFile, "tensor 'w' is not valid"),
        ("() => (w) <float w = {1}, float w = {2}> {}", gk.InvalidGraph, "both named 'w'"),
        ("(float[2] x, float[2] x) => (x) {}", gk.InvalidGraph, "'x' is defined twice"),
        ("(float[2] x) => (y) { y = Neg(x) y = Abs(x) }", gk.InvalidGraph, "'y' is defined twice"),
        ("(float[2] x) => (y) { y = Neg(z) }", gk.InvalidGraph, "'z', which nothing defines"),
        ("(float[2] x) => (y) { y = Softmax<axis = 0, axis = 1>(x) }", gk.InvalidGraphOp, "two attributes"),
        (CALL + "(p) => (q) { q = local.F(p) }", gk.InvalidGraph, "'F' calls itself"),
        (CALL + "(p) => (q) { q = Neg(x) }", gk.InvalidGraph, "'x', which nothing defines"),
        (CALL + "() => (q) { q = Constant<value_int = 1>() }", gk.InvalidGraphOp, "more inputs"),
    ],
)
def test_a_bad_model_is_named_as_such(text, error, message):
    with pytest.raises(error, match=message):
        gk.load(onnx_model(text))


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


@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16, ml_dtypes.int4, np.bool_])
def test_large_weights_inside_a_file_are_read_once_and_outlive_it(tmp_path, random, dtype):
    weights = {"a": (3 * random(401, 333)).astype(dtype), "bb": (3 * random(333, 401)).astype(dtype)}
    onnx.save(onnx_model("() => (y, z) { y = Identity(a) z = Identity(bb) }", **weights), path := tmp_path / "m.onnx")
    graph = gk.load(path)
    path.write_bytes(bytes(path.stat().st_size))
    for loaded, stored in zip(graph.constants.values(), weights.values(), strict=True):
        assert (loaded.dtype, loaded.shape, loaded.tobytes()) == (stored.dtype, stored.shape, stored.tobytes())


@pytest.mark.parametrize(("kept", "rows", "complaint"), [(0.5, 200, "cut short"), (1, 201, "takes 160800 bytes")])
def test_large_weights_inside_a_file_must_be_whole(tmp_path, random, kept, rows, complaint):
    model = onnx_model("() => (y) { y = Identity(a) }", a=random(200, 200))
    model.graph.initializer[0].dims[0] = rows
    content = model.SerializeToString()
    (path := tmp_path / "m.onnx").write_bytes(content[: int(kept * len(content))])
    with pytest.raises(gk.InvalidFile, match=complaint):
        gk.load(path)
