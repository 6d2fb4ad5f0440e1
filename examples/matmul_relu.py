"""Build MatMul + ReLU, compile it once, and run it at two batch sizes."""

import numpy as np

import graphkiln as gk

random = np.random.default_rng(0)
matrix = random.standard_normal((256, 64), np.float32)

src = gk.LogicalTensor(0, "f32", ["batch", 256])
weights = gk.LogicalTensor(1, "f32", [256, 64], property_type="constant")
product, dst = gk.LogicalTensor(2), gk.LogicalTensor(3)  # Their types and shapes are inferred.

graph = gk.Graph()
graph.add_op(gk.Op(0, gk.OpKind.MatMul, [src, weights], [product]))
graph.add_op(gk.Op(1, gk.OpKind.ReLU, [product], [dst]))
graph.finalize()

with gk.connect() as client:
    [partition] = client.partition(graph)
    layer = client.compile(partition, constants={weights.id: matrix})
    print(layer, "has", len(layer.kernels), "kernel")
    for batch in (1, 100):
        x = random.standard_normal((batch, 256), np.float32)
        y = layer.run({src.id: x})[dst.id]
        print(f"batch {batch}: shape {y.shape}, within {abs(y - np.maximum(x @ matrix, 0)).max():.1e} of NumPy")
