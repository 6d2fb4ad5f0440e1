"""Whole networks, in the shapes that exporters give them."""

import numpy as np
import pytest

from support import assert_agrees_with_peer, load_model, onnx_model


def encoder_layer(random):
    """One BERT layer as PyTorch writes it at opset 11, with shapes computed in the graph."""

    def heads(name, order):
        return f"""{name}0 = MatMul(x, w{name}) {name}1 = Add(b, {name}0) {name}2 = Reshape({name}1, split)
                   {name} = Transpose<perm={order}>({name}2)"""

    text = f"""(int64[batch, length] ids, float[batch, length] mask) => (y) {{
        x = Gather(table, ids) shape = Shape(ids) rows = Gather(shape, zero) columns = Gather(shape, one)
        r = Unsqueeze<axes=[0]>(rows) c = Unsqueeze<axes=[0]>(columns)
        split = Concat<axis=0>(r, c, heads) joined = Concat<axis=0>(r, c, rest)
        {heads("q", [0, 2, 1, 3])} {heads("k", [0, 2, 3, 1])} {heads("v", [0, 2, 1, 3])}
        m0 = Unsqueeze<axes=[1, 2]>(mask) m1 = Sub(unit, m0) m = Mul(m1, lowest)
        s0 = MatMul(q, k) s1 = Div(s0, root) s = Add(s1, m) p = Softmax<axis=3>(s) o0 = MatMul(p, v)
        o1 = Transpose<perm=[0, 2, 1, 3]>(o0) o = Reshape(o1, joined) f0 = MatMul(o, wo) f = Add(f0, b)
        g0 = Div(f, root) g1 = Erf(g0) g2 = Add(g1, unit) g = Mul(f, g2) h = Add(g, x)
        mean = ReduceMean<axes=[-1]>(h) d = Sub(h, mean) d2 = Pow(d, two) variance = ReduceMean<axes=[-1]>(d2)
        n0 = Add(variance, unit) n1 = Sqrt(n0) n = Div(d, n1) y = Mul(n, b)
    }}"""
    weights = {f"w{name}": random(48, 48) / 7 for name in "qkvo"} | {"table": random(100, 48), "b": random(48)}
    numbers = {"unit": 1, "two": 2, "root": 3.5, "lowest": np.finfo(np.float32).min}
    integers = {"zero": 0, "one": 1, "heads": [4, 12], "rest": [-1]}
    scalars = {name: np.float32(x) for name, x in numbers.items()} | {name: np.int64(x) for name, x in integers.items()}
    return onnx_model(text, 11, **weights, **scalars)


def sentences(batch, length):
    generator = np.random.default_rng(length)
    mask = np.arange(length) < generator.integers(1, length + 1, (batch, 1))
    return {"ids": generator.integers(0, 100, (batch, length)), "mask": mask.astype(np.float32)}


def test_an_encoder_compiles_once_for_every_size(client, random):
    before = client.describe().compiles
    feeds = [sentences(*size) for size in [(1, 1), (1, 16), (3, 37), (8, 130)]]
    executable = assert_agrees_with_peer(client, encoder_layer(random), *feeds, terms=200)
    assert client.describe().compiles == before + 1
    names = sorted(kernel.name.partition("_")[0] for kernel in executable.kernels)
    # The maps are the embedding, the mask and the norm.
    assert names == ["attention", *["contraction"] * 4, *["map"] * 3]


@pytest.mark.cpu_only
def test_a_row_has_the_same_bits_whatever_it_is_batched_with(client, random):
    executable, feed = client.compile(load_model(encoder_layer(random))), sentences(5, 37)
    alone = executable.run({name: array[3:4] for name, array in feed.items()})["y"]
    assert alone.tobytes() == executable.run(feed)["y"][3:4].tobytes()


@pytest.mark.parametrize("side", ["33", "side"])
def test_a_residual_network_has_no_kernel_for_a_relu_or_an_add(client, random, side):
    text = f"""(float[batch, 3, {side}, {side}] x) => (y) {{
        a0 = Conv<strides=[2, 2], pads=[3, 3, 3, 3]>(x, stem, b) a1 = Relu(a0)
        a = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(a1)
        b0 = Conv<pads=[1, 1, 1, 1]>(a, wide, b) b1 = Relu(b0) b2 = Conv(b1, narrow, b) b3 = Add(b2, a) c = Relu(b3)
        c0 = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(c, wide) c1 = Conv<strides=[2, 2]>(c, narrow)
        c2 = Add(c0, c1) d = Relu(c2) e = GlobalAveragePool(d) f = Flatten(e) y = Gemm<transB=1>(f, head)
    }}"""
    weights = {"stem": random(40, 3, 7, 7), "wide": random(40, 40, 3, 3), "narrow": random(40, 40, 1, 1)}
    model = onnx_model(text, **weights, b=random(40), head=random(10, 40))
    executable = assert_agrees_with_peer(
        client, model, {"x": random(1, 3, 33, 33)}, {"x": random(3, 3, 33, 33)}, terms=1000
    )

    graph = load_model(model)
    assert len(client.partition(graph)) == 1
    for kernel in executable.kernels:
        kinds = {graph.ops[number].kind.name for number in kernel.op_ids}
        assert kinds - {"Relu", "Add"} or not kinds
