"""`graphkiln.ops`, against NumPy and ONNX Runtime."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphkiln as gk
from graphkiln import ops
from graphkiln_server.ops.schema import SCHEMAS
from support import assert_close, onnx_model, peer_outputs, softmax


def compute(client, function, **arrays):
    """`function` of inputs like these arrays, whose first dimension is left open."""
    inputs = {name: ops.input(name, x.dtype, ["rows", *x.shape[1:]]) for name, x in arrays.items()}
    results = function(**inputs)
    model = client.compile(ops.graph({str(n): x for n, x in enumerate(results)}))
    return list(model.run({name: arrays[name] for name in model.inputs}).values())


def assert_like_numpy(client, function, **arrays):
    wide = {name: x.astype(np.float64) if x.dtype.kind == "f" else x for name, x in arrays.items()}
    for actual, expected in zip(compute(client, function, **arrays), function(**wide), strict=True):
        assert_close(actual, expected, terms=64)


def test_a_layer_is_one_kernel_at_every_batch_size(client, random):
    weights, bias, x = random(16, 8), random(8), ops.input("x", "f32", ["batch", 16])
    model = client.compile(ops.graph(y=ops.relu(0.5 * (x @ weights) + bias)))
    for data in (random(1, 16), random(9, 16)):
        assert_close(model.run({"x": data})["y"], np.maximum(0.5 * data.astype(float) @ weights + bias, 0), 16)
    assert len(model.kernels) == 1
    assert model.outputs["y"].shape == ("batch", 8)


def test_operators_and_methods_mean_what_numpys_do(client, random):
    row = random(4)

    def cases(x, n):
        arithmetic = (1 - x) * (row + x) / (2 + abs(x)) - x**2 + 2**-x
        rounded = (n // 3, n % -3, 50 // (n * 2 + 1), x // 0.75, x % 0.75)
        logic = ((x > 0) & (n != 2) | ~(x <= row)) ^ (n == 1)
        reduced = (x.sum(), x.mean((0, -1), keepdims=True), x.max(1), n.min(()), x.prod(-1), x.argmax(), x.argmin(1))
        moved = (x.T, x.mT @ x, x.transpose(1, 0, 2), x.reshape(x.shape[0], -1), x.reshape((-1, 2)), n.astype("int8"))
        return arithmetic, *rounded, logic, *reduced, *moved

    assert_like_numpy(client, cases, x=random(5, 3, 4), n=np.arange(-30, 30, dtype=np.int32).reshape(5, 3, 4))


BOUNDS = st.none() | st.integers(-5, 5)
ENTRIES = st.integers(-3, 2) | st.none() | st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([None, 1, 2, -1, -2]))


def test_indexing_is_numpys(client):
    indices = [(np.array([[2, 0]]),), (slice(None), [1, -1], None), (..., np.array([1]), slice(1, None))]
    indices += [slice(-4, None, -1), slice(9, -9, -2), slice(-1, 0, -1)]

    @given(st.lists(ENTRIES, max_size=3), st.none() | st.integers(0, 3))
    def collect(entries, place):
        indices.append(tuple(entries) if place is None else (*entries[:place], ..., *entries[place:]))

    collect()
    data = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
    assert_like_numpy(client, lambda x: [x[index] for index in indices], x=data)


def test_sizes_may_be_names_and_tensors(client, random):
    data = random(6, 4)
    folded, tail, filled = compute(
        client,
        lambda x: [(x + 1).reshape(2, "rows", -1), x[x.shape[0] // 2 :], ops.expand(x[0, 0], ["rows", 2])],
        x=data,
    )
    assert_close(folded, (data + 1).reshape(2, 6, 2))
    assert_close(tail, data[3:])
    assert_close(filled, np.full((6, 2), data[0, 0]))


def test_functions_of_each_op_set(client, random):
    def cases(x):
        return [
            *ops.top_k(x, [2], largest=False),
            *ops.split(x, [1, 4], axis=1, outputs=2),
            ops.where(x > 0, 1, ops.clip(x, max=-0.5)),
            ops.onednn.softmax(ops.onednn.matmul(x, x, transpose_b=True), axis=-1),
            ops.onednn.quantize(x, scales=[0.125], result_type="s8"),
            ops.microsoft.quick_gelu(x, alpha=1.0),
            ops.concat([x, -x], axis=0),
        ]

    x = random(3, 5)
    expected = [np.sort(x)[:, :2], np.argsort(x)[:, :2], x[:, :1], x[:, 1:], np.where(x > 0, 1, np.minimum(x, -0.5))]
    expected += [softmax(x.astype(float) @ x.T), np.rint(x * 8).astype(np.int8), x / (1 + np.exp(-x.astype(float)))]
    expected += [np.concatenate([x, -x])]
    for actual, wanted in zip(compute(client, cases, x=x), expected, strict=True):
        assert_close(actual, wanted, 25)


def test_branches_and_loops_are_functions(client, random):
    def cases(x):
        doubled = x * 2
        chosen = ops.if_(x.sum() > 0, then_branch=lambda: doubled, else_branch=lambda: -x)
        return [chosen, ops.loop(3, None, x, body=lambda step, going, total: (going, total + doubled))]

    for x in (abs(random(2, 3)), -abs(random(2, 3))):
        chosen, total = compute(client, cases, x=x)
        assert_close(chosen, x * 2 if x.sum() > 0 else -x)
        assert_close(total, x.astype(float) * 7)


def test_a_loaded_model_is_extended_cut_and_used_twice(client, random):
    text = """(float[N, 4] x, bool flag) => (y) {
        hidden = MatMul(x, w)
        y = If(flag) <then_branch = a () => (r) { r = Relu(hidden) }, else_branch = b () => (s) { s = Add(x, hidden) }>
    }"""
    source = onnx_model(text, w=random(4, 4))
    loaded, feed = gk.load(source), {"x": random(3, 4), "flag": np.array(False)}
    before = str(loaded)
    first = ops.include(loaded)
    second = ops.include(loaded, {"x": first["y"], "flag": np.array(True)})

    outputs = client.compile(ops.graph(y=second["y"].mean(0), x2=first["x"])).run(feed)

    once = peer_outputs(source, feed)["y"]
    assert_close(outputs["y"], peer_outputs(source, {"x": once, "flag": np.array(True)})["y"].mean(0), 16)
    assert_close(outputs["x2"], feed["x"])
    assert list(client.compile(ops.graph(h=first["hidden"])).inputs) == ["x"]
    assert str(loaded) == before
    with pytest.raises(gk.InvalidArguments, match=r"no tensor 'z'; its ports are \['x', 'flag', 'y'\]"):
        first["z"]


@pytest.mark.parametrize(
    ("dtype", "function", "message"),
    [
        ("s32", lambda x: x * 0.5, "a float does not mix with s32"),
        ("u8", lambda x: x + 300, r"\[300\] is out of range for u8"),
        ("s32", lambda x: x / x, "`/` needs floats"),
        ("f32", lambda x: x @ np.ones((5, 2), np.float32), r"MatMul 'test_builder.py:\d+'"),
        ("f32", lambda x: x if x > 0 else -x, "no value until the graph runs"),
        ("f32", lambda x: list(x), "no length"),
        ("f32", lambda x: x[[0], [1]], "cannot be mixed"),
        ("f32", lambda x: x[True], "booleans cannot index"),
        ("f32", lambda x: x.reshape("depth"), "dimension named 'depth'"),
        ("f32", lambda x: x + ops.input("x", "f32", [1]), "both named 'x'"),
        ("s32", lambda x: x + ops.constant([0.5], "s32"), "cannot hold its value 0.5"),
        ("f32", lambda x: np.asarray(x), "no data until the graph runs"),
        ("f33", lambda x: x, "not a data type"),
    ],
)
def test_mistakes_are_explained(client, dtype, function, message):
    with pytest.raises(gk.Error, match=message):
        client.compile(ops.graph(y=function(ops.input("x", dtype, [2, 4]))))


def test_a_graph_prints_as_a_program(random):
    x = ops.input("x", "f32", ["batch", 4])
    graph = ops.graph({"y\x1b": ops.softmax(x @ ops.constant(random(4, 2), name="w"), axis=0).sum(1)})
    assert [line.split("  # op")[0] for line in str(graph).splitlines()] == [
        r"graph(x: f32[batch, 4]) -> (y\x1b): 3 ops, 2 constants of 40 B",
        "    %2 = MatMul(x, w<f32[4, 2]>)",
        "    %3 = Softmax(%2, axis=0)",
        r"    y\x1b = ReduceSum(%3, [1], keepdims=0)",
    ]
    assert repr(graph) == r"<Graph (x: f32[batch, 4]) -> (y\x1b): 3 ops, 2 constants of 40 B>"


def test_no_repr_lets_a_name_steer_a_terminal(client):
    x = ops.input("x\x1b[2J", "f32", ["n\u202e"])
    graph = ops.graph({"y\n": -x})
    odd = gk.Op(0, gk.Operator("\a", "\r", 1), graph.inputs, name="\b", attributes={"\f": "\v"})
    [part], model = client.partition(graph), client.compile(graph)
    for thing in (x, graph, graph.inputs, part, model, odd, ops.include(gk.Graph([odd]))):
        assert repr(thing).isprintable()
    assert odd.label.isprintable()


def test_every_op_has_a_documented_function():
    functions = [getattr(module, name) for module in (ops.onnx, ops.onednn, ops.microsoft) for name in module.__all__]
    covered = [key for key in SCHEMAS if isinstance(key, gk.OpKind) or key[0] in ("", "com.microsoft")]
    assert len(functions) == len(covered) - 1  # Constant is `ops.constant`.
    assert all(map(inspect.getdoc, functions))


def test_the_sdk_imports_neither_the_builder_nor_the_command_line():
    check = "import sys, graphkiln; sys.exit(bool({'graphkiln.ops', 'typer', 'rich', 'onnx'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", check], check=True)
