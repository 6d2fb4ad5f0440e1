"""Writes the SDK's typed functions, `graphkiln.ops`, from the ops' own signatures and docstrings."""

from __future__ import annotations

import keyword
import re
import subprocess
import sys
import textwrap
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from graphkiln.graph import Graph
from graphkiln.types import OpKind

from .schema import SCHEMAS, Schema

# For each module: the domain of its operators, and what they are.
MODULES = {
    "onnx": ("", "ONNX's operators, each as of its newest opset"),
    "microsoft": ("com.microsoft", "ONNX Runtime's own operators"),
    "onednn": (None, "oneDNN's kinds of op"),
}
HEADER = '''\
"""{title}.

`python3 dev.py generate` writes this file from the ops' definitions.
"""
# mypy: disable-error-code="empty-body, return"

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, overload

from numpy.typing import DTypeLike, NDArray

from ..graph import Operator
from ..types import DataType, OpKind
from ._functions import Subgraph, operation
from ._tensor import Operand, Tensor

__all__ = {names}
'''
# People write these as one word.
_WORDS = re.compile(
    "MatMul|P?ReLU|PRelu|SoftM|SoftP|CumS|CumP|ArgM|NaN|NBits|QLinear|QGemm|Col2Im|Log1p|L[12](?![a-z])"
)
# A NumPy user would take `max(x, 0)` or `sum(x, 1)` for a reduction.
_RENAMED = {"Max": "maximum", "Min": "minimum", "Sum": "add_all", "Mean": "mean_of_all", "Range": "arange"}
# Attributes that are ONNX's numbers for types.
_TYPE_NUMBERS = ("to", "dtype", "output_dtype")


def function_name(kind: str) -> str:
    plain = _WORDS.sub(lambda word: word[0].capitalize(), _RENAMED.get(kind, kind))
    name = re.sub("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", plain).lower()
    return name + "_" * keyword.iskeyword(name)


def _annotation(annotation: Any) -> str:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return f"{_annotation(parts[0])} | None"
    if origin is Annotated:
        return _annotation(parts[0])
    if origin is Literal:
        return "bool" if parts == (0, 1) else f"Literal{list(parts)}"
    if origin is tuple:
        return f"Sequence[{_annotation(parts[0])}]"
    return "NDArray[Any]" if origin is np.ndarray else "Subgraph" if annotation is Graph else str(annotation.__name__)


def _parameters(schema: Schema) -> list[str]:
    written = []
    for port in schema.inputs:
        star, optional = "*" * (port.kind is port.VAR_POSITIONAL), port.default is not port.empty
        written.append(f"{star}{port.name}: Operand{' | None = None' * optional}")
    if not any(text.startswith("*") for text in written):
        written.append("*")
    for name, attribute in schema.attributes.items():
        kind = "DataType | " * (name in _TYPE_NUMBERS) + _annotation(attribute.annotation)
        default = bool(attribute.default) if kind == "bool" else attribute.default
        written.append(f"{name}: {kind}" + f" = {default!r}" * (attribute.default is not attribute.empty))
    return written + ["result_type: DataType | DTypeLike | None = None"] * bool(schema.result_types)


def _function(name: str, kind: str, schema: Schema) -> Iterator[str]:
    parameters, counts = _parameters(schema), schema.outputs
    meaning = " ".join((schema.function.__doc__ or "").split())

    def declare(result: str, *more: str) -> str:
        listed = ", ".join([*parameters, *more]).removesuffix("*")
        return f"def {name}({listed}) -> {result}:"

    options = [kind]
    options += [f"typed_apart={tuple(schema.port_types)}"] * bool(schema.port_types)
    options += [f"outputs={counts[0]}"] * (counts[0] > 1)
    if len(counts) == 1:
        declaration = declare("Tensor" if counts[0] == 1 else f"tuple[{', '.join(['Tensor'] * counts[0])}]")
    elif counts[0] > 1:
        declaration = declare("tuple[Tensor, ...]", f"outputs: int = {counts[0]}")
    else:
        yield f"@overload\n{declare('Tensor', 'outputs: None = None')} ..."
        yield f"@overload\n{declare('tuple[Tensor, ...]', 'outputs: int')} ..."
        declaration = declare("Tensor | tuple[Tensor, ...]", "outputs: int | None = None")
        meaning += " With `outputs`, a tuple of that many results."
    docstring = textwrap.fill(f'"""{meaning}"""', 120, initial_indent="    ", subsequent_indent="    ")
    yield f"@operation({', '.join(options)})\n{declaration}\n{docstring}"


def module(domain: str | None, title: str) -> str:
    functions = {}
    for key, versions in SCHEMAS.items():
        newest = max(versions, key=lambda schema: schema.since)
        if isinstance(key, OpKind):
            if domain is None:
                functions[function_name(key.name)] = (f"OpKind.{key.name}", newest)
        elif key[0] == domain and key[1] != "Constant":  # The builder has a better one.
            functions[function_name(key[1])] = (f"Operator{(*key, newest.since)}", newest)
    parts = (part for name in sorted(functions) for part in _function(name, *functions[name]))
    return "\n".join([HEADER.format(title=title, names=sorted(functions)), *parts, ""])


def _tidied(source: str, name: str) -> str:
    for arguments in (["check", "--fix-only", "--unsafe-fixes"], ["format"]):
        command = [sys.executable, "-m", "ruff", *arguments, "--quiet", f"--stdin-filename=client/graphkiln/ops/{name}"]
        source = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout
    return source


if __name__ == "__main__":
    (folder := Path(sys.argv[1], "graphkiln", "ops")).mkdir(parents=True, exist_ok=True)
    for stem, arguments in MODULES.items():
        (folder / f"{stem}.py").write_text(_tidied(module(*arguments), f"{stem}.py"))
