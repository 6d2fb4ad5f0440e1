"""Every template, on ragged sizes, for every instruction set, against NumPy in f64."""

import math

import numpy as np
import pytest

import graphkiln as gk
from support import Builder, assert_close, convolve, python_for, run_op, serving, softmax, windows_of


def templates(builder):
    return [kernel.name.partition("_")[0] for kernel in builder.executable.kernels]


@pytest.mark.parametrize("fixed", [True, False], ids=["packed once", "variable"])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 2), (6, 64, 64), (7, 65, 67), (401, 19, 130), (5, 9001, 17)])
def test_matmul_takes_its_bias_and_relu_as_an_epilogue(each_target, random, m, k, n, fixed):
    x, weights, bias = random(m, k), random(k, n), random(n)
    builder = Builder()
    builder.op("ReLU", builder.op("MatMul", x, builder.constant(weights) if fixed else weights, bias))

    assert_close(builder.run(each_target), np.maximum(x.astype(np.float64) @ weights + bias, 0), terms=k)
    assert templates(builder) == ["contraction" if fixed or m > 1 else "map"]


def test_one_matmul_serves_every_size(each_target, random):
    builder = Builder()
    a, b = builder.input(random(), ["batch", "k", "m"]), builder.input(random(), ["batch", "n", "k"])
    product = builder.op("MatMul", a, b, transpose_a=True, transpose_b=True)
    executable = each_target.compile(builder.graph)
    for batch, m, k, n in [(1, 1, 1, 1), (2, 13, 33, 65), (3, 150, 7, 3), (2, 0, 3, 4), (2, 3, 0, 4), (0, 2, 2, 2)]:
        x, y = random(batch, k, m), random(batch, n, k)
        expected = x.astype(np.float64).swapaxes(1, 2) @ y.swapaxes(1, 2)
        assert_close(executable.run({a.id: x, b.id: y})[product.id], expected, terms=k + 1)


CONVOLUTIONS = {
    "few channels": ((2, 3, 17, 19), (21, 3, 7, 7), [2, 2], [1, 1], [3, 3], [3, 2], 1),
    "padded in place": ((1, 18, 9, 11), (35, 18, 3, 2), [2, 1], [1, 2], [1, 0], [2, 3], 1),
    "pointwise": ((2, 33, 5, 7), (70, 33, 1, 1), [2, 2], [1, 1], [0, 0], [0, 0], 1),
    "grouped": ((1, 51, 6, 5), (21, 17, 3, 3), [1, 2], [1, 1], [1, 1], [1, 1], 3),
    "depthwise": ((2, 19, 8, 21), (19, 1, 3, 3), [1, 1], [1, 1], [1, 1], [1, 1], 19),
    "one axis": ((2, 20, 37), (9, 20, 5), [3], [2], [4], [1], 1),
    "three axes": ((1, 5, 4, 6, 7), (6, 5, 2, 3, 3), [1, 1, 2], [1, 1, 1], [1, 0, 1], [0, 1, 1], 1),
}


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution(each_target, random, case):
    shape, kernel, strides, dilations, before, after, groups = CONVOLUTIONS[case]
    x, weights = random(*shape), random(*kernel)
    window = {"strides": strides, "dilations": dilations, "pads_begin": before, "pads_end": after}
    actual = run_op(
        each_target, "Convolution", x, weights, **window, groups=groups, data_format="NCX", weights_format="OIX"
    )
    assert_close(actual, convolve(x, weights, strides, dilations, before, after, groups), terms=weights[0].size)


