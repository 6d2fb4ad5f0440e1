"""Train an LSTM to follow a moving average of its input, with primitives that are executed by argument index."""

import numpy as np

import graphkiln as gk
from graphkiln import Arg

STEPS, BATCH, CHANNELS, RATE = 12, 32, 16, 0.01
GRADIENTS = {
    Arg.WEIGHTS_LAYER: Arg.DIFF_WEIGHTS_LAYER,
    Arg.WEIGHTS_ITER: Arg.DIFF_WEIGHTS_ITER,
    Arg.BIAS: Arg.DIFF_BIAS,
}

generator = np.random.default_rng(0)
sequence = gk.MemoryDesc([STEPS, BATCH, CHANNELS], "f32", "tnc")
ages = np.subtract.outer(np.arange(STEPS), np.arange(STEPS))
averaging = np.tril(0.1 * 0.7**ages).astype(np.float32)
# One layer, one direction and four gates.
parameters = {
    Arg.WEIGHTS_LAYER: 0.1 * generator.standard_normal((1, 1, CHANNELS, 4, CHANNELS), np.float32),
    Arg.WEIGHTS_ITER: 0.1 * generator.standard_normal((1, 1, CHANNELS, 4, CHANNELS), np.float32),
    Arg.BIAS: np.zeros((1, 1, 4, CHANNELS), np.float32),
}

with gk.connect() as client:
    inputs = {Arg.SRC_LAYER: sequence, **parameters}
    forward = client.primitive("lstm_forward", inputs, [Arg.DST_LAYER, Arg.WORKSPACE], prop_kind="forward_training")
    inputs |= {Arg.WORKSPACE: forward.query(Arg.WORKSPACE), Arg.DIFF_DST_LAYER: sequence}
    backward = client.primitive("lstm_backward", inputs, GRADIENTS.values(), diff_weights_overwrite=True)

    for update in range(101):
        x = generator.uniform(-1, 1, sequence.dims).astype(np.float32)
        given = {Arg.SRC_LAYER: x, **parameters}
        # The workspace holds each step's gates for the backward pass, so it stays on the server.
        results = forward.execute(given, keep=[Arg.WORKSPACE])
        error = results[Arg.DST_LAYER] - np.tensordot(averaging, x, 1)
        gradients = backward.execute(given | {Arg.WORKSPACE: results[Arg.WORKSPACE], Arg.DIFF_DST_LAYER: error})
        for index, gradient in GRADIENTS.items():
            parameters[index] -= RATE * gradients[gradient]
        if update % 20 == 0:
            print(f"update {update}: loss {np.mean(error**2):.6f}")
