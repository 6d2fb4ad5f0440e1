"""ONNX Runtime and OpenVINO at their best: called in this process, on every core, and OpenVINO for one exact shape."""

import os
import sys

import numpy as np
import onnxruntime

# Without this module, OpenVINO reports nothing to its makers.
sys.modules["openvino_telemetry"] = None
import openvino  # noqa: E402

THREADS = len(os.sched_getaffinity(0))
NAMES = ("ONNX Runtime", "OpenVINO")
VERSIONS = f"ONNX Runtime {onnxruntime.__version__} and OpenVINO {openvino.__version__.partition('-')[0]}"

_CORE = openvino.Core()


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    return onnxruntime.InferenceSession(path, options)


class Peers:
    def __init__(self, path):
        self._path, self._session = path, open_session(path)

    def calls(self, feed):
        model = _CORE.read_model(self._path)
        model.reshape({name: array.shape for name, array in feed.items()})
        # Without the hint it computes in bf16 or f16 where the CPU has them.
        settings = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "f32"}
        request = _CORE.compile_model(model, "CPU", settings).create_infer_request()
        return [
            lambda: self._session.run(None, feed),
            lambda: request.infer(feed, share_inputs=True, share_outputs=True),
        ]

    def error(self, executable, feed):
        """How far the worst of graphkiln's outputs is from ONNX Runtime's, relative to its norm."""
        pairs = zip(executable.run(feed).values(), self._session.run(None, feed), strict=True)
        return np.max([_norm(ours - theirs) / (_norm(theirs) or 1) for ours, theirs in pairs])


def _norm(array):
    """NumPy's own would wake the threads of its BLAS."""
    return np.sqrt(np.square(array, dtype=np.float64).sum())
