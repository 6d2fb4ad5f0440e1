"""The ways that a map kernel moves through memory, on ragged and symbolic sizes, for each width of vector."""

import ml_dtypes
import numpy as np
import pytest

import graphkiln as gk
from graphkiln_kernels.cpu import native
from graphkiln_kernels.cpu.emit import emit_kernel
from graphkiln_kernels.cpu.target import TARGETS, runnable_targets
from graphkiln_kernels.ir import scalars, sizes, tensors
from graphkiln_kernels.ir.calls import call_for
from support import Builder, assert_agrees_with_peer, assert_close, convolve, onnx_model, run_op, softmax, windows_of

BF16 = np.dtype(ml_dtypes.bfloat16)


@pytest.fixture
def each_width(each_target):
    if each_target.describe().target not in (next(iter(runnable_targets())), "avx2", "sse"):
        pytest.skip("it differs from another target only in its products")
    return each_target


def window(taps, stride, before, after):
    sides = {"pads_begin": [before] * 2, "pads_end": [after] * 2}
    return {"kernel": [taps] * 2, "strides": [stride] * 2, **sides, "data_format": "NCX"}


def cells(x, taps, stride, before, after, fill):
    return windows_of(x, [taps] * 2, [stride] * 2, [1, 1], [before] * 2, [after] * 2, fill)


def run_each(client, builder, *feeds):
    executable = client.compile(builder.graph)
    for feed in feeds:
        [result] = executable.run(dict(zip(builder.feed, feed, strict=True))).values()
        yield *feed, result


@pytest.mark.parametrize(("stride", "dtype"), [(2, BF16), (3, np.float32)], ids=str)
def test_a_strided_window_reads_narrow_floats_in_place_at_any_width(each_width, random, stride, dtype):
    builder = Builder()
    builder.op("MaxPool", builder.input(random().astype(dtype), [1, 2, 5, "width"]), **window(3, stride, 1, 1))
    images = [random(1, 2, 5, width).astype(dtype) for width in (1, 32, 63, 64, 65, 97, 330)]
    images[-1][0, 1, 2, 200] = np.nan
    for x, actual in run_each(each_width, builder, *zip(images, strict=True)):
        np.testing.assert_array_equal(actual.astype(np.float64), cells(x, 3, stride, 1, 1, -np.inf).max((-1, -2)))
    assert len(each_width.compile(builder.graph).kernels) == 1


@pytest.mark.parametrize(("taps", "stride", "width"), [(3, 2, 201), (3, 3, 198)])
def test_the_first_maximum_of_each_window_takes_its_gradient(each_width, random, taps, stride, width):
    x = np.round(random(1, 3, 7, width))
    patches = cells(x, taps, stride, 1, 1, -np.inf)
    diff, expected = random(*patches.shape[:4]), np.zeros((1, 3, 9, width + 2))
    down, along = np.divmod(patches.reshape(*diff.shape, -1).argmax(-1), taps)
    image, channel, row, column = np.indices(diff.shape)
    np.add.at(expected, (image, channel, row * stride + down, column * stride + along), diff)

    actual = run_op(each_width, "MaxPoolBackward", x, diff, **window(taps, stride, 1, 1))
    assert_close(actual, expected[..., 1:-1, 1:-1], terms=4)


@pytest.mark.parametrize(("mode", "factor"), [("nearest", 3), ("linear", 2)])
def test_an_enlargement_is_computed_phase_by_phase(each_width, random, mode, factor):
    text = f'(float[1, 2, 3, width] x) => (y) {{ y = Resize <mode = "{mode}"> (x, , scales) }}'
    feeds = [{"x": random(1, 2, 3, width)} for width in (1, 16, 33, 150)]
    assert_agrees_with_peer(each_width, onnx_model(text, scales=np.float32([1, 1, 1, factor])), *feeds, terms=4)


def test_a_depthwise_convolution_keeps_its_weights_along_rows_of_any_length(each_width, random):
    builder, weights = Builder(), random(3, 3, 1, 51)
    sliding = {"strides": [1, 2], "dilations": [1, 1], "pads_begin": [1, 1], "pads_end": [1, 1]}
    builder.op(
        "Convolution", builder.input(random(), [1, 4, "width", 51]), builder.constant(weights), **sliding, groups=51
    )
    for x, actual in run_each(each_width, builder, *([random(1, 4, width, 51)] for width in (1, 6, 261))):
        expected = convolve(np.moveaxis(x, 3, 1), weights.transpose(3, 2, 0, 1), *sliding.values(), groups=51)
        assert_close(actual, np.moveaxis(expected, 1, 3), terms=9)


def test_slices_with_small_steps_in_either_direction(each_width, random):
    text = """(float[3, width] x) => (y, z) {
        y = Slice(x, last, before, axis, back)
        z = Slice(x, axis, past, axis, forth)
    }"""
    numbers = {"last": [-1], "before": [-(2**40)], "past": [2**40], "axis": [1], "back": [-2], "forth": [4]}
    feeds = [{"x": random(3, width)} for width in (2, 63, 64, 127, 301)]
    assert_agrees_with_peer(each_width, onnx_model(text, **numbers), *feeds)


