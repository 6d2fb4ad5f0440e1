"""The layers of networks.py in PyTorch."""

import itertools

import ml_dtypes
import numpy as np
import torch
from networks import HEADS, Weights
from torch.nn import functional


def to_torch(array, device):
    is_bf16 = array.dtype == ml_dtypes.bfloat16
    tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if is_bf16 else torch.from_numpy(array)
    return tensor.to(device, memory_format=torch.channels_last if array.ndim == 4 else torch.contiguous_format)


class TorchLayers(Weights):
    """It records a network as an FX module, as if that had been written in PyTorch."""

    def __init__(self, dtype, device):
        super().__init__(dtype)
        self._device, self._weights, self._graph = device, torch.nn.Module(), torch.fx.Graph()
        self._tracer, self._names = torch.fx.proxy.GraphAppendingTracer(self._graph), itertools.count()

    def hold(self, array):
        name = f"weight{next(self._names)}"
        self._weights.register_parameter(name, torch.nn.Parameter(to_torch(array, self._device), requires_grad=False))
        return torch.fx.Proxy(self._graph.get_attr(name), self._tracer)

    def model(self, network, feed):
        inputs = [torch.fx.Proxy(self._graph.placeholder(name), self._tracer) for name in feed]
        self._graph.output(network(self, *inputs).node)
        return torch.fx.GraphModule(self._weights, self._graph)

    add, relu, gelu, linear, conv = map(
        staticmethod, (torch.add, torch.relu, functional.gelu, functional.linear, functional.conv2d)
    )

    def norm(self, x, scale, shift):
        return functional.layer_norm(x, scale.shape, scale, shift)

    def embed(self, table, ids):
        return functional.embedding(ids, table)

    def max_pool(self, x):
        return functional.max_pool2d(x, 3, 2, 1)

    def mean_pool(self, x):
        return x.mean((2, 3))

    def attend(self, *operands):
        heads = (x.unflatten(-1, (HEADS, -1)).transpose(1, 2) for x in operands)
        return functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
