"""Primitives by argument index: forward against NumPy in f64, and backward against differences of that."""

import math

import ml_dtypes
import numpy as np
import pytest

import graphkiln as gk
from graphkiln import Arg, Memory, MemoryDesc, NormalizationFlags
from support import assert_close, convolve, softmax, windows_of
from test_onednn_training import gradient


def run(client, kind, inputs, outputs=(Arg.DST,), **attributes):
    results = client.primitive(kind, inputs, outputs, **attributes).execute(inputs)
    return results if len(results) > 1 else next(iter(results.values()))


def assert_gradient(actual, function, x, diff_dst):
    np.testing.assert_allclose(actual, gradient(function, x, diff_dst), rtol=1e-4, atol=1e-4)


def test_the_indices_are_onednn_s():
    forward = {
        1: "SRC_0 SRC SRC_LAYER",
        2: "SRC_1 SRC_ITER",
        3: "SRC_2 SRC_ITER_C",
        17: "DST_0 DST DST_LAYER",
        18: "DST_1 DST_ITER",
        19: "DST_2 DST_ITER_C",
        33: "WEIGHTS_0 WEIGHTS WEIGHTS_LAYER SCALE_SHIFT",
        34: "WEIGHTS_1 WEIGHTS_ITER",
        41: "BIAS",
    }
    names = {name: index for index, aliases in forward.items() for name in aliases.split()}
    names |= {f"DIFF_{name}": index + 128 for name, index in names.items()}
    names |= {"FROM": 1, "TO": 17, "MEAN": 49, "VARIANCE": 50, "WORKSPACE": 64, "SCRATCHPAD": 80}
    names |= {"MULTIPLE_SRC": 1024, "MULTIPLE_DST": 2048}
    assert len(names) == 50
    assert {name: Arg[name] for name in names} == names
    assert (Arg.SCALE, Arg.SHIFT, Arg.DIFF_SCALE, Arg.DIFF_SHIFT, Arg.post_op(2) | Arg.SRC_1) == (
        51,
        52,
        255,
        256,
        98306,
    )


WINDOW = {"strides": [2, 1], "dilates": [0, 1], "padding_l": [1, 0], "padding_r": [0, 2]}


def convolved(x, weights):
    """T5: a dilation of 0 is dense."""
    return convolve(x, weights.reshape(-1, *weights.shape[-3:]), [2, 1], [1, 2], [1, 0], [0, 2], weights.ndim - 3)


def deconvolved(x, weights, shape):
    """As the adjoint of a convolution, whose weights have their channels the other way round."""
    basis = np.eye(math.prod(shape[1:])).reshape(-1, *shape[1:])
    return np.tensordot(x, convolved(basis, weights.swapaxes(-4, -3)), [[1, 2, 3]] * 2).reshape(shape)


@pytest.mark.parametrize(
    ("kind", "src", "weights", "dst"),
    [
        ("convolution", (2, 3, 5, 4), (4, 3, 3, 2), (2, 4, 2, 4)),
        ("convolution", (2, 4, 5, 4), (2, 3, 2, 3, 2), (2, 6, 2, 4)),
        ("deconvolution", (2, 4, 2, 4), (2, 3, 2, 3, 2), (2, 6, 5, 4)),
        ("inner_product", (3, 2, 4, 2), (5, 2, 4, 2), (3, 5)),
    ],
    ids=["t5_dilation_counts_from_zero", "groups", "deconvolution", "inner_product"],
)
def test_products_with_weights_and_their_gradients(client, random, kind, src, weights, dst):
    x, w, bias, diff = random(*src), random(*weights), random(dst[1]), random(*dst)
    attributes = {} if kind == "inner_product" else WINDOW
    product = {
        "convolution": convolved,
        "deconvolution": lambda x, w: deconvolved(x, w, dst),
        "inner_product": lambda x, w: np.tensordot(x.astype(float), w, [[1, 2, 3]] * 2),
    }[kind]
    y = run(client, f"{kind}_forward", {Arg.SRC: x, Arg.WEIGHTS: w, Arg.BIAS: bias}, {Arg.DST: diff}, **attributes)
    assert_close(y, (product(x, w).swapaxes(1, -1) + bias).swapaxes(1, -1), terms=20)

    diff_src = run(
        client, f"{kind}_backward_data", {Arg.DIFF_DST: diff, Arg.WEIGHTS: w}, {Arg.DIFF_SRC: x}, **attributes
    )
    assert_gradient(diff_src, lambda x: product(x, w), x, diff)
    wanted = {Arg.DIFF_WEIGHTS: w, Arg.DIFF_BIAS: None}
    results = run(client, f"{kind}_backward_weights", {Arg.SRC: x, Arg.DIFF_DST: diff}, wanted, **attributes)
    assert_gradient(results[Arg.DIFF_WEIGHTS], lambda w: product(x, w), w, diff)
    assert_close(results[Arg.DIFF_BIAS], diff.swapaxes(0, 1).reshape(dst[1], -1).sum(1, float), terms=40)


