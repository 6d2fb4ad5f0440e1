"""Memory and work that calls reuse: in-place pairs, and the packing of constant inputs."""

import weakref
from unittest.mock import Mock

import numpy as np
import pytest

import graphkiln as gk
from graphkiln_server.compiler.plan import Preparation
from graphkiln_server.runtime.arrays import Array
from graphkiln_server.runtime.holdings import Holdings
from graphkiln_server.runtime.memory import Buffer
from graphkiln_server.runtime.prepared import Prepared
from support import Builder, assert_close, convolve, load_model, onnx_model


def test_an_input_pairs_with_an_output_only_where_no_one_reads_it_afterwards(client, random):
    builder = Builder()
    x, addend, twice, turned, row, half = map(builder.input, (*random(4, 5, 5), random(5), np.float16(random(5, 5))))
    total = builder.op("Add", builder.op("MatMul", x, random(5, 5)), addend)
    builder.op("Exp", twice)
    last = builder.op("Tanh", twice)
    builder.op("Abs", builder.op("StaticTranspose", turned, order=[1, 0]))
    builder.op("Multiply", row, half, dtype="f32")
    assert client.compile(builder.graph).inplace_ports == [(addend.id, total.id), (twice.id, last.id)]


@pytest.mark.parametrize("aliased", [False, True], ids=["alone", "also another input"])
def test_a_donated_tensor_takes_its_paired_output(client, random, aliased):
    (x, weights), builder = random(2, 70, 70), Builder()
    src, addend = builder.input(x), builder.input(x)
    total = builder.op("Add", builder.op("MatMul", src, builder.constant(weights / 16)), addend)
    executable, resident, expected = client.compile(builder.graph), client.upload(x), x.astype(np.float64)
    for _ in range(4):
        feed = {src.id: resident if aliased else x, addend.id: resident}
        assert executable.run(feed, donate=[addend.id], into={total.id: resident})[total.id] is resident
        expected = expected + (expected if aliased else x) @ (weights / 16)
    assert_close(resident.numpy(), expected, terms=400)


@pytest.mark.cpu_only
def test_a_run_that_fails_loses_what_it_was_overwriting_and_nothing_else(client, random):
    model = onnx_model(
        "(float[4] x, int64[4] places) => (y) { picked = Gather(table, places) y = Add(picked, x) }",
        table=np.float32([1, 2]),
    )
    executable, resident = client.compile(load_model(model)), client.upload(np.zeros(4, np.float32))
    assert executable.inplace_ports == [("x", "y")]
    executable.run({"x": resident, "places": [0, 1, 0, 1]}, donate=["x"], into={"y": resident})
    for donate in ([], ["x"]):
        assert resident.numpy().tolist() == [1, 2, 1, 2]
        with pytest.raises(gk.InvalidArguments, match="out of range"):
            executable.run({"x": resident, "places": [0, 1, 0, 9]}, donate=donate, into={"y": resident})
    with pytest.raises(gk.TensorLost, match="donated"):
        resident.numpy()


def test_memory_is_given_up_only_when_nothing_else_holds_it():
    holdings = Holdings(owned=True)
    [handle] = holdings.add(Array(gk.DataType.u8, (9,), Buffer.allocate(9, "a test")))
    reader = holdings.get(handle)
    address, alive = reader.buffer.address, weakref.ref(reader.buffer)
    assert not holdings.give_up(handle, holdings.get(handle)).is_spare
    assert holdings.get(handle).buffer is reader.buffer
    del reader
    spare = holdings.give_up(handle, holdings.get(handle))
    assert (spare.is_spare, spare.buffer.address, alive()) == (True, address, None)


@pytest.mark.parametrize("kind", ["MatMul", "Convolution", "Dequantize"])
def test_a_constant_input_is_packed_apart_from_the_run_and_never_stale(client, random, kind):
    x, window = (
        random(2, 32, 12, 12),
        {"strides": [1, 1], "dilations": [1, 1], "pads_begin": [1, 1], "pads_end": [1, 1]},
    )
    shape, dtype = (
        (32, 32, 3, 3) if kind == "Convolution" else (12, 400),
        np.int8 if kind == "Dequantize" else np.float32,
    )

    def compiled(property_type, constants=None):
        builder = Builder()
        src = builder.input(x)
        port = gk.LogicalTensor(99, gk.DataType.of(np.dtype(dtype)), shape, property_type=property_type)
        if kind == "Convolution":
            builder.op(kind, src, port, data_format="NCX", weights_format="OIX", **window)
        else:
            builder.op("MatMul", src, builder.op(kind, port, scales=[1.0]) if kind == "Dequantize" else port)
        return client.compile(builder.graph, constants=constants)

    executable, resident = compiled("constant"), client.upload(np.zeros(shape, dtype))
    assert executable.kernels == compiled("variable", {99: np.ones(shape, dtype)}).kernels
    for weights in (9 * random(2, *shape)).astype(dtype):
        expected = convolve(x, weights, *window.values()) if kind == "Convolution" else x.astype(np.float64) @ weights
        resident.write(weights)
        for given in (resident, resident, weights):
            [result] = executable.run({0: x, 99: given}).values()
            assert_close(result, expected, terms=1000)


def test_what_is_prepared_lasts_as_long_as_its_sources():
    stage, engine = Mock(**{"run.return_value": 0}), Mock(allocate=Buffer.allocate)
    prepared = Prepared(Preparation((0,), (8,), None), stage, engine)
    old, new = ({0: Array(gk.DataType.u8, (9,), Buffer.allocate(9, "a test"))} for _ in range(2))
    results = [weakref.ref(prepared.results(inputs, None)[0]) for inputs in (old, old, new, new)]
    assert (stage.run.call_count, results[2]()) == (2, results[3]())
    stage.reset_mock()
    assert [result() is None for result in results] == [True, True, False, False]
    new.clear()
    assert results[3]() is None
