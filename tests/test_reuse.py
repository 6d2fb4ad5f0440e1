"""Memory and work that calls reuse: in-place pairs, scratchpads, and the packing of constant inputs."""

import contextlib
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
from support import Builder, assert_close, convolve, eventually, load_model, onnx_model, serving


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


def test_what_may_fail_halfway_has_no_pairs_and_loses_nothing(client):
    model = onnx_model(
        "(float[4] x, int64[4] places) => (y) { picked = Gather(table, places) y = Add(picked, x) }",
        table=np.float32([1, 2]),
    )
    executable, resident = client.compile(load_model(model)), client.upload(np.zeros(4, np.float32))
    assert executable.inplace_ports == []
    executable.run({"x": resident, "places": [0, 1, 0, 1]}, donate=["x"], into={"y": resident})
    with pytest.raises(gk.InvalidArguments, match="out of range"):
        executable.run({"x": resident, "places": [0, 1, 0, 9]}, donate=["x"], into={"y": resident})
    assert resident.numpy().tolist() == [1, 2, 1, 2]


@pytest.mark.cpu_only("too large for the simulator")
def test_a_run_in_place_that_is_refused_or_stopped_leaves_a_whole_tensor(client):
    model = onnx_model("(float[n] x, float[1] step) => (y, z) { y = Add(x, step) z = Neg(step) }")
    executable, resident = client.compile(load_model(model)), client.upload(np.zeros(1 << 22, np.float32))
    assert ("x", "y") in executable.inplace_ports

    def count_up(timeout=None, **others):
        executable.run({"x": resident, "step": [1.0]}, donate=["x"], into={"y": resident, **others}, timeout=timeout)

    def values():
        with contextlib.suppress(gk.InvalidArguments):  # A run that has begun goes on to its end.
            return np.unique(resident.numpy()).tolist()

    count_up()
    with pytest.raises(gk.InvalidShape):
        count_up(z=client.upload(np.zeros(2, np.float32)))
    assert values() == [1]
    for timeout in np.geomspace(2e-4, 4e-3, 8):
        with contextlib.suppress(gk.DeadlineExceeded, gk.InvalidArguments):
            count_up(timeout)
    eventually(lambda: len(values() or ()) == 1)


@pytest.mark.cpu_only
def test_a_run_works_in_a_scratchpad_and_leaves_nothing_there(client, random):
    (x, weights), builder = random(2, 70, 70), Builder()
    builder.op("MatMul", builder.op("MatMul", x, weights), weights)
    executable = client.compile(builder.graph)
    size = executable.scratchpad_bytes
    assert size >= x.nbytes
    scratchpad = client.upload(np.full(size + 5, 255, np.uint8))
    for given in (scratchpad, None, scratchpad):
        [result] = executable.run(builder.feed, scratchpad=given).values()
        assert_close(result, x.astype(np.float64) @ weights @ weights, terms=400)
    assert scratchpad.numpy().tolist() == [0] * size + [255] * 5
    with pytest.raises(gk.InvalidArguments, match=f"needs {size} bytes"):
        executable.run(builder.feed, scratchpad=client.upload(np.zeros(size - 1, np.uint8)))


@pytest.mark.cpu_only
def test_a_scratchpad_takes_the_place_of_the_server_s_own_memory():
    """The server has room for what lies between the kernels once, and not twice."""
    x, builder = np.ones((4096, 2), np.float32), Builder()
    builder.op("MatMul", builder.op("MatMul", x, np.ones((2, 8192), np.float32)), np.ones((8192, 2), np.float32))
    with serving("--threads", 2, "--max-memory-bytes", 200 << 20) as (address, _), gk.connect(address) as client:
        executable = client.compile(builder.graph)
        scratchpad = client.upload(np.zeros(executable.scratchpad_bytes, np.uint8))
        [result] = executable.run(builder.feed, scratchpad=scratchpad).values()
        assert (result == 2 * 8192).all()
        with pytest.raises(gk.Error, match="the tensors inside this call"):
            executable.run(builder.feed)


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
    with pytest.raises(gk.InvalidArguments, match="being overwritten"):
        holdings.get(handle)
    holdings.take_back(handle, spare)
    assert holdings.get(handle).buffer.address == address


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
