"""Race the LSTM primitive against ONNX Runtime, and sparse matmul against SciPy. Our tensors are resident."""

import statistics
import time

import numpy as np
import onnx
import onnxruntime
import scipy.sparse

import graphkiln as gk
from graphkiln import Arg

LSTMS = [(100, 1, 128), (100, 1, 512), (50, 32, 256), (50, 64, 512)]  # Steps, batch and channels.
MATRICES = [(200_000, 16, 1), (100_000, 10, 16), (4096, 40, 64), (4096, 200, 256)]  # Size, values a row, dense width.
REPEATS = 9

generator = np.random.default_rng(0)


def random(*shape):
    return generator.standard_normal(shape, np.float32)


def milliseconds(function, *arguments, **options):
    times = []
    for _ in range(1 + REPEATS):
        started = time.perf_counter()
        function(*arguments, **options)
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times[1:])


def report(what, ours, theirs, peer):
    print(f"{what:<52}{ours:8.2f} ms{theirs:8.2f} ms for {peer:<13}{theirs / ours:5.2f}x", flush=True)


def peer_lstm(w, u):
    """ONNX keeps the gates in the order i, o, f, c, and its weights the other way round."""
    header = '<ir_version: 10, opset_import: ["": 17]> model (float[steps, batch, channels] x) => (y)'
    model = onnx.parser.parse_model(f"{header} {{ y = LSTM<hidden_size={w.shape[-1]}>(x, w, u) }}")
    for name, weights in (("w", w), ("u", u)):
        turned = weights[0, 0][:, [0, 3, 1, 2]].reshape(w.shape[-1], -1).T
        model.graph.initializer.append(onnx.numpy_helper.from_array(turned[None], name))
    return onnxruntime.InferenceSession(model.SerializeToString())


def race_lstm(client, steps, batch, channels):
    x, (w, u) = random(steps, batch, channels), random(2, 1, 1, channels, 4, channels) / channels**0.5
    session = peer_lstm(w, u)
    theirs, expected = milliseconds(session.run, None, {"x": x}), session.run(None, {"x": x})[0][:, 0]
    del session  # Its threads spin.
    inputs, weights = {Arg.SRC_LAYER: client.upload(x)}, {Arg.WEIGHTS_LAYER: w, Arg.WEIGHTS_ITER: u}
    lstm = client.primitive("lstm_forward", inputs, [Arg.DST_LAYER], constants=weights)
    np.testing.assert_allclose(lstm.execute(inputs)[Arg.DST_LAYER], expected, atol=1e-4)
    what = f"LSTM, {steps} steps, batch {batch}, {channels} channels"
    report(what, milliseconds(lstm.execute, inputs, keep=True), theirs, "ONNX Runtime")


def race_sparse(client, size, in_row, width):
    matrix = scipy.sparse.random_array((size, size), density=in_row / size, format="csr", dtype="f", rng=0)
    here = gk.Memory.from_scipy(matrix)
    there = gk.Memory(here.desc, *map(client.upload, here.buffers))
    for what, pair in (("CSR @ dense", (matrix, random(size, width))), ("dense @ CSR", (random(width, size), matrix))):
        resident = (there if operand is matrix else client.upload(operand) for operand in pair)
        inputs = dict(zip((Arg.SRC, Arg.WEIGHTS), resident, strict=True))
        product = client.primitive("matmul", inputs, [Arg.DST])
        np.testing.assert_allclose(product.execute(inputs)[Arg.DST], pair[0] @ pair[1], atol=1e-3)
        ours, theirs = milliseconds(product.execute, inputs, keep=True), milliseconds(lambda a, b: a @ b, *pair)
        report(f"{what}, {size} rows of {in_row} values, width {width}", ours, theirs, "SciPy")


if __name__ == "__main__":
    with gk.connect() as client:
        for case in LSTMS:
            race_lstm(client, *case)
        for case in MATRICES:
            race_sparse(client, *case)
