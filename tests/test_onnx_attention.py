"""Attention however it is spelled, and ONNX Runtime's fused operators, against ONNX Runtime."""

import numpy as np
import pytest

import graphkiln as gk
from support import assert_agrees_with_peer, load_model, onnx_model

SIZES = [{"batch": 1, "new": 1, "old": 5}, {"batch": 2, "new": 19, "old": 0}, {"batch": 1, "new": 7, "old": 30}]
# Four heads of 16 features, or two for grouped keys.
PORTS = {
    "x": "batch, new, 64",
    "narrow": "batch, new, 32",
    "q": "batch, 4, new, 16",
    "k": "batch, 4, new, 16",
    "v": "batch, 4, new, 16",
    "few": "batch, 2, new, 16",
    "past": "batch, 4, old, 16",
    "past_few": "batch, 2, old, 16",
    "stacked": "2, batch, 4, old, 16",
    "bias": "1, 4, new, new",
    "noise": "batch, new",
}


def check(client, random, outputs, body, *, opset=17, sizes=SIZES, **constants):
    """Runs a body on those of the ports that it names."""
    ports = {name: dims for name, dims in PORTS.items() if name in body.translate(str.maketrans("(),", "   ")).split()}
    constants |= {"w": random(64, 192) / 8, "b": random(192), "gamma": random(64), "beta": random(64)}
    constants |= {"cos": np.cos(angles := random(64, 8)), "sin": np.sin(angles), "low": np.float32(-1)}
    constants |= {f"at{number}": np.int64([number]) for number in range(4)} | {"zero": np.int64(0), "one": np.int64(1)}
    declared = ", ".join(f"float[{dims}] {name}" for name, dims in ports.items())
    model = onnx_model(f"({declared}) => ({outputs}) {{ {body} }}", opset, **constants)
    feeds = [
        {
            name: random(*(size.get(dim) if dim in size else int(dim) for dim in dims.split(", ")))
            for name, dims in ports.items()
        }
        for size in sizes
    ]
    return assert_agrees_with_peer(client, model, *feeds, terms=100)


def attention_kernels(executable):
    return [kernel for kernel in executable.kernels if kernel.name.startswith("attention")]


SCORES = "t = Transpose<perm=[0, 1, 3, 2]>({key}) raw = MatMul({query}, t) s = Mul(raw, quarter)"
MIXTURE = "p = Softmax<axis=-1>({scores}) y = MatMul(p, {value})"
POSITIONS = "d = Shape<start=2, end=3>(q) n = Squeeze(d) r = Range(zero, n, one)"


def spelled(before="", mask="", query="q", key="k", value="v", after=""):
    middle = SCORES.format(query=query, key=key), mask, MIXTURE.format(scores="m" if mask else "s", value=value)
    return " ".join([before, *middle, after])


def rotated(name):
    return (
        f"{name}1 = Slice({name}, at0, eight, at3) {name}2 = Slice({name}, eight, far, at3) {name}3 = Neg({name}2)"
        f" {name}4 = Concat<axis=-1>({name}3, {name}1) {name}5 = Mul({name}4, sines) {name}6 = Mul({name}, cosines)"
        f" {name}7 = Add({name}6, {name}5)"
    )


SPELLINGS = {
    "additive mask": spelled("u = Unsqueeze(noise, middle) a = Min(u, low) e = Mul(a, quarter)", "m = Add(s, e)"),
    "boolean mask": spelled("u = Unsqueeze(noise, middle) a = Greater(u, low)", "m = Where(a, s, lowest)"),
    "causal mask": spelled(f"{POSITIONS} c = Unsqueeze(r, at1) a = LessOrEqual(r, c)", "m = Where(a, s, lowest)"),
    "position bias": spelled(mask="m = Add(s, bias)"),
    "rows without keys": spelled(mask="m = Add(s, bias)").replace(
        "y = MatMul(p,", "bad = IsNaN(p) nothing = Sub(low, low) safe = Where(bad, nothing, p) y = MatMul(safe,"
    ),
    "grouped queries": spelled(
        "u = Unsqueeze(few, at2) e = Expand(u, repeats) whole = Shape(q) g = Reshape(e, whole)", key="g", value="g"
    ),
    "rotary embedding": spelled(
        f"{POSITIONS} c = Gather(cos, r) cosines = Concat<axis=1>(c, c) z = Gather(sin, r) sines = Concat<axis=1>(z, z)"
        f" {rotated('q')} {rotated('k')}",
        query="q7",
        key="k7",
    ),
    "past keys": spelled("keys = Concat<axis=2>(past, k) values = Concat<axis=2>(past, v)", key="keys", value="values"),
    "einsum": 's = Einsum<equation="bhqd,bhkd->bhqk">(q, k) p = Softmax(s)'
    ' y = Einsum<equation="bhqk,bhkd->bqhd">(p, v)',
}


