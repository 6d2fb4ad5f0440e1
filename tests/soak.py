"""Many clients doing everything at once, for a long time. No answer may be wrong, and memory must level off.

python tests/soak.py --minutes 20
"""

import argparse
import collections
import contextlib
import functools
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

import graphkiln as gk
from graphkiln.v1.graph_pb2 import DATA_TYPE_U8, Tensor
from graphkiln.v1.service_pb2 import Cancel, UploadRequest
from loads import SPREAD, RawSession, graph_of, spread, watched
from support import eventually, softmax

WIDTH, WORDS = 128, 500
NETWORK = """(int64[batch, length] ids) => (y) {
    x = Gather(table, ids) h = MatMul(x, weights) t = Transpose<perm=[0, 2, 1]>(x) s = MatMul(h, t)
    p = Softmax<axis=-1>(s) y = MatMul(p, x)
}"""
# Small, so that both caches fill and evict.
FLAGS = ["--max-memory-cache-bytes", "16MiB", "--max-disk-cache-bytes", "16MiB", "--max-arena-idle-seconds", 2]
# Between the third quarter of a run and the last.
MOST_GROWTH = 1.1
# Results are means of numbers under 1, and any two sentences' differ by a thousand times as much.
TOLERANCE = 2e-6


class Network:
    def __init__(self, seed):
        generator = np.random.default_rng(seed)
        self.table, self.weights = (generator.standard_normal((n, WIDTH), np.float32) / 8 for n in (WORDS, WIDTH))
        self.graph = graph_of(NETWORK, table=self.table, weights=self.weights)

    def answer(self, ids):
        x = self.table[ids].astype(np.float64)
        return softmax(x @ self.weights @ x.transpose(0, 2, 1)) @ x

    def check(self, ids, result, answer=None):
        answer = self.answer(ids) if answer is None else answer
        assert result.shape == answer.shape
        assert np.abs(result - answer).max() < TOLERANCE

    @functools.cached_property
    def known(self):
        """Calls whose answers are ready, so that clients can ask faster than the server answers."""
        return [(ids, self.answer(ids)) for ids in np.random.default_rng(0).integers(0, WORDS, (64, 1, 128))]


class User:
    """Each action checks what it gets. An error that it does not expect ends the soak."""

    def __init__(self, server, seed, shared):
        self.number, self.server, self.random, self.network = seed, server, np.random.default_rng(seed), shared
        self.connect()

    def connect(self):
        self.client = self.server.connect()
        self.model = self.client.compile(self.network.graph)

    def ids(self, batch=1, length=128):
        return self.random.integers(0, WORDS, (batch, length))

    def usual_shape(self):
        for number in self.random.integers(len(self.network.known), size=20):
            ids, answer = self.network.known[number]
            self.network.check(ids, self.model.run({"ids": ids})["y"], answer)

    def new_shape(self):
        ids = self.ids(*self.random.integers(1, [4, 200]))
        self.network.check(ids, self.model.run({"ids": ids})["y"])

    def resident_tensors(self):
        kept = self.model.run({"ids": self.client.upload(ids := self.ids(2))}, keep=True)
        self.network.check(ids, kept["y"].numpy())

    def bad_index(self):
        with contextlib.suppress(gk.InvalidArguments):
            self.model.run({"ids": self.ids() + WORDS})
            raise AssertionError("an index out of range was accepted")

    def timeout(self):
        with contextlib.suppress(gk.DeadlineExceeded):
            ids = self.ids(2, 500)
            self.network.check(ids, self.model.run({"ids": ids}, timeout=self.random.uniform(0.001, 0.05))["y"])

    def compile(self):
        network, timeout = Network(self.random.integers(1 << 30)), self.random.choice([0.05, 600])
        with contextlib.suppress(gk.DeadlineExceeded), self.client.compile(network.graph, timeout=timeout) as model:
            network.check(ids := self.ids(2, 9), model.run({"ids": ids})["y"])

    def drop_a_connection(self):
        """With an upload and two long calls under way, one of them cancelled."""
        with RawSession(self.server.address) as session:
            request = session.execution(graph_of(SPREAD))(*spread(50_000, 50_000).values())
            session.send(1, upload=UploadRequest(tensor=Tensor(data_type=DATA_TYPE_U8, dims=[1 << 22]), chunk=b"1"))
            for number in (2, 3):
                session.send(number, execute=request)
            session.send(2, cancel=Cancel())
            assert next(session.replies).error.reason in ("CANCELLED", "")

    def reconnect(self):
        self.client.close()
        self.connect()

    def run(self, until):
        """Users begin with different actions, so that even a short run has them all."""
        actions = [self.usual_shape, self.new_shape, self.resident_tensors, self.bad_index]
        actions += [self.timeout, self.drop_a_connection, self.reconnect, self.compile]
        weights, done = np.array([400, 350, 120, 40, 40, 15, 25, 10]), collections.Counter()
        with contextlib.ExitStack() as stack:
            stack.callback(lambda: self.client.close())
            action = actions[self.number % len(actions)]
            while not done or time.monotonic() < until:
                action()
                done[action.__name__] += 1
                action = actions[self.random.choice(len(actions), p=weights / weights.sum())]
        return done


def soak(server, clients, seconds):
    """What was done, and the server's resident bytes through the run."""
    shared, sizes = Network(0), []
    with ThreadPoolExecutor(clients) as pool:
        users = list(pool.map(lambda seed: User(server, seed, shared), range(clients)))
        results = [pool.submit(user.run, time.monotonic() + seconds) for user in users]
        while not all(result.done() for result in results):
            time.sleep(0.25)
            sizes.append(server.process.memory_info().rss)
            assert server.process.status() != psutil.STATUS_ZOMBIE
            for result in filter(lambda result: result.done(), results):
                result.result()
    assert server.is_healthy()
    # With every client gone, only the first arena and the memory cache are left.
    eventually(lambda: server.metric("sessions") == 0 and server.metric("reserved_bytes") <= (64 + 16) << 20, 60)
    return sum((result.result() for result in results), collections.Counter()), sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--clients", type=int, default=32)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, watched("--cache-dir", folder, *FLAGS) as server:
        done, sizes = soak(server, options.clients, 60 * options.minutes)
        print(f"{dict(done)}, of which {server.metric('batched_calls_total'):.0f} ran in batches")
    quarters = [statistics.median(part) / 1e6 for part in np.array_split(sizes, 4)]
    print("Resident MB in each quarter:", *(f"{size:.0f}" for size in quarters))
    return int(quarters[3] > MOST_GROWTH * quarters[2])


if __name__ == "__main__":
    sys.exit(main())
