"""Run by test_thin_client.py, in an environment that has only the client's wheel: `thin_client.py ADDRESS`."""

import asyncio
import importlib.resources
import importlib.util
import sys

import ml_dtypes
import numpy as np

import graphkiln as gk
from graphkiln import ops


def refusal(call, *arguments):
    try:
        call(*arguments)
    except gk.Error as error:
        return str(error)
    raise AssertionError(f"{call} was not refused")


assert not any(map(importlib.util.find_spec, ["llvmlite", "onnx", "graphkiln_server", "rich"]))
assert (importlib.resources.files(gk) / "py.typed").is_file()
assert "install the whole of graphkiln" in refusal(gk.connect)
assert "pip install onnx" in refusal(gk.load, "model.onnx")

random = np.random.default_rng(0)
weights, batch = random.standard_normal((300, 40), np.float32), random.standard_normal((9000, 300), np.float32)
graph = ops.graph(y=ops.relu(ops.input("x", "f32", ["n", 300]) @ weights))


def check(outputs, x):
    np.testing.assert_allclose(outputs["y"], np.maximum(np.float64(x) @ weights, 0), atol=1e-3)


with gk.connect(sys.argv[1]) as client:
    model = client.compile(graph)
    for x in (batch, np.asfortranarray(batch), batch[:2].tolist(), batch[:2].astype(ml_dtypes.bfloat16)):
        check(model.run({"x": x}), np.asarray(x, np.float64))
    check(model.run({"x": client.upload(batch[:5])}), batch[:5])
    for n, outputs in enumerate(model.map({"x": batch[:n]} for n in range(9))):
        check(outputs, batch[:n])
    assert "f32[n, 300]" in refusal(model.run, {"x": batch.T})
    assert "float64" in refusal(model.run, {"x": np.zeros((1, 300))})


async def main():
    async with gk.AsyncClient(sys.argv[1]) as client:
        async for outputs in (await client.compile(graph)).map([{"x": batch}]):
            check(outputs, batch)


asyncio.run(main())
