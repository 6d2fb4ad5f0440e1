"""Each way to multiply, on the instruction sets that differ in it, against NumPy in f64."""

import ctypes
import re

import ml_dtypes
import numpy as np
import pytest

import random_kernels
from graphkiln import ops
from graphkiln_kernels.cpu import native
from graphkiln_kernels.cpu.dots import Dot
from graphkiln_kernels.cpu.target import TARGETS, runnable_targets
from support import Builder, assert_agrees_with_peer, assert_close, convolve, onnx_model, softmax

BF16 = np.dtype(ml_dtypes.bfloat16)
NAMED_TARGETS = {target.name: target for target in TARGETS}


def on(*targets):
    return pytest.mark.parametrize("each_target", targets, indirect=True)


CROSSING, SCALING = on("zen5", "wide"), on("zen5", "avx2", "sse")


def multiplier(client, weights, mode="strict", fixed=True):
    """`x @ weights`, for any number of rows."""
    builder = Builder()
    builder.graph.set_fpmath_mode(mode)
    x = builder.input(weights[:0], ["rows", len(weights)])
    product = builder.op("MatMul", x, builder.constant(weights) if fixed else weights)
    executable = client.compile(builder.graph)
    return lambda rows: executable.run(builder.feed | {x.id: rows})[product.id]


def error_in_norm(actual, expected, axis=None):
    return np.linalg.norm(actual - expected, axis=axis) / np.linalg.norm(expected, axis=axis)


def awkward_operands(random, k, n):
    """Operands whose sizes would spoil a sum in which the two are added, or share a scale."""
    x, weights = random(12, k), random(k, n)
    features, columns = (10 ** (3 * random(count).clip(-2, 2)) for count in (k, n))
    yield "ordinary", x, weights
    yield "positive", np.abs(x), np.abs(weights)
    yield "features in unlike units", x * features, weights / features[:, None]
    yield "unlike columns", x, weights * columns
    yield "unlike rows", x * np.float32(10.0) ** np.arange(-28, 32, 5, dtype=np.float32)[:, None], weights
    yield "one-hot and zero rows", np.eye(12, k, -2, np.float32), weights
    yield "a band", np.abs(x) * features, np.tril(np.triu(np.abs(weights)), 3)
    huge, unused = np.arange(k) == 5, np.arange(n) < 2
    yield "a huge feature that two columns ignore", np.where(huge, 1e9, x), weights * ~np.outer(huge, unused)
    yield "a sentinel that all ignore", np.where(huge, 3e38, x), weights * ~huge[:, None]
    yield "a dead column", x, weights * (np.arange(n) != 5)


@CROSSING
@pytest.mark.parametrize(("k", "n"), [(384, 256), (259, 203)])
def test_strict_error_is_small_beside_the_terms_of_each_sum(each_target, random, k, n):
    for name, x, weights in awkward_operands(random, k, n):
        actual = multiplier(each_target, weights)(x)
        terms = np.abs(x.astype(np.float64)) @ np.abs(weights)
        # A row with one term has no others to be small beside, so its neighbours in the row stand in.
        bound = terms.mean(1, keepdims=True) * 10 if name.startswith("one-hot") else terms
        assert (np.abs(actual - x.astype(np.float64) @ weights) <= 2e-6 * bound).all(), name


@CROSSING
def test_periodic_or_partly_zero_weights_spoil_no_column(each_target, random):
    x, holed = random(64, 768), random(768, 384)
    holed[5, :16] = holed[50:58, 16:32] = 0
    waves = np.cos(2 * np.pi * np.outer(range(768), range(384)) / 768 + 0.3).astype(np.float32)
    for weights, limit in ((waves, 5e-6), (holed, 2e-6)):  # A plain sum has 6e-7.
        errors = error_in_norm(multiplier(each_target, weights)(x), x.astype(np.float64) @ weights, axis=0)
        assert errors.max() < limit


@CROSSING
def test_a_permutation_only_moves_values(each_target, random):
    x, order = random(7, 256) * 10 ** (4 * random(256)), np.argsort(random(256))
    np.testing.assert_array_equal(multiplier(each_target, np.eye(256, dtype=np.float32)[:, order])(x), x[:, order])