@pytest.mark.parametrize("case", SPELLINGS)
def test_attention_is_one_kernel_however_it_is_spelled(client, random, case):
    constants = {"quarter": np.float32(0.25), "lowest": np.finfo(np.float32).min, "middle": np.int64([1, 2])}
    constants |= {"repeats": np.int64([1, 1, 2, 1, 1]), "eight": np.int64([8]), "far": np.int64([2**63 - 1])}
    executable = check(client, random, "y", SPELLINGS[case], **constants)
    assert len(attention_kernels(executable)) == 1


MASK = "g = Greater(noise, low) mask = Cast<to=6>(g)"
LENGTHS = "a = Abs(noise) g = Greater(a, low) c = Cast<to=6>(g) n = ReduceSum<keepdims=0>(c, at1) mask = Min(n, five)"

FUSED_ATTENTION = {
    "mask": ("y", f"{MASK} y = com.microsoft.Attention<num_heads=4>(x, w, b, mask, , bias)"),
    "lengths": (
        "y",
        f"{LENGTHS} y = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[48, 48, 96]>(x, w, b, mask)",
    ),
    "past": ("y, z", "y, z = com.microsoft.Attention<num_heads=4, unidirectional=1, scale=0.1>(x, w, b, , stacked)"),
    "heads": ("y", f"{MASK} y = com.microsoft.MultiHeadAttention<num_heads=4>(x, x, x, b, mask, bias)"),
    "cross": ("y", "y = com.microsoft.MultiHeadAttention<num_heads=4>(x, k, v)"),
    "causal cross": (
        "y",
        "two = Concat<axis=1>(x, x) y = com.microsoft.MultiHeadAttention<num_heads=4, unidirectional=1>(x, two, two)",
    ),
    "heads with a past": (
        "y, a, z",
        "y, a, z = com.microsoft.MultiHeadAttention<num_heads=4, unidirectional=1>(x, x, x, , , , past, past)",
    ),
}


@pytest.mark.parametrize("case", FUSED_ATTENTION)
def test_fused_attention_is_one_kernel(client, random, case):
    assert len(attention_kernels(check(client, random, *FUSED_ATTENTION[case], five=np.int32(5)))) == 1


def test_the_attention_operator_is_one_kernel(client, random):
    body = "other = Neg(few) y, a, z = Attention<is_causal=1>(q, few, other, , past_few, past_few)"
    executable = check(client, random, "y, a, z", body, opset=23)
    assert len(attention_kernels(executable)) == 1


@pytest.mark.parametrize(
    ("attributes", "sink"), [("local_window_size=4", ""), ("rotary_interleaved=1, softcap=2.0", ", , , sink")]
)
def test_grouped_queries_over_a_growing_cache(client, random, attributes, sink):
    body = (
        "o = Shape<start=2, end=3>(past_few) n = Shape<start=1, end=2>(x) t = Add(o, n) c = Cast<to=6>(t)"
        " total = Squeeze(c) rows = Shape<end=1>(x) e = Expand(c, rows) last = Sub(e, unit) other = Neg(narrow)"
        f" y, a, z = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1, {attributes}>"
        f"(x, narrow, other, past_few, past_few, last, total, cos, sin{sink})"
    )
    check(client, random, "y, a, z", body, unit=np.int32(1), sink=random(4))


