"""Measure start-up, memory and the cost of a new size. Exits with 1 if a target is missed.

A model is ready when `gk.load` and `client.compile` have returned, with the server running. A whole run is written into
docs/performance.md.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import page
import psutil
from measuring import timed, wait_until_asleep
from peers import open_session
from workloads import add_model_options, chosen_models, minilm, tokens

import graphkiln as gk

COLD_SECONDS, WARM_SECONDS, NEW_SIZE_SECONDS = 5, 0.3, 1e-3
SPARE_BYTES = 300e6
LEAST_LEAD_OVER_TORCH = 10


def quietly(work, *arguments):
    wait_until_asleep()
    return timed(work, *arguments)


@contextlib.contextmanager
def fresh_server(path):
    """A client, the model's executable, and how long that took."""
    with gk.connect() as client:
        client.describe()
        yield client, *quietly(lambda: client.compile(gk.load(path)))


def restart(path):
    with fresh_server(path) as (client, _, seconds):
        assert client.describe().compiles == 0, "the cache on disk was not used"
        return seconds


def measure(name, model, rounds, table):
    """Gives the time from an empty cache, and whether each target was met."""
    path, feed = model.make_file(), [*model.feeds.values()][-1]()
    with tempfile.TemporaryDirectory() as os.environ["GRAPHKILN_CACHE_DIR"]:
        with fresh_server(path) as (_, executable, cold):
            for _ in range(3):
                executable.run(feed)
            weights = executable.constant_bytes
            memory = sum(process.memory_info().rss for process in psutil.Process().children(recursive=True))
        warm, peer = np.median([(restart(path), quietly(open_session, path)[1]) for _ in range(rounds)], axis=0)
    table.add(name, cold, warm, peer, round(weights / 1e6), round(memory / 1e6))
    return cold, {
        f"{name} is ready from an empty cache in {COLD_SECONDS} s": cold < COLD_SECONDS,
        f"{name} is ready from the disk as soon as in ONNX Runtime, or in {WARM_SECONDS} s": warm
        < max(peer, WARM_SECONDS),
        f"{name} takes twice its weights and {SPARE_BYTES / 1e6:.0f} MB": memory < 2 * weights + SPARE_BYTES,
    }


def new_size_seconds():
    """Runs of one size vary by more than the target, so this takes the median over many sizes."""
    gaps = []
    with (
        tempfile.TemporaryDirectory() as os.environ["GRAPHKILN_CACHE_DIR"],
        fresh_server(minilm()) as (client, model, _),
    ):
        for number in np.random.default_rng(0).choice(8 * 512, 150, replace=False):
            feed = {name: client.upload(array) for name, array in tokens(number // 512 + 1, number % 512 + 1).items()}
            first, second = (timed(model.run, feed, keep=True)[1] for _ in range(2))
            gaps.append(first - second)
    return statistics.median(gaps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_options(parser)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--torch", metavar="PYTHON", help="one that has PyTorch, to time torch.compile on ResNet-50")
    options = parser.parse_args()
    figures = ["Empty cache, s", "From the disk, s", "ONNX Runtime, s", "Packed weights, MB", "Server's memory, MB"]
    table, colds, targets = page.Table(["Model"], figures), {}, {}
    for name, model in chosen_models(options).items():
        colds[name], verdicts = measure(name, model, options.rounds, table)
        targets |= verdicts
    if options.torch and "resnet50" in colds:
        seconds = float(subprocess.check_output([options.torch, Path(__file__).with_name("torch_compile.py")]))
        lead = seconds / colds["resnet50"]
        table.conclude(f"From an empty cache, `torch.compile` takes {seconds:.1f} s on ResNet-50, {lead:.1f}x as long.")
        targets[f"resnet50 compiles {LEAST_LEAD_OVER_TORCH} times as fast as in PyTorch"] = lead > LEAST_LEAD_OVER_TORCH
    if not options.pattern:
        seconds = new_size_seconds()
        table.conclude(f"MiniLM's first run at a new size takes {seconds * 1e3:.2f} ms longer than its second.")
        targets[f"a new size costs under {NEW_SIZE_SECONDS * 1e3:.0f} ms"] = seconds < NEW_SIZE_SECONDS
        page.publish("readiness", table.text)
    sys.exit("\n".join(f"MISSED: {target}" for target, is_met in targets.items() if not is_met) or 0)


if __name__ == "__main__":
    main()