def test_each_part_of_a_concatenation_has_its_own_loop(each_width, random):
    builder = Builder()
    parts = [builder.input(np.zeros((), np.int8), ["rows", width]) for width in (67, "middle", 3)]
    builder.op(gk.Operator("", "Concat", 17), *parts, axis=1)
    feeds = [[(30 * random(5, width)).astype(np.int8) for width in (67, middle, 3)] for middle in (0, 1, 64, 150)]
    for *arrays, actual in run_each(each_width, builder, *feeds):
        np.testing.assert_array_equal(actual, np.concatenate(arrays, 1))


@pytest.mark.parametrize("dtype", [np.uint8, BF16], ids=str)
def test_small_elements_are_transposed_in_squares(each_width, random, dtype):
    x = abs(30 * random(2, 37, 70)).astype(dtype)
    model = Builder()
    model.op(gk.Operator("", "Transpose", 17), x, perm=[0, 2, 1])
    np.testing.assert_array_equal(model.run(each_width), x.transpose(0, 2, 1))


@pytest.mark.parametrize("declared", [(70, 9, 150), ("batch", "classes", "pixels")], ids=["fixed", "symbolic"])
def test_softmax_down_columns(each_width, random, declared):
    builder = Builder()
    builder.op("SoftMax", builder.input(random(), declared), axis=1)
    x = 5 * random(70, 9, 150)
    x[3, 4, 5] = np.nan
    [(_, actual)] = run_each(each_width, builder, [x])
    assert_close(actual, softmax(x, 1), terms=30)


def test_a_large_result_bypasses_the_caches_wherever_its_rows_start(each_width, random):
    x, shift = np.tile(random(100, 1003), (64, 1)), random(1003)
    np.testing.assert_array_equal(run_op(each_width, "Add", x, shift), x + shift)


def test_a_large_transpose_is_streamed(each_width, random):
    x = np.tile(random(2048, 1), 3083) + random(3083)
    np.testing.assert_array_equal(run_op(each_width, gk.Operator("", "Transpose", 17), x), x.T)


def test_tiles_and_mirrors_of_any_width(each_width, random):
    text = """(float[3, width] x) => (y, z) {
        y = Tile(x, repeats)
        z = Pad <mode = "reflect"> (x, pads)
    }"""
    feeds = [{"x": random(3, width)} for width in (4, 61, 62, 200)]
    assert_agrees_with_peer(each_width, onnx_model(text, repeats=[2, 3], pads=[1, 3, 0, 2]), *feeds)


@pytest.mark.parametrize("classes", [3, 10])
def test_softmax_over_a_few_classes(each_width, random, classes):
    builder = Builder()
    builder.op("SoftMax", builder.input(random(), ["rows", classes]), axis=1)
    for x, actual in run_each(each_width, builder, *([5 * random(rows, classes)] for rows in (1, 1061))):
        assert_close(actual, softmax(x), terms=30)


def test_long_columns_are_summed_in_parts_that_threads_share(client, random):
    x, builder = random(40_001, 300), Builder()
    builder.op("ReduceSum", x, axes=[0])
    np.testing.assert_allclose(builder.run(client), x.sum(0, np.float64), atol=1e-7 * len(x))
    assert len(builder.executable.kernels) == 2


def test_a_large_window_is_pooled_one_axis_at_a_time(client, random):
    x, builder = random(2, 3, 20, 41), Builder()
    builder.op("MaxPool", x, **window(11, 2, 5, 4))
    np.testing.assert_array_equal(builder.run(client), cells(x, 11, 2, 5, 4, -np.inf).max((-1, -2)))
    assert len(builder.executable.kernels) == 2


@pytest.mark.parametrize("scale", [0.25, -0.25])
def test_dequantised_bytes_are_pooled_in_one_kernel_whatever_the_sign_of_their_scale(client, random, scale):
    text = """(int8[1, 2, 9, 75] x) => (y) {
        wide = DequantizeLinear(x, scale, zero)
        y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (wide)
    }"""
    model = onnx_model(text, scale=np.float32(scale), zero=np.int8(-7))
    executable = assert_agrees_with_peer(client, model, {"x": (30 * random(1, 2, 9, 75)).astype(np.int8)})
    assert len(executable.kernels) == 1


def test_a_softmax_with_statistics_stores_no_exponentials(client, random):
    x, builder = random(1100, 1000), Builder()
    builder.op("SoftMax", x, axis=1, outputs=2)
    result, statistics = builder.run(client)
    assert_close(result, softmax(x), terms=30)
    assert_close(statistics, np.log(np.exp(x.astype(np.float64)).sum(1, keepdims=True)), terms=30)
    assert len(builder.executable.kernels) == 4  # The peaks, the sums, and the two results.


@pytest.mark.parametrize(("name", "wanted"), [("avx512", "vmovntps"), ("avx2", "vmulps"), ("neon", "fmul")])
def test_every_other_element_of_a_long_tensor_is_read_without_a_gather(name, wanted):
    [target], count = [target for target in TARGETS if target.name == name], sizes.Symbol("count")
    x = tensors.Input(dtype=scalars.F32, shape=(2 * count,), port=0)
    squares = tensors.compute([count], lambda at: scalars.apply(scalars.Operation.MULTIPLY, *[x.at((2 * at[0],))] * 2))
    text = emit_kernel(squares, call_for(squares), target).text
    assert "gather" not in text
    assert wanted in native.assembly(text, target)
