"""Time whole models beside ONNX Runtime and OpenVINO, and print the table of docs/performance.md.

The peers are called in this process, in f32, and OpenVINO is compiled for each exact shape.
graphkiln is called over gRPC. They take turns, with a pause in which spinning threads fall asleep.
"""

import argparse
import os
import statistics
import sys
import time
import timeit

import numpy as np
import onnxruntime
from workloads import MODELS

import graphkiln as gk

# Without this module, OpenVINO reports nothing to its makers.
sys.modules["openvino_telemetry"] = None
import openvino  # noqa: E402

THREADS = len(os.sched_getaffinity(0))
PAUSE_SECONDS = 0.3
TURN_SECONDS = 0.3
# Relative, in norm. In a quantised model each rounding that goes the other way spreads through the later layers.
TOLERANCE, QUANTIZED_TOLERANCE = 1e-4, 0.15


def contenders(client, executable, session, path, feed):
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: array.shape for name, array in feed.items()})
    settings = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    resident = {name: client.upload(array) for name, array in feed.items()}
    return [
        lambda: session.run(None, feed),
        lambda: request.infer(feed, share_inputs=True, share_outputs=True),
        lambda: executable.run(resident, keep=True),
        lambda: executable.run(feed),
    ]


def take_turn(call):
    time.sleep(PAUSE_SECONDS)
    repeats = int(TURN_SECONDS / timeit.timeit(call, number=1)) + 2
    return statistics.median(timeit.repeat(call, number=1, repeat=repeats))


def race(client, name, rounds):
    make_file, make_feed, sizes = MODELS[name]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path := make_file(), options)
    executable = client.compile(gk.load(path))
    tolerance = QUANTIZED_TOLERANCE if "int8" in name else TOLERANCE
    for size in sizes:
        feed = make_feed(*size)
        for ours, theirs in zip(executable.run(feed).values(), session.run(None, feed), strict=True):
            if not np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs):
                sys.exit(f"{name} {size} differs from ONNX Runtime")
        calls = contenders(client, executable, session, path, feed)
        times = np.median([[take_turn(call) for call in calls] for _ in range(rounds)], axis=0) * 1e3
        cells = [name, " x ".join(map(str, size)), *(f"{t:.2f}" for t in times), f"{min(times[:2]) / times[2]:.2f}x"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print("| Model | Size | ONNX Runtime | OpenVINO | graphkiln, resident | graphkiln, streamed | Lead, resident |")
    print("|---|---|--:|--:|--:|--:|--:|")
    with gk.connect() as connection:
        for model_name in arguments.models or MODELS:
            race(connection, model_name, arguments.rounds)
