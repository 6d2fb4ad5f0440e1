"""ONNX's operators that move, index, accumulate and sort, against ONNX Runtime and NumPy."""

import numpy as np
import pytest

import graphkiln as gk
from support import assert_agrees_with_peer, assert_close, load_model, onnx_model

LOWEST, HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def ints(*values):
    return f"Constant<value_ints={list(values)}>()"


def compiled(client, text, opset=24, **initializers):
    executable = client.compile(load_model(onnx_model(text, opset, **initializers)))
    return lambda **feed: list(executable.run(feed).values())


# Each body reads x, of float[batch, 6, length], and may read the initializers below.
BODIES = {
    "split by attribute": (11, "a, b = Split<axis=1, split=[2, 4]>(x) y = Concat<axis=1>(b, a)"),
    "split equally": (13, "a, b, c = Split<axis=1>(x) y = Concat<axis=2>(c, a, b)"),
    "split unevenly": (18, "a, b = Split<axis=-1, num_outputs=2>(x) y = Concat<axis=2>(b, a)"),
    "pad and crop": (18, f"p = {ints(2, -1, -1, 3)} a = {ints(-1, 1)} y = Pad(x, p, half, a)"),
    "pad with data": (13, f"p = {ints(0, 1, 0, 1, 0, 2)} v = ReduceMax<keepdims=0>(x) y = Pad(x, p, v)"),
    "reflect": (13, f'p = {ints(0, 3, 2, 0, -2, 1)} y = Pad<mode="reflect">(x, p)'),
    "edge": (13, f'p = {ints(1, -1, 20, 0, 2, 3)} y = Pad<mode="edge">(x, p)'),
    "wrap": (19, f'p = {ints(0, 2, 3, 0, 0, 2)} y = Pad<mode="wrap">(x, p)'),
    "reflect before conv": (13, f'p = {ints(0, 0, 1, 0, 0, 1)} a = Pad<mode="reflect">(x, p) y = Conv(a, kernel)'),
    "tile": (13, f"r = {ints(2, 1, 3)} y = Tile(x, r)"),
    "size": (13, "y = Size(x)"),
    "triangles": (14, "a = Trilu(x) b = Trilu<upper=0>(x, two) y = Sub(a, b)"),
    "eye": (13, "a = Flatten(x) y = EyeLike<k=2, dtype=6>(a)"),
    "blocks": (
        13,
        f"a = Unsqueeze(x, last) r = {ints(1, 2, 1, 3)} t = Tile(a, r) b = DepthToSpace<blocksize=2>(t)"
        ' c = SpaceToDepth<blocksize=2>(b) y = DepthToSpace<blocksize=2, mode="CRD">(c)',
    ),
    "squeeze all": (13, "y = Squeeze(x)"),
    "reshape by -1 or 0": (
        13,
        f"s = Shape(x) n = Gather(s, first) t = {ints(2)} d = Sub(n, t) e = Min(d, first) r = {ints(6)}"
        " l = Gather(s, last) w = Concat<axis=0>(e, r, l) y = Reshape(x, w)",
    ),
    "range of floats": (13, "s = Shape(x) n = Gather(s, two) f = Cast<to=1>(n) y = Range(half, f, half)"),
    "range of whole floats": (13, "s = Shape(x) n = Gather(s, two) f = Cast<to=1>(n) y = Range(one, f, one)"),
    "range as once exported": (11, "s = Shape(x) o = ConstantOfShape<value=int64[1] {1}>(s) y = NonZero(o)"),
    "one hot": (13, "v, i = TopK(x, pair) c = Sub(i, two) y = OneHot<axis=1>(c, two, levels)"),
    "running sums": (14, "a = CumSum(x, two) z = Sub(two, two) y = CumSum<exclusive=1, reverse=1>(a, z)"),
    "top two": (13, "v, i = TopK<axis=1, largest=0>(x, pair) g = GatherElements<axis=1>(x, i) y = Add(v, g)"),
    "scatter elements": (18, 'v, i = TopK<axis=1>(x, pair) y = ScatterElements<axis=1, reduction="mul">(x, i, v)'),
    "masked assignment": (
        18,
        "m = Greater(x, half) n = NonZero(m) i = Transpose(n) g = GatherND(x, i) h = Neg(g) y = ScatterND(x, i, h)",
    ),
    "compress": (13, "f = Reshape(x, last) m = Less(f, half) a = Compress(x, m) y = Concat<axis=0>(a, f)"),
}