@on("zen5", "avx2", "wide")
@pytest.mark.parametrize("mode", ["strict", "tf32"])
def test_rows_do_not_affect_each_other(each_target, random, mode):
    x, weights = random(23, 300), random(300, 200)
    multiply = multiplier(each_target, weights, mode)
    alone = np.concatenate([multiply(row[None]) for row in x[:3]])
    x[3, 7], x[4, 299], x[5] = np.inf, np.nan, 0

    together = multiply(x)

    np.testing.assert_array_equal(together[:3], alone)
    assert not np.isfinite(together[3]).any() and np.isnan(together[4]).all() and not together[5].any()
    if mode == "strict":
        np.testing.assert_array_equal(together[3], np.sign(weights[7]) * np.inf)


@SCALING
@pytest.mark.parametrize("fixed", [True, False], ids=["packed once", "variable"])
@pytest.mark.parametrize(("k", "n"), [(128, 192), (1101, 131)])
def test_reduced_precision_is_as_good_as_tf32(each_target, random, k, n, fixed):
    # Equal magnitudes make the integer sums as large as they can be, and a lone weight its integer.
    x, weights = random(9, k) * np.float32(10.0) ** np.arange(-24, 30, 6, dtype=np.float32)[:, None], random(k, n)
    x[0], weights[:, 0], weights[:, 1], weights[:, 2] = 1, 1, np.arange(k) == 3, 0
    expected = x.astype(np.float64) @ weights

    actual = multiplier(each_target, weights, "tf32", fixed)(x)

    assert (error_in_norm(actual, expected, axis=1) < 2.0**-11).all()
    np.testing.assert_allclose(actual[0, :3], expected[0, :3], 2.0**-11)
    assert not fixed or error_in_norm(actual[1], expected[1]) > 1e-5, "it ran in f32"


@on("zen5", "avx2", "wide")
@pytest.mark.parametrize(("mode", "limit"), [("strict", 2e-6), ("tf32", 2.0**-11)])
def test_a_strided_convolution_takes_the_quicker_methods(each_target, random, mode, limit):
    x, weights = random(2, 9, 11, 35), random(3, 3, 35, 190)
    builder = Builder()
    builder.graph.set_fpmath_mode(mode)
    window = {"strides": [2, 2], "dilations": [1, 1], "pads_begin": [1, 1], "pads_end": [1, 0]}
    builder.op("Convolution", x, builder.constant(weights), **window)
    expected = convolve(np.moveaxis(x, 3, 1), weights.transpose(3, 2, 0, 1), *window.values())
    assert error_in_norm(builder.run(each_target), np.moveaxis(expected, 1, 3)) < limit


@on("zen5", "avx2")
@pytest.mark.parametrize("fixed", [True, False], ids=["packed once", "variable"])
@pytest.mark.parametrize(("k", "n"), [(64, 70), (301, 300)])
def test_bf16_products_are_summed_in_f32(each_target, random, k, n, fixed):
    x, weights = random(13, k).astype(BF16), random(k, n).astype(BF16)
    expected = x.astype(np.float64) @ weights.astype(np.float64)
    actual = multiplier(each_target, weights, fixed=fixed)(x)
    assert actual.dtype == BF16
    np.testing.assert_allclose(actual.astype(np.float64), expected, 2.0**-8, 1e-6 * k)


@on("zen5", "avx2")
@pytest.mark.parametrize(("dtype", "mode", "limit"), [(BF16, "strict", 2.0**-6), (np.float32, "tf32", 2.0**-10)])
def test_attention_in_narrow_numbers(each_target, random, dtype, mode, limit):
    builder = Builder()
    builder.graph.set_fpmath_mode(mode)
    q, k, v = (builder.input(random(0).astype(dtype), [2, length, 130]) for length in (700, "keys", "keys"))
    builder.op("MatMul", builder.op("SoftMax", builder.op("MatMul", q, k, transpose_b=True), axis=-1), v)
    for keys in (1, 77, 258):
        q, k, v = ((random(2, length, 130) / 4).astype(dtype) for length in (700, keys, keys))
        builder.feed = dict(zip(builder.feed, (q, k, v), strict=True))
        q, k, v = (x.astype(np.float64) for x in (q, k, v))
        assert error_in_norm(builder.run(each_target).astype(np.float64), softmax(q @ k.swapaxes(1, 2)) @ v) < limit
    assert builder.executable.kernels[-1].name.startswith("attention")


