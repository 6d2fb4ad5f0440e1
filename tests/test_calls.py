"""Running executables: tensors, bad inputs, deadlines and threads."""

import gc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import graphkiln as gk
from support import Builder, assert_close, load_model, onnx_model

TABLE = np.arange(3000, dtype=np.float32).reshape(1000, 3)


@pytest.fixture(scope="module")
def embed(client):
    text = '(int64[n] ids, float[n, 3] x) => (y, z) { ["lookup"] e = Gather(table, ids) y = Add(e, x) z = Neg(x) }'
    return client.compile(load_model(onnx_model(text, table=TABLE)))


def feed(count):
    return {"ids": np.arange(count) % 1000, "x": np.arange(3 * count, dtype=np.float32).reshape(count, 3)}


def assert_right(outputs, inputs):
    np.testing.assert_array_equal(outputs["y"], TABLE[inputs["ids"]] + inputs["x"])
    np.testing.assert_array_equal(outputs["z"], -inputs["x"])


@pytest.mark.parametrize("count", [0, 5, 60_000, 400_001], ids=["empty", "inline", "partly inline", "chunked"])
def test_arrays_of_any_size_and_layout(embed, count):
    inputs = feed(count)
    assert_right(outputs := embed.run(inputs), inputs)
    assert outputs["y"].flags.writeable
    awkward = {"ids": inputs["ids"].astype(">i8")[::-1], "x": np.asfortranarray(inputs["x"])}
    assert_right(embed.run(awkward), awkward)


@pytest.mark.parametrize("count", [5, 400_001])
def test_keep_and_into(client, embed, count):
    inputs = feed(count)
    resident = {name: client.upload(array) for name, array in inputs.items()}
    outputs = embed.run(resident, keep={"y"})
    assert_right(outputs | {"y": outputs["y"].numpy()}, inputs)

    y = np.zeros((3, count), np.float32).T
    outputs = embed.run(resident, into={"y": y, "z": resident["x"]})
    assert outputs["y"] is y
    assert outputs["z"] is resident["x"]
    assert_right({"y": y, "z": resident["x"].numpy()}, inputs)


def test_resident_tensors_are_written_freed_and_collected(address):
    with gk.connect(address) as client, gk.connect(address) as stranger:
        first, second = client.upload(np.zeros(3, ml_dtypes.bfloat16)), client.upload(np.float32(7))
        first.write(np.ones(3, ml_dtypes.bfloat16))
        assert (first.numpy().tolist(), second.numpy().shape) == ([1, 1, 1], ())
        with pytest.raises(gk.InvalidShape, match=r"bf16\[3\] cannot be overwritten with bf16\[4\]"):
            first.write(np.ones(4, ml_dtypes.bfloat16))
        assert (client.describe().resident_tensors, stranger.describe().resident_tensors) == (2, 0)

        first.free()
        del second
        gc.collect()
        assert client.describe().resident_tensors == 0
        with pytest.raises(gk.TensorLost, match="was freed"):
            first.numpy()


def test_a_call_leaves_nothing_on_the_server(address):
    with gk.connect(address) as client:
        builder = Builder()
        builder.op("Add", np.ones(1 << 19, np.float32), builder.constant(np.ones(1 << 19, np.float32)))
        assert (builder.run(client) == 2).all()
        assert client.describe().resident_tensors == 0


BAD_INPUTS = [
    ({"ids": None}, gk.InvalidArguments, "missing: tensor 'ids'"),
    ({"idz": np.int64([1])}, gk.InvalidArguments, r"no input 'idz'; the inputs are \['ids', 'x'\]"),
    ({"x": np.zeros((2, 3))}, gk.InvalidDataType, "tensor 'x'.*must be float32, not float64"),
    ({"x": np.zeros((2, 4), np.float32)}, gk.InvalidShape, r"tensor 'x' is f32\[n, 3\], but was given f32\[2, 4\]"),
    ({"x": np.zeros(6, np.float32)}, gk.InvalidShape, r"given f32\[6\]"),
    ({"x": np.zeros((3, 3), np.float32)}, gk.InvalidShape, "axis 0 must be 2"),
    ({"x": [[1], [2, 3]]}, gk.InvalidArguments, "tensor 'x' is not an array"),
    ({"ids": np.int64([0, 1000])}, gk.InvalidArguments, "Gather 'lookup'.*out of range for axis 0"),
    ({"ids": np.int64([-1001, 0])}, gk.InvalidArguments, "out of range"),
    ({"ids": np.int64([0, np.iinfo(np.int64).min])}, gk.InvalidArguments, "out of range"),
]


