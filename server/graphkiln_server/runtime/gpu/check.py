"""A few kernels that a GPU must get right, by the CPU's account, before it serves anybody."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from graphkiln import ops
from graphkiln.errors import Internal
from graphkiln.graph import Graph
from graphkiln.ops import onnx
from graphkiln.types import DataType

from ...compiler.job import Bound, Request
from ..arrays import Array
from ..cancellation import Cancellation
from ..engine import Engine
from ..memory import Buffer

if TYPE_CHECKING:
    from ..registry import Registry

# The greatest error, as a part of the greatest value.
TOLERANCES = {DataType.f32: 1e-5, DataType.bf16: 2e-2, DataType.s32: 0}


def _cases() -> tuple[Graph, dict[str, NDArray[Any]]]:
    random, feed = np.random.default_rng(0), dict[str, NDArray[Any]]()

    def given(dtype: DataType, *shape: int, scale: float = 1) -> ops.Tensor:
        feed[name := f"x{len(feed)}"] = (random.standard_normal(shape) * scale).astype(dtype.numpy)
        return ops.input(name, dtype, shape)

    f32, bf16, s8 = DataType.f32, DataType.bf16, DataType.s8
    query, key, value = (given(bf16, 2, 40, 32, scale=0.5) for _ in range(3))
    graph = ops.graph(
        convolution=onnx.relu(onnx.conv(given(f32, 1, 16, 5, 5), given(f32, 24, 16, 3, 3), pads=(1,) * 4)),
        matmul=onnx.gelu(given(bf16, 64, 1024) @ given(bf16, 1024, 64)),
        integer_matmul=onnx.matmul_integer(given(s8, 9, 48, scale=30), given(s8, 48, 20, scale=30)),
        attention=onnx.softmax(query @ key.mT) @ value,
        layer_norm=onnx.layer_normalization(given(f32, 9, 100), given(f32, 100)),
    )
    return graph, feed


def check_engine(engine: Engine, registry: Registry) -> None:
    graph, feed = _cases()
    sources, results = graph.ports()
    inputs = {
        port.id: Array(port.dtype, array.shape, Buffer.holding(array.tobytes(), "the GPU's check"))
        for port in sources
        if (array := feed.get(port.name)) is not None
    }
    constants = {n: Bound.of(DataType.of(x.dtype), x.shape, x.tobytes()) for n, x in graph.constants.items()}

    def run(chosen: Engine) -> dict[int, Array]:
        key, cancellation = "check-" + registry.key_of(chosen, b""), Cancellation()
        executable = registry.compile(chosen, key, lambda: Request(graph, constants, {}), cancellation)
        sizing = executable.size_for(inputs, {})
        assert sizing is not None
        return executable.run(inputs, sizing, cancellation)

    # The first run starts each kernel, the second makes a CUDA graph, and the third gives that other buffers.
    expected, runs = run(registry.cpu), [run(engine) for _ in range(3)]
    for port in results:
        right, *found = (x[port.id].buffer.bytes.view(x[port.id].dtype.numpy).astype(float) for x in (expected, *runs))
        error = np.abs(np.array(found) - right).max() / np.abs(right).max()
        if not error <= TOLERANCES[expected[port.id].dtype]:
            raise Internal(f"{engine.name} will not serve, as its {port.name} differs from the CPU's by {error:.2g}")
