"""Time the GPU engine beside PyTorch, eager and compiled, and print a table in milliseconds.

Inputs and outputs stay on the device, and each time is one call and the wait for its result. PyTorch is
called in this process, with channels last and cuDNN's search. graphkiln is called over gRPC. f32 is true f32 on both.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import torch
from measuring import take_turns
from networks import NETWORKS, OnnxLayers, Weights
from torch_layers import TorchLayers, to_torch

import graphkiln as gk

# For each type: NumPy's, and the greatest error in norm. Two ways of rounding to bf16 drift apart over many layers.
TYPES = {"f32": (np.float32, 1e-4), "bf16": (ml_dtypes.bfloat16, 5e-2)}
MODES = ("default", "reduce-overhead", "max-autotune")
WARM_CALLS, TURN_SECONDS = 5, 0.2


def race(client, name, kind, batch, options):
    """The times of eager PyTorch, of each of its other modes, and of graphkiln."""
    (network, make_feed), (dtype, tolerance) = NETWORKS[name], TYPES[kind]
    feed, device = make_feed(Weights(dtype), batch), {"gpu": "cuda", "cpu": "cpu"}[options.engine]
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(OnnxLayers(dtype).model(network, feed), path := Path(folder, "model.onnx"))
        executable = client.compile(gk.load(path), engine=options.engine)
    module, tensors = TorchLayers(dtype, device).model(network, feed), [to_torch(x, device) for x in feed.values()]
    resident = {port: client.upload(array) for port, array in feed.items()}

    def waited(function):
        def call():
            function(*tensors)
            torch.get_device_module(device).synchronize()

        return call

    torch.compiler.reset()
    functions = [module, *(torch.compile(module, mode=mode, dynamic=False) for mode in options.modes)]
    calls = [*map(waited, functions), lambda: executable.run(resident, keep=True)]
    for call in calls * WARM_CALLS:
        call()
    [ours], theirs = executable.run(resident).values(), module(*tensors).float().cpu().numpy()
    if not (error := np.linalg.norm(ours.astype(np.float32) - theirs) / np.linalg.norm(theirs)) <= tolerance:
        sys.exit(f"{name} in {kind} at batch {batch} differs from PyTorch by {error:.2g}")
    return take_turns(calls, options.rounds, TURN_SECONDS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--types", nargs="+", choices=TYPES, default=list(TYPES))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--modes", nargs="*", choices=MODES, default=MODES, help="of torch.compile")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--engine", choices=["gpu", "cpu"], default="gpu", help="cpu tries this script with no GPU")
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    torch.set_grad_enabled(False)
    titles = ["Model", "Type", "Batch", "Eager", *arguments.modes, "graphkiln", "Lead over eager", "over the best"]
    print("|", " | ".join(titles), "|\n|---|---|" + "--:|" * (len(titles) - 2))
    leads = []
    with gk.connect() as connection:
        for case in itertools.product(arguments.models, arguments.types, arguments.batches):
            *peers, own = times = race(connection, *case, arguments)
            leads.append(min(peers) / own)
            cells = [*map(str, case), *(f"{t:.3f}" for t in times), f"{peers[0] / own:.2f}x", f"{leads[-1]:.2f}x"]
            print("|", " | ".join(cells), "|", flush=True)
    print(f"\nOver the best mode: geomean {statistics.geometric_mean(leads):.2f}x, least {min(leads):.2f}x")