@on("zen5", "avx2")
@pytest.mark.parametrize("dtype", [np.float32, BF16, np.uint8])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.cpu_only
def test_a_pointwise_convolution_of_channels_first_transposes_nothing(each_target, random, dtype, stride):
    x, weights = np.abs(random(2, 24, 21, 27) * 40).round(), (random(38, 12, 1, 1) * 20).round()
    builder = Builder()
    operands = [builder.input(x.astype(dtype), ["batch", *x.shape[1:]])]
    operands.append(builder.constant(weights.astype(np.int8 if dtype == np.uint8 else dtype)))
    if dtype == np.uint8:
        operands = [builder.op("Dequantize", operand, scales=[1.0]) for operand in operands]
    window = {"strides": [stride] * 2, "dilations": [1, 1], "pads_begin": [0, 0], "pads_end": [0, 0]}
    builder.op(
        "ReLU", builder.op("Convolution", *operands, **window, groups=2, data_format="NCX", weights_format="OIX")
    )

    actual = builder.run(each_target)

    np.testing.assert_array_equal(actual, np.maximum(convolve(x, weights, *window.values(), 2), 0).astype(actual.dtype))
    assert len(builder.executable.kernels) == stride


def test_a_pointwise_convolution_may_be_cropped(client, random):
    x, weights = random(1, 24, 20, 20), random(32, 24, 1, 1)
    graph = ops.graph(y=ops.conv(ops.input("x", "f32", x.shape), weights)[..., :15])
    expected = convolve(x, weights, [1, 1], [1, 1], [0, 0], [0, 0])[..., :15]
    assert_close(client.compile(graph).run({"x": x})["y"], expected, terms=24)


def test_padding_is_not_rounded_to_the_type_of_what_it_surrounds(client, random):
    x, weights, fill = random(1, 64, 20, 20).astype(np.float16), random(64, 64, 3, 3), np.float32(1000.3)
    padded = ops.pad(ops.input("x", "f16", x.shape).astype("f32"), [0, 0, 1, 1] * 2, fill)
    actual = client.compile(ops.graph(y=ops.conv(padded, weights))).run({"x": x})["y"]
    wide = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
    assert error_in_norm(actual, convolve(wide, weights, [1, 1], [1, 1], [0, 0], [0, 0])) < 1e-5


@on("zen5", "avx2")
def test_a_mask_for_only_some_keys_is_not_read_past_its_end(each_target, random):
    feed = {"q": random(20, 16), "k": random(16, 4000), "v": random(4000, 16), "mask": random(20, 100)}
    q, k, v, mask = (ops.input(name, "f32", array.shape) for name, array in feed.items())
    scores = ops.pad((q @ k)[:, :100] + mask, [0, 0, 0, 3900], np.float32(-np.inf))
    actual = each_target.compile(ops.graph(y=ops.softmax(scores) @ v)).run(feed)["y"]
    q, k, v, mask = (array.astype(np.float64) for array in feed.values())
    assert_close(actual, softmax(q @ k[:, :100] + mask) @ v[:100], terms=100)


@on("zen5", "avx2")
@pytest.mark.parametrize(("inputs", "outputs", "stride", "template"), [(3, 2, 1, "map"), (1, 21, 2, "contraction")])
def test_groups_of_few_channels_run_along_the_lines_of_the_image(
    each_target, random, inputs, outputs, stride, template
):
    x, weights = random(2, 4 * inputs, 7, 157), random(4 * outputs, inputs, 3, 5)
    window = {"strides": [stride] * 2, "dilations": [2, 1], "pads_begin": [1, 2], "pads_end": [2, 1]}
    builder = Builder()
    builder.op("Convolution", x, builder.constant(weights), **window, groups=4, data_format="NCX", weights_format="OIX")
    assert_close(builder.run(each_target), convolve(x, weights, *window.values(), 4), terms=weights[0].size)
    assert [kernel.name.partition("_")[0] for kernel in builder.executable.kernels] == [template]


