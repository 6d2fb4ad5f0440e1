"""Writes the op reference from the ops' own signatures and docstrings."""

from __future__ import annotations

import inspect
import sys
from pathlib import Path

from graphkiln.arguments import PRIMITIVE_DOMAIN
from graphkiln.types import OpKind

from .schema import SCHEMAS, Schema

INTRODUCTION = """\
# Ops

`python3 dev.py generate` writes this page from the ops' definitions. Optional inputs are in brackets, and attributes
show their defaults. [Numbers](numbers.md) says which data types run.

An ONNX operator that is not listed also runs if the onnx package defines it as a function of operators that do. Among
those are the losses, the windows, LinearAttention and CenterCropPad.
"""


def _row(name: str, schema: Schema) -> str:
    def port(parameter: inspect.Parameter) -> str:
        if parameter.kind is parameter.VAR_POSITIONAL:
            return f"{parameter.name}..."
        return parameter.name if parameter.default is parameter.empty else f"[{parameter.name}]"

    attributes = (name if p.default is p.empty else f"{name}={p.default!r}" for name, p in schema.attributes.items())
    meaning = " ".join((schema.function.__doc__ or "").split()).replace("|", "\\|")
    return f"| {name} | {', '.join(map(port, schema.inputs))} | {', '.join(attributes)} | {meaning} |"


def reference() -> str:
    onednn, onnx, primitives = [], [], []
    for key, versions in SCHEMAS.items():
        for schema in sorted(versions, key=lambda schema: schema.since):
            if isinstance(key, OpKind):
                onednn.append(_row(key.name, schema))
            elif key[0] == PRIMITIVE_DOMAIN:
                primitives.append(_row(key[1], schema))
            else:
                onnx.append(_row(f"{'.'.join(filter(None, key))} {schema.since}", schema))

    def table(title: str, first_column: str, rows: list[str]) -> str:
        heading = f"| {first_column} | Inputs | Attributes | Meaning |"
        return "\n".join(
            [f"\n## {title}\n", heading, "|---|---|---|---|", *sorted(rows, key=lambda r: r.split()[1]), ""]
        )

    tables = [
        ("oneDNN", "Kind", onednn),
        ("ONNX", "Operator, from opset", onnx),
        ("oneDNN primitives", "Op", primitives),
    ]
    return INTRODUCTION + "".join(table(*parts) for parts in tables if parts[-1])


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(reference())
