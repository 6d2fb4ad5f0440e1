"""Measure start-up, memory and the cost of a new size. Exits with 1 if a target is missed."""

import os
import statistics
import sys
import tempfile
import time

import numpy as np
import psutil
from workloads import MODELS, tokens

import graphkiln as gk

COLD_SECONDS, WARM_SECONDS, NEW_SIZE_SECONDS = 5, 1, 1e-3
SPARE_BYTES = 300e6


def report(what, value, limit, unit):
    print(f"{what:<64}{value:9.2f} {unit:<3} (under {limit:.0f}){'' if value < limit else '  MISSED'}")
    return value < limit


def start(name, path, what, limit):
    """From nothing running to an executable: starting the server, reading the file and compiling."""
    started = time.perf_counter()
    client = gk.connect()
    executable = client.compile(gk.load(path))
    return client, executable, report(f"{name}: ready {what}", time.perf_counter() - started, limit, "s")


def memory(name, executable, feed):
    for _ in range(5):
        executable.run(feed)
    resident = sum(process.memory_info().rss for process in psutil.Process().children(recursive=True))
    what = f"{name}: memory of all server processes, for {executable.constant_bytes / 1e6:.0f} MB of weights"
    return report(what, resident / 1e6, (2 * executable.constant_bytes + SPARE_BYTES) / 1e6, "MB")


def new_sizes(client, executable):
    """Runs of one size vary by more than the target, so this takes the median over many sizes."""
    gaps = []
    for number in np.random.default_rng(0).choice(8 * 512, 150, replace=False):
        feed = {name: client.upload(array) for name, array in tokens(number // 512 + 1, number % 512 + 1).items()}
        moments = [time.perf_counter()]
        for _ in range(2):
            executable.run(feed, keep=True)
            moments.append(time.perf_counter())
        gaps.append(-np.diff(moments, 2)[0])
    return report(
        "minilm: a size's first run less its second", statistics.median(gaps) * 1e3, NEW_SIZE_SECONDS * 1e3, "ms"
    )


def measure(name):
    make_file, feeds = MODELS[name]
    path = make_file()
    with tempfile.TemporaryDirectory() as os.environ["GRAPHKILN_CACHE_DIR"]:
        client, executable, cold = start(name, path, "from an empty cache", COLD_SECONDS)
        with client:
            small = memory(name, executable, [*feeds.values()][-1]())
        client, executable, warm = start(name, path, "after a restart", WARM_SECONDS)
        with client:
            steady = name != "minilm" or new_sizes(client, executable)
            server = client.describe()
    return cold and small and warm and steady and server.compiles == 0


if __name__ == "__main__":
    sys.exit(0 if all([measure(name) for name in ("resnet50", "minilm")]) else 1)  # noqa: C419 - measure all, even after a miss
