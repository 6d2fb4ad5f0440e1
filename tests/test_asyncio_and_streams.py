"""The awaitable client, and `map` in both forms."""

import asyncio
import collections
import inspect
import itertools
import threading

import numpy as np
import pytest

import graphkiln as gk
from support import Builder, eventually, load_model, onnx_model

TABLE = np.arange(5000, dtype=np.float32)
LOOKUP = load_model(onnx_model("(int64[n] ids) => (y) { y = Gather(table, ids) }", table=TABLE))


def endless():
    """A graph that runs for minutes, and its inputs."""
    builder = Builder()
    column = builder.input(np.ones((1 << 19, 1), np.float32))
    spread = builder.op("Add", column, builder.input(np.ones(1 << 19, np.float32), ["n"]))
    builder.op("ReduceMax", builder.op("Tanh", spread), axes=[1])
    return builder.graph, builder.feed


@pytest.fixture(scope="module")
def model(client):
    return client.compile(LOOKUP)


@pytest.fixture
def in_loop(address):
    async def main(test):
        async with gk.AsyncClient(address) as client:
            await test(client)

    return lambda test: asyncio.run(main(test))


@pytest.mark.parametrize("name", ["Client", "Executable", "RemoteTensor"])
def test_both_forms_have_the_same_operations(name):
    def operations(kind):
        members = inspect.getmembers(kind, inspect.isfunction)
        return {name: inspect.unwrap(method) for name, method in members if not name.startswith("_")}

    assert operations(getattr(gk, name)) == operations(getattr(gk, f"Async{name}")) != {}


def test_every_operation_can_be_awaited(in_loop):
    async def test(client):
        ids = np.arange(600_000) % 5000
        assert len(await client.partition(LOOKUP)) == 1
        async with await client.compile(LOOKUP) as model:
            np.testing.assert_array_equal((await model.run({"ids": ids}))["y"], ids)
            resident = await client.upload(ids)
            await resident.write(ids[::-1])
            kept = (await model.run({"ids": resident}, keep=True))["y"]
            np.testing.assert_array_equal(await kept.numpy(), ids[::-1])
            await resident.free()
            assert (await client.describe()).resident_tensors == 1
            with pytest.raises(gk.InvalidArguments, match="out of range"):
                await model.run({"ids": [5000]})

    in_loop(test)


def test_cancelling_or_a_timeout_stops_the_work_and_the_loop_runs_meanwhile(in_loop):
    async def test(client):
        graph, feed = endless()
        slow, quick = await client.compile(graph), await client.compile(LOOKUP)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(slow.run(feed), 0.2)
        with pytest.raises(gk.DeadlineExceeded):
            await slow.run(feed, timeout=0.2)
        assert (await quick.run({"ids": [3]}, timeout=30))["y"] == 3
        assert (await client.describe()).resident_tensors == 0

    in_loop(test)


def test_a_client_connects_when_first_used_and_belongs_to_no_loop(tmp_path):
    client = gk.AsyncClient()
    model = asyncio.run(client.compile(LOOKUP))
    assert asyncio.run(model.run({"ids": [4]}))["y"] == 4
    asyncio.run(client.close())
    assert client._connection.server.process.returncode is not None
    with pytest.raises(gk.Unavailable, match="nothing"):
        asyncio.run(gk.AsyncClient(f"unix:{tmp_path}/nothing").__aenter__())


def test_the_blocking_form_works_inside_a_loop_as_in_a_notebook(model):
    async def cell():
        return model.run({"ids": [1]})["y"].tolist(), [out["y"].tolist() for out in model.map([{"ids": [2]}])]

    assert asyncio.run(cell()) == ([1], [[2]])


@pytest.mark.parametrize("depth", [1, 4])
def test_map_keeps_the_order_of_mixed_sizes(model, depth):
    sizes = np.random.default_rng(0).choice([0, 1, 9, 400_000], 24)
    results = model.map(({"ids": np.full(size, n)} for n, size in enumerate(sizes)), depth=depth)
    for n, (size, outputs) in enumerate(zip(sizes, results, strict=True)):
        np.testing.assert_array_equal(outputs["y"], np.full(size, n))
    assert list(model.map([])) == []


def test_map_reads_little_ahead_of_an_endless_source_that_reuses_its_array(model):
    taken, buffer = [], np.zeros(1, np.int64)

    def source():
        for buffer[0] in itertools.count():
            taken.append(threading.current_thread())
            yield {"ids": buffer}

    for n, outputs in zip(range(200), model.map(source(), depth=3), strict=False):
        assert outputs["y"] == n
        assert len(taken) <= n + 3
    assert set(taken) == {threading.current_thread()}


def test_a_source_may_write_or_free_the_resident_tensors_that_it_has_given(client, model):
    def source():
        reused = client.upload([0])
        for n in range(0, 40, 2):
            reused.write([n])
            yield {"ids": reused}
            yield {"ids": (once := client.upload([n + 1]))}
            once.free()

    assert [outputs["y"][0] for outputs in model.map(source(), depth=8)] == list(range(40))


def failing_source():
    yield from ({"ids": [n]} for n in range(3))
    raise OSError("the disk is gone")


@pytest.mark.parametrize(
    ("feeds", "error"),
    [
        (lambda: [{"ids": [n]} for n in (0, 1, 2, 5000, 4)], gk.InvalidArguments),
        (lambda: [{"ids": [n]} for n in (0, 1, 2, 0.5, 4)], gk.InvalidDataType),
        (failing_source, OSError),
    ],
)
def test_map_raises_a_failure_after_the_results_before_it(model, feeds, error):
    results = model.map(feeds())
    assert [next(results)["y"][0] for _ in range(3)] == [0, 1, 2]
    with pytest.raises(error):
        next(results)


def test_an_interrupted_map_ends_its_calls_and_frees_their_tensors(address):
    graph, feed = endless()
    with gk.connect(address) as client:

        def source():
            yield feed | {1: np.ones(1, np.float32)}
            yield feed
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            collections.deque(client.compile(graph).map(source(), keep=True), maxlen=0)
        eventually(lambda: not any("map" in thread.name for thread in threading.enumerate()))
        eventually(lambda: client.describe().resident_tensors == 0)


def test_an_awaited_map_answers_while_its_source_waits(in_loop):
    async def test(client):
        model, questions = await client.compile(LOOKUP), asyncio.Queue()

        async def source():
            while (number := await questions.get()) < 5:
                yield {"ids": [number]}

        questions.put_nowait(0)
        async for outputs in model.map(source()):
            questions.put_nowait(last := int(outputs["y"][0]) + 1)
        assert last == 5
        assert [out["y"][0] async for out in model.map({"ids": [n]} for n in range(50))] == list(range(50))

    in_loop(test)


def test_map_refuses_one_set_of_inputs(model):
    with pytest.raises(gk.InvalidArguments, match="list of dicts"):
        model.map({"ids": [1]})