def residual_convolution(x, weights, residual, pad):
    builder = Builder()
    window = {"strides": [1, 1], "dilations": [1, 1], "pads_begin": [pad, pad], "pads_end": [pad, pad]}
    convolved = builder.op("Convolution", x, builder.constant(weights), **window, groups=x.shape[3] // weights.shape[2])
    builder.op("ReLU", builder.op("Add", convolved, residual))
    return builder


@pytest.mark.parametrize(
    ("shape", "outputs", "groups", "pad"),
    [
        ((2, 21, 18, 37), 70, 1, 1),
        ((25, 2, 2, 130), 131, 1, 1),
        ((8, 2, 5, 130), 131, 1, 1),
        ((1, 30, 27, 96), 80, 2, 0),
    ],
    ids=["large patches", "small patches", "ragged small patches", "grouped"],
)
@pytest.mark.cpu_only
def test_winograd(each_target, random, shape, outputs, groups, pad):
    x, weights = random(*shape), random(3, 3, shape[3] // groups, outputs)
    expected = convolve(
        np.moveaxis(x, 3, 1), weights.transpose(3, 2, 0, 1), [1, 1], [1, 1], [pad] * 2, [pad] * 2, groups
    )
    residual = random(*np.moveaxis(expected, 1, 3).shape)
    builder = residual_convolution(x, weights, residual, pad)

    assert_close(
        builder.run(each_target), np.maximum(np.moveaxis(expected, 1, 3) + residual, 0), terms=weights[..., 0].size
    )
    assert templates(builder) == ["winograd"]


@pytest.mark.parametrize("each_target", ["zen5", "avx2", "sse", "neon"], indirect=True)
@pytest.mark.parametrize(
    ("image", "kernel", "strides", "fixed"),
    [
        ((2, 33, 21, 30), (40, 5, 5), [1, 1], True),
        ((2, 32, 20, 23), (37, 7, 7), [1, 1], True),
        ((2, 48, 41, 39), (70, 7, 5), [2, 2], True),
        ((1, 300, 17, 19), (20, 7, 3), [1, 1], True),
        ((2, 100, 201), (130, 11), [1], True),
        ((1, 32, 4, 17, 18), (48, 2, 3, 3), [1, 1, 1], True),
        ((3, 64, 40, 41), (64, 3, 3), [1, 1], False),
    ],
)
@pytest.mark.cpu_only
def test_winograd_takes_long_and_strided_windows(each_target, random, image, kernel, strides, fixed):
    x, weights = random(*image), random(kernel[0], image[1], *kernel[1:])
    before, after, ones = [taps // 2 for taps in kernel[1:]], [1] * len(strides), [1] * len(strides)
    builder = Builder()
    window = {"strides": strides, "pads_begin": before, "pads_end": after, "dilations": ones}
    given = builder.constant(weights) if fixed else weights
    builder.op("Convolution", np.moveaxis(x, 1, -1).copy(), given, weights_format="OIX", **window)
    expected = np.moveaxis(convolve(x, weights, strides, ones, before, after), 1, -1)
    assert_close(builder.run(each_target), expected, terms=weights[0].size)
    assert templates(builder)[-1] == "winograd"


@pytest.mark.parametrize("each_target", ["avx2"], indirect=True)
@pytest.mark.parametrize(
    ("image", "kernel", "strides"), [([4001], [61], [1]), ([4000], [63], [2]), ([65, 65], [11, 11], [1, 1])]
)
def test_a_long_window_may_have_one_channel(each_target, random, image, kernel, strides):
    x, weights, zeros, ones = random(1, 1, *image), random(1024, 1, *kernel), [0] * len(image), [1] * len(image)
    builder = Builder()
    window = {"strides": strides, "pads_begin": zeros, "pads_end": zeros, "dilations": ones}
    builder.op("Convolution", np.moveaxis(x, 1, -1).copy(), builder.constant(weights), weights_format="OIX", **window)
    expected = np.moveaxis(convolve(x, weights, strides, ones, zeros, zeros), 1, -1)
    assert_close(builder.run(each_target), expected, terms=weights[0].size)


def attention(random, depth, value_depth):
    builder = Builder()
    q = builder.input(random(), ["batch", 3, "queries", depth])
    k, v = (builder.input(random(), ["batch", 3, "keys", size]) for size in (depth, value_depth))
    mask = builder.input(random(), ["batch", 1, "queries", "keys"])
    scores = builder.op("Divide", builder.op("MatMul", q, k, transpose_b=True), builder.constant(np.float32([4])))
    builder.op("MatMul", builder.op("SoftMax", builder.op("Add", scores, mask), axis=-1), v)
    return builder


@pytest.mark.parametrize(("depth", "value_depth"), [(32, 32), (13, 75)])
def test_attention_is_one_kernel(each_target, random, depth, value_depth):
    builder = attention(random, depth, value_depth)
    for batch, queries, keys in [(1, 1, 1), (2, 7, 67), (1, 200, 16), (1, 31, 1100)]:
        q, k, v = random(batch, 3, queries, depth), random(batch, 3, keys, depth), random(batch, 3, keys, value_depth)
        mask = np.where(random(batch, 1, queries, keys) > 1, -np.inf, 0).astype(np.float32)
        mask[..., 0] = 0
        builder.feed = dict(zip(builder.feed, (q, k, v, mask), strict=True))
        expected = softmax(q.astype(np.float64) @ k.swapaxes(2, 3) / 4 + mask) @ v
        assert_close(builder.run(each_target), expected, terms=depth + keys)
    assert templates(builder) == ["attention"]


@pytest.mark.parametrize(("shape", "axis"), [((9, 1), 1), ((20, 131), 1), ((3, 17, 37), 1), ((2, 40_001), 1)])
def test_softmax(each_target, random, shape, axis):
    x = 5 * random(*shape)
    assert_close(run_op(each_target, "SoftMax", x, axis=axis), softmax(x, axis), terms=30)


def test_layer_norm_is_one_kernel_and_survives_a_large_mean(each_target, random):
    x, gamma, beta = (np.round(8 * random(19, 133)) + 8192), random(133), random(133)
    builder = Builder()
    builder.op("LayerNorm", builder.op("Add", x, x), gamma, beta, keep_stats=False)
    wide = 2 * x.astype(np.float64)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5) * gamma + beta

    # The mean itself is rounded to 1 part in 2**24 of 16384, against a deviation of 16.
    np.testing.assert_allclose(builder.run(each_target), expected, atol=3e-4)
    assert templates(builder) == ["map"]


@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 2], [0, 1, 2]], ids=str)
def test_reductions(each_target, random, axes):
    x = random(5, 301, 43)
    builder = Builder()
    for kind in ("ReduceSum", "ReduceMax"):
        builder.op(kind, x, axes=axes)
    total, largest = builder.run(each_target)
    np.testing.assert_allclose(total, x.sum(tuple(axes), np.float64), atol=1e-6 * x.size / total.size)
    np.testing.assert_array_equal(largest, x.max(tuple(axes)))


