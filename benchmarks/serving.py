"""Requests per second under load, beside ONNX Runtime behind a lean gRPC server. Exits with 1 if a target is missed.

Each client sends MiniLM one sentence after another, of seeded lengths. The baseline is tried with one
thread for each request and with all of them, and its better result counts. A tiny graph's round trip
is timed beside a bare echo.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import pickle
import statistics
import sys
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from workloads import minilm, tokens

import graphkiln as gk

THREADS = len(os.sched_getaffinity(0))
SHORTEST, LONGEST = 8, 256
LEAD, ROUND_TRIP_SECONDS, ECHOES = 1.15, 0.5e-3, 1.5
OPTIONS = [("grpc.enable_http_proxy", 0)]


def serve(address, path, threads, ready):
    """With no model, it echoes."""
    answer, workers = lambda data: data, 1
    if path:
        import onnxruntime  # noqa: PLC0415 - only this process needs it

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, workers = threads, THREADS // threads
        session = onnxruntime.InferenceSession(path, options)
        answer = lambda data: pickle.dumps(session.run(None, pickle.loads(data)))  # noqa: E731
    handlers = {"Run": grpc.unary_unary_rpc_method_handler(lambda data, _: answer(data))}
    server = grpc.server(ThreadPoolExecutor(workers), [grpc.method_handlers_generic_handler("Peer", handlers)])
    server.add_insecure_port(address)
    server.start()
    ready.set()
    server.wait_for_termination()


@contextlib.contextmanager
def peer(path=None, threads=1):
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        address, ready = f"unix:{folder}/socket", context.Event()
        process = context.Process(target=serve, args=(address, path, threads, ready), daemon=True)
        process.start()
        ready.wait()
        with grpc.insecure_channel(address, OPTIONS) as channel:
            yield channel.unary_unary("/Peer/Run")
        process.kill()


def load(call, feeds, clients, seconds):
    """Requests per second, and the 99th percentile of latency. Every side takes the same requests in the same order."""
    requests, started = itertools.cycle(feeds), time.perf_counter()

    def client(_):
        latencies = []
        while (before := time.perf_counter()) < started + seconds:
            call(next(requests))
            latencies.append(time.perf_counter() - before)
        return latencies

    with ThreadPoolExecutor(clients) as pool:
        latencies = np.concatenate(list(pool.map(client, range(clients))))
    return len(latencies) / (time.perf_counter() - started), np.percentile(latencies, 99)


def throughput(client, arguments):
    feeds = [tokens(1, int(length)) for length in np.random.default_rng(0).integers(SHORTEST, LONGEST + 1, 128)]
    model = client.compile(gk.load(path := minilm()))
    with contextlib.ExitStack() as stack:
        calls = {"graphkiln": lambda feed: list(model.run(feed).values())}
        for threads in sorted({1, THREADS}):
            run = stack.enter_context(peer(path, threads))
            calls[f"ONNX Runtime, {threads} per request"] = lambda feed, run=run: pickle.loads(run(pickle.dumps(feed)))
        for feed in feeds[:8]:
            ours, theirs, *_ = (call(feed)[0] for call in calls.values())
            if not np.linalg.norm(ours - theirs) <= 1e-4 * np.linalg.norm(theirs):
                sys.exit("graphkiln differs from ONNX Runtime")
        rounds = [
            [load(call, feeds, arguments.clients, arguments.seconds) for call in calls.values()]
            for _ in range(arguments.rounds)
        ]
    rates, latencies = np.median(rounds, axis=0).T
    for name, rate, latency in zip(calls, rates, latencies, strict=True):
        print(f"{name:<32}{rate:8.1f} requests/s   p99 {latency * 1e3:6.1f} ms")
    print(f"Lead with {arguments.clients} clients: {(lead := rates[0] / max(rates[1:])):.2f}x (at least {LEAD})")
    return lead >= LEAD


def round_trip(client, arguments):
    source = gk.LogicalTensor(0, "f32", [16])
    model, feed = client.compile(gk.Graph([gk.Op(0, "ReLU", [source], [gk.LogicalTensor(1)])])), {0: np.ones(16, "f")}
    with peer() as echo:
        calls = [lambda: model.run(feed), lambda: echo(bytes(64))]
        rounds = [
            [statistics.median(timeit.repeat(call, number=1, repeat=1000)) for call in calls]
            for _ in range(arguments.rounds)
        ]
    ours, bare = np.median(rounds, axis=0)
    print(f"A tiny graph's round trip: {ours * 1e3:.3f} ms, or {ours / bare:.2f} bare echoes of {bare * 1e3:.3f} ms")
    return ours < max(ROUND_TRIP_SECONDS, ECHOES * bare)


if __name__ == "__main__":
    parts = {"throughput": throughput, "round-trip": round_trip}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with gk.connect() as connection:
        met = [parts[name](connection, options) for name in options.parts or parts]
    sys.exit(0 if all(met) else 1)
