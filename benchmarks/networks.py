"""Networks with seeded weights. Each is written once, over layers that ONNX and PyTorch both provide."""

import itertools

import numpy as np
from onnx import helper, numpy_helper

HIDDEN, HEADS, TOKENS, VOCABULARY = 768, 12, 128, 30_522


class Weights:
    """Seeded noise, so that two builds of a model get the same numbers."""

    def __init__(self, dtype):
        self.dtype, self._random = np.dtype(dtype), np.random.default_rng(0)

    def noise(self, *shape, scale=1.0, mean=0.0):
        return (self._random.standard_normal(shape, np.float32) * np.float32(scale) + mean).astype(self.dtype)

    def weight(self, *shape, scale=None, mean=0.0):
        return self.hold(self.noise(*shape, scale=scale or np.prod(shape[1:] or shape) ** -0.5, mean=mean))

    def hold(self, array):
        raise NotImplementedError


class OnnxLayers(Weights):
    """Values are names, and nodes are spelled as exporters spell them."""

    def __init__(self, dtype):
        super().__init__(dtype)
        self._names, self._nodes, self._constants = map(str, itertools.count()), [], []

    def hold(self, array):
        self._constants.append(numpy_helper.from_array(np.asarray(array), next(self._names)))
        return self._constants[-1].name

    def node(self, kind, *inputs, **attributes):
        self._nodes.append(helper.make_node(kind, inputs, [next(self._names)], **attributes))
        return self._nodes[-1].output[0]

    def model(self, network, feed, batch=None):
        """If `batch` is a name, the inputs' first axis is left open."""
        result = network(self, *feed)
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), (batch or len(array), *array.shape[1:])
            )
            for name, array in feed.items()
        ]
        graph = helper.make_graph(
            self._nodes, "model", inputs, [helper.make_empty_tensor_value_info(result)], self._constants
        )
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 22)])

    def add(self, x, y):
        return self.node("Add", x, y)

    def relu(self, x):
        return self.node("Relu", x)

    def gelu(self, x):
        return self.node("Gelu", x)

    def linear(self, x, weights, bias):
        return self.add(self.node("MatMul", x, self.node("Transpose", weights)), bias)

    def norm(self, x, scale, shift):
        return self.node("LayerNormalization", x, scale, shift)

    def embed(self, table, ids):
        return self.node("Gather", table, ids)

    def conv(self, x, weights, bias, stride, padding):
        return self.node("Conv", x, weights, bias, strides=[stride] * 2, pads=[padding] * 4)

    def max_pool(self, x):
        return self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def mean_pool(self, x):
        return self.node("Flatten", self.node("GlobalAveragePool", x))

    def attend(self, query, key, value):
        def heads(x, order):
            return self.node("Transpose", self.node("Reshape", x, self.hold([0, 0, HEADS, -1])), perm=order)

        scores = self.node("MatMul", heads(query, [0, 2, 1, 3]), heads(key, [0, 2, 3, 1]))
        scaled = self.node("Mul", scores, self.hold(np.array((HIDDEN // HEADS) ** -0.5, self.dtype)))
        mixed = self.node("MatMul", self.node("Softmax", scaled), heads(value, [0, 2, 1, 3]))
        return self.node("Reshape", self.node("Transpose", mixed, perm=[0, 2, 1, 3]), self.hold([0, 0, -1]))


def _linear(layers, x, inputs, outputs):
    return layers.linear(x, layers.weight(outputs, inputs), layers.weight(outputs))


def matmul_gelu(layers, x):
    return layers.gelu(_linear(layers, x, HIDDEN, 4 * HIDDEN))


def attention(layers, query, key, value):
    return layers.attend(query, key, value)


def layer_norm(layers, x):
    return layers.norm(x, layers.weight(HIDDEN, mean=1.0), layers.weight(HIDDEN))


def resnet50(layers, image):
    """Version 1.5, with batch norm folded in."""

    def conv(x, inputs, outputs, size, stride=1):
        return layers.conv(x, layers.weight(outputs, inputs, size, size), layers.weight(outputs), stride, size // 2)

    x, channels = layers.max_pool(layers.relu(conv(image, 3, 64, 7, 2))), 64
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            inner = layers.relu(conv(layers.relu(conv(x, channels, width, 1)), width, width, 3, stride))
            shortcut = x if block else conv(x, channels, 4 * width, 1, stride)
            x, channels = layers.relu(layers.add(conv(inner, width, 4 * width, 1), shortcut)), 4 * width
    return _linear(layers, layers.mean_pool(x), channels, 1000)


def bert_base(layers, ids):
    words = layers.embed(layers.weight(VOCABULARY, HIDDEN, scale=1.0), ids)
    x = layer_norm(layers, layers.add(words, layers.weight(TOKENS, HIDDEN, scale=1.0)))
    for _ in range(12):
        mixed = layers.attend(*[_linear(layers, x, HIDDEN, HIDDEN) for _ in range(3)])
        x = layer_norm(layers, layers.add(x, _linear(layers, mixed, HIDDEN, HIDDEN)))
        x = layer_norm(layers, layers.add(x, _linear(layers, matmul_gelu(layers, x), 4 * HIDDEN, HIDDEN)))
    return x


def _sequences(*names):
    return lambda weights, batch: {name: weights.noise(batch, 4 * TOKENS, HIDDEN) for name in names}


# For each model: the network, and how to make its inputs.
NETWORKS = {
    "matmul-gelu": (matmul_gelu, _sequences("x")),
    "attention": (attention, _sequences("query", "key", "value")),
    "layer-norm": (layer_norm, _sequences("x")),
    "resnet50": (resnet50, lambda weights, batch: {"image": weights.noise(batch, 3, 224, 224)}),
    "bert-base": (
        bert_base,
        lambda _, batch: {"ids": np.random.default_rng(0).integers(0, VOCABULARY, (batch, TOKENS))},
    ),
}