@pytest.mark.parametrize("data_format", ["NCX", "NXC"])
def test_max_pool(each_target, random, data_format):
    x, axis = random(2, 19, 13, 38), 1 if data_format == "NCX" else 3
    window = {"kernel": [3, 3], "strides": [2, 2], "pads_begin": [1, 1], "pads_end": [1, 0]}
    actual = run_op(each_target, "MaxPool", np.moveaxis(x, 1, axis), **window, data_format=data_format)
    expected = windows_of(x, [3, 3], [2, 2], [1, 1], [1, 1], [1, 0], -np.inf).max((-1, -2))
    np.testing.assert_array_equal(np.moveaxis(actual, axis, 1), expected)


@pytest.mark.parametrize("order", [[0, 2, 1], [2, 1, 0], [1, 0, 2]], ids=str)
def test_transpose_and_concat(each_target, random, order):
    x, y = random(5, 37, 70), random(5, 37, 70)
    builder = Builder()
    turned = builder.op("StaticTranspose", builder.op("Abs", x), order=order)
    builder.op("Reorder", turned)
    builder.op("Concat", turned, y.transpose(order), axis=-1)
    alone, joined = builder.run(each_target)
    np.testing.assert_array_equal(alone, abs(x).transpose(order))
    np.testing.assert_array_equal(joined, np.concatenate([alone, y.transpose(order)], -1))


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_few_channels_are_moved_innermost(each_target, random, channels):
    x = random(2, channels, 1061)
    np.testing.assert_array_equal(run_op(each_target, "StaticTranspose", x, order=[0, 2, 1]), x.transpose(0, 2, 1))


FUNCTIONS = {
    ("", "Exp", 17): np.exp,
    ("", "Log", 17): np.log,
    ("", "Tanh", 17): np.tanh,
    ("", "Erf", 17): np.vectorize(math.erf),
}


@pytest.mark.parametrize("operator", FUNCTIONS, ids=lambda operator: operator[1])
def test_functions_are_within_a_few_roundings_everywhere(each_target, operator):
    magnitudes = np.concatenate([np.geomspace(1e-37, 3e38, 5001), np.linspace(0, 88.7, 40_000), [np.inf, np.nan]])
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[operator](x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(run_op(each_target, gk.Operator(*operator), x), expected, rtol=5e-7, atol=2e-38)


@pytest.mark.cpu_only
def test_results_have_the_same_bits_on_one_thread_and_on_several(each_target, random, pytestconfig):
    target = each_target.describe().target
    block = residual_convolution(random(2, 21, 18, 37), random(3, 3, 37, 70), random(2, 21, 18, 70), 1)
    heads = attention(random, 13, 75)
    arrays = random(2, 3, 50, 13), random(2, 3, 67, 13), random(2, 3, 67, 75), random(2, 1, 50, 67)
    heads.feed = dict(zip(heads.feed, arrays, strict=True))
    sums = Builder()
    sums.op("ReduceSum", sums.op("MatMul", random(401, 3000), random(3000, 130)), axes=[0, 1])

    with (
        serving("--target", target, "--threads", 1, python=python_for(target, pytestconfig)) as (address, _),
        gk.connect(address) as alone,
    ):
        for builder in (block, heads, sums):
            assert builder.run(alone).tobytes() == builder.run(each_target).tobytes()
