"""Print the seconds that `torch.compile` takes on ResNet-50, on the CPU, in its default mode, from an empty cache."""

import os
import tempfile
import time

import numpy as np
import torch
from networks import NETWORKS, Weights
from torch_layers import TorchLayers, to_torch

if __name__ == "__main__":
    network, make_feed = NETWORKS["resnet50"]
    feed = make_feed(Weights(np.float32), 1)
    module, image = TorchLayers(np.float32, "cpu").model(network, feed), to_torch(feed["image"], "cpu")
    # It keeps precompiled headers in the folder for temporary files, whatever its own cache is.
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        tempfile.tempdir = os.environ["TMPDIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        started = time.perf_counter()
        torch.compile(module)(image)
        print(time.perf_counter() - started)
