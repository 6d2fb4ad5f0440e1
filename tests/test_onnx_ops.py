"""ONNX's operators and exporters' idioms, against ONNX Runtime."""

import numpy as np
import pytest

from support import assert_agrees_with_peer, load_model, onnx_model

# Each body reads x, of float[batch, 6, length], and may read the initializers below.
BODIES = {
    "arithmetic": (17, "a = Abs(x) b = Sqrt(a) c = Neg(b) d = Sub(c, row) e = Exp(d) f = Reciprocal(e) y = Log(f)"),
    "activations": (20, 'a = Gelu(x) b = Gelu<approximate="tanh">(x) c = Sigmoid(x) d = Tanh(x) y = Max(a, b, c, d)'),
    "clip": (17, "a = Clip(x, , half) b = Relu(a) c = Round(x) y = Min(b, c)"),
    "power": (17, "a = Abs(x) b = Pow(a, row) c = Pow(x, two) y = Add(b, c)"),
    "logic": (17, "a = Less(x, row) b = Greater(x, half) c = Not(b) d = And(a, c) e = Equal(x, x) y = Or(d, e)"),
    "where": (17, "a = GreaterOrEqual(x, row) b = LessOrEqual(x, half) c = Where(a, x, row) y = Where(b, c, half)"),
    "not a number": (17, "a = Sqrt(x) b = IsNaN(a) y = Identity(b)"),
    "integers": (17, "a = Mul(x, x) b = Mul(a, x) c = Cast<to=7>(b) d = Div(c, two) y = Cast<to=6>(d)"),
    "shape": (17, "y = Shape<start=-2>(x)"),
    "flatten": (17, "a = Transpose(x) y = Flatten<axis=-1>(a)"),
    "reshape": (17, "s = Constant<value_ints=[0, 2, -1]>() y = Reshape(x, s)"),
    "squeeze": (17, "a = Unsqueeze(x, first) y = Squeeze(a, first)"),
    "squeeze by attribute": (11, "a = Unsqueeze<axes=[0, -1]>(x) y = Squeeze<axes=[4]>(a)"),
    "slice to the end": (17, "e = Constant<value_ints=[9223372036854775807]>() y = Slice(x, last, e, last)"),
    "slice backwards": (
        17,
        "e = Constant<value_ints=[-100]>() s = Constant<value_ints=[-2]>() y = Slice(x, last, e, last, s)",
    ),
    "concat": (17, "a = Relu(x) y = Concat<axis=-1>(x, a, x)"),
    "gather": (17, "i = Constant<value=int32[2, 2] {0, -1, 3, 3}>() y = Gather<axis=1>(x, i)"),
    "range": (17, "s = Shape(x) n = Gather(s, two) b = Neg(two) y = Range(n, two, b)"),
    "expand as exported": (
        17,
        "s = Shape(x) n = Shape(s) o = ConstantOfShape<value=int64[1] {1}>(n) m = Mul(o, last) e = Equal(s, m)"
        " w = Where(e, o, s) y = Expand(row, w)",
    ),
    "reduce by attribute": (11, "a = ReduceMean<axes=[-1]>(x) b = ReduceMax<keepdims=0>(x) y = Add(a, b)"),
    "reduce by input": (18, "a = ReduceSum(x, last) b = ReduceMin<noop_with_empty_axes=1>(x) y = Add(a, b)"),
    "softmax": (17, "y = Softmax<axis=1>(x)"),
    "softmax before 13": (11, "y = Softmax(x)"),
    "layer norm": (17, "t = Transpose<perm=[0, 2, 1]>(x) y, m, d = LayerNormalization(t, six, six)"),
    "batch norm": (17, "v = Abs(six) y = BatchNormalization(x, six, six, six, v)"),
    "gemm": (
        17,
        "a = Flatten<axis=0>(row) f = Transpose<perm=[1, 0, 2]>(x) b = Flatten(f)"
        " y = Gemm<alpha=2.0, beta=0.5, transA=1, transB=1>(b, a, half)",
    ),
    "conv": (17, 'y = Conv<auto_pad="SAME_LOWER", strides=[2], group=2>(x, kernel, six)'),
    "max pool": (17, "y = MaxPool<kernel_shape=[2], strides=[3], pads=[1, 1], ceil_mode=1>(x)"),
    "average pool": (
        19,
        "y = AveragePool<kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1, count_include_pad=1>(x)",
    ),
    "global pool": (17, "y = GlobalAveragePool(x)"),
}


@pytest.mark.parametrize("case", BODIES)
def test_operators_at_several_sizes(client, random, case):
    opset, body = BODIES[case]
    constants = {"row": random(6, 1), "six": random(6), "kernel": random(6, 3, 3), "half": np.float32(0.5)}
    constants |= {"two": np.int64(2), "first": np.int64([0]), "last": np.int64([-1])}
    model = onnx_model(f"(float[batch, 6, length] x) => (y) {{ {body} }}", opset, **constants)
    assert_agrees_with_peer(
        client, model, *({"x": random(*shape)} for shape in [(1, 6, 1), (2, 6, 4), (3, 6, 35)]), terms=20
    )


def test_gather_by_data_along_the_vector(each_target, random):
    model = onnx_model("(float[3, 50] x, int64[n] i) => (y) { y = Gather<axis=1>(x, i) }")
    assert_agrees_with_peer(each_target, model, {"x": random(3, 50), "i": np.arange(-50, 50, 3)})


def test_integer_division_never_traps(client):
    model = client.compile(load_model(onnx_model("(int32[4] a, int32[4] b) => (y) { y = Div(a, b) }")))
    lowest = np.iinfo(np.int32).min
    assert model.run({"a": np.int32([-7, 7, lowest, 5]), "b": np.int32([2, 0, -1, -1])})["y"].tolist() == [
        -3,
        0,
        lowest,
        -5,
    ]


def test_outputs_may_be_inputs_constants_or_repeats(client, random):
    model = onnx_model("(float[n] x, float[2] spare) => (x, w, a, b) { a = Relu(x) b = Relu(x) }", w=random(500))
    assert_agrees_with_peer(client, model, {"x": random(5), "spare": random(2)})
