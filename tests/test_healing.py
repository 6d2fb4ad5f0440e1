"""Calls carry on when a connection breaks, a server is replaced, or the client is asked to move."""

import asyncio
import contextlib
import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import onnx
import pytest

import graphkiln as gk
from graphkiln.v1.service_pb2 import MOVE_REBALANCE, MOVE_STOPPING
from relay import relaying
from support import eventually, onnx_model, serving

WEIGHTS = np.arange(4096, dtype=np.float32)
PORTS = gk.LogicalTensor(0, "f32", ["n", 4096]), gk.LogicalTensor(1, "f32", [4096])
GRAPH = gk.Graph([gk.Op(0, "Add", PORTS, [gk.LogicalTensor(2)])], constants={1: WEIGHTS})


def rows(count, value=1):
    return np.full((count, 4096), value, np.float32)


def check(model, count=1, value=1):
    np.testing.assert_array_equal(model.run({0: rows(count, value)})[2], rows(count, value) + WEIGHTS)


@pytest.fixture
def relay(address):
    with relaying(address) as relay:
        yield relay


@pytest.fixture
def relayed(relay):
    with gk.connect(relay.address) as client:
        yield client


@pytest.mark.parametrize(("field", "skip"), [("upload", 0), ("execute", 0), ("download", 0), ("download", 2)])
def test_a_run_outlives_a_break_at_each_step(relay, relayed, field, skip):
    model = relayed.compile(GRAPH)
    relay.cut_once(field, skip)
    check(model, 300)
    assert len(relay.headers) == 2
    assert relayed.describe().resident_tensors == 0


def test_a_compile_an_upload_and_a_map_outlive_breaks(relay, relayed):
    relay.cut_once("compile")
    model = relayed.compile(GRAPH)
    relay.cut_once("execute", 7)
    assert [outputs[2][0, 0] for outputs in model.map({0: rows(1, n)} for n in range(20))] == list(range(20))
    relay.cut_once("upload")
    assert relayed.upload(rows(300)).numpy().all()
    assert len(relay.headers) == 4


def test_a_broken_download_does_not_spoil_an_input_that_is_also_the_output(relay, relayed):
    model, both = relayed.compile(GRAPH), rows(300)
    relay.cut_once("download", 2)
    assert model.run({0: both}, into={2: both})[2] is both
    np.testing.assert_array_equal(both, rows(300) + WEIGHTS)


@pytest.mark.parametrize("change", ["into", "donate", "write"])
def test_a_call_that_changes_a_tensor_is_never_sent_twice(relay, relayed, change):
    model, resident = relayed.compile(GRAPH), relayed.upload(rows(1))
    field, call = {
        "into": ("execute", lambda: model.run({0: rows(1)}, into={2: resident})),
        "donate": ("execute", lambda: model.run({0: resident}, donate=[0])),
        "write": ("upload", lambda: resident.write(rows(1))),
    }[change]
    before = relay.count(field)
    relay.cut_once(field)
    with pytest.raises(gk.TensorLost):
        call()
    check(model)
    assert relay.count(field) == before + 1 + (field == "execute")


def test_an_evicted_executable_is_compiled_again(relay, relayed):
    model, executions = relayed.compile(GRAPH), itertools.count()

    def evict(_, request):
        if request.HasField("execute") and next(executions) == 0:
            request.execute.executable_id = "0" * 64

    compiles, relay.on_request = relay.count("compile"), evict
    check(model)
    assert relay.count("compile") == compiles + 1


def test_calls_that_time_out_do_not_stop_the_healing(relay, relayed):
    model, ready = relayed.compile(GRAPH), threading.Event()
    relay.on_request = lambda _, request: request.HasField("compile") and ready.wait(60)
    relay.cut_once("execute")
    with pytest.raises(gk.DeadlineExceeded):
        model.run({0: rows(1)}, timeout=0.5)
    with pytest.raises(gk.DeadlineExceeded):
        model.run({0: rows(1)}, timeout=0.1)
    ready.set()
    check(model)
    [compiled] = [request for number, request in relay.requests if number == 1 and request.HasField("compile")]
    assert (compiled.timeout_seconds, relay.count("cancel", 1)) == (0, 0)


