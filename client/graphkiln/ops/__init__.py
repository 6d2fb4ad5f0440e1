"""Build graphs as you would compute with NumPy.

    x = ops.input("x", "f32", ["batch", 256])
    graph = ops.graph(y=ops.relu(x @ weights + bias))

ONNX's operators are functions here, oneDNN's kinds are in `ops.onednn`, and ONNX Runtime's are in `ops.microsoft`.
They only record what is asked. The server infers shapes and applies the rules, when the graph is compiled.
"""

from . import microsoft, onednn
from ._graphs import graph, include
from ._tensor import Operand, Tensor, constant, input
from .onnx import *  # noqa: F403 - the generated functions

__all__ = ["Operand", "Tensor", "constant", "graph", "include", "input", "microsoft", "onednn"]
