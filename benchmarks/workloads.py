"""The models that the benchmarks run, and inputs for them."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper

FOLDER = Path(tempfile.gettempdir(), "graphkiln-benchmarks")


def resnet50():
    """ResNet-50 v1.5 as exporters write it, with batch norm folded in. The weights are seeded noise."""
    random, names, nodes, weights = np.random.default_rng(0), map(str, itertools.count()), [], []

    def node(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [next(names)], **attributes))
        return nodes[-1].output[0]

    def weight(*shape):
        values = random.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:] or shape)))
        weights.append(numpy_helper.from_array(values, next(names)))
        return weights[-1].name

    def conv(x, inputs, outputs, size, stride=1):
        return node(
            "Conv", x, weight(outputs, inputs, size, size), weight(outputs), strides=[stride] * 2, pads=[size // 2] * 4
        )

    x = node("MaxPool", node("Relu", conv("image", 3, 64, 7, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = 64
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            inner = node("Relu", conv(node("Relu", conv(x, channels, width, 1)), width, width, 3, stride))
            shortcut = x if block else conv(x, channels, 4 * width, 1, stride)
            x, channels = node("Relu", node("Add", conv(inner, width, 4 * width, 1), shortcut)), 4 * width
    x = node("Gemm", node("Flatten", node("GlobalAveragePool", x)), weight(1000, channels), weight(1000), transB=1)

    shapes = {"image": ["batch", 3, 224, 224], x: ["batch", 1000]}
    image, logits = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()
    )
    graph = helper.make_graph(nodes, "resnet50", [image], [logits], weights)
    FOLDER.mkdir(exist_ok=True)
    onnx.save(
        helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)]), FOLDER / "resnet50.onnx"
    )
    return FOLDER / "resnet50.onnx"


def images(batch):
    return {"image": np.random.default_rng(batch).standard_normal((batch, 3, 224, 224), np.float32)}


def minilm(name="model"):
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(1000, 30_000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


# For each model: how to get its file, how to make its inputs, and the sizes to time.
MODELS = {
    "resnet50": (resnet50, images, [(1,), (3,), (8,)]),
    "minilm": (minilm, tokens, [(1, 16), (1, 128), (3, 47), (8, 128), (2, 500)]),
    "minilm-int8": (lambda: minilm("model_quantized"), tokens, [(1, 16), (1, 128), (8, 128)]),
}