def test_runs_that_are_shorter_than_their_variant_s_compile_succeed_in_the_end(client):
    unranked = gk.Graph([gk.Op(0, "Mish", [gk.LogicalTensor(0, "f32")], [gk.LogicalTensor(1)])])
    model = client.compile(unranked)

    def runs():
        with contextlib.suppress(gk.DeadlineExceeded):
            return model.run({0: np.zeros((2, 3, 5), np.float32)}, timeout=0.05)

    eventually(runs, seconds=60)


def test_a_call_that_ends_every_server_is_given_up(relay, relayed):
    model = relayed.compile(GRAPH)
    relay.on_reply = lambda _, reply: reply.HasField("execute") and grpc.StatusCode.INTERNAL
    with pytest.raises(gk.Unavailable, match="cut the stream"):
        check(model)
    assert relay.count("execute") == 5


@pytest.mark.parametrize(
    ("code", "error"), [("UNAUTHENTICATED", gk.Unauthenticated), ("RESOURCE_EXHAUSTED", gk.Overloaded)]
)
def test_a_refusal_is_not_tried_again(relay, relayed, code, error):
    relay.on_reply = lambda *_: grpc.StatusCode[code]
    with pytest.raises(error):
        relayed.describe()
    assert len(relay.headers) == 1


def test_threads_back_off_together_and_give_up_in_the_end(relay):
    with gk.connect(relay.address, retry_seconds=1) as client, ThreadPoolExecutor(16) as pool:
        relay.on_reply = lambda *_: grpc.StatusCode.UNAVAILABLE
        calls = [pool.submit(client.describe) for _ in range(16)]
        assert {type(call.exception()) for call in calls} == {gk.Unavailable}
        assert 2 < len(relay.headers) < 16


def test_a_timeout_or_closing_ends_the_wait_for_a_server(relay):
    with gk.connect(relay.address, retry_seconds=1000) as client, ThreadPoolExecutor(1) as pool:
        relay.on_reply = lambda *_: grpc.StatusCode.UNAVAILABLE
        waiting = pool.submit(client.describe)
        with pytest.raises(gk.DeadlineExceeded):
            client.describe(timeout=0.2)
        client.close()
        with pytest.raises(gk.Unavailable, match="closed"):
            waiting.result()


def test_no_call_fails_when_its_replica_is_killed_and_the_weights_go_once(address, tmp_path):
    served, stop = [], threading.Event()

    def load(model, value):
        while not stop.is_set():
            check(model, 100 if value == 0 else 1, value)
            served.append(value)

    with (
        serving() as (doomed, process),
        serving("--cache-dir", tmp_path) as (spare, _),
        relaying(doomed, spare) as relay,
        gk.connect(relay.address) as client,
        ThreadPoolExecutor(16) as pool,
    ):
        model = client.compile(GRAPH)
        loads = [pool.submit(load, model, value) for value in range(16)]
        try:
            eventually(lambda: len(served) > 50)
            process.kill()
            eventually(lambda: relay.count("execute", 1) > 50 or any(job.done() for job in loads), seconds=60)
        finally:
            stop.set()
        assert [job.exception() for job in loads] == [None] * 16
        assert client.describe().compiles == 1
        assert sum(number == 1 and request.upload.constant for number, request in relay.requests) == 1


def advise(relay, move):
    relay.on_reply = lambda session, reply: setattr(reply, "move", move if session == 0 else 0)


def test_a_move_waits_until_the_next_session_is_ready(relay, relayed):
    model, ready = relayed.compile(GRAPH), threading.Event()
    check(model)
    relay.on_request = lambda session, request: session == 1 and request.HasField("compile") and ready.wait(60)
    advise(relay, MOVE_REBALANCE)
    for _ in range(10):
        check(model)
    assert relay.count("execute", 0) == 11
    ready.set()
    eventually(lambda: relay.open == {1})
    check(model)
    assert (relay.count("compile", 1), relay.count("execute", 1)) == (1, 1)


def test_a_client_stays_with_its_tensors_and_moves_once_they_are_gone(relay, relayed):
    model, resident = relayed.compile(GRAPH), relayed.upload(rows(1))
    advise(relay, MOVE_REBALANCE)
    for _ in range(10):
        resident = model.run({0: resident}, keep=True)[2]
        check(model)
    assert (resident.numpy()[0, 1], len(relay.headers)) == (11, 1)
    del resident
    check(model)
    eventually(lambda: relay.open == {1})


