"""Ways to write a case briefly, and answers that never pass through graphkiln."""

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import graphkiln as gk
from graphkiln_kernels.cpu.target import runnable_targets

SERVE, FENCED = ["-m", "graphkiln", "serve"], [Path(__file__).with_name("fenced.py")]


@contextlib.contextmanager
def serving(*flags, listen="127.0.0.1:0", environment=None, program=SERVE, python=sys.executable):
    """A real `graphkiln serve`. Gives its address and its process."""
    command = [python, *program, "--listen", listen, *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | (environment or {})) as process:
        try:
            yield process.stdout.readline().split()[-1], process
        finally:
            process.terminate()


def python_for(target, config):
    """One whose server can run the target, if there is any."""
    emulated = config.option.arm_python if target.startswith("neon") else None
    return sys.executable if target in runnable_targets() else emulated


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.02)


def assert_close(actual, expected, terms=1):
    """f32 accuracy, against the size of the typical value, for a result that sums `terms` roundings."""
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    if expected.dtype.kind != "f":
        assert actual.dtype == expected.dtype
        np.testing.assert_array_equal(actual, expected)
        return
    assert actual.dtype == np.float32
    finite = np.abs(expected[np.isfinite(expected)]).astype(np.float64)
    tolerance = 1e-6 * np.sqrt(terms)
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * (finite.mean() if finite.size else 0))


class Builder:
    """A oneDNN graph, with the data for its inputs."""

    def __init__(self):
        self.graph, self.feed, self._ids = gk.Graph(), {}, itertools.count()

    def input(self, array, shape=None):
        tensor = gk.LogicalTensor(next(self._ids), gk.DataType.of(array.dtype), array.shape if shape is None else shape)
        self.feed[tensor.id] = array
        return tensor

    def constant(self, array):
        tensor = self.input(array)
        self.graph.constants[tensor.id] = self.feed.pop(tensor.id)
        return tensor

    def op(self, kind, *inputs, outputs=1, name="", dtype="undef", **attributes):
        """Arrays among the inputs become inputs of the graph. `dtype` declares the type of the first result."""
        ports = [self.input(x) if isinstance(x, np.ndarray) else x for x in inputs]
        results = [gk.LogicalTensor(next(self._ids), "undef" if number else dtype) for number in range(outputs)]
        self.graph.add_op(gk.Op(len(self.graph.ops), kind, ports, results, name=name, attributes=attributes))
        return results[0] if outputs == 1 else results

    def run(self, client):
        self.executable = client.compile(self.graph)
        results = list(self.executable.run(self.feed).values())
        return results[0] if len(results) == 1 else results


def run_op(client, kind, *inputs, **attributes):
    builder = Builder()
    builder.op(kind, *inputs, **attributes)
    return builder.run(client)


def onnx_model(text, opset=17, **initializers):
    """A model from ONNX's text syntax. Results need no declared type."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> model {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items())
    return model


def load_model(model):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        return gk.load(path)


def peer_outputs(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


def assert_agrees_with_peer(client, model, *feeds, terms=1):
    executable = client.compile(load_model(model))
    for feed in feeds:
        actual, expected = executable.run(feed), peer_outputs(model, feed)
        assert list(actual) == list(expected)
        for name, array in expected.items():
            assert_close(actual[name], array, terms)
    return executable


def windows_of(x, kernel, strides, dilations, before, after, fill=0.0):
    """`[batch, channel, steps..., taps...]`, in f64."""
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(before, after, strict=True)], constant_values=fill)
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)]
    views = np.lib.stride_tricks.sliding_window_view(padded, spans, range(2, x.ndim))
    return views[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]


def convolve(x, weights, strides, dilations, before, after, groups=1):
    views, count = windows_of(x, weights.shape[2:], strides, dilations, before, after), x.ndim - 2
    summed = ([1, *range(2 + count, views.ndim)], range(1, weights.ndim))
    pairs = zip(np.split(views, groups, 1), np.split(weights.astype(np.float64), groups), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(*pair, summed) for pair in pairs], -1), -1, 1)


def softmax(x, axis=-1):
    weights = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)
