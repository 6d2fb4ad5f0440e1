"""Integer products against exact integers, and quantised operators against ONNX Runtime."""

import numpy as np
import pytest

from graphkiln import ops
from support import assert_agrees_with_peer, assert_close, convolve, load_model, onnx_model

generator = np.random.default_rng(0)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return generator.integers(limits.min, limits.max + 1, shape).astype(dtype)


def templates(executable):
    return [kernel.name.partition("_")[0] for kernel in executable.kernels]


@pytest.mark.parametrize(("left", "right"), [("uint8", "int8"), ("int8", "uint8")])
def test_integer_sums_are_exact_at_the_extremes(each_target, left, right):
    text = f"({left}[m, k] a, {right}[k, n] b, {left} za, {right}[n] zb) => (y) {{ y = MatMulInteger(a, b, za, zb) }}"
    executable = each_target.compile(load_model(onnx_model(text)))
    assert "contraction" in templates(executable)
    for m, k, n in [(1, 1, 2), (7, 65, 67), (13, 3001, 17)]:
        a, b, za, zb = integers(left, m, k), integers(right, k, n), integers(left), integers(right, n)
        a[0], b[:, 0], b[:, 1] = np.iinfo(left).max, np.iinfo(right).max, np.iinfo(right).min
        expected = (a.astype(np.int32) - za) @ (b.astype(np.int32) - zb)
        assert_close(executable.run({"a": a, "b": b, "za": za, "zb": zb})["y"], expected)


@pytest.mark.parametrize("peak", [64, 65])
def test_constant_weights_are_exact_on_both_sides_of_seven_bits(each_target, peak):
    a, b = integers("uint8", 7, 132), integers("int8", 132, 37) // 2
    a[0], b[:, 0], b[:, 1] = 255, peak, -peak
    executable = each_target.compile(
        load_model(onnx_model("(uint8[m, 132] a) => (y) { y = MatMulInteger(a, b) }", b=b))
    )
    assert_close(executable.run({"a": a})["y"], a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (20, 1), (40, 2), (6, 2)])