def test_a_deconvolution_with_no_dims_is_as_small_as_can_be(client, random):
    x, w = random(1, 2, 2, 4), random(3, 2, 3, 2)
    y = run(client, "deconvolution_forward", {Arg.SRC: x, Arg.WEIGHTS: w}, **WINDOW)
    assert_close(y, deconvolved(x, w, (1, 3, 4, 4)), terms=12)


def logistic(x):
    return 1 / (1 + np.exp(-x))


ALPHA, BETA = 0.25, 0.75
ELTWISE = {
    "abs": abs,
    "clip": lambda x: x.clip(ALPHA, BETA),
    "clip_v2": lambda x: x.clip(ALPHA, BETA),
    "elu": lambda x: np.where(x > 0, x, ALPHA * np.expm1(x)),
    "exp": np.exp,
    "gelu_erf": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "hardsigmoid": lambda x: (ALPHA * x + BETA).clip(0, 1),
    "hardswish": lambda x: x * (ALPHA * x + BETA).clip(0, 1),
    "linear": lambda x: ALPHA * x + BETA,
    "log": np.log,
    "logistic": logistic,
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "pow": lambda x: ALPHA * x**BETA,
    "relu": lambda x: np.where(x > 0, x, ALPHA * x),
    "round": np.rint,
    "soft_relu": lambda x: np.logaddexp(0, ALPHA * x) / ALPHA,
    "sqrt": np.sqrt,
    "square": np.square,
    "swish": lambda x: x * logistic(ALPHA * x),
    "tanh": np.tanh,
}


@pytest.mark.parametrize("name", ELTWISE)
def test_eltwise_algorithms_and_their_gradients(client, random, name):
    x, diff, function = np.linspace(-4.1, 4.3, 37, dtype="f"), random(37), ELTWISE[name]
    x = abs(x) if name in ("log", "pow", "sqrt") else x
    attributes = {"algorithm": f"eltwise_{name}", "alpha": ALPHA, "beta": BETA}
    y = run(client, "eltwise_forward", {Arg.SRC: x}, **attributes)
    assert_close(y, function(x.astype(float)))
    uses = [] if name == "round" else [("", {Arg.SRC: x})]
    uses += [("_use_dst_for_bwd", {Arg.DST: y})] * (
        name in ("relu", "tanh", "elu", "sqrt", "logistic", "exp", "clip_v2")
    )
    for ending, data in uses:
        attributes["algorithm"] += ending
        diff_src = run(client, "eltwise_backward", data | {Arg.DIFF_DST: diff}, [Arg.DIFF_SRC], **attributes)
        assert_gradient(diff_src, function, x, diff)


@pytest.mark.parametrize(("algorithm", "function"), [("accurate", softmax), ("log", lambda *x: np.log(softmax(*x)))])
def test_softmax_and_its_gradient(client, random, algorithm, function):
    x, diff, attributes = random(3, 7, 2), random(3, 7, 2), {"axis": 1, "algorithm": f"softmax_{algorithm}"}
    assert_close(y := run(client, "softmax_forward", {Arg.SRC: x}, **attributes), function(x, 1), terms=7)
    diff_src = run(client, "softmax_backward", {Arg.DST: y, Arg.DIFF_DST: diff}, [Arg.DIFF_SRC], **attributes)
    assert_gradient(diff_src, lambda x: function(x, 1), x, diff)


