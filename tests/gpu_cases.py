"""Small graphs that between them take every path of the GPU's templates, each with the shapes to run it at."""

import re

import numpy as np

from support import onnx_model

ATTEND = "t = Transpose<perm=[0, 2, 1]>(k) s = MatMul(q, t)"
QKV = "(float[2, m, 24] q, float[2, n, 24] k, float[2, n, 20] v) => (y)"
# For each: the template that it must use, its text, and the shapes of the inputs of each call.
CASES = {
    "pointwise": (
        "map",
        """(float[n, 37] x) => (y, z, w) { e = Erf(x) a = Abs(x) r = Sqrt(a) d = Div(e, r) y = Tanh(d)
        i = Cast<to=6>(x) j = Mul(i, i) z = Div(j, i2) g = Greater(x, e) w = Not(g) }""",
        [[(3, 37)], [(0, 37)]],
    ),
    "views": (
        "map",
        """(float[2, 40, 35] x) => (y, z, w) { y = Transpose<perm=[0, 2, 1]>(x) p = Pad(x, pads, half)
        z = Concat<axis=2>(p, p) w = Gather<axis=1>(x, picks) }""",
        [[(2, 40, 35)]],
    ),
    "rows": (
        "map",
        """(float[5, 100] x, float[100] g) => (y, z, w) { y = LayerNormalization(x, g) z = Softmax(x)
        w = ArgMax<axis=1>(x) }""",
        [[(5, 100), (100,)]],
    ),
    "rows of any length": (
        "map",
        "(float[m, n] x) => (y, z) { y = LogSoftmax(x) z = ReduceMax<axes=[0]>(x) }",
        [[(3, 1100)], [(140, 2)]],
    ),
    "windows": (
        "map",
        "(float[1, 3, 9, 9] x) => (y) { y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x) }",
        [[(1, 3, 9, 9)]],
    ),
    "matmul": (
        "contraction",
        "(float[2, m, k] a, float[2, k, n] b, float[n] c) => (y) { p = MatMul(a, b) s = Add(p, c) y = Relu(s) }",
        [[(2, 70, 33), (2, 33, 67), (67,)], [(2, 1, 32), (2, 32, 16), (16,)], [(2, 3, 0), (2, 0, 5), (5,)]],
    ),
    "convolution": (
        "contraction",
        """(float[n, 40, 7, 6] x, float[6, 20, 3, 3] w, float[5, 6, 2, 2] u) => (y) {
        c = Conv<group=2, pads=[1, 1, 1, 0], strides=[2, 1]>(x, w) y = Conv<dilations=[2, 1]>(c, u) }""",
        [[(2, 40, 7, 6), (6, 20, 3, 3), (5, 6, 2, 2)]],
    ),
    "int8": (
        "contraction",
        """(float[1, 18, 5, 5] x, float[7, 18, 3, 3] w) => (y) { a = QuantizeLinear(x, step, middle)
        b = QuantizeLinear(w, step, middle) y = ConvInteger<pads=[1, 1, 1, 1]>(a, b, middle, middle) }""",
        [[(1, 18, 5, 5), (7, 18, 3, 3)]],
    ),
    "causal attention": (
        "attention",
        f"""{QKV} {{ {ATTEND} h = Shape(s) o = ConstantOfShape<value=float[1] {{-1e30}}>(h) u = Trilu(o, one)
        a = Add(s, u) w = Softmax(a) y = MatMul(w, v) }}""",
        [[(2, 70, 24), (2, 70, 24), (2, 70, 20)], [(2, 1, 24), (2, 3, 24), (2, 3, 20)]],
    ),
    "attention without a softmax": (
        "contraction",
        f"{QKV} {{ {ATTEND} w = Relu(s) y = MatMul(w, v) }}",
        [[(2, 5, 24), (2, 9, 24), (2, 9, 20)]],
    ),
    "prefix": ("prefix", "(float[3, n] x) => (y, z) { y = CumSum(x, one) z = CumSum(x, zero) }", [[(3, 1100)]]),
    "sort": (
        "sort",
        "(float[2, n] x) => (y, z) { h = Mul(x, three) r = Round(h) y, z = TopK(r, forty) }",
        [[(2, 300)]],
    ),
    "scatter": (
        "scatter",
        """(float[50, 33] x, float[20, 30] u) => (y, z) { h = Mul(u, three) i = Cast<to=7>(h)
        y = ScatterElements(x, i, u) z = ScatterElements<axis=1, reduction="add">(x, i, u) }""",
        [[(50, 33), (20, 30)]],
    ),
    "recurrence": (
        "slice",
        "(float[n, 2, 5] x, float[1, 9, 5] w, float[1, 9, 3] r) => (y) { y = GRU<hidden_size=3>(x, w, r) }",
        [[(4, 2, 5), (1, 9, 5), (1, 9, 3)]],
    ),
}
CONSTANTS = {
    "zero": 0,
    "one": 1,
    "forty": [40],
    "i2": np.int32(-2),
    "half": np.float32(0.5),
    "three": np.float32(3),
    "step": np.float32(1 / 32),
    "middle": np.uint8(100),
    "pads": [0, 1, 2, 0, 3, -1],
    "picks": [[39, 0], [-1, 7]],
}


def model_of(case):
    text = CASES[case][1]
    return onnx_model(text, **{name: value for name, value in CONSTANTS.items() if re.search(rf"\b{name}\b", text)})
