"""Graphs whose shapes or steps depend on data: variants, stages, branches and loops."""

import numpy as np
import pytest

import graphkiln as gk
from support import assert_agrees_with_peer, assert_close, load_model, onnx_model


def test_an_input_that_sets_an_extent_needs_no_new_compile(client, random):
    model = onnx_model("(float[n] x, int64[2] shape) => (y) { a = Relu(x) y = Reshape(a, shape) }")
    before = client.describe().compiles
    feeds = [{"x": random(a * b), "shape": np.int64([a, b])} for a, b in [(2, 3), (1, 40), (17, 5)]]
    executable = assert_agrees_with_peer(client, model, *feeds)
    assert client.describe().compiles == before + 1

    assert executable.run({"x": random(6), "shape": np.int64([-1, 2])})["y"].shape == (3, 2)
    with pytest.raises(gk.InvalidShape, match=r"Reshape.*has 6 elements"):
        executable.run({"x": random(6), "shape": np.int64([4, 2])})


def test_an_input_that_sets_axes_gets_a_variant_for_each_value(client, random):
    model = onnx_model("(float[a, b] x, int64[1] axes) => (y) { s = Mul(x, w) y = ReduceSum(s, axes) }", w=random(5000))
    before = client.describe().compiles
    feeds = [{"x": random(rows, 5000), "axes": np.int64([axis])} for rows in (2, 3) for axis in (0, 1, -1)]
    assert_agrees_with_peer(client, model, *feeds, terms=5000)
    assert client.describe().compiles == before + 1 + 3


def test_a_dimension_that_varies_may_turn_out_to_broadcast(client, random):
    model = onnx_model("(float[a, b] x, float[c, d] z) => (y) { y = Add(x, z) }")
    shapes = [((2, 3), (2, 3)), ((1, 3), (4, 3)), ((4, 1), (1, 20)), ((1, 1), (1, 1)), ((1, 3), (0, 3))]
    assert_agrees_with_peer(client, model, *({"x": random(*x), "z": random(*z)} for x, z in shapes))


def test_an_input_of_unknown_rank(client, random):
    model = onnx_model("(float[] x) => (y) { y = Softmax(x) }")
    assert_agrees_with_peer(client, model, *({"x": random(*shape)} for shape in [(3,), (2, 5), (4, 20)]), terms=20)


def test_a_size_computed_from_data_starts_a_new_stage(client, random):
    text = """(float[n, 40] x) => (first, y) {
        first = Relu(x) s = Shape(x) peak = ReduceMax<keepdims=0>(x) count = Cast<to=7>(peak)
        end = Unsqueeze(count, zero)
        t = Transpose(w) product = MatMul(first, t) part = Slice(product, zero, end, one) rows = Slice(s, zero, one)
        shape = Concat<axis=0>(rows, one, end) y = Reshape(part, shape)
    }"""
    model = onnx_model(text, w=random(90, 40), zero=np.int64([0]), one=np.int64([1]))
    assert_agrees_with_peer(
        client, model, *({"x": scale * random(rows, 40)} for rows, scale in [(2, 3), (5, 9)]), terms=40
    )


def test_branches_read_outer_tensors_and_weights(client, random):
    text = """(float[n, 40] x) => (y) {
        total = ReduceSum<keepdims=0>(x) positive = Greater(total, zero)
        z = If<then_branch = a () => (p) { p = MatMul(x, w) }, else_branch = b () => (q) { q = Neg(x) }>(positive)
        y = Relu(z)
    }"""
    model = onnx_model(text, w=random(40, 90), zero=np.float32(0))
    assert_agrees_with_peer(client, model, *({"x": random(3, 40) + shift} for shift in (1, -1, 2)), terms=40)


def test_a_loop_carries_a_value_that_grows_and_stacks_another(client, random):
    text = """(float[1, 40] x, int64 most) => (grown, stacked) {
        grown, stacked = Loop<body = step (int64 i, bool go, float[n, 40] rows)
        => (bool on, float[m, 40] more, float[40] s) {
            p = MatMul(rows, w) t = Tanh(p) s = ReduceMax<axes=[0], keepdims=0>(t) row = Unsqueeze(s, zero)
            more = Concat<axis=0>(rows, row) on = Less(i, six)
        }>(most, yes, x)
    }"""
    model = onnx_model(text, w=random(40, 40) / 6, zero=np.int64([0]), six=np.int64(6), yes=np.bool_(True))
    assert_agrees_with_peer(
        client, model, *({"x": random(1, 40), "most": np.array(most)} for most in (3, 99)), terms=400
    )


def test_a_loop_of_no_steps_stacks_nothing_of_the_right_type_and_shape(client):
    text = """(int64 most, int32[3] x) => (y) {
        y = Loop<body = step (int64 i, bool go) => (bool on, int32[3] s) { on = Identity(go) s = Neg(x) }>(most, yes)
    }"""
    assert_agrees_with_peer(client, onnx_model(text, yes=np.True_), {"most": np.array(0), "x": np.int32([1, 2, 3])})


def test_scan(client, random):
    text = """(float[3] start, float[3, n] x) => (last, all) {
        last, all = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
            body = step (float[3] total, float[3] item) => (float[3] next, float[3] out) {
                next = Add(total, item) out = Neg(next)
            }
        >(start, x)
    }"""
    assert_agrees_with_peer(
        client, onnx_model(text), *({"start": random(3), "x": random(3, n)} for n in (1, 7)), terms=7
    )


