"""Single ops: one of each family, small and large, and matmuls and convolutions of random shapes."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import networks
import numpy as np
import onnx
from networks import HIDDEN, OnnxLayers

# The sweep keeps a draw if a plain machine, with these rates, would take between these times.
OPERATIONS_A_SECOND, BYTES_A_SECOND = 400e9, 30e9
SHORTEST_SECONDS, LONGEST_SECONDS = 0.7e-3, 12e-3


class Case(NamedTuple):
    name: str
    network: Callable
    shapes: list  # Of the inputs.

    def save(self, path):
        """Gives the inputs."""
        layers = OnnxLayers(np.float32)
        feed = {f"x{number}": layers.noise(*shape) for number, shape in enumerate(self.shapes)}
        onnx.save(layers.model(self.network, feed), path)
        return feed


def spelled(shape):
    return "x".join(map(str, shape))


def _op(kind, *constants, **attributes):
    return lambda layers, *inputs: layers.node(kind, *inputs, *map(layers.hold, constants), **attributes)


def _weighted(kind, *shapes, **attributes):
    return lambda layers, x: layers.node(kind, x, *itertools.starmap(layers.weight, shapes), **attributes)


def _resize(layers, x):
    return layers.node("Resize", x, "", layers.hold(np.float32([1, 1, 2, 2])), mode="linear")


def _gather(layers, x):
    return layers.node("Gather", x, layers.hold(np.random.default_rng(0).integers(0, 128, 512)), axis=1)


def _bytes_matmul(layers, x):
    """Seven bits of weight, as ONNX Runtime saturates with more on some CPUs."""
    weights = np.random.default_rng(0).integers(-64, 64, (HIDDEN, HIDDEN), np.int8)
    quantized = layers.node("QuantizeLinear", x, layers.hold(np.float32(1 / 32)), layers.hold(np.uint8(128)))
    sums = layers.node("MatMulInteger", quantized, layers.hold(weights), layers.hold(np.uint8(128)))
    return layers.node("Cast", sums, to=onnx.TensorProto.FLOAT)


_ROWS, _IMAGES = [(1, 128, HIDDEN), (8, 512, HIDDEN)], [(1, 64, 28, 28), (8, 64, 112, 112)]

# For each family: the network, its number of inputs, and their small and large shape.
_FAMILIES = {
    "matmul": (_weighted("MatMul", (HIDDEN, HIDDEN)), 1, _ROWS),
    "matmul, int8": (_bytes_matmul, 1, _ROWS),
    "matmul, batched": (_op("MatMul"), 2, [(12, 64, 64), (48, 256, 256)]),
    "attention": (networks.attention, 3, _ROWS),
    "convolution, 1x1": (_weighted("Conv", (128, 64, 1, 1)), 1, _IMAGES),
    "convolution, 3x3": (_weighted("Conv", (64, 64, 3, 3), pads=[1] * 4), 1, _IMAGES),
    "convolution, depthwise": (_weighted("Conv", (64, 1, 3, 3), pads=[1] * 4, group=64), 1, _IMAGES),
    "convolution, transposed": (_weighted("ConvTranspose", (64, 16, 2, 2), strides=[2, 2]), 1, _IMAGES),
    "max pool": (OnnxLayers.max_pool, 1, _IMAGES),
    "resize": (_resize, 1, [(1, 64, 28, 28), (8, 64, 56, 56)]),
    "add": (OnnxLayers.add, 2, _ROWS),
    "gelu": (OnnxLayers.gelu, 1, _ROWS),
    "softmax": (_op("Softmax"), 1, _ROWS),
    "layer norm": (networks.layer_norm, 1, _ROWS),
    "sum of rows": (_op("ReduceSum", [1]), 1, _ROWS),
    "transpose": (_op("Transpose", perm=[0, 2, 1]), 1, _ROWS),
    "concat": (_op("Concat", axis=2), 2, _ROWS),
    "gather": (_gather, 1, _ROWS),
}
FAMILIES = [
    Case(name, network, [shape] * count) for name, (network, count, shapes) in _FAMILIES.items() for shape in shapes
]


def _extent(random, least, most):
    """Evenly spread in its logarithm. Half of the larger ones are a multiple of 16, as designers like them."""
    extent = int(math.exp(random.uniform(math.log(least), math.log(most + 1))))
    return extent - extent % 16 if extent > 16 and random.random() < 0.5 else extent


def _matmul(random):
    """Also gives its multiply-adds and the elements that it touches. Two in three have constant weights."""
    rows, depth, columns = _extent(random, 1, 8192), _extent(random, 16, 8192), _extent(random, 16, 8192)
    batch = 1 if (is_constant := random.random() < 2 / 3) else _extent(random, 1, 64)
    left, right = (batch, rows, depth), (batch, depth, columns)
    if is_constant:
        case = Case(
            f"matmul {spelled(left[1:])} by weights {spelled(right[1:])}", _weighted("MatMul", right[1:]), [left]
        )
    else:
        case = Case(f"matmul {spelled(left)} by input {spelled(right)}", _op("MatMul"), [left, right])
    return case, math.prod(left) * columns, math.prod(left) + math.prod(right) + batch * rows * columns


def _convolution(random):
    """Likewise. One in eight is depthwise, and one in eight has a few groups."""
    batch, height, width = _extent(random, 1, 16), _extent(random, 7, 224), _extent(random, 7, 224)
    inputs, outputs = _extent(random, 3, 1024), _extent(random, 8, 1024)
    size, stride = int(random.choice([1, 1, 3, 3, 3, 5, 7])), int(random.choice([1, 1, 1, 2]))
    groups = int(random.choice([1, inputs, 2 ** random.integers(1, 6)], p=[6 / 8, 1 / 8, 1 / 8]))
    outputs = inputs if groups == inputs else outputs
    inputs, outputs = (math.ceil(count / groups) * groups for count in (inputs, outputs))
    image, weights = (batch, inputs, height, width), (outputs, inputs // groups, size, size)
    pixels = batch * math.ceil(height / stride) * math.ceil(width / stride)
    network = _weighted("Conv", weights, [outputs], strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
    case = Case(f"convolution {spelled(image)} by {spelled(weights)}, stride {stride}", network, [image])
    return case, pixels * math.prod(weights), math.prod(image) + math.prod(weights) + pixels * outputs


def drawn(seed, number):
    """The same two numbers give the same case on every machine."""
    random = np.random.default_rng([seed, number])
    while True:
        case, multiply_adds, elements = (_matmul, _convolution)[number % 2](random)
        if (
            SHORTEST_SECONDS
            < max(2 * multiply_adds / OPERATIONS_A_SECOND, 4 * elements / BYTES_A_SECOND)
            < LONGEST_SECONDS
        ):
            return case
