"""ONNX's reductions, normalisations and activations, against ONNX Runtime and NumPy."""

import numpy as np
import pytest

import graphkiln as gk
from support import assert_agrees_with_peer, assert_close, load_model, onnx_model

# Each body reads x, of float[batch, 6, length], and may read the initializers below.
BODIES = {
    "rectifiers": (17, "a = LeakyRelu(x) b = PRelu(a, row) c = Elu<alpha=0.5>(b) d = Selu(c) y = Mean(a, b, c, d)"),
    "gates": (18, "a = HardSigmoid(x) b = HardSwish(x) c = Mish(x) d = Softsign(x) y = Sum(a, b, c, d)"),
    "old opsets": (7, "a = Clip<min=-0.5>(x) b = Dropout(a) c = Mul(b, row) y = Softmax(c)"),
    "norms": (13, "a = ReduceL1<axes=[1]>(x) b = ReduceL2<axes=[-1]>(x) c = ReduceSumSquare(x) y = Sum(a, b, c)"),
    "logarithms": (18, "a = ReduceLogSumExp(x, last) b = Abs(x) c = ReduceLogSum(b) y = Add(a, c)"),
    "product": (13, "y = ReduceProd<axes=[1], keepdims=0>(x)"),
    "first largest": (13, "r = Round(x) y = ArgMax<axis=-1>(r)"),
    "last smallest": (13, "r = Round(x) y = ArgMin<axis=1, keepdims=0, select_last_index=1>(r)"),
    "hardmax": (13, "r = Round(x) y = Hardmax<axis=1>(r)"),
    "hardmax before 13": (11, "r = Round(x) y = Hardmax(r)"),
    "log softmax": (13, "r = Round(x) y = LogSoftmax(r)"),
    "instance norm": (17, "y = InstanceNormalization(x, six, six)"),
    "group norm": (21, "y = GroupNormalization<num_groups=2>(x, six, six)"),
    "unit vectors": (17, "a = LpNormalization<axis=1>(x) y = LpNormalization<p=1>(a)"),
}


def compiled(client, body, opset=17, source="float[batch, 6, length] x", outputs="y", **constants):
    return client.compile(load_model(onnx_model(f"({source}) => ({outputs}) {{ {body} }}", opset, **constants)))


@pytest.mark.parametrize("case", BODIES)
def test_operators_at_several_sizes(client, random, case):
    opset, body = BODIES[case]
    constants = {"row": random(6, 1), "six": random(6), "last": np.int64([-1])}
    model = onnx_model(f"(float[batch, 6, length] x) => (y) {{ {body} }}", opset, **constants)
    assert_agrees_with_peer(client, model, *({"x": random(*shape)} for shape in [(2, 6, 4), (3, 6, 35)]), terms=100)


@pytest.mark.parametrize("size", [4, 2**62])
def test_local_response_reaches_further_up_than_down(client, random, size):
    x = random(2, 6, 19)
    squares = x.astype(np.float64) ** 2
    sums = np.stack([squares[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1].sum(1) for c in range(6)], 1)
    y = compiled(client, f"y = LRN<size={size}, alpha=0.5>(x)").run({"x": x})["y"]
    assert_close(y, x / (1 + 0.5 / size * sums) ** 0.75, terms=4)


def test_training_uses_and_keeps_the_statistics_of_the_batch(client, random):
    x, six = random(3, 6, 19), random(6)
    body = "y, m, v = BatchNormalization<training_mode=1, momentum=0.75>(x, six, six, six, six)"
    y, running_mean, running_variance = compiled(client, body, outputs="y, m, v", six=six).run({"x": x}).values()
    mean, variance = x.mean((0, 2), np.float64), x.var((0, 2), np.float64)
    assert_close(y, ((x.swapaxes(1, 2) - mean) / np.sqrt(variance + 1e-5) * six + six).swapaxes(1, 2), terms=57)
    assert_close(running_mean, 0.75 * six + 0.25 * mean, terms=57)
    assert_close(running_variance, 0.75 * six + 0.25 * variance, terms=57)


def test_nan_is_the_extreme_of_a_long_row(client, random):
    x = random(3, 40_000)
    x[1, [20_000, 39_999]], x[2] = np.nan, -np.inf
    y = compiled(client, "y = ArgMax<axis=1, keepdims=0>(x)", source="float[n, 40000] x").run({"x": x})["y"]
    assert y.tolist() == x.argmax(1).tolist()


def test_log_softmax_keeps_a_probability_near_one(client):
    y = compiled(client, "y = LogSoftmax(x)", source="float[2] x").run({"x": np.float32([0, -30])})["y"]
    np.testing.assert_allclose(y, [-np.exp(-30), -30], 1e-6)


def test_the_statistics_of_halves_are_stashed_in_f32(client, random):
    x, scale = (300 + 100 * random(3, 37)).astype(np.float16), np.ones(37, np.float16)
    model = compiled(client, "y, m = LayerNormalization(x, s)", source="float16[n, 37] x", outputs="y, m", s=scale)
    y, mean = model.run({"x": x}).values()
    x = x.astype(np.float64)
    assert_close(mean, x.mean(1, keepdims=True), terms=37)
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, (x - mean) / x.std(1, keepdims=True), 2**-11, 1e-6)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("y = ArgMax<axis=3>(x)", gk.InvalidShape),
        ("y = ArgMax<axis=2>(x)", gk.InvalidShape),
        ("y = ReduceL2<axes=[1, -2]>(x)", gk.InvalidGraphOp),
        ("y = GroupNormalization<num_groups=4>(x, six, six)", gk.InvalidShape),
        ("y = InstanceNormalization(six, six, six)", gk.InvalidShape),
        ("y = LRN<size=0>(x)", gk.InvalidGraphOp),
        ("y = Dropout(x, , yes)", gk.Unimplemented),
    ],
)
def test_bad_uses_are_refused(client, random, body, error):
    with pytest.raises(error):
        compiled(client, body, 21, six=random(6), yes=np.True_).run({"x": random(2, 6, 0)})