@on("zen5", "avx2")
@pytest.mark.parametrize("hiding", [-np.inf, np.finfo(np.float32).min])
def test_skipping_hidden_keys_changes_nothing(each_target, random, hiding):
    q, k, v = (random(4, 210, 24) for _ in range(3))
    mask = np.triu(np.full((4, 210, 210), hiding, np.float32), 1)
    # A row with nothing to see, a row that sees a late key, and NaNs under the mask.
    mask[0, 9], mask[0, 30, 209], k[1, 200, 3], v[2, 200, 3], q[3, 5, 0] = hiding, 0, np.nan, np.nan, np.inf
    builder = Builder()
    scores = builder.op("Add", builder.op("MatMul", q, k, transpose_b=True), mask)
    builder.op("MatMul", builder.op("SoftMax", scores, axis=-1), v)
    with np.errstate(invalid="ignore"):
        expected = softmax((q.astype(np.float64) @ k.swapaxes(1, 2) + mask).astype(np.float32)) @ v
    assert_close(builder.run(each_target), expected, terms=400)


@on("zen5", "avx2")
@pytest.mark.cpu_only
@pytest.mark.parametrize("seed", range(12))
def test_random_kernels_agree_with_numpy(each_target, seed):
    random_kernels.check(each_target, seed)


@on("zen5", "avx2")
def test_products_of_one_input_are_merged(each_target, random):
    x, weights, biases = random(9, 50), [random(50, n) for n in (64, 128, 64)], [random(n) for n in (64, 128, 64)]
    builder = Builder()
    source = builder.input(x, ["rows", 50])
    products = [
        builder.op("MatMul", source, *map(builder.constant, pair)) for pair in zip(weights, biases, strict=True)
    ]
    for product in (builder.op("ReLU", products[0]), *products[1:]):
        builder.op("SoftMax", product, axis=-1)

    first, *others = (x.astype(np.float64) @ matrix + bias for matrix, bias in zip(weights, biases, strict=True))
    for actual, expected in zip(builder.run(each_target), (np.maximum(first, 0), *others), strict=True):
        assert_close(actual, softmax(expected), terms=2500)
    assert sum(kernel.name.startswith("contraction") for kernel in builder.executable.kernels) == 1


def test_a_variable_operand_may_be_gathered(client, random):
    text = """(float[2, 5, 9] x, float[7, 9, 20] table, int64[2] picks) => (y) {
        weights = Gather(table, picks) y = MatMul(x, weights)
    }"""
    feed = {"x": random(2, 5, 9), "table": random(7, 9, 20), "picks": np.array([6, 2])}
    assert_agrees_with_peer(client, onnx_model(text), feed, terms=9)


@CROSSING
@pytest.mark.parametrize(("others", "picking", "term"), [(1e-35, 1e10, 1), (1e-35, 1, 1e-9), (1, 1, 1e-27)])
def test_a_plain_panel_among_crossed_ones_keeps_the_range_of_f32(each_target, random, others, picking, term):
    x, weights = random(12, 600), random(600, 512)
    weights[5] *= others
    weights[:, :64] = np.eye(600, 64) * picking
    x[:, 5], x[1, 100] = term, 1e14
    expected = x.astype(np.float64) @ weights
    assert_close(multiplier(each_target, weights)(x)[:, 5], expected[:, 5])


