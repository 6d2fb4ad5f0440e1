"""Build MatMul + ReLU, compile it once, and run it at two batch sizes."""

import numpy as np

import graphkiln as gk
from graphkiln import ops

random = np.random.default_rng(0)
weights = random.standard_normal((256, 64), np.float32)

graph = ops.graph(y=ops.relu(ops.input("x", "f32", ["batch", 256]) @ weights))
print(graph)

with gk.connect() as client:
    layer = client.compile(graph)
    print(layer, "has", len(layer.kernels), "kernel")
    for batch in (1, 100):
        x = random.standard_normal((batch, 256), np.float32)
        y = layer.run({"x": x})["y"]
        print(f"batch {batch}: shape {y.shape}, within {abs(y - np.maximum(x @ weights, 0)).max():.1e} of NumPy")