@pytest.mark.parametrize("case", BODIES)
def test_operators_at_several_sizes(client, random, case):
    opset, body = BODIES[case]
    constants = {"kernel": random(4, 6, 3), "half": np.float32(0.5), "one": np.float32(1), "levels": random(2)}
    constants |= {"two": np.int64(2), "pair": np.int64([2]), "first": np.int64([0]), "last": np.int64([-1])}
    model = onnx_model(f"(float[batch, 6, length] x) => (y) {{ {body} }}", opset, **constants)
    feeds = ({"x": random(*shape)} for shape in [(2, 6, 4), (1, 6, 3), (3, 6, 35)])
    assert_agrees_with_peer(client, model, *feeds, terms=40)


def test_slices_and_shapes_from_data(client, random):
    text = "(float[n] x, int64[1] a, int64[1] b, int64[1] c) => (y) { y = Slice(x, a, b, , c) }"
    run, x = compiled(client, text), random(9)
    for start, stop, step in [(2, 7, 1), (-4, 30, 1), (-1, LOWEST, -2), (LOWEST, HIGHEST, HIGHEST), (5, 0, 1)]:
        assert_close(*run(x=x, a=np.int64([start]), b=np.int64([stop]), c=np.int64([step])), x[start:stop:step])
    run = compiled(client, "(float[n, 1] x, int64[2] s, int64[2] t) => (y, z) { y = Expand(x, s) z = Reshape(y, t) }")
    for grown, wanted, shapes in [([3, 4], [-1, 2], [(3, 4), (6, 2)]), ([1, 5], [0, -1], [(3, 5), (3, 5)])]:
        assert [y.shape for y in run(x=random(3, 1), s=np.int64(grown), t=np.int64(wanted))] == shapes


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_padding_may_be_longer_than_the_axis(client, random, mode):
    run = compiled(client, f'(float[n] x) => (y) {{ p = {ints(11, 7)} y = Pad<mode="{mode}">(x, p) }}')
    for x in map(random, [1, 2, 5, 11, 12, 40]):
        assert_close(*run(x=x), np.pad(x, (11, 7), mode))


def test_running_sums_along_each_axis(each_target, random):
    run = compiled(each_target, "(float[m, n] x) => (y, z) { y = CumSum(x, a) z = CumSum(x, b) }", a=0, b=1)
    for x in (random(700, 37), random(0, 3), random(3, 0)):
        for axis, actual in enumerate(run(x=x)):
            assert_close(actual, x.astype(np.float64).cumsum(axis), terms=700)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_is_stable_and_takes_nan_as_largest(client, random, largest):
    run = compiled(client, f"(float[m, n] x, int64[1] k) => (v, i) {{ v, i = TopK<largest={largest}>(x, k) }}")
    x = np.round(3 * random(40, 301))
    x[x == 4], x[x == 5] = np.nan, np.inf
    keys = np.nan_to_num(x, nan=200, posinf=100)
    order = np.argsort(-keys if largest else keys, kind="stable")
    for k in (1, 2, 50, 301, 0):
        values, places = run(x=x, k=np.int64([k]))
        assert_close(places, order[:, :k])
        np.testing.assert_array_equal(values, np.take_along_axis(x, places, 1))


def test_scattered_slices_add_up_whichever_thread_owns_them(each_target, random):
    text = '(float[m, n] x, int64[k, 1] i, float[k, n] u) => (y) { y = ScatterND<reduction="add">(x, i, u) }'
    run = compiled(each_target, text)
    for rows, columns, count in [(1001, 37, 3000), (50_000, 1, 999), (5, 3, 0)]:
        x, updates = random(rows, columns), random(count, columns)
        places = np.random.default_rng(0).integers(-rows, rows, (count, 1))
        np.add.at(expected := x.copy(), places[:, 0], updates)
        np.testing.assert_array_equal(*run(x=x, i=places, u=updates), expected)


def test_the_last_update_wins_and_updates_may_cover_less(client, random):
    text = "(float[3, 4, 5] x, int32[2, 9, 4] i, float[2, 9, 4] u) => (y) { y = ScatterElements<axis=1>(x, i, u) }"
    places = np.random.default_rng(0).integers(-4, 4, (2, 9, 4), np.int32)
    assert_agrees_with_peer(client, onnx_model(text), {"x": random(3, 4, 5), "i": places, "u": random(2, 9, 4)})


def test_a_mean_of_integers_rounds_down_and_does_not_overflow(client):
    text = '(int64[3] x, int64[3] i, int64[3] u) => (y) { y = ScatterElements<reduction="mean">(x, i, u) }'
    feed = {"x": np.int64([HIGHEST, -4, 7]), "i": np.int64([0, 0, 1]), "u": np.int64([HIGHEST, HIGHEST - 1, 1])}
    assert compiled(client, text, 29)(**feed)[0].tolist() == [HIGHEST - 1, -2, 7]


