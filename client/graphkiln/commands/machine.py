"""What a server's machine can do at best, measured by profiling graphs that do only one thing."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .. import Client, OutOfMemory, Overloaded, ops
from .._explanation import explain
from ..v1.explain_pb2 import ExplainedStep, ExplainOptions

# The best of a few tries counts, as anything else on the machine can only slow one.
TRIES, SECONDS = 3, 0.06
# Enough for each thread to make up for its start, with operands that stay in its caches.
ROWS_A_THREAD, DEPTH, COLUMNS = 384, 512, 512
# Far more than any cache holds.
STREAMED_SHAPE = (32768, 2048)


def measure_limits(client: Client) -> dict[str, float | None]:
    """Operations a second in f32 and in bytes, and bytes a second read from memory. None if the server has no room."""
    rows = ROWS_A_THREAD * min(client.describe().threads, 32)
    weights = np.random.default_rng(0).integers(-63, 64, (DEPTH, COLUMNS), np.int8)
    floats, octets = ops.input("x", "f32", [rows, DEPTH]), ops.input("x", "u8", [rows, DEPTH])
    f32 = _longest_step(client, floats @ weights.astype(np.float32), np.ones((rows, DEPTH), np.float32))
    int8 = _longest_step(client, ops.matmul_integer(octets, weights), np.ones((rows, DEPTH), np.uint8))
    return {"f32": f32.operations / f32.seconds, "int8": int8.operations / int8.seconds, "memory": _bandwidth(client)}


def _bandwidth(client: Client) -> float | None:
    try:
        # The server fills the tensor itself, which spares a remote client the upload.
        with client.compile(ops.graph(y=ops.expand(ops.input("x", "f32", []), STREAMED_SHAPE))) as fill:
            filled = fill.run({"x": np.float32(1)}, keep=True)["y"]
        step = _longest_step(client, ops.input("x", "f32", STREAMED_SHAPE).sum(1), filled)
    except (OutOfMemory, Overloaded):
        return None
    return step.bytes / step.seconds


def _longest_step(client: Client, result: ops.Tensor, x: Any) -> ExplainedStep:
    with client.compile(ops.graph(y=result)) as executable:
        tries = [explain(executable, {"x": x}, ExplainOptions(profile_seconds=SECONDS)) for _ in range(TRIES)]
    seconds = operator.attrgetter("seconds")
    return min((max(each.stages[0].steps, key=seconds) for each in tries), key=seconds)
