"""Primitives as text: for people to read, and to tell when two compute the same thing."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from . import sizes
from .program import Program
from .scalars import Apply, Fault, Literal, Load, Scalar
from .sizes import Extreme, Index, Polynomial, Quotient, Symbol
from .tensors import Private, Tensor


def describe(tensor: Tensor, name_of: Callable[[Tensor | Fault | Symbol], str]) -> str:
    """Every field of a primitive, so that equal text means equal work, with indices counted from zero."""
    names: dict[Index | Scalar, str] = {}
    lines: list[str] = []

    def record(value: Any) -> str:
        described = (field.name for field in dataclasses.fields(value) if field.metadata.get("describes", True))
        return f"{type(value).__name__}({', '.join(f'{name}={show(getattr(value, name))}' for name in described)})"

    def define(value: Index | Scalar, text: str) -> str:
        names[value] = f"{'i' if isinstance(value, Index) else '%'}{len(names)}"
        lines.append(f"  {names[value]} {text}")
        return names[value]

    def show(value: Any) -> str:
        match value:
            case Index() | Scalar() if value in names:
                return names[value]
            case Index():
                return define(value, f"< {show(value.extent)}")
            case Symbol() | Fault():
                return name_of(value)
            case Polynomial():
                parts = ("*".join([str(scale), *map(show, factors)]) for factors, scale in sizes.terms(value).items())
                return f"({' + '.join(sorted(parts))})"
            case Literal():
                return f"{value.dtype}({value.value})"
            case Load():
                name = record(value.tensor) if isinstance(value.tensor, Private) else name_of(value.tensor)
                return define(value, f"= {name}{show(value.position)}")
            case Apply():
                return define(value, f"= {value.operation.value}.{value.dtype}{show(value.operands)}")
            case Scalar():
                return define(value, f"= {record(value)}")
            case tuple():
                return f"[{', '.join(map(show, value))}]"
            case Quotient() | Extreme() | Tensor():
                return record(value)
        return value.hex() if isinstance(value, bytes) else str(value)

    return "\n".join([record(tensor), *lines])


def dump(program: Program) -> str:
    names = {tensor: f"t{number}" for number, tensor in enumerate(program.tensors)}

    def name_of(subject: Tensor | Fault | Symbol) -> str:
        return names[subject] if isinstance(subject, Tensor) else repr(subject)

    definitions = (f"{name} = {describe(tensor, name_of)}" for tensor, name in names.items())
    outputs = (f"output {port} = {names[tensor]}" for port, tensor in program.outputs.items())
    return "\n".join([*definitions, *outputs])
