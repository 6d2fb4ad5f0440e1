"""oneDNN's gradients, against differences of NumPy's functions in f64, and its mixed types."""

import math

import ml_dtypes
import numpy as np
import pytest

from support import Builder, assert_close, run_op, softmax


def gradient(function, x, diff_dst):
    """Of `sum(function(x) * diff_dst)`, by central differences."""
    x, steps = x.astype(np.float64), 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([((function(x + step) - function(x - step)) * diff_dst).sum() / 2e-6 for step in steps], x.shape)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


UNARY = [
    ("Abs", {}, np.abs),
    ("Clamp", {"min": -1.0, "max": 0.5}, lambda x: np.clip(x, -1, 0.5)),
    ("Elu", {"alpha": 0.5}, lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
    ("GELU", {}, lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2),
    ("GELU", {"mode": "gelu_tanh"}, lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2),
    ("HardSigmoid", {"alpha": 0.25, "beta": 0.5}, lambda x: np.clip(0.25 * x + 0.5, 0, 1)),
    ("HardSwish", {}, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    ("Mish", {}, lambda x: x * np.tanh(np.logaddexp(x, 0))),
    ("ReLU", {}, lambda x: np.maximum(x, 0)),
    ("Sigmoid", {}, lambda x: 1 / (1 + np.exp(-x))),
    ("SoftPlus", {"beta": -2.0}, lambda x: np.logaddexp(-2 * x, 0) / -2),
    ("Sqrt", {}, np.sqrt),
    ("Tanh", {}, np.tanh),
]
CAN_USE_DST = ("Clamp", "Elu", "ReLU", "Sigmoid", "Sqrt", "Tanh")


@pytest.mark.parametrize(("kind", "attributes", "function"), UNARY, ids=[case[0] for case in UNARY])
def test_activations_and_their_gradients(client, random, kind, attributes, function):
    x, diff_dst, builder = abs(random(3, 19)) + 0.1 if kind == "Sqrt" else 2 * random(3, 19), random(3, 19), Builder()
    y = function(x.astype(np.float64))
    builder.op(kind, x, **attributes)
    if kind in CAN_USE_DST:
        builder.op(f"{kind}Backward", np.float32(y), diff_dst, **attributes)
        attributes = attributes | {"use_dst": False}
    builder.op(f"{kind}Backward", x, diff_dst, **attributes)
    result, *gradients = builder.run(client)
    assert_close(result, y)
    for diff_src in gradients:
        assert_close(diff_src, gradient(function, x, diff_dst), terms=50)


@pytest.mark.parametrize(("kind", "function"), [("SoftMax", softmax), ("LogSoftmax", lambda x: np.log(softmax(x)))])
def test_gradients_of_softmaxes(client, random, kind, function):
    x, diff_dst = random(3, 19), random(3, 19)
    diff_src = run_op(client, f"{kind}Backward", diff_dst, np.float32(function(x)))
    assert_close(diff_src, gradient(function, x, diff_dst), terms=19)


@pytest.mark.parametrize(
    ("shape", "data_format", "slope_shape", "aligned"),
    [
        ((2, 3, 4), "NCX", (3,), (3, 1)),
        ((2, 3, 4), "NXC", (1,), (1,)),
        ((2, 3, 4), "NXC", (3, 1), (3, 1)),
        ((5,), "NCX", (5,), (5,)),
    ],
)
def test_gradients_of_prelu(client, random, shape, data_format, slope_shape, aligned):
    x, slope, diff_dst = random(*shape), random(*slope_shape), random(*shape)
    diff_src, diff_slope = run_op(client, "PReLUBackward", x, slope, diff_dst, outputs=2, data_format=data_format)

    def forward(x, slope):
        return np.where(x > 0, x, x * slope.reshape(aligned))

    assert_close(diff_src, gradient(lambda x: forward(x, slope), x, diff_dst))
    assert_close(diff_slope, gradient(lambda slope: forward(x, slope), slope, diff_dst), terms=24)


@pytest.mark.parametrize(
    ("shape", "data_format", "others"), [((5, 3), "NCX", 0), ((2, 3, 4), "NCX", (0, 2)), ((2, 3, 4), "NXC", (0, 1))]
)
def test_gradient_of_a_bias(client, random, shape, data_format, others):
    diff_dst = random(*shape)
    assert_close(
        run_op(client, "BiasAddBackward", diff_dst, data_format=data_format), diff_dst.sum(others, np.float64), 8
    )


@pytest.mark.parametrize(
    ("kind", "attributes", "axes", "affine"),
    [
        ("LayerNormBackward", {}, (2,), (5,)),
        ("LayerNormBackward", {"begin_norm_axis": 1}, (1, 2), (4, 5)),
        ("BatchNormTrainingBackward", {}, (0, 1), (5,)),
        ("BatchNormTrainingBackward", {"data_format": "NCX"}, (0, 2), (4, 1)),
    ],
)
def test_gradients_of_normalisations(client, random, kind, attributes, axes, affine):
    x, diff_dst, gamma = random(3, 4, 5), random(3, 4, 5), random(*affine)
    ports = x, diff_dst, x.mean(axes), x.var(axes), gamma.squeeze()
    diff_src, diff_gamma, diff_beta = run_op(client, kind, *ports, outputs=3, epsilon=1e-5, **attributes)
    standard = standardized(x.astype(np.float64), axes)
    assert_close(diff_src, gradient(lambda x: standardized(x, axes) * gamma, x, diff_dst), terms=20)
    assert_close(diff_gamma, gradient(lambda gamma: standard * gamma, gamma, diff_dst).squeeze(), terms=20)
    assert_close(diff_beta, gradient(lambda beta: standard + beta, gamma, diff_dst).squeeze(), terms=20)


def test_layer_norm_s_gradient_ignores_gamma_without_use_affine(client, random):
    x, diff_dst = random(2, 3, 19)
    diff_src = run_op(client, "LayerNormBackward", x, diff_dst, x.mean(1), x.var(1), random(19), use_affine=False)
    assert_close(diff_src, gradient(lambda x: standardized(x, 1), x, diff_dst), terms=19)


def test_the_declared_type_is_the_result_s(client):
    halves, whole = np.float16([0.5, 1.5, 60000]), np.int32([2, 1, 2**31 - 1])
    assert run_op(client, "Add", halves, whole, dtype="s32").tolist() == [2, 2, 2**31 - 1]
    assert run_op(client, "MatMul", halves[2:], halves[2:], dtype="f32") == 60000**2
    assert run_op(client, "TypeCast", np.float32([257]), dtype="bf16").dtype == ml_dtypes.bfloat16