@pytest.mark.parametrize(("changes", "error", "message"), BAD_INPUTS, ids=[case[2] for case in BAD_INPUTS])
def test_a_bad_input_fails_that_call_alone(embed, changes, error, message):
    with pytest.raises(error, match=message):
        embed.run({name: value for name, value in (feed(2) | changes).items() if value is not None})
    assert_right(embed.run(feed(2)), feed(2))


def test_a_tiny_request_for_a_giant_result_is_refused(client, random):
    builder = Builder()
    builder.op("Add", builder.input(random(1 << 19, 1), ["rows", 1]), builder.input(random(1 << 19), ["columns"]))
    with pytest.raises(gk.OutOfMemory, match="over this server's limit"):
        builder.run(client)


@pytest.mark.cpu_only
def test_a_deadline_stops_the_work(client, embed, random):
    builder = Builder()
    spread = builder.op("Add", builder.input(random(1 << 19, 1)), builder.input(random(1 << 19), ["columns"]))
    builder.op("ReduceMax", builder.op("Tanh", spread), axes=[1])
    endless = client.compile(builder.graph)
    with pytest.raises(gk.DeadlineExceeded):
        endless.run(builder.feed, timeout=0.3)
    # That would have taken minutes.
    assert_right(embed.run(feed(2), timeout=20), feed(2))


def test_threads_share_a_client(embed):
    def call(count):
        assert_right(embed.run(feed(count)), feed(count))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, [*range(200), *range(90_000, 90_020)]))


def test_a_closed_executable_or_client_says_so(address, random):
    builder = Builder()
    builder.op("ReLU", x := random(3))
    with gk.connect(address) as client:
        assert_close(builder.run(client), np.maximum(x, 0))
        builder.executable.close()
        with pytest.raises(gk.InvalidArguments, match="closed"):
            builder.executable.run(builder.feed)
    with pytest.raises(gk.Unavailable, match="closed"):
        client.upload(x)


def test_tensors_and_constants_above_two_gibibytes(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CACHE_DIR", str(tmp_path / "file"))
    (tmp_path / "file").touch()  # With no folder for a cache, 2 GiB are not written to disk.
    row = np.arange(1 << 20).astype(np.uint8)
    big = np.broadcast_to(row, (2049, 1 << 20))
    graph = load_model(onnx_model("(uint8[2049, 1048576] big, int64 i) => (y) { y = Gather(big, i) }"))
    with gk.connect() as client:
        resident = client.upload(big)
        np.testing.assert_array_equal(resident.numpy()[::512], big[::512])
        np.testing.assert_array_equal(client.compile(graph).run({"big": resident, "i": np.int64(2048)})["y"], row)
        resident.free()
        np.testing.assert_array_equal(
            client.compile(graph, constants={"big": big}).run({"i": np.int64(2048)})["y"], row
        )


def test_shape_arithmetic_that_would_wrap_around_is_refused(client, random):
    text = "(float[n] x) => (y) { s = Shape(x) p = Mul(s, huge) m = Min(p, five) y = ConstantOfShape(m) }"
    executable = client.compile(load_model(onnx_model(text, huge=np.int64([1 << 62]), five=np.int64([5]))))
    assert executable.run({"x": random(1)})["y"].tolist() == [0] * 5
    with pytest.raises(gk.InvalidShape, match=r"past the limit of 2\*\*62"):
        executable.run({"x": random(4)})
