"""Measure how fast tensors move over loopback, and `map` against resident runs. Exits with 1 if a target is missed."""

import argparse
import contextlib
import itertools
import resource
import statistics
import subprocess
import sys

import numpy as np
from measuring import timed
from workloads import images, resnet50

import graphkiln as gk

TENSOR_BYTES = 256 << 20
LEAST_GIGABYTES_A_SECOND, LEAST_MAP_PERCENT = 1, 95
# A second copy would be 100. The buffers of gRPC and of the heap take up to about 60 MB, at any size of tensor.
MOST_EXTRA_PERCENT = 25


def report(what, value, unit, is_met):
    print(f"{what:<60}{value:8.2f} {unit}{'' if is_met else '  MISSED'}")
    return is_met


@contextlib.contextmanager
def loopback_client():
    command = [sys.executable, "-m", "graphkiln", "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with gk.connect(server.stdout.readline().split()[-1]) as client:
                yield client
        finally:
            server.terminate()


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def transfers(client, rounds):
    """Each round makes a new tensor on the server and a new array here, so first touches of memory count."""
    array, seconds, extra = np.arange(TENSOR_BYTES // 4, dtype=np.int32), {"upload": [], "download": []}, {}
    before = peak_bytes()
    for _ in range(rounds):
        resident, up = timed(client.upload, array)
        extra.setdefault("upload", peak_bytes() - before)
        copy, down = timed(resident.numpy)
        extra.setdefault("download", peak_bytes() - before - TENSOR_BYTES)
        assert all(map(np.array_equal, np.split(copy, 256), np.split(array, 256)))
        seconds["upload"].append(up)
        seconds["download"].append(down)
        del resident, copy
    for way, series in seconds.items():
        rate, percent = TENSOR_BYTES / statistics.median(series) / 1e9, 100 * extra[way] / TENSOR_BYTES
        yield report(f"{way} of 256 MiB", rate, "GB/s", rate >= LEAST_GIGABYTES_A_SECOND)
        yield report(f"{way}: the client's peak memory beside the array", percent, "%", percent <= MOST_EXTRA_PERCENT)


def streams(client, rounds, count=40):
    """The two ways take turns, so that a change in the machine's speed meets both."""
    model, feed = client.compile(gk.load(resnet50())), images(1)
    resident = {name: client.upload(array) for name, array in feed.items()}
    ways = {
        "resident tensors": lambda: all(model.run(resident, keep=True) for _ in range(count)),
        "map, with images streamed": lambda: all(model.map(itertools.repeat(feed, count))),
    }
    np.testing.assert_array_equal(*(list(x.values()) for x in (next(model.map([feed])), model.run(resident))))
    rates = np.array([[count / timed(way)[1] for way in ways.values()] for _ in range(rounds + 1)][1:])
    for name, rate in zip(ways, np.median(rates, 0), strict=True):
        report(f"resnet50: {name}", rate, "images/s", True)
    percent = 100 * np.median(rates[:, 1] / rates[:, 0])
    yield report("resnet50: map's share of the resident rate", percent, "%", percent >= LEAST_MAP_PERCENT)


if __name__ == "__main__":
    parts = {"transfers": transfers, "streams": streams}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with loopback_client() as client:
        verdicts = [
            met for name in parts if options.only in (None, name) for met in parts[name](client, options.rounds)
        ]
    sys.exit(0 if all(verdicts) else 1)
