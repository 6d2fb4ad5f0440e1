"""Train a small convolutional network with oneDNN's backward ops. Its weights never leave the server.

One graph is a whole step: forward, loss, backward and update. The task is to tell which way an image's stripes run.
"""

import numpy as np

import graphkiln as gk
from graphkiln import ops
from graphkiln.ops import onednn

BATCH, SIDE, FILTERS, CLASSES, RATE, STEPS = 32, 12, 8, 4, 0.1, 100
SAME = {"strides": [1, 1], "dilations": [1, 1], "pads_begin": [1, 1], "pads_end": [1, 1]}
HALVE = {"kernel": [2, 2], "strides": [2, 2], "pads_begin": [0, 0], "pads_end": [0, 0]}
SHAPES = {
    "first": [3, 3, 1, FILTERS],
    "second": [3, 3, FILTERS, FILTERS],
    "dense": [(SIDE // 2) ** 2 * FILTERS, CLASSES],
    "bias": [CLASSES],
}
random = np.random.default_rng(0)


def training_step():
    images, labels = ops.input("images", "f32", [BATCH, SIDE, SIDE, 1]), ops.input("labels", "f32", [BATCH, CLASSES])
    weights = {name: ops.input(name, "f32", shape) for name, shape in SHAPES.items()}

    edges = onednn.relu(onednn.convolution(images, weights["first"], **SAME))
    pooled = onednn.max_pool(edges, **HALVE)
    textures = onednn.relu(onednn.convolution(pooled, weights["second"], **SAME))
    features = onednn.static_reshape(textures, shape=[BATCH, -1], special_zero=False)
    log_odds = onednn.log_softmax(onednn.matmul(features, weights["dense"], weights["bias"]))
    d_log_odds = labels * (-1 / BATCH)
    loss = onednn.reduce_sum(log_odds * d_log_odds, axes=[0, 1])

    d_scores = onednn.log_softmax_backward(d_log_odds, log_odds)
    d_features = onednn.matmul(d_scores, weights["dense"], transpose_b=True)
    halved = [BATCH, SIDE // 2, SIDE // 2, FILTERS]
    d_textures = onednn.relu_backward(textures, onednn.static_reshape(d_features, shape=halved, special_zero=False))
    d_pooled = onednn.convolution_backward_data(d_textures, weights["second"], dst_shape=halved, **SAME)
    d_edges = onednn.relu_backward(edges, onednn.max_pool_backward(edges, d_pooled, **HALVE))
    gradients = {
        "first": onednn.convolution_backward_weights(images, d_edges, weights_shape=SHAPES["first"], **SAME),
        "second": onednn.convolution_backward_weights(pooled, d_textures, weights_shape=SHAPES["second"], **SAME),
        "dense": onednn.matmul(features, d_scores, transpose_a=True),
        "bias": onednn.bias_add_backward(d_scores),
    }
    return ops.graph({f"new {name}": weights[name] - RATE * gradients[name] for name in weights}, loss=loss)


def noisy_stripes():
    classes = random.integers(CLASSES, size=BATCH)
    angles, phases = (classes * np.pi / CLASSES)[:, None, None], random.uniform(0, 2 * np.pi, (BATCH, 1, 1))
    rows, columns = np.mgrid[:SIDE, :SIDE]
    stripes = np.sin(1.5 * (rows * np.cos(angles) + columns * np.sin(angles)) + phases)
    images = stripes + 0.5 * random.standard_normal(stripes.shape)
    return {"images": np.float32(images[..., None]), "labels": np.eye(CLASSES, dtype=np.float32)[classes]}


with gk.connect() as client:
    step = client.compile(training_step())
    weights = {name: client.upload(0.2 * random.standard_normal(shape, np.float32)) for name, shape in SHAPES.items()}
    updates = {f"new {name}": resident for name, resident in weights.items()}
    for number in range(STEPS + 1):
        loss = step.run(noisy_stripes() | weights, into=updates)["loss"]
        if number % 20 == 0:
            print(f"step {number}: loss {loss:.3f}")