def pooled(algorithm, x):
    cells = windows_of(x, [3, 2], [2, 1], [1, 2], [1, 0], [1, 1], np.nan)
    if algorithm == "avg_include_padding":
        return np.nansum(cells, (4, 5)) / 6
    return (np.nanmax if algorithm == "max" else np.nanmean)(cells, (4, 5))


POOLING = {"kernel": [3, 2], "strides": [2, 1], "dilation": [0, 1], "padding_l": [1, 0], "padding_r": [1, 1]}


@pytest.mark.parametrize("algorithm", ["max", "avg_include_padding", "avg_exclude_padding"])
def test_pooling_goes_backward_from_its_workspace_alone(client, random, algorithm):
    x, diff, attributes = random(2, 3, 5, 4), random(2, 3, 3, 3), POOLING | {"algorithm": f"pooling_{algorithm}"}
    forward = client.primitive("pooling_forward", {Arg.SRC: x}, [Arg.DST, Arg.WORKSPACE], **attributes)
    results = forward.execute({Arg.SRC: x}, keep=[Arg.WORKSPACE])
    assert_close(results[Arg.DST], pooled(algorithm, x), terms=6)
    assert (forward.query(Arg.WORKSPACE).get_size() > 0) == (algorithm == "max")
    inputs = {Arg.DIFF_DST: diff, Arg.WORKSPACE: results[Arg.WORKSPACE]}
    diff_src = run(client, "pooling_backward", inputs, {Arg.DIFF_SRC: x}, **attributes)
    assert_gradient(diff_src, lambda x: pooled(algorithm, x), x, diff)


def test_a_workspace_is_checked_before_it_is_used(client, random):
    x, diff, attributes = random(2, 3, 5, 4), random(2, 3, 3, 3), POOLING | {"algorithm": "pooling_max"}
    workspace = run(client, "pooling_forward", {Arg.SRC: x}, [Arg.WORKSPACE], **attributes)
    for wrong, error in [
        (workspace + 7, gk.InvalidArguments),
        (workspace[:1], gk.InvalidShape),
        (diff, gk.InvalidDataType),
    ]:
        with pytest.raises(error, match="WORKSPACE"):
            run(client, "pooling_backward", {Arg.DIFF_DST: diff, Arg.WORKSPACE: wrong}, {Arg.DIFF_SRC: x}, **attributes)


