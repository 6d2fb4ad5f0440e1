"""Graphs at the edges of the fusion rules and of the size algebra."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln_kernels.cpu.target import TARGETS
from graphkiln_kernels.ir.text import dump
from graphkiln_server.compiler.cpu import CpuBackend
from graphkiln_server.compiler.job import Request
from graphkiln_server.compiler.pipeline import compile_request
from support import Builder, assert_agrees_with_peer, load_model, onnx_model

RATIOS = "r = Range(zero, forty, one) c = Unsqueeze(r, ones) s = Add(r, one) d = Div(c, s)"
BODIES = {
    "attention over padded queries": """pads = Constant<value_ints=[3000, 0, 1, 0]>() q = Pad(x, pads, half)
        k = Transpose(x) s = MatMul(q, k) w = Softmax(s) y = MatMul(w, x)""",
    "attention over shifted scores": """pads = Constant<value_ints=[1, 0, -1, 0]>()
        k = Transpose(x) s = MatMul(x, k) p = Pad(s, pads) w = Relu(p) y = MatMul(w, x)""",
    "a lookup by a product": """q = Sign(x) k = Transpose(q) s = MatMul(q, k) i = Cast<to=7>(s)
        r = Range(zero, forty, one) y = Gather(r, i)""",
    "a divisor that counts": f"{RATIOS} y = Min(d, one)",
    "an empty tensor past a new stage": """e = Slice(x, zeros, zeros, ones) n = NonZero(x) t = ReduceSum(n)
        f = Cast<to=1>(t) a = Add(x, f) y = Concat<axis=1>(e, a)""",
    "no limit": "s = Shape(x) most = Constant<value_int=9223372036854775807>() y = Min(s, most)",
    "a hash that wraps": """s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one)
        m = Constant<value_int=2654435761>()
        h = Mul(r, m) i = Cast<to=6>(h) y = Cast<to=7>(i)""",
    "many couplings": "x0 = Identity(x) y = Identity(x24)".replace(
        " y",
        "".join(
            f" a{n}, b{n} = Split<axis=1>(x{n}) c{n} = Abs(a{n}) d{n} = Neg(b{n}) x{n + 1} = Concat<axis=1>(d{n}, c{n})"
            for n in range(24)
        )
        + " y",
    ),
    "many crops": " ".join(
        ["x0 = Identity(x)", *(f"x{n + 1} = Slice(x{n}, ones, last)" for n in range(24)), "y = Abs(x24)"]
    ),
}
CONSTANTS = {"zero": 0, "one": 1, "forty": 40, "zeros": [0], "ones": [1], "last": [-1], "half": np.float32(0.5)}


@pytest.mark.parametrize("case", BODIES)
def test_agrees_with_the_peer(client, random, case):
    model = onnx_model(f"(float[n, 16] x) => (y) {{ {BODIES[case]} }}", **CONSTANTS)
    assert_agrees_with_peer(client, model, {"x": random(60, 16)}, {"x": random(15, 16)}, terms=200)


def test_an_index_that_only_looks_bounded_is_checked(client, random):
    model = onnx_model(f"(float[2] x) => (y) {{ {RATIOS} y = Gather(x, d) }}", **CONSTANTS)
    with pytest.raises(gk.InvalidArguments, match="out of range"):
        client.compile(load_model(model)).run({"x": random(2)})


def test_each_pass_can_be_observed(random):
    builder, seen = Builder(), {}
    builder.op("ReLU", builder.op("MatMul", random(3, 4), random(4, 5)))
    compile_request(
        Request(builder.graph, {}, {}), CpuBackend(TARGETS[0]), lambda name, program: seen.update({name: dump(program)})
    )
    assert ("= Map(" in seen["lower"], "= Map(" in seen["fuse"]) == (True, False)
    assert "maximum.float32" in seen["fuse"]