def test_grouped_queries_over_a_ragged_cache(client, random):
    ports = "float[2, new, 128] x, float[2, 2, room, 16] keys, float[2, 2, room, 16] values, int32[2] last, int32 total"
    node = "GroupQueryAttention<num_heads=4, kv_num_heads=2>(x, , , keys, values, last, total)"
    model = onnx_model(f"({ports}) => (y, k, v) {{ y, k, v = com.microsoft.{node} }}")

    def feed(room, last):
        arrays = {"x": random(2, 1, 128), "keys": random(2, 2, room, 16), "values": random(2, 2, room, 16)}
        return arrays | {"last": np.int32(last), "total": np.array(max(last) + 1, np.int32)}

    executable = assert_agrees_with_peer(client, model, feed(6, [6, 3]), feed(9, [2, 4]), feed(4, [4, 4]), terms=100)
    with pytest.raises(gk.InvalidShape, match="seqlens_k"):
        executable.run(feed(4, [4, 9]))


def test_a_padded_prompt_counts_on_from_its_first_position(client, random):
    node = "GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(x, , , , , last, total, cos, sin, ids)"
    constants = {"last": np.int32([4, 2]), "total": np.int32(5), "cos": random(20, 8), "sin": random(20, 8)}
    text = f"(float[2, 5, 128] x, int64[2, 5] ids) => (y, k, v) {{ y, k, v = com.microsoft.{node} }}"
    feed = {"x": random(2, 5, 128), "ids": np.arange(12, 2, -1).reshape(2, 5)}
    assert len(attention_kernels(assert_agrees_with_peer(client, onnx_model(text, **constants), feed, terms=100))) == 1


FUSED = {
    "gelu": ("a, b1, c, d", "a = @Gelu(x) b1 = @BiasGelu(x, beta) c = @FastGelu(x, beta) d = @QuickGelu(x)"),
    "matmul": (
        "y, z",
        "y = @FusedMatMul<transB=1, alpha=0.5>(q, k) z = @FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(q, k)",
    ),
    "conv": (
        "y",
        'y = @FusedConv<activation="HardSigmoid", activation_params=[0.2, 0.5], pads=[1, 1, 1, 1]>(q, kernel, , k)',
    ),
    "gemm": ("y", 'f = Flatten<axis=2>(x) y = @FusedGemm<activation="LeakyRelu", activation_alpha=0.1>(f, w, b)'),
    "skip norm": ("y, z", 'n = Relu(x) y, "", "", z = @SkipLayerNormalization(x, n, gamma, beta, gamma)'),
    "skip rms norm": ("y, z", 'n = Relu(x) y, "", "", z = @SkipSimplifiedLayerNormalization(x, n, gamma)'),
    "early norms": ("y, z", "y = SimplifiedLayerNormalization(x, gamma) z = LayerNormalization(x, gamma, beta)"),
    "embedding": (
        "y, n",
        f"{MASK} y, n = @EmbedLayerNormalization(mask, mask, table, table, table, gamma, beta, mask)",
    ),
    "rotary": (
        "y, z",
        f"{MASK} ids = Cast<to=7>(mask) y = @RotaryEmbedding<interleaved=1>(q, at3, cos, sin)"
        " z = @RotaryEmbedding<num_heads=2, rotary_embedding_dim=16>(x, ids, cos, sin)",
    ),
}


@pytest.mark.parametrize("case", FUSED)
def test_fused_operators(client, random, case):
    outputs, body = FUSED[case]
    constants = {"kernel": random(4, 4, 3, 3), "table": random(20, 64)}
    check(client, random, outputs, body.replace("@", "com.microsoft."), opset=15, **constants)


@pytest.mark.parametrize(
    ("node", "error", "message"),
    [
        ("MultiHeadAttention<num_heads=5>(x, x, x)", gk.InvalidShape, "5 heads must divide"),
        ("MultiHeadAttention<num_heads=4>(x)", gk.Unimplemented, "packed"),
        ("Attention<num_heads=4, do_rotary=1>(x, x)", gk.Unimplemented, "do_rotary"),
        ("GroupQueryAttention<num_heads=4, kv_num_heads=2>(x)", gk.InvalidGraphOp, "seqlens_k"),
        ('FusedConv<activation="Clip">(x, x)', gk.InvalidGraphOp, "2 parameters"),
        ("BiasGelu(x, x)", gk.InvalidShape, "one axis"),
    ],
)
def test_bad_graphs(client, node, error, message):
    with pytest.raises(error, match=message):
        client.compile(load_model(onnx_model(f"(float[1, 3, 64] x) => (y) {{ y = com.microsoft.{node} }}")))