def test_a_tensor_that_comes_during_a_move_puts_it_off(relay, relayed):
    model, ready = relayed.compile(GRAPH), threading.Event()
    relay.on_request = lambda session, _: session == 1 and ready.wait(60)
    advise(relay, MOVE_REBALANCE)
    check(model)
    resident = relayed.upload(rows(1))
    ready.set()
    eventually(lambda: not any("move" in thread.name for thread in threading.enumerate()))
    assert model.run({0: resident})[2][0, 0] == 1
    resident.free()
    check(model)
    assert (relay.count("execute", 0), relay.count("execute", 1), len(relay.headers)) == (2, 1, 2)


def test_a_served_model_is_followed_to_other_ports_and_replicas(tmp_path):
    def publish(port, op):
        onnx.save(onnx_model(f"(float[n] {port}) => (y) {{ y = {op}({port}) }}"), tmp_path / "next")
        (tmp_path / "next").replace(tmp_path / "it.onnx")

    publish("old", "Neg")
    with serving(tmp_path / "it.onnx") as (address, _), relaying(address) as relay, gk.connect(relay.address) as client:
        model = client.model("it")
        relay.cut_once("execute")
        assert model.run({"old": [-2]})["y"] == 2
        publish("new", "Relu")
        eventually(lambda: "new" in client.model("it").inputs, seconds=60)
        assert model.run({"new": [-2]})["y"] == 0
        with pytest.raises(gk.InvalidArguments, match=r"the inputs are \['new'\]"):
            model.run({"old": [-2]})


def test_a_client_stays_if_the_next_session_fails(relay, relayed, tmp_path):
    model = relayed.compile(GRAPH)
    relay.backends.append(f"unix:{tmp_path}/nothing")
    advise(relay, MOVE_REBALANCE)
    eventually(lambda: check(model) or (len(relay.headers) > 1 and relay.open == {0}))
    check(model)
    assert relay.count("execute") == relay.count("execute", 0)


def test_a_call_that_a_stopping_server_refuses_goes_to_another(relay, relayed):
    model = relayed.compile(GRAPH)

    def refuse(session, reply):
        if session == 0:
            reply.move, reply.error.reason = MOVE_STOPPING, "UNAVAILABLE"

    relay.on_reply = refuse
    check(model)
    assert relay.count("execute", 1) == 1


def test_asyncio_heals_in_the_same_way(relay):
    async def main():
        async with gk.AsyncClient(relay.address) as client:
            model, resident = await client.compile(GRAPH), await client.upload(rows(1))
            relay.cut_once("execute", 5)
            results = await asyncio.gather(*(model.run({0: rows(1, n)}) for n in range(32)))
            assert [outputs[2][0, 0] for outputs in results] == list(range(32))
            assert relay.count("compile", 1) == 1
            with pytest.raises(gk.TensorLost):
                await resident.numpy()

    asyncio.run(main())


def test_many_addresses_share_the_clients(address):
    with contextlib.ExitStack() as stack:
        relays = [stack.enter_context(relaying(address)) for _ in range(2)]
        for _ in range(30):
            gk.connect(f"ipv4:{relays[0].address},{relays[1].address}").close()
        assert all(relay.headers for relay in relays)


def test_workers_forked_from_a_busy_client_get_right_answers(address):
    script = """
import multiprocessing, sys, threading, graphkiln as gk, numpy as np
client = gk.connect(sys.argv[1])
model = client.compile(gk.Graph([gk.Op(0, "Abs", [gk.LogicalTensor(0, "f32", [])], [gk.LogicalTensor(1)])]))
resident, stop = client.upload(np.float32(-2)), threading.Event()

def work(number):
    try:
        resident.numpy()
    except gk.TensorLost:
        return int(model.run({0: -number}, timeout=30)[1])

def keep_busy():
    while not stop.is_set():
        assert model.run({0: resident})[1] == 2

(busy := threading.Thread(target=keep_busy, daemon=True)).start()
with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
    print(pool.map_async(work, range(6), 1).get(40), busy.is_alive())
stop.set()
busy.join()
"""
    output = subprocess.check_output([sys.executable, "-c", script, address], text=True, timeout=90)
    assert output == f"{list(range(6))} True\n"
