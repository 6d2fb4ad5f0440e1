"""oneDNN's quantisation."""

import numpy as np
import pytest

import graphkiln as gk
from support import Builder, assert_close, run_op


@pytest.mark.parametrize(("axis", "shape"), [({}, (37, 1)), ({"axis": -1}, (5,))])
@pytest.mark.parametrize("lowest", [0, -3], ids=["zero points in range", "zero points below it"])
def test_each_channel_has_its_own_scale_and_zero_point(client, random, axis, shape, lowest):
    x, steps = 50 * random(2, 37, 5), np.arange(shape[0]).reshape(shape)
    scales, zps = 2.0 ** (steps % 3 - 1), steps + lowest
    attributes = {"qtype": "per_channel", "scales": scales.ravel().tolist(), "zps": zps.ravel().tolist(), **axis}
    stored = run_op(client, "Quantize", x, dtype="u8", **attributes)
    assert_close(stored, np.rint(np.float32(x / scales + zps)).clip(0, 255).astype(np.uint8))
    assert_close(run_op(client, "Dequantize", stored, **attributes), (stored - zps) * scales)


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
