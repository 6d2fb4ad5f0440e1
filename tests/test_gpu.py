"""The GPU engine's results. They come from the simulator, or with `--engine gpu` from a real device."""

import ml_dtypes
import numpy as np
import pytest

import graphkiln as gk
from gpu_cases import CASES, model_of
from graphkiln import ops
from simulator import simulating
from support import assert_close, load_model, peer_outputs, softmax


@pytest.fixture(scope="module")
def gpu(request):
    if request.config.option.engine != "cpu":
        yield request.getfixturevalue("client")
        return
    with simulating() as (address, _), gk.connect(address) as client:
        yield client


def templates(executable):
    return [kernel.name.partition("_")[0] for kernel in executable.kernels]


def error_of(actual, expected):
    return np.abs(actual.astype(float) - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("case", CASES)
def test_each_primitive_agrees_with_the_peer(gpu, random, case):
    model, (template, _, calls) = model_of(case), CASES[case]
    executable = gpu.compile(load_model(model), engine="gpu")
    assert template in templates(executable)
    compiles = gpu.describe().compiles
    # The last is run again, which makes it a CUDA graph.
    for shapes in [*calls, calls[-1]]:
        feed = {port.name: random(*shape) for port, shape in zip(model.graph.input, shapes, strict=True)}
        actual = executable.run(feed)
        for name, expected in peer_outputs(model, feed).items():
            assert_close(actual[name], expected, terms=400)
    assert gpu.describe().compiles == compiles


@pytest.mark.parametrize(("dtype", "step"), [(ml_dtypes.bfloat16, 2**-8), (np.float16, 2**-11)])
def test_a_narrow_layer_of_attention_is_three_kernels(gpu, random, dtype, step):
    data, weights, bias = (array.astype(dtype) for array in (random(2, 37, 32), random(32, 32) / 8, random(32)))
    x = ops.input("x", dtype, [2, "tokens", 32])
    keys = x @ weights + bias
    y = ops.onnx.layer_normalization(ops.softmax(x @ keys.mT * 0.125) @ keys + x, bias)
    model = gpu.compile(ops.graph(y=y), engine="gpu")

    wide, scale = data.astype(float), bias.astype(float)
    keys = wide @ weights.astype(float) + scale
    mixed = softmax(wide @ keys.mT * 0.125) @ keys + wide
    expected = (mixed - mixed.mean(-1, keepdims=True)) / np.sqrt(mixed.var(-1, keepdims=True) + 1e-5) * scale
    assert error_of(model.run({"x": data})["y"], expected) < 4 * step
    assert templates(model) == ["contraction", "attention", "map"]


@pytest.mark.parametrize(
    ("mode", "least", "most"), [("strict", 0, 1e-6), ("tf32", 1e-5, 1e-3), ("f16", 1e-5, 1e-3), ("bf16", 1e-3, 1e-2)]
)
def test_products_are_as_precise_as_the_fpmath_mode_says(gpu, random, mode, least, most):
    data, weights = random(20, 64), random(64, 24)
    model = gpu.compile(ops.graph(y=ops.input("x", "f32", [20, 64]) @ weights), engine="gpu", fpmath_mode=mode)
    assert least <= error_of(model.run({"x": data})["y"], data.astype(float) @ weights) < most


def test_f32_attention_over_a_narrow_cache_stays_f32(gpu, random):
    q, k = random(9, 16), random(40, 16).astype(np.float16)
    cache = ops.input("k", "f16", k.shape).astype("f32")
    model = gpu.compile(ops.graph(y=ops.softmax(ops.input("q", "f32", q.shape) @ cache.T) @ cache), engine="gpu")
    assert error_of(model.run({"q": q, "k": k})["y"], softmax(q @ k.T.astype(float)) @ k) < 5e-6
    assert "attention" in templates(model)


def test_a_query_that_sees_no_key_gives_zeros(gpu, random):
    query, keys, bias = (
        ops.input(name, "f32", shape) for name, shape in [("q", [9, 8]), ("k", ["n", 8]), ("b", [9, 1])]
    )
    weights = ops.softmax(query @ keys.T + bias)
    model = gpu.compile(ops.graph(y=ops.where(ops.onnx.is_nan(weights), 0.0, weights) @ keys), engine="gpu")
    q, k, b = random(9, 8), random(5, 8), np.float32([[0], [-np.inf], [0]] * 3)
    assert_close(model.run({"q": q, "k": k, "b": b})["y"], softmax(q @ k.T) @ k * (b == 0), terms=100)
    assert_close(model.run({"q": q, "k": k[:0], "b": b})["y"], np.zeros((9, 8)))
    assert templates(model) == ["attention"]


def test_small_types_convert_as_ml_dtypes_does(gpu):
    dtypes = [ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn, ml_dtypes.int4]
    data = np.float32([0, -0.0, 0.001, 0.0146, -0.26, 0.75, 1.0625, -2.5, 5.1, -7])
    x = ops.input("x", "f32", data.shape)
    graph = ops.graph({str(n): x.astype(dtype).astype("f32") for n, dtype in enumerate(dtypes)})
    for actual, dtype in zip(gpu.compile(graph, engine="gpu").run({"x": data}).values(), dtypes, strict=True):
        assert actual.tobytes() == data.astype(dtype).astype(np.float32).tobytes()


def test_an_index_out_of_range_fails_that_call_alone(gpu, random):
    table = random(10, 4)
    model = gpu.compile(ops.graph(y=ops.onnx.gather(table, ops.input("i", "s64", [3]))), engine="gpu")
    with pytest.raises(gk.InvalidArguments, match="out of range"):
        model.run({"i": np.array([0, 1 << 40, 2])})
    assert_close(model.run({"i": np.array([9, -1, 2])})["y"], table[[9, -1, 2]])


def test_tensors_pass_between_the_engines(gpu, random):
    graph, data = ops.graph(y=ops.input("x", "f32", ["n"]) * 2), random(100)
    on_cpu, on_gpu = (gpu.compile(graph, engine=engine) for engine in ("cpu", "gpu"))
    tensor = resident = gpu.upload(data)
    for model in (on_gpu, on_gpu, on_cpu, on_gpu):
        tensor = model.run({"x": tensor}, keep=True)["y"]
    assert_close(tensor.numpy(), 16 * data)
    resident.write(-data)
    assert_close(on_gpu.run({"x": resident})["y"], -2 * data)


def test_a_donated_cache_grows_on_the_device(gpu, random):
    past, new = (ops.input(name, "f32", [2, f"{name}_tokens", 8]) for name in ("past", "new"))
    model = gpu.compile(ops.graph(y=ops.onnx.concat(past, new, axis=1)), engine="gpu")
    parts = [random(2, length, 8) for length in (3, 1, 2, 9, 1)]
    cache = gpu.upload(parts[0])
    for part in parts[1:]:
        cache = model.run({"past": cache, "new": part}, keep=True, donate=["past"])["y"]
    assert_close(cache.numpy(), np.concatenate(parts, 1))
