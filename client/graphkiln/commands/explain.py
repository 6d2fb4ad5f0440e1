"""`graphkiln explain`: asks the server, and gathers the answers into one report for text, JSON or a page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from .. import Client, DataType, Error, InvalidArguments, OpKind, Partition
from .._explanation import explain
from ..printing import described
from ..v1.explain_pb2 import ExplainedStage, ExplainedStep, ExplainOptions
from . import explain_page, explain_text, terminal
from .machine import measure_limits
from .models import Model

PROFILE_SECONDS = 1.0
Limits = Mapping[str, float | None]


def explain_model(model: Model, profile: bool, ir: bool, assembly: bool, as_json: bool) -> None:
    options = ExplainOptions(ir=ir, assembly=assembly, profile_seconds=PROFILE_SECONDS * profile)
    with model.writing() as page, model.server.connect() as client:
        report = _report(client, model, options)
        if page:
            page.write(explain_page.render(report).encode(errors="backslashreplace"))
    (terminal.as_json if as_json else explain_text.show)(report)


def _report(client: Client, model: Model, options: ExplainOptions) -> dict[str, Any]:
    ops = {op.id: op for op in model.graph.ops} if model.graph else {}
    parts = client.partition(model.graph) if model.graph else []
    parts = [part for part in parts if ops[part.op_ids[0]].kind is not OpKind.End]
    limits: dict[str, float | None] = {}

    def compiled(part: Partition | None) -> dict[str, Any]:
        if part and any(port.dtype is DataType.undef for port in part.input_ports):
            raise InvalidArguments("the types of its inputs depend on what is not supported")
        executable, feed = model.compile(client, part)
        with model.doubting(feed), terminal.waiting("Profiling" if options.profile_seconds else "Explaining"):
            explanation = explain(executable, feed, options)
            outputs = {str(key): str(port) for key, port in executable.outputs.items()}
            if any(port.shape is None for port in executable.outputs.values()):  # A later stage makes them.
                outputs = {str(key): described(array) for key, array in executable.run(feed).items()}
            if options.profile_seconds and not limits:
                limits.update(measure_limits(client))
        names = {port.id: str(port.key) for port in (*executable.inputs.values(), *executable.outputs.values())}
        return {
            "partition": part and part.id,
            "inputs": {str(key): described(array) for key, array in feed.items()},
            "outputs": outputs,
            "timed_runs": explanation.timed_runs,
            "stages": [_stage(stage, names, limits) for stage in explanation.stages],
        }

    partitions = [
        {"id": part.id, "supported": part.is_supported, "ops": Counter(str(ops[n].kind) for n in part.op_ids)}
        for part in parts
    ]
    executables = [compiled(None)] if all(part.is_supported for part in parts) else []
    for part, entry in zip(parts, partitions, strict=True) if not executables else ():
        try:
            executables += [compiled(part)] if part.is_supported else []
        except Error as error:  # The other partitions are still worth showing.
            entry["problem"] = str(error)
    return {**model.describe(client), "partitions": partitions, "limits": limits, "executables": executables}


def _stage(stage: ExplainedStage, names: Mapping[int, str], limits: Limits) -> dict[str, Any]:
    return {
        "runs": stage.runs,
        "arena_bytes": stage.arena_bytes,
        "constant_bytes": stage.constant_bytes,
        "steps": [_step(step, names, limits) for step in stage.steps],
        "ir": {listing.name: listing.text for listing in stage.ir},
        "assembly": {listing.name: listing.text for listing in stage.assembly},
    }


def _step(step: ExplainedStep, names: Mapping[int, str], limits: Limits) -> dict[str, Any]:
    def ports(numbers: Sequence[int]) -> list[str]:
        return [names[number] for number in numbers if number in names]

    return {
        "kernel": step.kernel,
        "ops": [{"id": op.id, "kind": op.kind, "name": op.name} for op in step.ops],
        "result": step.result,
        "layout": step.layout,
        "after": list(step.after),
        "inputs": ports(step.inputs),
        "outputs": ports(step.outputs),
        "operations": step.operations,
        "bytes": step.bytes,
        "seconds": step.seconds if limits else None,
        "peak": limits.get("int8" if DataType(step.product_type) in (DataType.s8, DataType.u8) else "f32"),
    }
