"""Where oneDNN's windows and grids differ from what one would guess. docs/onednn.md numbers these traps."""

import numpy as np
import pytest

import graphkiln as gk
from support import Builder, assert_close, convolve, run_op

LOWEST = float(np.finfo(np.float32).min)


def row(*values):
    return np.float32(values).reshape(1, -1, 1)


def taps(*values):
    return np.float32(values).reshape(-1, 1, 1)


def moves(stride=1, before=0, after=0, **others):
    return {"strides": [stride], "pads_begin": [before], "pads_end": [after], **others}


def rows_of(builder, client):
    return [result.ravel().tolist() for result in builder.run(client)]


FIVE = row(1, 2, 3, 4, 5)


def test_t1_channels_are_last_by_default_but_quantisation_takes_axis_one(client, random):
    x, weights, vector, builder = random(2, 3, 3), random(2, 3, 3), random(3), Builder()
    builder.op("Convolution", x, weights, **moves(dilations=[1]))
    builder.op("ConvTranspose", x, weights[:1], **moves(dilations=[1]))
    builder.op("MaxPool", x, kernel=[3], **moves())
    builder.op("BiasAdd", x, vector)
    builder.op("PReLU", x, vector)
    builder.op("BatchNormInference", x, vector, vector, vector, vector**2, epsilon=1.0)
    builder.op("GroupNorm", x, groups=3, keep_stats=False, use_affine=False)
    builder.op("Interpolate", x, mode="nearest", sizes=[6])
    builder.op("Dequantize", np.ones((2, 3, 3), np.int8), qtype="per_channel", scales=[1.0, 2.0, 3.0])
    x = x.astype(np.float64)
    expected = [
        convolve(x.swapaxes(1, 2), weights.T, [1], [1], [0], [0]).swapaxes(1, 2),
        x @ weights[0].T,
        x.max(1, keepdims=True),
        x + vector,
        np.where(x > 0, x, x * vector),
        (x - vector) / np.sqrt(vector**2 + 1) * vector + vector,
        (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5),
        x.repeat(2, 1),
        np.ones((2, 3, 3)) * [[1], [2], [3]],
    ]
    for pair in zip(builder.run(client), expected, strict=True):
        assert_close(*pair, terms=9)


def test_t2_auto_pad_is_in_capitals_and_ignores_the_pads_that_it_still_needs(client):
    window = {"kernel": [2], "strides": [2], "pads_begin": [9, 9, 9], "pads_end": [], "auto_pad": "VALID"}
    assert run_op(client, "MaxPool", FIVE, **window).ravel().tolist() == [2, 4]
    for wrong in ("valid", "none", "same_upper"):
        with pytest.raises(gk.InvalidGraphOp, match="auto_pad must be one of"):
            run_op(client, "MaxPool", FIVE, **window | {"auto_pad": wrong})
    with pytest.raises(gk.InvalidGraphOp, match="pads_begin is missing"):
        run_op(client, "MaxPool", FIVE, kernel=[2], strides=[2], auto_pad="VALID")
    with pytest.raises(gk.InvalidGraphOp, match="auto_broadcast must be one of 'none'"):
        run_op(client, "Add", FIVE, FIVE, auto_broadcast="None")


def test_t3_same_upper_pads_the_end_forwards_and_backwards(client):
    builder = Builder()
    for auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        window = moves(2, 7, 7, dilations=[1], auto_pad=auto_pad)
        builder.op("Convolution", FIVE, taps(1, 10), **window)
        builder.op("ConvolutionBackwardData", row(1, 2, 3), taps(1, 10), dst_shape=[1, 5, 1], **window)
    assert rows_of(builder, client) == [[21, 43, 5], [1, 10, 2, 20, 3], [10, 32, 54], [10, 2, 20, 3, 30]]