def test_a_dequantised_convolution_is_padded_with_its_zero_point(each_target, random, channels, groups):
    text = f"""(uint8[batch, {channels}, 9, 11] q) => (y) {{
        x = DequantizeLinear(q, scale, zero) w = DequantizeLinear<axis=0>(stored, scales, zeros)
        y = Conv<pads=[1, 1, 1, 2], strides=[1, 2], group={groups}>(x, w)
    }}"""
    q, stored, scales = (
        integers("uint8", 2, channels, 9, 11),
        integers("int8", 70, channels // groups, 3, 3),
        random(70),
    )
    constants = {"scale": np.float32(0.5), "zero": np.uint8(99), "zeros": np.zeros(70, np.int8)}
    executable = each_target.compile(load_model(onnx_model(text, stored=stored, scales=scales, **constants)))

    expected = convolve(
        (q - 99.0) / 2, stored * scales[:, None, None, None].astype(float), [1, 2], [1, 1], [1, 1], [1, 2], groups
    )
    # An integer sum has no rounding error of its own. Three channels in a group fall back to floats.
    assert_close(executable.run({"q": q})["y"], expected, terms=1 if channels != 6 else 27)
    assert channels == 6 or executable.constant_bytes < 4 * stored.size


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantising_rounds_ties_to_even_and_saturates(each_target, dtype):
    special = [np.nan, np.inf, -np.inf, 3e9, -3e9, 7e4, -7e4, -0.0]
    x = np.random.default_rng(0).permutation(np.float32([*np.arange(-300, 300, 0.25), *special * 16]))
    graph = ops.graph(y=ops.quantize_linear(ops.input("x", "f32", x.shape), np.float32(1), dtype(0)))
    expected = np.nan_to_num(x.round()).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    assert_close(each_target.compile(graph).run({"x": x})["y"], expected)


def test_dynamic_quantisation(client, random):
    text = """(float[batch, n, 48] x) => (y) {
        q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z) f = Cast<to=1>(p) t = Mul(s, scales) y = Mul(f, t)
    }"""
    # Seven bits, as ONNX Runtime saturates on eight where the CPU has no dot product of bytes.
    model = onnx_model(text, w=integers("int8", 48, 70) // 2, scales=random(70))
    feeds = [random(2, 7, 48), abs(random(1, 1, 48)), np.zeros((1, 2, 48), np.float32)]
    assert_agrees_with_peer(client, model, *({"x": x} for x in feeds))


OPERATORS = {
    "blocks": "q = QuantizeLinear<block_size=3>(x, blocks) y = DequantizeLinear<block_size=3>(q, blocks)",
    "matmul": "q = QuantizeLinear(x, s, z) y = QLinearMatMul(q, s, z, w, s, n, big, z)",
    "conv": "t = Unsqueeze(x, last) q = QuantizeLinear(t, s, z) y = QLinearConv(q, s, z, kernel, s, n, big, z, bias)",
    "conv of integers": "t = Unsqueeze(x, last) q = QuantizeLinear(t, s, z) "
    "y = ConvInteger<pads=[1, 0]>(q, square, z, z)",
    "add": "q = QuantizeLinear(x, s, z) y = com.microsoft.QLinearAdd(q, s, z, q, big, z, big, z)",
    "pool": "t = Unsqueeze(x, last) q = QuantizeLinear(t, s, z) "
    "y = com.microsoft.QLinearGlobalAveragePool(q, s, z, s, z)",
    "gemm": "q = QuantizeLinear(x, s, z) y = com.microsoft.QGemm(q, s, z, w, s, n, bias)",
    "dynamic": "y = com.microsoft.DynamicQuantizeMatMul(x, w, s, n)",
}


@pytest.mark.parametrize("case", OPERATORS)
def test_quantised_operators(client, random, case):
    constants = {"s": np.float32(0.03), "big": np.float32(0.37), "z": np.uint8(120), "n": np.int8(0), "last": [-1]}
    constants |= {
        "w": integers("int8", 8, 5) // 2,
        "kernel": integers("int8", 5, 8, 1) // 2,
        "bias": np.int32(range(5)),
    }
    constants |= {"square": integers("uint8", 5, 8, 2), "blocks": abs(random(6, 3)) / 9}
    model = onnx_model(f"(float[6, 8] x) => (y) {{ {OPERATORS[case]} }}", 21, **constants)
    assert_agrees_with_peer(client, model, {"x": random(6, 8)}, terms=8)


@pytest.mark.parametrize("zeros", ["", ", zeros"])
def test_four_bit_weights_stay_packed(each_target, random, zeros):
    text = f"""(float[m, 200] x) => (y) {{
        y = com.microsoft.MatMulNBits<K=200, N=333, block_size=32>(x, b, scales{zeros})
    }}"""
    model = onnx_model(text, b=integers("uint8", 333, 7, 16), scales=random(333 * 7), zeros=integers("uint8", 333 * 4))
    executable = assert_agrees_with_peer(each_target, model, {"x": random(1, 200)}, {"x": random(50, 200)}, terms=200)
    assert executable.constant_bytes < 200 * 333


def test_a_quantised_table_is_expanded_only_where_it_is_read(client):
    model = onnx_model(
        "(int64[n] ids) => (y) { t = DequantizeLinear(table, s) y = Gather(t, ids) }",
        table=integers("int8", 1000, 70),
        s=np.float32(0.1),
    )
    executable = assert_agrees_with_peer(client, model, {"ids": np.int64([5, 999, 0])})
    assert (executable.constant_bytes, templates(executable)) == (70_000, ["map"])


@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 0), ("uint8", 77), ("int8", -5)])
def test_a_quantised_residual_block_is_one_kernel(client, pytestconfig, dtype, zero):
    text = f"""({dtype}[n, 64] q) => (y) {{
        x = DequantizeLinear(q, s, z) w = DequantizeLinear(stored, small) p = MatMul(x, w)
        r = QuantizeLinear(p, s, z) d = DequantizeLinear(r, s, z) a = Add(d, x) y = QuantizeLinear(a, big, z)
    }}"""
    q, stored = integers(dtype, 37, 64), integers("int8", 64, 64)
    scales = {"s": np.float32(1 / 8), "small": np.float32(1 / 512), "big": np.float32(1 / 4)}
    executable = client.compile(load_model(onnx_model(text, stored=stored, z=np.array(zero, dtype), **scales)))

    def quantized(values):
        return np.clip(np.rint(values) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)

    x = q.astype(np.float64) - zero
    assert_close(executable.run({"q": q})["y"], quantized((quantized(x @ stored / 512) - zero + x) / 2).astype(dtype))
    # Bytes are first moved into the range that the engine multiplies.
    moved = "int8" if pytestconfig.option.engine == "cpu" else "uint8"
    assert templates(executable) == ["map"] * (dtype == moved) + ["contraction"]