@on("zen5", "avx2", "sse", "neon")
@pytest.mark.parametrize("narrow", [BF16, np.float16])
def test_weights_that_were_widened_give_the_bits_of_any_others(each_target, random, narrow):
    """One weight that no narrow type holds keeps its panel in f32, and the other columns must not notice."""
    weights, x = (random(700, 150) / 8).astype(narrow).astype(np.float32), random(37, 700)
    x[5, 3], x[20, 9] = 1e6, np.inf  # Rows that are summed plainly, among those that are not.
    spoilt = weights.copy()
    spoilt[-1, [0, 149]] = np.nextafter(spoilt[-1, [0, 149]], np.float32(9))
    halved, whole = multiplier(each_target, weights), multiplier(each_target, spoilt)
    for rows in (x[:1], x):
        np.testing.assert_array_equal(halved(rows)[:, 1:-1], whole(rows)[:, 1:-1])
    for run, matrix in ((halved, weights), (whole, spoilt)):
        assert_close(run(x)[6:20], x[6:20].astype(np.float64) @ matrix, terms=700)


@pytest.mark.parametrize(("stored", "form"), [(np.float32, 0), (BF16, 1), (np.float16, 2)])
def test_a_panel_is_packed_in_the_narrowest_exact_type(random, stored, form):
    """No result shows this, so the routine is called by itself. Columns past the last have no say."""
    plain, packed, name = random(40, 16), np.zeros((41, 16), np.float32), "routine.halving._copy_panel.16"
    plain[:, :13] = expected = plain[:, :13].astype(stored)
    library = native.Library([native.object_code(name, next(iter(runnable_targets().values())))], [name])
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(library[name])(0, packed.ctypes.data, plain.ctypes.data, 40, 13)
    assert packed.view(np.int32)[0, 0] == form
    np.testing.assert_array_equal(packed[1:].view(stored).reshape(-1, 16)[:40, :13], expected)


@on("zen5", "avx2")
@pytest.mark.parametrize("fixed", [True, False])
@pytest.mark.parametrize(("k", "n"), [(19, 1203), (150, 1100), (1100, 128)])
def test_panels_side_by_side_serve_few_rows_and_many_alike(each_target, random, k, n, fixed):
    run, x = multiplier(each_target, weights := random(k, n), fixed=fixed), random(401, k)
    assert_close(many := run(x), x.astype(np.float64) @ weights, terms=k)
    for rows in (2, 13, 50):
        np.testing.assert_array_equal(run(x[:rows]), many[:rows])


def test_a_variable_operand_is_packed_as_it_goes(each_target, random):
    x, weights = random(3, 700), random(150, 700)
    builder = Builder()
    builder.op("MatMul", x, weights, transpose_b=True)
    assert_close(builder.run(each_target), x.astype(np.float64) @ weights.T, terms=700)
    assert len(builder.executable.kernels) == 1


@pytest.mark.parametrize(
    ("target", "tile", "instruction"),
    [
        ("zen5", "CROSSED.4.64", "vaddps"),
        ("avx512-bf16", "BFLOAT.4.64", "vdpbf16ps"),
        ("avx512-vnni", "SCALED.4.64", "vpdpwssds"),
        ("avx512-vnni", "BYTE.4.64", "vpdpbusd"),
        ("avx512", "FLOAT.4.64", "vfmadd231ps"),
        ("avx512", "FLOAT.2.32", "vfmadd231ps"),
        ("zen5", "CROSSED.2.32", "vaddps"),
        ("avx2", "SCALED.2.16", "vpmaddwd"),
        ("neon", "FLOAT.4.16", "fmla"),
        ("neon-dot", "SIGNED_BYTE.4.16", "sdot"),
    ],
)
def test_a_tile_keeps_its_sums_in_registers(target, tile, instruction):
    name = f"routine.tiles._tiles.{tile}"
    dot, vectors, width = tile.split(".")
    rows, vectors = Dot[dot].tallest_tile(NAMED_TARGETS[target], int(width)), int(vectors)
    tallest = native.assembly(name, NAMED_TARGETS[target]).split(f"{name}.{rows}:")[1]
    inner_loop = max(
        re.split(r"\.LBB\w+:|%bb\.\d+:|\t(?:j\w+|b\.\w+)\t", tallest), key=lambda block: block.count(instruction)
    )
    assert inner_loop.count(instruction) >= rows * vectors
    assert not re.search(r"mm\d.*\(%rsp\)|\(%rsp\).*mm\d|\bq\d.*\[sp", inner_loop), "it spills"
