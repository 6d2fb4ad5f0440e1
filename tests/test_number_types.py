"""Every type of number: conversions to the bit, arithmetic, and the functions of single elements."""

import math

import ml_dtypes
import numpy as np
import onnx
import pytest

import graphkiln as gk
from support import load_model, onnx_model

HALVES = [np.float16, ml_dtypes.bfloat16]
EIGHT_BITS = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz]
NARROW_FLOATS = [*HALVES, *EIGHT_BITS, ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn, ml_dtypes.float4_e2m1fn]
NARROW_INTEGERS = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def number(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def run(client, body, opset=28, **feed):
    """The values that no node reads, in order. Every dimension is symbolic."""
    model = onnx_model(f"() => () {{ {body} }}", opset)
    graph, read = model.graph, {name for node in model.graph.node for name in node.input}
    graph.input.extend(
        onnx.helper.make_tensor_value_info(name, number(x.dtype), [f"size{size}" for size in x.shape])
        for name, x in feed.items()
    )
    graph.output.extend(onnx.ValueInfoProto(name=name) for n in graph.node for name in n.output if name not in read)
    return list(client.compile(load_model(model)).run(feed).values())


def assert_same(actual, expected):
    """Equal to the sign of a zero, with any NaN as good as another."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.kind not in "iub":
        with np.errstate(invalid="ignore"):
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))
    np.testing.assert_array_equal(actual, expected)


def every_value(dtype):
    return np.arange(1 << ml_dtypes.finfo(dtype).bits, dtype=f"u{np.dtype(dtype).itemsize}").view(dtype)


def ties(dtype):
    """The f32 that lie halfway between neighbours, the one past the greatest included."""
    values = every_value(dtype).astype(np.float32)
    values = np.unique(np.abs(values[np.isfinite(values)])).astype(np.float64)
    values = np.append(values, 2 * values[-1] - values[-2])
    halfway = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    return halfway[halfway > 1e-37]


@np.errstate(all="ignore")
def test_narrow_floats_widen_exactly_and_round_to_even(each_target):
    halfway = np.concatenate([ties(dtype) for dtype in NARROW_FLOATS])
    x = np.concatenate([halfway, np.nextafter(halfway, 0), np.nextafter(halfway, np.inf), np.float32([0, np.inf])])
    x = np.concatenate([x, -x, np.float32([np.nan])])
    codes = {f"c{n}": every_value(dtype) for n, dtype in enumerate([*NARROW_FLOATS, ml_dtypes.float8_e8m0fnu])}
    body = [f"w{name} = Cast<to=1>({name})" for name in codes]
    body += [f"r{number(dtype)} = Cast<to={number(dtype)}, saturate=0>(x)" for dtype in NARROW_FLOATS]
    expected = [values.astype(np.float32) for values in codes.values()] + [x.astype(t) for t in NARROW_FLOATS]
    for actual, wanted in zip(run(each_target, " ".join(body), x=x, **codes), expected, strict=True):
        assert_same(actual, wanted)


@pytest.mark.parametrize("dtype", [*HALVES, ml_dtypes.float8_e5m2])
@np.errstate(all="ignore")
def test_doubles_are_rounded_once(client, dtype):
    halfway = ties(dtype)
    x = np.concatenate([halfway.astype(np.float64) * (1 + step) for step in (-1e-12, 1e-12)])
    expected = np.concatenate([np.nextafter(halfway, 0), np.nextafter(halfway, np.inf)]).astype(dtype)
    assert_same(*run(client, f"y = Cast<to={number(dtype)}, saturate=0>(x)", x=x), expected)


@pytest.mark.parametrize(("opset", "infinity"), [(21, np.nan), (24, 240)])
def test_saturation(client, opset, infinity):
    (y,) = run(client, "y = Cast<to=18>(x)", opset, x=np.float32([1e9, -250, np.inf, np.nan, 1.0625]))
    assert_same(y, np.float32([240, -240, infinity, np.nan, 1]).astype(ml_dtypes.float8_e4m3fnuz))


def test_powers_of_two_round_as_asked(client):
    x = np.float32([0, 2**-127, 1.25 * 2**-127, 1.5 * 2**-127, 1, 1.25, 1.5, 3e38, np.inf, np.nan])
    body = (
        'a = Cast<to=24>(x) b = Cast<to=24, round_mode="down">(x) c = Cast<to=24, round_mode="nearest", saturate=0>(x)'
    )
    assert [y.view(np.uint8).tolist() for y in run(client, body, x=x)] == [
        [0, 0, 1, 1, 127, 128, 128, 254, 254, 255],
        [0, 0, 0, 0, 127, 127, 127, 254, 254, 255],
        [255, 0, 0, 1, 127, 127, 128, 255, 255, 255],
    ]


@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_floats_become_integers_towards_zero_and_saturate(each_target, source):
    edges = source([2.0**bits for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64, 100)])
    x = np.concatenate([edges, np.nextafter(edges, 0), -edges, -np.nextafter(edges, 0), source([np.nan])])
    body = " ".join(f"y{number(dtype)} = Cast<to={number(dtype)}>(x)" for dtype in INTEGERS)
    for y, limits in zip(run(each_target, body, x=x), map(np.iinfo, INTEGERS), strict=True):
        assert y.tolist() == [min(max(int(value), limits.min), limits.max) for value in np.nan_to_num(x)]


@pytest.mark.parametrize("dtype", NARROW_INTEGERS)
def test_narrow_integers_keep_their_low_bits(client, dtype):
    x = np.arange(-20, 21, dtype=np.int32)
    narrow, back = run(client, f"a = Cast<to={number(dtype)}>(x) b = Identity(a) c = Cast<to=10>(a)", x=x)
    assert narrow.tobytes() == x.astype(dtype).tobytes()
    assert_same(back, x.astype(dtype).astype(np.float32).astype(np.float16))


@pytest.mark.parametrize("dtype", [*HALVES, ml_dtypes.float8_e5m2, ml_dtypes.int4])
def test_movement_keeps_every_bit(client, dtype):
    x = np.arange(35 * 6).astype(np.uint8).view(dtype).reshape(-1, 5)
    keep = np.arange(len(x)) % 3 == 0
    (y,) = run(client, "t = Transpose(x) w = Where(keep, t, t) y = Concat<axis=1>(t, w)", x=x, keep=keep)
    assert y.tobytes() == np.concatenate([x.T, x.T], 1).tobytes()


@pytest.mark.parametrize("dtype", HALVES)
def test_halves_are_rounded_once_for_each_op(client, dtype):
    generator = np.random.default_rng(0)
    a, b = (generator.integers(-100, 100, shape).astype(dtype) for shape in [(7, 45), (45, 19)])
    product, total, *_ = run(client, "p = MatMul(a, b) s = Sum(a, a, a)", a=a / dtype(16), b=b)
    assert_same(product, (a.astype(np.float64) / 16 @ b.astype(np.float64)).astype(dtype))
    assert_same(total, (3 * a.astype(np.float64) / 16).astype(dtype))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64])
@np.errstate(all="ignore")
def test_integer_arithmetic_is_total(client, dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, -7, -1, 0, 1, 2, 3, limits.bits - 1, limits.bits, limits.max]
    a, b = (grid.ravel() for grid in np.meshgrid(*[np.array([v for v in values if v >= limits.min], dtype)] * 2))
    body = """m = Mod(a, b) r = Mod<fmod=1>(a, b) x = BitwiseXor(a, b) s = Sign(a)
        left = BitShift<direction="LEFT">(a, b) right = BitShift<direction="RIGHT">(a, b)"""
    expected = np.mod(a, b), np.fmod(a, b), a ^ b, np.sign(a), a << b, a >> b
    for actual, wanted in zip(run(client, body, a=a, b=b), expected, strict=True):
        assert_same(actual, wanted)


def test_the_mean_of_integers_outlasts_their_sum(client):
    assert_same(*run(client, "y = ReduceMean(x)", x=np.full(300, 2**30, np.int32)), np.int32([2**30]))


def test_whole_powers_are_exact(client):
    (y,) = run(client, "y = Pow(a, b)", a=np.int64([3, -2, 0, -1, 1, 5]), b=np.int32([39, 5, 0, -3, -2, -1]))
    assert y.tolist() == [3**39, -32, 1, -1, 1, 0]


@np.errstate(all="ignore")
def test_remainders_of_floats(client):
    a, b = (
        grid.ravel() for grid in np.meshgrid(*[np.float32([-np.inf, -7.5, -0.0, 0, 2.5, 1e30, np.inf, np.nan])] * 2)
    )
    for actual, wanted in zip(
        run(client, "m = Mod(a, b) r = Mod<fmod=1>(a, b)", a=a, b=b), [a % b, np.fmod(a, b)], strict=True
    ):
        assert_same(actual, wanted)


NAMES = "Sin Cos Tan Sinh Cosh Tanh Asin Acos Atan Asinh Acosh Atanh Exp Expm1 Log Log1p Floor Ceil"
FUNCTIONS = {name: getattr(np, name.lower()) for name in NAMES.split()}
FUNCTIONS |= {"Erf": np.vectorize(math.erf), "Softplus": lambda x: np.logaddexp(x, 0)}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 5e-7), (np.float64, 2e-15)])
@np.errstate(all="ignore")
def test_functions_are_accurate_over_their_whole_range(client, dtype, tolerance):
    sizes = np.concatenate(
        [np.geomspace(1e-20, 80, 3000), np.geomspace(1e3, 1e30, 500), np.arange(3000) * np.pi / 2e-2]
    )
    x = np.concatenate([sizes, -sizes, [1, -1, np.inf, -np.inf, np.nan]]).astype(dtype)
    results = run(client, " ".join(f"y{name} = {name}(x)" for name in FUNCTIONS), 29, x=x)
    for actual, (name, function) in zip(results, FUNCTIONS.items(), strict=True):
        expected = function(x.astype(np.float64)).astype(dtype)
        np.testing.assert_allclose(actual, expected, tolerance, np.finfo(dtype).tiny, err_msg=name, strict=True)


def test_bits_are_reinterpreted(client):
    x = np.float32([1, -0.0, np.inf])
    assert_same(*run(client, "y = BitCast<to=6>(x)", x=x), x.view(np.int32))


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("y = Add(x, half)", gk.InvalidGraphOp),
        ("y = BitCast<to=10>(x)", gk.InvalidDataType),
        ("y = Cast<to=8>(x)", gk.Unimplemented),
        ("a = Cast<to=17>(x) y = Exp(a)", gk.InvalidDataType),
    ],
)
def test_wrong_types_are_refused(client, body, error):
    with pytest.raises(error):
        run(client, body, x=np.ones(3, np.float32), half=np.ones(3, np.float16))