@pytest.mark.parametrize("algorithm", ["lrn_across_channels", "lrn_within_channel"])
def test_local_response_normalization_and_its_gradient(client, random, algorithm):
    def function(x):
        image, kernel = (x[:, None], [3, 1, 1]) if "across" in algorithm else (x, [3, 3])
        ones, reach = [1] * len(kernel), [size // 2 for size in kernel]
        mean = windows_of(image**2, kernel, ones, ones, reach, reach).reshape(*x.shape, -1).mean(-1)
        return x * (2 + 0.5 * mean) ** -0.75

    x, diff = random(2, 5, 3, 4), random(2, 5, 3, 4)
    attributes = {"algorithm": algorithm, "local_size": 3, "alpha": 0.5, "beta": 0.75, "k": 2}
    results = run(client, "lrn_forward", {Arg.SRC: x}, [Arg.DST, Arg.WORKSPACE], **attributes)
    assert_close(results.pop(Arg.DST), function(x), terms=9)
    for workspace in (results, {}):
        diff_src = run(
            client, "lrn_backward", {Arg.SRC: x, Arg.DIFF_DST: diff} | workspace, [Arg.DIFF_SRC], **attributes
        )
        assert_gradient(diff_src, function, x, diff)


@pytest.mark.parametrize("algorithm", ["resampling_nearest", "resampling_linear"])
def test_resampling_and_its_gradient(client, random, algorithm):
    def function(x):
        places = (np.arange(7) + 0.5) * 4 / 7 - 0.5
        places = np.floor(places + 0.5) if "nearest" in algorithm else places
        return np.apply_along_axis(lambda row: np.interp(places, range(4), row), 2, x)

    x, diff = random(2, 3, 4), random(2, 3, 7)
    assert_close(run(client, "resampling_forward", {Arg.SRC: x}, {Arg.DST: diff}, algorithm=algorithm), function(x))
    diff_src = run(client, "resampling_backward", {Arg.DIFF_DST: diff}, {Arg.DIFF_SRC: x}, algorithm=algorithm)
    assert_gradient(diff_src, function, x, diff)


def test_shuffle_and_its_gradient_keep_their_type(client):
    x = np.arange(6, dtype=np.int8)[None]
    y = run(client, "shuffle_forward", {Arg.SRC: x}, group_size=2)
    assert_close(y, np.int8([[0, 2, 4, 1, 3, 5]]))
    assert_close(run(client, "shuffle_backward", {Arg.DIFF_DST: y}, [Arg.DIFF_SRC], group_size=2), x)


def test_prelu_and_its_gradients(client, random):
    x, slope, diff = random(2, 3, 4), random(1, 3, 1), random(2, 3, 4)
    inputs = {Arg.SRC: x, Arg.WEIGHTS: slope}
    assert_close(run(client, "prelu_forward", inputs), np.where(x > 0, x, slope * x))
    results = run(client, "prelu_backward", inputs | {Arg.DIFF_DST: diff}, [Arg.DIFF_SRC, Arg.DIFF_WEIGHTS])
    assert_gradient(results[Arg.DIFF_SRC], lambda x: np.where(x > 0, x, slope * x), x, diff)
    assert_gradient(results[Arg.DIFF_WEIGHTS], lambda slope: np.where(x > 0, x, slope * x), slope, diff)


@pytest.mark.parametrize(
    ("kind", "flag", "is_joint"),
    [
        ("batch", "none", True),
        ("batch", "use_global_stats", False),
        ("batch", "fuse_norm_relu", False),
        ("batch", "fuse_norm_add_relu", True),
        ("layer", "none", False),
        ("layer", "rms_norm", True),
        ("group", "none", True),
    ],
)
def test_normalizations_and_their_gradients(client, random, kind, flag, is_joint):
    x, addend, diff, affine = random(2, 4, 4), random(2, 4, 4), random(2, 4, 4), random(2, 4)
    shape, axes = {"batch": (x.shape, (0, 2)), "layer": (x.shape, 2), "group": ((2, 2, 8), 2)}[kind]
    given = {Arg.MEAN: random(4), Arg.VARIANCE: abs(random(4))} if flag == "use_global_stats" else {}

    def statistics(x):
        if given:
            return [each.astype(float)[:, None] for each in given.values()]
        mean = x.reshape(shape).mean(axes, float, keepdims=True) * (flag != "rms_norm")
        return mean, np.mean((x.reshape(shape) - mean) ** 2, axes, keepdims=True)

    def function(x=x, affine=affine, addend=addend):
        (mean, variance), (scale, shift) = statistics(x), affine if kind == "layer" else affine[:, :, None]
        y = ((x.reshape(shape) - mean) / np.sqrt(variance + 0.01)).reshape(x.shape) * scale + shift
        return np.maximum(y + addend * ("add" in flag), 0) if "relu" in flag else y

    attributes = {"epsilon": 0.01, "flags": NormalizationFlags[flag], "groups": 2 if kind == "group" else None}
    inputs = {Arg.SRC: x} | ({Arg.SCALE_SHIFT: affine} if is_joint else {Arg.SCALE: affine[0], Arg.SHIFT: affine[1]})
    computed = [] if given else [Arg.VARIANCE, Arg.MEAN][: 1 + (flag != "rms_norm")]
    more = given | ({Arg.SRC_1: addend} if "add" in flag else {})
    saved = run(
        client, f"{kind}_normalization_forward", inputs | more, [Arg.DST, Arg.WORKSPACE, *computed], **attributes
    )
    assert_close(saved.pop(Arg.DST), function(), terms=16)
    for index, expected in zip(computed, statistics(x)[::-1], strict=False):
        assert_close(saved[index], expected.squeeze(axes), terms=16)

    wanted = [Arg.DIFF_SCALE_SHIFT] if is_joint else [Arg.DIFF_SCALE, Arg.DIFF_SHIFT]
    outputs = [Arg.DIFF_SRC, *wanted, *[Arg.DIFF_SRC_1] * ("add" in flag)]
    results = run(
        client, f"{kind}_normalization_backward", inputs | given | saved | {Arg.DIFF_DST: diff}, outputs, **attributes
    )
    assert_gradient(results[Arg.DIFF_SRC], function, x, diff)
    assert_gradient(
        np.vstack([results[index] for index in wanted]), lambda affine: function(affine=affine), affine, diff
    )
    if "add" in flag:
        assert_gradient(results[Arg.DIFF_SRC_1], lambda addend: function(addend=addend), addend, diff)


def test_binary_algorithms_broadcast(client):
    a, b = np.float32([[1, 2, 3], [6, 2, -4]]), np.float32([[3, 2, 1]])
    functions = {
        "add": a + b,
        "mul": a * b,
        "max": np.maximum(a, b),
        "min": np.minimum(a, b),
        "div": a / b,
        "sub": a - b,
    }
    functions |= {"ge": a >= b, "gt": a > b, "le": a <= b, "lt": a < b, "eq": a == b, "ne": a != b}
    for name, expected in functions.items():
        assert_close(run(client, "binary", {Arg.SRC_0: a, Arg.SRC_1: b}, algorithm=f"binary_{name}"), expected * 1.0)
    inputs = {Arg.SRC_0: a, Arg.SRC_1: b, Arg.SRC_2: np.int8(a > 1)}
    assert_close(run(client, "binary", inputs, algorithm="binary_select"), np.where(a > 1, a, b))


def test_t31_integers_add_exactly_and_saturate(client):
    inputs = {Arg.SRC_0: np.int32([2**24 + 1, 2**31 - 1]), Arg.SRC_1: np.int32([0, 5])}
    assert run(client, "binary", inputs, {Arg.DST: "s32"}, algorithm="binary_add").tolist() == [2**24 + 1, 2**31 - 1]


def test_reductions_run_over_the_dims_where_dst_has_one(client, random):
    x = random(3, 4, 5)
    plain = {"max": np.max, "min": np.min, "sum": np.sum, "mul": np.prod, "mean": np.mean}
    expected = {name: function(x.astype(float), (0, 2), keepdims=True) for name, function in plain.items()}
    powers = np.sum(abs(x.astype(float)) ** 3, (0, 2), keepdims=True)
    for name, total in {"max": np.maximum(powers, 20), "sum": powers + 20}.items():
        expected |= {f"norm_lp_{name}": total ** (1 / 3), f"norm_lp_power_p_{name}": total}
    for name, wanted in expected.items():
        y = run(
            client,
            "reduction",
            {Arg.SRC: x},
            {Arg.DST: MemoryDesc([1, 4, 1])},
            algorithm=f"reduction_{name}",
            p=3,
            eps=20,
        )
        assert_close(y, wanted, terms=15)


def test_concat_and_sum_take_multiple_sources_and_split_gives_multiple_destinations(client, random):
    parts = [random(2, width) for width in (3, 0, 5)]
    joined = run(client, "concat", dict(enumerate(parts, Arg.MULTIPLE_SRC)), axis=1)
    np.testing.assert_array_equal(joined, np.hstack(parts))
    for wanted, expected in [(dict(enumerate(parts, Arg.MULTIPLE_DST)), parts), ([2048, 2049], np.hsplit(joined, 2))]:
        for actual, part in zip(
            run(client, "split", {Arg.SRC: joined}, wanted, axis=1).values(), expected, strict=True
        ):
            np.testing.assert_array_equal(actual, part)
    terms = random(3, 2, 9)
    total = run(client, "sum", dict(enumerate(terms, Arg.MULTIPLE_SRC)), scales=[1, -2, 0.5])
    assert_close(total, np.tensordot([1, -2, 0.5], terms, 1), terms=3)


def test_a_chain_of_post_ops_is_the_product_s_own_kernel(client, random):
    x, w, other, slope, held = random(5, 7), random(7, 9), random(1, 9), random(5, 1), random(5, 9)
    inputs = {Arg.SRC: x, Arg.post_op(1) | Arg.SRC_1: other, Arg.post_op(3) | Arg.WEIGHTS: slope, Arg.DST: held}
    inputs[Arg.ATTR_OUTPUT_SCALES] = np.float32([0.5])
    post_ops = [("sum", 2, 1), "binary_mul", ("eltwise_linear", 3, -1), "prelu"]
    matmul = client.primitive("matmul", inputs, [Arg.DST], constants={Arg.WEIGHTS: w}, post_ops=post_ops)
    expected = (0.5 * x.astype(float) @ w + 2 * (held - 1)) * other * 3 - 1
    assert matmul.execute(inputs)[Arg.DST] is held
    assert_close(held, np.where(expected > 0, expected, slope * expected), terms=10)
    assert len(matmul.kernels) == 1


def test_a_depthwise_post_op(client, random):
    x, first, second, bias = random(1, 3, 6, 5), random(4, 3, 1, 1), random(4, 1, 1, 3, 3), random(4)
    inputs = {
        Arg.SRC: x,
        Arg.WEIGHTS: first,
        Arg.ATTR_POST_OP_DW | Arg.WEIGHTS: second,
        Arg.ATTR_POST_OP_DW | Arg.BIAS: bias,
    }
    between = np.maximum(convolve(x, first, [1, 1], [1, 1], [0, 0], [0, 0]), 0)
    expected = convolve(between, second[:, 0], [2, 2], [1, 1], [1, 1], [1, 1], 4) + bias[:, None, None]
    assert_close(
        run(client, "convolution_forward", inputs, post_ops=["eltwise_relu", ("depthwise", 2, 1)]), expected, 27
    )


def test_scales_and_zero_points_by_tensor_channel_and_group(client):
    generator = np.random.default_rng(0)
    x, w = generator.integers(0, 256, (5, 64), np.uint8), generator.integers(-128, 128, (64, 6), np.int8)
    scales, zeros = 2 ** generator.integers(-9, -6, (4, 6)).astype("f"), generator.integers(-9, 9, (4, 6), np.int32)
    inputs = {
        Arg.SRC: x,
        Arg.WEIGHTS: w,
        Arg.ATTR_SCALES | Arg.SRC: np.float32(0.25),
        Arg.ATTR_SCALES | Arg.WEIGHTS: scales[:1],
    }
    requantized = {
        Arg.ATTR_ZERO_POINTS | Arg.SRC: np.uint8([100]),
        Arg.ATTR_SCALES | Arg.DST: np.float32(2),
        Arg.ATTR_ZERO_POINTS | Arg.DST: np.int32(3),
    }
    expected = np.rint((x - 100.0) @ w * 0.25 * scales[:1] / 2 + 3).clip(-128, 127).astype(np.int8)
    assert_close(run(client, "matmul", inputs | requantized, {Arg.DST: "s8"}), expected)

    inputs |= {Arg.ATTR_SCALES | Arg.WEIGHTS: scales, Arg.ATTR_ZERO_POINTS | Arg.WEIGHTS: zeros}
    expected = 0.25 * x @ ((w - zeros.repeat(16, 0)) * scales.repeat(16, 0))
    assert_close(run(client, "matmul", inputs), expected, terms=64)
    sums, index = x.reshape(5, 4, 16).sum(2, np.int32), Arg.ATTR_PRECOMPUTED_REDUCTIONS | Arg.SRC
    assert_close(run(client, "matmul", inputs | {index: sums}), expected, terms=64)
    assert_close(run(client, "matmul", inputs | {index: sums + 4}), expected - (zeros * scales).sum(0), terms=64)


def test_a_product_of_bytes_sums_exactly_whatever_its_zero_point(client):
    """The second half cancels the first, whose sum f32 could not hold."""
    x, w = np.full((1, 4096), 255, np.uint8), np.int8([127] * 2048 + [-127] * 2047 + [-126])[:, None].repeat(2, 1)
    zero = Arg.ATTR_ZERO_POINTS | Arg.SRC
    matmul = client.primitive("matmul", {Arg.SRC: x, Arg.WEIGHTS: w, zero: MemoryDesc([1], "s32")}, {Arg.DST: "s32"})
    for value in (2, 0, 257):
        assert matmul.execute({Arg.SRC: x, Arg.WEIGHTS: w, zero: [value]})[Arg.DST].tolist() == [[255 - value] * 2]


def test_t30_dropout_draws_onednn_s_bits(client):
    x, scalars = (
        np.ones((1, 32), "f"),
        {Arg.ATTR_DROPOUT_PROBABILITY: np.float32(0.5), Arg.ATTR_DROPOUT_SEED: np.int64(42)},
    )
    streams = [
        ({}, "11110000111111110000111100001111"),
        ({Arg.ATTR_DROPOUT_OFFSET: np.int64(7)}, "00001000011011010111111011100111"),
    ]
    for offset, bits in streams:
        results = run(
            client,
            "eltwise_forward",
            {Arg.SRC: x} | scalars | offset,
            [Arg.DST, Arg.ATTR_DROPOUT_MASK],
            algorithm="eltwise_abs",
        )
        assert "".join(map(str, results[Arg.ATTR_DROPOUT_MASK][0])) == bits
        np.testing.assert_array_equal(results[Arg.DST], 2 * results[Arg.ATTR_DROPOUT_MASK])


def test_a_rounding_seed_rounds_to_a_neighbour_and_keeps_the_mean(client):
    inputs = {Arg.FROM: np.full(20_000, 1 + 2**-9, "f"), Arg.ATTR_ROUNDING_SEED: np.int32(5)}
    y = run(client, "reorder", inputs, {Arg.TO: "bf16"})
    assert (y.dtype, set(y.astype(float))) == (ml_dtypes.bfloat16, {1, 1 + 2**-7})
    assert np.mean(y.astype(float) > 1) == pytest.approx(0.25, abs=0.02)


def test_named_dims_serve_every_size_and_a_scratchpad_may_be_the_caller_s(client, random):
    inputs = {Arg.SRC: MemoryDesc(["batch", 5]), Arg.SCRATCHPAD: MemoryDesc([64], "u8")}
    mean = client.primitive("reduction", inputs, {Arg.DST: MemoryDesc(["batch", 1])}, algorithm="reduction_mean")
    for x in (random(3, 5), random(40, 5)):
        y = mean.execute({Arg.SRC: x, Arg.SCRATCHPAD: np.empty(64, np.uint8)})[Arg.DST]
        assert_close(y, x.mean(1, float, keepdims=True), terms=5)
    with pytest.raises(gk.InvalidArguments, match="missing: SCRATCHPAD"):
        mean.execute({Arg.SRC: x})
    with pytest.raises(gk.InvalidArguments, match=r"ATTR_SCALES \| SRC was not named"):
        mean.execute({Arg.SRC: x, Arg.SCRATCHPAD: np.empty(64, np.uint8), Arg.ATTR_SCALES | Arg.SRC: 2.0})


@pytest.mark.cpu_only
def test_a_resident_scratchpad_of_the_queried_size_is_worked_in(client, random):
    inputs = {Arg.SRC: random(40, 50), Arg.WEIGHTS: random(50, 30)}
    product = client.primitive("matmul", inputs, [Arg.DST])
    desc = product.query(Arg.SCRATCHPAD)
    resident, unused = client.upload(np.ones(desc.dims, np.uint8)), Memory(product.query(Arg.WORKSPACE))
    for scratchpad in (Memory(desc), Memory(desc, resident)):
        y = product.execute(inputs | {Arg.SCRATCHPAD: scratchpad, Arg.WORKSPACE: unused})[Arg.DST]
        assert_close(y, inputs[Arg.SRC].astype(float) @ inputs[Arg.WEIGHTS], terms=50)
    assert set(resident.numpy()) == {0}