@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_a_cache_is_written_from_each_start(client, random, mode):
    text = f'(float[2, 7, 19] c, float[2, n, 19] u, int64[2] w) => (y) {{ y = TensorScatter<mode="{mode}">(c, u, w) }}'
    starts = np.int64([4, 0] if mode == "linear" else [6, 15])
    feeds = ({"c": random(2, 7, 19), "u": random(2, n, 19), "w": starts} for n in (1, 3))
    assert_agrees_with_peer(client, onnx_model(text, 24), *feeds)


def test_sequences_reverse_up_to_their_lengths(client, random):
    model = onnx_model("(float[t, n] x, int64[n] k) => (y) { y = ReverseSequence(x, k) }")
    assert_agrees_with_peer(client, model, {"x": random(5, 19), "k": np.arange(19) % 5 + 1})


@pytest.mark.parametrize("attributes", ["sorted=1", "sorted=0, axis=0"])
def test_unique(client, random, attributes):
    model = onnx_model(f"(float[m, 2] x) => (y, i, j, c) {{ y, i, j, c = Unique<{attributes}>(x) }}")
    assert_agrees_with_peer(client, model, *({"x": np.round(random(rows, 2)) + 0} for rows in (1, 90)))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "double", "uint8", "int16", "uint64"])
def test_other_types_sort_accumulate_and_scatter(client, name):
    body = 'v, i = TopK(x, k) c = CumSum(x, zero) s = ScatterElements<reduction="add">(x, i, v) u = Unique(x)'
    run = compiled(client, f"({name}[n] x) => (v, c, s, u) {{ {body} }}", k=[3], zero=0)
    dtype = np.dtype(name)
    results = run(x=np.array([2, 9, 0, 9, 4]).astype(dtype))
    assert {result.dtype for result in results} == {dtype}
    assert [result.tolist() for result in results] == [[9, 9, 4], [2, 11, 11, 20, 24], [2, 18, 0, 18, 8], [0, 2, 4, 9]]


def test_nothing_may_be_selected(client):
    run = compiled(client, "(float[m, n] x) => (y) { y = NonZero(x) }")
    for shape in [(2, 3), (0, 3)]:
        assert run(x=np.zeros(shape, np.float32))[0].shape == (2, 0)


def test_a_gather_by_a_range_is_a_view(client):
    body = "s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) g = Gather(x, r) a = Relu(g) y = Add(a, g)"
    executable = client.compile(load_model(onnx_model(f"(float[n, 8] x) => (y) {{ {body} }}", zero=0, one=1)))
    assert len(executable.kernels) == 1


@pytest.mark.parametrize("index", [5, -6, HIGHEST, LOWEST])
@pytest.mark.parametrize(
    "node",
    [
        "GatherElements(x, i)",
        "GatherND(x, i)",
        "ScatterElements(x, i, u)",
        "ScatterND(x, i, row)",
        "TensorScatter<axis=1>(x, column, each)",
        "ReverseSequence<batch_axis=0, time_axis=1>(x, each)",
    ],
)
def test_a_bad_index_fails_the_call_and_names_the_op(client, random, node, index):
    text = f"(float[4, 3] x, int64[1, 1] i, int64[4] each) => (y) {{ y = {node} }}"
    run = compiled(client, text, u=random(1, 1), row=random(1, 3), column=random(4, 1))
    with pytest.raises(gk.errors.InvalidArguments, match=node[:8]):
        run(x=random(4, 3), i=np.int64([[index]]), each=np.int64([0, 1, index, 0]))


@pytest.mark.parametrize(
    "body",
    [
        "y, z = Split(x)",
        "y, z = Split<num_outputs=3>(x)",
        f"s = {ints(5, -1)} y, z = Split(x, s)",
        f"p = {ints(1, 1)} y = Pad(x, p)",
        f'p = {ints(-4, 0, 1, 0)} y = Pad<mode="edge">(x, p)',
        f"p = {ints(HIGHEST, 0, -HIGHEST, 0)} y = Pad(x, p)",
        f"r = {ints(-1, -1)} y = Tile(x, r)",
        f"k = {ints(4)} y, z = TopK(x, k)",
        f"k = {ints(-1)} y, z = TopK(x, k)",
        f"a = {ints(0, 1)} y = CumSum(x, a)",
        f"i = {ints(0, 0, 0)} y = GatherND(x, i)",
        f"i = {ints(0)} y = GatherND<batch_dims=-1>(x, i)",
        f"i = {ints(0)} y = GatherElements(x, i)",
        f"i = {ints(0)} y = ScatterND(x, i, x)",
        "y = DepthToSpace<blocksize=2>(x)",
        "y = Range(x, x, x)",
    ],
)
def test_malformed_operators_are_refused(client, body):
    with pytest.raises((gk.errors.InvalidShape, gk.errors.InvalidGraphOp)):
        compiled(client, f"(float[4, 3] x) => (y) {{ {body} }}")
