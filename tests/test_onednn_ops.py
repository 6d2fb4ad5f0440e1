"""oneDNN's kinds, against their formulas."""

import math

import numpy as np
import pytest

from support import Builder, assert_close, convolve, run_op, softmax

erf = np.vectorize(math.erf)

UNARY = [
    ("Abs", {}, np.abs),
    ("Clamp", {"min": -0.5, "max": 1}, lambda x: np.clip(x, -0.5, 1)),
    ("Exp", {}, np.exp),
    ("GELU", {}, lambda x: x * (1 + erf(x / math.sqrt(2))) / 2),
    ("GELU", {"mode": "gelu_tanh"}, lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2),
    ("LeakyReLU", {"alpha": -0.5}, lambda x: np.where(x > 0, x, -0.5 * x)),
    ("Log", {}, np.log),
    ("LogSoftmax", {}, lambda x: np.log(softmax(x))),
    ("Pow", {"beta": 3.0}, lambda x: x**3),
    ("Pow", {"beta": -1.5}, lambda x: x**-1.5),
    ("Reciprocal", {}, np.reciprocal),
    ("ReduceMean", {"axes": [-1], "keep_dims": True}, lambda x: x.mean(-1, keepdims=True)),
    ("ReduceMin", {"axes": [0]}, lambda x: x.min(0)),
    ("ReduceSum", {}, lambda x: x),
    ("ReLU", {}, lambda x: np.maximum(x, 0)),
    ("Round", {}, np.rint),
    ("Sigmoid", {}, lambda x: 1 / (1 + np.exp(-x))),
    ("Sqrt", {}, np.sqrt),
    ("Square", {}, np.square),
    ("StaticReshape", {"shape": [0, -1, 7], "special_zero": True}, lambda x: x.reshape(4, 3, 7)),
    ("StaticTranspose", {"order": []}, np.transpose),
    ("Tanh", {}, np.tanh),
]


@pytest.mark.parametrize(("kind", "attributes", "formula"), UNARY, ids=[case[0] for case in UNARY])
def test_one_input_and_nan_propagates(client, random, kind, attributes, formula):
    x = 2 * random(4, 21)
    x[0, :4] = np.nan, 0.5, 1.5, 0
    with np.errstate(all="ignore"):
        expected = formula(x.astype(np.float64))
    assert_close(run_op(client, kind, x, **attributes), expected)


BINARY = {
    "Add": np.add,
    "Divide": np.divide,
    "GreaterEqual": np.greater_equal,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Multiply": np.multiply,
    "SquaredDifference": lambda x, y: (x - y) ** 2,
    "Subtract": np.subtract,
}


@pytest.mark.parametrize("kind", BINARY)
def test_two_inputs_broadcast(client, random, kind):
    x, y = random(3, 1, 19), random(5, 1)
    x[0, 0, 0] = y[1, 0] = np.nan
    assert_close(run_op(client, kind, x, y), BINARY[kind](x.astype(np.float64), y))


def test_convolution_bias_and_batch_norm_are_one_kernel(client, random):
    x, weights = random(2, 5, 6, 17), random(1, 1, 17, 9)
    bias, gamma, beta, mean, variance = *random(4, 9), abs(random(9))
    builder = Builder()
    window = {"strides": [1, 1], "dilations": [1, 1], "pads_begin": [0, 0], "pads_end": [0, 0]}
    y = builder.op("BiasAdd", builder.op("Convolution", x, builder.constant(weights), **window), builder.constant(bias))
    builder.op("BatchNormInference", y, *map(builder.constant, (gamma, beta, mean, variance)), epsilon=0.01)

    convolved = convolve(np.moveaxis(x, 3, 1), weights.transpose(3, 2, 0, 1), [1, 1], [1, 1], [0, 0], [0, 0])
    expected = (np.moveaxis(convolved, 1, 3) + bias - mean) / np.sqrt(variance + 0.01) * gamma + beta
    assert_close(builder.run(client), expected, terms=17)
    assert len(builder.executable.kernels) == 1


@pytest.mark.parametrize(
    ("kind", "nothing"), [("ReduceSum", 0), ("ReduceMean", np.nan), ("ReduceMax", np.finfo(np.float32).min)]
)
def test_reducing_no_elements(client, random, kind, nothing):
    np.testing.assert_array_equal(run_op(client, kind, random(3, 0), axes=[1]), np.full(3, nothing, np.float32))


@pytest.mark.cpu_only
def test_denormals_are_flushed(client):
    assert not run_op(client, "Multiply", np.full(99_999, 1e-20, np.float32), np.float32([1e-20])).any()
