"""oneDNN's gradients, against differences of NumPy's functions in f64, and its mixed types."""

import ml_dtypes
import numpy as np
import pytest

import graphkiln as gk
from support import Builder, assert_close, run_op, softmax


def gradient(function, x, diff_dst):
    """Of `sum(function(x) * diff_dst)`, by central differences."""
    x, steps = x.astype(np.float64), 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([((function(x + step) - function(x - step)) * diff_dst).sum() / 2e-6 for step in steps], x.shape)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


UNARY = {
    "Abs": (np.abs, {}, {}),
    "Elu": (lambda x: np.where(x > 0, x, 0.5 * np.expm1(x)), {"alpha": 0.5}, {"use_dst": False}),
    "GELU": (lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2, {"mode": "gelu_tanh"}, {}),
    "HardSigmoid": (lambda x: np.clip(0.25 * x + 0.5, 0, 1), {"alpha": 0.25, "beta": 0.5}, {}),
    "HardSwish": (lambda x: x * np.clip(x / 6 + 0.5, 0, 1), {}, {}),
    "Mish": (lambda x: x * np.tanh(np.logaddexp(x, 0)), {}, {}),
    "SoftPlus": (lambda x: np.logaddexp(-2 * x, 0) / -2, {"beta": -2.0}, {}),
    "Tanh": (np.tanh, {}, {"use_dst": False}),
}


@pytest.mark.parametrize("kind", UNARY)
def test_activations_and_their_gradients(client, random, kind):
    function, shared, backward = UNARY[kind]
    x, diff_dst, builder = 2 * random(3, 19), random(3, 19), Builder()
    builder.op(kind, x, **shared)
    builder.op(f"{kind}Backward", x, diff_dst, **shared, **backward)
    y, diff_src = builder.run(client)
    assert_close(y, function(x.astype(np.float64)))
    assert_close(diff_src, gradient(function, x, diff_dst), terms=50)


def test_gradient_of_softmax(client, random):
    x, diff_dst = random(3, 19), random(3, 19)
    diff_src = run_op(client, "SoftMaxBackward", diff_dst, softmax(x).astype(np.float32))
    assert_close(diff_src, gradient(softmax, x, diff_dst), terms=19)


@pytest.mark.parametrize(("kind", "axis"), [("LayerNormBackward", 1), ("BatchNormTrainingBackward", 0)])
def test_gradients_of_normalisations(client, random, kind, axis):
    x, diff_dst, gamma = random(5, 19), random(5, 19), random(19)
    diff_src, diff_gamma, diff_beta = run_op(
        client, kind, x, diff_dst, x.mean(axis), x.var(axis), gamma, outputs=3, epsilon=1e-5
    )
    assert_close(diff_src, gradient(lambda x: standardized(x, axis) * gamma, x, diff_dst), terms=19)
    assert_close(diff_gamma, (standardized(x.astype(np.float64), axis) * diff_dst).sum(0), terms=19)
    assert_close(diff_beta, diff_dst.sum(0), terms=5)


def run_declared(client, kind, dtype, *arrays):
    builder = Builder()
    builder.graph.add_op(gk.Op(0, kind, list(map(builder.input, arrays)), [gk.LogicalTensor(9, gk.DataType(dtype))]))
    return builder.run(client)


def test_the_declared_type_is_the_result_s(client):
    halves, whole = np.float16([0.5, 1.5, 60000]), np.int32([2, 1, 2**31 - 1])
    assert run_declared(client, "Add", "s32", halves, whole).tolist() == [2, 2, 2**31 - 1]
    assert run_declared(client, "MatMul", "f32", halves[2:], halves[2:]) == 60000**2
    assert run_declared(client, "TypeCast", "bf16", np.float32([257])).dtype == ml_dtypes.bfloat16
    with pytest.raises(gk.InvalidGraphOp, match="between f32 and"):
        run_declared(client, "TypeCast", "bf16", halves)