def test_an_endless_loop_stops_at_its_deadline(client):
    text = """(bool go) => (y) {
        y = Loop<body = step (int64 i, bool a, bool b) => (bool c, bool d) { c = Identity(a) d = Not(b) }>(, go, go)
    }"""
    executable = client.compile(load_model(onnx_model(text)))
    with pytest.raises(gk.DeadlineExceeded):
        executable.run({"go": np.True_}, timeout=2)
    assert not executable.run({"go": np.False_}, timeout=20)["y"]


def test_an_operator_that_onnx_defines_as_a_function_is_expanded(client, random):
    model = onnx_model("(float[n, 3, 4, 5] x) => (y) { a = MeanVarianceNormalization(x) y = Celu<alpha=2.0>(a) }")
    assert_agrees_with_peer(client, model, {"x": random(2, 3, 4, 5)}, terms=40)
    with pytest.raises(gk.InvalidGraphOp, match=r"Celu.*has no attribute 'beta'"):
        client.compile(load_model(onnx_model("(float[3] x) => (y) { y = Celu<beta=2.0>(x) }")))


def test_a_donated_cache_grows_in_place_with_one_more_compile(client, random):
    text = """(float[2, 3, past, 20] cache, float[2, 3, new, 20] x) => (present, y) {
        present = Concat<axis=2>(cache, x) k = Transpose<perm=[0, 1, 3, 2]>(present)
        s = MatMul(x, k) p = Softmax(s) y = MatMul(p, present)
    }"""
    executable = client.compile(load_model(onnx_model(text)))
    expected = np.zeros((2, 3, 0, 20), np.float32)
    cache, before = client.upload(expected), client.describe()
    for count in (5, 1, 1, 1, 30, 1):
        x, old = random(2, 3, count, 20), cache
        plain = executable.run({"cache": expected, "x": x})
        outputs = executable.run({"cache": cache, "x": x}, keep={"present"}, donate=["cache"])
        cache, expected = outputs["present"], plain["present"]
        assert_close(outputs["y"], plain["y"])
        np.testing.assert_array_equal(cache.numpy(), expected)
    after = client.describe()
    assert (after.compiles, after.resident_tensors) == (before.compiles + 1, before.resident_tensors)
    with pytest.raises(gk.TensorLost):
        old.numpy()

    # A call that fails takes nothing, and one that does not donate reads the same data.
    with pytest.raises(gk.InvalidShape):
        executable.run({"cache": cache, "x": random(2, 3, 1, 21)}, donate=["cache"])
    np.testing.assert_array_equal(executable.run({"cache": cache, "x": x})["present"][:, :, :-1], expected)


@pytest.mark.parametrize(
    ("kind", "gates", "attributes", "rest"),
    [
        ("RNN", 1, 'activations=["Relu", "Affine"], activation_alpha=[0.5], activation_beta=[0.1]', ""),
        ("GRU", 3, "linear_before_reset=1", ""),
        ("GRU", 3, "clip=0.5", ""),
        ("LSTM", 4, "clip=2.0", ", h, p"),
    ],
)
def test_recurrent_layers_in_both_directions_with_ragged_lengths(client, random, kind, gates, attributes, rest):
    text = f"""(float[steps, batch, 5] x, int32[batch] lengths, float[2, batch, 19] h) => (y, last) {{
        y, last = {kind}<hidden_size=19, direction="bidirectional", {attributes}>(x, w, r, b, lengths, h{rest})
    }}"""
    size = gates * 19
    model = onnx_model(text, w=random(2, size, 5), r=random(2, size, 19) / 4, b=random(2, 2 * size), p=random(2, 57))
    cases = [(1, [1]), (6, [6, 2, 5])]
    feeds = [
        {"x": random(n, len(ends), 5), "lengths": np.int32(ends), "h": random(2, len(ends), 19)} for n, ends in cases
    ]
    assert_agrees_with_peer(client, model, *feeds, terms=100)


@pytest.mark.parametrize("centered", [0, 1])
def test_non_maximum_suppression(client, random, centered):
    text = f"""(float[2, n, 4] boxes, float[2, 3, n] scores, int64 most, float floor) => (y) {{
        y = NonMaxSuppression<center_point_box={centered}>(boxes, scores, most, overlap, floor)
    }}"""
    feeds = [
        {
            "boxes": abs(random(2, n, 4)),
            "scores": random(2, 3, n),
            "most": np.array(most),
            "floor": np.array(floor, "f"),
        }
        for n, most, floor in [(40, 5, 0), (25, 100, -1), (9, 3, 99), (9, 0, 0)]
    ]
    assert_agrees_with_peer(client, onnx_model(text, overlap=np.float32(0.2)), *feeds)


def test_random_numbers_are_new_on_each_call_unless_seeded_and_are_drawn_once(client):
    text = """(bool go) => (a, b, seeded, again) {
        a = RandomNormal<shape=[20000], mean=1.0, scale=2.0>() b = RandomUniformLike<low=-1.0>(a)
        seeded = RandomNormalLike<seed=5.0>(a) stop = Not(go)
        again = If<then_branch = p () => (x) { x = Neg(a) }, else_branch = q () => (y) { y = Identity(a) }>(stop)
    }"""
    executable = client.compile(load_model(onnx_model(text)))
    first, second = (executable.run({"go": np.True_}) for _ in range(2))
    np.testing.assert_allclose([first["a"].mean(), first["a"].std(), first["b"].mean()], [1, 2, 0], atol=0.1)
    assert -1 < first["b"].min() < -0.99 < 0.99 < first["b"].max() < 1
    assert abs(np.corrcoef([first["a"], first["b"], second["a"]]) - np.eye(3)).max() < 0.05
    np.testing.assert_array_equal(first["seeded"], second["seeded"])
    np.testing.assert_array_equal(first["again"], first["a"])