def test_t4_a_transposed_same_is_short_of_the_stride_s_multiple_when_the_kernel_is(client):
    builder, window = Builder(), moves(2, dilations=[1], auto_pad="SAME_UPPER")
    builder.op("ConvTranspose", row(1, 2), taps(3), **window)
    builder.op("ConvTranspose", row(1, 2), taps(1, 10, 100), **window)
    builder.op("ConvTranspose", row(1, 2), taps(1, 10, 100), output_padding=[1], **window)
    assert rows_of(builder, client) == [[3, 0, 6], [1, 10, 102, 20], [1, 10, 102, 20, 200]]


def test_t5_a_dilation_of_one_is_dense(client):
    builder = Builder()
    for dilation in (1, 2):
        builder.op("MaxPool", FIVE, kernel=[2], **moves(dilations=[dilation]))
        builder.op("Convolution", FIVE, taps(1, 10), **moves(dilations=[dilation]))
    assert rows_of(builder, client) == [[2, 3, 4, 5], [21, 32, 43, 54], [3, 4, 5], [31, 42, 53]]
    with pytest.raises(gk.InvalidGraphOp, match="dilations must be at least 1"):
        run_op(client, "MaxPool", FIVE, kernel=[2], **moves(dilations=[0]))


def test_t6_groups_divide_the_output_channels_of_transposed_weights(client, random):
    x, weights, window = random(1, 4, 5), random(4, 3, 1), moves(dilations=[1], groups=2, data_format="NCX")
    expected = np.einsum("gix,gio->gox", x.reshape(2, 2, 5), weights.reshape(2, 2, 3), dtype=np.float64)
    result = run_op(client, "ConvTranspose", x, weights, weights_format="IOX", **window)
    assert_close(result, expected.reshape(1, 6, 5), terms=2)
    with pytest.raises(gk.InvalidShape):
        run_op(client, "ConvTranspose", x, random(2, 6, 1), weights_format="IOX", **window)
    with pytest.raises(gk.InvalidGraphOp, match="weights_format"):
        run_op(client, "ConvTranspose", x, weights, weights_format="XIO", **window)


def test_t7_output_padding_extends_the_end_with_the_bias(client):
    builder, window = Builder(), moves(2, dilations=[1])
    for extra in ([0] * 12, [1], [3]):
        builder.op("ConvTranspose", row(1, 2), taps(3), np.float32([10]), output_padding=extra, **window)
    assert rows_of(builder, client) == [[13, 10, 16], [13, 10, 16, 10], [13, 10, 16, 10, 10, 10]]
    with pytest.raises(gk.InvalidGraphOp, match="no attribute 'output_padding'"):
        run_op(client, "ConvTransposeBackwardData", FIVE, taps(3), output_padding=[0], **window)


def test_t8_ceil_keeps_a_last_window_that_is_all_padding(client):
    builder = Builder()
    for auto_pad in ("None", "VALID"):
        builder.op("MaxPool", FIVE, kernel=[2], rounding_type="ceil", auto_pad=auto_pad, **moves(2, 1, 1))
    assert rows_of(builder, client) == [[1, 3, 5, LOWEST], [2, 4, 5]]


def test_t9_exclude_pad_sets_the_divisor(client):
    builder = Builder()
    for exclude_pad in (True, False):
        builder.op("AvgPool", FIVE, kernel=[3], exclude_pad=exclude_pad, **moves(2, 1, 1))
        builder.op("AvgPool", FIVE, kernel=[2], exclude_pad=exclude_pad, rounding_type="ceil", **moves(2))
    assert rows_of(builder, client) == [[1.5, 3, 4.5], [1.5, 3.5, 5], [1, 3, 3], [1.5, 3.5, 2.5]]
    with pytest.raises(gk.InvalidShape, match="wholly in the padding"):
        run_op(client, "AvgPool", FIVE, kernel=[2], exclude_pad=True, rounding_type="ceil", **moves(2, 1, 1))


