"""Where oneDNN's formulas and roundings differ from what one would guess. docs/onednn.md numbers these traps."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

import graphkiln as gk
from support import Builder, assert_close, run_op, softmax


def assert_all_close(builder, client, expected, terms=1):
    for pair in zip(builder.run(client), expected, strict=True):
        assert_close(*pair, terms)


def assert_all_equal(builder, client, expected):
    for result, values in zip(builder.run(client), expected, strict=True):
        assert_array_equal(result, np.array(values, result.dtype), strict=True)


def standardized(x, axes):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def test_t13_the_two_batch_norms_order_their_ports_differently(client, random):
    x, (gamma, beta, mean), variance, builder = random(9, 5), random(3, 5), random(5) ** 2, Builder()
    builder.op("BatchNormInference", x, gamma, beta, mean, variance, epsilon=1e-5)
    builder.op("BatchNormForwardTraining", x, mean, variance, gamma, beta, outputs=5, epsilon=1e-5)
    inferred, trained, *_ = builder.run(client)
    assert_close(inferred, (x.astype(np.float64) - mean) / np.sqrt(variance + 1e-5) * gamma + beta, terms=4)
    assert_close(trained, standardized(x, 0) * gamma + beta, terms=9)


@pytest.mark.parametrize(("given", "momentum"), [({"momentum": 0.9}, 0.9), ({}, 0.5)])
def test_t14_momentum_weighs_the_old_value_and_the_variance_is_biased(client, random, given, momentum):
    x, old, builder = random(4, 5), random(2, 5), Builder()
    builder.op("BatchNormForwardTraining", x, *old, outputs=5, epsilon=1e-5, **given)
    batch = np.array([x.mean(0, np.float64), x.var(0, np.float64, ddof=0)])
    assert_all_close(builder, client, [standardized(x, 0), *(momentum * old + (1 - momentum) * batch), *batch], 4)


def test_t15_with_one_output_the_statistics_are_constants_and_gamma_is_ignored(client, random):
    (x, diff), (mean, gamma), variance = random(2, 4, 5), random(2, 5), random(5) ** 2
    result = run_op(client, "BatchNormTrainingBackward", x, diff, mean, variance, gamma, epsilon=0.5)
    assert_close(result, diff / np.sqrt(variance.astype(np.float64) + 0.5))


def test_t16_layer_norm_keeps_its_mean_and_variance_by_default(client, random):
    x, (gamma, beta), builder = random(3, 4, 9), random(2, 4, 9), Builder()
    builder.op("LayerNorm", x, gamma, beta.ravel(), outputs=3, begin_norm_axis=1)
    builder.op("LayerNorm", x[0, 0], gamma[0], beta[0], keep_stats=False, use_affine=False)
    statistics = x.mean((1, 2), np.float64), x.var((1, 2), np.float64)
    expected = [standardized(x, (1, 2)) * gamma + beta, *statistics, standardized(x[0, 0], 0)]
    assert_all_close(builder, client, expected, terms=36)
    with pytest.raises(gk.InvalidGraphOp, match="3 outputs with keep_stats"):
        run_op(client, "LayerNorm", x, use_affine=False)


def test_t17_the_manual_s_misprints_are_not_followed(client, random):
    x, builder = random(2, 19), Builder()
    builder.op("GELU", x)
    builder.op("RMSNorm", x, epsilon=3.0)
    builder.op("Dequantize", np.int8([1, 3]), scales=[0.25])
    x = x.astype(np.float64)
    gelu = x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
    assert_all_close(builder, client, [gelu, x / np.sqrt((x * x).mean(1, keepdims=True) + 3), [0.25, 0.75]], 19)


def test_t18_softmax_takes_axis_one_and_its_logarithm_the_last(client, random):
    (x, diff), builder = random(2, 2, 3, 4), Builder()
    y, log_y = softmax(x, 1), np.log(softmax(x, -1))
    builder.op("SoftMax", x)
    builder.op("LogSoftmax", x)
    builder.op("SoftMaxBackward", diff, np.float32(y))
    builder.op("LogSoftmaxBackward", diff, np.float32(log_y))
    gradients = y * (diff - (diff * y).sum(1, keepdims=True)), diff - np.exp(log_y) * diff.sum(-1, keepdims=True)
    assert_all_close(builder, client, [y, log_y, *gradients], terms=8)


def test_t19_inf_as_zero_zeroes_a_hidden_row_and_its_statistic(client):
    builder = Builder()
    for mode in ("none", "inf_as_zero"):
        builder.op("SoftMax", np.float32([[-inf, -inf], [2, -inf]]), outputs=2, mode=mode)
    assert_all_equal(builder, client, [[[nan, nan], [1, 0]], [[nan], [2]], [[0, 0], [1, 0]], [[0], [2]]])


def test_t20_no_axes_reduce_nothing_and_axes_of_one_step_follow_the_formula(client):
    x, builder = np.float32([[-3], [4]]), Builder()
    for kind in ("ReduceL1", "ReduceL2", "ReduceMax", "ReduceSum"):
        builder.op(kind, x)
        builder.op(kind, x, axes=[-1])
    assert_all_equal(builder, client, [x, [3, 4]] * 2 + [x, [-3, 4]] * 2)
    for kind, axes in (("ReduceSum", [1, -1]), ("ReduceSum", [2]), ("ReduceMin", [-3])):
        with pytest.raises(gk.InvalidShape, match=r"twice|out of range"):
            run_op(client, kind, x, axes=axes)


def test_t22_a_vector_of_slopes_follows_the_channels_and_any_other_is_right_aligned(client, random):
    x, vector, matrix, builder = -abs(random(2, 3, 3, 3)), random(3), random(3, 3), Builder()
    builder.op("PReLU", x, vector, data_format="NCX")
    builder.op("PReLU", x, vector, data_format="NCX", per_channel_broadcast=False)
    builder.op("PReLU", x, vector[:1], data_format="NCX")
    builder.op("PReLU", x, matrix, data_format="NCX")
    assert_all_equal(builder, client, [x * vector[:, None, None], x * vector, x * vector[0], x * matrix])
    with pytest.raises(gk.InvalidShape, match="the slope"):
        run_op(client, "PReLU", x[:1], x)


def test_t23_a_vector_operand_of_matmul_loses_its_axis(client, random):
    builder, expected = Builder(), []
    for shapes in [((4,), (4,)), ((4,), (2, 4, 5)), ((2, 3, 4), (4,)), ((2, 1, 3, 4), (5, 4, 6)), ((3, 4), (4,), (3,))]:
        a, b, *bias = (random(*shape) for shape in shapes)
        builder.op("MatMul", a, b, *bias, transpose_a=a.ndim == 1, transpose_b=b.ndim == 1)
        expected.append(a.astype(np.float64) @ b + sum(bias))
    assert_all_close(builder, client, expected, terms=5)


def test_t24_a_matmul_s_bias_broadcasts_one_way(client, random):
    a, b, builder = random(2, 3, 4), random(4, 5), Builder()
    biases = [random(*shape) for shape in [(), (1,), (5,), (3, 1), (3, 5), (2, 1, 5), (2, 3, 5)]]
    ports = builder.input(a), builder.input(b)
    for bias in biases:
        builder.op("MatMul", *ports, np.asarray(bias))
    assert_all_close(builder, client, [a.astype(np.float64) @ b + bias for bias in biases], terms=5)
    with pytest.raises(gk.InvalidShape, match="bias"):
        run_op(client, "MatMul", a, b, random(7, 2, 3, 5))


def test_t25_gradients_read_the_result_by_default_and_pick_a_side_at_each_kink(client):
    cases = [
        ("Sigmoid", [0.25], {}, [0.1875]),
        ("Sqrt", [4], {}, [0.125]),
        ("Tanh", [0.5], {}, [0.75]),
        ("Elu", [-0.25, 0], {"alpha": 0.75}, [0.5, 0.75]),
        ("Elu", [0], {"alpha": 0.75, "use_dst": False}, [0.75]),
        ("ReLU", [0, 1], {}, [0, 1]),
        ("Abs", [0, -1], {}, [0, -1]),
        ("Clamp", [-1, 0, 2], {"min": -1.0, "max": 2.0}, [0, 1, 0]),
        ("HardSigmoid", [-2, 0, 2], {"alpha": 0.25, "beta": 0.5}, [0, 0.25, 0]),
        ("HardSwish", [-3, 3], {}, [0, 1]),
    ]
    builder = Builder()
    for kind, x, attributes, _ in cases:
        builder.op(f"{kind}Backward", np.float32(x), np.ones(len(x), np.float32), **attributes)
    builder.op("PReLUBackward", np.float32([[0]]), np.float32([0.25]), np.float32([[1]]), outputs=2)
    assert_all_equal(builder, client, [*(case[-1] for case in cases), [[0.25]], [0]])


def test_t26_ties_go_to_even_after_the_zero_point_goes_in(client):
    x, builder = np.float32([0.5, 1.5, 2.5]), Builder()
    builder.op("Round", x)
    builder.op("Quantize", x, dtype="s8", scales=[1.0], zps=[1])
    builder.op("DynamicQuantize", x, np.float32([1]), np.int32([1]), dtype="u8")
    assert_all_equal(builder, client, [[0, 2, 2], [2, 2, 4], [2, 2, 4]])


def test_t27_quantize_multiplies_by_the_reciprocal_and_nan_is_lowest(client):
    scale, builder = np.float32([0.3]), Builder()
    x = (np.arange(-120, 120, dtype=np.float32) + 0.5) * scale
    expected = np.rint(x * (1 / scale))
    assert (expected != np.rint(x / scale)).any()
    builder.op("Quantize", x, dtype="s8", scales=[0.3])
    builder.op("DynamicQuantize", x, scale, dtype="s8")
    for dtype in ("s8", "u8"):
        builder.op("Quantize", np.float32([inf, -inf, nan]), dtype=dtype, scales=[1.0], zps=[1])
    assert_all_equal(builder, client, [expected, expected, [127, -128, -128], [255, 0, 0]])


def test_t28_floats_of_a_byte_overflow_and_a_negative_axis_counts_from_the_end(client):
    builder = Builder()
    for dtype, x in (("f8_e4m3", [464, 465]), ("f8_e5m2", [61439, 61440])):
        builder.op("Dequantize", builder.op("Quantize", 2 * np.float32(x), dtype=dtype, scales=[2.0]), scales=[1.0])
    builder.op("Dequantize", np.ones((2, 1, 2), np.int8), qtype="per_channel", axis=-3, scales=[2.0, 3.0])
    assert_all_equal(builder, client, [[448, nan], [57344, inf], [[[2, 2]], [[3, 3]]]])


@pytest.mark.parametrize("zero_type", [ml_dtypes.int4, np.int32])
def test_t29_groups_run_along_every_axis_and_axis_plays_no_part(client, zero_type):
    x, zps = np.arange(108).reshape(6, 18) % 16 - 8, np.arange(6).reshape(3, 2) - 3
    scales = np.float16(zps + 0.5)
    ports = x.astype(ml_dtypes.int4), scales, zps.astype(zero_type)
    result = run_op(client, "DynamicDequantize", *ports, qtype="per_group", group_shape=[2, 9], axis=7)
    expected = (x - np.kron(zps, np.ones((2, 9)))) * np.kron(scales, np.ones((2, 9)))
    assert_array_equal(result, np.float16(expected), strict=True)


@pytest.mark.parametrize(
    ("seed", "offset", "probability", "bits"),
    [
        (42, 7, 0.5, "00001000011011010111111011100111"),
        (42, 0, 0.5, "11110000111111110000111100001111"),
        (42 + 2**40, 0, 0.5, "11110000111111110000111100001111"),
        (42, 7, 1, "0" * 32),
    ],
)
def test_t30_dropout_draws_onednn_s_bits(client, random, seed, offset, probability, bits):
    keep = np.uint8(list(bits[:30])).reshape(2, 15)
    x = np.where(keep, random(2, 15), nan)
    result, mask = run_op(client, "Dropout", x, *map(np.array, (seed, offset, np.float32(probability))), outputs=2)
    assert_close(mask, keep)
    assert_close(result, np.where(keep, 2 * x, 0))


def test_t31_s32_arithmetic_is_exact_and_saturates(client):
    x, y, builder = np.int32([16777217, 2**31 - 1, -(2**31)]), np.int32([0, 5, 5]), Builder()
    builder.op("Add", x, y)
    builder.op("Subtract", x, y)
    builder.op("GreaterEqual", np.int32([16777216]), x[:1])
    expected = [[16777217, 2**31 - 1, 5 - 2**31], [16777217, 2**31 - 6, -(2**31)], [False]]
    assert_all_equal(builder, client, expected)


@pytest.mark.parametrize("varies", [False, True], ids=["declared", "found on the call"])
def test_t32_a_dimension_may_be_zero(client, random, varies):
    x, bias, builder = random(3, 2), random(2), Builder()
    tall, wide = (
        builder.input(random(*shape), [size or (None if varies else 0) for size in shape]) for shape in [(3, 0), (0, 2)]
    )
    builder.op("ReLU", tall)
    builder.op("Concat", tall, x, tall, axis=1)
    builder.op("MatMul", tall, wide, bias)
    builder.op("ReduceSum", tall, axes=[0])
    for kind in ("ReduceSum", "ReduceProd", "ReduceMean", "ReduceMax", "ReduceMin"):
        builder.op(kind, wide, axes=[0])
    of_nothing = [[value] * 2 for value in (0, 1, nan, np.finfo(np.float32).min, np.finfo(np.float32).max)]
    assert_all_equal(builder, client, [[[]] * 3, x, [bias] * 3, [], *of_nothing])


def test_t33_nan_propagates_as_in_numpy(client):
    x, builder = np.float32([[nan, 1], [1, nan]]), Builder()
    for kind, attributes in [("ReLU", {}), ("Clamp", {"min": 0, "max": 1}), ("HardSigmoid", {"alpha": 1, "beta": 0})]:
        builder.op(kind, x, **attributes)
    builder.op("Exp", x - 1)
    for kind in ("Maximum", "Minimum", "GreaterEqual"):
        builder.op(kind, *x)
    for kind in ("ReduceMax", "ReduceMin"):
        builder.op(kind, x, axes=[1])
    builder.op("MaxPool", x[None], kernel=[2], strides=[1], pads_begin=[0], pads_end=[0])
    builder.op("SoftMax", x)
    builder.op("Select", np.uint8([0, 2]).view(np.bool_), *x)
    both = [nan, nan]
    assert_all_equal(
        builder, client, [x, x, x, x, both, both, [False, False], both, both, [[both]], [both] * 2, [1, 1]]
    )


def test_t34_infinities_stay_infinite(client):
    x, builder = np.float32([[[-inf], [-inf]]]), Builder()
    builder.op("MaxPool", x, kernel=[2], strides=[1], pads_begin=[1], pads_end=[0])
    builder.op("ReduceMax", x, axes=[0, 1, 2])
    builder.op("ReduceMin", -x, axes=[0, 1, 2])
    builder.op("Reciprocal", np.float32([0.0, -0.0]))
    builder.op("Exp", np.float32([-inf, -104, 89]))
    for kind in ("GELU", "HardSwish", "Mish"):
        builder.op(kind, x[0, 0])
    assert_all_equal(builder, client, [x, -inf, inf, [inf, -inf], [0, 0, inf], [nan], [nan], [nan]])
