"""oneDNN's quantisation, and its dropout, whose bits are as exactly specified."""

import ml_dtypes
import numpy as np
import pytest

import graphkiln as gk
from support import Builder, assert_close, run_op


def run_to(client, kind, dtype, *arrays, **attributes):
    builder, result = Builder(), gk.LogicalTensor(9, gk.DataType(dtype))
    builder.graph.add_op(gk.Op(0, kind, list(map(builder.input, arrays)), [result], attributes=attributes))
    return builder.run(client)


@pytest.mark.parametrize(("dtype", "least", "greatest"), [("s8", -128, 127), ("u8", 0, 255)])
def test_the_zero_point_goes_in_before_rounding_and_nan_is_lowest(client, dtype, least, greatest):
    x = np.float32([0.5, 1.5, 2.5, np.inf, -np.inf, np.nan])
    assert run_to(client, "Quantize", dtype, x, scales=[1.0], zps=[1]).tolist() == [2, 2, 4, greatest, least, least]


def test_quantize_multiplies_by_the_reciprocal(client):
    scale = np.float32([0.3])
    x = (np.arange(-120, 120, dtype=np.float32) + 0.5) * scale
    expected = np.rint(x * (1 / scale)).astype(np.int8)
    assert (expected != np.rint(x / scale)).any()
    assert_close(run_to(client, "Quantize", "s8", x, scales=[0.3]), expected)
    assert_close(run_to(client, "DynamicQuantize", "s8", x, scale), expected)


@pytest.mark.parametrize(
    ("dtype", "x", "expected"), [("f8_e4m3", [464, 465], [448, np.nan]), ("f8_e5m2", [61439, 61440], [57344, np.inf])]
)
def test_floats_of_a_byte_overflow(client, dtype, x, expected):
    stored = run_to(client, "Quantize", dtype, 2 * np.float32(x), scales=[2.0])
    np.testing.assert_array_equal(run_op(client, "Dequantize", stored, scales=[0.5]), np.float32(expected) / 2)


@pytest.mark.parametrize(("axis", "shape"), [({}, (37, 1)), ({"axis": -1}, (5,))])
@pytest.mark.parametrize("lowest", [0, -3], ids=["zero points in range", "zero points below it"])
def test_each_channel_has_its_own_scale_and_zero_point(client, random, axis, shape, lowest):
    x, steps = 50 * random(2, 37, 5), np.arange(shape[0]).reshape(shape)
    scales, zps = 2.0 ** (steps % 3 - 1), steps + lowest
    attributes = {"qtype": "per_channel", "scales": scales.ravel().tolist(), "zps": zps.ravel().tolist(), **axis}
    stored = run_to(client, "Quantize", "u8", x, **attributes)
    assert_close(stored, np.rint(np.float32(x / scales + zps)).clip(0, 255).astype(np.uint8))
    assert_close(run_op(client, "Dequantize", stored, **attributes), (stored - zps) * scales)


@pytest.mark.parametrize("zero_type", [ml_dtypes.int4, np.int32])
def test_groups_along_two_axes(client, zero_type):
    x, zps = np.arange(108).reshape(6, 18) % 16 - 8, np.arange(6).reshape(3, 2) - 3
    scales = np.float16(zps + 0.5)
    ports = x.astype(ml_dtypes.int4), scales, zps.astype(zero_type)
    result = run_op(client, "DynamicDequantize", *ports, qtype="per_group", group_shape=[2, 9], axis=7)
    assert result.dtype == np.float16
    np.testing.assert_array_equal(result, (x - np.kron(zps, np.ones((2, 9)))) * np.kron(scales, np.ones((2, 9))))


def test_a_product_of_dequantised_bytes_has_exact_sums(client):
    """In f32 the running sum would pass 2 ** 24, and lose its low bits before the second half cancels it."""
    left, right, builder = np.full((3, 4001), 255, np.uint8), np.full((4001, 17), 127, np.int8), Builder()
    right[2001:] = -127
    operands = builder.op("Dequantize", left, scales=[1.0], zps=[2]), builder.op("Dequantize", right, scales=[1.0])
    builder.op("MatMul", *operands)
    assert (builder.run(client) == 253 * 127).all()


@pytest.mark.parametrize(
    ("kind", "others", "attributes", "error"),
    [
        ("Dequantize", [], {"scales": [1.0, 2.0]}, gk.InvalidGraphOp),
        ("Dequantize", [], {"scales": [1.0], "zps": [1, 2]}, gk.InvalidGraphOp),
        ("Dequantize", [], {"scales": [1.0], "qtype": "junk"}, gk.InvalidGraphOp),
        ("Dequantize", [], {"scales": [1.0, 2.0], "qtype": "per_channel"}, gk.InvalidShape),
        ("DynamicDequantize", [(4,)], {}, gk.InvalidGraphOp),
        ("DynamicDequantize", [(2, 2)], {"qtype": "per_group"}, gk.InvalidShape),
        ("DynamicDequantize", [(2, 1)], {"qtype": "per_group", "group_shape": [1, 3]}, gk.InvalidShape),
    ],
)
def test_scales_that_do_not_suit_are_refused(client, random, kind, others, attributes, error):
    with pytest.raises(error):
        run_op(client, kind, np.ones((2, 4), np.int8), *(random(*shape) for shape in others), **attributes)


def test_quantize_needs_a_declared_type(client, random):
    with pytest.raises(gk.InvalidGraphOp, match="declared"):
        run_op(client, "Quantize", random(3), scales=[1.0])


@pytest.mark.parametrize(
    ("seed", "offset", "probability", "bits"),
    [
        (42, 7, 0.5, "00001000011011010111111011100111"),
        (42, 0, 0.5, "11110000111111110000111100001111"),
        (42 + 2**40, 0, 0.5, "11110000111111110000111100001111"),
        (42, 7, 1, "0" * 32),
    ],
)
def test_dropout_draws_onednn_s_bits(client, random, seed, offset, probability, bits):
    keep = np.uint8(list(bits[:30])).reshape(2, 15)
    x = np.where(keep, random(2, 15), np.nan)
    result, mask = run_op(client, "Dropout", x, *map(np.array, (seed, offset, np.float32(probability))), outputs=2)
    assert_close(mask, keep)
    assert_close(result, np.where(keep, 2 * x, 0))