def test_t10_the_gradient_of_a_pool_takes_the_floor_shape(client):
    diff = row(1, 10, 100)
    result = run_op(client, "MaxPoolBackward", FIVE, diff, kernel=[2], **moves(2, 0, 1))
    assert result.ravel().tolist() == [0, 1, 0, 10, 100]
    with pytest.raises(gk.InvalidShape, match="forward result"):
        run_op(client, "MaxPoolBackward", FIVE, diff, kernel=[2], **moves(2))
    with pytest.raises(gk.InvalidGraphOp, match="no attribute 'rounding_type'"):
        run_op(client, "MaxPoolBackward", FIVE, diff, kernel=[2], rounding_type="ceil", **moves(2))


def test_t11_the_first_maximum_takes_all(client):
    builder, square = Builder(), {"kernel": [2, 2], "strides": [1, 1], "pads_begin": [], "pads_end": []}
    builder.op("MaxPoolBackward", row(1, 1, 1, 1), row(1, 10, 100), kernel=[2], **moves())
    builder.op("MaxPoolBackward", row(0, 1, 0), row(1, 10), kernel=[2], **moves())
    for data_format, shape in (("NCX", (1, 1, 2, 2)), ("NXC", (1, 2, 2, 1))):
        x = row(0, 1, 1, 1).reshape(shape)
        builder.op("MaxPoolBackward", x, row(7)[None], data_format=data_format, **square)
    assert rows_of(builder, client) == [[1, 10, 100, 0], [0, 11, 0], [0, 7, 0, 0], [0, 7, 0, 0]]


def test_t12_junk_is_no_rounding_type_or_qtype(client):
    with pytest.raises(gk.InvalidGraphOp, match="rounding_type must be one of"):
        run_op(client, "MaxPool", FIVE, kernel=[2], rounding_type="junk", **moves())
    with pytest.raises(gk.InvalidGraphOp, match="qtype must be one of"):
        run_op(client, "Quantize", FIVE, dtype="s8", scales=[1.0], qtype="junk")


def test_t21_interpolation_rounds_ties_up_and_scales_set_only_the_size(client):
    builder, ten = Builder(), row(*range(10))
    builder.op("Interpolate", row(0, 1, 2, 3), mode="nearest", sizes=[2])
    for scale in (0.7, 0.79):
        builder.op("Interpolate", builder.input(ten, (1, -1, 1)), mode="nearest", scales=[scale])
    for mode in ("linear", "bilinear", "trilinear"):
        builder.op("Interpolate", row(0, 4), mode=mode, sizes=[4])
    builder.op("Interpolate", row(0, 4), mode="linear", sizes=[5], coordinate_transformation_mode="align_corners")
    assert rows_of(builder, client) == [[1, 3], *[[0, 2, 3, 5, 6, 7, 9]] * 2, *[[0, 1, 3, 4]] * 3, [0, 1, 2, 3, 4]]
    with pytest.raises(gk.InvalidGraphOp, match="exactly one of sizes and scales"):
        run_op(client, "Interpolate", ten, mode="nearest", sizes=[2], scales=[2.0])


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "expected"),
    [
        (
            "ConvolutionBackwardData",
            [row(1, 2), taps(1, 10)],
            {"dst_shape": [0] * 12, "dilations": [1]},
            row(1, 12, 20),
        ),
        ("ConvolutionBackwardWeights", [FIVE, FIVE], {"weights_shape": [0] * 12, "dilations": [1]}, taps(55)),
        ("AvgPoolBackward", [row(2, 4)], {"src_shape": [0] * 12, "kernel": [2], "exclude_pad": True}, row(1, 3, 2)),
        ("MaxPool", [FIVE], {"dilations": [1] * 12, "kernel": [5]}, row(5)),
    ],
)
def test_t35_twelve_zeros_are_an_absent_shape_and_twelve_ones_no_dilation(client, kind, inputs, attributes, expected):
    builder = Builder()
    result = builder.op(kind, *inputs, **moves(**attributes))
    [part] = client.partition(builder.graph)
    executable = client.compile(part, outputs=[gk.LogicalTensor(result.id, "f32", expected.shape)])
    assert_close(executable.run(builder.feed)[result.id], expected)
    if kind != "MaxPool":
        with pytest.raises(gk.InvalidShape, match="an output whose shape is declared"):
            client.compile(part)
